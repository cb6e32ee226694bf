"""EfficientNMS_TRT, which ends most detectors that are exported for TensorRT: its attributes, and what it computes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import ops
from workbench.importers.binding import Binding
from workbench.importers.plugins import call_plugin, identified, is_plain, plugin_float, require_plugins, undeclared
from workbench.importers.registry import ANY_DOMAIN, Node, importer
from workbench.network import dims
from workbench.network.dtypes import INT32, Array
from workbench.network.types import TensorType, same_size, show
from workbench.ops import Tensor
from workbench.support.errors import InvalidModel, Unsupported

EFFICIENT_NMS = "EfficientNMS_TRT"
MOST_CANDIDATES = 5000
"""The plugin looks only at this many of an image's best scores, on all but the smallest GPUs."""
# Below this threshold the plugin ranks rejected scores last, and does not drop them.
_FILTERS_FROM = 0.007
_REQUIRED = (
    "background_class",
    "box_coding",
    "iou_threshold",
    "max_output_boxes",
    "score_activation",
    "score_threshold",
)


@dataclass(frozen=True, kw_only=True)
class EfficientNms:
    background_class: int = -1
    box_coding: int = 0
    """The form of a box: 0 for two corners, 1 for a centre and a size."""
    class_agnostic: bool = False
    iou_threshold: float = 0.5
    max_output_boxes: int = 100
    score_activation: bool = False
    score_threshold: float = 0.5

    def check(self, boxes: dims.Shape, scores: dims.Shape, anchors: dims.Shape | None = None) -> None:
        if self.box_coding not in (0, 1):
            raise InvalidModel(f"box_coding is {self.box_coding}, but must be 0 or 1.")
        if not (self.iou_threshold > 0 and self.max_output_boxes > 0 and self.score_threshold >= 0):
            raise InvalidModel("iou_threshold and max_output_boxes must be above 0, and score_threshold not below it.")
        require_scored_boxes(boxes, scores)
        if anchors is not None and (
            len(anchors) != 3
            or any(map(dims.differ, anchors[1:], (boxes[1], 4)))
            or (anchors[0] != 1 and dims.differ(anchors[0], boxes[0]))
        ):
            raise InvalidModel(f"The anchors {show(anchors)} must be [1 or batch, {boxes[1]}, 4].")

    @property
    def least_score(self) -> float:
        """The threshold as it applies to the input, before any sigmoid."""
        p = self.score_threshold
        if not self.score_activation:
            return p
        if p <= 0:
            return -(2.0**15)
        if p >= 1:
            return math.inf
        return math.log(p / (1 - p))

    @property
    def departure(self) -> str:
        """A sentence on how the plugin is known to differ from this reference, or nothing."""
        if np.float32(self.score_threshold) >= np.float32(_FILTERS_FROM):
            return ""
        return (
            f"With a score_threshold below {_FILTERS_FROM}, the plugin fills spare rows with rejected boxes and counts "
            "them. Here they are zeros, and are not counted."
        )

    def run(self, boxes: Array, scores: Array, anchors: Array | None = None) -> tuple[Array, Array, Array, Array]:
        scores = scores.reshape(scores.shape[:3])
        size = (len(scores), self.max_output_boxes)
        corners = self._corners(boxes if boxes.ndim == 4 else boxes[:, :, None], anchors)
        corners = np.broadcast_to(corners, (*scores.shape, 4))
        count = np.zeros((len(scores), 1), INT32)
        classes = np.zeros(size, INT32)
        kept = np.zeros((*size, 4), boxes.dtype)
        best = np.zeros(size, boxes.dtype)
        for image, table in enumerate(scores):
            is_object = np.arange(table.shape[1]) != self.background_class
            box, label = np.nonzero((table >= np.float32(self.least_score)) & is_object)
            order = np.argsort(-table[box, label], kind="stable")[:MOST_CANDIDATES]
            order = order[self._survivors(corners[image, box[order], label[order]], label[order])]
            box = box[order]
            label = label[order]
            found = len(order)
            count[image] = found
            kept[image, :found] = corners[image, box, label]
            classes[image, :found] = label
            chosen = table[box, label]
            best[image, :found] = np.exp(-np.logaddexp(0, -chosen)) if self.score_activation else chosen
        return count, kept, best, classes

    def _corners(self, boxes: Array, anchors: Array | None) -> Array:
        if self.box_coding == 0:
            return boxes if anchors is None else _ordered(boxes) + _ordered(anchors[:, :, None])
        centre = boxes[..., :2]
        size = boxes[..., 2:]
        if anchors is not None:
            origin = anchors[:, :, None, :2]
            unit = anchors[:, :, None, 2:]
            centre = centre * unit + origin
            size = np.exp(size) * unit
        return np.concatenate([centre - size / 2, centre + size / 2], -1)

    def _survivors(self, corners: Array, labels: Array) -> list[int]:
        low, high = np.split(_ordered(corners), 2, -1)
        areas = (high - low).prod(1)
        rest = np.arange(len(labels))
        kept = list[int]()
        while rest.size and len(kept) < self.max_output_boxes:
            best = rest[0]
            rest = rest[1:]
            kept.append(best)
            shared = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(1)
            with np.errstate(invalid="ignore"):
                is_close = shared / (areas[best] + areas[rest] - shared) >= np.float32(self.iou_threshold)
            rest = rest[~(is_close & (self.class_agnostic | (labels[rest] == labels[best])))]
        return kept


def _ordered(boxes: Array) -> Array:
    return np.sort(boxes.reshape(*boxes.shape[:-1], 2, 2), -2).reshape(boxes.shape)


def require_scored_boxes(boxes: dims.Shape, scores: dims.Shape) -> None:
    if len(boxes) not in (3, 4) or dims.differ(boxes[-1], 4):
        raise InvalidModel(f"The boxes {show(boxes)} must be [batch, boxes, 4] or [batch, boxes, 1 or classes, 4].")
    if len(scores) < 3 or scores[3:] not in ((), (1,)):
        raise InvalidModel(f"The scores {show(scores)} must be [batch, boxes, classes].")
    for axis, what in enumerate(("batch sizes", "numbers of boxes", "numbers of classes")[: len(boxes) - 1]):
        if axis < 2 or boxes[axis] != 1:
            same_size(boxes[axis], scores[axis], f"The {what} in the boxes and in the scores")


@importer(EFFICIENT_NMS, domain=ANY_DOMAIN)
def efficient_nms(*inputs: Tensor | None, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
    require_plugins(EFFICIENT_NMS)
    layer = identified(EFFICIENT_NMS, attributes, len(inputs))
    given = [x for x in inputs if x is not None]
    if not is_plain(layer) or len(given) not in (2, 3):  # Someone's own plugin of that name.
        return undeclared(*inputs, node=node, **attributes)
    nms: EfficientNms = Binding(EfficientNms)((), layer.fields)
    nms.check(*(x.value.type.shape for x in given))
    if missing := [name for name in _REQUIRED if name not in layer.fields]:
        raise Unsupported(f"The plugin has no default for {', '.join(missing)}.", hint="Export with every attribute.")
    dtype = plugin_float(*(x.value.type for x in given))
    batch = given[0].value.type.shape[0]
    rows = nms.max_output_boxes
    if nms.departure:
        ops.warn(f"The CPU differs from the engine. {nms.departure}")
    outputs = ((INT32, (1,)), (dtype, (rows, 4)), (dtype, (rows,)), (INT32, (rows,)))
    results = [TensorType(element, (batch, *shape)) for element, shape in outputs]
    return call_plugin(replace(layer, results=results, reference=nms.run), *given)
