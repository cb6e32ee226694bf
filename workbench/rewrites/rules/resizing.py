"""Resize with any of its options, as a weighted sum of neighbours along one axis at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.importers.resampling import BY_GATHERING
from workbench.network.dtypes import FLOAT32, INT64, is_float
from workbench.network.types import normal_axes
from workbench.rewrites.blocks.floats import exact_quotient
from workbench.rewrites.blocks.gathering import take_nearest, total, within
from workbench.rewrites.blocks.sizes import (
    Size,
    arange,
    as_tensor,
    ceil_quotient,
    entries,
    settled,
    size,
    trailing,
    unsqueeze,
)
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel, Unsupported

_BY_SCALE = "up where the axis shrinks"
"""The rounding before opset 11, for which nearest_mode has no name."""
_Divide = Callable[[Ref, Ref], Ref]


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Size
    new: Size
    scale: Ref

    @property
    def is_unchanged(self) -> bool:
        return self.scale.is_constant and self.scale.numpy() == 1


@dataclass(frozen=True)
class _Filter:
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"
    antialias: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0

    def apply(self, x: Ref, axis: _Axis, centres: Ref) -> Ref:
        op = x.op
        if self.mode == "nearest":
            return take_nearest(x, axis.index, settled(self._nearest(axis, centres).astype(INT64)))
        reach = self._reach(axis)
        positions = unsqueeze(op.Floor(centres).astype(INT64), 1) + (arange(op, reach * 2) + (1 - reach))
        distances = op.Abs(positions.astype(FLOAT32) - unsqueeze(centres, 1))
        weights = self._weights(distances * op.Min(axis.scale, 1) if self.antialias else distances)
        if self.exclude_outside:
            weights = op.Where(within(positions, 0, axis.old), weights, 0)
        weights = settled(trailing(weights / op.Max(op.ReduceSum(weights, [1]), 1e-20), x.rank - 1 - axis.index))
        neighbours = take_nearest(x, axis.index, settled(positions))
        if not weights.is_constant or not weights.numpy().all():
            neighbours = op.Where(settled(op.Equal(weights, 0)), 0, neighbours)  # 0 * inf would be NaN.
        return total(neighbours * weights, axis.index + 1)

    def _nearest(self, axis: _Axis, centres: Ref) -> Ref:
        op = centres.op
        if self.nearest_mode == _BY_SCALE:
            return op.Where(axis.scale < 1, op.Ceil(centres), op.Floor(centres))
        shifts = {"floor": 0, "ceil": 0, "round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}
        if self.nearest_mode not in shifts:
            raise InvalidModel(f"nearest_mode is '{self.nearest_mode}', which ONNX does not define.")
        rounding = "Ceil" if self.nearest_mode in ("ceil", "round_prefer_floor") else "Floor"
        return op.make(rounding, centres + shifts[self.nearest_mode])

    def _reach(self, axis: _Axis) -> Size:
        """Return how many neighbours on each side can have weight."""
        if self.mode not in ("linear", "cubic"):
            raise InvalidModel(f"The mode is '{self.mode}', but must be nearest, linear or cubic.")
        support = 1 if self.mode == "linear" else 2
        if not self.antialias:
            return support
        if axis.scale.is_constant:
            return int(np.ceil(support / min(axis.scale.numpy().item(), 1)))
        return ceil_quotient(axis.old * support, axis.new) + support

    def _weights(self, d: Ref) -> Ref:
        if self.mode == "linear":
            return d.op.Max(1 - d, 0)
        a = self.cubic_coeff_a
        near = (d * (a + 2) - (a + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        return d.op.Where(d <= 1, near, d.op.Where(d < 2, far, 0))


@rewrite("Resize", "Upsample")
def resize_by_gathering(
    op: Rewriter,
    x: Ref,
    roi: Ref | None = None,
    scales: Ref | None = None,
    sizes: Ref | None = None,
    *,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    **options: Any,
) -> Ref | None:
    """Gathers the neighbours of each new pixel and weighs them, one axis at a time."""
    mapping = coordinate_transformation_mode
    kernel = _Filter(**options)
    if op.opset < 11:
        scales = roi
        mapping = "asymmetric"
        kernel = _Filter(kernel.mode.removeprefix("bi"), _BY_SCALE)
    if sizes is not None and sizes.shape == (0,):
        sizes = None
    is_computed = op.refusal.diagnostic.fix == BY_GATHERING
    if sizes is None and (scales is None or not (scales.is_constant or is_computed)):
        return None
    op.remark("It is slower than TensorRT's resize layer.")
    chosen = normal_axes(axes or range(x.rank), x.rank)
    y = x if kernel.mode == "nearest" else x.astype(FLOAT32)
    # A new pixel often lies just between two old ones, and then the last digit decides which is the nearest.
    divide: _Divide = exact_quotient if kernel.mode == "nearest" else operator.truediv
    outside = []
    for n, axis in enumerate(_plan(x, chosen, scales, sizes, keep_aspect_ratio_policy, divide)):
        crop = _crop(roi, n, len(chosen)) if mapping == "tf_crop_and_resize" else None
        if axis.is_unchanged and _keeps_whole_axis(crop):
            continue
        centres = _centres(op, axis, mapping, crop, divide)
        y = kernel.apply(y, axis, centres)
        if crop is not None:
            beyond = (centres < 0) | (centres > as_tensor(op, axis.old - 1, FLOAT32))
            outside.append(settled(trailing(beyond, x.rank - 1 - axis.index)))
    for beyond in outside:
        y = op.Where(beyond, extrapolation_value, y)
    return _in_type_of(x, y, kernel)


def _keeps_whole_axis(crop: tuple[Ref, Ref] | None) -> bool:
    return crop is None or [end.is_constant and end.numpy().item() for end in crop] == [0, 1]


def _in_type_of(x: Ref, y: Ref, kernel: _Filter) -> Ref:
    """Return the resized `y` in the element type of the input `x`."""
    if y.dtype != x.dtype and not is_float(x.dtype):
        x.op.caveat("ONNX leaves open how interpolated integers round, so a result may be off by one.")
        if kernel.antialias:
            y = x.op.Round(y)
    return y.astype(x.dtype)


def _plan(
    x: Ref, chosen: Sequence[int], scales: Ref | None, sizes: Ref | None, policy: str, divide: _Divide
) -> list[_Axis]:
    op = x.op
    old = [size(x, axis) for axis in chosen]
    given = sizes or scales
    if given is None or given.shape != (len(chosen),):
        raise InvalidModel(f"Resize needs a scale or a size for each of its {len(chosen)} axes.")
    if sizes is None:
        factors = _factors(given)
        new = [_scaled(n, factor, 0.0) for n, factor in zip(old, factors, strict=True)]
    else:
        new = entries(sizes)
        same = [x.shape[axis] == n for axis, n in zip(chosen, sizes.type.entries(), strict=True)]
        pairs = [None if is_same else pair for *pair, is_same in zip(old, new, same, strict=True)]
        factors = _ratios(op, pairs, policy, divide)
        if policy != "stretch":
            # Sizes are worked out on the host, so a plain division does for them.
            factor = _ratios(op, pairs, policy, operator.truediv)[0]
            new = [_scaled(n, factor, 0.5) for n in old]
    return [_Axis(*fields) for fields in zip(chosen, old, new, factors, strict=True)]


def _ratios(op: Rewriter, pairs: Sequence[Sequence[Size] | None], policy: str, divide: _Divide) -> list[Ref]:
    """Return the scale of each axis from its old size and its new one. None stands for an axis that keeps its size."""
    ratios = []
    for pair in pairs:
        old, new = (as_tensor(op, n, FLOAT32) for n in pair or (1, 1))
        ratios.append(settled(divide(new, old)))
    if policy == "stretch":
        return ratios
    return [settled(op.make("Min" if policy == "not_larger" else "Max", *ratios))] * len(ratios)


def _factors(scales: Ref) -> list[Ref]:
    """Return each scale by itself. Exporters join constant ones to the computed scales, and those axes need no work."""
    op = scales.op
    if scales.is_constant:
        return [op.constant(factor, FLOAT32) for factor in scales.numpy()]
    maker = scales.value.producer()
    if maker is not None and maker.op_type == "Concat" and not maker.domain:
        return [factor for part in maker.inputs if part for factor in _factors(Ref(op, part))]
    return [op.Gather(scales, n) for n in range(scales.static_size(0, "the number of scales"))]


def _scaled(length: Size, factor: Ref, rounding: float) -> Size:
    if factor.is_constant and factor.numpy() == 1:
        return length
    return entries(factor.op.Floor(as_tensor(factor.op, length, FLOAT32) * factor + rounding).astype(INT64))[0]


def _crop(roi: Ref | None, axis: int, count: int) -> tuple[Ref, Ref]:
    if roi is None or roi.shape != (2 * count,):
        raise InvalidModel(f"tf_crop_and_resize needs a roi with a start and an end for each of {count} axes.")
    return roi.op.Gather(roi, axis).astype(FLOAT32), roi.op.Gather(roi, axis + count).astype(FLOAT32)


def _centres(op: Rewriter, axis: _Axis, mapping: str, crop: tuple[Ref, Ref] | None, divide: _Divide) -> Ref:
    """Return where each new pixel lies among the old ones."""
    index = arange(op, axis.new).astype(FLOAT32)
    old = as_tensor(op, axis.old, FLOAT32)
    new = as_tensor(op, axis.new, FLOAT32)
    if crop is not None:
        start, end = crop
        spread = start * (old - 1) + divide(index * (end - start) * (old - 1), op.Max(new - 1, 1))
        return op.Where(new > 1, spread, (start + end) * (old - 1) / 2)
    match mapping:
        case "asymmetric":
            return divide(index, axis.scale)
        case "align_corners":
            return divide(index * (old - 1), op.Max(new - 1, 1))
        case "tf_half_pixel_for_nn":
            return divide(index + 0.5, axis.scale)
        case "half_pixel":
            return divide(index + 0.5, axis.scale) - 0.5
        case "pytorch_half_pixel":
            return op.Where(new > 1, divide(index + 0.5, axis.scale) - 0.5, 0)
        case "half_pixel_symmetric":
            return old / 2 * (1 - divide(new, old * axis.scale)) + divide(index + 0.5, axis.scale) - 0.5
    raise Unsupported(f"It knows no coordinate_transformation_mode '{mapping}'.", hint="Use half_pixel.")
