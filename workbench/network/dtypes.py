"""TensorRT's element types, as NumPy dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from workbench.network.halves import from_half, to_half
from workbench.runner.arrays import TENSORRT_TYPES

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT8: DType = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT4: DType = np.dtype(ml_dtypes.float4_e2m1fn)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
INT64: DType = np.dtype(np.int64)
INT32: DType = np.dtype(np.int32)
INT8: DType = np.dtype(np.int8)
INT4: DType = np.dtype(ml_dtypes.int4)
UINT8: DType = np.dtype(np.uint8)
BOOL: DType = np.dtype(np.bool_)

TENSORRT_NAMES: dict[DType, str] = {np.dtype(ours): theirs for theirs, ours in TENSORRT_TYPES.items()}

FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
INDICES = (INT32, INT64)
NUMBERS = (*FLOATS, *INDICES, INT8)
MOVABLE = (*NUMBERS, BOOL)
"""The types that the layers that only move data accept."""

_FEW_ELEMENTS = 2**13
_COMPUTED_AS = dict.fromkeys((FLOAT16, BFLOAT16, FLOAT8, FLOAT4, E8M0), FLOAT32) | {INT4: INT8}


@cache  # NumPy works a dtype's name out anew each time.
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_computed_wider(dtype: DType) -> bool:
    return dtype in _COMPUTED_AS


def widened(array: Array) -> Array:
    """Return `array` in a type that NumPy computes with quickly."""
    wide = _COMPUTED_AS.get(array.dtype)
    if array.dtype == FLOAT16 and array.size > _FEW_ELEMENTS:
        return from_half(array)
    return array if wide is None else array.astype(wide)


def rounded(array: Any, dtype: DType) -> Array:
    """Return `array` stored as `dtype`: it really rounds, overflows and underflows."""
    array = np.asarray(array)
    if array.size > _FEW_ELEMENTS and array.dtype == FLOAT32 and dtype == FLOAT16:
        return to_half(array)
    return array.astype(dtype, copy=False)
