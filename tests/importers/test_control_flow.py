import numpy as np
import pytest

import workbench as wb
from tests.control_models import COUNTED, IF_IN_LOOP, NATIVE, SLICED, UNTIL_NINE, YES, X, branch, loop
from tests.graphs import parsed
from tests.oracles import assert_converts, needs_tensorrt, nvidia_refusal
from workbench.network.layers import control
from workbench.support import progress
from workbench.support.errors import Cancelled


@pytest.mark.parametrize("case", NATIVE)
def test_converts_as_onnxruntime_runs(case):
    text, inputs = NATIVE[case]
    assert_converts(parsed(text), X | inputs)


def test_an_empty_scan_has_the_shape_of_its_rows():
    bench = wb.load(parsed(loop("m, yes", COUNTED, inputs=", int64 m", scan=True)), X | {"m": np.array(0)})
    assert bench.run()["z"].shape == (0, 3, 4)


def test_inner_nodes_are_logged_and_sizes_keep_their_names():
    step = wb.load(parsed(loop("three, yes", IF_IN_LOOP)), X).convert()[-1]
    assert [inner.node for inner in step.walk()] == ["y", "more", "late", "next", "a", "b"]
    assert "float32[n, 4]" in str(step.outputs[0])


RAGGED = """more = Identity(go)  late = Greater(i, none)
    part = If(late) <then_branch = t () => (float[] a) { a = Neg(s) },
        else_branch = e () => (float[] b) { b = Concat<axis = 0>(s, s) }>
    total = ReduceSum(part)  next = Add(s, total)"""
REFUSED = {
    "ranks": (branch("a = Neg(x)", "b = Unsqueeze(x, axes)"), "[n, 4] in one branch and [1, n, 4]"),
    "growth": (loop("m, yes", "more = Identity(go)  next = Concat<axis = 0>(s, x)", inputs=", int64 m"), "[2*n, 4]"),
    "shapes-in-a-loop": (loop("m, yes", RAGGED, inputs=", int64 m"), "[n, 4] and [2*n, 4]"),
    "endless": (loop('"", yes', "more = Identity(go)  next = Neg(s)"), "neither a trip count"),
    "moving-slice": (loop("m, yes", SLICED, inputs=", int64 m"), "changes with each iteration"),
}


@needs_tensorrt
@pytest.mark.parametrize("case", REFUSED)
def test_refuses_what_tensorrt_cannot_build(case):
    text, reason = REFUSED[case]
    model, given = parsed(text), X | YES | {"m": np.array(2)}
    inputs = {value.name: given[value.name] for value in model.graph.input}
    step = wb.load(model, inputs).convert()[-1]
    assert step.status == "unsupported"
    assert reason in step.diagnostic.cause
    assert step.diagnostic.hint
    assert case == "endless" or nvidia_refusal(model, inputs)  # That one builds, and never ends.


def test_an_inner_failure_names_the_body():
    model = parsed(loop("m, yes", "more = Identity(go)  next = local.Mystery(s)", inputs=", int64 m"))
    with pytest.raises(wb.WorkbenchError, match=r"node 'next' .* in body of 'y'"):
        wb.load(model, X | {"m": np.array(2)}).run()


def test_a_long_loop_stops_at_the_limit_or_when_cancelled(monkeypatch):
    bench = wb.load(parsed(loop('"", yes', UNTIL_NINE)), {"x": np.zeros((1, 4), np.float32)})

    def cancel(activity, *_):
        if "loop" in activity:
            raise Cancelled("Stopped.")

    with progress.listening(cancel), pytest.raises(Cancelled):
        bench.run()
    monkeypatch.setattr(control, "MAX_ITERATIONS", 100)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)node 'y'.*more than 100 iterations"):
        bench.run()
