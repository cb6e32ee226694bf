"""NonZero and NonMaxSuppression, which only classic TensorRT builds."""

from __future__ import annotations

import numpy as np

from workbench import ops
from workbench.importers.registry import Node, importer
from workbench.importers.releases.misreadings import NMS_LIMIT_ACCEPTED, unseen_scores
from workbench.network.dtypes import FLOAT32, INT32, INT64
from workbench.network.layers.detection import NMS, BoundingBoxFormat, NonZero
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import limit
from workbench.ops.making import scalar
from workbench.ops.tensor import add, add_many, cast_for, helps, serves
from workbench.support.errors import InvalidModel, Unsupported

_INT32_POSITIONS = "The layer gives its positions as int32, and ONNX as int64."


@importer("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    positions = add(NonZero(), x)
    serves(positions, "A NonZero layer lists the positions. Only then is their number known, so the engine waits here.")
    return cast_for(positions, INT64, _INT32_POSITIONS)


@importer("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: bool = False,
    node: Node,
) -> Tensor:
    if boxes.rank != 3 or scores.rank != 3:
        raise InvalidModel(f"The boxes {show(boxes.shape)} and the scores {show(scores.shape)} must have 3 axes each.")
    layer = NMS(BoundingBoxFormat.CENTER_SIZES if center_point_box else BoundingBoxFormat.CORNER_PAIRS)
    limits = (
        ops.minimum(scalar(0 if most is None else most), np.iinfo(INT32).max).astype(INT32),
        scalar(0 if overlap is None else overlap, FLOAT32),
        scalar(0 if least_score is None else least_score, FLOAT32),
    )
    by_box = helps(ops.transpose(scores, [0, 2, 1]), "ONNX lists the scores by class, and the layer by box.")
    selected, _ = add_many(layer, boxes, by_box, *limits)
    if least_score is None:
        raise Unsupported(
            "The node has no score_threshold. ONNX then keeps any score, but NVIDIA's parser only those above 0.",
            hint="Give a threshold below all scores.",
        )
    if scores.shape[1] != 1:
        raise Unsupported(
            f"There are {scores.shape[1]} classes. ONNX lists an image's boxes by class, but TensorRT by score.",
            at=scores,
            hint="Make each class an image of its own.",
        )
    if NMS_LIMIT_ACCEPTED not in node.source.metadata_props and (fault := unseen_scores(scores)):
        raise Unsupported(f"TensorRT {fault}", at=scores, hint="Keep the best boxes with TopK first.")
    serves(selected, lambda: f"An NMS layer picks among {boxes.shape[1]} boxes. With one class, its order is ONNX's.")
    limit("Several classes, or no score_threshold, would be refused, as TensorRT's result then differs from ONNX's.")
    return cast_for(selected, INT64, _INT32_POSITIONS)
