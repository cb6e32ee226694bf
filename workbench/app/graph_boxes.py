"""The boxes that the graph draws around nodes: the exporter's scopes, and the bodies of an If, a Loop or a Scan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.model.scopes import scope_of

Modules = tuple[str, ...]

_FEWEST_PORTS_GROUPED = 5


@dataclass(frozen=True)
class Boxes:
    """These are the boxes around a node, outermost first: scopes, and bodies with the scopes inside them."""

    labels: tuple[str, ...] = ()
    bodies: tuple[int, ...] = ()
    """The places of the bodies among the labels."""
    modules: Modules = ()
    """The scope that the boxes have reached, which those further in don't repeat."""

    def in_scope(self, modules: Modules) -> Boxes:
        if not modules:
            return self
        shared = _shared(modules, self.modules)
        return Boxes(self.labels + modules[len(shared) :], self.bodies, modules)

    def in_body(self, label: str) -> Boxes:
        return Boxes((*self.labels, label), (*self.bodies, len(self.labels)), self.modules)

    @property
    def data(self) -> dict[str, Any]:
        return {"scope": self.labels, "within": self.bodies} if self.bodies else {"scope": self.labels}


def grouped(ports: Sequence[ir.Value], around: Boxes) -> Iterator[tuple[ir.Value, Boxes]]:
    """Yield each port with its boxes. Many that are numbered, as a decoder's caches are, share a scope."""
    stems = [re.split(r"\d", value.name or "")[0] for value in ports]
    counts = Counter(stems)
    for value, stem in zip(ports, stems, strict=True):
        if stem and counts[stem] >= _FEWEST_PORTS_GROUPED:
            yield value, Boxes((*around.labels, f"{stem}*"), around.bodies)
        else:
            yield value, around


def drawn_scopes(graph: ir.Graph) -> dict[ir.Node, Modules]:
    """Return each node's scope. One that has none, as an optimizer's, gets the one that its neighbours share.

    Outside that scope, its edges would leave the box and come back.
    """
    own = {node: tuple(filter(None, scope_of(node).split("/"))) for node in graph}
    if not any(own.values()):
        return own
    above = _reached(own, graph, _before)
    below = _reached(own, reversed(graph), _after)
    return {node: modules or _common([above[node], below[node]]) or () for node, modules in own.items()}


def _before(node: ir.Node) -> list[ir.Node | None]:
    return [value.producer() for value in node.inputs if value and not value.is_initializer()]


def _after(node: ir.Node) -> list[ir.Node | None]:
    readers: list[ir.Node | None] = list(node.successors())
    if any(value.is_graph_output() for value in node.outputs):
        readers.append(None)
    return readers


def _reached(
    own: dict[ir.Node, Modules], order: Iterable[ir.Node], neighbours: Callable[[ir.Node], list[ir.Node | None]]
) -> dict[ir.Node | None, Modules | None]:
    """Return for each node the scope that the nearest scoped nodes on one side share, or None if there are none.

    A port, or a node of another graph, lies outside every scope.
    """
    found: dict[ir.Node | None, Modules | None] = {}
    for node in order:
        found[node] = own[node] or _common(found.get(each, ()) for each in neighbours(node))
    return found


def _common(scopes: Iterable[Modules | None]) -> Modules | None:
    common = None
    for modules in scopes:
        if modules is not None:
            common = modules if common is None else _shared(common, modules)
    return common


def _shared(first: Modules, second: Modules) -> Modules:
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return first[: len(second)]
