"""What NVIDIA's parser makes of a model, in the form of one of our conversions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import onnx_ir as ir

from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.step import Port, Status, Step
from workbench.compile.readback.assembly import Assembly
from workbench.compile.readback.attribution import origins_of
from workbench.compile.readback.borrowing import calls_among, cut_out, steps_to_borrow
from workbench.model.schemas import declared_type
from workbench.model.structure import constant_tensor
from workbench.network.dtypes import Array
from workbench.network.graph import Call, Network, Value
from workbench.network.layers.control import nested_calls
from workbench.network.layers.opaque import Opaque
from workbench.support.errors import EngineError, WorkbenchError
from workbench.support.notes import Note
from workbench.targets.target import Target
from workbench.trt.client import builder_of
from workbench.trt.engine import Refusal
from workbench.trt.listing import Listing
from workbench.trt.parser import read_parsed, saved_for_parser


class ParsedConversion(Conversion):
    """This conversion is the one that NVIDIA's parser makes, all at once, with no importer or rewrite of ours."""

    def __init__(self, model: ir.Model, target: Target, samples: Mapping[str, Array]) -> None:
        super().__init__(model, target, samples=samples)
        graph = model.graph
        inputs = {value.name or "": declared for value in graph.inputs if (declared := declared_type(value))}
        self._borrowed: dict[int, Step] = {}
        """The steps that are our own, by their index, since the parser here only stands in and lacks their nodes."""
        copy = self.workspace.model
        # The parser is asked for a node's tensors by name, and would answer for a namesake inside a function.
        for function in copy.functions.values():
            for node in function.all_nodes():
                node.name = f"{function.name}::{node.name}"
        answer = self._parse(copy)
        if not isinstance(answer, Listing) and builder_of(target).library != target.library:
            steps = steps_to_borrow(Conversion(model, target, samples=samples))
            self._borrowed = {step.index: step for step in steps}
            if steps:
                copy = copy.clone()
                inputs |= cut_out(copy.graph, steps)
                answer = self._parse(copy)
        if not isinstance(answer, Listing):
            raise self._refused(answer)
        listing = answer
        self._assembly = Assembly(listing, inputs, origins_of(listing, graph), [node.name or "" for node in graph])
        self._parsed = self._assembly.network([value.name or "" for value in copy.graph.outputs])
        self.values = {name: self._assembly.values[theirs] for name, theirs in listing.onnx_values.items()}
        self.values |= {**self._parsed.outputs, **self._parsed.inputs}
        calls = defaultdict(list)
        for call in self.network.calls:
            calls[call.origin].append(call)
        self.steps = [self._step(index, node, calls[index]) for index, node in enumerate(graph)]

    @property
    def is_stale(self) -> bool:
        return False

    @cached_property
    def network(self) -> Network:
        graph = self.model.graph
        parsed = self._parsed
        own_inputs = {value.name for value in graph.inputs}
        borrowed = [call for step in self._borrowed.values() for call in calls_among(step, self.values)]
        return Network(
            {name: x for name, x in parsed.inputs.items() if name in own_inputs},
            sorted([*borrowed, *parsed.calls], key=lambda call: call.origin),
            {value.name or "": parsed.outputs[value.name or ""] for value in graph.outputs},
        )

    def _parse(self, copy: ir.Model) -> Listing | Refusal:
        outputs = {node.name or "": [value.name or "" for value in node.outputs] for node in copy.graph}
        with saved_for_parser(copy, self.target) as path:
            return read_parsed(self.target, path, outputs)

    def _refused(self, answer: Refusal) -> WorkbenchError:
        error = EngineError(
            f"NVIDIA's parser refuses the model, so it makes no network. {answer.cause}",
            hint="blockers() says why. Load the model that repair() gives, and ask again.",
            stage="parse",
        )
        names = [node.name or "" for node in self.model.graph]
        return error.located(self.location(names.index(answer.node))) if answer.node in names else error

    def _step(self, index: int, node: ir.Node, calls: Sequence[Call]) -> Step:
        every = list(nested_calls(calls))
        remarks = self._assembly.disagreements
        name = node.name or ""
        differing = [call for call in every if call in remarks]
        notes = [Note.warning("parser-type-differs", f"{call.layer}: {remarks[call]}", [name]) for call in differing]
        if index in self._borrowed:
            text = f"The parser that stands in for {self.target.title} lacks this node, so these layers are our own."
            notes.append(Note.info("not-parsed", text, [name]))
        if not calls:
            text = "NVIDIA's parser adds no layer: it keeps the result as weights, or passes the input on."
            notes.append(Note.info("no-layer", text, [name]))
        is_plugin = any(isinstance(call.layer, Opaque) and "PLUGIN" in call.layer.kind for call in every)
        is_plugin = is_plugin or any(call.layer.is_plugin for call in every)
        inputs = tuple(map(self._port, node.inputs))
        outputs = tuple(self._port(v) for v in node.outputs if v.name)
        status: Status = "plugin" if is_plugin else "native"
        return Step(name, node.op_type, index, status, inputs, outputs, tuple(calls), tuple(notes))

    def _port(self, value: ir.Value | None) -> Port:
        if value is None:
            return Port("", None)
        name = value.name or ""
        if name not in self.values and (stored := constant_tensor(value)) is not None:
            self.values[name] = Value.constant(stored.numpy())
        return Port(name, self.values.get(name))
