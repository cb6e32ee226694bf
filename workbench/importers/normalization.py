"""Normalization operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from workbench import ops
from workbench.importers.parameters import require_broadcasts_to, require_parsed_rank, require_parsed_type
from workbench.importers.registry import Node, importer
from workbench.model.schemas import numpy_dtype
from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import FLOAT16, FLOAT32, is_float
from workbench.network.layers.pointwise import Scale, ScaleMode
from workbench.network.layers.reduction import Normalization
from workbench.network.phrases import axes_text
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import limit, lowers_as
from workbench.ops.tensor import add, aligned, cast_for, helps, serves
from workbench.support.errors import InvalidModel, Unsupported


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
    spatial: bool = True,
    training_mode: bool = False,
) -> Tensor:
    del momentum  # It concerns training only.
    if training_mode:
        raise Unsupported(
            "training_mode is 1, so the statistics come from each batch, but TensorRT applies only stored ones.",
            hint="Call model.eval() before exporting.",
        )
    if not spatial and scale.rank > 1:
        raise Unsupported(
            "spatial is 0, so each position has statistics of its own, but NVIDIA's parser takes one per channel.",
            hint="Write it as a Mul and an Add.",
        )
    _require_one_each(_channels(x), "channel", scale, bias, mean, variance)
    limit("training_mode would be refused: TensorRT applies only stored statistics.")
    scale, bias, mean, variance = (p.astype(FLOAT32) for p in (scale, bias, mean, variance))
    factor = scale / ops.sqrt(variance + epsilon)
    narrow_factor = factor.astype(x.dtype)
    shift = (bias - mean * factor).astype(x.dtype)
    if narrow_factor.is_constant and shift.is_constant and x.rank >= 4:
        y = add(Scale(ScaleMode.CHANNEL), x, shift, narrow_factor, None)
        return serves(y, "Scale, bias, mean and variance are constants, so they become one Scale layer.")
    lacking = f"4 axes, and the input has {x.rank}" if x.rank < 4 else "constants, and these coefficients are computed"
    y = x * _along_channels(narrow_factor, x) + _along_channels(shift, x)
    return serves(y, lambda: f"A Scale layer needs {lacking}, so ElementWise layers multiply and add.")


@importer("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    if x.rank < 3:
        raise InvalidModel(f"The input needs a batch, channels and more axes, but its shape is {show(x.shape)}.", at=x)
    _require_one_each(_channels(x), "channel", scale, bias)
    y = add(Normalization(tuple(range(2, x.rank)), epsilon), x, _along_channels(scale, x), _along_channels(bias, x))
    return serves(
        y,
        lambda: (
            f"A Normalization layer over {axes_text(range(2, x.rank))} gives each channel of each sample in "
            f"{show(x.shape)} a mean and a variance of its own."
        ),
    )


@importer("GroupNormalization", since=18)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, node: Node
) -> Tensor:
    del stash_type  # TensorRT keeps the statistics in float32.
    if num_groups < 1 or x.rank < 2:
        raise InvalidModel(f"The channels of {show(x.shape)} can't be split into {num_groups} groups.")
    if node.opset >= 21:
        _require_one_each(_channels(x), "channel", scale, bias)
    else:
        _require_one_each(num_groups, "group", scale, bias)
    require_parsed_rank(x, "GroupNormalization", 3)
    if num_groups == 1 and x.shape[1] != 1:
        raise Unsupported(
            "There is one group, and NVIDIA's parser then makes the layer of an InstanceNormalization, which treats "
            "each channel by itself.",
            hint="Use a LayerNormalization over all axes but the batch.",
        )
    layer = Normalization(tuple(range(2, x.rank)), epsilon, num_groups)
    y = add(layer, x, _along_channels(scale, x), _along_channels(bias, x))
    return serves(y, lambda: f"A Normalization layer standardizes the {x.shape[1]} channels in {num_groups} groups.")


@importer("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    del stash_type  # TensorRT keeps the statistics in float32.
    if bias is None:
        lowers_as("There is no bias, but the Normalization layer needs one, so it gets zeros.")
        bias = ops.zeros_like(scale)
    require_broadcasts_to(scale, x, "the scale")
    require_broadcasts_to(bias, x, "the bias")
    axes = tuple(range(normal_axis(axis, x.rank), x.rank))
    return serves(
        add(Normalization(axes, epsilon), *aligned(x, scale, bias)),
        lambda: (
            f"One Normalization layer does it all: it standardizes {show(x.shape)} over {axes_text(axes)}, with "
            f"{epsilon:g} added to the variance, and then scales and shifts."
        ),
    )


@importer("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    require_broadcasts_to(scale, x, "the scale")
    stash = numpy_dtype(stash_type)
    if not is_float(stash):
        raise InvalidModel(f"stash_type is {stash.name}, but it must be a float type.")
    wide = cast_for(x, stash, "stash_type asks for the statistics in this type.")
    mean_square = ops.reduce("mean", wide * wide, range(normal_axis(axis, x.rank), x.rank), keepdims=True)
    y = (wide / ops.sqrt(mean_square + epsilon)).astype(x.dtype).astype(scale.dtype) * scale
    return serves(y, "The Normalization layer always subtracts the mean, so this is spelled out; the builder fuses it.")


@importer("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    if not math.isclose(epsilon, 1e-9, rel_tol=1e-6):
        raise Unsupported(
            f"epsilon is {epsilon:g}, but NVIDIA's parser always uses 1e-9.", hint="Write the operator out."
        )
    require_parsed_type(x, "MeanVarianceNormalization", (FLOAT32,))
    centred = x - ops.reduce("mean", x, axes or None, keepdims=True)
    y = centred / (ops.sqrt(ops.reduce("mean", centred * centred, axes or None, keepdims=True)) + epsilon)
    return serves(
        y,
        lambda: (
            f"This is spelled out over {axes_text(axes or range(x.rank))}, as it adds epsilon to the deviation, "
            "and the Normalization layer to the variance."
        ),
    )


@importer("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise InvalidModel(f"p is {p}, but it must be 1 or 2.")
    require_parsed_type(x, "LpNormalization", (FLOAT32, FLOAT16))
    total = ops.reduce("sum", abs(x) if p == 1 else x * x, axis, keepdims=True)
    norm = total if p == 1 else ops.sqrt(total)
    divisor = helps(ops.where(ops.equal(norm, 0), 1, norm), "A norm of 0 becomes 1, so that zeros stay zeros.")
    return serves(
        x / divisor, lambda: f"TensorRT has no such layer, so the L{p} norm along axis {axis} is spelled out."
    )


def _channels(x: Tensor) -> dims.Dim:
    return x.shape[1] if x.rank > 1 else 1


def _require_one_each(count: dims.Dim, what: str, *coefficients: Tensor) -> None:
    for given in coefficients:
        if given.rank != 1 or dims.differ(given.shape[0], count):
            raise InvalidModel(
                f"There must be one coefficient per {what}, {count} in all, but their shape is {show(given.shape)}.",
                at=given,
            )
        require("equal", given.shape[0], count, f"The numbers of coefficients and of {what}s")


def _along_channels(coefficients: Tensor, x: Tensor) -> Tensor:
    if x.rank < 2:
        return coefficients
    spread = ops.expand_dims(coefficients, [0, *range(2, x.rank)])
    return helps(spread, "The coefficients must have the input's rank, and lie along its channels.")
