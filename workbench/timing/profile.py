"""Times for the nodes of a model or for the steps of an engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.json_files import write_run
from workbench.support.notes import Note, lines_of, notes_data
from workbench.trt.plan.engine_plan import EnginePlan
from workbench.trt.plan.steps import EngineStep

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

_ENOUGH_SCOPES = 6
_ROWS_IN_TEXT = 10


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """A profile has the times of a model's nodes or of an engine's steps, from one or more sources.

    Attributes:
        table: A DataFrame with a row for each node (first column `node`) or step (`step`, with its `nodes`), with `op`,
            `scope` and times in milliseconds.
        sources: The columns that hold times, each with where its figures come from.
        totals: The sum of each of those columns, in milliseconds.
        latency: The milliseconds of a whole run on a GPU: percentiles, or the `predicted` ones with a likely `low` and
            `high`.
        memory: A prediction's bytes at the largest shapes: `weights`, `activations`, `inputs_and_outputs`, and the
            `gpu`'s.
        plan: The engine's steps, in the order of the table. None for times of nodes.
        notes: What to know before trusting the times.

    Example:
        >>> profile = bench.estimate("A100")
        >>> profile.by("op").columns[0]
        'op'
    """

    table: pd.DataFrame
    sources: Mapping[str, str]
    notes: tuple[Note, ...] = ()
    plan: EnginePlan | None = None
    latency: Mapping[str, float] = field(default_factory=dict)
    memory: Mapping[str, int] = field(default_factory=dict)

    @property
    def totals(self) -> dict[str, float]:
        return {column: float(self.table[column].sum(min_count=1)) for column in self.sources}

    def by(self, key: str, *, depth: int | None = None) -> pd.DataFrame:
        """Return a DataFrame of the times summed in groups, slowest first.

        Args:
            key: "op" or "scope".
            depth: How many levels of a scope count. By default, all.

        Example:
            >>> blocks = bench.estimate("A100").by("scope", depth=1)
        """
        if key not in ("op", "scope"):
            raise BadInput(f"Times can't be grouped by '{key}'.", hint=f"The keys are {self._unit}, op and scope.")
        labels = self.table.op if key == "op" else _cut(self.table.scope, depth)
        groups = self.table.groupby(labels, sort=False)
        sums = groups[list(self.sources)].sum(min_count=1)
        sums.insert(0, "count", groups.size())
        return sums.sort_values(self._main_column, ascending=False).rename_axis(key).reset_index()

    def plot(self, by: str | None = None, *, depth: int | None = None) -> Figure:
        """Return a plotly figure of the times.

        Args:
            by: "op" or "scope", to draw sums. By default, each node or step is drawn.
            depth: How many levels of a scope count. By default, all.

        Example:
            >>> figure = bench.estimate("A100").plot(by="op")
        """
        from workbench.timing.plots import plot_groups, plot_rows

        if by in (None, self._unit):
            return plot_rows(self.table, self.sources)
        return plot_groups(self.by(str(by), depth=depth), self.sources)

    def compare(self, other: Profile) -> Profile:
        """Return the times of both, as `ms_a` and `ms_b`, for each group of nodes that is whole steps in both.

        Args:
            other: A profile of the same model.

        Example:
            >>> both = bench.estimate("A100").compare(bench.estimate("A100", precision="fp16"))
        """
        import pandas as pd

        from workbench.trt.plan.comparing import distinct_labels, match_steps  # It loads SciPy, which is slow.

        rows = []
        for match in match_steps(self._steps(), other._steps()):
            ours, theirs = match.sides
            leader = self._slowest_row(ours) if ours else other._slowest_row(theirs)
            rows.append((match.label, match.nodes, leader.op, leader.scope, self._sum(ours), other._sum(theirs)))
        table = pd.DataFrame(rows, columns=["step", "nodes", "op", "scope", "ms_a", "ms_b"])
        label_a, label_b = distinct_labels(self.sources[self._main_column], other.sources[other._main_column])
        return Profile(table, {"ms_a": label_a, "ms_b": label_b})

    def to_dict(self) -> dict[str, Any]:
        """Return the profile as plain data, which `--json` prints and `save` writes."""
        findings = self.plan.findings if self.plan else ()
        return {
            "sources": dict(self.sources),
            "totals": self.totals,
            "latency": dict(self.latency),
            "memory": dict(self.memory),
            **notes_data(self.notes),
            "findings": [asdict(finding) for finding in findings],
            "rows": self.table.to_dict("records"),
            "plan": asdict(self.plan) if self.plan else None,
        }

    def save(self, path: PathLike) -> None:
        """Write a run file, which `wb.read_run` opens.

        Args:
            path: The JSON file to write.

        Example:
            >>> bench.estimate("A100").save("a100.json")
        """
        write_run(path, "profile", **self.to_dict())

    def __repr__(self) -> str:
        lines = [f"{total:10.4g} ms  {column}: {self.sources[column]}" for column, total in self.totals.items()]
        if self.latency:
            rising = sorted((ms, name) for name, ms in self.latency.items())
            lines.append("Latency in ms: " + ", ".join(f"{name} {ms:.4g}" for ms, name in rising))
        slowest = self.table.nlargest(_ROWS_IN_TEXT, self._main_column)[[self._unit, "op", *self.sources]]
        lines.append(f"The slowest of {len(self.table):,} {self._unit}s:")
        lines.append(slowest.to_string(index=False, float_format="{:.3g}".format, max_colwidth=70))
        return "\n".join([*lines, *lines_of(self.notes)])

    @property
    def _unit(self) -> str:
        return str(self.table.columns[0])

    @property
    def _main_column(self) -> str:
        """The first source is the one by which rows are ranked and profiles are compared."""
        return next(iter(self.sources))

    def _steps(self) -> Sequence[EngineStep]:
        """Return the engine's steps, or a step for each row where there is no engine."""
        if self.plan is not None:
            return self.plan.steps
        names = self.table[self._unit]
        if "nodes" not in self.table:
            return [EngineStep(name, nodes=(name,)) for name in names]
        return [EngineStep(name, nodes=nodes) for name, nodes in zip(names, self.table["nodes"], strict=True)]

    def _slowest_row(self, positions: list[int]) -> pd.Series[Any]:
        times = self.table[self._main_column]
        return self.table.iloc[max(positions, key=lambda position: times.iloc[position])]

    def _sum(self, positions: list[int]) -> float:
        return self.table[self._main_column].iloc[positions].sum(min_count=1)


def _cut(scopes: pd.Series[str], depth: int | None) -> pd.Series[str]:
    """Cut scopes to `depth` levels, or with None to the fewest that tell enough of them apart."""
    import pandas as pd

    if depth is not None and depth < 1:
        raise BadInput(f"The depth of scopes must be at least 1, not {depth}.")
    paths = [scope.split("/") for scope in scopes]
    deepest = max(map(len, paths), default=1)
    enough = (n for n in range(1, deepest) if len({tuple(path[:n]) for path in paths}) >= _ENOUGH_SCOPES)
    depth = depth or next(enough, deepest)
    return pd.Series(["/".join(path[:depth]) or "(top level)" for path in paths], scopes.index)
