"""Layers whose result has a size that depends on the data. Only classic TensorRT builds them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.network import dims
from workbench.network.dtypes import FLOAT16, FLOAT32, INT32, MOVABLE, Array, DType
from workbench.network.layer import Choice, Layer
from workbench.network.phrases import Mention
from workbench.network.types import TensorType, require_dtype, same_size, show
from workbench.support.errors import InvalidModel


@dataclass(frozen=True)
class NonZero(Layer):
    indices_type: DType = INT32

    def describe(self, x: Mention) -> str:
        return f"list the positions where {x} is not 0"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, MOVABLE, self)
        return TensorType(self.indices_type, (x.rank, dims.fresh_size_up_to(dims.volume(x.shape))))

    def run(self, x: Array) -> Array:
        return np.argwhere(x).T


class BoundingBoxFormat(Choice):
    CORNER_PAIRS = auto()
    CENTER_SIZES = auto()


@dataclass(frozen=True)
class NMS(Layer):
    """Non-maximum suppression within each class. It gives rows of (sample, class, box), and their number.

    The scores have the axes (batch, boxes, classes). A sample's rows are in order of score, whatever their class.
    """

    bounding_box_format: BoundingBoxFormat = BoundingBoxFormat.CORNER_PAIRS
    topk_box_limit: int = 5000
    """How many of a sample's best candidates are looked at."""
    indices_type: DType = INT32

    def describe(self, boxes: Mention, scores: Mention, *limits: Mention | None) -> str:
        return f"keep the best of the boxes {boxes} by the scores {scores}, and drop those that overlap them"

    def infer(self, boxes: TensorType, scores: TensorType, *limits: TensorType | None) -> tuple[TensorType, TensorType]:
        for x in (boxes, scores):
            require_dtype(x, (FLOAT32, FLOAT16), self)
        if boxes.rank not in (3, 4) or scores.rank != 3 or dims.differ(boxes.shape[-1], 4):
            raise InvalidModel(f"The boxes {show(boxes.shape)} need 4 coordinates, and they and the scores 3 axes.")
        for axis, what in enumerate(("batch sizes", "numbers of boxes")):
            same_size(boxes.shape[axis], scores.shape[axis], f"The {what} in the boxes and in the scores")
        return TensorType(self.indices_type, (dims.fresh_size(), 3)), TensorType(INT32, ())

    def run(
        self, boxes: Array, scores: Array, most: Array, overlap: Array | None = None, least_score: Array | None = None
    ) -> tuple[Array, Array]:
        boxes = np.broadcast_to(boxes if boxes.ndim == 4 else boxes[:, :, None], (*scores.shape, 4))
        rows = []
        for sample, table in enumerate(scores):
            order = np.argsort(-table, None, kind="stable")[: self.topk_box_limit]
            order = order[table.flat[order] > (0 if least_score is None else least_score)]
            box, label = np.unravel_index(order, table.shape)
            kept = self._survivors(
                boxes[sample, box, label], label, int(most), 0 if overlap is None else float(overlap)
            )
            rows += [(sample, label[at], box[at]) for at in kept]
        return np.array(rows, np.int64).reshape(-1, 3), np.array(len(rows))

    def _survivors(self, boxes: Array, labels: Array, most: int, overlap: float) -> list[int]:
        a = boxes[:, :2]
        b = boxes[:, 2:]
        if self.bounding_box_format is BoundingBoxFormat.CENTER_SIZES:
            a, b = a - b / 2, a + b / 2
        low = np.minimum(a, b)
        high = np.maximum(a, b)
        areas = (high - low).prod(1)
        kept = list[int]()
        for label in np.unique(labels):
            rest = np.flatnonzero(labels == label)
            for _ in range(most):
                if not rest.size:
                    break
                best = rest[0]
                rest = rest[1:]
                kept.append(best)
                shared = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(1)
                rest = rest[~(shared / (areas[best] + areas[rest] - shared) > overlap)]
        return sorted(kept)
