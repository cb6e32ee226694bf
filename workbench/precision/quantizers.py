"""The scales of activations, and weights in their stored form."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from workbench.errors import BadInput
from workbench.network.dtypes import Array
from workbench.precision.formats import FORMATS, Setting
from workbench.precision.statistics import Calibration, Statistics
from workbench.precision.subject import Operand, Site, Subject
from workbench.precision.thresholds import METHODS

Result = TypeVar("Result")

_INT4_BLOCKS = (64, 128)
_MIGRATION_STRENGTHS = np.linspace(0.1, 1, 10)
_MOST_MIGRATION = 2.0**10


@dataclass(frozen=True)
class ActivationScale:
    scale: Array
    smoothing: Array | None
    """What each channel is multiplied by first."""


@dataclass(frozen=True)
class StoredWeight:
    values: Array
    scale: Array
    axis: int | None
    block_size: int | None = None


def matrix_readers(subject: Subject) -> dict[str, list[Operand]]:
    """Each activation that meets weight matrices, with those matrices."""
    readers: dict[str, list[Operand]] = {}
    for site in subject.sites.values():
        if site.weight and site.weight.inner_axis is not None:
            readers.setdefault(site.operands[0].name, []).append(site.weight)
    return readers


class Quantizers:
    """Each result is worked out once, and depends on no plan, so that a node is the same in every plan."""

    def __init__(self, subject: Subject, calibrate: Callable[[], Calibration], method: str, smooth: bool) -> None:
        if method not in METHODS:
            raise BadInput(f"The method '{method}' is unknown.", hint=f"Use one of {', '.join(METHODS)}.")
        self._subject, self._calibrate, self._method = subject, calibrate, method
        self._matrices = matrix_readers(subject) if smooth else {}
        self._results: dict[Hashable, Any] = {}

    def rounded(self, name: str, precision: str) -> Array:
        with np.errstate(over="ignore"):
            return self._once((name, precision), lambda: self._constant(name).astype(FORMATS[precision].dtype))

    def smoothed_input(self, site: Site, precision: str) -> str | None:
        """The name of the site's activation, if its outliers are moved into the weights."""
        if precision != "int8" or site.weight is None or site.weight.inner_axis is None:
            return None
        name = site.operands[0].name
        return name if name in self._matrices and self._divisors(name) is not None else None

    def activation(self, site: Site, operand: Operand, setting: Setting) -> ActivationScale:
        found, precision = self._statistics(operand.name), setting.precision
        if self.smoothed_input(site, precision):
            divisors = self._divisors(operand.name)
            assert divisors is not None
            smoothing = (1 / divisors).astype(FORMATS[setting.floats].dtype)
            return ActivationScale(_scale((found.peaks / divisors).max(), setting), smoothing)
        # FP8's steps grow with the value, so clipping would buy it nothing.
        limit = self._limit(operand.name) if precision == "int8" else found.peaks.max()
        return ActivationScale(_scale(limit, setting), None)

    def weight(self, site: Site, operand: Operand, setting: Setting) -> StoredWeight:
        smoothed = self.smoothed_input(site, setting.precision)

        def store() -> StoredWeight:
            weights = self._constant(operand.name)
            if smoothed and (divisors := self._divisors(smoothed)) is not None:
                weights = weights * np.expand_dims(divisors, operand.channel_axis or 0)
            return _stored(weights, operand, setting)

        return self._once((operand, setting, smoothed), store)

    def _limit(self, name: str) -> float:
        found = self._statistics(name)
        peak = float(found.peaks.max())
        return self._once(("limit", name), lambda: peak and METHODS[self._method](found.counts, peak))

    def _divisors(self, name: str) -> Array | None:
        def choose() -> Array | None:
            found = self._statistics(name)
            matrices = [np.moveaxis(self._constant(w.name), w.inner_axis or 0, 0) for w in self._matrices[name]]
            if found.peaks.size != len(matrices[0]):
                raise BadInput(f"The calibration has another number of channels for '{name}' than the model.")
            return _migration(found, np.abs(np.concatenate(matrices, axis=1)))

        return self._once(("divisors", name), choose)

    def _statistics(self, name: str) -> Statistics:
        if (found := self._calibrate()._tensors.get(name)) is None:
            raise BadInput(f"The calibration knows no tensor '{name}'.", hint="It was made for another model.")
        return found

    def _constant(self, name: str) -> Array:
        array = self._subject.constant(name)
        assert array is not None
        return array

    def _once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


def _scale(limit: Any, setting: Setting) -> Array:
    """A scale must be above zero in the type that holds it."""
    holder = FORMATS[setting.floats]
    scale = np.asarray(limit, float) / FORMATS[setting.precision].largest
    return np.asarray(np.clip(np.where(scale > 0, scale, 1), max(holder.smallest, 1e-30), holder.largest), holder.dtype)


def _stored(weights: Array, operand: Operand, setting: Setting) -> StoredWeight:
    axis, inner = operand.channel_axis, operand.inner_axis
    sizes = _INT4_BLOCKS if setting.precision == "int4" and inner is not None else ()
    if block := next((size for size in sizes if weights.shape[inner or 0] % size == 0), None):
        assert inner is not None
        blocks = weights.reshape(*weights.shape[:inner], -1, block, *weights.shape[inner + 1 :])
        scale = _scale(np.abs(blocks).max(inner + 1), setting)
        return StoredWeight(_quantize(weights, scale.repeat(block, inner), setting), scale, inner, block)
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scale = _scale(np.abs(weights).max(others, keepdims=True, initial=0), setting)
    return StoredWeight(_quantize(weights, scale, setting), scale.reshape(() if axis is None else -1), axis)


def _quantize(weights: Array, scale: Array, setting: Setting) -> Array:
    form = FORMATS[setting.precision]
    steps = np.clip(weights / scale.astype(np.float32), -form.largest, form.largest)
    return (steps if setting.precision == "fp8" else np.rint(steps)).astype(form.dtype)


def _migration(found: Statistics, magnitudes: Array) -> Array | None:
    """SmoothQuant's divisor for each channel, at the strength that leaves the least rounding noise in the product."""
    if not found.peaks.any() or not magnitudes.any():
        return None
    peaks, rows = (np.maximum(x, x.max() / _MOST_MIGRATION) for x in (found.peaks, magnitudes.max(1)))
    powers = found.energies * found.peaks.size / found.counts.sum()
    gains = np.einsum("ij,ij->i", magnitudes, magnitudes)

    def noise(divisors: Array) -> float:
        of_activations = (found.peaks / divisors).max() ** 2 * (divisors**2 @ gains)
        column_peaks = (magnitudes * divisors[:, None].astype(np.float32)).max(0)
        return of_activations + (column_peaks @ column_peaks) * (powers / divisors**2).sum()

    best = min((peaks**strength / rows ** (1 - strength) for strength in _MIGRATION_STRENGTHS), key=noise)
    return (best / np.median(best)).astype(np.float32) if noise(best) < 0.8 * noise(np.ones(len(peaks))) else None
