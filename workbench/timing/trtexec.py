"""Reading the files of trtexec's --exportProfile and --exportLayerInfo."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.model import Model
from workbench.model.scopes import scopes_of
from workbench.model.structure import operators_of
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.json_files import reading_json
from workbench.support.notes import Note
from workbench.support.wording import counted, listed
from workbench.timing.profile import Profile
from workbench.timing.steps import step_profile
from workbench.trt.plan.engine_plan import EnginePlan, with_nodes
from workbench.trt.plan.layer_info import steps_in
from workbench.trt.plan.steps import EngineStep
from workbench.trt.step_names import REFORMAT, NodeFinder

if TYPE_CHECKING:
    from workbench.timing.trtexec_file import StepTime

_MOST_UNDESCRIBED = 0.05
"""The share of the timed steps that the layer file may lack, and still be of the same engine."""


class NamesNoNode(BadInput):
    """A profile can be read, but not joined to the model."""


def read_trtexec(path: PathLike, layers: PathLike | None, model: Model | None = None) -> Profile:
    """Return the profile in trtexec's files. With a `model`, the steps are joined to its nodes."""
    from workbench.timing.trtexec_file import read_step_times

    timed = read_step_times(path)
    names = [entry.name for entry in timed]
    known = () if layers is None else _read_layers(layers, names)
    steps = described_steps(names, known)
    ops = operators_of(model.ir) if model else {}
    label = "/".join(Path(path).expanduser().absolute().parts[-2:])
    plan = with_nodes(EnginePlan(steps, label=label), NodeFinder(ops), ops)
    if model and not any(step.nodes for step in plan.steps):
        raise NamesNoNode(
            f"No step in {path} names a node of '{model.name}'.",
            hint="Load the model that the engine was built from, and pass the file of --exportLayerInfo as layers.",
        )
    scopes = scopes_of(model.ir) if model else None
    profile = step_profile(plan, _time_columns(timed), f"{label}, measured on a GPU by trtexec", scopes)
    if layers is None:
        return profile
    return replace(profile, notes=_layer_notes(plan, known))


class TimedStage(NamedTuple):
    number: int
    """The number is zero for the only stage."""
    times: Sequence[StepTime]
    """The entries of --exportProfile."""
    layers: Any
    """The content of --exportLayerInfo, or None."""
    origins: Mapping[str, str | None]
    """The user's node for each of the stage's."""


def stages_profile(
    stages: Sequence[TimedStage], ops: Mapping[str, str], scopes: Mapping[str, str], label: str
) -> Profile:
    """Return the profile of a shipped model's engines. Raise `ValueError` for layers that are not trtexec's."""
    steps = list[EngineStep]()
    for stage in stages:
        finder = NodeFinder(dict.fromkeys(stage.origins, ""))
        known = steps_in(stage.layers) if stage.layers else ()
        for step in described_steps([entry.name for entry in stage.times], known):
            nodes = tuple(filter(None, map(stage.origins.get, finder(step))))
            steps.append(replace(step, nodes=nodes, stage=stage.number))
    plan = with_nodes(EnginePlan(tuple(steps), label=label), lambda step: step.nodes, ops)
    timed = [entry for stage in stages for entry in stage.times]
    return step_profile(plan, _time_columns(timed), f"{label}, measured by trtexec", scopes)


def _time_columns(timed: Sequence[StepTime]) -> dict[str, list[float]]:
    return {"ms": [entry.ms for entry in timed], "median_ms": [entry.median_ms for entry in timed]}


def _read_layers(path: PathLike, names: Sequence[str]) -> tuple[EngineStep, ...]:
    """Return the steps in a layer file, which must be of the engine whose timed steps have `names`."""
    hint = "trtexec writes one with --exportLayerInfo=FILE --profilingVerbosity=detailed."
    with reading_json(path, "a layer file from trtexec", hint=hint) as document:
        known = steps_in(document)
    missing = _undescribed(names, known)
    if len(missing) > _MOST_UNDESCRIBED * len(names):
        raise BadInput(
            f"{path} describes another engine: it lacks {len(missing):,} of the profile's "
            f"{counted(len(names), 'step')}, such as '{missing[0]}'.",
            hint="Export both files from one engine. Two builds of a model may differ.",
        )
    return known


def _undescribed(names: Sequence[str], known: Sequence[EngineStep]) -> list[str]:
    present = {step.name for step in known}
    return [name for name in names if name not in present]


def _layer_notes(plan: EnginePlan, known: Sequence[EngineStep]) -> tuple[Note, ...]:
    """Return notes on what the layer file, whose steps are `known`, doesn't tell of the timed steps."""

    def nodes_in(names: Sequence[str]) -> dict[str, None]:
        wanted = set(names)
        return {node: None for step in plan.steps if step.name in wanted for node in step.nodes}

    notes = []
    missing = _undescribed([step.name for step in plan.steps], known)
    if missing:
        notes.append(Note.info("undescribed-steps", f"The layer file lacks {listed(missing)}.", nodes_in(missing)))
    untyped = [step.name for step in known if step.inputs and not any(x.type for x in step.inputs)]
    if not any(step.kind for step in known):
        text = "The layer file has only names. Build with --profilingVerbosity=detailed for types and formats."
        notes.append(Note.info("layer-names-only", text))
    elif untyped:
        text = (
            f"The layer file gives no types for {listed(untyped)}, as happens with dynamic shapes. Where such a step "
            "has weights, its precision is theirs. Export the file from a run of the engine, with --shapes."
        )
        notes.append(Note.info("untyped-steps", text, nodes_in(untyped)))
    return tuple(notes)


def described_steps(names: Sequence[str], known: Sequence[EngineStep]) -> tuple[EngineStep, ...]:
    """Return the step for each of a profiler's names. Steps that share a name are taken in order."""
    waiting: dict[str, deque[EngineStep]] = defaultdict(deque)
    for step in known:
        waiting[step.name].append(step)
    steps = []
    for name in names:
        step = waiting[name].popleft() if waiting[name] else EngineStep(name)
        if not step.kind and name.startswith(REFORMAT):
            step = replace(step, kind="Reformat")
        steps.append(step)
    return tuple(steps)
