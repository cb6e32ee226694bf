"""This machine's GPU, which runs real engines of our own layers. The work is done in the worker process."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple
from weakref import WeakKeyDictionary

from workbench.compile.conversion.step import Step
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.compile.stage_ranges import stage_options
from workbench.compile.stand_in import StandIn
from workbench.devices.bodies import Recorder
from workbench.devices.builders import build_from_layers
from workbench.devices.device import Device, Tensors
from workbench.devices.interpreter import stage_feeds
from workbench.devices.tensors import can_probe, compared_tensors
from workbench.model.structure import holders_of
from workbench.network.dtypes import Array
from workbench.network.graph import Network, Value
from workbench.runner.ranges import lies_within
from workbench.support import progress
from workbench.support.errors import BadInput, EngineError, Unavailable
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets.target import Target
from workbench.trt import running
from workbench.trt.client import builder_of
from workbench.trt.engine import BuildOptions, Engine, Timings, build_engine

_PROBES_A_BUILD = 128
FUSION_CHANGES = Note.info(
    "fusion-changes",
    "The nodes' values come from engines with those tensors as extra outputs, which changes what TensorRT fuses. "
    "The errors of the model's own outputs are those of the engine as it is.",
)
HIDDEN_IN_ENGINE = Note.info(
    "bodies-hidden", "An engine can't give the tensors inside a loop or a branch, so their rows are empty."
)


def uses_gpu(device: str, target: Target) -> bool:
    """Tell whether the name of a device means the GPU. For "gpu", raises what is missing."""
    if device not in ("cpu", "gpu", "auto"):
        raise BadInput(f"The device '{device}' is unknown.", hint="Use cpu, gpu or auto.")
    if device == "auto":
        return _has_gpu(target)
    return device == "gpu" and bool(running.open_gpu(target))


@cache
def _has_gpu(target: Target) -> bool:
    try:
        return find_spec("cuda") is not None and bool(running.open_gpu(target))
    except Unavailable:
        return False


class _Built(NamedTuple):
    engine: Engine
    options: BuildOptions
    process: object
    """The worker's process that built it."""


class LocalGpu(Device):
    """Keeps each stage's engine for as long as that takes the inputs which it is given."""

    def __init__(self, *, tf32: bool) -> None:
        self._tf32 = tf32
        self._built: WeakKeyDictionary[Stage, _Built] = WeakKeyDictionary()
        self._stand_ins: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()
        self._library = "TensorRT"

    def build(self, stage: Stage, options: BuildOptions) -> Engine:
        options = self._for_this_gpu(options)
        worker = options.worker
        built = self._built.get(stage)
        # Building is what loads an engine's plugins, so a new process must build again.
        if built is None or worker.process is not built.process or not _same_ranges(built, options):
            built = _Built(build_from_layers(stage, options), options, worker.process)
            self._built[stage] = built
        self._library = built.engine.library
        return built.engine

    def runnable(self, program: Program) -> Program:
        """For a named release, the stages with nodes that TensorRT-RTX lacks get stand-ins."""
        if not program.options.target.name:
            return program
        if program not in self._stand_ins:
            self._stand_ins[program] = _with_stand_ins(program)
        return self._stand_ins[program]

    def engine(self, program: Program, stage: Stage, feeds: Mapping[str, Array]) -> Engine:
        """Return an engine of `stage` that takes `feeds`."""
        return self.build(stage, options_for(program, stage, feeds))

    def run_stage(self, program: Program, stage: Stage, feeds: Tensors) -> Tensors:
        engine = self.engine(program, stage, feeds)
        found = running.run(self._built[stage].options.worker, engine.serialized, feeds)
        names = (value.name or "" for value in stage.model.graph.outputs)
        # An engine's output can't have the name of an input.
        return {name: found[name] if name in found else found[f"{name}_output"] for name in names}

    def time_stage(self, program: Program, stage: Stage, feeds: Tensors, runs: int) -> Timings:
        engine = self.engine(program, stage, feeds)
        return running.measure(self._built[stage].options.worker, engine.serialized, feeds, runs)

    def stage_tensors(
        self, program: Program, stage: Stage, feeds: Tensors, inner: Recorder, notes: list[Note]
    ) -> Iterator[Tensors]:
        """Nodes whose engine with extra outputs TensorRT refuses are skipped, with a note."""
        notes.append(FUSION_CHANGES)
        if holders_of(stage.model.graph):
            notes.append(HIDDEN_IN_ENGINE)
        final = self.run_stage(program, stage, feeds)
        wanted = compared_tensors(program, inner)
        options = replace(self._for_this_gpu(options_for(program, stage, feeds)), detailed=False)
        batches = probe_batches(stage, wanted - final.keys())
        for done, (steps, network) in enumerate(batches):
            progress.report("Building engines with extra outputs", done, len(batches))
            found: dict[Value | None, Array] = {}
            try:
                if network.outputs:
                    engine = build_engine(network, options, stage.location)
                    arrays = running.run(options.worker, engine.serialized, feeds)
                    found = {value: arrays[name] for name, value in network.outputs.items()}
            except EngineError as error:
                nodes = [step.node for step in steps]
                text = f"There are no values for {listed(nodes)}. {error.diagnostic.cause}"
                notes.append(Note.warning("no-values", text, nodes))
            for step in steps:
                probed = {port.name: found[port.value] for port in step.outputs if port.value in found}
                yield probed | {port.name: final[port.name] for port in step.outputs if port.name in final}

    def source(self, program: Program) -> str:
        tf32 = "on" if self._tf32 else "off"
        gpu = running.open_gpu(program.options.target)
        return f"{program.labelled('the engine')} of {self._library} with TF32 {tf32}, measured on {gpu}"

    def _for_this_gpu(self, options: BuildOptions) -> BuildOptions:
        return replace(options, tf32=self._tf32, for_this_gpu=True)


def options_for(program: Program, stage: Stage, feeds: Mapping[str, Array]) -> BuildOptions:
    """Return the program's ranges where they take `feeds`, so that an engine serves many runs. Else just `feeds`."""
    options = stage_options(program, stage, feeds, program.options, widen=False)
    if options.profile_of(feeds) is None:
        options = options.with_profiles([{name: (feeds[name].shape,) * 3 for name in options.shapes}])
    values = dict(options.values)
    for name, given in BuildOptions.around(feeds, options.target, {}).values.items():
        if name not in values or not lies_within(given[0], values[name]):
            values[name] = given
    return replace(options, values=values)


def takes(options: BuildOptions, feeds: Mapping[str, Array], sizes: Collection[str]) -> bool:
    """Tell whether an engine that is built with `options` takes `feeds`. `sizes` are its shape tensors."""
    for name in options.values.keys() & sizes & feeds.keys():
        if not lies_within(feeds[name].ravel().tolist(), options.values[name]):
            return False
    return options.profile_of(feeds) is not None


def _with_stand_ins(program: Program) -> Program:
    stages: list[Stage] = []
    values = dict(program.values)
    for stage, feeds in stage_feeds(program, program.sample):
        if stage.on_host:
            stages.append(stage)
            continue
        stand_in = StandIn(program, stage, feeds, stage_options(program, stage, feeds, program.options, widen=False))
        if stand_in.lacked:
            substitute = stand_in.program()
            stages += substitute.stages
            values = {**substitute.values, **values}
        else:
            stages.append(stage)
    options = replace(program.options, target=builder_of(program.options.target))
    return replace(program, stages=tuple(stages), values=values, options=options)


def probe_batches(stage: Stage, wanted: Collection[str]) -> list[tuple[tuple[Step, ...], Network]]:
    """Return runs of nodes, each with a network whose outputs are theirs."""
    network = stage.network
    assert network is not None
    batches = []
    steps: list[Step] = []
    probes: dict[Value, None] = {}
    for step in stage.steps:
        steps.append(step)
        probes |= dict.fromkeys(_probes(step, wanted))
        if len(probes) >= _PROBES_A_BUILD or step is stage.steps[-1]:
            outputs = {f"workbench probe {number}": value for number, value in enumerate(probes)}
            batches.append((tuple(steps), Network(network.inputs, network.calls, outputs)))
            steps = []
            probes = {}
    return batches


def _probes(step: Step, wanted: Collection[str]) -> list[Value]:
    values = (port.value for port in step.outputs if port.value is not None and port.name in wanted)
    return [x for x in values if can_probe(step.op, x)]


def _same_ranges(built: _Built, new: BuildOptions) -> bool:
    old = built.options
    return old.profiles == new.profiles and all(
        old.values.get(n) == new.values.get(n) for n in built.engine.size_inputs
    )
