"""Where an image lies in a model's input, and moving its labels there with it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from workbench.data.metrics.tasks import UNLABELLED_PIXEL
from workbench.network.dtypes import Array

Size = tuple[int, int]
"""A size is a height and a width."""


class Frame(NamedTuple):
    """Where an image lies in what the model gets."""

    resized: Size
    corner: Size
    """The top and the left of the resized image. They are negative where it is cropped."""
    whole: Size

    def place(self, pixels: Array, filler: float) -> Array:
        """Return the resized `pixels` in their place, with `filler` around them."""
        for axis, (own, start, size) in enumerate(zip(self.resized, self.corner, self.whole, strict=True)):
            widths = [(0, 0)] * pixels.ndim
            widths[axis] = (max(start, 0), max(size - start - own, 0))
            pixels = np.pad(pixels, widths, constant_values=filler)
            pixels = pixels[(*[slice(None)] * axis, slice(max(-start, 0), max(-start, 0) + size))]
        return pixels

    def moved(self, label: Array, original: Size) -> Array:
        """Return a mask or the rows of boxes, moved as their image of that size is. Any other label stays."""
        if self.resized == self.whole == original:
            return label
        if label.shape == original and label.dtype.kind in "biu":
            sides = zip(original, self.resized, strict=True)
            nearest = [((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sides]
            return self.place(label[np.ix_(*nearest)].astype(np.int64), UNLABELLED_PIXEL)
        if label.ndim != 2 or label.shape[1] not in (4, 5) or label.dtype.kind not in "fiu":
            return label
        rows = label.astype(np.float32)
        if (rows[:, 2:4] < rows[:, :2]).any() or (rows.size and rows[:, :4].max() <= 1):
            raise ValueError("its boxes must be rows of left, top, right and bottom in pixels, and then any class")
        scale = np.divide(self.resized, original)
        rows[:, :4] = rows[:, :4] * np.tile(scale[::-1], 2) + np.tile(self.corner[::-1], 2)
        return rows
