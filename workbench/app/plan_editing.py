"""Having the checker judge the app's precision plan, and moving through its history."""

from __future__ import annotations

from dataclasses import replace

from workbench.app.code import Code, call_code, code_of, plan_code
from workbench.app.engine_data import engine_data
from workbench.app.plan_history import JudgedPlan, PlanHistory, PlanTerms, PlanVersion
from workbench.app.session import RESULTS, Session
from workbench.precision.lab import choices_by_node
from workbench.support.calls import JobCall
from workbench.support.errors import BadInput


def current_plan(session: Session) -> PlanVersion:
    version = session.plans.current
    if version is None:
        raise BadInput("There is no precision plan yet.", hint="Make one in the Precision view.")
    return version


def judged_plan(session: Session) -> JudgedPlan:
    """Return the checker's word on the current plan, and ask for it if the setup has changed since."""
    version = current_plan(session)
    if version.judged is None:
        version = _judged(session, version)
        _show(session, session.plans.moved(0, version))
    assert version.judged
    return version.judged


def version_of(terms: PlanTerms, judged: JudgedPlan, earlier: PlanVersion | None = None) -> PlanVersion:
    """Return the version of a judged plan. A node that is as it was in the `earlier` one keeps its reason."""
    tuning = judged.tuning
    precisions = judged.lab.precisions(tuning.plan)
    if earlier:
        same = {node for node, _ in precisions.items() & earlier.precisions.items()}
        kept = {node: why for node, why in earlier.reasons.items() if node in same}
        judged = replace(judged, tuning=replace(tuning, reasons={**tuning.reasons, **kept}))
    return PlanVersion(terms, tuning.plan, "", judged.tuning.reasons, precisions, choices_by_node(judged.lab), judged)


def adopt(session: Session, version: PlanVersion, code: str = "") -> None:
    """Make `version` the current plan, and have it judged if it is not. `code` makes its tuning in the python tab."""
    if version.judged is None:
        version = _judged(session, version)
    _show(session, session.plans.added(version), code)


def move(session: Session, steps: int) -> None:
    """Undo or redo changes of the plan. The move comes first, so that a plan which can't be judged bars no way."""
    version = session.plans.at(steps)
    if version is not None:
        _show(session, session.plans.moved(steps, version))
        judged_plan(session)


def judging_code(terms: PlanTerms, plan: str) -> str:
    """Return the call that judges a plan, itself given as code, under `terms`."""
    return call_code("lab.judge", Code(plan), budget=terms.budget, gpu=terms.gpu or None)


def _judged(session: Session, version: PlanVersion) -> PlanVersion:
    terms = version.terms
    lab = session.plans.lab_for(terms) or session.bench.precision_lab(**terms.options)
    tuning = lab.judge(version.plan, budget=terms.budget, gpu=terms.gpu or None)
    return replace(version_of(terms, JudgedPlan(lab, tuning), version), origin=version.origin)


def _record(session: Session, version: PlanVersion, code: str) -> None:
    terms = version.terms
    if session.kept.get("lab options") is not terms.options:
        session.kept["lab options"] = terms.options
        session.record(code_of(JobCall("bench.precision_lab", (), terms.options, None), "lab", terms.spellings))
    session.record(f"tuning = {code or judging_code(terms, plan_code(version.plan))}")


def _show(session: Session, history: PlanHistory, code: str = "") -> None:
    """Show the history's current plan, and withdraw the results of the former one."""
    session.plans = history
    version = current_plan(session)
    if version.judged:
        _record(session, version, code)
    stale = [topic for topic in RESULTS if (session.topics[topic] or {}).get("follows_plan")]
    session.publish(**dict.fromkeys(stale))
    if "engine" in stale:
        del session.kept["engine_plan"]
        if "engine" in session.kept:
            session.publish(engine=engine_data(session.setup.choices, *session.kept["engine"]))
    session.show_plan()
