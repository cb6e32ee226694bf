"""Layers that read an image between its pixels."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import auto
from typing import Any

import numpy as np

from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.conditions import require
from workbench.network.dims import Dim
from workbench.network.dtypes import FLOAT8, FLOATS, INDICES, INT8, Array
from workbench.network.layer import Choice, Layer
from workbench.network.layers.layout import SampleMode
from workbench.network.phrases import Mention, words_of
from workbench.network.types import TensorType, common_dtype, require_dtype, same_size, show
from workbench.support.errors import InvalidModel, Unsupported

MAX_LINEAR_AXES = 3
# A scale with a larger denominator is a rounded decimal, and float32 then decides the size.
_EXACT_DENOMINATOR = 1024


class InterpolationMode(Choice):
    NEAREST = auto()
    LINEAR = auto()
    CUBIC = auto()


class ResizeCoordinateTransformation(Choice):
    ALIGN_CORNERS = auto()
    ASYMMETRIC = auto()
    HALF_PIXEL = auto()


class ResizeSelector(Choice):
    FORMULA = auto()
    UPPER = auto()


class ResizeRoundMode(Choice):
    HALF_UP = auto()
    HALF_DOWN = auto()
    FLOOR = auto()
    CEIL = auto()


def _neighbours(position: Array, mode: InterpolationMode, cubic_coeff: float = -0.75) -> list[tuple[Array, Array]]:
    """Return the pixels around each position, with their weights."""
    left = np.floor(position)
    fraction = position - left
    if mode is InterpolationMode.LINEAR:
        return [(left, 1 - fraction), (left + 1, fraction)]
    a = cubic_coeff
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (1 + fraction, 2 - fraction)]
    return [(left - 1, far[0]), (left, near[0]), (left + 1, near[1]), (left + 2, far[1])]


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if denominator <= _EXACT_DENOMINATOR else dims.fresh_size()


@dataclass(frozen=True)
class Resize(Layer):
    """A layer that resamples a tensor. The new size comes from `scales`, or else from the second input."""

    resize_mode: InterpolationMode = InterpolationMode.NEAREST
    scales: tuple[float, ...] | None = None
    coordinate_transformation: ResizeCoordinateTransformation = ResizeCoordinateTransformation.ASYMMETRIC
    selector_for_single_pixel: ResizeSelector = ResizeSelector.FORMULA
    nearest_rounding: ResizeRoundMode = ResizeRoundMode.FLOOR
    cubic_coeff: float = -0.75
    exclude_outside: bool = False

    size_inputs = (1,)

    def describe(self, x: Mention, shape: Mention | None = None) -> str:
        goal = f"to {shape.values}" if shape else f"by the scales {show(f'{scale:g}' for scale in self.scales or ())}"
        return f"resize {x} {goal}, with {words_of(self.resize_mode)} interpolation"

    def infer(self, x: TensorType, shape: TensorType | None = None) -> TensorType:
        require_dtype(x, (*FLOATS, INT8, FLOAT8), self)
        if shape is not None:
            require_dtype(shape, INDICES, self)
            wanted = shape.entries()
            if len(wanted) != x.rank or any(dims.at_most(size, -1) for size in wanted):
                raise InvalidModel(f"A tensor of shape {show(x.shape)} can't be resized to {show(wanted)}.")
            sizes = tuple(size if dims.is_size(size) else dims.fresh_size() for size in wanted)
        elif self.scales and len(self.scales) == x.rank and all(0 < scale < np.inf for scale in self.scales):
            sizes = tuple(map(_scaled, x.shape, self.scales))
        else:
            raise InvalidModel(f"Resizing takes a positive scale for each of {x.rank} axes, not {self.scales}.")
        outer = range(x.rank - MAX_LINEAR_AXES if self.resize_mode is InterpolationMode.LINEAR else 0)
        if changed := [axis for axis in outer if dims.differ(x.shape[axis], sizes[axis])]:
            raise Unsupported(
                f"Axis {changed[0]} of {x.rank} is resized, but TensorRT interpolates linearly only along the last "
                f"{MAX_LINEAR_AXES}.",
                hint="Transpose the resized axes to the end.",
            )
        for axis in outer:
            require("equal", x.shape[axis], sizes[axis], f"The sizes of axis {axis}, which TensorRT can't interpolate,")
        return TensorType(x.dtype, sizes)

    def run(self, x: Array, shape: Array | None = None) -> Array:
        scales = self.scales if shape is None and self.scales else [None] * x.ndim
        sizes: list[Any] = shape.tolist() if shape is not None else list(map(_scaled, x.shape, self.scales or ()))
        require_room(sizes, x.itemsize)
        for axis in reversed(range(x.ndim)):  # The last axis is the slowest to index, so it goes while data is small.
            if sizes[axis] != x.shape[axis] or scales[axis] not in (None, 1):
                x = self._along(x, axis, self._positions(x.shape[axis], sizes[axis], scales[axis]))
        return np.rint(x) if x.dtype == np.float64 else x

    def _positions(self, old: int, new: int, scale: float | None) -> Array:
        """Return where each output pixel lies in the input. It is computed in float32, as that decides the ties."""
        index = np.arange(new, dtype=np.float32)
        factor = np.float32(scale or np.float32(new) / np.float32(old))
        if new == 1 and self.selector_for_single_pixel is ResizeSelector.UPPER:
            return index
        match self.coordinate_transformation:
            case ResizeCoordinateTransformation.ALIGN_CORNERS:
                return index * (old - 1) / max(new - 1, 1)
            case ResizeCoordinateTransformation.HALF_PIXEL:
                return (index + 0.5) / factor - 0.5
        return index / factor

    def _along(self, x: Array, axis: int, position: Array) -> Array:
        if self.resize_mode is InterpolationMode.NEAREST:
            return x.take(self._nearest(position).astype(np.intp), axis, mode="clip")
        neighbours = _neighbours(position, self.resize_mode, self.cubic_coeff)
        if self.exclude_outside:
            neighbours = [(at, weight * ((at >= 0) & (at < x.shape[axis]))) for at, weight in neighbours]
            total = sum(weight for _, weight in neighbours)
            neighbours = [(at, weight / total) for at, weight in neighbours]
        if x.dtype == INT8:
            x = x.astype(np.float64)
        along = (-1, *[1] * (x.ndim - 1 - axis))
        return np.asarray(sum(x.take(at.astype(np.intp), axis, mode="clip") * w.reshape(along) for at, w in neighbours))

    def _nearest(self, position: Array) -> Array:
        match self.nearest_rounding:
            case ResizeRoundMode.HALF_UP:
                return np.floor(position.astype(np.float64) + 0.5)
            case ResizeRoundMode.HALF_DOWN:
                return np.ceil(position.astype(np.float64) - 0.5)
        return np.floor(position) if self.nearest_rounding is ResizeRoundMode.FLOOR else np.ceil(position)


@dataclass(frozen=True)
class GridSample(Layer):
    """A layer that reads its input at a grid's places. Coordinates run from -1 to 1, and the innermost is first."""

    interpolation_mode: InterpolationMode = InterpolationMode.LINEAR
    align_corners: bool = False
    sample_mode: SampleMode = SampleMode.FILL

    def describe(self, x: Mention, grid: Mention) -> str:
        return f"read {x} at the places in {grid}, with {words_of(self.interpolation_mode)} interpolation"

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        if grid.rank != x.rank or x.rank < 3:
            raise InvalidModel(f"The grid {show(grid.shape)} and the input {show(x.shape)} need one rank, at least 3.")
        same_size(grid.shape[-1], x.rank - 2, "The grid's last axis and the number of spatial axes")
        if x.rank not in (4, 5):
            raise Unsupported(
                f"The input has {x.rank - 2} spatial axes, but TensorRT samples along 2 or 3.",
                hint="Add an axis of size 1, or fold the extra axes into the batch.",
            )
        batch = same_size(x.shape[0], grid.shape[0], "The batch sizes of the input and the grid")
        return TensorType(common_dtype(x, grid), (batch, x.shape[1], *grid.shape[1:-1]))

    def run(self, x: Array, grid: Array) -> Array:
        channels_last = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        batch = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
        result = np.zeros((*grid.shape[:-1], x.shape[1]), x.dtype)
        axes = [self._axis_neighbours(grid[..., -1 - axis], size) for axis, size in enumerate(x.shape[2:])]
        for corner in itertools.product(*axes):
            weight = np.prod([weight for _, weight in corner], 0)[..., None]
            result += np.where(weight == 0, 0, channels_last[(batch, *(at for at, _ in corner))] * weight)
        return np.moveaxis(result, -1, 1)

    def _axis_neighbours(self, coordinate: Array, size: int) -> list[tuple[Array, Array]]:
        position = (coordinate + 1) / 2 * (size - 1) if self.align_corners else ((coordinate + 1) * size - 1) / 2
        if self.interpolation_mode is not InterpolationMode.CUBIC:
            position = self._brought_inside(position, size)
        if self.interpolation_mode is InterpolationMode.NEAREST:
            neighbours = [(np.rint(position), np.ones_like(position))]
        else:
            neighbours = _neighbours(position, self.interpolation_mode)
        inside = [(self._brought_inside(at, size), weight) for at, weight in neighbours]
        return [(at.astype(np.intp).clip(0, size - 1), weight * ((at >= 0) & (at < size))) for at, weight in inside]

    def _brought_inside(self, position: Array, size: int) -> Array:
        if self.sample_mode is SampleMode.FILL:
            return position
        if self.sample_mode is SampleMode.REFLECT and size > 1:
            low, span = (0, size - 1) if self.align_corners else (-0.5, size)
            position = low + span - np.abs((position - low) % (2 * span) - span)
        return position.clip(0, size - 1)
