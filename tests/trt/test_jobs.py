"""The typed functions that send jobs, held to the jobs' own source, which this process must not import."""

import ast
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import workbench.trt
from tests.graphs import parsed
from tests.oracles import needs_tensorrt
from workbench.model import load_model
from workbench.targets.target import Target
from workbench.trt import probing
from workbench.trt.engine import BuildOptions, Engine, Refusal, profile_warnings
from workbench.trt.jobs.messages import tells_of_shortage, warning_note
from workbench.trt.parser import build_with_parser, consistent
from workbench.trt.probing import Ones, ProbeModel, probe_refusals

FOLDER = Path(workbench.trt.__file__).parent


def functions_in(path):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef)]


def senders():
    for path in sorted(FOLDER.glob("*.py")):
        for function in functions_in(path):
            for node in ast.walk(function):
                if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "call":
                    yield pytest.param(function, node, id=ast.literal_eval(node.args[0]))


def typed(parameters):
    return [(parameter.arg, ast.unparse(parameter.annotation)) for parameter in parameters]


@pytest.mark.parametrize(("sender", "call"), list(senders()))
def test_a_sender_has_the_name_and_the_signature_of_its_job(sender, call):
    module, name = call.args[0].value.split(".")
    (job,) = (function for function in functions_in(FOLDER / "jobs" / f"{module}.py") if function.name == name)
    assert sender.name.lstrip("_") == name
    first, *others = typed(sender.args.args)
    assert first in [("target", "Target"), ("worker", "Worker")] and others == typed(job.args.args)
    assert ast.unparse(sender.returns) == ast.unparse(job.returns)
    passed = [ast.unparse(argument).removeprefix("dict(").removesuffix(")") for argument in call.args[1:]]
    assert passed == [parameter.arg for parameter in job.args.args]


def test_each_job_has_one_sender():
    jobs = [sender.id for sender in senders()]
    assert len(jobs) == len(set(jobs)) == 11


def test_the_senders_import_no_tensorrt():
    modules = ", ".join(f"workbench.trt.{path.stem}" for path in FOLDER.glob("[a-z]*.py"))
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert [name for name in loaded.split() if name.startswith(("tensorrt", "workbench.trt.jobs"))] == []


@needs_tensorrt
def test_a_profile_whose_end_cannot_run_is_told_by_its_code():
    text = "g (float[n] x) => (float[2, 2] y) { y = Reshape(x, shape) }"
    model = load_model(parsed(text, constants={"shape": np.int64([2, 2])})).ir
    engine = build_with_parser(model, BuildOptions(shapes={"x": ((4,), (4,), (6,))}))
    assert isinstance(engine, Engine)
    assert ("inconsistent-profile", "warning") in [(note.code, note.severity) for note in profile_warnings([engine])]
    assert isinstance(consistent(engine), Refusal)


def test_other_messages_are_told_apart():
    assert warning_note("Profile kMAX values are too large.").code == "profile-warning"
    assert warning_note("Unused Input: mask").code == "tensorrt-warning"
    assert tells_of_shortage(["Unused Input: mask", "Error Code 2: OutOfMemory"])
    assert not tells_of_shortage(["Total Weights Memory: 9 bytes"])


def adding(length):
    """A probe that parses only once its weight is filled in, and then only if that has 2,000 elements."""
    model = parsed("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    return ProbeModel(model.SerializeToString(), (Ones("w", np.dtype("float32"), (length,)),))


@pytest.mark.parametrize("dtype", [np.float16, np.int8, ml_dtypes.int4])
def test_ones_are_filled_in_with_their_type(dtype):
    probe = ProbeModel(adding(1).content, (Ones("w", np.dtype(dtype), (41, 27)),))
    (stored,) = onnx.load_from_string(probe.filled()).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), np.ones((41, 27), dtype), strict=True)


@needs_tensorrt
def test_the_worker_parses_and_builds_filled_probes():
    probes = [(adding(2000), None), (adding(2000), BuildOptions()), (adding(1999), None)]
    assert [refusal and refusal.stage for refusal in probe_refusals(Target(), probes)] == [None, None, "parse"]


class Crashing:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGSEGV,)


@needs_tensorrt
def test_a_crash_is_pinned_on_its_probe():
    sound, crash = probe_refusals(Target(), [(adding(2000), None), (Crashing(), None)])
    assert sound is None
    assert "crashed" in crash.cause and not crash.timed_out


class Hanging:
    """Holds up the process that unpickles it."""

    def __reduce__(self):
        return time.sleep, (60,)


@needs_tensorrt
def test_a_refusal_says_that_it_is_a_timeout(monkeypatch):
    monkeypatch.setattr(probing, "_BASE_SECONDS", -0.5)
    (refusal,) = probe_refusals(Target(), [(Hanging(), None)])
    assert refusal.timed_out
