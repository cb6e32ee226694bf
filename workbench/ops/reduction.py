"""Operations that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.network.dtypes import BOOL, INT32, INT64
from workbench.network.layers.reduction import Cumulative, Reduce, ReduceOperation, SoftMax, TopK, TopKOperation
from workbench.network.types import normal_axes, normal_axis
from workbench.ops.layout import Size, expand_dims, squeeze
from workbench.ops.making import scalar
from workbench.ops.pointwise import exp, log
from workbench.ops.tensor import Tensor, add, add_many, cast_for, constant, helps
from workbench.support.errors import InvalidModel

_OPERATIONS = {"sum": "SUM", "prod": "PROD", "max": "MAX", "min": "MIN", "mean": "AVG"}


def reduce(operation: str, x: Tensor, axes: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """Reduce `axes`, or else all axes. `operation` is "sum", "prod", "max", "min", "mean", "any" or "all"."""
    if operation == "all":
        return ~reduce("any", ~x.astype(BOOL), axes, keepdims=keepdims)
    if operation == "any":
        return reduce("max", x.astype(BOOL).astype(INT32), axes, keepdims=keepdims) > 0
    if operation not in _OPERATIONS:
        raise InvalidModel(f"The reduction '{operation}' is none of {', '.join(_OPERATIONS)}, any, all.")
    chosen = range(x.rank) if axes is None else normal_axes([axes] if isinstance(axes, int) else axes, x.rank)
    return add(Reduce(ReduceOperation[_OPERATIONS[operation]], tuple(sorted(chosen)), keepdims), x) if chosen else x


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return `exp(x)`, scaled to sum to 1 along `axis`."""
    if x.rank == 1:
        return _as_vector(softmax(_as_row(x), normal_axis(axis, 1) + 1))
    return add(SoftMax((normal_axis(axis, x.rank),)), x)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, finite even where that underflows to 0."""
    shifted = helps(x - reduce("max", x, axis, keepdims=True), "Without its maximum, no exponential overflows.")
    return shifted - log(reduce("sum", exp(shifted), axis, keepdims=True))


def cumsum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Return running totals. `exclusive` leaves each element out of its own, and `reverse` starts from the end."""
    return add(Cumulative(exclusive=exclusive, reverse=reverse), x, constant(normal_axis(axis, x.rank)))


def top_k(x: Tensor, k: Size, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Return the `k` extreme values along `axis`, sorted, and their positions."""
    axis = normal_axis(axis, x.rank)
    if x.rank == 1:
        values, indices = top_k(_as_row(x), k, largest=largest)
        return _as_vector(values), _as_vector(indices)
    layer = TopK(TopKOperation.MAX if largest else TopKOperation.MIN, (axis,))
    values, indices = add_many(layer, x, scalar(k))
    return values, cast_for(indices, INT64, "TopK gives its positions as int32, and ONNX as int64.")


def _as_row(x: Tensor) -> Tensor:
    return helps(expand_dims(x, 0), "The next layer needs two axes, so the vector becomes a row.")


def _as_vector(row: Tensor) -> Tensor:
    return helps(squeeze(row, 0), "The axis that was added for the layer is dropped again.")
