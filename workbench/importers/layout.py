"""Operators that read a shape or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.errors import InvalidModel
from workbench.importers.parameters import integers
from workbench.importers.registry import importer
from workbench.ops import Tensor


@importer("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.shape(x, range(x.rank)[start:end])


@importer("Size")
def size(x: Tensor) -> Tensor:
    return ops.size(x)


@importer("Reshape", since=5)
def reshape(x: Tensor, sizes: Tensor, *, allowzero: bool = False) -> Tensor:
    return ops.reshape(x, sizes, zero_copies=not allowzero)


@importer("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.rank:
        raise InvalidModel(f"The axis is {axis}, but it must lie between {-x.rank} and {x.rank}.")
    axes = range(x.rank)
    return ops.reshape(x, [ops.size(x, axes[:axis]), ops.size(x, axes[axis:])])


@importer("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@importer("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return ops.expand_dims(x, axes)


@importer("Unsqueeze", since=13)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return ops.expand_dims(x, integers(axes, "the axes"))


@importer("Squeeze")
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    return ops.squeeze(x, axes)


@importer("Squeeze", since=13)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return ops.squeeze(x, None if axes is None else integers(axes, "the axes"))


@importer("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return ops.concatenate(parts, axis)


@importer("Expand")
def expand(x: Tensor, sizes: Tensor) -> Tensor:
    return ops.expand(x, sizes)
