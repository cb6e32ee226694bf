"""Operations that read a shape or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import INT64
from workbench.network.layers import layout
from workbench.network.layers.indexing import Gather
from workbench.network.layers.reduction import Reduce, ReduceOperation
from workbench.network.phrases import axes_text
from workbench.network.types import normal_axes, normal_axis, show
from workbench.ops.pointwise import maximum, minimum
from workbench.ops.tensor import Tensor, add, cast_for, constant, helps, to_rank
from workbench.support.errors import InvalidModel

Size: TypeAlias = int | Tensor
Sizes: TypeAlias = Tensor | Sequence[Size]
"""A 1-D integer tensor, or a list of ints and of integer tensors to be joined."""


def shape(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Return the sizes of `x`, or of some of its axes, as a 1-D tensor."""
    chosen = range(x.rank) if axes is None else [normal_axis(axis, x.rank) for axis in axes]
    if all(isinstance(x.shape[axis], int) for axis in chosen):
        return constant([x.shape[axis] for axis in chosen], INT64)
    whole = helps(add(layout.Shape(), x), "A size that is needed is dynamic, so it is read at run time.")
    if list(chosen) == list(range(x.rank)):
        return whole
    return helps(add(Gather(), whole, constant(list(chosen))), lambda: f"Only the sizes on {axes_text(chosen)} count.")


def dim(x: Tensor, axis: int) -> Size:
    """Return one size of `x`: an int where it is static, or else a scalar tensor."""
    axis = normal_axis(axis, x.rank)
    known = x.shape[axis]
    if isinstance(known, int):
        return known
    return helps(add(Gather(), shape(x), constant(axis)), lambda: f"This is the size of axis {axis}.")


def size(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Return the number of elements of `x`, or along some of its axes, as a scalar tensor."""
    product = add(Reduce(ReduceOperation.PROD, (0,), keep_dims=False), shape(x, axes))
    return helps(product, "The number of elements is the product of the sizes.")


def vector(sizes: Sizes) -> Tensor:
    """Return `sizes` as one 1-D int64 tensor."""
    if isinstance(sizes, Tensor):
        sizes = [sizes]
    if not any(isinstance(entry, Tensor) for entry in sizes):
        return constant(list(sizes), INT64)
    parts = [_as_list(x) if isinstance(x, Tensor) else constant([x], INT64) for x in sizes]
    for part in parts:
        if part.rank > 1:
            raise InvalidModel(f"A list of sizes must have one dimension, not the shape {show(part.shape)}.")
    if len(parts) == 1:
        return parts[0]
    return helps(concatenate(parts), "A layer takes its sizes as one list, so they are joined.")


def _as_list(sizes: Tensor) -> Tensor:
    wide = cast_for(sizes, INT64, "Sizes are worked out in int64.")
    return to_rank(wide, 1, "A layer takes its sizes as a list, and this one is a scalar.")


def reshape(x: Tensor, sizes: Sizes, *, zero_copies: bool = False) -> Tensor:
    """Reshape `x`. One size may be -1. With `zero_copies`, a 0 keeps the size that the axis has."""
    wanted = vector(sizes)
    if wanted.is_constant and wanted.value.type.entries() == x.shape:
        return x
    return add(layout.Shuffle(zero_is_placeholder=zero_copies), x, wanted)


def transpose(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """Permute the axes, so that axis `i` is axis `order[i]` of `x`. Without an `order`, reverse them."""
    axes = tuple(reversed(range(x.rank))) if order is None else normal_axes(order, x.rank)
    return x if axes == tuple(range(x.rank)) else add(layout.Shuffle(first_transpose=axes), x)


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    """Move one axis; the others keep their order."""
    order = list(range(x.rank))
    order.insert(normal_axis(destination, x.rank), order.pop(normal_axis(source, x.rank)))
    return transpose(x, order)


def expand_dims(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Add axes of size 1, at these positions of the result."""
    added = [axes] if isinstance(axes, int) else axes
    return add(layout.Unsqueeze(), x, vector(sorted(normal_axes(added, x.rank + len(added))))) if added else x


def squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """Drop `axes`, or else all axes that are known to have size 1."""
    if axes is None:
        axes = [axis for axis, length in enumerate(x.shape) if length == 1]
    dropped = normal_axes([axes] if isinstance(axes, int) else axes, x.rank)
    return add(layout.Squeeze(), x, vector(sorted(dropped))) if dropped else x


def concatenate(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    axis = normal_axis(axis, parts[0].rank)
    return parts[0] if len(parts) == 1 else add(layout.Concatenation(axis), *parts)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along a new axis."""
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def expand(x: Tensor, sizes: Sizes) -> Tensor:
    """Return `x` broadcast against `sizes`: either side may hold a 1."""
    wanted = vector(sizes)
    missing = x.rank - len(wanted.value.type.entries())
    if missing > 0:
        wanted = vector([*[1] * missing, wanted])
    targets = wanted.value.type.entries()
    x = to_rank(x, len(targets), "A Slice keeps the rank, so the input first gets all the axes of the result.")
    pairs = list(zip(x.shape, targets, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and (b < 0 or (1 not in (a, b) and a != b)) for a, b in pairs):
        raise InvalidModel(f"The shape {show(x.shape)} doesn't broadcast to {show(targets)}.")
    for axis, (length, target) in enumerate(pairs):
        require("broadcast", length, target, f"The size of axis {axis} and the size to expand it to")
    if all(target in (1, length) for length, target in pairs):
        return x
    strides = minimum(abs(shape(x) - 1), 1)
    helps(strides, "The layers up to here work out the Slice's steps: 0 where the input's size is 1, and else 1.")
    if not all(length in (1, target) for length, target in pairs):
        wanted = _broadcast_sizes(x, wanted)
        helps(wanted, "These are the sizes of the result: where a 1 is asked for, the input's own size stays.")
    repeated = add(layout.Slice(), x, vector([0] * x.rank), wanted, strides)
    return helps(repeated, "TensorRT has no layer that repeats, but a step of 0 reads one element again and again.")


def _broadcast_sizes(x: Tensor, wanted: Tensor) -> Tensor:
    sizes: list[Size] = []
    for axis, (length, target) in enumerate(zip(x.shape, wanted.value.type.entries(), strict=True)):
        if target in (1, length) or (isinstance(length, int) and length != 1):
            sizes.append(dim(x, axis))
            continue
        asked = helps(add(Gather(), wanted, constant(axis)), f"This is the size that is asked for on axis {axis}.")
        if length == 1 or dims.differ(target, 1):
            sizes.append(asked)
        else:
            own = dim(x, axis)
            larger = maximum(own, asked) * minimum(minimum(own, asked), 1)
            sizes.append(helps(larger, "Either size may be the 1, so the larger counts, unless one of them is 0."))
    return vector(sizes)


def broadcast_arrays(*tensors: Tensor) -> list[Tensor]:
    """Return each of `tensors` broadcast against all the others."""
    widest = tensors[0]
    for x in tensors[1:]:
        widest = expand(widest, shape(x))
    return [widest, *(expand(x, shape(widest)) for x in tensors[1:])]
