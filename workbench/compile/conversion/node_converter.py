"""Converting one node by its importer, and going on where that fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.compile.conversion.bodies import kept_inside, nodes_never_run
from workbench.compile.conversion.extensions import near_miss
from workbench.compile.conversion.input_roles import of_merged_steps
from workbench.compile.conversion.interface import GIVES_OUTPUT
from workbench.compile.conversion.node_rewriter import NodeRewriter
from workbench.compile.conversion.outcome import Outcome, as_list, blamed_on
from workbench.compile.conversion.step import CONVERTED, Port, Status, Step
from workbench.compile.conversion.workspace import Workspace
from workbench.data.decoding import StepFlag
from workbench.data.ranges.size_range import SizeRange
from workbench.faults.finding import faults_of
from workbench.faults.spot import Scene
from workbench.importers.binding import mistake, plain_attributes
from workbench.importers.plugins import importer_of_marked
from workbench.importers.registry import IMPORTERS, Node
from workbench.importers.releases.gaps import Reading, require_release_reads
from workbench.model.external import all_tensors
from workbench.model.schemas import MICROSOFT, Schema, check_node, declared_type, find_schema, infer_outputs
from workbench.model.structure import outer_values, subgraphs
from workbench.network import dims
from workbench.network.conditions import Condition
from workbench.network.dtypes import UINT8, Array
from workbench.network.graph import Call, Value
from workbench.network.guards import for_any_data
from workbench.network.inference import require_representable
from workbench.network.sources import DataSources, is_size_like
from workbench.network.types import TensorType, show
from workbench.ops import Tensor
from workbench.ops.builder import Builder, Mark
from workbench.rewrites.editing import INNER_NODE, origin_of, user_node_of
from workbench.rewrites.inlining import copy_bodies, settle_bodies
from workbench.rewrites.registry import REMOVE_DEAD_NODE, SPLIT_AT_SIZE, Choices
from workbench.rewrites.rules.frozen import FREE_FROZEN_SIZE, export_beside_minus_one
from workbench.support.errors import Cancelled, InvalidModel, Location, Unsupported, WorkbenchError
from workbench.support.notes import Note
from workbench.targets.features import SCATTER_OF_SIZES
from workbench.targets.limits import require_volumes_fit
from workbench.targets.target import Target

# In all, a conversion folds this many elements, and so many more for each that the file stores.
_LEAST_FOLDED = 2**25
_FOLDED_PER_STORED = 64
_WITH_BODIES = ("If", "Loop", "Scan")


class _Blocked(WorkbenchError):
    """An input is unknown, because an earlier node failed."""


@dataclass
class _Subgraph:
    converter: Converter
    label: str
    graph: ir.Graph

    def require_tensors(self) -> None:
        for value in outer_values(self.graph):
            self.converter.tensor(value)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return self.converter.convert_subgraph(self.graph, inputs, self.label)


class Converter:
    def __init__(
        self,
        workspace: Workspace,
        target: Target,
        choices: Choices,
        samples: Mapping[str, Array],
        sizes: SizeRange,
        when: Mapping[str, bool],
        is_frozen: Callable[[str], bool],
    ) -> None:
        """`is_frozen` says, by its name, whether a Reshape that runs at any size and looks frozen is to be freed."""
        self._is_frozen = is_frozen
        self.workspace = workspace
        self.target = target
        self.range = sizes
        self._samples = samples
        stored = sum(tensor.size for tensor in all_tensors(workspace.model))
        self.builder = Builder(target, ranges=sizes.given, folding_room=_LEAST_FOLDED + _FOLDED_PER_STORED * stored)
        self.sources = DataSources(scatters_sizes=target.has(SCATTER_OF_SIZES))
        self._rewriter = NodeRewriter(self, choices, samples, when)
        self.opset_limit = self._rewriter.opset_limit
        self._names = [node.name for node in workspace.model.graph]
        self._faults = faults_of(target)
        self._open: list[Outcome] = []
        self._within: list[str] = []
        self._size_names = dims.SizeNames()

    def convert(self, node: ir.Node) -> tuple[Step, Sequence[ir.Value | None]]:
        """Return the step of `node`, and the values that now stand for its outputs. A failure leaves no layer."""
        builder = self.builder
        outer_notes = builder.notes
        mark = builder.mark()
        notes = list[Note]()
        inputs = list(node.inputs)
        names = [value.name or "" for value in node.outputs]
        bodies = tuple(subgraphs(node)) if node.op_type in _WITH_BODIES else ()
        outer_ports = tuple(self._input_port(value) for graph in bodies for value in outer_values(graph))
        never_run = nodes_never_run(node, self._input_port(inputs[0])) if bodies and inputs else ()
        outcome = Outcome(node.outputs)
        self._open.append(outcome)
        builder.notes = notes
        token = dims.size_source.set(dims.SizeSource(user_node_of(node), self._size_names))
        try:
            self._settle(node, outcome, mark)
        finally:
            dims.size_source.reset(token)
            self._open.pop()
            builder.notes = outer_notes
        status = self._status(outcome, mark.calls)
        if status not in CONVERTED:
            builder.roll_back(mark)
        calls = tuple(builder.calls[mark.calls :])
        input_ports = tuple(map(self._input_port, inputs))
        ports = tuple(self._port(name, value) for name, value in zip(names, outcome.outputs, strict=False) if name)
        reasons = builder.reasons[mark.reasons :]
        del builder.reasons[mark.reasons :]
        if outcome.inner:
            has_failed = status not in CONVERTED
            outcome.inner = kept_inside(outcome.inner, calls, node.name or "", never_run, has_failed=has_failed)
        step = Step(
            node.name or "",
            node.op_type,
            builder.origin,
            status,
            input_ports,
            ports,
            calls,
            tuple(notes),
            outcome.refusal.diagnostic if outcome.refusal else None,
            outcome.change,
            tuple(outcome.inner),
            tuple(builder.conditions[mark.conditions :]),
            node.meta.get(INNER_NODE, ""),
            outer_ports,
            tuple(reasons),
            is_imported=status in CONVERTED and not (outcome.inner or outcome.change),
        )
        return step, outcome.outputs

    def convert_inner(self, node: ir.Node) -> tuple[Step, Sequence[ir.Value | None]]:
        """Convert a node as a part of the one that is under way."""
        step, outputs = self.convert(node)
        self._open[-1].inner.append(step)
        return step, outputs

    def convert_subgraph(self, graph: ir.Graph, inputs: Sequence[Tensor], label: str) -> list[Tensor]:
        if len(inputs) != len(graph.inputs):
            raise InvalidModel(f"The {label} must have {len(inputs)} inputs, but has {len(graph.inputs)}.")
        self.workspace.tensors.update(zip(graph.inputs, inputs, strict=True))
        with self._inside(label):
            self._open[-1].inner.extend([self.convert(node)[0] for node in list(graph)])
        return [self.tensor(value) for value in graph.outputs]

    def _settle(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        """Import the node, and rewrite or remove it if it is refused."""
        self._try_import(node, outcome)
        rewriter = self._rewriter
        for meet in (
            self._meet_range,
            rewriter.rewrite_as_asked,
            self._meet_faults,
            rewriter.avoid_overflow,
            rewriter.fit_opset,
        ):
            if outcome.refusal is None and node.graph is not None:
                meet(node, outcome, mark)
        if outcome.refusal is None or outcome.change or node.graph is None:
            return
        self.builder.roll_back(mark)
        if node in self.workspace.dead and self._rewriter.allows(REMOVE_DEAD_NODE, node):
            outcome.change = REMOVE_DEAD_NODE.at(node.name or "")
            outcome.inner = []
            self.workspace.lost.update(dict.fromkeys(node.outputs, node.name or ""))
        elif not self._rewriter.rewrite_refused(node, outcome, outcome.refusal):
            self._go_on_from_inferred_types(node, outcome)

    def _try_import(self, node: ir.Node, outcome: Outcome) -> None:
        """Import the node, and record in `outcome` why it, or a node in its body, is refused."""
        bodies = copy_bodies(node)
        try:
            blamed_on("importer", self._import, node, outcome)
        except Cancelled:
            raise
        except WorkbenchError as error:
            outcome.refusal = error.traced().located(self._location(node, error.at))
        failed = next((step for step in outcome.inner if step.status in ("unsupported", "invalid")), None)
        if failed:
            assert failed.diagnostic is not None
            kind = InvalidModel if failed.status == "invalid" else Unsupported
            outcome.refusal = kind(failed.diagnostic)
        # Rewrites inside a body hold for the shapes that it was tried with, so a refused node gets its own back.
        settle_bodies(node, bodies, restore=outcome.refusal is not None and not outcome.change)

    def _meet_range(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        """A node that can't run at an end of the range stays as it is, unless a frozen size can be freed."""
        if node in self.workspace.dead:
            del self.builder.conditions[mark.conditions :]
        conditions = self.builder.conditions[mark.conditions :]
        if node.graph is not self.workspace.model.graph or not (conditions or node.op_type == "Reshape"):
            return
        if any(condition.guards for condition in conditions):
            conditions = self._of_branches_that_run(conditions)
            self.builder.conditions[mark.conditions :] = conditions
        if conditions:
            self.range.follow(conditions)
            self.builder.ranges = self.range.given
        if fault := self.range.fault(conditions) or self._frozen_beside_minus_one(node):
            refusal = Unsupported(fault, fix=FREE_FROZEN_SIZE).located(self._location(node))
            self._rewriter.free_frozen_size(node, outcome, refusal, mark)

    def _meet_faults(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        if node.op_type not in self._faults or outcome.change or node in self.workspace.dead:
            return
        scene = Scene(self.workspace.type_of, self.range.tops, {node.outputs[0]: self._replaced_by(node)})
        self._rewriter.avoid_faults(node, outcome, mark, scene)

    def _replaced_by(self, node: ir.Node) -> ir.Value:
        """Return the result of the node of its kind, plugin or function that a new `node` stands for, or its own."""
        own = node.outputs[0]
        if own.uses() or own.is_graph_output():
            return own
        under_way = (value for each in self._open for value in each.outputs[:1] if value is not None)
        makers = ((value, value.producer()) for value in under_way)
        return next((value for value, x in makers if x and (x.op_type == node.op_type or x.domain)), own)

    def _frozen_beside_minus_one(self, node: ir.Node) -> str | None:
        """Return what is wrong with a frozen Reshape that runs all the same, and so would get a later node blamed."""
        if node.op_type != "Reshape" or len(node.inputs) != 2 or node in self.workspace.dead:
            return None
        if self._rewriter.rules_at_work:
            return None
        x, target = (self.workspace.type_of(value) if value else None for value in node.inputs)
        if x is None or target is None or not export_beside_minus_one(x, target, self.range):
            return None
        if not self._is_frozen(origin_of(node)):
            return None
        return (
            f"It reshapes {show(x.shape)} to {show(target.entries())}, where a number stands for a size that varies. "
            "At other sizes the -1 takes up the difference, and the elements go to the wrong places."
        )

    def _of_branches_that_run(self, conditions: list[Condition]) -> list[Condition]:
        graph = self.workspace.model.graph
        flag = StepFlag.of(graph)
        if flag is not None:
            port = next(x for x in graph.inputs if x.name == flag.name)
            (symbol,) = map(str, self.workspace.tensors[port].value.type.entries())
            conditions = of_merged_steps(conditions, flag, symbol, graph, self._samples)
        return for_any_data(conditions, self.builder.positions.free_values)

    def _import(self, node: ir.Node, outcome: Outcome) -> None:
        if self._rewriter.take_branch(node, outcome):
            return
        opset = self.workspace.opset_of(node)
        entry = IMPORTERS.find(node.domain, node.op_type, opset) or importer_of_marked(node)
        function = self.workspace.model.functions.get(node.op_identifier())
        if function is not None and (entry is None or entry.is_ours):
            with self._inside(f"function '{function.name}'"):
                self._rewriter.inline(function, node, outcome)
            return
        if entry is None:
            raise self._no_importer(node)
        inputs = [None if value is None else self.tensor(value) for value in node.inputs]
        if entry.is_ours and (schema := self._schema(node)):
            check_node(node, schema, [None if x is None else x.dtype for x in inputs])
        attributes = self._attributes(node)
        context = Node(node, opset, self.target)
        with self.builder.active():
            if self.target.release or entry.is_ours:
                require_release_reads(Reading(context, inputs, attributes))
            if entry.call.takes("node"):
                attributes["node"] = context
            mark = len(self.builder.calls)
            results = as_list(entry.call(inputs, attributes))
        if not entry.is_ours and all(result is None for result in results):
            raise mistake(f"{entry.call.name} returned nothing.", "End it with `return` and the result.")
        require_volumes_fit(self.target, self.builder.calls[mark:], self.range.tops)
        if node.graph is self.workspace.model.graph:
            self._meet_size_from_data(node, inputs, outcome, self.builder.calls[mark:])
        self._bind(node, results)

    def _attributes(self, node: ir.Node) -> dict[str, Any]:
        """Return the attributes as an importer takes them, with a function for each subgraph."""
        attributes = plain_attributes(node)
        for name, attribute in node.attributes.data.items():
            if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                attributes[name] = _Subgraph(self, f"{name} of '{node.name}'", attribute.value)
        return attributes

    def _meet_size_from_data(
        self, node: ir.Node, inputs: Sequence[Tensor | None], outcome: Outcome, calls: Sequence[Call]
    ) -> None:
        """Mark the node for a split, or refuse it, if data decides the size of what its `calls` give."""
        deciding = self.sources.follow(calls)
        if not deciding:
            return
        culprits = {
            v: x for v, x in zip(node.inputs, inputs, strict=True) if v and x is not None and x.value in deciding
        }
        if not culprits or node in self.workspace.dead:
            return
        value, tensor = next(iter(culprits.items()))
        origin = self.sources.cause(tensor.value)
        source = "an input of the model" if origin is None else f"the result of '{self._names[origin]}'"
        refusal = Unsupported(
            f"The size of the result depends on the values of '{value.name}', which come from {source}. "
            "TensorRT works out sizes before an engine runs, from shapes and short integer inputs only.",
            at=tensor,
            hint="Make the size a constant or an integer input when exporting.",
        )
        if not all(is_size_like(x.value) for x in culprits.values()) or not self._rewriter.allows(SPLIT_AT_SIZE, node):
            raise refusal
        outcome.refusal = refusal.located(self._location(node, tensor))
        outcome.change = SPLIT_AT_SIZE.at(node.name or "")
        self.workspace.sizes_from_data[node] = [n for n, read in enumerate(node.inputs) if read in culprits]

    def _bind(self, node: ir.Node, results: Sequence[Any]) -> None:
        for position, value in enumerate(node.outputs):
            result = results[position] if position < len(results) else None
            if result is None and value.name:
                raise Unsupported(
                    f"The node asks for output {position} ('{value.name}'), which TensorRT does not compute.",
                    hint="Export the model without that output.",
                )
            if result is not None and not isinstance(result, Tensor):
                raise TypeError(f"it must return tensors, not {type(result).__name__}")
            if result is not None and value.is_graph_output():
                require_representable(result.value.type)
            if result is not None and result.dtype == UINT8 and node.op_type != "Constant" and not _leaves(value):
                raise Unsupported(
                    f"'{value.name}' is uint8, which TensorRT has only at the inputs and outputs of a model.",
                    hint="Cast a uint8 input to another type before anything else.",
                )
        self.workspace.tensors.update((v, x) for v, x in zip(node.outputs, results, strict=False) if x is not None)

    def _go_on_from_inferred_types(self, node: ir.Node, outcome: Outcome) -> None:
        """Give the outputs of a failed node types without layers, so that later nodes are judged on their own."""
        types: Sequence[TensorType | None] = [None] * len(node.outputs)
        known = [self.workspace.tensors.get(value) if value else None for value in node.inputs]
        schema = self._schema(node)
        if schema and not outcome.inner and all(x is not None for v, x in zip(node.inputs, known, strict=True) if v):
            try:
                types = infer_outputs(node, schema, [None if x is None else x.value.type for x in known])
            except InvalidModel as broken_rule:
                if not isinstance(outcome.refusal, InvalidModel):
                    outcome.refusal = broken_rule.located(self._location(node))
        culprit = next((self.workspace.lost[v] for v in node.inputs if v in self.workspace.lost), node.name or "")
        for value, inferred in zip(node.outputs, types, strict=True):
            found = inferred or declared_type(value)
            if found is not None and _is_representable(found):
                self.workspace.tensors[value] = Tensor(Value(found))
                self.sources.add_unknown(self.workspace.tensors[value].value, self.builder.origin)
            else:
                self.workspace.lost[value] = culprit

    def tensor(self, value: ir.Value) -> Tensor:
        if value in self.workspace.lost:
            culprit = self.workspace.lost[value]
            raise _Blocked(f"It needs '{value.name}', which is unknown because '{culprit}' failed.")
        tensor = self.workspace.tensor_of(value)
        if tensor is None:
            raise Unsupported(
                f"'{value.name}' is a sequence, an optional or a tensor of unknown rank, and TensorRT has none.",
                hint="Use tensors with a fixed number of dimensions.",
            )
        if self._rewriter.is_bridged(value):
            raise Unsupported(f"'{value.name}' is {tensor.value.type}, which can't exist here in TensorRT.", at=tensor)
        return tensor

    def _no_importer(self, node: ir.Node) -> WorkbenchError:
        opset = self.workspace.opset_of(node)
        if not node.domain and self._schema(node) is None and find_schema("", node.op_type, 1000):
            return InvalidModel(f"ONNX has no {node.op_type} at opset {opset}: it came later.")
        name = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        if node.domain == MICROSOFT:
            cause = f"{name} is onnxruntime's own operator, and TensorRT has no layer for it."
        else:
            cause = f"TensorRT has no layer for {name} (opset {opset}), and NVIDIA's parser no importer."
        hint = near_miss(node.domain, node.op_type, opset)
        if not hint:
            hint = "Register an importer, a rewrite or a plugin for it, or export the model without it."
        return Unsupported(cause, hint=hint)

    def _status(self, outcome: Outcome, mark: int) -> Status:
        if outcome.refusal and not outcome.change:
            if isinstance(outcome.refusal, _Blocked):
                return "blocked"
            return "invalid" if isinstance(outcome.refusal, InvalidModel) else "unsupported"
        inner = {step.status for step in outcome.inner}
        if "blocked" in inner:
            return "blocked"
        if "plugin" in inner or any(call.layer.is_plugin for call in self.builder.calls[mark:]):
            return "plugin"
        return "rewritten" if outcome.is_needed and (outcome.change or "rewritten" in inner) else "native"

    def _input_port(self, value: ir.Value | None) -> Port:
        if value is None:
            return Port("", None)
        try:
            tensor = self.workspace.tensor_of(value)  # A node may have failed before it read its initializers.
        except InvalidModel:
            tensor = None
        return Port(value.name or "", None if tensor is None else tensor.value)

    def _port(self, name: str | None, value: ir.Value | None) -> Port:
        tensor = None if value is None else self.workspace.tensors.get(value)
        return Port(name or "", None if tensor is None else tensor.value)

    def _schema(self, node: ir.Node) -> Schema | None:
        return find_schema(node.domain, node.op_type, self.workspace.opset_of(node))

    def _location(self, node: ir.Node, at: Tensor | None = None) -> Location:
        culprit = None
        for position, value in enumerate(node.inputs):
            if at is not None and value is not None and self.workspace.tensors.get(value) is at:
                culprit = f"input {position} '{value.name}'"
        return Location(node.name or "", node.op_type, self.workspace.opset_of(node), culprit, tuple(self._within))

    @contextmanager
    def _inside(self, label: str) -> Iterator[None]:
        self._within.append(label)
        try:
            yield
        finally:
            self._within.pop()


def _leaves(value: ir.Value) -> bool:
    """Return whether `value` is an output of its graph, or about to be."""
    producer = value.producer()
    return value.is_graph_output() or bool(producer and producer.meta.get(GIVES_OUTPUT))


def _is_representable(x: TensorType) -> bool:
    try:
        require_representable(x)
    except Unsupported:
        return False
    return True
