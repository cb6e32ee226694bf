"""The ONNX graph, as the page draws it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.app.body_ports import body_inputs, body_outputs
from workbench.app.graph_boxes import Boxes, drawn_scopes, grouped
from workbench.app.graph_labels import ShapeLabels
from workbench.app.graph_layers import DrawnLayers
from workbench.check.verdict.blockers import Blocker
from workbench.compile.conversion.bodies import steps_inside
from workbench.compile.conversion.step import Step
from workbench.compile.loaded import Loaded
from workbench.model.structure import nodes_inside, subgraphs
from workbench.network.types import TensorType
from workbench.rewrites.registry import DYNAMIC_BATCH, NAME_AXES_APART
from workbench.support.wording import shape_text

Json = dict[str, Any]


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


def undeclared_type(value: ir.Value, drawn: Mapping[str, PlacedNode]) -> TensorType | None:
    """Return the type that the conversion gave a value whose shape the file leaves out, as many bodies do."""
    if value.shape is not None:
        return None
    nodes = (node for node in (value.producer(), *value.consumers()) if node is not None and node.name in drawn)
    steps = (drawn[node.name or ""].step for node in nodes)
    ports = (port for step in steps for port in (*step.outputs, *step.inputs))
    return next((port.value.type for port in ports if port.value and port.name == value.name), None)


def node_statuses(drawn: Mapping[str, PlacedNode], blockers: Sequence[Blocker]) -> dict[str, str]:
    """Return each node's status. One that converts here is "refused" where NVIDIA's parser or a device objects."""
    refused = {node for blocker in blockers if blocker.status == "refused" for node in blocker.nodes}
    return {name: "refused" if name in refused else each.step.status for name, each in drawn.items()}


def graph_data(loaded: Loaded, drawn: Mapping[str, PlacedNode], statuses: Mapping[str, str]) -> Json:
    shapes = ShapeLabels(loaded.model.ir)
    graph = _Nodes(loaded, drawn, statuses, shapes)
    places = {node["key"]: position for position, node in enumerate(graph.nodes)}
    names = [node.name or "" for node in loaded.model.ir.graph]
    layers = DrawnLayers([drawn[name].step for name in names], shapes, graph.nodes)
    return {
        "nodes": graph.nodes,
        "edges": graph.edges,
        "main": [places[name] for name in names],
        "layers": {"nodes": layers.nodes, "edges": layers.edges},
    }


class _Nodes:
    """This collects the nodes and the ports. A node with bodies comes after them, and is drawn in one box with them."""

    def __init__(
        self, loaded: Loaded, drawn: Mapping[str, PlacedNode], statuses: Mapping[str, str], shapes: ShapeLabels
    ) -> None:
        model = loaded.model.ir
        self.nodes: list[Json] = []
        self.edges: list[list[Any]] = []
        self._drawn = drawn
        self._statuses = statuses
        self._shapes = shapes
        self._sources: dict[ir.Value | None, tuple[int, str]] = {}
        fixes = _input_fixes(loaded)
        for value, boxes in grouped(model.graph.inputs, Boxes()):
            port = self._add_input(value, boxes, None, loaded.feedback.get(value.name or ""))
            if value.name in fixes:
                port.update(status="rewritten", fix=fixes[value.name])
        self._add_nodes(model.graph, Boxes())
        fed = {output: name for name, output in loaded.feedback.items()}
        for value, boxes in grouped(model.graph.outputs, Boxes()):
            self._add_output(value, boxes, fed.get(value.name or ""))

    def _add_nodes(self, graph: ir.Graph, around: Boxes) -> None:
        for node, modules in drawn_scopes(graph).items():
            self._add_node(node, around.in_scope(modules))

    def _add_node(self, node: ir.Node, boxes: Boxes) -> None:
        placed = self._drawn[node.name or ""]
        read = list(node.inputs)
        results: list[int] = []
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
        self._label_outputs(placed)
        weights = [value for value in node.inputs if value and value.is_initializer()]
        data = {
            "key": node.name or "",
            "name": node.name or "",
            "op": node.op_type,
            "kind": "" if bodies else _kind(placed, [self.nodes[source]["kind"] for source in feeding]),
            "step": placed.index,
            "status": self._statuses[node.name or ""],
            "tensors": [value.name for value in (*node.outputs, *weights)],
        }
        if constants := self._shapes.of_node(node, placed.step):
            data["constants"] = constants
        self.nodes.append(data | boxes.data)

    def _label_outputs(self, placed: PlacedNode) -> None:
        """Note the shapes for the edges that leave the node that is added next."""
        known = {port.name: self._shapes.known(port.value.type) for port in placed.step.outputs if port.value}
        for value in placed.node.outputs:
            label = known[value.name] if value.name in known else self._shapes.declared(value)
            self._sources[value] = (len(self.nodes), label)

    def _add_body(self, holder: ir.Node, body: ir.Graph, around: Boxes) -> range:
        """Add a body between its inputs and its outputs, and return the places of the outputs."""
        inputs = {port.value: port for port in body_inputs(holder, body)}
        for value, boxes in grouped(list(inputs), around):
            port = inputs[value]
            self._add_input(value, boxes, port.outer, port.partner.name if port.partner else None)
        self._add_nodes(body, around)
        first = len(self.nodes)
        outputs = {port.value: port for port in body_outputs(holder, body)}
        for value, boxes in grouped(list(outputs), around):
            port = outputs[value]
            drawn = self._add_output(value, boxes, port.partner.name if port.partner else None)
            if port.outer and port.outer.name:
                drawn["becomes"] = port.outer.name
        return range(first, len(self.nodes))

    def _add_input(self, value: ir.Value, boxes: Boxes, outer: ir.Value | None, fed_by: str | None) -> Json:
        known = undeclared_type(value, self._drawn)
        label = self._shapes.known(known) if known else self._shapes.declared(value)
        self._connect([outer])
        self._sources[value] = (len(self.nodes), label)
        return self._add_port("input", value, label, boxes, fed_by)

    def _add_output(self, value: ir.Value, boxes: Boxes, feeds: str | None) -> Json:
        self._connect([value])
        label = self._sources[value][1] if value in self._sources else self._shapes.declared(value)
        return self._add_port("output", value, label, boxes, feeds)

    def _add_port(self, kind: str, value: ir.Value, shape: str, boxes: Boxes, partner: str | None) -> Json:
        """Add an input or an output. State names its other end, since an edge would cross the whole graph."""
        dtype = value.type.dtype.numpy().name if isinstance(value.type, ir.TensorType) else ""
        port: Json = {"key": port_key(kind, value), "name": value.name, "op": kind, "kind": kind}
        port["detail"] = f"{dtype} ⟨{shape}⟩".strip() if shape else dtype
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


def _kind(placed: PlacedNode, feeding: Sequence[str]) -> str:
    """Return "constant" or "shape" for a node that is hidden until it is asked for, and "" for any other."""
    if any(value.is_graph_output() for value in placed.node.outputs):  # Without it, the output would have no edge.
        return ""
    values = [port.value for port in placed.step.outputs]
    if placed.node.op_type == "Constant" or (values and all(value and value.weights is not None for value in values)):
        return "constant"
    from_sizes = "shape" in feeding and all(kind in ("shape", "constant") for kind in feeding)
    is_small = all(value is None or value.type.could_hold_sizes or value.type.rank == 0 for value in values)
    return "shape" if placed.node.op_type in ("Shape", "Size") or (from_sizes and is_small) else ""
