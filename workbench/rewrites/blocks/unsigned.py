"""The top bit of an integer, and comparing and dividing uint64 values, whose bits an int64 holds.

Nothing here adds or subtracts the lowest integer as a constant, which an engine gets wrong.
"""

from __future__ import annotations

import numpy as np

from workbench.rewrites.rewriter import Ref

SIGN_BIT = np.iinfo(np.int64).min


def with_top_bit_flipped(x: Ref) -> Ref:
    """Return signed values that lie in the order of the unsigned ones. A second call gives those back."""
    op = x.op
    lowest = np.iinfo(x.dtype).min
    if x.is_constant:
        return op.constant(x.numpy() ^ x.dtype.type(lowest))
    half = op.Where(x < 0, op.constant(-lowest // 2, x.dtype), lowest // 2)
    return x + half + half


def with_top_bit_cleared(x: Ref) -> Ref:
    return x - x.op.Where(x < 0, SIGN_BIT, 0)


def unsigned_quotient(a: Ref, b: Ref) -> Ref:
    op = a.op
    # Half of the dividend fits an int64, and twice its quotient falls short by one at most.
    half = with_top_bit_cleared((a - op.Mod(a, 2)) / 2)
    estimate = op.Where(b < 0, 0, half / b * 2)
    is_short = with_top_bit_flipped(a - estimate * b) >= with_top_bit_flipped(b)
    return estimate + is_short.astype(a.dtype)
