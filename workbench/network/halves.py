"""Converting large arrays between float32 and float16, several times sooner than NumPy and with the same bits.

NumPy branches on each element, which costs most where half of them are zero, as after a Relu.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from workbench.network.parallel import by_blocks

_PAST_GREATEST = np.float32(2**16)
_LEAST_NORMAL_EXPONENT = np.uint32(127 - 14)
_DROPPED_BITS = 23 - 10
_IN_BOTH_EXPONENTS = np.uint32((1 << 23) + (1 << 10))
_BIASES = np.uint32((_DROPPED_BITS << 23) - (int(_LEAST_NORMAL_EXPONENT) << 10))
_SIGN = np.uint32(1 << 15)


def from_half(x: NDArray[np.float16]) -> NDArray[np.float32]:
    return by_blocks(_look_up, x, np.dtype(np.float32), 1e-9)


def to_half(x: NDArray[np.float32]) -> NDArray[np.float16]:
    return by_blocks(_round, x, np.dtype(np.float16), 2e-9)


@cache
def _every_half() -> NDArray[np.float32]:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _look_up(x: NDArray[np.float16], result: NDArray[np.float32]) -> None:
    _every_half().take(x.view(np.uint16), out=result, mode="wrap")


def _round(x: NDArray[np.float32], result: NDArray[np.float16]) -> None:
    size = np.abs(x)
    if not size.max() < _PAST_GREATEST:  # A NaN or an overflow.
        result[...] = x
        return
    # Adding a number with 13 more in its exponent rounds to float16's last place. That number's own low bits hold
    # float16's exponent, so the low 16 bits of the sum are the result without its sign.
    addend = size.view(np.uint32) >> 23
    np.maximum(addend, _LEAST_NORMAL_EXPONENT, out=addend)
    addend *= _IN_BOTH_EXPONENTS
    addend += _BIASES
    size += addend.view(np.float32)
    bits = x.view(np.uint32) >> 16
    bits &= _SIGN
    bits |= size.view(np.uint32)
    result.view(np.uint16)[...] = bits
