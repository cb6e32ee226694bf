"""PyramidROIAlign_TRT, which pools each region of a Mask R-CNN from the level that suits its size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.importers.plugins import Meaning, plugin_float, require_layout, stock_plugin
from workbench.network.dtypes import FLOAT32, Array
from workbench.network.types import TensorType
from workbench.support.errors import InvalidModel

_OFFSETS = {0: (0.0, 0.0), 1: (0.0, 0.5), 2: (0.5, 0.5)}
"""For each roi_coords_transform, what is taken from a corner, and where a sample lies in its share of a bin."""


@stock_plugin("PyramidROIAlign_TRT", 5)
def pyramid_roi_align(
    boxes: TensorType,
    *levels: TensorType,
    fpn_scale: int = 224,
    pooled_size: int = 7,
    image_size: Sequence[int] = (1024, 1024),
    roi_coords_absolute: bool = True,
    roi_coords_swap: bool = False,
    roi_coords_plusone: bool = False,
    roi_coords_transform: int = 2,
    sampling_ratio: int = 0,
    legacy: bool = False,
) -> Meaning:
    if np.shape(image_size) != (2,) or min(fpn_scale, pooled_size, *image_size) < 1 or sampling_ratio < 0:
        raise InvalidModel("image_size needs two numbers, all sizes must be positive, and sampling_ratio 0 or more.")
    require_layout("the boxes", boxes, "batch", "boxes", 4)
    require_layout("a level", levels[0], boxes.shape[0], "channels", "height", "width")
    for level in levels[1:]:
        require_layout("a level", level, *levels[0].shape[:2], "height", "width")
    shape = (*boxes.shape[:2], levels[0].shape[1], pooled_size, pooled_size)
    results = [TensorType(plugin_float(boxes, *levels, allowed=[FLOAT32]), shape)]
    if legacy or roi_coords_transform not in _OFFSETS:
        return Meaning(results, None)
    pyramid = _Pyramid(
        image_size=np.array(image_size, FLOAT32),
        least_area=fpn_scale**2 / math.prod(image_size) / 4,
        is_in_pixels=roi_coords_absolute,
        is_y_first=roi_coords_swap,
        counts_last_pixel=roi_coords_plusone,
        offsets=_OFFSETS[roi_coords_transform],
        bins=pooled_size,
        samples=sampling_ratio,
    )
    return Meaning(results, pyramid)


@dataclass(frozen=True, eq=False)
class _Pyramid:
    image_size: Array
    least_area: float
    """The share of the image above which a box is read from the second level. Each later one has four times that."""
    is_in_pixels: bool
    is_y_first: bool
    counts_last_pixel: bool
    offsets: tuple[float, float]
    bins: int
    samples: int

    def __call__(self, boxes: Array, *levels: Array) -> Array:
        corners = np.sort(np.nan_to_num(boxes).reshape(*boxes.shape[:2], 2, 2), axis=2)
        if not self.is_y_first:
            corners = corners[..., ::-1]
        if self.is_in_pixels:
            corners = corners / self.image_size
        corners = corners.clip(0, 1)
        sides = corners[:, :, 1] - corners[:, :, 0]
        if self.counts_last_pixel:
            sides += 1 / self.image_size
        chosen = np.searchsorted(np.array([1, 4, 16], FLOAT32) * self.least_area, sides.prod(-1))
        result = np.zeros((*boxes.shape[:2], levels[0].shape[1], self.bins, self.bins), FLOAT32)
        for sample, box in np.ndindex(chosen.shape):
            image = levels[chosen[sample, box]][sample]
            rows, down = self._weights(corners[sample, box, :, 0], image.shape[1])
            columns, across = self._weights(corners[sample, box, :, 1], image.shape[2])
            result[sample, box] = down @ image[:, rows, columns] @ across.T
        return result

    def _weights(self, ends: Array, length: int) -> tuple[slice, Array]:
        """Return the pixels of one axis that a box reads, and the share of each in each bin."""
        start, end = ends * length - self.offsets[0]
        step = (end - start) / self.bins
        samples = self.samples or max(1, math.ceil(step))
        places = start + step * (np.arange(self.bins)[:, None] + (np.arange(samples) + self.offsets[1]) / samples)
        places = places.clip(0, length - 1)
        pixels = np.arange(math.floor(places.min()), math.ceil(places.max()) + 1)
        shares = (1 - abs(places[..., None] - pixels)).clip(0).mean(1)
        return slice(pixels[0], pixels[-1] + 1), shares.astype(FLOAT32)
