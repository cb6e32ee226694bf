"""Scoring the many plans of a search, each by running only what differs from the last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.check.estimates import ErrorEstimate, Expected
from workbench.data.metrics.arrays import Outputs
from workbench.data.metrics.measures import Measure
from workbench.precision.emulation.pieces import CachedRun, Pieces

CACHE_BYTES = 2**28


@dataclass(frozen=True)
class Score:
    """A score says what a plan loses, and how much it lowers.

    Attributes:
        error: The worst output's relative L2 error, or how much of the metric is lost, as a fraction.
        share: The part of the model's work that is in low precision, from 0 to 1.

    Example:
        >>> lab.evaluate("fp16").share
        1.0
    """

    error: float
    share: float


class Scorer:
    """Scores plans on a few batches, and keeps activations so that the next plan reruns only its changes."""

    def __init__(
        self, expected: Sequence[Expected], measure: Measure, constants: Outputs, cache_bytes: int = CACHE_BYTES
    ) -> None:
        """`constants` are the outputs that no piece computes."""
        self.expected = expected
        self._measure = measure
        self._constants = constants
        share = cache_bytes // max(len(expected), 1)
        self._runs = [CachedRun(each.batch.inputs, each.not_finite.keys(), share) for each in expected]

    def estimate(self, pieces: Pieces, which: slice = slice(None)) -> ErrorEstimate:
        pairs = zip(self.expected[which], self._runs[which], strict=True)
        return ErrorEstimate.of(self._measure, ((each, self._outputs(each, run, pieces)) for each, run in pairs))

    def errors(self, pieces: Pieces, count: int | None = None) -> list[float]:
        """Return the error of each batch, or of the first `count`."""
        return [self.estimate(pieces, slice(n, n + 1)).error for n in range(len(self.expected[:count]))]

    def _outputs(self, expected: Expected, run: CachedRun, pieces: Pieces) -> Outputs:
        found = {**self._constants, **run.run(pieces)}
        return {name: found[name] for name in expected.not_finite}
