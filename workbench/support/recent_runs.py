"""The results of a job's latest runs, since several of its checks run the same model on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from workbench.support.fingerprints import digest_of_arrays

_MOST_BYTES = 2**27
_MOST_RUNS = 64

_runs: ContextVar[dict[Hashable, dict[str, Any]] | None] = ContextVar("recent_runs", default=None)


@contextmanager
def remembering_runs(*, wanted: bool = True) -> Iterator[None]:
    """Run nothing twice meanwhile. Unless that is `wanted`, every run is made, also inside such a job."""
    outer = _runs.get()
    runs = {} if outer is None else outer
    token = _runs.set(runs if wanted else None)
    try:
        yield
    finally:
        _runs.reset(token)


def run_once(subject: Hashable, inputs: Mapping[str, Any], run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return what `run` gives, which must depend only on `subject` and `inputs`."""
    runs = _runs.get()
    if runs is None:
        return run()
    key = (subject, digest_of_arrays(dict(sorted(inputs.items()))))
    if key in runs:
        runs[key] = runs.pop(key)
        return deepcopy(runs[key])
    outputs = run()
    if _bytes_of(outputs) <= _MOST_BYTES // 4:
        runs[key] = deepcopy(outputs)
    while len(runs) > _MOST_RUNS or sum(map(_bytes_of, runs.values())) > _MOST_BYTES:
        del runs[next(iter(runs))]
    return outputs


def _bytes_of(outputs: dict[str, Any]) -> int:
    return sum(getattr(array, "nbytes", 0) for array in outputs.values())
