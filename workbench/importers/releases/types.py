"""Element types that a release lacks."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from workbench.importers.nesting import holders
from workbench.importers.releases.gaps import ANY_OP, Reading, gap
from workbench.model.schemas import numpy_dtype
from workbench.network.dtypes import BFLOAT16, FLOAT4, FLOAT8, INT4, INT8, INT32, INT64, UINT8, Array, DType, is_float
from workbench.targets import features

_UNBOUNDED = 2**62
"""Exporters write a number beyond this to mean "no end"."""
# Clamping a bound of these changes nothing, as no axis or loop is that long.
_BOUNDS = {"Slice": (1, 2, 4), "Loop": (0,), "NonMaxSuppression": (2,)}
_KEEP_ORDER = frozenset({
    "Cast", "Clip", "Concat", "Expand", "Gather", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max",
    "Min", "Reshape", "Slice", "Squeeze", "Unsqueeze", "Where",
})  # fmt: skip


def beyond_int32(values: Array, *, but_no_end: bool) -> int | None:
    """Return the first value that int32 can't hold."""
    limits = np.iinfo(INT32)
    found = values[(values < limits.min) | (values > limits.max)]
    found = found[(found > -_UNBOUNDED) & (found < _UNBOUNDED)] if but_no_end else found
    return int(found[0]) if found.size else None


@gap(features.INT64, ANY_OP)
def _clamped_constant(node: Reading) -> str | None:
    if node.op in ("Constant", "Shape", "Size"):
        return None
    read = (x for position, x in enumerate(node.inputs) if position not in _BOUNDS.get(node.op, ()))
    constants = [x.numpy() for x in read if x is not None and x.is_constant]
    for values in (*constants, node.attributes.get("value")):
        if not isinstance(values, np.ndarray) or values.dtype != INT64:
            continue
        if (found := beyond_int32(values, but_no_end=node.op in _KEEP_ORDER)) is not None:
            limits = np.iinfo(INT32)
            return f"has no int64, and would compute with {min(max(found, limits.min), limits.max)} instead of {found}."
    return None


@gap(features.UINT8_CASTS_WITH_INTEGERS, "Cast")
def _uint8_cast(node: Reading) -> str | None:
    ends = {node.x.dtype, numpy_dtype(node.attributes["to"])} if isinstance(node.attributes["to"], int) else set()
    return "casts uint8 only to and from floats." if UINT8 in ends and not any(map(is_float, ends)) else None


@gap(features.INT8_PORTS_WITHOUT_SCALE, ANY_OP)
def _int8_input(node: Reading) -> str | None:
    if node.op in ("QuantizeLinear", "DequantizeLinear", "Shape", "Size"):
        return None
    for value, x in zip(node.node.source.inputs, node.inputs, strict=False):
        if value and x is not None and x.dtype == INT8 and value.is_graph_input() and not x.is_constant:
            return f"takes an int8 input only into DequantizeLinear, but {node.op} reads '{value.name}'."
    return None


@gap(features.REFUSES_STORED_UINT8_OUTPUT, "Constant", "Identity", "Cast")
def _stored_uint8_output(node: Reading) -> str | None:
    (y,) = node.node.source.outputs
    if not y.is_graph_output():
        return None
    if node.op == "Constant":
        is_stored_uint8 = getattr(node.attributes.get("value"), "dtype", None) == UINT8
    else:
        keeps_type = node.op == "Identity" or node.attributes["to"] == ir.DataType.UINT8
        is_stored_uint8 = keeps_type and node.x.is_initializer and node.x.dtype == UINT8
    return f"can't give stored uint8 values as an output, which '{y.name}' is." if is_stored_uint8 else None


@gap(features.READ_UINT8_OUTPUTS, "Identity", "Cast")
def _read_uint8_output(node: Reading) -> str | None:
    (y,) = node.node.source.outputs
    is_uint8 = node.x.dtype == UINT8 if node.op == "Identity" else node.attributes["to"] == ir.DataType.UINT8
    if not (is_uint8 and y.is_graph_output() and y.uses()):
        return None
    return f"lets nodes read uint8 only from an input of the model, but the output '{y.name}' is read."


@gap(features.BF16_PORTS_IN_TRITON, ANY_OP)
def _bf16_port(node: Reading) -> str | None:
    source = node.node.source
    if not node.node.target.name.startswith("triton:") or holders():
        return None
    ports = [x for x in source.inputs if x and x.is_graph_input()] + [y for y in source.outputs if y.is_graph_output()]
    for port in ports:
        if port.dtype == ir.DataType.BFLOAT16:
            return f"comes with a Triton that serves no bfloat16, which '{port.name}' is."
    return None


def _lacking(dtype: DType, node: Reading) -> str | None:
    return f"has no {dtype.name}." if any(x is not None and x.dtype == dtype for x in node.inputs) else None


for _dtype, _feature in (
    (BFLOAT16, features.BF16),
    (FLOAT8, features.FP8),
    (INT4, features.INT4),
    (FLOAT4, features.FP4),
):
    gap(_feature, ANY_OP)(partial(_lacking, _dtype))
