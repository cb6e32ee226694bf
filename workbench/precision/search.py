"""The search for the nodes to keep high. It needs few runs of the whole model."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from workbench.precision.sensitivity import Sensitivity, keeping_order
from workbench.support import progress

_MOST_RELEASE_TRIALS = 80
_MOST_FINAL_TRIALS = 16


@dataclass(frozen=True)
class Score:
    error: float
    """The worst output's relative L2 error, or how much of the metric is lost."""
    share: float
    """The part of the model's work that is in low precision, from 0 to 1."""


class Search:
    """Nodes whose range is at fault are found with no trial each. Only if that is not enough is sensitivity measured.

    It can be cut short at any point, as `best` is always the best of what has been tried.
    """

    def __init__(self, nodes: Collection[str], score: Callable[[frozenset[str]], Score], limit: float) -> None:
        self._nodes, self._score, self._limit = nodes, score, limit
        self.tried: dict[frozenset[str], Score] = {}
        self.without: dict[str, float] = {}
        """For a kept node, the error that lowering it too was seen to give."""
        self._kept: frozenset[str] = frozenset()

    @property
    def best(self) -> frozenset[str]:
        """The most work in low precision inside the limit, or else the least error, with at least one node low."""

        def merit(kept: frozenset[str]) -> tuple[float, ...]:
            score = self.tried[kept]
            within = score.error <= self._limit
            return len(kept) < len(self._nodes), within, score.share if within else -score.error, -len(kept)

        return max(self.tried, key=merit)

    def run(self, suspects: Callable[[], Sequence[str]], sensitivity: Callable[[], Sensitivity]) -> None:
        if self._fits(()):
            return
        if (found := suspects()) and self._fits(found):
            self._kept = frozenset(found)
            self._release(found)
            if len(self._kept) < len(self._nodes):
                return
        measured = sensitivity()
        order = [node for node in keeping_order(measured) if node in self._nodes]
        order = order[: self._fewest(order)]
        self._kept = frozenset(order)
        self._release([node for node in order if measured.errors[node] == math.inf])
        self._fill(order, measured)

    def _fits(self, kept: Collection[str]) -> bool:
        if (key := frozenset(kept)) not in self.tried:
            progress.report(f"Searching, {len(key):,} nodes kept", len(self.tried))
            self.tried[key] = self._score(key)
        return self.tried[key].error <= self._limit

    def _fewest(self, order: Sequence[str]) -> int:
        too_few, enough = 0, len(order)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if self._fits(order[:middle]) else (middle, enough)
        return enough

    def _lowers(self, nodes: Sequence[str]) -> bool:
        rest = self._kept.difference(nodes)
        if self._fits(rest):
            self._kept = rest
        elif len(nodes) == 1:
            self.without[nodes[0]] = self.tried[rest].error
        return self._kept == rest

    def _release(self, nodes: Sequence[str]) -> None:
        """Lower again whatever need not be kept: by halves, the least likely culprits first."""
        groups, end = [nodes], len(self.tried) + _MOST_RELEASE_TRIALS
        while groups and len(self.tried) < end:
            if (group := groups.pop()) and not self._lowers(group) and len(group) > 1:
                groups += [group[: len(group) // 2], group[len(group) // 2 :]]

    def _fill(self, order: Sequence[str], measured: Sensitivity) -> None:
        """Spend what is left of the limit on the kept nodes with the most work that look as if they fit."""
        end = len(self.tried) + _MOST_FINAL_TRIALS
        for node in sorted(self._kept.intersection(order), key=lambda node: (-measured._shares[node], node)):
            now = self.tried[self._kept].error if self._kept in self.tried else 0.0
            if len(self.tried) < end and math.hypot(now, measured.errors[node] / 2) <= self._limit:
                self._lowers([node])
