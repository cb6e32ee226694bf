"""Matrix products."""

from __future__ import annotations

from workbench import ops
from workbench.importers.parameters import require_broadcasts_to
from workbench.importers.registry import Node, importer
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.support.errors import InvalidModel, Unsupported

_GEMM_OF_ANY_RANK = 29


@importer("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    product = ops.matmul(a, b)
    if a.rank == 1 and b.rank > 2:
        raise Unsupported(
            f"A vector is multiplied by a batch of matrices, {show(b.shape)}, and NVIDIA's parser then removes the "
            "wrong axis from the result.",
            at=a,
            hint="Make the vector a matrix of one row.",
        )
    return product


@importer("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    node: Node,
) -> Tensor:
    if a.rank not in (0, 2) and b.rank == 2 and node.opset >= _GEMM_OF_ANY_RANK:
        raise Unsupported(
            f"A has {a.rank} dimensions, but NVIDIA's parser takes only matrices in a Gemm.",
            at=a,
            hint="Use MatMul and Add.",
        )
    if a.rank != 2 or b.rank != 2:
        raise InvalidModel(f"Gemm multiplies two matrices, but its operands have {a.rank} and {b.rank} dimensions.")
    if transA or transB:
        ops.note("MatrixMultiply can read an operand transposed, so no Shuffle is needed.")
    product = ops.matmul(a, b, transpose_a=transA, transpose_b=transB)
    if alpha != 1:
        product = product * alpha
    if c is None or beta == 0:
        return product
    require_broadcasts_to(c, product, "C")
    ops.note("TensorRT has no Gemm: the bias is a layer of its own, which the builder fuses into the product.")
    return product + (c if beta == 1 else c * beta)


@importer("Einsum", since=12)
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    operands = (first, *others)
    result = ops.einsum(equation, *operands)
    if equation != equation.lower():
        raise Unsupported(
            f"The equation '{equation}' has capital letters, but NVIDIA's parser takes only a to z.",
            hint="Name those axes with unused lower-case letters.",
        )
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    spans = {x.rank - len(term) + 3 for term, x in zip(terms, operands, strict=True) if "..." in term}
    if len(spans) > 1:
        raise Unsupported(
            f"'...' stands for {' and '.join(map(str, sorted(spans)))} axes, but NVIDIA's parser needs one number.",
            hint="Name those axes with letters.",
        )
    return result
