"""The forms of QuantizeLinear and DequantizeLinear that a release takes."""

from __future__ import annotations

import onnx_ir as ir

from workbench.importers.releases.gaps import Reading, gap
from workbench.model.schemas import numpy_dtype
from workbench.model.structure import values_read
from workbench.network import dims
from workbench.network.dtypes import FLOAT4, FLOAT8, FLOAT32, FLOATS, INT4, INT8, UINT8, DType, widened
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.targets import features

_PAIR = ("QuantizeLinear", "DequantizeLinear")


def _scale(node: Reading) -> Tensor:
    scale = node.input(1)
    assert scale is not None
    return scale


def _code(node: Reading) -> DType:
    if node.op == "DequantizeLinear":
        return node.x.dtype
    if (zero_point := node.input(2)) is not None:
        return zero_point.dtype
    code = node.attributes.get("output_dtype")
    return numpy_dtype(code) if code else UINT8


def _has_blocks(node: Reading) -> bool:
    return bool(node.attributes.get("block_size")) and _scale(node).shape not in ((), (1,))


def _is_weight(node: Reading, position: int) -> bool:
    """Return whether an input follows from constants alone. Quantized ones do, though they are never folded."""
    x = node.input(position)
    if x is None or x.is_constant:
        return True
    seen = set[ir.Node]()
    waiting = [node.node.source.inputs[position]]
    while waiting:
        value = waiting.pop()
        assert value is not None
        maker = value.producer()
        if maker is None and not value.is_initializer():
            return False
        if maker is not None and maker not in seen:
            seen.add(maker)
            waiting += values_read(maker)
    return True


@gap(features.ACTIVATIONS_BY_CHANNEL, *_PAIR)
def _activation_by_channel(node: Reading) -> str | None:
    scale = _scale(node)
    if scale.rank != 1 or scale.shape == (1,) or _has_blocks(node) or _is_weight(node, 0):
        return None
    return f"has a scale for each channel only for weights, but this activation has {scale.shape[0]} scales."


@gap(features.INT4_ACTIVATIONS_BY_BLOCK, *_PAIR)
def _activation_by_block(node: Reading) -> str | None:
    if _has_blocks(node) and _code(node) == INT4 and not _is_weight(node, 0):
        return "has int4 by block only for weights, but this is an activation."
    return None


@gap(features.BLOCKS_OF_INT8, *_PAIR)
def _int8_blocks(node: Reading) -> str | None:
    return "has no scales by block for int8." if _has_blocks(node) and _code(node) == INT8 else None


@gap(features.MXFP8, *_PAIR)
def _fp8_blocks(node: Reading) -> str | None:
    return "has no scales by block for 8-bit floats." if _has_blocks(node) and _code(node) == FLOAT8 else None


@gap(features.MISREADS_FP8_BLOCKS, *_PAIR)
def _fp8_weights_by_block(node: Reading) -> str | None:
    if not _has_blocks(node) or _code(node) != FLOAT8 or _scale(node).dtype not in FLOATS or not _is_weight(node, 0):
        return None
    return "builds 8-bit float weights with float scales by block, but the engine would give other numbers, or NaN."


@gap(features.BLOCKS_OF_ANY_RANK, *_PAIR)
def _rank_of_blocks(node: Reading) -> str | None:
    if not _has_blocks(node) or node.x.rank == 2:
        return None
    return f"has scales by block only for matrices, but the input has the rank {node.x.rank}."


@gap(features.BLOCKS_ALONG_ANY_AXIS, *_PAIR)
def _axis_of_blocks(node: Reading) -> str | None:
    if not _has_blocks(node):
        return None
    axis = normal_axis(node.attributes.get("axis", 1), node.x.rank)
    if axis >= node.x.rank - 2:
        return None
    return f"has blocks only along the last two axes, but these go along axis {axis} of {node.x.rank}."


@gap(features.ODD_INT4_ROWS, *_PAIR)
def _odd_rows(node: Reading) -> str | None:
    if _code(node) == INT4 and _is_odd(dims.volume(node.x.shape[-1:])):
        return f"needs the last size of int4 codes to be even, but the shape is {show(node.x.shape)}."
    return None


@gap(features.ODD_4_BIT_COUNT, *_PAIR)
def _odd_count(node: Reading) -> str | None:
    if _code(node) in (INT4, FLOAT4) and _is_odd(dims.volume(node.x.shape)):
        return f"needs an even number of 4-bit codes, but the shape is {show(node.x.shape)}."
    return None


def _is_odd(size: dims.Dim) -> bool:
    return isinstance(size, int) and size % 2 == 1


@gap(features.SIGNED_INT4_SCALES, *_PAIR)
def _signed_scales(node: Reading) -> str | None:
    scale = _scale(node)
    if _code(node) != INT4 or not scale.is_constant:
        return None
    least = widened(scale.numpy()).min(initial=1)
    return None if least > 0 else f"needs every scale to be above 0, but one is {least:g}."


@gap(features.REFUSES_OUTPUT_DTYPE, "DequantizeLinear", fix="drop-output-dtype")
def _output_dtype(node: Reading) -> str | None:
    if not node.attributes.get("output_dtype"):
        return None
    return "takes the output_dtype of a DequantizeLinear for the type of the codes, and so refuses a float."


@gap(features.REFUSES_OUTPUT_DTYPE_WITH_ZERO_POINT, "DequantizeLinear", fix="drop-output-dtype")
def _output_dtype_with_zero_point(node: Reading) -> str | None:
    return None if node.input(2) is None else _output_dtype(node)


@gap(features.HALF_SCALES, *_PAIR)
def _half_scales(node: Reading) -> str | None:
    if (dtype := _scale(node).dtype) != FLOAT32:
        return f"reads every scale as float32, and would take the bytes of this {dtype.name} one for other numbers."
    wanted = node.attributes.get("output_dtype") if node.op == "DequantizeLinear" else 0
    return "ignores output_dtype, and would give float32." if wanted and numpy_dtype(wanted) != FLOAT32 else None


@gap(features.COMPUTED_SCALES, *_PAIR)
def _computed_scales(node: Reading) -> str | None:
    is_dynamic_format = _code(node) in (FLOAT4, FLOAT8) and _scale(node).rank > 1
    return None if is_dynamic_format or _is_weight(node, 1) else "needs the scale to be a constant."


@gap(features.OPTIONAL_ZERO_POINT, *_PAIR)
def _zero_point(node: Reading) -> str | None:
    zero_point = node.input(2)
    if _code(node) != INT8 or (zero_point is not None and zero_point.is_initializer):
        return None
    return f"needs a stored zero point in {node.op}."


@gap(features.DEFAULT_QUANTIZATION_AXIS, *_PAIR)
def _axis(node: Reading) -> str | None:
    if "axis" in node.attributes or _scale(node).shape in ((), (1,)) or _has_blocks(node):
        return None
    return "takes a missing axis for 0, and would apply the scales along that axis instead of axis 1."
