"""NonZero and NonMaxSuppression, which only classic TensorRT builds."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.dtypes import FLOAT32, INT32, INT64
from workbench.network.layers.detection import NMS, BoundingBoxFormat, NonZero
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.making import scalar
from workbench.ops.tensor import add, add_many
from workbench.support.errors import InvalidModel


@importer("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    positions = add(NonZero(), x)
    ops.note("The size of the result is known only once the layer has run, so the engine waits for the GPU here.")
    return positions.astype(INT64)


@importer("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    if boxes.rank != 3 or scores.rank != 3:
        raise InvalidModel(f"The boxes {show(boxes.shape)} and the scores {show(scores.shape)} must have 3 axes each.")
    layer = NMS(BoundingBoxFormat.CENTER_SIZES if center_point_box else BoundingBoxFormat.CORNER_PAIRS)
    limits = (
        ops.minimum(scalar(0 if most is None else most), np.iinfo(INT32).max).astype(INT32),
        scalar(0 if overlap is None else overlap, FLOAT32),
        # Left out, TensorRT's threshold is 0, while ONNX then has none.
        scalar(-np.inf if least_score is None else least_score, FLOAT32),
    )
    selected, _ = add_many(layer, boxes, ops.transpose(scores, [0, 2, 1]), *limits)
    if scores.shape[1] != 1:
        ops.warn(
            "TensorRT lists an image's boxes by score, and ONNX by class: the rows are the same, but not in order."
        )
    if not dims.at_most(dims.volume(scores.shape[1:]), layer.topk_box_limit):
        ops.warn(f"TensorRT looks only at an image's {layer.topk_box_limit} best scores, and ONNX at all of them.")
    return selected.astype(INT64)
