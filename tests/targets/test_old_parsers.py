"""Forms that real engines refused or got wrong: their variants, their harmless neighbours, and repairs with them."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, ints, one_node, run_onnxruntime
from tests.targets.rows import ROW_BY_ROW, ROWS, SWAPPED, THREE_RESULTS, TURNS, X

FLAG = {"flag": np.array(False)}


def endless_loop(count):
    text = f"""g (float[n,8] x) => (float[n,8] y) {{ y = Loop({count}, yes, x) <
        body = b (int64 i, bool go, float[n,8] s) => (bool more, float[n,8] t) {{
            k = Cast<to = 1>(i)  more = Less(k, three)  t = Add(s, k) }}> }}"""
    constants = {"yes": np.array(True), "three": np.float32(3), "most": np.int64(2**63 - 1), "five": np.int64(5)}
    return parsed(text, constants=constants, opset=17)


def rules(model, inputs, target):
    return [blocker.rule for blocker in wb.load(model, inputs, target=target).blockers()]


def repaired(model, inputs, target, wanted=None):
    """Return the one stage of a repair that has no blocker left, and gives what onnxruntime does for the original."""
    (stage,) = wb.load(model, inputs, target=target).repair().stages
    assert not rules(stage, inputs, target)
    got = run_onnxruntime(stage, inputs)
    for name, y in (wanted or run_onnxruntime(model, inputs)).items():
        np.testing.assert_allclose(got[name], y, 1e-5, 1e-6)
    return stage


@pytest.mark.parametrize("count", ['""', "most"])
def test_the_iteration_number_of_an_endless_loop_is_counted_in_a_state(count):
    model = endless_loop(count)
    assert rules(model, X, "rtx") == ["iteration-number-as-state"]
    assert wb.load(repaired(model, X, "rtx"), X).verdict().built


@pytest.mark.parametrize(
    ("text", "release", "wanted"),
    [
        (SWAPPED.replace("q = Neg(x)  p = Abs(x)", "p = Abs(x)  q = Neg(x)"), "8.6", ["list-branch-results"]),
        (SWAPPED.replace("q = Neg(x)  p = Abs(x)", "p = Abs(x)  q = Neg(x)").replace("Neg(r)", "Neg(x)"), "8.6", []),
        (THREE_RESULTS, "8.5", []),
        (THREE_RESULTS.replace("p = Abs(x)", "[f_1] e = Exp(x)  [f] p = Abs(e)"), "8.5", ["list-branch-results"]),
    ],
    ids=["a result is read", "two in order", "three in order", "a name begins with another"],
)
def test_an_if_is_blocked_just_where_its_results_are_not_found(text, release, wanted):
    model = parsed(text, opset=17)
    assert rules(model, X | FLAG, f"tensorrt:{release}") == wanted
    repaired(model, X | FLAG, f"tensorrt:{release}")


def test_an_iteration_number_that_is_only_broadcast_is_no_blocker():
    assert not rules(endless_loop("five"), X, "tensorrt:8.5")
    text = ROW_BY_ROW.replace("row = Gather(x, i)", "row = Cast<to = 1>(i)")
    model = parsed(text, constants=TURNS, opset=17)
    assert not rules(model, X, "tensorrt:8.5")


@pytest.mark.parametrize(
    ("mode", "pads"),
    [("constant", [0, -9, 0, 3]), ("edge", [-1, 2, 1, -3]), ("reflect", [0, -2, 0, 4]), ("reflect", [-1, 0, -1, -2])],
)
def test_no_negative_pad_is_left(mode, pads):
    model = one_node("Pad", X, {"pads": ints(*pads)}, mode=mode, opset=17)
    # The first removes more than the axis has, so only what it adds is left.
    wanted = {model.graph.output[0].name: np.zeros((3, 2))} if mode == "constant" else None
    repaired(model, X, "tensorrt:8.6", wanted)


def test_release_8_broadcasts_in_an_einsum():
    row = ROWS["broadcasting in Einsum"]
    assert not rules(row.model, row.inputs, "tensorrt:8.5")
    assert rules(row.model, row.inputs, "tensorrt:10.0") == ["einsum-in-pairs"]


def test_the_axes_of_a_log_sum_are_read():
    inputs = {"x": abs(X["x"])}
    assert not rules(one_node("ReduceLogSum", inputs, {"axes": ints(1)}, opset=18), inputs, "tensorrt:8.6")


@pytest.mark.parametrize("size", [(2, 3, 5, 6), (2, 3, 4, 5, 6)])
def test_a_definition_keeps_no_known_if_and_no_integer_attribute(size):
    inputs = {"theta": floats(2, len(size) - 2, len(size) - 1)}
    stage = repaired(one_node("AffineGrid", inputs, {"size": ints(*size)}, opset=20), inputs, "tensorrt:8.6")
    assert "If" not in {node.op_type for node in stage.graph.node}
    assert not [
        a for node in stage.graph.node for a in node.attribute if a.name.startswith("value_int") and a.i + len(a.ints)
    ]


@pytest.mark.parametrize("length", [1, 5])
def test_no_scatter_decides_the_length_of_a_unique(length):
    inputs = {"x": np.int32([3, 1, 3, 2, 1][:length])}
    model = parsed(f"g (int32[{length}] x) => (int32[n] y) {{ y = Unique(x) }}", opset=17)
    values = dict(inputs)
    for stage in wb.load(model, inputs, target="tensorrt:8.6").repair().stages:
        given = {x.name: values[x.name] for x in stage.graph.input}
        assert not rules(stage, given, "tensorrt:8.6")
        values |= run_onnxruntime(stage, given)
    np.testing.assert_array_equal(values["y"], np.unique(inputs["x"]))


@pytest.mark.parametrize("error", [-2.4e-7, 2.4e-7])
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "floor"])
def test_the_nearest_pixel_holds_though_division_is_off_in_its_last_digits(error, mapping, rounding):
    text = f"""g (float[1,n] x, int64[1] to) => (float[1,m] y) {{ y = Resize<axes = [1],
        keep_aspect_ratio_policy = "not_larger", coordinate_transformation_mode = "{mapping}",
        nearest_mode = "{rounding}">(x, "", "", to) }}"""
    (stage,) = wb.load(parsed(text, opset=19), {"x": floats(1, 2), "to": ints(7)}).repair().stages
    rough = type(stage)()
    rough.CopyFrom(stage)
    del rough.graph.node[:]
    rough.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1 + error), "off"))
    for node in stage.graph.node:
        rough.graph.node.append(node)
        if node.op_type == "Div":
            rough.graph.node[-1].output[0] += "/true"
            rough.graph.node.append(onnx.helper.make_node("Mul", [f"{node.output[0]}/true", "off"], node.output))
    for old, new in [(2, 7), (3, 9), (6, 4), (14, 3), (10, 25), (300, 420), (640, 416)]:
        inputs = {"x": np.arange(old, dtype=np.float32)[None], "to": ints(new)}
        np.testing.assert_array_equal(run_onnxruntime(rough, inputs)["y"], run_onnxruntime(stage, inputs)["y"])
        np.testing.assert_array_equal(
            run_onnxruntime(stage, inputs)["y"], run_onnxruntime(parsed(text, opset=19), inputs)["y"]
        )


@pytest.mark.parametrize("opset", [17, 19], ids=["through a Cast", "with a float16 scale"])
def test_a_float16_input_that_is_only_rounded_stays_in_floats(opset):
    wide = 1 if opset == 17 else 10
    text = f"""g (float16[1,4,2,2] x) => (float16[1,4,2,2] y) {{ wide = Cast<to = {wide}>(x)
        q = QuantizeLinear(wide, s, z)  back = DequantizeLinear(q, s, z)  half = Cast<to = 10>(back)
        y = Add(half, x) }}"""
    constants = {"s": np.float32(1 / 16) if opset == 17 else np.float16(1 / 16), "z": np.int8(0)}
    inputs = {"x": floats(1, 4, 2, 2).astype(np.float16)}
    stage = repaired(parsed(text, constants=constants, opset=opset), inputs, "tensorrt:8.6")
    assert not any("uantize" in node.op_type for node in stage.graph.node)
    assert not rules(parsed(text, constants=constants, opset=opset), inputs, "tensorrt:10.0")


PRODUCT = """g (float16[4,8] x) => (float16[4,8] y) { r = Relu(x)  wide = Cast<to = WIDE>(r)
    q = QuantizeLinear(wide, s, z)  a = DequantizeLinear(q, s, z)  WEIGHTS  b = DequantizeLinear(w, steps, zeros)
    c = Cast<to = 10>(a)  d = Cast<to = 10>(b)  y = MatMul(c, d) }"""


def quantized_product(text, scale=np.float32, zero=None, *, is_stored=True):
    zero = np.int8(0) if zero is None else zero
    steps = scale(2.0 ** -(np.arange(8) % 3 + 4))
    codes = np.arange(64).reshape(8, 8) % 15 - 7
    constants = {"s": scale(1 / 16), "z": zero, "steps": steps, "zeros": np.full(8, zero)}
    constants |= {"w": (codes + zero).astype(zero.dtype)} if is_stored else {"f": scale(codes * steps)}
    text = text.replace("WEIGHTS", "" if is_stored else "w = QuantizeLinear(f, steps, zeros)")
    return parsed(text.replace("WIDE", "1" if scale == np.float32 else "10"), constants=constants, opset=19)


@pytest.mark.parametrize("is_stored", [True, False], ids=["codes", "floats"])
@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(128)], ids=["int8", "uint8"])
@pytest.mark.parametrize("scale", [np.float32, np.float16])
def test_a_quantized_product_of_float16_is_made_in_floats(scale, zero, is_stored):
    inputs = {"x": np.float16(np.arange(32).reshape(4, 8) / 16 - 0.49)}
    text = PRODUCT if scale == np.float32 else PRODUCT.replace("MatMul(c, d)", "MatMul(a, b)")
    model = quantized_product(text, scale, zero, is_stored=is_stored)
    wanted = {
        "y": np.round(inputs["x"].clip(0) * 16)
        / 16
        @ ((np.arange(64).reshape(8, 8) % 15 - 7) / 2.0 ** (np.arange(8) % 3 + 4))
    }
    stage = repaired(model, inputs, "tensorrt:8.6", wanted)
    assert not any("uantize" in node.op_type for node in stage.graph.node)


@pytest.mark.parametrize(
    ("plain", "other"),
    [("q = QuantizeLinear", "q = QuantizeLinear<saturate = 1>"), ("steps, zeros)", 'steps, "")')],
    ids=["a default", "an empty name"],
)
def test_no_respelling_keeps_a_product_of_float16_quantized(plain, other):
    inputs = {"x": floats(4, 8).astype(np.float16)}
    (stage,) = wb.load(quantized_product(PRODUCT.replace(plain, other)), inputs, target="tensorrt:8.6").repair().stages
    assert not any("uantize" in node.op_type for node in stage.graph.node)


def test_the_rows_that_a_stored_mask_hides_are_found_in_the_repair():
    inputs = {name: floats(1, 2, 3, 4, seed=seed) for seed, name in enumerate("qkv")}
    model = one_node("Attention", inputs, {"mask": np.tri(3, k=-1, dtype=bool)}, opset=23)
    stage = repaired(
        model, inputs, "tensorrt:8.6", {model.graph.output[0].name: ReferenceEvaluator(model).run(None, inputs)[0]}
    )
    assert "ReduceMax" not in {node.op_type for node in stage.graph.node}


def test_a_quantized_product_of_float32_stays_quantized():
    inputs = {"x": floats(4, 8).astype(np.float16)}
    text = PRODUCT.replace(
        "c = Cast<to = 10>(a)  d = Cast<to = 10>(b)  y = MatMul(c, d)", "p = MatMul(a, b)  y = Cast<to = 10>(p)"
    )
    assert not rules(quantized_product(text.replace("Linear(w,", "Linear<axis = 1>(w,")), inputs, "tensorrt:8.6")


@pytest.mark.parametrize("maker", ["Cast<to = 2>(f)", "Identity(x)", "Add(x, x)"])
def test_no_node_reads_a_uint8_output(maker):
    text = f"g (uint8[3] x) => (uint8[3] y, float[3] z) {{ f = Cast<to = 1>(x)  y = {maker}  z = Cast<to = 1>(y) }}"
    model = parsed(text, opset=17)
    inputs = {"x": np.uint8([0, 7, 200])}
    assert rules(model, inputs, "tensorrt:10.15")
    assert maker == "Add(x, x)" or not rules(model, inputs, "tensorrt:10.16")
    stage = repaired(model, inputs, "tensorrt:8.6")
    assert not any("y" in node.input for node in stage.graph.node)


def output_types(model):
    return [y.type.tensor_type.elem_type for y in model.graph.output]


@pytest.mark.parametrize("release", ["8.6", "10.16"])
def test_the_outputs_of_a_plugin_get_their_types(release, tmp_path):
    text = """g (float[1,6,4] boxes, float[1,6,2] scores) => (n, b, s, c) { n, b, s, c = EfficientNMS_TRT<
        background_class = -1, box_coding = 0, iou_threshold = 0.4, max_output_boxes = 3, score_activation = 0,
        score_threshold = 0.5>(boxes, scores) }"""
    inputs = {"boxes": np.sort(floats(1, 6, 4)), "scores": abs(floats(1, 6, 2))}
    bench = wb.load(parsed(text, opset=17), inputs, target=f"tensorrt:{release}")
    verdict = bench.verdict()
    assert not verdict.converts
    assert "no element type" in verdict.blockers[0].reason
    (stage,) = bench.repair().stages
    assert output_types(stage) == [6, 1, 1, 6]
    assert not rules(stage, inputs, f"tensorrt:{release}")
    bench.ship(tmp_path / "out")
    assert [output_types(onnx.load(file)) for file in tmp_path.rglob("*.onnx")] == [[6, 1, 1, 6]]


@pytest.mark.parametrize(
    ("computed", "declared", "release", "is_refused"),
    [("int64", "float", "8.6", True), ("int32", "int64", "8.6", False), ("int32", "int64", "10.0", True)],
)
def test_an_integer_output_is_declared_as_one(computed, declared, release, is_refused):
    inputs = {"x": np.array([-1, 2], computed)}
    model = parsed(f"g ({computed}[2] x) => ({declared}[2] y) {{ y = Abs(x) }}", opset=17)
    bench = wb.load(model, inputs, target=f"tensorrt:{release}")
    assert bool(bench.blockers(quick=True)) == is_refused
    assert output_types(bench.repair().stages[0]) == [onnx.TensorProto.INT32]


def test_a_float16_remainder_holds_though_all_is_computed_in_float16():
    bits = np.random.default_rng(0).integers(1, 0x7C00, (2, 4000), np.uint16)
    inputs = {"a": -bits[0].view(np.float16), "b": bits[1].view(np.float16)}
    wanted = {"y": np.fmod(inputs["a"], inputs["b"])}
    model = parsed("g (float16[4000] a, float16[4000] b) => (float16[4000] y) { y = Mod<fmod = 1>(a, b) }", opset=17)
    stage = repaired(model, inputs, "tensorrt:8.6", wanted)
    del stage.graph.value_info[:]
    for given in (given for node in stage.graph.node for given in node.attribute):
        if given.name == "to" and given.i == onnx.TensorProto.FLOAT:
            given.i = onnx.TensorProto.FLOAT16
        if given.t.data_type == onnx.TensorProto.FLOAT:
            given.t.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(given.t).astype(np.float16)))
    np.testing.assert_array_equal(ReferenceEvaluator(stage).run(None, inputs)[0], wanted["y"])
