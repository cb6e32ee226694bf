"""Layers that read or write at computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import auto
from typing import Any

import numpy as np

from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.conditions import require
from workbench.network.dtypes import BOOL, FLOATS, INDICES, MOVABLE, Array
from workbench.network.layer import Choice, Layer
from workbench.network.phrases import Mention
from workbench.network.types import (
    TensorType,
    broadcast,
    common_dtype,
    normal_axes,
    normal_axis,
    require_dtype,
    same_size,
    show,
)
from workbench.support.errors import InvalidModel, Unsupported


def _index_depth(data: TensorType, indices: TensorType, leading: int = 0) -> int:
    depth = indices.shape[-1] if indices.rank > leading else 0
    if not isinstance(depth, int):
        raise Unsupported(
            f"Each index has {depth} entries, so the rank of the result would be known only at run time.",
            hint="Give the last axis of the indices a fixed size.",
        )
    if not 1 <= depth <= data.rank - leading:
        raise InvalidModel(f"Indices of shape {show(indices.shape)} don't suit data of shape {show(data.shape)}.")
    return depth


def _require_within(data: TensorType, indices: TensorType, along: int) -> None:
    if data.rank != indices.rank:
        raise InvalidModel(f"The data {show(data.shape)} and the indices {show(indices.shape)} must have one rank.")
    for axis, (count, size) in enumerate(zip(indices.shape, data.shape, strict=True)):
        if axis != along:
            require("at most", count, size, f"The sizes of the indices and of the data on axis {axis}")


def _element_positions(indices: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


class GatherMode(Choice):
    DEFAULT = auto()
    ELEMENT = auto()
    ND = auto()


@dataclass(frozen=True)
class Gather(Layer):
    mode: GatherMode = GatherMode.DEFAULT
    axis: int = 0
    num_elementwise_dims: int = 0
    """The number of leading axes that the data and the indices share."""

    computes = False

    def describe(self, data: Mention, indices: Mention) -> str:
        if self.mode is GatherMode.ND:
            return f"look up {data} at the coordinates {indices}"
        if self.mode is GatherMode.ELEMENT:
            return f"pick one element of {data} along axis {self.axis} for each index in {indices}"
        what = f"the entries at {indices.values}" if indices.type.rank else f"entry {indices.values}"
        return f"take {what} of {data}" if data.type.rank == 1 else f"take {what} along axis {self.axis} of {data}"

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        require_dtype(data, MOVABLE, self)
        require_dtype(indices, INDICES, self)
        if self.mode is GatherMode.ELEMENT:
            _require_within(data, indices, self.axis)
            return TensorType(data.dtype, indices.shape)
        shared = self.num_elementwise_dims
        batch = broadcast(data.shape[:shared], indices.shape[:shared])
        if self.mode is GatherMode.ND:
            rest = (*indices.shape[shared:-1], *data.shape[shared + _index_depth(data, indices, shared) :])
        else:
            rest = (*data.shape[shared : self.axis], *indices.shape[shared:], *data.shape[self.axis + 1 :])
        return TensorType(data.dtype, batch + rest)

    def run(self, data: Array, indices: Array) -> Array:
        shared = self.num_elementwise_dims
        if self.mode is GatherMode.ELEMENT:
            return data[_element_positions(indices, self.axis)]
        if self.mode is GatherMode.ND:
            trailing = (1,) * (indices.ndim - 1 - shared)
            grid: tuple[Array, ...] = np.indices(data.shape[:shared], sparse=True)
            batch = [at.reshape(at.shape + trailing) for at in grid]
            return data[(*batch, *np.moveaxis(indices, -1, 0))]
        if not shared:
            return data.take(indices, self.axis)
        rows = np.broadcast_shapes(data.shape[:1], indices.shape[:1])
        pairs = zip(*(np.broadcast_to(x, rows + x.shape[1:]) for x in (data, indices)), strict=True)
        return np.stack([row.take(at, self.axis - 1) for row, at in pairs])

    def trace(self, inputs: Sequence[Any]) -> Array | None:
        try:
            return self._trace_by_running(inputs[:1], inputs[1:])
        except IndexError:
            raise InvalidModel(f"The indices {inputs[1].contents} leave a tensor {show(inputs[0].shape)}.") from None


class ScatterMode(Choice):
    ELEMENT = auto()
    ND = auto()


@dataclass(frozen=True)
class Scatter(Layer):
    mode: ScatterMode
    axis: int = 0

    def describe(self, data: Mention, indices: Mention, updates: Mention) -> str:
        where = "the coordinates" if self.mode is ScatterMode.ND else f"the positions on axis {self.axis} in"
        return f"copy {data}, and write {updates} at {where} {indices}"

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require_dtype(data, MOVABLE, self)
        require_dtype(indices, INDICES, self)
        wanted = indices.shape
        if self.mode is ScatterMode.ND:
            wanted = (*indices.shape[:-1], *data.shape[_index_depth(data, indices) :])
        else:
            _require_within(data, indices, self.axis)
        if updates.rank != len(wanted):
            raise InvalidModel(f"The updates have the shape {show(updates.shape)}, but it must be {show(wanted)}.")
        for found, size in zip(updates.shape, wanted, strict=True):
            same_size(found, size, "The sizes of the updates and of the places that they go to")
        return TensorType(common_dtype(data, updates), data.shape)

    def run(self, data: Array, indices: Array, updates: Array) -> Array:
        by_element = self.mode is ScatterMode.ELEMENT
        result = data.copy()
        result[_element_positions(indices, self.axis) if by_element else tuple(np.moveaxis(indices, -1, 0))] = updates
        return result


@dataclass(frozen=True)
class OneHot(Layer):
    """A one-hot encoding. `values` holds the off and the on value. An index outside `depth` turns nothing on."""

    axis: int

    size_inputs = (2,)

    def describe(self, indices: Mention, values: Mention, depth: Mention) -> str:
        return f"mark each of {indices} on a new axis {self.axis} of size {depth}, with the values {values.values}"

    def infer(self, indices: TensorType, values: TensorType, depth: TensorType) -> TensorType:
        require_dtype(indices, INDICES, self)
        require_dtype(values, (*FLOATS, *INDICES, BOOL), self)
        if values.rank != 1 or dims.differ(values.shape[0], 2):
            raise InvalidModel(f"The values must be a pair, off and on, but they have the shape {show(values.shape)}.")
        (count,) = depth.integers("the depth")
        if count < 1:
            raise InvalidModel(f"The depth is {count}, but it must be positive.")
        axis = normal_axis(self.axis, indices.rank + 1)
        return TensorType(values.dtype, (*indices.shape[:axis], count, *indices.shape[axis:]))

    def run(self, indices: Array, values: Array, depth: Array) -> Array:
        require_room((*indices.shape, depth.item()), values.itemsize)
        hot = np.where(indices < 0, indices + depth, indices)[..., None] == np.arange(depth.item())
        return np.moveaxis(np.where(hot, values[1], values[0]), -1, self.axis)


@dataclass(frozen=True)
class ReverseSequence(Layer):
    """A layer that reverses the first `lengths[b]` steps of each batch entry `b`."""

    batch_axis: int = 1
    sequence_axis: int = 0

    def describe(self, x: Mention, lengths: Mention) -> str:
        return f"reverse {x} along axis {self.sequence_axis}, each row up to its length in {lengths}"

    def infer(self, x: TensorType, lengths: TensorType) -> TensorType:
        require_dtype(x, MOVABLE, self)
        require_dtype(lengths, INDICES, self)
        batch_axis, _ = normal_axes((self.batch_axis, self.sequence_axis), x.rank)
        if lengths.rank != 1:
            raise InvalidModel(f"The lengths must be a list, but they have the shape {show(lengths.shape)}.")
        same_size(x.shape[batch_axis], lengths.shape[0], "The batch size and the number of lengths")
        return x

    def run(self, x: Array, lengths: Array) -> Array:
        axes = (self.batch_axis, self.sequence_axis)
        rows = np.moveaxis(x, axes, (0, 1))
        steps = np.arange(rows.shape[1])
        ends = lengths[:, None]
        return np.moveaxis(
            rows[np.arange(len(rows))[:, None], np.where(steps < ends, ends - 1 - steps, steps)], (0, 1), axes
        )
