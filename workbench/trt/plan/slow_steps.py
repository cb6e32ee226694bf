"""The findings that the steps of an engine show by themselves."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from workbench.targets.kernels import CHANNELS_AT_ONCE, STEM_CHANNELS
from workbench.trt.plan.findings import Finding, Kind
from workbench.trt.plan.steps import QUANTIZED, EngineStep

_HOST_WAIT = re.compile("DeviceToShapeHost|cjmp|copy_d2h")
_FLOATS = ("fp32", "fp16", "bf16")
_COSTLY_PADDING = 1.25
_PADDINGS_SHOWN = 4

_ADVICE: dict[Kind, tuple[str, str]] = {
    "unfused quantization": (
        "Steps that only quantize or dequantize, at the cost of a pass over the tensor",
        "Q/DQ fuses when it sits on every input of a convolution or a matrix product, a residual input included.",
    ),
    "int8 writes floats": (
        "INT8 convolutions and matrix products whose results stay floats, of two or four times the bytes",
        "One writes INT8 only if all that reads its result is quantized too. Quantize those nodes, or leave it in "
        'FP16. tune("fastest") weighs that for each node.',
    ),
    "padded channels": (
        "Convolutions that also compute on zeros, as their channels are padded",
        "Give those layers as many channels as they are padded to, which takes no longer. In INT8, leave them in FP16.",
    ),
    "fp32": (
        "Convolutions and matrix products that run in FP32",
        "They are quicker in FP16 or INT8. tune() finds the nodes that can be lowered within an error budget.",
    ),
    "reformat": (
        "Steps that compute nothing, and only move data to another layout or type",
        "Those at the engine's inputs and outputs are usual. Others mark a transpose or a change of precision.",
    ),
    "host wait": (
        "Steps that make the CPU wait for a value from the GPU",
        "They come from branches, loops and sizes that depend on data, and they rule out CUDA graphs. Fix those "
        "sizes, or end the model before them with cut(before=...).",
    ),
}
_OF_HEAVY_STEPS = ("int8 writes floats", "padded channels", "fp32")


def findings_in(
    steps: Sequence[EngineStep], *, is_classic: bool = False, channels: Mapping[str, int] | None = None
) -> Iterator[Finding]:
    """Yield a finding for each kind of slow step.

    `is_classic` says that TensorRT-RTX only planned the steps for classic TensorRT. `channels` has, for each of the
    model's convolutions, the input channels of one group.
    """
    flow = _Flow(steps)
    found = defaultdict[Kind, list[EngineStep]](list)
    paddings = set[tuple[int, int]]()
    for step in steps:
        if kind := _cost_of(step, flow):
            found[kind].append(step)
        counts = _paddings(step, flow, is_classic, channels or {})
        if padded := [(own, to) for own, to in counts if to >= _COSTLY_PADDING * own]:
            found["padded channels"].append(step)
            paddings.update(padded)
    for kind, (what, hint) in _ADVICE.items():
        if not found[kind]:
            continue
        if kind == "padded channels":
            worst = sorted(paddings, key=lambda pair: (pair[0] / pair[1], pair))[:_PADDINGS_SHOWN]
            what += f" ({', '.join(f'{own} to {to}' for own, to in worst)})"
        total = sum(step.is_heavy for step in steps) if kind in _OF_HEAVY_STEPS else len(steps)
        names = tuple(step.name for step in found[kind])
        nodes = tuple(dict.fromkeys(node for step in found[kind] for node in step.nodes or flow.nodes_fed_by(step)))
        yield Finding(kind, f"{what}: {len(names):,} of {total:,}.", hint, names, nodes)


class _Flow:
    """The flow says which steps read the results of which."""

    def __init__(self, steps: Sequence[EngineStep]) -> None:
        self._made = {(step.stage, tensor.name) for step in steps for tensor in step.outputs}
        self._readers = defaultdict[tuple[int, str], list[EngineStep]](list)
        for step in steps:
            for tensor in step.inputs:
                self._readers[step.stage, tensor.name].append(step)
        self._lead_to_heavy = set[int]()
        for step in reversed(steps):
            if any(reader.is_heavy or id(reader) in self._lead_to_heavy for reader in self.readers_of(step)):
                self._lead_to_heavy.add(id(step))

    def readers_of(self, step: EngineStep) -> list[EngineStep]:
        return [reader for tensor in step.outputs for reader in self._readers.get((step.stage, tensor.name), ())]

    def nodes_fed_by(self, step: EngineStep) -> list[str]:
        return [node for reader in self.readers_of(step) for node in reader.nodes]

    def is_first(self, step: EngineStep) -> bool:
        """Return whether it reads only the engine's inputs."""
        return self._made.isdisjoint((step.stage, tensor.name) for tensor in step.inputs)

    def is_last(self, step: EngineStep) -> bool:
        """Return whether no convolution or product follows, so that the task decides what it must give."""
        return id(step) not in self._lead_to_heavy


def _cost_of(step: EngineStep, flow: _Flow) -> Kind | None:
    if _HOST_WAIT.fullmatch(step.kind) or step.name.startswith("copy_d2h"):
        return "host wait"
    if step.is_heavy:
        if step.precision == "int8" and _leaves_floats(step, flow):
            return "int8 writes floats"
        return "fp32" if step.precision == "fp32" else None
    takes = any(x.type in QUANTIZED for x in (*step.inputs, *step.constants))
    gives = any(x.type in QUANTIZED for x in step.outputs)
    if takes != gives and (step.only_moves or step.only_rescales):
        # Something has to quantize the engine's own input.
        return None if flow.is_first(step) and gives else "unfused quantization"
    return "reformat" if step.only_moves else None


def _leaves_floats(step: EngineStep, flow: _Flow) -> bool:
    """TensorRT-RTX always rounds in a step of its own, so what counts is what the next step makes of the floats."""
    if flow.is_last(step) or not _writes_floats(step):
        return False
    results = {tensor.name for tensor in step.outputs}
    readers = flow.readers_of(step)
    return any(_writes_floats(each) or (each.is_heavy and each.inputs[0].name in results) for each in readers)


def _writes_floats(step: EngineStep) -> bool:
    return any(tensor.type in _FLOATS for tensor in step.outputs)


def _paddings(
    step: EngineStep, flow: _Flow, is_classic: bool, channels: Mapping[str, int]
) -> Iterator[tuple[int, int]]:
    """Yield each number of channels that a convolution has, with the number that it computes on."""
    own = [channels[node] for node in step.nodes if node in channels]
    if not (step.is_convolution and step.inputs and step.outputs) or len(own) > 1:  # Merged ones sum their channels.
        return
    if is_classic or not step.is_compiled:
        vector = CHANNELS_AT_ONCE.get(step.precision, 1)
        sides = step.inputs[:1] if flow.is_last(step) else (step.inputs[0], step.outputs[0])
        counts = (tensor.shape[1] for tensor in sides if len(tensor.shape) > 3)
        yield from ((count, -(-count // vector) * vector) for count in counts if count > STEM_CHANNELS)
        return
    # TensorRT-RTX pads the weights themselves.
    weights = step.constants[0].shape if step.constants else ()
    if not own or len(weights) < 4 or len(step.inputs[0].shape) < 4:
        return
    is_grouped = step.inputs[0].shape[1] > weights[1]
    if is_grouped or own[0] > STEM_CHANNELS:
        yield own[0], weights[1]
