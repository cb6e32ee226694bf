"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import auto

from workbench.errors import InvalidModel
from workbench.network.dims import Shape
from workbench.network.dtypes import FLOATS, Array
from workbench.network.layer import Choice, Layer
from workbench.network.types import TensorType, broadcast, common_dtype, require_dtype, same_size


class MatrixOperation(Choice):
    NONE = auto()
    TRANSPOSE = auto()
    VECTOR = auto()


@dataclass(frozen=True)
class MatrixMultiply(Layer):
    op0: MatrixOperation = MatrixOperation.NONE
    op1: MatrixOperation = MatrixOperation.NONE

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_dtype(a, FLOATS, self)
        (a_batch, left), (b_batch, right) = _split(a, self.op0), _split(b, self.op1)
        same_size(left[-1], right[0], f"The inner sizes of {a} and {b}")
        return TensorType(common_dtype(a, b), (*broadcast(a_batch, b_batch), *left[:-1], *right[1:]))

    def run(self, a: Array, b: Array) -> Array:
        a = a.mT if self.op0 is MatrixOperation.TRANSPOSE else a
        b = b.mT if self.op1 is MatrixOperation.TRANSPOSE else b
        row, column = self.op0 is MatrixOperation.VECTOR, self.op1 is MatrixOperation.VECTOR
        a, b = a[..., None, :] if row else a, b[..., None] if column else b
        if math.prod(b.shape[:-2]) == 1:  # One large product is quicker than one for each batch entry.
            flat = a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b.reshape(b.shape[-2:])
            product = flat.reshape(*a.shape[:-1], b.shape[-1])
        else:
            product = a @ b
        return product.squeeze((-2,) * row + (-1,) * column)


def _split(x: TensorType, op: MatrixOperation) -> tuple[Shape, Shape]:
    own = 1 if op is MatrixOperation.VECTOR else 2
    if x.rank < own:
        raise InvalidModel(f"A matrix product needs {own} or more dimensions, but one operand is {x}.")
    return x.shape[:-own], x.shape[-own:][:: -1 if op is MatrixOperation.TRANSPOSE else 1]
