"""A running job shows its progress whatever else is clicked, and leaves the interpreter as it found it."""

import gc
import sys
import threading
import weakref

from workbench.app import courtesy
from workbench.app.jobs import Jobs
from workbench.support import progress
from workbench.support.errors import Cancelled


def test_progress_stays_while_another_job_joins_the_queue_and_a_cancel_shows_at_once():
    shown = {}
    jobs = Jobs(shown.update)
    started = threading.Event()
    release = threading.Event()

    def build():
        progress.report("Building", 1, 3)
        started.set()
        release.wait(60)
        progress.report("Building", 2, 3)

    first = jobs.submit("engine", build)
    started.wait()
    jobs.submit("timing", lambda: None)
    queued = dict(shown)
    jobs.cancel()
    cancelled = dict(shown)
    release.set()
    jobs.wait()
    assert queued == {"pending": ["engine", "timing"], "progress": {"activity": "Building", "done": 1, "total": 3}}
    assert cancelled["progress"]["activity"] == "Cancelling" and isinstance(first.exception(), Cancelled)
    assert shown == {"pending": [], "progress": None}


def test_a_long_job_frees_the_garbage_that_it_set_aside(monkeypatch):
    monkeypatch.setattr(courtesy, "_SECONDS_OF_A_LONG_JOB", 0)
    usual = sys.getswitchinterval()
    own = courtesy.Courtesy()
    graph = threading.Event()
    graph.itself = graph
    gone = weakref.ref(graph)
    with own:
        with own:
            pass
        own.go_on()
        del graph
        assert gc.get_freeze_count() and sys.getswitchinterval() < usual
    assert gone() is None and not gc.get_freeze_count() and sys.getswitchinterval() == usual
