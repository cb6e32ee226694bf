"""Non-maximum suppression behind a detector's raw boxes and scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.compile.setup import Setup
from workbench.data.metrics.detections import LEAST_SHARE_OF_CORNERS, share_of_corners
from workbench.editing.checking import copy_at_opset, require_like_numpy, require_unchanged
from workbench.editing.edited import Outcome, with_model
from workbench.editing.heads import Head, raw_outputs, read_head, require_classes_kept, require_only_head
from workbench.editing.suppression_node import OUTPUTS, loop_node, plugin_node, require_suppresses
from workbench.editing.tensors import ModelTensors, NewNodes, computed_from, part_of, put_inputs_first, tensors_of
from workbench.importers.efficient_nms import EFFICIENT_NMS, EfficientNms
from workbench.model.parts import remove_unused
from workbench.model.schemas import onnx_dtype, onnx_shape
from workbench.model.structure import every_node, is_suppression
from workbench.network import dims
from workbench.network.dtypes import FLOAT32, Array, is_float
from workbench.network.types import TensorType
from workbench.rewrites.blocks.boxes import MOST_TURNS
from workbench.rewrites.rewriter import RULE_OPSET
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import counted, listed
from workbench.targets.features import NMS_PLUGIN_ACROSS_CLASSES
from workbench.targets.target import Target

_OPSET_OF_SLICE = 11
_NEAR_ONE = 0.01
_FORMATS = {"centre": "centre", "center": "centre", "corners": "corners"}


def with_suppression(
    setup: Setup,
    *,
    boxes: str | None = None,
    scores: str | None = None,
    objectness: bool | str | None = None,
    box_format: str | None = None,
    activation: str | None = None,
    background: int | None = None,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_boxes: int = 100,
    across_classes: bool = False,
    plugin: bool | None = None,
) -> Outcome:
    """Return the model with the best boxes in the place of its raw ones, checked against NumPy."""
    loaded = setup.loaded
    _require_settings(box_format, activation, score_threshold, iou_threshold, max_boxes)
    is_plugin = _takes_plugin(loaded.target, plugin, across_classes=across_classes)
    tensors = ModelTensors(setup)
    named = [name for name in (boxes, scores, objectness) if isinstance(name, str)]
    if boxes is None and scores is not None:
        raise BadInput("The scores are named, and the boxes are not.", hint="Name both.")
    wanted = [*map(tensors.named, named), *(() if boxes else tensors.model.graph.outputs)]
    values = _raw_values(tensors, list(dict.fromkeys(wanted)))
    is_guessed = boxes is None
    if boxes is None:
        boxes, scores = raw_outputs({name: x for name, x in values.items() if name not in named})
    head = read_head(values, boxes, scores, objectness, activation, box_format and _FORMATS[box_format])
    decoded = head.decoded(values)
    if is_guessed:
        require_only_head(values, head, decoded[0].shape[1])
    require_classes_kept(tensors, head, decoded[1].shape[2])
    nms = EfficientNms(
        background_class=_background(background, decoded[1]),
        box_coding=int(head.is_centred),
        class_agnostic=bool(across_classes),
        iou_threshold=float(iou_threshold),
        max_output_boxes=int(max_boxes),
        score_threshold=float(score_threshold),
    )
    model, raised = copy_at_opset(tensors, _OPSET_OF_SLICE if is_plugin else RULE_OPSET)
    if raised:
        require_unchanged(model, loaded.inputs.arrays, values, loaded.target)
    made = NewNodes(model.graph, "/suppression")
    raw = _declared_raw(model.graph, tensors, head, values)
    operands = head.as_nodes(made, raw, values)
    _declare_operands(operands, decoded, head, tensors)
    node = (plugin_node if is_plugin else loop_node)(model, nms, *operands)
    _append(model.graph, made, node, list(raw.values()), nms)
    computed = {x.name or "": array for x, array in zip(operands, decoded, strict=True) if x not in raw.values()}
    if computed:
        decoding = part_of(model, [x for x in operands if x.name in computed], list(raw.values()))
        require_like_numpy(decoding, values, computed, loaded.target, "the decoding of the boxes")
    require_suppresses(_alone(model, node), nms, decoded[1].shape, loaded.target)
    remove_unused(model)
    _take_freed_names(model.graph, node)
    notes = [*_summary(node, head, nms, decoded, is_real=not loaded.inputs.generated), *raised]
    return Outcome(with_model(loaded, model), [*notes, *_doubts(head, nms, decoded[0], is_plugin=is_plugin)])


def _require_settings(box_format: Any, activation: Any, least_score: Any, overlap: Any, most: Any) -> None:
    if box_format not in (None, *_FORMATS):
        raise BadInput(f"The box_format can't be {box_format!r}.", hint="Give centre or corners.")
    if activation not in (None, "sigmoid", "softmax"):
        raise BadInput(f"The activation can't be {activation!r}.", hint="Give sigmoid or softmax.")
    for name, value in (("score_threshold", least_score), ("iou_threshold", overlap)):
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            raise BadInput(f"The {name} must lie between 0 and 1, but is {value!r}.")
    if not isinstance(most, Integral) or not 0 < int(most) <= MOST_TURNS:
        raise BadInput(f"max_boxes must be a whole number from 1 to {MOST_TURNS:,}, but is {most!r}.")


def _background(given: Any, scores: Array) -> int:
    classes = scores.shape[2]
    if given is None and classes > 1 and scores.size and np.allclose(scores.sum(2), 1, atol=_NEAR_ONE):
        commonest = np.bincount(scores.argmax(2).ravel()).argmax()
        cause = "The scores of each box add up to 1, so one of the classes stands for no object."
        raise BadInput(cause, hint=f"Give its number as `background`. Most of the sample's boxes have {commonest}.")
    if given is None:
        return -1
    if isinstance(given, bool) or not isinstance(given, Integral) or not -classes <= int(given) < classes:
        raise BadInput(f"The background is {given!r}, but the model scores {classes} classes, from 0.")
    return int(given) % classes


def _takes_plugin(target: Target, wanted: bool | None, *, across_classes: bool) -> bool:
    """Tell whether the plugin suppresses. It does wherever the target has it, unless the user says otherwise."""
    lack = ""
    if target.library == "rtx":
        lack = "has no plugins"
    elif across_classes and not target.has(NMS_PLUGIN_ACROSS_CLASSES):
        lack = f"has an {EFFICIENT_NMS} that can't suppress across classes"
    if wanted and lack:
        raise BadInput(f"{target.title} {lack}.", hint="Leave `plugin` out, or load the model for another target.")
    return not lack if wanted is None else bool(wanted)


def _raw_values(tensors: ModelTensors, wanted: Sequence[ir.Value]) -> dict[str, Array]:
    """Return the tensors for the sample, which show what they hold."""
    earlier = [node.name for node in every_node(part_of(tensors.model, wanted).graph) if is_suppression(node.op_type)]
    if earlier:
        hint = "To replace that, name the raw `boxes`, and the `scores` of all classes, among the tensors before it."
        raise BadInput(f"The model suppresses boxes already, at {listed(earlier)}.", hint=hint)
    values = tensors.values_of(wanted)
    if unknown := [x.name for x in wanted if x.name not in values]:
        cause = f"Nothing here computes {listed(unknown)} on the sample, so a suppression there can't be checked."
        raise BadInput(cause, hint="verdict() shows why. Declare a plugin's meaning with workbench.plugin.")
    for x in wanted:
        if not x.is_graph_output() and not is_float(values[x.name or ""].dtype):
            raise BadInput(f"'{x.name}' is {values[x.name or ''].dtype.name}, but boxes and scores are floats.")
    return values


def _type_of(tensors: ModelTensors, name: str, sample: Array) -> TensorType:
    found = tensors.type_of(tensors.by_name[name])
    return TensorType(sample.dtype, found.shape if found else tuple(dims.fresh_size() for _ in sample.shape))


def _declared_raw(
    graph: ir.Graph, tensors: ModelTensors, head: Head, values: Mapping[str, Array]
) -> dict[str, ir.Value]:
    """Return the head's tensors in `graph`, with their types, so that the new nodes can be converted by themselves."""
    raw = {name: x for name, x in tensors_of(graph).items() if name in head.tensors}
    for name, x in raw.items():
        if x.producer() is not None:
            x.type = ir.TensorType(onnx_dtype(values[name].dtype))
            x.shape = onnx_shape(_type_of(tensors, name, values[name]))
    return raw


def _declare_operands(
    operands: Sequence[ir.Value], decoded: Sequence[Array], head: Head, tensors: ModelTensors
) -> None:
    shape = _type_of(tensors, head.boxes.tensor, decoded[0]).shape
    count = shape[2 if head.boxes.is_transposed else 1]
    for x, array in zip(operands, decoded, strict=True):
        x.type = ir.TensorType(ir.DataType.FLOAT)
        x.shape = onnx_shape(TensorType(FLOAT32, (shape[0], count, array.shape[2])))


def _append(graph: ir.Graph, made: NewNodes, node: ir.Node, raw: Sequence[ir.Value], nms: EfficientNms) -> None:
    """Add the nodes. Their outputs come first, and take the place of the raw ones and of those computed from them."""
    batch = (node.inputs[0].shape if node.inputs[0] else None) or [None]
    rows = nms.max_output_boxes
    types = (
        (ir.DataType.INT32, [1]),
        (ir.DataType.FLOAT, [rows, 4]),
        (ir.DataType.FLOAT, [rows]),
        (ir.DataType.INT32, [rows]),
    )
    replaced = computed_from(graph, raw)
    kept = [y for y in graph.outputs if y not in replaced]
    node.name = made.name(f"/suppression/{node.op_type}")
    for name, y, (dtype, sizes) in zip(OUTPUTS, node.outputs, types, strict=True):
        y.name = made.name(name)
        y.type = ir.TensorType(dtype)
        y.shape = ir.Shape([batch[0], *sizes])
    graph.extend([*made.nodes, node])
    graph.outputs.clear()
    graph.outputs.extend([*node.outputs, *kept])


def _take_freed_names(graph: ir.Graph, node: ir.Node) -> None:
    """Give the outputs their usual names, where those belonged to a suppression that is now gone."""
    free = NewNodes(graph, "")
    for name, y in zip(OUTPUTS, node.outputs, strict=True):
        if free.name(name) == name:
            y.name = name


def _alone(model: ir.Model, node: ir.Node) -> ir.Model:
    """Return the model of the one node, with the boxes as its first input."""
    operands = [x for x in node.inputs if x is not None]
    part = part_of(model, node.outputs, operands)
    put_inputs_first(part.graph, [x.name for x in operands])
    return part


def _summary(node: ir.Node, head: Head, nms: EfficientNms, decoded: Sequence[Array], *, is_real: bool) -> list[Note]:
    _, count, classes = decoded[1].shape
    kind = "centred boxes" if head.is_centred else "boxes of two corners"
    scored = "1 class" if classes == 1 else f"{classes:,} classes"
    objectness = "an objectness" if head.objectness else "no objectness"
    read = f"Read {listed(head.tensors)} as {count:,} {kind}, with {objectness} and the scores of {scored}."
    form = "A loop of plain ONNX" if node.op_type != EFFICIENT_NMS else f"The plugin {EFFICIENT_NMS}"
    added = f"{form} keeps up to {nms.max_output_boxes:,} of each image, in {listed(y.name for y in node.outputs)}."
    checked = "On the CPU, the new nodes give what NumPy does."
    if is_real:
        checked += f" The sample has {counted(int(nms.run(*decoded)[0].sum()), 'detection')}."
    return [Note.info("suppression-added", f"{read} {added} {checked}", [node.name or ""])]


def _doubts(head: Head, nms: EfficientNms, boxes: Array, *, is_plugin: bool) -> list[Note]:
    notes = []
    share = share_of_corners(boxes)
    if head.is_centred == (share >= LEAST_SHARE_OF_CORNERS):
        text = f"The box_format may be wrong: {share:.0%} of the sample's boxes can be read as two corners."
        notes.append(Note.warning("box-format-doubtful", text))
    if is_plugin and nms.departure:
        notes.append(Note.warning("suppression-departs", f"The CPU differs from the engine. {nms.departure}"))
    return notes
