"""Bitwise operators, which TensorRT lacks, in integer arithmetic."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from workbench.model.schemas import numpy_dtype
from workbench.network.dtypes import BOOL, FLOAT32, FLOATS, INT32, INT64, DType, is_float
from workbench.rewrites.blocks.floats import exponent_of, power_of_two
from workbench.rewrites.blocks.sizes import clamp, settled, unsqueeze
from workbench.rewrites.blocks.unsigned import SIGN_BIT, with_top_bit_cleared
from workbench.rewrites.blocks.widening import UINT64, bit_width, stored, widen, wider_type, wrapped
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel, Unsupported


@rewrite("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise_as_arithmetic(op: Rewriter, a: Ref, b: Ref) -> Ref:
    """Finds the bits that both have by remainders. Or and Xor are the sum less those bits, once or twice."""
    dtype = a.dtype
    (a, b) = sorted((a, b), key=lambda x: x.is_constant)
    x = widen(a, INT64)
    y = widen(b, INT64)
    is_mask = y.is_constant and y.numpy().size == 1 and y.rank <= x.rank and 0 < y.numpy().item() < 2**62
    both = _masked(x, y.numpy().item()) if is_mask else _common_bits(x, y, bit_width(dtype))
    if op.node.op_type != "BitwiseAnd":
        both = (x - both) + (y if op.node.op_type == "BitwiseOr" else y - both)
    return _result(both, dtype)


@rewrite("BitwiseNot")
def bitwise_not_as_subtraction(op: Rewriter, x: Ref) -> Ref:
    """Subtracts from -1, whose bits are all set."""
    return _result(-1 - widen(x, INT64), x.dtype)


@rewrite("BitShift")
def shift_as_arithmetic(op: Rewriter, x: Ref, amount: Ref, *, direction: str) -> Ref:
    """Multiplies or divides by a power of two."""
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidModel(f"The direction is '{direction}', but must be LEFT or RIGHT.")
    width = bit_width(x.dtype)
    values = widen(x, INT64)
    places = widen(amount, INT64)
    places = settled(op.Where((places < 0) | (places > width), width, places))
    powers = np.array([*(2**bit for bit in range(63)), SIGN_BIT, 0], INT64)
    if direction == "LEFT":
        return _result(values * settled(op.Gather(powers, places)), x.dtype)
    if width < 64:
        return _result(_floor_quotient(values, settled(op.Gather(powers, places))), x.dtype)
    # int64 has no 2^63 to divide by, so the first place is taken on its own, which also clears a uint64's top bit.
    half = _floor_quotient(values, 2)
    if x.dtype == UINT64:
        half = op.Where(op.Equal(places, 64), 0, with_top_bit_cleared(half))
    shifted = _floor_quotient(half, settled(op.Gather(powers, clamp(places - 1, 0, 62))))
    return _result(op.Where(op.Equal(places, 0), values, shifted), x.dtype)


@rewrite("BitCast")
def bit_cast_as_arithmetic(op: Rewriter, x: Ref, *, to: int) -> Ref:
    """Wraps integers round, and works out a float's sign, exponent and fraction."""
    dtype = numpy_dtype(to)
    if bit_width(dtype) != bit_width(x.dtype):
        raise InvalidModel(f"BitCast needs two types of one width, not {x.dtype.name} and {dtype.name}.")
    for end in (x.dtype, dtype):
        if end not in (*FLOATS, BOOL) and (is_float(end) or end.kind == "c"):
            raise Unsupported(f"TensorRT can't hold the bits of a {end.name}.", hint="Use float32 or float16.")
    bits = _bits_of(x) if x.dtype in FLOATS else widen(x, INT64)
    return _float_of(bits, dtype) if dtype in FLOATS else _result(bits, dtype)


def _result(values: Ref, dtype: DType) -> Ref:
    return values.astype(BOOL) if dtype == BOOL else stored(wrapped(values, dtype).astype(wider_type(dtype)), dtype)


def _floor_quotient(x: Ref, divisor: Ref | int) -> Ref:
    return (x - x.op.Mod(x, divisor)) / divisor


def _masked(x: Ref, mask: int) -> Ref:
    """Return `x & mask`. Each run of set bits keeps the difference of two remainders."""
    edges = [bit for bit in range(63) if (mask ^ mask << 1) >> bit & 1]
    runs = [
        x.op.Mod(x, 2**stop) - x.op.Mod(x, 2**start) if start else x.op.Mod(x, 2**stop)
        for start, stop in zip(edges[::2], edges[1::2], strict=True)
    ]
    return sum(runs[1:], runs[0])


def _common_bits(x: Ref, y: Ref, width: int) -> Ref:
    op = x.op
    op.remark(f"Each element is taken apart into its {width} bits, which costs as many times the work.")
    powers = 2 ** np.arange(min(width, 63), dtype=INT64)

    def bits(values: Ref) -> Ref:
        without_sign = with_top_bit_cleared(values) if width == 64 else op.Mod(values, 2**width)
        return op.Mod(unsqueeze(without_sign, without_sign.rank) / powers, 2)

    first = bits(x)
    second = bits(y)
    # Not ReduceSum, which onnxruntime adds up in doubles.
    common = op.Gather(op.CumSum(first * second * powers, -1), len(powers) - 1, axis=-1)
    return common + op.Where((x < 0) & (y < 0), SIGN_BIT, 0) if width == 64 else common


def _bits_of(value: Ref) -> Ref:
    op = value.op
    info = ml_dtypes.finfo(value.dtype)
    x = value.astype(FLOAT32)
    op.caveat("Every NaN gives the same bits.")
    low = int(info.minexp)
    high = int(info.maxexp) - 1
    unit = 2 ** int(info.nmant)
    magnitude = op.Abs(x)
    infinity = (high - low + 2) * unit
    exponent = exponent_of(magnitude, low, high)
    significand = (op.Where(magnitude < np.inf, magnitude, 0) / power_of_two(exponent, low, high) * unit).astype(INT32)
    special = op.Where(op.IsNaN(x), op.constant(infinity + unit // 2, INT32), infinity)
    bits = op.Where(magnitude < np.inf, (exponent - low) * unit + significand, special).astype(INT64)
    return op.Where((x < 0) | (1 / x < 0), bits + 2 ** (info.bits - 1), bits)


def _float_of(bits: Ref, dtype: DType) -> Ref:
    op = bits.op
    info = ml_dtypes.finfo(dtype)
    low = int(info.minexp)
    high = int(info.maxexp) - 1
    unit = 2 ** int(info.nmant)
    unsigned = op.Mod(bits, 2 ** (info.bits - 1))
    infinity = (high - low + 2) * unit
    binade = clamp(unsigned / unit - 1, 0, high - low)
    magnitude = (unsigned - binade * unit).astype(FLOAT32) / unit * power_of_two(binade + low, low, high)
    magnitude = op.Where(unsigned > infinity, np.nan, op.Where(op.Equal(unsigned, infinity), np.inf, magnitude))
    return (magnitude * op.Where(op.Equal(bits, unsigned), op.constant(1.0), -1)).astype(dtype)
