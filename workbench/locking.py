"""The app works in a thread while the notebook's cells run, so a workbench serves one caller at a time."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Class = TypeVar("Class", bound=type)

_locks: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()


def lock_of(owner: object) -> threading.RLock:
    return _locks.setdefault(owner, threading.RLock())


def one_caller_at_a_time(cls: Class) -> Class:
    """Make the public methods and properties of a class hold the instance's lock."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, _locked(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(_locked(member.fget)))
    return cls


def _locked(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def locked(self: object, /, *arguments: Any, **options: Any) -> Any:
        with lock_of(self):
            return method(self, *arguments, **options)

    return locked
