"""QuantizeLinear and DequantizeLinear in forms that TensorRT lacks: it has only symmetric, signed codes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from workbench.model.schemas import MICROSOFT, numpy_dtype, onnx_dtype
from workbench.network.dtypes import FLOAT32, FLOATS, INT4, INT8, INT32, INT64, UINT8, Array, DType, is_float
from workbench.rewrites.blocks.floats import rounded_to
from workbench.rewrites.blocks.quantized import (
    IN_FLOATS,
    NO_INT8_SPEED,
    lined_up,
    lined_up_array,
    quantize_dynamically,
    stays_in_floats,
)
from workbench.rewrites.blocks.sizes import clamp
from workbench.rewrites.blocks.widening import bit_width, integer_range, stored, widen
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter

_SIGNED_CODES = "workbench.signed_codes"
"""On widened uint8 codes, this key holds the int8 tensor that is 128 lower."""
_SIGNED = {UINT8: INT8, INT8: INT8, np.dtype(ml_dtypes.uint4): INT4, INT4: INT4}


@rewrite("QuantizeLinear")
def quantize_to_int8(op: Rewriter, x: Ref, scale: Ref, zero_point: Ref | None = None, **_: Any) -> Ref | None:
    """uint8 codes with a zero point of 128 are int8 codes moved up, so the node quantizes to int8."""
    if zero_point is None or zero_point.dtype != UINT8 or not _is_all(zero_point, 128) or x.dtype not in FLOATS:
        return None
    if stays_in_floats(op):
        return None
    (codes,) = op.again(x, scale, np.zeros(zero_point.numpy().shape, INT8), output_dtype=None)
    moved_up = widen(codes, INT32) + 128
    moved_up.value.meta[_SIGNED_CODES] = codes.value
    return stored(moved_up, UINT8)


@rewrite("DequantizeLinear")
def dequantize_from_int8(op: Rewriter, x: Ref, scale: Ref, zero_point: Ref | None = None, **_: Any) -> Ref | None:
    """The codes are symmetric about their zero point, so they are read as int8."""
    middle = 128 if x.dtype == UINT8 else 0
    is_symmetric = middle == 0 if zero_point is None else _is_all(zero_point, middle)
    if x.is_constant or not is_symmetric or not (x.dtype == UINT8 or (x.dtype == INT8 and x.bridge)):
        return None
    if stays_in_floats(op):
        return None
    source = x.bridge and x.bridge.inputs[0]
    if source and _SIGNED_CODES in source.meta:
        codes = Ref(op, source.meta[_SIGNED_CODES])
    else:
        codes = (widen(x) - middle if middle else widen(x)).astype(INT8)
    return op.again(codes, scale)[0]


@rewrite("DequantizeLinear")
def recentre_weights(
    op: Rewriter, x: Ref, scale: Ref, zero_point: Ref | None = None, *, axis: int = 1, block_size: int = 0, **_: Any
) -> Ref | None:
    """The weights, less their zero point, fit a signed type of the same width, so they are stored in that."""
    if x.dtype not in _SIGNED or not _are_constant(x, scale, zero_point) or scale.dtype not in FLOATS:
        return None
    if stays_in_floats(op):
        return None
    signed = _SIGNED[x.dtype]
    scales = scale.numpy()
    has_offset = zero_point is not None and not _is_all(zero_point, 0)
    if x.dtype == signed and not has_offset and (scales > 0).all():
        return None
    # TensorRT wants scales above zero, so their signs move into the codes.
    signs = lined_up_array(np.sign(scales.astype(FLOAT32)), x.numpy().shape, axis, block_size)
    codes = _centred_codes(x, zero_point, axis, block_size) * signs
    (low, high) = integer_range(signed)
    if not ((low <= codes) & (codes <= high)).all():
        return None
    return op.again(codes.astype(INT8).astype(signed), np.where(scales == 0, 1, abs(scales)).astype(scale.dtype))[0]


@rewrite("DequantizeLinear")
def dequantize_constant(
    op: Rewriter,
    x: Ref,
    scale: Ref,
    zero_point: Ref | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Ref | None:
    """Stores the dequantized values, as TensorRT wants of a bias."""
    if not _are_constant(x, scale, zero_point):
        return None
    if bit_width(x.dtype) < 32:
        op.remark("The weights have no symmetric form, so they take the room of floats, and run at their speed.")
    scales = lined_up_array(scale.numpy().astype(FLOAT32), x.numpy().shape, axis, block_size)
    return op.constant(_centred_codes(x, zero_point, axis, block_size) * scales, _result_type(scale, output_dtype))


@rewrite("DequantizeLinear")
def dequantize_in_floats(
    op: Rewriter,
    x: Ref,
    scale: Ref,
    zero_point: Ref | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Ref:
    """Subtracts the zero point and multiplies by the scale."""
    op.remark(NO_INT8_SPEED)
    values = widen(x, FLOAT32)
    if zero_point is not None and not _is_all(zero_point, 0):
        values = values - lined_up(widen(zero_point, FLOAT32), values, axis, block_size)
    y = values * lined_up(widen(scale, FLOAT32), values, axis, block_size)
    return y.astype(_result_type(scale, output_dtype))


@rewrite("QuantizeLinear")
def quantize_in_floats(
    op: Rewriter,
    x: Ref,
    scale: Ref,
    zero_point: Ref | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Ref:
    """Divides by the scale, rounds, adds the zero point and clips."""
    op.remark(NO_INT8_SPEED)
    unstated = UINT8 if zero_point is None else zero_point.dtype
    dtype = numpy_dtype(output_dtype) if output_dtype else unstated
    division = numpy_dtype(precision) if precision else FLOAT32
    steps = (widen(x, division) / lined_up(widen(scale, division), x, axis, block_size)).astype(FLOAT32)
    codes = steps if is_float(dtype) else op.Round(steps)
    if zero_point is not None and not _is_all(zero_point, 0):
        codes = codes + lined_up(widen(zero_point, FLOAT32), x, axis, block_size)
    fitted = rounded_to(codes, dtype, saturate=saturate) if is_float(dtype) else clamp(codes, *integer_range(dtype))
    y = stored(fitted, dtype)
    if stays_in_floats(op):
        y.value.meta[IN_FLOATS] = True
    return y


@rewrite("DynamicQuantizeLinear")
def quantize_dynamically_in_floats(op: Rewriter, x: Ref) -> list[Ref]:
    """Finds the range of the tensor, and rounds it to 256 levels in floats."""
    op.remark(NO_INT8_SPEED)
    codes, scale, zero_point = quantize_dynamically(x)
    return [stored(codes, UINT8), scale, stored(zero_point, UINT8)]


@rewrite("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def standard_quantization(op: Rewriter, *inputs: Ref | None, axis: int = 1) -> Ref:
    """Uses ONNX's operator of the same name."""
    is_new = any(x is not None and not is_float(x.dtype) and bit_width(x.dtype) in (4, 16) for x in inputs)
    is_half = any(x is not None and onnx_dtype(x.dtype) == ir.DataType.FLOAT16 for x in inputs)
    return op.make(op.node.op_type, *inputs, axis=axis, since=21 if is_new or is_half else 0)


def _are_constant(*inputs: Ref | None) -> bool:
    return all(x is None or x.is_constant for x in inputs)


def _is_all(x: Ref, value: int) -> bool:
    return x.is_constant and bool((x.numpy().astype(FLOAT32) == value).all())


def _centred_codes(x: Ref, zero_point: Ref | None, axis: int, block_size: int) -> Array:
    wide = INT64 if x.dtype == INT32 else FLOAT32
    codes = x.numpy().astype(wide)
    if zero_point is not None:
        codes = codes - lined_up_array(zero_point.numpy().astype(wide), codes.shape, axis, block_size)
    return codes.astype(FLOAT32, copy=False)


def _result_type(scale: Ref, output_dtype: int) -> DType:
    if output_dtype:
        return numpy_dtype(output_dtype)
    return scale.dtype if scale.dtype in FLOATS else FLOAT32
