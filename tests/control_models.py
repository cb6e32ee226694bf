"""Loops, branches and scans that the tests of importers, rewrites and read-back share."""

import numpy as np

from tests.oracles import floats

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
    next = If(late) <then_branch = t () => (float[] a) { a = Mul(s, w) },
        else_branch = e () => (float[] b) { b = Neg(x) }>"""
LOOP_IN_LOOP = """more = Identity(go)
    next = Loop(three, yes, s) <body = inner (int64 j, bool on, float[] t) => (bool still, float[] u) {
        still = Identity(on)  ij = Add(i, j)  k = Cast<to = 1>(ij)  v = Mul(w, k)  u = Add(t, v) }>"""
LOOP_IN_IF = """a = Loop(three, yes, x) <body = inner (int64 j, bool on, float[] t) => (bool still, float[] u) {
    still = Identity(on)  u = Mul(t, x) }>"""
IF_IN_IF = """top = ReduceMax<keepdims = 0>(x)  low = Less(top, nine)
    a = If(low) <then_branch = tt () => (float[] p) { p = Exp(x) },
        else_branch = ee () => (float[] q) { q = Neg(x) }>"""

SLICED = (
    "more = Identity(go)  at = Unsqueeze(i, axes)  p = Slice(x, axes, at, axes)  q = ReduceSum(p)  next = Add(s, q)"
)

YES, NO = ({"c": np.array(flag)} for flag in (True, False))


def by_condition(header):
    return loop(header, UNTIL_NINE, inputs=", bool c").replace("w = Abs(x)", "w = Abs(x)  d = Identity(c)")


NATIVE = {
    "counted": (loop("three, yes", COUNTED, scan=True), {}),
    "count-is-an-input": (loop("m, yes", COUNTED, inputs=", int64 m", scan=True), {"m": np.array(5)}),
    "no-iteration": (loop("none, yes", COUNTED), {}),
    "no-condition": (loop('three, ""', "more = Identity(yes)  next = Tanh(s)"), {}),
    "while": (loop('"", yes', UNTIL_NINE), {}),
    "while-never": (by_condition('"", d'), NO),
    "count-and-condition": (by_condition("three, d"), YES),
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
