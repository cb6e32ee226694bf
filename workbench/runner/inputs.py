"""Holding inputs to the user's model, and to the ranges that its engines are built for."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping, Sequence

import numpy as np

from .arrays import converted
from .errors import InputError
from .ranges import first_profile, outside, profiles_in, sizes_of

_SHIP_AGAIN = "Ship again with a range that has it: see min_shapes and max_shapes."


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def checked_inputs(entries: Mapping[str, Any], inputs: Any) -> dict[str, Any]:
    """Return the inputs as arrays of the model's types. `entries` are the manifest's, by name."""
    if not isinstance(inputs, Mapping):
        raise InputError(f"The inputs are a dict of arrays for {quoted(entries)}, and not {type(inputs).__name__}.")
    unknown = [name for name in inputs if name not in entries]
    if unknown:
        raise InputError(f"The model has no input {quoted(unknown)}.", f"Its inputs are {quoted(entries)}.")
    return {name: _checked_array(entries[name], given) for name, given in inputs.items()}


def _checked_array(entry: Any, given: Any) -> Any:
    name = entry["name"]
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"'{name}' can't be made an array: {error}") from None
    if array.size and not _may_become(array, entry["type"], has_type=hasattr(given, "dtype")):
        raise InputError(f"'{name}' is {array.dtype.name}, but the model takes {entry['type']}.")
    shape = entry["shape"]
    if shape is not None and not _has_shape(array, shape):
        wanted = ", ".join("?" if size is None else str(size) for size in shape)
        raise InputError(f"'{name}' has the shape {list(array.shape)}, but the model takes [{wanted}].")
    return converted(array, entry["type"], name)


def _may_become(array: Any, kind: str, *, has_type: bool) -> bool:
    """Tell whether only the width differs. An array of integers for floats is likely an image that is not scaled."""
    if kind == "string":
        return array.dtype.kind in "OU"
    if "float" in kind:
        return "float" in array.dtype.name or (array.dtype.kind in "iu" and not has_type)
    if kind == "bool":
        return array.dtype.kind == "b"
    return array.dtype.kind in "iub"


def _has_shape(array: Any, shape: Sequence[Any]) -> bool:
    fixed = ((size, own) for size, own in zip(shape, array.shape) if isinstance(size, int) and size >= 0)
    return array.ndim == len(shape) and all(size == own for size, own in fixed)


def named_sizes(entries: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, int]:
    """Return the sizes that have a name. TensorRT takes those of one name to be equal."""
    sizes: dict[str, int] = {}
    holders: dict[str, str] = {}
    for name, array in arrays.items():
        for symbol, size in zip(entries[name]["shape"] or (), array.shape):
            if isinstance(symbol, str):
                holder = holders.setdefault(symbol, name)
                if sizes.setdefault(symbol, size) != size:
                    raise InputError(f"The size '{symbol}' is {sizes[symbol]} in '{holder}', but {size} in '{name}'.")
    return sizes


def require_in_range(number: int, stage: Any, feeds: Mapping[str, Any], given: Collection[str]) -> None:
    """Raise unless a profile of the stage takes its `feeds`. `given` are the model's own inputs."""
    ports = {port["name"]: port for port in stage["inputs"]}

    def subject(port: Any) -> str:
        origin = "" if port["original"] in given else ", which an earlier stage computed,"
        return f"'{port['original']}'{origin}"

    for name, port in ports.items():
        if not port["range"] and not stage["on_host"] and not _has_shape(feeds[name], port["shape"]):
            cause = (
                f"{subject(port)} has the shape {list(feeds[name].shape)}, but stage {number} takes {port['shape']}."
            )
            raise InputError(cause, _SHIP_AGAIN)
    profiles = profiles_in(stage["inputs"])
    sizes = sizes_of(stage["inputs"], feeds)
    if first_profile(profiles, sizes) is not None:
        return
    causes = []
    for position, profile in enumerate(profiles):
        name = outside(profile, sizes)[0]
        least, _, greatest = profile[name]
        what = "holds" if ports[name]["is_size"] else "has the shape"
        where = f"profile {position} of stage {number}" if len(profiles) > 1 else f"stage {number}"
        taken = f"only {least}" if least == greatest else f"{least} to {greatest}"
        causes.append(f"{subject(ports[name])} {what} {sizes[name]}, but {where} takes {taken}.")
    raise InputError(" ".join(causes), _SHIP_AGAIN)
