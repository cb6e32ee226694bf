"""The inputs and outputs of the bodies of an If, a Loop or a Scan, and what ties them to the graph around."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

_KNOWN_HOLDERS = ("If", "Loop", "Scan", "SequenceMap")


@dataclass(frozen=True)
class BodyPort:
    value: ir.Value
    role: str
    outer: ir.Value | None
    """The holder's input that this input is taken from, or its output that this output becomes."""
    partner: ir.Value | None
    """The other end of a value that is carried from one iteration to the next."""


def body_inputs(holder: ir.Node, body: ir.Graph) -> list[BodyPort]:
    outer = _matched(holder, body.inputs, holder.inputs)
    partners = dict(_carried(holder, body))
    ports = []
    for position, value in enumerate(body.inputs):
        if holder.op_type == "Loop" and position == 0:
            ports.append(BodyPort(value, "The number of the iteration, from 0.", None, None))
            continue
        role = f"An input of the {holder.op_type}'s body."
        if holder.op_type == "Loop" and position == 1:
            role = "The condition on which this iteration runs."
        elif value in partners:
            role = "A value that is carried from one iteration to the next."
        elif holder.op_type == "Scan":
            role = "One slice of a tensor that is scanned."
        ports.append(BodyPort(value, role, outer[position], partners.get(value)))
    return ports


def body_outputs(holder: ir.Node, body: ir.Graph) -> list[BodyPort]:
    """Return a port for each output. A value that is given twice has one, for the last of its places."""
    outer = _matched(holder, body.outputs, holder.outputs)
    partners = {output: value for value, output in _carried(holder, body)}
    ports = {}
    for position, value in enumerate(body.outputs):
        role = f"An output of the {holder.op_type}'s body."
        if holder.op_type == "If":
            role = "An output of the If, where this branch is taken."
        elif holder.op_type == "Loop" and position == 0:
            role = "The condition on which the next iteration runs."
        elif value in partners:
            role = "A value that is carried from one iteration to the next."
        elif holder.op_type in ("Loop", "Scan"):
            role = "One slice of an output, in which those of all iterations are stacked."
        ports[value] = BodyPort(value, role, outer[position], partners.get(value))
    return list(ports.values())


def _matched(holder: ir.Node, inner: Sequence[ir.Value], outer: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    """Return the holder's value for each of the body's. They agree at the end: what only one has comes first."""
    absent: list[ir.Value | None] = [None] * len(inner)
    if holder.domain or holder.op_type not in _KNOWN_HOLDERS:
        return absent
    padded = [*absent, *outer]
    return padded[len(outer) :]


def _carried(holder: ir.Node, body: ir.Graph) -> list[tuple[ir.Value, ir.Value]]:
    """Return each input that an output feeds at the next iteration, with that output."""
    inputs = list(body.inputs)
    if holder.op_type == "Loop":
        return list(zip(inputs[1:], body.outputs, strict=False))
    if holder.op_type == "Scan":
        states = len(inputs) - holder.attributes.get_int("num_scan_inputs", len(inputs))
        return list(zip(inputs[:states], body.outputs, strict=False))
    return []
