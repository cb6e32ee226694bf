import gc
import json
import threading
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.app.clicks import click, sample, session_of
from tests.graphs import parsed
from tests.oracles import needs_tensorrt
from tests.staged_models import lookup, opened, speech
from workbench.app.settings import read_settings, settings_of
from workbench.bench import setup_of
from workbench.cli import main
from workbench.samples import sample_folder


def test_the_app_opens_at_the_node_that_a_cell_has_stepped_to():
    assert session_of(sample("digits")).topics["selection"] == []
    bench = sample("digits")
    bench.run_to("/pool/MaxPool")
    assert session_of(bench).topics["selection"] == ["/pool/MaxPool"]


def test_results_go_when_the_inputs_change():
    session = session_of(sample("digits"))
    assert click(session, "compare")["accuracy"]
    state = click(session, "open_model", **settings_of(session.setup.loaded) | {"inputs": ""})
    assert state["accuracy"] is None and not session.kept
    assert session.setup.loaded.inputs.generated


@pytest.mark.parametrize(
    ("action", "parameters", "words"),
    [
        ("tune", {"precision": "fp16", "budget": "1%", "data": ""}, "must be a number"),
        ("tune", {"precision": "int8", "budget": "0.1", "data": "absent.npz"}, "absent.npz"),
        ("lower_all", {"precision": "fp16", "budget": "-1", "data": ""}, "zero or more"),
        ("open_plan", {"path": "absent.json", "budget": "0.1", "data": ""}, "absent.json"),
        ("estimate", {"gpu": "abacus"}, "abacus"),
        ("compare", {"precision": "plan"}, "no precision plan"),
        ("save_engine", {"path": " "}, "no name"),
    ],
)
def test_an_error_answers_its_click_and_stays_in_no_view(action, parameters, words):
    shown = click(session_of(sample("digits")), action, **parameters)
    assert words in shown["error"]["cause"] and "bug" not in shown["error"]["hint"]
    assert not any(shown["errors"].values())


def test_the_pickers_fields_load_the_same_workbench_again():
    bench = sample("transformer", min_shapes="batch=1", max_shapes="sequence=64", target="rtx:sm89")
    before = setup_of(bench).loaded
    assert read_settings(before, settings_of(before)).build_options() == before.build_options()


def test_a_cell_waits_for_the_apps_job():
    session = session_of(sample("digits"))
    started = threading.Event()
    release = threading.Event()
    order = []
    session.start("timing", lambda: (started.set(), release.wait(), order.append("job")))
    started.wait()
    cell = threading.Thread(target=lambda: order.append(session.bench.step().op))
    cell.start()
    cell.join(0.2)
    release.set()
    cell.join()
    assert order == ["job", "Conv"]


def test_a_condition_is_drawn_and_an_unknown_operator_in_a_branch_is_one_cause():
    model = parsed("""g (float[2] x) => (float[2] y) {
        s = ReduceSum<keepdims = 0>(x)  z = Constant<value = float {0}>()  c = Greater(s, z)
        y = If(c) <then_branch = t () => (float[2] a) { ["odd"] q = Frobnicate(x)  a = Relu(q) },
                   else_branch = e () => (float[2] b) { b = Neg(x) }>
    }""")
    session = session_of(wb.load(model))
    assert [layer["kind"] for layer in session.topics["graph"]["layers"]["nodes"]] == ["input", "", ""]
    assert session.topics["verdict"]["headline"] == "Blocked by 1 cause."
    assert session.detail("odd")["outputs"][0]["type"] == "of an unknown type"


def test_an_unknown_view_lists_the_views():
    with pytest.raises(wb.WorkbenchError, match="support, releases"):
        sample("digits").view("graphs")


def test_the_report_of_a_blocked_model_says_why_and_names_no_file(tmp_path, capsys):
    model, report = sample_folder("broken") / "model.onnx", tmp_path / "report.html"
    assert main(["report", str(model), "--undo", "dft-as-matmul", "-o", str(report), "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == {"report": str(report), "converts": False, "built": False}
    page = report.read_text(encoding="utf-8")
    assert "Blocked by 1 cause." in page and "TensorRT has no layer for DFT" in page
    assert str(model.parent) not in page


def test_the_report_never_replaces_the_model(tmp_path):
    model = tmp_path / "model.onnx"
    original = (sample_folder("digits") / "model.onnx").read_bytes()
    model.write_bytes(original)
    assert main(["report", str(model), "--quick", "-o", str(model)]) == 2
    assert model.read_bytes() == original


def test_lab_refuses_a_bad_model_before_it_makes_anything(tmp_path, capsys):
    assert main(["lab", str(tmp_path / "absent.onnx"), "--folder", str(tmp_path / "notebooks")]) == 2
    assert "absent.onnx" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_tuning_again_reads_a_file_that_was_written_again(tmp_path):
    session, path = session_of(sample("digits")), tmp_path / "cal.npz"
    images = np.load(sample_folder("digits") / "calibration.npz")["image"][:64]
    for scale in (0.01, 1):
        np.savez(path, image=images * scale)
        click(session, "lower_all", precision="int8", budget="0.5", data=str(path))
    click(session, "save_tuned", path=str(tmp_path / "app.onnx"))
    sample("digits").precision_lab(path).export("int8", tmp_path / "fresh.onnx")
    assert (tmp_path / "app.onnx").read_bytes() == (tmp_path / "fresh.onnx").read_bytes()


@needs_tensorrt
@pytest.mark.parametrize("make", [speech, lookup])
def test_every_tab_takes_a_model_in_stages_and_no_stage_is_saved_over(make, tmp_path):
    session = session_of(opened(make))
    for action, parameters, topic in [
        ("repair", {}, "repair"),
        ("compare", {"precision": "fp16"}, "accuracy"),
        ("estimate", {"gpu": "A100"}, "timing"),
        ("build", {"beside": "nvidia"}, "engine"),
        ("tune", {"precision": "fp16", "budget": "0.01", "data": ""}, "precision"),
    ]:
        shown = click(session, action, **parameters)
        assert shown[topic]["findings"] and shown["error"] is None
    for action in ("save_repair", "save_engine", "save_tuned"):
        message = click(session, action, path=str(tmp_path / f"{action}.bin"))["message"]
        assert message.startswith(f"Wrote {', '.join(sorted(map(str, tmp_path.glob(f'{action}.*'))))}.")
        assert "exists already" in click(session, action, path=str(tmp_path / f"{action}.bin"))["error"]["cause"]


def test_a_displayed_workbench_is_freed():
    bench = sample("digits")
    click(session_of(bench), "compare")
    bench._ipython_display_()
    view, model = bench.view("graph"), weakref.ref(setup_of(bench).loaded.model)
    del bench
    gc.collect()
    assert model() is None and view.comm is None
