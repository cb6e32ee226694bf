"""Which tensors TensorRT can work out from shapes before an engine runs, and which depend on the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from workbench.network.dtypes import INDICES
from workbench.network.graph import Call, Value
from workbench.network.layers.indexing import Scatter
from workbench.network.layers.layout import Shape
from workbench.network.types import MAX_SHAPE_TENSOR_SIZE


class DataSources:
    def __init__(self, *, scatters_sizes: bool) -> None:
        """Without `scatters_sizes`, whatever a Scatter gives is data."""
        self._scatters_sizes = scatters_sizes
        self._causes: dict[Value, int | None] = {}

    def add_input(self, value: Value) -> None:
        """Take in an input of the network. A short integer input can be a shape input; any other is data."""
        if value.type.dtype not in INDICES or not is_short(value):
            self._causes[value] = None

    def add_unknown(self, value: Value, origin: int) -> None:
        """Take in the result of a node that has no layers."""
        self._causes[value] = origin

    def follow(self, calls: Sequence[Call]) -> set[Value]:
        """Take in the next calls. Return the data that decides a size in them, traced back as far as they go."""
        deciding: set[Value] = set()
        for call in calls:
            if isinstance(call.layer, Shape):
                continue
            data = self._data_among(call.inputs)
            inherited = (self._causes[value] for value in data if is_size_like(value))
            cause = next((origin for origin in inherited if origin is not None), call.origin)
            gives_sizes = call.layer.foldable and (self._scatters_sizes or not isinstance(call.layer, Scatter))
            for output in call.outputs:
                if data or not is_short(output) or not gives_sizes:
                    self._causes[output] = cause
            if data and call.layer.size_inputs:
                deciding.update(self._data_among(v for n, v in enumerate(call.inputs) if n in call.layer.size_inputs))
        if not deciding:
            return deciding
        for call in reversed(calls):
            if not deciding.isdisjoint(call.outputs):
                deciding.update(self._data_among(call.inputs))
        return deciding

    def _data_among(self, values: Iterable[Value | None]) -> list[Value]:
        return [value for value in values if value is not None and value in self._causes]

    def is_data(self, value: Value) -> bool:
        return value in self._causes

    def cause(self, value: Value) -> int | None:
        """Return the origin of the call that first turned data into the integers that `value` is computed from."""
        return self._causes[value]


def is_size_like(value: Value) -> bool:
    return value.type.dtype in INDICES and value.type.could_hold_sizes


def is_short(value: Value) -> bool:
    shape = value.type.static_shape
    return 0 in value.type.shape if shape is None else math.prod(shape) <= MAX_SHAPE_TENSOR_SIZE
