"""A model with its inputs and its range of shapes, made to fit each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.compile.conversion.conversion import Conversion
from workbench.data.axes import SharedName, make_batch_dynamic, name_apart, occurrences
from workbench.data.decoding import Decoder, StepFlag, growing_axes
from workbench.data.feedback import Feedback, find_feedback
from workbench.data.inputs import Inputs, load_inputs
from workbench.data.ranges.shape_values import SizeRanges, read_size_ranges, value_profile
from workbench.data.ranges.shapes import ShapeRequest, ShapeSpec, resolve_profiles, resolve_shapes, shape_profile
from workbench.data.ranges.size_range import SizeRange
from workbench.data.roles import assign_roles
from workbench.data.solving import fitting_sizes
from workbench.model import Model, load_model
from workbench.rewrites.registry import DYNAMIC_BATCH, NAME_AXES_APART, Change, Choices
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import listed, suggestion
from workbench.targets.target import Target
from workbench.trt.client import default_target, with_installed_release
from workbench.trt.engine import BuildOptions

Profiles = tuple[Mapping[str, ShapeRequest], ...]


@dataclass(frozen=True, eq=False)
class Loaded:
    """What `load` was given, read and checked."""

    model: Model
    inputs: Inputs
    profiles: Profiles
    """The ranges of shapes, of which there is at least one."""
    size_ranges: SizeRanges
    target: Target
    exported: Model
    """The model as it was before the `changes`."""
    dynamic_batch: int | None = None
    changes: tuple[Change, ...] = ()
    """What was done to the axes of the inputs."""
    feedback: Feedback = field(default_factory=dict)
    is_target_given: bool = True
    """Whether the user chose the target. If not, a device that is named sets it."""

    @classmethod
    def read(
        cls,
        model: Any,
        inputs: Any = None,
        *,
        size_ranges: Any = None,
        target: str | None = None,
        dynamic_batch: int | None = None,
        profiles: Any = None,
        state: Feedback | None = None,
        roles: Mapping[str, str] | None = None,
        **shapes: ShapeSpec | None,
    ) -> Loaded:
        """Read and check the arguments of `load`."""
        if profiles is not None and any(spec is not None for spec in shapes.values()):
            raise BadInput("Both profiles and shapes are given.", hint="Give the shapes as one more profile.")
        exported = load_model(model)
        assign_roles(exported.ir.graph, roles or {})
        feedback = find_feedback(exported.ir.graph, state)
        chosen = with_installed_release(default_target() if target is None else Target.parse(target))
        axes = _Axes(exported, feedback)
        if dynamic_batch is not None:
            axes.free_batch(dynamic_batch)
        for name in _lengths_of_empty_caches(axes.model, feedback):
            cause = f"The cache has the dimension '{name}' as other inputs do, but is empty at the first step."
            axes.name_apart(name, cause)
        requests, arrays = axes.fit(inputs, profiles, shapes)
        notes = [Note.info(change.rule, f"{change.caveat} {change.summary}".strip()) for change in axes.changes]
        loaded = cls(
            model=replace(axes.model, notes=(*axes.model.notes, *notes)) if notes else exported,
            inputs=arrays,
            profiles=requests,
            size_ranges=read_size_ranges(axes.model, size_ranges),
            target=chosen,
            exported=exported,
            dynamic_batch=dynamic_batch,
            changes=tuple(axes.changes),
            feedback=feedback,
            is_target_given=target is not None,
        )
        for conflict in axes.conflicts:
            loaded._require_untied(conflict)
        return loaded._with_inputs_that_run() if arrays.generated else loaded

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that were read, and must never be overwritten."""
        return (*self.model.files, *self.inputs.files)

    @property
    def notes(self) -> tuple[Note, ...]:
        return (*self.model.notes, *self.inputs.notes, *self.target.notes, *self.doubts)

    @property
    def doubts(self) -> list[Note]:
        """Notes on inputs that prove nothing. An empty cache is usual, and so is a mask of minus infinity."""
        arrays = {k: x for k, x in self.inputs.arrays.items() if isinstance(x, np.ndarray) and k not in self.feedback}
        declared = {value.name: value.shape for value in self.model.ir.graph.inputs}
        empty = [name for name, x in arrays.items() if not x.size and 0 not in list(declared[name] or ())]
        broken = [name for name, x in arrays.items() if x.dtype.kind == "f" and np.isnan(x).any()]
        notes = []
        if empty:
            notes.append(Note.warning("empty-inputs", f"With no elements in {listed(empty)}, a run proves little."))
        if broken:
            notes.append(Note.warning("nan-inputs", f"With NaN in {listed(broken)}, a run proves little."))
        return notes

    @property
    def has_growing_cache(self) -> bool:
        """Whether it is a decoder for which prefill and decode profiles can be proposed."""
        graph = self.model.ir.graph
        return any(growing_axes(graph, self.feedback).values()) and Decoder.of(graph, self.feedback) is not None

    @property
    def profile_names(self) -> list[str]:
        """What each profile is called: "prefill" or "decode" where a decoder's is that, and otherwise its number."""
        graph = self.model.ir.graph
        decoder = Decoder.of(graph, self.feedback) if self.has_growing_cache else None
        names = []
        for number, bounds in enumerate(self.build_options().profiles):
            largest = {name: ends[2] for name, ends in bounds.items()}
            names.append((decoder and decoder.phase_of(largest)) or f"profile {number}")
        return names

    def build_options(self) -> BuildOptions:
        arrays = self.inputs.arrays
        ranges = (shape_profile(self.model, arrays, requests) for requests in self.profiles)
        profiles = ({name: (x.min, x.opt, x.max) for name, x in each.items()} for each in ranges)
        options = BuildOptions.around(arrays, self.target, {}).with_profiles(profiles)
        return replace(options, values={**options.values, **value_profile(self.size_ranges, arrays)})

    def convert(self, choices: Choices, when: Mapping[str, bool] | None = None) -> Conversion:
        sizes = SizeRange(self.model.ir.graph, self.inputs.arrays, *self.profiles)
        sizes.value_ranges = self.size_ranges
        if len(self.profiles) > 1:
            sizes.names = self.profile_names
        return Conversion(self.model.ir, self.target, choices, self.inputs.arrays, sizes, self.changes, when)

    def index_of(self, node: str) -> int:
        return position_of(node, [each.name or "" for each in self.model.ir.graph])

    def _require_untied(self, conflict: SharedName) -> None:
        """Where the graph needs the axes to be equal, it is the shapes that are wrong and not the name."""
        conversion = self.convert(Choices())
        sizes = conversion.range
        for condition in (each for step in conversion.finish() for each in step.conditions):
            ties_them = sum(symbol.startswith(conflict.dimension) for symbol in condition.symbols) > 1
            if ties_them and any(condition.holds(point) is False for point in (sizes.sample, *sizes.ends)):
                raise conflict

    def _with_inputs_that_run(self) -> Loaded:
        if all(value.shape is None or value.shape.is_static() for value in self.model.ir.graph.inputs):
            return self
        conversion = self.convert(Choices())
        conditions = [condition for step in conversion.finish() for condition in step.conditions]
        sizes = SizeRange(self.model.ir.graph, self.inputs.arrays, *self.profiles)
        point = fitting_sizes(sizes, conditions)
        if point == sizes.sample:
            return self
        return replace(self, inputs=load_inputs(self.model, shapes=sizes.shapes_at(point), feedback=self.feedback))


class _Axes:
    """Changes the axes of a model's inputs, on copies, until the shapes that were given can hold."""

    def __init__(self, model: Model, feedback: Feedback) -> None:
        self.model = model
        self.changes: list[Change] = []
        self.conflicts: list[SharedName] = []
        self._feedback = feedback
        self._batches: dict[str, tuple[int, int]] = {}

    def free_batch(self, most: int) -> None:
        self._copy()
        name, exported = make_batch_dynamic(self.model, most)
        self._batches[name] = (exported, most)
        self.changes.append(DYNAMIC_BATCH.at(""))

    def name_apart(self, dimension: str, cause: str) -> None:
        self._copy()
        name_apart(self.model, dimension, self._feedback)
        self.changes.append(replace(NAME_AXES_APART.at(""), caveat=cause))

    def fit(self, inputs: Any, profiles: Any, shapes: Mapping[str, ShapeSpec | None]) -> tuple[Profiles, Inputs]:
        """Read the shapes and the inputs. Axes that share a name, and are given different sizes, are named apart."""
        while True:
            try:
                if profiles is None:
                    requests: Profiles = (resolve_shapes(self.model, batches=self._batches, **shapes),)
                else:
                    requests = resolve_profiles(self.model, profiles, self._batches)
                first, *more = requests
                return requests, load_inputs(
                    self.model, inputs, shapes=first, more_shapes=more, feedback=self._feedback
                )
            except SharedName as conflict:
                if len(occurrences(self.model, conflict.dimension)) < 2:
                    raise
                self.name_apart(conflict.dimension, conflict.diagnostic.cause)
                self.conflicts.append(conflict)

    def _copy(self) -> None:
        self.model = replace(self.model, ir=self.model.ir.clone())


def _lengths_of_empty_caches(model: Model, feedback: Feedback) -> list[str]:
    """Return the dimensions that a merged decoder's empty caches share with other inputs, such as the encoder's."""
    graph = model.ir.graph
    caches = growing_axes(graph, feedback) if StepFlag.of(graph) else {}
    sizes = (x.shape[axis] for x in graph.inputs if x.shape for axis in caches.get(x.name or "", ()))
    names = dict.fromkeys(size.value for size in sizes if not isinstance(size, int) and size.value)
    return [name for name in names if any(x.name not in feedback for x, _ in occurrences(model, name))]


def position_of(node: str, names: Sequence[str]) -> int:
    if node not in names:
        raise BadInput(f"The model has no node '{node}'.", hint=suggestion(node, names).strip())
    return names.index(node)
