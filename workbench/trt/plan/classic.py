"""The steps that classic TensorRT would run, where TensorRT-RTX has planned in its place.

RTX has a quantized product write FP32, and scales, activates and rounds that in a step of its own. Classic TensorRT
does all that before it writes. It also has depthwise kernels for INT8, where RTX pads each channel to four.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.trt.plan.costs import element_count
from workbench.trt.plan.engine_plan import EnginePlan
from workbench.trt.plan.steps import BITS, QUANTIZED, EngineStep, StepTensor

_NOT_POINTWISE = {"Mean", "Sum", "Maxr", "Minr", "Tran", "Gath"}
_LAYS_OUT_HEADS = {"Add", "Mul", "Cast", "Resh", "Tran", "Move"}
_FLOATS = {"fp16", "bf16", "fp32"}
_PADDED_CHANNELS = 4
_MOST_PADDING = 1.25
TensorKey = tuple[int, str]


def as_classic(plan: EnginePlan) -> EnginePlan:
    """Return `plan` with the steps of classic TensorRT."""
    steps = _with_classic_tensors(plan.steps)
    readers = _readers(steps)
    kept = dict(enumerate(steps))
    finished = set[int]()
    for position, step in reversed(list(enumerate(steps))):
        following = {reader for tensor in step.outputs for reader in readers[step.stage, tensor.name]}
        if len(following) != 1 or not following <= kept.keys():
            continue
        (later,) = following
        reader = kept[later]
        if later not in finished and _is_epilogue(reader, step):
            kept[later] = _with_epilogue(step, reader, plan.ops)
            finished.add(later)
            del kept[position]
        elif _only_lays_out(step, reader):
            own = (node for node in step.nodes if not _is_product(plan.ops.get(node, "")))
            kept[later] = replace(reader, nodes=tuple(dict.fromkeys((*own, *reader.nodes))))
            del kept[position]
    return replace(plan, steps=tuple(kept.values()))


def _readers(steps: Sequence[EngineStep]) -> Mapping[TensorKey, set[int]]:
    readers = defaultdict[TensorKey, set[int]](set)
    for position, step in enumerate(steps):
        for tensor in step.inputs:
            readers[step.stage, tensor.name].add(position)
    return readers


def _with_classic_tensors(steps: Sequence[EngineStep]) -> list[EngineStep]:
    """Return the steps with no FP32 between a quantized product and a 16-bit reader, and no padded depthwise input."""
    readers = _readers(steps)
    changes = defaultdict[TensorKey, dict[str, Any]](dict)
    for step in steps:
        if not _is_quantized_product(step) or not (step.inputs and step.outputs):
            continue
        source = step.inputs[0]
        result = step.outputs[0]
        if _is_padded_depthwise(step):
            changes[step.stage, source.name]["shape"] = (source.shape[0], result.shape[1], *source.shape[2:])
        later = {x.type for reader in readers[step.stage, result.name] for x in steps[reader].outputs}
        # A matrix product rounds only in an epilogue, which is merged later.
        types = later & {*_FLOATS, *QUANTIZED} if step.kind == "correlation" else later & _FLOATS
        changes[step.stage, result.name]["type"] = max(types, key=BITS.__getitem__, default=result.type)

    def changed(step: EngineStep, tensor: StepTensor) -> StepTensor:
        fields = changes.get((step.stage, tensor.name))
        return replace(tensor, **fields) if fields else tensor

    def updated(step: EngineStep, tensors: Sequence[StepTensor]) -> tuple[StepTensor, ...]:
        return tuple(changed(step, tensor) for tensor in tensors)

    return [replace(step, inputs=updated(step, step.inputs), outputs=updated(step, step.outputs)) for step in steps]


def _is_quantized_product(step: EngineStep) -> bool:
    return step.kind in ("correlation", "gemm") and step.precision in QUANTIZED


def _is_padded_depthwise(step: EngineStep) -> bool:
    weights = max(step.constants, key=element_count, default=None)
    if weights is None or len(weights.shape) < 4 or len(step.inputs[0].shape) < 4:
        return False
    maps, channels = weights.shape[:2]
    return maps > 1 and channels == _PADDED_CHANNELS and step.inputs[0].shape[1] == _PADDED_CHANNELS * maps


def _is_epilogue(step: EngineStep, product: EngineStep) -> bool:
    """Tell whether a step does no more to each result of a quantized product than scale, activate and round it."""
    if not _is_quantized_product(product):
        return False
    if step.is_heavy or not step.operations or not _NOT_POINTWISE.isdisjoint(step.operations):
        return False
    count = element_count(product.outputs[0])
    return all(count <= element_count(x) <= _MOST_PADDING * count for x in step.outputs)


def _with_epilogue(product: EngineStep, epilogue: EngineStep, ops: Mapping[str, str]) -> EngineStep:
    others = tuple(x for x in epilogue.inputs if x.name != product.outputs[0].name)
    later = (node for node in epilogue.nodes if not _is_product(ops.get(node, "")))
    nodes = tuple(dict.fromkeys((*product.nodes, *later)))
    return replace(product, nodes=nodes, inputs=product.inputs + others, outputs=epilogue.outputs)


def _only_lays_out(step: EngineStep, reader: EngineStep) -> bool:
    """Tell whether a step only pads a tensor for a depthwise convolution, or splits one into an attention's heads."""
    if len(step.inputs) != 1 or len(step.outputs) != 1 or not step.operations:
        return False
    source = step.inputs[0]
    result = step.outputs[0]
    if source.type != result.type or element_count(source) != element_count(result):
        return False
    if reader.is_attention:
        return set(step.operations) <= _LAYS_OUT_HEADS
    return reader.precision in QUANTIZED and step.operations == ("Resh", "Conc", "Resh")


def _is_product(op: str) -> bool:
    return any(part in op for part in ("Conv", "MatMul", "Gemm"))
