"""The scales of activations, and weights in their stored form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from workbench.compile.formats import CALIBRATED, FORMATS, Setting
from workbench.network.dtypes import Array
from workbench.precision.analysis import Analysis, Operand, Site, block_size
from workbench.precision.quantize.clipping import METHODS
from workbench.precision.quantize.gptq import HessianFactor, costs_of, factor_hessians, int4_steps, rounded_codes
from workbench.precision.quantize.smoothquant import SmoothQuantScales, smoothquant_scales
from workbench.precision.quantize.statistics import Calibration, Statistics
from workbench.support.errors import BadInput

Result = TypeVar("Result")

_CODES = {"int8": (-127, 127), "int4": (-8, 7)}


@dataclass(frozen=True)
class ActivationScale:
    scale: Array
    smoothing: Array | None
    """SmoothQuant's factor for each channel, which is applied first."""
    shifts: Array | None = None
    """The shift of each channel, which is added after the factor."""


@dataclass(frozen=True)
class StoredWeight:
    values: Array
    scale: Array
    axis: int | None
    block_size: int | None = None


def _smoothable(analysis: Analysis) -> dict[str, list[Site]]:
    """Return each activation that SmoothQuant can rescale, with the nodes whose weights it meets."""
    readers: dict[str, list[Site]] = {}
    for site in analysis.sites.values():
        if site.weight and site.weight.inner_axis is not None:
            readers.setdefault(site.operands[0].name, []).append(site)
    # A shortcut shares its Q/DQ pair with the convolution that reads the same tensor.
    shortcuts = {site.operands[0].name for site in analysis.sites.values() if len(site.operands) == 1}
    return {
        name: sites
        for name, sites in readers.items()
        if name not in shortcuts and len({site.channel_axis for site in sites}) == 1
    }


def _inputs_of_matrices(analysis: Analysis) -> dict[tuple[str, int | None], dict[str, None]]:
    """Return the activations that each matrix of weights meets along each axis. It is stored once for them all."""
    found: dict[tuple[str, int | None], dict[str, None]] = {}
    for site in analysis.sites.values():
        if (weight := site.weight) and weight.inner_axis is not None and site.op != "Conv":
            found.setdefault((weight.name, weight.inner_axis), {})[site.operands[0].name] = None
    # A table's rows are read as they are, so they can't make up for each other to suit a product that is tied to it.
    tables = {(site.weight.name, 1) for site in analysis.sites.values() if site.weight and site.op == "Gather"}
    return {key: names for key, names in found.items() if key not in tables}


class Quantizers:
    """Quantizers work out each scale and weight once, and for no plan, so that a node is the same in every plan."""

    def __init__(self, analysis: Analysis, calibrate: Callable[[], Calibration], method: str, smooth: bool) -> None:
        if method not in METHODS:
            raise BadInput(f"The method '{method}' is unknown.", hint=f"Use one of {', '.join(METHODS)}.")
        self.analysis = analysis
        self._calibrate = calibrate
        self._method = method
        self._smoothable = _smoothable(analysis) if smooth else {}
        self._inputs = _inputs_of_matrices(analysis)
        self._results: dict[Hashable, Any] = {}

    def rounded(self, name: str, precision: str) -> Array:
        with np.errstate(over="ignore"):
            return self._once((name, precision), lambda: self._constant(name).astype(FORMATS[precision].dtype))

    def has_seen(self, site: Site) -> bool:
        """Tell whether calibration ran the node, which it need not do in a branch."""
        found = (self._calibrate()._tensors.get(each.name) for each in site.operands if not each.is_weight)
        return all(each is not None and each.counts.any() for each in found)

    def smoothed_input(self, site: Site, precision: str) -> str | None:
        """Return the name of the site's activation, if its outliers are moved into the weights."""
        if precision != "int8" or site.weight is None or site.weight.inner_axis is None:
            return None
        name = site.operands[0].name
        return name if name in self._smoothable and self._smoothing(name) else None

    def set_aside(self, site: Site, setting: Setting) -> tuple[Array, Array] | None:
        """Return the outlier channels that are multiplied in floats beside the INT8 product, and their weights."""
        smoothing = self._smoothing_at(site, setting)
        if smoothing is None or not smoothing.aside.size:
            return None
        gain = self.analysis.nodes[site.name].attributes.get_float("alpha", 1.0)
        rows = self._by_input_channel(site)[smoothing.aside] * gain
        return smoothing.aside, rows.astype(FORMATS[setting.floats].dtype)

    def offset(self, site: Site, setting: Setting) -> Array | None:
        """Return what is added to a product whose input is shifted, to undo that and the mean error of its weights."""
        smoothing = self._smoothing_at(site, setting)
        if site.weight is None or smoothing is None or smoothing.shifts is None:
            return None
        means = self._statistics(site.operands[0].name).means
        stored = self.weight(site, site.weight, setting)
        shifted = means * smoothing.of_activations + smoothing.shifts * float(_scale(smoothing.limit, setting))
        got = np.einsum("i,ij->j", shifted, np.moveaxis(stored.values, site.weight.inner_axis or 0, 0))
        wanted = np.einsum("i,ij->j", means * (smoothing.of_activations > 0), self._by_input_channel(site))
        gain = self.analysis.nodes[site.name].attributes.get_float("alpha", 1.0)
        return ((wanted - got * stored.scale.astype(float)) * gain).astype(FORMATS[setting.floats].dtype)

    def corrected_bias(self, site: Site, setting: Setting) -> Array | None:
        """Return a convolution's bias, with the mean of the error that its rounded weights make taken out."""
        inputs = self.analysis.nodes[site.name].inputs
        given = inputs[2] if len(inputs) > 2 else None
        bias = np.zeros(()) if given is None else self.analysis.constant(given.name)
        if site.op != "Conv" or setting.quantized not in CALIBRATED or site.weight is None or bias is None:
            return None
        found = self._statistics(site.operands[0].name)
        stored = self.weight(site, site.weight, setting)
        weights = self._constant(site.weight.name)
        if found.sums.size % weights.shape[1]:
            return None
        means = (found.sums / found.rows).reshape(-1, weights.shape[1])
        by_input = (*weights.shape[:2], -1)
        kept = stored.values.reshape(by_input).sum(2, dtype=np.float32) * stored.scale.astype(np.float32)[:, None]
        if smoothing := self._smoothing_at(site, setting):
            kept *= smoothing.of_activations
        lost = (weights.reshape(by_input).sum(2) - kept) * means.repeat(len(weights) // len(means), 0)
        return (bias + lost.sum(1)).astype(FORMATS[setting.floats].dtype)

    def activation(self, site: Site, operand: Operand, setting: Setting) -> ActivationScale:
        found = self._statistics(operand.name)
        precision = setting.precision
        if self.smoothed_input(site, precision) and (smoothing := self._smoothing(operand.name)):
            spatial = self.analysis.values[operand.name].type.rank - 2 if site.op == "Conv" else 0
            factors = smoothing.of_activations.reshape(-1, *[1] * spatial).astype(FORMATS[setting.floats].dtype)
            scale = _scale(smoothing.limit, setting)
            shifts = None if smoothing.shifts is None else (smoothing.shifts * float(scale)).astype(factors.dtype)
            return ActivationScale(scale, factors, shifts)
        # FP8's steps grow with the value, so clipping would buy it nothing.
        limit = self._limit(operand.name) if precision == "int8" else found.peaks.max()
        return ActivationScale(_scale(limit, setting), None)

    def weight(self, site: Site, operand: Operand, setting: Setting) -> StoredWeight:
        smoothed = self.smoothed_input(site, setting.precision)
        # A table is laid out as the weights of a Gemm that is tied to it, which then share one stored tensor.
        operand = replace(operand, position=0, inner_axis=1 if site.op == "Gather" else operand.inner_axis)

        def store() -> StoredWeight:
            weights = self._constant(operand.name)
            if smoothing := self._smoothing_at(site, setting):
                later_axes = weights.ndim - 1 - (operand.inner_axis or 0)
                weights = weights * smoothing.of_weights.reshape(-1, *[1] * later_axes)
            if setting.precision in _CODES and weights.ndim == 2 and operand.inner_axis is not None and weights.size:
                return _stored_matrix(weights, operand, setting, self._hessian_factors(operand, smoothed))
            return _stored(weights, operand, setting)

        return self._once((operand, setting, smoothed), store)

    def _hessian_factors(self, weight: Operand, smoothed: str | None) -> list[HessianFactor]:
        """Return what GPTQ needs to round `weight`, or nothing where there is no real data to go by."""
        names = [smoothed] if smoothed else self._inputs.get((weight.name, weight.inner_axis), ())
        if not names:
            return []
        calibration = self._calibrate()
        if calibration.generated:
            return []
        size = self._constant(weight.name).shape[weight.inner_axis or 0]
        known = (calibration._tensors.get(name) for name in names)
        seen = [each for each in known if each and each.cosines is not None and each.peaks.size == size]
        smoothing = self._smoothing(smoothed) if smoothed else None
        hessians = _summed([_smoothed_hessians(each, smoothing) for each in seen])
        return factor_hessians(hessians, sum(each.rows for each in seen))

    def _limit(self, name: str) -> float:
        found = self._statistics(name)
        peak = float(found.peaks.max())
        if not peak:
            return 0.0
        return self._once(("limit", name), lambda: METHODS[self._method](found.counts, peak))

    def _by_input_channel(self, site: Site) -> Array:
        assert site.weight is not None
        return np.moveaxis(self._constant(site.weight.name), site.weight.inner_axis or 0, 0)

    def _smoothing_at(self, site: Site, setting: Setting) -> SmoothQuantScales | None:
        name = self.smoothed_input(site, setting.precision)
        return self._smoothing(name) if name else None

    def _smoothing(self, name: str) -> SmoothQuantScales | None:
        def choose() -> SmoothQuantScales | None:
            found = self._statistics(name)
            sites = self._smoothable[name]
            weights = [np.abs(self._by_input_channel(site)) for site in sites]
            magnitudes = np.concatenate([each.max(tuple(range(2, each.ndim))) for each in weights], axis=1)
            if found.peaks.size != len(magnitudes):
                return None
            return smoothquant_scales(found, magnitudes, is_convolution=sites[0].op == "Conv")

        return self._once(("smoothing", name), choose)

    def _statistics(self, name: str) -> Statistics:
        found = self._calibrate()._tensors.get(name)
        if found is None:
            raise BadInput(f"The calibration knows no tensor '{name}'.", hint="It was made for another model.")
        return found

    def _constant(self, name: str) -> Array:
        array = self.analysis.constant(name)
        assert array is not None
        return array

    def _once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


def _smoothed_hessians(found: Statistics, smoothing: SmoothQuantScales | None) -> Iterator[tuple[slice, Array]]:
    """Yield an input's Hessians after SmoothQuant. Where it is shifted, an offset takes care of its mean."""
    for group, matrix in found.hessians():
        if smoothing and smoothing.shifts is not None:
            matrix -= np.outer(found.means[group], found.means[group])
        if smoothing:
            matrix *= np.outer(smoothing.of_activations[group], smoothing.of_activations[group])
        yield group, matrix


def _summed(inputs: list[Iterator[tuple[slice, Array]]]) -> Iterator[tuple[slice, Array]]:
    """Yield each group of channels with the sum of its Hessians over several inputs."""
    for parts in zip(*inputs, strict=True):
        group, _ = parts[0]
        yield group, reduce(np.add, (hessian for _, hessian in parts))


def _scale(limit: Any, setting: Setting) -> Array:
    """Return the scale that maps `limit` to the greatest code. It is above zero in the type that holds it."""
    holder = FORMATS[setting.floats]
    scale = np.asarray(limit, float) / FORMATS[setting.precision].largest
    scale = np.where(scale > 0, scale, 1)
    return np.asarray(np.clip(scale, max(holder.smallest, 1e-30), holder.largest), holder.dtype)


def _stored_matrix(weights: Array, operand: Operand, setting: Setting, factors: list[HessianFactor]) -> StoredWeight:
    inner = operand.inner_axis or 0
    form = FORMATS[setting.precision]
    matrix = np.moveaxis(weights, inner, 0)
    block = None
    if setting.precision == "int4":
        block = block_size(weights, operand)
        costs = costs_of(factors) if factors else np.ones(len(matrix))
        scale = _scale(int4_steps(matrix, block or len(matrix), costs) * form.largest, setting)
    else:
        scale = _scale(np.maximum(matrix.max(0), -matrix.min(0))[None], setting)
    codes = rounded_codes(matrix, scale.astype(np.float32), _CODES[setting.precision], factors)
    values = np.moveaxis(codes, 0, inner).astype(form.dtype, order="C")
    if block:
        return StoredWeight(values, np.ascontiguousarray(np.moveaxis(scale, 0, inner)), inner, block)
    return StoredWeight(values, scale[0], operand.channel_axis)


def _stored(weights: Array, operand: Operand, setting: Setting) -> StoredWeight:
    axis = operand.channel_axis
    form = FORMATS[setting.precision]
    others = tuple(each for each in range(weights.ndim) if each != axis)
    scale = _scale(np.abs(weights).max(others, keepdims=True, initial=0), setting)
    steps = np.clip(weights / scale.astype(np.float32), -form.largest, form.largest)
    if setting.precision != "fp8":
        steps = np.rint(steps)
    values = steps.astype(form.dtype)
    return StoredWeight(values, scale.reshape(() if axis is None else -1), axis)
