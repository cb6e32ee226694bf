"""A repaired model: a view of a program's build and of its agreement with the original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import onnx

from workbench.check import exactness, tolerances
from workbench.check.building import BuildReport
from workbench.check.comparison.plain_session import plain_session_notes
from workbench.check.verdict.verdict import importers_warnings, read_not_built
from workbench.compile.program import Program, save_stages, stage_conditions
from workbench.compile.stage import Stage
from workbench.devices.cpu import OnnxRuntime
from workbench.model import to_proto
from workbench.rewrites.registry import Change
from workbench.support.files import PathLike
from workbench.support.notes import Note, distinct, has_error, lines_of, notes_data
from workbench.support.wording import counted
from workbench.trt.client import is_installed


@dataclass(frozen=True, repr=False)
class Repair:
    """A model as plain ONNX that TensorRT takes, with what was changed and what was checked."""

    changes: tuple[Change, ...]
    error: float | None
    """The worst relative L2 error of an output against the original's, in onnxruntime. None if that can't be run.

    It covers the sample, and the corners of the range unless a note says otherwise.
    """
    built: bool
    """Whether NVIDIA's parser built an engine of each stage. False where the target's TensorRT is not installed."""
    notes: tuple[Note, ...]
    _builds: tuple[BuildReport, ...] = field(compare=False)
    _protected: tuple[Path, ...] = ()

    @property
    def when(self) -> list[dict[str, bool]]:
        """For each stage, the value of an input for which it runs. Empty if it always does."""
        return [dict(each.program.when) for each in self._builds for _ in each.program.stages]

    @cached_property
    def stages(self) -> list[onnx.ModelProto]:
        """The models, usually one. An input of a later stage is the model's, or an earlier stage's output."""
        return [to_proto(stage.model) for stage in self._stages]

    @property
    def on_host(self) -> list[bool]:
        """For each stage, whether it is for onnxruntime and not for TensorRT."""
        return [stage.on_host for stage in self._stages]

    def save(self, path: PathLike) -> list[Path]:
        """Write the model to `path`, or its stages to `name.1.onnx`, `name.2.onnx` and so on."""
        return save_stages(self._stages, path, self._protected)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {
            "on_host": self.on_host,
            "when": self.when,
            "changes": [asdict(change) for change in self.changes],
            "error": self.error,
            "built": self.built,
            **notes_data(self.notes),
        }

    def __repr__(self) -> str:
        headline, *rest = summary_of(self)
        changes = [f"  {text}" for text, _ in grouped(self.changes)]
        return "\n".join([headline, *changes, *rest, *lines_of(self.notes)])

    @property
    def _stages(self) -> list[Stage]:
        return [stage for each in self._builds for stage in each.program.stages]


def summary_of(repaired: Repair) -> list[str]:
    """Return the sentences that say what a repair came to, without its changes and notes."""
    headline = counted(len(repaired.changes), "change")
    if len(repaired.on_host) > 1:
        headline += f", {len(repaired.on_host)} stages"
    lines = [f"{headline}.", *stage_conditions(repaired.when)]
    if repaired.error is not None:
        lines.append(f"In onnxruntime the outputs differ from the original's by {repaired.error:.2g} (relative L2).")
    if repaired.built:
        lines.append("NVIDIA's parser builds it.")
    return lines


def grouped(changes: Sequence[Change]) -> list[tuple[str, list[str]]]:
    """Return one sentence for the changes that say the same, with their nodes."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for change in changes:
        groups.setdefault((change.rule, change.summary, change.caveat), []).append(change.node)
    lines = []
    for (rule, summary, caveat), nodes in groups.items():
        where = f" at {nodes[0]}" if nodes[0] else ""
        if len(nodes) > 1:
            where += f" and {len(nodes) - 1} more"
        lines.append((f"{rule}{where}: {summary} {caveat}".rstrip(), nodes))
    return lines


def programs_of(repaired: Repair) -> list[Program]:
    """Return the program of each branch. This is the internal interface, which no release promises."""
    return [each.program for each in repaired._builds]


def repair(
    builds: Sequence[BuildReport],
    notes: Sequence[Note],
    protected: tuple[Path, ...],
    tolerance: float = tolerances.REWRITTEN,
) -> Repair:
    """Check the program of each branch against the original. Where one differs, a note of that is an error."""
    target = builds[0].program.options.target
    told = [Note.info("read-not-built", read_not_built(target))] if target.name else []
    told += [declined.note for each in builds for declined in each.program.declined]
    told += notes
    errors = []
    for each in builds:
        error, findings = _checked(each, tolerance)
        told += each.notes
        told += importers_warnings(step for stage in each.program.stages for step in stage.steps)
        told += findings
        if error is not None:
            errors.append(error)
    return Repair(
        changes=tuple(dict.fromkeys(change for each in builds for change in each.program.changes)),
        error=max(errors) if len(errors) == len(builds) else None,
        built=all(each.was_asked for each in builds) and not target.name,
        notes=distinct(told),
        _builds=tuple(builds),
        _protected=protected,
    )


_Findings = tuple[float | None, list[Note]]
_found: WeakKeyDictionary[Program, dict[tuple[float, bool], _Findings]] = WeakKeyDictionary()


def _checked(built: BuildReport, tolerance: float) -> _Findings:
    """Return the error and the notes of a program's check, which is made once for all the jobs that ask."""
    known = _found.setdefault(built.program, {})
    key = (tolerance, built.device.is_the_target)
    if key not in known:
        known[key] = _check(built, tolerance)
    return known[key]


def _check(built: BuildReport, tolerance: float) -> _Findings:
    program = built.program
    found = exactness.of_onnx(program, tolerance)
    notes = list(found.notes)
    if found.error is not None and program.changes:
        notes += plain_session_notes(program, program.sample, lambda: OnnxRuntime().run(program, program.sample))
    # A device runs its own parser's network, and the parser here has no say against that.
    if not has_error(notes) and is_installed(program.options.target) and not built.device.is_the_target:
        notes += exactness.of_parsed(program, tolerance).notes
    return found.error, notes
