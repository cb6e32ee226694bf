import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_converts, assert_rewritten, assert_same, floats, needs_tensorrt, run_onnxruntime
from tests.parser_oracle import by_nvidias_parser

X = {"x": floats(2, 3)}
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
NESTED = f"""
    {LOCAL} Leak <slope: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
    {LOCAL} Twice <outer> (a) => (b) {{ t = local.Leak<slope: float = @outer>(a)  b = local.Leak(t) }}
    {LOCAL} Choose <slope> (a) => (b) {{
        zero = Constant<value_float = 0.0>()  total = ReduceSum<keepdims = 0>(a)  up = Greater(total, zero)
        b = If(up) <then_branch = t () => (float[] p) {{ p = local.Leak<slope: float = @slope>(a) }},
                    else_branch = e () => (float[] q) {{ q = Elu<alpha: float = @slope>(a) }}> }}
    {LOCAL} Repeat (a) => (b) {{
        n = Constant<value_int = 2>()
        b = Loop(n, "", a) <body = r (int64 i, bool go, float[] s) => (bool more, float[] next) {{
            more = Constant<value = bool {{1}}>()  t = local.Twice<outer = 0.5>(s)  next = Add(t, a) }}> }}
    {LOCAL} Odd (a) => (b) {{ b = local.Mystery(a) }}
    {LOCAL} Around (a) => (b) {{ inner = local.Odd(a)  b = Neg(inner) }}
    {LOCAL} Listed (a) => (b) {{ s = SequenceConstruct(a, a)  b = ConcatFromSequence<axis = 0>(s) }}
"""


def calling(nodes):
    return parsed(f"g (float[n, 3] x) => (float[?, 3] y) <float half = {{0.5}}> {{ {nodes} }} {NESTED}")


def body(nodes, attributes=""):
    return f"{LOCAL} F {attributes} (a) => (b) {{ {nodes} }}"


def in_branch(node):
    return f"""low = Constant<value_float = -99.0>()  total = ReduceSum<keepdims = 0>(a)  up = Greater(total, low)
        b = If(up) <then_branch = t () => (float[2,3] p) {{ p = {node} }},
                    else_branch = e () => (float[2,3] q) {{ q = Neg(a) }}>"""


def in_loop(node):
    return f"""n = Constant<value_int = 2>()
        b = Loop(n, "", a) <body = r (int64 i, bool go, float[2,3] s) => (bool more, float[2,3] next) {{
            more = Constant<value = bool {{1}}>()  next = {node} }}>"""


def on_image(node):
    nodes = f"i = Constant<value_ints = [0]>()  u = Unsqueeze(a, i)  w = Transpose<perm = [1, 2, 0]>(u)  m = {node}"
    return body(f"{nodes}  b = Squeeze(m, i)", "<k>")


def with_functions(nodes, *functions):
    header = "g (float[2,3] x) => (float[?,?] y) <float half = {0.5}>"
    model = parsed(f"{header} {{ {nodes} }} {' '.join(functions)}")
    if any(function.domain == "other" for function in model.functions):
        model.opset_import.add(domain="other", version=1)
    return model


ELU = "Elu<alpha: float = @k>"
BEND = f"{LOCAL} Bend <k: float = 0.25> (u) => (v) {{ v = {ELU}(u) }}"
LESS = f"{LOCAL} Minus (a, b) => (c) {{ c = Sub(a, b) }}"
LIMIT = f"{LOCAL} Limit (a, low, high) => (b, same) {{ b = Clip(a, low, high)  same = Identity(a) }}"
OTHER_F = body("b = Neg(a)").replace("local", "other", 1)
TWICE = "t = local.F(x)  m = Neg(t)  y = local.F(m)"
READ_WELL = {
    "a default": ("y = local.Bend(x)", BEND),
    "two values": ("t = local.Bend<k = 0.5>(x)  y = local.Bend<k = 2.0>(t)", BEND),
    "a number for an inner call": ("y = local.F(x)", body(in_branch("local.Bend<k = 0.7>(a)")), BEND),
    "an attribute in a Loop": ("y = local.F<k = 0.7>(x)", body(in_loop(f"{ELU}(s)"), "<k>")),
    "pads": ("y = local.F<k = [1, 0]>(x)", on_image("MaxPool<kernel_shape = [2], pads: ints = @k>(u)")),
    "a Loop, twice": (TWICE, body(in_loop("Add(s, a)"))),
    "an If, twice": (TWICE, body(in_branch("Sin(a)"))),
    "named as a later parameter": ("b = Neg(x)  y = local.Minus(b, half)", LESS),
    "named as its own parameter": ("a = Neg(x)  t = local.Minus(a, a)  y = Add(t, a)", LESS),
    "the first of its name": ("y = local.F(x)", body("b = Exp(a)"), OTHER_F),
}
MISREAD = {
    "no value": ("y = local.F(x)", body(f"b = {ELU}(a)", "<k>")),
    "handed on": ("y = local.F<k = 0.7>(x)", body("b = local.Bend<k: float = @k>(a)", "<k>"), BEND),
    "in an If": ("y = local.F<k = 0.7>(x)", body(in_branch(f"{ELU}(a)"), "<k>")),
    "strides": ("y = local.F<k = [2]>(x)", on_image("MaxPool<kernel_shape = [1], strides: ints = @k>(u)")),
    "count_include_pad": (
        "y = local.F<k = 1>(x)",
        on_image("AveragePool<kernel_shape = [2], pads = [1, 1], count_include_pad: int = @k>(u)"),
    ),
    "output_padding": (
        "y = local.F<k = [1]>(x)",
        on_image("ConvTranspose<strides = [2], output_padding: ints = @k>(u, w)"),
    ),
    "crossed": ("a = Neg(x)  y = local.Minus(x, a)", LESS),
    "crossed, after a call": ("a = local.Bend(x)  y = local.Minus(x, a)", LESS, BEND),
    "crossed inside": ("y = local.F(x)", body("e = Exp(a)  b = local.Minus(e, a)"), LESS),
    "named as an operator": ("y = local.Relu(x)", f"{LOCAL} Relu (a) => (b) {{ b = Exp(a) }}"),
    "the second of its name": ("y = other.F(x)", body("b = Exp(a)"), OTHER_F),
    "in an inner function": ("y = local.F(x)", body("b = local.Relu(a)"), f"{LOCAL} Relu (u) => (v) {{ v = Exp(u) }}"),
}
REFUSED = {
    "an empty input": ('y, unused = local.Limit(x, "", half)', LIMIT),
    "too few inputs": ("y, unused = local.Limit(x, half)", LIMIT),
    "an empty output": ('"", y = local.Limit(x, half, half)', LIMIT),
    "kernel_shape": ("y = local.F<k = [2]>(x)", on_image("MaxPool<kernel_shape: ints = @k>(u)")),
}


def assert_inlined(model, *, refused):
    assert {blocker.rule for blocker in wb.load(model, X, target="rtx").blockers()} == {"inline-function"}
    repaired = assert_rewritten(model, X, "inline-function", refused=refused)
    assert_same(by_nvidias_parser(repaired.stages, X), run_onnxruntime(model, X))


@needs_tensorrt
@pytest.mark.parametrize("case", READ_WELL)
def test_a_call_that_the_parser_reads_well_is_no_blocker(case):
    model = with_functions(*READ_WELL[case])
    bench = assert_converts(model, X)
    assert bench.verdict().converts
    assert_same(bench.nvidia().run(), run_onnxruntime(model, X))


@needs_tensorrt
@pytest.mark.parametrize("case", MISREAD)
def test_a_call_that_the_parser_misreads_is_inlined(case):
    model = with_functions(*MISREAD[case])
    misread = wb.load(model, X, target="rtx").nvidia().run()["y"]
    wanted = run_onnxruntime(model, X)["y"]
    assert misread.shape != wanted.shape or misread != pytest.approx(wanted, abs=1e-3)
    assert_inlined(model, refused=False)


@needs_tensorrt
@pytest.mark.parametrize("case", ["handed on", "strides", "crossed"])
def test_a_full_verdict_finds_a_misreading_that_no_table_has(case, monkeypatch):
    monkeypatch.setattr("workbench.compile.conversion.node_rewriter.refusal_of_call", lambda *_: None)
    model = with_functions(*MISREAD[case])
    bench = wb.load(model, X, target="rtx")
    assert bench.verdict(quick=True).converts
    assert [blocker.rule for blocker in bench.verdict().blockers] == ["inline-function"]
    assert_same(by_nvidias_parser(bench.repair().stages, X), run_onnxruntime(model, X))


@needs_tensorrt
@pytest.mark.parametrize("case", REFUSED)
def test_a_call_that_the_parser_refuses_is_inlined(case):
    assert_inlined(with_functions(*REFUSED[case]), refused=True)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = local.Twice<outer = 3.0>(x)",
        "y = local.Choose<slope = 0.7>(x)",
        "m = Neg(x)  y = local.Choose<slope = 0.7>(m)",
        "t = local.Repeat(x)  m = Neg(t)  y = local.Repeat(m)",
    ],
)
def test_attributes_reach_nested_calls_and_bodies(nodes):
    assert_rewritten(calling(nodes), X, "inline-function", refused=False)


def test_an_absent_attribute_leaves_the_default_of_the_inner_function():
    got = wb.load(calling("y = local.Twice(x)"), X).run()["y"]
    assert got == pytest.approx(X["x"] * (1 - (X["x"] < 0) * (1 - 0.25**2)))


def test_an_error_names_the_stack_of_functions():
    with pytest.raises(wb.WorkbenchError, match=r"Mystery.*in function 'Odd', in function 'Around'"):
        wb.load(calling("y = local.Around(x)"), X).run()


def test_a_loop_that_reads_the_result_of_another():
    assert_rewritten(calling("t = local.Repeat(x)  y = local.Repeat(t)"), X, "separate-loops")


def test_a_node_in_a_function_is_rewritten():
    assert_rewritten(calling("y = local.Listed(x)"), X, "join-sequence")
