"""Normalization operators."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.errors import Unsupported
from workbench.importers.registry import importer
from workbench.network.layers.pointwise import Scale, ScaleMode
from workbench.network.layers.reduction import Normalization
from workbench.network.types import normal_axis
from workbench.ops import Tensor
from workbench.ops.tensor import add, aligned


@importer("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> Tensor:
    del momentum  # It concerns training only.
    if training_mode:
        raise Unsupported(
            "training_mode is 1, so the statistics come from each batch, but TensorRT applies only stored ones.",
            hint="Call model.eval() before exporting.",
        )
    scale, bias, mean, variance = (p.astype(np.float32) for p in (scale, bias, mean, variance))
    factor = scale / ops.sqrt(variance + epsilon)
    factor, shift = factor.astype(x.dtype), (bias - mean * factor).astype(x.dtype)
    if factor.is_constant and shift.is_constant and x.rank >= 4:
        ops.note("Scale, bias, mean and variance are constants, so they become one Scale layer.")
        return add(Scale(ScaleMode.CHANNEL), x, shift, factor, None)
    ops.note("A Scale layer needs constant coefficients and 4 dimensions, so this multiplies and adds.")
    per_channel = [-1, *[1] * (x.rank - 2)]
    return x * ops.reshape(factor, per_channel) + ops.reshape(shift, per_channel)


@importer("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    del stash_type  # TensorRT keeps the statistics in float32.
    if bias is None:
        ops.note("There is no bias, but the Normalization layer needs one, so it gets zeros.")
        bias = ops.full(ops.shape(scale), 0, x.dtype)
    return add(Normalization(tuple(range(normal_axis(axis, x.rank), x.rank)), epsilon), *aligned(x, scale, bias))
