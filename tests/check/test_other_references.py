"""Comparing with another export, and with a function."""

import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, run_onnxruntime
from workbench.cli import main

X = {"x": floats(6, 8)}
WEIGHTS = {"w": floats(8, 8, seed=1) / 3, "v": floats(8, 8, seed=2) / 3, "b": floats(8, seed=3)}
PLAIN = "p = MatMul(x, w) q = Add(p, b) s = Sigmoid(q) act = Mul(q, s) r = MatMul(act, v) y = Softmax(r)"
OTHER = "p = Gemm(x, w, b) n = Neg(p) e = Exp(n) d = Add(e, one) act = Div(p, d) r = MatMul(act, v) y = Softmax(r)"


def model(nodes, **changed):
    constants = WEIGHTS | {"one": np.float32(1)} | changed
    return parsed(f"g (float[n,8] x) => (float[n,8] y) {{ {nodes} }}", constants=constants)


def renamed(original):
    """Return the model with no name in common with what it was."""
    copy = onnx.ModelProto.FromString(original.SerializeToString())
    graph = copy.graph
    for each in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        each.name = f"its_{each.name}"
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"its_{name}" for name in names]
    return copy


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize(("ours", "theirs"), [(PLAIN, OTHER), (OTHER, PLAIN)])
def test_two_spellings_of_one_network_agree(ours, theirs):
    found = wb.load(model(ours), X).compare(reference=renamed(model(theirs)))
    assert (found.verdict, found.first_divergence) == ("passed", None)
    assert found.table.set_index("node").counterpart["act"] == "its_act"


@pytest.mark.parametrize(
    ("theirs", "node", "counterpart"),
    [
        (model(PLAIN.replace("Sigmoid", "Tanh")), "s", "its_s"),
        (model(PLAIN.replace("Softmax", "Softmax<axis=0>")), "y", "its_y"),
        (model(OTHER, v=WEIGHTS["v"] * 1.02), "r", "its_r"),
        (model(OTHER, w=WEIGHTS["w"] + 0.01), "p", "its_p"),
    ],
)
def test_the_node_where_two_exports_part_is_named_with_the_true_error(theirs, node, counterpart):
    found = wb.load(model(PLAIN), X).compare(reference=renamed(theirs))
    assert (found.verdict, found.first_divergence, found.counterpart) == ("failed", node, counterpart)
    ours, wanted = (run_onnxruntime(each, X)["y"] for each in (model(PLAIN), theirs))
    assert found.error == pytest.approx(np.linalg.norm(ours - wanted) / np.linalg.norm(wanted), rel=0.01)


def test_a_namesake_goes_before_a_tensor_that_is_only_near():
    nodes = "p = Mul(x, first) q = Mul(p, second) y = Tanh(q)"
    ours = model(nodes, first=np.float32(2), second=np.float32(3))
    found = wb.load(ours, X).compare(reference=model(nodes, first=np.float32(3), second=np.float32(0.7)))
    assert (found.first_divergence, found.counterpart) == ("p", "p")


def test_zeros_that_the_reference_lacks_are_not_blamed():
    ours = model("p = Gemm(x, w, zeros) y = Tanh(p)", zeros=np.zeros(8, np.float32))
    found = wb.load(ours, X).compare(reference=model("p = Gemm<alpha=1.1>(x, w) y = Tanh(p)"))
    assert found.first_divergence == "p"
    assert "weight-differs" not in codes(found)


@pytest.mark.parametrize("fill", [-1e4, -3e38])
@pytest.mark.parametrize("changed", ["w", "mask"])
def test_a_masks_huge_numbers_hide_no_difference(fill, changed):
    nodes = "p = MatMul(x, w) hidden = Add(p, mask) s = Softmax(hidden) y = MatMul(s, v)"
    constants = {"w": WEIGHTS["w"], "mask": np.float32([0, 0, 0, fill, fill, fill, fill, fill])}
    theirs = model(nodes, **constants | {changed: constants[changed] + floats(8, seed=5) / 50})
    assert wb.load(model(nodes, **constants), X).compare(reference=theirs).verdict == "failed"


def test_rounding_that_the_model_blows_up_is_no_difference():
    tail = "big = Mul(p, scale) whole = Floor(big) y = Sub(big, whole)"
    ours = model(f"a = Add(x, b) p = MatMul(a, w) {tail}", scale=np.float32(1e5))
    theirs = model(f"a = MatMul(x, w) c = MatMul(b, w) p = Add(a, c) {tail}", scale=np.float32(1e5))
    found = wb.load(ours, X).compare(reference=theirs)
    assert found.passed
    assert "compared-in-parts" in codes(found)


def test_inputs_and_outputs_are_paired_in_any_order():
    ours = parsed("g (float[6,8] x, float[8] z) => (float[6,8] a, float[6,8] c) { a = Add(x, z) c = Mul(x, z) }")
    theirs = parsed("g (float[8] k, float[6,8] j) => (float[6,8] m, float[6,8] s) { m = Mul(j, k) s = Add(j, k) }")
    found = wb.load(ours, X | {"z": floats(8)}).compare(reference=theirs)
    assert found.passed
    assert {"inputs-paired", "outputs-paired"} <= codes(found)


def test_a_precision_is_held_to_the_reference():
    bench = wb.load(model(PLAIN), X)
    assert 1e-5 < bench.compare(reference=model(OTHER), precision="fp16").error < 0.01
    assert not bench.compare(reference=model(OTHER), precision="fp16", tolerance=1e-5).passed


@pytest.mark.parametrize(
    ("reference", "verdict"),
    [
        (lambda x: np.negative(x, out=x), "passed"),
        (lambda x: {"logits": (-x).tolist()}, "passed"),
        (lambda x: -x * 1.002, "failed"),
        (lambda x: -x[None], "failed"),
        (lambda x: x * np.nan, "failed"),
        (lambda x: np.full(x.shape, "a"), "failed"),
    ],
)
def test_a_function_is_a_reference(reference, verdict):
    assert wb.load(model("y = Neg(x)"), X).compare(reference=reference).verdict == verdict


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        ("y = Relu(x)", "y = Tanh(x)", floats(0, 8)),
        ("y = Log(x)", "y = Sqrt(x)", -abs(X["x"])),
        ("y = Relu(x)", "y = Sub(x, x)", -abs(X["x"])),
    ],
    ids=["empty", "NaN", "zeros"],
)
def test_outputs_that_hold_nothing_dont_pass(ours, theirs, x):
    found = wb.load(model(ours), {"x": x}).compare(reference=model(theirs))
    assert (found.verdict, found.unchecked) == ("unchecked", ("y",))
    assert "nothing-compared" in codes(found)


def test_a_mask_that_hides_all_doesnt_pass():
    ours = parsed("g (float[2,4,3] x, int64[2,4] m) => (float[2,4,3] y) { y = Relu(x) }")
    bench = wb.load(ours, {"x": floats(2, 4, 3), "m": np.zeros((2, 4), np.int64)})
    assert bench.compare(reference=lambda x, m: x + 5, mask="m").verdict == "unchecked"


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: None, "the reference gives 0"),
        (lambda x: (x, x), "the reference gives 2"),
        (lambda x: "text", "gives a str"),
        (lambda: 0, "called with 1 input"),
        (X, "not dict"),
        (model("y = Unknown(x)"), "The reference can't be run"),
        (parsed("g (float[3,8] x) => (float[3,8] y) { y = Relu(x) }"), "can't take the model's inputs"),
        (parsed("g (float[8] a, float[8] b) => (float[8] y) { y = Add(a, b) }"), "the reference takes 'a', 'b'"),
    ],
)
def test_what_cant_be_compared_is_refused(reference, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.load(model(PLAIN), X).compare(reference=reference)


def test_the_command_takes_two_files_and_overwrites_neither(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, nodes in {"a": PLAIN, "b": OTHER, "c": PLAIN.replace("Sigmoid", "Tanh")}.items():
        onnx.save(model(nodes), f"{name}.onnx")
    assert main(["compare", "a.onnx", "b.onnx"]) == 0
    capsys.readouterr()
    assert main(["compare", "a.onnx", "--json", "c.onnx", "-o", "run.json"]) == 1
    assert json.loads(capsys.readouterr().out)["counterpart"] == "s"
    assert wb.read_run("run.json").first_divergence == "s"
    assert main(["compare", "a.onnx", "b.onnx", "-o", "b.onnx"]) == 2
    assert onnx.load("b.onnx") == model(OTHER)


def test_a_pytorch_module_shows_where_it_parts_and_is_left_as_it_was():
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Linear(8, 8, bias=False), torch.nn.Tanh(), torch.nn.Dropout(0.5), torch.nn.Softmax(-1)]
    module = torch.nn.Sequential(*layers)
    module[0].weight.data = torch.from_numpy(WEIGHTS["w"].T.copy())
    nodes = "p = MatMul(x, w) act = {}(p) y = Softmax(act)"
    assert wb.load(model(nodes.format("Tanh")), X).compare(reference=module).passed
    found = wb.load(model(nodes.format("Erf")), X).compare(reference=module)
    assert (found.first_divergence, found.counterpart) == ("act", "1")
    assert module.training
    assert not module[0]._forward_hooks
