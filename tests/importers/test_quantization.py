import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, make_model, needs_tensorrt
from tests.parser_oracle import by_nvidias_parser

LAYOUTS = {"tensor": ((), {}), "channel": ((4,), {"axis": 0}), "block": ((4, 2), {"axis": -1, "block_size": 16})}


def pair(dtype, scale, zero_point=0, prefix="", **attributes):
    domain = "trt" if prefix else ""
    nodes = [
        make_node(f"{prefix}QuantizeLinear", ["x", "s", "z"], ["q"], "q", domain=domain, **attributes),
        make_node(f"{prefix}DequantizeLinear", ["q", "s", "z"], ["y"], "dq", domain=domain, **attributes),
    ]
    inputs = {"x": floats(4, 32) * 30}
    model = make_model(nodes, inputs, ["y"], {"s": scale, "z": np.full(scale.shape, zero_point, dtype)}, opset=23)
    model.graph.output[0].type.tensor_type.elem_type = 1
    return model, inputs


def reference(model, inputs):
    return {"y": ReferenceEvaluator(model).run(None, inputs)[0]}


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pair_rounds_and_saturates_as_onnx_does(dtype, layout):
    shape, attributes = LAYOUTS[layout]
    model, inputs = pair(dtype, np.asarray(abs(floats(*shape)) + 0.01, np.float32), **attributes)
    bench = wb.load(model, inputs, target="rtx")
    assert [step.status for step in bench.convert()] == ["native"] * 2
    assert_same(bench.run(), reference(model, inputs), tolerance=1e-6)
    if HAS_TENSORRT:
        assert bench.build().serialized
        assert_same(bench.nvidia().run(), reference(model, inputs), tolerance=1e-6)


@pytest.mark.parametrize(("prefix", "dtype"), [("TRT_FP8", ml_dtypes.float8_e4m3fn), ("TRT_INT4", ml_dtypes.int4)])
def test_tensorrts_own_pairs_take_their_type_from_their_name(prefix, dtype):
    scale = np.array(0.1, np.float32)
    assert_same(wb.load(*pair(np.float32, scale, prefix=prefix)).run(), reference(*pair(dtype, scale)))


@needs_tensorrt
@pytest.mark.parametrize("target", ["rtx", "tensorrt:10.16"])
@pytest.mark.parametrize("stored_as", [np.float32, np.int8, None])
@pytest.mark.parametrize(("prefix", "dtype"), [("TRT_FP8", ml_dtypes.float8_e4m3fn), ("TRT_INT4", ml_dtypes.int4)])
def test_a_zero_point_of_another_type_is_dropped_from_tensorrts_own_pairs(prefix, dtype, stored_as, target):
    scale = np.array(0.1, np.float32)
    wanted = reference(*pair(dtype, scale))
    model, inputs = pair(stored_as or dtype, scale, prefix=prefix)
    bench = wb.load(model, inputs, target=target)
    is_misread = not np.allclose(bench.nvidia().run()["y"], wanted["y"])
    assert is_misread == (stored_as is not None)
    assert {blocker.rule for blocker in bench.blockers()} == ({"drop-zero-point"} if is_misread else set())
    assert_same(by_nvidias_parser(bench.repair().stages, inputs), wanted)


def test_a_zero_point_that_is_not_0_stays_in_tensorrts_own_pairs():
    step = wb.load(*pair(np.float32, np.array(0.1, np.float32), 3, prefix="TRT_FP8")).step()
    assert step.status == "unsupported" and "zero point is 3" in step.diagnostic.cause


def test_weights_are_not_folded():
    nodes = [make_node("DequantizeLinear", ["w", "s"], ["d"]), make_node("MatMul", ["x", "d"], ["y"])]
    inputs = {"x": floats(2, 4)}
    model = make_model(nodes, inputs, ["y"], {"w": np.ones((4, 4), np.int8), "s": np.float32(0.5)})
    assert [type(call.layer).__name__ for call in wb.load(model, inputs).step().calls] == ["Dequantize"]


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "words"),
    [(np.int8, 1, 3, "zero point is 3"), (np.int8, -1, 0, "scale is -1"), (np.uint8, 1, 0, "uint8")],
)
def test_refusals_give_the_value(dtype, scale, zero_point, words):
    assert words in wb.load(*pair(dtype, np.array(scale, np.float32), zero_point)).step().diagnostic.cause


@needs_tensorrt
def test_dynamic_fp4_scales_each_block_by_its_own_range():
    nodes = [
        make_node("TRT_FP4DynamicQuantize", ["x", "s"], ["q", "qs"], domain="trt", axis=-1, block_size=16),
        make_node("DequantizeLinear", ["qs", "s"], ["scales"]),
        make_node("DequantizeLinear", ["q", "scales"], ["y"], axis=-1, block_size=16),
    ]
    exact = np.tile(np.float32([0, 0.5, 1, -1.5, 2, 3, -4, 6]), 2)
    inputs = {"x": np.concatenate([exact * 8, exact / 4])[None]}
    bench = wb.load(make_model(nodes, inputs, ["y"], {"s": np.float32(0.5)}, opset=23), inputs, target="rtx")
    np.testing.assert_array_equal(bench.run()["y"], inputs["x"])
    assert bench.build().serialized
