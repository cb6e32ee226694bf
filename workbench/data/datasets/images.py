"""Resizing, cropping, letterboxing and normalising an image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from workbench.data.datasets.frames import Frame, Size
from workbench.data.datasets.image_input import UNKNOWN_SCALE, ImageInput, Scaling, are_pixels, in_layout
from workbench.data.datasets.pixels import read_pixels
from workbench.network.dtypes import Array
from workbench.support.notes import Note

_SQUARE_BY_A_NUMBER = ("vit", "deit", "beit", "segformer", "dpt")
_BY_SHORTER_SIDE = ("clip", "convnext", "detr", "bit", "mobilenet", "mobilevit", "yolos")
_KNOWN_STEPS = {
    *("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip_channel_order"),
    *("do_convert_rgb", "do_convert_annotations", "do_reduce_labels"),
}
_UNKNOWN_SETTINGS = ("size_divisor", "keep_aspect_ratio", "include_top", "rescale_offset", "pad_size", "min_pixels")
_WARPED_FROM = 384


@dataclass(frozen=True)
class ImageSteps:
    """The steps from a file to a model's input. What is None here follows the model, where that shows it."""

    resize: int | Size | None = None
    """A number is the shorter side."""
    longest: int | None = None
    resample: int = Image.Resampling.BILINEAR
    crop: Size | None = None
    letterbox: Size | Literal["auto"] | None = None
    pad: float = 114
    align: str = "centre"
    divide: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    color: str | None = None
    layout: str | None = None
    white: float | None = None
    """This value is white in an image of more than 8 bits. By default, its depth tells."""
    background: str = "white"
    wanted: ImageInput | None = None
    """The input that the steps are fitted to."""
    notes: dict[Note, None] = field(default_factory=dict, compare=False, repr=False)
    """The notes say what was done with the deep, the transparent and the stretched images so far."""

    def __call__(self, path: Path, label: Any = None) -> dict[str, Array]:
        read = read_pixels(path, is_gray=self.color == "gray", white=self.white, background=self.background)
        self.notes.update(dict.fromkeys(read.notes))
        original = (read.bands[0].height, read.bands[0].width)
        frame = self._frame(*original)
        bands = [np.asarray(band.resize(frame.resized[::-1], self.resample), np.float32) for band in read.bands]
        pixels = frame.place(np.dstack(bands), self.pad if self.letterbox else 0)
        if self.color != "gray":
            pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        if self.color == "bgr":
            pixels = pixels[..., ::-1]
        pixels = self.scaling.of(pixels)
        if self.wanted and self.wanted.sample.dtype == np.uint8:
            pixels = pixels.round().clip(0, 255).astype(np.uint8)
        sample = {self.wanted.name if self.wanted else "pixel_values": in_layout(pixels, self.layout or "chw")}
        if label is not None and not (self.resize or self.crop):
            sample["labels"] = frame.moved(np.asarray(label), original)
        return sample

    def fitted(self, wanted: ImageInput) -> tuple[ImageSteps, list[Note]]:
        """Return the steps with what was left unsaid taken from a model's input, and notes on that."""
        steps = replace(self, wanted=wanted)
        notes = []
        if wanted.color or wanted.sample.dtype == np.uint8:
            if self.scaling not in (Scaling(), Scaling(1)):
                text = f"'{wanted.name}' takes pixels of 0 to 255, so the preparation's scale and mean are left out."
                notes.append(Note.info("images-not-scaled", text))
            steps = replace(steps, divide=1, mean=None, std=None)
        elif (self.divide, self.mean, self.std) == (None, None, None):
            steps, notes = steps._scaled_like(wanted)
        if wanted.color:  # The settings were for the input that the model's own preparation now feeds.
            steps = replace(steps, color=wanted.color, layout=wanted.layout)
        steps = replace(steps, layout=steps.layout or wanted.layout)
        if wanted.channels == 1 and len(steps.scaling.mean) == len(steps.scaling.std) == 1:
            steps = replace(steps, color=steps.color or "gray")
        if self.letterbox == "auto" and None in wanted.fixed:
            steps = replace(steps, letterbox=wanted.values.shape[-3:-1])
        return steps, notes

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.divide or 255, self.mean or (0,), self.std or (1,))

    def _scaled_like(self, wanted: ImageInput) -> tuple[ImageSteps, list[Note]]:
        """Take the scale from the loaded sample, where that is not from 0 to 1."""
        if not wanted.is_real:
            text = f"The images are from 0 to 1, and no loaded sample shows that '{wanted.name}' takes that."
            return self, [Note.warning(UNKNOWN_SCALE, f"{text} Load one, or prepare them with a scale.")]
        if are_pixels(Scaling().pixels_of(wanted.values)):
            return self, []
        found = wanted.usual_scaling()
        if found is None:
            text = f"The images are from 0 to 1, but the loaded '{wanted.name}' is from {wanted.span}."
            return self, [Note.warning(UNKNOWN_SCALE, f"{text} Prepare them with divide, mean and std.")]
        setting, scaling = found
        note = Note.info("images-scaled", f"Images are prepared with {setting}, as the loaded '{wanted.name}' is.")
        return replace(self, **scaling._asdict()), [note]

    def _frame(self, height: int, width: int) -> Frame:
        fixed = self.wanted.fixed if self.wanted else (None, None)
        if self.letterbox:
            box = fixed if self.letterbox == "auto" else self.letterbox
            return self._letterboxed(height, width, (box[0] or height, box[1] or width))
        if self.resize or self.crop:
            resized = self._size(height, width)
            whole = self.crop or resized
            return Frame(resized, (-((resized[0] - whole[0]) // 2), -((resized[1] - whole[1]) // 2)), whole)
        # Where the model fixes one side, as a reader of text does, the other keeps its proportion.
        scale = next((side / own for side, own in zip(fixed, (height, width), strict=True) if side), 1)
        resized = (fixed[0] or max(round(height * scale), 1), fixed[1] or max(round(width * scale), 1))
        if all(fixed) and abs(resized[1] - width * scale) >= 1:
            text = f"Images are stretched to the model's {resized[0]} by {resized[1]}. To keep their proportions, "
            self.notes[Note.info("images-stretched", f"{text}prepare them with letterbox=auto, or with a crop.")] = None
        return Frame(resized, (0, 0), resized)

    def _letterboxed(self, height: int, width: int, whole: Size) -> Frame:
        scale = min(whole[0] / height, whole[1] / width)
        resized = (max(round(height * scale), 1), max(round(width * scale), 1))
        if self.align == "corner":
            return Frame(resized, (0, 0), whole)
        return Frame(resized, ((whole[0] - resized[0]) // 2, (whole[1] - resized[1]) // 2), whole)

    def _size(self, height: int, width: int) -> Size:
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        short, long = sorted((height, width))
        new = self.resize, int(self.resize * long / short)
        if self.longest and self.resize * long / short > self.longest:
            new = round(self.longest * short / long), self.longest
        return new if height <= width else new[::-1]


def from_config(config: Mapping[str, Any], kind: str) -> ImageSteps:
    """Return the steps of Hugging Face's image processor of that `kind`. Steps that are not known are refused."""
    known = _KNOWN_STEPS | ({"do_pad"} if "detr" in kind else set())  # DETR pads only to the largest of a batch.
    for key, value in config.items():
        if value and key not in known and (key.startswith("do_") or key in _UNKNOWN_SETTINGS):
            raise ValueError(f"its '{key}' is not supported")
    steps = ImageSteps(resample=Image.Resampling(config.get("resample", Image.Resampling.BILINEAR)))
    if config.get("do_resize", True):
        steps = _resizing(steps, config, kind)
    if config.get("do_center_crop"):
        steps = replace(steps, crop=_both_sides(config["crop_size"]))
    steps = replace(steps, divide=1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    if config.get("do_normalize", "image_mean" in config):
        mean = tuple(np.ravel(config["image_mean"]).astype(float))
        std = tuple(np.ravel(config["image_std"]).astype(float))
        steps = replace(steps, mean=mean, std=std)
    if config.get("do_flip_channel_order", config.get("do_flip_channels")):
        steps = replace(steps, color="bgr", mean=steps.mean and steps.mean[::-1], std=steps.std and steps.std[::-1])
    return steps


def _resizing(steps: ImageSteps, config: Mapping[str, Any], kind: str) -> ImageSteps:
    size = config["size"]
    if not kind and not config.keys() & {"crop_size", "max_size", "crop_pct"}:
        kind = "vit"  # Its files are older than the field that names the kind.
    if isinstance(size, int) and any(name in kind for name in _BY_SHORTER_SIDE):
        size = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    elif isinstance(size, int) and not any(name in kind for name in _SQUARE_BY_A_NUMBER):
        raise ValueError(f"its size of {size} may be a square or the shorter side")
    short = size.get("shortest_edge") if isinstance(size, Mapping) else None
    if not short:
        return replace(steps, resize=_both_sides(size))
    if "convnext" in kind and short >= _WARPED_FROM:
        return replace(steps, resize=(short, short))
    if "convnext" in kind:
        return replace(steps, resize=int(short / (config.get("crop_pct") or 0.875)), crop=(short, short))
    if config.get("crop_pct"):
        raise ValueError("its 'crop_pct' is supported only for ConvNeXt and ResNet")
    return replace(steps, resize=int(short), longest=size.get("longest_edge"))


def _both_sides(size: Any) -> Size:
    return (size, size) if isinstance(size, int) else (int(size["height"]), int(size["width"]))
