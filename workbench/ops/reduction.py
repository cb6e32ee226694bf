"""Operations that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.network.dtypes import INT64
from workbench.network.layers.reduction import Cumulative, Reduce, ReduceOperation, SoftMax, TopK, TopKOperation
from workbench.network.types import normal_axes, normal_axis
from workbench.ops.layout import Size, expand_dims, reshape, squeeze
from workbench.ops.tensor import Tensor, add, add_many, as_tensor, constant


def reduce(operation: str, x: Tensor, axes: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """`operation` is "sum", "prod", "max", "min" or "mean". Without `axes`, all are reduced."""
    chosen = range(x.rank) if axes is None else normal_axes([axes] if isinstance(axes, int) else axes, x.rank)
    kind = ReduceOperation["AVG" if operation == "mean" else operation.upper()]
    return add(Reduce(kind, tuple(sorted(chosen)), keepdims), x) if chosen else x


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return add(SoftMax((normal_axis(axis, x.rank),)), x)


def cumsum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return add(Cumulative(exclusive=exclusive, reverse=reverse), x, constant(normal_axis(axis, x.rank)))


def top_k(x: Tensor, k: Size, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` extreme values along `axis`, sorted, and their positions."""
    axis = normal_axis(axis, x.rank)
    if x.rank == 1:  # TensorRT's layer needs two dimensions.
        values, indices = top_k(expand_dims(x, 0), k, largest=largest)
        return squeeze(values, 0), squeeze(indices, 0)
    layer = TopK(TopKOperation.MAX if largest else TopKOperation.MIN, (axis,))
    values, indices = add_many(layer, x, reshape(as_tensor(k), []))
    return values, indices.astype(INT64)
