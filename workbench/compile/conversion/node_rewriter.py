"""Putting other nodes in the place of one: those of a rewrite, or of a function of the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

import onnx_ir as ir

import workbench.rewrites.rules  # noqa: F401
from workbench.compile.conversion.interface import output_cast, retype_input, sample_of
from workbench.compile.conversion.outcome import Outcome, as_list, blamed_on
from workbench.compile.conversion.step import Step
from workbench.compile.conversion.workspace import Workspace
from workbench.data.ranges.size_range import SizeRange
from workbench.faults.fault import Fault
from workbench.faults.finding import faults_of, matches_at
from workbench.faults.spot import Scene
from workbench.importers.reduction import NO_PEAK_SUBTRACTED, exponentiates_as_it_is
from workbench.importers.releases.functions import refusal_of_call
from workbench.model.schemas import find_schema
from workbench.model.structure import location_of
from workbench.network.dtypes import UINT8, Array, DType
from workbench.network.graph import Value
from workbench.network.sources import DataSources
from workbench.network.types import TensorType
from workbench.ops import Tensor
from workbench.ops.builder import Builder, Mark, Reason
from workbench.rewrites.blocks.widening import WIDER_TYPES, stored, widen
from workbench.rewrites.editing import origin_of
from workbench.rewrites.inlining import inline_function, inline_subgraph
from workbench.rewrites.opsets import OpsetLimit, holds_at
from workbench.rewrites.order import Phase, phase_of
from workbench.rewrites.registry import INLINE_FUNCTION, RULES, Change, Choices, GraphRewrite, Rule
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.rewrites.rules.frozen import FREE_FROZEN_SIZE
from workbench.rewrites.rules.misread import WRITE_OUT_LOG_SUM_EXP
from workbench.rewrites.spellings import asked_rules
from workbench.support.errors import Cancelled, InternalError, InvalidModel, Unsupported, WorkbenchError
from workbench.support.notes import Note
from workbench.targets.features import UINT8_CASTS_WITH_INTEGERS
from workbench.targets.target import Target

MAX_REWRITE_DEPTH = 12
_RETURNED_NONE = "Your rewrite '{}' returned None, which says that it doesn't apply here. Does it lack a `return`?"


class InnerConverter(Protocol):
    """The part of the converter that a `NodeRewriter` needs, to have the nodes that it inserts converted."""

    workspace: Workspace
    builder: Builder
    target: Target
    range: SizeRange
    sources: DataSources

    def tensor(self, value: ir.Value) -> Tensor: ...
    def convert_inner(self, node: ir.Node) -> tuple[Step, Sequence[ir.Value | None]]: ...


class NodeRewriter:
    """Tries rules on a node, and is the `RewriteSite` where they work. Each node that they make is converted."""

    def __init__(
        self, converter: InnerConverter, choices: Choices, samples: Mapping[str, Array], when: Mapping[str, bool]
    ) -> None:
        self._converter = converter
        self._when = when
        self._choices = choices
        self._samples = samples
        self.workspace = converter.workspace
        self.builder = converter.builder
        self.target = converter.target
        self.range = converter.range
        self.opset_limit = OpsetLimit(converter.workspace.model, self.target)
        self.made: dict[tuple[str, Value], ir.Value] = {}
        self.rules_at_work: list[str] = []

    def allows(self, rule: Rule | GraphRewrite, node: ir.Node) -> bool:
        return self._choices.allow(rule, origin_of(node))

    def rewrite_refused(self, node: ir.Node, outcome: Outcome, refusal: WorkbenchError) -> bool:
        """Apply the first allowed rule that helps, and return whether one did. If none did, the refusal says why."""
        if isinstance(refusal, InternalError) or len(self.rules_at_work) >= MAX_REWRITE_DEPTH:
            return False
        failed_inner = outcome.inner
        hints = [refusal.diagnostic.hint]
        offer = ""
        fix = refusal.diagnostic.fix
        if fix == FREE_FROZEN_SIZE:
            return False
        for rule in RULES.candidates(node.domain, node.op_type):
            wanted = self.allows(rule, node)
            outcome.inner = []
            try:
                if not self._try_rule(rule, node, outcome, keep=wanted):
                    if rule.ops and not rule.is_ours:
                        hints.append(_RETURNED_NONE.format(rule.name))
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
                if fix == rule.name:
                    fix = ""
        outcome.inner = failed_inner
        hint = " ".join(filter(None, dict.fromkeys(hints)))
        outcome.refusal = type(refusal)(replace(refusal.diagnostic, hint=hint, fix=offer or fix))
        return False

    def free_frozen_size(self, node: ir.Node, outcome: Outcome, refusal: WorkbenchError, mark: Mark) -> None:
        """Try to free a frozen size of a converted node, which stays as it is if the rule can't help.

        A node that the rule itself made is refused instead.
        """
        rule = RULES.named(FREE_FROZEN_SIZE)
        if self.rules_at_work[-1:] == [rule.name]:
            outcome.refusal = refusal
        if self.rules_at_work or outcome.change or outcome.inner or not self.allows(rule, node):
            return
        self._rewrite_converted([rule], node, outcome, refusal, mark)

    def rewrite_as_asked(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        """Apply a rule that was chosen for a node, though the target takes the node as it is."""
        inner = outcome.inner
        for rule in asked_rules(self._choices, node):
            if outcome.change or rule.name in self.rules_at_work or rule.name == FREE_FROZEN_SIZE:
                continue
            outcome.inner = []
            reason = Unsupported(f"The rewrite '{rule.name}' was chosen for it.", fix=rule.name)
            if not self._rewrite_converted([rule], node, outcome, reason.located(location_of(node)), mark):
                outcome.inner = inner

    def avoid_faults(self, node: ir.Node, outcome: Outcome, mark: Mark, scene: Scene) -> None:
        """Rewrite a converted node that has a known fault: a blocker by default, and any other if the user asks.

        If the rule can't help, the node is refused. The verdict warns of the other faults that are left.
        """
        fault = self._fault_to_avoid(node, scene)
        if fault is None:
            return
        rule = RULES.named(fault.rewrite)
        refusal = Unsupported(fault.account, hint=fault.advice, fix=rule.name).located(location_of(node))
        if not (self.allows(rule, node) and self._rewrite_converted([rule], node, outcome, refusal, mark)):
            outcome.refusal = refusal

    def _fault_to_avoid(self, node: ir.Node, scene: Scene) -> Fault | None:
        faults = faults_of(self.target)[node.op_type]
        mendable = [fault for fault in faults if fault.rewrite and fault.rewrite not in self.rules_at_work]
        for fault in mendable:
            if fault.is_confirmed and matches_at(node, fault, scene) and self.target.answer(fault.blocks):
                return fault
        for fault in mendable:
            is_asked = self._choices.ask_for(RULES.named(fault.rewrite), origin_of(node))
            if is_asked and matches_at(node, fault, scene) and self.target.answer(fault.concerns):
                return fault
        return None

    def avoid_overflow(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        """Write out a ReduceLogSumExp that the target gets wrong for large values.

        This makes it no blocker, as the verdict looks at the values. In a body it can't, so there it is one.
        """
        if node.op_type != "ReduceLogSumExp" or outcome.change or outcome.inner or node in self.workspace.dead:
            return
        if not exponentiates_as_it_is(self.target):
            return
        rule = RULES.named(WRITE_OUT_LOG_SUM_EXP)
        cause = f"{NO_PEAK_SUBTRACTED}, so the exponential overflows above 88. Values in a body can't be checked."
        refusal = Unsupported(cause, hint=rule.summary, fix=rule.name).located(location_of(node))
        is_in_body = node.graph is not self.workspace.model.graph
        is_rewritten = self.allows(rule, node) and self._rewrite_converted([rule], node, outcome, refusal, mark)
        outcome.refusal = refusal if is_in_body else None
        if is_rewritten:
            outcome.is_needed = is_in_body

    def fit_opset(self, node: ir.Node, outcome: Outcome, mark: Mark) -> None:
        """Write a node that the target takes as the older opset of the repair does. This makes it no blocker."""
        if self.target.release is None or node.domain or outcome.change or outcome.inner:
            return
        opset = self.opset_of(node)
        newest = self.opset_limit.cap(opset)
        if newest == opset:
            return
        if holds_at(node, opset, newest, self.type_of) or len(self.rules_at_work) >= MAX_REWRITE_DEPTH:
            return
        # Any other rule would trade speed for the mere number of the opset, which no parser checks.
        is_new = find_schema("", node.op_type, newest) is None or node.op_type == "GroupNormalization"
        rules = RULES.candidates(node.domain, node.op_type)
        suited = [rule for rule in rules if rule.is_ours and self.allows(rule, node)]
        if not is_new:
            suited = [rule for rule in suited if phase_of(rule.name) is Phase.RESPELL]
        if self._rewrite_converted(suited, node, outcome, Unsupported(f"Opset {newest} has no such node."), mark):
            outcome.refusal = None
            outcome.is_needed = False

    def _rewrite_converted(
        self, rules: Sequence[Rule], node: ir.Node, outcome: Outcome, reason: WorkbenchError, mark: Mark
    ) -> bool:
        """Try rules on a node that is converted already, and return whether one was applied."""
        calls = self.builder.calls[mark.calls :]
        conditions = self.builder.conditions[mark.conditions :]
        reasons = self.builder.reasons[mark.reasons :]
        self.builder.roll_back(mark)
        outcome.refusal = reason
        for rule in rules:
            with suppress(Unsupported, InvalidModel):
                if self._try_rule(rule, node, outcome, keep=True):
                    return True
            outcome.inner = []
        outcome.refusal = None
        self.builder.calls += calls
        self.builder.conditions += conditions
        self.builder.reasons += reasons
        return False

    def inline(self, function: ir.Function, node: ir.Node, outcome: Outcome) -> None:
        refusal = refusal_of_call(self.target, self.workspace.model, node)
        if refusal:
            refusal = refusal.located(location_of(node))
            if not self.allows(INLINE_FUNCTION, node):
                raise refusal
        names = [node.name or ""]
        text = f"'{function.name}' is a function of the model, so its nodes are converted."
        self.builder.notes.append(Note.info("function-inlined", text, names))
        mark = len(self.workspace.inserted)
        results = inline_function(function, node, lambda inner: self._insert(inner, node)[1])
        self._replace(node, results, mark, outcome)
        self.builder.notes += [Note.warning("rewrite-caveat", caveat, names) for caveat in outcome.caveats]
        if refusal and all(step.converted for step in outcome.inner):
            outcome.refusal = refusal
            outcome.change = INLINE_FUNCTION.at(node.name or "")

    def take_branch(self, node: ir.Node, outcome: Outcome) -> bool:
        """Put a branch in the place of an If whose condition is fixed by `when`, and return whether it was one."""
        condition = next(iter(node.inputs), None)
        if node.op_type != "If" or condition is None or condition.name is None or condition.name not in self._when:
            return False
        mark = len(self.workspace.inserted)
        taken = "then" if self._when[condition.name] else "else"
        text = f"This engine is for one value of '{condition.name}', so the {taken} branch takes the place of the If."
        self.builder.reasons.append(Reason("decision", text))
        branch = node.attributes[f"{taken}_branch"]
        results = inline_subgraph(branch.as_graph(), [], lambda inner: self._insert(inner, node)[1])
        self._replace(node, results, mark, outcome)
        return True

    def opset_of(self, node: ir.Node) -> int:
        return self.workspace.opset_of(node)

    def type_of(self, value: ir.Value) -> TensorType | None:
        return self.workspace.type_of(value)

    def tensor_behind(self, value: ir.Value) -> Value:
        return self._converter.tensor(value).value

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
        return sample_of(self.workspace, self.builder.calls, value, self._samples)

    def retype_input(self, value: ir.Value, dtype: DType) -> None:
        declared = self.workspace.tensors[value].value
        if value.graph is not self.workspace.model.graph or any(declared in c.inputs for c in self.builder.calls):
            raise Unsupported(f"'{value.name}' must stay {declared.type.dtype.name} for the other nodes that read it.")
        self._converter.sources.add_input(retype_input(self.workspace, value, dtype))

    def _insert(self, node: ir.Node, before: ir.Node) -> tuple[Step, list[ir.Value]]:
        self.workspace.insert(node, before=before)
        step, outputs = self._converter.convert_inner(node)
        padded = (*outputs, *[None] * len(node.outputs))
        return step, [new or old for old, new in zip(node.outputs, padded, strict=False)]

    def _replace(self, node: ir.Node, results: Sequence[ir.Value | None], mark: int, outcome: Outcome) -> None:
        results = list(results)
        bridged = dict[ir.Value, ir.Value]()
        for position, old in enumerate(node.outputs):
            new = results[position] if position < len(results) else None
            if new is None and (old.uses() or old.is_graph_output()):
                raise Unsupported(f"It gives nothing for output {position} ('{old.name}').")
            if new is not None and old.is_graph_output():
                is_own = new.producer() in self.workspace.inserted[mark:] and new not in results[:position]
                new = self._fit_for_output(new, node, is_own=is_own)
                results[position] = new
                if self.is_bridged(new):
                    results[position] = self._give_bridged(old, new, node, outcome)
                    bridged[old] = new
        for old, new in bridged.items():
            for reader, position in tuple(old.uses()):
                reader.replace_input_with(position, new)
        self.workspace.replace(node, results, self.workspace.inserted[mark:])
        outcome.outputs = results

    def _fit_for_output(self, value: ir.Value, node: ir.Node, *, is_own: bool) -> ir.Value:
        """Return `value` or a copy: a graph's output needs a node of its own, and a type that TensorRT has."""
        known = self.type_of(value)
        if self.is_bridged(value):
            return value
        if known and known.is_known and known.dtype in WIDER_TYPES and node.graph is self.workspace.model.graph:
            op = Rewriter(self, node, Unsupported(f"An engine stores no {known.dtype.name}."))
            return stored(widen(Ref(op, value)), known.dtype).value
        if is_own:
            return value
        _, outputs = self._insert(ir.node("Identity", [value]), node)
        return outputs[0]

    def _give_bridged(self, output: ir.Value, bridged: ir.Value, node: ir.Node, outcome: Outcome) -> ir.Value:
        bridge = bridged.producer()
        declared = self.type_of(bridged)
        if not (bridge and declared and bridge.op_type == "Cast" and node.graph is self.workspace.model.graph):
            raise Unsupported(f"The output '{output.name}' can't be given in a form that TensorRT has.")
        cast, caveat = output_cast(bridge, output, declared.dtype, self.target)
        if declared.dtype == UINT8 and not self.target.has(UINT8_CASTS_WITH_INTEGERS):
            floats = ir.node("Cast", cast.inputs, {"to": int(ir.DataType.FLOAT)})
            cast.replace_input_with(0, self.insert(floats, before=node)[0])
        if caveat:
            outcome.caveats.append(caveat)
        return self.insert(cast, before=node)[0]

    def _try_rule(self, rule: Rule, node: ir.Node, outcome: Outcome, *, keep: bool) -> bool:
        """Return whether `rule` helps `node`. It leaves no trace unless it helps and `keep` is set."""
        if rule.ops and any(value in self.workspace.lost for value in node.inputs):
            return False
        assert outcome.refusal is not None
        op = Rewriter(self, node, outcome.refusal)
        node_mark = len(self.workspace.inserted)
        call_mark = self.builder.mark()

        def apply() -> bool:
            results = rule.call([op, *op.inputs], op.attributes) if rule.ops else rule.call([op], {})
            if results is not None and keep:
                values = [x.value if isinstance(x, Ref) else x for x in as_list(results)]
                self._replace(node, values, node_mark, outcome)
                caveat = " ".join(dict.fromkeys((*op.caveats, *outcome.caveats)))
                outcome.change = Change(rule.name, node.name or "", rule.summary, caveat, op.changes_values, op.culprit)
            return results is not None

        self.rules_at_work.append(rule.name)
        try:
            return blamed_on(f"rewrite '{rule.name}'", apply)
        finally:
            self.rules_at_work.pop()
            if outcome.change is None:
                self.workspace.withdraw(node_mark)
                self.builder.roll_back(call_mark)
