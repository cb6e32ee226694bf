"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from workbench import ops
from workbench.errors import InvalidModel, Unsupported
from workbench.importers.parameters import require_broadcasts_to, require_choice
from workbench.importers.registry import importer
from workbench.network.dtypes import FLOAT32, FLOATS, INT8, is_float
from workbench.network.layers.pointwise import ParametricReLU
from workbench.network.types import normal_axis
from workbench.ops import Tensor
from workbench.ops.making import positions, scalar
from workbench.ops.tensor import add, aligned


def _register_plain(op: str) -> None:
    @importer(op)
    def plain(x: Tensor) -> Tensor:
        return ops.activation(op, x)


def _register_with_alpha(op: str, kind: str, default: float) -> None:
    @importer(op)
    def with_alpha(x: Tensor, *, alpha: float = default) -> Tensor:
        return ops.activation(kind, x, alpha)


def _register_with_alpha_and_beta(op: str, kind: str, defaults: tuple[float, float]) -> None:
    @importer(op)
    def with_alpha_and_beta(x: Tensor, *, alpha: float = defaults[0], beta: float = defaults[1]) -> Tensor:
        return ops.activation(kind, x, alpha, beta)


for _op in ("Relu", "Sigmoid", "Tanh", "Softsign"):
    _register_plain(_op)
_register_with_alpha("Elu", "elu", 1.0)
_register_with_alpha("LeakyRelu", "leaky_relu", 0.01)
_register_with_alpha("ThresholdedRelu", "thresholded_relu", 1.0)
_register_with_alpha_and_beta("HardSigmoid", "hard_sigmoid", (0.2, 0.5))
_register_with_alpha_and_beta("ScaledTanh", "scaled_tanh", (1.0, 1.0))
_register_with_alpha_and_beta("ParametricSoftplus", "softplus", (1.0, 1.0))


@importer("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return ops.activation("selu", x, alpha, gamma)


@importer("Softplus")
def softplus(x: Tensor) -> Tensor:
    return ops.activation("softplus", x, 1.0, 1.0)


@importer("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice("approximate", approximate, "none", "tanh")
    return ops.activation("gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@importer("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha == 0:
        raise InvalidModel("Celu divides by alpha, which is 0.")
    if x.dtype != FLOAT32:
        raise Unsupported(
            f"The input is {x.dtype.name}, but NVIDIA's parser takes only float32 in a Celu.",
            at=x,
            hint="Cast to float32 around this node.",
        )
    ops.note("TensorRT has no Celu, so this is max(0, x) + min(0, alpha * (exp(x / alpha) - 1)).")
    return ops.relu(x) + ops.minimum((ops.exp(x / alpha) - 1) * alpha, 0)


@importer("HardSwish", since=14)
def hard_swish(x: Tensor) -> Tensor:
    ops.note("TensorRT has no HardSwish, so this is x times a HardSigmoid, which the builder fuses.")
    return x * ops.activation("hard_sigmoid", x, 1 / 6, 0.5)


@importer("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    ops.note("TensorRT has no Swish, so this is x times a Sigmoid, which the builder fuses.")
    return x * ops.sigmoid(x if alpha == 1 else x * alpha)


@importer("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    ops.note("TensorRT has no Mish, so this is x * tanh(softplus(x)), which the builder fuses.")
    return x * ops.tanh(softplus(x))


@importer("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if is_float(x.dtype) else x.astype(FLOAT32)
    return ops.where(real < -lambd, real + bias, ops.where(real > lambd, real - bias, 0)).astype(x.dtype)


@importer("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    require_broadcasts_to(slope, x, "the slope")
    return add(ParametricReLU(), *aligned(x, slope))


@importer("Clip", since=6)
def clip_by_attributes(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return clip(x, *(None if math.isinf(bound) else ops.constant(bound, x.dtype) for bound in (min, max)))


@importer("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.dtype == INT8:
        raise Unsupported(
            "The input is int8, but NVIDIA's parser clips only floats, int32 and int64.",
            at=x,
            hint="Cast to int32 around this node.",
        )
    low, high = (None if bound is None else scalar(bound) for bound in (low, high))
    if x.dtype in FLOATS and low is not None and high is not None and low.is_constant and high.is_constant:
        bounds = float(low.item()), float(high.item())
        if bounds[0] <= bounds[1] and np.isfinite(bounds).all():
            ops.note("Both bounds are constants, so this is one Activation, which can fuse into the layer before.")
            return ops.activation("clip", x, *bounds)
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


@importer("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Tensor:
    if x.rank != 4 or not is_float(x.dtype):
        raise InvalidModel(f"ImageScaler takes a batch of float images, not {x.value.type}.", at=x)
    return x * scale + np.reshape(bias, (-1, 1, 1))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    ops.note("TopK finds the largest element, and a comparison with its position marks it.")
    return ops.equal(ops.top_k(x, 1, axis)[1], positions(x, axis)).astype(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    ops.note("The log of a Softmax layer would be -inf for very unlikely entries, so this is x - log(sum(exp(x))).")
    return ops.log_softmax(x, axis)


def _register_along_axis(op: str, operation: Callable[[Tensor, int], Tensor]) -> None:
    @importer(op, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return operation(x, axis)

    @importer(op)
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = normal_axis(axis, x.rank)
        if axis == x.rank - 1:
            return operation(x, axis)
        ops.note(f"Before opset 13, {op} covers all axes from {axis} on, so they are merged first.")
        merged = ops.reshape(x, [ops.shape(x, range(axis)), ops.size(x, range(axis, x.rank))])
        return ops.reshape(operation(merged, -1), ops.shape(x))


_register_along_axis("Softmax", ops.softmax)
_register_along_axis("LogSoftmax", _log_softmax)
_register_along_axis("Hardmax", _hardmax)
