"""Keeping nodes in FP32 where the builder is weakly typed, and so free to ignore a Cast."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from workbench.compile.conversion.step import Port, Step
from workbench.compile.names import is_fit
from workbench.compile.stage import Stage
from workbench.network.dtypes import BFLOAT16, FLOAT4, FLOAT8, FLOAT16, FLOAT32, INT4, INT8, DType
from workbench.support.errors import Unsupported
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets.target import Target
from workbench.targets.trtexec import INT4_FLAG, NAMED_NORMALIZATION

_HALVES = {FLOAT16: "fp16", BFLOAT16: "bf16"}
_QUANTIZED = {INT8: "int8", FLOAT8: "fp8", INT4: "int4", FLOAT4: "fp4"}
_QDQ = tuple(f"{prefix}{op}" for prefix in ("", "TRT_FP8", "TRT_INT4") for op in ("QuantizeLinear", "DequantizeLinear"))
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum")
_NO_ARITHMETIC = ("Constant", "Shape", "Size")
_SIZED_BY_DATA = ("NonMaxSuppression", "NonZero")
_BODIES = ("If", "Loop", "Scan")
# The parser gives a node's name to the first layer that it registers. Later ones get a running number, or no name.
# For these operators that layer does all the computing. Read from the importers of onnx-tensorrt 8.5 to 10.1.
_ONE_LAYER = frozenset(
    """Abs Add ArgMax ArgMin AveragePool Cast Ceil Concat Conv Cos Div Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements GatherND GlobalAveragePool GlobalMaxPool Greater GridSample HardSigmoid Identity LeakyRelu Less Log
    MatMul MaxPool Mul Neg PRelu Pow Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize
    Round Selu Sigmoid Sin Slice Softmax Softplus Softsign Sqrt Squeeze Sub Tan Tanh Tile Transpose Unsqueeze
    Where""".split()  # noqa: SIM905
)
_ONE_LAYER_FOR_TWO = ("Einsum", "Max", "Min", "Sum")


@dataclass
class Pins:
    """The precisions that a weakly typed builder is held to, by the names of a stage's nodes."""

    precisions: list[str] = field(default_factory=list)
    """The precisions that the builder must be allowed."""
    layers: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    """The nodes whose results stay in FP32."""
    rest: bool = False
    """Whether every layer that is not named is held to FP32."""
    on_dla: bool = False
    """Whether the stage is built for the DLA."""
    notes: list[Note] = field(default_factory=list)


def steps_of(stage: Stage) -> list[Step]:
    return [inner for step in stage.steps for inner in step.walk()]


def has_one_layer(step: Step, target: Target) -> bool:
    if step.op == "BatchNormalization":
        return all(port.value is not None and port.value.weights is not None for port in step.inputs[1:])
    if step.op == "LayerNormalization":
        return target.has(NAMED_NORMALIZATION)
    return step.op in _ONE_LAYER or (step.op in _ONE_LAYER_FOR_TWO and len(step.inputs) <= 2)


def pins_of(stage: Stage, target: Target) -> Pins:
    fills = {node.name for node in stage.model.graph.all_nodes() if _fills_exactly(node)}
    steps = [step for step in steps_of(stage) if step.op not in _NO_ARITHMETIC and step.node not in fills]
    halves = _among(_HALVES, (port for step in steps for port in (*step.inputs, *step.outputs)))
    quantized = _among(
        _QUANTIZED, (port for step in steps if step.op in _QDQ for port in (step.inputs[0], *step.outputs))
    )
    _require_flags(quantized, target)
    pins = Pins([*halves, *quantized])
    if halves:
        _pin_nodes(pins, stage, _not_quantized(steps), target, is_quantized=bool(quantized))
    # The DLA would compute a stage of FP32 in FP16, which nothing has checked.
    pins.on_dla = target.dla and "fp16" in halves
    if target.dla and not pins.on_dla:
        text = (
            "A stage with no FP16 is built for the GPU alone, since the DLA has no FP32. `ship` lowers it by default."
        )
        pins.notes.append(Note.warning("dla-needs-fp16", text))
    return pins


def _fills_exactly(node: ir.Node) -> bool:
    """Tell whether a node is an FP32 fill that is the same in any precision. Its layers could not be named."""
    if node.op_type != "ConstantOfShape":
        return False
    value = node.attributes.get_tensor("value", ir.tensor(np.zeros(1, FLOAT32))).numpy()
    return value.dtype == FLOAT32 and value.item() in (0, 1, -np.inf)


def _pin_nodes(pins: Pins, stage: Stage, steps: list[Step], target: Target, *, is_quantized: bool) -> None:
    nodes = {node.name for node in stage.model.graph.all_nodes()}
    lowered = {}
    loose = []
    for step in steps:
        is_named = step.node in nodes and step.op not in _BODIES
        precision = _precision(step)
        gives_fp32 = all(_dtype(port) == FLOAT32 for port in step.outputs)
        if is_named and precision == FLOAT32:
            pins.layers[step.node] = "fp32"
        if is_named and precision in _HALVES:
            lowered[step.node] = _HALVES[precision]
        if is_named and gives_fp32:
            pins.outputs.append(step.node)
        if (precision == FLOAT32 or gives_fp32) and not (is_named and has_one_layer(step, target)):
            loose.append(step.node)
    if not loose:
        return
    start = f"Some layers of {listed(loose, most=3)} have no name that trtexec can pin"
    # The wildcard would hold the quantized layers to FP32 too, and those that give indices, which then can't be built.
    if is_quantized or any(step.op in _SIZED_BY_DATA for step in steps):
        pins.notes.append(Note.warning("layers-not-pinned", f"{start}, so they may leave FP32.", loose))
        return
    pins.layers |= lowered | _sources_of_halves(stage, steps)
    pins.rest = True
    text = f"{start}. So every layer is held to FP32 but for the lowered nodes, which are named. That may cost speed."
    pins.notes.append(Note.info("all-layers-pinned", text, loose))


def _sources_of_halves(stage: Stage, steps: list[Step]) -> dict[str, str]:
    """Return the precision of each Cast to a 16-bit float and of each such constant, whose layer has its name.

    Under the wildcard they would give FP32 to the lowered nodes, and TensorRT then builds no engine.
    """
    nodes = {node.name for node in stage.model.graph.all_nodes()}
    casts = {step.node: _dtype(step.outputs[0]) for step in steps if step.op == "Cast" and step.node in nodes}
    ports = (port for step in steps for port in step.inputs)
    stored = {port.name: _dtype(port) for port in ports if port.value and port.value.weights is not None}
    constants = {name: dtype for name, dtype in stored.items() if is_fit(name) and name not in nodes}
    return {name: _HALVES[dtype] for name, dtype in (casts | constants).items() if dtype in _HALVES}


def _not_quantized(steps: list[Step]) -> list[Step]:
    """Leave out Q/DQ and each product of two dequantized tensors, which must be free to run in integers."""
    dequantized = set[str]()
    for step in steps:
        is_moved = step.op in ("Transpose", "Reshape", "Cast") and step.inputs[0].name in dequantized
        if is_moved or "Dequantize" in step.op:
            dequantized.update(port.name for port in step.outputs)
    return [
        step
        for step in steps
        if step.op not in _QDQ
        and not any(port.name in dequantized for port in step.outputs)
        and not (step.op in _PRODUCTS and all(port.name in dequantized for port in step.inputs[:2]))
    ]


def _precision(step: Step) -> DType | None:
    """Return the float type that a node computes in. A Cast has none, and is held by its result."""
    operands = map(_dtype, step.inputs[1:] if step.op == "Where" else step.inputs[:1])
    return None if step.op == "Cast" else next((x for x in operands if x == FLOAT32 or x in _HALVES), None)


def _dtype(port: Port) -> DType | None:
    return None if port.value is None else port.value.type.dtype


def _among(names: Mapping[DType, str], ports: Iterable[Port]) -> list[str]:
    present = set(map(_dtype, ports))
    return [name for dtype, name in names.items() if dtype in present]


def _require_flags(quantized: list[str], target: Target) -> None:
    lacking = "fp4" in quantized or ("int4" in quantized and not target.has(INT4_FLAG))
    if lacking or {"int8", "fp8"} <= set(quantized):
        what = " with ".join(quantized).upper()
        raise Unsupported(f"A weakly typed build of {target.title} can't have {what}.", hint="Build it strongly typed.")
