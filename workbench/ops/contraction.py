"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.network.layers.matrix import Einsum, MatrixMultiply, MatrixOperation, plain_equation
from workbench.network.types import normal_axes
from workbench.ops.layout import reshape, shape, size, transpose
from workbench.ops.tensor import Tensor, add, to_rank
from workbench.support.errors import InvalidModel

_EQUAL_BATCHES = "MatrixMultiply needs as many batch axes on one side as on the other."


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Return the matrix product, as NumPy does: leading axes broadcast, and a 1-D operand is a vector."""
    if not a.rank or not b.rank:
        raise InvalidModel("A matrix product can't take a scalar.")
    batch = max(a.rank, b.rank, 2) - 2
    layer = MatrixMultiply(_role(a, transpose_a), _role(b, transpose_b))
    return add(layer, *(to_rank(x, batch + min(x.rank, 2), _EQUAL_BATCHES) for x in (a, b)))


def tensordot(a: Tensor, b: Tensor, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    a_summed = normal_axes(pairs[0], a.rank)
    b_summed = normal_axes(pairs[1], b.rank)
    if len(a_summed) != len(b_summed):
        raise InvalidModel(f"{len(a_summed)} axes can't be paired with {len(b_summed)}.")
    a_kept = [axis for axis in range(a.rank) if axis not in a_summed]
    b_kept = [axis for axis in range(b.rank) if axis not in b_summed]
    product = matmul(_as_matrix(a, a_kept, a_summed), _as_matrix(b, b_summed, b_kept))
    return reshape(product, [shape(a, a_kept), shape(b, b_kept)])


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Return an Einstein summation of floats, as NumPy's `einsum` does."""
    return add(Einsum(plain_equation(equation, [x.rank for x in operands])), *operands)


def _as_matrix(x: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
    return reshape(transpose(x, [*rows, *columns]), [size(x, rows), size(x, columns)])


def _role(x: Tensor, transposed: bool) -> MatrixOperation:
    if x.rank == 1:
        return MatrixOperation.VECTOR
    return MatrixOperation.TRANSPOSE if transposed else MatrixOperation.NONE
