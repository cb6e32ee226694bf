"""The error function in FP32, which NumPy lacks. SciPy's is several times slower, and slow to import."""

from __future__ import annotations

import numpy as np

from workbench.network.dtypes import Array

# A minimax fit of P in erf(x) = tanh(x P(x²)) up to the limit, past which erf is 1 in FP32. Highest power first.
_COEFFICIENTS = (
    5.41983e-09,
    2.7613806e-08,
    -4.794898e-06,
    8.4597625e-05,
    -6.1483996e-04,
    -1.952869e-04,
    0.10276987,
    1.1283792,
)
_LIMIT = 4.0
_ELEMENTS_IN_CACHE = 32768


def erf(x: Array) -> Array:
    """Within a relative error of 4e-7."""
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _ELEMENTS_IN_CACHE):
        part = slice(start, start + _ELEMENTS_IN_CACHE)
        clipped = np.clip(flat[part], -_LIMIT, _LIMIT)
        square = clipped * clipped
        series = square * _COEFFICIENTS[0]
        for coefficient in _COEFFICIENTS[1:-1]:
            series += coefficient
            series *= square
        series += _COEFFICIENTS[-1]
        series *= clipped
        np.tanh(series, out=result[part])
    return result.reshape(x.shape)
