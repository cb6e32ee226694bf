"""A precision plan keeps clear of the confirmed faults, and tells of the reported ones that it brings about."""

import onnx
import onnx_ir as ir
import pytest

import workbench as wb
from tests.faults.cases import weights
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, needs_tensorrt, program_in, run_onnxruntime
from workbench.faults.finding import KNOWN_FAULT

BLOCK = parsed(
    """g (float[1, 8, 6, 6] x) => (float[1, 16, 6, 6] y) { mixed = Conv(x, mix)
    depthwise = Conv<group = 8, pads = [1, 1, 1, 1]>(mixed, w)  sum = Add(depthwise, mixed)
    c = Conv(sum, mix)  r = Relu(c)  shortcut = Add(r, sum)  y = Concat<axis = 1>(sum, shortcut) }""",
    constants={"mix": weights(8, 8, 1, 1), "w": weights(8, 1, 3, 3)},
)
DATA = [{"x": floats(1, 8, 6, 6, seed=seed)} for seed in range(4)]


def faults_in(notes):
    return [note.nodes for note in notes if note.code == KNOWN_FAULT]


def test_a_plan_spares_the_node_of_a_confirmed_fault():
    def precisions(target):
        return wb.load(BLOCK, DATA[0], target=target).precision_lab(data=DATA).precisions("int8")

    assert precisions("tensorrt:10.3")["depthwise"] == "int8"
    spared = precisions("tensorrt:8.6")
    assert (spared["mixed"], spared["depthwise"]) == ("int8", "fp32")


def test_tuning_and_shipping_tell_of_a_reported_fault(tmp_path):
    bench = wb.load(BLOCK, DATA[0], target="tensorrt:11.2")
    assert not faults_in(bench.verdict(quick=True).notes)
    tuning = bench.tune("fp16", data=DATA, budget=0.1)
    assert faults_in(tuning.notes) == [("shortcut",)]
    assert faults_in(bench.ship(tmp_path / "tuned", precision=tuning).notes) == [("shortcut",)]
    assert faults_in(bench.ship(tmp_path / "plain", precision="fp16").notes) == [("shortcut",)]


def test_the_warning_goes_when_the_plan_names_the_node():
    lab = wb.load(BLOCK, DATA[0], target="tensorrt:11.2").precision_lab(data=DATA)
    assert not faults_in(lab.notes(wb.Plan("fp16", nodes={"shortcut": "fp32"})))


@needs_tensorrt
@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("product", ["m = MatMul(x, w)  y = Add(m, b)", "y = Gemm<transB = 1>(x, w, b)"])
def test_rtx_keeps_the_sums_of_a_quantized_product_in_fp32(tmp_path, precision, product):
    """They reach 127 * 127 times the inner size, and RTX scales them in a later step."""
    text = f"g (float[32, 256] x) => (float[32, 256] y) {{ {product} }}"
    model = parsed(text, constants={"w": weights(256, 256), "b": floats(256)})
    bench = wb.load(model, {"x": floats(32, 256)}, target="rtx:sm89")
    (step,) = (step for step in bench.engine_plan(precision=precision).steps if step.is_heavy)
    assert (step.inputs[0].type, step.outputs[0].type) == (precision, "fp32")
    (path,) = bench.precision_lab().export(precision, tmp_path / "low.onnx")
    nodes = onnx.load(path).graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    (node,) = (node for node in nodes if node.op_type in ("MatMul", "Gemm"))
    assert [makers[name] for name in node.input[:2]] == ["DequantizeLinear"] * 2


def test_release_8_5_keeps_an_embedding_in_floats():
    model = parsed(
        "g (int64[8] ids) => (float[8, 64] y) { y = Gather(table, ids) }", constants={"table": floats(99, 64)}
    )
    data = [{"ids": ints(*range(8))}]
    for release, precision in (("8.5", "fp32"), ("8.6", "int8")):
        lab = wb.load(model, data[0], target=f"tensorrt:{release}").precision_lab(data=data)
        assert lab.precisions("int8")["y"] == precision


@pytest.mark.parametrize(("release", "stored_as_floats"), [("8.5", 2), ("8.6", 2), ("10.3", 0)])
def test_release_8_gets_float_weights_for_the_convolutions_of_one_tensor(release, stored_as_floats):
    text = """g (float[1, 16, 6, 6] x) => (float[1, 32, 6, 6] y) { stem = Conv(x, u)  r = Relu(stem)
        a = Conv(r, v)  b = Conv(r, w)  y = Concat<axis = 1>(a, b) }"""
    model = parsed(text, constants={name: weights(16, 16, 1, 1, seed=n) for n, name in enumerate("uvw")})
    inputs = {"x": floats(1, 16, 6, 6)}
    bench = wb.load(model, inputs, target=f"tensorrt:{release}")
    assert [bench.precision_lab().precisions("int8")[name] for name in ("stem", "a", "b")] == ["int8"] * 3
    (stage,) = program_in(bench, "int8").stages
    quantized = [node.inputs[0] for node in stage.model.graph if node.op_type == "QuantizeLinear"]
    assert sum(value.is_initializer() for value in quantized) == stored_as_floats
    with_codes = wb.load(model, inputs, target="tensorrt:10.3").run(precision="int8")
    assert_same(run_onnxruntime(ir.to_proto(stage.model), inputs), with_codes)


@needs_tensorrt
def test_rtx_is_not_given_the_fusion_that_loses_a_bias():
    text = """g (float[64, 32] x) => (float[64, 32] y) {
        m = MatMul(x, w)  b = Add(m, bias)  r = Relu(b)  y = MatMul(r, w) }"""
    model = parsed(text, constants={"w": weights(32, 32), "bias": 3 + floats(32)})
    bench = wb.load(model, {"x": floats(64, 32)}, target="rtx:sm89")
    plan = wb.Plan("fp32", nodes={"y": "int8"})
    (stage,) = program_in(bench, plan).stages
    assert any(node.name.endswith("shifted/Add") for node in stage.model.graph)
    assert not any("_Fc_" in step.name for step in bench.engine_plan(precision=plan).steps)
    assert not faults_in(bench.precision_lab().notes(plan))
    assert_same(bench.run(precision=plan), run_onnxruntime(model, bench.inputs), tolerance=5e-2)
