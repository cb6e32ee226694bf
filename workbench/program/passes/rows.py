"""Proving that the rows which a mask picks are each computed by themselves.

If they are, it makes no difference to a picked row whether the other rows are computed beside it. The proof follows
the layers: the symbolic number of picked rows shows, in every shape, which axis runs over the rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.network import dims
from workbench.network.dtypes import Array
from workbench.network.evaluation import apply
from workbench.network.graph import Call, Value
from workbench.network.layers import indexing, layout, matrix, pointwise, reduction
from workbench.support.errors import WorkbenchError

_EACH_ELEMENT = (
    pointwise.Activation, pointwise.Cast, pointwise.ElementWise, pointwise.Identity, pointwise.ParametricReLU,
    pointwise.Select, pointwise.Unary, layout.Squeeze, layout.Unsqueeze, layout.Concatenation,
)  # fmt: skip
# Index tensors made from the number of rows are worked out for these numbers, and checked.
_TRIAL_COUNTS = (2, 3, 67)


class Mixed(Exception):
    """A row's result may depend on the other rows, or on how many there are."""


@dataclass
class RowProof:
    count: dims.Dim
    """The symbol for the number of rows."""
    rows: set[Value]
    """The values with one entry for each row, computed from that row's data."""
    counted: dict[Value, tuple[Array, ...]] = field(default_factory=dict)
    """The values computed from the number of rows, each with its elements at the trial counts."""

    def touches(self, call: Call) -> bool:
        return any(map(self.depends, call.inputs))

    def depends(self, value: Value | None) -> bool:
        return value in self.rows or value in self.counted

    def follow(self, call: Call) -> None:
        """Take in a call that `touches`, or raise `Mixed`."""
        if isinstance(call.layer, layout.Shape) or self.rows.isdisjoint(call.inputs):
            self._count(call)
        else:
            self._require_rowwise(call)
            self.rows.update(call.outputs)

    def axis(self, value: Value) -> int:
        found = [axis for axis, size in enumerate(value.type.shape) if not isinstance(size, int)]
        if len(found) != 1 or not self.is_count(value.type.shape[found[0]]):
            raise Mixed
        return found[0]

    def is_count(self, size: dims.Dim) -> bool:
        return all(self._size(size, trial) == trial for trial in (0, 1, *_TRIAL_COUNTS))

    def _size(self, size: dims.Dim, trial: int) -> int | None:
        return dims.evaluate(size, {str(self.count): trial})

    def _count(self, call: Call) -> None:
        """A result that the trials can't work out, since it mixes in other data, is of no use as an index."""
        try:
            trials = [self._trial(call, number, trial) for number, trial in enumerate(_TRIAL_COUNTS)]
        except WorkbenchError:
            raise Mixed from None
        for value, arrays in zip(call.outputs, zip(*trials, strict=True), strict=True):
            self.counted[value] = arrays

    def _trial(self, call: Call, number: int, trial: int) -> tuple[Array, ...]:
        first = call.inputs[0]
        if isinstance(call.layer, layout.Shape) and first in self.rows and first is not None:
            self.axis(first)
            return (np.array([self._size(size, trial) for size in first.type.shape]),)
        return apply(call.layer, [self._at_trial(v, number) for v in call.inputs], [y.type for y in call.outputs])

    def _at_trial(self, value: Value | None, number: int) -> Array | None:
        if value is None or value.weights is not None:
            return value and value.weights
        _require(value in self.counted)
        return self.counted[value][number]

    def _require_rowwise(self, call: Call) -> None:
        layer, (first, *others) = call.layer, call.inputs
        assert first is not None
        for output in call.outputs:
            self.axis(output)
        if isinstance(layer, indexing.Scatter):
            self._require_own_rows(call)
            return
        if not isinstance(layer, layout.Shuffle | layout.Slice):
            for value in filter(None, call.inputs):
                self.require_same_in_every_row(value)
        if isinstance(layer, pointwise.ElementWise) and "DIV" in layer.op.name and first.type.dtype.kind == "i":
            _require(others[0] not in self.rows)  # A row left out might hold the zero that the mask avoids.
        elif isinstance(layer, reduction.Reduce | reduction.SoftMax | reduction.Normalization | reduction.TopK):
            _require(self.axis(first) not in layer.axes)
        elif isinstance(layer, reduction.Cumulative) and others[0]:
            _require((self.axis(first),) != others[0].type.integers("the axis"))
        elif isinstance(layer, matrix.MatrixMultiply):
            _require(others[0] not in self.rows or max(map(self.axis, filter(None, call.inputs))) < first.type.rank - 2)
        elif isinstance(layer, layout.Shuffle):
            self._require_rows_kept_apart(layer, first, call.outputs[0])
        elif isinstance(layer, layout.Slice):
            self._require_every_row(layer, first, others)
        elif isinstance(layer, indexing.Gather):
            self._require_own_gather(layer, first, others[0])
        else:
            _require(isinstance(layer, _EACH_ELEMENT))

    def require_same_in_every_row(self, value: Value) -> None:
        """Of what is made from the number of rows, only a tensor that is the same in every row may be data."""
        if value in self.counted:
            axis = self.axis(value)
            first = self.counted[value][0].take([0], axis)
            _require(all(np.array_equal(x, np.broadcast_to(first, x.shape)) for x in self.counted[value]))

    def _require_rows_kept_apart(self, layer: layout.Shuffle, x: Value, y: Value) -> None:
        order = layer.first_transpose or range(x.type.rank)
        before = [x.type.shape[axis] for axis in order[: order.index(self.axis(x))]]
        _require(layer.second_transpose is None and dims.volume(before) == dims.volume(y.type.shape[: self.axis(y)]))

    def _require_every_row(self, layer: layout.Slice, x: Value, parameters: Sequence[Value | None]) -> None:
        """The result's shape has shown that it keeps as many rows; they must also be the same ones."""
        axes = layer.axes or range(x.type.rank)
        _require(self.rows.isdisjoint(parameters) and self.counted.keys().isdisjoint(parameters[3:]))
        for number in range(len(_TRIAL_COUNTS)):
            cuts, first = (
                [np.array(self._at_trial(parameters[slot], trial), ndmin=1) for slot in (0, 2)] for trial in (number, 0)
            )
            _require(np.array_equal(cuts, first))
            if self.axis(x) in axes:
                _require([cut[axes.index(self.axis(x))] for cut in cuts] == [0, 1])

    def _require_own_gather(self, layer: indexing.Gather, data: Value, indices: Value | None) -> None:
        if data not in self.rows:
            _require(data not in self.counted)
        elif layer.mode is indexing.GatherMode.ELEMENT and indices is not None:
            _require(layer.axis != self.axis(data) == self.axis(indices))
        else:
            _require(layer.mode is indexing.GatherMode.DEFAULT and layer.axis != self.axis(data))

    def _require_own_rows(self, call: Call) -> None:
        """An assignment such as `x[..., 0] = y`, which exporters write with a range over the rows."""
        data, indices, updates = call.inputs
        assert isinstance(call.layer, indexing.Scatter) and data and indices and updates
        _require(call.layer.mode is indexing.ScatterMode.ND and indices in self.counted)
        _require(self.axis(data) == self.axis(indices) == self.axis(updates) == 0)
        self.require_same_in_every_row(data)
        self.require_same_in_every_row(updates)
        for array in self.counted[indices]:
            _require(bool((np.arange(len(array)) == array[..., 0].T).all()))
            _require(bool((array[..., 1:] == self.counted[indices][0][:1, ..., 1:]).all()))


def _require(holds: bool) -> None:
    if not holds:
        raise Mixed
