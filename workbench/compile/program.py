"""A model as it ships: plain ONNX in stages, each with the network that was converted from that very ONNX."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from workbench.compile.plan import Plan, plan_title
from workbench.compile.ports import Ports
from workbench.compile.stage import Stage
from workbench.data.ranges.size_range import SizeRange
from workbench.model import save_model
from workbench.model.structure import dead_nodes
from workbench.network.conditions import Condition
from workbench.network.dtypes import Array
from workbench.network.graph import Value
from workbench.rewrites.registry import Change
from workbench.support.files import PathLike, numbered
from workbench.support.notes import Note
from workbench.trt.engine import BuildOptions


@dataclass(frozen=True)
class Declined:
    """A pass found a place for its change, and did not make it."""

    rule: str
    node: str
    reason: str

    @property
    def note(self) -> Note:
        if not self.node:
            return Note.info("rewrite-declined", f"'{self.rule}' was not applied. {self.reason}")
        text = f"'{self.rule}' was not applied at '{self.node}'. {self.reason}"
        return Note.info("rewrite-declined", text, [self.node])


@dataclass(frozen=True)
class Alias:
    """Where a tensor of the user's model is found in the program."""

    name: str
    mask: str | None = None
    """Where the program computes every row along `axis`, the tensor that is true at those which the model has."""
    axis: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """What `compile_program` makes. Nothing may edit its models: a pass works on copies."""

    original: ir.Model
    stages: tuple[Stage, ...]
    """An input of a stage is the model's input, or an earlier stage's output, of that name."""
    uncut: ir.Model
    """The graph that the stages were cut from, before any precision plan."""
    values: Mapping[str, Value]
    """The values of `uncut`, with sizes in terms of the model's inputs."""
    options: BuildOptions
    """The target, and the ranges of the inputs."""
    sample: Mapping[str, Array]
    """Inputs that the program takes."""
    sizes: SizeRange
    conditions: tuple[Condition, ...] = ()
    """What the sizes of the inputs must meet for the program to run."""
    aliases: Mapping[str, Alias | None] = field(default_factory=dict)
    """The user's tensors that are not simply the program's of that name. None where one has no counterpart."""
    changes: tuple[Change, ...] = ()
    declined: tuple[Declined, ...] = ()
    plan: Plan | None = None
    notes: tuple[Note, ...] = ()
    """What to know before trusting the precision plan."""
    when: Mapping[str, bool] = field(default_factory=dict)
    """The value that an input must have, if this is only one branch of the model."""
    ports: Ports = field(default_factory=Ports)

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name or "" for value in self.original.graph.outputs]

    @cached_property
    def dropped(self) -> frozenset[str | None]:
        """The user's nodes that no output depends on, if the program leaves them out."""
        kept = {node for stage in self.stages for node in stage.origins}
        missing = set(self.original.graph) - kept
        if not missing:
            return frozenset()
        return frozenset(node.name for node in missing & dead_nodes(self.original.graph))

    def labelled(self, what: str) -> str:
        """Return `what` with the precision of the plan after it, if there is one."""
        return what if self.plan is None else f"{what} ({plan_title(self.plan)})"

    def save(self, path: PathLike, protect: Iterable[Path]) -> list[Path]:
        """Write the ONNX to `path`, or its stages to `name.1.onnx`, `name.2.onnx` and so on."""
        return save_stages(self.stages, path, protect)


def save_stages(stages: Sequence[Stage], path: PathLike, protect: Iterable[Path]) -> list[Path]:
    paths = numbered(path, len(stages))
    for stage, destination in zip(stages, paths, strict=True):
        save_model(stage.model, destination, protect=protect)
    return paths


def condition_text(when: Mapping[str, bool]) -> str:
    return " and ".join(f"'{name}' is {str(value).lower()}" for name, value in when.items())


def stage_conditions(when: Sequence[Mapping[str, bool]]) -> list[str]:
    """Return a sentence for each stage that runs only for one value of an input."""
    return [f"Stage {number} runs where {condition_text(each)}." for number, each in enumerate(when, 1) if each]
