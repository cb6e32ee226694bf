"""The node that suppresses boxes: NVIDIA's plugin, or a function of plain ONNX that does the same with a loop."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import onnx_ir as ir

from workbench.compile.loaded import Loaded
from workbench.compile.setup import Setup
from workbench.editing.checking import require_same
from workbench.editing.tensors import run_converted
from workbench.importers.efficient_nms import EFFICIENT_NMS, EfficientNms
from workbench.model import Model, to_proto
from workbench.model.reference import run_reference
from workbench.model.structure import every_node
from workbench.network.dtypes import FLOAT32, Array
from workbench.targets.target import Target

OUTPUTS = ("num_dets", "det_boxes", "det_scores", "det_classes")
"""Exporters give the plugin's outputs these names, so programs that read them exist."""
_PLUGIN_DOMAIN = "trt"
_OWN_DOMAIN = "workbench"
# By the name and the attribute, the checker and the guards know a suppression, as they do in an exported model.
_FUNCTION = "PaddedNMS"
_THRESHOLD = "score_threshold"
_IR_WITH_FUNCTIONS = 8
_CROWD = 48


def plugin_node(model: ir.Model, nms: EfficientNms, boxes: ir.Value, scores: ir.Value) -> ir.Node:
    fields = {name: int(value) if isinstance(value, bool) else value for name, value in asdict(nms).items()}
    if not nms.class_agnostic:  # TensorRT 8.5 has no such field.
        del fields["class_agnostic"]
    model.opset_imports.setdefault(_PLUGIN_DOMAIN, 1)
    attributes = {**fields, "plugin_version": "1"}
    return ir.node(EFFICIENT_NMS, [boxes, scores], attributes, domain=_PLUGIN_DOMAIN, num_outputs=len(OUTPUTS))


def loop_node(model: ir.Model, nms: EfficientNms, boxes: ir.Value, scores: ir.Value) -> ir.Node:
    """Return the call of a function that is added to `model`. It holds what the rewrite for RTX makes of the plugin."""
    assert scores.shape is not None
    _, rows, classes = scores.shape
    count = rows if isinstance(rows, int) else "boxes"
    inputs = [
        ir.Value(name=name, type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape(["batch", count, size]))
        for name, size in (("boxes_in", 4), ("scores_in", classes))
    ]
    opsets = {"": model.opset_imports[""]}
    alone = ir.Model(ir.Graph(inputs, [], nodes=[], opset_imports=dict(opsets), name="suppression"), ir_version=10)
    node = plugin_node(alone, nms, *inputs)
    node.name = "suppression"
    for name, y in zip(OUTPUTS, node.outputs, strict=True):
        y.name = name
    alone.graph.append(node)
    alone.graph.outputs.extend(node.outputs)
    [stage] = Setup(Loaded.read(Model(alone, "suppression"), target="rtx")).program.stages
    body = ir.serde.deserialize_model(to_proto(stage.model)).graph  # This copy forgets that a rewrite made its nodes.
    for value in list(body.initializers.values()):  # A function has no initializers.
        del body.initializers[value.name or ""]
        constant = ir.node("Constant", [], {"value": value.const_value}, name=f"{value.name}/Constant")
        constant.outputs[0].name = value.name
        value.replace_all_uses_with(constant.outputs[0])
        body.insert_before(body[0], constant)
    for value in (*body.inputs, *(y for each in every_node(body) for y in each.outputs)):
        value.shape = None  # They are named after this model's sizes, and not after those of the user's.
    body.opset_imports.pop(_PLUGIN_DOMAIN, None)
    declared = ir.Attr(_THRESHOLD, ir.AttributeType.FLOAT, None)
    name = _FUNCTION
    while (_OWN_DOMAIN, name, "") in model.functions:  # The suppression of another head has its own settings.
        name += "_"
    function = ir.Function(_OWN_DOMAIN, name, graph=body, attributes=[declared])
    model.ir_version = max(model.ir_version, _IR_WITH_FUNCTIONS)
    model.functions[function.identifier()] = function
    model.opset_imports.setdefault(_OWN_DOMAIN, 1)
    attributes = {_THRESHOLD: nms.score_threshold}
    return ir.node(name, [boxes, scores], attributes, domain=_OWN_DOMAIN, num_outputs=len(OUTPUTS))


def require_suppresses(part: ir.Model, nms: EfficientNms, shape: tuple[int, ...], target: Target) -> None:
    """Hold the model of that one node to NumPy, on crowded boxes. The sample may show nothing to suppress."""
    crowd = _crowd(nms, shape)
    feeds = {x.name or "": array for x, array in zip(part.graph.inputs, crowd, strict=True)}
    wanted = {y.name or "": array for y, array in zip(part.graph.outputs, nms.run(*crowd), strict=True)}
    require_same(
        run_converted(part, feeds, target), wanted, f"Converted for {target.title}, the suppression", "NumPy's"
    )
    if part.functions:
        require_same(run_reference(part, feeds), wanted, "In onnxruntime, the suppression", "NumPy's")


def _crowd(nms: EfficientNms, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return boxes of which many overlap, and scores of that shape. No two tie, since either might then come first."""
    random = np.random.default_rng(0)
    images, count, classes = shape
    centres = random.uniform(40, 70, (images, count, 2))
    sides = random.uniform(20, 40, (images, count, 2))
    halves = (centres, sides) if nms.box_coding else (centres - sides / 2, centres + sides / 2)
    scores = np.zeros(shape, FLOAT32)
    for table in scores:
        places = random.permutation(count)[:_CROWD]
        kinds = random.choice([0, classes // 2, classes - 1], len(places))
        table[places, kinds] = np.linspace(0.999, nms.score_threshold * 0.8 + 0.0001, len(places))
    return np.concatenate(halves, -1).astype(FLOAT32), scores
