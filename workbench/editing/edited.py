"""A loaded model that an edit made of another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from workbench.check.reduction.reduction import packed
from workbench.compile.loaded import Loaded
from workbench.data.inputs import Inputs
from workbench.model import Model, save_model
from workbench.support.files import PathLike, other_than, write_atomically
from workbench.support.notes import Note

SEEDED = Note.info(
    "generated-inputs", "No inputs were given, so they come from seeded ones. Judge accuracy on real data."
)


@dataclass(frozen=True)
class Edit:
    """An edit is a method of the workbench, with the arguments that were given to it."""

    method: str
    options: Mapping[str, Any]
    notes: tuple[Note, ...]
    """What it did, and how that was checked. They are among the model's notes too."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Edited(Loaded):
    before: Loaded
    edit: Edit


@dataclass(frozen=True)
class Outcome:
    """What an edit makes of a model. The rest stays as it was loaded."""

    loaded: Loaded
    notes: Sequence[Note]


def with_model(loaded: Loaded, edited: ir.Model, inputs: Inputs | None = None) -> Loaded:
    """Return `loaded` with another graph. That is in no file, and its weights stay in those of the original."""
    old = loaded.model
    stamps = {file: stamp for file, stamp in old.stamps.items() if file != old.path}
    model = Model(edited, old.name, None, old.files, old.notes, stamps)
    ports = {value.name for value in (*edited.graph.inputs, *edited.graph.outputs)}
    feedback = {name: output for name, output in loaded.feedback.items() if {name, output} <= ports}
    tensors = {*ports, *(y.name for node in edited.graph for y in node.outputs)}
    size_ranges = {name: ends for name, ends in loaded.size_ranges.items() if name in tensors}
    inputs = inputs or loaded.inputs
    return replace(loaded, model=model, exported=model, inputs=inputs, feedback=feedback, size_ranges=size_ranges)


def recorded(outcome: Outcome, before: Loaded, method: str, options: Mapping[str, Any]) -> Edited:
    parts = {each.name: getattr(outcome.loaded, each.name) for each in fields(Loaded)}
    model = outcome.loaded.model
    parts["model"] = parts["exported"] = replace(model, notes=(*model.notes, *outcome.notes))
    return Edited(**parts, before=before, edit=Edit(method, options, tuple(outcome.notes)))


def history(loaded: Loaded) -> tuple[Loaded, list[Edit]]:
    """Return the model as it was before any edit, with today's target, and the edits in their order."""
    edits = list[Edit]()
    first = loaded
    while isinstance(first, Edited):
        edits.insert(0, first.edit)
        first = first.before
    return (with_target_of(loaded, first) if edits else first), edits


def with_target_of(later: Loaded, earlier: Loaded) -> Loaded:
    """Return the `earlier` model with the later one's target, which a device may have set since."""
    return replace(earlier, target=later.target, is_target_given=later.is_target_given)


def files_for(path: PathLike) -> list[Path]:
    """Return where a model and its sample are saved."""
    model = Path(path).expanduser()
    if not model.name:
        return [model, model]
    return [model, model.with_suffix(".inputs.npz")]


def save(loaded: Loaded, path: PathLike) -> list[Path]:
    """Write the model, and beside it the sample unless that was made up. No file that was loaded is replaced."""
    model, sample = files_for(path)
    if loaded.inputs.generated:
        save_model(loaded.model.ir, model, protect=loaded.files)
        return [model]
    other_than(sample, loaded.files)
    content = packed(loaded.inputs.arrays)
    save_model(loaded.model.ir, model, protect=loaded.files)
    write_atomically(sample, content)
    return [model, sample]
