"""Finding the known faults in a graph, and telling of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import onnx_ir as ir

import workbench.faults.known  # noqa: F401
from workbench.faults.fault import FAULTS, Fault
from workbench.faults.spot import Scene, Spot
from workbench.model.structure import dead_nodes, every_node
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets.target import Target

KNOWN_FAULT = "known-fault"


@lru_cache(maxsize=64)  # Each cohort is a new key.
def faults_of(target: Target) -> Mapping[str, Sequence[Fault]]:
    """Return the faults that concern a target, by operator."""
    found: dict[str, list[Fault]] = {}
    for fault in FAULTS:
        if any(map(fault.concerns, target.members)):
            for op in fault.ops:
                found.setdefault(op, []).append(fault)
    return found


def matches_at(node: ir.Node, fault: Fault, scene: Scene) -> bool:
    """Return whether a fault's pattern is at a node. One that is worked out before the model runs has no fault."""
    spot = Spot(next(iter(node.outputs), None), scene)
    return spot.op in fault.ops and spot.type is not None and not spot.is_constant and fault.matches(spot)


def faults_in(graph: ir.Graph, scene: Scene, target: Target) -> dict[Fault, list[ir.Node]]:
    """Return the target's faults that are in a graph or its bodies, each with its nodes."""
    candidates = faults_of(target)
    if not candidates:
        return {}
    pairs = [(node, fault) for node in every_node(graph) for fault in candidates.get(node.op_type, ())]
    pairs = [(node, fault) for node, fault in pairs if matches_at(node, fault, scene)]
    dead = dead_nodes(graph) if pairs else set()
    found: dict[Fault, list[ir.Node]] = {}
    for node, fault in pairs:
        if node not in dead:
            found.setdefault(fault, []).append(node)
    return found


def fault_warning(fault: Fault, nodes: Iterable[str], way_round: str) -> Note:
    names = list(dict.fromkeys(nodes))
    sentences = (f"At {listed(names, most=3)}: {fault.account}", way_round, fault.advice)
    return Note.warning(KNOWN_FAULT, " ".join(filter(None, sentences)), names)
