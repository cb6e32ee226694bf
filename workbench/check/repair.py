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
from workbench.check.comparison.plain_session import PLAIN_SESSION, repair_session_notes
from workbench.check.verdict.verdict import importers_warnings, read_not_built
from workbench.compile.program import Program, save_stages, stage_conditions
from workbench.compile.stage import Stage
from workbench.model import to_proto
from workbench.model.external import weight_bytes
from workbench.rewrites.registry import Change
from workbench.support.cards import Card, Carded, Fold, Point, with_notes
from workbench.support.files import PathLike
from workbench.support.notes import Note, distinct, has_error, notes_data
from workbench.support.wording import counted
from workbench.trt.client import is_installed

_MOST_CAVEATS = 3
_MEGABYTE = 1e6
_NOTABLE_GROWTH = 1.1


@dataclass(frozen=True, repr=False)
class Repair(Carded):
    """A repair is a model as plain ONNX that TensorRT takes, with what was changed and what was checked.

    Attributes:
        changes: A `Change` for each use of a rewrite.
        error: The worst relative L2 error of an output against the original's, as a fraction. Both run in onnxruntime
            with its optimisations off, or are emulated where it can't run them alike. It covers the sample, and the
            corners of the range unless a note says otherwise. None if that can't be run.
        built: Whether NVIDIA's parser built an engine of each stage. False where the target's TensorRT is not
            installed.
        stages: The models, usually one. An input of a later stage is the model's, or an earlier stage's output.
        on_host: For each stage, whether it is for onnxruntime and not for TensorRT.
        when: For each stage, the value of an input for which it runs. Empty if it always does.
        notes: Why a rewrite was not applied, and what was not checked.

    Example:
        >>> repair = wb.load(sample_folder("broken") / "model.onnx").repair()
        >>> repair.built, repair.error < 1e-4, len(repair.stages)
        (True, True, 1)
    """

    changes: tuple[Change, ...]
    error: float | None
    built: bool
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
        """Write the model, and return the paths of its files.

        Args:
            path: The ONNX file. Several stages go to `name.1.onnx`, `name.2.onnx` and so on.

        Example:
            >>> [path.name for path in bench.repair().save("repaired.onnx")]
            ['repaired.onnx']
        """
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

    def _card(self) -> Card:
        points = (*map(Point, _facts(self)), *_caveats(self.changes))
        folds = []
        if self.changes:
            changes = tuple(Point(text, tuple(filter(None, nodes))) for text, nodes in grouped(self.changes))
            folds.append(Fold(counted(len(self.changes), "change"), changes))
        is_proven = self.built and self.error is not None
        card = Card(_headline(self), "good" if is_proven else "plain", points, tuple(folds))
        return with_notes(card, [note for note in self.notes if note.code != PLAIN_SESSION])  # The facts have those.

    @property
    def _stages(self) -> list[Stage]:
        return [stage for each in self._builds for stage in each.program.stages]


def _facts(repaired: Repair) -> list[str]:
    lines = list(stage_conditions(repaired.when))
    if repaired.error is not None:
        figure = f"the outputs differ from the original's by {repaired.error:.2g} (relative L2)"
        lines.append(f"On the CPU, with nothing fused, {figure}.")
    lines += [note for note in repaired.notes if note.code == PLAIN_SESSION]
    return [*lines, *_growth(repaired)]


def _headline(repaired: Repair) -> str:
    made = counted(len(repaired.changes), "change")
    if len(repaired.on_host) > 1:
        made += f", in {len(repaired.on_host)} stages"
    if has_error(repaired.notes):
        return f"The repair FAILS its check. It has {made}."
    done = f"Repaired with {made}." if repaired.changes else "No node needed a change."
    return f"{done} NVIDIA's parser builds it." if repaired.built else done


def _growth(repaired: Repair) -> list[str]:
    """Return a sentence on the size of the weights, if the files will be much larger than the user expects."""
    after = sum(weight_bytes(stage.model) for stage in repaired._stages) / _MEGABYTE
    first, *other_branches = programs_of(repaired)
    if other_branches:
        return [f"Each branch has its own copy of the weights, {after:,.1f} MB in all."] if after >= 1 else []
    before = weight_bytes(first.original) / _MEGABYTE
    if after < max(before * _NOTABLE_GROWTH, before + 1):
        return []
    return [f"The weights grow from {before:,.1f} MB to {after:,.1f} MB."]


def _caveats(changes: Sequence[Change]) -> list[Point]:
    """Return what the rules change besides the spelling. Those that may change values come first, and all show."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for change in sorted(changes, key=lambda change: not change.changes_values):
        if change.caveat:
            nodes.setdefault((change.rule, change.caveat), []).append(change.node)
    points = []
    for (rule, caveat), names in nodes.items():
        points.append(Point(f"{rule}: {caveat}", tuple(filter(None, names)), is_item=True))
    grave = {(change.rule, change.caveat) for change in changes if change.changes_values}
    shown = max(len(grave), _MOST_CAVEATS)
    rest = len(points) - shown
    if rest > 1:
        return [*points[:shown], Point(f"The changes have {rest:,} more caveats, none on values.", is_item=True)]
    return points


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
        notes += repair_session_notes(program)
    # A device runs its own parser's network, and the parser here has no say against that.
    if not has_error(notes) and is_installed(program.options.target) and not built.device.is_the_target:
        notes += exactness.of_parsed(program, tolerance).notes
    return found.error, notes
