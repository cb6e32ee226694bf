"""Moving a model to another opset. ONNX's own converter can't, as a rewritten graph holds nodes of several."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.model.schemas import check_node, find_schema
from workbench.model.structure import constant_tensor, every_node, make_names_unique, root_graphs
from workbench.network.types import TensorType
from workbench.rewrites.editing import constant_before, node_before
from workbench.support.errors import InvalidModel, Unsupported
from workbench.targets.features import GRID_SAMPLE_MODES_OF_20
from workbench.targets.target import Target

Upgrade = Callable[[ir.Node], None]

_LAST_WITH_BICUBIC = 19


def raise_opset(model: ir.Model, version: int) -> None:
    """Respell, in place, each node that is older than `version`. Nodes keep their names."""
    declared = model.opset_imports.get("", version)
    version = max(version, declared)
    for root in root_graphs(model):
        for node in list(root.all_nodes()):
            if not node.domain:
                _upgrade(node, node.version or root.opset_imports.get("", declared), version)
                node.version = None
        root.opset_imports[""] = version
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    make_names_unique(model)


class OpsetLimit:
    """The newest opset that a model's repair should have. Only a target that is a release has one."""

    def __init__(self, model: ir.Model, target: Target) -> None:
        self._target = target
        self._has_cubic_sampling = target.release is not None and _has_cubic_sampling(model)

    def cap(self, opset: int) -> int:
        """Return `opset`, or the limit if that is older."""
        return self._target.answer(partial(self._capped, opset))

    def _capped(self, opset: int, target: Target) -> int:
        if target.release is None:
            return opset
        if self._has_cubic_sampling and not target.has(GRID_SAMPLE_MODES_OF_20):
            opset = min(opset, _LAST_WITH_BICUBIC)
        return min(opset, target.release.opset)


def _has_cubic_sampling(model: ir.Model) -> bool:
    nodes = (node for root in root_graphs(model) for node in every_node(root) if node.op_type == "GridSample")
    modes = (mode.value for node in nodes if (mode := node.attributes.get("mode")) and mode.type.name == "STRING")
    return any(str(mode).endswith("cubic") for mode in modes)


def holds_at(node: ir.Node, own: int, opset: int, type_of: Callable[[ir.Value], TensorType | None]) -> bool:
    """Return whether a node of the opset `own` is valid, and means the same, in `opset`."""
    schema = find_schema("", node.op_type, opset) if opset else None
    if schema is None or _is_respelled(node, *sorted((opset, own))):
        return False
    own_schema = find_schema("", node.op_type, own)
    if own_schema is not None and own_schema.source.since_version <= opset:
        return True
    # Negative axes came with 11, and most integer types with 12 and 13.
    if opset < 13:
        return node.op_type == "Constant" and opset >= 9 and "value" in node.attributes
    types = (type_of(value) if value else None for value in node.inputs)
    try:
        check_node(node, schema, [x.dtype if x else None for x in types])
    except InvalidModel:
        return False
    return True


def _is_respelled(node: ir.Node, old: int, new: int) -> bool:
    if node.op_type == "GridSample" and node.attributes.get_string("mode", "nearest") == "nearest":
        return False
    return any(old < since <= new for since, _ in _UPGRADES.get(node.op_type, ()))


def _upgrade(node: ir.Node, old: int, new: int) -> None:
    for since, upgrade in _UPGRADES.get(node.op_type, ()):
        if old < since <= new:
            upgrade(node)


def _set_inputs(node: ir.Node, *inputs: ir.Value | None) -> None:
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)


def _to_inputs(names: tuple[str, ...], dtype: type | None, node: ir.Node) -> None:
    """Turn the attributes `names` into the next inputs. With no `dtype`, they take the type of the data."""
    for position, name in enumerate(names, len(node.inputs)):
        if (attribute := node.attributes.pop(name, None)) is None:
            continue
        node.resize_inputs(position)
        data = node.inputs[0]
        element = dtype or (data.dtype.numpy() if data is not None and data.dtype else np.float32)
        values = np.array([attribute.value] if name == "k" else attribute.value, element)
        _set_inputs(node, *node.inputs, constant_before(node, values))


def _default(node: ir.Node, **values: Any) -> None:
    for attribute in ir.convenience.convert_attributes(values):
        node.attributes.setdefault(attribute.name, attribute)


def _rename(op: str, node: ir.Node) -> None:
    node.op_type = op


def _resize_11(node: ir.Node, *, may_shrink: bool = True) -> None:
    """Respell a Resize for opset 11. Before, the nearest pixel was rounded up on a shrinking axis, and else down."""
    roi = constant_before(node, np.zeros(0, np.float32))
    (x, scales) = node.inputs
    rounding = "floor"
    if may_shrink and scales is not None and node.attributes.get_string("mode", "nearest") == "nearest":
        known = constant_tensor(scales)
        if known is not None and (known.numpy() <= 1).all():
            rounding = "ceil"
        elif known is None or (known.numpy() < 1).any():
            down, scales = _split_scales(node, scales)
            x = node_before(
                node, "Resize", x, roi, down, coordinate_transformation_mode="asymmetric", nearest_mode="ceil"
            )
    _set_inputs(node, x, roi, scales)
    _default(node, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)


def _split_scales(node: ir.Node, scales: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Return the scales that only shrink and those that only grow. Their product is `scales`."""
    known = constant_tensor(scales)
    if known is None:
        down = node_before(node, "Min", scales, constant_before(node, np.ones(1, np.float32)))
        up = node_before(node, "Max", scales, constant_before(node, np.ones(1, np.float32)))
    else:
        down = constant_before(node, np.minimum(known.numpy(), np.float32(1)))
        up = constant_before(node, np.maximum(known.numpy(), np.float32(1)))
    return down, up


def _softmax_13(node: ir.Node) -> None:
    """Respell a Softmax for opset 13. Before, the axes from `axis` on were taken as one."""
    x = node.inputs[0]
    axis = node.attributes.get_int("axis", 1)
    assert x is not None
    if axis == -1 or (x.shape is not None and axis == len(x.shape) - 1):
        _default(node, axis=axis)
        return
    inner = node_before(node, node.op_type, node_before(node, "Flatten", x, axis=axis), axis=-1)
    _set_inputs(node, inner, node_before(node, "Shape", x))
    node.op_type = "Reshape"
    node.attributes.clear()


def _split_18(node: ir.Node) -> None:
    if not any(node.inputs[1:]):
        _default(node, num_outputs=len(node.outputs))


def _dft_20(node: ir.Node) -> None:
    node.resize_inputs(2)
    _default(node, axis=1)
    _to_inputs(("axis",), np.int64, node)


def _grid_sample_20(node: ir.Node) -> None:
    """Rename the mode for opset 20. Linear is left unsaid, as classic TensorRT takes its new name for nearest."""
    if (mode := node.attributes.pop("mode", None)) is not None and mode.value != "bilinear":
        node.attributes["mode"] = ir.AttrString("mode", mode.value.removeprefix("bi"))


def _batch_normalization_9(node: ir.Node) -> None:
    if (spatial := node.attributes.pop("spatial", None)) is not None and not spatial.value:
        _no_newer_form(node)


def _no_newer_form(node: ir.Node) -> None:
    raise Unsupported(
        f"The opset must be raised, but the {node.op_type} '{node.name}' has another meaning in later ones.",
        hint="Export the model again with opset 21 or later.",
        stage="rewrite",
    )


def _integers(*names: str) -> Upgrade:
    return partial(_to_inputs, names, np.int64)


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_UPGRADES: dict[str, list[tuple[int, Upgrade]]] = {
    "BatchNormalization": [(9, _batch_normalization_9)],
    "Clip": [(11, partial(_to_inputs, ("min", "max"), None))],
    "DFT": [(20, _dft_20)],
    "Dropout": [(12, partial(_to_inputs, ("ratio",), np.float32))],
    "GridSample": [(20, _grid_sample_20)],
    "GroupNormalization": [(21, _no_newer_form)],
    "Pad": [(11, _integers("pads")), (11, partial(_to_inputs, ("value",), None))],
    "ReduceSum": [(13, _integers("axes"))],
    "Resize": [(11, _resize_11)],
    "RoiAlign": [(16, partial(_default, coordinate_transformation_mode="output_half_pixel"))],
    "Scan": [(9, _no_newer_form)],
    "Scatter": [(11, partial(_rename, "ScatterElements"))],
    "Slice": [(10, _integers("starts", "ends", "axes"))],
    "Split": [(13, _integers("split")), (18, _split_18)],
    "Squeeze": [(13, _integers("axes"))],
    "TopK": [(10, _integers("k"))],
    "Unsqueeze": [(13, _integers("axes"))],
    "Upsample": [
        (9, partial(_to_inputs, ("scales",), np.float32)),
        (10, partial(_rename, "Resize")),
        (11, partial(_resize_11, may_shrink=False)),
    ],
    **{op: [(13, _softmax_13)] for op in ("Softmax", "LogSoftmax", "Hardmax")},
    **{f"Reduce{kind}": [(18, _integers("axes"))] for kind in _REDUCTIONS},
}
