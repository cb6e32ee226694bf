"""NVIDIA's parser builds each of these models, so its network is read back to show that it needed the rewrite."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, needs_tensorrt, one_node, run_onnxruntime, run_stages
from tests.parser_oracle import by_nvidias_parser
from tests.recurrent_models import recurrent

X = floats(2, 3, 4, 6)
CENTRED = X - X.mean((1, 3), keepdims=True)

CASES = {
    "triangle": ("state-triangle", "Trilu", {}, np.triu(X)),
    "depth": (
        "reorder-depth",
        "SpaceToDepth",
        {"blocksize": 2, "mode": "CRD", "opset": 28},
        X.reshape(2, 3, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 12, 2, 3),
    ),
    "epsilon": (
        "write-out-normalization",
        "MeanVarianceNormalization",
        {"axes": [1, 3], "epsilon": 0.5, "opset": 29},
        CENTRED / (CENTRED.std((1, 3), keepdims=True) + 0.5),
    ),
    "p1": ("write-out-norm", "GlobalLpPool", {"p": 1}, np.abs(X).sum((2, 3), keepdims=True)),
    "p5": ("write-out-norm", "GlobalLpPool", {"p": 5}, (np.abs(X) ** 5).sum((2, 3), keepdims=True) ** 0.2),
}


@needs_tensorrt
@pytest.mark.parametrize("case", CASES)
def test_the_parser_is_right_only_after_the_rewrite(case):
    rule, op, attributes, wanted = CASES[case]
    bench = wb.load(one_node(op, {"x": X}, dynamic={"x": {0: "n"}}, **attributes), {"x": X}, target="rtx")
    assert not np.allclose(bench.nvidia().run()["y0"], wanted, atol=1e-3)
    repaired = bench.repair()
    assert rule in {change.rule for change in repaired.changes}
    assert_same(bench.run(), {"y0": wanted})
    assert_same(wb.load(repaired.stages[0], {"x": X}, target="rtx").nvidia().run(), {"y0": wanted})


def assert_parser_is_right(model, inputs, rule, *others, target="rtx", tolerance=1e-5):
    """The repair has `rule`, or no change for None, and the parser's layers then give what onnxruntime does."""
    bench = wb.load(model, inputs, target=target)
    repaired = bench.repair()
    rules = {change.rule for change in repaired.changes}
    assert rule in rules if rule else not rules, rules
    for feeds in (inputs, *others):
        wanted = run_onnxruntime(model, feeds)
        assert_same(bench.run(feeds), wanted, tolerance=tolerance)
        assert_same(run_stages(repaired.stages, feeds), wanted, tolerance=tolerance)
        if HAS_TENSORRT:
            assert_same(by_nvidias_parser(repaired.stages, feeds, target), wanted, tolerance=tolerance)
    return repaired


@pytest.mark.parametrize(("opset", "axis"), [(11, None), (11, -2), (13, None), (13, 1)])
def test_log_softmax_stays_finite(opset, axis):
    given = {} if axis is None else {"axis": axis}
    model = one_node("LogSoftmax", {"x": X}, opset=opset, dynamic={"x": {0: "n"}}, **given)
    assert_parser_is_right(model, {"x": X * 100}, "write-out-log-softmax")


@pytest.mark.parametrize(
    ("x", "target", "rule"),
    [
        (np.zeros((1, 70000), np.float16), "rtx", "write-out-log-sum-exp"),
        (floats(2, 5) * 200, "jetpack:6.2", "write-out-log-sum-exp"),
        (floats(2, 5), "tensorrt:11", "write-out-log-sum-exp"),
        (floats(2, 5) * 200, "rtx", None),
    ],
)
@pytest.mark.parametrize("given", [{}, {"axes": [-1], "keepdims": 0}])
def test_log_sum_exp_does_not_overflow(x, target, rule, given):
    model = one_node("ReduceLogSumExp", {"x": x}, opset=13, **given)
    assert_parser_is_right(model, {"x": x}, rule, target=target, tolerance=1e-3)


@pytest.mark.parametrize(("dtype", "target"), [("f4", "rtx"), ("f2", "rtx"), ("f4", "tensorrt:8.6")])
def test_fmod_is_exact_to_the_last_bit(dtype, target):
    bits = np.random.default_rng(0).integers(0, 256, (2, 20000 * np.dtype(dtype).itemsize), np.uint8)
    special = np.array([0, 1, -0.1, 3, np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).tiny], dtype)
    pairs = np.reshape(np.meshgrid(special, special), (2, -1))
    inputs = dict(zip("ab", np.hstack([bits.view(dtype), pairs]), strict=True))
    assert_parser_is_right(one_node("Mod", inputs, fmod=1), inputs, "fmod-by-long-division", target=target, tolerance=0)


@pytest.mark.parametrize(("divisor", "rule"), [(0.1, "fmod-by-long-division"), (1, None), (-8, None)])
def test_fmod_stays_one_node_only_for_a_power_of_two(divisor, rule):
    inputs = {"a": np.float32([1, -0.3, 7.5, 1e20, -3e38])}
    assert_parser_is_right(one_node("Mod", inputs, {"b": np.float32(divisor)}, fmod=1), inputs, rule, tolerance=0)


EVERYTHING = {"given": "blhcp", "direction": "bidirectional", "dynamic": True}
MISREAD_FORMS = {
    "RNN": ("RNN", {"activations": ["Softplus"]}),
    "RNN by direction": ("RNN", {"activations": ["Tanh", "Softplus"], "clip": 0.7} | EVERYTHING),
    "GRU": ("GRU", {"activations": ["HardSigmoid", "Softplus"], "given": "bl", "direction": "reverse"}),
    "GRU reset last": ("GRU", {"activations": ["Sigmoid", "Softplus"], "given": "bh", "linear_before_reset": 1}),
    "LSTM": ("LSTM", {"clip": 0.4} | EVERYTHING),
    "LSTM coupled": ("LSTM", {"clip": 0.4, "given": "bc", "input_forget": 1}),
}


@pytest.mark.parametrize("case", MISREAD_FORMS)
def test_a_cell_that_the_parser_gets_wrong_is_written_out(case):
    op, form = MISREAD_FORMS[case]
    assert_parser_is_right(*recurrent(op, **form), "write-out-cell", tolerance=1e-4)


@pytest.mark.parametrize(("target", "rule"), [("rtx", None), ("jetpack:6.2", "write-out-cell")])
def test_a_release_takes_an_activations_parameter_from_its_own_place(target, rule):
    model, inputs = recurrent("GRU", activations=["Sigmoid", "Elu"], activation_alpha=[0.3])
    assert_parser_is_right(model, inputs, rule, target=target)


@pytest.mark.parametrize("target", ["rtx", "jetpack:6.2"])
def test_computed_pads_crop_before_they_wrap(target):
    inputs = {"x": floats(6), "pads": ints(-2, 3)}
    model = one_node("Pad", inputs, mode="wrap", opset=19)
    bench = wb.load(model, inputs, target=target)
    wanted = {"y0": np.pad(inputs["x"][2:], (0, 3), "wrap")}
    assert_same(bench.run(), wanted)
    if HAS_TENSORRT:
        assert_same(by_nvidias_parser(bench.repair().stages, inputs, target), wanted)


@pytest.mark.parametrize(("scales", "rule"), [([1, 1, 1.5, 0.6], "state-resize-rounding"), ([1, 1, 1.5, 0.5], None)])
def test_an_old_resize_rounds_up_where_it_shrinks(scales, rule):
    model = one_node("Resize", {"x": X}, {"scales": np.float32(scales)}, opset=10)
    assert_parser_is_right(model, {"x": X}, rule)


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "ceil"])
@pytest.mark.parametrize(
    "by", [{"scales": np.float32([1, 1, 1.7, 0.6])}, {"scales": np.float32([]), "sizes": ints(2, 3, 7, 4)}]
)
def test_the_half_pixel_of_tensorflow_picks_the_same_pixels(rounding, by):
    given = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
    model = one_node("Resize", {"x": X}, {"roi": np.float32([])} | by, opset=11, **given)
    rule = "resize-by-gathering" if rounding == "ceil" else "state-resize-rounding"
    is_native = rounding == "round_prefer_floor" and "sizes" not in by
    assert_parser_is_right(model, {"x": X}, None if is_native else rule)


def computed_resize(call, opset, size="h", new=(7.5, 8.7)):
    text = f"""g (float[1,2,{size},6] x) => (float[1,2,a,b] y) {{
        shape = Shape(x) image = Gather(shape, last) old = Cast<to=1>(image) ratio = Div(new, old)
        scales = Concat<axis=0>(ones, ratio) y = {call} }}"""
    constants = {"last": ints(2, 3), "new": np.float32(new), "ones": np.float32([1, 1])}
    return parsed(text, constants=constants, opset=opset)


@pytest.mark.parametrize(
    ("call", "opset", "size", "rule"),
    [
        ('Resize<mode="linear">(x, , scales)', 13, "h", "resize-by-gathering"),
        ('Resize<mode="linear">(x, , scales)', 13, "4", "store-resize-scales"),
        ('Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , scales)', 13, "h", None),
        ("Resize(x, scales)", 10, "h", "resize-by-gathering"),
        ('Upsample<mode="linear">(x, scales)', 9, "h", "resize-by-gathering"),
    ],
)
def test_computed_scales_decide_where_a_resize_samples(call, opset, size, rule):
    others = [{"x": floats(1, 2, 5 if opset == 9 else 11, 6)}] if size == "h" else []
    assert_parser_is_right(computed_resize(call, opset, size), {"x": floats(1, 2, 4, 6)}, rule, *others)


def test_the_layer_is_offered_for_computed_scales():
    bench = wb.load(computed_resize("Resize(x, , scales)", 13), {"x": floats(1, 2, 4, 6)}, target="rtx")
    bench.apply("resize-to-computed-sizes")
    assert bench.convert()[-1].change.rule == "resize-to-computed-sizes"
    assert bench.run()["y"].shape == (1, 2, 7, 8)


@pytest.mark.parametrize("equation", ["ij,jk->ik", "ij,jk", "ii,ik->k", "...j,jk->k...", "ij,jk,kl->", "ij->ji"])
@pytest.mark.parametrize("target", ["rtx", "jetpack:6.2"])
def test_integer_einsum_is_exact(equation, target):
    operands = {f"x{n}": ints(30001, 7, -5, 20011).reshape(2, 2) + n for n in range(equation.count(",") + 1)}
    model = one_node("Einsum", operands, equation=equation)
    assert_parser_is_right(model, operands, "integer-einsum-as-sum", target=target, tolerance=0)


BIG = ints(30001, 7, -5, 20011).reshape(2, 2)
INTEGERS = {
    "Gemm": ("Gemm", {"a": BIG, "b": BIG}, {"c": ints(1, 2)}, {"alpha": 3.0, "transB": 1}, 3 * BIG @ BIG.T + [1, 2]),
    "square": ("Pow", {"a": BIG}, {"b": np.float32(2)}, {}, BIG**2),
    "powers": ("Pow", {"a": ints(30001, 3, 10), "b": np.float32([2, 20, 0.5])}, {}, {}, ints(30001**2, 3**20, 3)),
    "norm": (
        "ReduceL2",
        {"a": ints(2**24 + 1, 0, 0, 0, 3, 5).reshape(3, 2)},
        {"axes": ints(1)},
        {},
        [[2**24 + 1], [0], [5]],
    ),
}


@pytest.mark.parametrize("case", INTEGERS)
def test_large_integers_are_not_rounded(case):
    op, inputs, constants, attributes, wanted = INTEGERS[case]
    bench = wb.load(one_node(op, inputs, constants, **attributes), inputs, target="rtx")
    np.testing.assert_array_equal(bench.run()["y0"], wanted)
    if HAS_TENSORRT:
        np.testing.assert_array_equal(by_nvidias_parser(bench.repair().stages, inputs)["y0"], wanted)


def test_an_infinite_pixel_stays_out_of_neighbours_that_give_it_no_weight():
    inputs = {"x": np.float32([[[[1, 2, np.inf, 4, 5]]]])}
    given = {"mode": "linear", "coordinate_transformation_mode": "align_corners", "antialias": 1}
    model = one_node("Resize", inputs, {"sizes": ints(1, 1, 1, 9)}, order=["x", "", "", "sizes"], **given)
    assert wb.load(model, inputs).run()["y0"].ravel().tolist() == [1, 1.5, 2, np.inf, np.inf, np.inf, 4, 4.5, 5]


def test_fp8_that_does_not_saturate_overflows_to_nan():
    text = """g (float[2] x) => (float[2] y) { codes = QuantizeLinear<saturate=0>(x, scale, zero)
        y = DequantizeLinear(codes, scale, zero) }"""
    model = parsed(text, constants={"scale": np.float32(1), "zero": np.zeros((), ml_dtypes.float8_e4m3fn)}, opset=19)
    inputs = {"x": np.float32([3, 1000])}
    bench = wb.load(model, inputs, target="rtx")
    np.testing.assert_array_equal(bench.run()["y"], [3, np.nan])
    if HAS_TENSORRT:
        np.testing.assert_array_equal(by_nvidias_parser(bench.repair().stages, inputs)["y"], [3, np.nan])
