"""Forms of ordinary operators that NVIDIA's parser overlooks or gets wrong, respelled in forms that it takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.importers.releases.misreadings import REDUCTIONS
from workbench.importers.signal import COSINE_WEIGHTS
from workbench.model.schemas import numpy_dtype
from workbench.network import dims
from workbench.network.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INDICES, INT32, INT64, is_float
from workbench.network.layers.matrix import plain_equation
from workbench.network.types import normal_axes, normal_axis
from workbench.rewrites.blocks.sizes import cut
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import Unsupported


@rewrite("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin")
def vector_as_row(op: Rewriter, x: Ref, *, axis: int = 0, **_: Any) -> Ref | None:
    """Makes the vector a matrix of one row for this node."""
    if x.rank != 1 or axis not in (0, -1):
        return None
    return op.Squeeze(op.again(op.Unsqueeze(x, [0]), axis=1)[0], [0])


@rewrite(*REDUCTIONS)
def scalar_as_vector(op: Rewriter, x: Ref, axes_input: Ref | None = None, **attributes: Any) -> Ref | None:
    """Reduces a vector of one element in place of the scalar."""
    if x.rank or attributes.get("axes") or (axes_input is not None and axes_input.shape != (0,)):
        return None
    return op.again(op.Unsqueeze(x, [0]), keepdims=0)[0]


@rewrite("GroupNormalization")
def group_with_spatial_axis(op: Rewriter, x: Ref, scale: Ref, bias: Ref, **_: Any) -> Ref | None:
    """Adds an axis of size 1 after the channels for this node."""
    return op.Squeeze(op.again(op.Unsqueeze(x, [2]), scale, bias)[0], [2]) if x.rank == 2 else None


@rewrite("GroupNormalization")
def one_group_as_layer_norm(
    op: Rewriter, x: Ref, scale: Ref, bias: Ref, *, num_groups: int, epsilon: float = 1e-5, **_: Any
) -> Ref | None:
    """Normalizes over all axes but the batch, then scales and shifts each channel."""
    if num_groups != 1 or x.rank < 2 or scale.rank != 1 or bias.rank != 1:
        return None
    per_channel = [-1, *[1] * (x.rank - 2)]
    ones = op.Expand(op.constant(1, x.dtype), op.Shape(x, start=1))
    normalized = op.LayerNormalization(x, ones, axis=1, epsilon=epsilon)
    return normalized * op.Reshape(scale, per_channel) + op.Reshape(bias, per_channel)


@rewrite("MatMul")
def multiply_vector_as_row(op: Rewriter, a: Ref, b: Ref) -> Ref | None:
    """Makes the vector a matrix of one row, and removes that axis from the product."""
    return op.Squeeze(op.Unsqueeze(a, [0]) @ b, [b.rank - 2]) if a.rank == 1 and b.rank > 2 else None


@rewrite("Gemm")
def gemm_as_matmul(
    op: Rewriter,
    a: Ref,
    b: Ref,
    c: Ref | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Ref | None:
    """Uses MatMul and Add, which take any rank and integers, and Mul for a factor."""
    is_integer = a.dtype in INDICES
    is_valid = b.rank == 2 and (a.rank == 2 or (a.rank > 0 and op.opset >= 29))
    is_meant = is_integer or (is_float(a.dtype) and a.rank != 2) or op.refusal.diagnostic.fix == "gemm-as-matmul"
    if not is_valid or not is_meant:
        return None
    if is_integer and (alpha % 1 or (c is not None and beta % 1)):
        raise Unsupported(f"It needs whole factors for integers, but alpha is {alpha:g} and beta {beta:g}.")
    if transA and a.rank > 1:
        a = op.Transpose(a, perm=[*range(a.rank - 2), a.rank - 1, a.rank - 2])
    y = a @ (op.Transpose(b) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    return y + (c if beta == 1 else c * beta)


@rewrite("Einsum")
def name_einsum_axes(op: Rewriter, *operands: Ref, equation: str) -> list[Ref] | None:
    """Gives a lower-case letter to each axis that a capital or '...' stands for."""
    if "..." not in equation and equation == equation.lower():
        return None
    return op.again(*operands, equation=plain_equation(equation, [x.rank for x in operands]))


@rewrite("Slice")
def name_slice_axes(
    op: Rewriter,
    x: Ref,
    starts: Ref | None = None,
    ends: Ref | None = None,
    axes: Ref | None = None,
    steps: Ref | None = None,
    /,
    **_: Any,
) -> list[Ref] | None:
    """Lists the leading axes, which the bounds refer to."""
    if starts is None or starts.rank != 1 or axes is not None:
        return None
    return op.again(
        x, starts, ends, np.arange(starts.static_size(0, "the number of bounds"), dtype=starts.dtype), steps
    )


@rewrite("Pad")
def crop_before_padding(op: Rewriter, x: Ref, *inputs: Ref | None, **attributes: Any) -> list[Ref] | None:
    """One Pad removes elements, and a second one mirrors or wraps what is left."""
    given = inputs[0] if inputs else None
    if attributes.get("mode") not in ("reflect", "wrap") or op.site.rules_at_work.count("crop-before-padding") > 1:
        return None
    if given is not None and not given.is_constant:
        (cropped,) = op.again(x, op.Min(given, 0), *inputs[1:], mode=None)
        return op.again(cropped, op.Max(given, 0), *inputs[1:])
    pads = np.array(attributes.get("pads", ()), INT64) if given is None else given.numpy()
    if not (pads < 0).any() or not (pads > 0).any():
        return None
    for amounts in (np.minimum(pads, 0), np.maximum(pads, 0)):
        (x,) = op.again(x, amounts, *inputs[1:]) if inputs else op.again(x, pads=amounts.tolist())
    return [x]


@rewrite("Pad")
def crop_by_slicing(op: Rewriter, x: Ref, *inputs: Ref | None, **attributes: Any) -> Ref | None:
    """Slices remove elements, and the Pad only adds them."""
    if op.refusal.diagnostic.fix != "crop-by-slicing":
        return None
    given, _, named = (*inputs, None, None, None)[:3]
    pads = np.array(attributes["pads"], INT64) if given is None else given.numpy()
    axes = range(x.rank) if named is None else normal_axes(named.numpy("the axes").ravel().tolist(), x.rank)
    # A constant is added first, since one end may remove more than the axis has. The other modes repeat what is left.
    crops_first = attributes.get("mode", "constant") != "constant"
    if crops_first:
        x = _cropped(x, axes, pads.tolist())
    if (pads > 0).any():
        added = np.maximum(pads, 0)
        (x,) = op.again(x, added, *inputs[1:]) if inputs else op.again(x, pads=added.tolist())
    return x if crops_first else _cropped(x, axes, pads.tolist())


def _cropped(x: Ref, axes: Sequence[int], pads: Sequence[int]) -> Ref:
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if min(before, after) < 0:
            x = cut(x, axis, max(-before, 0), after if after < 0 else None)
    return x


@rewrite("Hardmax")
def flatten_for_hardmax(op: Rewriter, x: Ref, *, axis: int = 1) -> Ref | None:
    """Merges the axes with nodes of their own."""
    if op.opset >= 13 or isinstance(dims.volume(x.shape), int) or normal_axis(axis, x.rank) == x.rank - 1:
        return None
    return op.Reshape(op.Hardmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x))


@rewrite("Relu")
def relu_as_max(op: Rewriter, x: Ref) -> Ref | None:
    """Takes the maximum of the integers and 0."""
    return op.Max(x, 0) if x.dtype == INT32 else None


@rewrite("Clip")
def clip_one_side(op: Rewriter, x: Ref, low: Ref | None = None, high: Ref | None = None, **_: Any) -> Ref | None:
    """Uses Max or Min for the one bound."""
    if x.dtype != BFLOAT16 or (low is None) == (high is None):
        return None
    return op.Max(x, low) if high is None else op.Min(x, high)


@rewrite("Mean")
def mean_as_sum(op: Rewriter, first: Ref, *others: Ref) -> Ref | None:
    """Divides the sum by the number of inputs."""
    return op.Sum(first, *others) / (1 + len(others)) if first.dtype in (FLOAT16, BFLOAT16) else None


@rewrite("DepthToSpace", "SpaceToDepth")
def move_bools_as_floats(op: Rewriter, x: Ref, **_: Any) -> Ref | None:
    """Moves zeros and ones in float32, and casts the result back to bool."""
    return op.again(x.astype(FLOAT32))[0].astype(BOOL) if x.dtype == BOOL else None


@rewrite("EyeLike")
def eye_by_comparison(op: Rewriter, x: Ref, *, dtype: int | None = None, k: int = 0) -> Ref | None:
    """Compares the number of each row with the number of each column."""
    if x.rank != 2:
        return None
    rows = op.Range(0, op.Gather(op.Shape(x), 0), 1)
    columns = op.Range(0, op.Gather(op.Shape(x), 1), 1)
    return op.Equal(op.Unsqueeze(rows + k, [1]), columns).astype(x.dtype if dtype is None else numpy_dtype(dtype))


@rewrite(*COSINE_WEIGHTS)
def window_as_cosines(
    op: Rewriter, size: Ref, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: bool = True
) -> Ref:
    """Adds up the window's cosines in float32."""
    name = op.node.op_type
    if size.rank:
        raise Unsupported(f"It needs the size to be a scalar, but that is {size.type}.")
    level, *weights = (alpha, -beta) if name == "HammingWindow" and op.opset >= 29 else COSINE_WEIGHTS[name]
    angle = op.Range(0, size, 1).astype(FLOAT32) * (2 * math.pi / (size if periodic else size - 1).astype(FLOAT32))
    waves = (op.Cos(angle * harmonic) * weight for harmonic, weight in enumerate(weights, 1))
    return sum(waves, op.constant(level)).astype(numpy_dtype(output_datatype))
