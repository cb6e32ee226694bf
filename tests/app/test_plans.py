"""The app's plan has one verdict wherever it is shown, and a history that outlasts what else changes."""

import json
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, pasted, reopened, sample, session_of, words
from tests.oracles import floats, needs_tensorrt
from tests.precision.models import products_around
from workbench.app.registry import ACTIONS
from workbench.samples import sample_folder
from workbench.support import progress

FP16 = {"precision": "fp16", "budget": "0.01", "data": ""}


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(products_around("b = Relu(a)"), "model.onnx")
    np.savez("inputs.npz", x=floats(4, 16))
    bench = wb.load("model.onnx", "inputs.npz")
    yield session_of(bench)


def in_fp32(shown):
    return [node for node, precision in shown["precision"]["overlays"][0]["values"] if precision == "fp32"]


def test_one_program_is_judged_on_the_same_samples_however_its_plan_is_written():
    lab = sample("digits").precision_lab(sample_folder("digits") / "calibration.npz")
    tuning = lab.tune("fp16")
    again = lab.judge(tuning.plan.with_node("/classifier/Gemm", "fp16"))
    assert (again.error, again.met, again.interval) == (tuning.error, tuning.met, tuning.interval)


def test_undo_and_redo_go_through_every_change(session):
    click(session, "lower_all", **FP16)
    edits = [click(session, "set_precision", node=node, precision="fp32") for node in "ayb"]
    assert "already" in click(session, "set_precision", node="a", precision="fp32")["message"]
    edits.append(click(session, "lower_all", **FP16 | {"budget": "1e-9"}))
    assert edits[-1]["precision"]["findings"][0]["tone"] == "blocked"
    for earlier in reversed(edits[:-1]):
        assert words(click(session, "undo_plan")["precision"]) == words(earlier["precision"])
    first = click(session, "undo_plan")
    assert not in_fp32(first) and not first["precision"]["can_undo"]
    assert in_fp32(click(session, "redo_plan")) == ["a"]
    assert not click(session, "set_precision", node="y", precision="bf16")["precision"]["can_redo"]
    assert pasted(session)["tuning"].plan == session.plans.current.plan


def test_a_plan_outlasts_new_settings_unjudged_and_a_saved_one_opens(session):
    click(session, "lower_all", **FP16)
    click(session, "set_precision", node="y", precision="fp32")
    kept = reopened(session, target="rtx:sm86")
    assert in_fp32(kept) == ["y"] and not kept["precision"]["is_judged"]
    assert kept["precision"]["findings"][0]["tone"] == "plain"
    click(session, "save_plan", path="plan.json")
    assert not click(session, "save_tuned", path="tuned.onnx")["error"] and session.topics["precision"]["is_judged"]
    assert not in_fp32(click(session, "undo_plan"))

    Path("model.onnx").rename("other.onnx")
    assert reopened(session, model="other.onnx")["precision"] is None
    opened = click(session, "open_plan", path="plan.json", budget="0.02", data="")
    assert in_fp32(opened) == ["y"] and "budget of 0.02" in words(opened["precision"])
    assert pasted(session)["tuning"].plan == wb.Plan.load("plan.json")


def test_a_cancelled_search_leaves_the_edited_plan_in_reach(session):
    click(session, "lower_all", **FP16)
    click(session, "set_precision", node="y", precision="fp32")

    def cancel_when_searching(topics, _):
        if (topics.get("progress") or {}).get("activity", "").startswith("Searching"):
            session.jobs.cancel()

    session.listeners.append(cancel_when_searching)
    shown = click(session, "tune", **FP16 | {"budget": "1e-9"})
    assert shown["message"].startswith("Cancelled.")
    assert in_fp32(click(session, "undo_plan") if "Undo" in shown["message"] else shown) == ["y"]


@needs_tensorrt
def test_accuracy_engine_and_ship_follow_the_plan_and_its_budget(session):
    click(session, "lower_all", **FP16 | {"precision": "int8", "budget": "1e-4"})
    assert click(session, "compare", precision="plan")["accuracy"]["findings"][0]["tone"] == "blocked"
    assert click(session, "ship", folder="over", precision="plan", data="", gpu="")["error"]
    assert not Path("over").exists()

    click(session, "lower_all", **FP16 | {"precision": "int8", "budget": "0.07"})
    assert click(session, "build", beside="plan")["engine"]["is_beside"]
    assert click(session, "ship", folder="out", precision="plan", data="", gpu="")["ship"]
    assert json.loads(Path("out/manifest.json").read_text())["tolerance"] == 0.07
    shown = click(session, "tune", **FP16)
    assert shown["ship"] is None and shown["engine"]["is_built"] and not shown["engine"]["is_beside"]


def test_a_panel_answers_while_a_job_holds_the_workbench(session):
    click(session, "lower_all", **FP16)
    started = threading.Event()
    release = threading.Event()
    job = session.start("timing", lambda: (started.set(), release.wait(60), progress.report("Done"))[-1])
    started.wait()
    precisions = ACTIONS["node"](session, key="y")["precisions"]
    assert not job.done()
    release.set()
    assert precisions == session.bench.precision_lab().choices("y")


def test_a_cell_that_only_scores_a_plan_leaves_the_apps_alone():
    bench = sample("digits")
    lab = bench.precision_lab()
    lab.judge("fp16", budget=0.02)
    lab.evaluate("bf16")
    assert "budget of 0.02" in words(session_of(bench).topics["precision"])


def test_the_releases_are_judged_again_for_a_new_target(session):
    offers = click(session, "compatibility")["releases"]["offers"]
    shown = reopened(session, target=f"{offers['tensorrt:8.6']}:sm87")
    assert shown["releases"]["offers"]["tensorrt:10.3"] == "tensorrt:10.3:sm87"


def test_undo_goes_past_a_plan_that_can_no_longer_be_judged(session):
    np.savez("data.npz", x=floats(4, 16))
    click(session, "lower_all", **FP16 | {"precision": "bf16"})
    click(session, "lower_all", **FP16 | {"data": "data.npz"})
    click(session, "lower_all", **FP16)
    reopened(session, target="rtx:sm86")
    Path("data.npz").unlink()
    stuck = click(session, "undo_plan")
    assert "data.npz" in stuck["error"]["cause"] and not stuck["precision"]["is_judged"]
    assert "BF16" in words(click(session, "undo_plan")["precision"])
    assert pasted(session)["tuning"].plan == wb.Plan("bf16")


def test_a_plan_over_its_budget_is_exported_only_if_forced(session):
    click(session, "lower_all", **FP16 | {"budget": "1e-9"})
    assert click(session, "save_tuned", path="over.onnx")["error"]["can_force"] and not Path("over.onnx").exists()
    assert click(session, "save_tuned", path="over.onnx", force=True)["message"].startswith("Wrote over.onnx.")
    assert session.topics["code"][-1] == "tuning.save('over.onnx', force=True)"


@needs_tensorrt
def test_two_builds_differ_in_as_many_groups_as_python_says(session):
    said = words(click(session, "build", beside="fp16")["engine"])
    both = session.bench.engine_plan().compare(session.bench.engine_plan(precision="fp16")).table
    assert both.differs.any() and f"it differs in {both.differs.sum()}," in said
