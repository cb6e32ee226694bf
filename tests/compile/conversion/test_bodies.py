"""The nodes inside If, Loop and Scan, in the support table, the stepper, comparisons and profiles."""

import math

import numpy as np
import pytest

import workbench as wb
from tests.control_models import IF_IN_IF, NATIVE, NO, SLICED, YES, X, branch, loop
from tests.graphs import parsed
from workbench.network.layers.pointwise import Unary

UNROLLED = loop("three, yes", f"{SLICED}  spare = Neg(s)".replace("next = Add(s, q)", "t = Add(s, q)  next = Sin(t)"))
INLINED = branch("t = Sin(x)  a = Neg(t)", "b = ReduceSum<keepdims = 0>(x)", condition="sure", before="sure = Not(no)")
INLINED = INLINED.replace("bool yes = {1}", "bool no = {0}")


def load(text, inputs=None):
    return wb.load(parsed(text), X | (inputs or {}), target="rtx")


def by_node(table):
    return table.set_index("node")


@pytest.mark.parametrize("case", NATIVE)
def test_every_inner_node_has_a_row_and_those_that_ran_agree_with_onnxruntime(case):
    bench = load(*NATIVE[case])
    comparison, names = bench.compare(), [step.node for step in iter(lambda: bench.step(into=True), None)]
    assert len(names) > len(bench.steps)
    assert list(comparison.table.node) == names
    assert comparison.passed and comparison.first_divergence is None
    empty = comparison.table.node[comparison.table.relative_l2.isna()]
    assert empty.empty or f"Not compared: {len(empty)} node" in repr(comparison)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        (branch("t = Sin(x)  a = Neg(t)", "b = Neg(x)"), YES),
        (loop("three, yes", "more = Identity(go)  t = Sin(s)  next = Neg(t)"), {}),
        (INLINED, YES),
        (UNROLLED.replace("t = Add(s, q)  next = Sin(t)", "u = Add(s, q)  t = Sin(u)  next = Neg(t)"), {}),
    ],
    ids=["branch", "loop", "inlined", "unrolled"],
)
def test_a_wrong_kernel_is_blamed_on_the_inner_node(text, inputs, monkeypatch):
    assert load(text, inputs).compare().first_divergence is None
    right = Unary.run
    monkeypatch.setattr(Unary, "run", lambda layer, x: right(layer, x) + 0.5 * ("SIN" in str(layer).upper()))
    assert load(text, inputs).compare().first_divergence == "t"


def test_a_branch_that_did_not_run_is_not_compared():
    comparison = load(branch("a = Neg(x)", "t = Sin(x)  b = Neg(t)"), YES).compare()
    errors = by_node(comparison.table).relative_l2
    assert errors["a"] == 0 and math.isnan(errors["t"]) and math.isnan(errors["b"])
    assert "No node that ran diverges" in repr(comparison)
    assert "Not compared: 2 nodes in bodies did not run on these inputs: 't'" in repr(comparison)


def test_a_long_loop_says_that_its_rows_cover_the_first_iterations():
    text = loop("m, yes", "more = Identity(go)  next = Sin(s)", inputs=", int64 m")
    comparison = load(text, {"m": np.array(400)}).compare()
    assert by_node(comparison.table).relative_l2["next"] < 1e-5
    assert "only the first iterations" in repr(comparison)


def test_the_support_table_keeps_the_main_graph_first():
    table = load(branch(IF_IN_IF, "b = Det(x)", before="w = Abs(x)"), YES).support(quick=True)
    assert list(table.node) == ["w", "y", "top", "low", "p", "q", "a", "b"]
    assert list(table.status[2:7]) == ["native"] * 5
    assert by_node(table).status["b"] in ("unsupported", "invalid")


def test_one_cause_in_a_body_is_one_blocker_and_hides_none_in_the_other_branch():
    bench = load(branch("t = local.Odd(x)  a = Neg(t)", "b = local.Rare(x)"), YES)
    assert [(each.op, each.nodes) for each in bench.blockers(quick=True)] == [("Odd", ("t",)), ("Rare", ("b",))]
    assert by_node(bench.support(quick=True)).status["a"] == "blocked"


def test_inlined_and_unrolled_nodes_have_one_row_each():
    table = by_node(load(INLINED, YES).support(quick=True))
    assert list(table.status[["y", "t", "a"]]) == ["rewritten", "native", "native"]
    assert "left out" in table.reason["b"]
    unrolled = load(UNROLLED)
    assert len(unrolled.blockers(quick=True)) == 1
    assert unrolled.support(quick=True).node.is_unique


def test_the_stepper_enters_a_body_only_when_asked():
    bench = load(branch(IF_IN_IF, "b = Neg(x)", before="w = Abs(x)"), YES)
    assert [bench.step().node, bench.step().node, bench.step()] == ["w", "y", None]
    assert bench.back(into=True).node == "b"
    assert [step.node for step in bench.steps] == ["w", "top", "low", "p", "q", "a", "b"]
    assert [bench.back().node, bench.back().node] == ["a", "low"]
    assert "EXP" in bench.run_to("p").lines[0].exact
    assert [bench.step().node for _ in range(4)] == ["q", "a", "b", "y"]
    assert [bench.back().node, bench.back()] == ["w", None]


@pytest.mark.parametrize(
    ("text", "inputs", "timed", "idle"),
    [(*NATIVE["loop-in-loop"], "v", None), (*NATIVE["else"], "b", "a"), (INLINED, NO, "t", "b")],
    ids=["loops", "branch", "inlined"],
)
def test_inner_nodes_are_timed(text, inputs, timed, idle):
    table = by_node(load(text, inputs).profile(runs=1).table)[["onnxruntime_ms", "interpreter_ms"]]
    assert (table.loc[timed] > 0).all()
    assert idle is None or table.loc[idle].isna().all()
