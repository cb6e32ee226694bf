"""What the node panel says of one node."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.app.body_ports import body_inputs, body_outputs
from workbench.app.graph_data import Json, PlacedNode, port_key, undeclared_type
from workbench.check.verdict.blockers import source_of
from workbench.compile.conversion.step import Port, Step
from workbench.compile.loaded import Loaded
from workbench.data.roles import assigned_roles, role_of
from workbench.model.schemas import numpy_dtype
from workbench.model.structure import every_node, subgraphs
from workbench.network.dtypes import Array
from workbench.network.layers.control import nested_calls
from workbench.support.errors import Diagnostic, InvalidModel
from workbench.support.wording import counted, shape_text

_MOST_CHARACTERS = 300
_MOST_LINES = 200
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "precision", "softmax_precision")
_MOST_ELEMENTS_MEASURED = 1_000_000


def problem(diagnostic: Diagnostic) -> Json:
    return {"where": str(diagnostic.location or ""), "cause": diagnostic.cause, "hint": diagnostic.hint}


def declared(value: ir.Value) -> str:
    if not isinstance(value.type, ir.TensorType):
        return str(value.type or "of an unknown type")
    gap = " " if value.shape is None else ""
    return f"{value.type.dtype.numpy().name}{gap}{shape_text(value.shape)}"


def terminal_details(loaded: Loaded, drawn: Mapping[str, PlacedNode]) -> dict[str, Json]:
    model = loaded.model.ir
    inputs = loaded.inputs.arrays
    assigned = assigned_roles(model.graph)
    details = dict[str, Json]()
    for value in model.graph.inputs:
        sample = inputs.get(value.name or "")
        about = f"sample {list(sample.shape)}: {_statistics(sample)}" if isinstance(sample, np.ndarray) else ""
        details[port_key("input", value)] = {
            "outputs": [_port(value, None, _readers(value)) | {"statistics": about}],
            "role": _role(value, is_assigned=value.name in assigned),
        }
    for value in model.graph.outputs:
        details[port_key("output", value)] = {"inputs": [_port(value, None, _writers(value))]}
    graph_inputs = {value.name: value for value in model.graph.inputs}
    graph_outputs = {value.name: value for value in model.graph.outputs}
    for name, output in loaded.feedback.items():
        fed = port_key("input", graph_inputs[name])
        feeding = port_key("output", graph_outputs[output])
        details[fed]["state"] = {"text": "After the first step, it is fed by the output", "node": feeding}
        details[feeding]["state"] = {"text": "At the next step, it feeds the input", "node": fed}
    for holder in every_node(model.graph):
        for body in subgraphs(holder):
            details |= _body_details(holder, body, drawn)
    return details


def _body_details(holder: ir.Node, body: ir.Graph, drawn: Mapping[str, PlacedNode]) -> dict[str, Json]:
    """Return the panels of a body's ports. Each links to the nodes on both sides of the body's edge."""

    def typed(value: ir.Value, nodes: list[str]) -> list[Json]:
        known = undeclared_type(value, drawn)
        return [_port(value, None, nodes) | {"type": str(known) if known else declared(value)}]

    details = dict[str, Json]()
    for port in body_inputs(holder, body):
        detail: Json = {"role": port.role, "outputs": typed(port.value, _readers(port.value))}
        if port.outer:
            detail["inputs"] = typed(port.outer, _writers(port.outer))
        if port.partner:
            text = "After the first iteration, it is fed by the output"
            detail["state"] = {"text": text, "node": port_key("output", port.partner)}
        details[port_key("input", port.value)] = detail
    for port in body_outputs(holder, body):
        detail = {"role": port.role, "inputs": typed(port.value, _writers(port.value))}
        if port.outer:
            detail["outputs"] = typed(port.outer, [holder.name or "", *_readers(port.outer)])
        if port.partner:
            text = "At the next iteration, it feeds the input"
            detail["state"] = {"text": text, "node": port_key("input", port.partner)}
        details[port_key("output", port.value)] = detail
    return details


def _role(value: ir.Value, *, is_assigned: bool) -> str:
    role = role_of(value)
    if role == "data":
        return ""
    return f"{role}, set by you" if is_assigned else f"{role}, guessed from its name and type"


def node_detail(placed: PlacedNode, verdict: str) -> Json:
    """Return the parts of a node's panel.

    `log` and `limits` are sentences: what was decided and why, and what would have made the node fail. Each of
    `layers` has the fields of a `LayerLine`, and `more_layers` counts those that are left out.
    """
    node = placed.node
    step = placed.step
    ports = {port.name: port for port in (*step.inputs, *step.outputs)}
    lines = step.lines
    failure = step.diagnostic if not step.converted else None
    return {
        "source": source_of(node),
        "problem": failure and {"cause": failure.cause, "hint": failure.hint},
        "log": _log(step, has_bodies=any(True for _ in subgraphs(node))),
        "limits": step.limits,
        "layers": [asdict(line) for line in lines[:_MOST_LINES]],
        "more_layers": len(lines[_MOST_LINES:]),
        "nvidia": verdict,
        "attributes": [[name, _attribute(node, attribute)] for name, attribute in node.attributes.items()],
        "inputs": [_port(value, ports.get(value.name or ""), _writers(value)) for value in node.inputs if value],
        "outputs": [_port(value, ports.get(value.name), _readers(value)) for value in node.outputs if value.name],
    }


def _log(step: Step, *, has_bodies: bool) -> list[str]:
    """Return what was decided. The panel has parts of its own for the inputs, the layers and the outputs."""
    lines = []
    if step.change:
        if step.diagnostic:
            lines.append(step.diagnostic.cause)
        lines.append(f"Rewritten by {step.change.rule}: {step.change.summary}")
        if step.change.caveat:
            lines.append(f"Warning: {step.change.caveat}")
    lines += [note.line for note in step.notes]
    inner = [each.op for each in step.inner if each.op != "Constant"]
    if inner and step.converted and not has_bodies:  # The graph shows the nodes of a body.
        lines.append(textwrap.shorten(f"Converted as {', '.join(inner)}.", _MOST_CHARACTERS, placeholder=" …"))
    if step.kept:
        inside = len(list(nested_calls(step.kept))) - len(step.kept)
        bodies = f", with {inside:,} more inside" if inside else ""
        lines.append(f"Added {counted(len(step.kept), 'layer')}{bodies}.")
    if lines:
        return lines
    if step.converted:
        return ["It needs no layer."]
    return ["No layer was added. The conversion goes on from the types of its outputs."]


def _port(value: ir.Value, port: Port | None, nodes: list[str]) -> Json:
    text = declared(value)
    statistics = ""
    if port and port.value:
        weights = port.value.weights
        text = port.type_text if weights is None else f"constant {port.type_text}"
        if weights is not None and not port.elements:
            statistics = _statistics(weights)
    return {"name": value.name, "type": text, "statistics": statistics, "nodes": nodes}


def _writers(value: ir.Value) -> list[str]:
    node = value.producer()
    if node is None:
        return [port_key("input", value)] if value.is_graph_input() else []
    return [node.name or ""] if node.op_type != "Constant" or value.is_graph_output() else []


def _readers(value: ir.Value) -> list[str]:
    readers = [node.name or "" for node in value.consumers()]
    if value.is_graph_output():
        readers.append(port_key("output", value))
    return readers


def _statistics(array: Array) -> str:
    if not array.size or array.dtype.kind in "OSUc":
        return counted(array.size, "value")
    # An odd stride, lest it fall on one column of a matrix.
    stride = array.size // _MOST_ELEMENTS_MEASURED | 1
    sample = array.reshape(-1)[::stride].astype(np.float64)
    with np.errstate(all="ignore"):
        spread = f"mean {sample.mean():.3g}, std {sample.std():.3g}, {np.mean(sample == 0):.0%} zeros"
        if stride > 1:
            spread = f"about {spread}"
        return f"{float(array.min()):.4g} to {float(array.max()):.4g}, {spread}"


def _attribute(node: ir.Node, attribute: ir.Attr) -> str:
    value: Any = attribute.value
    if attribute.name in _TYPE_ATTRIBUTES and attribute.type == ir.AttributeType.INT and not node.domain:
        with suppress(InvalidModel):
            return f"{numpy_dtype(value).name} ({value})"
    if isinstance(value, ir.Graph):
        return f"a graph of {counted(len(value), 'node')}"
    if attribute.type == ir.AttributeType.TENSOR:
        return f"{value.dtype.numpy().name}{shape_text(value.shape)}"
    text = f"{value:.7g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
