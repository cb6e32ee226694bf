"""Matrix products."""

from __future__ import annotations

from workbench import ops
from workbench.importers.parameters import require_broadcasts_to
from workbench.importers.registry import Node, importer
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import limit
from workbench.ops.tensor import helps, serves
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
    if a.shape[-1] == b.shape[-min(b.rank, 2)]:  # Otherwise the layer's own condition says so.
        limit(lambda: f"The inner sizes must be equal. Here both are {a.shape[-1]}.")
    return serves(product, lambda: _what_is_multiplied(a, b, product))


def _what_is_multiplied(a: Tensor, b: Tensor, product: Tensor) -> str:
    if b.is_constant and b.rank == 2:
        rows, columns = b.shape
        return (
            f"A MatrixMultiply layer maps {rows} features to {columns} in each row of {show(a.shape)}. "
            "The second matrix is a constant, so it is stored in the engine as weights."
        )
    text = f"A MatrixMultiply layer multiplies {a.phrase} by {b.phrase}."
    if min(a.rank, b.rank) > 1 and product.rank > 2:
        text += f" The last two axes are the matrices, and {show(product.shape[:-2])} is a batch of them."
    return text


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
    product = ops.matmul(a, b, transpose_a=transA, transpose_b=transB)
    serves(product, lambda: f"TensorRT has no Gemm, so a MatrixMultiply layer multiplies {a.phrase} by {b.phrase}.")
    if transA or transB:
        serves(product, "It can read an operand transposed, so no Shuffle is needed.")
    limit("NVIDIA's parser takes only matrices in a Gemm.")
    y = product
    if alpha != 1:
        y = helps(product * alpha, "MatrixMultiply has no factor of its own, so alpha takes a layer.")
    if c is None or beta == 0:
        return y
    require_broadcasts_to(c, product, "C")
    bias = c if beta == 1 else helps(c * beta, "The factor beta takes a layer too.")
    return serves(y + bias, "The bias is added by a layer of its own, which the builder can fuse into the product.")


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
    limit("NVIDIA's parser takes only the letters a to z in an equation.")
    return serves(
        result, lambda: f"TensorRT has an Einsum layer, which takes '{equation}' and gives {show(result.shape)}."
    )
