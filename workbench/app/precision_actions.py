"""The clicks of the precision view, which holds one plan and edits it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from workbench.app import disk
from workbench.app.code import call_code, code_of, plan_code
from workbench.app.graph_data import Json
from workbench.app.plan_data import Study
from workbench.app.plan_editing import adopt, current_plan, judged_plan, judging_code, move, version_of
from workbench.app.plan_history import JudgedPlan, PlanTerms, PlanVersion
from workbench.app.registry import fetched, job, shows
from workbench.app.result_data import accuracy_data, figure_data
from workbench.app.session import Session
from workbench.check.tolerances import require_tolerance
from workbench.compile.plan import Plan, is_fastest, precisions_named, with_cache
from workbench.data.batches.feeding import image_input_of
from workbench.data.datasets.dataset import dataset, fitted_to
from workbench.precision.lab import PrecisionLab
from workbench.precision.plan_notes import FP16_ON_A_CPU
from workbench.support.calls import Calls, JobCall
from workbench.support.errors import BadInput
from workbench.timing.trtexec_prediction import gpu_named


@job("precision")
def tune(session: Session, precision: str, low_cache: bool = False, device: str = "", **form: str) -> str | None:
    terms = _terms(precision, **form)
    judge = device.strip() or None
    if judge:
        session.bench.connect(judge)
        session.catch_up()
    lab = session.bench.precision_lab(**terms.options)
    base = with_cache(None, precision) if low_cache else None
    gpu = terms.gpu or None
    tuning = lab.tune(precision, budget=terms.budget, gpu=gpu, base=base, device=judge)
    version = version_of(terms, JudgedPlan(lab, tuning, is_by_device=bool(judge)))
    if tuning.interrupted:  # Pasted, the search would go on to another plan.
        adopt(session, version)
        way_back = " Undo brings back the plan before it." if session.plans.at(-1) else ""
        return f"Cancelled. This is the search's best plan so far.{way_back}"
    options = {"budget": terms.budget, "gpu": gpu, "base": base and plan_code(base), "device": judge}
    adopt(session, version, call_code("lab.tune", precision, **options))
    study(session)
    return None


@job("precision")
def lower_all(session: Session, precision: str, low_cache: bool = False, **form: str) -> None:
    if is_fastest(precision):  # With no search, the plan to start from is that which the fastest is held against.
        precision = "fp16"
    plan = Plan(precisions_named(precision)[0], cache=with_cache(None, precision).cache if low_cache else "fp32")
    adopt(session, PlanVersion(_terms(precision, **form), plan, "All is lowered, with no search."))
    study(session)


@job("precision")
def open_plan(session: Session, path: str, **form: str) -> None:
    if not path.strip():
        raise BadInput("No file is chosen.", hint="Choose one that “Save plan” wrote.")
    plan = Plan.load(path.strip())
    named = {plan.default, *plan.ops.values(), *plan.scopes.values(), *plan.nodes.values()} - {"fp32"}
    terms = _terms(",".join(sorted(named)), **form)
    code = judging_code(terms, call_code("wb.Plan.load", path.strip()))
    adopt(session, PlanVersion(terms, plan, "The plan is from a file."), code)


@job("precision")
def study(session: Session) -> None:
    """Plot the sensitivity and the curve. They take longer than the plan, so each is shown when it is ready."""
    terms = current_plan(session).terms
    priced = {"gpu": terms.gpu} if terms.gpu else {}
    if is_fastest(terms.precision):
        _study(session, "curve", terms.precision, priced)
        _study(session, "sensitivity", session.kept["curve"].result.precision, {})
    else:
        _study(session, "sensitivity", precisions_named(terms.precision)[0], {})
        _study(session, "curve", terms.precision, priced)


def _study(session: Session, kind: str, precision: str, options: Json) -> None:
    result = getattr(judged_plan(session).lab, kind)(precision, **options)
    code = call_code(f"lab.{kind}", precision, **options)
    session.kept[kind] = Study(current_plan(session).terms.options, result, code)
    session.record(code)
    session.show_plan()


@job("precision")
def set_precision(session: Session, node: str, precision: str) -> str | None:
    version = current_plan(session)
    if version.precisions.get(node) == precision:
        return f"It is in {precision} already."
    plan = version.plan.with_node(node, precision)
    edited = replace(version, plan=plan, origin=f"'{node}' is set to {precision} by hand.", judged=None)
    adopt(session, edited, judging_code(version.terms, call_code("tuning.plan.with_node", node, precision)))
    return None


@job("precision")
def choose_plan(session: Session, point: int) -> None:
    if curve := session.studies.get("curve"):
        version = current_plan(session)
        chosen = replace(version, plan=curve.result.plans[point], origin="The plan is a point of the curve.")
        code = judging_code(version.terms, f"{curve.code}.plans[{point}]")
        adopt(session, replace(chosen, judged=None), code)


@job("precision")
def undo_plan(session: Session) -> None:
    move(session, -1)


@job("precision")
def redo_plan(session: Session) -> None:
    move(session, 1)


@job("precision")
def judge_plan(session: Session) -> None:
    judged_plan(session)


@job("precision")
def save_tuned(session: Session, path: str, force: bool | None = None) -> str:
    disk.unused(path, len(session.setup.program.stages))
    tuning = judged_plan(session).tuning
    message = session.wrote(tuning.save(path, force=bool(force)), call_code("tuning.save", path, force=force))
    return f"{message} {FP16_ON_A_CPU}" if FP16_ON_A_CPU in tuning.notes else message


@job("precision")
def save_plan(session: Session, path: str) -> str:
    version = current_plan(session)
    version.plan.save(disk.unused(path))
    plan = "tuning.plan" if version.judged else plan_code(version.plan)
    return session.wrote([path], call_code(f"{plan}.save", path))


@fetched
def histograms(session: Session, node: str) -> Any:
    """Plot a node's values in the precision that was last compared, or else the plan's, or else FP16."""
    compared = (session.topics["accuracy"] or {}).get("of")
    if session.plans.current and compared in (None, "", "plan", "a plan"):
        label = "the plan's precision"
        judged = judged_plan(session)
        found = judged.lab.histograms(node, judged.tuning.plan)
    else:
        label = compared if compared and compared != "a plan" else "fp16"
        found = session.bench.precision_lab().histograms(node, label)
    return figure_data(f"Emulated on the CPU in {label}. Zeros are not drawn.", found.plot())


@fetched
def samples(session: Session, data: str, prepare: str) -> Any:
    if not data.strip():
        raise BadInput("No data is chosen.", hint="Choose a folder of images or audio, or a text file.")
    loaded = session.setup.loaded
    shown = fitted_to(dataset(data.strip(), prepare.strip() or None), image_input_of(loaded.model, loaded.inputs))
    return figure_data(repr(shown), shown.plot())


@shows("precision", "lab.tune", "lab.judge")
def show_tuning(session: Session, call: JobCall) -> None:
    assert call.maker
    tuning = call.result
    asked = call.arguments[0] if call.arguments else call.options.get("precision")
    precision = str(asked) if is_fastest(asked) else tuning.precision.replace("fp32", "")
    terms = PlanTerms(call.maker.options, tuning.budget, precision, call.options.get("gpu") or "")
    lab = PrecisionLab(call.maker.result, session.current.lock, Calls())  # The app shows its own calls by itself.
    judged = JudgedPlan(lab, tuning, is_by_device=bool(call.options.get("device")))
    code = code_of(call)
    is_repeatable = not code.startswith("#") and not tuning.interrupted
    adopt(session, version_of(terms, judged), code if is_repeatable else "")


@shows("precision", "lab.sensitivity", "lab.curve")
def show_study(session: Session, call: JobCall) -> None:
    assert call.maker
    kind = call.function.removeprefix("lab.")
    session.kept[kind] = Study(call.maker.options, call.result, _in_full(call))
    session.record(_in_full(call))
    session.show_plan()


@shows("accuracy", "lab.compare")
def show_emulation(session: Session, call: JobCall) -> None:
    given = _first_argument(call)
    session.publish(accuracy=accuracy_data(call.result, given) | {"of": given if isinstance(given, str) else "a plan"})
    session.record(_in_full(call))


def _first_argument(call: JobCall) -> Any:
    return call.arguments[0] if call.arguments else call.options["plan"]


def _in_full(call: JobCall) -> str:
    """Return a lab's call as Python, with the call that made the lab, since the variable `lab` may be another."""
    assert call.maker
    own = code_of(call)
    line = code_of(call.maker) + own.removeprefix("# ").removeprefix("lab")
    return f"# {line}" if own.startswith("#") else line


def _budget(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BadInput(f"The budget must be a number such as 0.01, not '{text}'.") from None


def _terms(
    precision: str, budget: str, data: str, prepare: str = "", validation: str = "", metric: str = "", gpu: str = ""
) -> PlanTerms:
    """Return the terms that the form gives. What is wrong with it is refused here, before the slow work."""
    limit = _budget(budget)
    require_tolerance(limit, "budget")
    if gpu.strip():
        gpu_named(gpu.strip())
    options, spellings = data_options(prepare, data=data, validation=validation)
    return PlanTerms(options | {"metric": metric or None}, limit, precision, gpu.strip(), spellings)


def data_options(prepare: str, **paths: str) -> tuple[Json, tuple[tuple[object, str], ...]]:
    """Return a lab's options for the `paths` that are chosen, and the code of each data set among them."""
    chosen = {name: path.strip() for name, path in paths.items() if path.strip()}
    prepare = prepare.strip()
    if not prepare:
        return chosen, ()
    if not chosen:
        raise BadInput("Prepare says how to prepare the data, and none is chosen.")
    options = {name: dataset(path, prepare) for name, path in chosen.items()}
    return options, tuple((options[name], call_code("wb.dataset", path, prepare)) for name, path in chosen.items())
