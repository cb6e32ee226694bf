"""The verdict on a merged decoder that gets an engine for each branch of its If."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.check.verdict.blockers import Blocker
from workbench.check.verdict.parser_answers import ACCEPTED, NOT_ASKED
from workbench.check.verdict.verdict import Verdict
from workbench.compile.conversion.step import Step
from workbench.rewrites.registry import ENGINE_FOR_EACH_BRANCH
from workbench.support.errors import Diagnostic
from workbench.support.notes import distinct


def of_branches(whole: Verdict, flag: str, branches: Mapping[bool, Verdict]) -> Verdict:
    """Join the verdicts for each value of `flag`. `whole` says why they are two, where TensorRT refused the whole."""
    rule = ENGINE_FOR_EACH_BRANCH
    reason = Diagnostic("build", _why_two(whole))
    steps = list(whole._steps)
    ifs = [step.index for step in steps if step.op == "If" and step.inputs[0].name == flag]
    for index in ifs:
        parts = [each._steps[index] for each in branches.values()]
        steps[index] = _with_layers_of(steps[index], parts, reason)
    nodes = tuple(steps[index].node for index in ifs)
    split = Blocker(
        "If", "rewritten", nodes, reason.cause, steps[ifs[0]].fix, rule.name, str(whole._answers[ifs[0]]), ""
    )
    own = {(x.op, x.status, x.reason, x.nodes): x for each in branches.values() for x in each.blockers}
    labelled = {f"Where '{flag}' is {str(value).lower()}: ": verdict for value, verdict in branches.items()}
    notes = []
    for label, verdict in labelled.items():
        for note in verdict.notes:
            is_shared = all(note in each.notes for each in branches.values())
            notes.append(note if is_shared else note.prefixed(label))
    return Verdict(
        blockers=tuple(sorted((split, *own.values()), key=lambda blocker: blocker.status == "rewritten")),
        built=all(each.built for each in branches.values()),
        scope=_joined({label: verdict.scope for label, verdict in labelled.items()}),
        checked=_joined({label: verdict.checked for label, verdict in labelled.items()}),
        notes=distinct(notes),
        _steps=steps,
        _answers=whole._answers,
        _placement=whole._placement,
    )


def _with_layers_of(step: Step, parts: Sequence[Step], reason: Diagnostic) -> Step:
    """Return the If's step with what it became in each branch's engine."""
    return replace(
        step,
        status="rewritten",
        diagnostic=reason,
        change=ENGINE_FOR_EACH_BRANCH.at(step.node),
        calls=tuple(call for part in parts for call in part.calls),
        inner=tuple(inner for part in parts for inner in part.inner),
        other_ports=tuple(port for part in parts for port in (*part.other_ports, *part.outputs)),
    )


def _why_two(whole: Verdict) -> str:
    for blocker in whole.blockers:
        if blocker.status not in ("rewritten", "unverified"):
            adds_nothing = blocker.nvidia.startswith((ACCEPTED.kind, NOT_ASKED.kind))
            return blocker.reason if adds_nothing else f"{blocker.reason} {blocker.nvidia}"
    return "One engine for both branches was not wanted."


def _joined(by_label: Mapping[str, str]) -> str:
    texts = set(by_label.values())
    return texts.pop() if len(texts) == 1 else " ".join(label + text for label, text in by_label.items())
