"""Each stage as it ships: the very ONNX that was built here, with its ranges and trtexec's flags."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from workbench.check.building import BuildReport, StageBuild, build
from workbench.compile.compiler import compile_for_device
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.passes.ports import choose_ports
from workbench.compile.pinning import pins_of
from workbench.compile.ports import Ports, StagePort
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.compile.stage_ranges import size_inputs
from workbench.devices.cpu import Emulation
from workbench.devices.trtexec.flags import build_flags, plugin_libraries, ranges_of
from workbench.model.structure import nodes_inside
from workbench.network import dims
from workbench.network.dtypes import Array
from workbench.network.types import show
from workbench.ship.commands import size_inputs_of
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets import dla
from workbench.targets.target import Target
from workbench.targets.trtexec import OUTPUTS_SIZED_BY_DATA
from workbench.trt.engine import Bounds

_NARROWED = Note.error(
    "stage-narrowed", "A stage builds only for the sizes that the sample's data gives, and will refuse other data."
)


@dataclass(frozen=True)
class PortBinding:
    """A port of one stage."""

    port: StagePort
    shape: tuple[int, ...]
    """The shape, with -1 where a size varies."""
    ranges: Sequence[Bounds] = ()
    """The range in each profile, if it varies."""
    is_size: bool = False
    """Whether it is a shape tensor, whose `ranges` are those of its values."""


@dataclass(frozen=True)
class ShippedStage:
    model: ir.Model
    on_host: bool
    inputs: Sequence[PortBinding]
    outputs: Sequence[PortBinding]
    origins: Mapping[str, str | None]
    """The user's node for each of its own."""
    flags: Sequence[str] = ()
    plugins: Sequence[str] = ()
    built_by: str = ""
    """The library whose parser made an engine of it here, if one did."""
    notes: Sequence[Note] = ()
    dla_core: int | None = None


def build_for_device(
    conversion: Conversion, program: Program, tensors: Mapping[str, Array], *, weakly_typed: bool
) -> BuildReport:
    """Make the program that ships, and build it. `tensors` has what its stages hand on. Raises if it is refused."""

    def built(ports: Ports) -> BuildReport:
        report = build(compile_for_device(conversion, program, ports, weakly_typed=weakly_typed), Emulation())
        report.require_accepted("NVIDIA's parser refuses the model to be shipped. ")
        return report

    ports = choose_ports(program, tensors, {name for stage in program.stages for name in size_inputs(stage)})
    report = built(ports)
    # TensorRT may find other shape tensors than we do, and their ports may then differ.
    found = {name for each in report.stages for name in size_inputs_of(each)}
    corrected = choose_ports(program, tensors, {x.original for x in ports.inputs.values() if x.name in found})
    return report if corrected == ports else built(corrected)


def shipped_stage(program: Program, built: StageBuild, *, weakly_typed: bool) -> ShippedStage:
    """Describe a stage of a program that `build_for_device` made."""
    stage = built.stage
    graph = stage.model.graph
    ports = {port.name: port for port in (*program.ports.inputs.values(), *program.ports.outputs.values())}
    if stage.on_host:
        inputs = [PortBinding(ports[x.name or ""], _declared(x)) for x in graph.inputs]
        outputs = [PortBinding(ports[y.name or ""], _declared(y)) for y in graph.outputs]
        return ShippedStage(stage.model, True, inputs, outputs, _origins(stage))
    target = program.options.target
    sizes = size_inputs_of(built)
    ranges = ranges_of(built.options, sizes)
    inputs = [_input(ports[x.name or ""], x, ranges, sizes) for x in graph.inputs]
    outputs = _outputs(stage, inputs, [ports[y.name or ""] for y in graph.outputs])
    plugins = [f"plugins/{Path(path).name}" for path in plugin_libraries(stage)]
    pins = pins_of(stage, target) if weakly_typed else None
    notes = list(pins.notes) if pins else []
    notes += _notes_on_engine(built, inputs, plugins, target)
    flags = build_flags(target, ranges, pins, plugins)
    library = built.engine.library if built.engine else ""
    core = dla.CORE if pins and pins.on_dla else None
    return ShippedStage(stage.model, False, inputs, outputs, _origins(stage), flags, plugins, library, notes, core)


def _notes_on_engine(
    built: StageBuild, inputs: Sequence[PortBinding], plugins: Sequence[str], target: Target
) -> list[Note]:
    notes = [_size_note(x.port, x.ranges[0]) for x in inputs if x.is_size and x.ranges]
    notes += _unreadable_outputs(built.stage, target)
    if built.is_narrowed:
        notes.append(_NARROWED)
    notes += [Note.info("plugin-needed", f"Build {path} for the device, and put it in the folder.") for path in plugins]
    return notes


def _unreadable_outputs(stage: Stage, target: Target) -> list[Note]:
    assert stage.network is not None
    outputs = stage.network.outputs.items()
    names = [name for name, y in outputs if any(map(dims.depends_on_data, y.type.shape))]
    if not names or not target.name or target.has(OUTPUTS_SIZED_BY_DATA):
        return []
    text = (
        f"The size of {listed(names)} depends on the data, and the trtexec of {target.title} writes no such output. "
        "The engine gives it, but check.py will leave it unchecked."
    )
    return [Note.warning("output-not-readable", text)]


def _origins(stage: Stage) -> dict[str, str | None]:
    """Return the user's node for each of the stage's. A node in a body counts as the one around it."""
    return {
        inner.name or "": stage.origin(position)
        for position, node in enumerate(stage.model.graph)
        for inner in (node, *nodes_inside(node))
    }


def _declared(value: ir.Value) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else -1 for size in value.shape or ())


def _input(
    port: StagePort, value: ir.Value, profiles: Sequence[Mapping[str, Bounds]], sizes: Collection[str]
) -> PortBinding:
    """TensorRT fixes a size whose range is one number, and Triton's config must then give that number."""
    ranges = [profile[port.name] for profile in profiles if port.name in profile]
    if not ranges or port.name in sizes:
        return PortBinding(port, _declared(value), ranges, port.name in sizes)
    axes = zip(*(end for bounds in ranges for end in bounds), strict=True)
    return PortBinding(port, tuple(axis[0] if len(set(axis)) == 1 else -1 for axis in axes), ranges)


def _outputs(stage: Stage, inputs: Sequence[PortBinding], ports: Sequence[StagePort]) -> list[PortBinding]:
    assert stage.network is not None
    axes = (zip(stage.network.inputs[x.port.name].type.shape, x.shape, strict=False) for x in inputs)
    fixed = {str(size): length for pairs in axes for size, length in pairs if length >= 0}
    shapes = ([dims.evaluate(size, fixed) for size in stage.network.outputs[x.name].type.shape] for x in ports)
    return [
        PortBinding(port, tuple(-1 if size is None else size for size in shape) or (1,))
        for port, shape in zip(ports, shapes, strict=True)
    ]


def _size_note(port: StagePort, bounds: Bounds) -> Note:
    low, _, high = map(show, bounds)
    values = f"only the value {low}" if low == high else f"values from {low} to {high}"
    return Note.info("size-input", f"'{port.original}' decides a size, and its engine takes {values}.")
