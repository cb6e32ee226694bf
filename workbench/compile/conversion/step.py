"""The record of one node's conversion."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from workbench.compile.conversion.knowledge import what_is_known
from workbench.compile.conversion.layer_lines import LayerLine, LayerWriter, typed
from workbench.network import dims
from workbench.network.conditions import Condition
from workbench.network.dtypes import FLOATS, INDICES
from workbench.network.graph import Call, Value, needed_calls
from workbench.network.layers.control import nested_calls
from workbench.network.phrases import elements_text, joined
from workbench.network.types import dtypes_required
from workbench.ops.builder import Reason
from workbench.rewrites.registry import Change
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note, distinct
from workbench.support.wording import counted

Status = Literal["native", "rewritten", "plugin", "unsupported", "invalid", "blocked"]
CONVERTED: tuple[Status, ...] = ("native", "rewritten", "plugin")

_MOST_CONDITIONS_SHOWN = 3
_NOT_EMPTY = (1, 2**63)
_UNREAD = "No result of the node needs this in the end, so the engine leaves it out."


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
        return elements_text(self.value.type) if self.value else ""

    @property
    def type_text(self) -> str:
        """The type of a known value, with its elements."""
        assert self.value is not None
        return typed(self.value.type)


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
    remarks: tuple[Note, ...] = ()
    """The notes on the node beside its reasons, and among them all its warnings."""
    diagnostic: Diagnostic | None = None
    change: Change | None = None
    inner: tuple[Step, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """What the node's layers need of the sizes. Those of a body have guards that say where it runs."""
    source: str = ""
    """The node in a body of the user's model that this one is, or came from."""
    other_ports: tuple[Port, ...] = ()
    """The values that the node's bodies read from around it, and the ports of its other copies."""
    reasons: tuple[Reason, ...] = ()
    """What its importer decided, and why. `notes`, `limits` and `lines` put these into words."""
    is_imported: bool = False
    """Its importer converted it, with no rewrite and no body. So its ports tell what was folded or known."""
    dropped: frozenset[Call] = frozenset()
    """Those of `calls` that the node around this one leaves out of the network."""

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
    def kept(self) -> list[Call]:
        """Return the calls that are in the network."""
        return [call for call in self.calls if call not in self.dropped]

    @property
    def notes(self) -> tuple[Note, ...]:
        """Return what was decided for the node and why, and then the other notes on it."""
        said = [text for text, _ in self._said("decision", "way")]
        if self.is_imported:
            said.append(what_is_known(_values(self.inputs), _values(self.outputs), has_layers=bool(self.calls)))
        decisions = (Note.info("importer-decision", text) for text in said if text)
        return distinct((*decisions, *self.remarks))

    @property
    def limits(self) -> list[str]:
        """Return what would have made the node fail, and what its layers need of sizes at run time."""
        found = [text for text, _ in self._said("limit")]
        served = {value for _, value in self._said("way")}
        found += [_type_limit(call) for call in self.kept if not served.isdisjoint(call.outputs)]
        if self.kept and not self.inner:
            demands = list(dict.fromkeys(condition.demand for condition in self.conditions if _is_news(condition)))
            found += demands[:_MOST_CONDITIONS_SHOWN]
            if len(demands) > _MOST_CONDITIONS_SHOWN:
                found.append(f"It has {counted(len(demands) - _MOST_CONDITIONS_SHOWN, 'more condition')} on sizes.")
        return list(dict.fromkeys(filter(None, found)))

    @property
    def layers(self) -> list[str]:
        """Return one line for each TensorRT layer that the node added."""
        lines = self._lines()
        return [str(lines[call]) for call in self.kept]

    @property
    def lines(self) -> list[LayerLine]:
        """Return each layer with its reason and its exact properties. Those of a body follow the one that holds it."""
        return list(self._lines().values())

    @property
    def outline(self) -> list[str]:
        """Return the lines of `layers`, with those of a loop's body or of a branch indented below their own."""
        return [str(line) for line in self.lines]

    def _said(self, *kinds: str) -> list[tuple[str, Value | None]]:
        """Return the reasons of these kinds that hold for the layers that are left, each with its value."""
        made = {None, *(value for call in nested_calls(self.kept) for value in call.outputs)}
        wanted = [kind for kind in kinds if self.kept or kind == "decision"]
        reasons = (each for each in self.reasons if each.kind in wanted)
        said = ((each.text, each.value) for each in reasons if each.value in made)
        return [(text, value) for text, value in said if text]

    def _ports_in_bodies(self) -> list[Port]:
        """Return the computed tensors of the user's nodes inside this one. A rewrite's have no names worth showing."""
        inside = (step for inner in self.inner for step in inner.walk() if step.node == step.source)
        ports = (port for step in inside for port in (*step.outputs, *step.inputs))
        return [port for port in ports if port.value and port.value.weights is None]

    def _lines(self) -> dict[Call, LayerLine]:
        scope = self.node.rpartition("/")[0]
        ports = (*self._ports_in_bodies(), *self.other_ports, *self.outputs, *self.inputs)
        names = {port.value: _quoted(port.name, scope) for port in ports if port.value is not None}
        served = {each.value for step in self.walk() for each in step.reasons if each.kind == "way"}
        said = (pair for step in self.walk() for pair in step._said("purpose"))
        purposes = {value: text for text, value in said if value not in served}
        unread: dict[Value | None, str] = {}
        if self.outputs and not self.inner:
            needed = needed_calls(self.calls, names)
            unread = {y: _UNREAD for call in set(self.calls).difference(needed) for y in call.outputs}
        results = (port.value for step in self.walk() for port in step.outputs if port.value not in purposes)
        return dict(LayerWriter(names, {**purposes, **unread}, {*served, *results, *unread}).lines(self.kept))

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
        for call, line in self._lines().items():
            if call not in in_inner:
                lines.append(f"layer    {line}")
                if line.why:
                    lines.append(f"  why    {'  ' * line.depth}{line.why}")
        lines += [f"limit    {text}" for text in self.limits]
        lines += [f"output {position} {port}" for position, port in enumerate(self.outputs)]
        return f"'{self.node}' ({self.op}): {self.status}\n" + textwrap.indent("\n".join(lines), "  ")

    def walk(self) -> Iterator[Step]:
        """Yield this step and every step inside it."""
        yield self
        for step in self.inner:
            yield from step.walk()

    def __repr__(self) -> str:
        return self.log


def _values(ports: Iterable[Port]) -> list[Value]:
    return [port.value for port in ports if port.value]


def _is_news(condition: Condition) -> bool:
    """That an axis must not be empty goes without saying, and so does all that follows from it."""
    if (condition.relation, condition.a) == ("at most", 1):
        return False
    if not (dims.is_from_sizes(condition.a) and dims.is_from_sizes(condition.b)):
        return True
    return not condition.is_certain_within(dict.fromkeys(condition.symbols, _NOT_EMPTY))


def _quoted(name: str, scope: str) -> str:
    """Return a tensor's name in quotes, without the scope that it shares with the node."""
    if scope and name.startswith(f"{scope}/"):
        return f"'…{name.removeprefix(scope)}'"
    return f"'{name}'"


def _type_limit(call: Call) -> str:
    """Return the types that a layer's own rule allows for its first input, unless they go without saying."""
    types = [None if x is None else x.type for x in call.inputs]
    if not types or types[0] is None or call.layer.is_plugin:
        return ""
    allowed = dtypes_required(lambda: call.layer.infer(*types), types[0])
    if len(allowed) < 2 or {*FLOATS, *INDICES} <= set(allowed):
        return ""
    names = joined((dtype.name for dtype in allowed), "or")
    return f"This {type(call.layer).__name__} layer takes only {names}."
