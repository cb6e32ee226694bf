"""As on macOS, where NVIDIA ships no wheel. None in `sys.modules` is how Python marks a module as absent."""

import sys

import pytest

import workbench as wb
from workbench.cli import main
from workbench.samples import sample_folder

BROKEN = sample_folder("broken") / "model.onnx"


@pytest.fixture(autouse=True)
def no_tensorrt(monkeypatch):
    for package in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, package, None)


def test_all_but_the_engine_and_the_verdict_works():
    bench = wb.load(BROKEN, target="rtx")
    table = bench.support()
    assert list(table.status).count("rewritten") == 3
    assert table.nvidia.str.contains("tensorrt-rtx, which is not installed").all()
    assert not bench.verdict().built and "not installed" in repr(bench.blockers())
    assert bench.compare().passed
    assert len(bench.profile(runs=1).table) == len(table)
    assert bench.tune("fp16", budget=0.05).error <= 0.05
    repaired = bench.repair()
    assert not repaired.built
    assert "not installed" in repr(repaired)


@pytest.mark.parametrize("job", ["build", "nvidia", "engine_plan"])
def test_what_needs_tensorrt_says_so(job):
    with pytest.raises(wb.WorkbenchError, match="not installed"):
        getattr(wb.load(sample_folder("digits") / "model.onnx", target="rtx"), job)()


def test_the_commands_say_so(capsys):
    assert main(["check", str(BROKEN), "--target", "rtx"]) == 1
    assert "not installed" in capsys.readouterr().out
    assert main(["convert", str(BROKEN), "--target", "rtx"]) == 2
