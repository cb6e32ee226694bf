"""This machine's trtexec as the judge of each job. A stand-in plays it."""

import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, sample, session_of, words
from tests.devices.machines import BANNER, StandIn, scripted
from tests.graphs import parsed
from tests.oracles import floats
from tests.ship.device import small
from workbench.cli import main
from workbench.devices.trtexec import opening
from workbench.devices.trtexec.connection import DeviceFailed
from workbench.support.errors import BadInput


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(release="10.3", fault=""):
        tool = StandIn(tmp_path, release, fault)
        monkeypatch.setenv("TRTEXEC", str(tool.path))
        return tool

    return install


def codes(result):
    return {note.code for note in result.notes}


def fixed(**options):
    text = "g (float[2, 8] x) => (float[2, 8] y) { first = MatMul(x, w) bent = Tanh(first) y = MatMul(bent, w) }"
    return wb.load(parsed(text, opset=17, constants={"w": floats(8, 8) / 3}), {"x": floats(2, 8)}, **options)


@pytest.mark.parametrize(("release", "target"), [("8.5", "tensorrt:8.5:sm87"), ("11.0", "tensorrt:11:sm87")])
def test_each_release_gets_flags_and_ports_that_it_takes(install, release, target):
    install(release)
    text = "g (int64[n] ids, float k) => (int64[n] next, float y) { next = Add(ids, ids) y = Neg(k) }"
    bench = wb.load(parsed(text, opset=17), {"ids": np.arange(3), "k": np.array(2, np.float32)})
    outputs = bench.run(device="trtexec")
    assert outputs["next"].tolist() == [0, 2, 4] and outputs["y"].tolist() == -2
    assert bench.connect("trtexec").target == target


def test_the_target_is_the_devices_unless_one_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTEXEC", str(scripted(tmp_path, "")))
    bench = fixed()
    assert codes(bench.connect("trtexec")) == {"target-from-device"}
    assert "TensorRT 10.3" in bench.verdict(quick=True).checked
    assert not codes(fixed(target="jetpack:6.2").connect("trtexec"))
    for target in ("jetpack:6.0", "tensorrt:10.3:sm86", "rtx"):
        assert codes(fixed(target=target).connect("trtexec")) == {"device-differs"}


def test_all_jobs_share_one_build_and_a_new_process_makes_none(install, own_cache, monkeypatch):
    tool = install()
    bench = small("jetpack:6.2")
    verdict = bench.verdict(device="trtexec")
    assert verdict.converts and verdict.built and "TensorRT 10.3.0 on a stand-in" in verdict.checked
    repaired = bench.repair(device="trtexec")
    assert repaired.built and "agrees-on-device" in codes(repaired)
    assert len(tool.builds) == 1 and "--stronglyTyped" in tool.builds[0] and "--maxShapes=x:16x8" in tool.builds[0]

    calls = len(tool.calls)
    monkeypatch.setattr(opening, "open_device", opening.Devices().open)
    assert small("jetpack:6.2").verdict(device="trtexec").built
    assert len(tool.calls) == calls + 1  # It is asked for its release again.

    assert wb.clear_device("trtexec") > 0
    bench.run({"x": floats(5, 8)}, device="trtexec")
    assert len(tool.builds) == 2


def test_a_wrong_result_is_no_green_verdict(install):
    install(fault="scale")
    verdict = fixed().verdict(device="trtexec")
    assert verdict.built and not verdict.converts and "differs-on-device" in codes(verdict)


def test_a_node_that_the_parser_names_needs_no_search(install):
    tool = install(fault="refuse")
    verdict = fixed().verdict(device="trtexec")
    assert not verdict.built and [blocker.nodes for blocker in verdict.blockers] == [("bent",)]
    assert len(tool.builds) == 1


def test_where_the_device_takes_what_the_table_refuses_it_is_right(install):
    install()
    text = "g (float[5, 5] x) => (float y) { bent = Tanh(x) y = Det(bent) }"
    bench = wb.load(parsed(text, opset=17), {"x": floats(5, 5)}, target="jetpack:6.2")
    bench.undo(bench.verdict(quick=True).blockers[0].rule or "fold-all")
    assert not bench.verdict(quick=True).converts
    verdict = bench.verdict(device="trtexec")
    assert verdict.converts and verdict.built
    assert [note.nodes for note in verdict.notes if note.code == "device-takes-it"] == [("y",)]
    assert {row["status"] for row in verdict.to_dict()["nodes"]} == {"native"}
    assert bench.compare(device="trtexec").passed
    assert [node.op_type for node in bench.repair(device="trtexec").stages[0].graph.node] == ["Tanh", "Det"]


def test_each_pass_of_an_unrolled_loop_is_compared(install):
    install()
    text = """g (float[1, 2] x) => (float[?, 2] y) <int64 three = {3}, bool yes = {1}> {
        y = Loop(three, yes, x) <body = b (int64 i, bool go, float[?, 2] s) => (bool more, float[?, 2] grown) {
            more = Identity(go) bent = Tanh(x) grown = Concat<axis = 0>(s, bent) }> }"""
    comparison = wb.load(parsed(text, opset=17), {"x": floats(1, 2)}).compare(device="trtexec")
    assert comparison.passed and comparison.first_divergence is None
    assert comparison.table.query("op == 'Concat'").relative_l2.item() < 1e-4


@pytest.mark.parametrize(
    ("on_build", "banner", "message"),
    [
        ("echo '[E] Error[2]: OutOfMemory (no further information)'; exit 1", BANNER, "ran out of memory"),
        ("kill -9 $$", BANNER, "by the signal 9"),
        ("echo '[E] Saving engine to file failed.'; exit 1", BANNER, "is full"),
        ("exit 0", BANNER, "no word of how it went"),
        ("", "echo 'error while loading shared libraries: libnvinfer.so.10'", "can't work"),
        ("", "echo '[TensorRT v100300]'; echo 'Cuda failure: unknown error'", "finds no GPU"),
        ("", BANNER.replace("10.3.0", "8.2.1"), r"(?s)TensorRT 8.2.1.*from 8.5 to 11"),
    ],
)
def test_a_device_that_fails_blames_no_node(tmp_path, monkeypatch, on_build, banner, message):
    monkeypatch.setenv("TRTEXEC", str(scripted(tmp_path, on_build, banner)))
    with pytest.raises(DeviceFailed, match=message):
        fixed().verdict(device="trtexec")


def test_a_name_that_is_no_device_is_refused():
    with pytest.raises(BadInput, match="ssh://user@host"):
        fixed().run(device="me@orin")
    with pytest.raises(BadInput, match="not the name of a device with trtexec"):
        fixed().verdict(device="gpu")


def test_measured_times_stand_beside_the_prediction_and_correct_it(install):
    pytest.importorskip("tensorrt_rtx")
    install()
    bench = fixed()
    before = bench.estimate("trtexec").totals["ms"]
    profile = bench.profile(device="trtexec")
    assert profile.totals["predicted_ms"] == pytest.approx(before)
    after = bench.estimate("trtexec")
    assert after.totals["ms"] == pytest.approx(profile.latency["median"]) and "corrected-by-device" in codes(after)
    install("10.7")
    assert "not-corrected" in codes(bench.estimate("trtexec"))


@pytest.mark.parametrize(("fault", "status"), [("", 0), ("scale", 1)])
def test_the_device_has_the_last_word_on_a_tuning(install, tmp_path, capsys, fault, status):
    tool = install(fault=fault)
    onnx.save(fixed().repair().stages[0], tmp_path / "model.onnx")
    assert main(["tune", str(tmp_path / "model.onnx"), "--device", "trtexec", "--json"]) == status
    result = json.loads(capsys.readouterr().out)
    assert result["error"] == pytest.approx(0.05 if fault else 0, abs=0.005)
    assert len(tool.builds) == 1


def test_a_clamped_mask_is_no_divergence_on_a_device(install):
    install()
    found = sample("transformer", target="jetpack:6.2").compare(precision="fp16", device="trtexec")
    assert found.passed and found.first_divergence is None
    assert found.table.set_index("node").relative_l2["/blocks.0/attention/Softmax"] < 0.01


def test_the_app_shows_the_devices_verdict_and_times(install):
    pytest.importorskip("tensorrt_rtx")
    install()
    session = session_of(fixed())
    assert "No device is named" in click(session, "check_on_device", device=" ")["error"]["cause"]
    topics = click(session, "check_on_device", device="trtexec")
    assert topics["verdict"]["tone"] == "good" and "on a stand-in" in topics["verdict"]["detail"]
    assert topics["model"]["settings"]["target"] == "tensorrt:10.3:sm87"
    assert topics["code"][-1] == "bench.verdict(device='trtexec')"
    timing = click(session, "profile", device="trtexec")["timing"]
    assert [each["name"] for each in timing["overlays"]] == ["time", "predicted time"] and "predicted" in words(timing)
