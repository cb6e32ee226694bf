"""Rewrites that ONNX's own definition of an operator is enough for."""

from __future__ import annotations

from functools import partial

import onnx
import onnx_ir as ir

from workbench.model.schemas import check_node, find_schema, onnx_dtype
from workbench.rewrites.blocks.sizes import settled
from workbench.rewrites.inlining import inline_function, inline_subgraph, settle_bodies
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel, Unsupported

# Range's definition is a loop, and these others have rules that say more plainly why they can't help.
_NOT_EXPANDED = ("Range", "SequenceMap", "CastLike")


@rewrite()
def drop_unused_outputs(op: Rewriter) -> list[Ref] | None:
    """Leaves out the optional outputs that nothing reads."""
    schema = find_schema(op.node.domain, op.node.op_type, op.opset)
    # The count of BatchNormalization's outputs tells its mode.
    if schema is None or op.node.op_type == "BatchNormalization":
        return None
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    kept = len(op.node.outputs)
    while 1 < kept <= len(schema.source.outputs) and schema.source.outputs[kept - 1].option == optional:
        if op.wants(kept - 1):
            break
        kept -= 1
    if not any(y.name for y in op.node.outputs[kept:]):
        return None
    try:
        return op.again(*op.inputs, outputs=kept)
    except Unsupported:
        return None


@rewrite()
def expand_function(op: Rewriter) -> list[ir.Value | None] | None:
    """Puts in its place the simpler operators that ONNX defines it by."""
    schema = find_schema(op.node.domain, op.node.op_type, op.opset)
    if schema is None or op.node.op_type in _NOT_EXPANDED or isinstance(op.refusal, InvalidModel):
        return None
    if not all(x is None or x.is_tensor for x in op.inputs) or not (body := _definition(op, schema.source)):
        return None
    check_node(op.node, schema, [x and x.dtype for x in op.inputs])
    definition = onnx.FunctionProto.FromString(body)
    del definition.attribute[:]  # Listed there, an attribute has no default.
    definition.attribute_proto.extend(
        a.default_value for a in schema.source.attributes.values() if a.default_value.name
    )
    # Attention's definition lists every optional output, but makes only those that the node has.
    made = {name for node in definition.node for name in node.output}
    placeholders = [
        onnx.helper.make_node("Constant", [], [name], value_int=0) for name in definition.output if name not in made
    ]
    definition.node.extend(placeholders)
    function = ir.serde.deserialize_function(definition)
    if op.node.op_type == "Attention":
        op.remark("TensorRT may not fuse the pieces back into one attention kernel.")
    return inline_function(function, op.node, partial(_add_settled, op))


def _add_settled(op: Rewriter, node: ir.Node) -> list[ir.Value]:
    """Insert a node of a definition. Of an If that shapes or attributes decide, only the branch that runs is kept."""
    if op.node.op_type == "Attention" and node.op_type == "Equal":
        # Left to find the rows that a stored mask hides wholly, TensorRT 8.6 misses some, and they become NaN.
        return [settled(y).value for y in op.add(node)]
    test = node.inputs[0] if node.op_type == "If" else None
    if test is None or not Ref(op, test).is_constant:
        return [y.value for y in op.add(node)]
    branches = {name: attribute.as_graph() for name, attribute in node.attributes.items()}
    taken = branches["then_branch" if Ref(op, test).numpy().all() else "else_branch"]
    results = inline_subgraph(taken, [], partial(_add_settled, op))
    settle_bodies(node, branches, restore=False)
    node.replace_input_with(0, None)
    return [y for y in results if y is not None]


def _definition(op: Rewriter, schema: onnx.defs.OpSchema) -> bytes:
    """Return the serialized function, in the version nearest to the model's, or no bytes if there is none."""
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not (versions := [*fixed, *dependent]):
        return b""
    version = max((v for v in versions if v <= op.opset), default=min(versions))
    if version in fixed:
        return schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    types = [onnx.TypeProto() if x is None else _type_proto(x) for x in op.inputs]
    return schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
        version, ir.serde.serialize_node(op.node).SerializeToString(), [t.SerializeToString() for t in types]
    )


def _type_proto(x: Ref) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(
        onnx_dtype(x.dtype), [n if isinstance(n, int) else str(n) for n in x.shape]
    )
