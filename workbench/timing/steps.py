"""A profile with a row for each step of an engine."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.model.scopes import scope_in_name
from workbench.timing.profile import Profile
from workbench.trt.plan.engine_plan import EnginePlan, main_steps, stage_column
from workbench.trt.plan.findings import ranked
from workbench.trt.plan.steps import EngineStep

# The operators that take most of a fused step's time, heaviest first.
_LEADING = ("Attention", "Conv", "MatMul", "Gemm", "Einsum", "Softmax", "Norm", "Pool", "Reduce", "Resize", "Gather")


def step_profile(
    plan: EnginePlan, columns: Mapping[str, Sequence[Any]], source: str, scopes: Mapping[str, str] | None = None
) -> Profile:
    """Return the profile of an engine's steps. Each of `columns` has a figure for each step, and one must be "ms"."""
    import pandas as pd  # It is slow to import, and `ship` mostly makes no profile.

    rows = []
    for step, own in zip(plan.steps, _own_nodes(plan), strict=True):
        leader = next((node for part in _LEADING for node in own if part in plan.ops.get(node, "")), None)
        if leader:
            op = plan.ops[leader]
        else:
            op = _op_without_leader(step, {plan.ops[node] for node in own if node in plan.ops})
        placed = leader or next(reversed(step.nodes), "")
        scope = (scopes or {}).get(placed, scope_in_name(placed))
        rows.append((step.name, step.nodes, step.kind, step.precision, op, scope))
    table = pd.DataFrame(rows, columns=["step", "nodes", "kind", "precision", "op", "scope"])
    table = table.assign(**stage_column(plan), **{name: list(values) for name, values in columns.items()})
    findings = ranked(plan.findings, plan.steps, columns["ms"], source)
    return Profile(table, {"ms": source}, plan=replace(plan, explained=findings))


def with_node_times(profile: Profile, times: Mapping[str, float], source: Mapping[str, str]) -> Profile:
    """Add a column of what the nodes of each step take elsewhere. A node in several steps is shared among them."""
    plan = profile.plan
    assert plan is not None
    owned = _own_nodes(plan)
    sharers = Counter(node for nodes in owned for node in nodes)
    sums = []
    for nodes in owned:
        shares = [times.get(node, math.nan) / sharers[node] for node in nodes]
        sums.append(sum(shares) if shares else math.nan)
    table = profile.table.assign(**dict.fromkeys(source, sums))
    return replace(profile, table=table, sources={**profile.sources, **source})


def _own_nodes(plan: EnginePlan) -> list[list[str]]:
    """Return, for each step, the nodes whose main work it does."""
    named = {node for step in plan.steps for node in step.nodes}
    main = {node: set(map(id, main_steps(plan, node))) for node in named}
    return [[node for node in step.nodes if id(step) in main[node]] for step in plan.steps]


def _op_without_leader(step: EngineStep, ops: set[str]) -> str:
    if ops:
        return ops.pop() if len(ops) == 1 else "fused elementwise"
    if step.only_moves:
        return "Reformat"
    return step.kind or "unknown"
