"""The exponents and the rounding of floating-point types, in float32 arithmetic."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from workbench.network.dtypes import E8M0, FLOAT4, FLOAT32, INT32, DType
from workbench.rewrites.blocks.sizes import clamp, settled
from workbench.rewrites.rewriter import Ref
from workbench.support.errors import InvalidModel


def power_of_two(exponent: Ref, low: int, high: int) -> Ref:
    """Look up 2 to the `exponent`, which lies from `low` to `high`. Pow need not be exact."""
    with np.errstate(over="ignore"):
        table = np.exp2(np.arange(low, high + 1.0)).astype(FLOAT32)
    return exponent.op.Gather(table, exponent - low)


def exact_quotient(a: Ref, b: Ref) -> Ref:
    """Divide float32 values as a CPU does, where it matters to which side of a whole or half number the result lies.

    A GPU's division can be off in its last digits, so it gives only the first ones here. Both parts of `b` are short
    enough for the remainder to be exact, and the error in dividing that is too small to show.
    """
    op = a.op
    if a.is_constant and b.is_constant:
        return a / b
    rough = op.Floor(a / b * 256 + 0.5) * (1 / 256)
    high = settled(op.Floor(b * 1024) * (1 / 1024))
    remainder = (a - rough * high) - rough * settled(b - high)
    return rough + remainder / b


def exponent_of(magnitude: Ref, low: int, high: int) -> Ref:
    """Return log2 of `magnitude`, rounded down and kept from `low` to `high`."""
    op = magnitude.op
    bounded = clamp(op.Where(op.IsNaN(magnitude), 1, magnitude), 2.0**low, 2.0**high)
    # The logarithm can be off in its last digit, so it only picks the nearest power, which is then compared.
    nearest = clamp(op.Round(op.Log(bounded) * (1 / np.log(2))).astype(INT32), low, high)
    return nearest - (bounded < power_of_two(nearest, low, high)).astype(INT32)


def rounded_to(x: Ref, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Ref:
    """Return the float32 values that a Cast to a float of 8 bits or fewer leaves."""
    if dtype == E8M0:
        return _rounded_to_power(x, saturate, round_mode)
    op = x.op
    info = ml_dtypes.finfo(dtype)
    low = int(info.minexp)
    high = int(info.maxexp)
    largest = float(info.max)
    step = power_of_two(exponent_of(op.Abs(x), low, high), low, high) * 2.0 ** -int(info.nmant)
    y = op.Round(x / step) * step
    if dtype == FLOAT4:
        return op.Where(op.IsNaN(x), 0, clamp(y, -largest, largest))
    has_infinity = np.isinf(np.float32(np.inf).astype(dtype))
    overflow = np.inf if has_infinity else np.nan
    beyond = largest if saturate else overflow
    return op.Where(op.Abs(y) > largest, op.Sign(x) * beyond, y)


def _rounded_to_power(x: Ref, saturate: bool, round_mode: str) -> Ref:
    if round_mode not in ("up", "down", "nearest"):
        raise InvalidModel(f"round_mode is '{round_mode}', but must be up, down or nearest.")
    op = x.op
    smallest = 2.0**-127
    largest = 2.0**127
    y = power_of_two(exponent_of(x, -127, 127), -127, 127)
    if round_mode != "down":
        y = op.Min(op.Where(x > y if round_mode == "up" else x >= y * 1.5, y * 2, y), largest)
    return op.Where(op.IsNaN(x) if saturate else ~((x >= smallest) & (x <= largest)), np.nan, y)
