"""Each known fault is found in its small model and not in the near miss, and its way round keeps the results."""

import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.faults.cases import CASES, FP8
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, run_onnxruntime
from workbench.bench import setup_of
from workbench.check.verdict.verdict import quick_verdict
from workbench.faults.fault import FAULTS
from workbench.faults.finding import KNOWN_FAULT
from workbench.rewrites.registry import RULES
from workbench.targets.releases import RELEASES
from workbench.targets.target import Target

BY_NAME = {fault.name: fault for fault in FAULTS}


def loaded(case, model=None):
    return wb.load(model or case.model(), target=case.target, **case.shapes)


def judged(bench):
    return quick_verdict(setup_of(bench).conversion, None)


def told(fault, bench):
    """Return the nodes that are blocked by a fault, and those that are warned of it."""
    verdict = judged(bench)
    blocked = {node for each in verdict.blockers if each.reason == fault.account for node in each.nodes}
    return blocked, {node for note in verdict.notes if fault.account in note for node in note.nodes}


def written(bench):
    (stage,) = setup_of(bench).program.stages
    return ir.to_proto(stage.model)


def test_each_fault_has_a_case_a_source_and_a_way_round():
    assert sorted(CASES) == sorted(fault.name for fault in FAULTS)
    for fault in FAULTS:
        assert fault.sources or fault.seen
        assert all(re.fullmatch(r"https://\S+", source) for source in fault.sources)
        assert fault.pattern.endswith(".")
        assert fault.rewrite or (fault.advice and not fault.is_confirmed)
        assert not fault.rewrite or RULES.named(fault.rewrite)


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_found_at_its_node(name):
    fault = BY_NAME[name]
    blocked, warned = told(fault, loaded(CASES[name]))
    assert "at" in (blocked if fault.is_confirmed else warned)
    assert not (warned if fault.is_confirmed else blocked)


@pytest.mark.parametrize("name", CASES)
def test_a_near_miss_is_not_told(name):
    bench = loaded(CASES[name], CASES[name].model(missed=True))
    assert all(step.converted for step in bench.convert())
    assert told(BY_NAME[name], bench) == (set(), set())


@pytest.mark.parametrize("name", [fault.name for fault in FAULTS if fault.rewrite])
def test_the_way_round_removes_the_fault_and_keeps_the_results(name):
    fault = BY_NAME[name]
    case = CASES[name]
    bench = loaded(case)
    if not fault.is_confirmed:
        bench.apply(fault.rewrite, "at")
    assert fault.rewrite in {change.rule for change in setup_of(bench).program.changes}
    repaired = written(bench)
    inputs = dict(bench.inputs)
    assert_same(run_onnxruntime(repaired, inputs), run_onnxruntime(case.reference(), inputs), tolerance=case.tolerance)
    again = loaded(case, repaired)
    assert judged(again).converts
    assert told(fault, again) == (set(), set())


@pytest.mark.parametrize(
    ("target", "is_told"),
    [("tensorrt:10.7", False), ("tensorrt:10.8", True), ("tensorrt:11", True), ("rtx", False), ("jetpack:6.2", False)],
)
def test_a_fault_concerns_only_its_releases(target, is_told):
    assert judged(loaded(replace(CASES["two-cumulative-sums"], target=target))).converts != is_told


def test_a_row_of_the_releases_stands_for_those_up_to_the_next():
    newest = RELEASES[-1]
    later = (newest.version[0], newest.version[1] + 1)
    fault = replace(FAULTS[0], first=later, last=later, gpus=())
    assert [release for release in RELEASES if fault.concerns(Target.of(release))] == [newest]


def test_a_fault_of_one_gpu_blocks_only_a_target_that_names_it():
    fault = replace(BY_NAME["cubic-resize"], is_confirmed=True)
    targets = [Target.parse(f"tensorrt:10.9{gpu}") for gpu in (":sm120", "", ":sm86")]
    assert [(fault.concerns(x), fault.blocks(x)) for x in targets] == [(True, True), (True, False), (False, False)]


def test_a_blocker_whose_rewrite_is_undone_stays_blocked():
    bench = loaded(CASES["two-cumulative-sums"])
    bench.undo("sum-a-padded-copy")
    (blocker,) = judged(bench).blockers
    assert (blocker.status, blocker.rule) == ("unsupported", "sum-a-padded-copy")


def test_every_kind_of_sum_of_one_tensor_gets_an_input_of_its_own():
    kinds = ["CumSum(x, rows)", "CumSum(x, columns)", "CumSum<reverse = 1>(x, last)", "CumSum<exclusive = 1>(x, last)"]
    outputs = ", ".join(f"float[n, 5] y{number}" for number in range(4))
    nodes = " ".join(f"y{number} = {kind}" for number, kind in enumerate(kinds))
    axes = {"rows": np.int64(0), "columns": np.int64(1), "last": np.int64(-1)}
    model = parsed(f"g (float[n, 5] x) => ({outputs}) {{ {nodes} }}", constants=axes)
    bench = wb.load(model, target="tensorrt:10.11", shapes="n=3", max_shapes="n=9")
    assert len({step.inputs[0].value.type.shape for step in sums_of(bench)}) == 4
    inputs = {"x": floats(7, 5)}
    assert_same(run_onnxruntime(written(bench), inputs), run_onnxruntime(model, inputs))


def sums_of(bench):
    return [step for step in setup_of(bench).program.stages[0].steps if step.op == "CumSum"]


def test_a_fault_is_found_in_the_node_that_another_rule_makes():
    """At opset 20 the GridSample is first respelled, and its copy has no readers yet."""
    case = CASES["deformable-attention"]
    bench = loaded(replace(case, opset=20, text=case.text.replace("GridSample", 'GridSample<mode = "linear">')))
    assert "GridSample" not in {node.op_type for node in written(bench).graph.node}


def test_a_fault_in_a_body_is_told_at_its_own_node():
    branch = 'a () => (float[1, 1, 8, 8] at) { at = Resize<mode = "cubic">(x, , , sizes) }'
    other = "b () => (float[1, 1, 8, 8] near) { near = Resize(x, , , sizes) }"
    choice = f"y = If<then_branch = {branch}, else_branch = {other}>(c)"
    text = f"g (float[1, 1, 4, 4] x, bool c) => (float[1, 1, 8, 8] y) {{ {choice} }}"
    bench = wb.load(parsed(text, constants={"sizes": ints(1, 1, 8, 8)}), target="tensorrt:10.9")
    assert [note.nodes for note in judged(bench).notes if note.code == KNOWN_FAULT] == [("at",)]


def test_the_top_of_the_range_counts():
    case = CASES["average-pool-of-a-huge-batch"]
    free = replace(case, text=case.text.replace("65536", "n"), miss=("n", "n"))
    found = [
        told(BY_NAME["average-pool-of-a-huge-batch"], loaded(replace(free, shapes={"max_shapes": f"n={n}"})))
        for n in (8, 70000)
    ]
    assert found == [(set(), set()), (set(), {"at"})]


def test_the_table_of_releases_sees_a_fault_of_some_releases():
    table = loaded(CASES["attention-scaled-twice"]).compatibility()
    assert list(table.target[table.blockers > 0]) == [f"tensorrt:10.{minor}" for minor in range(3, 8)]


@pytest.mark.parametrize(("name", "zero"), [("int8-conv-of-patches", np.int8(0)), ("fp8-conv-of-an-image", FP8(0))])
def test_weights_that_the_model_itself_quantizes_keep_their_rounding(name, zero):
    text = """g (float[1, 3, 16, 16] x) => (float[1, 4, 1, 1] at) { q = QuantizeLinear(x, step, zero)
    a = DequantizeLinear(q, step, zero)  codes = QuantizeLinear(w, fine, zero)  v = DequantizeLinear(codes, fine, zero)
    at = Conv<strides = [16, 16]>(a, v) }"""
    steps = {"step": np.float32(0.05), "fine": np.float32(0.004)}
    model = parsed(text, opset=19, constants={"w": floats(4, 3, 16, 16), "zero": np.array(zero), **steps})
    bench = loaded(CASES[name], model)
    bench.apply("conv-with-float-weights")
    repaired = written(bench)
    assert [node.op_type for node in repaired.graph.node].count("DequantizeLinear") == 1
    assert_same(run_onnxruntime(repaired, dict(bench.inputs)), run_onnxruntime(model, dict(bench.inputs)))


def test_a_fault_in_a_function_of_the_model_is_rewritten():
    case = CASES["attention-scaled-twice"]
    header, body = case.text.split("{", 1)
    function = f'<domain: "local", opset_import: ["": 17]> f (x, w, root) => (y) {{ {body}'
    model = parsed(f"g {header} {{ y = local.f(x, w, root) }} {function}", opset=17, constants=case.constants)
    bench = loaded(case, model)
    assert [blocker.rule for blocker in judged(bench).blockers] == ["scale-queries-only"]
    assert_same(run_onnxruntime(written(bench), dict(bench.inputs)), run_onnxruntime(model, dict(bench.inputs)))


def test_functions_of_the_model_are_not_taken_for_plugins():
    text = """g (float[2, 4] x) => (float[2, 8] y) { a = local.f(x)  b = local.f(a)  at = Concat<axis = 1>(a, b)
    y = local.f(at) }  <domain: "local", opset_import: ["": 18]> f (x) => (y) { y = Sin(x) }"""
    bench = wb.load(parsed(text), target="tensorrt:10.16")
    assert told(BY_NAME["results-of-plugins-that-are-joined"], bench) == (set(), set())


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (17, "b = Gemm(x, w, bias)  at = Clip(b, zero, high)"),
        (10, "h = MatMul(x, w)  b = Add(bias, h)  at = Clip<min = 0.0, max = 1.0>(b)"),
    ],
)
def test_a_bounded_relu_is_rewritten_in_its_other_spellings(opset, nodes):
    text = f"(float[4, 8] x) => (float[4, 6] at) {{ {nodes} }}"
    case = replace(CASES["bounded-relu-after-a-product"], text=text, miss=("", ""), opset=opset)
    bench = loaded(case)
    bench.apply("clip-in-two-steps")
    repaired = written(bench)
    assert "Clip" not in {node.op_type for node in repaired.graph.node}
    assert_same(run_onnxruntime(repaired, dict(bench.inputs)), run_onnxruntime(case.model(), dict(bench.inputs)))
