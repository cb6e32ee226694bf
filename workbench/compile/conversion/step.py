"""The record of one node's conversion."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.network.conditions import Condition
from workbench.network.graph import Call, Value
from workbench.network.layers.control import bodies_of, nested_calls
from workbench.network.types import TensorType, show
from workbench.rewrites.registry import Change
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note

Status = Literal["native", "rewritten", "plugin", "unsupported", "invalid", "blocked"]
CONVERTED: tuple[Status, ...] = ("native", "rewritten", "plugin")

_MOST_ELEMENTS_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Port:
    """A port is an input or an output of a node."""

    name: str
    value: Value | None
    """The value is None where the port is absent, or nothing is known of it."""

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.name}: unknown" if self.name else "absent"
        kind = "tensor" if self.value.weights is None else "constant"
        return f"{self.name}: {kind} {self.type_text}"

    @property
    def elements(self) -> str:
        """The elements as text, if they are known and few."""
        return _elements(self.value.type) if self.value else ""

    @property
    def type_text(self) -> str:
        """The type of a known value, with its elements."""
        assert self.value is not None
        return f"{self.value.type} = {self.elements}" if self.elements else str(self.value.type)


@dataclass(frozen=True, repr=False, slots=True)
class Step:
    """A step is the conversion of one node. It prints as its log.

    Attributes:
        node: The node's name.
        op: Its operator.
        status: "native", "rewritten", "plugin", "unsupported", "invalid" or "blocked".
        log: What the importer was given, decided and added, as text.
        layers: A line for each TensorRT layer that the node added.
        diagnostic: Why the node failed, or why it had to be rewritten. None if it did neither.
        fix: What was done about that, or what could be.
        inner: The steps of a subgraph's, a function's or a rewrite's nodes.

    Example:
        >>> step = bench.step()
        >>> step.op, step.status
        ('Conv', 'native')
    """

    node: str
    op: str
    index: int
    """The position in the main graph of this node, or of the one that it lies in."""
    status: Status
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    calls: tuple[Call, ...] = ()
    """The layers added, those of inner steps included."""
    notes: tuple[Note, ...] = ()
    diagnostic: Diagnostic | None = None
    change: Change | None = None
    inner: tuple[Step, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """What the node's layers need of the sizes. Those of a body have guards that say where it runs."""
    source: str = ""
    """The node in a body of the user's model that this one is, or came from."""

    @property
    def converted(self) -> bool:
        return self.status in CONVERTED

    @property
    def fix(self) -> str:
        """Return what was done about the diagnostic, or what could be."""
        if self.change:
            return f"{self.change.rule}: {self.change.summary} {self.change.caveat}".strip()
        return self.diagnostic.hint if self.diagnostic else ""

    @property
    def layers(self) -> list[str]:
        """Return one line for each TensorRT layer that the node added."""
        lines = self._lines()
        return [lines[call] for call in self.calls]

    @property
    def outline(self) -> list[str]:
        """Return the lines of `layers`, with those of a loop's body or of a branch indented below their own."""
        return list(self._lines().values())

    def _lines(self) -> dict[Call, str]:
        names = {port.value: f"'{port.name}'" for port in (*self.inputs, *self.outputs) if port.value is not None}
        return dict(_outline(self.calls, names, ""))

    @property
    def log(self) -> str:
        lines = [f"input {position}  {port}" for position, port in enumerate(self.inputs)]
        if self.diagnostic:
            lines.append(f"refused  {self.diagnostic.cause}")
            if self.diagnostic.hint and not self.converted:
                lines.append(f"hint     {self.diagnostic.hint}")
        if self.change:
            lines.append(f"rewrite  {self.change.rule}: {self.change.summary}")
            if self.change.caveat:
                lines.append(f"warning  {self.change.caveat}")
        for note in self.notes:
            label = "note" if note.severity == "info" else note.severity
            lines.append(f"{label:8} {note}")
        lines += [step.log for step in self.inner if step.op != "Constant"]
        in_inner = {call for step in self.inner for call in nested_calls(step.calls)}
        lines += [f"layer    {line}" for call, line in self._lines().items() if call not in in_inner]
        lines += [f"output {position} {port}" for position, port in enumerate(self.outputs)]
        return f"'{self.node}' ({self.op}): {self.status}\n" + textwrap.indent("\n".join(lines), "  ")

    def walk(self) -> Iterator[Step]:
        """Yield this step and every step inside it."""
        yield self
        for step in self.inner:
            yield from step.walk()

    def __repr__(self) -> str:
        return self.log


def _elements(x: TensorType) -> str:
    if x.contents is None or x.contents.size > _MOST_ELEMENTS_SHOWN:
        return ""
    entries = [f"{float(entry):.6g}" if "float" in x.dtype.name else str(entry) for entry in x.contents.flat]
    if not x.is_known and all(entry.startswith("?") for entry in entries):
        return ""
    return show(entries) if x.rank else entries[0]


def _outline(calls: Sequence[Call], names: dict[Value, str], indent: str) -> Iterator[tuple[Call, str]]:
    for call in calls:
        names.update((value, f"%{len(names)}") for value in call.outputs if value not in names)
        yield call, indent + _describe(call, names)
        for body in bodies_of(call.layer):
            names.update((value, f"%{len(names)}") for value in body.parameters if value not in names)
            yield from _outline(body.calls, names, indent + "  ")


def _describe(call: Call, names: Mapping[Value, str]) -> str:
    def name(value: Value | None) -> str:
        if value is None:
            return "-"
        if value in names:
            return names[value]
        elements = "" if value.weights is None else _elements(value.type)
        return elements or str(value.type)

    results = ", ".join(f"{names[value]} {value.type}" for value in call.outputs)
    return f"{call.layer} of {', '.join(map(name, call.inputs)).rstrip(', -')} -> {results}"
