"""What a release makes of a call to one of the model's functions."""

from __future__ import annotations

from collections.abc import Collection
from itertools import takewhile

import onnx
import onnx_ir as ir

from workbench.importers.registry import IMPORTERS
from workbench.model.structure import every_node, nodes_inside
from workbench.support.errors import Unsupported
from workbench.targets import features
from workbench.targets.limits import release_refusal
from workbench.targets.target import Target

# The parser takes these straight from the node, and so finds a reference empty.
_NEVER_LOOKED_UP = ("activations", "count_include_pad", "dilations", "kernel_shape", "output_padding", "strides")


def refusal_of_call(target: Target, model: ir.Model, call: ir.Node) -> Unsupported | None:
    """Return why the target needs the function's nodes in the place of `call`, if it does.

    The calls in the function are asked about in turn, but by then with their arguments and attributes filled in.
    """
    if not target.has(features.LOCAL_FUNCTIONS):
        return release_refusal(target, features.LOCAL_FUNCTIONS, "doesn't read the functions of a model.")
    for fault, check in (
        (features.FINDS_FUNCTIONS_BY_NAME, _namesake),
        (features.REFUSES_SHORT_CALLS, _left_out),
        (features.CONFUSES_FUNCTION_INPUTS, _shadowed_parameter),
        (features.CROSSES_FUNCTION_INPUTS, _crossed_argument),
        (features.LOSES_FUNCTION_ATTRIBUTES, _lost_attribute),
    ):
        cause = check(model, call) if target.has(fault) else None
        if cause:
            return release_refusal(target, fault, cause)
    return None


def _namesake(model: ir.Model, call: ir.Node) -> str | None:
    name = call.op_type
    is_operator = onnx.defs.has(name) or any(entry.is_ours and entry.op == name for entry in IMPORTERS)
    if is_operator and call.domain:
        return f"goes by the name alone, and would take the function '{name}' for the operator."
    first = next(function for function in model.functions.values() if function.name == name)
    if first.identifier() != call.op_identifier():
        return f"goes by the name alone, and would call the first of the model's functions that are named '{name}'."
    return None


def _left_out(model: ir.Model, call: ir.Node) -> str | None:
    function = model.functions[call.op_identifier()]
    if sum(value is not None for value in call.inputs) < len(function.inputs):
        return f"needs every input of the function '{function.name}', but the call leaves one out."
    if sum(bool(value.name) for value in call.outputs) < len(function.outputs):
        return f"needs a name for every output of the function '{function.name}', but the call leaves one out."
    return None


def _crossed_argument(model: ir.Model, call: ir.Node) -> str | None:
    """The parser binds one parameter after another, and each at once hides the outer tensor of its name."""
    inner = every_node(model.functions[call.op_identifier()].graph)
    for each in (call, *(node for node in inner if node.op_identifier() in model.functions)):
        hidden = set[str | None]()
        for parameter, argument in zip(model.functions[each.op_identifier()].inputs, each.inputs, strict=False):
            if argument is None:
                continue
            if argument.name in hidden:
                return f"takes the argument '{argument.name}' of '{each.op_type}' for the parameter of that name."
            if argument.name != parameter.name:
                hidden.add(parameter.name)
    return None


def _lost_attribute(model: ir.Model, call: ir.Node) -> str | None:
    function = model.functions[call.op_identifier()]
    given = {*call.attributes, *(name for name, default in function.attributes.items() if default.value is not None)}
    nodes = every_node(function.graph)
    in_branches = {inner for node in nodes if node.op_type == "If" for inner in nodes_inside(node)}
    for node in nodes:
        for reference in (attribute for attribute in node.attributes.values() if attribute.is_ref()):
            if reference.ref_attr_name not in given:
                where = "where the call gives it no value"
            elif node.op_identifier() in model.functions:
                where = f"where it is handed on to '{node.op_type}'"
            elif node in in_branches:
                where = "in a branch of an If"
            elif reference.name in _NEVER_LOOKED_UP:
                where = f"as `{reference.name}` of a {node.op_type}"
            else:
                continue
            return f"reads the attribute '{reference.ref_attr_name}' of '{function.name}' as 0 or as empty {where}."
    return None


def _shadowed_parameter(model: ir.Model, call: ir.Node) -> str | None:
    name = _confused_parameter(model, call, _names_before(call) | _names_before(call, model.graph))
    if name is None:
        return None
    return f"takes a function's parameter '{name}' for the outer tensor of that name, and would compute with that."


def _names_before(call: ir.Node, graph: ir.Graph | None = None) -> set[str | None]:
    """Return the names that the parser knows in `graph`, or else in the call's own, when it comes to `call`."""
    if graph is None:
        graph = call.graph
    assert graph is not None
    earlier = takewhile(lambda node: node is not call, graph)
    values = (*graph.inputs, *graph.outputs, *(value for node in earlier for value in node.outputs))
    return {*graph.initializers, *(value.name for value in values)}


def _confused_parameter(model: ir.Model, call: ir.Node, known: Collection[str | None]) -> str | None:
    function = model.functions[call.op_identifier()]
    for parameter, argument in zip(function.inputs, call.inputs, strict=False):
        if argument is not None and parameter.name != argument.name and parameter.name in known:
            return parameter.name
    inner_names = {*known, *(parameter.name for parameter in function.inputs)}
    for node in function:
        if node.op_identifier() in model.functions and (name := _confused_parameter(model, node, inner_names)):
            return name
        inner_names.update(value.name for value in node.outputs)
    return None
