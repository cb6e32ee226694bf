"""Tuning a model to a budget, and its result."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import ml_dtypes

from workbench.model import to_proto
from workbench.precision.causes import misfits
from workbench.precision.formats import FLOATS, FORMATS
from workbench.precision.plan import PRECISIONS, Plan, preferences
from workbench.precision.search import Score, Search
from workbench.precision.sensitivity import Sensitivity
from workbench.support.errors import BadInput, Cancelled, Unsupported
from workbench.support.files import PathLike
from workbench.support.wording import counted, listed, percent

if TYPE_CHECKING:
    import onnx
    import pandas as pd

    from workbench.precision.lab import PrecisionLab

# An engine adds in another order and rounds at other places than the emulation does.
_MARGIN = 0.95
_SUSPECT_ROUNDINGS = 16
_MOST_KEPT_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    precision: str
    budget: float
    plan: Plan
    error: float
    """Emulated on the CPU: the worst output's relative L2 error, or how much of the metric is lost."""
    share: float
    """The part of the model's work that is in `precision`, from 0 to 1."""
    interrupted: bool
    notes: tuple[str, ...]
    _reasons: Mapping[str, str]
    _lab: PrecisionLab

    @property
    def met(self) -> bool:
        """If not, this is the nearest plan that was found."""
        return self.error <= self.budget

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The nodes that are not lowered, and why."""
        import pandas as pd

        rows = [(node, self._lab._subject.ops[node], reason) for node, reason in self._reasons.items()]
        return pd.DataFrame(rows, columns=["node", "op", "reason"])

    @cached_property
    def model(self) -> onnx.ModelProto:
        return to_proto(self._lab._lowered(self.plan).model)

    def save(self, path: PathLike) -> None:
        """Write the ONNX file, for trtexec to build with --stronglyTyped."""
        self._lab.export(self.plan, path)

    def __repr__(self) -> str:
        verdict = f"within the budget of {self.budget:g}" if self.met else f"the nearest found to {self.budget:g}"
        samples = counted(sum(batch.size for batch in self._lab._judge.batches), "sample")
        kept = counted(len(self._reasons), "node")
        lines = ["The search was interrupted, and this is its best plan."] * self.interrupted
        lines += ["The budget was NOT met."] * (not self.met)
        lines.append(
            f"{percent(self.share)} of the work is in {self.precision.upper()}, with {kept} kept. "
            f"Emulated on the CPU on {samples}, the {self._lab._measure} is {self.error:.3g}, {verdict}."
        )
        lines += [f"  '{node}': {reason}" for node, reason in list(self._reasons.items())[:_MOST_KEPT_SHOWN]]
        if (rest := len(self._reasons) - _MOST_KEPT_SHOWN) > 0:
            lines.append(f"  and {rest:,} more")
        return "\n".join((*lines, *self.notes))


class Family:
    """The plans that lower all that they can to one precision, but for some nodes that stay as in `base`."""

    def __init__(self, lab: PrecisionLab, precision: str, base: Plan) -> None:
        if precision == "fp32":
            raise BadInput("FP32 is what the model has already.", hint="Use fp16, bf16, int8, fp8 or int4.")
        self.precision, self._lab, self._base = precision, lab, base
        subject = lab._subject
        before = subject.precisions(lab._emulator.settings(base))
        free = [n for n, now in before.items() if len(preferences(base, n, subject.ops[n])) == 1 and now in FLOATS]
        able = subject.precisions(lab._emulator.settings(Plan(precision)))
        self.nodes = [node for node in free if able[node] == precision]
        if not self.nodes:
            kind = "FP32 node" if precision in FLOATS else "FP32 convolution or product with weights"
            raise Unsupported(f"The model has no {kind} that can be given {precision.upper()}.")

    def companions(self, kept: Collection[str]) -> dict[str, str]:
        """The nodes that must stay in FP32 too if an engine is to honour `kept`, each with the product before it."""
        lone = self._lab._subject.lone_products(self._lab._emulator.settings(self._keeping(kept)))
        return {reader: product for product, readers in lone.items() for reader in readers}

    def plan(self, kept: Collection[str]) -> Plan:
        return self._keeping({*kept, *self.companions(kept)})

    def _keeping(self, kept: Collection[str]) -> Plan:
        base = self._base
        if base.default == "fp32":
            high = {node: "fp32" for node in self.nodes if node in kept}
            return replace(base, default=self.precision, nodes={**base.nodes, **high})
        return replace(base, nodes={**base.nodes, **{node: self.precision for node in self.nodes if node not in kept}})

    def score(self, kept: Collection[str]) -> Score:
        return self._lab._score(self.plan(kept), self.precision)


def tune(lab: PrecisionLab, family: Family, budget: float, executor: Executor | None) -> Tuning:
    if not 0 <= budget < math.inf:
        raise BadInput(f"The budget must be zero or more, but is {budget}.")
    precision, causes = family.precision, dict[str, str]()
    search = Search(family.nodes, family.score, budget if lab._metric else budget * _MARGIN)

    def suspects() -> list[str]:
        causes.update(_range_faults(lab, family) if precision in FLOATS else {})
        return list(causes)

    def sensitivity() -> Sensitivity:
        measured = lab.sensitivity(precision, executor=executor)
        for node, error in measured.errors.items():
            causes.setdefault(node, f"In {precision.upper()} it alone gives an output error of {error:.3g}.")
        return measured

    try:
        search.run(suspects, sensitivity)
        error, interrupted = lab._error_as_exported(family.plan(search.best)), False
    except (Cancelled, KeyboardInterrupt):
        if not search.tried:
            raise
        error, interrupted = search.tried[search.best].error, True
    kept, plan = search.best, family.plan(search.best)
    reasons = {node: _reason(causes[node], search.without.get(node)) for node in kept}
    for node, product in family.companions(kept).items():
        reasons[node] = f"It follows '{product}', which TensorRT would lower if that stood alone between two casts."
    reasons = {node: reasons[node] for node in family.nodes if node in reasons}
    notes = (*lab.notes(plan), *_remaining_risks(lab, plan))
    return Tuning(precision, budget, plan, error, search.tried[kept].share, interrupted, notes, reasons, lab)


def applied(lab: PrecisionLab, plan: Plan, budget: float) -> Tuning:
    """A plan that is given, scored as the result of a search is."""
    precisions = lab.precisions(plan)
    lowest = max(precisions.values(), key=PRECISIONS.index, default="fp32")
    kept = {node: "The plan says so." for node, each in precisions.items() if each != lowest and node in plan.nodes}
    notes, share = (*lab.notes(plan), *_remaining_risks(lab, plan)), lab._score(plan, lowest).share
    return Tuning(lowest, budget, plan, lab._error_as_exported(plan), share, False, notes, kept, lab)


def _range_faults(lab: PrecisionLab, family: Family) -> dict[str, str]:
    """The nodes whose trouble is more than rounding, each with its cause. The likeliest culprits come first."""
    found = lab._compare_where_worst(family.plan(()))
    rounding = _SUSPECT_ROUNDINGS * float(ml_dtypes.finfo(FORMATS[family.precision].dtype).eps)
    lossy = {
        row.node: f"In {family.precision.upper()} it has an error of {own:.3g} even from right inputs."
        for row in found.rows
        if (own := getattr(row, "own_error", 0)) > rounding
    }
    free = set(family.nodes)
    return {node: text for node, text in {**lossy, **found._faults, **dict(found._misfits)}.items() if node in free}


def _reason(cause: str, without: float | None) -> str:
    if without is None:
        return cause
    outcome = "NaN or infinity" if without == math.inf else f"an error of {without:.3g}"
    return f"{cause} Lowering it too gives {outcome}."


def _remaining_risks(lab: PrecisionLab, plan: Plan) -> list[str]:
    nodes = misfits(lab._emulator, lab._emulator.settings(plan))
    text = (
        f"Constants of {listed(nodes, most=2)} don't fit their type. That did no harm on this data, but may on other."
    )
    return [text] * bool(nodes)
