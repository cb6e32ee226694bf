"""Matrix products."""

from __future__ import annotations

from workbench.errors import InvalidModel
from workbench.network.layers.matrix import MatrixMultiply, MatrixOperation
from workbench.ops.tensor import Tensor, add, to_rank


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """As NumPy's: leading axes broadcast, and a 1-D operand is a vector."""
    if not a.rank or not b.rank:
        raise InvalidModel("A matrix product can't take a scalar.")
    batch = max(a.rank, b.rank, 2) - 2
    layer = MatrixMultiply(_role(a, transpose_a), _role(b, transpose_b))
    return add(layer, *(to_rank(x, batch + min(x.rank, 2)) for x in (a, b)))


def _role(x: Tensor, transposed: bool) -> MatrixOperation:
    if x.rank == 1:
        return MatrixOperation.VECTOR
    return MatrixOperation.TRANSPOSE if transposed else MatrixOperation.NONE
