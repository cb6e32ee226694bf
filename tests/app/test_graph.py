"""What the kernel sends for the graph, the stepper's layers and a node's panel."""

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.app.clicks import session_of
from tests.control_models import NATIVE, X
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt
from tests.stateful_models import merged
from workbench.app.graph_boxes import drawn_scopes
from workbench.app.graph_labels import ShapeLabels
from workbench.bench import setup_of
from workbench.importers.registry import IMPORTERS

OLD_RELEASE = "tensorrt:10.3"
"""No engine is built for it, which keeps these tests quick."""
BY = "\N{MULTIPLICATION SIGN}"


def shown(model, inputs=None):
    return session_of(wb.load(model, inputs, target=OLD_RELEASE))


def by_name(network, kind=""):
    return {node["name"]: node for node in network["nodes"] if node["kind"] == kind}


def edges_of(network):
    names = [node["name"] for node in network["nodes"]]
    return {(names[source], names[target]) for source, target, _ in network["edges"]}


def test_a_node_shows_its_weights_and_its_panel_a_reason():
    text = """g (float[batch_size, 3, 8, 8] x) => (float16[batch_size, 4, 6, 6] y) {
        conv = Conv(x, w)  half = Mul(conv, scale)  y = Cast<to = 10>(half) }"""
    session = shown(parsed(text, constants={"w": floats(4, 3, 3, 3), "scale": np.float32(0.5)}))
    graph = session.topics["graph"]
    constants = {name: node["constants"] for name, node in by_name(graph).items()}
    assert constants == {"conv": [("W", f"⟨4{BY}3{BY}3{BY}3⟩")], "half": [("B", "= 0.5")], "y": [("to", "float16")]}
    assert f"batch{BY}4{BY}6{BY}6" in {label for _, _, label in graph["edges"]}
    assert {("x", "Convolution"), ("Cast", "y")} <= edges_of(graph["layers"])
    panel = session.detail("conv")
    assert "Convolution layer" in panel["log"][0] and "'x'" in panel["layers"][0]["action"]


def test_sizes_are_shortened_only_as_far_as_they_stay_apart():
    sizes = "batch_size, past_sequence_length, past_encoder_length, seq, sequence_length"
    model = setup_of(wb.load(parsed(f"g (float[{sizes}] x) => (float[] y) {{ y = Neg(x) }}"))).loaded.model.ir
    label = ShapeLabels(model).declared(model.graph.inputs[0])
    assert label.split(BY) == ["batch", "past_seq", "past_enc", "seq", "seq_length"]


def test_a_node_with_no_scope_joins_the_one_that_its_neighbours_share():
    text = """g (float[2] x) => (float[2] y) {
        [first] a = Neg(x)  ["/block/in/Neg"] b = Neg(a)  [inside] c = Neg(b)  [too] d = Neg(c)
        ["/block/out/Neg"] e = Neg(d)  [between] f = Neg(e)  ["/head/Neg"] g = Neg(f)  [last] y = Neg(g) }"""
    graph = setup_of(wb.load(parsed(text))).loaded.model.ir.graph
    scopes = {node.name: scope for node, scope in drawn_scopes(graph).items() if "/" not in node.name}
    assert scopes == {"first": (), "inside": ("block",), "too": ("block",), "between": (), "last": ()}


def test_a_bodys_ports_have_edges_shapes_and_links():
    session = shown(parsed(NATIVE["if-in-loop"][0]), X)
    graph = session.topics["graph"]
    assert {("x", "s"), ("s", "a"), ("i", "late"), ("go", "more"), ("next", "y")} <= edges_of(graph)
    state = by_name(graph, "input")["s"]
    result = by_name(graph, "output")["next"]
    assert (state["detail"], state["state"]) == (f"float32 ⟨n{BY}4⟩", ["from", "next"])
    assert (result["becomes"], result["scope"]) == ("y", ("Loop y",))
    panel = session.detail(state["key"])
    assert panel["state"]["node"] == result["key"]
    assert panel["inputs"][0]["nodes"] == [by_name(graph, "input")["x"]["key"]]
    assert panel["outputs"][0]["type"] == "float32[n, 4]"
    assert by_name(graph)["more"], "A constant that is an output is drawn, or the output would have no edge."
    boxes = {layer["detail"]: layer.get("scope") for layer in graph["layers"]["nodes"]}
    assert boxes["negate x"] == ("Loop y", "If next", "else")


@pytest.mark.parametrize("case", ["loop-in-loop", "if-in-if", "constant-branches", "constant-condition", "scan"])
def test_every_drawn_node_has_its_own_key_and_a_panel_whose_links_lead_somewhere(case):
    text, inputs = NATIVE[case]
    session = shown(parsed(text), X | inputs)
    graph = session.topics["graph"]
    keys = [node["key"] for node in graph["nodes"]]
    assert len(set(keys)) == len(keys)
    for key in keys:
        panel = session.detail(key)
        ports = [*panel.get("inputs", ()), *panel.get("outputs", ())]
        assert ports and {node for port in ports for node in port["nodes"]} <= set(keys)
    for network in (graph, graph["layers"]):
        assert all(source < target < len(network["nodes"]) for source, target, _ in network["edges"])


def test_a_merged_decoder_shows_its_branches_and_both_fixes():
    session = shown(*merged(ranks_differ=True))
    graph = session.topics["graph"]
    marked = {node["name"]: node["status"] for node in graph["nodes"] if node.get("status", "native") != "native"}
    assert marked == {"choice": "rewritten", "past_key_values.0.encoder.key": "rewritten"}
    assert "engine-for-each-branch" in " ".join(session.detail("choice")["log"])
    assert by_name(graph)["turned"]["scope"] == ("If choice", "then_branch")
    assert [session.detail(node)["layers"][0]["kind"] for node in ("turned", "waves")] == ["Unary", "Unary"]
    assert session.topics["model"]["about"].startswith("16 nodes")
    joined = edges_of(graph["layers"])
    assert {("Gather", "Cumulative"), ("Gather", "Concatenation"), ("MatrixMultiply", "logits")} <= joined
    assert "'encoder_hidden_states'" in session.detail("choice")["layers"][0]["action"]


@needs_tensorrt
def test_a_node_that_only_nvidias_parser_refuses_is_marked():
    model = parsed("g (float[2] x) => (float[2] y) { a = Neg(x)  y = mine.Twice(a) }")
    model.opset_import.add(domain="mine", version=1)
    twice = wb.importer("Twice", domain="mine")(lambda x: x + x)
    try:
        graph = session_of(wb.load(model, {"x": floats(2)})).topics["graph"]
    finally:
        IMPORTERS.remove(twice)
    assert {name: node["status"] for name, node in by_name(graph).items()} == {"a": "native", "y": "refused"}


@pytest.mark.parametrize(
    ("size", "label"),
    [
        ("past_sequence_length + sequence_length", "past+seq"),
        ("(height+31)//32", "⌈height/32⌉"),
        ("((height+31)//32)*((width+31)//32)", "⌈height/32⌉*⌈width/32⌉"),
        ("min(1,(height+1)//2)", "min(1,⌈height/2⌉)"),
        ("(height+2)//4", "(height+2)//4"),
    ],
)
def test_a_formula_on_an_edge_is_short_and_keeps_its_meaning(size, label):
    x = ir.val("x", ir.DataType.FLOAT, ["sequence_length", "past_sequence_length", size])
    model = ir.Model(ir.Graph([x], [x], nodes=[]), ir_version=10)
    assert ShapeLabels(model).declared(x).split(BY) == ["seq", "past", label]
