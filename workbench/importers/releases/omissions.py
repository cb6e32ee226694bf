"""What ONNX lets a node leave out, and a parser doesn't: an input or output with an empty name, or an attribute."""

from __future__ import annotations

from functools import partial

from workbench.importers.releases.gaps import Reading, gap
from workbench.network.dtypes import FLOAT8, INT4, widened
from workbench.targets import features

DROP_EMPTY_NAMES = "drop-empty-names"
DROP_ZERO_POINT = "drop-zero-point"
OWN_QUANTIZERS = {
    f"TRT_{prefix}{op}": code
    for prefix, code in (("FP8", FLOAT8), ("INT4", INT4))
    for op in ("QuantizeLinear", "DequantizeLinear")
}
"""TensorRT's own operators, with the type of codes that their name stands for."""
# The parser reads these inputs whenever the node lists them.
_READ_IF_LISTED = {
    "Conv": (2,),
    "DeformConv": (3, 4),
    "DequantizeLinear": (2,),
    "Dropout": (2,),
    "Gemm": (2,),
    "QuantizeLinear": (2,),
    "Slice": (4,),
    "Split": (1,),
    "Squeeze": (1,),
    "Trilu": (1,),
}


def _empty_name(positions: tuple[int, ...], node: Reading) -> str | None:
    for position in positions:
        if position < len(node.inputs) and node.inputs[position] is None:
            return f"reads input {position} of {node.op} if the node lists it, but here its name is empty."
    return None


for _op, _positions in _READ_IF_LISTED.items():
    gap(features.REFUSES_EMPTY_INPUT_NAMES, _op, fix=DROP_EMPTY_NAMES)(partial(_empty_name, _positions))
gap(features.EMPTY_SLICE_AXES, "Slice")(partial(_empty_name, (3,)))
gap(features.EMPTY_TRANSPOSED_BIAS, "ConvTranspose", fix=DROP_EMPTY_NAMES)(partial(_empty_name, (2,)))


@gap(features.REFUSES_EMPTY_INPUT_NAMES, "Clip", fix=DROP_EMPTY_NAMES)
def _clip(node: Reading) -> str | None:
    return _empty_name((1,), node) if len(node.inputs) == 2 else None


@gap(features.EMPTY_OUTPUT_NAMES, "BatchNormalization", "LayerNormalization", "MaxPool", fix=DROP_EMPTY_NAMES)
def _empty_outputs(node: Reading) -> str | None:
    count = node.node.output_count
    if count == 1 or any(map(node.node.wants, range(1, count))):
        return None
    return f"gives one output of {node.op}, and refuses the {count} that the node lists, though only one has a name."


@gap(features.INFERRED_KERNEL_SHAPE, "Conv", fix="state-kernel-shape")
def _kernel_shape(node: Reading) -> str | None:
    is_stored = all(x is None or x.is_initializer for x in node.inputs[1:])
    if is_stored or "kernel_shape" in node.attributes:
        return None
    return "needs the attribute kernel_shape in a Conv whose weights or bias are computed or dequantized."


@gap(features.DEFAULT_SAMPLING_RATIO, "RoiAlign", fix="state-sampling-ratio")
def _sampling_ratio(node: Reading) -> str | None:
    if "sampling_ratio" in node.attributes:
        return None
    return "takes a missing sampling_ratio for 1, and would sample each bin once instead of once for each pixel."


@gap(features.HEEDS_TYPE_OF_ZERO_POINT, *OWN_QUANTIZERS, fix=DROP_ZERO_POINT)
def _foreign_zero_point(node: Reading) -> str | None:
    zero_point = node.input(2)
    code = OWN_QUANTIZERS[node.op]
    if zero_point is None or zero_point.dtype == code:
        return None
    if not zero_point.is_constant or widened(zero_point.numpy()).any():
        return None  # The importer refuses it, and it can't be dropped.
    return f"lets the {zero_point.dtype.name} zero point decide the type, and would not use {code.name} in {node.op}."
