"""Rewrites for sound nodes on which a release has a known fault. Each is tried only where a fault names it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, cast

import numpy as np

from workbench.network.dtypes import BOOL, FLOAT32, INT8, INT32, Array
from workbench.network.layers.quantization import code_range
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.limits import greatest
from workbench.rewrites.blocks.quantized import lined_up_array
from workbench.rewrites.blocks.sizes import cut, quotient, reshape, size, trailing, transpose
from workbench.rewrites.registry import Function, rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.rewrites.rules.volumes import sample_by_gathering
from workbench.support.errors import Unsupported


def way_round(*ops: str, offered: bool = False) -> Callable[[Function], Function]:
    """Register a rule for the known faults that name it. A node that is refused for another cause skips it."""

    def register(rule: Function) -> Function:
        name = rule.__name__.replace("_", "-")

        @wraps(rule)
        def guarded(op: Rewriter, *inputs: Any, **attributes: Any) -> Any:
            return rule(op, *inputs, **attributes) if op.refusal.diagnostic.fix == name else None

        return rewrite(*ops, offered=offered)(cast(Function, guarded))

    return register


def _operands(x: Ref) -> list[Ref]:
    """Return the inputs of the node that gives `x`."""
    return [Ref(x.op, value) for value in x.node.inputs if value is not None]


@way_round("CumSum")
def sum_a_padded_copy(op: Rewriter, x: Ref, axis: Ref, *, exclusive: bool = False, reverse: bool = False) -> Ref:
    """Sums a copy with zeros at the end of the axis, which TensorRT can't take for the other sum's input."""
    along = normal_axis(int(axis.numpy("the axis").item()), x.rank)
    pads = [0] * (2 * x.rank)
    pads[x.rank + along] = 1 + int(exclusive) + 2 * int(reverse)  # Each kind of sum gets a shape of its own.
    (sums,) = op.again(op.Pad(x, pads), axis)
    return cut(sums, along, 0, size(x, along))


@way_round("MatMul")
def scale_queries_only(op: Rewriter, queries: Ref, keys: Ref) -> Ref:
    """Multiplies the queries by both factors, and leaves the keys unscaled."""
    plain_queries, first = _operands(queries)
    plain_keys, second = _operands(keys)
    return (plain_queries * (first * second)) @ plain_keys


@way_round("MatMul", "Gemm")
def widen_vector_product(op: Rewriter, a: Ref, b: Ref, *bias: Ref | None, **attributes: Any) -> Ref:
    """Doubles the one row or column, and cuts the copy from the result."""
    rows = a.rank - (1 if attributes.get("transA") else 2)
    columns = b.rank - (2 if attributes.get("transB") else 1)
    has_one_row = greatest(op, a.shape[rows]) == 1
    has_one_column = greatest(op, b.shape[columns]) == 1
    wide_a = op.Concat(a, a, axis=rows) if has_one_row else a
    wide_b = op.Concat(b, b, axis=columns) if has_one_column else b
    (y,) = op.again(wide_a, wide_b, *bias)
    if has_one_row:
        y = cut(y, y.rank - 2, 0, size(a, rows))
    if has_one_column:
        y = cut(y, y.rank - 1, 0, size(b, columns))
    return y


@way_round("MatMul", "Gemm")
def dequantize_in_float32(op: Rewriter, a: Ref, b: Ref, *bias: Ref | None, **_: Any) -> Ref:
    """Dequantizes both operands to float32, and casts the result. The product stays quantized."""
    wide_bias = [each.astype(FLOAT32) for each in bias if each is not None]
    (product,) = op.again(_through_float32(a), _through_float32(b), *wide_bias)
    return product.astype(a.dtype)


def _through_float32(x: Ref) -> Ref:
    op = x.op
    source, *settings = _operands(x)
    attributes: dict[str, Any] = {name: each for name, each in x.node.attributes.items() if name != "output_dtype"}
    if x.node.op_type == "Transpose":
        return op.Transpose(_through_float32(source), **attributes)
    scale, *zero = settings
    wide = op.constant(scale.numpy(), FLOAT32) if scale.is_constant else scale.astype(FLOAT32)
    return op.once("through float32", x, lambda: op.DequantizeLinear(source, wide, *zero, **attributes))


@way_round("MatMul", "Gemm", offered=True)
def multiply_by_a_copy(op: Rewriter, a: Ref, b: Ref, *bias: Ref | None, **_: Any) -> list[Ref]:
    """Takes the greater of one operand and minus infinity, which TensorRT computes as a tensor of its own."""
    return op.again(a, op.Max(b, op.constant(-np.inf, b.dtype)), *bias)


@way_round("Mul")
def multiply_before_moving(op: Rewriter, a: Ref, b: Ref) -> Ref:
    """Multiplies the tensors first, and reshapes or transposes the product."""
    first, *settings = _operands(a)
    product = first * _operands(b)[0]
    attributes: dict[str, Any] = dict(a.node.attributes)
    return op.make(a.node.op_type, product, *settings, **attributes)


@way_round("Conv", "ConvTranspose")
def conv_with_float_weights(op: Rewriter, x: Ref, weights: Ref, *bias: Ref | None, **_: Any) -> list[Ref]:
    """Stores the values that the quantized weights stand for, so that TensorRT computes this node in floats."""
    op.remark("This node runs at the speed of floats.")
    return op.again(x, op.constant(_dequantized(weights), weights.dtype), *bias)


@way_round("MatMul", "Gemm")
def product_with_float_weights(op: Rewriter, x: Ref, weights: Ref, *bias: Ref | None, **_: Any) -> list[Ref]:
    """Stores the values that the quantized weights stand for, so that TensorRT computes this product in floats."""
    op.remark("This node runs at the speed of floats.")
    return op.again(x, op.constant(_dequantized(weights), weights.dtype), *bias)


@way_round("Conv")
def quantize_float_weights(op: Rewriter, x: Ref, weights: Ref, *bias: Ref | None, **_: Any) -> list[Ref]:
    """Stores the weights as floats before their Q/DQ, as NVIDIA's tools do. They give the same codes."""
    _codes, *settings = _operands(weights)
    axis = weights.node.attributes.get_int("axis", 1)
    codes = op.QuantizeLinear(op.constant(_dequantized(weights), weights.dtype), *settings, axis=axis)
    return op.again(x, op.DequantizeLinear(codes, *settings, axis=axis), *bias)


@way_round("Gather")
def gather_from_floats(op: Rewriter, table: Ref, indices: Ref, **_: Any) -> list[Ref]:
    """Stores the values that a quantized table stands for."""
    op.remark("The table takes the room of floats.")
    return op.again(op.constant(_dequantized(table), table.dtype), indices)


def _dequantized(x: Ref) -> Array:
    """Return the values of a constant after the Casts and the symmetric Q/DQ that lead to `x`."""
    if x.is_constant:
        return x.numpy()
    maker = x.value.producer()
    if maker is not None and maker.op_type == "Transpose":
        return np.transpose(_dequantized(_operands(x)[0]), maker.attributes.get_ints("perm", None))
    if maker is None or not maker.op_type.endswith(("Cast", "QuantizeLinear", "DequantizeLinear")):
        raise Unsupported("It needs the weights to be a constant.")
    source, *settings = _operands(x)
    values = _dequantized(source).astype(FLOAT32)
    if not settings:
        return values.astype(x.dtype)
    scale = lined_up_array(settings[0].numpy("the scale"), values.shape, maker.attributes.get_int("axis", 1))
    if maker.op_type.endswith("DequantizeLinear"):
        return (values * scale).astype(x.dtype)
    scaled = np.rint(values / scale) if x.dtype == INT8 else values / scale
    return np.clip(scaled, *code_range(x.dtype)).astype(x.dtype)


@way_round("Conv", offered=True)
def patches_as_matmul(
    op: Rewriter,
    x: Ref,
    weights: Ref,
    bias: Ref | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    pads: Sequence[int] = (),
    **_: Any,
) -> Ref:
    """Cuts the image into its patches, and multiplies them by the weights."""
    if auto_pad.startswith("SAME") or any(pads) or group != 1 or max(dilations, default=1) > 1:
        raise Unsupported("It needs a Conv with no padding, dilation or groups.")
    outputs, channels, high, wide = (weights.static_size(axis, "the weights' shape") for axis in range(4))
    batch = size(x, 0)
    rows = quotient(size(x, 2), high)
    columns = quotient(size(x, 3), wide)
    whole = cut(cut(x, 2, 0, rows * high), 3, 0, columns * wide)
    patches = transpose(reshape(whole, [batch, channels, rows, high, columns, wide]), 0, 1, 3, 5, 2, 4)
    length = channels * high * wide
    y = reshape(weights, [outputs, length]) @ reshape(patches, [batch, length, rows * columns])
    y = reshape(y, [batch, outputs, rows, columns])
    return y if bias is None else y + trailing(bias, 2)


@way_round("Split", offered=True)
def split_by_gathering(op: Rewriter, x: Ref, *given: Ref | None, axis: int = 0, **_: Any) -> list[Ref]:
    """Gathers each part, which is a copy where a Split's is a view."""
    op.remark("Each part is copied.")
    parts = []
    start = 0
    for part in op.again(x, *given):
        stop = start + part.static_size(axis, "the size of each part")
        parts.append(op.Gather(x, np.arange(start, stop), axis=axis))
        start = stop
    return parts


@way_round("GridSample")
def sample_image_by_gathering(
    op: Rewriter, x: Ref, grid: Ref, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Ref:
    """Gathers the pixels around each point, and weighs them."""
    return sample_by_gathering(x, grid, mode, padding_mode, align_corners=align_corners)


@way_round("Or", offered=True)
def or_as_max(op: Rewriter, a: Ref, b: Ref) -> Ref:
    """Takes the greater of the two as integers."""
    return op.Max(a.astype(INT32), b.astype(INT32)).astype(BOOL)


@way_round("Clip", "Min", offered=True)
def keep_nan(op: Rewriter, *inputs: Ref | None, **_: Any) -> Ref:
    """Puts each NaN of the input back into the result."""
    (y,) = op.again(*inputs)
    for x in inputs[:1] if op.node.op_type == "Clip" else inputs:
        if x is not None:
            y = op.Where(op.IsNaN(x.astype(FLOAT32)), x, y)
    return y


@way_round("Clip", offered=True)
def clip_in_two_steps(op: Rewriter, x: Ref, *bounds: Ref | None, **attributes: float) -> Ref:
    """Takes the minimum with the upper bound, and then the maximum with the lower one."""
    low, high = bounds or (attributes["min"], attributes["max"])
    return op.Max(op.Min(x, high), low)


@way_round("Mod", offered=True)
def mod_by_division(op: Rewriter, a: Ref, b: Ref, **_: Any) -> Ref:
    """Divides the integers towards zero, not downwards, and adds the divisor where the remainder's sign is wrong."""
    rest = a - op.Div(a, b) * b
    has_wrong_sign = op.Or(op.And(rest < 0, b > 0), op.And(rest > 0, b < 0))
    return op.Where(has_wrong_sign, rest + b, rest)


@way_round("Div", offered=True)
def restore_layer_norm(op: Rewriter, centred: Ref, deviation: Ref) -> Ref:
    """Puts a LayerNormalization in the place of the nodes that write one out."""
    x = _operands(centred)[0]
    (guarded,) = _operands(deviation)
    epsilon = float(_operands(guarded)[1].numpy("the epsilon").item())
    ones = op.constant(np.ones(x.static_size(-1, "the length of a row")), x.dtype)
    return op.LayerNormalization(x, ones, axis=-1, epsilon=epsilon)
