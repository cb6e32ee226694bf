import math

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt, run_onnxruntime
from tests.precision.models import DIGITS, distance, run_strictly, sample
from workbench.bench import setup_of
from workbench.data.batches import pool
from workbench.precision import experiment
from workbench.precision.experiment import Experiment, LabOptions
from workbench.precision.scoring.sensitivity import Trials


def graph(text, **constants):
    return parsed(f"main {text}", opset=18, constants={name: np.asarray(x) for name, x in constants.items()})


def labelled(count=None):
    return {name: array[:count] for name, array in np.load(DIGITS / "labelled.npz").items()}


@pytest.mark.parametrize(
    ("outputs", "body", "is_batch"),
    [
        ("float[n, 4] y", "y = Softmax<axis = 1>(x)", True),
        ("float[n, 4] y", "y = Softmax<axis = 0>(x)", False),
        ("float[1, 4] y", "y = ReduceMean(x, first)", False),
        ("float[n, 4] y", "y = CumSum(x, zero)", False),
        ("float[n, 4] y", "t = Transpose(x)\n s = MatMul(x, t)\n y = MatMul(s, x)", False),
        ("float[n, 4] y", "s = Shape<end = 1>(x)\n c = Cast<to = 1>(s)\n y = Div(x, c)", False),
    ],
)
def test_data_is_cut_only_where_its_rows_are_independent(outputs, body, is_batch):
    model = graph(f"(float[n, 4] x) => ({outputs}) {{ {body} }}", first=[0], zero=0)
    bench = wb.load(model, {"x": floats(64, 4)})
    evidence = Experiment(setup_of(bench), LabOptions(floats(64, 4))).evidence
    seen = (len(evidence.first.inputs["x"]), evidence.first.size)
    assert seen == ((8, 8) if is_batch else (64, 1))


def test_a_sum_is_scored_at_the_longest_of_the_range():
    model = graph("(float[1, t] x) => (float[1, 1] y) { s = Mul(x, x)\n y = ReduceSum(s, last) }", last=[1])
    tuned = wb.load(model, {"x": 20 * floats(1, 16)}, max_shapes="t=4000").tune("fp16")
    long = {"x": 20 * floats(1, 4000)}
    assert tuned.met and distance(run_strictly(tuned.model, long), run_onnxruntime(model, long)) < 0.01
    assert "'t' = 4,000" in repr(tuned.details())


@pytest.mark.parametrize("metric", [None, "cosine"])
def test_a_plan_that_breaks_only_with_padding_is_not_met(metric):
    text = """(float[1, 8, 4] x, float[1, 8] mask) => (float[1, 8, 4] y) {
        m = Unsqueeze(mask, last)
        kept = Mul(x, m)
        size = ReduceL1(kept, last)
        floor = Add(size, tiny)
        squared = Mul(floor, floor)
        y = Div(kept, squared) }"""
    inputs = {"x": floats(1, 8, 4), "mask": np.ones((1, 8), np.float32)}
    bench = wb.load(graph(text, last=[2], tiny=np.float32(1e-4)), inputs)
    given = bench.precision_lab(metric=metric).judge(wb.Plan("fp16", nodes={"squared": "fp16", "y": "fp16"}))
    assert not given.met and given.error == math.inf and "with padding on the left" in repr(given)
    tuned = bench.tune("fp16", metric=metric)
    padded = inputs | {"mask": np.float32([[0, 0, 0, 1, 1, 1, 1, 1]])}
    assert tuned.met and np.isfinite(run_strictly(tuned.model, padded)["y"]).all()


@pytest.mark.parametrize("masking", ["y = Where(allowed, z, low)", "b = Where(allowed, none, low)\n y = Add(z, b)"])
def test_a_fill_is_left_out_of_the_error(masking, tmp_path):
    text = f"(float[n, 64] x, bool[n, 16] allowed) => (float[n, 16] y) {{ z = MatMul(x, w)\n {masking} }}"
    model = graph(text, w=floats(64, 16), low=np.float32(-10000), none=np.float32(0))
    inputs = {"x": floats(32, 64), "allowed": floats(32, 16) < 1}
    lab = wb.load(model, inputs).precision_lab()
    [path] = lab.export("int4", tmp_path / "low.onnx")
    low, full = ({"y": run_onnxruntime(each, inputs)["y"][inputs["allowed"]]} for each in (onnx.load(path), model))
    assert lab.evaluate("int4").error == pytest.approx(distance(low, full), rel=0.02)


def test_an_integer_output_is_judged_by_agreement(tmp_path):
    model = graph(
        "(float[n, 64] x) => (int64[n, 1] y) { z = MatMul(x, w)\n y = ArgMax<axis = 1>(z) }", w=floats(64, 99)
    )
    inputs = {"x": floats(200, 64, seed=3)}
    lab = wb.load(model, inputs).precision_lab()
    [path] = lab.export("int4", tmp_path / "low.onnx")
    low, full = (run_onnxruntime(each, inputs)["y"] for each in (onnx.load(path), model))
    assert lab.evaluate("int4").error == pytest.approx((low != full).mean(), abs=0.006) and (low != full).any()


def test_the_samples_that_judge_have_no_part_in_the_plan():
    bench, shuffled = sample("digits"), np.random.default_rng(0).permutation(labelled()["image"])
    images = shuffled[:256]
    changed = np.where((np.arange(256) // 8 % 4 == 3)[:, None, None, None], 30 * images, images)
    usual, shifted = (bench.tune("int8", budget=0.012, data=data) for data in (images, changed))
    assert usual.met and len(usual.kept)
    # The search saw the same samples, so only the judge can have told that this plan won't do.
    assert not bench.precision_lab(data=changed).judge(usual.plan, budget=0.012).met
    assert shifted.met and shifted.plan != usual.plan
    others = {"image": shuffled[256:]}
    low, high = usual.interval
    assert low < distance(run_onnxruntime(usual.model, others), bench.run(others)) < high < 1.5 * low


def test_too_few_samples_are_said_to_be_so():
    bench, calibration = sample("digits"), DIGITS / "calibration.npz"
    few, many = (
        bench.tune("int8", budget=0.02, data=calibration, validation=labelled(count), metric="top1")
        for count in (16, None)
    )
    assert few.met and not few.conclusive and "16 answers resolve it in steps of 6.2 points" in repr(few)
    assert few.interval[1] >= 1 - 0.025 ** (1 / 16) - 1e-9
    assert many.met and many.conclusive and "too few" not in repr(many)
    alone = bench.tune("fp16")
    assert alone.met and alone.interval is None and "also made the plan" in repr(alone)


def test_copies_of_the_calibration_data_and_wrong_labels_are_not_conclusive():
    bench, data = sample("digits"), labelled()
    same = bench.tune("int8", budget=0.05, data=data, validation=data, metric="top1")
    assert not same.conclusive and "copies" in repr(same)
    wrong = bench.tune("int8", budget=0.05, data=data | {"labels": (data["labels"] + 1) % 10}, metric="top1")
    assert not wrong.conclusive and "class numbers" in repr(wrong)


def layers(count=12):
    """Each layer adds two products to a stream. The second of layer 7 is far the largest."""
    weights = {f"{kind}{n}": floats(64, 64, seed=2 * n + (kind == "v")) / 80 for n in range(count) for kind in "wv"}
    weights["v7"] *= 30
    lines = (
        f"up{n} = MatMul(x{n}, w{n})\n down{n} = MatMul(x{n}, v{n})\n x{n + 1} = Sum(x{n}, up{n}, down{n})"
        for n in range(count)
    )
    model = graph(f"(float[n, 64] x0) => (float[n, 64] x{count}) {{ {' '.join(lines)} }}", **weights)
    return wb.load(model, {"x0": floats(8, 64)}), floats(256, 64, seed=99)


def test_a_costly_model_is_ranked_by_groups_and_its_reasons_are_in_the_metric(monkeypatch):
    (bench, data), trials, errors = layers(40), [], Trials.errors
    monkeypatch.setattr(experiment, "_COSTLY_WORK", 0)
    monkeypatch.setattr(Trials, "errors", lambda self, swaps, *rest: trials.extend(swaps) or errors(self, swaps, *rest))
    everything = bench.precision_lab(data, metric="cosine").evaluate("int4").error
    tuned = bench.tune("int4", budget=0.8 * everything, data=data, metric="cosine")
    assert len(trials) < 30 and "down7" in tuned.reasons and tuned.share > 0.9
    assert "to INT4 gives a loss of cosine similarity of" in tuned.reasons["down7"]


def test_one_search_mixes_three_precisions():
    bench, data = layers()
    tuned = bench.tune(["int4", "int8", "fp16"], budget=0.04, data=data)
    got = bench.precision_lab(data).precisions(tuned.plan)
    assert tuned.met and set(got.values()) == {"int4", "int8", "fp16"} and got["down7"] != "int4"
    assert "in INT8" in repr(tuned)
    others = {"x0": floats(256, 64, seed=100)}
    assert distance(run_strictly(tuned.model, others), bench.run(others)) < 0.045
    with pytest.raises(wb.WorkbenchError, match="can't be mixed"):
        bench.tune("int8,fp8")


@needs_tensorrt
def test_the_curve_shows_error_against_size_and_time():
    model = graph("(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=floats(512, 512))
    curve = wb.load(model, {"x": floats(4, 512)}).precision_lab().curve("int4,int8,fp16", gpu="A100")
    table = curve.table
    assert len(table) == 3 and table.error.is_monotonic_decreasing and (table.ms > 0).all()
    assert table.engine_mb.is_monotonic_increasing and (table.engine_mb * 1e6 > np.array([0.5, 1, 2]) * 512**2).all()
    plot = curve.plot()
    assert plot.layout.xaxis.title.text.endswith("µs")
    axes = [list(table.ms * 1000), list(table.engine_mb)]
    marks = [values[-1:] for values in axes]  # The last plan is plain FP16.
    assert [list(trace.x) for trace in plot.data] == [*axes, *marks]


def test_samples_that_wait_on_disk_judge_as_those_in_memory(monkeypatch):
    bench, data = layers(8)
    data = np.concatenate([data, 2 * data])
    usual = bench.tune("int8", budget=0.1, data=data)
    monkeypatch.setattr(pool, "IN_MEMORY", 1)
    stored = bench.tune("int8", budget=0.1, data=data)
    assert not isinstance(stored._experiment._samples.judged[-1].inputs, dict)
    assert (stored.error, stored.interval) == (usual.error, usual.interval)
