"""Where the layers and the log lines of the running importer go."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from workbench.network.conditions import Condition, recorded_conditions
from workbench.network.dtypes import INT8, Array
from workbench.network.graph import Call, Value
from workbench.network.inference import infer
from workbench.network.layer import Layer
from workbench.network.layers.layout import Shape
from workbench.network.layers.quantization import Dequantize, Quantize
from workbench.network.positions import Positions
from workbench.support.errors import BadInput, Unsupported
from workbench.support.notes import Note
from workbench.targets.limits import require_within_limits
from workbench.targets.target import Target

_TOO_LARGE_TO_FOLD = "The layer reads only constants, but is not folded, as its result would take much more room."

Wording: TypeAlias = str | Callable[[], str]
"""A sentence, or a function that makes it when the log is read, which few logs ever are."""


class Reason(NamedTuple):
    """A reason is a sentence of a node's log."""

    kind: Literal["decision", "way", "purpose", "limit"]
    """A decision always holds. The way in which layers serve the node, the purpose of a helper layer and what would
    have been refused are said only of a node that has layers."""
    wording: Wording
    value: Value | None = None
    """If this is given, the sentence holds only while a layer of the node gives that value."""

    @property
    def text(self) -> str:
        return self.wording if isinstance(self.wording, str) else self.wording()


class Mark(NamedTuple):
    calls: int
    conditions: int
    reasons: int


@dataclass
class Builder:
    target: Target = field(default_factory=Target)
    calls: list[Call] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    """Those of the nodes that are under way. They are rolled back with the layers."""
    origin: int = 0
    conditions: list[Condition] = field(default_factory=list)
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest value of each size that the user has given a range."""
    positions: Positions = field(default_factory=Positions)
    varying: set[Value | None] = field(default_factory=set)
    """The values that change from one iteration of a loop to the next."""
    folding_room: float = math.inf
    """The elements that may still be folded. Without such a limit, each Concat of a chain could double a constant."""

    def add(self, layer: Layer, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        """Add `layer`, unless its results are known already: then they become constants."""
        types = infer(layer, [None if value is None else value.type for value in inputs], self.folding_room)
        if types and all(y.is_known for y in types):
            self.count_folded((y.contents for y in types), inputs[0].weights if inputs and inputs[0] else None)
            return tuple(Value(y, y.contents) for y in types)
        _refuse_int8_constants(layer, inputs)
        require_within_limits(self.target, layer, [*(value.type for value in inputs if value), *types])
        outputs = tuple(map(Value, types))
        if self.varying and not self.varying.isdisjoint(inputs) and not isinstance(layer, Shape):
            self._require_steady_sizes(layer, inputs)
            self.varying.update(outputs)
        self.calls.append(Call(layer, tuple(inputs), outputs, self.origin))
        self.positions.follow(self.calls[-1])
        if outputs and layer.foldable and all(x is None or x.weights is not None for x in inputs):
            self.reasons.append(Reason("purpose", _TOO_LARGE_TO_FOLD, outputs[0]))
        return outputs

    def count_folded(self, results: Iterable[Array | None], source: Array | None = None) -> None:
        """Take the results of a folding off the room, but for views of `source`."""
        for y in results:
            if y is not None and (source is None or not np.may_share_memory(y, source)):
                self.folding_room -= y.size

    def mark(self) -> Mark:
        return Mark(len(self.calls), len(self.conditions), len(self.reasons))

    def roll_back(self, mark: Mark) -> None:
        del self.calls[mark.calls :], self.conditions[mark.conditions :], self.reasons[mark.reasons :]

    def _require_steady_sizes(self, layer: Layer, inputs: Sequence[Value | None]) -> None:
        if any(value in self.varying for slot, value in enumerate(inputs) if slot in layer.size_inputs):
            raise Unsupported(
                "A size or a position changes with each iteration of the loop, but TensorRT works those out before "
                "a loop starts. Its parser lets this pass, and the build fails.",
                hint="Pick elements with Gather (x[i], not x[i:i+1]), and mask instead of cutting.",
                fix="unroll-loop",
            )

    def active(self) -> _Activation:
        """Return a context in which tensor operations add their layers and conditions to this builder."""
        return _Activation(self)


class _Activation:
    """This is a class since it is entered for each node, where `contextmanager` took a tenth of the time."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __enter__(self) -> Builder:
        self._tokens = _active.set(self._builder), recorded_conditions.set(self._builder.conditions)
        return self._builder

    def __exit__(self, *_: object) -> None:
        _active.reset(self._tokens[0])
        recorded_conditions.reset(self._tokens[1])


def _refuse_int8_constants(layer: Layer, inputs: Sequence[Value | None]) -> None:
    if layer.is_plugin or isinstance(layer, Quantize | Dequantize):
        return
    if any(value and value.weights is not None and value.type.dtype == INT8 for value in inputs):
        raise Unsupported(
            f"An int8 constant feeds a {type(layer).__name__} layer, but TensorRT lets one feed only a Dequantize.",
            hint="Store the constant as int32, and cast the other operands to match.",
        )


_active: ContextVar[Builder | None] = ContextVar("builder", default=None)


def current() -> Builder:
    if (builder := _active.get()) is None:
        raise BadInput("Tensor operations work only while an importer runs.", stage="convert")
    return builder


def note(text: Wording) -> None:
    """Say in the node's log what the importer decided, and why.

    Args:
        text: A sentence, or a function without arguments that returns one when the log is read.

    Example:
        >>> ops.note(f"The {groups} groups are shuffled by a transpose between two reshapes.")
    """
    current().reasons.append(Reason("decision", text))


def lowers_as(text: Wording) -> None:
    """Say in the node's log which layers serve the operator and why, unless they are all folded."""
    current().reasons.append(Reason("way", text))


def limit(text: Wording) -> None:
    """Say in the node's log what would have made the node fail."""
    current().reasons.append(Reason("limit", text))


def warn(text: str) -> None:
    """Say in the node's log that the meaning changes, or may."""
    current().notes.append(Note.warning("meaning-changes", text))
