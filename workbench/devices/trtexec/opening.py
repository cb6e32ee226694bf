"""Opening a device with trtexec by its name, and clearing it."""

from __future__ import annotations

from workbench.devices.trtexec.address import Address
from workbench.devices.trtexec.connection import DeviceFailed
from workbench.devices.trtexec.device import Trtexec
from workbench.devices.trtexec.failures import require_sound_device, what_it_said
from workbench.devices.trtexec.machine import SHORT_SECONDS, Identity, Machine
from workbench.devices.trtexec.results import Results
from workbench.targets.banner import Banner, read_banner
from workbench.targets.releases import RELEASES


class Devices:
    """Opens devices by name. A machine is asked who it is each time, since its trtexec may have been replaced."""

    def __init__(self) -> None:
        self._results = Results()
        self._banners: dict[tuple[Address, Identity], Banner] = {}
        self._opened: dict[tuple[Address, Identity, bool], Trtexec] = {}

    def open(self, name: str, *, tf32: bool = False) -> Trtexec:
        address = Address.parse(name)
        machine = Machine(address)
        identity = machine.identity()
        if (address, identity) not in self._banners:
            self._banners[address, identity] = _banner_of(machine)
        if (address, identity, tf32) not in self._opened:
            device = Trtexec(machine, identity, self._banners[address, identity], self._results, tf32=tf32)
            self._opened[address, identity, tf32] = device
        return self._opened[address, identity, tf32]


open_device = Devices().open
"""Opens a device for this process, whose workbenches then share its results."""


def clear_device(device: str) -> int:
    """Remove all the models, inputs and engines that are kept on a device, and return how many bytes they took.

    Args:
        device: "ssh://user@host", or "trtexec" for this machine.

    Example:
        >>> freed = wb.clear_device("ssh://me@orin.local")
    """
    return Machine(Address.parse(device)).clear()


def _banner_of(machine: Machine) -> Banner:
    """trtexec names its GPU only once it has a job. Loading an engine that isn't there is the shortest."""
    title = machine.address.title
    called = machine.call(
        "Asking for the release and the GPU", ["--loadEngine=none.plan"], {}, most_seconds=SHORT_SECONDS
    )
    banner = read_banner(called.log)
    if not banner.gpu:
        require_sound_device(called, machine)
    if not banner.version:
        raise DeviceFailed(f"trtexec on {title} did not say its release. {what_it_said(called)}")
    if not banner.gpu and "cuda" in what_it_said(called).lower():
        raise DeviceFailed(f"trtexec finds no GPU on {title}. {what_it_said(called)}")
    if banner.target is None:
        hint = f"A device needs a release from {RELEASES[0]} to {RELEASES[-1]}."
        raise DeviceFailed(f"The trtexec on {title} is of {banner.title}.", hint=hint)
    return banner
