"""The clicks of the precision view, which holds one plan and edits it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.precision.plan import Plan, plan_bytes
from workbench.support.errors import BadInput
from workbench.support.files import write_atomically
from workbench.support.wording import percent
from workbench.ui import disk
from workbench.ui.dispatch import fetched, job
from workbench.ui.graph_data import Json
from workbench.ui.result_data import accuracy_data, figure_data, finding, overlay, table_data
from workbench.ui.session import Session
from workbench.ui.settings import call_code

if TYPE_CHECKING:
    from workbench.precision.lab import PrecisionLab
    from workbench.precision.tuning import Tuning

_MOST_REASONS_SHOWN = 3


@dataclass
class Desk:
    lab: PrecisionLab
    data: str
    precision: str = ""
    plan: Plan = field(default_factory=Plan)
    figures: list[Json] = field(default_factory=list)
    """They depend on the precision and the data, but not on the plan."""
    sensitivities: dict[str, float] = field(default_factory=dict)
    plans: tuple[Plan, ...] = ()
    """One for each point of the curve."""


@job("precision")
def tune(session: Session, precision: str, budget: str, data: str) -> None:
    try:
        limit = float(budget)
    except ValueError:
        raise BadInput(f"The budget must be a number such as 0.01, not '{budget}'.") from None
    desk = _cleared_desk(session, precision, data)
    session.record(f"plan = {call_code('lab.tune', precision, budget=limit)}.plan")
    tuning = desk.lab.tune(precision, budget=limit)
    _adopt(session, tuning.plan, tuning)
    if not tuning.interrupted:
        _study(session)


@job("precision")
def lower_all(session: Session, precision: str, data: str) -> None:
    _cleared_desk(session, precision, data)
    session.record(f"plan = {call_code('wb.Plan', precision)}")
    _adopt(session, Plan(precision))
    _study(session)


@job("precision")
def set_precision(session: Session, node: str, precision: str) -> None:
    session.record(f"plan = {call_code('plan.with_node', node, precision)}")
    _adopt(session, _desk(session).plan.with_node(node, precision))


@job("precision")
def choose_plan(session: Session, point: int) -> None:
    desk = _desk(session)
    session.record(f"plan = {call_code('lab.curve', desk.precision)}.plans[{point}]")
    _adopt(session, desk.plans[point])


@job("precision")
def save_tuned(session: Session, path: str) -> None:
    desk = _desk(session)
    desk.lab.export(desk.plan, disk.unused(path))
    session.record(f"lab.export(plan, {path!r})")
    session.publish(message=f"Wrote {path}.")


@job("precision")
def save_plan(session: Session, path: str) -> None:
    write_atomically(disk.unused(path), plan_bytes(_desk(session).plan))
    session.record(call_code("plan.save", path))
    session.publish(message=f"Wrote {path}.")


@job("accuracy")
def compare_plan(session: Session) -> None:
    desk = _desk(session)
    session.publish(accuracy=None)
    session.record("lab.compare(plan)")
    session.publish(accuracy=accuracy_data(desk.lab.compare(desk.plan)) | {"of": "plan"})


@fetched
def histograms(session: Session, node: str) -> Any:
    """In the precision that was last compared, or else the plan's, or else FP16."""
    compared = (session.state["accuracy"] or {}).get("of")
    if "desk" in session.kept and compared in (None, "", "plan"):
        label, found = "the plan's precision", _desk(session).lab.histograms(node, _desk(session).plan)
    else:
        label = compared or "fp16"
        found = session.bench.precision_lab().histograms(node, label)
    return figure_data(f"Emulated on the CPU in {label}. Zeros are not drawn.", found.plot())


def _desk(session: Session) -> Desk:
    if "desk" not in session.kept:
        raise BadInput("There is no precision plan yet.", hint="Make one in the Precision view.")
    return session.kept["desk"]


def _cleared_desk(session: Session, precision: str, data: str) -> Desk:
    """The lab, with its calibration, lasts for as long as the data does."""
    old, sources = session.kept.pop("desk", None), [data.strip()] if data.strip() else []
    _withdraw(session, precision=None)
    if old is None or old.data != data:
        session.record(f"lab = {call_code('bench.precision_lab', *sources)}")
    lab = old.lab if old and old.data == data else session.bench.precision_lab(*sources)
    session.kept["desk"] = desk = Desk(lab, data, precision)
    return desk


def _withdraw(session: Session, **topics: Any) -> None:
    """A comparison of the plan goes with the plan."""
    is_of_plan = (session.state["accuracy"] or {}).get("of") == "plan"
    session.publish(**topics, **({"accuracy": None} if is_of_plan else {}))


def _adopt(session: Session, plan: Plan, tuning: Tuning | None = None) -> None:
    desk = _desk(session)
    reasons = dict(zip(tuning.kept.node, tuning.kept.reason, strict=True)) if tuning else {}
    if tuning:
        lines = [line for line in repr(tuning).splitlines() if not line.startswith(" ") and line not in tuning.notes]
        findings = [finding(" ".join(lines), reasons, "good" if tuning.met else "blocked")]
        findings += [finding(f"Kept '{node}': {reasons[node]}", [node]) for node in [*reasons][:_MOST_REASONS_SHOWN]]
    else:
        score = desk.lab.evaluate(plan)
        error = f"Emulated on the CPU, the relative L2 error is {score.error:.3g}."
        findings = [finding(f"{percent(score.share)} of the work is in low precision. {error}", tone="plain")]
    notes = tuning.notes if tuning else desk.lab.notes(plan)
    findings += [finding(note, tone="fixable" if note.startswith("WARNING") else None) for note in notes]
    precisions, desk.plan = desk.lab.precisions(plan), plan
    ops = {node.name: node.op_type for node in session.bench._model.ir.graph}
    rows = [(node, ops[node], precision, reasons.get(node, "")) for node, precision in precisions.items()]
    table = table_data(pd.DataFrame(rows, columns=["node", "op", "precision", "kept because"]))
    result = {"findings": findings, "table": table, "facts": [["kept because", "kept because"]]}
    _withdraw(session, precision=_with_studies(result | {"overlays": [overlay("precision", precisions)]}, desk))


def _study(session: Session) -> None:
    """The plots take longer than the plan, so each is shown when it is ready."""
    desk = _desk(session)
    sensitivity = desk.lab.sensitivity(desk.precision)
    desk.sensitivities, desk.figures = dict(sensitivity.errors), [figure_data("Sensitivity", sensitivity.plot())]
    session.publish(precision=_with_studies(session.state["precision"], desk))
    curve = desk.lab.curve(desk.precision)
    desk.plans, desk.figures = curve.plans, [*desk.figures, figure_data("Curve", curve.plot(), action="choose_plan")]
    session.publish(precision=_with_studies(session.state["precision"], desk))


def _with_studies(result: Json, desk: Desk) -> Json:
    sensitivity = [overlay("sensitivity", desk.sensitivities, "output error")] * bool(desk.sensitivities)
    return result | {"figures": desk.figures, "overlays": [result["overlays"][0], *sensitivity]}
