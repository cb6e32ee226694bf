"""The one thing that changes in a workbench: which setup is the current one."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.check.checker import Checker
from workbench.compile.setup import Setup
from workbench.core.stepper import Stepper
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device
from workbench.devices.gpu import LocalGpu, uses_gpu
from workbench.support.calls import Calls
from workbench.support.fingerprints import digest_of_arrays
from workbench.support.jobs import running_job
from workbench.support.notes import Note

if TYPE_CHECKING:
    from workbench.precision.experiments import Experiments

Result = TypeVar("Result")


class Current:
    """A workbench's current setup, with all that has been found out about it. A new setup starts with nothing."""

    checker: Checker
    calls: Calls
    stepper: Stepper

    def __init__(self, setup: Setup) -> None:
        self.lock = threading.RLock()
        """The app works in a thread while the notebook's cells run, so a workbench serves one caller at a time."""
        self.open(setup)

    @property
    def setup(self) -> Setup:
        return self.checker.setup

    @property
    def experiments(self) -> Experiments:
        from workbench.precision.experiments import Experiments  # Checking a model needs none of that package.

        return self.remembered(Experiments, lambda: Experiments(self.setup))

    def checker_of(self, setup: Setup) -> Checker:
        return self.checker if setup is self.setup else Checker(setup)

    def open(self, setup: Setup) -> None:
        """Start afresh, on another model or with other settings."""
        self._use(Checker(setup))
        current = weakref.proxy(self)  # With no cycle, a workbench's weights are freed as soon as it is dropped.
        self.stepper = Stepper(setup.loaded.model.ir, lambda: current.setup.conversion)

    def choose(self, rewrite: str, node: str | None, *, wanted: bool) -> None:
        self._use(Checker(self.setup.choose(rewrite, node, wanted=wanted)))

    def adopt(self, checker: Checker) -> list[Note]:
        """Take on the choices that a job needed, and return notes which say so. No job changes them in another way."""
        needed = checker.setup.choices.applied - self.setup.choices.applied
        if not needed:
            return []
        if checker.setup.loaded is not self.setup.loaded:
            checker = Checker(replace(self.setup, choices=checker.setup.choices))
        self._use(checker)
        text = "TensorRT builds the model only with '{0}', so that stays applied. undo('{0}') takes it back."
        # A choice for one node gets round a device's fault, and the note on that fault tells of it.
        everywhere = sorted(name for name, node in needed if node is None)
        return [Note.info("choice-adopted", text.format(name)) for name in everywhere]

    def refresh(self) -> None:
        """Drop all results if an extension has been registered, or the user has written into the inputs' arrays."""
        if self.setup.is_stale or digest_of_arrays(self.setup.loaded.inputs.arrays) != self._inputs_digest:
            self._use(Checker(replace(self.setup)))

    @contextmanager
    def job(self) -> Iterator[None]:
        """Hold the workbench for one job, on a setup that still holds."""
        with self.lock, running_job():
            self.setup.loaded.model.require_own_weights()
            self.refresh()
            yield

    def device(self, name: str, *, tf32: bool = False) -> Device:
        """Return the device that a user means by "cpu", "gpu" or "auto"."""
        if not uses_gpu(name, self.setup.loaded.target):
            return Emulation()
        return self.remembered((LocalGpu, tf32), lambda: LocalGpu(tf32=tf32))

    def remembered(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return a result that is computed once for the current setup."""
        results = self._results
        if key not in results:
            results[key] = compute()
        return results[key]

    def _use(self, checker: Checker) -> None:
        self.checker = checker
        self.calls = Calls()
        self._results: dict[Hashable, Any] = {}
        self._inputs_digest = digest_of_arrays(checker.setup.loaded.inputs.arrays)
