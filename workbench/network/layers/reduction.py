"""Layers that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import FLOATS, INDICES, INT32, NUMBERS, Array, DType
from workbench.network.layer import Axes, Choice, Layer
from workbench.network.phrases import Mention, axes_text
from workbench.network.types import TensorType, broadcast, common_dtype, require_dtype
from workbench.support.errors import InvalidModel, Unsupported

MAX_TOP_K = 3840


class ReduceOperation(Choice):
    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    AVG = auto()


_RESULTS = {"SUM": "sum", "PROD": "product", "MAX": "maximum", "MIN": "minimum", "AVG": "mean"}


@dataclass(frozen=True)
class Reduce(Layer):
    op: ReduceOperation
    axes: Axes
    keep_dims: bool

    def describe(self, x: Mention) -> str:
        return f"take the {_RESULTS[self.op.name]} of {x} over {axes_text(self.axes)}"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, (*FLOATS, *INDICES) if self.op is ReduceOperation.AVG else NUMBERS, self)
        if self.keep_dims:
            return TensorType(x.dtype, tuple(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))
        return TensorType(x.dtype, tuple(n for axis, n in enumerate(x.shape) if axis not in self.axes))

    def run(self, x: Array) -> Array:
        if self.op is ReduceOperation.AVG:
            total = np.add.reduce(x, self.axes, keepdims=self.keep_dims)  # type: ignore[call-overload]
            return total / (x.size // (total.size or 1))
        if self.op in (ReduceOperation.MAX, ReduceOperation.MIN):
            low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            extreme, empty = (x.max, low) if self.op is ReduceOperation.MAX else (x.min, high)
            found = extreme(self.axes, keepdims=True, initial=empty)
            return found if self.keep_dims else found.squeeze(self.axes)
        if self.op is ReduceOperation.PROD:
            return x.prod(self.axes, keepdims=self.keep_dims)
        return x.sum(self.axes, keepdims=self.keep_dims)

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        return self._trace_by_running(inputs, ()) if self.op.name in ("SUM", "PROD") else None


@dataclass(frozen=True)
class SoftMax(Layer):
    axes: Axes

    def describe(self, x: Mention) -> str:
        return f"take the softmax of {x} along {axes_text(self.axes)}"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        return x

    def run(self, x: Array) -> Array:
        weights = x - np.maximum.reduce(x, self.axes, keepdims=True, initial=-np.inf)
        np.exp(weights, out=weights)
        weights /= np.add.reduce(weights, self.axes, keepdims=True)
        return weights


@dataclass(frozen=True)
class Normalization(Layer):
    """A layer that standardizes over `axes`, within each group of channels, and then scales and shifts."""

    axes: Axes
    epsilon: float = 1e-5
    num_groups: int = 1

    def describe(self, x: Mention, scale: Mention, bias: Mention) -> str:
        groups = f" in {self.num_groups} groups of channels" if self.num_groups > 1 else ""
        return f"standardize {x} over {axes_text(self.axes)}{groups}, multiply by {scale} and add {bias}"

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        if self.num_groups == 1:
            broadcast(x.shape, scale.shape, bias.shape)
        elif isinstance(x.shape[1], int) and x.shape[1] % self.num_groups:
            raise InvalidModel(f"{x.shape[1]} channels can't be split into {self.num_groups} groups.")
        return TensorType(common_dtype(x, scale, bias), x.shape)

    def run(self, x: Array, scale: Array, bias: Array) -> Array:
        shape = x.shape
        axes = self.axes
        if self.num_groups > 1:
            x = x.reshape(shape[0], self.num_groups, shape[1] // self.num_groups, *shape[2:])
            axes = tuple(range(2, x.ndim))
            # The coefficients come per group or per channel.
            scale = scale.repeat(shape[1] // scale.shape[1], 1)
            bias = bias.repeat(shape[1] // bias.shape[1], 1)
        centred = x - x.mean(axes, keepdims=True)
        centred /= np.sqrt(np.square(centred).mean(axes, keepdims=True) + self.epsilon)
        return centred.reshape(shape) * scale + bias


class CumulativeOperation(Choice):
    SUM = auto()


@dataclass(frozen=True)
class Cumulative(Layer):
    op: CumulativeOperation = CumulativeOperation.SUM
    exclusive: bool = False
    reverse: bool = False

    def describe(self, x: Mention, axis: Mention) -> str:
        text = f"take running sums of {x} along axis {axis.values}"
        if self.reverse:
            text += ", from the end"
        if self.exclusive:
            text += ", each without its own element"
        return text

    def infer(self, x: TensorType, axis: TensorType) -> TensorType:
        require_dtype(x, (*FLOATS, *INDICES), self)
        axis.integers("the axis")
        return x

    def run(self, x: Array, axis: Array) -> Array:
        order = slice(None, None, -1 if self.reverse else 1)
        totals = np.cumulative_sum(np.moveaxis(x, axis.item(), 0)[order], axis=0, include_initial=True)
        return np.moveaxis((totals[:-1] if self.exclusive else totals[1:])[order], 0, axis.item())


class TopKOperation(Choice):
    MAX = auto()
    MIN = auto()


@dataclass(frozen=True)
class TopK(Layer):
    op: TopKOperation
    axes: Axes
    indices_type: DType = INT32

    size_inputs = (1,)

    def describe(self, x: Mention, k: Mention) -> str:
        kind = "largest" if self.op is TopKOperation.MAX else "smallest"
        if k.values == "1":
            return f"find the {kind} of {x} along {axes_text(self.axes)}, with its position"
        return f"find the {k.values} {kind} of {x} along {axes_text(self.axes)}, with their positions"

    def infer(self, x: TensorType, k: TensorType) -> tuple[TensorType, TensorType]:
        require_dtype(x, NUMBERS, self)
        (axis,) = self.axes
        (count,) = k.entries()
        if dims.at_most(count, -1) or dims.at_most(x.shape[axis] + 1, count):
            raise InvalidModel(f"K is {count}, but the axis has {x.shape[axis]} elements.")
        if dims.at_most(MAX_TOP_K + 1, count):
            raise Unsupported(
                f"K is {count}, but TensorRT selects at most {MAX_TOP_K} elements.",
                hint="Lower K when exporting, or end the model here with cut(before=...) and sort on the host.",
            )
        require("at most", count, x.shape[axis], "K and the size of the axis")
        require("at most", count, MAX_TOP_K, "K and the most that TensorRT selects")
        shape = (*x.shape[:axis], dims.maximum(count, 0), *x.shape[axis + 1 :])
        return TensorType(x.dtype, shape), TensorType(self.indices_type, shape)

    def run(self, x: Array, k: Array) -> tuple[Array, Array]:
        (axis,) = self.axes
        if self.op is TopKOperation.MIN:
            keys = x
        elif x.dtype.kind == "f":
            keys = -x
        else:
            keys = ~x  # The least integer can't be negated.
        chosen = np.argsort(keys, axis, kind="stable").take(np.arange(k.item()), axis)
        return np.take_along_axis(x, chosen, axis), chosen
