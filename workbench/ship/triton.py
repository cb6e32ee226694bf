"""A Triton model repository: its configs, and the script that serves it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir
from google.protobuf import text_encoding

from workbench.compile.names import unused
from workbench.compile.program import Program
from workbench.model import save_model
from workbench.model.schemas import onnx_dtype
from workbench.ship.batching import Batching
from workbench.ship.commands import TO_ITS_FOLDER
from workbench.ship.stages import PortBinding, ShippedStage
from workbench.support.notes import Note
from workbench.support.wording import listed

LONGEST_NAME = 64
CONFIG = "config.pbtxt"

_TYPES = {"float16": "FP16", "bfloat16": "BF16", "float32": "FP32", "float64": "FP64"}
# Every onnxruntime that Triton has had reads these.
_OLD_OPSET = 13
_OLD_IR = 7
_NOT_FOR_TRITON = Note.info(
    "not-for-triton", "Triton can't load engines of TensorRT-RTX. To serve, ship for a target such as triton:24.08."
)


@dataclass(frozen=True)
class _Step:
    """A model of an ensemble. The maps give the ensemble's tensor for each of its ports."""

    model: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def model_names(name: str, stages: int) -> tuple[str, list[str]]:
    """Return the name that clients ask for, and each stage's. Each must suit a folder and a URL."""
    whole = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:LONGEST_NAME] or "model"
    if stages == 1:
        return whole, [whole]
    return whole, [f"{whole}_stage{number}" for number in range(1, stages + 1)]


def serve_script(plugins: Sequence[str]) -> str:
    """Return serve.sh. The server loads plugins by a flag of its own, and no config can name them."""
    flags = ["--model-repository=triton"]
    if plugins:
        flags.append(f"--backend-config=tensorrt,plugins={';'.join(dict.fromkeys(plugins))}")
    lines = [
        "#!/bin/sh",
        "# Serves the engines with Triton. Run build.sh first, in the same container.",
        "# Its arguments are passed on to tritonserver. Set TRITONSERVER if that is not found.",
        "set -eu",
        TO_ITS_FOLDER,
        f'exec "${{TRITONSERVER:-tritonserver}}" {shlex.join(flags)} "$@"',
    ]
    return "\n".join(lines) + "\n"


def notes_on_serving(program: Program, batching: Batching) -> list[Note]:
    target = program.options.target
    if target.library == "rtx":
        return [_NOT_FOR_TRITON]
    notes = []
    if target.name.startswith("triton:"):  # For other targets, the configs' comments say it.
        notes.append(Note.info("triton-batches" if batching.largest else "triton-unbatched", _summary(batching)))
    ports = (program.ports.outputs.get(name) for name in dict.fromkeys((*program.sample, *program.outputs)))
    vectors = [port.original for port in ports if port and port.rank == 1]
    if vectors and batching.largest:
        text = f"Triton's clients see {listed(vectors)} as [batch, 1], since it batches no tensor of one axis."
        notes.append(Note.info("triton-reshapes", text))
    return notes


def _summary(batching: Batching) -> str:
    if batching.largest:
        return f"Triton joins requests into batches of up to {batching.largest}, since the samples stay apart."
    return f"Triton does not join requests into batches. {batching.obstacle}"


def write_stage(repository: Path, name: str, stage: ShippedStage, file: str, batching: Batching) -> None:
    """Write the config of one stage, whose engine or ONNX is called `file`."""
    lines = _head(name, "onnxruntime_onnx" if stage.on_host else "tensorrt_plan", batching)
    lines.append(f"default_model_filename: {_quoted(file)}")
    lines += [_port("input", x, batching) for x in stage.inputs]
    lines += [_port("output", x, batching) for x in stage.outputs]
    if batching.largest:
        lines.append("dynamic_batching { }")
    placement = []
    profiles = max((len(x.ranges) for x in stage.inputs), default=0)
    if profiles > 1:
        placement.append(f"profile: [{', '.join(_quoted(str(number)) for number in range(profiles))}]")
    if stage.dla_core is not None:
        placement.append(f"secondary_devices {{ kind: KIND_NVDLA device_id: {stage.dla_core} }}")
    if stage.on_host:
        lines.append("instance_group { kind: KIND_CPU }")
    elif placement:
        lines.append(f"instance_group {{ kind: KIND_GPU {' '.join(placement)} }}")
    _write_config(repository / name, lines)


def write_ensemble(
    repository: Path, name: str, models: Mapping[str, ShippedStage], outputs: Collection[str], batching: Batching
) -> None:
    """Write the config that chains the stages. `outputs` are the model's, by the names that they ship under."""
    made = {x.port.name: x for stage in models.values() for x in stage.outputs}
    read = {x.port.name: x for stage in models.values() for x in stage.inputs}
    ends = [("input", x) for tensor, x in read.items() if tensor not in made]
    ends += [("output", made[tensor]) for tensor in outputs]
    lines = _head(name, "ensemble", batching)
    lines += [_port(side, x, batching, of_ensemble=True) for side, x in ends]
    lines.append("ensemble_scheduling {")
    for step in _steps(repository, models, {*read, *outputs}):
        fields = [f"model_name: {_quoted(step.model)}", "model_version: -1"]
        fields += [*_maps("input_map", step.inputs), *_maps("output_map", step.outputs)]
        lines += ["  step {", *(f"    {field}" for field in fields), "  }"]
    _write_config(repository / name, [*lines, "}"])


def _steps(repository: Path, models: Mapping[str, ShippedStage], used: Collection[str]) -> list[_Step]:
    """Return a step for each stage, and write one before each that takes a size from an engine."""
    on_gpu = {x.port.name for stage in models.values() if not stage.on_host for x in stage.outputs}
    taken = {x.port.name for stage in models.values() for x in (*stage.inputs, *stage.outputs)}
    steps = []
    for model, stage in models.items():
        inputs = {x.port.name: x.port.name for x in stage.inputs}
        sizes = [x for x in stage.inputs if x.is_size and x.port.name in on_gpu]
        if sizes:
            copies = {x.port.name: unused(f"{x.port.name}_on_cpu", taken) for x in sizes}
            steps.append(_write_copier(repository, f"{model}_sizes", sizes, copies))
            inputs |= copies
        # Triton refuses a tensor that nothing reads.
        outputs = {x.port.name: x.port.name for x in stage.outputs if x.port.name in used}
        steps.append(_Step(model, inputs, outputs))
    return steps


def _write_copier(repository: Path, name: str, sizes: Sequence[PortBinding], copies: Mapping[str, str]) -> _Step:
    """Write a model that copies tensors to the CPU's memory.

    An ensemble leaves an engine's outputs on the GPU, and the TensorRT backend refuses a shape tensor from there.
    """
    inputs = [PortBinding(x.port, x.shape) for x in sizes]
    outputs = [PortBinding(replace(x.port, name=copies[x.port.name]), x.shape) for x in sizes]
    values = [[_value(x) for x in side] for side in (inputs, outputs)]
    nodes = [ir.node("Identity", [x], outputs=[y]) for x, y in zip(*values, strict=True)]
    graph = ir.Graph(values[0], values[1], nodes=nodes, opset_imports={"": _OLD_OPSET}, name=name)
    stage = ShippedStage(ir.Model(graph, ir_version=_OLD_IR), True, inputs, outputs, {})
    write_stage(repository, name, stage, "model.onnx", Batching(obstacle="This only copies sizes to the CPU's memory."))
    save_model(stage.model, repository / name / "1" / "model.onnx")
    return _Step(name, {tensor: tensor for tensor in copies}, {copy: copy for copy in copies.values()})


def _value(x: PortBinding) -> ir.Value:
    return ir.Value(name=x.port.name, type=ir.TensorType(onnx_dtype(x.port.dtype)), shape=ir.Shape(x.shape))


def _write_config(folder: Path, lines: Iterable[str]) -> None:
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_bytes("\n".join([*lines, ""]).encode())


def _head(name: str, platform: str, batching: Batching) -> list[str]:
    comment = _summary(batching).encode("unicode_escape").decode()  # A name in it may hold a line break.
    return [f"name: {_quoted(name)}", f'platform: "{platform}"', f"# {comment}", f"max_batch_size: {batching.largest}"]


def _port(side: str, binding: PortBinding, batching: Batching, *, of_ensemble: bool = False) -> str:
    port = binding.port
    sizes = [size or -1 for size in binding.shape]  # Triton refuses a size of 0.
    if batching.largest:
        del sizes[0]
    kind = _TYPES.get(port.type, port.type.upper())
    fields = f"name: {_quoted(port.name)} data_type: TYPE_{kind} dims: {sizes or [1]}"
    if not sizes and not of_ensemble:
        fields += " reshape { shape: [] }"
    if binding.is_size and not of_ensemble:
        fields += " is_shape_tensor: true"
    return f"{side} {{ {fields} }}"


def _maps(field: str, tensors: Mapping[str, str]) -> list[str]:
    return [f"{field} {{ key: {_quoted(port)} value: {_quoted(tensor)} }}" for port, tensor in tensors.items()]


def _quoted(text: str) -> str:
    return f'"{text_encoding.CEscape(text.encode(), as_utf8=False)}"'
