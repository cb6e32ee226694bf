"""Forms that real engines refused or got wrong: their variants, their harmless neighbours, and repairs with them."""

import numpy as np
import onnx
import pytest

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
    for fine, target in ((text, "tensorrt:10.0"), (text.replace("Add", "MatMul"), "tensorrt:8.6")):
        assert "quantize-in-floats" not in rules(parsed(fine, constants=constants, opset=opset), inputs, target)
