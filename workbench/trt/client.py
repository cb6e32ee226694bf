"""Handing jobs to the worker process, which is started once and again after a crash."""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any

from workbench.support import progress
from workbench.support.errors import EngineError, Unavailable, WorkbenchError, WorkerKilled
from workbench.support.files import SCRATCH_PREFIX, scratch_folder
from workbench.support.fingerprints import variables
from workbench.targets.releases import find_release
from workbench.targets.target import RTX_GENERATIONS, Target

DEFAULT_TIMEOUT_SECONDS = 1800.0
_PACKAGES = {"rtx": "tensorrt_rtx", "classic": "tensorrt"}
_POLL_SECONDS = 0.1
# A third of a build goes to page faults, which huge pages spare. BLAS is not used there, and its threads spin at first.
_DEFAULT_VARIABLES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "OPENBLAS_NUM_THREADS": "1"}
_SENT_FROM_OUTSIDE = {-9: "SIGKILL", -15: "SIGTERM"}
"""The signals that no crash ends with, by exit status."""


class WorkerDied(EngineError):
    """TensorRT crashed or hung."""


class WorkerTimedOut(WorkerDied):
    """TensorRT gave no answer in time, so its process was stopped."""


class Worker:
    """The process that holds one TensorRT package. It runs one job at a time."""

    def __init__(self, package: str, own_variables: Mapping[str, str] | None = None) -> None:
        self._package = package
        self._own_variables = dict(own_variables or {})
        self._lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None
        self._messages: queue.Queue[Any] = queue.Queue()
        self.is_repeatable = package == _PACKAGES["rtx"]
        """Whether a job's arguments decide its answer. Classic TensorRT times kernels, and plugins are code."""
        self._variables = variables()
        atexit.register(self.stop)

    @property
    def variables(self) -> list[tuple[str, str]]:
        """The environment's variables that the next job sees. A process keeps that of its start."""
        return self._variables if self.process and self.process.poll() is None else variables()

    def call(self, job: str, *arguments: Any, activity: str, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Any:
        """Run the function `job`, as in "library.version", of the package `workbench.trt.jobs`.

        This process must not import that package. So each job has a typed function in `workbench.trt` with its name,
        which takes a target or a worker and then the job's arguments, and only that function calls this.
        """
        with self._lock:
            if job == "probe.load_plugins":
                self.is_repeatable = False
            self.start()
            with scratch_folder() as folder:
                try:
                    with (folder / "request").open("wb") as file:
                        pickle.dump((job, arguments), file, pickle.HIGHEST_PROTOCOL)
                    self._await_answer(folder, activity, timeout)
                    with (folder / "answer").open("rb") as file:
                        answer = pickle.load(file)
                except BaseException:
                    self.stop()
                    raise
        if isinstance(answer, WorkbenchError):
            raise answer
        return answer

    def start(self) -> None:
        """Start the process unless it runs. Calling this early lets TensorRT load while the caller does other work."""
        if self.process is not None and self.process.poll() is None:
            return
        self.stop()
        # The worker must import this very copy of the package, wherever the user's folder is.
        path = os.pathsep.join(filter(None, sys.path))
        environment = _DEFAULT_VARIABLES | os.environ | self._own_variables | {"PYTHONPATH": path}
        command = [sys.executable, "-P", "-m", "workbench.trt.worker", self._package, SCRATCH_PREFIX]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self._messages = queue.Queue()
        self._variables = variables()
        threading.Thread(target=_relay, args=(self.process.stdout, self._messages), daemon=True).start()

    def stop(self) -> None:
        process = self.process
        self.process = None
        if process is not None:
            process.kill()
            process.wait()
            assert process.stdin is not None
            with suppress(OSError):  # It tries again to write what the dead process never took.
                process.stdin.close()

    def _await_answer(self, folder: Path, activity: str, timeout: float) -> None:
        assert self.process is not None and self.process.stdin is not None
        try:
            print(json.dumps(str(folder)), file=self.process.stdin, flush=True)
        except OSError as error:
            _raise_if_killed(self.process.poll(), activity)
            raise EngineError(f"The job could not be passed to TensorRT's process: {error}.") from None
        deadline = time.monotonic() + timeout
        state = (activity, 0, None)
        while time.monotonic() < deadline:
            progress.report(*state)
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if message == "done":
                return
            if message is None:
                _raise_if_killed(self.process.wait(), state[0])
                raise _crash(self.process.wait(), state[0], folder / "output")
            if isinstance(message, dict):
                raise OSError(message["errno"], message["strerror"])
            state = tuple(message)
        raise WorkerTimedOut(
            f"TensorRT gave no answer in {timeout:g} s ({state[0].lower()}), so its process was stopped.",
            hint="Pass a longer timeout if the model is very large.",
        )


def _relay(lines: IO[str], messages: queue.Queue[Any]) -> None:
    with lines:
        for line in lines:
            messages.put(json.loads(line))
    messages.put(None)


def _raise_if_killed(status: int | None, activity: str) -> None:
    if name := _SENT_FROM_OUTSIDE.get(status or 0):
        raise WorkerKilled(
            f"TensorRT's process was killed from outside ({name}) while {activity.lower()}.",
            hint="The system does that when memory runs out. Free some and try again, or check with --quick.",
        )


def _crash(status: int, activity: str, output: Path) -> WorkerDied:
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_words = output.read_text(errors="replace").strip()[-500:] if output.exists() else ""
    return WorkerDied(
        f"TensorRT crashed ({how}) while {activity.lower()}. {last_words}".strip(),
        hint="The workbench goes on with a new process. `workbench reduce` finds the smallest model that does this.",
    )


def builder_of(target: Target) -> Target:
    """Return the target that builds here. For a named release that is TensorRT-RTX, for the nearest GPU it knows."""
    if not target.name:
        return target
    # Below 80 it lacks products in FP32, which classic TensorRT has.
    older = [sm for sm in RTX_GENERATIONS[1:] if sm <= (target.sm or 0) < 100]
    return Target("rtx", max(older, default=None))


def is_installed(target: Target) -> bool:
    return importlib.util.find_spec(_PACKAGES[builder_of(target).library]) is not None


@cache
def _worker(package: str, without_tf32: bool) -> Worker:
    return Worker(package, {"NVIDIA_TF32_OVERRIDE": "0"} if without_tf32 else None)


def worker_for(target: Target, *, without_tf32: bool = False) -> Worker:
    """Return the process for a target.

    TensorRT-RTX ignores the builder's flag for TF32. It heeds only a variable, which it reads once and which an
    engine must be built and run under. So its engines without TF32 have a process of their own.
    """
    target = builder_of(target)
    if not is_installed(target):
        raise Unavailable(
            f"This needs the package {_PACKAGES[target.library].replace('_', '-')}, which is not installed.",
            hint="NVIDIA ships it for Linux and Windows only. All but engines and NVIDIA's verdict works without it.",
        )
    return _worker(_PACKAGES[target.library], without_tf32 and target.library == "rtx")


def version(target: Target) -> str:
    """Return the name and the version of the package that builds for `target`."""
    return worker_for(target).call("library.version", activity="Asking for TensorRT's version")


def _can_build(target: Target) -> bool:
    return worker_for(target).call("library.can_build", activity="Looking for a GPU")


def with_installed_release(target: Target) -> Target:
    """Return `target`, with `classic` held to the limits of the release that is installed."""
    if target.library == "rtx" or target.name:
        return target
    try:
        installed = version(target)
    except WorkbenchError:
        return target
    return replace(target, release=find_release(installed.split()[-1]))


@cache
def default_target() -> Target:
    """Return classic TensorRT where it is installed and has a GPU, which it needs even to build, or else RTX."""
    classic = Target("classic")
    try:
        return classic if _can_build(classic) else Target()
    except WorkbenchError:
        return Target()


def start_early(target: str | None) -> None:
    chosen = default_target() if target is None else Target.parse(target)
    if is_installed(chosen):
        worker_for(chosen).start()
