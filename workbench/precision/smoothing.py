"""Moving outliers from a product's activations into its weights, as SmoothQuant does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.network.dtypes import Array
from workbench.precision.statistics import Statistics

_STRENGTHS = np.linspace(0.1, 1, 10)
_WIDEST_SPREAD = 2.0**10
_WORTHWHILE_NOISE = 0.8
_WORTHWHILE_NOISE_OF_CONVOLUTIONS = 0.2
"""Smoothed tensors are not clipped, which suits most convolutions less well."""
_EXTREME = 32
_MOST_SET_ASIDE = 4


@dataclass(frozen=True)
class Smoothing:
    of_activations: Array
    of_weights: Array
    """What each input channel is multiplied by on the two sides. Both are zero for a channel that is set aside."""
    aside: Array
    """Channels that are extreme on both sides, so that neither can take the other's outlier. They stay in floats."""


def choose_smoothing(found: Statistics, magnitudes: Array, *, is_convolution: bool) -> Smoothing | None:
    """At the strength that leaves the least rounding noise in the product. `magnitudes` has a row for each channel."""
    reach = found.peaks * magnitudes.max(1, initial=0)
    if not (typical := np.percentile(reach, 99, method="lower")):
        return None
    largest = np.argsort(-reach)[: 0 if is_convolution else _MOST_SET_ASIDE]
    aside = np.sort(largest[reach[largest] > _EXTREME * typical]).astype(np.int64)
    rest = np.delete(np.arange(reach.size), aside)
    worthwhile = _WORTHWHILE_NOISE_OF_CONVOLUTIONS if is_convolution else _WORTHWHILE_NOISE
    divisors = _divisors(found.peaks[rest], found.energies[rest] / found.rows, magnitudes[rest], worthwhile)
    if divisors is None and not aside.size:
        return None
    factors = np.zeros((2, reach.size), np.float32)
    factors[:, rest] = 1 if divisors is None else (1 / divisors, divisors)
    return Smoothing(factors[0], factors[1], aside)


def _divisors(peaks: Array, powers: Array, magnitudes: Array, worthwhile: float) -> Array | None:
    gains = np.einsum("ij,ij->i", magnitudes, magnitudes)

    def noise(divisors: Array) -> float:
        column_peaks = (magnitudes * divisors[:, None].astype(np.float32)).max(0)
        of_weights = (column_peaks @ column_peaks) * (powers / divisors**2).sum()
        return of_weights + (peaks / divisors).max() ** 2 * (divisors**2 @ gains)

    inputs, rows = (np.maximum(x, x.max() / _WIDEST_SPREAD) for x in (peaks, magnitudes.max(1)))
    best = min((inputs**strength / rows ** (1 - strength) for strength in _STRENGTHS), key=noise)
    return best / np.median(best) if noise(best) < worthwhile * noise(np.ones(len(peaks))) else None
