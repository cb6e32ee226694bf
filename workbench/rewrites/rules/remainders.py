"""The remainder of floats, to the last bit. A remainder is always a float, but the quotient that leads to it is not."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from workbench.network.dtypes import FLOAT32, FLOATS, INT32, INT64, DType
from workbench.rewrites.blocks.floats import exponent_of, power_of_two
from workbench.rewrites.blocks.sizes import clamp, settled
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.targets import features


@rewrite("Mod")
def mod_by_fmod(op: Rewriter, a: Ref, b: Ref, *, fmod: bool = False) -> Ref | None:
    """Takes the remainder with the dividend's sign, and adds the divisor where that sign is wrong."""
    if fmod or a.dtype not in FLOATS:
        return None
    rest = op.Mod(a, b, fmod=1)
    return op.Where(op.Sign(rest) * op.Sign(b) < 0, rest + b, rest)


@rewrite("Mod")
def fmod_by_long_division(op: Rewriter, a: Ref, b: Ref, *, fmod: bool = False) -> Ref | None:
    """Divides the digits of the floats as integers, some bits at a time, so that nothing is rounded."""
    if not fmod or a.dtype not in FLOATS:
        return None
    op.remark("It takes some dozens of pointwise nodes. A constant power of two as the divisor needs none of them.")
    # With the digits of the operands' own type, every float below is exact in that type too. A weakly typed build
    # may compute in it whatever the Casts say.
    fraction = ml_dtypes.finfo(a.dtype).nmant
    dividend = a.astype(FLOAT32)
    size = op.Abs(dividend)
    step = settled(op.Abs(b.astype(FLOAT32)))
    rest, high = _digits_and_exponent(size, a.dtype)
    divisor, low = _digits_and_exponent(step, a.dtype)
    # The dividend's digits are followed by `gap` zeros, which are brought down as many at a time as an integer holds.
    gap = high - low
    at_once = rest.dtype.itemsize * 8 - 2 - fraction
    powers = op.constant(2 ** np.arange(at_once + 1), rest.dtype)
    for done in range(0, _widest_gap(a, low), at_once):
        rest = op.Mod(rest * op.Gather(powers, clamp(gap - done, 0, at_once)), divisor)
    remainder = rest.astype(FLOAT32) * 2.0**-fraction * settled(power_of_two(low, *_exponents(a.dtype)))
    signed = op.Where((size < np.inf) & settled(step > 0), remainder * op.Sign(dividend), np.nan)
    return op.Where(size < step, dividend, signed).astype(a.dtype)


def _digits_and_exponent(size: Ref, dtype: DType) -> tuple[Ref, Ref]:
    """Return the binary digits of `size` in `dtype` as an integer, and its exponent. 0, inf and NaN count as 1."""
    op = size.op
    ordinary = op.Where((size > 0) & (size < np.inf), size, 1)
    exponent = exponent_of(ordinary, *_exponents(dtype))
    digits = ordinary / power_of_two(exponent, *_exponents(dtype)) * 2.0 ** ml_dtypes.finfo(dtype).nmant
    return settled(digits.astype(INT64 if op.site.target.has(features.INT64) else INT32)), settled(exponent)


def _exponents(dtype: DType) -> tuple[int, int]:
    """Return the least and the greatest exponent of a normal number."""
    info = ml_dtypes.finfo(dtype)
    return int(info.minexp), int(info.maxexp) - 1


def _widest_gap(a: Ref, low: Ref) -> int:
    """Return by how much the dividend's exponent can pass `low`, the divisor's, and at least 1."""
    least, most = _exponents(a.dtype)
    if low.is_constant:
        least = int(low.numpy().min(initial=most))
    return max(most - least, 1)
