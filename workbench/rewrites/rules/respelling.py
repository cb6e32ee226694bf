"""The same operator in the form that an older parser, or an older opset, has for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.importers.releases.misreadings import REDUCTIONS
from workbench.model.schemas import Schema, check_node, find_schema, numpy_dtype
from workbench.network.dtypes import FLOAT4, FLOAT8, FLOAT32, FLOATS, INT4, INT8, UINT8, DType, is_float
from workbench.network.types import normal_axes, normal_axis
from workbench.rewrites.blocks.quantized import stays_in_floats
from workbench.rewrites.blocks.sizes import Size, ceil_quotient, entries, size, sizes, vector
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel, Unsupported
from workbench.targets import features

_BEFORE_AXES_INPUTS = 17
_BEFORE_NEW_MODES = 19
_QUANTIZATION_OPSETS = (19, 21, 23)
_LATER_CODES = (FLOAT8, INT4, FLOAT4)


@rewrite()
def drop_default_attributes(op: Rewriter) -> list[Ref] | None:
    """Leaves out the attributes that only state their default, and that the target doesn't know."""
    schema = find_schema(op.node.domain, op.node.op_type, op.opset)
    if schema is None or op.site.target.release is None or isinstance(op.refusal, InvalidModel):
        return None
    older = find_schema("", op.node.op_type, op.site.opset_limit.cap(op.opset))
    unknown = op.attributes.keys() - (older.attributes if older else op.attributes)
    # A parser takes a GridSample with no mode for linear, as ONNX does.
    unknown |= op.attributes.keys() & {"ScatterND": ["reduction"], "GridSample": ["mode"]}.get(op.node.op_type, [])
    dropped = [name for name in unknown if _is_default(schema.source, name, op.attributes[name])]
    return op.again(*op.inputs, **dict.fromkeys(dropped)) if dropped and not stays_in_floats(op) else None


@rewrite(*REDUCTIONS)
def axes_as_attribute(
    op: Rewriter, x: Ref, given: Ref | None = None, *, noop_with_empty_axes: bool = False, **_: Any
) -> list[Ref] | None:
    """Gives the axes as opset 17 does."""
    if not _is_older(op, 18) or "axes" in op.attributes or op.opset < (13 if op.node.op_type == "ReduceSum" else 18):
        return None
    axes = [] if given is None or 0 in given.shape else given.numpy("the axes").ravel().tolist()
    if noop_with_empty_axes and not axes:
        x = op.Unsqueeze(x, [0])
        axes = [0]
        kept: dict[str, Any] = {"keepdims": 0}
    else:
        kept = {}
    if op.node.op_type == "ReduceSum":
        return op.again(x, axes or None, noop_with_empty_axes=None, **kept) if kept or (given and not axes) else None
    return op.add(op.copy(x, opset=_BEFORE_AXES_INPUTS, axes=axes or None, noop_with_empty_axes=None, **kept))


@rewrite("Constant")
def constant_as_tensor(op: Rewriter, **forms: Any) -> Ref | None:
    """Gives the integers as a tensor."""
    if op.refusal.diagnostic.fix != "constant-as-tensor":
        return None
    (numbers,) = forms.values()
    return op.constant(numbers)


@rewrite("Split")
def state_split_sizes(
    op: Rewriter, x: Ref, lengths: Ref | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Ref] | None:
    """Gives the length of each part, as opset 17 does."""
    if not _is_older(op, 18) or op.opset < 18:
        return None
    if lengths is None and num_outputs:
        whole = size(x, normal_axis(axis, x.rank))
        part = ceil_quotient(whole, num_outputs)
        lengths = vector(op, [*[part] * (num_outputs - 1), whole - part * (num_outputs - 1)])
    return op.add(op.copy(x, lengths, opset=_BEFORE_AXES_INPUTS, num_outputs=None))


@rewrite("Shape")
def slice_whole_shape(op: Rewriter, x: Ref, *, start: int = 0, end: int | None = None) -> Ref | None:
    """Takes the whole shape, and picks the sizes from it."""
    if op.site.target.has(features.SHAPE_START_AND_END) or not op.attributes:
        return None
    wanted = range(x.rank)[start:end]
    return op.Gather(op.Shape(x), list(wanted)) if wanted else op.constant([])


@rewrite("Pad")
def pad_every_axis(
    op: Rewriter, x: Ref, pads: Ref | None = None, value: Ref | None = None, axes: Ref | None = None, **_: Any
) -> list[Ref] | None:
    """Gives pads for all axes, most of them zero, in place of a list of axes."""
    if not _is_older(op, 18) or pads is None or axes is None:
        return None
    chosen = normal_axes(axes.numpy("the axes").ravel().tolist(), x.rank)
    amounts = entries(pads)
    sides = (amounts[: len(chosen)], amounts[len(chosen) :])
    return op.again(x, vector(op, [n for side in sides for n in _spread(side, chosen, [0] * x.rank)]), value)


@rewrite("Resize")
def resize_every_axis(
    op: Rewriter,
    x: Ref,
    roi: Ref | None = None,
    scales: Ref | None = None,
    lengths: Ref | None = None,
    *,
    axes: Sequence[int] = (),
    **attributes: Any,
) -> list[Ref] | None:
    """Gives scales or sizes for all axes, in place of a list of axes."""
    is_plain = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch" and (roi is None or 0 in roi.shape)
    is_meant = _is_older(op, 18) or op.refusal.diagnostic.fix == "resize-every-axis"
    if not is_meant or not axes or not is_plain:
        return None
    chosen = normal_axes(axes, x.rank)
    if lengths is not None and 0 not in lengths.shape:
        return op.again(x, None, None, vector(op, _spread(entries(lengths), chosen, sizes(x))), axes=None)
    if scales is None or not scales.is_constant:
        return None
    return op.again(x, None, np.array(_spread(scales.numpy().tolist(), chosen, [1] * x.rank), FLOAT32), axes=None)


@rewrite("GridSample")
def cubic_as_bicubic(op: Rewriter, x: Ref, grid: Ref, *, mode: str = "", **_: Any) -> list[Ref] | None:
    """Names the mode as opset 19 does."""
    if mode != "cubic" or x.rank != 4 or not _is_older(op, 20):
        return None
    return op.add(op.copy(x, grid, opset=_BEFORE_NEW_MODES, mode="bicubic"))


@rewrite("DequantizeLinear")
def drop_output_dtype(
    op: Rewriter, x: Ref, scale: Ref, zero_point: Ref | None = None, *, output_dtype: int = 0, **_: Any
) -> Ref | None:
    """Dequantizes in float32, unless the scales have the type that is asked for, and casts the result."""
    if op.refusal.diagnostic.fix != "drop-output-dtype" or stays_in_floats(op):
        return None
    result = numpy_dtype(output_dtype)
    if scale.dtype != result:
        scale = op.constant(scale.numpy(), FLOAT32) if scale.is_constant else scale.astype(FLOAT32)
    return op.again(x, scale, zero_point, output_dtype=None)[0].astype(result)


@rewrite("QuantizeLinear", "DequantizeLinear")
def raise_quantization_opset(op: Rewriter, *inputs: Ref | None, **attributes: Any) -> list[Ref] | None:
    """Raises the opset to one that has the node's blocks and its type of codes."""
    dtypes = [x and x.dtype for x in inputs]
    is_later_form = "block_size" in attributes or any(dtype in _LATER_CODES for dtype in dtypes if dtype is not None)
    if not isinstance(op.refusal, InvalidModel) or not is_later_form:
        return None
    for opset in (op.opset, *(each for each in _QUANTIZATION_OPSETS if each > op.opset)):
        schema = find_schema("", op.node.op_type, opset)
        if schema is not None and _is_valid(op.node, schema, dtypes):
            return None if opset == op.opset else op.add(op.copy(*inputs, opset=opset))
    return None


def _is_valid(node: ir.Node, schema: Schema, dtypes: Sequence[DType | None]) -> bool:
    try:
        check_node(node, schema, dtypes)
    except InvalidModel:
        return False
    return True


@rewrite("QuantizeLinear", "DequantizeLinear")
def plain_int8_quantization(
    op: Rewriter, x: Ref, scale: Ref, zero_point: Ref | None = None, *, output_dtype: int = 0, **attributes: Any
) -> Ref | None:
    """Writes the node as every release takes it: int8 codes, float32 scales, and a stated zero point and axis."""
    quantizes = op.node.op_type == "QuantizeLinear"
    stated = numpy_dtype(output_dtype) if output_dtype else None
    code = _type_of_codes(zero_point, stated) if quantizes else x.dtype
    if _are_int4_weights_in_vain(op, x):
        x = op.constant(x.numpy().astype(INT8))
        code = INT8
    is_plain = code == INT8 and not attributes.get("block_size") and _is_symmetric_and_fixed(scale, zero_point)
    if op.site.target.release is None or not is_plain or _is_remade(op):
        return None
    if stays_in_floats(op):
        return None
    result = stated or scale.dtype
    if not op.site.target.has(features.HALF_SCALES) and scale.dtype != FLOAT32:
        op.caveat("The scales are applied in float32, so a value halfway between two codes may round the other way.")
        scale = op.constant(scale.numpy(), FLOAT32)
    if quantizes and is_float(x.dtype):
        x = x.astype(scale.dtype)
    zeros = np.zeros(scale.numpy().shape, INT8)
    settings: dict[str, Any] = dict.fromkeys(op.attributes)
    settings["axis"] = attributes.get("axis", 1) if op.opset >= 13 else None
    if _is_written_so(op, x, scale, settings):
        return None
    try:
        (y,) = op.again(x, scale, zeros, **settings)
    except Unsupported:
        return None
    return y if quantizes else y.astype(result)


@rewrite("QuantizeLinear", "DequantizeLinear")
def state_quantization_axis(op: Rewriter, *inputs: Ref | None, **attributes: Any) -> list[Ref] | None:
    """States that the scales go along axis 1."""
    is_by_channel = inputs[1] is not None and inputs[1].shape not in ((), (1,))
    if "axis" in attributes or not is_by_channel or op.site.target.has(features.DEFAULT_QUANTIZATION_AXIS):
        return None
    return None if stays_in_floats(op) else op.again(*inputs, axis=1)


def _are_int4_weights_in_vain(op: Rewriter, x: Ref) -> bool:
    return x.dtype == INT4 and x.is_constant and not op.site.target.has(features.INT4)


def _is_written_so(op: Rewriter, x: Ref, scale: Ref, settings: dict[str, Any]) -> bool:
    """Return whether the node has these inputs, a stored zero point and these attributes already."""
    given = op.node.inputs
    has_zero_point = len(given) > 2 and given[2] is not None and given[2].is_initializer()
    return has_zero_point and [x.value, scale.value] == list(given[:2]) and op.attributes == settings


def _type_of_codes(zero_point: Ref | None, stated: DType | None) -> DType:
    """Return the type that a QuantizeLinear gives, from its zero point or else its `output_dtype`."""
    if zero_point is not None:
        return zero_point.dtype
    return stated or UINT8


def _is_symmetric_and_fixed(scale: Ref, zero_point: Ref | None) -> bool:
    if scale.dtype not in FLOATS or not scale.is_constant:
        return False
    return zero_point is None or (zero_point.is_constant and not zero_point.numpy().astype(FLOAT32).any())


def _is_older(op: Rewriter, opset: int) -> bool:
    return op.site.opset_limit.cap(opset) < opset


def _is_remade(op: Rewriter) -> bool:
    return op.site.rules_at_work[-2:-1] == ["plain-int8-quantization"]


def _is_default(schema: onnx.defs.OpSchema, name: str, value: Any) -> bool:
    if name == "dilations":
        return set(value) <= {1}
    default = schema.attributes[name].default_value if name in schema.attributes else None
    stated = value.encode() if isinstance(value, str) else value
    return default is not None and bool(default.name) and onnx.helper.get_attribute_value(default) == stated


def _spread(settings: Sequence[Any], axes: Sequence[int], otherwise: Sequence[Size]) -> list[Any]:
    if len(settings) != len(axes):
        raise InvalidModel(f"There are {len(axes)} axes, but {len(settings)} values for them.")
    given = dict(zip(axes, settings, strict=True))
    return [given.get(axis, unchanged) for axis, unchanged in enumerate(otherwise)]
