"""Operations that make a tensor from sizes."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from workbench.network.dtypes import FLOAT32, INDICES, INT64, is_float
from workbench.network.layers.fill import Fill, FillOperation
from workbench.network.layers.indexing import OneHot
from workbench.network.types import normal_axis, show
from workbench.ops.layout import Size, Sizes, dim, expand, expand_dims, reshape, shape, vector
from workbench.ops.pointwise import ceil, equal, maximum, where
from workbench.ops.tensor import Operand, Tensor, add, aligned, as_tensor, cast_for, constant, helps
from workbench.support.errors import InvalidModel

_FILL_TYPES = "A Fill counts only in float32, int32 or int64."


def scalar(x: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Return a tensor of one element, without its axes."""
    tensor = as_tensor(x, dtype)
    if any(isinstance(length, int) and length != 1 for length in tensor.shape):
        raise InvalidModel(f"One value is needed, but the tensor has the shape {show(tensor.shape)}.", at=tensor)
    if dtype is not None:
        tensor = cast_for(tensor, np.dtype(dtype), "The layer that reads this value needs it in that type.")
    return helps(reshape(tensor, []), "One value is needed, with no axes.") if tensor.rank else tensor


def full(sizes: Sizes, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """Return a tensor with `value` everywhere."""
    return expand(scalar(value, dtype), sizes)


def zeros_like(x: Tensor) -> Tensor:
    """Return zeros of the shape and the type of `x`."""
    return full(shape(x), 0, x.dtype)


def arange(start: Operand, stop: Operand, step: Operand = 1) -> Tensor:
    """Return the numbers from `start` by `step`, up to but without `stop`."""
    first, limit, delta = map(scalar, aligned(start, stop, step))
    if delta.is_constant and delta.item() == 0:
        raise InvalidModel("The step of a range can't be 0.")
    dtype = first.dtype
    if dtype not in (FLOAT32, *INDICES):
        wide = FLOAT32 if is_float(dtype) else INT64
        first, limit, delta = (cast_for(x, wide, _FILL_TYPES) for x in (first, limit, delta))
    distance = limit if first.is_constant and first.item() == 0 else limit - first
    if is_float(dtype):
        count = ceil(distance / delta).astype(INT64)
    elif delta.is_constant and delta.item() > 0:
        count = distance if delta.item() == 1 else (distance + (delta - 1)) // delta
    else:
        count = -(-distance // delta)
    layer = Fill(FillOperation.LINSPACE, first.dtype)
    length = helps(maximum(count, 0), "A Fill takes a length and not an end. It is 0 if the range is empty.")
    steps = helps(reshape(delta, [1]), "A Fill takes a list of steps, one for each axis.")
    numbers = helps(
        add(layer, vector([length]), first, steps), "The length is dynamic or large, so this is not stored."
    )
    if length.is_constant and not (first.is_constant and delta.is_constant):
        helps(numbers, "The start or the step is computed, so the numbers can't be stored.")
    return cast_for(numbers, dtype, _FILL_TYPES)


def positions(x: Tensor, axis: int) -> Tensor:
    """Return 0, 1, 2... along one axis of `x`, shaped to broadcast against it."""
    axis = normal_axis(axis, x.rank)
    numbers = expand_dims(arange(0, dim(x, axis)), [other for other in range(x.rank) if other != axis])
    return helps(numbers, lambda: f"These are the positions along axis {axis}, shaped to broadcast.")


def diagonals(x: Tensor) -> Tensor:
    """Return the diagonal of each element of the matrices `x`: 0 is the main one, and those above are positive."""
    if x.rank < 2:
        raise InvalidModel(f"Matrices are needed, but the tensor has the shape {show(x.shape)}.", at=x)
    return helps(
        positions(x, -1) - positions(x, -2), "Its column minus its row says on which diagonal an element lies."
    )


def meshgrid(*vectors: Tensor, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Return each vector repeated along the axes of the others, as NumPy's `meshgrid` does."""
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [reshape(x, [-1]) for x in vectors]
    sizes = vector([dim(lines[axis], 0) for axis in axes])
    spread = (expand_dims(x, [other for other in axes if other != axis]) for x, axis in zip(lines, axes, strict=True))
    return [expand(x, sizes) for x in spread]


def one_hot(indices: Tensor, depth: Size, *, on: Operand = 1.0, off: Operand = 0.0, axis: int = -1) -> Tensor:
    """Return a tensor with a new `axis` of size `depth` that holds `on` at each index.

    Negative indices count from the end.
    """
    axis = normal_axis(axis, indices.rank + 1)
    count = scalar(depth, INT64)
    (hot, cold) = aligned(on, off)
    if count.is_constant and hot.is_constant and cold.is_constant:
        return add(OneHot(axis), indices, constant([cold.item(), hot.item()], hot.dtype), count)
    wanted = expand_dims(indices.astype(INT64), axis)
    places = expand_dims(arange(0, count), [other for other in range(wanted.rank) if other != axis])
    return where(equal(where(wanted < 0, wanted + count, wanted), places), hot, cold)


def random_uniform(sizes: Sizes, low: float = 0.0, high: float = 1.0, dtype: DTypeLike = FLOAT32) -> Tensor:
    """Return uniform noise, which is new at each run. TensorRT takes no seed."""
    return _noise(FillOperation.RANDOM_UNIFORM, sizes, constant(low, dtype), constant(high, dtype))


def random_normal(sizes: Sizes, mean: float = 0.0, deviation: float = 1.0, dtype: DTypeLike = FLOAT32) -> Tensor:
    """Return normal noise, which is new at each run. TensorRT takes no seed."""
    return _noise(FillOperation.RANDOM_NORMAL, sizes, constant(mean, dtype), constant(deviation, dtype))


def _noise(operation: FillOperation, sizes: Sizes, alpha: Tensor, beta: Tensor) -> Tensor:
    return add(Fill(operation, alpha.dtype), vector(sizes), alpha, beta)
