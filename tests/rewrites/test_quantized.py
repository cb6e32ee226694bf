"""Quantized models as onnxruntime writes them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import workbench as wb
from tests.oracles import (
    HAS_TENSORRT,
    assert_rewritten,
    floats,
    ints,
    make_model,
    one_node,
    run_onnxruntime,
    run_stages,
    typed_by_onnxruntime,
)
from workbench.samples import bundled

make_node = onnx.helper.make_node


def codes(dtype, *shape, seed=0):
    """Signed ones stay small, as some of onnxruntime's kernels saturate on a sum of two products."""
    low, high = (-60, 60) if np.dtype(dtype).kind == "i" else (0, 255)
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def scaled(name, scale, zero):
    return {f"{name}_scale": np.float32(scale), f"{name}_zero": zero}


def round_trip(zero, domain="", **attributes):
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"], domain=domain, **attributes),
        make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"], domain=domain, **attributes),
    ]
    inputs = {"x": floats(2, 3, 5) * 4}
    constants = {"scale": np.linspace(0.03, 0.05, zero.size, dtype="f4").reshape(zero.shape), "zero": zero}
    return typed_by_onnxruntime(make_model(nodes, inputs, ["y"], constants, opset=21), inputs), inputs


@pytest.mark.parametrize("rule", ["quantize-to-int8", "dequantize-from-int8"])
def test_symmetric_uint8_stays_quantized(rule):
    (stage,) = assert_rewritten(*round_trip(np.uint8(128)), rule).stages
    assert [node.op_type for node in stage.graph.node if "Linear" in node.op_type] == [
        "QuantizeLinear",
        "DequantizeLinear",
    ]


@pytest.mark.parametrize("rule", ["quantize-in-floats", "dequantize-in-floats"])
@pytest.mark.parametrize("zero", [np.uint8(17), np.int8([-5, 0, 90]), np.int16(-300), np.uint16(9)], ids=repr)
def test_asymmetric_codes_keep_their_values_and_say_what_is_lost(rule, zero):
    repaired = assert_rewritten(*round_trip(zero), rule)
    assert "INT8's speed" in repaired.changes[0].caveat


def test_onnxruntimes_own_pair():
    assert_rewritten(*round_trip(np.uint8(3), "com.microsoft"), "standard-quantization")


@pytest.mark.parametrize(
    ("rule", "stored", "zero"),
    [
        ("recentre-weights", codes("u1", 4, 6) // 2 + 20, np.uint8([70, 80, 90, 100])),
        ("dequantize-constant", np.uint8([[0, 255] * 3] * 4), np.uint8([1, 2, 3, 4])),
        ("dequantize-constant", codes("i4", 4, 6) * 1000, np.zeros(4, "i4")),
    ],
)
def test_stored_codes(rule, stored, zero):
    nodes = [
        make_node("DequantizeLinear", ["w", "scale", "zero"], ["v"], axis=0),
        make_node("MatMul", ["x", "v"], ["y"]),
    ]
    inputs, constants = {"x": floats(3, 4)}, {"w": stored, "scale": np.float32([0.1, 0.2, 0.3, 0.4]), "zero": zero}
    assert_rewritten(make_model(nodes, inputs, ["y"], constants), inputs, rule)


@pytest.mark.parametrize("x", [floats(4, 5), abs(floats(7)) + 1, np.zeros(3, "f4")], ids=["mixed", "above", "zero"])
def test_dynamic_quantization(x):
    assert_rewritten(one_node("DynamicQuantizeLinear", {"x": x}, outputs=3), {"x": x}, "quantize-dynamically-in-floats")


A, IMAGE = {"a": codes("u1", 2, 3, 8)}, {"a": codes("u1", 1, 4, 5, 6)}
A_SCALE, Y_SCALE = scaled("a", 0.0213, np.uint8(100)), scaled("y", 0.0917, np.uint8(120))
B = {"b": codes("i1", 8, 5, seed=1)}
B_SCALE = scaled("b", np.linspace(0.0101, 0.0203, 5), np.zeros(5, "i1"))
KERNEL = {"b": codes("i1", 5, 4, 3, 2, seed=1)}
SECOND = {"b": codes("u1", 2, 3, 8, seed=2)} | scaled("b", 0.0171, np.uint8(31))
MS = {"domain": "com.microsoft"}


@pytest.mark.parametrize(
    ("rule", "op", "inputs", "constants", "settings"),
    [
        (
            "qlinear-conv-as-qdq",
            "QLinearConv",
            IMAGE,
            A_SCALE | KERNEL | B_SCALE | Y_SCALE | {"bias": codes("i4", 5) * 30},
            {"pads": [1, 0, 1, 1], "strides": [2, 1]},
        ),
        ("qlinear-matmul-as-qdq", "QLinearMatMul", A, A_SCALE | B | B_SCALE | Y_SCALE, {}),
        ("qgemm-as-qdq", "QGemm", {"a": A["a"][0]}, A_SCALE | B | B_SCALE | {"c": codes("i4", 5)} | Y_SCALE, MS),
        ("qgemm-as-qdq", "QGemm", {"a": A["a"][0]}, A_SCALE | B | B_SCALE, MS | {"alpha": 0.5}),
        ("qlinear-operator-as-qdq", "QLinearAdd", A, A_SCALE | SECOND | Y_SCALE, MS),
        ("qlinear-operator-as-qdq", "QLinearMul", A, A_SCALE | SECOND | Y_SCALE, MS),
        ("qlinear-operator-as-qdq", "QLinearLeakyRelu", A, A_SCALE | Y_SCALE, MS | {"alpha": 0.31}),
        ("qlinear-operator-as-qdq", "QLinearGlobalAveragePool", IMAGE, A_SCALE | Y_SCALE, MS | {"channels_last": 1}),
        ("integer-matmul-in-floats", "MatMulInteger", A, B | {"a_zero": np.uint8(9)}, {}),
        ("integer-conv-in-floats", "ConvInteger", IMAGE, {"b": codes("u1", 2, 4, 2, 2), "a_zero": np.uint8(9)}, {}),
        (
            "scaled-integer-matmul-in-floats",
            "MatMulIntegerToFloat",
            A,
            B | {"a_scale": np.float32(0.1), "b_scale": B_SCALE["b_scale"], "a_zero": np.uint8(7)},
            MS,
        ),
        ("dynamic-matmul-in-floats", "DynamicQuantizeMatMul", {"a": floats(3, 8)}, B | B_SCALE | {"c": floats(5)}, MS),
    ],
)
def test_an_operator_on_codes(rule, op, inputs, constants, settings):
    assert_rewritten(typed_by_onnxruntime(one_node(op, inputs, constants, **settings), inputs), inputs, rule)


def dynamic_lstm():
    inputs = {"x": floats(5, 2, 6)}
    constants = {"w": codes("i1", 1, 6, 16), "r": codes("i1", 1, 4, 16, seed=1), "b": floats(1, 32) / 4}
    constants |= scaled("w", [0.01], np.int8([0])) | scaled("r", [0.008], np.int8([0]))
    order = ["x", "w", "r", "b", "", "", "", "", "w_scale", "w_zero", "r_scale", "r_zero"]
    model = one_node("DynamicQuantizeLSTM", inputs, constants, order=order, outputs=3, hidden_size=4, **MS)
    return typed_by_onnxruntime(model, inputs), inputs


def test_a_dynamically_quantized_lstm_stays_near():
    assert_rewritten(*dynamic_lstm(), "dynamic-lstm-in-floats", tolerance=0.1)


@pytest.mark.parametrize(("depth", "zeros"), [(128, False), (128, True), (100, False)])
def test_four_bit_weights_stay_four_bit(depth, zeros):
    inputs = {"x": floats(2, 3, depth)}
    constants = {"b": codes("u1", 8, 2, 32), "scales": abs(floats(16)) / 9} | ({"z": codes("u1", 8)} if zeros else {})
    model = typed_by_onnxruntime(one_node("MatMulNBits", inputs, constants, K=depth, N=8, block_size=64, **MS), inputs)
    (stage,) = assert_rewritten(model, inputs, "packed-matmul-as-dq", refused=False).stages
    stored = [*stage.graph.initializer, *(a.t for node in stage.graph.node for a in node.attribute)]
    assert onnx.TensorProto.INT4 in {tensor.data_type for tensor in stored}


def test_a_quantized_table():
    inputs = {"at": ints([0, 4], [2, 2])}
    constants = {"table": (codes("i1", 5, 32) // 8).astype(ml_dtypes.int4), "scales": abs(floats(5, 2))}
    model = one_node("GatherBlockQuantized", inputs, constants, order=["table", "at", "scales"], block_size=16, **MS)
    assert_rewritten(typed_by_onnxruntime(model, inputs), inputs, "gather-dequantized")


class _Once(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["digits", "transformer"])
def test_what_onnxruntimes_quantizer_makes_of_a_sample(name, form, tmp_path):
    folder, path = bundled("sample_models") / name, tmp_path / "quantized.onnx"
    inputs = wb.load(folder / "model.onnx", folder / "inputs.npz").inputs
    original = onnx.load(folder / "model.onnx")
    settings = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(original, path, **settings)
    else:
        settings |= {"activation_type": quantization.QuantType.QUInt8, "quant_format": quantization.QuantFormat[form]}
        quantization.quantize_static(original, path, _Once(inputs), **settings)
    repaired = wb.load(path, inputs, target="rtx").repair()
    assert repaired.changes
    assert repaired.built or not HAS_TENSORRT
    got = run_stages(repaired.stages, inputs)
    for output, wanted in run_onnxruntime(onnx.load(path), inputs).items():
        assert np.linalg.norm(got[output] - wanted) < 0.03 * np.linalg.norm(wanted)
