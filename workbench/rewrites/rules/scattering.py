"""Scatters that combine their updates. TensorRT's only overwrites, so the updates of a target are combined first."""

from __future__ import annotations

import numpy as np

from workbench.importers.stock_plugins import scatter_plugin_fault, strided_axes
from workbench.network.dtypes import BOOL, INT32, INT64, Array, DType, is_float
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.gathering import highest, lowest, take_or_fill, total
from workbench.rewrites.blocks.limits import MOST_PAIRS, greatest
from workbench.rewrites.blocks.sizes import (
    Size,
    arange,
    cut,
    entries,
    expand,
    full,
    most,
    product,
    reshape,
    settled,
    size,
    sizes,
    trailing,
    unsqueeze,
    vector,
)
from workbench.rewrites.blocks.sorting import combined_runs, neighbours, sorted_order
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel
from workbench.targets.plugins import shipped_versions

# Groups are padded to the longest, as long as that takes no more than this many times the room.
_MOST_PADDING = 4

_OPERATORS = {
    "add": ("ReduceSum", "Add"),
    "mean": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


@rewrite("ScatterND")
def combine_scattered_rows(
    op: Rewriter, data: Ref, indices: Ref, updates: Ref, *, reduction: str = "none"
) -> Ref | None:
    """Combines the updates of each row first, and then overwrites it."""
    if reduction == "none":
        return None
    depth = indices.static_size(-1, "the length of an index")
    leading = sizes(data, 0, depth)
    count = product(sizes(indices, 0, -1))
    rows = product(leading)
    width = product(sizes(data, depth))
    strides = [product(leading[axis + 1 :]) for axis in range(depth)]
    if indices.is_constant and all(isinstance(n, int) for n in leading):
        targets = op.constant((indices.numpy() % np.array(leading) * strides).sum(-1).ravel(), INT64)
    else:
        wrapped = op.Mod(indices.astype(INT64), vector(op, [most(op, n, 1) for n in leading]))
        targets = reshape(total(wrapped * vector(op, strides), -1), [count])
    table = reshape(_numeric(data), [rows, width])
    values = reshape(_numeric(updates), [count, width])
    return reshape(_scatter_rows(table, targets, values, reduction), sizes(data)).astype(data.dtype)


@rewrite("ScatterElements")
def index_for_scatter_plugin(
    op: Rewriter, data: Ref, indices: Ref, updates: Ref, *, axis: int = 0, reduction: str = "none"
) -> Ref | None:
    """Counts every index from the start, and flattens data that may be wider than the updates, as the plugin needs."""
    if reduction in ("none", "mean") or not shipped_versions(op.site.target, "ScatterElements"):
        return None
    axis = normal_axis(axis, data.rank)
    if isinstance(op.refusal, InvalidModel) or not scatter_plugin_fault(data.type, indices.type, indices.value, axis):
        return None
    places = indices.astype(INT64)
    places = op.Where(places < 0, places + size(data, axis), places)
    # Only fixed sizes count as equal: a cut into stages may lose what ties two dynamic ones.
    if all(isinstance(data.shape[n], int) and data.shape[n] == indices.shape[n] for n in strided_axes(data.rank, axis)):
        return op.again(data, settled(op.Max(places, 0)), updates)[0]
    table = op.Reshape(data, [-1])
    places = _flat_places(data, places, axis)
    values = op.Reshape(updates, [-1])
    return reshape(op.again(table, settled(op.Max(places, 0)), values, axis=None)[0], sizes(data))


@rewrite("ScatterElements")
def combine_scattered_elements(
    op: Rewriter, data: Ref, indices: Ref, updates: Ref, *, axis: int = 0, reduction: str = "none"
) -> Ref | None:
    """Combines the updates of each element first, and then overwrites it."""
    if reduction == "none":
        return None
    axis = normal_axis(axis, data.rank)
    table = _numeric(data)
    values = _numeric(updates)
    neutral = _neutral(reduction, table.dtype)
    if indices.is_constant and (shape := data.type.static_shape):
        coordinates = list[Array](np.indices(indices.numpy().shape))
        coordinates[axis] = indices.numpy()
        flat = op.constant(np.ravel_multi_index(coordinates, shape, mode="wrap").ravel(), INT64)
        column = _scatter_rows(op.Reshape(table, [-1, 1]), flat, op.Reshape(values, [-1, 1]), reduction)
        return reshape(column, shape).astype(data.dtype)
    length = size(data, axis)
    spread = sizes(indices)
    targets = positions = op.Mod(indices.astype(INT64), most(op, length, 1))
    has_few_updates = _is_smaller(spread[axis], length)
    if greatest(op, *spread, spread[axis] if has_few_updates else length) > MOST_PAIRS:
        columns = [reshape(x, [product(sizes(x)), 1]) for x in (table, values)]
        column = _scatter_in_order(columns[0], _flat_places(data, positions, axis), columns[1], reduction)
        return reshape(column, sizes(data)).astype(data.dtype)
    if not has_few_updates:
        spread[axis] = length
        targets = expand(trailing(arange(op, length), data.rank - 1 - axis), spread)
    matches = _matches(targets, positions, axis)
    combined = _reduce(op.Where(matches, unsqueeze(values, axis), neutral), axis + 1, reduction)
    counts = total(matches.astype(INT32), axis + 1) if reduction == "mean" else None
    merged = _merge(op.GatherElements(table, targets, axis=axis), combined, counts, reduction)
    return op.ScatterElements(table, targets, merged, axis=axis).astype(data.dtype)


@rewrite("TensorScatter")
def cache_update_as_scatter(
    op: Rewriter, cache: Ref, update: Ref, write_indices: Ref | None = None, *, axis: int = -2, mode: str = "linear"
) -> Ref:
    """Writes the update with ScatterElements."""
    axis = normal_axis(axis, cache.rank)
    op.remark("The cache is copied, not updated in place.")
    positions = trailing(arange(op, size(update, axis)), cache.rank - 1 - axis)
    if write_indices is not None:
        positions = positions + trailing(write_indices, cache.rank - 1)
    if mode == "circular":
        positions = op.Mod(positions, size(cache, axis))
    return op.ScatterElements(cache, expand(positions, sizes(update)), update, axis=axis)


@rewrite("MaxUnpool")
def unpool_as_scatter(
    op: Rewriter,
    x: Ref,
    indices: Ref,
    output_shape: Ref | None = None,
    *,
    kernel_shape: tuple[int, ...],
    pads: tuple[int, ...] | None = None,
    strides: tuple[int, ...] | None = None,
) -> Ref:
    """Scatters the values into zeros."""
    spatial = len(kernel_shape)
    if x.rank != spatial + 2:
        raise InvalidModel(f"The kernel has {spatial} axes, so the input must have {spatial + 2}, not {x.rank}.")
    pads = pads or (0,) * 2 * spatial
    strides = strides or (1,) * spatial
    if output_shape is not None:
        shape = entries(output_shape)
    else:
        spans = [kernel - pads[i] - pads[i + spatial] for i, kernel in enumerate(kernel_shape)]
        shape = [*sizes(x, 0, 2), *((size(x, i + 2) - 1) * strides[i] + span for i, span in enumerate(spans))]
    zeros = full(op, [product(shape)], 0, x.dtype)
    return reshape(op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1])), shape)


def _flat_places(data: Ref, places: Ref, axis: int) -> Ref:
    """Return where each of ScatterElements' indices points in the flattened data."""
    op = data.op
    flat = places * product(sizes(data, axis + 1))
    for other in (n for n in range(data.rank) if n != axis):
        offsets = arange(op, size(places, other)) * product(sizes(data, other + 1))
        flat = flat + trailing(settled(offsets), data.rank - 1 - other)
    return reshape(flat, [product(sizes(places))])


def _scatter_rows(table: Ref, positions: Ref, values: Ref, reduction: str) -> Ref:
    op = table.op
    neutral = _neutral(reduction, table.dtype)
    if positions.is_constant and positions.numpy().size == 0:
        return table
    if positions.is_constant:
        unique, lengths = np.unique(positions.numpy(), return_counts=True)
        slots = len(unique) * int(lengths.max())
        if slots > _MOST_PADDING * lengths.sum() and greatest(op, slots, values.shape[1]) > MOST_PAIRS:
            return _scatter_in_order(table, positions, values, reduction)
        targets = op.constant(unique)
        counts = op.constant(lengths[:, None])
        grouped = take_or_fill(values, 0, op.constant(_members(positions.numpy(), lengths)), neutral)
    else:
        rows = size(table, 0)
        has_few_updates = _is_smaller(size(positions, 0), rows)
        if greatest(op, values.shape[0] if has_few_updates else rows, *values.shape) > MOST_PAIRS:
            return _scatter_in_order(table, positions, values, reduction)
        targets = positions if has_few_updates else arange(op, rows)
        matches = _matches(targets, positions, 0)
        counts = op.ReduceSum(matches.astype(INT32), [1])
        grouped = op.Where(unsqueeze(matches, 2), values, neutral)
    merged = _merge(op.Gather(table, targets), _reduce(grouped, 1, reduction), counts, reduction)
    return op.ScatterND(table, settled(unsqueeze(targets, 1)), merged)


def _members(positions: Array, lengths: Array) -> Array:
    """Return, for each distinct target, a row of the updates that go to it, padded with -1."""
    order = np.argsort(positions, kind="stable")
    first = np.cumsum(lengths) - lengths
    slots = np.arange(lengths.max())
    return np.where(slots < lengths[:, None], order[(first[:, None] + slots) % len(order)], -1)


def _scatter_in_order(table: Ref, positions: Ref, values: Ref, reduction: str) -> Ref:
    """Sort the updates by their target and combine neighbours, which takes no more room than the updates do."""
    op = table.op
    op.remark("The updates are combined in a loop, which is slower than a kernel made for the job.")
    rows = size(table, 0)
    count = size(positions, 0)
    if positions.is_constant:
        order = op.constant(np.argsort(positions.numpy(), kind="stable"), INT64)
    else:
        order = sorted_order(unsqueeze(positions, 1))
    keys = settled(op.Gather(positions, order))
    combined = combined_runs(op.Gather(values, order), keys, _OPERATORS[reduction][1])
    counts = combined_runs(full(op, [count, 1], 1, INT32), keys, "Add") if reduction == "mean" else None
    merged = _merge(op.Gather(table, keys), combined, counts, reduction)
    # The last of each run holds them all. The others all write zeros to a spare row, in whichever order.
    is_last = op.Equal(arange(op, count), count - 1) | ~op.Equal(keys, neighbours(keys, 1))
    targets = settled(unsqueeze(op.Where(is_last, keys, rows), 1))
    spare = full(op, [1, size(table, 1)], 0, table.dtype)
    updates = op.Where(unsqueeze(is_last, 1), merged, 0)
    return cut(op.ScatterND(op.Concat(table, spare, axis=0), targets, updates), 0, 0, rows)


def _matches(targets: Ref, positions: Ref, axis: int) -> Ref:
    """Return whether each target, along `axis`, is the one of each update, along the next."""
    targets.op.remark("Time and memory grow as the number of targets times the number of updates.")
    return targets.op.Equal(unsqueeze(targets, axis + 1), unsqueeze(positions, axis))


def _is_smaller(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a < b


def _numeric(x: Ref) -> Ref:
    return x.astype(INT32) if x.dtype == BOOL else x


def _neutral(reduction: str, dtype: DType) -> float:
    if reduction not in _OPERATORS:
        raise InvalidModel(f"The reduction is '{reduction}', but must be one of none, {', '.join(_OPERATORS)}.")
    return {"mul": 1, "max": lowest(dtype), "min": highest(dtype)}.get(reduction, 0)


def _reduce(x: Ref, axis: int, reduction: str) -> Ref:
    return x.op.make(_OPERATORS[reduction][0], x, [axis], keepdims=0)


def _merge(old: Ref, combined: Ref, counts: Ref | None, reduction: str) -> Ref:
    merged = old.op.make(_OPERATORS[reduction][1], old, combined)
    if reduction != "mean" or counts is None:
        return merged
    divisor = (counts + 1).astype(old.dtype)
    return (merged if is_float(old.dtype) else merged - old.op.Mod(merged, divisor)) / divisor
