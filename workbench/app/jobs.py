"""Long work, one job after another in a thread, so that the kernel stays free to answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from workbench.app.courtesy import COURTESY
from workbench.support import progress
from workbench.support.errors import Cancelled

_SECONDS_BETWEEN_REPORTS = 0.15


@dataclass(eq=False)
class _Job:
    topic: str
    is_beside: bool
    cancelled: threading.Event = field(default_factory=threading.Event)
    reported: float = 0.0
    activities: set[str] = field(default_factory=set)
    progress: dict[str, Any] | None = None


class Jobs:
    def __init__(self, publish: Callable[..., None]) -> None:
        self._publish = publish
        self._executors = {is_beside: ThreadPoolExecutor(1, "workbench") for is_beside in (False, True)}
        self._pending: list[_Job] = []
        self._changed = threading.Condition()

    def submit(self, topic: str, work: Callable[[], Any], *, beside: bool = False) -> Future[Any]:
        """Queue `work`. If it doesn't touch the workbench, it can run `beside` the rest and need not wait."""
        job = _Job(topic, beside)
        with self._changed:
            self._pending.append(job)
            self._announce()
            return self._executors[beside].submit(self._run, job, work)

    def cancel(self, *, everything: bool = True) -> None:
        """Stop the running job at its next report, and drop the rest. `everything` includes the jobs beside."""
        with self._changed:
            for job in self._pending:
                if everything or not job.is_beside:
                    job.cancelled.set()
                    job.progress = {"activity": "Cancelling", "done": 0, "total": None}
            self._announce()

    def wait(self, seconds: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._pending, seconds)

    def _run(self, job: _Job, work: Callable[[], Any]) -> Any:
        def listen(activity: str, done: int, total: int | None) -> None:
            if job.cancelled.is_set():
                raise Cancelled("Cancelled.")
            if activity not in job.activities or time.monotonic() - job.reported > _SECONDS_BETWEEN_REPORTS:
                job.activities.add(activity)
                job.reported = time.monotonic()
                job.progress = {"activity": activity, "done": done, "total": total}
                self._publish(progress=job.progress)
                COURTESY.go_on()

        try:
            with COURTESY, progress.listening(listen):
                return work()
        finally:
            with self._changed:
                self._pending.remove(job)
                self._announce()
                self._changed.notify_all()

    def _announce(self) -> None:
        latest = next((job.progress for job in self._pending if job.progress), None)
        self._publish(pending=[job.topic for job in self._pending], progress=latest)
