"""From the name of a device to the device, to the target that it has, and to the program that it gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.check import tolerances
from workbench.compile.plan import Plan
from workbench.compile.program import Program
from workbench.core.current import Current
from workbench.devices.device import Device
from workbench.devices.trtexec.address import FORMS, names_trtexec
from workbench.network.dtypes import Array
from workbench.support.errors import BadInput
from workbench.support.notes import Note, lines_of

if TYPE_CHECKING:
    from workbench.devices.trtexec.device import Trtexec


@dataclass(frozen=True, repr=False)
class DeviceInfo:
    """This is what a device with trtexec says of itself.

    Attributes:
        tensorrt: The version, as in "10.3.0".
        gpu: The GPU's name.
        target: The target that stands for the two, as in "tensorrt:10.3:sm87".
        notes: Whether the workbench has taken that target, or has another.

    Example:
        >>> target = bench.connect("ssh://me@orin.local").target
    """

    tensorrt: str
    gpu: str
    target: str
    notes: tuple[Note, ...]
    _title: str

    def __repr__(self) -> str:
        return "\n".join([self._title, *lines_of(self.notes)])


def info_of(device: Trtexec, notes: list[Note]) -> DeviceInfo:
    return DeviceInfo(device.banner.version, device.banner.gpu, str(device.target), tuple(notes), device.title)


@contextmanager
def any_device(current: Current, name: str, *, tf32: bool = False) -> Iterator[tuple[Device, list[Note]]]:
    """Yield the device that a user means, with what to say of its target."""
    if names_trtexec(name):
        with trtexec_device(current, name, tf32=tf32) as opened:
            yield opened
    elif name in ("cpu", "gpu", "auto"):
        yield current.device(name, tf32=tf32), []
    else:
        raise BadInput(f"The device '{name}' is unknown.", hint=f"Use cpu, gpu, auto, {FORMS}.")


@contextmanager
def trtexec_device(current: Current, name: str, *, tf32: bool = False) -> Iterator[tuple[Trtexec, list[Note]]]:
    """Yield a device with trtexec. Where no target was given, it is the device's from now on."""
    from workbench.devices.trtexec.opening import open_device  # Most commands name no such device.

    device = open_device(name, tf32=tf32)
    loaded = current.setup.loaded
    if loaded.is_target_given:
        yield device, device.notes_on(loaded.target)
        return
    if loaded.target != device.target:
        current.open(replace(current.setup, loaded=replace(loaded, target=device.target)))
    text = f"No target was given, so it is the device's: {device.target}."
    yield device, [Note.info("target-from-device", text)]


def program_for(
    current: Current, device: Device, plan: Plan | None, inputs: Mapping[str, Array] | None = None
) -> Program:
    """Return the program that `device` gets for `inputs`, or for the loaded ones."""
    if plan is not None:
        return current.experiments.program(plan, inputs)
    branch = current.setup.branch_for(inputs)
    return next(each for each in current.checker.branches if each.setup is branch).program_for(device)


def usual_error(current: Current, device: Device, plan: Plan | None) -> float:
    """Return the tolerance for that program."""
    if plan is None:
        usual = tolerances.usual_on_device if device.is_the_target else tolerances.usual_for
        return usual(program_for(current, device, None))
    return current.experiments.usual_error(plan)
