"""Rewrites for nodes that take or give sizes, which only some of TensorRT's layers can."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.network.dtypes import INT64, Array
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.sizes import arange, settled, trailing, unsqueeze
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter


@rewrite("OneHot")
def one_hot_by_comparison(op: Rewriter, indices: Ref, depth: Ref, values: Ref, *, axis: int = -1) -> Ref | None:
    """Compares the indices with a Range, and picks one of the two values."""
    if op.refusal.diagnostic.fix != "one-hot-by-comparison":
        return None
    axis = normal_axis(axis, indices.rank + 1)
    count = int(depth.numpy().item()) if depth.is_constant else op.Reshape(depth.astype(INT64), [])
    wanted = unsqueeze(indices.astype(INT64), axis)
    places = trailing(arange(op, count), indices.rank - axis)
    # No Where, since TensorRT works out a shape with that only up to the rank 1.
    is_hot = op.Equal(wanted + (wanted < 0).astype(INT64) * count, places)
    return op.Gather(values, settled(is_hot.astype(INT64)))


@rewrite("GatherElements", "GatherND")
def gather_sizes_plainly(op: Rewriter, x: Ref, indices: Ref, *, batch_dims: int = 0, **_: Any) -> Ref | None:
    """Picks the sizes with Gather."""
    if op.refusal.diagnostic.fix != "gather-sizes-plainly":
        return None
    if op.node.op_type == "GatherElements":
        return op.Gather(x, indices) if x.rank == 1 else None
    if batch_dims or indices.shape[-1] != 1:
        return None
    return op.Gather(x, op.Squeeze(indices, [-1]))


@rewrite("Scatter", "ScatterElements", "ScatterND")
def scatter_sizes_plainly(op: Rewriter, x: Ref, indices: Ref, updates: Ref, **attributes: Any) -> Ref | None:
    """Picks each size from the old ones or from the updates, with Gather."""
    shape = x.type.static_shape
    given = updates.type.static_shape
    if op.refusal.diagnostic.fix != "scatter-sizes-plainly" or shape is None or given is None:
        return None
    # The elements of both are numbered, and the scatter is done on the numbers.
    old = np.arange(math.prod(shape)).reshape(shape)
    new = old.size + np.arange(math.prod(given)).reshape(given)
    pool = op.Concat(op.Reshape(x, [-1]), op.Reshape(updates, [-1]), axis=0)
    if indices.is_constant:
        return op.Gather(pool, _scattered(op.node.op_type, old, indices.numpy(), new, attributes.get("axis", 0)))
    if x.rank != 1:
        return None
    places = op.Reshape(indices.astype(INT64), [-1])
    picks = op.constant(old)
    for position, number in enumerate(new.ravel().tolist()):
        place = op.Gather(places, [position])
        picks = op.Where(op.Equal(place, old) | op.Equal(place, old - old.size), [number], picks)
    return op.Gather(pool, picks)


def _scattered(op_type: str, x: Array, indices: Array, updates: Array, axis: int) -> Array:
    if op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[axis] = indices
    y = x.copy()
    y[tuple(places)] = updates
    return y


@rewrite("Range")
def range_of_scalars(op: Rewriter, *inputs: Ref, **_: Any) -> list[Ref] | None:
    """Reshapes each list of one number to a scalar."""
    if op.refusal.diagnostic.fix != "range-of-scalars":
        return None
    return op.again(*(op.Reshape(x, []) if x.rank else x for x in inputs))
