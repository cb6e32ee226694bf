"""What a view asks for by itself, and the clicks of the verdict. Importing this registers every action."""

from __future__ import annotations

from plotly.offline import get_plotlyjs

from workbench.app import (
    check_actions,  # noqa: F401
    device_actions,  # noqa: F401
    disk,
    edit_actions,  # noqa: F401
    explain_actions,  # noqa: F401
    model_actions,  # noqa: F401
    precision_actions,  # noqa: F401
    ship_actions,  # noqa: F401
)
from workbench.app.code import call_code, code_of
from workbench.app.graph_data import Json
from workbench.app.registry import answer, fetched, job, shows
from workbench.app.result_data import releases_data, repair_data
from workbench.app.session import Session
from workbench.support.calls import JobCall


@answer
def state(session: Session) -> Json:
    return session.topics


@answer
def node(session: Session, key: str) -> Json:
    detail = session.detail(key)
    plan = session.plans.current
    return detail | {"precisions": plan.choices.get(key, ())} if plan else detail


@fetched
def nvidia_layers(session: Session, node: str) -> list[str]:
    return session.call("lowerings", node).nvidia.outline


@answer
def plotly(session: Session) -> str:
    return get_plotlyjs()


@answer
def share(
    session: Session, client: str, selection: list[str], position: int | None = None, inside: str | None = None
) -> Json:
    """Share a view's selection and place, and return those that now hold: a cell may have moved the stepper since."""
    if position is None:
        session.publish(client, selection=selection)
    else:
        session.current.stepper.place(position, inside)
        session.publish(client, selection=selection, position=position, inside=inside)
        session.record_place()
    return {topic: session.topics[topic] for topic in ("selection", "position", "inside")}


@answer
def cancel(session: Session) -> None:
    session.jobs.cancel()


@answer
def check(session: Session) -> None:
    session.start_check()


@job("releases")
def compatibility(session: Session) -> None:
    session.call("compatibility")


@shows("releases", "bench.compatibility")
def show_releases(session: Session, call: JobCall) -> None:
    session.publish(releases=releases_data(call.result, session.setup.loaded.target))


@job("repair")
def apply(session: Session, rule: str, node: str | None = None) -> None:
    session.bench.apply(rule, node)


@job("repair")
def undo(session: Session, rule: str) -> None:
    session.bench.undo(rule)


@job("repair")
def repair(session: Session, force: bool | None = None) -> None:
    session.call("repair", force=force)


@shows("repair", "bench.repair")
def show_repair(session: Session, call: JobCall) -> None:
    session.kept["repair"] = call
    session.publish(repair=repair_data(call.result))


@job("repair")
def save_repair(session: Session, path: str, force: bool | None = None) -> str:
    if "repair" not in session.kept:
        repair(session, force)
    call = session.kept["repair"]
    written = call.result.save(disk.unused(path, len(call.result.on_host)))
    return session.wrote(written, f"{code_of(call)}{call_code('.save', path)}")
