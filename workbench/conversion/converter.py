"""Converting one node: by its importer, by inlining its function, or by a rewrite."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

import workbench.rewrites.rules  # noqa: F401
from workbench.binding import plain_attributes
from workbench.conversion.interface import GIVES_OUTPUT, output_cast, retype_input, sample_of
from workbench.conversion.step import Port, Status, Step
from workbench.conversion.workspace import ORIGIN, Workspace
from workbench.errors import Cancelled, InternalError, InvalidModel, Location, Unsupported, WorkbenchError
from workbench.importers.plugins import importer_of_marked
from workbench.importers.registry import IMPORTERS, Node
from workbench.model.structure import outer_values
from workbench.network.dtypes import UINT8, Array, DType
from workbench.network.graph import Value
from workbench.network.inference import require_representable
from workbench.network.sources import DataSources, is_size_like
from workbench.network.target import Target
from workbench.network.types import TensorType
from workbench.ops import Tensor
from workbench.ops.builder import Builder, Note
from workbench.rewrites.blocks.carriers import CARRIERS
from workbench.rewrites.inlining import copy_bodies, inline_function, settle_bodies
from workbench.rewrites.passes import REMOVE_DEAD_NODE, SPLIT_AT_SIZE
from workbench.rewrites.registry import RULES, Change, Choices, Choosable, Rule
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.schemas import MICROSOFT, Schema, check_node, declared_type, find_schema, infer_outputs, onnx_dtype

MAX_REWRITE_DEPTH = 12


@dataclass
class _Outcome:
    """A step in the making."""

    outputs: Sequence[ir.Value | None]
    inner: list[Step] = field(default_factory=list)
    refusal: WorkbenchError | None = None
    change: Change | None = None
    caveats: list[str] = field(default_factory=list)


class _Blocked(WorkbenchError):
    """Nothing is known of an input, because an earlier node failed."""


@dataclass
class _Subgraph:
    converter: Converter
    label: str
    graph: ir.Graph

    def require_tensors(self) -> None:
        for value in outer_values(self.graph):
            self.converter._tensor(value)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return self.converter.convert_subgraph(self.graph, inputs, self.label)


class Converter:
    def __init__(self, workspace: Workspace, target: Target, choices: Choices) -> None:
        self.workspace, self.target, self.choices = workspace, target, choices
        self.builder = Builder(target)
        self.sources = DataSources()
        self.samples: Mapping[str, Array] = {}
        self.made: dict[tuple[str, Value], ir.Value] = {}
        self._names = [node.name for node in workspace.model.graph]
        self._open: list[_Outcome] = []
        self._within: list[str] = []
        self._rewriting: list[str] = []

    def convert(self, node: ir.Node) -> tuple[Step, Sequence[ir.Value | None]]:
        """The step of `node`, and the values that now stand for its outputs. A failure leaves no layer behind."""
        calls, outer_notes = self.builder.calls, self.builder.notes
        mark, notes = len(calls), list[Note]()
        inputs, names = list(node.inputs), [value.name or "" for value in node.outputs]
        outcome = _Outcome(node.outputs)
        self._open.append(outcome)
        self.builder.notes = notes
        try:
            self._settle(node, outcome)
        finally:
            self._open.pop()
            self.builder.notes = outer_notes
        status = self._status(outcome, mark)
        if status in ("unsupported", "invalid", "blocked"):
            del calls[mark:]
            outcome.inner = [_without_layers(step) for step in outcome.inner]
        elif len(calls) == mark and not outcome.inner and node.op_type != "Constant":
            notes.append(Note(self._why_no_layer(outcome.outputs)))
        step = Step(
            node.name or "",
            node.op_type,
            self.builder.origin,
            status,
            tuple(self._port(value.name if value else "", value) for value in inputs),
            tuple(self._port(name, value) for name, value in zip(names, outcome.outputs, strict=False) if name),
            tuple(calls[mark:]),
            tuple(notes),
            outcome.refusal.diagnostic if outcome.refusal else None,
            outcome.change,
            tuple(outcome.inner),
        )
        return step, outcome.outputs

    def convert_subgraph(self, graph: ir.Graph, inputs: Sequence[Tensor], label: str) -> list[Tensor]:
        if len(inputs) != len(graph.inputs):
            raise InvalidModel(f"The {label} must have {len(inputs)} inputs, but has {len(graph.inputs)}.")
        self.workspace.tensors.update(zip(graph.inputs, inputs, strict=True))
        with self._inside(label):
            self._open[-1].inner.extend([self.convert(node)[0] for node in list(graph)])
        return [self._tensor(value) for value in graph.outputs]

    def opset_of(self, node: ir.Node) -> int:
        return self.workspace.opset_of(node)

    def type_of(self, value: ir.Value) -> TensorType | None:
        return self.workspace.type_of(value)

    def tensor_behind(self, value: ir.Value) -> Value:
        return self._tensor(value).value

    def is_bridged(self, value: ir.Value) -> bool:
        return value in self.workspace.bridges

    def insert(self, node: ir.Node, *, before: ir.Node) -> Sequence[ir.Value]:
        step, outputs = self._insert(node, before)
        if not step.converted and step.diagnostic:
            raise Unsupported(f"The {node.op_type} that it needs is refused in turn. {step.diagnostic.cause}")
        return outputs

    def insert_bridge(self, node: ir.Node, result: TensorType | None, *, before: ir.Node) -> ir.Value:
        self.workspace.insert(node, before=before)
        (value,) = node.outputs
        self.workspace.bridges.add(value)
        if result is not None:
            self.workspace.tensors[value] = Tensor(Value(result))
        return value

    def sample_of(self, value: ir.Value) -> Array | None:
        return sample_of(self.workspace, self.builder.calls, value, self.samples)

    def retype_input(self, value: ir.Value, dtype: DType) -> None:
        declared = self.workspace.tensors[value].value
        if value.graph is not self.workspace.model.graph or any(declared in c.inputs for c in self.builder.calls):
            raise Unsupported(f"'{value.name}' must stay {declared.type.dtype.name} for the other nodes that read it.")
        self.sources.add_input(retype_input(self.workspace, value, dtype))

    def _insert(self, node: ir.Node, before: ir.Node) -> tuple[Step, list[ir.Value]]:
        self.workspace.insert(node, before=before)
        step, outputs = self.convert(node)
        self._open[-1].inner.append(step)
        padded = (*outputs, *[None] * len(node.outputs))
        return step, [new or old for old, new in zip(node.outputs, padded, strict=False)]

    def _settle(self, node: ir.Node, outcome: _Outcome) -> None:
        mark, bodies = len(self.builder.calls), copy_bodies(node)
        try:
            with _blamed_on("importer"):
                self._import(node, outcome)
        except Cancelled:
            raise
        except WorkbenchError as error:
            outcome.refusal = error.located(self._location(node, error.at))
        if failed := next((step for step in outcome.inner if step.status in ("unsupported", "invalid")), None):
            assert failed.diagnostic is not None
            outcome.refusal = (InvalidModel if failed.status == "invalid" else Unsupported)(failed.diagnostic)
        # Rewrites inside a body hold for the shapes that it was tried with, so a refused node gets its own back.
        settle_bodies(node, bodies, restore=outcome.refusal is not None and not outcome.change)
        if outcome.refusal is None or outcome.change or node.graph is None:
            return
        del self.builder.calls[mark:]
        if node in self.workspace.dead and self._allows(REMOVE_DEAD_NODE, node):
            outcome.change, outcome.inner = REMOVE_DEAD_NODE.at(node.name or ""), []
            self.workspace.lost.update(dict.fromkeys(node.outputs, node.name or ""))
        elif not self._mend(node, outcome, outcome.refusal):
            self._go_on_from_inferred_types(node, outcome)

    def _allows(self, rule: Choosable, node: ir.Node) -> bool:
        return self.choices.allow(rule, node.meta.get(ORIGIN) or node.name)

    def _import(self, node: ir.Node, outcome: _Outcome) -> None:
        opset = self.opset_of(node)
        entry = IMPORTERS.find(node.domain, node.op_type, opset) or importer_of_marked(node)
        function = self.workspace.model.functions.get(node.op_identifier())
        if function is not None and (entry is None or entry.is_ours):
            self._inline(function, node, outcome)
            return
        if entry is None:
            raise self._no_importer(node)
        inputs = [None if value is None else self._tensor(value) for value in node.inputs]
        if entry.is_ours and (schema := self._schema(node)):
            check_node(node, schema, [None if x is None else x.dtype for x in inputs])
        attributes = plain_attributes(node)
        for name, attribute in attributes.items():
            if isinstance(attribute, ir.Graph):
                attributes[name] = _Subgraph(self, f"{name} of '{node.name}'", attribute)
        if entry.call.takes("node"):
            attributes["node"] = Node(node, opset, self.target)
        mark = len(self.builder.calls)
        with self.builder.active():
            results = _as_list(entry.call(inputs, attributes))
        if node.graph is self.workspace.model.graph and (deciding := self.sources.follow(self.builder.calls[mark:])):
            self._meet_size_from_data(node, inputs, outcome, deciding)
        self._bind(node, results)

    def _meet_size_from_data(
        self, node: ir.Node, inputs: Sequence[Tensor | None], outcome: _Outcome, deciding: set[Value]
    ) -> None:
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
        if not all(is_size_like(x.value) for x in culprits.values()) or not self._allows(SPLIT_AT_SIZE, node):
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

    def _inline(self, function: ir.Function, node: ir.Node, outcome: _Outcome) -> None:
        self.builder.notes.append(Note(f"'{function.name}' is a function of the model, so its nodes are converted."))
        mark = len(self.workspace.inserted)
        with self._inside(f"function '{function.name}'"):
            results = inline_function(function, node, lambda inner: self._insert(inner, node)[1])
        self._replace(node, results, mark, outcome)
        self.builder.notes += [Note(caveat, is_warning=True) for caveat in outcome.caveats]

    def _replace(self, node: ir.Node, results: Sequence[ir.Value | None], mark: int, outcome: _Outcome) -> None:
        results, bridged = list(results), dict[ir.Value, ir.Value]()
        for position, old in enumerate(node.outputs):
            new = results[position] if position < len(results) else None
            if new is None and (old.uses() or old.is_graph_output()):
                raise Unsupported(f"It gives nothing for output {position} ('{old.name}').")
            if new is not None and old.is_graph_output():
                # A graph's output needs a name and a node of its own, and a constant one a type that TensorRT has.
                is_own = new.producer() in self.workspace.inserted[mark:] and new not in results[:position]
                is_foreign = (known := self.type_of(new)) and known.is_known and known.dtype in CARRIERS
                if not self.is_bridged(new) and (is_foreign or not is_own):
                    copy = (
                        ir.node("Cast", [new], {"to": int(onnx_dtype(known.dtype))}) if known and is_foreign else None
                    )
                    results[position] = new = self._insert(copy or ir.node("Identity", [new]), node)[1][0]
                if self.is_bridged(new):
                    results[position], bridged[old] = self._give_bridged(old, new, node, outcome), new
        for old, new in bridged.items():
            for reader, position in tuple(old.uses()):
                reader.replace_input_with(position, new)
        self.workspace.replace(node, results, self.workspace.inserted[mark:])
        outcome.outputs = results

    def _give_bridged(self, output: ir.Value, bridged: ir.Value, node: ir.Node, outcome: _Outcome) -> ir.Value:
        bridge, declared = bridged.producer(), self.type_of(bridged)
        if not (bridge and declared and bridge.op_type == "Cast" and node.graph is self.workspace.model.graph):
            raise Unsupported(f"The output '{output.name}' can't be given in a form that TensorRT has.")
        cast, caveat = output_cast(bridge, output, declared.dtype)
        outcome.caveats += filter(None, [caveat])
        return self.insert(cast, before=node)[0]

    def _mend(self, node: ir.Node, outcome: _Outcome, refusal: WorkbenchError) -> bool:
        if isinstance(refusal, InternalError) or len(self._rewriting) >= MAX_REWRITE_DEPTH:
            return False
        failed_inner, hints, offer, fix = outcome.inner, [refusal.diagnostic.hint], "", refusal.diagnostic.fix
        for rule in RULES.candidates(node.domain, node.op_type):
            wanted = self._allows(rule, node)
            outcome.inner = []
            try:
                if not self._try(rule, node, outcome, keep=wanted):
                    continue
                if wanted:
                    return True
                offer = offer or rule.name
                hints.append(f"The rewrite '{rule.name}' is on offer. {rule.summary}")
            except Cancelled:
                raise
            except WorkbenchError as error:
                if rule.is_ours and isinstance(error, InternalError) and isinstance(refusal, InvalidModel):
                    continue  # Our rules may assume a valid node.
                hints += [f"The rewrite '{rule.name}' can't help. {error.diagnostic.cause}", error.diagnostic.hint]
                fix = "" if fix == rule.name else fix
        outcome.inner = failed_inner
        hint = " ".join(filter(None, dict.fromkeys(hints)))
        outcome.refusal = type(refusal)(replace(refusal.diagnostic, hint=hint, fix=offer or fix))
        return False

    def _try(self, rule: Rule, node: ir.Node, outcome: _Outcome, *, keep: bool) -> bool:
        """Whether `rule` mends `node`. Unless it does, and is to be kept, it leaves no trace."""
        if rule.ops and any(value in self.workspace.lost for value in node.inputs):
            return False
        assert outcome.refusal is not None
        op = Rewriter(self, node, outcome.refusal)
        node_mark, call_mark = len(self.workspace.inserted), len(self.builder.calls)
        self._rewriting.append(rule.name)
        try:
            with _blamed_on(f"rewrite '{rule.name}'"):
                results = rule.call([op, *op.inputs], op.attributes) if rule.ops else rule.call([op], {})
                if results is not None and keep:
                    values = [x.value if isinstance(x, Ref) else x for x in _as_list(results)]
                    self._replace(node, values, node_mark, outcome)
                    for edit in op.deferred:
                        edit()
                    caveat = " ".join(dict.fromkeys((*op.caveats, *outcome.caveats)))
                    outcome.change = Change(rule.name, node.name or "", rule.summary, caveat)
            return results is not None
        finally:
            self._rewriting.pop()
            if outcome.change is None:
                self.workspace.withdraw(node_mark)
                del self.builder.calls[call_mark:]

    def _go_on_from_inferred_types(self, node: ir.Node, outcome: _Outcome) -> None:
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

    def _tensor(self, value: ir.Value) -> Tensor:
        if value in self.workspace.lost:
            culprit = self.workspace.lost[value]
            raise _Blocked(f"It needs '{value.name}', which is unknown because '{culprit}' failed.")
        tensor = self.workspace.tensor_of(value)
        if tensor is None:
            raise Unsupported(
                f"'{value.name}' is a sequence, an optional or a tensor of unknown rank, and TensorRT has none.",
                hint="Use tensors with a fixed number of dimensions.",
            )
        if self.is_bridged(value):
            raise Unsupported(f"'{value.name}' is {tensor.value.type}, which can't exist here in TensorRT.", at=tensor)
        return tensor

    def _no_importer(self, node: ir.Node) -> WorkbenchError:
        opset = self.opset_of(node)
        if not node.domain and self._schema(node) is None and find_schema("", node.op_type, 1000):
            return InvalidModel(f"ONNX has no {node.op_type} at opset {opset}: it came later.")
        name = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        return Unsupported(
            f"{name} is onnxruntime's own operator, and TensorRT has no layer for it."
            if node.domain == MICROSOFT
            else f"TensorRT has no layer for {name} (opset {opset}), and NVIDIA's parser no importer.",
            hint="Register an importer, a rewrite or a plugin for it, or export the model without it.",
        )

    def _status(self, outcome: _Outcome, mark: int) -> Status:
        if outcome.refusal and not outcome.change:
            if isinstance(outcome.refusal, _Blocked):
                return "blocked"
            return "invalid" if isinstance(outcome.refusal, InvalidModel) else "unsupported"
        inner = {step.status for step in outcome.inner}
        if "blocked" in inner:
            return "blocked"
        if "plugin" in inner or any(call.layer.is_plugin for call in self.builder.calls[mark:]):
            return "plugin"
        return "rewritten" if outcome.change or "rewritten" in inner else "native"

    def _why_no_layer(self, outputs: Sequence[ir.Value | None]) -> str:
        results = [self.workspace.tensors.get(value) for value in outputs if value is not None]
        if all(x is None or x.is_constant for x in results):
            return "The result is known before the model runs, so it is folded into a constant."
        return "The result is the input as it is, so no layer is needed."

    def _port(self, name: str | None, value: ir.Value | None) -> Port:
        tensor = None if value is None else self.workspace.tensors.get(value)
        return Port(name or "", None if tensor is None else tensor.value)

    def _schema(self, node: ir.Node) -> Schema | None:
        return find_schema(node.domain, node.op_type, self.opset_of(node))

    def _location(self, node: ir.Node, at: Tensor | None = None) -> Location:
        culprit = None
        for position, value in enumerate(node.inputs):
            if at is not None and value is not None and self.workspace.tensors.get(value) is at:
                culprit = f"input {position} '{value.name}'"
        return Location(node.name or "", node.op_type, self.opset_of(node), culprit, tuple(self._within))

    @contextmanager
    def _inside(self, label: str) -> Iterator[None]:
        self._within.append(label)
        try:
            yield
        finally:
            self._within.pop()


@contextmanager
def _blamed_on(role: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InternalError(
            f"The {role} raised {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno}).",
            hint=f"This is a bug in the {role}, not a limit of TensorRT.",
        ) from error


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _leaves(value: ir.Value) -> bool:
    """Whether `value` is an output of its graph, or about to be."""
    return value.is_graph_output() or bool((producer := value.producer()) and producer.meta.get(GIVES_OUTPUT))


def _is_representable(x: TensorType) -> bool:
    try:
        require_representable(x)
    except Unsupported:
        return False
    return True


def _without_layers(step: Step) -> Step:
    return replace(step, calls=(), inner=tuple(map(_without_layers, step.inner)))
