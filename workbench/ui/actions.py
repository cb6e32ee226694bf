"""What a click does. Each action calls the workbench's public method, and records that call as Python."""

from __future__ import annotations

from typing import Any

from plotly.offline import get_plotlyjs

from workbench.repair.engines import EngineChain
from workbench.samples import sample_folder
from workbench.ui import disk, precision_actions  # noqa: F401
from workbench.ui.dispatch import answer, fetched, job
from workbench.ui.graph_data import Json
from workbench.ui.result_data import accuracy_data, chain_data, engine_data, repair_data, timing_data
from workbench.ui.session import Session
from workbench.ui.settings import call_code, loaded


def called(session: Session, method: str, *arguments: Any, **options: Any) -> Any:
    """Options that are None or empty keep their defaults."""
    given = {name: value for name, value in options.items() if value not in (None, "")}
    session.record(call_code(f"bench.{method}", *arguments, **given))
    return getattr(session.bench, method)(*arguments, **given)


@answer
def state(session: Session) -> Json:
    return session.state


@answer
def node(session: Session, key: str) -> Json:
    detail, desk = session.detail(key), session.kept.get("desk")
    return detail | {"precisions": desk.lab.choices(key)} if desk and key in desk.lab._subject.ops else detail


@fetched
def nvidia_layers(session: Session, node: str) -> list[str]:
    return called(session, "lowerings", node).nvidia.outline


@answer
def plotly(session: Session) -> str:
    return get_plotlyjs()


@answer
def share(session: Session, client: str, selection: list[str], position: int | None = None) -> None:
    if position is None:
        session.publish(client, selection=selection)
        return
    session.bench._position = position
    session.publish(client, selection=selection, position=position)
    session.record(call_code("bench.run_to", selection[0]) if position else "while bench.back(): pass")


@answer
def cancel(session: Session) -> None:
    session.jobs.cancel()


@answer
def browse(session: Session, path: str) -> Json:
    return disk.listing(path)


@answer
def begin_upload(session: Session) -> Json:
    return {"token": session.uploads.begin()}


@answer
def upload(session: Session, token: str, piece: bytes) -> None:
    session.uploads.add(token, piece)


@answer
def end_upload(session: Session, token: str, name: str) -> str:
    return session.uploads.end(token, name)


@answer
def open_model(session: Session, **settings: str) -> None:
    """The notebook's own variable follows the app, so that cells and clicks always mean one model."""

    def load() -> None:
        session.bench.__dict__ = vars(loaded(settings, session.bench))
        session.introduce(settings)

    session.jobs.cancel()
    session.start("open", load)


@answer
def open_sample(session: Session, name: str) -> None:
    folder = sample_folder(name)
    files = {"model": str(folder / "model.onnx"), "inputs": str(folder / "inputs.npz")}
    open_model(session, **files, target=str(session.bench._target))


@job("check")
def check(session: Session) -> None:
    session.check()


@job("repair")
def apply(session: Session, rule: str) -> None:
    called(session, "apply", rule)


@job("repair")
def undo(session: Session, rule: str) -> None:
    called(session, "undo", rule)


@job("repair")
def repair(session: Session) -> None:
    session.publish(repair=repair_data(called(session, "repair")))


@job("repair")
def save_repair(session: Session, path: str) -> None:
    written = session.bench.repair().save(disk.unused(path))
    session.record(call_code("bench.repair().save", path))
    session.publish(message=f"Wrote {', '.join(map(str, written))}.")


@job("accuracy")
def compare(session: Session, precision: str = "", device: str = "cpu") -> None:
    session.publish(accuracy=None)
    comparison = called(session, "compare", precision=precision, device=None if device == "cpu" else device)
    session.publish(accuracy=accuracy_data(comparison) | {"of": precision})


@job("timing")
def profile(session: Session, device: str = "cpu", gpu: str = "") -> None:
    session.publish(timing=None)
    if gpu.strip():
        timed = called(session, "estimate", gpu.strip())
    else:
        timed = called(session, "profile", device=None if device == "cpu" else device)
    session.publish(timing=timing_data(timed))


@job("engine")
def build(session: Session, beside: str = "") -> None:
    session.publish(engine=None)
    engine = called(session, "build")
    if isinstance(engine, EngineChain):
        session.publish(engine=chain_data(engine))
        return
    session.publish(engine=engine_data(engine))
    if engine.plan is None or not beside:
        return
    options: Json = {"parser": True} if beside == "nvidia" else {"precision": beside}
    session.record(f"bench.engine_plan().compare({call_code('bench.engine_plan', **options)})")
    comparison = session.bench.engine_plan().compare(session.bench.engine_plan(**options))
    session.publish(engine=engine_data(engine, comparison))


@job("engine")
def save_engine(session: Session, path: str) -> None:
    called(session, "build", disk.unused(path))
    session.publish(message=f"Wrote {path}.")


@job("report")
def save_report(session: Session, path: str) -> None:
    from workbench.ui.report import write_page

    write_page(session, disk.unused(path))
    session.record(call_code("bench.report", path))
    session.publish(message=f"Wrote {path}.")
