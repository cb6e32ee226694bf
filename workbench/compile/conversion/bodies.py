"""One step for each of the user's nodes inside an If, a Loop or a Scan, whatever the rewrites made of it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from workbench.compile.conversion.step import Port, Status, Step
from workbench.model.schemas import declared_type
from workbench.model.structure import nodes_inside
from workbench.network.graph import Call, Value
from workbench.network.layers.control import nested_calls
from workbench.support.notes import Note
from workbench.support.wording import counted

NO_STEP = "no-step"
"""The code of the note on a node of a body that was never converted."""
_GRAVEST_FIRST: tuple[Status, ...] = ("invalid", "unsupported", "rewritten", "plugin", "blocked", "native")


def steps_inside(node: ir.Node, step: Step) -> list[Step]:
    """Return a step for each node inside `node`, the inner ones first.

    A node that was copied, as in an unrolled loop, gets the step of the copy that fared worst, with the layers of all.
    """
    copies: dict[str, list[Step]] = {}
    for name, inner in copies_in(step):
        copies.setdefault(name, []).append(inner)
    found = []
    for inner_node in nodes_inside(node):
        name = inner_node.name or ""
        if name in copies:
            found.append(_as_one(inner_node, copies[name]))
        else:
            found.append(_unconverted(inner_node, step))
    return found


def copies_in(step: Step) -> Iterator[tuple[str, Step]]:
    """Yield each step inside `step` that stands for a whole inner node of the user's, with that node's name."""
    for inner in step.inner:
        if inner.source and inner.source != step.source:
            yield inner.source, inner
        yield from copies_in(inner)


def nodes_never_run(node: ir.Node, condition: Port) -> set[str]:
    """Return the names of the nodes in the branch that an If's known `condition` rules out."""
    known = condition.value.weights if condition.value else None
    if node.op_type != "If" or known is None:
        return set()
    branch = node.attributes.get("else_branch" if known.all() else "then_branch")
    if branch is None or not isinstance(branch.value, ir.Graph):
        return set()
    return {inner.name or "" for inner in branch.value}


def kept_inside(
    steps: Sequence[Step], calls: Sequence[Call], holder: str, never_run: Collection[str], *, has_failed: bool
) -> list[Step]:
    """Return the steps inside the node `holder`, each knowing which of its layers are not among that node's `calls`."""
    kept = set(nested_calls(calls))

    def cause_for(step: Step) -> str:
        if has_failed:
            return "failed"
        return "never runs its branch" if step.node in never_run else "does not need the result"

    def revised(step: Step, cause: str) -> Step:
        if not step.calls:
            return step
        lost = [call for call in step.kept if call not in kept]
        remarks = step.remarks
        if lost:
            text = f"The network lacks {len(lost):,} of its {len(step.calls):,} layers, as '{holder}' {cause}."
            if len(lost) == len(step.calls):
                text = f"It converts to {counted(len(lost), 'layer')}, but the network has none, as '{holder}' {cause}."
            remarks += (Note.info("layers-dropped", text, [step.node]),)
        inner = tuple(revised(each, cause) for each in step.inner)
        if has_failed:
            return replace(step, calls=(), is_imported=False, inner=inner, remarks=remarks)
        return replace(step, inner=inner, remarks=remarks, dropped=step.dropped.union(lost))

    if all(call in kept for step in steps for call in step.calls):
        return list(steps)
    return [revised(step, cause_for(step)) for step in steps]


def _as_one(node: ir.Node, copies: Sequence[Step]) -> Step:
    """Return one step for the copies of `node`, with its own names for the ports."""
    name = node.name or ""
    shown = min(copies, key=lambda each: (_GRAVEST_FIRST.index(each.status), not each.kept))
    step = replace(shown, node=name)
    outputs = [value for value in node.outputs if value.name]
    if (shown.op, len(shown.inputs), len(shown.outputs)) == (node.op_type, len(node.inputs), len(outputs)):
        step = replace(step, inputs=_renamed(shown.inputs, node.inputs), outputs=_renamed(shown.outputs, outputs))
    if len(copies) == 1:
        return step
    counts = [len(each.kept) for each in copies]
    text = (
        f"The node is written out {len(copies)} times, and the copies add {counted(sum(counts), 'layer')} in all. "
        f"The types here are those of copy {copies.index(shown) + 1}."
    )
    return replace(
        step,
        calls=tuple(call for each in copies for call in each.calls),
        dropped=frozenset(call for each in copies for call in each.dropped),
        other_ports=tuple(port for each in copies for port in (*each.inputs, *each.outputs)),
        reasons=(*step.reasons, *(reason for each in copies for reason in each.reasons if reason.kind == "purpose")),
        remarks=(*step.remarks, Note.info("copies", text, [name])),
    )


def _renamed(ports: Sequence[Port], values: Sequence[ir.Value | None]) -> tuple[Port, ...]:
    return tuple(
        Port(value.name or "", port.value) if value else port for port, value in zip(ports, values, strict=True)
    )


def _as_declared(value: ir.Value) -> Port:
    declared = declared_type(value)
    return Port(value.name or "", None if declared is None else Value(declared))


def _unconverted(node: ir.Node, holder: Step) -> Step:
    if not holder.converted:
        text = f"It was not reached, since '{holder.node}' failed."
    elif holder.inner or holder.change:
        text = f"It is left out: the converted '{holder.node}' never runs it."
    else:
        text = f"It has no step of its own. See '{holder.node}'."
    status: Status = "native" if holder.converted else "blocked"
    name = node.name or ""
    known = {port.name: port for port in holder.other_ports}
    inputs = tuple(known.get(value.name or "") or _as_declared(value) for value in node.inputs if value)
    return Step(name, node.op_type, holder.index, status, inputs, remarks=(Note.info(NO_STEP, text, [name]),))
