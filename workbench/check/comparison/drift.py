"""A model with state against onnxruntime, over many steps. Each side goes on from its own state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.check.comparison.comparison import Comparison, Row
from workbench.data.decoding import Decoder, Tensors
from workbench.data.feedback import Feedback
from workbench.data.generating_tokens import Run
from workbench.data.metrics.difference import output_error
from workbench.runner.state import fed_back
from workbench.support import progress
from workbench.support.notes import distinct, lines_of, notes_data
from workbench.support.wording import counted

if TYPE_CHECKING:
    import pandas as pd


class Contender(NamedTuple):
    """One way of running the converted model."""

    label: str
    tolerance: float
    run: Run
    compare_nodes: Callable[[Tensors, Tensors], Comparison]
    """Compares the nodes, given its own inputs and then the reference's."""


class StepRow(NamedTuple):
    precision: str
    step: int
    error: float
    state_error: float
    same_token: bool | None


@dataclass(frozen=True, repr=False)
class Drift:
    """A drift has the error of a model with state at each step. The `first_` figures are a plan's, if there is one.

    Attributes:
        verdict: "passed", "failed" or "unchecked".
        passed: Whether the verdict is "passed".
        first_step: The first step at which an output or the state is past the tolerance, counted from 0, or None.
        first_node: The first node to diverge in that step, or None.
        first_token: The first step at which a decoder would choose another token than onnxruntime, or None.
        tolerance: The relative L2 error that was allowed, as a fraction.
        table: A DataFrame with a row for each precision and step, with the error of the worst output and of the worst
            state.
        nodes: A `Comparison` with each node's worst error over the steps that were compared node by node.
        source: Where the numbers come from.

    Example:
        >>> drift = wb.load(sample_folder("decoder") / "model.onnx").compare_steps(3)
        >>> len(drift.table), drift.first_step
        (3, None)
    """

    tolerance: float
    first_step: int | None
    first_node: str | None
    first_token: int | None
    nodes: Comparison
    source: str
    _rows: Sequence[StepRow]
    _node_steps: Sequence[int]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each precision and step, with the relative L2 error of the worst output and of the worst state."""
        import pandas as pd

        return pd.DataFrame(self._rows).dropna(axis="columns", how="all")

    @property
    def verdict(self) -> str:
        if self.first_step is not None:
            return "failed"
        return "unchecked" if self.nodes.unchecked else "passed"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def plot(self) -> Any:
        """Return a plotly figure of the error against the step."""
        from workbench.check.comparison.plots import error_by_step

        return error_by_step(self.table, self.tolerance, self.source)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {
            "source": self.source,
            "verdict": self.verdict,
            "passed": self.passed,
            "tolerance": self.tolerance,
            "first_step": self.first_step,
            "first_node": self.first_node,
            "first_token": self.first_token,
            "steps": self.table.to_dict("records"),
            **notes_data(self.nodes.notes),
        }

    def __repr__(self) -> str:
        summary = summary_of(self)
        return "\n".join([summary.scope, *summary.worst, summary.headline, *summary.more, *lines_of(self.nodes.notes)])


class DriftSummary(NamedTuple):
    """A summary has the sentences that say what a drift came to, without its notes."""

    scope: str
    worst: list[str]
    """Each sentence has the worst errors of one precision."""
    headline: str
    more: list[str]


def summary_of(drift: Drift) -> DriftSummary:
    """Return the parts of a drift's text. This is the internal interface, which no release promises."""
    steps = len({row.step for row in drift._rows})
    worst = []
    for label in dict.fromkeys(row.precision for row in drift._rows):
        own = [row for row in drift._rows if row.precision == label]
        output = max(own, key=lambda row: row.error)
        state = max(own, key=lambda row: row.state_error)
        worst.append(
            f"In {label}, the worst error of an output is {output.error:.3g}, at step {output.step}, "
            f"and of the state {state.state_error:.3g}, at step {state.step}."
        )
    more = []
    if drift._rows[0].same_token is not None:
        differs = f"The token of step {drift.first_token} is the first to differ. Both go on from onnxruntime's."
        more.append("Every token is onnxruntime's." if drift.first_token is None else differs)
    where = "every step" if len(drift._node_steps) == steps else f"step {', '.join(map(str, drift._node_steps))}"
    more.append(f"The nodes were compared at {where}.")
    return DriftSummary(f"Compared {counted(steps, 'step')} of {drift.source}.", worst, _headline(drift), more)


def _headline(drift: Drift) -> str:
    if drift.first_step is None:
        return f"No step is past the tolerance {drift.tolerance:g}."
    node = f", first at '{drift.first_node}'" if drift.first_node else ""
    return f"Step {drift.first_step} is the first past the tolerance {drift.tolerance:g}{node}."


@dataclass
class _Trail:
    """What one side has done so far: the inputs and the outputs of its latest step."""

    run: Run
    inputs: Tensors
    outputs: Mapping[str, Any] | None = None


def compare_steps(
    contenders: Sequence[Contender],
    reference: Run,
    first: Tensors,
    fresh: Iterable[Mapping[str, Any]],
    feedback: Feedback,
    decoder: Decoder | None,
    *,
    every_node: bool,
    source: str,
) -> Drift:
    """Run each contender beside the reference, and judge the last. `fresh` has what is new at each step.

    Without `every_node`, the nodes are compared at the first step that fails, or else at the worst.
    """
    judged = contenders[-1]
    ours = [_Trail(each.run, first) for each in contenders]
    theirs = _Trail(reference, first)
    rows: list[list[StepRow]] = [[] for _ in contenders]
    comparisons: dict[int, Comparison] = {}
    first_step = None
    worst = -1.0, 0, first, first
    for step in _stepped([*ours, theirs], fresh, feedback, decoder):
        assert theirs.outputs is not None
        for contender, trail, own in zip(contenders, ours, rows, strict=True):
            own.append(_row(contender.label, step, trail.outputs or {}, theirs.outputs, feedback, decoder))
        latest = rows[-1][-1]
        error = max(latest.error, latest.state_error)
        if first_step is None and not error <= judged.tolerance:
            first_step = step
        if first_step is None and error >= worst[0]:
            worst = error, step, ours[-1].inputs, theirs.inputs
        if every_node or first_step == step:
            with progress.as_one("Comparing the steps", step):
                comparisons[step] = judged.compare_nodes(ours[-1].inputs, theirs.inputs)
    if not comparisons:
        _, step, our_inputs, their_inputs = worst
        comparisons[step] = judged.compare_nodes(our_inputs, their_inputs)
    return Drift(
        tolerance=judged.tolerance,
        first_step=first_step,
        first_node=None if first_step is None else comparisons[first_step].first_divergence,
        first_token=next((row.step for row in rows[-1] if row.same_token is False), None),
        nodes=_worst_of(list(comparisons.values())),
        source=source,
        _rows=tuple(row for own in rows for row in own),
        _node_steps=list(comparisons),
    )


def _stepped(
    trails: Sequence[_Trail], fresh: Iterable[Mapping[str, Any]], feedback: Feedback, decoder: Decoder | None
) -> Iterator[int]:
    """Take every trail on by a step, and give its number. A decoder's all go on with the last trail's token."""
    seen = decoder.seen(trails[-1].inputs) if decoder else np.empty((0, 0), bool)
    for step, given in enumerate(fresh):
        last = trails[-1].outputs
        if decoder and last is not None:
            seen = np.pad(seen, [(0, 0), (0, 1)], constant_values=True)
        with progress.as_one("Comparing the steps", step):
            for trail in trails:
                if decoder and trail.outputs is not None and last is not None:
                    trail.inputs = decoder.next_step(trail.inputs, trail.outputs, decoder.choose(last), seen)
                elif trail.outputs is not None:
                    trail.inputs = fed_back(feedback, trail.inputs, trail.outputs)
                trail.inputs = trail.inputs | dict(given)
                trail.outputs = trail.run(trail.inputs)
        yield step


def _row(
    label: str,
    step: int,
    ours: Mapping[str, Any],
    wanted: Mapping[str, Any],
    feedback: Feedback,
    decoder: Decoder | None,
) -> StepRow:
    state = {name: y for name, y in wanted.items() if name in feedback.values()}
    others = {name: y for name, y in wanted.items() if name not in state}
    same = None
    if decoder:  # The scores at padding mean nothing.
        same = np.array_equal(decoder.choose(ours), decoder.choose(wanted))
        others[decoder.logits] = decoder.last_scores(wanted)
        ours = {**ours, decoder.logits: decoder.last_scores(ours)}
    return StepRow(label, step, _error(ours, others), _error(ours, state), same)


def _error(ours: Mapping[str, Any], wanted: Mapping[str, Any]) -> float:
    error = output_error(ours, wanted)
    return math.inf if math.isnan(error) else error


def _worst_of(found: Sequence[Comparison]) -> Comparison:
    worst = tuple(max(each, key=_gravity) for each in zip(*(comparison.rows for comparison in found), strict=True))
    errors = {name: max(each.errors.get(name, 0.0) for each in found) for name in found[0].errors}
    return replace(found[0], rows=worst, errors=errors, notes=distinct(note for each in found for note in each.notes))


def _gravity(row: Row) -> tuple[bool, float]:
    return row.diverges, -1 if math.isnan(row.relative_l2) else row.relative_l2
