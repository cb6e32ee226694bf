"""A verdict holds for the whole range, and says what was checked."""

import json
import shlex

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, needs_tensorrt, run_onnxruntime, run_stages
from workbench.cli import main

UNET = """g (float[1, 2, h, w] x) => (float[1, 4, h, w] y) {
    d = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, k)  u = Resize(d, , twice)  y = Concat<axis = 1>(u, x) }"""
UNET_WEIGHTS = {"k": floats(2, 2, 3, 3), "twice": np.float32([1, 1, 2, 2])}
RELU = "g (float[batch, 4] x) => (float[batch, 4] y) { y = Relu(x) }"
BATCHES = {"min_shapes": "batch=1", "max_shapes": "batch=6"}


def unet(most):
    model = parsed(UNET, constants=UNET_WEIGHTS)
    return wb.load(model, {"x": floats(1, 2, 16, 16)}, min_shapes="h=10,w=16", max_shapes=f"h={most},w=16")


def test_an_end_that_cannot_run_is_a_blocker_with_the_range_that_would():
    bench = unet(31)
    (blocker,) = bench.blockers()
    assert (blocker.nodes, blocker.status) == (("y",), "unsupported")
    assert "[1, 2, 31, 16]" in blocker.reason and "'h' is a multiple of 2 from 10 to 30" in blocker.fix
    assert list(bench.support().status) == ["native", "native", "unsupported"]
    assert bench.compare().passed
    with pytest.raises(wb.Unsupported, match="max of the range"):
        bench.repair()


@needs_tensorrt
def test_the_parsers_engine_has_a_plan_though_an_end_of_its_range_cannot_run():
    assert unet(31).engine_plan(parser=True).steps_of("y")


def test_a_gap_is_a_note():
    bench = unet(32)
    note = "Not every shape in the range runs: 'h' must be a multiple of 2 from 10 to 32, because of 'y' (Concat)."
    assert bench.blockers() == [] and note in repr(bench.blockers())
    assert note in bench.verdict().notes and note in bench.repair().notes


@needs_tensorrt
def test_an_engine_for_a_bad_range_comes_with_an_error(tmp_path, capsys):
    onnx.save(parsed(UNET, constants=UNET_WEIGHTS), path := tmp_path / "unet.onnx")
    assert main(["convert", str(path), "--shapes", "h=16,w=16", "--max-shapes", "h=31"]) == 1
    assert "The profile does not fit node 'y'" in capsys.readouterr().out


@pytest.mark.parametrize(("most", "blocked"), [(16, False), (17, True)])
def test_positions_past_their_table_are_a_blocker(most, blocked):
    text = """g (float[n, 4] x) => (float[n, 4] y) { size = Shape(x)  count = Gather(size, zero)
        at = Range(zero, count, one)  rows = Gather(table, at)  y = Add(x, rows) }"""
    model = parsed(text, constants={"zero": np.int64(0), "one": np.int64(1), "table": floats(16, 4)})
    blockers = wb.load(model, {"x": floats(3, 4)}, max_shapes={"n": most}).blockers()
    assert [blocker.nodes for blocker in blockers] == [("rows",)] * blocked


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("at = Reshape(x, sizes)  y = Softmax(at)", (1, 2, 12)),
        ("at = Reshape(x, sizes)  y = MatMul(at, w)", (1, -1)),
        ("at = Expand(row, sizes)  y = Concat<axis = 1>(at, x)", (1, 1, 3, 4)),
        ("at = ConstantOfShape(sizes)  y = Concat<axis = 1>(x, at)", (1, 1, 3, 4)),
        ("at = Resize(x, , , sizes)  y = Concat<axis = 3>(at, x)", (1, 2, 3, 8)),
    ],
)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_frozen_batch_is_freed(body, sizes, is_fixed):
    constants = {"sizes": ints(*sizes), "w": floats(24, 5), "row": floats(4)}
    text = f"g (float[{1 if is_fixed else 'batch'}, 2, 3, 4] x) => (float[] y) {{ {body} }}"
    model = parsed(text, constants={name: x for name, x in constants.items() if f" {name}" in body.replace("(", " ")})
    bench = wb.load(model, {"x": floats(1, 2, 3, 4)}, **({"dynamic_batch": 6} if is_fixed else BATCHES))
    assert "at" in {node for blocker in bench.blockers() for node in blocker.nodes}
    repaired, batch = bench.repair(), floats(5, 2, 3, 4)
    one_by_one = np.concatenate([run_onnxruntime(model, {"x": row[None]})["y"] for row in batch])
    assert_same(run_stages(repaired.stages, {"x": batch}), {"y": one_by_one})
    assert repaired.error < 1e-5 and not repaired.notes


def test_a_recurrent_state_made_for_one_sample_is_freed():
    text = "g (float[1, batch, 4] x) => (float[] y) { y = LSTM<hidden_size = 3>(x, w, r, b, , h, h) }"
    constants = {"w": floats(1, 12, 4), "r": floats(1, 12, 3), "b": floats(1, 24), "h": floats(1, 1, 3)}
    bench = wb.load(parsed(text, constants=constants), {"x": floats(1, 1, 4)}, **BATCHES)
    assert [blocker.rule for blocker in bench.blockers()] == ["free-frozen-size"]
    assert bench.repair().error < 1e-5 and not bench.repair().notes


def test_a_batch_is_freed_though_no_shape_that_was_given_is_the_exported_one():
    model = parsed(
        "g (float[batch, 3, 4] x) => (float[] y) { y = Reshape(x, sizes) }", constants={"sizes": ints(2, 12)}
    )
    repaired = wb.load(model, opt_shapes="batch=3", **BATCHES).repair()
    assert repaired.error == 0 and not repaired.notes


@pytest.mark.parametrize("body", ["y = Softmax<axis = 0>(x)", "mean = ReduceMean(x)  y = Sub(x, mean)"])
def test_a_batch_that_mixes_its_samples_is_not_made_dynamic(body):
    model = parsed(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}")
    with pytest.raises(wb.Unsupported, match=r"differs from the original .* at 'batch' = 3"):
        wb.load(model, dynamic_batch=3).repair()


@pytest.mark.parametrize(("text", "most"), [(RELU, 4), (RELU.replace("batch", "2"), 1)])
def test_a_dynamic_batch_that_makes_no_sense_is_refused(text, most):
    with pytest.raises(wb.WorkbenchError, match=r"no fixed batch|at least 2"):
        wb.load(parsed(text), dynamic_batch=most)


def test_an_unsaid_size_follows_those_that_the_graph_ties_it_to():
    text = """g (float[past] p, float[new] x, float[total] mask) => (float[total] y) {
        all = Concat<axis = 0>(p, x)  y = Mul(all, mask) }"""
    sample = {"p": floats(4), "x": floats(2), "mask": floats(6)}
    verdict = wb.load(parsed(text), sample, min_shapes="past=1,new=1", max_shapes="past=32,new=8").verdict()
    assert verdict.converts and "'total' from 2 to 40" in verdict.scope
    assert any("must agree" in note for note in verdict.notes)


def test_axes_that_only_share_a_name_are_named_apart():
    model = parsed("g (float[n, 2] x, float[n, 2] past) => (float[total, 2] y) { y = Concat<axis = 0>(past, x) }")
    bench = wb.load(model, {"x": floats(1, 2), "past": floats(8, 2)})
    assert [blocker.status for blocker in bench.blockers()] == ["rewritten"]
    (stage,) = bench.repair().stages
    assert [x.type.tensor_type.shape.dim[0].dim_param for x in stage.graph.input] == ["n", "n_of_past"]


@pytest.mark.parametrize(
    ("inputs", "body", "constants"),
    [
        ("float[a, b] x", "y = Add(x, k)", {"k": floats(3, 7)}),
        ("float[n] x", 'y = Pad<mode = "reflect">(x, pads)', {"pads": ints(20, 20)}),
        ("float[b, h, p, d] past, float[b, 4, s, 24] x", "y = Concat<axis = 2>(past, x)", {}),
        ("float[1, 1, h, w] x", "f = Flatten(x)  y = MatMul(f, k)", {"k": floats(49, 2)}),
    ],
)
def test_generated_inputs_run(inputs, body, constants):
    model = parsed(f"g ({inputs}) => (float[] y) {{ {body} }}", constants=constants)
    bench = wb.load(model)
    assert_same(bench.run(), run_onnxruntime(model, bench.inputs))
    assert not bench.blockers(quick=True)


@needs_tensorrt
def test_check_says_for_which_shapes_and_offers_a_range_that_works(tmp_path, capsys):
    onnx.save(parsed(RELU), path := str(tmp_path / "relu.onnx"))
    assert main(["check", path, "--quick"]) == 0
    text = capsys.readouterr().out
    assert "the sample's shape only" in text and "the whole model was not built" in text
    flags = shlex.split(text.partition("for example: ")[2].splitlines()[0])
    assert main(["check", path, "--json", *flags]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["built"], answer["scope"]) == (True, "It was judged for 'batch' from 1 to 8.")


@needs_tensorrt
def test_a_failure_that_only_the_whole_build_shows_is_traced_to_its_node():
    text = """g (float[b, s, 8] x, float[b, p, 8] past, float[b, e, 8] memory, bool[1] cached)
        => (float[b, t, 8] y, float[m, n, 8] cross) {
        new = Relu(x)
        branch, cross = If(cached) <
            then_branch = later () => (k1, c1) {
                k1 = Concat<axis = 1>(past, new)  c1 = Constant<value = float[0, 1, 8] {}>() },
            else_branch = first () => (k2, c2) { k2 = MatMul(new, w)  c2 = MatMul(memory, w) }>
        y = Neg(branch) }"""
    sample = {"x": floats(1, 1, 8), "past": floats(1, 4, 8), "memory": floats(1, 6, 8), "cached": np.array([True])}
    ends = {"min_shapes": "p=1,e=2", "max_shapes": "b=2,s=4,p=16,e=12"}
    bench = wb.load(parsed(text, constants={"w": floats(8, 8)}), sample, **ends)
    assert not bench.blockers(quick=True)
    assert [blocker.nodes for blocker in bench.blockers()] == [("branch",)]
    assert not bench.verdict().built


@needs_tensorrt
def test_what_nvidia_builds_is_not_called_unsupported():
    text = "g (float[2, 2, 4] x) => (float[] y) { y = RNN<hidden_size = 3, layout = 1>(x, w, r) }"
    bench = wb.load(parsed(text, constants={"w": floats(1, 3, 4), "r": floats(1, 3, 3)}))
    bench.undo("sequence-axis-first")
    assert [blocker.status for blocker in bench.blockers()] == list(bench.support().status) == ["unverified"]
    assert bench.verdict().built and not bench.verdict().converts


@needs_tensorrt
@pytest.mark.parametrize("loaded_one_converts", [True, False])
def test_the_verdict_is_of_the_loaded_model_though_another_is_exported_over_its_file(tmp_path, loaded_one_converts):
    models = [parsed(RELU), parsed(RELU.replace("Relu", "local.Unknown"))][:: 1 if loaded_one_converts else -1]
    onnx.save(models[0], path := tmp_path / "m.onnx")
    bench = wb.load(path)
    onnx.save(models[1], path)
    verdict = bench.verdict()
    assert verdict.built == verdict.converts == loaded_one_converts
    assert (list(bench.support().nvidia) == ["ok"]) == loaded_one_converts


def test_uneven_sizes_are_described_by_the_multiples_among_them():
    model = parsed("""g (float[1, 1, h, 1] x) => (float[] y) <float[4] up = {1, 1, 8, 1}> {
        fine = MaxPool<kernel_shape = [1, 1], strides = [4, 1]>(x)
        coarse = MaxPool<kernel_shape = [1, 1], strides = [32, 1]>(x)
        back = Resize(coarse, , up)  y = Concat<axis = 1>(fine, back) }""")
    bench = wb.load(model, {"x": floats(1, 1, 64, 1)}, min_shapes="h=64", max_shapes="h=256")
    (note,) = [note for note in bench.verdict(quick=True).notes if note.code == "gaps-in-range"]
    assert "a multiple of 32 from 64 to 256, or one of 18 other sizes such as 93" in note
