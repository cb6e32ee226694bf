import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_converts, assert_rewritten, floats

X = {"x": floats(2, 3)}
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
NESTED = f"""
    {LOCAL} Leak <slope: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
    {LOCAL} Twice <outer> (a) => (b) {{ t = local.Leak<slope: float = @outer>(a)  b = local.Leak(t) }}
    {LOCAL} Limit (a, low, high) => (b, same) {{ b = Clip(a, low, high)  same = Identity(a) }}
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


@pytest.mark.parametrize(
    "nodes",
    [
        "y = local.Leak(x)",
        "t = local.Leak<slope = 0.5>(x)  y = local.Leak<slope = 2.0>(t)",
        "y = local.Twice<outer = 3.0>(x)",
        'y, unused = local.Limit(x, "", half)',
        "y, unused = local.Limit(x, half)",
        "y = local.Choose<slope = 0.7>(x)",
        "m = Neg(x)  y = local.Choose<slope = 0.7>(m)",
        "t = local.Repeat(x)  m = Neg(t)  y = local.Repeat(m)",
    ],
)
def test_calls_are_inlined(nodes):
    assert_converts(calling(nodes), X)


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
