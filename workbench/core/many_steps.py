"""Running a workbench's model for many steps, each on the state that the last one gave."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from workbench.check.comparison import drift
from workbench.check.comparison.comparison import Comparison, compare_nodes
from workbench.compile.loaded import Loaded
from workbench.compile.plan import Plan
from workbench.data.decoding import Decoder, StepFlag, Tensors
from workbench.data.fitting import fit_inputs
from workbench.data.generating_tokens import Run
from workbench.data.ranges.shapes import ShapeRequest
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device
from workbench.model.reference import whole_reference
from workbench.network.dtypes import Array
from workbench.precision.experiments import Experiments
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import listed, shape_text, suggestion


def runner(experiments: Experiments, plan: Plan | None, device: Device) -> Run:
    """Return a function that runs any inputs, each through the program of the branch that they are for."""
    return lambda inputs: device.run(experiments.program(plan, inputs), inputs)


def runner_in_range(experiments: Experiments, plan: Plan | None, device: Device) -> Run:
    """Return a `runner` that refuses a step which is larger than the engine takes, as the CPU would run any."""
    run = runner(experiments, plan, device)
    steps = count()

    def run_in_range(inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        step = next(steps)
        excess = _excess(experiments.setup.loaded, inputs)
        if excess:
            cause = f"The engine won't take token {step + 1} of those asked for: {excess}."
            raise BadInput(cause, hint="Ask for fewer or shorten the prompt, or load the model with larger shapes.")
        return run(inputs)

    return run_in_range


def _excess(loaded: Loaded, inputs: Mapping[str, Array]) -> str | None:
    """Say how `inputs` pass the largest shapes of the nearest profile, if they pass those of all.

    A size that the user left unsaid is no limit, since a model is often loaded with no range just to be run.
    """
    overs = [_over(requests, inputs) for requests in loaded.profiles]
    nearest = min(overs, key=lambda over: sum(over.values()))
    if not any(nearest.values()):
        return None
    number = overs.index(nearest)
    key = max(nearest, key=nearest.__getitem__)
    most = shape_text(loaded.profiles[number][key].max)
    return f"'{key}' is {shape_text(np.shape(inputs[key]))}, and {loaded.profile_names[number]} takes up to {most}"


def _over(requests: Mapping[str, ShapeRequest], inputs: Mapping[str, Array]) -> dict[str, int]:
    """Return by how much the sizes of each input pass the largest that were asked for, in all."""
    over = {}
    for name, request in requests.items():
        sizes = zip(np.shape(inputs.get(name, 0)), request.max, strict=False)
        over[name] = sum(max(size - most, 0) for size, most in sizes if most is not None)
    return over


def compare_steps(
    experiments: Experiments,
    steps: Any,
    plan: Plan | None,
    device: Device,
    tolerance: float | None,
    *,
    every_node: bool,
) -> drift.Drift:
    """Take the arguments of `Workbench.compare_steps`, and compare."""
    loaded = experiments.setup.loaded
    is_count = isinstance(steps, int | np.integer)
    decoder = Decoder.of(loaded.model.ir.graph, loaded.feedback) if is_count else None
    if not loaded.feedback and decoder is None:
        hint = "Say which output feeds which input, as in load(..., state={'h_in': 'h_out'})."
        raise BadInput("The model has no state that its names tell of.", hint=hint)
    fresh = repeat({}, steps) if is_count else _fresh_inputs(loaded, steps)
    first = next(fresh, None)
    if first is None:
        raise BadInput(f"There must be at least 1 step, not {steps if is_count else 'none'}.")
    where = "emulated on the CPU" if plan else "run on the CPU"
    if not isinstance(device, Emulation):
        where = "run on a GPU"
    reference = whole_reference(loaded.model.ir)
    excesses: list[str | None] = []

    def watched(inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        excesses.append(_excess(loaded, inputs))
        return reference(inputs)

    found = drift.compare_steps(
        [_contender(experiments, each, device, tolerance) for each in dict.fromkeys((None, plan))],
        watched,
        dict(loaded.inputs.arrays),
        chain([first], fresh),
        loaded.feedback,
        decoder,
        every_node=every_node,
        source=f"the converted network, {where}, against onnxruntime",
    )
    outside = next((step for step, excess in enumerate(excesses) if excess), None)
    if outside is None:
        return found
    note = Note.warning("steps-past-range", f"The engine won't take step {outside}: {excesses[outside]}.")
    return replace(found, nodes=replace(found.nodes, notes=(note, *found.nodes.notes)))


def _contender(experiments: Experiments, plan: Plan | None, device: Device, tolerance: float | None) -> drift.Contender:
    limit = experiments.usual_error(plan) if tolerance is None else tolerance

    def nodes(ours: Tensors, theirs: Tensors) -> Comparison:
        return compare_nodes(experiments.program(plan, ours), ours, device, limit, reference_inputs=theirs)

    label = plan.default.upper() if plan else "its own precision"
    return drift.Contender(label, limit, runner(experiments, plan, device), nodes)


def _fresh_inputs(loaded: Loaded, steps: Any) -> Iterator[Tensors]:
    """Give each step's own inputs, from a dict, or from an array where just one input is neither state nor a scalar."""
    if isinstance(steps, str | Mapping) or not isinstance(steps, Iterable):
        raise BadInput("The steps are a number, or the new inputs of each step: a list of dicts or of arrays.")
    arrays = loaded.inputs.arrays
    flag = StepFlag.of(loaded.model.ir.graph)
    streamed = [name for name, x in arrays.items() if name not in loaded.feedback and np.size(x) > 1]
    for number, step in enumerate(steps):
        if not isinstance(step, Mapping) and len(streamed) != 1:
            raise BadInput(f"Step {number} must be a dict, since the model takes {listed(streamed)}.")
        given = dict(step) if isinstance(step, Mapping) else {streamed[0]: step}
        unknown = next((name for name in given if name not in arrays), None)
        if unknown is not None:
            hint = suggestion(unknown, arrays).strip()
            raise BadInput(f"Step {number}: the model has no input '{unknown}'.", hint=hint)
        if flag and number and flag.name not in given:
            given |= flag.set(arrays, is_later=True)
        fitted, _ = fit_inputs(loaded.model, arrays | given, label=f"Step {number}", shared_names=False)
        yield {name: fitted[name] for name in given}
