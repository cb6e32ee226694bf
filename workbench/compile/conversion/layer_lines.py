"""A node's layers in words, with the exact properties of each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from workbench.network.graph import Call, Value
from workbench.network.layers.control import If, Loop, bodies_of
from workbench.network.phrases import Mention, elements_text
from workbench.network.types import TensorType


@dataclass(frozen=True)
class LayerLine:
    """A layer line is one of TensorRT's layers, as a log shows it.

    Attributes:
        kind: TensorRT's name for the layer, such as "Shuffle".
        action: What it does to its inputs, such as "reshape 'x' to [batch, 64]".
        result: The name and the type of each result. Those that only another layer reads are t1, t2 and so on.
        why: The reason for a helper layer, or "".
        exact: The layer with TensorRT's names for its properties, and the type of each input.
        depth: The number of loops and conditionals of this node that it lies in.
        branch: "then" or "else" in a branch of a conditional, and otherwise "".
    """

    kind: str
    action: str
    result: str
    why: str
    exact: str
    depth: int
    branch: str

    def __str__(self) -> str:
        branch = f"{self.branch}: " if self.branch else ""
        result = f" -> {self.result}" if self.result else ""
        return f"{'  ' * self.depth}{branch}{self.kind}: {self.action}{result}"


def typed(x: TensorType) -> str:
    """Return a type, with its elements if they can be shown."""
    elements = elements_text(x)
    return f"{x} = {elements}" if elements else str(x)


def caption_of(call: Call) -> str:
    """Return what a layer does without the names of its tensors, such as "convert x to float32"."""
    letters = (f"x{number}" if number > 2 else "xyz"[number] for number in count())
    mentions = [None if x is None else Mention(_constant_text(x) or next(letters), x.type) for x in call.inputs]
    return call.layer.describe(*mentions)


class LayerWriter:
    """A layer writer names the tensors of one node's layers, and writes a line for each layer."""

    def __init__(
        self, names: Mapping[Value, str], purposes: Mapping[Value | None, str], ends: Collection[Value | None] = ()
    ) -> None:
        """`names` are those of the node's ports, and `purposes` say why the layers that give those values are there.

        The `ends` are no part of a helper's work: they serve an operator, or nothing needs them.
        """
        self._ends = ends
        self._names = dict(names)
        self._stored = [value for value in names if value.weights is not None]
        self._purposes = purposes
        self._numbers = count(1)
        self._states = count(1)

    def lines(self, calls: Sequence[Call], depth: int = 0, branch: str = "") -> Iterator[tuple[Call, LayerLine]]:
        for call in calls:
            for y in call.outputs:  # A reason may name a later result, and the numbers are to rise all the same.
                self._name(y)
        goals = self._goals(calls)
        for call in calls:
            yield call, self._line(call, goals, depth, branch)
            if isinstance(call.layer, Loop):
                self._name_parameters(call.layer, call.inputs[1:])
            labels = ("then", "else") if isinstance(call.layer, If) else ("",)
            for body, label in zip(bodies_of(call.layer), labels, strict=False):
                yield from self.lines(body.calls, depth + 1, label)

    def _name_parameters(self, loop: Loop, arguments: Sequence[Value | None]) -> None:
        """Name what a body reads but no layer gives, where the model has no name for it."""
        states, slices, _ = loop.split(loop.body.parameters)
        for state in states:
            if state not in self._names:
                self._names[state] = f"state {next(self._states)}"
        for part, whole in zip(slices, loop.split(arguments)[1], strict=True):
            if whole is not None:
                self._names.setdefault(part, f"a slice of {self._name(whole)}")

    def _goals(self, calls: Sequence[Call]) -> dict[Value, Value]:
        """Map each number or list on the way to a helper layer's result to the nearest one that has a purpose."""
        goals: dict[Value, Value] = {}
        for call in reversed(calls):
            for y in call.outputs:
                goal = y if y in self._purposes else goals.get(y)
                if goal is not None and y.type.rank < 2 and y not in self._ends:
                    goals |= {x: goal for x in call.inputs if x and x.type.rank < 2 and x not in self._ends}
        return goals

    def _why(self, y: Value, goals: Mapping[Value, Value]) -> str:
        if y in self._purposes:
            return self._purposes[y]
        return f"It is a step towards {self._name(goals[y])}." if y in goals else ""

    def _line(self, call: Call, goals: Mapping[Value, Value], depth: int, branch: str) -> LayerLine:
        layer = call.layer
        action = layer.describe(*(None if x is None else Mention(self._name(x), x.type) for x in call.inputs))
        result = "; ".join(f"{self._name(y)}, {typed(y.type)}" for y in call.outputs)
        why = next(filter(None, (self._why(y, goals) for y in call.outputs)), "")
        inputs = ", ".join("none" if x is None else typed(x.type) for x in call.inputs)
        return LayerLine(type(layer).__name__, action, result, why, f"{layer} of {inputs}", depth, branch)

    def _name(self, value: Value) -> str:
        if value.weights is not None:
            source = next((each for each in self._stored if _holds_same(value, each)), None)
            is_plain = value.weights.size == 1 or (value.type.could_hold_sizes and elements_text(value.type))
            if source is not None and not is_plain:
                return self._names[source]
            return _constant_text(value)
        if value not in self._names:
            self._names[value] = f"t{next(self._numbers)}"
        return self._names[value]


def _constant_text(value: Value) -> str:
    if value.weights is None:
        return ""
    if value.weights.size == 1:
        return elements_text(TensorType.of(value.weights.reshape(())))
    return elements_text(value.type) or f"a constant {value.type}"


def _holds_same(value: Value, stored: Value) -> bool:
    """Tell whether a constant is a stored one, perhaps with more axes of size 1."""
    a = value.weights
    b = stored.weights
    if a is None or b is None or a.size != b.size:
        return False
    return a is b or (np.may_share_memory(a, b) and a.squeeze().strides == b.squeeze().strides)
