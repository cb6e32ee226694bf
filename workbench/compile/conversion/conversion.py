"""The conversion of a whole model, made one step at a time as the steps are asked for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from workbench.compile.conversion.frozen_reshapes import nodes_to_free
from workbench.compile.conversion.input_roles import add_input
from workbench.compile.conversion.node_converter import Converter
from workbench.compile.conversion.output_types import output_declarations
from workbench.compile.conversion.step import Step
from workbench.compile.conversion.workspace import Workspace
from workbench.data.ranges.size_range import SizeRange
from workbench.importers.registry import IMPORTERS
from workbench.model.external import weight_bytes
from workbench.model.schemas import input_type
from workbench.model.structure import location_of
from workbench.network import dims
from workbench.network.allowance import allowance_for
from workbench.network.dtypes import Array
from workbench.network.graph import Network, Value
from workbench.network.types import TensorType
from workbench.ops import Tensor
from workbench.rewrites.registry import DYNAMIC_BATCH, RULES, Change, Choices
from workbench.rewrites.rules.frozen import FREE_FROZEN_SIZE
from workbench.support import progress
from workbench.support.collector import collector_paused
from workbench.support.errors import Diagnostic, InvalidModel, Location, Unsupported
from workbench.support.wording import counted
from workbench.targets.target import Target

_MOST_BLOCKERS_IN_AN_ERROR = 5


class Conversion:
    @collector_paused()
    def __init__(
        self,
        model: ir.Model,
        target: Target | None = None,
        choices: Choices | None = None,
        samples: Mapping[str, Array] | None = None,
        size_range: SizeRange | None = None,
        at_load: Sequence[Change] = (),
        when: Mapping[str, bool] | None = None,
        frozen: Collection[str] | None = None,
    ) -> None:
        self._frozen = frozen
        """The nodes at which a Reshape that looks frozen is freed. They are found when the first is met."""
        self.when = when or {}
        """Inputs with one value. Of each If on such an input, only the branch that this chooses is converted."""
        self.model = model
        self.at_load = at_load
        """The changes that `model` already has, beside the user's file."""
        self.target = target or Target()
        self.samples = samples or {}
        self.workspace = Workspace(model)
        """The workspace holds the model as the rewrites so far have left it."""
        self.steps: list[Step] = []
        self._nodes = list(self.workspace.model.graph)
        self.choices = choices or Choices()
        self.range = size_range or SizeRange(model.graph, self.samples, {})
        """Sizes that the user left unsaid follow the others as the steps are made."""
        self._converter = Converter(
            self.workspace, self.target, self.choices, self.samples, self.range, self.when, self._is_frozen
        )
        self.sources = self._converter.sources
        self.positions = self._converter.builder.positions
        self.opset_limit = self._converter.opset_limit
        self._revisions = (IMPORTERS.revision, RULES.revision)
        self._interrupted = False
        self._weight_bytes = weight_bytes(model)
        for value in self.workspace.model.graph.inputs:
            if declared := input_type(value):
                given = Value(_with_named_elements(declared, value.name or ""))
                self.workspace.tensors[value] = Tensor(given)
                self.sources.add_input(given)
                add_input(self.positions, self.workspace.model, value, given, self.samples.get(value.name or ""))

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def is_stale(self) -> bool:
        """Return whether an importer or a rewrite was registered since this began, or a step was cut short."""
        return self._interrupted or self._revisions != (IMPORTERS.revision, RULES.revision)

    def step(self, index: int) -> Step:
        if len(self.steps) <= index:
            self._convert_up_to(index)
        return self.steps[index]

    @collector_paused()
    def _convert_up_to(self, index: int) -> None:
        with allowance_for(self._weight_bytes):
            while len(self.steps) <= index:
                progress.report("Converting", len(self.steps), len(self))
                self._interrupted = True
                self._converter.builder.origin = len(self.steps)
                step, _ = self._converter.convert(self._nodes[len(self.steps)])
                self.steps.append(step)
                self._interrupted = False

    def finish(self) -> list[Step]:
        if self._nodes:
            self.step(len(self) - 1)
        return self.steps

    @cached_property
    def blockers(self) -> list[Diagnostic]:
        """Return every cause that keeps the model from converting, once each."""
        failed = (inner for step in self.finish() if not step.converted for inner in step.walk())
        causes = (step.diagnostic for step in failed if step.status in ("unsupported", "invalid"))
        return list(dict.fromkeys(filter(None, causes)))

    @cached_property
    def model_changes(self) -> list[Change]:
        """Return the changes that the file needs, and that belong to no node. Each has its cause as its caveat."""
        self.finish()
        return [*self.at_load, *output_declarations(self.model, self.workspace, self.target)]

    @cached_property
    def changes(self) -> list[Change]:
        return [*self.model_changes, *(inner.change for step in self.finish() for inner in step.walk() if inner.change)]

    @cached_property
    def network(self) -> Network:
        """Return the whole network, unused layers included. If a node failed, raise an error that lists why."""
        if self.blockers:
            raise self.refusal()
        graph = self.workspace.model.graph
        inputs = {value.name or "": self._value(value) for value in graph.inputs}
        outputs = {value.name or "": self._value(value) for value in graph.outputs}
        return Network(inputs, self._converter.builder.calls, outputs, self._weight_bytes)

    @cached_property
    def values(self) -> dict[str, Value]:
        """Return what each ONNX value has become in the network, by name."""
        self.finish()
        return {value.name or "": x.value for value, x in self.workspace.tensors.items() if value.graph is not None}

    def location(self, origin: int) -> Location:
        return location_of(self.model.graph[origin])

    def _is_frozen(self, node: str) -> bool:
        def convert(frozen: Collection[str], frees_others: bool) -> Conversion:
            choices = self.choices if frees_others else self.choices.with_choice(FREE_FROZEN_SIZE, None, wanted=False)
            return Conversion(self.model, self.target, choices, self.samples, self.range.copy(), (), self.when, frozen)

        if self._frozen is None:
            is_batch_new = any(change.rule == DYNAMIC_BATCH.name for change in self.at_load)
            self._frozen = nodes_to_free(self.model.graph, convert, is_batch_new=is_batch_new)
        return node in self._frozen

    def _value(self, value: ir.Value) -> Value:
        if (tensor := self.workspace.tensor_of(value)) is None:
            raise Unsupported(
                f"'{value.name}' is not a tensor of known rank, as an engine's inputs and outputs must be."
            )
        return tensor.value

    def refusal(self) -> Unsupported | InvalidModel:
        only_invalid = all(step.status != "unsupported" for step in self.steps)
        kind = InvalidModel if only_invalid else Unsupported
        if len(self.blockers) == 1:
            return kind(self.blockers[0])
        shown = "\n".join(map(str, self.blockers[:_MOST_BLOCKERS_IN_AN_ERROR]))
        return kind(f"The model has {counted(len(self.blockers), 'blocker')}.\n{shown}", hint="support() lists all.")


def _with_named_elements(x: TensorType, name: str) -> TensorType:
    """Give each element of a short input a symbol, so that two sizes made from it are known to agree."""
    if not x.could_hold_sizes or 0 in x.shape:
        return x
    token = dims.size_source.set(dims.SizeSource(name))
    contents = x.symbolic()
    dims.size_source.reset(token)
    return replace(x, contents=contents)
