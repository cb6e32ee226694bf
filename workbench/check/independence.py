"""Showing that the samples of a batch stay apart, so that a server may put strangers' requests into one.

`BatchAxis` asks the same of one user's data, and gives the benefit of the doubt. Here a doubt is a no.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from workbench.check import tolerances
from workbench.check.batch_axis import axes_with, mixes
from workbench.check.owners import doubts_from_owners
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.data.metrics.arrays import is_numeric
from workbench.data.metrics.difference import Difference
from workbench.data.ranges.size_range import spelled
from workbench.data.resizing import resize
from workbench.data.roles import roles_of
from workbench.devices.interpreter import run_stage
from workbench.model.schemas import input_type
from workbench.network import dims
from workbench.network.dims import Dim
from workbench.network.dtypes import Array
from workbench.network.graph import Call, Value
from workbench.network.layers.control import bodies_of
from workbench.network.layers.indexing import Gather, GatherMode, Scatter, ScatterMode
from workbench.network.layers.layout import Shape
from workbench.support.errors import BadInput, Unavailable, Unsupported

_LEAST_SAMPLES = 3
_MOST_ELEMENTS = 2**24
"""The batch that is tried is the largest, unless its tensors together have more elements than this."""
_SAME_SUMS = 1e-6
"""At one shape and in one place of the batch, a sample's sums are taken in one order."""


def doubt_from_graph(program: Program) -> str | None:
    """Return why the graph does not show that each output's row comes from the inputs' own, or None if it does."""
    names = set()
    for value in program.original.graph.inputs:
        declared = input_type(value)
        if declared is None or not declared.shape or not dims.is_symbol(declared.shape[0]):
            return f"The input '{value.name}' has no first axis that varies."
        names.add(str(declared.shape[0]))
    if len(names) > 1:
        return f"The inputs' first axes are not one size: {', '.join(map(spelled, sorted(names)))}. Export them so."
    doubts = (doubt for stage in program.stages if stage.network for doubt in _doubts_of(stage))
    return next(doubts, None)


def _doubts_of(stage: Stage) -> Iterator[str]:
    assert stage.network is not None
    network = stage.network.pruned()
    symbols = set()
    for name, x in network.inputs.items():
        if not x.type.shape or not dims.is_symbol(x.type.shape[0]):
            yield f"'{name}' is handed on with no batch axis."
            return
        symbols.add(str(x.type.shape[0]))
    known = dims.symbols_in(*(size for x in network.inputs.values() for size in x.type.shape))
    for name, x in (*network.inputs.items(), *network.outputs.items()):
        if axes_with(x, symbols) != {0} or str(x.type.shape[0]) not in symbols:
            yield f"'{name}' does not have the batch as its first axis, and only there."
    for call in _meeting(network.calls, network.inputs.values(), symbols, known):
        yield f"Samples may meet at '{stage.location(call.origin).node}'."


def _meeting(calls: Sequence[Call], inputs: Iterable[Value], symbols: set[str], known: set[str]) -> Iterator[Call]:
    """Yield the calls at which the samples of `inputs` may meet."""
    from_data: set[Value | None] = set(inputs)
    for call in calls:
        if isinstance(call.layer, Shape) or from_data.isdisjoint(call.inputs):
            continue
        from_data.update(call.outputs)
        if mixes(call, from_data, symbols) or any(_has_lost_the_batch(y, symbols, known) for y in call.outputs):
            yield call
        if any(len(axes_with(x, symbols)) > 1 for x in call.inputs if x is not None):
            yield call
        # A size that is not known may hide the batch.
        if dims.symbols_in(*_sizes_addressed_by_data(call, from_data)) - (known - symbols):
            yield call
        for body in bodies_of(call.layer):
            batched = [x for x in body.parameters if axes_with(x, symbols)]
            if any(_meeting(body.calls, batched, symbols, known)):
                yield call


def _sizes_addressed_by_data(call: Call, from_data: Container[Value | None]) -> Sequence[Dim]:
    """Return the sizes of the axes on which a request chooses where to read or write. No trial can clear those."""
    layer = call.layer
    if not isinstance(layer, Gather | Scatter):
        return ()
    data, indices = call.inputs[:2]
    if data is None or indices is None or indices not in from_data:
        return ()
    if layer.mode not in (GatherMode.ND, ScatterMode.ND):
        return [data.type.shape[layer.axis]]
    shared = layer.num_elementwise_dims if isinstance(layer, Gather) else 0
    return data.type.shape[shared:][: dims.evaluate(indices.type.shape[-1], {})]


def _has_lost_the_batch(value: Value, symbols: set[str], known: set[str]) -> bool:
    """Tell whether a tensor is surely one for all samples, or lists what the data picks from any of them."""
    shape = value.type.shape
    if any(map(dims.depends_on_data, shape)):
        return True
    return not axes_with(value, symbols) and dims.symbols_in(*shape) <= known


def doubt_from_trial(program: Program, largest: int) -> str | None:
    """Return why samples don't give alone what they give in a batch of up to `largest`, or None if they do.

    This finds what the shapes hide, such as a reversed batch, and is all that speaks for plugins and the host's stages.
    """
    count = min(largest, max(_LEAST_SAMPLES, _MOST_ELEMENTS // _elements_of_one(program)))
    shapes = {name: (count, *x.shape[1:]) for name, x in program.sample.items()}
    batch = resize(program.sample, shapes, roles_of(program.original.graph))
    ends = (0, count - 1)
    try:
        together = _all_given(program, batch)
        alone = {row: _all_given(program, _rows_of(batch, [row])) for row in ends}
        among_copies = {row: _all_given(program, _rows_of(batch, [row] * count)) for row in ends}
    except (BadInput, Unavailable, Unsupported) as error:
        return f"A sample could not be run alone and in a batch. {error.diagnostic.cause}"
    tolerance = tolerances.usual_on_device(program)
    for name, array in together.items():
        if array.shape[:1] != (count,):
            return f"'{name}' has no row for each sample."
        if not all(_is_same(own[name], array[[row]], tolerance) for row, own in alone.items()):
            return f"A sample's '{name}' differs between a batch of one and a batch of {count}."
        if not all(_is_same(own[name][row : row + 1], array[[row]], _SAME_SUMS) for row, own in among_copies.items()):
            return f"A sample's '{name}' differs with the other samples of its batch."
    if all((array == array[:1]).all() for array in together.values()):
        return "All the samples that were tried give the same outputs, so a mix-up would not show. Load real inputs."
    tensors = {**batch, **together}
    engines = (stage for stage in program.stages if stage.network)
    return next((doubt for stage in engines for doubt in doubts_from_owners(stage, stage.feeds(tensors))), None)


def _all_given(program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return what every stage gives, since a server splits each one's outputs by their rows."""
    given: dict[str, Array] = {}
    for stage in program.stages:
        given |= run_stage(stage, stage.feeds({**inputs, **given}))
    return given


def _elements_of_one(program: Program) -> int:
    """Return about how many elements are computed for one sample."""
    networks = (stage.network for stage in program.stages if stage.network)
    shapes = (y.type.shape for network in networks for call in network.calls for y in call.outputs)
    total = sum(dims.evaluate(dims.volume(shape), program.sizes.sample) or 0 for shape in shapes)
    samples = len(next(iter(program.sample.values())))
    return max(total // max(samples, 1), 1)


def _rows_of(batch: Mapping[str, Array], rows: list[int]) -> dict[str, Array]:
    return {name: array[rows] for name, array in batch.items()}


def _is_same(alone: Array, together: Array, tolerance: float) -> bool:
    if alone.shape != together.shape:
        return False
    if not is_numeric(alone):
        return np.array_equal(alone, together)
    return Difference().add(together, alone).relative_l2 <= tolerance
