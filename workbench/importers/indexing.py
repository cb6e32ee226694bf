"""Operators that pick or place elements."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.importers.registry import importer
from workbench.ops import Tensor


@importer("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return ops.strided_slice(x, starts, ends, axes=axes)


@importer("Slice", since=10)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    return ops.strided_slice(x, starts, ends, steps, None if axes is None else axes.numpy("the axes").tolist())


@importer("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)


@importer("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather(x, indices, axis)


@importer("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, indices, batch_dims)
