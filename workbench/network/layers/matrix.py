"""Matrix products."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.errors import InvalidModel, Unsupported
from workbench.network.dims import Dim, Shape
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


_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@dataclass(frozen=True)
class Einsum(Layer):
    equation: str

    def infer(self, *operands: TensorType) -> TensorType:
        terms, result = self._terms(len(operands))
        sizes: dict[str, Dim] = {}
        batches = []
        for term, x in zip(terms, operands, strict=True):
            head, dots, tail = term.partition("...")
            unnamed = x.rank - len(head + tail)
            if unnamed < 0 or (unnamed and not dots):
                raise InvalidModel(f"The term '{term}' doesn't suit an operand with {x.rank} dimensions.")
            batches.append(x.shape[len(head) : len(head) + unnamed])
            for letter, size in zip(head + tail, x.shape[: len(head)] + x.shape[len(head) + unnamed :], strict=True):
                (sizes[letter],) = broadcast((sizes.get(letter, 1),), (size,))
        rank = max(map(len, batches))
        batch = broadcast(*((1,) * (rank - len(shape)) + shape for shape in batches))
        head, dots, tail = result.partition("...")
        if not sizes.keys() >= set(head + tail) or len(set(head + tail)) < len(head + tail) or (batch and not dots):
            raise InvalidModel(f"The result of '{self.equation}' must name axes of the operands, each at most once.")
        if self.equation != self.equation.lower():
            raise Unsupported(
                f"The equation '{self.equation}' has capital letters, but TensorRT takes only a to z.",
                hint="Name those axes with unused lower-case letters.",
            )
        require_dtype(operands[0], FLOATS, self)
        return TensorType(common_dtype(*operands), (*(sizes[n] for n in head), *batch, *(sizes[n] for n in tail)))

    def run(self, *operands: Array) -> Array:
        return np.einsum(self.equation, *operands, optimize=len(operands) > 1)

    def _terms(self, count: int) -> tuple[list[str], str]:
        """The subscripts of each operand and of the result."""
        left, arrow, result = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        if len(terms) != count or not all(re.fullmatch(_TERM, term) for term in (*terms, result)):
            raise InvalidModel(f"'{self.equation}' is not an equation for {count} operands.")
        if not arrow:
            result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
        return terms, result
