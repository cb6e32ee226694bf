"""Sharing large array work among the cores.

BLAS's own threads wait for each other by spinning, so a job on a busy machine takes several times as long with them as
without. These threads sleep while they wait.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import Any

_LEAST_SECONDS_OF_A_PART = 4e-4
"""Starting a thread takes a fraction of this."""


def one_blas_thread() -> AbstractContextManager[Any]:
    _cores()  # They are counted before BLAS is first held to one.
    return _blas().limit(limits=1)


def in_parts(work: Callable[[slice], object], length: int, seconds: float) -> None:
    """Call `work` on slices that cover `length`, side by side. `seconds` is roughly what one core would take."""
    count = min(_cores(), length, int(seconds / _LEAST_SECONDS_OF_A_PART))
    if count < 2:
        work(slice(0, length))
        return
    ends = [length * number // count for number in range(count + 1)]
    own, *others = (slice(start, stop) for start, stop in pairwise(ends))
    with one_blas_thread(), ThreadPoolExecutor(len(others)) as pool:
        futures = [pool.submit(copy_context().run, work, part) for part in others]  # NumPy's error state is in there.
        work(own)
    for future in futures:
        future.result()


@cache
def _blas() -> Any:
    import numpy  # noqa: F401  Only a library that is loaded can be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    """Return as many as BLAS would use, which heeds OMP_NUM_THREADS and the cores that the process is given."""
    return max((library["num_threads"] for library in _blas().info()), default=1)
