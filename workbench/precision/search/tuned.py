"""The result of a tuning."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.check.agreement import shortfall
from workbench.check.estimates import CONFIDENCE
from workbench.compile.plan import PRECISIONS, Plan, plan_content
from workbench.compile.program import Program
from workbench.model import to_proto
from workbench.precision.experiment import Experiment
from workbench.precision.explain.node_errors import PrecisionComparison
from workbench.precision.lowering import lower
from workbench.precision.plan_notes import FP16_ON_A_CPU, KEPT_WIDE, with_word_on_original
from workbench.precision.scoring.evidence import Judgement
from workbench.precision.speed.clock import PLAIN_FP16, Speed
from workbench.support.cards import Card, Carded, Fold, Point, Tone, with_notes
from workbench.support.files import PathLike
from workbench.support.notes import Note, distinct, has_error, notes_data, require_no_error
from workbench.support.wording import counted, percent

if TYPE_CHECKING:
    import onnx
    import pandas as pd

_LEAST_COST = 0.001
_HITS_NEEDED = 3.7
"""With no miss among n answers, the interval reaches to this over n."""
_FACTS_IN_SIGHT = ("slower-than-fp16", "clamped-masks", "no-floats-around", "gpu-assumed", FP16_ON_A_CPU.code)


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(Carded):
    """A tuning is a precision plan with its error, and the model that has the plan in it.

    Attributes:
        met: Whether the plan is within the budget, and no note is an error. If not, it is the nearest that was found.
        conclusive: Whether `met` is more than the luck of these samples.
        error: The worst output's relative L2 error, or how much of the metric is lost, as a fraction, emulated or on a
            device. It is that of the samples held out to judge, unless an end of the range or padding breaks the
            budget.
        interval: The least and the greatest error on other data of the kind, with 95% confidence. None without 8
            samples that are new to the plan.
        budget: The error that was allowed, as a fraction.
        precision: The lowest precision in the plan. For "fastest", it is the one that won.
        share: The part of the model's work that is in `precision`, from 0 to 1.
        plan: The `Plan` that was found.
        kept: A DataFrame of the nodes that are not lowered: `node`, `op`, `reason`, and the `ms` that each is likely to
            add.
        speed: The predicted time, beside that of plain FP16.
        stages: The models that `save` writes, usually one.
        model: The one stage. Where there are several, their nodes as one graph, which TensorRT doesn't build.
        interrupted: Whether Ctrl-C ended the search.
        notes: What else to know before trusting it.

    Example:
        >>> tuned = bench.tune("fp16", data=folder / "calibration.npz")
        >>> tuned.met, tuned.share, tuned.plan.default
        (True, 1.0, 'fp16')
        >>> paths = tuned.save("half.onnx")
    """

    precision: str
    budget: float
    plan: Plan
    error: float
    share: float
    interrupted: bool
    notes: tuple[Note, ...]
    reasons: Mapping[str, str]
    speed: Speed
    _costs: Mapping[str, float]
    """The milliseconds that each kept node adds, but for those that are kept because that is faster."""
    _experiment: Experiment
    _program: Program
    _judgement: Judgement

    @property
    def met(self) -> bool:
        """Whether the plan is within the budget, and no note is an error. If not, it is the nearest that was found."""
        return holds(self) and not has_error(self.notes)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The error on other data of the kind, with 95% confidence. None without 8 samples that are new to the plan."""
        return self._judgement.estimate.interval if self._judgement.is_unseen else None

    @property
    def conclusive(self) -> bool:
        """Whether `met` is more than the luck of these samples: the whole interval is on its side of the budget."""
        if self._judgement.agreement.fault or self.error == math.inf:
            return True
        if self.interval is None or self._judgement.estimate.has_odd_labels:
            return False
        return self.interval[1] <= self.budget or self.interval[0] > self.budget

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The nodes that are not lowered, why, and the `ms` that each is likely to add by that."""
        import pandas as pd

        ops = self._experiment.analysis.ops
        rows = [(node, ops[node], reason, self._costs.get(node, 0.0)) for node, reason in self.reasons.items()]
        return pd.DataFrame(rows, columns=["node", "op", "reason", "ms"])

    @cached_property
    def stages(self) -> list[onnx.ModelProto]:
        """The models that `save` writes. There is usually one, and several are chained as those of a repair are."""
        return [to_proto(stage.model) for stage in self._program.stages]

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The one stage. Where there are several, their nodes as one graph, which TensorRT doesn't build."""
        if len(self._program.stages) == 1:
            return self.stages[0]
        emulator = self._experiment.emulator
        return to_proto(lower(self._program.uncut, emulator.settings(self.plan), emulator.quantizers))

    def save(self, path: PathLike, *, force: bool = False) -> list[Path]:
        """Write the model, for trtexec to build with --stronglyTyped, and return the paths of its files.

        Args:
            path: The ONNX file. Several stages go to `name.1.onnx`, `name.2.onnx` and so on.
            force: Whether to write a tuning that is not `met`. Defaults to False.

        Raises:
            CheckFailed: The tuning is not `met`.

        Example:
            >>> paths = lab.judge("fp16").save("half.onnx")
        """
        require_no_error([*shortfall(self._judgement.agreement), *self.notes], force=force)
        return self._program.save(path, self._experiment.files)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {
            "precision": self.precision,
            "budget": self.budget,
            "met": self.met,
            "conclusive": self.conclusive,
            "interval": self.interval,
            "interrupted": self.interrupted,
            "error": self.error,
            "share": self.share,
            **notes_data(self.notes),
            "speed": asdict(self.speed),
            "kept": dict(self.reasons),
            "kept_ms": dict(self._costs),
            "plan": plan_content(self.plan),
        }

    def _card(self) -> Card:
        headline, tone = _answer(self)
        folds = []
        if self.reasons:
            kept = (Point(f"'{node}': {reason}", (node,)) for node, reason in priced_reasons(self).items())
            folds.append(Fold(counted(len(self.reasons), "kept node"), tuple(kept)))
        card = Card(headline, tone, tuple(map(Point, _facts(self))), tuple(folds))
        told = [note for note in self.notes if note.code != KEPT_WIDE]  # The reasons have those nodes.
        return with_notes(card, told, facts=_FACTS_IN_SIGHT)


def holds(tuning: Tuning) -> bool:
    """Tell whether the checker found the plan within its budget, whatever else is wrong with the model."""
    return tuning._judgement.agreement.holds


def priced_reasons(tuning: Tuning) -> dict[str, str]:
    """Return why each node is kept, and what part of the time that costs."""
    reasons = dict(tuning.reasons)
    for node, ms in tuning._costs.items():
        part = ms / (tuning.speed.ms or 1)
        cost = f"about {part:.1%} of the time" if part >= _LEAST_COST else "next to no time"
        reasons[node] = f"{reasons[node]} Keeping it costs {cost}.".lstrip()
    return reasons


def program_of(tuning: Tuning) -> Program:
    """Return the program that was judged. This is the internal interface, which no release promises."""
    return tuning._program


def comparison_of(tuning: Tuning) -> PrecisionComparison:
    """Compare a tuning's nodes on the loaded inputs. The verdict is that of its own measure, data and budget."""
    nodes = tuning._experiment.compare(tuning.plan, None)
    agreement = tuning._judgement.agreement
    measure = f"{agreement.criteria.measure.title} on the tuning's data"
    error = agreement.error if tuning.met or agreement.error > tuning.budget else math.inf
    notes = distinct([*shortfall(agreement), *map(with_word_on_original, tuning.notes), *nodes.notes])
    return replace(nodes, errors={measure: error}, tolerance=tuning.budget, measure=measure, notes=notes)


def files_read_by(tuning: Tuning) -> tuple[Path, ...]:
    """Return the files that must not be overwritten."""
    return tuning._experiment.files


def _answer(tuning: Tuning) -> tuple[str, Tone]:
    if not tuning.met:
        return "The budget was NOT met.", "blocked"
    if not tuning.conclusive:
        return "The budget is met, but that is not conclusive.", "fixable"
    return "The budget is met.", "good"


def _facts(tuning: Tuning) -> list[str]:
    lines = []
    if tuning.interrupted:
        lines.append("The search was interrupted, and this is its best plan.")
    lines.append(f"{_shares(tuning)}, with {counted(len(tuning.reasons), 'node')} kept. {_result(tuning)}")
    if not tuning.conclusive and not tuning._judgement.estimate.has_odd_labels:
        lines.append(_doubt(tuning))
    if not (tuning.speed.is_rough and tuning.plan == PLAIN_FP16):  # That would only compare the plan with itself.
        lines.append(str(tuning.speed))
    return lines


def _shares(tuning: Tuning) -> str:
    experiment = tuning._experiment
    if tuning.precision == "fp32":
        return "All of the work stays in FP32"
    text = f"{percent(tuning.share)} of the work is in {tuning.precision.upper()}"
    others = set(experiment.precisions(tuning.plan).values()) - {"fp32", tuning.precision}
    for each in sorted(others, key=PRECISIONS.index, reverse=True):
        text += f", {percent(experiment.share(tuning.plan, each)).lower()} in {each.upper()}"
    return text


def _result(tuning: Tuning) -> str:
    judged = tuning._judgement
    estimate = judged.estimate
    if estimate.error == math.inf:
        figure = "it gives NaN or infinity, or other shapes"
    else:
        figure = f"the {estimate.measure.title} is {estimate.error:.3g}"
    details = []
    if estimate.levels:
        details.append(f"from {estimate.levels[0]:.4g} to {estimate.levels[1]:.4g}")
    if tuning.interval:
        details.append(f"{CONFIDENCE:.0%} interval {tuning.interval[0]:.3g} to {tuning.interval[1]:.3g}")
    if details:
        figure += f" ({'; '.join(details)})"
    samples = counted(judged.samples, "unseen sample" if judged.is_unseen else "sample")
    side = "within" if estimate.error <= tuning.budget else "over"
    text = f"{judged.agreement.source} on {samples}, {figure}, {side} the budget of {tuning.budget:g}."
    if judged.agreement.fault:
        text += f" It gives {judged.agreement.fault}."
    return text


def _doubt(tuning: Tuning) -> str:
    judged = tuning._judgement
    hits = judged.estimate.hits
    budget = tuning.budget
    start = "There are too few samples to tell whether that holds on other data"
    if not judged.is_unseen:
        return f"{start}: these also made the plan. Give more as data, or as validation."
    if hits and budget > 0 and hits * budget < _HITS_NEEDED:
        needed = f"A budget of {budget:g} takes {math.ceil(_HITS_NEEDED / budget):,} or more."
        return f"{start}: {counted(hits, 'answer')} resolve it in steps of {100 / hits:.2g} points. {needed}"
    if hits == 0:
        return f"{start}: the model finds nothing in them."
    return f"{start}: the budget lies inside the interval." if tuning.interval else f"{start}."
