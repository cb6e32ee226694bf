"""What is known of how a video's frame becomes the model's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.data.datasets.dataset import Dataset, stream_of
from workbench.precision.experiment import LabOptions


@dataclass(frozen=True)
class FrameInput:
    """The model gets `scales * (pixel - offsets)` for pixels of 0 to 255. Each has one number, or one for a channel."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    color: str
    fit: Literal["stretch", "crop", "centre", "corner"] | None = None
    """How a frame of other proportions is fitted, if that is known. The last two are letterboxes."""
    pad: float = 0


def frame_input_of(options: LabOptions) -> FrameInput | None:
    """Return how the data that judged the model was prepared, if that is a data set of images."""
    streams = (stream_of(data) for data in (options.data, options.validation) if isinstance(data, Dataset))
    steps: Any = next((stream.preparation.function for stream in streams if stream.kind == "image"), None)
    if steps is None:
        return None
    scales = 1 / (steps.divide * np.array(steps.std))
    offsets = steps.divide * np.array(steps.mean)
    return FrameInput(tuple(scales.tolist()), tuple(offsets.tolist()), steps.color, "crop" if steps.crop else "stretch")
