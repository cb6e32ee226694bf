"""The clicks that edit a model's ends. The edited model takes the place of the open one."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from workbench.app import disk
from workbench.app.code import call_code
from workbench.app.graph_data import Json
from workbench.app.registry import job
from workbench.app.session import Session
from workbench.app.settings import whole_number
from workbench.compile.setup import Setup
from workbench.editing.edited import files_for, save
from workbench.editing.edits import edited, without_last_edit
from workbench.editing.tensors import ModelTensors
from workbench.support.errors import BadInput


@job("open")
def edit_ends(session: Session, method: str, fields: Json) -> str:
    """Make an edit. A field is the text of a box, which is left out if it is empty, or else a value as it stands."""
    options = {}
    for name, value in fields.items():
        if not isinstance(value, str):
            options[name] = value
        elif value.strip():
            options[name] = _read(session.setup, name, value.strip())
    _open(session, edited(session.setup, method, **options))
    return "The model is edited. The Ends tab says what was done, and takes it back."


@job("open")
def undo_edit(session: Session) -> None:
    _open(session, without_last_edit(session.setup))


@job("open")
def save_edited(session: Session, path: str) -> str:
    disk.unused(path)
    disk.unused(str(files_for(path)[1]))
    return session.wrote(save(session.setup.loaded, path), call_code("bench.save", path))


def _open(session: Session, setup: Setup) -> None:
    session.current.open(setup)  # So that the choices which stay are those of the nodes that do.
    session.open(setup.loaded, session.topics["model"]["settings"], keeps_choices=True)


def _read(setup: Setup, name: str, text: str) -> Any:
    if name in ("inputs", "outputs", "before"):
        tensors = ModelTensors(setup)
        if text in tensors.by_name or text in tensors.nodes:  # A name may have a comma itself.
            return text
        return [each.strip() for each in text.split(",") if each.strip()]
    return _READERS[name](name.replace("_", " "), text) if name in _READERS else text


def _numbers(what: str, text: str) -> float | list[float]:
    try:
        numbers = [float(each) for each in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError:
        raise BadInput(f"Can't read '{text}' as numbers, for the {what}.") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _class_number(what: str, text: str) -> int:
    return -1 if text == "-1" else whole_number(what, text)


def _yes_or_no(_: str, text: str) -> bool | str:
    return {"yes": True, "no": False}.get(text, text)


_READERS: dict[str, Callable[[str, str], Any]] = {
    **dict.fromkeys(("divide", "mean", "std", "score_threshold", "iou_threshold"), _numbers),
    **dict.fromkeys(("objectness", "plugin", "across_classes"), _yes_or_no),
    "max_boxes": whole_number,
    "background": _class_number,
}
