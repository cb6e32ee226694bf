"""The arithmetic of quantized tensors."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.importers.releases.scales import only_rounds_half_input, serves_half_product
from workbench.network.dtypes import FLOAT32, INT8, INT32, UINT8, Array
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.limits import greatest
from workbench.rewrites.blocks.sizes import arange, clamp, settled, size, trailing
from workbench.rewrites.blocks.widening import widen
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.targets.features import LOSES_SCALE_OF_HALF_PRODUCT, SATURATES_HALF_INPUT

_WAY_OUT = "A repair that is given data makes real INT8."
IN_FLOATS = "workbench.in_floats"
"""On codes, this key says that they must be dequantized in floats, as they were made."""
NO_INT8_SPEED = f"The values are the same, but they are computed in floats, without INT8's speed. {_WAY_OUT}"
AS_FLOATS = f"The integers are multiplied as floats, without INT8's speed. {_WAY_OUT}"
# Beyond this, float32 no longer holds every integer.
_EXACT_SUMS = 2**24


def is_single(parameter: Ref) -> bool:
    return parameter.shape in ((), (1,))


def lined_up(parameter: Ref, x: Ref, axis: int, block_size: int = 0) -> Ref:
    """Return a scale or a zero point, shaped to broadcast against `x`."""
    op = x.op
    if is_single(parameter):
        return settled(op.Squeeze(parameter, [0])) if parameter.rank else parameter
    axis = normal_axis(axis, x.rank)
    if block_size:
        return op.Gather(parameter, arange(op, size(x, axis)) / block_size, axis=axis)
    return settled(trailing(parameter, x.rank - 1 - axis)) if parameter.rank == 1 else parameter


def lined_up_array(parameter: Array, shape: tuple[int, ...], axis: int, block_size: int = 0) -> Array:
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normal_axis(axis, len(shape))
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis)) if parameter.ndim == 1 else parameter


def centred(x: Ref, zero_point: Ref | None, axis: int) -> Ref:
    """Return `x` minus its zero point, in float32. Constant 8-bit codes stay 8-bit in the model."""
    op = x.op
    offset = 0
    if x.is_constant and x.dtype in (INT8, UINT8):
        offset = 128 if x.dtype == UINT8 else 0
        values = op.DequantizeLinear((x.numpy().astype(INT32) - offset).astype(INT8), np.float32(1))
    else:
        values = widen(x, FLOAT32)
    if zero_point is None or zero_point.is_constant:
        shift = np.float32(-offset) + (0 if zero_point is None else zero_point.numpy().astype(FLOAT32))
        return values - lined_up(op.constant(shift, FLOAT32), x, axis) if shift.any() else values
    zero = lined_up(widen(zero_point, FLOAT32), x, axis)
    return values - (zero - offset if offset else zero)


def dequantized(x: Ref, scale: Ref, zero_point: Ref | None, axis: int = 1) -> Ref:
    """Dequantize `x` to float32, by a DequantizeLinear where one can say it, so that TensorRT can keep INT8."""
    # A dynamic number of scales may be one for the whole tensor.
    if scale.rank > 1 or scale.type.static_shape is None:
        return centred(x, zero_point, axis) * lined_up(scale.astype(FLOAT32), x, axis)
    return x.op.DequantizeLinear(x, _as_float32(scale), zero_point, axis=None if is_single(scale) else axis)


def quantized(x: Ref, scale: Ref, zero_point: Ref | None, like: Ref) -> Ref:
    """Quantize `x`. With no zero point, the codes take the type of `like`."""
    x.op.caveat("A result that lies halfway between two codes may round to the other one.")
    return x.op.QuantizeLinear(x, _as_float32(scale), zero_point or np.zeros((), like.dtype))


def quantize_dynamically(x: Ref) -> tuple[Ref, Ref, Ref]:
    """Return the uint8 codes, the scale and the zero point that span `x` and zero, all in float32."""
    op = x.op
    low = op.Min(op.ReduceMin(x, keepdims=0), 0)
    high = op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(op.Equal(low, high), 1, (high - low) / 255)
    zero_point = op.Round(clamp(-low / scale, 0, 255))
    return clamp(op.Round(x / scale) + zero_point, 0, 255), scale, zero_point


def exact_products(x: Ref, gain: float, multiply: Callable[[Ref], Ref]) -> Ref:
    """Return `multiply(x)` in int32, for centred 8-bit codes. No sum in it is above `gain` times the largest code.

    Where float32 could round such a sum, the codes are split into digits, which are multiplied apart.
    """
    op = x.op
    op.remark(AS_FLOATS)
    bits = next((bits for bits in (8, 4, 2) if gain * 2**bits <= _EXACT_SUMS), 1)
    if bits < 8:
        op.remark(f"The product is taken {8 // bits} times over, so that no sum is rounded.")
    if gain * 2**bits > _EXACT_SUMS:
        op.caveat("A sum of more than 32,000 products may be rounded to float32.")
    parts = []
    for shift in range(0, 8, bits):
        digit = x
        if shift + bits < 8:
            x = op.Floor(x / 2**bits)
            digit = digit - x * 2**bits
        part = multiply(digit).astype(INT32)
        parts.append(part * 2**shift if shift else part)
    return sum(parts[1:], parts[0])


def gain_of(weights: Ref, zero_point: Ref | None, axis: int, summed: tuple[int, ...]) -> float:
    """Return the most that the sizes of the centred codes can add up to along the axes `summed`."""
    if not weights.is_constant or not (zero_point is None or zero_point.is_constant):
        return 255 * greatest(weights.op, *(weights.shape[n] for n in summed))
    codes = weights.numpy().astype(np.int16)
    if zero_point is not None:
        codes = codes - lined_up_array(zero_point.numpy().astype(np.int16), codes.shape, axis)
    return float(abs(codes).sum(summed, np.int64).max(initial=0))


def _as_float32(scale: Ref) -> Ref:
    return scale if scale.dtype == FLOAT32 else settled(scale.astype(FLOAT32))


def stays_in_floats(op: Rewriter) -> bool:
    """Return whether the node is the Q or DQ of a pair that the target would get wrong in INT8."""
    if op.node.op_type not in ("QuantizeLinear", "DequantizeLinear") or len(op.inputs) < 2:
        return False
    x, scale, *_ = op.inputs
    if scale and serves_half_product(op.node, scale.dtype) and op.site.target.has(LOSES_SCALE_OF_HALF_PRODUCT):
        return True
    if op.node.op_type == "DequantizeLinear":
        return x is not None and IN_FLOATS in x.value.meta
    return only_rounds_half_input(op.node) and op.site.target.has(SATURATES_HALF_INPUT)
