"""What is known of how a video's frame becomes the model's input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from workbench.compile.loaded import Loaded
from workbench.data.batches.array_sets import with_images_prepared
from workbench.data.batches.feeding import image_input_of
from workbench.data.datasets.dataset import Dataset, stream_of
from workbench.data.datasets.image_input import UNKNOWN_SCALE, ImageInput, Scaling
from workbench.precision.experiment import LabOptions

Fit = Literal["stretch", "crop", "centre", "corner"]
"""How a frame of other proportions is fitted. The last two are letterboxes."""

_FEWEST_LEVELS = 32
"""A sample of fewer values, such as a blank one, may suit a scaling by chance."""


@dataclass(frozen=True)
class FrameInput:
    """What is None is not known."""

    scaling: Scaling | None = None
    color: str | None = None
    fit: Fit | None = None
    pad: float = 0


def frame_input_of(loaded: Loaded, options: LabOptions) -> FrameInput:
    """Go by the data set of images that judged the model, or else by its own preparation, or else by its sample."""
    image = image_input_of(loaded.model, loaded.inputs)
    if image is None:
        return FrameInput()
    for data in map(with_images_prepared, (options.validation, options.data)):
        if isinstance(data, Dataset) and stream_of(data).kind == "image":
            preparation, notes = stream_of(data).preparation.fitted(image)
            frames = _from_steps(preparation.function)
            is_contradicted = image.is_real and any(note.code == UNKNOWN_SCALE for note in notes)
            return replace(frames, scaling=None) if is_contradicted else frames
    if image.color:
        return FrameInput(Scaling(1), image.color)
    return FrameInput(_scaling_of_sample(image))


def _from_steps(steps: Any) -> FrameInput:
    """`steps` are `ImageSteps`, whose module needs the extra 'data'."""
    color = steps.color or "rgb"
    if steps.letterbox:
        return FrameInput(steps.scaling, color, steps.align, steps.pad)
    return FrameInput(steps.scaling, color, "crop" if steps.crop else "stretch")


def _scaling_of_sample(image: ImageInput) -> Scaling | None:
    found = image.usual_scaling() if image.is_real else None
    if found is None or len(np.unique(image.sample)) < _FEWEST_LEVELS:
        return None
    return found[1]
