"""Predictions for a device with trtexec: beside what it has measured, and corrected by that."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from workbench.compile.program import Program
from workbench.devices.trtexec.address import names_trtexec
from workbench.devices.trtexec.device import Trtexec
from workbench.devices.trtexec.opening import open_device
from workbench.support.errors import BadInput, EngineError, Unavailable, Unsupported
from workbench.support.fingerprints import digest_of
from workbench.support.notes import Note
from workbench.support.wording import counted
from workbench.targets.gpus import GPUS, Gpu, find_gpu
from workbench.timing.prediction import Work, predict
from workbench.timing.profile import Profile
from workbench.timing.steps import with_node_times

PREDICTED = "predicted_ms"
_MOST_MEASUREMENTS = 20
_MODULE_GIGABYTES = (4, 8, 16, 32, 64)


def gpu_named(wanted: str | Mapping[str, float]) -> Gpu:
    """Return a GPU of the table, or that of a device with the correction from its measurements."""
    if isinstance(wanted, str) and names_trtexec(wanted):
        return gpu_of(open_device(wanted))
    return find_gpu(wanted)


def gpu_of(device: Trtexec) -> Gpu:
    gpu = _in_table(device)
    ratios = _ratios(device)
    if not ratios:
        text = f"Nothing has been measured by {device.title} yet. A profile there corrects later predictions."
        return replace(gpu, notes=(*gpu.notes, Note.info("not-corrected", text)))
    factor = statistics.geometric_mean(ratios.values())
    text = f"The times are multiplied by {factor:.3g}, after {counted(len(ratios), 'measurement')} by {device.title}."
    # Those of the table are about its power mode, which the measurements have taken in.
    return replace(gpu, correction=factor, notes=(Note.info("corrected-by-device", text),))


def beside_prediction(measured: Profile, program: Program, device: Trtexec, work_of: Callable[[], Work]) -> Profile:
    """Add what was predicted for each step, and keep how far that was off, for the next predictions."""
    try:
        if any(stage.network is None and not stage.on_host for stage in program.stages):
            raise Unsupported("The workbench has no layers for some of the nodes.")
        gpu = gpu_of(device)
        predicted = predict(work_of(), gpu)
    except (EngineError, Unavailable, Unsupported) as error:
        note = Note.info("not-predicted", f"No prediction stands beside these times. {error.diagnostic.cause}")
        return replace(measured, notes=(*measured.notes, note))
    assert measured.plan is not None
    profile = measured
    if any(step.nodes for step in measured.plan.steps):  # TensorRT 8 names no nodes in a step that it has compiled.
        times = dict.fromkeys(measured.plan.ops, 0.0) | node_times(predicted)
        profile = with_node_times(measured, times, {PREDICTED: predicted.sources["ms"]})
    # The profiler slows the steps, so their sum serves only where there is no latency.
    taken = measured.latency.get("median", measured.totals["ms"])
    expected = predicted.totals["ms"]
    if not (taken > 0 and expected > 0):
        return profile
    ratios = _ratios(device)
    subject = digest_of(predicted.table.flops.tolist(), predicted.table.bytes.tolist())
    ratios.pop(subject, None)
    ratios[subject] = taken * gpu.correction / expected
    device.results.keep(_key(device), dict(list(ratios.items())[-_MOST_MEASUREMENTS:]))
    text = (
        f"It takes {taken:.3g} ms, where {expected:.3g} ms was predicted for {gpu.name}. "
        f"estimate('{device.machine.address.name}') allows for that from now on."
    )
    return replace(profile, notes=(*profile.notes, Note.info("against-prediction", text)))


def node_times(profile: Profile) -> dict[str, float]:
    """Share each step's time among its nodes, since a device fuses in its own way."""
    times: dict[str, float] = {}
    for nodes, ms in zip(profile.table.nodes, profile.table.ms, strict=True):
        times |= {node: times.get(node, 0.0) + ms / len(nodes) for node in nodes}
    return times


def _key(device: Trtexec) -> bytes:
    return digest_of("measured against predicted", device.key)


def _ratios(device: Trtexec) -> dict[bytes, float]:
    """Return the measured time over the plain prediction, for each of the latest engines that were timed."""
    return dict(device.results.recall(_key(device)) or {})


def _in_table(device: Trtexec) -> Gpu:
    """Return the device's GPU, or else one of the nearest generation, whose predictions a measurement then scales."""
    banner = device.banner
    for name in (*_modules(device.identity.board, banner.memory_mib), banner.gpu):
        with suppress(BadInput):
            found = find_gpu(name)
            if banner.sm in (None, found.sm) and not any(note.code == "gpu-assumed" for note in found.notes):
                return found
    distances = {gpu: abs((gpu.sm or 0) - (banner.sm or 0)) for gpu in GPUS.values()}
    alike = sorted((gpu for gpu in distances if distances[gpu] == min(distances.values())), key=lambda gpu: gpu.fp16)
    middle = alike[len(alike) // 2]
    text = f"The rates of '{banner.gpu}' are not known, so those of the {middle.name} stand in."
    return replace(middle, sm=banner.sm, notes=(Note.warning("gpu-assumed", text),))


def _modules(board: str, memory_mib: int | None) -> list[str]:
    """Return names that a Jetson's module may have. Its driver says only "Orin", and its board doesn't say its size."""
    words = [word for word in ("AGX", "Xavier", "Orin", "Thor", "Nano", "NX", "Super") if word in board.split()]
    if not words or not memory_mib:
        return []
    size = min(_MODULE_GIGABYTES, key=lambda gigabytes: abs(math.log(gigabytes * 1024 / memory_mib)))
    return [" ".join([*words, f"{size}GB"]), " ".join(words)]
