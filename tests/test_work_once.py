"""A job converts, builds and runs nothing twice, and shows its progress."""

import io
import sys
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from workbench.precision.emulation import emulator
from workbench.samples import sample_folder
from workbench.support import progress
from workbench.support.recent_runs import remembering_runs, run_once
from workbench.trt.client import Worker


def transformer():
    folder = sample_folder("transformer")
    return wb.load(folder / "model.onnx", folder / "inputs.npz", target="jetpack:6.2")


def test_a_shipment_lowers_and_builds_its_plan_once(tmp_path, monkeypatch):
    counts = Counter()
    call, compile_program = Worker.call, emulator.compile_program

    def counting_call(worker, job, *arguments, **options):
        counts[job] += 1
        return call(worker, job, *arguments, **options)

    def counting_compile(*arguments):
        counts["lowered"] += 1
        return compile_program(*arguments)

    monkeypatch.setattr(Worker, "call", counting_call)
    monkeypatch.setattr(emulator, "compile_program", counting_compile)
    folder = sample_folder("digits")
    wb.load(folder / "model.onnx", folder / "inputs.npz", target="jetpack:6.2").ship(tmp_path / "out", precision="fp16")
    assert counts["parse.parse_and_build"] == counts["lowered"] == 1


def test_a_kept_run_is_only_for_the_same_subject_inputs_and_job():
    made = []

    def run(subject, x):
        return run_once(subject, {"x": x}, lambda: made.append(subject) or {"y": x + 1})["y"]

    with remembering_runs():
        run("a", np.zeros(2))[0] = 9
        assert run("a", np.zeros(2)).tolist() == [1, 1]
        assert made == ["a"]
        run("b", np.zeros(2))
        run("a", np.zeros((1, 2)))
        with remembering_runs(wanted=False):
            run("a", np.zeros(2))
    run("a", np.zeros(2))
    assert made == ["a", "b", "a", "a", "a"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "job",
    [
        lambda bench, folder: bench.verdict(),
        lambda bench, folder: bench.compatibility(),
        lambda bench, folder: bench.compare(),
        lambda bench, folder: bench.repair(),
        lambda bench, folder: bench.tune("fp16"),
        lambda bench, folder: bench.ship(folder / "out"),
    ],
)
def test_a_long_job_shows_its_progress_in_a_terminal(job, tmp_path, monkeypatch):
    bench = transformer()
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    job(bench, tmp_path)
    assert "[00:0" in sys.stderr.getvalue()


def test_a_script_that_has_imported_a_kernel_keeps_its_output_clean(monkeypatch, capsys):
    pytest.importorskip("ipykernel")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    transformer().compare()
    assert capsys.readouterr().out == ""
