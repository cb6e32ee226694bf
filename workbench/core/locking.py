"""Making a class serve one caller at a time."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def one_caller_at_a_time(lock_of: Callable[[Any], threading.RLock]) -> Callable[[Class], Class]:
    """Make the public methods and properties of a class hold the instance's lock."""

    def locking(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def locked(self: object, /, *arguments: Any, **options: Any) -> Any:
            with lock_of(self):
                return method(self, *arguments, **options)

        return locked

    def decorate(cls: Class) -> Class:
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, locking(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(locking(member.fget)))
        return cls

    return decorate
