"""The ONNX graph and TensorRT's layers, as the page draws them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import onnx_ir as ir

from workbench.app.body_ports import body_inputs, body_outputs
from workbench.app.graph_labels import ShapeLabels
from workbench.compile.conversion.bodies import copies_in, steps_inside
from workbench.compile.conversion.layer_lines import caption_of
from workbench.compile.conversion.step import Step
from workbench.compile.loaded import Loaded
from workbench.model.scopes import scope_of
from workbench.model.structure import nodes_inside, subgraphs
from workbench.network.graph import Call, Value
from workbench.network.layers.control import bodies_of, nested_calls
from workbench.network.layers.layout import Shape
from workbench.rewrites.registry import DYNAMIC_BATCH, NAME_AXES_APART
from workbench.support.wording import shape_text

Json = dict[str, Any]

_FEWEST_PORTS_GROUPED = 5


@dataclass(frozen=True)
class PlacedNode:
    """A placed node is one of the user's model, at any depth, with its step."""

    node: ir.Node
    step: Step
    index: int
    """The position in the main graph of this node, or of the one that it lies in."""


def placed_nodes(model: ir.Model, steps: Sequence[Step]) -> dict[str, PlacedNode]:
    found = {}
    for index, (node, step) in enumerate(zip(model.graph, steps, strict=True)):
        if inside := nodes_inside(node):
            for inner, inner_step in zip(inside, steps_inside(node, step), strict=True):
                found[inner.name or ""] = PlacedNode(inner, inner_step, index)
        found[node.name or ""] = PlacedNode(node, step, index)
    return found


def port_key(kind: str, value: ir.Value) -> str:
    """Return the key of an input or an output, which differs from that of a node with the same name."""
    return f"\0{kind} {value.name}"


def graph_data(loaded: Loaded, steps: Sequence[Step], drawn: dict[str, PlacedNode]) -> Json:
    shapes = ShapeLabels(loaded.model.ir)
    graph = _Nodes(loaded, drawn, shapes)
    places = {node["key"]: position for position, node in enumerate(graph.nodes)}
    main = [places[node.name or ""] for node in loaded.model.ir.graph]
    return {"nodes": graph.nodes, "edges": graph.edges, "main": main, "layers": _Layers(steps, shapes, places).data}


@dataclass(frozen=True)
class _Boxes:
    """These are the boxes around a node, outermost first: scopes, and bodies with the scopes inside them."""

    labels: tuple[str, ...] = ()
    bodies: tuple[int, ...] = ()
    """The places of the bodies among the labels."""
    modules: tuple[str, ...] = ()
    """The scope that the boxes have reached, which those further in don't repeat."""

    def in_scope(self, scope: str) -> _Boxes:
        if not scope:
            return self
        modules = tuple(scope.split("/"))
        shared = list(takewhile(lambda pair: pair[0] == pair[1], zip(modules, self.modules, strict=False)))
        return _Boxes(self.labels + modules[len(shared) :], self.bodies, modules)

    def in_body(self, label: str) -> _Boxes:
        return _Boxes((*self.labels, label), (*self.bodies, len(self.labels)), self.modules)

    @property
    def data(self) -> Json:
        return {"scope": self.labels, "within": self.bodies} if self.bodies else {"scope": self.labels}


class _Nodes:
    """This collects the nodes and the ports. A node with bodies comes after them, and is drawn in one box with them."""

    def __init__(self, loaded: Loaded, drawn: dict[str, PlacedNode], shapes: ShapeLabels) -> None:
        model = loaded.model.ir
        self.nodes: list[Json] = []
        self.edges: list[list[Any]] = []
        self._drawn = drawn
        self._shapes = shapes
        self._sources: dict[ir.Value | None, tuple[int, str]] = {}
        fixes = _input_fixes(loaded)
        for value, boxes in _grouped(model.graph.inputs, _Boxes()):
            port = self._add_input(value, boxes, None, loaded.feedback.get(value.name or ""))
            if value.name in fixes:
                port.update(status="rewritten", fix=fixes[value.name])
        for node in model.graph:
            self._add_node(node, _Boxes())
        fed = {output: name for name, output in loaded.feedback.items()}
        for value, boxes in _grouped(model.graph.outputs, _Boxes()):
            self._add_output(value, boxes, fed.get(value.name or ""))

    def _add_node(self, node: ir.Node, around: _Boxes) -> None:
        placed = self._drawn[node.name or ""]
        boxes = around.in_scope(scope_of(node))
        read = list(node.inputs)
        results = []
        bodies = list(subgraphs(node))
        if bodies:
            boxes = boxes.in_body(f"{node.op_type} {node.name}")
        for number, body in enumerate(bodies):
            inside = boxes.in_body(_body_name(node, body, number)) if len(bodies) > 1 else boxes
            results += self._add_body(node, body, inside)
            handed = {port.outer for port in body_inputs(node, body)}
            read = [value for value in read if value not in handed]
        feeding = self._connect(read)
        self.edges += [[result, len(self.nodes), ""] for result in results]
        labels = {port.name: self._shapes.known(port.value.type) for port in placed.step.outputs if port.value}
        for value in node.outputs:
            label = labels[value.name] if value.name in labels else self._shapes.declared(value)
            self._sources[value] = (len(self.nodes), label)
        weights = [value for value in node.inputs if value and value.is_initializer()]
        data = {
            "key": node.name or "",
            "name": node.name or "",
            "op": node.op_type,
            "kind": "" if bodies else _kind(placed, [self.nodes[source]["kind"] for source in feeding]),
            "step": placed.index,
            "status": placed.step.status,
            "tensors": [value.name for value in (*node.outputs, *weights)],
        }
        if constants := self._shapes.of_node(node, placed.step):
            data["constants"] = constants
        self.nodes.append(data | boxes.data)

    def _add_body(self, holder: ir.Node, body: ir.Graph, around: _Boxes) -> range:
        """Add a body between its inputs and its outputs, and return the places of the outputs."""
        inputs = {port.value: port for port in body_inputs(holder, body)}
        for value, boxes in _grouped(list(inputs), around):
            port = inputs[value]
            self._add_input(value, boxes, port.outer, port.partner and port.partner.name)
        for node in body:
            self._add_node(node, around)
        first = len(self.nodes)
        outputs = {port.value: port for port in body_outputs(holder, body)}
        for value, boxes in _grouped(list(outputs), around):
            port = outputs[value]
            self._add_output(value, boxes, port.partner and port.partner.name)
        return range(first, len(self.nodes))

    def _add_input(self, value: ir.Value, boxes: _Boxes, outer: ir.Value | None, fed_by: str | None) -> Json:
        label = self._shapes.declared(value)
        self._connect([outer])
        self._sources[value] = (len(self.nodes), label)
        return self._add_port("input", value, label, boxes, fed_by)

    def _add_output(self, value: ir.Value, boxes: _Boxes, feeds: str | None) -> None:
        self._connect([value])
        label = self._sources[value][1] if value in self._sources else self._shapes.declared(value)
        self._add_port("output", value, label, boxes, feeds)

    def _add_port(self, kind: str, value: ir.Value, shape: str, boxes: _Boxes, partner: str | None) -> Json:
        """Add an input or an output. State names its other end, since an edge would cross the whole graph."""
        dtype = value.type.dtype.numpy().name if isinstance(value.type, ir.TensorType) else ""
        port: Json = {"key": port_key(kind, value), "name": value.name, "op": kind, "kind": kind}
        port["detail"] = f"{dtype} {shape}".strip()
        if partner:
            port["state"] = ["from" if kind == "input" else "to", partner]
        self.nodes.append(port | boxes.data)
        return self.nodes[-1]

    def _connect(self, read: Sequence[ir.Value | None]) -> list[int]:
        """Add the edges into the node that is added next, and return the places that they come from."""
        feeding = dict(self._sources[value] for value in read if value in self._sources)
        self.edges += [[source, len(self.nodes), label] for source, label in feeding.items()]
        return list(feeding)


def _body_name(holder: ir.Node, body: ir.Graph, number: int) -> str:
    names = (name for name, attribute in holder.attributes.items() if attribute.value is body)
    return next(names, f"graph {number}")


def _grouped(ports: Sequence[ir.Value], around: _Boxes) -> Iterator[tuple[ir.Value, _Boxes]]:
    """Yield each port with its boxes. Many that are numbered, as a decoder's caches are, share a scope."""
    stems = [re.split(r"\d", value.name or "")[0] for value in ports]
    counts = Counter(stems)
    for value, stem in zip(ports, stems, strict=True):
        if stem and counts[stem] >= _FEWEST_PORTS_GROUPED:
            yield value, _Boxes((*around.labels, f"{stem}*"), around.bodies)
        else:
            yield value, around


def _input_fixes(loaded: Loaded) -> dict[str | None, list[str]]:
    """Return, by input, what was done to its axes when the model was loaded. No node's step tells of that."""
    exported = {value.name: value.shape for value in loaded.exported.ir.graph.inputs}
    fixes = {}
    for value in loaded.model.ir.graph.inputs:
        before = exported.get(value.name)
        changed = [old for old, new in zip(before or (), value.shape or (), strict=False) if old != new]
        rules = {(DYNAMIC_BATCH if isinstance(old, int) else NAME_AXES_APART).name for old in changed}
        changes = [change for change in loaded.changes if change.rule in rules]
        if changes:
            lines = [f"{change.caveat} Rewritten by {change.rule}: {change.summary}".strip() for change in changes]
            fixes[value.name] = [*lines, f"It was exported as {shape_text(before)}."]
    return fixes


class _Layers:
    """This collects the layers, those of a body before the one that holds it. Each names its innermost node."""

    def __init__(self, steps: Sequence[Step], shapes: ShapeLabels, places: dict[str, int]) -> None:
        self.data: Json = {"nodes": [], "edges": []}
        self._shapes = shapes
        self._places = places
        self._sources: dict[Value | None, tuple[int, str]] = {}
        for step in steps:
            # The nodes of a function that a node calls are not drawn.
            copies = ((name, inner) for name, inner in copies_in(step) if name in places)
            self._step = step
            self._owners = {c: name for name, inner in copies for c in nested_calls(inner.calls)}
            for call in step.calls:
                self._add(call)

    def _add(self, call: Call) -> None:
        sources = self._sources
        read = list(call.inputs)
        for body in bodies_of(call.layer):
            handed = zip(body.parameters, call.inputs[1:], strict=False)
            sources.update([(parameter, sources[value]) for parameter, value in handed if value in sources])
            for inner in body.calls:
                self._add(inner)
            read = [
                *(value for value in read if value is call.inputs[0] or value not in body.parameters),
                *body.results,
            ]
        position = len(self.data["nodes"])
        kind = type(call.layer).__name__
        feeding = dict(sources[value] for value in read if value in sources)
        self.data["edges"] += [[source, position, label] for source, label in feeding.items()]
        sources.update((value, (position, self._shapes.known(value.type))) for value in call.outputs)
        owner = self._owners.get(call, self._step.node)
        layer = {
            "key": str(position),
            "name": kind,
            "op": kind,
            "step": self._step.index,
            "kind": "shape" if _is_size(call) else "",
            "origin": self._places[owner],
            "detail": caption_of(call),
        }
        self.data["nodes"].append(layer)


def _is_size(call: Call) -> bool:
    """Return whether a layer is shape arithmetic. What is worked out from data, as an If's condition is, is not."""
    known = (x is None or x.weights is not None or x.type.contents is not None for x in call.inputs)
    gives_sizes = all(value.type.could_hold_sizes and value.type.contents is not None for value in call.outputs)
    return gives_sizes and (isinstance(call.layer, Shape) or all(known))


def _kind(placed: PlacedNode, feeding: Sequence[str]) -> str:
    """Return "constant" or "shape" for a node that is hidden until it is asked for, and "" for any other."""
    values = [port.value for port in placed.step.outputs]
    if placed.node.op_type == "Constant" or (values and all(value and value.weights is not None for value in values)):
        return "constant"
    from_sizes = "shape" in feeding and all(kind in ("shape", "constant") for kind in feeding)
    is_small = all(value is None or value.type.could_hold_sizes or value.type.rank == 0 for value in values)
    return "shape" if placed.node.op_type in ("Shape", "Size") or (from_sizes and is_small) else ""
