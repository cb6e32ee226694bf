"""Warnings of the known faults that are left in a model once it is converted."""

from __future__ import annotations

from workbench.compile.conversion.conversion import Conversion
from workbench.faults.finding import fault_warning, faults_in
from workbench.faults.spot import Scene
from workbench.rewrites.editing import user_node_of
from workbench.support.notes import Note


def fault_notes(conversion: Conversion) -> list[Note]:
    """Return a warning for each fault, at the user's nodes. A node that is refused has a blocker instead."""
    failed = {inner.node for step in conversion.finish() for inner in step.walk() if not inner.converted}
    workspace = conversion.workspace
    scene = Scene(workspace.type_of, conversion.range.tops)
    notes = []
    for fault, nodes in faults_in(workspace.model.graph, scene, conversion.target).items():
        names = [user_node_of(node) for node in nodes if node.name not in failed]
        offer = f"The rewrite '{fault.rewrite}' is on offer." if fault.rewrite else ""
        if names:
            notes.append(fault_warning(fault, names, offer))
    return notes
