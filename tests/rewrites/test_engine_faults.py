"""Forms that the parser takes and a real engine gets wrong: they are blocked, and nothing that we write has them."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, needs_tensorrt, one_node, run_onnxruntime, run_stages
from workbench.bench import setup_of
from workbench.devices.trtexec.fitting import fit
from workbench.network.evaluation import Executor, array_of
from workbench.network.layers.indexing import Scatter


def rules_of(bench):
    return [blocker.rule for blocker in bench.verdict(quick=True).blockers]


def operators(stages):
    return {node.op_type for stage in stages for node in stage.graph.node}


def assert_repaired(bench, inputs, wanted):
    stages = bench.repair().stages
    np.testing.assert_array_equal(run_stages(stages, inputs)["y0"], wanted, strict=True)
    np.testing.assert_array_equal(bench.run(inputs)["y0"], wanted, strict=True)
    return stages


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize(
    ("op", "order", "shape", "target"),
    [("Sub", "xc", (), "rtx"), ("Add", "xc", (1,), "tensorrt:10.16"), ("Add", "cx", (1, 1), "rtx")],
)
def test_the_lowest_integer_is_added_in_halves(dtype, op, order, shape, target):
    limits = np.iinfo(dtype)
    x = np.array([0, 3, -3, -1, limits.min, limits.max], dtype)
    lowest = np.full(shape, limits.min, dtype)
    bench = wb.load(one_node(op, {"x": x}, {"c": lowest}, order=list(order)), {"x": x}, target=target)
    assert rules_of(bench) == ["add-in-halves"]
    assert_repaired(bench, {"x": x}, x ^ lowest)


@pytest.mark.parametrize(
    ("constant", "target"), [(-(2**31) + 1, "rtx"), ([-(2**31)] * 2, "rtx"), (-(2**31), "tensorrt:10.15")]
)
def test_other_addends_are_left_alone(constant, target):
    inputs = {"x": np.int32([3, -3])}
    assert not rules_of(wb.load(one_node("Sub", inputs, {"c": np.int32(constant)}), inputs, target=target))


@pytest.mark.parametrize(
    ("op", "given"),
    [("Max", {}), ("Div", {}), ("BitwiseXor", {}), ("BitShift", {"direction": "RIGHT"}), ("Less", {})],
)
def test_no_rewrite_of_uint64_adds_the_lowest_integer(op, given):
    inputs = {"a": np.uint64([2**63 + 5, 7, 2**64 - 1]), "b": np.uint64([3, 2, 63])}
    model = one_node(op, inputs, **given)
    bench = wb.load(model, inputs, target="rtx")
    assert "add-in-halves" not in {change.rule for change in setup_of(bench).program.changes}
    wanted = run_onnxruntime(model, inputs)["y0"]
    np.testing.assert_array_equal(bench.run()["y0"].astype(wanted.dtype), wanted)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("target", ["rtx", "tensorrt:11"])
def test_a_power_of_integers_is_multiplied_out(dtype, target):
    inputs = {
        "a": np.array([30001, 3, -7, 2**24 + 1, 0, -1], dtype),
        "b": np.array([2, 19, 11, 1, 0, 2**24 + 1], dtype),
    }
    bench = wb.load(one_node("Pow", inputs), inputs, target=target)
    assert len(rules_of(bench)) == 1
    stages = assert_repaired(bench, inputs, inputs["a"] ** inputs["b"])
    assert "Pow" not in operators(stages)


@needs_tensorrt
def test_the_layer_rounds_a_power_of_integers_as_an_engine_did():
    inputs = {"a": ints(30001, 3, 7, -5), "b": ints(2, 19, 5, 3)}
    found = wb.load(one_node("Pow", inputs), inputs, target="rtx").nvidia().run()["y0"]
    assert found.tolist() == [900060032, 1162261504, 7**5, -125]


@pytest.mark.parametrize(
    ("nodes", "is_blocked"),
    [
        ("y0 = Pow(x, two)", False),
        ("y0 = Pow(x, three)", False),
        ("y0 = Pow(x, four)", True),
        ("c = Max(x, zero)  d = Min(c, sixty)  y0 = Pow(d, four)", False),
        ("c = Max(x, zero)  d = Min(c, sixty)  y0 = Pow(d, five)", True),
        ("c = Min(x, five)  y0 = Pow(three, c)", False),
        ("s = Shape(x)  p = Pow(s, four)  y0 = Add(x, p)", False),
        ("p = Pow(sixty_one, five)  y0 = Add(x, p)", True),
    ],
)
def test_a_power_of_integers_is_blocked_only_where_it_can_round(nodes, is_blocked):
    numbers = {"zero": 0, "two": 2, "three": 3, "four": 4, "five": 5, "sixty": 60, "sixty_one": 61}
    constants = {name: np.int64(n) for name, n in numbers.items() if name in nodes}
    model = parsed(f"g (int64[n] x) => (int64[n] y0) {{ {nodes} }}", constants=constants)
    inputs = {"x": ints(0, 7, 59, 301)}
    bench = wb.load(model, inputs, target="rtx")
    assert bool(rules_of(bench)) == is_blocked
    assert_repaired(bench, inputs, run_onnxruntime(model, inputs)["y0"])


@pytest.mark.parametrize("target", ["rtx", "tensorrt:10.11", "tensorrt:11.2"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_fp8_weights_with_float_scales_by_block_are_stored_as_floats(target, is_stored):
    codes = (floats(64, 4) * 3).astype(ml_dtypes.float8_e4m3fn)
    scales = 2.0 ** np.float32([[0, 1, -1, 2], [-2, 0, 1, 3]])
    weights = codes.astype(np.float32) * scales.repeat(32, 0)
    nodes = "" if is_stored else "w = QuantizeLinear<axis = 0, block_size = 32, output_dtype = 17>(f, s)"
    nodes += "  v = DequantizeLinear<axis = 0, block_size = 32>(w, s)  y0 = Mul(x, v)"
    constants = {"s": scales} | ({"w": codes} if is_stored else {"f": weights})
    model = parsed(f"g (float[64,4] x) => (float[64,4] y0) {{ {nodes} }}", constants=constants, opset=21)
    inputs = {"x": floats(64, 4, seed=1)}
    bench = wb.load(model, inputs, target=target)
    assert rules_of(bench)
    assert "DequantizeLinear" not in operators(assert_repaired(bench, inputs, inputs["x"] * weights))


UINT8_SCALARS = {
    "read": "g (uint8 x) => (float y) { y = Cast<to = 1>(x) }",
    "read twice": "g (uint8 x) => (int32 y, float z) { y = Cast<to = 6>(x)  z = Cast<to = 1>(x) }",
    "given": "g (float x) => (uint8 y) { y = Cast<to = 2>(x) }",
    "given and read": "g (float x) => (uint8 y, float z) { y = Cast<to = 2>(x)  z = Cast<to = 1>(y) }",
    "passed on": "g (uint8 x) => (uint8 y) { y = Identity(x) }",
    "computed with": "g (uint8 x) => (uint8 y) { y = Add(x, x) }",
}


@needs_tensorrt
@pytest.mark.parametrize("case", UINT8_SCALARS)
def test_a_uint8_scalar_is_reshaped_in_another_type(case):
    model = parsed(UINT8_SCALARS[case])
    inputs = {"x": np.array(200, onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type))}
    program = setup_of(wb.load(model, inputs, target="rtx")).program
    fitted = fit(program.stages[0], program.options.target)
    written = ir.to_proto(fitted.model)
    onnx.checker.check_model(written, full_check=True)
    found = wb.load(written, fitted.entering(inputs), target="rtx").nvidia().run()
    assert_same(fitted.leaving(found), run_onnxruntime(model, inputs))


ROWS = 3000
SCATTERS = {
    "NonZero": ("NonZero", {"x": floats(9) > 0}, {}),
    "Compress": ("Compress", {"x": floats(9), "keep": floats(9, seed=1) > 0}, {}),
    "Unique": ("Unique", {"x": np.float32([3, 1, 3, 3, 1, 2])}, {}),
    "many updates": (
        "ScatterND",
        {"x": floats(ROWS, 8), "at": np.arange(ROWS)[:, None] % 7, "updates": floats(ROWS, 8, seed=1)},
        {"reduction": "max"},
    ),
}


@pytest.mark.parametrize("case", SCATTERS)
def test_all_that_a_rewrite_scatters_to_one_place_is_the_same(case):
    op, inputs, given = SCATTERS[case]
    network = setup_of(wb.load(one_node(op, inputs, **given), inputs, target="rtx")).conversion.network
    arrays = {x: inputs[name] for name, x in network.inputs.items()}
    repeats = 0
    for call in network.calls:
        Executor([call], None).run(arrays)
        if isinstance(call.layer, Scatter):
            data, places, updates = (array_of(x, arrays) for x in call.inputs)
            repeats += len(places) - len(np.unique(places))
            np.testing.assert_array_equal(call.layer.run(data, places[::-1], updates[::-1]), arrays[call.outputs[0]])
    assert repeats


def log_sum_exp(x, target="tensorrt:11", **given):
    model = one_node("ReduceLogSumExp", {"x": x}, {"axes": ints(1)}, dynamic={"x": {1: "n"}})
    return wb.load(model, {"x": x}, target=target, **given)


def test_log_sum_exp_of_small_values_converts_with_a_warning_and_is_still_written_out(tmp_path):
    bench = log_sum_exp(floats(2, 3))
    verdict = bench.verdict()
    [note] = [note for note in verdict.notes if note.code == "exponential-overflows"]
    assert verdict.converts and note.nodes == ("node",) and "above 88" in note
    bench.ship(tmp_path / "shipped")
    written = [*bench.repair().stages, *map(onnx.load, tmp_path.rglob("*.onnx"))]
    assert len(written) > 1 and "ReduceLogSumExp" not in operators(written)
    large = {"x": floats(2, 3) + 200}
    assert_same(run_stages(bench.repair().stages, large), {"y0": np.logaddexp.reduce(large["x"], 1, keepdims=True)})


@pytest.mark.parametrize(
    "x", [floats(2, 3) + 200, floats(2, 3) - 200, floats(2, 3) + 83, floats(2, 3).astype(np.float16)]
)
def test_log_sum_exp_is_a_blocker_near_the_limit_and_in_float16(x):
    bench = log_sum_exp(x)
    [blocker] = bench.verdict().blockers
    assert (blocker.status, blocker.rule, blocker.nodes) == ("rewritten", "write-out-log-sum-exp", ("node",))
    assert "ReduceLogSumExp" not in operators(bench.repair().stages)


def test_log_sum_exp_that_overflows_is_not_written_as_it_is():
    bench = log_sum_exp(floats(2, 3) + 200)
    bench.undo("write-out-log-sum-exp")
    with pytest.raises(wb.Unsupported, match="largest element"):
        bench.repair()


def test_log_sum_exp_is_judged_at_the_top_of_the_range():
    x = np.full((2, 3), 75, np.float32)
    assert log_sum_exp(x).verdict(quick=True).converts
    assert rules_of(log_sum_exp(x, min_shapes={"x": (2, 1)}, max_shapes={"x": (2, 5000)})) == ["write-out-log-sum-exp"]


@pytest.mark.parametrize(("offset", "is_blocked"), [(0, False), (200, True)])
def test_log_sum_exp_is_judged_in_a_function(offset, is_blocked):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[2,3] x) => (float[1,1] y) { y = local.Total(x) }
        <domain: "local", opset_import: ["": 17]> Total (a) => (b) { b = ReduceLogSumExp(a) }""")
    bench = wb.load(model, {"x": floats(2, 3) + offset}, target="tensorrt:11")
    assert rules_of(bench) == ["write-out-log-sum-exp"] * is_blocked
    assert "ReduceLogSumExp" not in operators(bench.repair().stages)


def test_log_sum_exp_in_a_branch_is_a_blocker():
    model = parsed(
        """g (float[2,3] x, bool c) => (float[1,1] y) { y = If(c) <
        then_branch = a () => (float[1,1] p) { p = ReduceLogSumExp(x) },
        else_branch = b () => (float[1,1] q) { q = ReduceMax(x) }> }"""
    )
    assert rules_of(wb.load(model, target="tensorrt:11")) == ["write-out-log-sum-exp"]
