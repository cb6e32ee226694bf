"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from workbench import ops
from workbench.importers.parameters import (
    require_broadcasts_to,
    require_choice,
    require_parsed_rank,
    require_parsed_type,
)
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INDICES, INT8, INT64, NUMBERS, is_float
from workbench.network.layers.pointwise import ParametricReLU
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import lowers_as
from workbench.ops.making import positions, scalar
from workbench.ops.tensor import add, aligned, cast_for, serves
from workbench.support.errors import InvalidModel, Unsupported


def _activate(op: str, kind: str, x: Tensor, alpha: float = 0.0, beta: float = 0.0) -> Tensor:
    return serves(
        ops.activation(kind, x, alpha, beta),
        lambda: (
            f"{op} is one of the functions of TensorRT's Activation layer, there called {kind.upper()}. "
            f"It maps each element of {x.phrase} by itself."
        ),
    )


def _register_plain(op: str) -> None:
    @importer(op)
    def plain(x: Tensor) -> Tensor:
        return _activate(op, op, x)


def _register_with_alpha(op: str, kind: str, default: float) -> None:
    @importer(op)
    def with_alpha(x: Tensor, *, alpha: float = default) -> Tensor:
        return _activate(op, kind, x, alpha)


for _op in ("Sigmoid", "Tanh", "Softsign"):
    _register_plain(_op)
_register_with_alpha("Elu", "elu", 1.0)
_register_with_alpha("LeakyRelu", "leaky_relu", 0.01)
_register_with_alpha("ThresholdedRelu", "thresholded_relu", 1.0)


@importer("Relu")
def relu(x: Tensor) -> Tensor:
    require_parsed_type(x, "Relu", (*FLOATS, INT64, INT8))
    return _activate("Relu", "relu", x)


@importer("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return _activate("HardSigmoid", "hard_sigmoid", x, alpha, beta)


@importer("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return _activate("ScaledTanh", "scaled_tanh", x, alpha, beta)


@importer("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return _activate("ParametricSoftplus", "softplus", x, alpha, beta)


@importer("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return _activate("Selu", "selu", x, alpha, gamma)


@importer("Softplus")
def softplus(x: Tensor) -> Tensor:
    return _activate("Softplus", "softplus", x, 1.0, 1.0)


@importer("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice("approximate", approximate, "none", "tanh")
    return _activate("Gelu", "gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@importer("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha == 0:
        raise InvalidModel("Celu divides by alpha, which is 0.")
    require_parsed_type(x, "Celu", (FLOAT32,))
    y = ops.relu(x) + ops.minimum((ops.exp(x / alpha) - 1) * alpha, 0)
    return serves(y, "TensorRT has no Celu, so this is max(0, x) + min(0, alpha * (exp(x / alpha) - 1)).")


@importer("HardSwish", since=14)
def hard_swish(x: Tensor) -> Tensor:
    require_parsed_type(x, "HardSwish", (FLOAT32, FLOAT16))
    y = x * ops.activation("hard_sigmoid", x, 1 / 6, 0.5)
    return serves(y, "TensorRT has no HardSwish, so this is x times a HardSigmoid, which the builder fuses.")


@importer("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    y = x * ops.sigmoid(x if alpha == 1 else x * alpha)
    return serves(y, "TensorRT has no Swish, so this is x times a Sigmoid, which the builder fuses.")


@importer("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    require_parsed_type(x, "Mish", (FLOAT32, FLOAT16))
    y = x * ops.tanh(ops.activation("softplus", x, 1.0, 1.0))
    return serves(y, "TensorRT has no Mish, so this is x * tanh(softplus(x)), which the builder fuses.")


@importer("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    require_parsed_type(x, "Shrink", NUMBERS)
    real = x if is_float(x.dtype) else cast_for(x, FLOAT32, "The threshold and the bias may have fractions.")
    y = ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0)).astype(x.dtype)
    return serves(
        y,
        lambda: f"TensorRT has no Shrink, so two Selects give 0 within {lambd:g} of 0, and move the rest by {bias:g}.",
    )


@importer("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    require_broadcasts_to(slope, x, "the slope")
    y = add(ParametricReLU(), *aligned(x, slope))
    return serves(y, lambda: f"A ParametricReLU layer takes the slopes as an input, here {slope.phrase}.")


@importer("Clip", since=6)
def clip_by_attributes(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return clip(x, *(None if math.isinf(bound) else ops.constant(bound, x.dtype) for bound in (min, max)))


@importer("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    require_parsed_type(x, "Clip", (*FLOATS, *INDICES))
    if x.dtype == BFLOAT16 and (low is None) != (high is None):
        raise Unsupported(
            "One bound is left out, and in bfloat16 NVIDIA's parser may put 0 in its place.", hint="Use Max or Min."
        )
    low = None if low is None else scalar(low)
    high = None if high is None else scalar(high)
    if x.dtype in FLOATS and low is not None and high is not None and low.is_constant and high.is_constant:
        bounds = float(low.item()), float(high.item())
        if bounds[0] <= bounds[1] and np.isfinite(bounds).all():
            y = ops.activation("clip", x, *bounds)
            return serves(
                y, "Both bounds are constants, so this is one Activation, which can fuse into the layer before."
            )
    if low is None and high is None:
        ops.note("Neither bound is given, so nothing is clipped.")
        return x
    y = x if low is None else ops.maximum(x, low)
    y = y if high is None else ops.minimum(y, high)
    return serves(y, lambda: f"{_why_no_activation(x, low, high)}, so each bound is an ElementWise layer.")


def _why_no_activation(x: Tensor, low: Tensor | None, high: Tensor | None) -> str:
    if x.dtype not in FLOATS:
        return f"The Activation layer clips only floats, and this is {x.dtype.name}"
    if low is None or high is None:
        return f"The Activation layer needs two bounds, and the {'lower' if low is None else 'upper'} one is left out"
    if not (low.is_constant and high.is_constant):
        return "The Activation layer needs constant bounds, and here one is computed"
    return f"The Activation layer needs finite bounds that rise, and these are {low.item()} and {high.item()}"


@importer("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float], scale: float = 1.0) -> Tensor:
    if x.rank != 4 or not is_float(x.dtype):
        raise InvalidModel(f"ImageScaler takes a batch of float images, not {x.value.type}.", at=x)
    y = x * scale + np.reshape(bias, (-1, 1, 1))
    return serves(y, lambda: f"Two ElementWise layers multiply by {scale:g}, and add a bias for each channel.")


def _hardmax(x: Tensor, axis: int) -> Tensor:
    y = ops.equal(ops.top_k(x, 1, axis)[1], positions(x, axis)).astype(x.dtype)
    return serves(y, "TopK finds the largest element, and a comparison with its position marks it.")


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] != 1:
        raise Unsupported(
            "NVIDIA's parser takes the log of a Softmax, which is -inf about 100 below the largest score, and about "
            "17 below it in float16.",
            hint="Subtract the logarithm of the summed exponentials.",
        )
    return serves(
        ops.log_softmax(x, axis),
        lambda: (
            f"TensorRT has no LogSoftmax, so it is spelled out. Axis {axis} has one element, so nothing underflows."
        ),
    )


def _softmax(x: Tensor, axis: int) -> Tensor:
    return serves(
        ops.softmax(x, axis),
        lambda: (
            f"A SoftMax layer turns the scores along axis {axis % x.rank} of {show(x.shape)} "
            "into weights that sum to 1."
        ),
    )


def _register_along_axis(op: str, operation: Callable[[Tensor, int], Tensor]) -> None:
    @importer(op, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        axis = normal_axis(axis, x.rank)
        require_parsed_rank(x, op, 2)
        return operation(x, axis)

    @importer(op)
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = normal_axis(axis, x.rank)
        if axis == x.rank - 1:
            return operation(x, axis)
        if op == "Hardmax" and not isinstance(dims.volume(x.shape), int):
            raise Unsupported(
                f"Before opset 13, Hardmax merges the axes from {axis} on, which NVIDIA's parser can't do for the "
                f"dynamic shape {show(x.shape)}.",
                hint="Flatten the input first, or export at opset 13 or later.",
            )
        lowers_as(lambda: f"Before opset 13, {op} covers all axes from {axis} on, so they are merged first.")
        merged = ops.reshape(x, [ops.shape(x, range(axis)), ops.size(x, range(axis, x.rank))])
        return ops.reshape(operation(merged, -1), ops.shape(x))


_register_along_axis("Softmax", _softmax)
_register_along_axis("LogSoftmax", _log_softmax)
_register_along_axis("Hardmax", _hardmax)
