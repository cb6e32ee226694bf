"""Taking the model as a conversion's rewrites have left it, and making it plain ONNX again."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from workbench.compile.conversion.workspace import Workspace
from workbench.compile.draft import Draft
from workbench.compile.program import Declined
from workbench.model.parts import remove_unused
from workbench.model.schemas import declared_type, numpy_dtype, onnx_dtype, onnx_shape
from workbench.model.structure import every_node, subgraphs
from workbench.network.graph import Value
from workbench.network.types import TensorType
from workbench.rewrites.editing import ORIGIN, origin_of
from workbench.rewrites.opsets import holds_at, raise_opset
from workbench.rewrites.registry import ENGINE_FOR_EACH_BRANCH, SPLIT_AT_SIZE, Change

_LOWER_OPSET = "lower-opset"


def apply_rewrites(draft: Draft) -> Iterator[Change]:
    """Copy the conversion's graph. Each value gets the type and shape that were inferred, or none."""
    conversion = draft.conversion
    workspace = draft.conversion.workspace
    draft.model = workspace.model.clone()
    if workspace.inserted or conversion.changes:
        remove_unused(draft.model)
    if conversion.when:
        for unread in [x for x in draft.model.graph.inputs if not x.uses() and not x.is_graph_output()]:
            draft.model.graph.inputs.remove(unread)
        yield ENGINE_FOR_EACH_BRANCH.at("")
    for node in every_node(draft.model.graph):
        for value in node.outputs:
            known = draft.values.get(value.name or "")
            _describe(value, known and known.type)
    yield from _restore_output_types(draft)
    _describe_subgraph_inputs(draft)
    sizes = workspace.sizes_from_data
    draft.sizes_from_data = {node.name or "": held for node, held in sizes.items() if node.graph is not None}
    yield from (change for change in conversion.changes if change.rule != SPLIT_AT_SIZE.name)


def fit_opset(draft: Draft) -> Iterator[Change | Declined]:
    """Give all nodes one opset: the least that the new ones need, and no newer than the target's if that can be."""
    model = draft.model
    declared = model.opset_imports.get("", 0)
    needed = _needed_opset(draft.conversion.workspace)
    newest = draft.conversion.opset_limit.cap(needed)
    if needed > newest:
        if node := _too_new(draft, newest):
            reason = f"Opset {newest} has no such {node.op_type}. The parser goes by the nodes, not by the number."
            yield Declined(_LOWER_OPSET, origin_of(node), reason)
        else:
            needed = newest
    if needed < declared:
        model.opset_imports[""] = needed
        model.ir_version = 0
        yield Change(_LOWER_OPSET, "", f"The opset is lowered from {declared} to {needed}, which the target reads.")
    if needed != declared:
        raise_opset(model, needed)
    if needed > declared > 0:
        yield Change("raise-opset", "", f"The opset is raised from {declared} to {needed}, which the new nodes need.")
    for node in every_node(model.graph):
        model.opset_imports.setdefault(node.domain, node.version or 1)
        node.version = None


def _restore_output_types(draft: Draft) -> Iterator[Change]:
    """A converter to float16 may leave an output of another width than it declares, and callers rely on that."""
    graph = draft.model.graph
    floats = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    for declared, value in zip(draft.conversion.model.graph.outputs, graph.outputs, strict=True):
        maker = value.producer()
        wanted = declared.dtype
        if maker is None or wanted == value.dtype or wanted not in floats or value.dtype not in floats:
            continue
        name = value.name or ""
        known = draft.values[value.name or ""]
        value.name = f"{name}/as_{known.type.dtype.name}"
        cast = ir.node("Cast", [value], {"to": int(wanted)}, name=f"{name}/Cast")
        cast.meta[ORIGIN], (result,) = origin_of(maker), cast.outputs
        result.name = name
        result.type = ir.TensorType(wanted)
        result.shape = value.shape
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
    """Return the model's own opset, if every new node means the same there."""
    declared = workspace.model.opset_imports.get("", 0)
    added = [node for node in every_node(workspace.model.graph) if not node.domain and node.version]
    if all(holds_at(node, node.version or 0, declared, workspace.type_of) for node in added):
        return declared
    return max(declared + 1, *(node.version or 0 for node in added))


def _too_new(draft: Draft, opset: int) -> ir.Node | None:
    """Return a node of the program that can't be written in `opset`."""
    workspace = draft.conversion.workspace
    kept = {node.name for node in every_node(draft.model.graph)}
    nodes = (node for node in every_node(workspace.model.graph) if node.name in kept and not node.domain)
    newer = (node for node in nodes if workspace.opset_of(node) > opset)
    return next((n for n in newer if not holds_at(n, workspace.opset_of(n), opset, workspace.type_of)), None)
