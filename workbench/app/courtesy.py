"""Keeping the kernel quick to answer while a job's thread shares Python's interpreter with it."""

from __future__ import annotations

import gc
import sys
import threading
import time

_SECONDS_OF_A_TURN = 0.0005
"""To answer one click, the kernel's threads need the interpreter many times, and each time wait out a job's turn."""
_SECONDS_OF_A_LONG_JOB = 2


class Courtesy:
    """The jobs of all workbenches run within one of these, as what it changes holds for the whole process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._since = 0.0
        self._usual_turn = 0.0
        self._has_frozen = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._running:
                self._since = time.monotonic()
                self._usual_turn = sys.getswitchinterval()
                sys.setswitchinterval(min(self._usual_turn, _SECONDS_OF_A_TURN))
            self._running += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._running -= 1
            if not self._running:
                sys.setswitchinterval(self._usual_turn)
            had_frozen = self._has_frozen
            self._has_frozen = False
            self._since = time.monotonic()
            if had_frozen:
                gc.unfreeze()
        if had_frozen:
            gc.collect()  # The next job must not set aside what is garbage by now, such as a former model.

    def go_on(self) -> None:
        """Once a job is long, set the objects so far aside. Each pass of the collector over them stops all threads."""
        with self._lock:
            if self._has_frozen or time.monotonic() - self._since < _SECONDS_OF_A_LONG_JOB:
                return
            if not gc.get_freeze_count():  # What the user has frozen must stay so.
                gc.freeze()
                self._has_frozen = True


COURTESY = Courtesy()
