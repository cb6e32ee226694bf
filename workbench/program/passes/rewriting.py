"""Taking the model as a conversion's rewrites have left it, and making it plain ONNX again."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from workbench.conversion.workspace import Workspace
from workbench.model.parts import remove_unused
from workbench.model.schemas import check_node, declared_type, find_schema, numpy_dtype, onnx_dtype, onnx_shape
from workbench.model.structure import every_node, subgraphs
from workbench.network.graph import Value
from workbench.network.types import TensorType
from workbench.program.draft import Draft
from workbench.rewrites.editing import ORIGIN, origin_of
from workbench.rewrites.opsets import is_respelled, raise_opset
from workbench.rewrites.registry import SPLIT_AT_SIZE, Change
from workbench.support.errors import InvalidModel


def apply_rewrites(draft: Draft) -> Iterator[Change]:
    """The graph becomes a copy of the conversion's. Each value has the type and shape that were inferred, or none."""
    conversion, workspace = draft.conversion, draft.conversion.workspace
    draft.model = workspace.model.clone()
    if workspace.inserted or conversion.changes:
        remove_unused(draft.model)
    for node in every_node(draft.model.graph):
        for value in node.outputs:
            known = draft.values.get(value.name or "")
            _describe(value, known and known.type)
    yield from _restore_output_types(draft)
    _describe_subgraph_inputs(draft)
    sizes = workspace.sizes_from_data
    draft.sizes_from_data = {node.name or "": held for node, held in sizes.items() if node.graph is not None}
    yield from (change for change in conversion.changes if change.rule != SPLIT_AT_SIZE.name)


def raise_opset_for_new_nodes(draft: Draft) -> Iterator[Change]:
    model = draft.model
    declared, needed = model.opset_imports.get("", 0), _needed_opset(draft.conversion.workspace)
    if needed > declared:
        raise_opset(model, needed)
    if needed > declared > 0:
        yield Change("raise-opset", "", f"The opset is raised from {declared} to {needed}, which the new nodes need.")
    for node in every_node(model.graph):
        model.opset_imports.setdefault(node.domain, node.version or 1)
        node.version = None


def _restore_output_types(draft: Draft) -> Iterator[Change]:
    """A converter to float16 may leave an output of another width than it declares, and callers rely on that."""
    graph, floats = draft.model.graph, (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    for declared, value in zip(draft.conversion.model.graph.outputs, graph.outputs, strict=True):
        maker, wanted = value.producer(), declared.dtype
        if maker is None or wanted == value.dtype or wanted not in floats or value.dtype not in floats:
            continue
        name, known = value.name or "", draft.values[value.name or ""]
        value.name = f"{name}/as_{known.type.dtype.name}"
        cast = ir.node("Cast", [value], {"to": int(wanted)}, name=f"{name}/Cast")
        cast.meta[ORIGIN], (result,) = origin_of(maker), cast.outputs
        result.name, result.type, result.shape = name, ir.TensorType(wanted), value.shape
        graph.insert_after(maker, cast)
        for position, output in enumerate(list(graph.outputs)):
            if output is value:
                graph.outputs[position] = result
        draft.values[value.name] = known
        draft.values[name] = Value(TensorType(numpy_dtype(wanted), known.type.shape))
        summary = f"The output '{name}' is cast from {known.type.dtype.name} to its declared type."
        yield Change("restore-output-type", origin_of(maker), summary)


def _describe_subgraph_inputs(draft: Draft) -> None:
    for node in every_node(draft.model.graph):
        for value in (value for body in subgraphs(node) for value in body.inputs):
            if (known := draft.values.get(value.name or "")) and isinstance(value.type, ir.TensorType):
                value.type = ir.TensorType(onnx_dtype(known.type.dtype))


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
    added = [node for node in every_node(workspace.model.graph) if not node.domain and node.version]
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
