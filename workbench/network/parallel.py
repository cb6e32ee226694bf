"""NumPy's slowest work in a model, shared among the cores."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from workbench.support.threads import in_parts

_SECONDS_OF_A_MULTIPLICATION = 2.5e-11
_FEWEST_ROWS_CHARGED = 8
"""A product with fewer rows takes as long, since it waits for the memory."""
_BLOCK = 2**15
"""So many elements stay in the processor's cache from one step to the next."""


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return `a @ b`, for operands of two or more axes."""
    rows = a.shape[-2]
    columns = b.shape[-1]
    stack = a.shape[:-2] if a.shape[:-2] == b.shape[:-2] else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.empty((*stack, rows, columns), np.result_type(a, b)) if out is None else out
    seconds = math.prod(stack) * max(rows, _FEWEST_ROWS_CHARGED) * a.shape[-1] * columns * _SECONDS_OF_A_MULTIPLICATION
    if rows >= columns:
        in_parts(lambda part: np.matmul(a[..., part, :], b, out=result[..., part, :]), rows, seconds)
    else:
        in_parts(lambda part: np.matmul(a, b[..., part], out=result[..., part]), columns, seconds)
    return result


def by_blocks(
    write: Callable[[np.ndarray, np.ndarray], object], x: np.ndarray, dtype: np.dtype, seconds_each: float
) -> np.ndarray:
    """Return an array of the shape of `x`. `write` fills each block of it from the same block of `x`."""
    values = x.ravel()
    result = np.empty(x.size, dtype)

    def work(part: slice) -> None:
        for start in range(part.start, part.stop, _BLOCK):
            block = slice(start, min(start + _BLOCK, part.stop))
            write(values[block], result[block])

    in_parts(work, x.size, x.size * seconds_each)
    return result.reshape(x.shape)
