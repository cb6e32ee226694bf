"""Order, names and function calls of a model in memory."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from workbench.model import limits
from workbench.model.survey import invalid
from workbench.support.errors import Location
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
QUANTIZERS = frozenset({"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QuantizeLinear"})
"""The operators at which the last bit of a float may decide a whole code."""


def quantizers_of(graph: ir.Graph) -> frozenset[str]:
    """Return the nodes that quantize an activation."""
    found = (node for node in graph if node.op_type in QUANTIZERS and node.inputs and node.inputs[0] is not None)
    return frozenset(node.name or "" for node in found if node.inputs[0] and constant_tensor(node.inputs[0]) is None)


def is_suppression(op: str) -> bool:
    return op == "NonMaxSuppression" or "NMS" in op


def constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """Return the tensor of an initializer or a Constant. The library's own function would rename it in the model."""
    node = value.producer()
    if node is not None and node.op_type == "Constant" and not node.domain and "value" in node.attributes:
        return node.attributes["value"].as_tensor()
    return ir.convenience.get_const_tensor(value)


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.data.values():  # The dict itself is several times as quick as its wrapper.
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield attribute.value
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from attribute.value


def nested_graphs(root: ir.Graph) -> list[ir.Graph]:
    """Return `root` and every graph in it, outer ones first."""
    graphs = [root]
    for graph in graphs:
        graphs.extend(inner for node in graph if node.attributes.data for inner in subgraphs(node))
    return graphs


def every_node(root: ir.Graph) -> list[ir.Node]:
    """Return the nodes at any depth, those of outer graphs first. This is several times as quick as `all_nodes`."""
    return [node for graph in nested_graphs(root) for node in graph]


def nodes_inside(node: ir.Node) -> list[ir.Node]:
    """Return the nodes of a node's subgraphs at any depth, each after those inside it."""
    return [each for graph in subgraphs(node) for each in inner_first(graph)] if node.attributes else []


def inner_first(graph: ir.Graph) -> list[ir.Node]:
    """Return every node at any depth, in the order in which they finish."""
    return [each for node in graph for each in (*nodes_inside(node), node)]


def holders_of(root: ir.Graph) -> dict[str, str]:
    """Map the name of each node in a subgraph to the name of the node that has that subgraph."""
    pairs = ((inner, node) for node in every_node(root) for graph in subgraphs(node) for inner in graph)
    return {inner.name or "": node.name or "" for inner, node in pairs}


def values_read(node: ir.Node) -> list[ir.Value]:
    """Return the node's inputs, and what its subgraphs take from outside, once each."""
    graphs = [graph for root in subgraphs(node) for graph in nested_graphs(root)]
    inside = [value for graph in graphs for value in (*graph.outputs, *(x for inner in graph for x in inner.inputs))]
    outer = [value for value in inside if value is not None and value.graph not in graphs]
    return list(dict.fromkeys(value for value in (*node.inputs, *outer) if value is not None))


def outer_values(graph: ir.Graph) -> list[ir.Value]:
    """Return what the nodes of a subgraph read from the graphs around it, in the order of first use."""
    own = set(nested_graphs(graph))
    read = dict.fromkeys(value for node in graph.all_nodes() for value in node.inputs)
    return [value for value in read if value is not None and value.graph not in own]


def dead_nodes(graph: ir.Graph) -> set[ir.Node]:
    dead: set[ir.Node] = set()
    for node in reversed(list(graph.all_nodes())):
        if all(not y.is_graph_output() and dead.issuperset(y.consumers()) for y in node.outputs):
            dead.add(node)
    return dead


def location_of(node: ir.Node) -> Location:
    assert node.graph is not None
    return Location(node.name or "", node.op_type, node.version or node.graph.opset_imports.get(node.domain, 1))


def operators_of(model: ir.Model) -> dict[str, str]:
    """Return the operator of each node at any depth, by name and in order."""
    return {node.name or "": node.op_type for node in inner_first(model.graph)}


def make_names_unique(model: ir.Model) -> list[Note]:
    """Give each node and tensor a name of its own. Outer graphs keep theirs, as does the first holder in a graph."""
    nodes = []
    values = []
    for root in root_graphs(model):
        graphs = nested_graphs(root)
        nodes += _rename([node for graph in graphs for node in graph])
        if len(graphs) > 1:  # The survey has refused twins within one graph.
            values += _rename([value for graph in graphs for value in _defined(graph)])
    notes = []
    if nodes:
        text = f"Named {counted(len(nodes), 'node')} whose name was missing or taken."
        notes.append(Note.info("renamed-nodes", text, nodes))
    if values:
        text = f"Renamed {counted(len(values), 'tensor')} in subgraphs, as the name was taken."
        notes.append(Note.info("renamed-tensors", text))
    return notes


def _defined(graph: ir.Graph) -> Iterable[ir.Value]:
    outputs = (value for node in graph for value in node.outputs if value.name)
    return dict.fromkeys((*graph.inputs, *graph.initializers.values(), *outputs))


def _rename(items: Sequence[ir.Node] | Sequence[ir.Value]) -> list[str]:
    """Rename the items whose name is missing or taken, and return the new names."""
    new_names = []
    taken = {item.name for item in items}
    kept: set[str] = set()
    serials: Counter[str] = Counter()
    for item in items:
        if item.name and item.name not in kept:
            kept.add(item.name)
            continue
        stem = item.name or (item.op_type if isinstance(item, ir.Node) else "")
        first = 1 if item.name else 0  # The first holder of a name counts as number 0.
        while f"{stem}_{first + serials[stem]}" in taken:
            serials[stem] += 1
        name = f"{stem}_{first + serials[stem]}"
        taken.add(name)
        item.name = name
        new_names.append(name)
    return new_names


def sort_nodes(model: ir.Model) -> None:
    for root in root_graphs(model):
        try:
            root.sort()
        except ValueError:
            raise invalid(
                f"The graph has a cycle, through the nodes {listed(_cycle(root))}.",
                "An ONNX graph can only repeat work inside a Loop or a Scan.",
            ) from None


def _cycle(root: ir.Graph) -> list[str | None]:
    needs = {
        node: [*node.predecessors(), *(inner for graph in subgraphs(node) for inner in graph)]
        for node in root.all_nodes()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return [node.name for node in error.args[1][:-1]]
    return []


def check_calls(model: ir.Model) -> None:
    """Refuse functions that recurse, nest too deep or expand to too many nodes. Nothing is inlined to find out."""
    bodies = {key: Counter(n.op_identifier() for n in body.all_nodes()) for key, body in model.functions.items()}
    try:
        order = list(graphlib.TopologicalSorter(bodies).static_order())
    except graphlib.CycleError as error:
        names = listed(name for _, name, _ in error.args[1][:-1])
        raise invalid(f"The model has recursive functions, which ONNX forbids: {names}.") from None
    sizes: dict[ir.OperatorIdentifier, int] = {}
    depths: dict[ir.OperatorIdentifier, int] = {}
    for key in filter(bodies.__contains__, order):
        sizes[key] = 1 + sum(count * sizes.get(callee, 1) for callee, count in bodies[key].items())
        depths[key] = 1 + max((depths.get(callee, 0) for callee in bodies[key]), default=0)
        if depths[key] > limits.MAX_CALL_DEPTH:
            raise invalid(f"Function '{key[1]}' nests calls deeper than the limit of {limits.MAX_CALL_DEPTH}.")
    total = sum(sizes.get(node.op_identifier(), 1) for node in model.graph.all_nodes())
    if total > limits.MAX_NODES:
        raise invalid(f"The model's functions expand to {total:,} nodes, over the limit of {limits.MAX_NODES:,}.")
