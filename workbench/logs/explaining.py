"""Explaining a log, with or without its model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from workbench.check.checker import Checker
from workbench.check.verdict.verdict import Verdict
from workbench.compile.setup import Setup
from workbench.logs.command import Command, Ends, command_in
from workbench.logs.findings import engine_notes, error_notes, flag_notes, verdict_notes
from workbench.logs.judging import loaded_as_logged, target_of
from workbench.logs.messages import has_marks
from workbench.logs.naming import Namer
from workbench.logs.runs import LoggedRun, Outcome, banner_of, run_to_explain, runs_in
from workbench.logs.text import HOW_TO_KEEP, read_log
from workbench.model import Model, load_model
from workbench.model.engine_files import EngineFile, engine_at, engine_in
from workbench.model.reading import existing_path
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.notes import Note, lines_of, notes_data
from workbench.support.wording import counted
from workbench.targets.banner import Banner
from workbench.targets.target import Target

_ENDINGS = {"passed": "passed", "failed": "failed", "unknown": "has no result in the log"}
_LONGEST_FLAGS = 400


@dataclass(frozen=True, repr=False)
class Explanation:
    """An explanation has what a log says of a run of trtexec, and the verdict on the model in that run's setup.

    Attributes:
        outcome: "passed", "failed", or "unknown" for a log that ends too soon.
        version: The version of TensorRT, or empty if the log doesn't tell.
        gpu: The name of the GPU, or empty if the log doesn't tell.
        flags: trtexec's flags.
        profiles: For each profile, the min, opt and max shape of each input that the run names.
        notes: A note for each cause of an error, with its nodes, and then what else to know.
        nodes: The nodes that the errors mean.
        options: The arguments of `wb.load` for the run's setup. Without a model, that is only the target.
        verdict: The `Verdict` in that setup. None without a model.

    Example:
        >>> wb.explain("&&&& FAILED TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=model.onnx").version
        '10.3.0'
    """

    outcome: Outcome
    _banner: Banner
    flags: tuple[str, ...]
    profiles: tuple[dict[str, Ends], ...]
    notes: tuple[Note, ...]
    options: dict[str, Any] = field(default_factory=dict)
    verdict: Verdict | None = None

    @property
    def version(self) -> str:
        """The version of TensorRT, or empty if the log doesn't tell."""
        return self._banner.version

    @property
    def gpu(self) -> str:
        """The name of the GPU, or empty if the log doesn't tell."""
        return self._banner.gpu

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes that the errors mean."""
        return tuple(dict.fromkeys(node for note in self.notes if note.severity == "error" for node in note.nodes))

    @property
    def headline(self) -> str:
        return f"The run of {self._banner.title} {_ENDINGS[self.outcome]}."

    @property
    def flag_line(self) -> str:
        """The flags in one line, which is cut where it is long."""
        flags = " ".join(self.flags)
        return flags if len(flags) <= _LONGEST_FLAGS else f"{flags[:_LONGEST_FLAGS]}..."

    @property
    def verdict_line(self) -> str:
        """The verdict in a few sentences. It never says that a model converts whose run failed."""
        verdict = self.verdict
        if verdict is None:
            return ""
        headline = verdict.headline
        if verdict.converts and self.outcome != "passed":
            headline = "The workbench's own checks find no blocker."
        target = self.options.get("target", "the TensorRT here")
        return f"The verdict for {target}: {headline} {verdict.scope} {verdict.checked}"

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        names = ("outcome", "version", "gpu", "flags", "profiles", "nodes", "options")
        verdict = self.verdict.to_dict() if self.verdict else None
        return {name: getattr(self, name) for name in names} | notes_data(self.notes) | {"verdict": verdict}

    def __repr__(self) -> str:
        parts = [f"{self.headline}\nFlags: {self.flag_line}" if self.flags else self.headline, *lines_of(self.notes)]
        if self.verdict:
            parts += [self.verdict_line, *map(repr, self.verdict.blockers), *lines_of(self.verdict.notes)]
        return "\n\n".join(parts)


def explain(
    log: PathLike | bytes,
    model: PathLike | bytes | onnx.ModelProto | Model | None = None,
    *,
    inputs: PathLike | Mapping[str, Any] | None = None,
    target: str | None = None,
    quick: bool = False,
) -> Explanation:
    """Say what a log of trtexec means. Of several runs in it, that is the last that failed.

    Args:
        log: The log's file, its text or its bytes.
        model: The ONNX model of the run, whose nodes are then named and which gets a verdict for the run's release, GPU
            and shapes. It may also be the engine that didn't load. By default, the log is read alone.
        inputs: The model's sample, as for `load`. By default, one is made up.
        target: The target to judge for. By default, the log's.
        quick: Whether the verdict skips the build of the whole model. Defaults to False.

    Raises:
        WorkbenchError: The text is no log of TensorRT, or the model can't be read.

    Example:
        >>> wb.explain("&&&& FAILED TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=model.onnx").outcome
        'failed'
    """
    if not isinstance(log, str | bytes | os.PathLike):
        raise BadInput(f"A log is a path, text or bytes, not {type(log).__name__}.")
    text = read_log(log, is_text=_is_text(log))
    runs = runs_in(text)
    run = run_to_explain(runs)
    if not (has_marks(text) or any(cause.code != "tensorrt-error" for cause in run.found) or "Error Code" in text):
        raise BadInput("The log has no line of trtexec or of TensorRT.", hint=HOW_TO_KEEP)
    banner = banner_of(run, text)
    command = command_in(run.text)
    chosen, assumed = (str(Target.parse(target)), []) if target else target_of(banner, command)
    read = Explanation(run.outcome, banner, command.flags, command.profiles, tuple(_notes_on_runs(runs, run)))
    engine = _as_engine(model)
    if model is not None and engine is None:
        return _judged(
            replace(read, notes=(*read.notes, *assumed)), run, command, load_model(model), chosen, inputs, quick
        )
    notes = [*error_notes(run, Namer(None)), *read.notes]
    if engine:
        notes += engine_notes(engine, banner)
    else:
        notes.append(Note.info("no-model", "Give the model too, for its nodes and the verdict in this setup."))
    return replace(read, notes=tuple(notes), options={"target": chosen} if chosen else {})


def _is_text(log: PathLike | bytes) -> bool:
    """Tell a log's text from its path. One line is a path unless it reads as TensorRT's."""
    if not isinstance(log, str):
        return False
    return "\n" in log or not log or (" " in log and not os.path.exists(log) and _reads_as_log(log))  # noqa: PTH110


def _reads_as_log(line: str) -> bool:
    return has_marks(line) or bool(LoggedRun(line).found)


def _as_engine(model: object) -> EngineFile | None:
    if isinstance(model, str | os.PathLike):
        return engine_at(existing_path(model))
    return engine_in(model) if isinstance(model, bytes) else None


def _notes_on_runs(runs: list[LoggedRun], run: LoggedRun) -> list[Note]:
    if len(runs) == 1:
        return []
    number = next(number for number, each in enumerate(runs, 1) if each is run)
    outcomes = ", ".join(each.outcome for each in runs[:20])
    return [Note.info("several-runs", f"The log has {counted(len(runs), 'run')} ({outcomes}). This is run {number}.")]


def _judged(
    read: Explanation,
    run: LoggedRun,
    command: Command,
    model: Model,
    target: str | None,
    inputs: PathLike | Mapping[str, Any] | None,
    quick: bool,
) -> Explanation:
    namer = Namer(model)
    errors = error_notes(run, namer)
    loaded, options, on_shapes = loaded_as_logged(model, command, target, inputs)
    verdict = Checker(Setup(loaded)).verdict(quick=quick)
    notes = [*errors]
    if all(note.code != "another-model" for note in errors):
        notes += verdict_notes(run, errors, verdict)
    notes += [*on_shapes, *flag_notes(command, list(namer.ops.values())), *read.notes, *loaded.target.notes]
    return replace(read, notes=tuple(notes), options=options, verdict=verdict)
