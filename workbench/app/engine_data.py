"""An engine's steps, alone or beside those of another build, as the page shows them."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from workbench.app.findings import choice, finding, note_findings, speed_findings
from workbench.app.graph_data import Json
from workbench.app.result_data import table_data
from workbench.check.engines import EngineChain, engines_in
from workbench.compile.program import stage_conditions
from workbench.rewrites.registry import RESPELL_ATTENTION, SUM_WITHOUT_LOOP, Choices
from workbench.support.cards import tone_with
from workbench.support.notes import distinct
from workbench.support.wording import counted
from workbench.trt.engine import Engine
from workbench.trt.plan.engine_plan import EnginePlan
from workbench.trt.plan.steps import EngineStep

_STEP_FACTS = [["#", "step"], *([name, name] for name in ("stage", "ops", "precision", "kind", "formats", "tactic"))]
_BESIDE = ("ops", "fusion", "type a", "type b", "steps of a", "steps of b")


def engine_data(
    choices: Choices, built: Engine | EngineChain | None, plan: EnginePlan | None, other: EnginePlan | None = None
) -> Json:
    """Return the data of an engine and its plan, beside an `other` plan. Without `built`, there is only a plan."""
    engines = [] if built is None else [engine for engine in engines_in(built) if engine]
    notes = distinct(warning for engine in engines for warning in engine.warnings)
    warnings = note_findings(notes)
    tone = tone_with("good", notes)
    if plan is None:
        findings = [finding(f"{_made(built)} TensorRT gave no plan of it.", tone=tone), *warnings]
        return {"findings": findings, "figures": [], "is_built": True}
    whose = "" if built else f" of {plan.label}"
    findings = [finding(f"{_made(built)} The plan{whose} has {plan.summary}.".strip(), tone=tone)]
    table = _step_table(plan.table)
    facts = _STEP_FACTS
    groups = [["By engine step", _groups(plan)]]
    if other is not None:
        beside = _beside(plan, other)
        findings.append(finding(_difference(plan, other, beside), tone="plain"))
        table = table_data(beside)
        facts = [[name, name] for name in _BESIDE[1:]]
        groups.append(["By step of b", _groups(other)])
        findings += speed_findings(other.findings, "Engine b: ")
    findings += speed_findings(plan.findings, "" if other is None else "Engine a: ")
    for rewrite in filter(choices.allow, (RESPELL_ATTENTION, SUM_WITHOUT_LOOP)):
        findings.append(choice(finding(f"'{rewrite.name}' is applied. {rewrite.summary}"), rewrite.name, wanted=False))
    shown = {"findings": [*findings, *warnings], "figures": [], "table": table, "facts": facts, "groups": groups}
    return shown | {"is_built": built is not None, "is_beside": other is not None}


def _made(built: Engine | EngineChain | None) -> str:
    if built is None:
        return ""
    stages = engines_in(built)
    engines = [engine for engine in stages if engine]
    size = sum(len(engine.serialized) for engine in engines) / 1e6
    what = "an engine of" if len(stages) == 1 else f"{counted(len(engines), 'engine')} for {len(stages)} stages, in all"
    conditions = stage_conditions(built.when) if isinstance(built, EngineChain) else []
    if conditions:
        conditions.append("The steps shown are for the loaded inputs.")
    return " ".join([f"Built {what} {size:.2f} MB with {engines[0].library}.", *conditions])


def _groups(plan: EnginePlan) -> list[list[str]]:
    return [[node, f"step {n}"] for n, step in enumerate(plan.steps, 1) for node in step.nodes]


def _step_table(steps: pd.DataFrame) -> Json:
    """Return the steps with what was fused first, since that says more than a kernel's generated name."""
    steps = steps.assign(ops=steps.ops.replace("", "(no node)"), **{"#": steps.index + 1})
    return table_data(steps, first=("ops", "#", "stage", "precision", "kind", "nodes"))


def _beside(first: EnginePlan, second: EnginePlan) -> pd.DataFrame:
    """Return a row for each group of nodes in two plans. Fusion and precision each have their own columns."""
    from workbench.trt.plan.comparing import match_steps

    ops = {**second.ops, **first.ops}
    rows = []

    def fused(step: EngineStep) -> str:
        return " + ".join(ops[node] for node in step.nodes if node in ops) or step.kind or step.name

    for match in match_steps(first.steps, second.steps):
        sides = [[each.steps[i] for i in side] for each, side in zip((first, second), match.sides, strict=True)]
        label = " + ".join(ops[node] for node in match.nodes if node in ops) or match.label
        precisions = (", ".join(sorted({step.precision for step in steps} - {""})) for steps in sides)
        steps_of = (" | ".join(map(fused, steps)) for steps in sides)
        rows.append((label, _fusion(*sides), *precisions, *steps_of, match.nodes))
    return pd.DataFrame(rows, columns=[*_BESIDE, "nodes"])


def _fusion(a: Sequence[EngineStep], b: Sequence[EngineStep]) -> str:
    if len(a) != len(b):
        return f"{len(a)} → {counted(len(b), 'step')}"
    return "same" if sorted(sorted(s.nodes) for s in a) == sorted(sorted(s.nodes) for s in b) else "regrouped"


def _difference(first: EnginePlan, second: EnginePlan, beside: pd.DataFrame) -> str:
    differing = int(first.compare(second).table.differs.sum())
    regrouped = int((beside.fusion != "same").sum())
    return (
        f"That is engine a. Engine b, built by {second.label}, has {second.summary}. "
        f"Of {counted(len(beside), 'group')} of nodes, it differs in {differing or 'none'}, "
        f"and fuses {regrouped or 'none'} in another way."
    )
