"""The app and its views as Jupyter widgets."""

from __future__ import annotations

import json
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from workbench.app import (
    actions,  # noqa: F401
    assets,
    report,  # noqa: F401
)
from workbench.app.bench import Bench
from workbench.app.graph_data import Json
from workbench.app.registry import ACTIONS
from workbench.app.session import Session, described
from workbench.app.verdict import summary
from workbench.core.current import Current
from workbench.support.errors import BadInput

VIEWS = (
    "app",
    "model",
    "log",
    "verdict",
    "support",
    "releases",
    "graph",
    "steps",
    "accuracy",
    "timing",
    "engine",
    "precision",
    "ship",
    "python",
)

# Long enough for a small model's verdict to reach a notebook that is run with no browser.
_SECONDS_TO_WAIT_FOR_A_SUMMARY = 3
_GONE = "The workbench of this view is gone. Keep it in a variable, and ask it for the view."
_NO_APP = "This summary stands in for the app. To get the app, run this cell again."
_SUMMARISED = {"model", "verdict", "accuracy", "engine", "precision", "ship"}

_followers: weakref.WeakKeyDictionary[Session, _VariableFollower] = weakref.WeakKeyDictionary()


class View(anywidget.AnyWidget):
    """A view shows the app or one tab. Data travels in messages, since a notebook may save a widget's state.

    Jupyter keeps every widget for good, so a view keeps its session alive only while a page shows it, or is about to.
    """

    _esm = assets.bundled("widget.js")
    _css = assets.bundled("app.css")
    view = traitlets.Unicode().tag(sync=True)

    def __init__(self, session: Session, view: str) -> None:
        super().__init__(view=view)
        self._session = weakref.ref(session)
        self.on_screen: Session | None = None
        self._is_watched = False
        weakref.finalize(session, self.close).atexit = False
        self.on_msg(self._asked)
        session.listeners.append(self._changed)

    def _ipython_display_(self) -> None:
        """Display the widget, and after it a summary that shows only where the widget can't."""
        if (session := self._session()) is None:
            display({"text/plain": _GONE}, raw=True)
            return
        bundle, _ = self._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/plain": repr(session.bench)}, raw=True)
        session.jobs.wait(0 if session.topics["verdict"] else _SECONDS_TO_WAIT_FOR_A_SUMMARY)
        handle = display(summary(session.topics, _NO_APP), raw=True, display_id=True)

        def update(topics: Json, _: str) -> None:
            if not _SUMMARISED.isdisjoint(topics):
                handle.update(summary(session.topics, _NO_APP), raw=True)

        if handle:
            session.listeners.append(update)

    def _changed(self, topics: Json, origin: str) -> None:
        if self._is_watched:
            self._post({"client": origin}, topics)

    def _asked(self, _: object, message: Json, buffers: Sequence[memoryview]) -> None:
        if (session := self._session()) is None:
            return
        self._is_watched = bool(message["shown"])
        self.on_screen = session if message["shown"] else None
        if message["action"] == "leave":
            return
        address = {"client": message["client"], "serial": message["serial"]}
        parameters = dict(message["parameters"])
        if buffers:
            parameters["piece"] = bytes(buffers[0])
        if message["action"] == "share":
            parameters["client"] = message["client"]

        def reply(compute: Any) -> None:
            try:
                result = compute()
                if isinstance(result, Future):
                    self._post(address | {"later": True}, None)
                    result.add_done_callback(lambda done: reply(done.result))
                else:
                    self._post(address, result)
            except Exception as error:
                self._post(address | {"failed": True}, described(error))

        # No change may slip between the state being read and its being sent.
        with session.publishing if message["action"] in ("state", "share") else nullcontext():
            reply(lambda: ACTIONS[message["action"]](session, **parameters))

    def _post(self, address: Json, content: Any) -> None:
        """Send the content as a buffer, which Jupyter passes on without walking through it."""
        self.send(address, [json.dumps(content, separators=(",", ":"), allow_nan=False).encode()])


class Views:
    """These are the views of one workbench, which owns them."""

    def __init__(self, bench: Bench, current: Current, owner: object) -> None:
        self.session = Session(bench, current)
        self._views: dict[str, View] = {}
        _followers[self.session] = _VariableFollower(owner)
        shell = get_ipython()
        if shell and _follow_cell not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _follow_cell)

    def get(self, name: str) -> View:
        if name not in VIEWS:
            raise BadInput(f"There is no view '{name}'.", hint=f"The views are {', '.join(VIEWS)}.")
        if name not in self._views or self._views[name].comm is None:
            self._views[name] = View(self.session, name)
        if hasattr(get_ipython(), "kernel"):  # A page is about to show it.
            self._views[name].on_screen = self.session
        self.session.catch_up()
        return self._views[name]


class _VariableFollower:
    """A follower tells a session which of the notebook's variables holds its workbench."""

    def __init__(self, owner: object) -> None:
        self._owner = weakref.ref(owner)
        self._kind = type(owner)
        self._name = ""

    def follow(self, session: Session, variables: Mapping[str, object]) -> None:
        owner = self._owner()
        holders = [name for name, value in variables.items() if value is owner and not name.startswith("_")]
        if owner is None or not holders:
            is_replaced = isinstance(variables.get(self._name), self._kind)
            session.follow_variable(None, replaced=self._name if is_replaced else "")
            return
        self._name = "bench" if "bench" in holders else holders[0]
        session.follow_variable(self._name)


def _follow_cell(_: object) -> None:
    shell = get_ipython()
    variables = shell.user_ns.copy() if shell else {}
    for session, follower in list(_followers.items()):
        follower.follow(session, variables)
        session.catch_up()
