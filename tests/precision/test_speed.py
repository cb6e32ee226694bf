"""Tuning for time: the floats around what is quantized, layers with no kernel, and the fastest plan."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, session_of, words
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt, run_onnxruntime
from tests.precision.models import between_products, distance, run_strictly
from workbench.cli import main
from workbench.precision.search.fastest import _Race
from workbench.precision.search.tuning import Goal

GPU = "Orin NX 16GB"


def codes(tuning):
    return {note.code for note in tuning.notes}


def product(scale=1, **options):
    text = "main (float[N, 64] x) => (float[N, 64] y) { p = MatMul(x, w)\n y = Tanh(p) }"
    return wb.load(parsed(text, constants={"w": floats(64, 64) / 8 / scale}), {"x": floats(8, 64) * scale}, **options)


def convolutions():
    text = """main (float[1, 128, 24, 24] x) => (float[1, 128, 24, 24] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w)
        r = Relu(first)
        y = Conv<pads = [1, 1, 1, 1]>(r, v) }"""
    weights = {"w": floats(128, 128, 3, 3) / 24, "v": floats(128, 128, 3, 3, seed=1) / 24}
    return parsed(text, constants=weights), {"x": floats(1, 128, 24, 24)}


@pytest.mark.parametrize(
    ("target", "precision", "base", "around"),
    [
        ("jetpack:6.2", "int8", None, "fp16"),
        ("rtx:sm89", "fp8", None, "fp16"),
        ("rtx", "int4", None, "fp16"),
        ("jetpack:6.0", "int8", None, "fp32"),
        ("rtx", "int8,fp32", None, "fp32"),
        ("rtx", "int8", wb.Plan(), "fp32"),
    ],
)
def test_the_floats_around_what_is_quantized(target, precision, base, around):
    bench = product(target=target)
    tuned = bench.tune(precision, budget=0.3, base=base)
    lab = bench.precision_lab()
    assert tuned.met and lab.precisions(tuned.plan) == {"p": tuned.precision, "y": around}
    assert lab.precisions(tuned.precision)["y"] == "fp32"


def test_a_product_that_overflows_in_fp16_is_quantized_in_fp32():
    bench = product(scale=1e5)
    tuned = bench.tune("int8", budget=0.1)
    assert tuned.met and tuned.share > 0.9 and "no-floats-around" in codes(tuned)
    assert distance(run_onnxruntime(tuned.model, bench.inputs), bench.run()) < 0.1


@pytest.mark.parametrize(
    ("target", "precision", "op", "weights", "group", "is_spared"),
    [
        ("tensorrt:11.0:sm89", "bf16", "ConvTranspose", (32, 16, 2, 2), 1, True),
        ("tensorrt:10.3", "int8", "ConvTranspose", (32, 1, 2, 2), 32, True),
        ("tensorrt:10.3", "int8", "ConvTranspose", (32, 4, 2, 2), 8, False),
        ("tensorrt:10.3", "int8", "Conv", (32, 2, 3, 3), 16, True),
        ("tensorrt:10.3", "int8", "Conv", (32, 1, 3, 3), 32, False),
        ("tensorrt:10.12", "fp8", "Conv", (32, 16, 3, 3), 2, True),
        ("tensorrt:10.1", "fp8", "Conv", (32, 32, 3, 3), 1, True),
        ("tensorrt:10.2:sm89", "fp8", "Conv", (32, 32, 3, 3), 1, True),
        ("tensorrt:10.2:sm90", "fp8", "Conv", (32, 32, 3, 3), 1, False),
    ],
)
def test_a_layer_with_no_fast_kernel_is_spared_even_by_name(target, precision, op, weights, group, is_spared):
    text = f"main (float[1, 32, 8, 8] x) => (float[A, B, C, D] y) {{ y = {op}<group = {group}>(x, w) }}"
    lab = wb.load(parsed(text, opset=22, constants={"w": floats(*weights)}), target=target).precision_lab()
    plan = wb.Plan("fp16", nodes={"y": precision})
    assert lab.precisions(plan) == {"y": "fp16" if is_spared else precision}
    assert [note.nodes for note in lab.notes(plan) if note.code == "no-kernel"] == [("y",)] * is_spared


@pytest.mark.parametrize("ending", ["y, i = TopK(s, ten)", "v, j = TopK(s, all)\n i = Slice(j, start, ten, last)"])
def test_near_ties_at_the_cut_of_top_k_keep_nothing_in_fp32(ending):
    outputs = "int64[N, 10] i" + (", float[N, 10] y" if ending.startswith("y") else "")
    text = f"main (float[N, 64] x) => ({outputs}) {{ s = MatMul(x, w)\n {ending} }}"
    sizes = {"ten": [10], "all": [3000], "start": [0], "last": [1]}
    model = parsed(text, constants={"w": floats(64, 3000)} | {name: np.int64(x) for name, x in sizes.items()})
    data = {"x": floats(128, 64)}
    bench = wb.load(model, data)
    tuned = bench.tune("fp16")
    wanted = run_onnxruntime(model, data)["i"]
    assert (run_strictly(tuned.model, data)["i"] != wanted).any()
    assert tuned.met and not tuned.reasons
    assert not bench.precision_lab().judge("int4").met


@needs_tensorrt
def test_the_fastest_plan_is_quantized_where_that_pays_and_the_budget_allows():
    model, inputs = convolutions()
    bench = wb.load(model, inputs, target="jetpack:6.2")
    tuned = bench.tune("fastest", gpu=GPU, budget=0.1)
    got = bench.precision_lab().precisions(tuned.plan)
    assert tuned.met and got["first"] == got["y"] == "int8"
    assert distance(run_onnxruntime(tuned.model, inputs), run_onnxruntime(model, inputs)) < 0.1
    assert tuned.speed.ms == pytest.approx(bench.estimate(GPU, precision=tuned.plan).table.ms.sum())
    assert tuned.speed.ratio < 1 and not tuned.speed.is_rough
    tight = bench.tune("fastest", gpu=GPU, budget=0.003)
    assert tight.met and tight.plan == wb.Plan("fp16")


@needs_tensorrt
def test_the_fastest_plan_spares_products_whose_rounding_takes_a_step_of_its_own():
    bench = between_products("b = Relu(a)", floats(4, 16))
    tuned, everything = (bench.tune(each, gpu="RTX 3090", budget=0.1) for each in ("fastest", "int8"))
    assert tuned.met and tuned.speed.ratio <= 1 < everything.speed.ratio
    assert "slower-than-fp16" in codes(everything) - codes(tuned)


@needs_tensorrt
def test_the_time_of_a_tuning_is_that_of_its_file_with_the_steps_of_smoothing():
    text = "main (float[64, 256] x) => (float[64, 64] y) { y = MatMul(x, w) }"
    loud = np.where(np.arange(256) == 5, 100, 1).astype(np.float32)
    inputs = {"x": floats(64, 256) * loud}
    model = parsed(text, constants={"w": floats(256, 64) * loud[:, None] / 1000})
    tuned = wb.load(model, inputs).tune("int8", gpu="RTX 3090", budget=0.1)
    assert "Gather" in {node.op_type for node in tuned.model.graph.node}
    assert tuned.speed.ms == pytest.approx(wb.load(tuned.model, inputs).estimate("RTX 3090").table.ms.sum(), rel=0.01)


def test_the_race_is_won_by_the_time_with_smoothing_and_not_by_the_sketch():
    def tuning(sketched_ms, ms):
        judgement = SimpleNamespace(agreement=SimpleNamespace(holds=True))
        return SimpleNamespace(plan=sketched_ms, speed=SimpleNamespace(ms=ms), interrupted=False, _judgement=judgement)

    race = _Race(None, Goal(0.1, SimpleNamespace(ms=lambda plan: plan)))
    for title, each in {"FP16": tuning(5, 5), "INT8": tuning(4.6, 4.7), "INT4": tuning(4.5, 4.9)}.items():
        race._take(each, title)
    assert race.result.speed.ms == 4.7


def test_a_tuning_with_no_gpu_tells_its_time_and_builds_nothing(monkeypatch):
    monkeypatch.setattr("workbench.precision.speed.clock.engine_work", lambda _: pytest.fail("It was built."))
    tuned = wb.load(*convolutions(), target="jetpack:6.2").tune("int8", budget=0.016)
    assert tuned.speed.is_rough and "plain FP16" in repr(tuned) and "of the time" in repr(tuned.details())
    assert tuned.kept[tuned.kept.op == "Conv"].ms.min() > 0.05 * tuned.speed.ms
    assert "slower-than-fp16" in codes(between_products("b = Relu(a)", floats(4, 16)).tune("int8", budget=0.1))


def test_fastest_is_no_precision_of_a_plan_and_a_gpu_must_have_the_one_asked_for():
    with pytest.raises(wb.WorkbenchError, match="search"):
        wb.Plan("fastest")
    with pytest.raises(wb.Unsupported, match="no FP8"):
        product().tune("fp8", gpu="A100")


@needs_tensorrt
def test_the_command_tunes_for_a_gpu_that_is_named(tmp_path, capsys):
    onnx.save(parsed("main (float[4, 8] x) => (float[4, 8] y) { y = Relu(x) }"), model := tmp_path / "model.onnx")
    assert main(["tune", str(model), "--gpu", "A100", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said["speed"]["gpu"] == "A100" and said["speed"]["ms"] <= said["speed"]["fp16_ms"]
    assert "precisions-tried" in {note["code"] for note in said["note_details"]}


@needs_tensorrt
def test_the_app_draws_the_error_against_the_time_with_fp16_marked():
    session = session_of(product(target="jetpack:6.2"))
    shown = click(session, "tune", precision="fastest", budget="0.1", data="", gpu=GPU)["precision"]
    curve = shown["figures"][0]["figure"]
    assert "plain FP16" in words(shown) and "predicted time" in curve["layout"]["xaxis"]["title"]["text"]
    assert "plain FP16" in [label["text"] for label in curve["layout"]["annotations"]]
    clicked = click(session, "choose_plan", point=0)["precision"]["figures"][0]["figure"]["data"]
    assert clicked[-1]["text"] == ["current plan"] and clicked[-1]["x"] == clicked[0]["x"][:1]
