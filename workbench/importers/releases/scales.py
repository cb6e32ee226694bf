"""Q/DQ that a parser reads rightly, and whose scales an engine was seen to apply wrongly."""

from __future__ import annotations

import onnx_ir as ir

from workbench.importers.releases.gaps import Reading, gap
from workbench.network.dtypes import FLOAT16, DType
from workbench.targets import features

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOVING = ("Identity", "Reshape", "Transpose")


@gap(features.MISPLACES_COMPUTED_SCALES, "DequantizeLinear")
def _computed_scales(node: Reading) -> str | None:
    scale = node.input(1)
    if scale is None or scale.is_constant or scale.rank != 1 or scale.shape == (1,):
        return None
    axis = node.attributes.get("axis", 1)
    if node.attributes.get("block_size") or axis in (-1, node.x.rank - 1):
        return None
    return f"would apply scales that are known only at run time along the last axis, and not along axis {axis}."


@gap(features.LOSES_SCALE_OF_HALF_PRODUCT, "QuantizeLinear", "DequantizeLinear")
def _half_product(node: Reading) -> str | None:
    scale = node.input(1)
    if scale is None or not serves_half_product(node.node.source, scale.dtype):
        return None
    return "would lose the scale, or build no engine, where dequantized values reach a product as float16."


@gap(features.SATURATES_HALF_INPUT, "QuantizeLinear")
def _half_input(node: Reading) -> str | None:
    if not only_rounds_half_input(node.node.source):
        return None
    return "would give only the largest and the lowest code, where a float16 input is quantized for no product."


def serves_half_product(node: ir.Node, scale: DType) -> bool:
    """Return whether a layer with weights gets the values of this Q or DQ after they were float16."""
    if node.op_type == "QuantizeLinear":
        return any(serves_half_product(reader, scale) for reader in _dequantizers(node))
    stated = node.attributes.get_int("output_dtype")
    return _feeds_half_product(node, is_half=stated == ir.DataType.FLOAT16 if stated else scale == FLOAT16)


def only_rounds_half_input(node: ir.Node) -> bool:
    """Return whether a QuantizeLinear reads a float16 input of the model, and no layer with weights gets its codes."""
    x = node.inputs[0]
    if x is not None and (maker := x.producer()) and maker.op_type == "Cast":
        x = maker.inputs[0]
    if x is None or not x.is_graph_input() or x.is_initializer() or x.dtype != ir.DataType.FLOAT16:
        return False
    readers = _dequantizers(node)
    return bool(readers) and not any(map(_feeds_product, readers))


def _dequantizers(node: ir.Node) -> list[ir.Node]:
    return [reader for reader in node.outputs[0].consumers() if reader.op_type == "DequantizeLinear"]


def _feeds_half_product(node: ir.Node, *, is_half: bool) -> bool:
    for reader in node.outputs[0].consumers():
        if reader.op_type in _WEIGHTED and is_half:
            return True
        narrows = reader.op_type == "Cast" and reader.attributes.get_int("to") == ir.DataType.FLOAT16
        if reader.op_type in (*_MOVING, "Cast") and _feeds_half_product(reader, is_half=is_half or narrows):
            return True
    return False


def _feeds_product(node: ir.Node) -> bool:
    readers = node.outputs[0].consumers()
    passing = [reader for reader in readers if reader.op_type in _MOVING]
    return any(reader.op_type in _WEIGHTED for reader in readers) or any(map(_feeds_product, passing))
