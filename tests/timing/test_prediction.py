"""Predicted times: against published ones, for the steps of classic TensorRT, and in loops."""

import onnx
import pytest
from onnx.helper import make_node

import workbench as wb
from tests.oracles import floats, make_model, needs_tensorrt, one_node
from workbench.bench import setup_of
from workbench.precision import experiment
from workbench.precision.sketch import sketched
from workbench.targets.gpus import GPUS, find_gpu
from workbench.targets.kernels import Kernel, kernel_ms, peak_times
from workbench.timing.prediction import engine_work, predict

ORIN = find_gpu("Orin NX 16GB")
INT8 = wb.Plan("fp16", ops={"Conv": "int8", "MatMul": "int8"})


def convolution(precision, width, side, window=9):
    results = 32 * width * side * side
    size = {"fp32": 4, "fp16": 2, "int8": 1}[precision] * (2 * results + width * width * window)
    return Kernel("convolution", precision, 2 * results * width * window, size, (width, width), results)


def convolutions(target, group=1):
    nodes = []
    for n in range(3):
        nodes.append(make_node("Conv", [f"r{n}", f"w{n}"], [f"c{n}"], f"conv{n}", pads=[1] * 4, group=group))
        nodes.append(make_node("Relu", [f"c{n}"], [f"r{n + 1}"], f"relu{n}"))
    inputs = {"r0": floats(4, 128, 28, 28)}
    weights = {f"w{n}": floats(128, 128 // group, 3, 3) / (30 + n) for n in range(3)}
    return wb.load(make_model(nodes, inputs, ["r3"], weights), inputs, target=target)


def work_of(bench, plan=None):
    return engine_work(sketched(setup_of(bench), plan))


@pytest.mark.parametrize(
    ("gpu", "precision", "width", "side", "microseconds"),
    [
        ("A100", "fp32", 128, 28, 77),
        ("A100", "fp16", 256, 14, 40),
        ("A100", "int8", 256, 14, 27),
        ("RTX 3090", "fp16", 128, 28, 77),
    ],
)
def test_a_convolution_takes_about_what_trtexec_measured(gpu, precision, width, side, microseconds):
    """The times are of ResNets at batch 32, from the examples of NVIDIA's TensorRT Engine Explorer."""
    assert 1000 * kernel_ms(convolution(precision, width, side), GPUS[gpu]) == pytest.approx(microseconds, rel=0.3)


@pytest.mark.parametrize("gpu", [*GPUS.values(), find_gpu({"gb_per_s": 100, "fp32": 1, "fp16": 80, "int8": 2})])
def test_no_kernel_beats_its_roofline(gpu):
    kernels = [convolution(precision, width, 14) for precision in ("fp32", "fp16", "int8") for width in (3, 512)]
    kernels += [Kernel("depthwise", "int8", 10**10, 10**6), Kernel("other", bytes=10**9), Kernel("other")]
    assert all(max(peak_times(kernel, gpu)) < kernel_ms(kernel, gpu) < 1e5 for kernel in kernels)


def test_int8_gains_nothing_on_channels_that_it_pads():
    def gain(width):
        return kernel_ms(convolution("fp16", width, 56), ORIN) / kernel_ms(convolution("int8", width, 56), ORIN)

    assert gain(16) < 1 < 1.7 < gain(256)


@needs_tensorrt
def test_classic_tensorrt_requantizes_inside_its_convolutions(monkeypatch):
    monkeypatch.setattr(experiment, "calibrate", lambda *_: pytest.fail("A prediction needs no calibration."))
    bench = convolutions("jetpack:6.2")
    work = work_of(bench, INT8)
    low = predict(work, ORIN)
    heavy = low.table[low.table.flops > 0]
    assert list(heavy.nodes) == [(f"conv{n}", f"relu{n}") for n in range(3)]
    assert len(low.table) == 4 < len(work.plan.steps)
    half = predict(work_of(bench, wb.Plan("fp16")), ORIN)
    assert low.totals["roofline_ms"] < low.totals["ms"] < 0.8 * half.totals["ms"]
    assert low.latency["low"] < low.latency["predicted"] == low.totals["ms"] < low.latency["high"]


@needs_tensorrt
def test_rtx_runs_its_own_steps_on_the_gpus_that_it_has():
    work = work_of(convolutions("rtx"), INT8)
    assert predict(work, GPUS["RTX 4090"]).plan.steps == work.plan.steps != predict(work, ORIN).plan.steps


def attention(target):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[4,64,128] x) => (float[4,4,64,32] y) {
            heads = Constant<value=int64[4]{4, 64, 4, 32}>()
            q0 = MatMul(x, wq) q1 = Reshape(q0, heads) q = Transpose<perm=[0, 2, 1, 3]>(q1)
            k0 = MatMul(x, wk) k1 = Reshape(k0, heads) k = Transpose<perm=[0, 2, 3, 1]>(k1)
            v0 = MatMul(x, wv) v1 = Reshape(v0, heads) v = Transpose<perm=[0, 2, 1, 3]>(v1)
            scores = MatMul(q, k) shares = Softmax(scores) y = MatMul(shares, v) }""")
    for count, name in enumerate(("wq", "wk", "wv"), start=30):
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(128, 128) / count, name))
    return wb.load(model, target=target)


@needs_tensorrt
def test_a_jetson_gets_the_same_int8_attention_from_a_plan_for_rtx():
    own = predict(work_of(attention("jetpack:6.2"), INT8), ORIN)
    borrowed = predict(work_of(attention("rtx"), INT8), ORIN)
    assert len(borrowed.table) == len(own.table)
    assert borrowed.totals["ms"] == pytest.approx(own.totals["ms"], rel=0.02)


@needs_tensorrt
def test_classic_tensorrt_does_not_pad_a_depthwise_input():
    table = predict(work_of(convolutions("jetpack:6.2", group=128), INT8), ORIN).table
    assert table["bytes"][table.flops > 0].iloc[1] == pytest.approx(2 * 4 * 128 * 28 * 28, rel=0.02)


@needs_tensorrt
@pytest.mark.parametrize("length", [5, 50, 203])
def test_a_recurrent_layer_counts_for_each_of_its_steps(length):
    inputs = {"x": floats(length, 2, 16)}
    model = one_node("LSTM", inputs, {"w": floats(1, 128, 16), "r": floats(1, 128, 32)}, hidden_size=32)
    found = predict(work_of(wb.load(model, inputs)), GPUS["L4"])
    assert found.table.flops.sum() == pytest.approx(2 * length * 2 * 128 * (16 + 32), rel=0.15)
    assert all(note.severity == "info" for note in found.notes)


@needs_tensorrt
@pytest.mark.parametrize(("condition", "is_known"), [("Identity(going)", True), ("Less(peak, limit)", False)])
def test_a_loop_counts_its_iterations_or_warns_that_it_cannot(condition, is_known):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[8,64] x, float[64,64] w, float limit) => (float[8,64] y) {{
            count = Constant<value=int64{{20}}>() go = Constant<value=bool{{1}}>()
            [loop] y = Loop(count, go, x) <body = b (int64 i, bool going, float[8,64] s) => (bool on, float[8,64] t) {{
                p = MatMul(s, w) t = Tanh(p) peak = ReduceMax<keepdims=0>(t) on = {condition} }}> }}""")
    found = predict(work_of(wb.load(model)), GPUS["L4"])
    assert [note.nodes for note in found.notes if note.code == "bodies-counted-once"] == [("loop",)] * (not is_known)
    assert found.table.flops.sum() == 2 * 8 * 64 * 64 * (20 if is_known else 1)


def test_a_sketch_has_the_layers_of_the_calibrated_program():
    bench = convolutions("jetpack:6.2")
    real = bench.precision_lab(smooth=False)._experiment.program(INT8)
    kinds = [[node.op_type for node in each.stages[0].model.graph] for each in (real, sketched(setup_of(bench), INT8))]
    assert kinds[0] == kinds[1] and "QuantizeLinear" in kinds[0]
