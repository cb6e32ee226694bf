"""The results of an If and the iteration number of a Loop, which the parsers of TensorRT 8 get wrong."""

from __future__ import annotations

import onnx_ir as ir

from workbench.importers.releases.gaps import Reading, gap
from workbench.targets import features
from workbench.targets.limits import release_refusal
from workbench.targets.target import Target

LIST_BRANCH_RESULTS = "list-branch-results"
SEPARATE_BRANCH_RESULTS = "separate-branch-results"
_BROADCASTING = ("Add", "And", "Cast", "Div", "Equal", "Greater", "Identity", "Less", "Mul", "Not", "Or", "Sub")


def require_results_found(target: Target, *branches: ir.Graph) -> None:
    """Refuse converted branches whose results the parser would miscount or mix up."""
    count = len(branches[0].outputs)
    # Two entries leave the parser's hash table as they entered it. From three on, their addresses can matter.
    if count > 2 and target.has(features.SHUFFLES_BRANCH_RESULTS):
        cause = f"orders the results of an If by where they lie in memory, and may mix up these {count}."
        raise release_refusal(target, features.SHUFFLES_BRANCH_RESULTS, cause, SEPARATE_BRANCH_RESULTS)
    if target.has(features.BRANCH_RESULTS_AS_LISTED):
        return
    for branch in branches:
        found = _results_found(target, branch)
        if found and found != list(branch.outputs):
            cause = (
                f"takes the results of a branch from the order of its nodes, and would give {_names(found)} "
                f"instead of {_names(list(branch.outputs))}."
            )
            raise release_refusal(target, features.BRANCH_RESULTS_AS_LISTED, cause, LIST_BRANCH_RESULTS)


def _results_found(target: Target, branch: ir.Graph) -> list[ir.Value]:
    """Return the tensors that no node of the branch reads, and whose names begin with that of a result."""
    listed = tuple(y.name or "" for y in branch.outputs)
    nodes = [node for node in branch if node.op_type != "Constant"]
    read = {x for node in branch.all_nodes() for x in node.inputs}
    found = [y for node in nodes for y in node.outputs if y not in read and (y.name or "").startswith(listed)]
    return found if target.has(features.SHUFFLES_BRANCH_RESULTS) else _by_layer_names(nodes, found)


def _by_layer_names(nodes: list[ir.Node], found: list[ir.Value]) -> list[ir.Value]:
    """8.5 goes on to take the first output of each layer whose name begins with that of one that makes a result."""
    makers = tuple(node.name or "" for node in nodes if any(y in found for y in node.outputs))
    taken = [node for node in nodes if (node.name or "").startswith(makers)]
    return [y for node in taken for y in (node.outputs[:1] if node.op_type == "TopK" else node.outputs)]


def _names(values: list[ir.Value]) -> str:
    return ", ".join(f"'{value.name}'" for value in values)


@gap(features.SCALAR_ITERATION_NUMBER, "Loop", fix="iteration-number-as-scalar")
def _iteration_number(node: Reading) -> str | None:
    body = node.attributes["body"].graph
    if node.input(0) is None or not body.inputs or not body.outputs or body.inputs[0].shape:
        return None
    states = zip(list(body.outputs)[1:], node.inputs[2:], strict=False)
    indifferent = {body.outputs[0], *(y for y, first in states if first is not None and first.rank)}
    if not _rank_matters(body.inputs[0], indifferent):
        return None
    return "gives the body its iteration number as a list of one, so what is made from it would get an axis too many."


def _rank_matters(number: ir.Value, indifferent: set[ir.Value]) -> bool:
    """Return whether the scalar's rank may show. Of the body's outputs, it doesn't in those that are `indifferent`."""
    seen = {number}
    waiting = [number]
    while waiting:
        value = waiting.pop()
        if value.is_graph_output() and value not in indifferent:
            return True
        for reader, position in value.uses():
            if (reader.op_type, position) in (("Reshape", 0), ("If", 0)):
                continue
            if reader.op_type not in _BROADCASTING:
                return True
            waiting += [y for y in reader.outputs if y not in seen]
            seen.update(reader.outputs)
    return False
