"""benchmarks/gpu.py, on parts that misbehave."""

import json
import shutil
from collections import Counter

import pytest

from benchmarks import gpu

CRASHES = """
import os, pytest
pytestmark = pytest.mark.gpu
def test_fails(figures):
    figures(error=0.5)
    assert False
def test_crashes(): os._exit(0)
def test_is_never_reached(): pass
"""
PASSES = "import pytest\n@pytest.mark.gpu\ndef test_passes(): pass"


def test_a_part_that_crashes_or_hangs_leaves_the_others_to_run(tmp_path):
    shutil.copy(gpu.ROOT / "tests/gpu/conftest.py", tmp_path)
    parts = {"crashes": (CRASHES, 120), "hangs": ("import time; time.sleep(60)", 0.2), "passes": (PASSES, 120)}
    for name, (code, seconds) in parts.items():
        (tmp_path / f"test_{name}.py").write_text(code)
        parts[name] = tmp_path / f"test_{name}.py", seconds
    assert gpu.run_all(parts, tmp_path / "results.json") == 1
    found = json.loads((tmp_path / "results.json").read_text())["parts"]
    assert [part["outcome"] for part in found.values()] == ["crashed", "timed out", "passed"]
    tests = found["crashes"]["tests"]
    assert [test["outcome"] for test in tests.values()] == ["failed", "not run", "not run"]
    assert tests["test_fails"]["figures"] == {"error": 0.5}


def test_no_gpu_is_no_pass():
    assert gpu.outcome_of(1, Counter({"passed": 3, "no GPU": 1})) == "no GPU"
    assert gpu.outcome_of(0, Counter({"skipped": 3})) == "skipped"


def test_every_file_is_a_part_and_all_fit_in_eight_minutes():
    files, limits = zip(*gpu.PARTS.values(), strict=True)
    assert {gpu.ROOT / file for file in files} == set(gpu.ROOT.glob("tests/gpu/test_*.py"))
    assert sum(limits) < 480


def relu_without(packages, tmp_path, monkeypatch):
    """Run the command's first part where some packages can't be imported, and a part that must not be reached."""
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({packages}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.run_all({name: gpu.PARTS[name] for name in ("relu", "layers")}, tmp_path / "results.json") == 1
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["parts"]["layers"] == {"outcome": "not run"}
    return results["obstacle"]


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        (["tensorrt", "tensorrt_rtx"], "TensorRT is missing"),
        (["diskcache", "ipywidgets", "plotly", "pydantic"], "is installed, but no GPU can be opened"),
    ],
)
def test_it_stops_at_one_relu_and_names_what_is_missing(packages, words, tmp_path, monkeypatch):
    assert words in relu_without(packages, tmp_path, monkeypatch)


def test_a_card_that_tensorrt_refuses_is_named():
    tests = {"test_one_relu": {"outcome": "failed", "reason": "The reason."}}
    said = gpu.obstacle({"tensorrt": "tensorrt_rtx 1.7", "gpu": "H100", "tests": tests})
    assert said == "tensorrt_rtx 1.7 can't run one Relu on the H100. The reason."
