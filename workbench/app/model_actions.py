"""The clicks that choose a model and its files."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from workbench.app import disk
from workbench.app.graph_data import Json
from workbench.app.registry import ACTIONS, answer
from workbench.app.session import Session
from workbench.app.settings import is_same_model, profile_texts, read_what_fits, whole_number
from workbench.compile.loaded import Loaded
from workbench.data.decoding import decoder_profiles, require_decoder
from workbench.samples import sample_folder


@answer
def browse(session: Session, path: str, kind: str) -> Json:
    return disk.listing(path, kind)


@answer
def begin_upload(session: Session) -> Json:
    return {"token": session.uploads.begin()}


@answer
def upload(session: Session, token: str, name: str, piece: bytes = b"") -> None:
    session.uploads.add(token, name, piece)


@answer
def end_upload(session: Session, token: str, kind: str, current: str = "") -> Json:
    return session.uploads.end(token, kind, current)


@answer
def open_model(session: Session, **settings: Any) -> Future[str | None]:
    """Load a model into the notebook's own workbench. The open model's work goes on until the new one is read."""

    def read() -> str | None:
        current = session.setup.loaded
        loaded, taken, message = read_what_fits(current, session.topics["model"]["settings"], settings)
        is_same = is_same_model(current, settings)
        session.jobs.cancel(everything=False)
        session.start("open", lambda: _open(session, loaded, taken, is_same=is_same))
        return message

    return session.start_beside("open", read)


def _open(session: Session, loaded: Loaded, settings: Json, *, is_same: bool) -> None:
    had_releases = is_same and session.topics["releases"] is not None
    session.open(loaded, settings, keeps_choices=is_same)
    if had_releases:  # One goes through that table to choose a target.
        session.catch_up()
        ACTIONS["compatibility"](session)


@answer
def open_sample(session: Session, name: str) -> Future[str | None]:
    folder = sample_folder(name)
    files = {"model": str(folder / "model.onnx"), "inputs": str(folder / "inputs.npz")}
    return open_model(session, **files, profiles=[{}], state=None, target=str(session.setup.loaded.target))


@answer
def propose_profiles(session: Session, batch: str, length: str) -> list[dict[str, str]]:
    loaded = session.setup.loaded
    sizes = (whole_number("batch", batch), whole_number("longest length", length))
    decoder = require_decoder(loaded.model.ir.graph, loaded.feedback)
    return profile_texts(loaded, decoder_profiles(decoder, loaded.inputs.arrays, *sizes))
