"""Functions of numbers and matrices that TensorRT has no layer for, or too small a one."""

from __future__ import annotations

import numpy as np

from workbench.model.schemas import MICROSOFT
from workbench.network.dtypes import FLOAT32, INT64
from workbench.network.types import normal_axis
from workbench.rewrites.blocks import bodies
from workbench.rewrites.blocks.gathering import take_or_fill
from workbench.rewrites.blocks.sizes import (
    arange,
    as_tensor,
    cut,
    doublings,
    expand,
    full,
    move_axis,
    require_at_most,
    size,
    sizes,
    unsqueeze,
)
from workbench.rewrites.blocks.widening import needs_widening
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel

MAX_MATRIX_SIZE = 32
MAX_TOP_K_ROUNDS = 32
_TOP_K_AT_ONCE = 3840
_MULTIPLYING = """
turn (int64 number, bool go_on, TYPE[] y, TYPE[] factors) => (bool still, TYPE[] product, TYPE[] row)
{
    still = Identity(go_on)
    factor = Gather(factors, number)
    product = Mul(y, factor)
    row = Identity(product)
}
"""
_DOUBLING = """
pass (int64 number, bool go_on, TYPE[] y, int64 reach, int64[?] places, int64 last, TYPE one)
    => (bool still, TYPE[] product, int64 further)
{
    zero = Constant <value_int = 0> ()
    still = Identity(go_on)
    wanted = Add(places, reach)
    capped = Min(wanted, last)
    nearest = Max(capped, zero)
    is_inside = Equal(wanted, nearest)
    taken = Gather <axis = -1> (y, nearest)
    factor = Where(is_inside, taken, one)
    product = Mul(y, factor)
    further = Add(reach, reach)
}
"""


@rewrite("Log1p")
def log1p_by_log(op: Rewriter, x: Ref) -> Ref | None:
    """Takes the logarithm of 1 + x, and uses the series near zero, where that sum would round."""
    if needs_widening(x):  # Narrowing a float64 next to the pole is the user's choice.
        return None
    wide = x.astype(FLOAT32)
    series = wide * (1 - wide * (1 / 2 - wide * (1 / 3 - wide * (1 / 4 - wide * (1 / 5 - wide / 6)))))
    return op.Where(op.Abs(wide) < 0.08, series, op.Log(wide + 1)).astype(x.dtype)


@rewrite("Expm1")
def expm1_by_exp(op: Rewriter, x: Ref) -> Ref:
    """Subtracts 1 from the exponential, and uses the series near zero, where that would cancel."""
    wide = x.astype(FLOAT32)
    series = wide * (1 + wide * (1 / 2 + wide * (1 / 6 + wide * (1 / 24 + wide * (1 / 120 + wide / 720)))))
    return op.Where(op.Abs(wide) < 0.2, series, op.Exp(wide) - 1).astype(x.dtype)


@rewrite("CumProd")
def cumulative_product_in_loop(
    op: Rewriter, x: Ref, axis: Ref, *, exclusive: bool = False, reverse: bool = False
) -> Ref:
    """Multiplies the elements one after the other, in a loop."""
    along = normal_axis(axis.numpy("the axis").item(), x.rank)
    op.remark("The loop takes a turn for each element of the axis.")
    factors = move_axis(x, along, 0)
    if reverse:
        factors = _reversed(factors)
    ones = full(op, sizes(factors, 1), 1, x.dtype)
    # With a factor of 1 in front the loop always takes a turn, and also gives the exclusive products.
    factors = op.Concat(unsqueeze(ones, 0), factors, axis=0)
    _, products = bodies.repeat(_MULTIPLYING, as_tensor(op, size(factors, 0)), [ones], [factors])
    y = cut(products, 0, 0, -1) if exclusive else cut(products, 0, 1)
    return move_axis(_reversed(y) if reverse else y, 0, along)


def _reversed(x: Ref) -> Ref:
    length = size(x, 0)
    return x.op.Gather(x, length - 1 - arange(x.op, length))


@rewrite("CumProd", offered=True)
def cumulative_product_by_doubling(
    op: Rewriter, x: Ref, axis: Ref, *, exclusive: bool = False, reverse: bool = False
) -> Ref:
    """Multiplies each element by the one 1, 2, 4... places before it, which is faster but may overflow elsewhere."""
    along = normal_axis(axis.numpy("the axis").item(), x.rank)
    length = size(x, along)
    sign = 1 if reverse else -1
    op.caveat("The factors are grouped differently, so extreme values may overflow or vanish at other places.")
    places = arange(op, length)
    y = take_or_fill(x, along, places + sign, 1) if exclusive else x
    if isinstance(length, int):
        for doubling in range(max(length - 1, 0).bit_length()):
            y = y * take_or_fill(y, along, places + sign * 2**doubling, 1)
        return y
    # Written out for the longest axis there can be, the 31 passes hang TensorRT's builder.
    states = [move_axis(y, along, -1), op.constant(sign)]
    y, _ = bodies.repeat(_DOUBLING, doublings(op, length), states, [places, length - 1, op.constant(1, x.dtype)])
    return move_axis(y, -1, along)


@rewrite("TopK")
def top_k_in_rounds(
    op: Rewriter, x: Ref, count: Ref | None = None, *, axis: int = -1, k: int = 0, largest: int = 1, sorted: int = 1
) -> list[Ref] | None:
    """Takes 3,840 elements at a time, each time from those that are left."""
    del sorted
    if count is not None and count.is_constant:
        k = count.numpy().item()
    if k <= _TOP_K_AT_ONCE:
        return None
    hint = "Lower K, or end the model here with cut(before=...) and sort on the host."
    require_at_most(k, MAX_TOP_K_ROUNDS * _TOP_K_AT_ONCE, "elements in order", hint)
    op.remark(f"It selects {-(-k // _TOP_K_AT_ONCE)} times over.")
    values = move_axis(x, normal_axis(axis, x.rank), -1)
    left = expand(arange(op, size(values, -1)), sizes(values))
    picked = []
    for taken in range(0, k, _TOP_K_AT_ONCE):
        pool = op.GatherElements(values, left, axis=-1) if taken else values
        _, best = op.make_many("TopK", 2, pool, [min(k - taken, _TOP_K_AT_ONCE)], axis=-1, largest=largest)
        picked.append(op.GatherElements(left, best, axis=-1))
        if k - taken > _TOP_K_AT_ONCE:
            left = _without(left, best)
    indices = op.Concat(*picked, axis=-1)
    return [move_axis(y, -1, axis) for y in (op.GatherElements(values, indices, axis=-1), indices)]


@rewrite("Det")
def determinant_by_elimination(op: Rewriter, x: Ref) -> Ref:
    """Multiplies the pivots of a Gaussian elimination, for matrices up to 32x32."""
    return _eliminate(x.astype(FLOAT32), _order(x))[1].astype(x.dtype)


@rewrite("Inverse", domain=MICROSOFT)
def inverse_by_elimination(op: Rewriter, x: Ref) -> Ref:
    """Runs a Gauss-Jordan elimination with pivoting, for matrices up to 32x32."""
    order = _order(x)
    identity = expand(op.constant(np.eye(order), FLOAT32), sizes(x))
    reduced, _ = _eliminate(op.Concat(x.astype(FLOAT32), identity, axis=-1), order)
    # Only a pivot of 0 leaves anything but 1 on the diagonal. The determinant can't tell, as it may underflow.
    diagonal = op.Where(np.eye(order, dtype=bool), cut(reduced, -1, 0, order), 1)
    is_singular = op.ReduceMin(diagonal, [-2, -1]) < 0.5
    return op.Where(is_singular, np.nan, cut(reduced, -1, order)).astype(x.dtype)


def _without(items: Ref, gone: Ref) -> Ref:
    """Return `items` in their order, less those at the places `gone` of the last axis."""
    op = items.op
    kept = size(items, -1) - _TOP_K_AT_ONCE
    stays = op.ScatterElements(full(op, sizes(items), 1, INT64), gone, gone * 0, axis=-1)
    beyond = expand(arange(op, _TOP_K_AT_ONCE) + kept, sizes(gone))
    places = op.ScatterElements(op.CumSum(stays, -1) - 1, gone, beyond, axis=-1)
    return cut(op.ScatterElements(items, places, items, axis=-1), -1, 0, kept)


def _order(x: Ref) -> int:
    if x.rank < 2 or x.static_size(-1, "the matrix's size") != x.static_size(-2, "the matrix's size"):
        raise InvalidModel(f"The input must hold square matrices, but is {x.type}.")
    order = x.static_size(-1, "the matrix's size")
    hint = "End the model here with cut(before=...), and do this step on the host."
    require_at_most(order, MAX_MATRIX_SIZE, "steps of elimination", hint)
    return order


def _eliminate(matrix: Ref, order: int) -> tuple[Ref, Ref]:
    """Return `matrix` with the identity in its first columns, and the determinant of those columns."""
    op = matrix.op
    rows = np.arange(order)[:, None]
    determinant = matrix.op.constant(1.0)
    for k in range(order):
        magnitudes = op.Abs(cut(matrix, -1, k, k + 1))
        # ArgMax may pass over a NaN, and then take a row that is done with.
        best = op.ArgMax(op.Where(rows >= k, op.Where(op.IsNaN(magnitudes), np.inf, magnitudes), -1), axis=-2)
        swapped = op.Where(rows == k, best, op.Where(op.Equal(best, rows), op.constant(k), rows))
        matrix = op.GatherElements(matrix, expand(swapped, sizes(matrix)), axis=-2)
        column = cut(matrix, -1, k, k + 1)
        pivot = cut(column, -2, k, k + 1)
        determinant = determinant * op.Where(op.Equal(best, k), pivot, -pivot)
        unit_row = cut(matrix, -2, k, k + 1) / op.Where(op.Equal(pivot, 0), 1, pivot)
        matrix = op.Where(rows == k, unit_row, matrix - column * unit_row)
    return matrix, op.Squeeze(determinant, [-2, -1])
