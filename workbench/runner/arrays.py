"""Element types by their names, and arrays in them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import InputError
from .packages import imported

TENSORRT_TYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "FP4": "float4_e2m1fn",
    "E8M0": "float8_e8m0fnu",
    "INT64": "int64",
    "INT32": "int32",
    "INT8": "int8",
    "INT4": "int4",
    "UINT8": "uint8",
    "BOOL": "bool",
}
"""NumPy's name for each of TensorRT's. Its own `nptype` fails on TensorRT 8.5 with a recent NumPy."""


def dtype_named(kind: str) -> Any:
    try:
        return np.dtype(object if kind == "string" else kind)
    except TypeError:
        return np.dtype(getattr(imported("ml_dtypes", f"A tensor of {kind}", "pip install ml_dtypes"), kind))


def converted(array: Any, kind: str, name: str) -> Any:
    """Return the tensor called `name` in the type `kind`. Floats are rounded, and an integer must fit."""
    result = array.astype(dtype_named(kind), copy=False)
    if result is not array and result.dtype.kind in "iu" and not np.array_equal(result, array):
        value = array[result != array][0]
        ends = np.iinfo(result.dtype)
        raise InputError(f"'{name}' holds {value}, but must fit in {kind}, from {ends.min} to {ends.max}.")
    return result
