"""Giving trtexec its inputs, and reading what it prints and writes."""

# This file is copied beside a shipped check.py, where it has Python 3.8 and NumPy, and no workbench.

from __future__ import annotations

import json
import math
import re
from typing import Any

import numpy as np

if __package__:
    from workbench.runner import ranges
else:
    from runner import ranges  # type: ignore[import-not-found, no-redef]

JETSON_TOOLS = "/usr/src/tensorrt/bin"
OUTPUTS = "Output.json"
STEP_TIMES = "Profile.json"
LAYERS = "LayerInfo.json"
RUN_TIMES = "Times.json"
ONE_RUN = (f"--exportOutput={OUTPUTS}", "--iterations=1", "--duration=0", "--warmUp=0")
TIMED_RUN = (f"--exportProfile={STEP_TIMES}", f"--exportLayerInfo={LAYERS}", f"--exportTimes={RUN_TIMES}")
NO_SIZE = "Its size depends on the data, and this trtexec writes no such output."

_OUTPUT = re.compile(
    rb'\{ "name" ?: "([^\r\n]*)"\s*, "dimensions" ?: "([^"]*)"\s*, "values" ?: \[ (.*?) \]\r?\n\s*\}', re.DOTALL
)
_FINAL_SHAPE = re.compile(rb"Final shape is (.*?) reported by the output allocator\.\r?\n")
_TIME = re.compile(r'\{ "name" : "(.*?)", "timeMs" : [^,]*, "averageMs" : ([^,]*)(?:, "medianMs" : ([^,]*))?', re.S)


class Failure(Exception):
    pass


def pair(name: str, value: str) -> str:
    """Return an entry of one of trtexec's lists."""
    return f"'{name}':{value}" if ":" in name else f"{name}:{value}"


def to_bytes(array: Any, kind: str) -> bytes:
    if kind != "bfloat16":
        return array.astype(kind).tobytes()
    bits = array.astype(np.float32).ravel().view(np.uint32).astype(np.uint64)
    return ((bits + 0x8000) >> 16).astype(np.uint16).tobytes()


def from_bytes(content: bytes, kind: str) -> Any:
    if kind != "bfloat16":
        return np.frombuffer(content, kind)
    return (np.frombuffer(content, np.uint16).astype(np.uint32) << 16).view(np.float32)


def read_outputs(content: bytes, kinds: dict[str, str], uint8_as_numbers: bool) -> dict[str, Any]:
    """Read the file of --exportOutput, which only looks like JSON. An output of unknown size is None."""
    outputs: dict[str, Any] = {}
    for match in _OUTPUT.finditer(content):
        name = match[1].decode(errors="replace")
        sizes = match[2]
        text = match[3]
        if final := _FINAL_SHAPE.match(text):
            sizes = final[1]
            text = text[final.end() :]
        shape = [int(size) for size in re.findall(rb"-?\d+", sizes)]
        if name in kinds and min(shape, default=0) < 0:
            outputs[name] = None
        elif name in kinds:
            try:
                outputs[name] = _values(text, kinds[name], math.prod(shape), uint8_as_numbers).reshape(shape)
            except (ValueError, OverflowError) as error:
                raise Failure(f"The values that trtexec wrote of '{name}' can't be read: {error}.") from None
    return outputs


def _values(text: bytes, kind: str, count: int, uint8_as_numbers: bool) -> Any:
    if kind == "uint8" and not uint8_as_numbers and len(text) == 3 * count - 2:
        return np.frombuffer(text[::3], np.uint8)
    words = text.replace(b"(ind)", b"").replace(b",", b" ").split()  # Windows writes NaN as -nan(ind).
    if "float" in kind:
        with np.errstate(over="ignore"):
            return np.array(list(map(float, words))).astype(np.float32 if kind == "bfloat16" else kind)
    return np.array(list(map(int, words)), np.int64).astype(kind)


def read_times(text: str) -> list[dict[str, Any]]:
    """Read the file of --exportProfile, in which names are not escaped."""
    entries = ((name, _time(average), _time(median)) for name, average, median in _TIME.findall(text))
    return [{"name": name, "averageMs": ms, "medianMs": median} for name, ms, median in entries if ms is not None]


def _time(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d[\d.]*(e[+-]?\d+)?", text.strip()) else None


def read_latencies(text: str) -> list[float]:
    """Read the GPU's time for each run from the file of --exportTimes."""
    times = map(_time, re.findall(r'"computeMs" ?: ([^,}]*)', text))
    return [ms for ms in times if ms is not None]


def read_layers(text: str) -> Any:
    """Read the file of --exportLayerInfo. None if it is not JSON."""
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None


def errors_in(log: str) -> list[str]:
    return [line.strip() for line in re.findall(r"^\S* ?\[E\] (.*)", log, re.MULTILINE)]


def has_failed(status: int, log: str) -> bool:
    return bool(status or re.search("^&&&& FAILED", log, re.MULTILINE))


def profile_flags(inputs: list[Any], feeds: dict[str, Any]) -> list[str]:
    """Choose the first profile that takes the inputs, if the engine has several."""
    profiles = ranges.profiles_in(inputs)
    number = ranges.first_profile(profiles, ranges.sizes_of(inputs, feeds))
    return [f"--useProfile={number}"] if len(profiles) > 1 and number is not None else []


def input_flags(inputs: list[Any], feeds: dict[str, Any]) -> tuple[list[str], dict[str, bytes]]:
    """Return the flags that give an engine its `feeds`, and the files that they name. `inputs` are as in a manifest."""
    shapes = []
    named = []
    files = {}
    for position, port in enumerate(inputs):
        name = port["name"]
        array = feeds[name]
        # A shape tensor's values go where others' shapes do. Releases disagree on how to read it from a file.
        if port["range"]:
            shapes.append(pair(name, "x".join(map(str, array.ravel() if port["is_size"] else array.shape))))
        elif list(array.shape) != port["shape"]:
            raise Failure(f"'{name}' has the shape {list(array.shape)}, and should have {port['shape']}.")
        if array.size and not port["is_size"]:
            files[f"{position}.bin"] = to_bytes(array, port["type"])
            named.append(pair(name, f"{position}.bin"))
    flags = [f"--{flag}={','.join(pairs)}" for flag, pairs in (("shapes", shapes), ("loadInputs", named)) if pairs]
    return [*profile_flags(inputs, feeds), *flags], files
