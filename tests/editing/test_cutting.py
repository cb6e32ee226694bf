import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_same, floats, run_onnxruntime
from workbench.bench import setup_of
from workbench.editing import cutting
from workbench.support.errors import BadInput, CheckFailed

WEIGHT = floats(4, 4)
X = floats(2, 4, seed=1)
RESIDUAL = """g (float[batch,4] x) => (float[batch,4] y, float[batch,4] side) {
    a = MatMul(x, w)  b = Relu(a)  negative = Neg(w)  c = MatMul(b, negative)  y = Add(c, a)  side = Abs(x) }"""
BRANCHED = """g (float[batch,4] x, bool c) => (float[batch,4] y) { a = Relu(x)
    y = If(c) <then_branch = t () => (float[batch,4] p) { p = Neg(a) },
               else_branch = e () => (float[batch,4] q) { q = Exp(a) }> }"""
UNKNOWN = (
    "g (float[batch,4] x) => (float[batch] y) { a = Relu(x)  b = local.Mine(a)  y = ReduceSum<keepdims=0>(b, one) }"
)


def residual(**options):
    return wb.load(parsed(RESIDUAL, constants={"w": WEIGHT}), inputs={"x": X}, **options)


def codes(bench):
    return [note.code for note in bench.notes]


def largest(bench):
    return [{name: ends[2] for name, ends in each.items()} for each in setup_of(bench).loaded.build_options().profiles]


def test_a_saved_part_gives_the_inner_tensor_in_onnxruntime(tmp_path):
    model, sample = residual().cut(outputs="b").save(tmp_path / "front.onnx")
    onnx.checker.check_model(model, full_check=True)
    other = floats(5, 4, seed=2)
    assert_same(run_onnxruntime(onnx.load(model), {"x": other}), {"b": np.maximum(other @ WEIGHT, 0)})
    assert_same(dict(np.load(sample)), {"x": X})


def test_a_new_input_gets_the_tensor_as_its_sample_and_keeps_the_target_and_the_range():
    whole = residual(max_shapes="batch=8", target="jetpack:6.2")
    part = whole.cut(inputs="a")
    assert_same(part.inputs, {"a": X @ WEIGHT})
    assert_same(part.run(), {"y": whole.run()["y"]})
    assert largest(part) == [{"a": (8, 4)}]
    assert setup_of(part).loaded.target == setup_of(whole).loaded.target
    assert {"edit-checked", "cut-drops-outputs"} <= set(codes(part))
    assert list(whole.run()) == ["y", "side"]


def test_each_profile_becomes_one_of_the_sizes_that_the_tensor_has():
    model = parsed("g (float[n,4] x) => (float[m,4] y) { twice = Concat<axis=0>(x, x)  y = Relu(twice) }")
    profiles = [{"min_shapes": "n=1", "max_shapes": "n=3"}, {"min_shapes": "n=4", "max_shapes": "n=10"}]
    part = wb.load(model, inputs={"x": X}, profiles=profiles).cut(inputs="twice")
    assert largest(part) == [{"twice": (6, 4)}, {"twice": (20, 4)}]


def test_an_input_that_is_still_needed_stays_with_a_note():
    part = residual().cut(inputs="b")
    assert list(part.inputs) == ["b", "x"]
    assert "cut-keeps-inputs" in codes(part)


def test_ending_before_a_node_gives_all_that_the_rest_needs():
    whole = residual()
    front = whole.cut(before="c").run()
    assert list(front) == ["b", "a", "side"]
    back = whole.cut(inputs=["b", "a"], samples={"b": front["b"], "a": front["a"]})
    assert_same(back.run(), {"y": whole.run()["y"]})


def test_what_a_body_reads_from_outside_counts_as_its_input():
    whole = wb.load(parsed(BRANCHED), inputs={"x": X, "c": np.array(True)})
    assert list(whole.cut(before="y").run()) == ["a"]
    assert_same(whole.cut(inputs="a").run(), {"y": -np.maximum(X, 0)})
    with pytest.raises(BadInput, match="inside the If 'y'"):
        whole.cut(outputs="p")


def test_a_model_is_cut_on_both_sides_of_an_unknown_operator():
    whole = wb.load(parsed(UNKNOWN, constants={"one": np.array([1])}), inputs={"x": X})
    assert_same(whole.cut(before="b").run(), {"a": np.maximum(X, 0)})
    with pytest.raises(BadInput, match="Nothing here computes 'b'"):
        whole.cut(inputs="b")
    back = whole.cut(inputs="b", samples={"b": X})
    assert_same(back.run(), {"y": X.sum(1)})
    assert {"edit-unchecked", "cut-sizes-fixed"} <= set(codes(back))


def test_a_part_that_differs_from_the_whole_is_refused(monkeypatch):
    declare = cutting._declare

    def spoil(part, *others):
        declare(part, *others)
        part.graph[-1].op_type = "Sub"

    monkeypatch.setattr(cutting, "_declare", spoil)
    with pytest.raises(CheckFailed, match="differs from the whole model"):
        residual().cut(inputs="a")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "No tensor is named"),
        ({"outputs": "sied"}, "nearest names are 'side'"),
        ({"outputs": "negative"}, "is constant"),
        ({"outputs": [3]}, "named by text"),
        ({"outputs": "x"}, "both an input and an output"),
        ({"inputs": "c", "outputs": "b"}, "No output needs 'c'"),
        ({"inputs": "y"}, "No output is computed"),
        ({"before": "x"}, "no node"),
        ({"before": ["a", "side"]}, "Nothing is computed before"),
        ({"inputs": "a", "samples": {"b": X}}, "The samples have 'b'"),
        ({"inputs": "a", "samples": {"a": X[:, :3]}}, r"\[2, 3\]"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(options, cause):
    with pytest.raises(BadInput, match=cause):
        residual().cut(**options)


def test_saving_replaces_no_file_that_was_loaded(tmp_path):
    onnx.save(parsed(RESIDUAL, constants={"w": WEIGHT}), tmp_path / "whole.onnx")
    np.savez(tmp_path / "part.inputs.npz", x=X)
    part = wb.load(tmp_path / "whole.onnx", inputs=tmp_path / "part.inputs.npz").cut(inputs="a")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("whole.onnx", "part.onnx"):
        with pytest.raises(BadInput):
            part.save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
