"""How long jobs tell a listener how far they are. The listener cancels a job by raising `Cancelled`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int | None], None]
"""Takes what is being done, the units finished, and the units in all where that is known."""

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def report(activity: str, done: int = 0, total: int | None = None) -> None:
    """Call this only where stopping leaves everything consistent."""
    if listener := _listener.get():
        listener(activity, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
