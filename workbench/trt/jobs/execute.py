"""Running and timing an engine on the GPU, with the runner that also ships."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from workbench.network.dtypes import Array
from workbench.runner import cuda
from workbench.runner.errors import NotOnThisMachine, RunError
from workbench.runner.execution import Execution
from workbench.support import progress
from workbench.support.errors import EngineError, Unavailable
from workbench.trt.engine import BuildOptions, Refusal, Timings
from workbench.trt.jobs.build import build
from workbench.trt.jobs.inspector import inspected_steps, runtime
from workbench.trt.jobs.library import LIBRARY, new_network, require_usable_driver, trt

_WARM_UP_RUNS = 5
_WARM_UP_SECONDS = 0.2


class _StepTimer(trt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.milliseconds: dict[str, float] = defaultdict(float)

    def report_layer_time(self, name: str, ms: float) -> None:
        self.milliseconds[name] += ms  # A step in a loop is reported on each turn.


def open_gpu() -> str:
    with _as_our_errors():
        name = cuda.open_gpu()
    if trt.__name__ == "tensorrt_rtx":
        _load_any_engine()
    return name


@cache
def _load_any_engine() -> None:
    """TensorRT-RTX builds on a card that it does not support, and says so only when an engine is loaded."""
    network = new_network()
    network.mark_output(network.add_identity(network.add_input("x", trt.float32, (1,))).get_output(0))
    answer = build(network, BuildOptions(detailed=False, for_this_gpu=True))
    if isinstance(answer, Refusal):
        raise Unavailable(answer.cause, stage="run")
    load_engine(bytes(answer.serialized))


def run(serialized: bytes, inputs: Mapping[str, Array]) -> dict[str, Array]:
    with execution_of(serialized) as execution:
        return execution(inputs)


def measure(serialized: bytes, inputs: Mapping[str, Array], runs: int) -> Timings:
    """Time the engine and its steps. The profiler slows a run down, so latency is measured first, without it."""
    with execution_of(serialized) as execution:
        execution.bind(inputs)
        stream = execution.stream
        latencies = []
        steps = []
        for _ in range(_WARM_UP_RUNS):
            stream.milliseconds(execution.enqueue)
        warm = time.monotonic() + _WARM_UP_SECONDS
        while time.monotonic() < warm:
            stream.milliseconds(execution.enqueue)
        progress.report("Measuring latency on the GPU")
        for _ in range(runs):
            latencies.append(stream.milliseconds(execution.enqueue))
        progress.report("Timing the engine's steps")
        timer = _StepTimer()
        execution.context.profiler = timer
        for _ in range(1 + runs):
            stream.milliseconds(execution.enqueue)
            steps.append(dict(timer.milliseconds))
            timer.milliseconds.clear()
        return Timings(tuple(latencies), tuple(steps[1:]), inspected_steps(execution.engine, execution.context))


@contextmanager
def execution_of(serialized: bytes) -> Iterator[Execution]:
    open_gpu()
    engine = load_engine(serialized)
    with _as_our_errors(), ExitStack() as resources:
        yield Execution(LIBRARY, engine, resources, _context_settings(engine))


def load_engine(serialized: bytes) -> Any:
    with _as_our_errors():
        return LIBRARY.load_engine(runtime(), serialized)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except NotOnThisMachine as error:
        raise Unavailable(error.cause, hint=error.hint, stage="run") from None
    except RunError as error:
        require_usable_driver()
        raise EngineError(error.cause, hint=error.hint, stage="run") from None


def _context_settings(engine: Any) -> tuple[Any, ...]:
    if not hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
        return ()
    # By default RTX runs general kernels while it compiles those for the shape, so early times would be too long.
    config = engine.create_runtime_config()
    config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
    return (config,)
