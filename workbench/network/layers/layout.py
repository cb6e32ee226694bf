"""Layers that read a shape or rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import auto
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.conditions import require
from workbench.network.dims import Dim
from workbench.network.dtypes import FLOAT4, FLOAT8, INDICES, INT4, INT64, MOVABLE, Array
from workbench.network.layer import Axes, Choice, Layer, Moving
from workbench.network.phrases import Mention, axes_text, joined
from workbench.network.types import (
    TensorType,
    common_dtype,
    normal_axes,
    object_array,
    require_dtype,
    same_size,
    show,
)
from workbench.support.errors import InvalidModel

# To repeat this many takes less time than to make a view that does.
_MOST_ELEMENTS_COPIED = 2**16


@dataclass(frozen=True)
class Shape(Layer):
    computes = False

    def describe(self, x: Mention) -> str:
        return f"read the sizes of {x}"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT64, (x.rank,))

    def run(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)

    def trace(self, inputs: Sequence[TensorType]) -> Array:
        return object_array(inputs[0].shape)


def _permuted(shape: dims.Shape, order: Axes | None) -> dims.Shape:
    if order is None:
        return shape
    if sorted(order) != list(range(len(shape))):
        raise InvalidModel(f"{show(order)} is not an order of the {len(shape)} axes of {show(shape)}.")
    return tuple(shape[axis] for axis in order)


@dataclass(frozen=True)
class Shuffle(Moving):
    """A transpose, a reshape and another transpose, each optional."""

    first_transpose: Axes | None = None
    second_transpose: Axes | None = None
    zero_is_placeholder: bool = True

    size_inputs = (1,)

    def describe(self, x: Mention, shape: Mention | None = None) -> str:
        parts = []
        if self.first_transpose is not None:
            parts.append(f"put the axes of {x} in the order {show(self.first_transpose)}")
        if shape is not None:
            parts.append(f"reshape {'it' if parts else x} to {shape.values}")
        if self.second_transpose is not None:
            parts.append(f"put the axes of {'it' if parts else x} in the order {show(self.second_transpose)}")
        return ", then ".join(parts) or f"pass {x} on"

    def infer(self, x: TensorType, shape: TensorType | None = None) -> TensorType:
        if not x.is_known or x.dtype not in (INT4, FLOAT4, FLOAT8):
            require_dtype(x, MOVABLE, self)
        sizes = _permuted(x.shape, self.first_transpose)
        if shape is not None:
            require_dtype(shape, INDICES, self)
            sizes = self._reshaped(sizes, shape.entries())
        return TensorType(x.dtype, _permuted(sizes, self.second_transpose))

    def run(self, x: Array, shape: Array | None = None) -> Array:
        if self.first_transpose is not None:
            x = x.transpose(self.first_transpose)
        if shape is not None:
            sizes = shape.tolist()
            if 0 in sizes and self.zero_is_placeholder:
                sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
            x = x.reshape(sizes)
        return x if self.second_transpose is None else x.transpose(self.second_transpose)

    def _reshaped(self, old: dims.Shape, wanted: dims.Shape) -> dims.Shape:
        def mismatch() -> InvalidModel:
            return InvalidModel(f"A tensor of shape {show(old)} can't be reshaped to {show(wanted)}.")

        new: list[Dim] = []
        for axis, size in enumerate(wanted):
            if size == 0 and self.zero_is_placeholder:
                if axis >= len(old):
                    raise mismatch()
                size = old[axis]
            elif isinstance(size, int) and size < -1:
                raise mismatch()
            new.append(size if size == -1 or dims.is_size(size) else dims.fresh_size())
        if -1 in new:
            rest = dims.volume(size for size in new if size != -1)
            if new.count(-1) > 1 or rest == 0:
                raise mismatch()
            new[new.index(-1)] = dims.volume(old) // rest
        before = dims.volume(old)
        after = dims.volume(new)
        if isinstance(before, int) and isinstance(after, int) and before != after:
            raise mismatch()
        require("equal", before, after, "The numbers of elements before and after reshaping")
        return tuple(new)


@dataclass(frozen=True)
class Squeeze(Moving):
    def describe(self, x: Mention, axes: Mention | None = None) -> str:
        return f"drop {axes_text(axes.entries or [axes]) if axes else 'each axis of size 1'} of {x}"

    def infer(self, x: TensorType, axes: TensorType | None = None) -> TensorType:
        require_dtype(x, MOVABLE, self)
        if axes is None:
            return TensorType(x.dtype, tuple(size for size in x.shape if size != 1))
        dropped = normal_axes(axes.integers("the axes"), x.rank)
        if any(dims.differ(x.shape[axis], 1) for axis in dropped):
            raise InvalidModel(f"Only axes of size 1 can be squeezed, not the axes {show(dropped)} of {show(x.shape)}.")
        for axis in dropped:
            require("equal", x.shape[axis], 1, f"The size of axis {axis} and the size that can be squeezed")
        return TensorType(x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))

    def run(self, x: Array, axes: Array | None = None) -> Array:
        return x.squeeze(None if axes is None else tuple(axes.flat))


@dataclass(frozen=True)
class Unsqueeze(Moving):
    def describe(self, x: Mention, axes: Mention) -> str:
        return f"give {x} the new {axes_text(axes.entries or [axes])}, of size 1"

    def infer(self, x: TensorType, axes: TensorType) -> TensorType:
        require_dtype(x, MOVABLE, self)
        given = axes.integers("the axes")
        shape = list(x.shape)
        for axis in sorted(normal_axes(given, x.rank + len(given))):
            shape.insert(axis, 1)
        return TensorType(x.dtype, tuple(shape))

    def run(self, x: Array, axes: Array) -> Array:
        # NumPy's expand_dims takes several times as long.
        shape = list(x.shape)
        rank = x.ndim + axes.size
        for axis in sorted(axis % rank for axis in axes.ravel().tolist()):
            shape.insert(axis, 1)
        return x.reshape(shape)


@dataclass(frozen=True)
class Concatenation(Layer):
    axis: int

    computes = False

    def describe(self, *parts: Mention) -> str:
        return f"join {joined(parts)} along axis {self.axis}"

    def infer(self, *parts: TensorType) -> TensorType:
        require_dtype(parts[0], MOVABLE, self)
        shape = list(parts[0].shape)
        for part in parts[1:]:
            if part.rank != len(shape):
                raise InvalidModel(f"The shapes {show(parts[0].shape)} and {show(part.shape)} must have one rank.")
            for axis, size in enumerate(part.shape):
                joined = axis == self.axis
                shape[axis] = (
                    shape[axis] + size if joined else same_size(shape[axis], size, f"The sizes on axis {axis}")
                )
        return TensorType(common_dtype(*parts), tuple(shape))

    def run(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        return self._trace_by_running(inputs, ())


class SampleMode(Choice):
    STRICT_BOUNDS = auto()
    WRAP = auto()
    CLAMP = auto()
    FILL = auto()
    REFLECT = auto()


_PAST_THE_ENDS = {
    SampleMode.STRICT_BOUNDS: "",
    SampleMode.WRAP: ", wrapping round at its ends",
    SampleMode.CLAMP: ", repeating the edge past its ends",
    SampleMode.REFLECT: ", mirrored at its ends",
}


@dataclass(frozen=True)
class Slice(Moving):
    """A layer that takes `size` elements from `start` by `stride` on each of `axes`. Past an end it pads, by `mode`.

    Only NVIDIA's parser gives the axes as a last input, where the model computes them.
    """

    mode: SampleMode = SampleMode.STRICT_BOUNDS
    axes: Axes | None = None

    size_inputs = (1, 2, 3, 5)

    def describe(
        self,
        x: Mention,
        start: Mention,
        size: Mention,
        stride: Mention,
        fill: Mention | None = None,
        given_axes: Mention | None = None,
    ) -> str:
        axes = self.axes if given_axes is None else given_axes.entries or [str(given_axes)]
        is_from_start = set(start.entries) == {"0"}
        if axes is None and is_from_start and "0" in stride.entries and {*stride.entries} <= {"0", "1"}:
            return f"repeat {x} to fill the shape {size.values}"
        if axes is None:
            text = f"read a block of shape {size.values} from {x}"
        else:
            text = f"take {joined(size.entries or [size])} elements of {x} along {axes_text(axes)}"
        if not is_from_start:
            text += f", starting at {_one_or_list(start)}"
        if set(stride.entries) != {"1"}:
            text += f", in steps of {_one_or_list(stride)}"
        if self.mode is SampleMode.FILL:
            return f"{text}, with {fill or 0} past its ends"
        return text + _PAST_THE_ENDS[self.mode]

    def infer(
        self,
        x: TensorType,
        start: TensorType,
        size: TensorType,
        stride: TensorType,
        fill: TensorType | None = None,
        given_axes: TensorType | None = None,
    ) -> TensorType:
        require_dtype(x, MOVABLE, self)
        if given_axes and not given_axes.is_known:
            return TensorType(x.dtype, tuple(dims.fresh_size() for _ in x.shape))
        axes = self._axes(x.rank, given_axes.contents if given_axes else None)
        if any(parameter.shape != (len(axes),) for parameter in (start, size, stride)):
            raise InvalidModel(f"Slicing {len(axes)} axes takes as many starts, sizes and strides.")
        shape = list(x.shape)
        for axis, length in zip(axes, size.entries(), strict=True):
            if dims.at_most(length, -1):
                raise InvalidModel(f"Axis {axis} of {show(x.shape)} would get the negative size {length}.")
            shape[axis] = length if dims.is_size(length) else dims.maximum(length, 0)
        return TensorType(common_dtype(x, fill or x), tuple(shape))

    def run(
        self,
        x: Array,
        start: Array,
        size: Array,
        stride: Array,
        fill: Array | None = None,
        given_axes: Array | None = None,
    ) -> Array:
        numbers = tuple(start.tolist()), tuple(size.tolist()), tuple(stride.tolist())
        index, repeated, outside = _cuts(x.shape, self._axes(x.ndim, given_axes), *numbers)
        x = x[index]
        for cut in outside:
            x = self._padded(x, *cut, fill=0 if fill is None else fill.reshape(()))
        if repeated:
            shape = [repeated.get(axis, length) for axis, length in enumerate(x.shape)]
            if math.prod(shape) > _MOST_ELEMENTS_COPIED:
                require_room(shape, x.itemsize)  # The next layer would fill it.
                return np.broadcast_to(x, shape)
            for axis, count in repeated.items():
                x = x.repeat(count, axis)
        return x

    def _axes(self, rank: int, given: Array | None) -> Axes:
        if given is not None:
            return normal_axes(given.flat, rank)
        return tuple(range(rank)) if self.axes is None else self.axes

    def _padded(self, x: Array, axis: int, start: int, size: int, stride: int, *, fill: Any) -> Array:
        length = x.shape[axis]
        last = start + (size - 1) * stride
        before = (slice(None),) * axis
        require_room((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.itemsize)
        positions = start + stride * np.arange(size)
        match self.mode:
            case SampleMode.STRICT_BOUNDS:
                raise IndexError(f"positions {start} to {last} leave an axis of size {length}")
            case SampleMode.FILL:
                result = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), fill, x.dtype)
                inside = (positions >= 0) & (positions < length)
                result[(*before, inside)] = x.take(positions[inside], axis)
                return result
            case SampleMode.REFLECT:
                period = max(2 * length - 2, 1)
                return x.take(np.minimum(positions % period, period - positions % period), axis)
        return x.take(positions, axis, mode="wrap" if self.mode is SampleMode.WRAP else "clip")


def _one_or_list(x: Mention) -> str:
    return x.entries[0] if len(x.entries) == 1 else x.values


@lru_cache(1024)
def _cuts(
    shape: Axes, axes: Axes, starts: Axes, sizes: Axes, strides: Axes
) -> tuple[tuple[Any, ...], Mapping[int, int], Sequence[Axes]]:
    """Return an index for what lies inside, the sizes of axes that repeat one element, and the cuts past an end."""
    index = [slice(None)] * len(shape)
    repeated = dict[int, int]()
    outside = []
    for axis, start, size, stride in zip(axes, starts, sizes, strides, strict=True):
        if size < 0:
            raise ValueError(f"the size {size} is negative")
        if size == 0:
            index[axis] = slice(0)
        elif not (0 <= start < shape[axis] and 0 <= start + (size - 1) * stride < shape[axis]):
            outside.append((axis, start, size, stride))
        elif stride == 0:
            index[axis] = slice(start, start + 1)
            if size > 1:
                repeated[axis] = size
        else:
            end = start + size * stride
            index[axis] = slice(start, end if end >= 0 else None, stride)
    return (*index, ...), repeated, outside
