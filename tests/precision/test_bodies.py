"""Plans inside If, Loop and Scan, and at the ports of a cache."""

import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.compile.conversion.test_bodies import INLINED, UNROLLED
from tests.control_models import NATIVE, X
from tests.graphs import parsed
from tests.oracles import HAS_TENSORRT, floats, needs_tensorrt, nvidia_refusal, run_onnxruntime
from tests.precision.models import distance, exported, run_strictly
from tests.stateful_models import merged
from workbench.cli import main

CASES = NATIVE | {"inlined": (INLINED, {"c": np.array(True)}), "unrolled": (UNROLLED, {})}
BRANCHES = """g (float[n, 64] x, bool c) => (float[n, 64] y) {
    y = If(c) <then_branch = t () => (float[n, 64] a) { p = MatMul(x, w)  r = Relu(p)  a = MatMul(r, v) },
               else_branch = e () => (float[n, 64] b) { q = Neg(x)  b = MatMul(q, w) }> }"""
GROWING = """g (float[2, 64] x) => (float[2, 64] y) <int64 three = {3}, bool yes = {1}, float ten = {10.0}> {
    y = Loop(three, yes, x) <body = b (int64 i, bool go, float[2, 64] s) => (bool more, float[2, 64] next) {
        more = Identity(go)  p = MatMul(s, w)  next = Mul(p, ten) }> }"""
DECODER = """g (float[1, 1, 64] x, float[1, t, 64] past) => (float[1, 1, u] y, float[1, u, 64] present) {
    k = MatMul(x, w)  present = Concat<axis = 1>(past, k)
    keys = Transpose<perm = [0, 2, 1]>(present)  y = MatMul(x, keys) }"""
MERGED = """g (float[1, 1, 64] x, float[1, t, 64] past, bool c) => (float[1, u, 64] present) {
    present = If(c) <then_branch = t () => (float[1, u, 64] a) { k = MatMul(x, w)  a = Concat<axis = 1>(past, k) },
                     else_branch = e () => (float[1, 1, 64] b) { b = MatMul(x, v) }> }"""
STEP = {"x": floats(1, 1, 64), "past": floats(1, 5, 64, seed=3)}


def weighted(text):
    weights = {"w": floats(64, 64, seed=1) / 8, "v": floats(64, 64, seed=2) / 8}
    return parsed(text, constants={name: x for name, x in weights.items() if f", {name})" in text})


def taking(condition):
    return {"x": floats(8, 64), "c": np.array(condition)}


def by_level(text):
    """The branch goes by a number, so that no made-up sample takes the other."""
    return text.replace("bool c)", "float c)").replace("y = If(c)", "on = Cast<to = 9>(c)  y = If(on)")


def at_level(level):
    return {"x": floats(8, 64), "c": np.array(level, np.float32)}


@pytest.mark.parametrize("case", CASES)
def test_the_search_the_comparison_and_the_exported_model_agree(case, tmp_path):
    model, inputs = parsed(CASES[case][0]), X | CASES[case][1]
    bench = wb.load(model, inputs, target="rtx")
    lab, wanted = bench.precision_lab(), run_onnxruntime(model, inputs)
    error = distance(bench.run(precision="fp16"), wanted)
    assert error < 0.01
    assert lab.evaluate("fp16").error == pytest.approx(error, abs=1e-6)
    assert lab.compare("fp16").error == pytest.approx(error, abs=1e-6)
    lab.export("fp16", tmp_path / "low.onnx")
    low = onnx.load(tmp_path / "low.onnx")
    assert distance(run_onnxruntime(low, inputs), wanted) < 0.01
    if HAS_TENSORRT and case in ("if-in-loop", "loop-in-loop", "if-in-if", "scan-backwards", "while"):
        assert nvidia_refusal(low, inputs) is None
    assert ("often fails to build" in " ".join(lab.notes("fp16"))) == (case == "loop-in-if")


def test_both_branches_are_lowered_with_one_copy_of_each_weight():
    tuned = wb.load(weighted(BRANCHES), taking(True)).tune("fp16", validation=[taking(True), taking(False)])
    assert [x.data_type for x in tuned.model.graph.initializer] == [onnx.TensorProto.FLOAT16] * 2
    assert tuned.plan == wb.Plan("fp16") and not tuned.reasons


def test_the_other_side_of_a_switch_is_scored_and_lowered():
    tuned = wb.load(weighted(BRANCHES), taking(True)).tune("fp16")
    assert tuned.plan == wb.Plan("fp16") and "where 'c' is false" in repr(tuned.details())


def test_a_branch_that_no_sample_takes_stays_in_fp32_wherever_the_plan_goes():
    model = weighted(by_level(BRANCHES).replace("q = Neg(x)", "q = Mul(x, x)"))
    tuned = wb.load(model, at_level(1)).tune("fp16")
    assert tuned.met and tuned.plan == wb.Plan("fp16", nodes={"q": "fp32", "b": "fp32"})
    assert set(tuned.kept.node) == {"q", "b"}
    assert [note.nodes for note in tuned.notes if note.code == "kept-unscored"] == [("q", "b")]
    large = at_level(0) | {"x": floats(8, 64) * 1000}
    wanted = run_onnxruntime(model, large)
    assert distance(run_strictly(tuned.model, large), wanted) < 1e-5
    assert distance(wb.load(model, large).run(precision=tuned.plan), wanted) < 1e-5


def test_a_plan_that_names_an_idle_node_lowers_it_with_a_warning():
    lab = wb.load(weighted(by_level(BRANCHES)), at_level(1)).precision_lab()
    plan = wb.Plan("fp16", nodes={"b": "fp16"})
    assert [lab.precisions(plan)[node] for node in "pqb"] == ["fp16", "fp32", "fp16"]
    assert [note.nodes for note in lab.notes(plan) if note.severity == "warning"] == [("b",)]


def test_the_body_of_a_loop_that_never_runs_stays_in_fp32():
    text = GROWING.replace("float[2, 64] x)", "float[2, 64] x, int64 three)").replace("int64 three = {3}, ", "")
    for trips, precision in ((0, "fp32"), (2, "fp16")):
        lab = wb.load(weighted(text), {"x": floats(2, 64), "three": np.array(trips)}).precision_lab()
        assert lab.precisions("fp16")["p"] == precision


def test_a_merged_decoder_in_one_engine_is_scored_and_lowered_on_both_steps():
    model, first = merged(ranks_differ=False)
    tuned = wb.load(model, first, target="rtx").tune("fp16")
    assert len(tuned.stages) == 1 and "If" in {node.op_type for node in tuned.model.graph.node}
    assert tuned.met and tuned.plan == wb.Plan("fp16")
    assert "other step" in next(note for note in tuned.notes if note.code == "scored-at-edges")


def test_an_overflow_in_a_body_is_found_and_kept():
    text = BRANCHES.replace("r = Relu(p)", "s = Mul(p, p)  r = Sqrt(s)")
    bench = wb.load(weighted(text), taking(True) | {"x": floats(8, 64) * 1000})
    comparison = bench.compare(precision="fp16")
    assert comparison.first_overflow == "s"
    assert comparison.table.set_index("node").own_error["a"] < 0.01
    tuned = bench.tune("fp16")
    assert tuned.met and set(tuned.reasons) == {"s", "r"}


@pytest.mark.parametrize("text", [INLINED, UNROLLED], ids=["inlined", "unrolled"])
def test_a_plan_names_the_users_inner_nodes_after_a_rewrite(text):
    bench = wb.load(parsed(text), X | ({"c": np.array(True)} if text is INLINED else {}))
    lab, plan = bench.precision_lab(), wb.Plan(nodes={"t": "fp16"})
    assert [node for node, precision in lab.precisions(plan).items() if precision == "fp16"] == ["t"]
    own = lab.compare(plan).table.set_index("node").own_error
    assert 1e-5 < own["t"] < 1e-3
    assert lab.sensitivity("fp16").errors["t"] == pytest.approx(lab.evaluate(plan).error)


def test_int8_leaves_a_branch_that_calibration_never_took(tmp_path):
    lab = wb.load(weighted(BRANCHES), taking(True), target="rtx").precision_lab()
    assert [lab.precisions("int8")[node] for node in "pab"] == ["int8", "int8", "fp32"]
    assert "Calibration never ran 'b'" in " ".join(lab.notes("int8"))
    low = exported(lab, "int8", tmp_path)
    assert distance(run_onnxruntime(low, taking(True)), run_onnxruntime(weighted(BRANCHES), taking(True))) < 0.05
    assert not HAS_TENSORRT or nvidia_refusal(low, taking(True)) is None


def test_a_loop_is_calibrated_on_every_iteration():
    lab = wb.load(weighted(GROWING), {"x": floats(2, 64)}).precision_lab(method="minmax")
    assert lab.precisions("int8")["p"] == "int8"
    assert lab.evaluate("int8").error < 0.9  # Scales from the first iteration alone would clip 99% of the last.
    assert lab.histograms("next", "fp16").table["values"].sum() == 3 * 2 * 64


def casts_of(graph, names):
    inner = (cast for node in graph.node for each in node.attribute for cast in casts_of(each.g, names))
    return [*inner, *(n.name for n in graph.node if n.op_type == "Cast" and names & {*n.input, *n.output})]


@pytest.mark.parametrize(("text", "inputs"), [(DECODER, STEP), (MERGED, STEP | {"c": np.array(True)})])
def test_a_low_cache_is_never_cast(text, inputs):
    bench = wb.load(weighted(text), inputs, target="rtx")
    assert casts_of(bench.tune("fp16").model.graph, {"past", "present"})
    tuned = bench.tune("fp16", low_cache=True)
    graph, wanted = tuned.model.graph, run_onnxruntime(weighted(text), inputs)
    onnx.checker.check_model(tuned.model, full_check=True)
    assert casts_of(graph, {"past", "present", "a"}) == []
    halves = {x.name for x in (*graph.input, *graph.output) if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    assert halves == {"past", "present"}
    assert distance(run_onnxruntime(tuned.model, inputs), wanted) < 0.01
    for past in (inputs["past"], inputs["past"].astype(np.float16)):
        for got in (bench.run(inputs | {"past": past}, precision=tuned.plan), wb.load(tuned.model, inputs).run()):
            assert got["present"].dtype == np.float16
            # The tuning judges the new token's part of the cache at its own scale.
            assert tuned.error / 2 < distance(got, wanted) < tuned.error * 1.01
    assert not HAS_TENSORRT or nvidia_refusal(tuned.model, inputs) is None


def test_a_low_cache_rounds_beside_fp32_nodes_and_their_casts_are_told():
    bench = wb.load(weighted(DECODER), STEP)
    lab, plan = bench.precision_lab(), wb.Plan(cache="fp16", nodes={"present": "fp32"})
    error = distance(bench.run(precision=plan), bench.run())
    assert error > 1e-5
    assert lab.evaluate(plan).error == pytest.approx(error, rel=0.5)
    assert lab.compare(plan).errors["present"] > 1e-5
    assert "cast at every step for 'present'" in " ".join(lab.notes(plan))


def test_a_low_cache_needs_state():
    with pytest.raises(wb.WorkbenchError, match="no engine of the model has FP32 state"):
        wb.load(weighted(BRANCHES), taking(True)).tune("fp16", low_cache=True)


@needs_tensorrt
def test_a_low_cache_is_tuned_by_the_command_and_ships(tmp_path):
    onnx.save(weighted(DECODER), path := tmp_path / "model.onnx")
    assert main(["tune", str(path), "--low-cache", "--save-plan", str(tmp_path / "plan.json")]) == 0
    plan = wb.Plan.load(tmp_path / "plan.json")
    assert plan == wb.Plan("fp16", cache="fp16")
    wb.load(path, STEP).ship(folder := tmp_path / "shipped", precision=plan)
    assert json.loads((folder / "manifest.json").read_text())["plan"]["cache"] == "fp16"
    assert (folder / "sample" / "input-2.bin").read_bytes() == STEP["past"].astype(np.float16).tobytes()
