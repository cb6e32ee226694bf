"""The verdict on a model, as far as its conversion and NVIDIA's parser give it without a whole build."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import onnx_ir as ir

from workbench.check.placement import Placement, placement_of
from workbench.check.verdict.blockers import UNFIXED, Blocker, find_blockers
from workbench.check.verdict.exponentials import exponential_faults, exponential_notes, with_overflows_blocked
from workbench.check.verdict.known_faults import fault_notes
from workbench.check.verdict.overflow import overflow_faults, overflow_notes
from workbench.check.verdict.parser_answers import ACCEPTED, NOT_ASKED, ParserAnswer
from workbench.check.verdict.ranges import range_faults, range_notes, unsolved_notes
from workbench.check.verdict.scope import scope_of
from workbench.check.verdict.trials import tried
from workbench.compile.conversion.bodies import copies_in, steps_inside
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.step import Step
from workbench.compile.conversion.support import support_rows
from workbench.support.cards import Card, Carded, Point, Tone, with_notes
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note, notes_data
from workbench.support.wording import counted, listed
from workbench.targets.target import Target
from workbench.trt.client import is_installed


@dataclass(frozen=True, repr=False)
class Verdict(Carded):
    """A verdict says whether a model converts, for which shapes, and who was asked.

    Attributes:
        converts: Whether it has no blocker. `built` says whether TensorRT confirmed that.
        headline: The answer, in one sentence.
        blockers: A `Blocker` for each cause. Those that no rewrite fixes come first.
        built: Whether the target's own parser built an engine of the model, with the fixes if it needs any.
        scope: The shapes that it was judged for, in a sentence.
        checked: What NVIDIA's parser was asked, or why it was not.
        notes: Shapes inside the range that don't run, TensorRT's warnings, and what could not be checked.

    Example:
        >>> verdict = wb.load(sample_folder("broken") / "model.onnx").verdict()
        >>> verdict.converts, verdict.built, len(verdict.blockers)
        (False, True, 3)
    """

    blockers: tuple[Blocker, ...]
    built: bool
    scope: str
    checked: str
    notes: tuple[Note, ...]
    _steps: Sequence[Step] = field(compare=False)
    _answers: Sequence[ParserAnswer] = field(compare=False)
    _nodes: Sequence[ir.Node] = field(default=(), compare=False)
    _was_refused: bool = False
    """Whether the build of the whole model failed."""
    _placement: Placement = field(default_factory=Placement, compare=False)

    @property
    def converts(self) -> bool:
        """Whether it has no blocker. `built` says whether TensorRT confirmed that."""
        return not self.blockers

    @property
    def headline(self) -> str:
        statuses = {blocker.status for blocker in self.blockers}
        if statuses & UNFIXED:
            return "The model is blocked."
        if "unverified" in statuses:
            return "NVIDIA's parser builds the model, but the workbench can't convert it or check its results."
        if needs_own_importer(self.blockers):
            return "The model converts here, but not in trtexec."
        return "The model doesn't convert as it is." if statuses else "The model converts as it is."

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {
            "converts": self.converts,
            "built": self.built,
            "scope": self.scope,
            "checked": self.checked,
            **notes_data(self.notes),
            "blockers": [asdict(blocker) for blocker in self.blockers],
            "nodes": rows_of(self),
        }

    def _card(self) -> Card:
        headline = f"{self.headline} {_count_of(self.blockers)}".rstrip()
        points = (*map(_point_of, self.blockers), Point(f"{self.scope} {self.checked}"))
        card = Card(headline, self._tone, points, detail_title="each blocker in full")
        return with_notes(card, self.notes)

    @property
    def _tone(self) -> Tone:
        if any(blocker.status in (*UNFIXED, "unverified") for blocker in self.blockers):
            return "blocked"
        if self.blockers:
            return "fixable"
        return "good" if self.built else "plain"  # Only a build makes it green.


class Blockers(list[Blocker]):
    """A verdict's blockers. The list shows the verdict's details, since an empty one would not say what was checked."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.blockers)
        self._verdict = verdict

    def __repr__(self) -> str:
        return repr(self._verdict.details()) if self._is_unchanged else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._verdict._card().opened()._repr_html_() if self._is_unchanged else None

    @property
    def _is_unchanged(self) -> bool:
        return self == list(self._verdict.blockers)


def needs_own_importer(blockers: Sequence[Blocker]) -> bool:
    """Tell whether the user's importer converts some of the blockers, and rewrites fix all the others."""
    unfixed = [blocker for blocker in blockers if blocker.status != "rewritten"]
    return bool(unfixed) and all(blocker.imported for blocker in unfixed)


def _count_of(blockers: Sequence[Blocker]) -> str:
    if not blockers:
        return ""
    fixed = sum(blocker.status == "rewritten" for blocker in blockers)
    causes = counted(len(blockers), "blocker")
    if not fixed:
        return f"It has {causes}."
    if fixed < len(blockers):
        return f"There is a rewrite for {fixed:,} of its {causes}."
    return "There is a rewrite for its blocker." if fixed == 1 else f"There is a rewrite for each of its {causes}."


def _point_of(blocker: Blocker) -> Point:
    """Return a line for the cause. Unless a repair fixes it, the way out is in sight too."""
    where = ""
    if blocker.nodes:
        where = f" at {listed(blocker.nodes, most=1)}"
    is_fixed = blocker.status == "rewritten"
    text = f"{blocker.op}{where}, {blocker.status}: {blocker.reason}"
    detail = {"Fix": blocker.fix, "NVIDIA": blocker.nvidia, "Source": blocker.source}
    if len(blocker.nodes) > 1:
        detail["Nodes"] = listed(blocker.nodes)
    if blocker.status == "refused":  # Only the parser knows why.
        text += f" NVIDIA {detail.pop('NVIDIA').rstrip('.')}."
    if not is_fixed:
        text += f" {detail.pop('Fix')}"
    lines = tuple(f"{label}: {each}" for label, each in detail.items() if each)
    tone: Tone = "fixable" if is_fixed or blocker.imported else "blocked"
    return Point(text.rstrip(), blocker.nodes, tone, lines, is_item=True)


def quick_verdict(conversion: Conversion, answers: Sequence[ParserAnswer] | None, *, runs: bool = False) -> Verdict:
    """Judge a conversion. `answers` are what the parser says of each node, or None while it has not answered.

    With `runs`, the model is run in its range for what no formula settles.
    """
    target = conversion.target
    steps = _steps_with_run_faults(conversion, runs=runs)
    notes = run_notes(conversion, runs=runs)
    if target.name:
        checked = read_not_built(target)
        notes += importers_warnings(steps, with_inner=False)
    elif answers is None:
        checked = "NVIDIA's parser has not answered yet."
    elif not is_installed(target):
        checked = f"NVIDIA's parser was {next(iter(answers), NOT_ASKED)}"
    else:
        checked = "This is a quick verdict: the whole model was not built."
    answers = answers or [ACCEPTED] * len(steps)
    blockers = tuple(find_blockers(conversion, steps, answers))
    scope = scope_of(conversion.range)
    verdict = Verdict(blockers, False, scope, checked, tuple(notes), steps, answers, list(conversion.model.graph))
    placement = placement_of(conversion)
    return replace(verdict, notes=(*verdict.notes, *placement.notes), _placement=placement)


def quick_blockers(conversion: Conversion) -> list[Blocker]:
    """Return the blockers of a quick verdict for which no parser is asked."""
    steps = _steps_with_run_faults(conversion, runs=False)
    return list(find_blockers(conversion, steps, [ACCEPTED] * len(steps)))


def _steps_with_run_faults(conversion: Conversion, *, runs: bool) -> list[Step]:
    steps = with_overflows_blocked(conversion)
    for index, fault in run_faults(conversion, runs=runs).items():
        inner = steps[index].inner if any(copies_in(steps[index])) else ()
        steps[index] = replace(steps[index], status="unsupported", diagnostic=fault, change=None, inner=inner)
    return steps


def run_faults(conversion: Conversion, *, runs: bool = True) -> dict[int, Diagnostic]:
    """Return, by position, the faults of nodes that convert but can't run in the range or go wrong there."""
    faults = exponential_faults(conversion) | overflow_faults(conversion) | range_faults(conversion)
    return tried(conversion).faults | faults if runs else faults


def run_notes(conversion: Conversion, *, runs: bool = True) -> list[Note]:
    """Return what to know of running the model in its range."""
    unsettled = tried(conversion).notes if runs else unsolved_notes(conversion)
    of_values = [*overflow_notes(conversion), *exponential_notes(conversion)]
    return [*range_notes(conversion), *unsettled, *of_values, *fault_notes(conversion)]


def importers_warnings(steps: Iterable[Step], *, with_inner: bool = True) -> list[Note]:
    """Return each warning of these steps once, with all the nodes that have it. Its text names the last."""
    nodes: dict[Note, list[str]] = {}
    for step in steps:
        for each in step.walk() if with_inner else [step]:
            for note in each.remarks:
                if note.severity == "warning":
                    nodes.setdefault(note, []).append(each.node)
    return [note.prefixed(f"At '{names[-1]}': ", dict.fromkeys(names)) for note, names in nodes.items()]


def read_not_built(target: Target) -> str:
    return f"This is read from NVIDIA's sources for {target.title}, and not built: that release is not used here."


def steps_of(verdict: Verdict) -> Sequence[Step]:
    """Return the conversion's steps, with those unsupported that can't run at an end of the range."""
    return verdict._steps


def rows_of(verdict: Verdict) -> list[dict[str, str]]:
    """Return the rows of the support table: the main graph's in their order, and then those of the bodies."""
    unverified = {node for blocker in verdict.blockers if blocker.status == "unverified" for node in blocker.nodes}
    rows = support_rows(verdict._steps, list(map(str, verdict._answers)))
    for node, step, answer in zip(verdict._nodes, verdict._steps, verdict._answers, strict=False):
        inner = steps_inside(node, step)
        if inner:
            rows += support_rows(inner, [str(_answer_inside(each, step, answer)) for each in inner])
            holders = (each for each in (*inner, step) if any(x.node in unverified for x in each.walk()))
            unverified |= {each.node for each in holders}
    rows = [row | verdict._placement.columns(row["node"]) for row in rows]
    return [row | {"status": "unverified"} if row["node"] in unverified else row for row in rows]


def _answer_inside(inner: Step, holder: Step, answer: ParserAnswer) -> ParserAnswer:
    """NVIDIA's parser is asked about a node together with its bodies."""
    if answer.objects and inner.status in ("native", "blocked"):
        return ParserAnswer("not asked", f" alone: see '{holder.node}'")
    return answer
