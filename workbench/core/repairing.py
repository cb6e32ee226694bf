"""Repairing the current model, here or with a device as the judge, and taking on the choices that this needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.check import tolerances
from workbench.check.checker import Checker
from workbench.check.on_device import repair_on, tolerance_for
from workbench.check.repair import Repair
from workbench.compile.plan import Plan
from workbench.compile.program import Program
from workbench.compile.setup import Setup
from workbench.core.current import Current
from workbench.core.named_devices import program_for, trtexec_device, usual_error
from workbench.devices.device import Device
from workbench.support.notes import Note, distinct, require_no_error
from workbench.support.recent_runs import remembering_runs


def repair_setup(current: Current, setup: Setup, *, force: bool) -> Repair:
    """Repair the current setup, or that of its float model."""
    checker = current.checker_of(setup)
    needed, repaired = checker.repair()
    require_no_error(repaired.notes, force=force)
    adopted = current.adopt(needed)
    return replace(repaired, notes=(*adopted, *repaired.notes)) if adopted else repaired


@remembering_runs()
def repair_here(current: Current, data: Any, *, force: bool) -> Repair:
    """Repair the model. With `data`, a file that is quantized already is quantized anew."""
    if data is None:
        return repair_setup(current, current.setup, force=force)
    from workbench.precision.requantizing import requantized

    in_floats = repair_setup(current, current.experiments.in_floats, force=force)
    repaired = requantized(current.experiments, in_floats, data)
    require_no_error(repaired.notes, force=force)
    return repaired


def repair_on_device(current: Current, name: str, data: Any, plan: Plan | None, *, force: bool) -> Repair:
    with trtexec_device(current, name) as (device, notes):
        if data is None:
            repaired = _worked_around(current, device, plan, force=force)
        else:
            here = repair_here(current, data, force=force)
            repaired = repair_on(device, here, tolerances.COARSE + (here.error or 0.0))
    require_no_error(repaired.notes, force=force)
    return replace(repaired, notes=(*notes, *repaired.notes))


def _worked_around(current: Current, device: Device, plan: Plan | None, *, force: bool) -> Repair:
    """Repair the model with the choices that `device` needs."""
    from workbench.check.workarounds.search import work_around

    current.checker.require_repairable(device)
    setup = current.setup
    notes: list[Note] = []
    for each in dict.fromkeys([None, plan]):  # What is returned has no plan in it, and must be right too.
        limit = max(usual_error(current, device, each), tolerance_for(program_for(current, device, None)))
        found = work_around(setup, device, _program_maker(device, each), limit)
        require_no_error(found.notes, force=force)
        setup = found.setup
        notes += found.notes
    checker = current.checker_of(setup)
    needed, repaired = checker.repair(device)
    require_no_error(repaired.notes, force=force)
    current.adopt(needed)  # The notes on the faults say what stays applied.
    return replace(repaired, notes=distinct([*notes, *repaired.notes]))


def _program_maker(device: Device, plan: Plan | None) -> Callable[[Setup], Program]:
    """Return the function that gives the program which `device` gets for a setup with other choices."""
    from workbench.precision.experiments import Experiments

    if plan is None:
        return lambda setup: Checker(setup).program_for(device)
    return lambda setup: Experiments(setup).program(plan)
