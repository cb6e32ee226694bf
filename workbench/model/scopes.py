"""The module that each node was exported from, as a path such as encoder/layer.0/attention."""

from __future__ import annotations

import re
from itertools import pairwise

import onnx_ir as ir


def scopes_of(model: ir.Model) -> dict[str, str]:
    return {node.name or "": _recorded_scope(node) or scope_in_name(node.name or "") for node in model.graph}


def scope_in_name(node: str) -> str:
    return node.rpartition("/")[0].strip("/")


def _recorded_scope(node: ir.Node) -> str:
    """PyTorch's dynamo exporter lists the full names of the modules around a node, then the node's own."""
    modules = re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    return "/".join(inner.removeprefix(f"{outer}.") for outer, inner in pairwise(["", *modules]) if inner)
