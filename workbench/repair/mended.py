"""The model as a conversion's rewrites have left it, made plain ONNX again."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common as passes

from workbench.conversion.conversion import Conversion
from workbench.conversion.workspace import Workspace
from workbench.model.schemas import check_node, declared_type, find_schema, onnx_dtype
from workbench.network.graph import Value
from workbench.network.types import TensorType
from workbench.rewrites.opsets import is_respelled, raise_opset
from workbench.rewrites.registry import Change
from workbench.support.collector import collector_paused
from workbench.support.errors import InvalidModel


@dataclass
class Mended:
    model: ir.Model
    """A copy of its own. Each value has the type and shape that the conversion inferred, or none."""
    values: dict[str, Value]
    """What each ONNX value became in the network, by name."""
    changes: list[Change]
    sizes_from_data: dict[str, list[int]]
    """The nodes that need a size which depends on data, each with the positions of the inputs that hold it."""


@collector_paused()
def mended_model(conversion: Conversion) -> Mended:
    """A node made by a rewrite has the name of the node that it came from in `meta[ORIGIN]`."""
    changes = list(conversion.changes)
    workspace = conversion.workspace
    values = {value.name or "": tensor.value for value, tensor in workspace.tensors.items() if value.graph is not None}
    needed = _needed_opset(workspace)
    model = workspace.model.clone()
    if workspace.inserted or changes:
        remove_unused(model)
    for node in model.graph.all_nodes():
        for value in node.outputs:
            known = values.get(value.name or "")
            _describe(value, known and known.type)
    declared = model.opset_imports.get("", 0)
    if needed > declared:
        raise_opset(model, needed)
        summary = f"The opset is raised from {declared} to {needed}, which the new nodes need."
        changes += [Change("raise-opset", "", summary)] * bool(declared)
    for node in model.graph.all_nodes():
        model.opset_imports.setdefault(node.domain, node.version or 1)
        node.version = None
    sizes = {node.name or "": held for node, held in workspace.sizes_from_data.items() if node.graph is not None}
    return Mended(model, values, changes, sizes)


def remove_unused(model: ir.Model) -> None:
    for cleanup in (passes.RemoveUnusedNodesPass(), passes.RemoveUnusedFunctionsPass()):
        cleanup(model)
    roots: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    used = {node.domain for root in roots for node in root.all_nodes()}
    for domain in set(model.opset_imports) - used - {""}:
        del model.opset_imports[domain]


def onnx_shape(x: TensorType) -> ir.Shape:
    """A size with no name that the user would know stays unnamed."""
    return ir.Shape([size if isinstance(size, int) else None if "?" in str(size) else str(size) for size in x.shape])


def _describe(value: ir.Value, inferred: TensorType | None) -> None:
    """An output keeps the names of its axes, unless its declared shape is stale."""
    if inferred is None:
        if not value.is_graph_output():
            value.type = value.shape = None
        return
    declared = declared_type(value) if value.is_graph_output() else None
    pairs = zip(declared.shape, inferred.shape, strict=False) if declared else ()
    if declared is None or declared.rank != inferred.rank or any(isinstance(a, int) and a != b for a, b in pairs):
        value.shape = onnx_shape(inferred)
    value.type = ir.TensorType(onnx_dtype(inferred.dtype))


def _needed_opset(workspace: Workspace) -> int:
    """The model's own, if every new node means the same there."""
    declared = workspace.model.opset_imports.get("", 0)
    added = [node for node in workspace.model.graph.all_nodes() if not node.domain and node.version]
    if all(_holds_at(node, declared, workspace) for node in added):
        return declared
    return max(declared + 1, *(node.version or 0 for node in added))


def _holds_at(node: ir.Node, opset: int, workspace: Workspace) -> bool:
    schema = find_schema("", node.op_type, opset) if opset else None
    if schema is None or is_respelled(node.op_type, *sorted((opset, node.version or opset))):
        return False
    own = find_schema("", node.op_type, node.version or opset)
    if own is not None and own.source.since_version <= opset:
        return True
    # Negative axes came with 11, and most integer types with 12 and 13.
    if opset < 13:
        return node.op_type == "Constant" and opset >= 9 and "value" in node.attributes
    types = (workspace.type_of(value) if value else None for value in node.inputs)
    try:
        check_node(node, schema, [x.dtype if x else None for x in types])
    except InvalidModel:
        return False
    return True
