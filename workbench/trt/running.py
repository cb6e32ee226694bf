"""Running an engine on the GPU, in the worker process."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from workbench.network.dtypes import Array
from workbench.support.errors import EngineError
from workbench.targets.target import Target
from workbench.trt.client import Worker, worker_for
from workbench.trt.engine import Timings

_ACTIVITY = "Running on the GPU"


def open_gpu(target: Target) -> str:
    """Return the name of the GPU that engines run on. Raises `Unavailable` if there is none."""
    return worker_for(target).call("execute.open_gpu", activity="Looking for a GPU")


def run(worker: Worker, serialized: bytes, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Run an engine once in the process that built it, and return its outputs by name."""
    with _stopped_on_error(worker):
        return worker.call("execute.run", serialized, dict(inputs), activity=_ACTIVITY)


def measure(worker: Worker, serialized: bytes, inputs: Mapping[str, Array], runs: int) -> Timings:
    """Time `runs` runs of an engine as a whole, and as many again step by step."""
    with _stopped_on_error(worker):
        return worker.call("execute.measure", serialized, dict(inputs), runs, activity=_ACTIVITY)


@contextmanager
def _stopped_on_error(worker: Worker) -> Iterator[None]:
    """Stop the worker if the job fails: after some errors, every later call of CUDA there fails too."""
    try:
        yield
    except EngineError:
        worker.stop()
        raise
