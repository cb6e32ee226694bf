"""What a model's input shows of the images that it takes: their size, their channels and their scale."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.data.roles import role_of
from workbench.network.dtypes import UINT8, Array, is_float

PIXEL_COLOR = "workbench.pixel_color"
"""This key of an input's metadata says that the model prepares its pixels itself, and names their colours."""
UNKNOWN_SCALE = "images-scale-unknown"
NORMALIZATIONS = {"imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "half": ((0.5,), (0.5,))}

# A value that was an 8-bit pixel comes back this near to a whole number, even from float16.
_NEAR_WHOLE = 0.1


class Scaling(NamedTuple):
    """How pixels of 0 to 255 become a model's values. The mean and the deviation are in the order of its channels."""

    divide: float = 255
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def of(self, pixels: Array) -> Array:
        """Return the values of `pixels`, whose channels come last."""
        return ((pixels / self.divide - np.array(self.mean)) / np.array(self.std)).astype(np.float32)

    def pixels_of(self, values: Array) -> Array:
        return (values.astype(np.float64) * np.array(self.std) + np.array(self.mean)) * self.divide


_USUAL_SCALINGS = {
    "divide=255": Scaling(),
    "divide=1": Scaling(1),
    **{f"normalize={name}": Scaling(255, *numbers) for name, numbers in NORMALIZATIONS.items()},
}


@dataclass(frozen=True)
class ImageInput:
    """An input that may take images."""

    name: str
    layout: str
    """The axes after any batch: "chw", "hwc", or "hw" for grey images with no axis of channels."""
    fixed: tuple[int | None, int | None]
    """The height and the width, where the model fixes them."""
    sample: Array = field(compare=False, repr=False)
    is_real: bool = False
    """Whether the sample is the user's, and so tells the scale of the values."""
    color: str | None = None
    """The colours of the pixels, if the model prepares them itself."""

    @classmethod
    def of(cls, value: ir.Value, sample: Any, *, is_real: bool) -> ImageInput | None:
        """Return None for an input whose type, shape or role suits no image."""
        if not isinstance(sample, np.ndarray) or not (is_float(sample.dtype) or sample.dtype == UINT8):
            return None
        declared = [size if isinstance(size, int) else None for size in value.shape or [None] * sample.ndim]
        layout = _layout_of(sample.shape, declared)
        if layout is None or role_of(value) != "data":
            return None
        sizes = dict(zip(reversed(layout), reversed(declared), strict=False))
        color = value.metadata_props.get(PIXEL_COLOR)
        return cls(value.name or "", layout, (sizes["h"], sizes["w"]), sample, is_real, color)

    @property
    def channels(self) -> int:
        return self.values.shape[-1]

    @property
    def values(self) -> Array:
        """The sample, with its channels last."""
        if self.layout == "hw":
            return self.sample[..., None]
        return np.moveaxis(self.sample, -3, -1) if self.layout == "chw" else self.sample

    @property
    def span(self) -> str:
        return f"{float(self.sample.min()):.3g} to {float(self.sample.max()):.3g}"

    def usual_scaling(self) -> tuple[str, Scaling] | None:
        """Return the usual setting by which the sample was made from 8-bit pixels, if there is one."""
        for setting, scaling in _USUAL_SCALINGS.items():
            if len(scaling.mean) <= self.channels:
                pixels = scaling.pixels_of(self.values)
                if are_pixels(pixels) and (abs(pixels - pixels.round()) < _NEAR_WHOLE).all():
                    return setting, scaling
        return None


def are_pixels(values: Array) -> bool:
    """Tell whether all the values round to something from 0 to 255."""
    return bool(((values >= -0.5) & (values <= 255.5)).all())


def image_inputs(graph: ir.Graph, samples: Mapping[str, Any], *, is_real: bool) -> list[ImageInput]:
    """Return the inputs that may take images. One with no axis of channels counts only if there is no other."""
    candidates = (ImageInput.of(value, samples[value.name or ""], is_real=is_real) for value in graph.inputs)
    found = [each for each in candidates if each is not None]
    return [each for each in found if each.layout != "hw"] or found


def in_layout(pixels: Array, layout: str) -> Array:
    """Return pixels whose channels come last in another layout."""
    if layout == "hw":
        return pixels[..., 0]
    return np.moveaxis(pixels, -1, -3) if layout == "chw" else pixels


def _layout_of(shape: tuple[int, ...], declared: list[int | None]) -> str | None:
    if len(shape) == 4 and shape[1] in (1, 3) and (shape[1], shape[3]) != (1, 3):
        return "chw"
    if len(shape) == 3 and declared[0] == 3:
        return "chw"
    if len(shape) in (3, 4) and shape[-1] in (1, 3):
        return "hwc"
    return "hw" if len(shape) == 3 else None
