"""TensorRT's layers, as the stepper draws them beside the ONNX graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from workbench.app.graph_boxes import Boxes
from workbench.app.graph_labels import ShapeLabels
from workbench.compile.conversion.bodies import copies_in
from workbench.compile.conversion.layer_lines import caption_of
from workbench.compile.conversion.step import Step
from workbench.network.graph import Call, Value
from workbench.network.layers.control import If, bodies_of, nested_calls
from workbench.network.layers.layout import Shape

_PORT_FIELDS = ("key", "name", "op", "kind", "detail")


class DrawnLayers:
    """This collects the layers, those of a body before the one that holds it. Each names its innermost node.

    The model's inputs and outputs appear with the first layer that reads them, and with the step that gives them.
    """

    def __init__(self, steps: Sequence[Step], shapes: ShapeLabels, drawn: Sequence[dict[str, Any]]) -> None:
        """`drawn` are the nodes and the ports of the ONNX graph."""
        self.nodes: list[dict[str, Any]] = []
        self.edges: list[list[Any]] = []
        self._shapes = shapes
        self._places = {node["key"]: position for position, node in enumerate(drawn)}
        ends = (node for node in drawn if "step" not in node and "within" not in node)
        self._ends = {(node["kind"], node["name"]): node for node in ends}
        self._inputs: dict[Value, dict[str, Any]] = {}
        self._sources: dict[Value | None, tuple[int, str]] = {}
        self._named: dict[str, tuple[int, str]] = {}
        self._drawn_inputs: dict[str, int] = {}
        self._boxes = Counter[str]()
        for step in steps:
            self._add_step(step)

    def _add_step(self, step: Step) -> None:
        # The nodes of a function that a node calls are not drawn.
        copies = ((name, inner) for name, inner in copies_in(step) if name in self._places)
        self._step = step
        self._owners = {call: name for name, inner in copies for call in nested_calls(inner.calls)}
        read = (port for each in step.walk() for port in each.inputs if ("input", port.name) in self._ends)
        self._inputs |= {port.value: self._ends["input", port.name] for port in read if port.value}
        # The engines of a merged decoder each have a value of their own for one tensor, and only its name is shared.
        for port in step.other_ports:
            if port.name in self._named:
                self._sources.setdefault(port.value, self._named[port.name])
        for call in step.calls:
            self._add_call(call, Boxes())
        for port in step.outputs:
            if port.value in self._sources:
                self._named[port.name] = self._sources[port.value]
            self._add_output(port.name, step)

    def _add_output(self, name: str, step: Step) -> None:
        """Add the model's output of this name, if there is one and a layer or an input gives it."""
        if ("output", name) not in self._ends:
            return
        values = [port.value for port in (*step.outputs, *step.other_ports) if port.name == name]
        if any(value in self._sources or value in self._inputs for value in values):
            self._connect(values, step.node)
            self._add_end(self._ends["output", name], step.node)

    def _add_end(self, end: dict[str, Any], owner: str) -> None:
        self.nodes.append({field: end[field] for field in _PORT_FIELDS} | self._origin(owner))

    def _add_call(self, call: Call, boxes: Boxes) -> None:
        kind = type(call.layer).__name__
        owner = self._owners.get(call, self._step.node)
        read = list(call.inputs)
        bodies = bodies_of(call.layer)
        if bodies:
            boxes = boxes.in_body(self._box_label(f"{kind} {owner}"))
            self._add_inputs(read, owner)
        for body, branch in zip(bodies, ("then", "else"), strict=False):
            handed = dict(zip(body.parameters, call.inputs[1:], strict=False))
            self._sources |= {inner: self._sources[outer] for inner, outer in handed.items() if outer in self._sources}
            for inner_call in body.calls:
                self._add_call(inner_call, boxes.in_body(branch) if isinstance(call.layer, If) else boxes)
            read = [value for value in read if value is call.inputs[0] or value not in handed.values()]
            read += body.results
        self._connect(read, owner)
        position = len(self.nodes)
        for value in call.outputs:
            self._sources[value] = (position, self._shapes.known(value.type))
        layer = {
            "key": str(position),
            "name": kind,
            "op": kind,
            "kind": "shape" if _is_size(call) else "",
            "detail": self._shapes.with_short_names(caption_of(call)),
        }
        self.nodes.append(layer | self._origin(owner) | boxes.data)

    def _add_inputs(self, read: Sequence[Value | None], owner: str) -> None:
        """Add the model's inputs among `read`. The engines of a merged decoder each have a value for one input."""
        for value in read:
            if value is None or value not in self._inputs:
                continue
            end = self._inputs[value]
            if end["key"] not in self._drawn_inputs:
                self._drawn_inputs[end["key"]] = len(self.nodes)
                self._add_end(end, owner)
            self._sources[value] = (self._drawn_inputs[end["key"]], self._shapes.known(value.type))

    def _connect(self, read: Sequence[Value | None], owner: str) -> None:
        """Add the edges into what is added next."""
        self._add_inputs(read, owner)
        feeding = dict(self._sources[value] for value in read if value in self._sources)
        self.edges += [[source, len(self.nodes), label] for source, label in feeding.items()]

    def _origin(self, owner: str) -> dict[str, int]:
        return {"step": self._step.index, "origin": self._places[owner]}

    def _box_label(self, label: str) -> str:
        """Boxes are told apart by their labels, and one node may give several loops."""
        self._boxes[label] += 1
        return label if self._boxes[label] == 1 else f"{label} ({self._boxes[label]})"


def _is_size(call: Call) -> bool:
    """Return whether a layer is shape arithmetic. What is worked out from data, as an If's condition is, is not."""
    if bodies_of(call.layer):
        return False
    known = (x is None or x.weights is not None or x.type.contents is not None for x in call.inputs)
    gives_sizes = all(value.type.could_hold_sizes and value.type.contents is not None for value in call.outputs)
    return gives_sizes and (isinstance(call.layer, Shape) or all(known))
