"""What every job of a workbench runs within."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.support import progress
from workbench.support.threads import one_blas_thread


@contextmanager
def running_job() -> Iterator[None]:
    with progress.bar(), one_blas_thread():
        yield
