"""Rewrites for nodes that NVIDIA's parser accepts, but turns into a network that computes something else."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.network.dtypes import FLOAT32, is_float
from workbench.network.types import normal_axis
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel

WRITE_OUT_LOG_SUM_EXP = "write-out-log-sum-exp"


@rewrite("Trilu")
def state_triangle(op: Rewriter, *inputs: Ref | None, upper: int | None = None) -> list[Ref] | None:
    """States that the upper triangle is kept."""
    return op.again(*inputs, upper=1) if upper is None else None


@rewrite("SpaceToDepth")
def reorder_depth(op: Rewriter, x: Ref, *, blocksize: int, mode: str = "DCR") -> Ref | None:
    """Moves the blocks in the default order, and then gathers the channels into the order asked for."""
    if mode != "CRD":
        return None
    channels = x.static_size(1, "the number of channels")
    (moved,) = op.again(x, mode=None)
    return op.Gather(moved, np.arange(channels * blocksize**2).reshape(-1, channels).T.reshape(-1), axis=1)


@rewrite("MeanVarianceNormalization")
def write_out_normalization(op: Rewriter, x: Ref, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Ref:
    """Subtracts the mean and divides by the deviation with nodes of their own."""
    centred = x - op.ReduceMean(x, list(axes))
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, list(axes))) + epsilon)


@rewrite("GlobalLpPool")
def write_out_norm(op: Rewriter, x: Ref, *, p: int = 2) -> Ref | None:
    """Takes the absolute value, the power, the sum and the root with nodes of their own."""
    if p < 1 or not p % 2:
        return None
    axes = list(range(2, x.rank))
    if p == 1:
        return op.ReduceL1(x, axes)
    return op.Pow(op.ReduceSum(op.Pow(op.Abs(x), op.constant(p, x.dtype)), axes), op.constant(1 / p, x.dtype))


@rewrite("LogSoftmax")
def write_out_log_softmax(op: Rewriter, x: Ref, *, axis: int | None = None) -> Ref | None:
    """Subtracts the largest score, and then the logarithm of the summed exponentials, in float32."""
    if isinstance(op.refusal, InvalidModel):
        return None
    if op.opset < 13:
        axes = list(range(normal_axis(1 if axis is None else axis, x.rank), x.rank))
    else:
        axes = [normal_axis(-1 if axis is None else axis, x.rank)]
    wide = x.astype(FLOAT32)
    shifted = wide - op.ReduceMax(wide, axes)
    return (shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes))).astype(x.dtype)


@rewrite("ReduceLogSumExp")
def write_out_log_sum_exp(
    op: Rewriter,
    x: Ref,
    axes_input: Ref | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Ref | None:
    """Takes the exponential, the sum and the logarithm with nodes of their own, less the largest element."""
    if not is_float(x.dtype) or isinstance(op.refusal, InvalidModel):
        return None
    chosen = list(axes) if axes_input is None else axes_input.numpy("the axes").ravel().tolist()
    if not chosen and noop_with_empty_axes:
        return op.Identity(x)
    chosen = chosen or list(range(x.rank))
    wide = x.astype(FLOAT32)
    largest = np.finfo(FLOAT32).max
    peak = op.Clip(op.ReduceMax(wide, chosen), -largest, largest)  # inf - inf would be NaN.
    y = op.Log(op.ReduceSum(op.Exp(wide - peak), chosen)) + peak
    return (y if keepdims else op.Squeeze(y, chosen)).astype(x.dtype)
