"""Two builds of one model, side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from workbench.trt.plan.steps import EngineStep

_COLUMNS = ("nodes", "ops", "steps_a", "steps_b", "precision_a", "precision_b", "differs")


@dataclass(frozen=True)
class ComparedBuild:
    """What a comparison needs of one build's plan."""

    label: str
    steps: Sequence[EngineStep]
    totals: Mapping[str, int | None]
    """The build's column of the summary."""


@dataclass(frozen=True)
class Match:
    """The least set of nodes that no step of either build crosses; or the steps of one kind that have no node."""

    label: str
    nodes: tuple[str, ...]
    sides: tuple[list[int], list[int]]
    """The positions of each build's steps."""


@dataclass(frozen=True, repr=False, eq=False)
class PlanComparison:
    """This has the plans of two engines side by side.

    Attributes:
        summary: A DataFrame with a column for each build: steps, memory, and how many steps have each precision and
            each finding.
        table: A DataFrame with a row for each group of nodes, with the steps that each build makes of it.

    Example:
        >>> both = bench.engine_plan().compare(bench.engine_plan(precision="fp16"))
        >>> changed = both.table[both.table.differs]
    """

    summary: pd.DataFrame
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.table.differs.sum():,} of {len(self.table):,} groups of nodes differ."


def match_steps(first: Sequence[EngineStep], second: Sequence[EngineStep]) -> list[Match]:
    fused = DisjointSet(node for step in (*first, *second) for node in step.nodes)
    for step in (*first, *second):
        for pair in pairwise(step.nodes):
            fused.merge(*pair)
    members: dict[str, list[str]] = {}
    for node in fused:
        members.setdefault(fused[node], []).append(node)
    matches: dict[tuple[bool, str], Match] = {}
    for side, steps in enumerate((first, second)):
        for position, step in enumerate(steps):
            key = (True, fused[step.nodes[0]]) if step.nodes else (False, step.kind or step.name)
            if key not in matches:
                nodes = tuple(members[key[1]]) if step.nodes else ()
                matches[key] = Match(" + ".join(nodes) or f"{key[1]}, of no node", nodes, ([], []))
            matches[key].sides[side].append(position)
    return list(matches.values())


def distinct_labels(first: str, second: str) -> tuple[str, str]:
    """Return the two labels, with "a" and "b" in front if they don't tell the builds apart."""
    if first and second and first != second:
        return first, second
    return f"a {first}".strip(), f"b {second}".strip()


def compare_builds(first: ComparedBuild, second: ComparedBuild, ops: Mapping[str, str]) -> PlanComparison:
    """Set two builds side by side. `ops` has the operator of each node."""
    names = list({**first.totals, **second.totals})
    columns = {}
    for label, build in zip(distinct_labels(first.label, second.label), (first, second), strict=True):
        columns[label] = [build.totals.get(name, 0) for name in names]
    rows = []
    for match in match_steps(first.steps, second.steps):
        a = [first.steps[position] for position in match.sides[0]]
        b = [second.steps[position] for position in match.sides[1]]
        differs = _precisions(a) != _precisions(b) or _grouping(a) != _grouping(b)
        shown = " + ".join(ops[node] for node in match.nodes if node in ops) or match.label
        rows.append((match.nodes, shown, len(a), len(b), _precisions(a), _precisions(b), differs))
    return PlanComparison(pd.DataFrame(columns, names, dtype="Int64"), pd.DataFrame(rows, columns=list(_COLUMNS)))


def _precisions(steps: Sequence[EngineStep]) -> str:
    return ", ".join(sorted({step.precision for step in steps if step.precision}))


def _grouping(steps: Sequence[EngineStep]) -> Counter[frozenset[str]]:
    return Counter(frozenset(step.nodes) for step in steps)
