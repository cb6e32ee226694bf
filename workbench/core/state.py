"""What a workbench holds: the model, the user's choices, and the results that follow from them.

This is the internal interface, for the app and the commands. Users get `Workbench`, whose every name is a promise.
"""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.conversion.conversion import Conversion
from workbench.conversion.step import Step
from workbench.model import (
    Inputs,
    Model,
    ShapeRequest,
    ShapeSpec,
    load_inputs,
    load_model,
    resolve_shapes,
    shape_profile,
)
from workbench.model.size_ranges import SizeRanges, read_size_ranges, value_profile
from workbench.program.compiler import compile_program
from workbench.program.draft import Draft
from workbench.program.plan import Plan, as_plan
from workbench.program.program import Program
from workbench.rewrites.registry import GRAPH_REWRITES, RULES, Choices
from workbench.support.errors import BadInput
from workbench.support.wording import suggestion
from workbench.targets.target import Target
from workbench.trt.client import default_target
from workbench.trt.engine import BuildOptions

if TYPE_CHECKING:
    from workbench.precision.experiment import Experiment, LabOptions

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Loaded:
    """What `load` was given, read and checked."""

    model: Model
    inputs: Inputs
    shapes: Mapping[str, ShapeRequest]
    size_ranges: SizeRanges
    target: Target

    @classmethod
    def read(
        cls,
        model: Any,
        inputs: Any = None,
        *,
        size_ranges: Any = None,
        target: str | None = None,
        **shapes: ShapeSpec | None,
    ) -> Loaded:
        requests = resolve_shapes(model := load_model(model), **shapes)
        chosen = default_target() if target is None else Target.parse(target)
        arrays = load_inputs(model, inputs, shapes=requests)
        return cls(model, arrays, requests, read_size_ranges(model, size_ranges), chosen)

    @property
    def files(self) -> tuple[Path, ...]:
        """What must never be overwritten."""
        return (*self.model.files, *self.inputs.files)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.model.notes, *self.inputs.notes)

    def build_options(self, inputs: Inputs | None = None) -> BuildOptions:
        """For the loaded inputs, or for others."""
        ranges = shape_profile(self.model, arrays := (inputs or self.inputs).arrays, self.shapes)
        options = BuildOptions.around(arrays, self.target, {n: (r.min, r.opt, r.max) for n, r in ranges.items()})
        return replace(options, values={**options.values, **value_profile(self.size_ranges, arrays)})

    def index_of(self, node: str) -> int:
        return _position(node, [each.name or "" for each in self.model.ir.graph])


class State:
    _conversion: Conversion | None
    _results: dict[Hashable, Any]

    def __init__(self, loaded: Loaded, *, by_parser: bool = False) -> None:
        """With `by_parser`, the network is that of NVIDIA's parser."""
        self.lock = threading.RLock()
        """The app works in a thread while the notebook's cells run, so a workbench serves one caller at a time."""
        self._by_parser = by_parser
        self.open(loaded, Choices())

    def open(self, loaded: Loaded, choices: Choices) -> None:
        """Start afresh, on another model or other settings."""
        self.loaded, self.choices, self.position = loaded, choices, 0
        self._inputs_digest = _digest(loaded.inputs)
        self._forget()

    def choose(self, rewrite: str, node: str | None, *, wanted: bool) -> None:
        known = [each.name for each in (*RULES, *GRAPH_REWRITES)]
        if rewrite not in known:
            raise BadInput(f"There is no rewrite '{rewrite}'.", hint=suggestion(rewrite, known).strip())
        if node is not None:
            _position(node, [each.name or "" for each in self.loaded.model.ir.graph.all_nodes()])
        self.choices = self.choices.with_choice(rewrite, node, wanted=wanted)
        self._forget()

    def go_to(self, position: int) -> Step | None:
        step = self.conversion.step(position - 1) if position else None
        self.position = position
        return step

    @property
    def conversion(self) -> Conversion:
        """Of the user's model, node by node. It is a new object whenever earlier results no longer hold."""
        if self._conversion is None or self._conversion.is_stale:
            self._forget()
            model, target = self.loaded.model.ir, self.loaded.target
            if self._by_parser:
                from workbench.readback.conversion import ParsedConversion

                self._conversion = ParsedConversion(model, target)
            else:
                self._conversion = Conversion(model, target, self.choices, self.loaded.inputs.arrays)
        return self._conversion

    @property
    def verdicts(self) -> list[str]:
        """Those of NVIDIA's parser, one for each node."""
        from workbench.diagnosis.verdicts import nvidia_verdicts

        loaded = self.loaded
        return self.cached("verdicts", lambda: nvidia_verdicts(self.conversion, loaded.inputs.arrays, loaded.model))

    def program(self, precision: Plan | str | None = None) -> Program:
        """A precision is calibrated on the loaded inputs."""
        if precision is not None:
            return self.experiment().program(as_plan(precision))
        return self.cached("program", lambda: compile_program(Draft(self.conversion, self.loaded.build_options())))

    def experiment(self, options: LabOptions | None = None) -> Experiment:
        """The last one with the loaded inputs is kept, and the last with files, for as long as they hold the same."""
        from workbench.precision.experiment import Experiment, LabOptions

        options, program = options or LabOptions(), self.program()
        slot = ("experiment", any(source is not None for source in options.sources))
        kept: Experiment | None = self._results.get(slot)
        has_same_files = kept and options.has_content and kept.options.sources == options.sources
        if kept and has_same_files and kept.content == options.content():
            return kept
        made = Experiment(self.loaded.model, self.loaded.inputs, self.conversion, program, options)
        if options.has_content:
            self._results[slot] = made
        return made

    def cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keep a result for as long as the conversion holds, and nobody has written to the inputs' arrays."""
        if (digest := _digest(self.loaded.inputs)) != self._inputs_digest:
            self._inputs_digest = digest
            self._forget()
        _ = self.conversion
        results = self._results
        if key not in results:
            results[key] = compute()
        return results[key]

    def _forget(self) -> None:
        self._conversion, self._results = None, {}


def _digest(inputs: Inputs) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    digest.update(pickle.dumps(inputs.arrays, 5, buffer_callback=lambda buffer: digest.update(buffer.raw())))
    return digest.digest()


def _position(node: str, names: list[str]) -> int:
    if node not in names:
        raise BadInput(f"The model has no node '{node}'.", hint=suggestion(node, names).strip())
    return names.index(node)
