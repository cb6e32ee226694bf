"""Types that TensorRT lacks, and the operators on bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_rewritten, floats, ints, one_node


def whole(dtype, *shape, seed=0):
    """Over the whole range of the type, so that sums overflow."""
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "u4"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_narrow_integers_wrap_round(op, dtype):
    inputs = {"x": whole(dtype, 3, 7), "y": whole(dtype, 7, seed=1)}
    wanted = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[op](inputs["x"], inputs["y"])
    assert_rewritten(one_node(op, inputs), inputs, "widen-types", wanted={"y0": wanted})


def test_doubles_are_narrowed_and_the_change_says_so():
    inputs = {"x": floats(2, 9).astype(float)}
    repaired = assert_rewritten(one_node("Sigmoid", inputs), inputs, "widen-types", refused=False)
    assert "float32" in repaired.changes[0].caveat


def test_doubles_are_not_narrowed_unasked_where_that_can_give_infinity():
    inputs = {"x": np.array([0.5, -0.25])}
    model = one_node("Atanh", inputs)
    assert wb.load(model, inputs).convert()[0].status == "unsupported"
    wanted = {"y0": np.arctanh(inputs["x"])}
    assert_rewritten(model, inputs, "narrow-doubles-near-pole", apply=True, refused=False, wanted=wanted)


@pytest.mark.parametrize("narrow", ["UINT8", "INT16", "UINT16", "UINT32"])
def test_a_cast_inside_the_graph_still_drops_the_high_bits(narrow):
    to = getattr(onnx.TensorProto, narrow)
    model = parsed(f"g (int64[n] x) => (float[n] y) {{ low = Cast<to={to}>(x) y = Cast<to=1>(low) }}")
    inputs = {"x": ints(-1, 300, 70_000, -40_000, 2**33 + 5)}
    assert_rewritten(model, inputs, "cast-in-wider-type", others=[{"x": ints(255, 256)}])


def test_mixed_integers_meet_in_int64():
    model = parsed("g (int32[3] a, int64[3] b) => (int64[3] y) { y = Add(b, a) }")
    inputs = {"a": np.int32([1, -2, 3]), "b": ints(2**40, 5, 6)}
    bench = wb.load(model, inputs)
    assert [change.rule for change in bench.repair().changes] == ["match-integer-types"]
    np.testing.assert_array_equal(bench.run()["y"], inputs["a"] + inputs["b"])


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_a_reduction_of_bools(op):
    inputs = {"x": floats(6, 2, 3) > 0}
    assert_rewritten(one_node(op, inputs, {"axes": ints(1)}, opset=20), inputs, "bools-as-integers")


def test_a_layer_that_lacks_bfloat16():
    x, kernel = (floats(*shape).astype(ml_dtypes.bfloat16) for shape in [(1, 2, 3, 3), (2, 4, 1, 1)])
    bench = wb.load(one_node("ConvTranspose", {"x": x}, {"w": kernel}, opset=22), {"x": x}, target="rtx")
    assert bench.convert()[0].change.rule == "compute-in-float32"
    wanted = np.einsum("nchw,cd->ndhw", x.astype("f4"), kernel[..., 0, 0].astype("f4"))
    np.testing.assert_allclose(bench.run()["y0"].astype("f4"), wanted, atol=0.03)


@pytest.mark.parametrize("shapes", [((2, 3, 4), (4, 5)), ((4,), (2, 4, 3)), ((3, 4), (4,))])
def test_a_product_of_integers_is_exact(shapes):
    inputs = {name: whole("i2", *shape).astype("i8") * 1001 for name, shape in zip("ab", shapes, strict=True)}
    assert_rewritten(one_node("MatMul", inputs), inputs, "integer-matmul-as-sum")


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8"])
@pytest.mark.parametrize("op", ["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
@pytest.mark.parametrize("constant", [False, True])
def test_two_operands_bit_by_bit(op, dtype, constant):
    x, y = {"x": whole(dtype, 2, 9)}, {"y": whole(dtype, 9, seed=1)}
    inputs, constants = (x, y) if constant else (x | y, None)
    assert_rewritten(one_node(op, inputs, constants), inputs, "bitwise-as-arithmetic")


@pytest.mark.parametrize("dtype", ["u1", "i4", "u4"])
def test_bitwise_not(dtype):
    inputs = {"x": whole(dtype, 11)}
    assert_rewritten(one_node("BitwiseNot", inputs), inputs, "bitwise-not-as-subtraction")


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", ["u1", "u4"])
def test_shifts(direction, dtype):
    inputs = {"x": whole(dtype, 3, 8), "by": np.arange(8, dtype=dtype)}
    assert_rewritten(one_node("BitShift", inputs, direction=direction), inputs, "shift-as-arithmetic")


@pytest.mark.parametrize(("x", "to", "dtype"), [(floats(40) * 1e10, 6, "i4"), (floats(40).view("i4"), 1, "f4")])
def test_reading_bits_as_another_type(x, to, dtype):
    bench = wb.load(one_node("BitCast", {"x": x}, to=to, opset=26), {"x": x})
    assert bench.convert()[0].change.rule == "bit-cast-as-arithmetic"
    np.testing.assert_array_equal(bench.run()["y0"], x.view(dtype))


@pytest.mark.parametrize("node", ["Cast<to=11>(x)", "Identity(x)", "Max(x)"])
def test_a_double_is_widened_behind_a_node_that_needs_no_layer(node):
    model = parsed(f"g (double x) => (double y) {{ same = {node} root = Sqrt(same) y = Add(root, same) }}")
    assert_rewritten(model, {"x": np.array(4.0)}, "widen-types", refused=False)
