"""How far a plan's outputs are from the reference, or how much of the user's metric it loses."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.accuracy.comparison import padding_mask
from workbench.accuracy.metrics import Difference, difference
from workbench.network.dtypes import Array, widened
from workbench.network.evaluation import LayerFailed
from workbench.precision.data import Batch
from workbench.precision.pieces import CachedRun, Pieces
from workbench.support.errors import BadInput

Outputs = Mapping[str, Array]
Metric = Callable[[Outputs, Any], float]
"""Takes a batch's outputs and its labels, or None. Higher is better."""

CACHE_BYTES = 2**30


def top1(outputs: Outputs, labels: Array | None) -> float:
    """The share of samples whose label has the highest score in the first output."""
    if labels is None:
        raise BadInput("The metric top1 needs labels.", hint="Put an array named 'labels' beside the inputs.")
    scores = next(iter(outputs.values()))
    if labels.dtype.kind not in "iuf" or not scores.ndim or labels.size != math.prod(scores.shape[:-1]):
        raise BadInput(f"top1 needs one class number for each row of the {list(scores.shape)} scores.")
    hits = scores.argmax(-1) == labels.reshape(scores.shape[:-1])
    return float((hits & ~np.isnan(scores).any(-1)).mean())


def metric_named(metric: Metric | str | None) -> Metric | None:
    if isinstance(metric, str) and metric != "top1":
        raise BadInput(f"The metric '{metric}' is unknown.", hint="Use top1, or a function of outputs and labels.")
    return top1 if isinstance(metric, str) else metric


class Scorer:
    """Scores programs on a few batches, and keeps activations so that the next program reruns only its changes."""

    def __init__(
        self, batches: Sequence[Batch], truths: Sequence[Outputs], mask: str | None, metric: Metric | None = None
    ) -> None:
        self.batches, self.truths, self.mask, self._metric = batches, truths, mask, metric
        self._runs = [CachedRun(batch.inputs, truths[0].keys(), CACHE_BYTES // len(batches)) for batch in batches]
        self.baseline = self._mean_metric(truths) if metric else None
        """The metric of the reference."""

    def error(self, pieces: Pieces, *, remember: bool = True) -> float:
        try:
            return self.error_of(cached.run(pieces, remember=remember) for cached in self._runs)
        except LayerFailed:  # Rounding has changed a size or an index.
            return math.inf

    def worst_batch(self, pieces: Pieces) -> Batch:
        def error(index: int) -> float:
            try:
                found = difference(self._runs[index].run(pieces), self.truths[index])
            except LayerFailed:
                return math.inf
            return found.relative_l2 if found else 0.0

        return self.batches[max(range(len(self.batches)), key=error)]

    def error_of(self, results: Iterable[Outputs]) -> float:
        """`results` has each batch's outputs. Those that are constants may be left out."""
        if self.baseline is not None:
            whole = ({**truth, **found} for truth, found in zip(self.truths, results, strict=True))
            lost = self.baseline - self._mean_metric(whole)
            return math.inf if math.isnan(lost) else lost
        totals: dict[str, Difference] = defaultdict(Difference)
        for batch, truth, found in zip(self.batches, self.truths, results, strict=True):
            for name, array in found.items():
                totals[name].add(array, truth[name], padding_mask(batch.inputs, self.mask))
        return max((total.relative_l2 for total in totals.values()), default=0.0)

    def _mean_metric(self, results: Iterable[Outputs]) -> float:
        assert self._metric is not None
        scores = [
            float(self._metric({name: widened(array) for name, array in outputs.items()}, batch.labels))
            for batch, outputs in zip(self.batches, results, strict=True)
        ]
        return float(np.average(scores, weights=[batch.size for batch in self.batches]))
