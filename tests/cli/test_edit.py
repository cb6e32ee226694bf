import json

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main
from workbench.samples import sample_folder

FOLDER = sample_folder("detector")
DETECTOR = ["edit", str(FOLDER / "model.onnx"), "--inputs", str(FOLDER / "inputs.npz")]


def test_the_flags_make_the_edits_that_python_does(tmp_path, capsys):
    flags = ["--pixels", "bgr", "--max-boxes", "3", "--target", "jetpack:6.2", "-o", str(tmp_path / "whole.onnx")]
    assert main([*DETECTOR, *flags, "--json"]) == 0
    written = wb.load(*json.loads(capsys.readouterr().out)["files"], target="jetpack:6.2")
    bench = wb.load(FOLDER / "model.onnx", FOLDER / "inputs.npz", target="jetpack:6.2")
    wanted = bench.with_preparation(pixels="bgr").with_suppression(max_boxes=3)
    np.testing.assert_equal(written.inputs, wanted.inputs)
    np.testing.assert_equal(written.run(), wanted.run())


def test_the_printed_arguments_carry_the_range_to_the_next_command(tmp_path, capsys):
    first = ["--start-at", "/boxes/Conv", "--max-shapes", "batch=4", "-o", str(tmp_path / "head.onnx")]
    assert main([*DETECTOR, *first, "--json"]) == 0
    arguments = json.loads(capsys.readouterr().out)["arguments"]
    assert arguments[-1].endswith(":4x32x12x12")
    assert main(["edit", *arguments, "--end-before", "/Sigmoid", "-o", str(tmp_path / "less.onnx")]) == 0
    assert arguments[-1] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "No edit is asked for"), (["--end-at", "rwa"], "'raw'"), (["--std", "1,2"], "3 channels")]
)
def test_bad_input_writes_nothing(flags, cause, tmp_path, capsys):
    assert main([*DETECTOR, *flags, "-o", str(tmp_path / "edited.onnx")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
