"""A profile with a row for each step of an engine."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from workbench.fusion.comparing import distinct_labels, match_steps
from workbench.fusion.plan import EnginePlan
from workbench.fusion.steps import EngineStep
from workbench.timing.profile import Profile
from workbench.timing.scopes import scope_in_name

# The operators that take most of a fused step's time, heaviest first.
_LEADING = ("Attention", "Conv", "MatMul", "Gemm", "Einsum", "Softmax", "Norm", "Pool", "Reduce", "Resize", "Gather")


def step_profile(
    plan: EnginePlan, columns: Mapping[str, Sequence[Any]], source: str, scopes: Mapping[str, str] | None = None
) -> Profile:
    """`columns` has a figure for each step, and must include "ms"."""
    rows = [
        (step.name, step.nodes, step.kind, step.precision, _op_of(step, plan.ops), _scope_of(step, plan.ops, scopes))
        for step in plan.steps
    ]
    table = pd.DataFrame(rows, columns=["step", "nodes", "kind", "precision", "op", "scope"])
    return Profile(table.assign(**{name: list(values) for name, values in columns.items()}), {"ms": source}, plan=plan)


def with_node_times(profile: Profile, times: Mapping[str, float], source: Mapping[str, str]) -> Profile:
    """Add a column of what the nodes of each step take elsewhere. A node in several steps is shared among them."""
    plan = profile.plan
    assert plan is not None
    sums = [
        sum(times.get(node, math.nan) / len(plan.steps_of(node)) for node in step.nodes) if step.nodes else math.nan
        for step in plan.steps
    ]
    table = profile.table.assign(**dict.fromkeys(source, sums))
    return replace(profile, table=table, sources={**profile.sources, **source})


def compare_profiles(first: Profile, second: Profile) -> Profile:
    """A row for each group of nodes that is whole steps in both profiles."""
    tables = first.table, second.table
    times = [profile.table[next(iter(profile.sources))] for profile in (first, second)]
    rows = []
    for match in match_steps(_steps(first), _steps(second)):
        side = 0 if match.sides[0] else 1
        leader = tables[side].iloc[max(match.sides[side], key=lambda position: times[side].iloc[position])]
        a, b = (ms.iloc[positions].sum(min_count=1) for ms, positions in zip(times, match.sides, strict=True))
        rows.append((match.label, match.nodes, leader.op, leader.scope, a, b))
    table = pd.DataFrame(rows, columns=["step", "nodes", "op", "scope", "ms_a", "ms_b"])
    labels = distinct_labels(*(next(iter(profile.sources.values())) for profile in (first, second)))
    return Profile(table, dict(zip(("ms_a", "ms_b"), labels, strict=True)))


def _steps(profile: Profile) -> Sequence[EngineStep]:
    if profile.plan is not None:
        return profile.plan.steps
    names = profile.table.iloc[:, 0]
    nodes = profile.table["nodes"] if "nodes" in profile.table else [(name,) for name in names]
    return [EngineStep(name, nodes=fused) for name, fused in zip(names, nodes, strict=True)]


def _leader(step: EngineStep, ops: Mapping[str, str]) -> str | None:
    return next((node for part in _LEADING for node in step.nodes if part in ops.get(node, "")), None)


def _op_of(step: EngineStep, ops: Mapping[str, str]) -> str:
    if leader := _leader(step, ops):
        return ops[leader]
    found = {ops[node] for node in step.nodes if node in ops}
    if not found:
        return "Reformat" if step.only_moves else step.kind or "unknown"
    return found.pop() if len(found) == 1 else "fused elementwise"


def _scope_of(step: EngineStep, ops: Mapping[str, str], scopes: Mapping[str, str] | None) -> str:
    node = _leader(step, ops) or next(reversed(step.nodes), "")
    return (scopes or {}).get(node, scope_in_name(node))
