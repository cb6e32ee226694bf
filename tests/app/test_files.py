"""No click loses a file or mixes two up, and a report tells of none."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, reopened, sample, session_of, words
from tests.oracles import needs_tensorrt
from workbench.app.registry import ACTIONS
from workbench.samples import sample_folder


@pytest.fixture(autouse=True)
def beside_a_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def upload(session, files, current=""):
    token = ACTIONS["begin_upload"](session)["token"]
    for name, content in files.items():
        ACTIONS["upload"](session, token=token, name=name, piece=content)
    return ACTIONS["end_upload"](session, token=token, kind="model", current=current)["path"]


def exported(scale):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[512] x) => (float[512] y) { y = Mul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, scale, np.float32), "w"))
    folder = Path(f"export-{scale}")
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_each_upload_reads_its_own_data():
    bench = sample("digits")
    session = session_of(bench)
    first, second = exported(2), exported(3)
    paths = [upload(session, first), upload(session, {"model.onnx": second.pop("model.onnx")})]
    assert upload(session, second, paths[1]) == paths[1]
    for path, scale, name in zip(paths, (2, 3), ("model", "model-2"), strict=True):
        assert reopened(session, model=path, inputs="")["model"]["name"] == name
        np.testing.assert_allclose(bench.run()["y"], scale * bench.inputs["x"])
    with pytest.raises(wb.WorkbenchError, match=r"has a model\.onnx\.data already"):
        upload(session, second, paths[0])
    assert sorted(each.name for each in Path("uploads").iterdir()) == ["model", "model-2"]


def test_only_the_files_that_a_model_names_are_its_data():
    session = session_of(sample("digits"))
    model = upload(session, exported(2))
    checkpoint = upload(session, {"resnet.pt": b"PK\x03\x04" + bytes(26) + b"resnet/data.pkl"}, model)
    assert "a PyTorch checkpoint" in reopened(session, model=checkpoint)["error"]["cause"]
    with pytest.raises(wb.WorkbenchError, match=r"None of 'a\.pt', 'b\.pt' is a model"):
        upload(session, {"a.pt": b"1", "b.pt": b"2"}, model)


def test_another_model_gets_the_inputs_and_shapes_that_it_takes():
    bench = sample("digits", max_shapes="batch=32")
    session = session_of(bench)
    before = session.topics["model"]["settings"]
    assert "no file at absent.onnx" in reopened(session, model="absent.onnx")["error"]["cause"]
    shutil.copy(before["model"], "copy.onnx")
    shown = reopened(session, model="copy.onnx")
    assert shown["model"]["settings"] == before | {"model": "copy.onnx"} and not shown["message"]
    other = str(sample_folder("broken") / "model.onnx")
    assert reopened(session, model=other, profiles=[{"max_shapes": "typed=3"}])["error"]
    shown = reopened(session, model=other)
    assert "inputs and shapes" in shown["message"] and shown["model"]["settings"]["inputs"] == ""


def test_a_profile_of_other_names_opens_by_itself_in_microseconds():
    Path("profile.json").write_text(json.dumps([{"name": "Conv_0 + Relu_1", "averageMs": 0.0000528}]))
    session = session_of(sample("digits"))
    timing = click(session, "open_profile", path="profile.json")["timing"]
    assert "0.0528 µs" in words(timing) and "names a node of" in words(timing)
    assert timing["table"]["columns"][1] == "µs" and timing["table"]["rows"][0]["cells"][1] == pytest.approx(0.0528)
    assert timing["figures"][0]["figure"]["data"][-1]["x"] == [pytest.approx(0.0528)]
    assert session.topics["code"][-1] == "wb.read_profile('profile.json')"


def test_neither_a_data_file_nor_a_folder_is_saved_over():
    session = session_of(sample("digits"))
    Path("out").mkdir()
    Path("out/mine.onnx.data").write_text("mine")
    assert "exists already" in click(session, "save_repair", path="out/mine.onnx")["error"]["cause"]
    error = click(session, "ship", folder="out", precision="", data="", gpu="")["error"]
    assert "holds files already" in error["cause"] and len(list(Path("out").iterdir())) == 1


def test_a_report_has_the_exporters_file_but_not_its_folder():
    model = onnx.load(sample_folder("broken") / "model.onnx")
    for number, node in enumerate(model.graph.node):
        folder = ("/home/someone/secret, old", "C:\\Users\\someone\\secret")[number % 2]
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "{folder}/net.py", line 7, in forward')
    wb.load(model).report("report.html", measure=False)
    page = Path("report.html").read_text(encoding="utf-8")
    assert "net.py:7" in page and "someone" not in page and "secret" not in page


@needs_tensorrt
def test_trtexecs_profile_opens_in_timing_with_each_steps_whole_time():
    steps = {
        "Reformatting CopyNode for Input Tensor 0 to /stem/conv/Conv": 0.1,
        "/stem/conv/Conv + /block/Add": 0.9,
        "/classifier/Gemm": 0.5,
    }
    Path("profile.json").write_text(json.dumps([{"name": name, "averageMs": ms} for name, ms in steps.items()]))
    session = session_of(sample("digits"))
    assert "Timing tab" in reopened(session, model="profile.json")["error"]["hint"]
    timing = click(session, "open_profile", path="profile.json")["timing"]
    assert "1.5 ms" in words(timing)
    assert [row["cells"][:2] for row in timing["table"]["rows"]] == [
        ("Reformat before /stem/conv/Conv", 0.1),
        ("/stem/conv/Conv +1", 0.9),
        ("/classifier/Gemm", 0.5),
    ]
    assert dict(timing["overlays"][0]["values"]) == {"/stem/conv/Conv": 0.9, "/block/Add": 0.9, "/classifier/Gemm": 0.5}


def test_an_int8_convolution_is_not_named_after_its_weights():
    name = "layer1.0.conv1.weight + /layer1/conv1/QuantizeLinear + /layer1/conv1/Conv + /layer1/Relu"
    Path("profile.json").write_text(json.dumps([{"name": name, "averageMs": 1}]))
    assert wb.read_profile("profile.json").plot().layout.yaxis.ticktext == ("/layer1/conv1/Conv +3",)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_weights_exported_over_the_loaded_ones_are_never_used_with_its_graph(is_replaced):
    exported(2)
    data, new = Path("export-2/model.onnx.data"), exported(3)["model.onnx.data"]
    os.utime(data, (0, 0))  # The clock of a file system may not tick between two writes.
    bench = wb.load("export-2/model.onnx", {"x": np.ones(512, np.float32)})
    session = session_of(bench)
    lab = bench.precision_lab()
    data.chmod(0o600)
    assert set(bench.run()["y"]) == {2}
    if is_replaced:
        data.unlink()
    data.write_bytes(new)
    for job in (bench.run, bench.verdict, bench.repair, lambda: lab.evaluate("fp16"), lambda: bench.report("r.html")):
        with pytest.raises(wb.WorkbenchError, match=r"'model.onnx.data' has been written since"):
            job()
    assert "Load the model again" in json.dumps(click(session, "compare")["error"])
    assert set(wb.load("export-2/model.onnx", bench.inputs).run()["y"]) == {3}
    reopened(session)
    assert set(bench.run()["y"]) == {3}
