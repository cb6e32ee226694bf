"""How well a detector's boxes agree with those that it gives in FP32."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Outputs, Samples, Unmeasurable, is_numeric, log_softmax, sigmoid, wide
from .measures import TaskMetric

# A detection must be confident to need a match, but less so to be one, or those at the threshold would flicker.
_CONFIDENT = 0.4
_PLAUSIBLE = 0.25
_LEAST_IOU = 0.5
LEAST_SHARE_OF_CORNERS = 0.9
"""Boxes are corners if this share of them can be. A model may give a few that are inside out."""
MOST_SHARE_IF_CENTRED = 0.7
_MOST_CHANCE = 1.001
# The columns of the rows after a suppression: the image's number, a box's corners, the score and the class.
_ROWS = ("bbbbsc", "bbbbcs", "csbbbb", "ibbbbcs", "ibbbbsc", "icsbbbb")


class Found(NamedTuple):
    """The plausible detections of one sample."""

    corners: Array
    scores: Array
    classes: Array

    @classmethod
    def among(cls, boxes: Array, scores: Array, classes: Array, *, centred: bool) -> Found:
        kept = scores >= _PLAUSIBLE
        boxes = boxes[kept].astype(float)
        if centred:
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        return cls(boxes, scores[kept], classes[kept])

    def matched_in(self, other: Found, least_score: float) -> Array:
        """Return, for each confident detection, whether `other` has one of its class in its place."""
        confident = self.scores >= least_score
        mine = self.corners[confident, None]
        theirs = other.corners[None]
        sides = np.minimum(mine[..., 2:], theirs[..., 2:]) - np.maximum(mine[..., :2], theirs[..., :2])
        shared = sides.clip(0).prod(-1)
        union = sum((each[..., 2:] - each[..., :2]).prod(-1) for each in (mine, theirs)) - shared
        return ((shared >= _LEAST_IOU * union) & (self.classes[confident, None] == other.classes)).any(1)


class Detections(TaskMetric):
    """The share of the confident detections, of either model, that the other has too."""

    name = "detections"
    title = "loss of agreement of detections"
    counts_hits = True
    most_searched = 32
    most_judged = 128

    def expect(self, reference: Outputs, batch: Samples) -> Any:
        """Return the reference's detections and their layout, by which the other outputs are decoded too."""
        layout = _layout(reference)
        return _decoded(reference, layout, batch.size), layout

    def tally(self, outputs: Outputs, expected: Any, batch: Samples) -> Array:
        wanted, layout = expected
        layout = _Layout(*layout)
        if layout.columns and not any(len(scores) for _, scores, _ in wanted):  # No row has shown what a column holds.
            layout = layout._replace(columns=_columns_of(wide(outputs[layout.boxes])) or layout.columns)
        pairs = zip(_decoded(outputs, layout, batch.size), (Found(*each) for each in wanted))
        least = self._confident_from()
        matches = (np.concatenate([ours.matched_in(full, least), full.matched_in(ours, least)]) for ours, full in pairs)
        # A match is seen from both sides, and is one piece of evidence.
        return np.array([((~each).sum(), 0, each.size, each.size) for each in matches]) / 2

    def _confident_from(self) -> float:
        """Return the score from which a detection needs a match. It keeps clear of the model's own threshold too."""
        threshold = max((form.rows.least_score for form in self.forms.values() if form.rows), default=0.0)
        if not _PLAUSIBLE < threshold < 1:
            return _CONFIDENT
        return threshold + (_CONFIDENT - _PLAUSIBLE) * (1 - threshold) / (1 - _PLAUSIBLE)


class _Layout(NamedTuple):
    boxes: str
    scores: str | None = None
    classes: str | None = None
    number: str | None = None
    scores_are: str = "probabilities"
    centred: bool = False
    columns: str = ""
    """What the columns hold, if the one output is rows after a suppression."""
    width: int | None = None
    """How many numbers of a raw row are its box and its scores. Those of masks or key points may follow."""


def _as_rows(outputs: Outputs) -> Outputs:
    """Return the numeric outputs, with boxes and scores that are outputs of their own as [batch, boxes, numbers]."""
    arrays = {name: wide(x) for name, x in outputs.items() if is_numeric(x)}
    arrays = {name: x[:, :, 0] if x.shape[2:] == (1, 4) else x for name, x in arrays.items()}
    tables = {name: x for name, x in arrays.items() if x.ndim == 3 and x.dtype.kind == "f"}
    in_rows = [x.shape[1] for x in tables.values() if x.shape[2] == 4]
    in_columns = [x.shape[2] for x in tables.values() if x.shape[1] == 4]
    if len(tables) == 2 and (in_rows or in_columns):
        count = (in_rows or in_columns)[0]
        arrays.update({name: x.swapaxes(1, 2) for name, x in tables.items() if x.shape[1] != x.shape[2] == count})
    return arrays


def _layout(outputs: Outputs) -> _Layout:
    arrays = _as_rows(outputs)
    fours = [name for name, x in arrays.items() if x.dtype.kind == "f" and x.ndim in (2, 3) and x.shape[-1] == 4]
    if fours:
        boxes = max(fours, key=lambda name: "box" in name.lower())
        if layout := _beside(boxes, arrays):
            return layout
    for name, x in arrays.items():
        if x.dtype.kind == "f" and x.ndim in (2, 3, 4) and (columns := _columns_of(x)):
            return _Layout(name, columns=columns)
        if x.dtype.kind == "f" and x.ndim == 3 and (layout := _of_raw_rows(name, x)):
            return layout
    shapes = ", ".join(f"'{name}' {list(x.shape)}" for name, x in arrays.items())
    raise Unmeasurable(f"No boxes with scores are among the outputs: {shapes}.", "Give a function as the metric.")


def _of_raw_rows(name: str, x: Array) -> _Layout | None:
    """Return the layout of an output that has a box and then its scores for each candidate, if it is one."""
    rows = x.swapaxes(1, 2) if x.shape[1] < x.shape[2] else x
    scores = rows[..., 4:]
    are_chances = ~((scores < 0) | (scores > _MOST_CHANCE)).any((0, 1))
    count = int(np.cumprod(are_chances).sum())
    return _Layout(name, centred=_are_centred(name, rows[..., :4]), width=4 + count) if count else None


def _are_centred(name: str, boxes: Array) -> bool:
    if "pred_boxes" in name and boxes.max(initial=0) <= 1:  # DETR's. Others of that name are corners, in pixels.
        return True
    is_padding = (boxes == boxes[..., :1]).all(-1)
    return share_of_corners(boxes[~is_padding]) <= MOST_SHARE_IF_CENTRED


def _columns_of(rows: Array) -> str:
    """Return what the columns hold, or nothing if these are not the rows after a suppression."""

    def fits(kind: str, column: Array) -> bool:
        if kind == "s":
            return bool((abs(column) <= 1).all())  # Some pad with -1.
        return kind == "b" or bool((column == column.round()).all())

    for columns in _ROWS:
        if len(columns) == rows.shape[-1] and all(map(fits, columns, np.moveaxis(rows, -1, 0))):
            start = columns.index("b")
            if share_of_corners(rows[..., start : start + 4]) >= LEAST_SHARE_OF_CORNERS:
                return columns
    return ""


def share_of_corners(boxes: Array) -> float:
    """Return the share of the boxes that can be two corners, the lower one first. Few centred boxes can."""
    return float((boxes[..., 2:] >= boxes[..., :2]).all(-1).mean()) if boxes.size else 1.0


def _beside(boxes: str, arrays: Outputs) -> _Layout | None:
    """Return the layout in which scores and classes are outputs of their own, if they are."""
    rows = arrays[boxes].shape[:-1]
    beside = {name: x for name, x in arrays.items() if name != boxes and rows in (x.shape, x.shape[:-1])}
    named = [name for name, x in beside.items() if x.shape == rows and re.search("class|label", name, re.I)]
    classes = next(iter(named + [name for name, x in beside.items() if x.dtype.kind in "iu"]), None)
    scores = next((name for name, x in beside.items() if name != classes and x.dtype.kind == "f"), None)
    if not scores:
        return None
    count = next((name for name, x in arrays.items() if "num" in name.lower() and x.size == rows[0] and rows[1:]), None)
    return _Layout(boxes, scores, classes, count, _kind_of(arrays[scores], rows), _are_centred(boxes, arrays[boxes]))


def _kind_of(scores: Array, rows: tuple[int, ...]) -> str:
    if scores.shape == rows or ((scores >= 0) & (scores <= 1)).all():
        return "probabilities"
    return "softmax" if _has_background(scores) else "sigmoid"


def _has_background(logits: Array) -> bool:
    """Return whether the last class is DETR's "no object". Its successors score each class alone."""
    if logits.shape[-1] <= 1:
        return False
    idle = (logits.argmax(-1) == logits.shape[-1] - 1).mean()
    # With such a class, an idle query has a high logit too.
    return bool(idle > 0.5 or (idle > 0 and (logits.max(-1) > 0).mean() > 0.9))


def _decoded(outputs: Outputs, layout: _Layout, images: int) -> list[Found]:
    outputs = _as_rows(outputs)
    boxes = outputs[layout.boxes]
    if layout.columns:
        return [_from_kept_rows(rows, layout.columns) for rows in _by_image(boxes, layout.columns, images)]
    if layout.scores is None:
        return [_from_raw_rows(rows, layout) for rows in boxes]
    scores = outputs[layout.scores]
    classes = outputs[layout.classes] if layout.classes else np.zeros(boxes.shape[:-1])
    if scores.ndim == boxes.ndim:
        scores = _probabilities(scores, layout.scores_are)
        scores, classes = scores.max(-1), scores.argmax(-1)
    if layout.number:
        scores = np.where(np.arange(scores.shape[-1]) < outputs[layout.number].reshape(-1, 1), scores, 0)
    samples = zip(boxes, scores, classes) if boxes.ndim == 3 else [(boxes, scores, classes)]
    return [Found.among(*sample, centred=layout.centred) for sample in samples]


def _probabilities(scores: Array, they_are: str) -> Array:
    if they_are == "softmax":  # The last class is the background.
        return np.exp(log_softmax(scores))[..., :-1]
    return sigmoid(scores) if they_are == "sigmoid" else scores


def _by_image(rows: Array, columns: str, images: int) -> list[Array]:
    if rows.ndim == 3 and "i" not in columns:
        return list(rows)
    rows = rows.reshape(-1, len(columns))
    if "i" not in columns or images == 1:
        return [rows]
    return [rows[rows[:, columns.index("i")] == image] for image in range(images)]


def _from_kept_rows(rows: Array, columns: str) -> Found:
    corners = rows[:, columns.index("b") :][:, :4]
    return Found.among(corners, rows[:, columns.index("s")], rows[:, columns.index("c")], centred=False)


def _from_raw_rows(rows: Array, layout: _Layout) -> Found:
    """Decode YOLO's rows: a box, perhaps an objectness, and class scores."""
    if len(rows) < rows.shape[1]:
        boxes = rows.T[:, :4]
        scores = rows.T[:, 4 : layout.width]
    else:
        rows = rows[:, : layout.width]
        boxes = rows[:, :4]
        scores = rows[:, 4:5] * (rows[:, 5:] if rows.shape[1] > 5 else 1)
    return Found.among(boxes, scores.max(1), scores.argmax(1), centred=layout.centred)
