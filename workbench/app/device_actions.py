"""The clicks that take the model to a device with trtexec. Nothing is sent but by one of these, or by a form's."""

from __future__ import annotations

from workbench.app import disk
from workbench.app.code import call_code
from workbench.app.registry import job, shows
from workbench.app.session import Session
from workbench.devices.trtexec.address import FORMS
from workbench.support.calls import JobCall
from workbench.support.errors import BadInput


def device_named(text: str) -> str:
    if not text.strip():
        raise BadInput("No device is named.", hint=f"Type {FORMS}.")
    return text.strip()


@job("device")
def check_on_device(session: Session, device: str) -> str:
    verdict = session.call("verdict", device=device_named(device))
    return f"{verdict.headline} {verdict.checked}"


@shows("device", "bench.verdict")
def show_verdict(session: Session, call: JobCall) -> None:
    session.kept["verdict"] = call.result
    session.check()


@job("device")
def repair_on_device(session: Session, device: str, force: bool | None = None) -> str:
    session.call("repair", device=device_named(device), force=force)
    return check_on_device(session, device)


@job("device")
def reduce_on_device(session: Session, device: str, path: str) -> str:
    name = device_named(device)
    disk.unused(path)
    written = session.bench.reduce(device=name).save(path)
    session.catch_up()
    return session.wrote(written, f"{call_code('bench.reduce', device=name)}{call_code('.save', path)}")


@job("device")
def clear_device(session: Session, device: str) -> str:
    from workbench.devices.trtexec import opening

    name = device_named(device)
    size = opening.clear_device(name)
    session.record(call_code("wb.clear_device", name))
    return f"Removed {size / 1e6:,.1f} MB from {name}."
