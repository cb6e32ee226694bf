"""Operators whose result has a size that depends on data. Each becomes work of a fixed size, and one last cut."""

from __future__ import annotations

from workbench.network.dtypes import BOOL, FLOAT32, INT32, INT64, is_float
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.sizes import arange, full, move_axis, product, reshape, settled, size, sizes
from workbench.rewrites.blocks.sorting import any_in_row, neighbours, sorted_order
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter

PICKED = "workbench.picked"
"""On the Slice that keeps the picked positions, this key holds the names of the flat mask and of all positions."""
COORDINATES = "workbench.coordinates"
"""On the node that gives a mask's coordinates, this key holds the mask's shape."""


def positions_where(op: Rewriter, mask: Ref) -> Ref:
    """Return the positions at which a 1-D mask is true, in order."""
    length = op.Shape(mask)
    everywhere = op.Range(0, op.Squeeze(length, [0]), 1)
    chosen = mask.astype(INT32)
    # Each chosen position goes to its rank among the chosen, and the others to a spare place at the end.
    places = op.Where(mask, (op.CumSum(chosen, 0) - 1).astype(INT64), length)
    # Those all write 0 there, since it is chance which of them a GPU writes last.
    packed = op.ScatterElements(op.Expand(op.constant(0), length + 1), places, op.Where(mask, everywhere, 0))
    positions = op.Slice(packed, [0], op.ReduceSum(chosen, [0]).astype(INT64), [0])
    if not positions.is_constant:
        op.name_size(positions, 0, mask.shape[0])
        positions.node.meta[PICKED] = (mask.value.name, everywhere.value.name)
    return positions


def _coordinates(op: Rewriter, positions: Ref, shape: Ref, rank: int) -> list[Ref]:
    coordinates = []
    for axis in range(rank - 1, 0, -1):
        length = op.Max(op.Gather(shape, axis), 1)
        outer = positions / length
        coordinates.append(positions - outer * length)
        positions = outer
    return [positions, *reversed(coordinates)]


@rewrite("NonZero")
def non_zero_as_scatter(op: Rewriter, x: Ref) -> Ref:
    """A running count gives each chosen element its place, a scatter packs them, and a slice keeps that many."""

    def coordinates() -> Ref:
        positions = positions_where(op, op.Reshape(x.astype(BOOL), [-1]))
        rows = _coordinates(op, positions, op.Shape(x), max(x.rank, 1))
        result = op.Concat(*(op.Unsqueeze(row, [0]) for row in rows), axis=0)
        result.node.meta[COORDINATES] = x.shape
        return result

    # Exporters repeat NonZero for each use of a mask. Sharing it shows that all uses have one size.
    return op.once("coordinates", x, coordinates)


@rewrite("Compress")
def compress_as_gather(op: Rewriter, x: Ref, condition: Ref, *, axis: int | None = None) -> Ref:
    """The positions where the condition holds are found, and gathered."""
    positions = op.once("positions", condition, lambda: positions_where(op, condition))
    return op.Gather(op.Reshape(x, [-1]) if axis is None else x, positions, axis=axis or 0)


@rewrite("Range")
def range_by_count(op: Rewriter, start: Ref, limit: Ref, delta: Ref) -> Ref | None:
    """The length is computed as an integer, which unlike a float can be handed to the next stage as a size."""
    if not is_float(start.dtype):
        return None
    first = start.astype(FLOAT32)
    last = limit.astype(FLOAT32)
    step = delta.astype(FLOAT32)
    count = op.Ceil((last - first) / step).astype(INT64)
    op.caveat(
        "Each element is the start plus a multiple of the step, which may round differently from a running sum. "
        "Where the limit is within rounding of an element, the length may differ by one."
    )
    return (op.Range(0, count, 1).astype(FLOAT32) * step + first).astype(start.dtype)


@rewrite("Unique")
def unique_by_comparison(op: Rewriter, x: Ref, *, axis: int | None = None, sorted: bool = True) -> list[Ref]:
    """The elements are sorted, and each is compared with the one before it, which shows the first of each value."""
    items = op.Reshape(x, [-1]) if axis is None else x
    along = 0 if axis is None else normal_axis(axis, x.rank)
    rows = move_axis(items, along, 0)
    count = size(rows, 0)
    rows = reshape(rows, [count, product(sizes(rows, 1))])
    places = arange(op, count)
    order = sorted_order(rows)
    starts = op.Equal(places, 0) | _differs_from_previous(op.Gather(rows, order), joins_nans=axis is None)
    run = _running_count(starts)
    # Each run of equal elements notes its first place, and the other elements all write `count` to a spare one.
    unset = full(op, [count + 1], 0, INT64) + count
    heads = op.ScatterElements(unset, op.Where(starts, run, count), op.Where(starts, places, count))
    first = op.Gather(order, op.Gather(heads, run))
    lengths = op.Gather(heads, run + 1) - op.Gather(heads, run)
    label = run
    if not sorted:
        is_first = op.ScatterElements(places, order, starts.astype(INT64)) > 0
        label = op.Gather(_running_count(is_first), first)
    found = settled(op.ReduceSum(starts.astype(INT32), [0]).astype(INT64))
    indices = op.Slice(op.ScatterElements(places, label, first), [0], found, [0])
    counts = op.Gather(op.ScatterElements(places, order, lengths), indices)
    return [op.Gather(items, indices, axis=along), indices, op.ScatterElements(places, order, label), counts]


def _differs_from_previous(rows: Ref, *, joins_nans: bool) -> Ref:
    op = rows.op
    previous = neighbours(rows, -1)
    same = op.Equal(rows, previous)
    if joins_nans and is_float(rows.dtype):
        same = same | (op.IsNaN(rows) & op.IsNaN(previous))
    return any_in_row(~same)


def _running_count(flags: Ref) -> Ref:
    """Return, for each flag that is set, how many before it are."""
    return (flags.op.CumSum(flags.astype(INT32), 0) - 1).astype(INT64)
