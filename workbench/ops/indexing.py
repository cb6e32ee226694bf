"""Operations that read or write at computed positions."""

from __future__ import annotations

from workbench.network.layers.indexing import Gather, GatherMode, Scatter, ScatterMode
from workbench.network.types import normal_axis
from workbench.ops.tensor import Operand, Tensor, add, as_tensor


def take(x: Tensor, indices: Operand, axis: int = 0) -> Tensor:
    """The slices of `x` at `indices` along `axis`."""
    axis = normal_axis(axis, x.rank)
    return add(Gather(axis=axis), x, as_tensor(indices))


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """One element of `x` for each of `indices`, as ONNX's GatherElements."""
    axis = normal_axis(axis, x.rank)
    return add(Gather(GatherMode.ELEMENT, axis), x, indices)


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The last axis of `indices` holds coordinates into `x`, as in ONNX's GatherND."""
    return add(Gather(GatherMode.ND, num_elementwise_dims=batch_dims), x, indices)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    """The reverse of `gather`."""
    return add(Scatter(ScatterMode.ELEMENT, normal_axis(axis, x.rank)), x, indices, updates)


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """The reverse of `gather_nd`."""
    return add(Scatter(ScatterMode.ND), x, indices, updates)
