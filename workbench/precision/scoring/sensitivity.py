"""What each node costs in output error when it alone is lowered."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.data.batch import Batch
from workbench.data.metrics.arrays import Outputs
from workbench.data.metrics.measures import Measure
from workbench.network.evaluation import LayerFailed
from workbench.precision.emulation.pieces import CachedRun, Piece, Pieces
from workbench.precision.scoring.scorer import CACHE_BYTES
from workbench.support import progress

if TYPE_CHECKING:
    import pandas as pd

Swap = Mapping[str, Piece]
"""The pieces that take the place of FP32 ones in a trial."""

_TASKS = 16
_STRETCHES = 15
_MOST_KINDS = 24
_MEASURED_ALONE = 8


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """A sensitivity has the error that each node causes when it alone is lowered.

    Attributes:
        precision: The precision that they were lowered to.
        errors: The output's relative L2 error with only that node lowered, as a fraction, the worst first.
        table: A DataFrame of `node`, `op`, `error`, and the node's `share` of the model's work, from 0 to 1.

    Example:
        >>> worst = next(iter(lab.sensitivity("fp16").errors))
    """

    precision: str
    errors: Mapping[str, float]
    _shares: Mapping[str, float]
    _ops: Mapping[str, str]
    _measure: str

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table has a row for each node, with its share of the model's work."""
        import pandas as pd

        rows = [(node, self._ops[node], error, self._shares[node]) for node, error in self.errors.items()]
        return pd.DataFrame(rows, columns=["node", "op", "error", "share"])

    def plot(self, *, most: int = 25) -> Any:
        """Return a plotly figure of the most sensitive nodes.

        Args:
            most: How many nodes to draw. Defaults to 25.

        Example:
            >>> figure = lab.sensitivity("fp16").plot(most=5)
        """
        from workbench.precision.explain.plots import ranked_sensitivity

        return ranked_sensitivity(self.table, self.precision, self._measure, most)

    def __repr__(self) -> str:
        return f"<sensitivity of {len(self.errors):,} nodes to {self.precision.upper()}>"


@dataclass(frozen=True)
class Trials:
    """Trials hold all that they need and can be pickled, so they can run in other processes and on other machines."""

    full: Pieces
    batch: Batch
    truth: Outputs
    measure: Measure

    def errors(self, swaps: Sequence[Swap], executor: Executor | None) -> list[float]:
        found: list[float] = []
        progress.report("Measuring sensitivity", 0, len(swaps))
        errors = self._each(swaps) if executor is None else self._spread(swaps, executor)
        for error in errors:
            found.append(error)
            progress.report("Measuring sensitivity", len(found), len(swaps))
        return found

    def _each(self, swaps: Sequence[Swap]) -> Iterator[float]:
        cached = CachedRun(self.batch.inputs, self.truth.keys(), CACHE_BYTES)
        cached.run(self.full)
        for swap in swaps:
            try:
                found = cached.run([swap.get(piece.node, piece) for piece in self.full], remember=False)
            except LayerFailed:  # Rounding has changed a size or an index.
                yield math.inf
            else:
                yield self.measure.distance({**self.truth, **found}, self.truth, self.batch)

    def _spread(self, swaps: Sequence[Swap], executor: Executor) -> Iterator[float]:
        size = max(-(-len(swaps) // _TASKS), 1)
        futures = [executor.submit(_task, self, swaps[start : start + size]) for start in range(0, len(swaps), size)]
        try:
            for future in futures:
                yield from future.result()
        finally:
            for future in futures:
                future.cancel()


def _task(trials: Trials, swaps: Sequence[Swap]) -> list[float]:
    return list(trials._each(swaps))


def estimated_errors(
    trials: Trials, swaps: Mapping[str, Swap], kinds: Mapping[str, Hashable], executor: Executor | None
) -> dict[str, float]:
    """Estimate each node's error from a few dozen runs.

    Each stretch of the graph, and each kind of node, is lowered as a whole. Then the likely worst are measured alone.
    A node's squared error is taken to be a factor of its stretch times a factor of its kind.
    """
    nodes = list(kinds)
    common = {kind for kind, _ in Counter(kinds.values()).most_common(_MOST_KINDS)}
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for place, node in enumerate(nodes):
        groups["stretch", place * _STRETCHES // len(nodes)].append(node)
    for node, kind in kinds.items():
        groups["kind", kind if kind in common else None].append(node)
    merged = [{name: piece for node in group for name, piece in swaps[node].items()} for group in groups.values()]
    measured = list(zip(groups.values(), trials.errors(merged, executor), strict=True))
    squares = _fitted(nodes, measured)
    worst = sorted(nodes, key=lambda node: -squares[node])[:_MEASURED_ALONE]
    alone = dict(zip(worst, trials.errors([swaps[node] for node in worst], executor), strict=True))
    return {node: alone.get(node, math.sqrt(squares[node])) for node in nodes}


def _fitted(nodes: Sequence[str], measured: Sequence[tuple[Sequence[str], float]]) -> dict[str, float]:
    """Return squared errors that add up to those of the groups, by iterative proportional fitting."""
    broken = Counter(node for group, error in measured if error == math.inf for node in group)
    squares = {node: 1.0 for node in nodes if broken[node] < 2}
    for _ in range(20):
        for group, error in measured:
            if not error < math.inf:
                continue
            total = sum(squares[node] for node in group)
            if total:
                squares |= {node: squares[node] / total * error * error for node in group}
    return {node: squares.get(node, math.inf) for node in nodes}
