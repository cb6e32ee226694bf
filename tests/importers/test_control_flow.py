import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_converts, floats, needs_tensorrt, nvidia_refusal
from workbench import progress
from workbench.errors import Cancelled
from workbench.network.layers import control

X = {"x": floats(3, 4)}
KNOWN = (
    "<int64 three = {3}, int64 none = {0}, bool yes = {1}, float nine = {9.0}, int64[1] axes = {0}, int64[1] one = {1}>"
)


def loop(header, body, *, inputs="", scan=False):
    return f"""g (float[n, 4] x {inputs}) => (float[] y {", float[] z" * scan}) {KNOWN} {{
        w = Abs(x)
        y {", z" * scan} = Loop({header}, x) <body = b (int64 i, bool go, float[] s) =>
            (bool more, float[] next {", float[] row" * scan}) {{ {body} }}>
    }}"""


def branch(then, otherwise, *, condition="c", before=""):
    return f"""g (float[n, 4] x, bool c) => (float[] y) {KNOWN} {{
        {before}
        y = If({condition}) <then_branch = t () => (float[] a) {{ {then} }},
                             else_branch = e () => (float[] b) {{ {otherwise} }}>
    }}"""


def scan(attributes):
    return f"""g (float[n, 4] x) => (float[] y, float[] z) <float first = {{0.5}}> {{
        y, z = Scan(first, x) <num_scan_inputs = 1 {attributes}, body = b (float[] s, float[] e) =>
            (float[] next, float[] row) {{ row = Add(s, e)  next = ReduceMean<keepdims = 0>(row) }}>
    }}"""


COUNTED = "more = Identity(go)  k = Cast<to = 1>(i)  next = Add(s, k)  row = Mul(next, w)"
UNTIL_NINE = "next = Add(s, w)  top = ReduceMax<keepdims = 0>(next)  more = Less(top, nine)  row = Neg(next)"
IF_IN_LOOP = """more = Identity(go)  late = Greater(i, none)
    next = If(late) <then_branch = t () => (float[] a) { a = Mul(s, w) }, else_branch = e () => (float[] b) { b = Neg(x) }>"""
LOOP_IN_LOOP = """more = Identity(go)
    next = Loop(three, yes, s) <body = inner (int64 j, bool on, float[] t) => (bool still, float[] u) {
        still = Identity(on)  ij = Add(i, j)  k = Cast<to = 1>(ij)  v = Mul(w, k)  u = Add(t, v) }>"""
LOOP_IN_IF = """a = Loop(three, yes, x) <body = inner (int64 j, bool on, float[] t) => (bool still, float[] u) {
    still = Identity(on)  u = Mul(t, x) }>"""
IF_IN_IF = """top = ReduceMax<keepdims = 0>(x)  low = Less(top, nine)
    a = If(low) <then_branch = tt () => (float[] p) { p = Exp(x) }, else_branch = ee () => (float[] q) { q = Neg(x) }>"""

YES, NO = ({"c": np.array(flag)} for flag in (True, False))
NATIVE = {
    "counted": (loop("three, yes", COUNTED, scan=True), {}),
    "count-is-an-input": (loop("m, yes", COUNTED, inputs=", int64 m", scan=True), {"m": np.array(5)}),
    "no-iteration": (loop("none, yes", COUNTED), {}),
    "no-condition": (loop('three, ""', "more = Identity(yes)  next = Tanh(s)"), {}),
    "while": (loop('"", yes', UNTIL_NINE), {}),
    "while-never": (loop('"", c', UNTIL_NINE, inputs=", bool c"), NO),
    "count-and-condition": (loop("three, c", UNTIL_NINE, inputs=", bool c"), YES),
    "if-in-loop": (loop("three, yes", IF_IN_LOOP), {}),
    "loop-in-loop": (loop("three, yes", LOOP_IN_LOOP), {}),
    "then": (branch("a = Neg(x)", "b = Concat<axis = 0>(x, x)"), YES),
    "else": (branch("a = Neg(x)", "b = Concat<axis = 0>(x, x)"), NO),
    "constant-branches": (branch("a = Identity(nine)", "b = Constant<value_float = 2.0>()"), NO),
    "constant-condition": (branch("a = Neg(x)", "b = Det(x)", condition="yes"), NO),
    "computed-condition": (branch("a = Neg(x)", "b = Exp(x)", condition="no", before="no = Not(yes)"), YES),
    "loop-in-if": (branch(LOOP_IN_IF, "b = Identity(x)"), YES),
    "if-in-if": (branch(IF_IN_IF, "b = Identity(x)"), YES),
    "scan": (scan(""), {}),
    "scan-backwards": (scan(", scan_input_directions = [1], scan_output_directions = [1]"), {}),
    "scan-columns": (scan(", scan_input_axes = [1], scan_output_axes = [1]"), {}),
}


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


SLICED = "more = Identity(go)  at = Unsqueeze(i, axes)  p = Slice(x, axes, at)  q = ReduceSum(p)  next = Add(s, q)"
REFUSED = {
    "ranks": (branch("a = Neg(x)", "b = Unsqueeze(x, axes)"), "[n, 4] in one branch and [1, n, 4]"),
    "growth": (loop("m, yes", "more = Identity(go)  next = Concat<axis = 0>(s, x)", inputs=", int64 m"), "[2*n, 4]"),
    "endless-scan": (loop('"", yes', UNTIL_NINE, scan=True), "no trip count"),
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
    assert nvidia_refusal(model, inputs) or case == "endless"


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
