"""The sample that ships: its inputs, the outputs to expect of it, and the errors that are predicted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.check import tolerances
from workbench.check.original import Original, draws_noise
from workbench.check.output_forms import forms_of
from workbench.compile.ports import StagePort
from workbench.compile.program import Program
from workbench.data.batch import Batch, padding_mask
from workbench.data.metrics.arrays import wide
from workbench.data.metrics.difference import Difference
from workbench.data.metrics.forms import Form
from workbench.data.metrics.measures import Measure
from workbench.devices import interpreter
from workbench.model.reference import run_reference
from workbench.network.dtypes import BFLOAT16, Array, rounded
from workbench.network.layers.fill import fresh_noise
from workbench.ship.stages import ShippedStage
from workbench.support.errors import BadInput, Unavailable
from workbench.support.notes import Note
from workbench.support.wording import listed

_RANDOM = "It depends on random numbers, so no two runs agree."
_AMPLIFIED = "The model blows up rounding errors on the way to it, so no two runtimes agree."
_NO_VALUES = "It can't be computed on the CPU, so nothing is expected of it."
_NOISE_SCALE = 1e-3
"""The error of an output that is only rounding noise is taken relative to this."""


@dataclass(frozen=True)
class Sample:
    """Tensors by their names in the user's model."""

    batch: Batch
    expected: Mapping[str, Array]
    """The inputs, what the FP32 program's stages hand on, and the original's outputs."""
    forms: Mapping[str, Form]
    predicted: Mapping[str, float]
    """The error of the emulated program."""
    doubts: Mapping[str, str]
    """Why a tensor's expected value proves nothing."""
    notes: Sequence[Note] = ()

    @property
    def is_unrun(self) -> bool:
        """Whether the CPU can't compute the outputs, as where a plugin has no meaning here."""
        return _NO_VALUES in self.doubts.values()


def sample_of(original: Original, inputs: Mapping[str, Array], mask: str | None, *, is_lowered: bool) -> Sample:
    """Run `inputs` through the original, and through its FP32 program for what the stages hand on."""
    full = original.program
    batch = Batch(inputs, real=padding_mask(inputs, mask))
    forms = forms_of(full, is_lowered=is_lowered)
    ours = _tensors(full, inputs)
    notes = []
    try:
        expected = {**ours, **original.outputs(inputs)}
        if max(_errors(ours, expected, forms, batch).values(), default=0) > tolerances.usual_for(full):
            original.look_for_amplifiers(inputs)
            expected = {**ours, **original.outputs(inputs)}
    except (BadInput, Unavailable):
        expected = ours
    if original.trusted:
        text = f"No reference can run a node on the way to {listed(original.trusted)}, so check.py expects our values."
        notes.append(Note.info("own-reference", text))
    doubts = {name: _NO_VALUES for name in full.outputs if name not in expected}
    sample = Sample(batch, expected, forms, _errors(ours, expected, forms, batch), doubts, notes)
    if draws_noise(full):
        with fresh_noise():
            return _doubted(sample, _tensors(full, inputs), _RANDOM)
    if original.amplifiers:
        return _doubted(_with_noise_scales(sample), run_reference(full.original, inputs), _AMPLIFIED)
    return _with_note_of_nothing_found(sample)


def as_emulated(sample: Sample, shipped: Program) -> Sample:
    """Return the sample with the errors of the program that ships."""
    emulated = _tensors(shipped, sample.batch.inputs)
    return replace(sample, predicted=_errors(emulated, sample.expected, sample.forms, sample.batch))


def _doubted(sample: Sample, again: Mapping[str, Array], why: str) -> Sample:
    """Return the sample with a doubt about each tensor that another run, as right as the first, gives otherwise."""
    errors = _errors(again, sample.expected, sample.forms, sample.batch)
    doubts = {name: why for name, error in errors.items() if error > tolerances.FP32}
    return replace(sample, doubts={**sample.doubts, **doubts})


def _with_noise_scales(sample: Sample) -> Sample:
    """Where terms cancel, an output is only rounding noise. The device is then held to giving no more than that."""
    forms = dict(sample.forms)
    for name in (name for name in forms if name in sample.expected):
        if Difference().add(sample.expected[name], sample.expected[name]).reference_rms < _NOISE_SCALE**2:
            forms[name] = replace(forms[name], least_scale=_NOISE_SCALE)
    return replace(sample, forms=forms)


def _with_note_of_nothing_found(sample: Sample) -> Sample:
    selected = [name for name, form in sample.forms.items() if form.rows and form.kind == "values"]
    selected = [name for name in selected if name in sample.expected]
    if not selected or any(sample.expected[name].any() for name in selected):
        return sample
    text = "The model finds nothing in the sample, so a device that never finds anything would pass on it."
    return replace(sample, notes=[*sample.notes, Note.warning("nothing-found", f"{text} Give real inputs or data.")])


def _tensors(program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the inputs and all that the stages give for them, by the names in the user's model."""
    ports = program.ports
    values = ports.entering(inputs)
    for stage in program.stages:
        try:
            values |= interpreter.run_stage(stage, stage.feeds(values))
        except Unavailable:
            # A plugin may have no NumPy meaning. The model still ships if no later stage needs its values.
            if stage is not program.stages[-1]:
                raise
    return values | ports.leaving(values, [name for name, port in ports.outputs.items() if port.name in values])


def _errors(
    found: Mapping[str, Any], expected: Mapping[str, Any], forms: Mapping[str, Form], batch: Batch
) -> dict[str, float]:
    """Return the errors as check.py will work them out."""
    names = [name for name in expected if isinstance(found.get(name), np.ndarray)]
    names = [name for name in names if isinstance(expected[name], np.ndarray)]
    ours, wanted = ({name: _plain(tensors[name]) for name in names} for tensors in (found, expected))
    return Measure(forms).by_output(ours, wanted, batch)


def write_inputs(folder: Path, sample: Sample, stages: Sequence[ShippedStage], first: int = 1) -> list[dict[str, Any]]:
    """Write raw bytes in the engine's type, which is how trtexec reads them, and return the manifest's entries."""
    entries = []
    for number, port in enumerate(entering_ports(stages), first):
        array = as_port_takes(sample.expected[port.original], port)
        if port.type == "string":
            file = f"sample/input-{number}.npy"
            np.save(folder / file, array)
        else:
            file = f"sample/input-{number}.bin"
            (folder / file).write_bytes(array.tobytes())
        entries.append({**named(port), "shape": array.shape, "file": file})
    return entries


def entering_ports(stages: Sequence[ShippedStage]) -> list[StagePort]:
    """Return the ports that no stage gives."""
    made = {x.port for stage in stages for x in stage.outputs}
    return list(dict.fromkeys(x.port for stage in stages for x in stage.inputs if x.port not in made))


def as_port_takes(given: Array, port: StagePort) -> Array:
    if port.type == "string":
        return _plain(given)
    array = rounded(np.atleast_1d(given), port.dtype)
    if array.dtype.kind in "iu" and not np.array_equal(array.ravel(), np.ravel(given)):
        raise BadInput(f"The input '{port.original}' has values that its engine's {port.type} can't hold.")
    return array


def write_expected(
    folder: Path, sample: Sample, stages: Sequence[ShippedStage], outputs: Sequence[str], first: int = 1
) -> list[dict[str, Any]]:
    """Write every tensor that a stage gives, so that a check can go on past a stage that it can't run."""
    entries = []
    for number, port in enumerate((x.port for stage in stages for x in stage.outputs), first):
        name = port.original
        file = None
        if name in sample.expected:
            file = f"sample/expected-{number}.npy"
            np.save(folder / file, _plain(sample.expected[name]))
        entries.append(
            {
                **named(port),
                "is_output": name in outputs,
                "is_scalar": port.is_scalar,
                "file": file,
                "predicted": sample.predicted.get(name, math.nan),
                "doubt": sample.doubts.get(name, ""),
                "form": asdict(sample.forms[name]) if name in sample.forms else None,
            }
        )
    return entries


def named(port: StagePort) -> dict[str, str]:
    return {"name": port.name, "original": port.original, "type": port.type}


def _plain(array: Array) -> Array:
    """Return the array in a type that any NumPy loads without a pickle."""
    array = np.atleast_1d(array)
    if array.dtype.kind in "OS":
        return array.astype(str)
    return wide(array) if array.dtype == BFLOAT16 else array
