"""The app shows what the workbench holds, whoever put it there, and the python tab can make it again."""

import json
import re
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, pasted, reopened, sample, session_of, words
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt
from tests.precision.models import products_around
from workbench.app.registry import ACTIONS
from workbench.app.session import RESULTS
from workbench.devices.gpu import uses_gpu
from workbench.rewrites.registry import RULES, rewrite
from workbench.samples import sample_folder
from workbench.support import progress
from workbench.targets.target import Target


@pytest.fixture(autouse=True)
def beside_a_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results_in(report):
    page = Path(report).read_text(encoding="utf-8")
    state = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["state"]
    return {topic: state[topic].get("table", True) for topic in RESULTS if state[topic]}


@needs_tensorrt
def test_what_cells_make_is_shown_and_goes_with_a_fix_that_they_undo():
    bench = sample("broken")
    bench.repair()
    session = session_of(bench)
    assert "builds it" in words(session.topics["repair"])
    bench.compare(), bench.build(), bench.profile(runs=1), bench.tune("fp16")
    shown = session_of(bench).topics
    assert all(shown[topic]["findings"] for topic in ("accuracy", "engine", "timing", "precision"))
    assert not any(shown["errors"].values())
    bench.undo("dft-as-matmul")
    shown = session_of(bench).topics
    assert shown["accuracy"] is None and shown["verdict"]["tone"] == "blocked"
    assert shown["verdict"]["undone"] == [{"rule": "dft-as-matmul", "node": None, "others": []}]
    assert click(session, "compare")["error"]
    assert session.topics["code"][-1] == "bench.undo('dft-as-matmul')"
    assert pasted(session)["bench"].verdict(quick=True).headline == "The model is blocked."
    assert click(session, "apply", rule="dft-as-matmul")["verdict"]["tone"] == "fixable"


def test_a_rule_that_takes_over_from_an_undone_one_is_named():
    @rewrite("Det")
    def first_way(op, x):
        return op.ReduceSum(x, keepdims=0)

    @rewrite("Det", priority=-1)
    def second_way(op, x):
        return op.ReduceSum(x, keepdims=0)

    try:
        session = session_of(wb.load(parsed("g (float[1, 1] x) => (float y) { y = Det(x) }")))
        assert click(session, "undo", rule="first-way")["verdict"]["undone"][0]["others"] == [["second-way", "Det"]]
    finally:
        RULES.remove("first-way"), RULES.remove("second-way")


@needs_tensorrt
def test_a_plan_outlasts_failures_and_the_pasted_code_writes_the_same_files():
    onnx.save(products_around("e = Exp(a)\n sum = Add(e, one)\n b = Div(e, sum)", one=1), "model.onnx")
    np.savez("inputs.npz", x=floats(4, 16) * 10)
    session = session_of(wb.load("model.onnx", "inputs.npz"))
    reopened(session, model="")
    click(session, "tune", precision="fp16", budget="0.01", data="")
    edited = click(session, "set_precision", node="y", precision="fp32")["precision"]
    assert "within the budget of 0.01" in words(edited)
    assert any(row["cells"][-1] for row in edited["table"]["rows"] if row["nodes"] == ["e"])
    curve = edited["figures"][1]["figure"]
    assert [(label["text"], label["y"]) for label in curve["layout"]["annotations"]] == [("budget", 0.01)]
    assert curve["data"][-1]["text"] == ["current plan"]
    scored, failed = curve["data"][:2]
    assert scored["y"][0] is None and failed["y"][0] is not None
    assert curve["layout"][failed["yaxis"].replace("y", "yaxis")]["ticktext"] == ["NaN, inf"]
    for mistake in ({"budget": "-1", "data": ""}, {"budget": "0.01", "data": "absent.npz"}):
        shown = click(session, "tune", precision="fp16", **mistake)
        assert shown["error"] and shown["precision"] == edited

    broken = click(session, "set_precision", node="e", precision="fp16")["precision"]
    assert broken["findings"][0]["tone"] == "blocked" and "NaN or infinity" in words(broken)
    assert "Nothing was written" in click(session, "save_tuned", path="nan.onnx")["error"]["hint"]
    assert click(session, "undo_plan")["precision"]["table"] == edited["table"]

    if not uses_gpu("auto", Target.parse("rtx")):
        assert "GPU" in click(session, "compare", precision="plan", device="gpu")["error"]["cause"]
    click(session, "compare", precision="plan")
    click(session, "save_tuned", path="tuned.onnx")
    click(session, "save_report", path="report.html")
    model, report = Path("tuned.onnx").read_bytes(), results_in("report.html")
    Path("tuned.onnx").unlink(), Path("report.html").unlink()
    pasted(session)
    assert Path("tuned.onnx").read_bytes() == model and not Path("nan.onnx").exists()
    again = results_in("report.html")
    assert again.keys() == report.keys() >= {"accuracy", "precision"} and again["accuracy"] == report["accuracy"]


def test_a_cells_lab_waits_for_the_app_to_finish_with_it():
    bench = sample("digits")
    lab = bench.precision_lab()
    order = []
    lab.choices("/classifier/Gemm")
    with bench._current.lock:
        cell = threading.Thread(target=lambda: order.append(lab.choices("/classifier/Gemm") and "cell"))
        cell.start()
        cell.join(0.3)
        order.append("app")
    cell.join()
    assert order == ["app", "cell"]


@pytest.mark.parametrize("given", ["a folder", "arrays", "a model"])
def test_the_first_line_runs_whatever_a_cell_loaded(given):
    path, arrays = sample_folder("transformer") / "model.onnx", sample("transformer").inputs
    Path("inputs").mkdir()
    for name, array in arrays.items():
        np.save(f"inputs/{name}.npy", array)
    bench = wb.load(onnx.load(path) if given == "a model" else path, "inputs" if given == "a folder" else arrays)
    again = pasted(bench._views.session, **{} if given == "a folder" else {"bench": bench})["bench"]
    np.testing.assert_equal(again.inputs, arrays)


def test_a_file_that_does_not_load_stops_no_job():
    session = session_of(sample("digits"))
    release = threading.Event()
    ended = []
    session.start("timing", lambda: (release.wait(), progress.report("Going on"), ended.append(True)))
    Path("cut.onnx").write_bytes((sample_folder("digits") / "model.onnx").read_bytes()[:999])
    loading = ACTIONS["open_model"](session, **session.topics["model"]["settings"] | {"model": "cut.onnx"})
    assert "cut off" in str(loading.exception(60))
    release.set()
    session.jobs.wait()
    assert ended and session.topics["verdict"]


@pytest.mark.parametrize(
    ("image", "doubt"), [(np.full((1, 2), np.nan), "NaN in 'x'"), (np.ones((0, 2)), "no elements")]
)
def test_inputs_that_prove_nothing_are_not_green(image, doubt):
    bench = wb.load(parsed("g (float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }"), {"x": image.astype(np.float32)})
    shown = click(session_of(bench), "compare")
    assert shown["verdict"]["tone"] == shown["accuracy"]["findings"][0]["tone"] == "fixable"
    assert doubt in shown["verdict"]["doubts"][0] and doubt in words(shown["accuracy"])
    assert doubt in repr(bench.verdict()) and doubt in repr(bench.compare())


def test_weights_in_constant_nodes_are_counted():
    model = parsed("g (float[3] x) => (float[3] y) { w = Constant<value = float[3] {1, 2, 3}>()  y = Mul(x, w) }")
    assert "3 weights" in wb.load(model)._views.session.topics["model"]["about"]


@needs_tensorrt
def test_a_build_beside_fp16_tells_fusion_from_precision():
    bench = sample("digits")
    session = session_of(bench)
    table = click(session, "build", beside="fp16")["engine"]["table"]
    fused = [{frozenset(step.nodes) for step in bench.engine_plan(precision=x).steps} for x in (None, "fp16")]
    rows = [dict(zip(table["columns"], row["cells"], strict=True)) | row for row in table["rows"] if row["nodes"]]
    same = [row for row in rows if row["fusion"] == "same" and "|" not in row["steps of a"]]
    assert all(frozenset(row["nodes"]) in fused[0] & fused[1] for row in same)
    assert any(row["type a"] != row["type b"] for row in same)
