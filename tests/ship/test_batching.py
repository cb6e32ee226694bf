import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats
from tests.ship.test_triton import configs_in
from workbench.bench import setup_of
from workbench.check.independence import doubt_from_graph, doubt_from_trial

CONSTANTS = {
    "w": floats(8, 8),
    "zero": np.int64(0),
    "one": np.int64(1),
    "second": np.int64([1]),
    "first": np.int64([0]),
    "back": np.int64([-1]),
    "far": np.int64([-99]),
    "halves": np.int64([-1, 4]),
    "rows": np.int64([-1, 8]),
    "high": np.float32(100),
    "eight": np.int64(8),
    "faint": np.float32(1e-4),
}


def program_of(body, inputs="float[n, 8] x", output="float[n, 8] y", shapes="n=2"):
    used = {name: x for name, x in CONSTANTS.items() if name in body}
    model = parsed(f"g ({inputs}) => ({output}) {{ {body} }}", opset=17, constants=used)
    return setup_of(wb.load(model, shapes=shapes, target="triton:24.08")).program


def doubt(body, **options):
    program = program_of(body, **options)
    return doubt_from_graph(program) or doubt_from_trial(program, 16)


@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) y = Softmax <axis = 1> (a)",
        "a = Reshape(x, halves) b = Softmax <axis = 1> (a) y = Reshape(b, rows)",
        "a = Transpose(x) b = MatMul(w, a) y = Transpose(b)",
        "a = Transpose(x) b = CumSum(a, zero) y = Transpose(b)",
        "a = Concat <axis = 0> (x, x) b = MatMul(a, w) p, q = Split <axis = 0> (b) y = Add(p, q)",
        "s = Shape(x) n = Gather(s, zero) at = Range(zero, n, one) a = Gather(x, at) y = Mul(x, a)",
    ],
)
def test_samples_that_stay_apart(body):
    assert doubt(body) is None


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("y = Softmax <axis = 0> (x)", "meet at 'y'"),
        ("y = CumSum(x, zero)", "meet at 'y'"),
        ("a = Gather(x, first) y = Sub(x, a)", "meet at 'a'"),
        ("a = Transpose(x) b = MatMul(a, x) y = MatMul(x, b)", "meet at 'b'"),
        # No sample of the usual size would show this one.
        ("a = ReduceMax <keepdims = 0> (x) b = Max(a, high) y = Div(x, b)", "meet at 'a'"),
        ("y = Slice(x, back, far, first, back)", "differs|first axis"),
        ("a = Transpose(x) y = Reshape(a, rows)", "differs"),
        ("a = Transpose(x) b = Reshape(a, rows) c = Mul(b, faint) y = Add(x, c)", "with the other samples"),
        ("s = Shape(x) n = Gather(s, zero) f = Cast <to = 1> (n) y = Div(x, f)", "differs"),
        ("s = Shape(x) n = Gather(s, zero) b = Greater(n, eight) f = Cast <to = 1> (b) y = Add(x, f)", "differs"),
        ("a = Transpose(x) b = Reshape(a, rows) c = Greater(b, high) y = Cast <to = 1> (c)", "would not show"),
    ],
)
def test_samples_that_meet(body, said):
    found = doubt(body)
    assert any(each in found for each in said.split("|")), found


@pytest.mark.parametrize(
    "other",
    [
        "a = Slice(x, first, second, first)",
        "a = Slice(x, back, far, first, back)",
        "t = Transpose(x) a = Reshape(t, rows)",
        "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) at = Mul(r, zero) a = Gather(x, at)",
        "s = Shape <end = 1> (x) n = Concat <axis = 0> (s, s) all = Expand(faint, n) a = MatMul(all, x)",
    ],
)
def test_samples_that_meet_only_for_rare_data(other):
    assert "Samples may meet at" in doubt(f"{other} is_high = Greater(a, high) y = Where(is_high, high, x)")


def test_a_row_that_is_handed_to_another_sample():
    body = """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) at = Neg(r) a = Gather(x, at)
        b = Greater(a, high) y = Cast <to = 1> (b) z = Neg(x)"""
    assert doubt(body, output="float[n, 8] y, float[n, 8] z") == "A row of 'y' comes from another sample."


@pytest.mark.parametrize(
    ("body", "at", "is_safe"),
    [
        ("y = Gather(x, at)", "n", False),
        ("y = GatherElements(x, at)", "n, 8", False),
        ("y = GatherND(x, at)", "n, 1", False),
        ("a = Neg(x) y = ScatterElements(x, at, a)", "n, 8", False),
        ("a = Neg(x) y = ScatterND(x, at, a)", "n, 1", False),
        ("a = Reshape(x, back) y = Gather(a, at)", "n, 8", False),
        ("y = GatherElements <axis = 1> (x, at)", "n, 8", True),
        ("y = GatherND <batch_dims = 1> (x, at)", "n, 8, 1", True),
        ("a = Gather(w, at) y = Add(x, a)", "n", True),
    ],
)
def test_a_request_may_not_point_at_anothers_row(body, at, is_safe):
    """The graph must tell, since the indices that are tried may each point at their own."""
    program = program_of(body, inputs=f"float[n, 8] x, int64[{at}] at")
    assert doubt_from_graph(program) == (None if is_safe else "Samples may meet at 'y'.")


def test_every_port_needs_the_one_batch_first():
    assert "first axis" in doubt("y = Transpose(x)", output="float[8, n] y")
    assert "first axis" in doubt("y = Reshape(x, halves)", output="float[m, 4] y")
    assert "'k' has no first axis" in doubt("y = Mul(x, k)", inputs="float[n, 8] x, float[1] k")
    towers = {"body": "y = Relu(x) z = Relu(k)", "output": "float[?, 8] y, float[?, 8] z", "shapes": None}
    assert "not one size" in doubt(inputs="float[n, 8] x, float[m, 8] k", **towers)
    assert "axis 0 of 'k'" in doubt(inputs="float[?, 8] x, float[?, 8] k", **towers)
    assert doubt("y = Add(x, k)", inputs="float[n, 8] x, float[n, 8] k") is None


@pytest.mark.parametrize(
    ("profiles", "largest"),
    [
        ([("n=2,t=1", "n=8,t=4")], 0),
        ([("n=1,t=1", "n=4,t=4"), ("n=5,t=1", "n=8,t=4")], 8),
        ([("n=1,t=1", "n=3,t=4"), ("n=5,t=1", "n=8,t=4")], 0),
        ([("n=1,t=1", "n=8,t=4"), ("n=1,t=5", "n=2,t=9")], 0),
    ],
)
def test_the_range_must_take_every_batch_that_may_form(tmp_path, profiles, largest):
    model = parsed("g (float[n, t] x) => (float[n, t] y) { y = Tanh(x) }", opset=17)
    ends = [{"min_shapes": low, "opt_shapes": low, "max_shapes": high} for low, high in profiles]
    shipment = wb.load(model, profiles=ends, target="triton:24.08").ship(tmp_path)
    config = configs_in(tmp_path)["g"]
    assert config.max_batch_size == largest and config.HasField("dynamic_batching") == bool(largest)
    assert config.input[0].dims == config.output[0].dims == ([-1] if largest else [-1, -1])
    assert ("triton-batches" if largest else "triton-unbatched") in {note.code for note in shipment.notes}
