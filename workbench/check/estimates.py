"""How much a program loses on some batches, and how sure that figure is."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.data.batch import Batch
from workbench.data.metrics.arrays import Outputs, is_numeric
from workbench.data.metrics.measures import Measure
from workbench.network.dtypes import Array, widened
from workbench.network.evaluation import LayerFailed

CONFIDENCE = 0.95

_RESAMPLINGS = 1000
_LEAST_ACCURACY = 0.3
_FEWEST_FOR_AN_INTERVAL = 8


@dataclass(frozen=True, eq=False)
class Expected:
    """A batch with what its measure keeps of the reference: of a decoder's logits, a number for each token."""

    batch: Batch
    kept: Any
    not_finite: dict[str, Array | None]
    """For each output, where the reference itself has NaN or infinity, if anywhere."""

    @classmethod
    def of(cls, batch: Batch, reference: Outputs, measure: Measure) -> Expected:
        return cls(batch, measure.expect(reference, batch), {n: _not_finite(x) for n, x in reference.items()})

    @property
    def nbytes(self) -> int:
        return _bytes(self.kept)

    def is_broken(self, outputs: Outputs) -> bool:
        """Tell whether there is NaN or infinity that FP32 lacks. Padding counts, as the next step reads it."""
        for name, array in outputs.items():
            if (ours := _not_finite(array)) is not None:
                theirs = self.not_finite[name]
                if theirs is None or theirs.shape != ours.shape or (ours & ~theirs).any():
                    return True
        return False


def _bytes(kept: object) -> int:
    if isinstance(kept, dict | list | tuple):
        return sum(map(_bytes, kept.values() if isinstance(kept, dict) else kept))
    return getattr(kept, "nbytes", 0)


def _not_finite(array: Any) -> Array | None:
    if not is_numeric(array) or array.dtype.kind in "biu":
        return None
    finite = np.isfinite(widened(array))
    return None if finite.all() else ~finite


@dataclass(frozen=True, eq=False)
class ErrorEstimate:
    measure: Measure
    rows: Array | None
    """A tally for each sample. None if the program gives NaN or infinity, or does not run."""

    @classmethod
    def of(cls, measure: Measure, results: Iterable[tuple[Expected, Outputs]]) -> ErrorEstimate:
        rows = []
        try:
            for expected, outputs in results:
                if expected.is_broken(outputs):
                    return cls(measure, None)
                rows.append(measure.tally(outputs, expected.kept, expected.batch))
        except LayerFailed:  # Rounding has changed a size or an index.
            return cls(measure, None)
        return cls(measure, np.concatenate(rows))

    def joined(self, other: ErrorEstimate) -> ErrorEstimate:
        """Return the estimate on the samples of both."""
        if self.rows is None or other.rows is None:
            return ErrorEstimate(self.measure, None)
        return ErrorEstimate(self.measure, np.concatenate([self.rows, other.rows]))

    @cached_property
    def error(self) -> float:
        with np.errstate(invalid="ignore"):
            loss = math.inf if self.rows is None else float(self.measure.loss(self.rows.sum(0)))
        return math.inf if math.isnan(loss) else loss

    @property
    def levels(self) -> tuple[float, float] | None:
        return None if self.rows is None else self.measure.levels(self.rows.sum(0))

    @property
    def hits(self) -> int | None:
        """How many answers were each right or wrong."""
        return round(self.rows[:, 2].sum()) if self.rows is not None and self.measure.counts_hits else None

    @property
    def has_odd_labels(self) -> bool:
        """Whether FP32 gets so little right that there is little to lose."""
        return bool(self.hits and self.rows is not None and self.rows[:, 3].sum() < _LEAST_ACCURACY * self.hits)

    @property
    def spread(self) -> float:
        """The standard error."""
        return 0.0 if self._resampled is None else float(self._resampled.std())

    @property
    def interval(self) -> tuple[float, float] | None:
        """The bootstrap's interval. That sees no risk in what never went wrong, so hits get binomial bounds too."""
        if self._resampled is None or self.rows is None or len(self.rows) < _FEWEST_FOR_AN_INTERVAL or self.hits == 0:
            return None
        low, high = np.quantile(self._resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        if self.measure.counts_hits:
            lost, gained, count, full = self.rows.sum(0)
            # Only an answer that FP32 gets wrong can be gained.
            fewer = _binomial_margins(lost, count)
            more = _binomial_margins(gained, count) if full < count else (0, 0)
            low = min(low, self.error - math.hypot(fewer[0], more[1]))
            high = max(high, self.error + math.hypot(fewer[1], more[0]))
        return float(min(low, self.error)), float(max(high, self.error))

    @cached_property
    def _resampled(self) -> Array | None:
        if self.rows is None or len(self.rows) < 2 or self.error == math.inf:
            return None
        count = len(self.rows)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
        return self.measure.loss(draws @ self.rows)


def _binomial_margins(events: float, count: float) -> tuple[float, float]:
    """Return how far Clopper and Pearson's interval reaches below and above the share that was seen."""
    from scipy.special import betaincinv  # Slow to import, and only a metric needs it.

    events = min(events, count)  # A text may have more edits than characters.
    low = betaincinv(events, count - events + 1, (1 - CONFIDENCE) / 2) if events else 0.0
    high = betaincinv(events + 1, count - events, (1 + CONFIDENCE) / 2) if events < count else 1.0
    return events / count - low, high - events / count
