"""The engines of a model, as a user gets them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from workbench.check import exactness
from workbench.check.building import ONE_SIZE, STAGE_RANGE, BuildReport, build
from workbench.check.verdict.verdict import run_faults
from workbench.compile.program import Program, condition_text
from workbench.compile.setup import Setup
from workbench.compile.stage import Stage
from workbench.devices.cpu import Emulation
from workbench.model import save_model
from workbench.model.structure import operators_of
from workbench.support.errors import EngineError, Unavailable
from workbench.support.files import PathLike, numbered, write_atomically
from workbench.support.notes import Note, lines_of
from workbench.trt.engine import PROFILE_WARNING, Engine
from workbench.trt.plan.engine_plan import EnginePlan, joined


@dataclass(frozen=True, repr=False)
class EngineChain:
    """A chain has the engines of a model that is cut into stages, or that has an engine for each branch.

    Attributes:
        engines: An `Engine` for each stage, or None for one that stays on the host.
        ranges: What each stage was built for, of the sizes that an earlier one hands to it.
        when: For each engine, the value of an input for which it runs. Empty if it always does.

    Example:
        >>> broken = wb.load(sample_folder("broken") / "model.onnx")
        >>> broken.undo("dft-as-matmul")
        >>> broken.apply("keep-on-host")
        >>> None in broken.build().engines
        True
    """

    engines: tuple[Engine | None, ...]
    ranges: tuple[Note, ...]
    when: list[dict[str, bool]]
    _stages: Sequence[Stage] = field(compare=False)

    def __repr__(self) -> str:
        lines = []
        for number, (engine, when) in enumerate(zip(self.engines, self.when, strict=True), 1):
            where = f", where {condition_text(when)}" if when else ""
            lines.append(f"stage {number}{where}: {engine or 'on the host'}")
        for engine in filter(None, self.engines):
            lines += lines_of(engine.warnings)
        return "\n".join(lines)

    def save(self, path: PathLike, protect: Iterable[Path] = ()) -> list[Path]:
        """Write the engines, and return their paths. A stage for the host is written as ONNX.

        Args:
            path: The name to number, so that `name.engine` gives `name.1.engine` and so on.
            protect: The files that must not be overwritten. Defaults to ().

        Example:
            >>> broken = wb.load(sample_folder("broken") / "model.onnx")
            >>> broken.undo("dft-as-matmul")
            >>> broken.apply("keep-on-host")
            >>> paths = broken.build().save("broken.engine")
        """
        paths = engine_paths(self.engines, path)
        for stage, engine, destination in zip(self._stages, self.engines, paths, strict=True):
            if engine is None:
                save_model(stage.model, destination, protect=protect)
            else:
                write_atomically(destination, engine.serialized, protect=protect)
        return paths


def chain_of(reports: Sequence[BuildReport], warnings: Sequence[Note] = ()) -> EngineChain:
    """Return the engines of each branch's build, with further `warnings`. Raises unless all were built."""
    stages = []
    engines = []
    when = []
    for report in reports:
        for stage, engine in report.engines():
            stages.append(stage)
            engines.append(engine and replace(engine, warnings=(*engine.warnings, *warnings)))
            when.append(dict(report.program.when))
    ranges = (note for report in reports for note in report.notes if note.code in (STAGE_RANGE, ONE_SIZE))
    return EngineChain(tuple(engines), tuple(ranges), when, stages)


def engines_in(built: Engine | EngineChain) -> tuple[Engine | None, ...]:
    return built.engines if isinstance(built, EngineChain) else (built,)


def engine_paths(engines: Sequence[Engine | None], path: PathLike) -> list[Path]:
    pairs = zip(engines, numbered(path, len(engines)), strict=True)
    return [each if engine else each.with_suffix(".onnx") for engine, each in pairs]


def plan_of(report: BuildReport, builder: str) -> EnginePlan:
    """Return the steps of all the engines of a build, in order."""
    plans = []
    for _, engine in report.engines():
        if engine and engine.plan is None:
            raise EngineError(
                f"There is no plan: {engine.library} built the engine, but its log lists no steps in a form "
                "that we read.",
                hint="The engine is sound. On a GPU, trtexec's --exportLayerInfo describes it for read_profile.",
            )
        plans.append(engine.plan if engine else None)
    return joined(plans, report.program.labelled(builder), operators_of(report.program.original))


def engine_plan(program: Program, *, by_parser: bool) -> EnginePlan:
    """Build `program` for the profile of its sample, since a plan lists each profile's steps in turn."""
    report = build(program, Emulation(by_parser), program.options.only_for(program.sample))
    return plan_of(report, "NVIDIA's parser" if by_parser else "the workbench")


def engine_faults(setup: Setup, *, runs: bool) -> list[Note]:
    """Return why engines of our layers would be wrong: what can't run in the range, and if it `runs`, what differs."""
    notes = []
    for branch in setup.branches:
        for index, fault in run_faults(branch.conversion).items():
            text = f"The profile does not fit {fault.location}. {fault.cause}"
            notes.append(Note.error(PROFILE_WARNING, text, [branch.conversion.steps[index].node]))
        if runs and not notes:
            try:
                notes += exactness.of_layers(branch.program).notes
            except Unavailable as error:  # A plugin may have no meaning on the CPU.
                notes.append(Note.warning("values-unchecked", f"Its values are unchecked. {error.diagnostic.cause}"))
    return notes
