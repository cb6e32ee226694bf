"""Reading what a detector's raw outputs hold: which are its boxes and its scores, and in which form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.data.metrics.arrays import log_softmax, sigmoid
from workbench.data.metrics.detections import LEAST_SHARE_OF_CORNERS, MOST_SHARE_IF_CENTRED, share_of_corners
from workbench.editing.tensors import ModelTensors, NewNodes, computed_from
from workbench.model.structure import is_suppression
from workbench.network.dtypes import FLOAT32, Array, is_float
from workbench.support.errors import BadInput
from workbench.support.wording import listed, shape_text

_END = 2**31 - 1
_IDLE_SCORE = 0.05
"""Most boxes show nothing. Their best class scores less than this, unless an objectness says that for it."""


class Columns(NamedTuple):
    """Some columns of a tensor that has a row for each box."""

    tensor: str
    is_transposed: bool = False
    start: int = 0
    stop: int = _END

    def of(self, values: Mapping[str, Array]) -> Array:
        """Return them as [batch, boxes, columns], with NumPy."""
        x = values[self.tensor].astype(FLOAT32)
        x = x.reshape(*x.shape[:2], -1)
        return (x.swapaxes(1, 2) if self.is_transposed else x)[..., self.start : self.stop]


@dataclass(frozen=True)
class Head:
    """Where a detector's boxes and scores are, and what they mean."""

    boxes: Columns
    scores: Columns
    objectness: Columns | None = None
    activation: str | None = None
    is_centred: bool = True

    @property
    def tensors(self) -> list[str]:
        return list(dict.fromkeys(each.tensor for each in (self.boxes, self.scores, self.objectness) if each))

    def decoded(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """Return the boxes, and the score of each for each class, with NumPy."""
        scores = self.scores.of(values)
        if self.activation:
            scores = sigmoid(scores) if self.activation == "sigmoid" else np.exp(log_softmax(scores))
        if self.objectness:
            objectness = self.objectness.of(values)
            scores = scores * (sigmoid(objectness) if self.activation else objectness)
        return self.boxes.of(values), scores

    def as_nodes(
        self, made: NewNodes, tensors: Mapping[str, ir.Value], values: Mapping[str, Array]
    ) -> tuple[ir.Value, ir.Value]:
        """Make the nodes that give the same as `decoded`."""
        tables: dict[str, ir.Value] = {}

        def taken(columns: Columns) -> ir.Value:
            if columns.tensor not in tables:
                tables[columns.tensor] = _table(made, tensors[columns.tensor], values[columns.tensor], columns)
            if (columns.start, columns.stop) == (0, _END):
                return tables[columns.tensor]
            bounds = (np.array([each], np.int64) for each in (columns.start, columns.stop, 2))
            return made.add("Slice", tables[columns.tensor], *bounds)

        boxes = taken(self.boxes)
        scores = taken(self.scores)
        if self.activation:
            scores = (
                made.add("Sigmoid", scores) if self.activation == "sigmoid" else made.add("Softmax", scores, axis=2)
            )
        if self.objectness:
            objectness = taken(self.objectness)
            scores = made.add("Mul", scores, made.add("Sigmoid", objectness) if self.activation else objectness)
        return boxes, scores


def _table(made: NewNodes, x: ir.Value, sample: Array, columns: Columns) -> ir.Value:
    if sample.dtype != FLOAT32:
        x = made.add("Cast", x, to=int(ir.DataType.FLOAT))
    if sample.ndim != 3:
        x = made.add("Reshape", x, np.array([0, 0, np.prod(sample.shape[2:])], np.int64))
    return made.add("Transpose", x, perm=[0, 2, 1]) if columns.is_transposed else x


def raw_outputs(values: Mapping[str, Array]) -> tuple[str, str | None]:
    """Return the output that holds the boxes, and the one that holds the scores if that is another."""
    floats = {name: x for name, x in values.items() if is_float(x.dtype)}
    pairs = [
        (boxes, scores)
        for boxes, x in floats.items()
        for scores, y in floats.items()
        if boxes != scores and _box_columns(boxes, x) and _beside(scores, y, _count_of(x))
    ]
    pairs = [pair for pair in pairs if "box" in pair[0].lower()] or pairs  # There may be four classes.
    joined = [(name, None) for name, x in floats.items() if x.ndim == 3 and min(x.shape[1:]) > 4]
    found = pairs or joined
    if len(found) != 1:
        shapes = ", ".join(f"'{name}' {shape_text(x.shape)}" for name, x in values.items())
        cause = "It is unclear which outputs are the boxes and the scores" if found else "No output holds scored boxes"
        raise BadInput(f"{cause}: {shapes}.", hint="Name them as `boxes` and `scores`. They may be inner tensors.")
    return found[0]


def require_only_head(outputs: Mapping[str, Array], head: Head, count: int) -> None:
    """Raise if other outputs tell of the same boxes. The classes may be among them, and the head then is no whole."""
    others = [name for name, x in outputs.items() if name not in head.tensors and x.ndim <= 3 and count in x.shape]
    if others:
        cause = f"Beside {listed(head.tensors)}, there is more on each of the {count:,} boxes in {listed(others)}."
        hint = "Name the `boxes`, and the `scores` of all classes. A suppression does not pick the rows of the others."
        raise BadInput(cause, hint=hint)


def require_classes_kept(tensors: ModelTensors, head: Head, classes: int) -> None:
    """Raise at the operands of an export's own suppression that were made to leave the classes out of it."""
    graph = tensors.model.graph
    if not any(is_suppression(node.op_type) for node in graph):
        return
    boxes = tensors.by_name[head.boxes.tensor]
    scores = tensors.by_name[head.scores.tensor]
    for node in graph:
        of_classes = node.inputs[0] if node.op_type == "ArgMax" else None
        if of_classes is None:
            continue
        if classes == 1 and scores is not of_classes and scores in computed_from(graph, [of_classes]):
            cause = f"'{scores.name}' has only the best score of each box, so its class would be lost."
            raise BadInput(cause, hint=f"Name '{of_classes.name}' as the `scores`, and the `boxes` beside it.")
        if boxes in computed_from(graph, node.outputs):
            cause = f"The boxes in '{boxes.name}' depend on their class, which exports add to keep the classes apart."
            raise BadInput(cause, hint=f"Name the `boxes` as they are before '{node.name}' acts on them.")


def read_head(
    values: Mapping[str, Array],
    boxes: str,
    scores: str | None,
    objectness: bool | str | None,
    activation: str | None,
    box_format: str | None,
) -> Head:
    """Return the head in these tensors. What is left unsaid is read from the values, or else asked for."""
    if scores is None or scores == boxes:
        head = _joined_head(values, boxes, objectness, activation)
    else:
        head = _separate_head(values, boxes, scores, objectness, activation)
    _require_chances(head, values)
    corners = head.boxes.of(values)
    share = share_of_corners(corners)
    if box_format is None and MOST_SHARE_IF_CENTRED < share < LEAST_SHARE_OF_CORNERS:
        cause = f"The boxes in '{boxes}' may be corners or centred: {share:.0%} of them can be corners."
        raise BadInput(cause, hint="Give box_format='corners' or box_format='centre'.")
    is_centred = share < LEAST_SHARE_OF_CORNERS if box_format is None else box_format == "centre"
    if is_centred and (corners[..., 2:] < 0).mean() > 1 - LEAST_SHARE_OF_CORNERS:
        cause = f"Many boxes in '{boxes}' have a negative width or height, so they are offsets that are not decoded."
        raise BadInput(cause, hint="Export the model with the decoding of its boxes.")
    return replace(head, is_centred=is_centred)


def _require_chances(head: Head, values: Mapping[str, Array]) -> None:
    chances = head.decoded(values)[1]
    if not ((chances >= 0) & (chances <= 1.001)).all():
        cause = f"The scores in '{head.scores.tensor}' are from {chances.min():.3g} to {chances.max():.3g}, not 0 to 1."
        hint = "For logits, give activation='sigmoid' or 'softmax'. Masks and key points beside them are not supported."
        raise BadInput(cause, hint=hint)


def _joined_head(values: Mapping[str, Array], name: str, objectness: bool | str | None, activation: str | None) -> Head:
    x = values[name]
    if x.ndim != 3 or min(x.shape[1:]) < 5:
        cause = f"'{name}' is {shape_text(x.shape)}, and not a box with its scores for each of many candidates."
        raise BadInput(cause, hint="If the scores are another tensor, name that as `scores`.")
    is_transposed = x.shape[1] < x.shape[2]
    boxes = Columns(name, is_transposed, 0, 4)
    head = Head(boxes, boxes._replace(start=4, stop=_END), activation=activation)
    if isinstance(objectness, str):
        return replace(head, objectness=_required_beside(objectness, values, max(x.shape[1:])))
    if min(x.shape[1:]) == 5:
        return head
    if objectness is None:
        _require_chances(head, values)
        objectness = _has_objectness(name, head.decoded(values)[1], is_usual=not is_transposed)
    if not objectness:
        return head
    return replace(head, scores=head.scores._replace(start=5), objectness=boxes._replace(start=4, stop=5))


def _has_objectness(name: str, scores: Array, *, is_usual: bool) -> bool:
    """Go by the layout, unless the values speak against it: YOLOv5's rows have one, and YOLOv8's columns none."""
    first = np.median(scores[..., 0])
    best = np.median(scores[..., 1:].max(-1))
    is_seen = bool((scores[..., 0] == 1).all() or best > max(_IDLE_SCORE, 10 * first))
    is_doubtful = (not is_seen and best <= _IDLE_SCORE) if is_usual else is_seen
    if is_doubtful:
        cause = f"The fifth number of each box in '{name}' may be an objectness, as in YOLOv5, or a class's score."
        raise BadInput(cause, hint="Give objectness=True for YOLOv5's head, or objectness=False for YOLOv8's.")
    return is_usual


def _separate_head(
    values: Mapping[str, Array], boxes: str, scores: str, objectness: bool | str | None, activation: str | None
) -> Head:
    columns = _box_columns(boxes, values[boxes])
    if columns is None:
        shapes = "[batch, boxes, 4], [batch, boxes, 1, 4] or [batch, 4, boxes]"
        raise BadInput(f"The boxes '{boxes}' are {shape_text(values[boxes].shape)}, and must be {shapes}.")
    count = _count_of(values[boxes])
    head = Head(columns, _required_beside(scores, values, count), activation=activation)
    if isinstance(objectness, str):
        return replace(head, objectness=_required_beside(objectness, values, count))
    if objectness:
        return replace(head, scores=head.scores._replace(start=1), objectness=head.scores._replace(stop=1))
    return head


def _box_columns(name: str, x: Array) -> Columns | None:
    if x.shape[2:] in ((4,), (1, 4)):
        return Columns(name)
    return Columns(name, is_transposed=True) if x.ndim == 3 and x.shape[1] == 4 else None


def _count_of(boxes: Array) -> int:
    return boxes.shape[1] if boxes.shape[-1] == 4 else boxes.shape[2]


def _beside(name: str, x: Array, count: int) -> Columns | None:
    """Return the columns of a tensor that has numbers for each of `count` boxes."""
    if x.ndim in (2, 3) and x.shape[1] == count:
        return Columns(name)
    return Columns(name, is_transposed=True) if x.ndim == 3 and x.shape[2] == count else None


def _required_beside(name: str, values: Mapping[str, Array], count: int) -> Columns:
    columns = _beside(name, values[name], count)
    if columns is None:
        cause = f"'{name}' is {shape_text(values[name].shape)}, and has no row for each of the {count:,} boxes."
        raise BadInput(cause, hint="Scores are [batch, boxes, classes], [batch, classes, boxes] or [batch, boxes].")
    return columns
