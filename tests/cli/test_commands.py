import json
import os
import shutil
import subprocess
import sys

import onnx
import pytest

from tests.graphs import parsed
from tests.oracles import needs_tensorrt
from workbench.cli import main
from workbench.samples import sample_folder

BROKEN, DIGITS = (str(sample_folder(name) / "model.onnx") for name in ("broken", "digits"))


def printed_json(capsys):
    return json.loads(capsys.readouterr().out)


def test_check_exits_by_whether_the_model_converts_as_it_is(capsys):
    assert main(["check", DIGITS]) == 0
    assert "converts as it is" in capsys.readouterr().out
    assert main(["check", BROKEN, "--json"]) == 1
    assert [blocker["op"] for blocker in printed_json(capsys)["blockers"]] == ["DFT", "ScatterND", "BatchNormalization"]


def test_what_repair_writes_passes_check(tmp_path):
    assert main(["repair", BROKEN, "-o", str(tmp_path / "mended.onnx")]) == 0
    assert main(["check", str(tmp_path / "mended.onnx")]) == 0


def test_a_rewrite_is_undone_by_a_flag(capsys, tmp_path):
    assert main(["repair", BROKEN, "--undo", "dft-as-matmul", "--json", "-o", str(tmp_path / "x.onnx")]) == 1
    assert printed_json(capsys)["error"]["location"]["op"] == "DFT"
    assert not list(tmp_path.iterdir())


@needs_tensorrt
def test_convert_takes_shapes_as_trtexec_spells_them(capsys, tmp_path):
    shapes = ["--minShapes=image:1x1x8x8", "--optShapes=image:4x1x8x8", "--maxShapes=image:16x1x8x8"]
    assert main(["convert", DIGITS, *shapes, "--json", "-o", str(tmp_path / "a.engine")]) == 0
    assert printed_json(capsys)["files"] == [str(tmp_path / "a.engine")]
    assert (tmp_path / "a.engine").stat().st_size > 0


@needs_tensorrt
def test_reduce_writes_a_model_and_its_inputs(capsys, tmp_path):
    assert main(["reduce", BROKEN, "--json", "-o", str(tmp_path / "small.onnx")]) == 0
    model, inputs = printed_json(capsys)["files"]
    assert main(["check", model, "--inputs", inputs]) == 1


@pytest.mark.parametrize("command", ["check", "convert", "compare", "profile", "repair", "reduce", "report"])
def test_bad_input_exits_2_with_its_cause(command, capsys, tmp_path):
    (tmp_path / "empty.onnx").touch()
    assert main([command, str(tmp_path / "empty.onnx")]) == 2
    assert "empty" in capsys.readouterr().err.removeprefix("error: ").replace("empty.onnx", "")


@pytest.mark.parametrize("command", ["convert", "compare", "profile", "repair", "reduce", "report"])
@needs_tensorrt
def test_no_command_overwrites_the_model(command, tmp_path):
    path = shutil.copy(BROKEN, tmp_path)
    assert main([command, path, "-o", path]) == 2
    assert onnx.load(path) == onnx.load(BROKEN)


def test_a_name_cant_steer_the_terminal(capsys, tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }")
    model.graph.node[0].name = "\x1b[2Jgone"
    onnx.save(model, tmp_path / "m.onnx")
    main(["check", str(tmp_path / "m.onnx")])
    assert "\\x1b[2Jgone" in capsys.readouterr().out


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = "\u5c42"
    onnx.save(model, tmp_path / "model.onnx")
    command = [sys.executable, "-m", "workbench", "convert", "--log", tmp_path / "model.onnx"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert rb"\u5c42" in done.stdout
    assert b"Traceback" not in done.stderr
