"""Operators, and forms of them, that came to classic TensorRT after 8.5, written with those that it had."""

from __future__ import annotations

from functools import wraps
from typing import Any, cast

import numpy as np

from workbench.model.schemas import MICROSOFT, numpy_dtype
from workbench.network.dtypes import FLOAT32, INT32, INT64, UINT8, is_float
from workbench.network.types import normal_axes, normal_axis
from workbench.rewrites.blocks.sizes import (
    Size,
    arange,
    entries,
    expand,
    product,
    quotient,
    reshape,
    size,
    sizes,
    trailing,
)
from workbench.rewrites.registry import Function, rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.rewrites.rules.fused_layers import unfuse_gelu
from workbench.support.errors import InvalidModel, Unsupported
from workbench.targets.features import UINT8_CASTS_WITH_INTEGERS


def for_releases(rule: Function) -> Function:
    """Limit a rule to named releases. Other targets have the operator, so they refuse it for other reasons."""

    @wraps(rule)
    def guarded(op: Rewriter, *inputs: Any, **attributes: Any) -> Any:
        is_meant = op.site.target.release is not None and not isinstance(op.refusal, InvalidModel)
        return rule(op, *inputs, **attributes) if is_meant else None

    return cast(Function, guarded)


@rewrite("LayerNormalization")
@for_releases
def write_out_layer_norm(
    op: Rewriter, x: Ref, scale: Ref, bias: Ref | None = None, *, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> list[Ref]:
    """Subtracts the mean and divides by the deviation, in float32."""
    y, mean, deviation = _standardized(x, list(range(normal_axis(axis, x.rank), x.rank)), epsilon)
    return [y * scale if bias is None else y * scale + bias, mean, op.Reciprocal(deviation)]


@rewrite("InstanceNormalization")
@for_releases
def write_out_instance_norm(op: Rewriter, x: Ref, scale: Ref, bias: Ref, *, epsilon: float = 1e-5) -> Ref:
    """Subtracts each channel's mean and divides by its deviation, in float32."""
    y = _standardized(x, list(range(2, x.rank)), epsilon)[0]
    return y * trailing(scale, x.rank - 2) + trailing(bias, x.rank - 2)


@rewrite("GroupNormalization")
@for_releases
def group_norm_as_instance_norm(
    op: Rewriter, x: Ref, scale: Ref, bias: Ref, *, num_groups: int, epsilon: float = 1e-5, **_: Any
) -> Ref:
    """Makes each group one channel of an InstanceNormalization, then scales and shifts."""
    rows = reshape(x, [size(x, 0), num_groups, quotient(product(sizes(x, 1)), num_groups)])
    y = op.InstanceNormalization(rows, [1] * num_groups, [0] * num_groups, epsilon=epsilon)
    if op.opset < 21:
        return reshape(y * trailing(scale, 1) + trailing(bias, 1), sizes(x))
    return reshape(y, sizes(x)) * trailing(scale, x.rank - 2) + trailing(bias, x.rank - 2)


@rewrite("Gelu", domain=MICROSOFT)
def write_out_gelu(op: Rewriter, x: Ref) -> Ref:
    """Writes onnxruntime's GELU with Erf, which TensorRT fuses again."""
    return unfuse_gelu(op, x)


@rewrite("CastLike")
@for_releases
def cast_like_as_cast(op: Rewriter, x: Ref, like: Ref, **_: Any) -> Ref:
    """Names the type in a Cast."""
    return x.astype(like.dtype)


@rewrite("Cast")
@for_releases
def cast_uint8_through_floats(op: Rewriter, x: Ref, **_: Any) -> Ref | None:
    """Casts to float32 first."""
    is_lacking = not op.site.target.has(UINT8_CASTS_WITH_INTEGERS) and not is_float(numpy_dtype(op.attributes["to"]))
    return op.again(x.astype(FLOAT32))[0] if x.dtype == UINT8 and is_lacking and not x.bridge else None


@rewrite("IsInf")
@for_releases
def infinity_by_comparison(op: Rewriter, x: Ref, *, detect_negative: bool = True, detect_positive: bool = True) -> Ref:
    """Compares with the greatest finite number."""
    wide = x.astype(FLOAT32)
    largest = float(np.finfo(FLOAT32).max)
    if detect_negative and detect_positive:
        return op.Abs(wide) > largest
    if detect_negative:
        return wide < -largest
    return wide > (largest if detect_positive else np.inf)


@rewrite("Hardmax")
@for_releases
def hardmax_by_comparison(op: Rewriter, x: Ref, *, axis: int | None = None) -> Ref:
    """Compares each position with that of the maximum."""
    if axis is None:
        axis = 1 if op.opset < 13 else -1
    axis = normal_axis(axis, x.rank)
    rows = reshape(x, [*sizes(x, 0, axis), product(sizes(x, axis))]) if op.opset < 13 else x
    positions = trailing(arange(op, size(rows, axis)), rows.rank - 1 - axis)
    return reshape(op.Equal(positions, op.ArgMax(rows, axis=axis)).astype(x.dtype), sizes(x))


@rewrite("Sign")
@for_releases
def sign_by_clamping(op: Rewriter, x: Ref) -> Ref | None:
    """Clamps the integers to between -1 and 1."""
    return op.Min(op.Max(x, -1), 1) if x.dtype in (INT32, INT64) else None


@rewrite("Trilu")
@for_releases
def triangle_by_mask(op: Rewriter, x: Ref, k: Ref | None = None, *, upper: bool = True) -> Ref | None:
    """Keeps the elements whose column is on the right side of their row."""
    if x.rank <= 3:
        return None
    diagonals = arange(op, size(x, -1)) - trailing(arange(op, size(x, -2)), 1)
    edge = k or 0
    is_kept = diagonals >= edge if upper else diagonals <= edge
    return op.Where(is_kept, x, 0)


@rewrite("ReverseSequence")
@for_releases
def reverse_by_gathering(op: Rewriter, x: Ref, lengths: Ref, *, batch_axis: int = 1, time_axis: int = 0) -> Ref:
    """Works out where each element comes from, and gathers it."""
    if sorted(normal_axes([batch_axis, time_axis], x.rank)) != [0, 1]:
        raise Unsupported("It needs the batch and the time to be the first two axes.")
    times = trailing(arange(op, size(x, time_axis)), x.rank - 1 - time_axis)
    ends = trailing(lengths, x.rank - 1 - batch_axis)
    return op.GatherElements(x, expand(op.Where(times < ends, ends - 1 - times, times), sizes(x)), axis=time_axis)


@rewrite("Pad")
@for_releases
def wrap_by_gathering(op: Rewriter, x: Ref, pads: Ref | None = None, *others: Ref | None, **given: Any) -> Ref | None:
    """Gathers each padded axis at positions that wrap round."""
    if given.get("mode") != "wrap" or pads is None or any(others[1:]):
        return None
    amounts = entries(pads)
    if len(amounts) != 2 * x.rank:
        return None
    for axis, (before, after) in enumerate(zip(amounts[: x.rank], amounts[x.rank :], strict=True)):
        if any(not isinstance(amount, int) or amount < 0 for amount in (before, after)):
            # Elements are cut away before what is left wraps round.
            first = _cropped(before)
            last = _cropped(after)
        elif before or after:
            first = last = 0
        else:
            continue
        length = size(x, axis)
        positions = arange(op, length + before + after) - (before + first)
        x = op.Gather(x, op.Mod(positions, length - first - last) + first, axis=axis)
    return x


def _cropped(pad: Size) -> Size:
    """Return how many elements a pad cuts away, which is none unless it is negative."""
    return pad.op.Max(-pad, 0) if isinstance(pad, Ref) else max(-pad, 0)


def _standardized(x: Ref, axes: list[int], epsilon: float) -> tuple[Ref, Ref, Ref]:
    """Return `x` standardized, its mean and its deviation, spelled as PyTorch's older exports, which TensorRT fuses."""
    op = x.op
    wide = x.astype(FLOAT32)
    mean = op.ReduceMean(wide, axes)
    centred = wide - mean
    deviation = op.Sqrt(op.ReduceMean(op.Pow(centred, np.float32(2)), axes) + epsilon)
    return (centred / deviation).astype(x.dtype), mean, deviation
