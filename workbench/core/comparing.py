"""Comparing the current model with the original or another reference, on whichever device was named."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import onnx

from workbench.check import tolerances
from workbench.check.building import build
from workbench.check.comparison.comparison import Comparison, compare_model
from workbench.check.comparison.on_device import compare_on_device
from workbench.check.comparison.others.function import OtherFunction
from workbench.check.comparison.others.model import OtherModel
from workbench.check.comparison.others.other import Other
from workbench.check.comparison.others.paired import Contest, compare_with
from workbench.check.comparison.others.ports import pair_inputs
from workbench.compile.loaded import Loaded
from workbench.compile.plan import Plan, as_plan
from workbench.compile.program import Program
from workbench.compile.setup import Setup
from workbench.core.current import Current
from workbench.core.named_devices import program_for, usual_error
from workbench.data.batch import padding_mask
from workbench.data.fitting import fit_inputs
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device
from workbench.devices.gpu import LocalGpu
from workbench.model import Model, load_model
from workbench.rewrites.registry import KEEP_ON_HOST
from workbench.support import progress
from workbench.support.errors import BadInput, Unsupported
from workbench.support.notes import Note

if TYPE_CHECKING:
    from workbench.precision.search.tuned import Tuning

_GENERATED = Note.warning("generated-inputs", "The inputs are generated, not real data.")
_NOT_CONVERTED = Note.warning(
    "not-converted", "The model is blocked, so onnxruntime has run the nodes that don't convert. `check` lists them."
)


def compare_program(
    current: Current, device: Device, plan: Plan | None, tolerance: float | None, mask: str | None, notes: list[Note]
) -> Comparison:
    inputs = current.setup.loaded.inputs
    limit = usual_error(current, device, plan) if tolerance is None else tolerance
    real = padding_mask(inputs.arrays, mask)
    notes = [*notes, *_doubts_on(current.setup.loaded)]
    if device.is_the_target:
        return compare_on_device(program_for(current, device, plan), device, limit, mask, notes)

    def compare() -> Comparison:
        return compare_model(program_for(current, device, plan), device, limit, real, notes)

    if isinstance(device, Emulation):
        return current.remembered((compare_model, limit, mask), compare)
    return compare()


def compare_tuning(tuning: Tuning, device: Device, *, is_plain: bool) -> Comparison:
    """Compare a tuning by its own criteria. A call `is_plain` if it gives no tolerance or mask beside those."""
    from workbench.devices.trtexec.device import Trtexec
    from workbench.precision.search.on_device import comparison_on
    from workbench.precision.search.tuned import comparison_of

    _require_tuning(tuning)
    if not is_plain or isinstance(device, LocalGpu):
        cause = "A tuning is compared on the CPU or by trtexec, by its own budget and mask."
        raise BadInput(cause, hint="Or pass its `plan`.")
    return comparison_on(tuning, device) if isinstance(device, Trtexec) else comparison_of(tuning)


def compare_with_reference(
    current: Current,
    reference: Any,
    device: Device,
    precision: Tuning | Plan | str | None,
    tolerance: float | None,
    mask: str | None,
    notes: list[Note],
) -> Comparison:
    """Compare with another model or a function, on the loaded inputs."""
    loaded = current.setup.loaded
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise BadInput(f"The tolerance must be finite, and zero or more, but is {tolerance}.")
    real = padding_mask(loaded.inputs.arrays, mask)
    other = _other(reference, current.setup)
    notes = [*notes, *_doubts_on(loaded)]
    if isinstance(precision, str):
        precision = as_plan(precision)
    if isinstance(precision, Plan | None):
        plain = _plain_program(current.setup, notes)
        if precision is None and isinstance(device, Emulation):
            program = plain
            usual = tolerances.usual_for(plain)
        else:
            program = program_for(current, device, precision)
            usual = usual_error(current, device, precision)
    else:
        program, plain, usual = _of_tuning(precision, loaded)
    if device.is_the_target:
        build(program, device).require_accepted()
    with progress.bar():
        return compare_with(Contest(program, device, plain, usual, tolerance, real), other, notes)


def _doubts_on(loaded: Loaded) -> list[Note]:
    """Return the reasons why agreeing on the loaded inputs may prove little."""
    return [_GENERATED, *loaded.doubts] if loaded.inputs.generated else loaded.doubts


def _plain_program(setup: Setup, notes: list[Note]) -> Program:
    """Return the program with no plan. Whether two exports are the same is worth knowing of a blocked one too."""
    try:
        return setup.program
    except Unsupported:
        notes.append(_NOT_CONVERTED)
        return setup.choose(KEEP_ON_HOST.name).program


def _of_tuning(tuning: Tuning, loaded: Loaded) -> tuple[Program, Program, float]:
    """Return a tuning's program, the same with no plan, and its tolerance. A metric's budget is no such thing."""
    _require_tuning(tuning)
    experiment = tuning._experiment
    if experiment.inputs is not loaded.inputs:
        raise BadInput("That tuning is of another workbench.", hint="Tune again, or pass its `plan`.")
    usual = experiment.tolerance(tuning.plan) if experiment.measure.needs_labels else tuning.budget
    return tuning._program, experiment.full, usual


def _require_tuning(tuning: Any) -> None:
    from workbench.precision.search.tuned import Tuning

    if not isinstance(tuning, Tuning):
        raise BadInput(f"A precision is a name, a plan or a tuning, not {tuning!r:.40}.")


def _other(reference: Any, setup: Setup) -> Other:
    loaded = setup.loaded
    graph = loaded.model.ir.graph
    arrays = {x.name or "": loaded.inputs.arrays[x.name or ""] for x in graph.inputs}
    if callable(reference):
        return OtherFunction(reference, arrays)
    if not isinstance(reference, str | os.PathLike | bytes | onnx.ModelProto | Model):
        raise BadInput(
            f"A reference is an ONNX model, a workbench or a function, not {type(reference).__name__}.",
            hint="To compare with stored arrays, give a function that returns them.",
        )
    model = load_model(reference)
    model.require_own_weights()
    names = pair_inputs(graph, arrays, model.ir.graph, [setup.flag.name] if setup.flag else [])
    label = "The reference can't take the model's inputs"
    fitted, notes = fit_inputs(model, {its: arrays[name] for name, its in names.items()}, label=label)

    def converted() -> Program:
        return Setup(Loaded.read(model, fitted, target=str(loaded.target))).choose(KEEP_ON_HOST.name).program

    return OtherModel(model, fitted, names, converted, [note.prefixed("For the reference: ") for note in notes])
