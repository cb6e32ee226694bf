"""The CPU interpreter: runs a program's own layers with NumPy. onnxruntime runs the stages for the host."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx_ir as ir

from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.model.reference import run_reference
from workbench.network import dims
from workbench.network.allowance import PastLimit, allowance_for, bytes_of, require_room
from workbench.network.dtypes import Array, rounded
from workbench.network.evaluation import Executor, LayerFailed, array_of, evaluate
from workbench.network.graph import Call, Network, Value, needed_calls
from workbench.support.errors import BadInput, Location, Unsupported
from workbench.support.recent_runs import run_once

Locate = Callable[[int], Location]
"""A function from a call's origin to its node."""


def bind_inputs(network: Network, inputs: Mapping[str, Array], locate: Locate) -> dict[Value, Array]:
    _check_memory(network, inputs, locate)
    return {value: rounded(inputs[name], value.type.dtype) for name, value in network.inputs.items()}


@contextmanager
def located_failures(locate: Locate) -> Iterator[None]:
    try:
        yield
    except LayerFailed as failure:
        if isinstance(failure.cause, PastLimit):
            raise failure.cause.located(locate(failure.call.origin)) from None
        cause = "There is not enough memory to run it." if isinstance(failure.cause, MemoryError) else str(failure)
        error = BadInput(cause, hint="Check the values and the shapes of the model's inputs.", stage="run")
        raise error.located(locate(failure.call.origin)) from None


def _check_memory(network: Network, inputs: Mapping[str, Array], locate: Locate) -> None:
    """Refuse at once a tensor that could only end with the system killing the process."""
    sizes = {
        str(size): length
        for name, value in network.inputs.items()
        for size, length in zip(value.type.shape, np.shape(inputs[name]), strict=True)
    }
    with allowance_for(network.weight_bytes + bytes_of(inputs.values())):
        for x, origin in network.kinds_of_tensors:
            try:
                require_room((dims.evaluate(size, sizes) or 0 for size in x.shape), x.dtype.itemsize)
            except PastLimit as error:
                raise error.located(locate(origin)) from None


def stage_feeds(
    program: Program, inputs: Mapping[str, Array], *, or_zeros: bool = False
) -> Iterator[tuple[Stage, dict[str, Array]]]:
    """Yield each stage with its inputs. The last one is not run.

    With `or_zeros`, one that can't be run, as a plugin on the host can't, hands on zeros of the sample's sizes.
    """
    values = program.ports.entering(inputs)
    for stage in program.stages:
        feeds = stage.feeds(values)
        yield stage, feeds
        if stage is program.stages[-1]:
            return
        try:
            values |= run_stage(stage, feeds)
        except BadInput as refusal:
            if not or_zeros or isinstance(refusal, PastLimit):
                raise
            values |= _zeros_from(stage, program)


def _zeros_from(stage: Stage, program: Program) -> dict[str, Array]:
    zeros = {}
    for name in (y.name or "" for y in stage.model.graph.outputs):
        if name not in program.values:
            raise Unsupported(f"Nothing is known of '{name}'.")
        known = program.values[name].type
        sizes = (dims.evaluate(size, program.sizes.sample) for size in known.shape)
        zeros[name] = np.zeros([1 if size is None else size for size in sizes], known.dtype)
    return zeros


def run_stage(stage: Stage, feeds: Mapping[str, Array]) -> dict[str, Array]:
    return run_once(weakref.ref(stage), feeds, lambda: _run_stage(stage, feeds))


def _run_stage(stage: Stage, feeds: Mapping[str, Array]) -> dict[str, Array]:
    if stage.network is None:
        return run_reference(stage.model, feeds)
    bound = bind_inputs(stage.network, feeds, stage.location)
    with located_failures(stage.location):
        return stage.routine({name: bound[value] for name, value in stage.network.inputs.items()})


def run_layers(stage: Stage, feeds: Mapping[str, Array], arrays: dict[Value, Array]) -> Iterator[Call]:
    """Run each call that an output needs, and yield it while its inputs and outputs are in `arrays`."""
    if stage.network is None:
        return
    network = stage.network.pruned()
    arrays |= bind_inputs(network, feeds, stage.location)
    with located_failures(stage.location):
        yield from evaluate(network.calls, arrays, set(network.outputs.values()))


def run_node(program: Program, node: ir.Node, operands: Mapping[str, Array]) -> dict[str, Array] | None:
    """Run the layers of one of the user's nodes on `operands`. Returns None if no stage has them by themselves."""
    for stage in program.stages:
        results = {y.name: stage.values[y.name] for y in node.outputs if y.name and y.name in stage.values}
        if results and node.name in map(stage.origin, range(len(stage.origins))):
            return _run_between(stage, operands, results)
    return None


def _run_between(stage: Stage, operands: Mapping[str, Array], results: Mapping[str, Value]) -> dict[str, Array] | None:
    assert stage.network is not None
    given = ((stage.values[name], array) for name, array in operands.items() if name in stage.values)
    arrays = {x: rounded(array, x.type.dtype) for x, array in given if x.weights is None}
    unknown = [call for call in stage.network.calls if call.outputs and arrays.keys().isdisjoint(call.outputs)]
    calls = needed_calls(unknown, results.values())
    read = {*results.values(), *(x for call in calls for x in call.inputs)}
    if read.intersection(stage.network.inputs.values()) - arrays.keys():
        return None
    with located_failures(stage.location):
        Executor(calls, set(results.values())).run(arrays)
    return {name: array_of(y, arrays) for name, y in results.items()}
