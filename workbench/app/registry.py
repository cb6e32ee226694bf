"""The actions that a page can ask for, and how the result of each of the workbench's jobs is shown."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Presenter(NamedTuple):
    topic: str
    show: Callable[..., None]
    """This function takes the session and the call."""


ACTIONS: dict[str, Callable[..., Any]] = {}
"""Each action takes the session and the page's parameters. It returns the answer, or a future of it."""
PRESENTERS: dict[str, Presenter] = {}


def answer(function: Function) -> Function:
    """Register an action that is quick, and needs no more of the workbench than what is finished."""
    ACTIONS[function.__name__] = function
    return function


def fetched(function: Function) -> Function:
    """Register an action that runs in the background, and whose result goes to the one view that asked."""
    ACTIONS[function.__name__] = lambda session, /, **given: session.fetch(lambda: function(session, **given))
    return function


def job(topic: str) -> Callable[[Function], Function]:
    """Register an action that runs in the background and publishes its results in the view of `topic`.

    It may return a message. The page shows that, or its error, beside the button that asked.
    """

    def register(function: Function) -> Function:
        ACTIONS[function.__name__] = lambda session, /, **given: session.start(
            topic, lambda: function(session, **given)
        )
        return function

    return register


def shows(topic: str, *functions: str) -> Callable[[Function], Function]:
    """Register the function that publishes the results of `functions`, whether a click called them or a cell."""

    def register(show: Function) -> Function:
        PRESENTERS.update(dict.fromkeys(functions, Presenter(topic, show)))
        return show

    return register
