"""The last judging of a tuning, by a device with trtexec. The search itself stays on the CPU, since builds are slow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from workbench.check.agreement import agree, shortfall
from workbench.check.comparison.comparison import Comparison
from workbench.check.comparison.on_device import compare_on_device
from workbench.compile.program import Program
from workbench.data.batch import Batch
from workbench.devices.trtexec.device import Trtexec
from workbench.devices.trtexec.opening import open_device
from workbench.precision.search.tuned import Tuning
from workbench.support.errors import BadInput, EngineError
from workbench.support.notes import Note, distinct
from workbench.support.wording import counted

# Each batch is a call of trtexec, which loads the engine anew.
_MOST_RUNS = 256
_EMULATED = "emulated-error"
_OUTDATED = ("all-data-run", "device-differs", "device-fault", "not-on-device", "worse-on-device")
_WAY_ROUND = "`repair` with this device and the plan as its precision looks for a fault there, and a way round."


def judged_last(device: str | None, tuned: Callable[[], Tuning]) -> Tuning:
    """Tune, and have the device judge the result, if one is named. One that is out of reach fails at once."""
    if device is None:
        return tuned()
    judge = open_device(device)
    tuning = tuned()
    if tuning.interrupted:
        note = Note.warning("not-on-device", f"The search was interrupted, so {judge.title} has not judged the plan.")
        return replace(tuning, notes=(note, *tuning.notes))
    return judged_on(tuning, judge)


def judged_on(tuning: Tuning, device: Trtexec) -> Tuning:
    """Hold the plan's engine on `device` to the tuning's own measure and budget, on the samples that judged it."""
    emulated = tuning._judgement.agreement
    data = emulated.criteria.data[:_MOST_RUNS]
    program = _taking(tuning._program, data)
    notes = [*device.notes_on(program.options.target), *(x for x in tuning.notes if x.code not in _OUTDATED)]
    try:
        found = agree(program, tuning._experiment.original, replace(emulated.criteria, data=data, rest=tuple), device)
    except EngineError as error:
        text = f"{device.title} makes no engine of the plan that runs. {error.diagnostic.cause} {_WAY_ROUND}"
        return replace(tuning, notes=(Note.error("device-fault", text), *notes))
    estimate = found.estimate
    if estimate is None:
        assert found.unchecked is not None
        raise BadInput(found.unchecked.diagnostic)
    if found.fault is None and emulated.fault not in emulated.edges:  # The device has not run the rest of the data.
        found = replace(found, fault=emulated.fault)
    found = replace(found, criteria=emulated.criteria, source=f"Measured by {device.title}")
    if not any(note.code == _EMULATED for note in notes):  # Otherwise another device's judgement came between.
        text = f"Emulated, and run on {counted(emulated.samples, 'sample')} in all, the plan gave {emulated.error:.3g}."
        notes.insert(0, Note.info(_EMULATED, text))
    if emulated.holds and not found.holds:
        text = f"It does worse on this device. If it misses narrowly, tune to a smaller budget. {_WAY_ROUND}"
        notes.insert(0, Note.warning("worse-on-device", text))
    samples = sum(batch.size for batch in data)
    judgement = replace(tuning._judgement, agreement=found, estimate=estimate, samples=samples)
    return replace(tuning, error=found.error, notes=distinct(notes), _judgement=judgement)


def comparison_on(tuning: Tuning, device: Trtexec) -> Comparison:
    """Compare a tuning's nodes on `device`. The verdict is that of its own measure, data and budget there."""
    experiment = tuning._experiment
    nodes = compare_on_device(tuning._program, device, experiment.tolerance(tuning.plan), experiment.options.mask, [])
    judged = judged_on(tuning, device)
    agreement = judged._judgement.agreement
    measure = f"{agreement.criteria.measure.title} on the tuning's data"
    error = judged.error if judged.met or judged.error > tuning.budget else np.inf
    notes = distinct([*shortfall(agreement), *judged.notes, *nodes.notes])
    return replace(nodes, errors={measure: error}, tolerance=tuning.budget, measure=measure, notes=notes)


def _taking(program: Program, data: Sequence[Batch]) -> Program:
    """Return `program` with a range that takes all the batches, or each shape would be a build of its own."""
    options = program.options
    outside = [batch.inputs for batch in data if options.profile_of(batch.inputs) is None]
    if not outside:
        return program
    shapes = {}
    for name, (_, usual, _) in options.shapes.items():
        seen = [end for profile in options.profiles for end in profile[name]]
        seen += [np.shape(inputs[name]) for inputs in outside if name in inputs]
        shapes[name] = (tuple(np.min(seen, 0).tolist()), usual, tuple(np.max(seen, 0).tolist()))
    return replace(program, options=options.with_profiles([shapes]))
