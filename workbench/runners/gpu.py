"""Running a conversion's real engine on a GPU. The work is done in the worker process."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

from workbench.conversion.conversion import Conversion
from workbench.conversion.step import Step
from workbench.fusion.building import our_engine
from workbench.network.dtypes import BOOL, FLOATS, INDICES, Array
from workbench.network.graph import Network, Value
from workbench.support import progress
from workbench.support.errors import BadInput, EngineError, Unavailable
from workbench.support.wording import listed
from workbench.targets.target import Target
from workbench.trt.client import worker_for
from workbench.trt.engine import BuildOptions, Engine, build_engine
from workbench.trt.timings import Timings

_PROBES_A_BUILD = 128


def uses_gpu(device: str, target: Target) -> bool:
    """For "gpu", raises what is missing."""
    if device not in ("cpu", "gpu", "auto"):
        raise BadInput(f"The device '{device}' is unknown.", hint="Use cpu, gpu or auto.")
    if device == "auto":
        return _has_gpu(target)
    return device == "gpu" and bool(gpu_name(target))


def is_one_engine(conversion: Conversion) -> bool:
    return not conversion.blockers and not conversion.workspace.sizes_from_data


def gpu_name(target: Target) -> str:
    return worker_for(target).call("cuda.open_gpu", activity="Looking for a GPU")


@cache
def _has_gpu(target: Target) -> bool:
    try:
        return find_spec("cuda") is not None and bool(gpu_name(target))
    except Unavailable:
        return False


def execute(job: str, engine: Engine, target: Target, inputs: Mapping[str, Array], *more: Any) -> Any:
    worker = worker_for(target)
    try:
        return worker.call(f"execute.{job}", engine.serialized, dict(inputs), *more, activity="Running on the GPU")
    except EngineError:
        worker.stop()  # After some errors, every later call of CUDA in that process fails.
        raise


class GpuRunner:
    """Keeps the engine for as long as it takes the inputs that it is given."""

    def __init__(self, conversion: Conversion, *, tf32: bool) -> None:
        self.conversion, self._tf32 = conversion, tf32
        self._built: tuple[Engine, BuildOptions] | None = None
        self._builder: object = None

    @property
    def source(self) -> str:
        assert self._built is not None
        tf32 = "on" if self._tf32 else "off"
        return f"{self._built[0].library} with TF32 {tf32}, measured on {gpu_name(self.conversion.target)}"

    def engine(self, options: BuildOptions) -> Engine:
        options = self._for_this_gpu(options)
        worker = worker_for(options.target)
        # Building is what loads an engine's plugins, so a new process must build again.
        if self._built is None or worker.process is not self._builder or not _same_ranges(*self._built, options):
            self._built = our_engine(self.conversion, options), options
            self._builder = worker.process
        return self._built[0]

    def run(self, inputs: Mapping[str, Array], options: BuildOptions) -> dict[str, Array]:
        found = execute("run", self.engine(options), options.target, inputs)
        # An engine's output can't have the name of an input.
        return {name: found.get(name, found.get(f"{name}_output")) for name in self.conversion.network.outputs}

    def measure(self, inputs: Mapping[str, Array], options: BuildOptions, runs: int) -> Timings:
        return execute("measure", self.engine(options), options.target, inputs, runs)

    def node_outputs(
        self, inputs: Mapping[str, Array], options: BuildOptions, wanted: Collection[str], notes: list[str]
    ) -> Iterator[dict[str, Array]]:
        """Those of each node's outputs that are `wanted`. A batch that TensorRT refuses is skipped, with a note."""
        options, batches = replace(self._for_this_gpu(options), detailed=False), probe_batches(self.conversion, wanted)
        for done, (steps, network) in enumerate(batches):
            progress.report("Building engines with extra outputs", done, len(batches))
            found: dict[Value | None, Array] = {}
            try:
                if network.outputs:
                    engine = build_engine(network, options, self.conversion.location)
                    arrays = execute("run", engine, options.target, inputs)
                    found = {value: arrays[name] for name, value in network.outputs.items()}
            except EngineError as error:
                notes.append(f"There are no values for {listed(s.node for s in steps)}. {error.diagnostic.cause}")
            for step in steps:
                yield {port.name: found[port.value] for port in step.outputs if port.value in found}

    def _for_this_gpu(self, options: BuildOptions) -> BuildOptions:
        return replace(options, tf32=self._tf32, for_this_gpu=True)


def probe_batches(conversion: Conversion, wanted: Collection[str]) -> list[tuple[tuple[Step, ...], Network]]:
    """Runs of nodes, each with a network whose outputs are theirs."""
    network, batches = conversion.network, []
    steps: list[Step] = []
    probes: dict[Value, None] = {}
    for step in conversion.steps:
        steps.append(step)
        probes |= dict.fromkeys(_probes(step, wanted))
        if len(probes) >= _PROBES_A_BUILD or step is conversion.steps[-1]:
            outputs = {f"workbench probe {number}": value for number, value in enumerate(probes)}
            batches.append((tuple(steps), Network(network.inputs, network.calls, outputs)))
            steps, probes = [], {}
    return batches


def _probes(step: Step, wanted: Collection[str]) -> list[Value]:
    """Not the results of Q/DQ: as outputs they would take the next layer out of its low precision."""
    if step.op in ("QuantizeLinear", "DequantizeLinear"):
        return []
    values = (port.value for port in step.outputs if port.value is not None and port.name in wanted)
    return [
        x for x in values if x.weights is None and x.type.dtype in (*FLOATS, *INDICES, BOOL) and x.type.contents is None
    ]


def _same_ranges(engine: Engine, old: BuildOptions, new: BuildOptions) -> bool:
    return old.shapes == new.shapes and all(old.values.get(n) == new.values.get(n) for n in engine.size_inputs)
