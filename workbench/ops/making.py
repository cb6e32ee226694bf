"""Operations that make a tensor from sizes."""

from __future__ import annotations

from numpy.typing import DTypeLike

from workbench.errors import InvalidModel
from workbench.network.dtypes import FLOAT32, INDICES, INT64, is_float
from workbench.network.layers.fill import Fill, FillOperation
from workbench.ops.layout import Sizes, expand, reshape, vector
from workbench.ops.pointwise import ceil, maximum
from workbench.ops.tensor import Operand, Tensor, add, aligned, as_tensor


def full(sizes: Sizes, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    return expand(reshape(as_tensor(value, dtype), []), sizes)


def arange(start: Operand, stop: Operand, step: Operand = 1) -> Tensor:
    first, limit, delta = (reshape(x, []) for x in aligned(start, stop, step))
    if delta.is_constant and delta.item() == 0:
        raise InvalidModel("The step of a range can't be 0.")
    dtype = first.dtype
    if dtype not in (FLOAT32, *INDICES):
        first, limit, delta = (x.astype(FLOAT32 if is_float(dtype) else INT64) for x in (first, limit, delta))
    distance = limit if first.is_constant and first.item() == 0 else limit - first
    if is_float(dtype):
        count = ceil(distance / delta).astype(INT64)
    elif delta.is_constant and delta.item() > 0:
        count = distance if delta.item() == 1 else (distance + (delta - 1)) // delta
    else:
        count = -(-distance // delta)
    layer = Fill(FillOperation.LINSPACE, first.dtype)
    return add(layer, vector([maximum(count, 0)]), first, reshape(delta, [1])).astype(dtype)
