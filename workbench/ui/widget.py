"""The app and its views as Jupyter widgets."""

from __future__ import annotations

import json
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from workbench.support.errors import BadInput
from workbench.ui import actions, assets  # noqa: F401
from workbench.ui.dispatch import ACTIONS
from workbench.ui.graph_data import Json
from workbench.ui.session import Session, described
from workbench.ui.verdict import summary

if TYPE_CHECKING:
    from workbench.bench import Workbench

VIEWS = ("app", "model", "verdict", "support", "graph", "steps", "accuracy", "timing", "engine", "precision", "python")

# Long enough for a small model's verdict to reach a notebook that is run with no browser.
_SECONDS_TO_WAIT_FOR_A_SUMMARY = 3
_SUMMARISED = {"model", "verdict", "accuracy", "engine", "precision"}

_views: dict[tuple[Workbench, str], View] = {}
_sessions: dict[Workbench, Session] = {}


class View(anywidget.AnyWidget):
    """Data travels in messages rather than in the widget's state, which a notebook may save."""

    _esm = assets.script("widget.js")
    _css = assets.style()
    view = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session, view: str) -> None:
        super().__init__(view=view)
        self._session = session
        self._is_watched = False
        self.on_msg(self._asked)
        session.listeners.append(self._changed)

    def _ipython_display_(self) -> None:
        """The widget, and after it a summary that shows only where the widget can't."""
        session = self._session
        bundle, _ = self._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/plain": repr(session.bench)}, raw=True)
        session.jobs.wait(0 if session.state["verdict"] else _SECONDS_TO_WAIT_FOR_A_SUMMARY)
        handle = display(summary(session.state), raw=True, display_id=True)

        def update(topics: Json, _: str) -> None:
            if not _SUMMARISED.isdisjoint(topics):
                handle.update(summary(session.state), raw=True)

        session.listeners.extend([update] if handle else [])

    def _changed(self, topics: Json, origin: str) -> None:
        if self._is_watched:
            self._post({"client": origin}, topics)

    def _asked(self, _: object, message: Json, buffers: Sequence[memoryview]) -> None:
        self._is_watched = True
        address = {"client": message["client"], "serial": message["serial"]}
        parameters = message["parameters"] | ({"piece": bytes(buffers[0])} if buffers else {})
        if message["action"] == "share":
            parameters["client"] = message["client"]

        def reply(compute: Any) -> None:
            try:
                result = compute()
                if isinstance(result, Future):
                    result.add_done_callback(lambda done: reply(done.result))
                else:
                    self._post(address, result)
            except Exception as error:
                self._post(address | {"failed": True}, described(error))

        # No change may slip between the state being read and its being sent.
        with self._session.publishing if message["action"] == "state" else nullcontext():
            reply(lambda: ACTIONS[message["action"]](self._session, **parameters))

    def _post(self, address: Json, content: Any) -> None:
        """As a buffer, which Jupyter passes on without walking through it."""
        self.send(address, [json.dumps(content, separators=(",", ":"), allow_nan=False).encode()])


def view_of(bench: Workbench, name: str) -> View:
    if name not in VIEWS:
        raise BadInput(f"There is no view '{name}'.", hint=f"The views are {', '.join(VIEWS)}.")
    if bench not in _sessions:
        _sessions[bench] = session = Session(bench)
        if shell := get_ipython():
            shell.events.register("post_run_cell", lambda _: session.catch_up())
    if (bench, name) not in _views or _views[bench, name].comm is None:
        _views[bench, name] = View(_sessions[bench], name)
    _sessions[bench].catch_up()
    return _views[bench, name]
