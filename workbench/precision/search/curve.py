"""What accuracy each step towards a smaller and faster engine costs."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.compile.formats import FLOATS
from workbench.compile.plan import Plan, is_fastest
from workbench.precision.experiment import Experiment
from workbench.precision.search.fastest import promising_ladders
from workbench.precision.search.space import SearchSpace, Steering, ladder_of
from workbench.precision.search.tuning import Goal, leaves_room, search_ladder
from workbench.precision.speed.clock import PLAIN_FP16, Clock
from workbench.support import progress
from workbench.support.errors import Cancelled

if TYPE_CHECKING:
    import pandas as pd

_POINTS = 12
_POINTS_BUILT = 8
_BUDGET_OF_FLOATS = 0.01


@dataclass(frozen=True, repr=False)
class Curve:
    """A curve has plans from all low to all high, which first keep the nodes with the most error for their saving.

    Attributes:
        precision: The low precision.
        plans: A `Plan` for each point.
        table: A DataFrame with each plan's `share` of the work in low precision, from 0 to 1, its `error` as a
            fraction, and the nodes `kept`. For a GPU it also has `engine_mb`, as built here, and the predicted `ms`.

    Example:
        >>> curve = lab.curve("fp16")
        >>> len(curve.plans) == len(curve.table)
        True
    """

    precision: str
    plans: tuple[Plan, ...]
    _rows: tuple[dict[str, float], ...]
    _measure: str
    _fp16: dict[str, float] | None = None
    """The row that plain FP16 would have, where there are times."""
    _is_of_time: bool = False

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table has each plan's `share` of the work in low precision, its `error`, and the nodes `kept`.

        For a GPU, it also has `engine_mb`, as built here, and the predicted `ms`.
        """
        import pandas as pd

        return pd.DataFrame(list(self._rows))

    def plot(self) -> Any:
        """Return a plotly figure. Where there are times, plain FP16 is marked."""
        from workbench.precision.explain.plots import error_against_cost, error_against_share

        if self._fp16 is None:
            return error_against_share(self.table, self.precision, self._measure)
        return error_against_cost(self.table, self.precision, self._measure, self._fp16, has_size=not self._is_of_time)

    def __repr__(self) -> str:
        return f"<curve of {len(self.plans)} {self.precision.upper()} plans>"


def trace(experiment: Experiment, precision: str | Sequence[str], clock: Clock, executor: Executor | None) -> Curve:
    steering = None
    if is_fastest(precision):
        ladder, steering = _most_promising(experiment, clock)
    else:
        ladder = ladder_of(precision, experiment.analysis.target)
    base = Plan()
    if len(ladder) > 1 and ladder[-1] in FLOATS:
        floats = search_ladder(experiment, ladder[-1:], Goal(_BUDGET_OF_FLOATS, clock, executor=executor))
        if floats.interrupted:
            raise Cancelled("The curve was stopped.")
        ladder = ladder[:-1]
        if leaves_room(experiment, floats, ladder[0]):
            base = floats.plan
    space = SearchSpace(experiment, ladder, base, steering)
    order = space.rank(executor).order
    rows = list[dict[str, float]]()
    # Of one precision, the first few nodes that are kept matter most. A mix changes all along.
    spacing = np.geomspace if len(ladder) == 1 else np.linspace
    points = _POINTS_BUILT if clock.builds else _POINTS
    spaced = spacing(1, max(len(order), 1), points - 1).round().astype(int)
    counts = sorted({0, *spaced.tolist()})
    plans = tuple(space.brief_plan(order[:count]) for count in counts)
    for count, plan in zip(counts, plans, strict=True):
        progress.report("Tracing the curve", len(rows), len(plans))
        kept = {*space.spared, *(hold.node for hold in order[:count])}
        rows.append(_row(experiment, plan, ladder[0], len(kept), clock))
    fp16 = _row(experiment, PLAIN_FP16, ladder[0], 0, clock) if clock.builds else None
    return Curve(ladder[0], plans, tuple(rows), experiment.measure.title, fp16, is_fastest(precision))


def _row(experiment: Experiment, plan: Plan, precision: str, kept: int, clock: Clock) -> dict[str, float]:
    score = experiment.score(plan, precision)
    row = {"share": score.share, "error": score.error, "kept": kept}
    if clock.builds:
        row |= {"engine_mb": clock.engine_bytes(plan) / 1e6, "ms": clock.speed(plan).ms}
    return row


def _most_promising(experiment: Experiment, clock: Clock) -> tuple[list[str], Steering | None]:
    """Return the ladder that can be the fastest. If no node pays, the curve shows all of them, and that they don't."""
    ladders = promising_ladders(experiment, clock, None)
    if not ladders:
        return ["fp16"], None
    ladder, payoff = min(ladders, key=lambda each: each[1].least_ms)
    return ladder, payoff.steering(payoff.best if payoff.quantizes(payoff.best) else payoff.lowest)
