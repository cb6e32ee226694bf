"""Adding nodes to a graph that is not being converted."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from workbench.network.dtypes import Array

ORIGIN = "workbench.origin"
"""The key of a node's metadata that names the node of the user's model that it came from."""
_ADDED = "workbench.added"


def origin_of(node: ir.Node) -> str:
    return node.meta.get(ORIGIN) or node.name or ""


def node_before(node: ir.Node, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
    """The output of a new node, which is named after `node`."""
    assert node.graph is not None
    node.meta[_ADDED] = serial = node.meta.get(_ADDED, 0) + 1
    made = ir.node(op, inputs, attributes, name=f"{node.name}/{op}#{serial}")
    made.outputs[0].name = f"{node.outputs[0].name}/{op}#{serial}"
    made.meta[ORIGIN] = origin_of(node)
    node.graph.insert_before(node, made)
    return made.outputs[0]


def constant_before(node: ir.Node, values: Array) -> ir.Value:
    return node_before(node, "Constant", value=ir.tensor(values))
