"""Following which sample of a batch each element belongs to, through one run of a stage.

Shapes can't show that a batch was reversed, or that its first row was used for all. Values show it only for some data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from workbench.check.batch_axis import axes_worked_along
from workbench.compile.stage import Stage
from workbench.devices.interpreter import run_layers
from workbench.network.dims import Dim
from workbench.network.dtypes import Array
from workbench.network.evaluation import array_of
from workbench.network.graph import Call, Value
from workbench.network.layer import Moving
from workbench.network.layers.indexing import Gather, Scatter
from workbench.network.layers.layout import Concatenation, Shape, Slice

Owners = Array
"""Each element's sample, counted from 1, or 0 for none. An axis along which that doesn't change has the size 1."""


def doubts_from_owners(stage: Stage, feeds: Mapping[str, Array]) -> Iterator[str]:
    """Say where elements of two samples meet, or end in another's row. Each of the `feeds` has a row for a sample."""
    assert stage.network is not None
    owners = {x: _by_rows(feeds[name]) for name, x in stage.network.inputs.items()}
    names = {y: name for name, y in stage.network.outputs.items()}
    arrays: dict[Value, Array] = {}
    for call in run_layers(stage, feeds, arrays):
        if isinstance(call.layer, Shape) or owners.keys().isdisjoint(call.inputs):
            continue
        for y in call.outputs:
            found = _owners_of(y, call, owners, arrays)
            if found is None:
                yield f"Samples may meet at '{stage.location(call.origin).node}'."
                return
            if y in names and ((found != 0) & (found != _by_rows(arrays[y]))).any():
                yield f"A row of '{names[y]}' comes from another sample."
            if found.any() and arrays[y].size:
                owners[y] = found


def _by_rows(array: Array) -> Owners:
    return np.arange(1, len(array) + 1, dtype=np.int32).reshape(-1, *(1,) * (array.ndim - 1))


def _owners_of(y: Value, call: Call, owners: Mapping[Value, Owners], arrays: dict[Value, Array]) -> Owners | None:
    """Return the owners of one of a call's outputs, or None if an element may have several."""
    moved = _moved_inputs(call)
    owned = {position: x for position, x in enumerate(call.inputs) if x is not None and x in owners}
    if owned.keys() <= set(moved):
        operands = [None if x is None else array_of(x, arrays) for x in call.inputs]
        for position, array in enumerate(operands):
            if position in moved and array is not None:
                own = owners[owned[position]] if position in owned else np.zeros((), np.int32)
                operands[position] = np.broadcast_to(own, array.shape)
        return _narrowed(np.asarray(call.layer.run(*operands)))
    x, *others = owned.values()
    if not all(np.array_equal(owners[x].ravel(), owners[other].ravel()) for other in others):
        return None
    axes = [axis for axis, size in enumerate(owners[x].shape) if size > 1]
    if not axes:
        return owners[x].reshape((1,) * y.type.rank)
    if axes[1:] or (x is call.inputs[0] and axes[0] in axes_worked_along(call, x.type.rank)):
        return None
    return _laid_along(owners[x].ravel(), y, arrays[y], axes[0], x.type.shape[axes[0]])


def _moved_inputs(call: Call) -> tuple[int, ...]:
    """Return the positions of the inputs whose elements a layer only puts in other places."""
    match call.layer:
        case Concatenation():
            return tuple(range(len(call.inputs)))
        case Slice():
            return (0, 4)
        case Scatter():
            return (0, 2)
        case Moving() | Gather():
            return (0,)
    return ()


def _narrowed(owners: Owners) -> Owners:
    for axis in range(owners.ndim):
        last = owners.max(axis, keepdims=True, initial=0)
        if ((owners == last) | (owners == 0)).all():
            owners = last
    return owners


def _laid_along(samples: Array, y: Value, array: Array, axis: int, size: Dim) -> Owners | None:
    """Lay the samples along the axis of `y` that is most like an operand's `axis`, whose size is `size`."""
    fitting = [each for each, length in enumerate(array.shape) if length == len(samples)]
    if not fitting:
        return None
    best = min(fitting, key=lambda each: (y.type.shape[each] != size, abs(each - axis)))
    return samples.reshape([-1 if each == best else 1 for each in range(array.ndim)])
