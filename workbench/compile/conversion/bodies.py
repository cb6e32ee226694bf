"""One step for each of the user's nodes inside an If, a Loop or a Scan, whatever the rewrites made of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from workbench.compile.conversion.step import Status, Step
from workbench.model.structure import nodes_inside
from workbench.support.notes import Note

_GRAVEST_FIRST: tuple[Status, ...] = ("invalid", "unsupported", "rewritten", "plugin", "blocked", "native")


def steps_inside(node: ir.Node, step: Step) -> list[Step]:
    """Return a step for each node inside `node`, the inner ones first.

    A node that was copied, as in an unrolled loop, gets the step of the copy that fared worst.
    """
    copies: dict[str, list[Step]] = {}
    for name, inner in copies_in(step):
        copies.setdefault(name, []).append(inner)
    found = []
    for inner_node in nodes_inside(node):
        name = inner_node.name or ""
        if name in copies:
            worst = min(copies[name], key=lambda each: _GRAVEST_FIRST.index(each.status))
            found.append(replace(worst, node=name))
        else:
            found.append(_unconverted(inner_node, step))
    return found


def copies_in(step: Step) -> Iterator[tuple[str, Step]]:
    """Yield each step inside `step` that stands for a whole inner node of the user's, with that node's name."""
    for inner in step.inner:
        if inner.source and inner.source != step.source:
            yield inner.source, inner
        yield from copies_in(inner)


def _unconverted(node: ir.Node, holder: Step) -> Step:
    if not holder.converted:
        text = f"It was not reached, since '{holder.node}' failed."
    elif holder.inner or holder.change:
        text = f"It is left out: the converted '{holder.node}' never runs it."
    else:
        text = f"It has no step of its own. See '{holder.node}'."
    status: Status = "native" if holder.converted else "blocked"
    name = node.name or ""
    return Step(name, node.op_type, holder.index, status, remarks=(Note.info("no-step", text, [name]),))
