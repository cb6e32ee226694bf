"""Sums, products and powers of integers that never pass through floats."""

from __future__ import annotations

from workbench.network.dtypes import FLOAT32, INT64, is_float
from workbench.rewrites.blocks import bodies
from workbench.rewrites.blocks.gathering import total
from workbench.rewrites.blocks.limits import MOST_PAIRS, greatest
from workbench.rewrites.blocks.sizes import as_tensor, clamp, move_axis, settled, size
from workbench.rewrites.blocks.widening import bit_width, wrapped
from workbench.rewrites.rewriter import Ref
from workbench.targets import features

_LARGEST_MULTIPLIED_POWER = 64
_ADD_PRODUCT = """
term (int64 number, bool go_on, TYPE[] sum, TYPE[] a, TYPE[] b) => (bool still, TYPE[] next)
{
    still = Identity(go_on)
    left = Gather(a, number)
    right = Gather(b, number)
    product = Mul(left, right)
    next = Add(sum, product)
}
"""


def integer_total(x: Ref, axis: int) -> Ref:
    """Add up along an axis, wrapping round. A plain ReduceSum won't do, as onnxruntime adds in doubles."""
    if not x.op.site.target.has(features.INT64):
        return total(x, axis)
    if x.dtype != INT64:
        return wrapped(total(x.astype(INT64), axis), x.dtype).astype(x.dtype)
    high = x / 2**32
    return total(high, axis) * 2**32 + total(x - high * 2**32, axis)


def summed_products(a: Ref, b: Ref) -> Ref:
    """Return the sum of `a * b` along the last axis, which has one length in both. The other axes broadcast."""
    op = a.op
    op.remark("It is slower than a product of floats.")
    rank = max(a.rank, b.rank)
    shapes = [(1,) * (rank - x.rank) + x.shape for x in (a, b)]
    spread = [n for pair in zip(*shapes, strict=True) for n in set(pair)]
    if shapes[0] == shapes[1] or greatest(op, *spread) <= MOST_PAIRS:
        return integer_total(a * b, -1)
    # All the products at once would take many times the room of the result.
    zeros = op.constant(0, a.dtype)
    for x in (a, b):
        zeros = op.Expand(zeros, op.Shape(total(x, -1)))
    terms = as_tensor(op, size(a, -1))
    return bodies.repeat(_ADD_PRODUCT, terms, [zeros], [move_axis(a, -1, 0), move_axis(b, -1, 0)])[0]


def power_of_integers(base: Ref, exponent: Ref) -> Ref:
    """Raise integers to powers of any type, with no Pow of integers, which an engine computes in float32."""
    op = base.op
    if exponent.is_constant and exponent.rank <= base.rank and exponent.numpy().size == 1:
        count = exponent.numpy().item()
        if count in range(1, _LARGEST_MULTIPLIED_POWER + 1):
            return _fixed_power(base, int(count))
    if not is_float(exponent.dtype):
        return _integer_power(base, exponent)
    wide = settled(exponent.astype(FLOAT32))
    whole = _integer_power(base, settled(clamp(wide, -(2**24), 2**24).astype(INT64)))
    if wide.is_constant and not (wide.numpy() % 1).any():
        return whole
    op.caveat("A power whose exponent is no whole number is taken in float32, which rounds extreme integers.")
    y = op.Pow(base.astype(FLOAT32), wide)
    # A GPU's power may fall just short of the whole number that it should be.
    y = op.Where(op.Abs(y - op.Round(y)) <= op.Abs(y) * 2.0**-20, op.Round(y), y)
    return op.Where(op.Equal(op.Floor(wide), wide), whole, y.astype(base.dtype))


def _fixed_power(base: Ref, exponent: int) -> Ref:
    """Raise `base` to a positive power by squaring."""
    if exponent == 1:
        return base
    half = _fixed_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _integer_power(base: Ref, exponent: Ref) -> Ref:
    """Raise integers to integer powers. The result of a negative one is cut to a whole number."""
    op = base.op
    is_odd = op.Equal(op.Mod(exponent, 2), 1)
    y = op.Where(is_odd, base, 1)
    of_unit = y
    square = base
    # From the type's width on, the power of anything but -1, 0 and 1 overflows.
    for bit in range(1, (bit_width(base.dtype) - 1).bit_length()):
        is_needed = exponent >= 2**bit
        square = op.Where(is_needed, square, 1)
        square = square * square
        y = y * op.Where(op.Equal(op.Mod(exponent / 2**bit, 2), 1), square, 1)
    is_unit = op.Equal(base, 1) | op.Equal(base, -1)
    is_nought = (exponent < 0) | (op.Equal(base, 0) & (exponent > 0))
    return op.Where(is_unit, of_unit, op.Where(is_nought, 0, y))
