"""Matrix products."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.network.dims import Dim, Shape
from workbench.network.dtypes import FLOATS, Array
from workbench.network.layer import Choice, Layer
from workbench.network.parallel import matmul
from workbench.network.phrases import Mention, joined
from workbench.network.types import TensorType, broadcast, common_dtype, require_dtype, same_size, show
from workbench.support.errors import InvalidModel, Unsupported


class MatrixOperation(Choice):
    NONE = auto()
    TRANSPOSE = auto()
    VECTOR = auto()


@dataclass(frozen=True)
class MatrixMultiply(Layer):
    op0: MatrixOperation = MatrixOperation.NONE
    op1: MatrixOperation = MatrixOperation.NONE

    def describe(self, a: Mention, b: Mention) -> str:
        roles = {MatrixOperation.TRANSPOSE: "the transpose of ", MatrixOperation.VECTOR: "the vector "}
        return f"take the matrix product of {roles.get(self.op0, '')}{a} and {roles.get(self.op1, '')}{b}"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_dtype(a, FLOATS, self)
        (a_batch, left) = _split(a, self.op0)
        (b_batch, right) = _split(b, self.op1)
        if left[-1] != right[0]:
            same_size(left[-1], right[0], f"The inner sizes of {a} and {b}")
        return TensorType(common_dtype(a, b), (*broadcast(a_batch, b_batch), *left[:-1], *right[1:]))

    @property
    def kernel(self) -> Callable[[Array, Array], Array]:
        return _product if self.op0 is self.op1 is MatrixOperation.NONE else self.run

    def run(self, a: Array, b: Array) -> Array:
        a = a.mT if self.op0 is MatrixOperation.TRANSPOSE else a
        b = b.mT if self.op1 is MatrixOperation.TRANSPOSE else b
        added = []
        if self.op0 is MatrixOperation.VECTOR:
            a = a[..., None, :]
            added.append(-2)
        if self.op1 is MatrixOperation.VECTOR:
            b = b[..., None]
            added.append(-1)
        return _product(a, b).squeeze(tuple(added))


def _product(a: Array, b: Array) -> Array:
    if math.prod(a.shape[:-2]) == 1 or math.prod(b.shape[:-2]) != 1:
        return matmul(a, b)
    # One large product is quicker than one for each batch entry.
    flat = matmul(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b.reshape(b.shape[-2:]))
    return flat.reshape(*a.shape[:-1], b.shape[-1])


def _split(x: TensorType, op: MatrixOperation) -> tuple[Shape, Shape]:
    own = 1 if op is MatrixOperation.VECTOR else 2
    if x.rank < own:
        raise InvalidModel(f"A matrix product needs {own} or more dimensions, but one operand is {x}.")
    matrix = x.shape[-own:]
    if op is MatrixOperation.TRANSPOSE:
        matrix = matrix[::-1]
    return x.shape[:-own], matrix


@dataclass(frozen=True)
class Einsum(Layer):
    equation: str

    def describe(self, *operands: Mention) -> str:
        return f"sum products of {joined(operands)} by the equation {self.equation}"

    def infer(self, *operands: TensorType) -> TensorType:
        terms, result = subscripts(self.equation, [x.rank for x in operands])
        require_dtype(operands[0], FLOATS, self)
        sizes: dict[str, Dim] = {}
        for term, x in zip(terms, operands, strict=True):
            for letter, size in zip(term, x.shape, strict=True):
                (sizes[letter],) = broadcast((sizes.get(letter, 1),), (size,))
        return TensorType(common_dtype(*operands), tuple(sizes[letter] for letter in result))

    def run(self, *operands: Array) -> Array:
        return np.einsum(self.equation, *operands, optimize=len(operands) > 1)


def plain_equation(equation: str, ranks: Sequence[int]) -> str:
    """Return an equation of the same meaning that has its result, and a lower-case letter for every axis."""
    terms, result = subscripts(equation, ranks)
    return f"{','.join(terms)}->{result}"


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return a lower-case letter for each axis of each operand, and of the result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(re.fullmatch(r"[a-zA-Z]*(\.{3})?[a-zA-Z]*", t) for t in (*terms, result)):
        raise InvalidModel(f"'{equation}' is not an equation for {len(ranks)} operands.")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if any(span < 0 or (span and "..." not in term) for term, span in zip(terms, spans, strict=True)):
        raise InvalidModel(f"'{equation}' doesn't suit operands of the ranks {show(ranks)}.")
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    named = result.replace("...", "")
    if not set(named) <= set(left) or len(set(named)) < len(named):
        raise InvalidModel(f"The result of '{equation}' must name axes of the operands, each at most once.")
    batch = string.digits[: max(spans)]
    terms = [term.replace("...", batch[len(batch) - span :]) for term, span in zip(terms, spans, strict=True)]
    others = sorted(set("".join(terms)) - set(string.ascii_lowercase))
    spare = [letter for letter in string.ascii_lowercase if letter not in left]
    if len(others) > len(spare):
        raise Unsupported(
            f"'{equation}' names more than 26 axes, but TensorRT has only a to z.", hint="Split it into two."
        )
    letters = str.maketrans(dict(zip(others, spare, strict=False)))
    return [term.translate(letters) for term in terms], result.replace("...", batch).translate(letters)
