"""Building a serialized engine from one of TensorRT's networks."""

from __future__ import annotations

import pickle
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import workbench.trt.jobs.adapters  # noqa: F401
from workbench.support import progress
from workbench.support.errors import BadInput, EngineError
from workbench.trt import marks
from workbench.trt.client import builder_of
from workbench.trt.engine import Bounds, BuildOptions, Engine, Refusal
from workbench.trt.jobs.emit import Emitter
from workbench.trt.jobs.inspector import steps_at_usual_shapes
from workbench.trt.jobs.library import LOG, builder, require_usable_driver, too_old, trt, version
from workbench.trt.jobs.messages import tells_of_shortage, warning_note
from workbench.trt.plan.engine_plan import EnginePlan, with_nodes
from workbench.trt.plan.log import plan_in_log, with_memory
from workbench.trt.shared_weights import MappedPickle

_SECONDS_BETWEEN_REPORTS = 0.1


class _Progress(trt.IProgressMonitor):  # type: ignore[misc]
    """Relays the innermost of TensorRT's nested phases. Cancelling is not done here: the parent ends the process."""

    def __init__(self) -> None:
        super().__init__()
        self._totals: dict[str, int] = {}
        self._reported = 0.0

    def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
        self._totals[phase] = steps
        self._report(phase, 0)

    def step_complete(self, phase: str, step: int) -> bool:
        self._report(phase, step + 1)
        return True

    def phase_finish(self, phase: str) -> None:
        self._totals.pop(phase, None)

    def _report(self, phase: str, done: int) -> None:
        if done == 0 or time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            progress.report(f"Building the engine: {phase}", done, self._totals.get(phase) or None)


def build_network(network: MappedPickle, options: BuildOptions, names: Sequence[str]) -> Engine | Refusal:
    emitter = Emitter()
    try:
        emitter.emit(network.open())
    except EngineError as error:
        return Refusal(error.diagnostic.cause, emitter.origin, is_transient=tells_of_shortage(LOG.errors[:1]))
    if names:
        _name_layers(emitter.network, names)
    return build(emitter.network, options)


def build(network: Any, options: BuildOptions, *, keep: bool = True) -> Engine | Refusal:
    started = time.perf_counter()
    config = _config(network, options)
    monitor = _Progress()
    config.progress_monitor = monitor
    serialized = _serialized(network, config, is_needed=keep or options.detailed)
    if serialized is None:
        if options.for_this_gpu:
            require_usable_driver()
        return _refusal_in_log()
    seconds = time.perf_counter() - started
    warnings = tuple(map(warning_note, dict.fromkeys(LOG.warnings)))
    size_inputs = tuple(x.name for x in map(network.get_input, range(network.num_inputs)) if x.is_shape_tensor)
    totals = with_memory((), LOG.details)
    memory = (totals.weight_bytes, totals.activation_bytes)
    plan = _plan(serialized, options) if options.detailed else None
    content: Any = b""
    if keep:
        content = pickle.PickleBuffer(memoryview(serialized).toreadonly())  # Arrives as bytes, with no copy made here.
    engine = Engine(content, version(), seconds, warnings, plan, size_inputs, memory=memory)
    return replace(engine, is_transient=tells_of_shortage(warnings))


def _refusal_in_log() -> Refusal:
    if not LOG.errors:
        return Refusal("TensorRT could not build the engine. It gave no reason.", is_transient=True)
    message = LOG.errors[0]
    origin = next(iter(marks.origins_in(message)), None)
    return Refusal(f"TensorRT could not build the engine. {message}", origin, is_transient=tells_of_shortage([message]))


def _serialized(network: Any, config: Any, *, is_needed: bool) -> Any:
    """Return the engine's bytes, or None if the build fails. One that nobody needs is built, but never held whole."""
    if is_needed or not hasattr(builder(), "build_serialized_network_to_stream"):  # It came with 10.13.
        return builder().build_serialized_network(network, config)

    class Nowhere(trt.IStreamWriter):  # type: ignore[misc]
        def write(self, data: bytes) -> int:
            return len(data)

    return b"" if builder().build_serialized_network_to_stream(network, config, Nowhere()) else None


def _plan(serialized: Any, options: BuildOptions) -> EnginePlan | None:
    """Return the plan from the log. Classic TensorRT logs none, but builds only on a GPU, where the inspector works."""
    plan = plan_in_log(LOG.details)
    if plan is None and (steps := steps_at_usual_shapes(serialized, options)):
        plan = with_memory(steps, LOG.details)
    if plan is None:
        return None
    return with_nodes(plan, lambda step: marks.parser_names_in(step.metadata), {})


def _name_layers(network: Any, names: Sequence[str]) -> None:
    """Name and mark the layers as NVIDIA's parser would, so that trtexec and Nsight show the model's nodes."""
    uses: Counter[str] = Counter()
    for layer in map(network.get_layer, range(network.num_layers)):
        for origin in marks.origins_in(layer.metadata):
            layer.metadata = marks.parser_mark_of(names[origin]) + marks.SEPARATOR + marks.mark_of(origin)
            if layer.type != trt.LayerType.CONSTANT:
                name = marks.plain_name(names[origin])
                layer.name = f"{name}#{uses[name]}" if uses[name] else name
                uses[name] += 1


def _config(network: Any, options: BuildOptions) -> Any:
    config = builder().create_builder_config()
    if options.detailed:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not options.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    sm = builder_of(options.target).sm
    if (options.for_this_gpu or sm) and hasattr(config, "set_compute_capability"):
        config.num_compute_capabilities = 1
        generation = "CURRENT" if options.for_this_gpu else f"SM{sm}"
        if not config.set_compute_capability(getattr(trt.ComputeCapability, generation), 0):
            raise EngineError(f"TensorRT can't build for {'this GPU' if options.for_this_gpu else options.target}.")
    for shapes in options.profiles:
        if config.add_optimization_profile(_profile(network, shapes, options.values)) < 0:
            cause = f"TensorRT refused the ranges of the input shapes. {' '.join(LOG.errors[:1])}"
            raise BadInput(cause, stage="build")
    return config


def _profile(network: Any, shapes: Mapping[str, Bounds], values: Mapping[str, Bounds]) -> Any:
    profile = builder().create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        # The parser puts two underscores before an input that is also an output.
        name = tensor.name if tensor.name in shapes or tensor.name in values else tensor.name.removeprefix("__")
        if tensor.is_shape_tensor and name in values:
            try:
                profile.set_shape_input(tensor.name, *map(list, values[name]))
            except TypeError:  # Before 10.11 it takes int32 only.
                raise too_old(f"sizes beyond int32, such as those in the input '{tensor.name}'") from None
        elif name in shapes:
            profile.set_shape(tensor.name, *shapes[name])
    return profile
