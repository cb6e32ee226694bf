"""Whether a program builds: the one function that every job asks, and its report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from workbench.check.bisection import beginning, first_failing
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.compile.stage_ranges import handed_over, narrower_options, stage_options
from workbench.compile.stand_in import StandIn
from workbench.devices.device import Device
from workbench.devices.interpreter import stage_feeds
from workbench.network.dtypes import Array
from workbench.network.types import show
from workbench.support.errors import EngineError, Unavailable, Unsupported, WorkbenchError
from workbench.support.notes import Note, distinct
from workbench.support.wording import counted, listed
from workbench.trt.client import WorkerTimedOut
from workbench.trt.engine import BuildOptions, Engine, profile_warnings

STAGE_RANGE = "stage-range"
ONE_SIZE = "stage-of-one-size"
NOT_INSTALLED = Note.warning("not-built", "TensorRT is not installed, so no engine was built.")


@dataclass(frozen=True, eq=False)
class StageBuild:
    """What came of one stage. One for the host has neither an engine nor a failure."""

    stage: Stage
    options: BuildOptions
    """Those that it was built with. Without an engine, those that it was first tried with."""
    engine: Engine | None = None
    failure: WorkbenchError | None = None
    is_narrowed: bool = False
    """Whether it builds only for the sizes that the sample's data gives."""
    lacked: Sequence[str] = ()
    """The nodes that only TensorRT-RTX refuses, where that stands in for a release. They say nothing of the release."""
    stand_in: BuildReport | None = None
    """The build of the stage with other nodes in their place."""
    notes: Sequence[Note] = ()


@dataclass(frozen=True, eq=False)
class BuildReport:
    program: Program
    device: Device
    stages: Sequence[StageBuild]
    """Each stage's build, up to the first that is refused."""

    @property
    def is_refused(self) -> bool:
        return bool(self.stages) and _is_refused(self.stages[-1])

    @property
    def was_asked(self) -> bool:
        """Whether there is a TensorRT to build with."""
        return not any(isinstance(each.failure, Unavailable) for each in self.stages)

    @property
    def notes(self) -> tuple[Note, ...]:
        own = [note for each in self.stages for note in each.notes]
        return distinct([*own, *profile_warnings(each.engine for each in self.stages)])

    @cached_property
    def refusal(self) -> EngineError | None:
        """Why it doesn't build. Where TensorRT names no node, the first use of this searches for one."""
        if not self.is_refused:
            return None
        last = self.stages[-1]
        assert isinstance(last.failure, EngineError)
        if last.failure.diagnostic.location or isinstance(last.failure, WorkerTimedOut):  # A hang is not tried again.
            return last.failure
        position = _first_refused(self.device, last.stage, last.options)
        return last.failure if position is None else last.failure.located(last.stage.location(position))

    def require_accepted(self, start: str = "", hint: str = "") -> None:
        """Raise the refusal, if there is one, with `start` before its cause."""
        if self.refusal is not None:
            found = self.refusal.diagnostic
            raise type(self.refusal)(replace(found, cause=f"{start}{found.cause}", hint=hint or found.hint))

    def engines(self) -> Iterator[tuple[Stage, Engine | None]]:
        """Give each stage with its engine, or with None on the host. Raises unless all were built."""
        self.require_accepted()
        for each in self.stages:
            if each.stand_in is not None:
                yield from each.stand_in.engines()
            elif each.failure is not None:
                raise _detached(each.failure)
            elif each.engine is None:
                yield each.stage, None
            else:
                yield each.stage, replace(each.engine, warnings=(*each.engine.warnings, *each.notes))


def build(
    program: Program, device: Device, options: BuildOptions | None = None, *, widen: bool = True, or_zeros: bool = False
) -> BuildReport:
    """Build each stage of `program` on `device`.

    `options` default to the program's ranges, for engines that don't describe their steps. With `widen`, a size that
    depends on data gets room for other data, and only if that fails is the stage built for the sample's size alone.
    With `or_zeros`, the stages after one that can't be run are built for the shapes that it declares.
    """
    options = options or replace(program.options, detailed=False)
    stages = []
    for number, (stage, feeds) in enumerate(stage_feeds(program, program.sample, or_zeros=or_zeros), 1):
        if stage.on_host:
            stages.append(StageBuild(stage, options))
            continue
        wide = stage_options(program, stage, feeds, options, widen=widen)
        built = _attempt(device, stage, wide)
        if _is_refused(built) and options.target.name and not device.is_the_target:
            built = _with_stand_in(built, StandIn(program, stage, feeds, wide), device, widen)
        if _is_refused(built) and widen:
            built = _with_less_room(built, device, narrower_options(program, stage, feeds, options))
        if built.engine is not None:
            built = replace(built, notes=_range_notes(number, program, feeds, built.options))
        stages.append(built)
        if _is_refused(built):
            break
    return BuildReport(program, device, stages)


def _attempt(device: Device, stage: Stage, options: BuildOptions) -> StageBuild:
    try:
        return StageBuild(stage, options, device.build(stage, options))
    except EngineError as error:
        return StageBuild(stage, options, failure=_detached(error))
    except Unavailable as error:
        if device.has_tensorrt(options.target):  # Something else is lacking, such as room on the disk.
            raise
        return StageBuild(stage, options, failure=_detached(error), notes=[NOT_INSTALLED])


def _with_less_room(refused: StageBuild, device: Device, narrower: Sequence[BuildOptions]) -> StageBuild:
    built = refused
    for options in narrower:
        built = replace(_attempt(device, refused.stage, options), is_narrowed=options is narrower[-1])
        if not _is_refused(built):
            break
    return built


def _is_refused(built: StageBuild) -> bool:
    return isinstance(built.failure, EngineError) and not built.lacked


def _detached(error: WorkbenchError) -> WorkbenchError:
    """Return the error without its traceback, whose frames would keep a model's weights alive."""
    return type(error)(error.diagnostic)


def _with_stand_in(refused: StageBuild, stand_in: StandIn, device: Device, widen: bool) -> StageBuild:
    """Build around the nodes that only TensorRT-RTX lacks. They must neither stop the device nor narrow its range."""
    nodes = stand_in.lacked
    if not nodes:
        return refused
    what = f"TensorRT-RTX refuses {counted(len(nodes), 'node')}, {listed(nodes, most=2)}"
    try:
        substitute = stand_in.program()
        report = build(substitute, device, substitute.options, widen=widen, or_zeros=True)
        report.require_accepted()
    except (EngineError, Unsupported) as error:
        blamed = error.diagnostic.location
        if isinstance(error, EngineError) and blamed is not None and blamed.node not in nodes:
            return replace(refused, failure=_detached(error))
        # Why the substitute failed says nothing of the release, so it is not quoted.
        text = f"{what}, and built nothing around them. So only the release's table has judged this stage."
        note = Note.warning("no-stand-in", text, nodes)
        return replace(refused, failure=_detached(error), lacked=nodes, notes=[note])
    note = Note.info("stand-in", f"{what}, so it built the model with others in their place.", nodes)
    return replace(refused, lacked=nodes, stand_in=report, notes=[note])


def _first_refused(device: Device, stage: Stage, options: BuildOptions) -> int | None:
    def fails(last: int, ends: list[ir.Value]) -> bool:
        part = beginning(stage, last, ends)
        return part is not None and _is_refused(_attempt(device, part, replace(options, detailed=False)))

    return first_failing(stage.model.graph, fails, with_dead=False)


def _range_notes(number: int, program: Program, feeds: Mapping[str, Array], options: BuildOptions) -> list[Note]:
    """Say what a stage was built for, of the sizes that an earlier one hands to it."""
    notes = []
    for name in (name for name in handed_over(program, feeds) if name in options.values):
        low, _, high = options.values[name]
        text = f"Stage {number} was built for '{name}' from {show(low)} to {show(high)}."
        if low == high:
            notes.append(Note.warning(ONE_SIZE, f"{text} It does not run on inputs that give another value."))
        else:
            notes.append(Note.info(STAGE_RANGE, text))
    return notes
