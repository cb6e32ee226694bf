"""The tensors of a model's main graph: finding them by name, their types, and their values for the sample."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import onnx_ir as ir

from workbench.compile.conversion.conversion import Conversion
from workbench.compile.setup import Setup
from workbench.devices.interpreter import bind_inputs, located_failures
from workbench.model.parts import extract, remove_unused
from workbench.model.reference import run_reference
from workbench.model.schemas import declared_type, input_type
from workbench.model.structure import RANDOM_OPS, every_node, nodes_inside, values_read
from workbench.network.dtypes import Array
from workbench.network.routine import Routine
from workbench.network.types import TensorType
from workbench.support.errors import BadInput, Unavailable, Unsupported
from workbench.support.wording import listed
from workbench.targets.target import Target

CANT_RUN = (BadInput, Unsupported, Unavailable)
_KEEP_TYPE = (
    *("Abs", "Clip", "Dropout", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax"),
    *("Neg", "Not", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt", "Tanh"),
)


class ModelTensors:
    """The tensors of one setup's model."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.model = setup.loaded.model.ir
        self.by_name = tensors_of(self.model.graph)
        self.nodes = {node.name or "": node for node in self.model.graph}

    def named(self, name: str) -> ir.Value:
        if name not in self.by_name:
            raise self._unknown(name)
        return self.by_name[name]

    def node_named(self, name: str) -> ir.Node:
        """Return the node of that name, or else the one that gives the tensor of that name."""
        node = self.nodes[name] if name in self.nodes else self.named(name).producer()
        if node is None:
            raise BadInput(f"'{name}' is an input or a weight, and no node.", hint="support() lists the nodes.")
        return node

    @cached_property
    def varying(self) -> set[ir.Value]:
        """The tensors that are not the same at every run. The others are weights, or are computed from those alone."""
        graph = self.model.graph
        fed = (x for x in graph.inputs if not x.is_initializer())
        drawn = (y for node in graph if node.op_type in RANDOM_OPS for y in node.outputs)
        return computed_from(graph, [*fed, *drawn])

    def _unknown(self, name: str) -> BadInput:
        if name in self.nodes:
            outputs = listed(y.name for y in self.nodes[name].outputs)
            return BadInput(f"'{name}' is a node, and no tensor.", hint=f"It gives {outputs}.")
        for holder in self.model.graph:
            if any(name in (node.name, *(y.name for y in node.outputs)) for node in nodes_inside(holder)):
                cause = f"'{name}' lies inside the {holder.op_type} '{holder.name}', and only the main graph is edited."
                return BadInput(cause, hint="Name that node, or one of its inputs or outputs.")
        near = difflib.get_close_matches(str(name), [*self.by_name, *self.nodes], n=3)
        hint = f"The nearest names are {listed(near)}." if near else "support() lists the nodes."
        return BadInput(f"The model has no tensor or node '{name}'.", hint=hint)

    def type_of(self, value: ir.Value) -> TensorType | None:
        """Return a type with its symbolic sizes, as the conversion finds it, or else as the model declares it."""
        if value.is_graph_input():
            return input_type(value)
        return self._converted_types.get(value.name or "") or _declared_around(value)

    def values_of(self, wanted: Sequence[ir.Value]) -> dict[str, Array]:
        """Return the values for the sample, of those tensors that something here can compute."""
        loaded = self._setup.loaded
        with suppress(*CANT_RUN):
            found = run_anyhow(part_of(self.model, wanted), loaded.inputs.arrays, loaded.target)
            return {name: array for name, array in found.items() if isinstance(array, np.ndarray)}
        if len(wanted) == 1:
            return {}
        middle = len(wanted) // 2
        return self.values_of(wanted[:middle]) | self.values_of(wanted[middle:])

    @cached_property
    def _converted_types(self) -> dict[str, TensorType]:
        ports = (port for step in self._setup.conversion.finish() for port in step.outputs)
        return {port.name: port.value.type for port in ports if port.value is not None}


def tensors_of(graph: ir.Graph) -> dict[str, ir.Value]:
    values = (*graph.inputs, *graph.initializers.values(), *(y for node in graph for y in node.outputs))
    return {value.name: value for value in values if value.name}


def _declared_around(value: ir.Value) -> TensorType | None:
    """Return the declared type of a value, or of a later one that must have the same."""
    pending = [value]
    for each in pending:
        if declared := declared_type(each):
            return declared
        readers = (node for node, position in each.uses() if position == 0 and not node.domain)
        pending += [node.outputs[0] for node in readers if node.op_type in _KEEP_TYPE]
    return None


def part_of(model: ir.Model, outputs: Sequence[ir.Value], given: Sequence[ir.Value] = ()) -> ir.Model:
    """Return the model of the nodes between the `given` tensors, or the model's inputs, and the `outputs`."""
    part = extract(model, outputs, set(given).__contains__).model
    remove_unused(part)
    return part


def computed_from(graph: ir.Graph, starts: Iterable[ir.Value]) -> set[ir.Value]:
    """Return those tensors, and all that depend on them."""
    reached = set(starts)
    for node in graph:
        if not reached.isdisjoint(values_read(node)):
            reached.update(node.outputs)
    return reached


def put_inputs_first(graph: ir.Graph, names: Sequence[str | None]) -> None:
    in_order = sorted(graph.inputs, key=lambda x: names.index(x.name) if x.name in names else len(names))
    graph.inputs.clear()
    graph.inputs.extend(in_order)


def run_anyhow(model: ir.Model, inputs: Mapping[str, Array], target: Target) -> dict[str, Array]:
    """Run a model in onnxruntime. If that lacks an operator, such as a plugin, the converted network runs."""
    try:
        return run_reference(model, inputs)
    except BadInput as refusal:
        try:
            return run_converted(model, inputs, target)
        except CANT_RUN:
            raise refusal from None


def run_converted(model: ir.Model, inputs: Mapping[str, Array], target: Target) -> dict[str, Array]:
    """Convert a model for `target`, and run its layers on the CPU. Raises its blockers."""
    conversion = Conversion(model, target, samples=inputs)
    network = conversion.network
    arrays = bind_inputs(network, inputs, conversion.location)
    with located_failures(conversion.location):
        return Routine(network)({name: arrays[value] for name, value in network.inputs.items()})


class NewNodes:
    """A maker of nodes whose names share a prefix, and clash with none of a graph's."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        self.nodes: list[ir.Node] = []
        self._graph = graph
        self._prefix = prefix
        nodes = every_node(graph)
        inner = (y.name for node in nodes for y in node.outputs)
        self._taken = {*tensors_of(graph), *inner, *(node.name for node in nodes)}

    def name(self, wanted: str) -> str:
        """Return `wanted`, with a number if it is taken."""
        name = wanted
        number = 0
        while name in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add(name)
        return name

    def add(self, op: str, *inputs: ir.Value | Array, **attributes: int | list[int]) -> ir.Value:
        """Make a node of one output. An array becomes a constant."""
        name = self.name(f"{self._prefix}/{op}")
        operands = [x if isinstance(x, ir.Value) else self._constant(x, f"{name}_constant") for x in inputs]
        node = ir.node(op, operands, attributes, name=name)
        node.outputs[0].name = self.name(f"{name}_output")
        self.nodes.append(node)
        return node.outputs[0]

    def _constant(self, array: Array, wanted: str) -> ir.Value:
        name = self.name(wanted)
        tensor = ir.tensor(array, name=name)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)
        self._graph.register_initializer(value)
        return value
