"""How long jobs tell a listener how far they are. The listener cancels a job by raising `Cancelled`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

Listener = Callable[[str, int, int | None], None]
"""A function of what is being done, the units finished, and the units in all where that is known."""

_BAR = "{desc} {bar} {n}/{total_fmt} [{elapsed}]"
_QUIET_SECONDS = 1.0

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def report(activity: str, done: int = 0, total: int | None = None) -> None:
    """Tell the listener how far a job is. It may cancel, so call this only where it is safe to stop."""
    if listener := _listener.get():
        listener(activity, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def bar() -> Iterator[None]:
    """Show progress in the terminal or the notebook once a second has passed, unless something listens already."""
    is_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
    stream = sys.stdout if is_notebook else sys.stderr  # A notebook shows the error stream in red.
    if _listener.get() or not (is_notebook or (stream and stream.isatty())):
        yield
        return
    with closing(_Bar(stream)) as shown, listening(shown.show):
        yield


class _Bar:
    """A bar that is drawn only once a job has taken a while. Most jobs are over before tqdm would be imported."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._due = time.monotonic() + _QUIET_SECONDS
        self._drawn: Any = None

    def show(self, activity: str, done: int, total: int | None) -> None:
        if time.monotonic() < self._due:
            return
        if self._drawn is None:
            from tqdm import tqdm

            self._drawn = tqdm(None, activity, total, False, self._stream, miniters=0, initial=done, bar_format=_BAR)
        self._drawn.desc = activity
        self._drawn.n = done
        self._drawn.total = total
        self._drawn.update(0)

    def close(self) -> None:
        if self._drawn is not None:
            self._drawn.close()


@contextmanager
def as_one(activity: str, done: int, total: int | None = None) -> Iterator[None]:
    """Report whatever is done inside as this one unit. It can still be cancelled."""
    report(activity, done, total)
    outer = _listener.get()
    if outer is None:
        yield
        return
    with listening(lambda *_: outer(activity, done, total)):
        yield
