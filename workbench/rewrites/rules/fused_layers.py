"""Products, convolutions and activations that onnxruntime's optimisers have fused."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from workbench.model.schemas import MICROSOFT
from workbench.rewrites.blocks.sizes import move_axis, settled, transpose
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import Unsupported

_ACTIVATIONS = {
    *("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "LeakyRelu", "Elu", "Selu", "HardSigmoid"),
    *("ThresholdedRelu", "ScaledTanh", "ParametricSoftplus"),
}


@rewrite("BiasGelu", domain=MICROSOFT)
def unfuse_gelu(op: Rewriter, x: Ref, bias: Ref | None = None) -> Ref:
    """Writes GELU with Erf, which TensorRT fuses again."""
    x = x if bias is None else x + bias
    return x * 0.5 * (op.Erf(x * math.sqrt(0.5)) + 1)  # Halved first, as 2 * x may overflow.


@rewrite("FastGelu", domain=MICROSOFT)
def unfuse_fast_gelu(op: Rewriter, x: Ref, bias: Ref | None = None) -> Ref:
    """Writes GELU's approximation with Tanh, which TensorRT fuses again."""
    x = x if bias is None else x + bias
    return x * 0.5 * (op.Tanh(x * math.sqrt(2 / math.pi) * (x * 0.044715 * x + 1)) + 1)


@rewrite("GemmFastGelu", domain=MICROSOFT)
def unfuse_gemm_gelu(op: Rewriter, x: Ref, weights: Ref, bias: Ref | None = None) -> Ref:
    """Multiplies, and writes GELU's approximation with Tanh."""
    return unfuse_fast_gelu(op, x @ weights, bias)


@rewrite("QuickGelu", domain=MICROSOFT)
def unfuse_quick_gelu(op: Rewriter, x: Ref, *, alpha: float = 1.702) -> Ref:
    """Multiplies by a Sigmoid."""
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@rewrite("BiasSplitGelu", domain=MICROSOFT)
def unfuse_gated_gelu(op: Rewriter, x: Ref, bias: Ref) -> Ref:
    """Multiplies the first half of the features by the GELU of the second."""
    values, gates = op.make_many("Split", 2, x + bias, axis=-1, num_outputs=2)
    return values * unfuse_gelu(op, gates)


@rewrite("BiasAdd", domain=MICROSOFT)
def unfuse_bias_add(op: Rewriter, x: Ref, bias: Ref, skip: Ref) -> Ref:
    """Adds the three inputs."""
    return x + bias + skip


@rewrite("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def unfuse_matmul(
    op: Rewriter,
    a: Ref,
    b: Ref,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Ref:
    """Transposes, multiplies and scales in separate nodes."""
    y = _arranged(a, transA, transBatchA) @ _arranged(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


@rewrite("FusedGemm", domain=MICROSOFT)
def unfuse_gemm(op: Rewriter, a: Ref, b: Ref, c: Ref | None = None, *, activation: str = "", **given: Any) -> Ref:
    """Puts the activation after a plain Gemm."""
    own = {name.removeprefix("activation_"): given.pop(name) for name in list(given) if name.startswith("activation_")}
    return _activated(op.Gemm(a, b, c, **given), activation, own)


@rewrite("FusedConv", domain=MICROSOFT)
def unfuse_conv(
    op: Rewriter,
    x: Ref,
    kernel: Ref,
    bias: Ref | None = None,
    skip: Ref | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Ref:
    """Puts the sum and the activation after a plain Conv."""
    y = op.Conv(x, kernel, bias, **window)
    y = y if skip is None else y + skip
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    return _activated(y, activation, dict(zip(("alpha", "beta"), activation_params, strict=False)))


@rewrite("NhwcConv", domain=MICROSOFT)
def conv_with_channels_first(op: Rewriter, x: Ref, kernel: Ref, bias: Ref | None = None, **window: Any) -> Ref:
    """Puts a plain Conv between two Transposes. TensorRT chooses the layout itself."""
    return move_axis(op.Conv(move_axis(x, -1, 1), settled(move_axis(kernel, -1, 1)), bias, **window), 1, -1)


def _arranged(x: Ref, swap_matrix: bool, rows_come_first: bool) -> Ref:
    order = list(range(x.rank))
    if rows_come_first and x.rank > 2:
        order.insert(-1, order.pop(0))
    if swap_matrix and x.rank > 1:
        order[-2:] = order[:-3:-1]
    return transpose(x, *order)


def _activated(x: Ref, activation: str, attributes: dict[str, Any]) -> Ref:
    if activation and activation not in _ACTIVATIONS:
        raise Unsupported(f"It doesn't know the activation '{activation}'.")
    return x.op.make(activation, x, **attributes) if activation else x
