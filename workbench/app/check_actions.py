"""The clicks that check a converted model: its accuracy, its timing and its engine."""

from __future__ import annotations

from dataclasses import replace

from workbench.app import disk
from workbench.app.code import Code, call_code
from workbench.app.device_actions import device_named
from workbench.app.engine_data import engine_data
from workbench.app.findings import finding
from workbench.app.graph_data import Json
from workbench.app.plan_editing import current_plan, judged_plan
from workbench.app.registry import job, shows
from workbench.app.result_data import accuracy_data, drift_data, timing_data
from workbench.app.session import Session
from workbench.app.settings import whole_number
from workbench.app.tokens import prompt_ids, tokenizer_at, tokens_data
from workbench.check.engines import engine_paths, engines_in
from workbench.compile.formats import FLOATS
from workbench.support.calls import JobCall
from workbench.support.errors import BadInput
from workbench.support.notes import Note


def _how(session: Session, precision: str, device: str = "cpu") -> Json:
    chosen = judged_plan(session).tuning.plan if precision == "plan" else precision
    return {"precision": chosen, "device": None if device == "cpu" else device_named(device)}


def _labelled(session: Session, call: JobCall, result: Json) -> Json:
    """Return the result with its precision as `of`. What is "of" the plan is withdrawn when the plan changes."""
    given = call.options.get("precision")
    if isinstance(given, str):
        return result | {"of": given}
    if not session.is_of_plan(given):
        return result | {"of": "a plan" if given else ""}
    findings = list(result["findings"])
    version = current_plan(session)
    has_data = any(version.terms.options.get(name) is not None for name in ("data", "calibration"))
    if given is version.plan and has_data and not set(version.precisions.values()) <= set(FLOATS):
        text = "Here the plan's scales are calibrated on the loaded inputs, and not on its data."
        findings.append(finding(text, tone="fixable"))
    return result | {"of": "plan", "follows_plan": True, "findings": findings}


@job("accuracy")
def compare(session: Session, precision: str = "", device: str = "cpu") -> None:
    how = _how(session, precision, device)
    if precision == "plan":  # As a tuning, it passes or fails by its own data and budget.
        tuning = judged_plan(session).tuning
        how |= {"tolerance": _tolerance_of(session)} if device == "gpu" else {"precision": tuning}
    session.call("compare", **how)


def _tolerance_of(session: Session) -> float | None:
    """Return the plan's budget where a job can't take a tuning, unless that is a budget of some metric."""
    terms = current_plan(session).terms
    return None if terms.options.get("metric") else terms.budget


@shows("accuracy", "bench.compare")
def show_comparison(session: Session, call: JobCall) -> None:
    session.publish(accuracy=_labelled(session, call, accuracy_data(call.result, call.options.get("precision"))))


@job("accuracy")
def compare_steps(session: Session, steps: str, precision: str = "", device: str = "cpu") -> None:
    count = whole_number("number of steps", steps)
    tolerance = _tolerance_of(session) if precision == "plan" else None
    session.call("compare_steps", count, tolerance=tolerance, **_how(session, precision, device))


@shows("accuracy", "bench.compare_steps")
def show_drift(session: Session, call: JobCall) -> None:
    session.publish(accuracy=_labelled(session, call, drift_data(call.result)))


@job("accuracy")
def generate(
    session: Session, tokens: str, count: str, tokenizer: str = "", precision: str = "", device: str = "cpu"
) -> None:
    how = _how(session, precision, device)
    session.kept["tokenizer"] = tokenizer_at(tokenizer)
    prompt = prompt_ids(tokens, session.kept["tokenizer"])
    session.call("generate", [prompt], whole_number("count of tokens", count), **how)


@shows("accuracy", "bench.generate")
def show_tokens(session: Session, call: JobCall) -> None:
    tokens = tokens_data(call.result, call.options.get("precision"), session.kept.get("tokenizer"))
    session.publish(generated=_labelled(session, call, tokens))


@job("timing")
def profile(session: Session, device: str = "cpu", precision: str = "") -> None:
    session.call("profile", **_how(session, precision, device))


@job("timing")
def estimate(session: Session, gpu: str, precision: str = "") -> None:
    if not gpu.strip():
        raise BadInput("No GPU is named.", hint="Type one, such as A100 or Orin Nano.")
    session.call("estimate", gpu.strip(), **_how(session, precision))


@job("timing")
def open_profile(session: Session, path: str, layers: str = "") -> None:
    from workbench.timing.cpu import profile_of_file
    from workbench.timing.trtexec import NamesNoNode, read_trtexec

    if not path.strip():
        raise BadInput("No file is chosen.", hint="trtexec writes one with --exportProfile.")
    files = tuple(filter(None, (path.strip(), layers.strip())))
    try:
        timed = profile_of_file(session.setup.loaded, *files)
        session.record(call_code("wb.read_profile", *files, bench=Code("bench")))
    except NamesNoNode as error:
        alone = read_trtexec(files[0], layers.strip() or None)
        text = f"{error.diagnostic.cause} So its times stand by themselves. {error.diagnostic.hint}"
        timed = replace(alone, notes=(Note.warning("names-no-node", text), *alone.notes))
        session.record(call_code("wb.read_profile", *files))
    show_profile(session, JobCall("wb.read_profile", files, {}, timed))


@shows("timing", "bench.profile", "bench.estimate", "wb.read_profile")
def show_profile(session: Session, call: JobCall) -> None:
    session.publish(timing=_labelled(session, call, timing_data(call.result)))


@job("engine")
def build(session: Session, beside: str = "") -> None:
    other = {"parser": True} if beside == "nvidia" else _how(session, beside)
    session.call("build")
    if beside:
        session.call("engine_plan", **other)


@shows("engine", "bench.build")
def show_engine(session: Session, call: JobCall) -> None:
    engines = [engine for engine in engines_in(call.result) if engine]
    plan = session.bench.engine_plan() if all(engine.plan for engine in engines) else None
    session.kept["engine"] = call.result, plan
    session.kept.pop("engine_plan", None)
    session.publish(engine=engine_data(session.setup.choices, call.result, plan))


@shows("engine", "bench.engine_plan")
def show_plan(session: Session, call: JobCall) -> None:
    """Show an engine's plan, beside that of the engine which was built, if one was."""
    built, own = session.kept.get("engine", (None, None))
    session.kept["engine_plan"] = call
    if own is None:
        shown = engine_data(session.setup.choices, None, call.result)
    else:
        shown = engine_data(session.setup.choices, built, own, call.result if any(call.options.values()) else None)
    session.publish(engine=shown | {"follows_plan": session.is_of_plan(call.options.get("precision"))})


@job("engine")
def choose_and_build(session: Session, rule: str, wanted: bool) -> None:
    """Apply or undo a rewrite that a finding offers, and show again what was on show."""
    was_built = "engine" in session.kept
    planned = session.kept.get("engine_plan")
    was_of_plan = (session.topics["engine"] or {}).get("follows_plan")
    choose = session.bench.apply if wanted else session.bench.undo
    choose(rule)
    session.catch_up()
    if was_built:
        session.call("build")
    if planned:
        own = {"precision": judged_plan(session).tuning.plan} if was_of_plan else {}
        session.call("engine_plan", **{**planned.options, **own})


@job("engine")
def save_engine(session: Session, path: str, force: bool | None = None) -> str:
    built = session.bench.build()  # Only a build tells whether each branch needs an engine of its own.
    paths = engine_paths(engines_in(built), disk.named(path))
    for each in paths:
        disk.unused(str(each))
    session.bench.build(path, force=bool(force))
    return session.wrote(paths, call_code("bench.build", path, force=force))
