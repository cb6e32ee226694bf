import numpy as np
import onnx
import pytest

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, one_node

X = floats(1, 2, 4, 4)
BLOCKS = X.reshape(1, 2, 2, 2, 2, 2)
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
RESIZING = {"mode": "nearest", "coordTransform": "asymmetric", "resizeSelector": "formula", "round_mode": "floor"}
MIXING = floats(2, 2, 1, 1)
BOUNDS = np.int32([1, 2, 3, 4] * 2).reshape(2, 4, 1)
RAGGED = np.exp(X[0]) * (np.arange(4) < BOUNDS)

CASES = {
    "Conv": ({"w": MIXING}, {}, np.einsum("nchw,mc->nmhw", X, MIXING[..., 0, 0])),
    "Deconv": ({"w": MIXING}, {}, np.einsum("nchw,cm->nmhw", X, MIXING[..., 0, 0])),
    "MaxPool": ({}, HALVING, BLOCKS.max((3, 5))),
    "AveragePool": ({}, HALVING, BLOCKS.mean((3, 5))),
    "MaxAverageBlendPool": ({}, HALVING | {"blend": 0.25}, 0.75 * BLOCKS.max((3, 5)) + 0.25 * BLOCKS.mean((3, 5))),
    "Scale": (
        {"a": np.float32([2]), "b": np.float32([3])},
        {"mode": "uniform", "scale": 1, "shift": 1, "power": 0},
        X * 2 + 3,
    ),
    "Shuffle": (
        {},
        {"first_perm": [0, 1, 3, 2], "second_perm": [1, 0], "reshape_dims": [0, -1], "zero_is_placeholder": 1},
        X.swapaxes(2, 3).reshape(1, -1).T,
    ),
    "TopK_Min": ({"k": ints(2)}, {"axis": 3, "outputs": 2}, np.sort(X)[..., :2]),
    "MatMul": ({"b": X}, {"op_0": "none", "op_1": "transpose"}, X @ X.swapaxes(2, 3)),
    "RaggedSoftmax": ({"bounds": BOUNDS}, {}, RAGGED / RAGGED.sum(-1, keepdims=True)),
    "Gather": ({"i": np.int32([[3, 0]])}, {"axis": 2, "nbElementWiseDims": 1}, X[:, :, [3, 0]]),
    "Slice": ({}, {"start": [0, 1, 0, 1], "size": [1, 1, 2, 2], "stride": [1, 1, 2, 1]}, X[:, 1:, ::2, 1:3]),
    "Resize": ({}, RESIZING | {"output_dims": [1, 2, 8, 4]}, X.repeat(2, 2)),
    "FloorDiv": ({"b": np.float32([0.5])}, {}, X // 0.5),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    constants, attributes, wanted = CASES[name]
    inputs = {"x": X[0] if name == "RaggedSoftmax" else X}
    if name in ("MatMul", "RaggedSoftmax", "Gather"):
        inputs, constants = inputs | constants, {}
    model = one_node(f"TRT_{name}", inputs, constants, domain="trt", **attributes)
    for output, dtype in zip(model.graph.output, (onnx.TensorProto.FLOAT, onnx.TensorProto.INT32), strict=False):
        output.type.tensor_type.elem_type = dtype
    bench = wb.load(model, inputs, target="rtx")
    assert bench.convert()[0].status == "native"
    assert_same(bench.run(), {"y0": wanted})
    if HAS_TENSORRT:
        assert bench.build().serialized
        assert_same(bench.nvidia().run(), {"y0": wanted})


def test_tensorflows_scatter_nd_adds_to_zeros():
    inputs = {"at": np.int32([[1], [3], [1]]), "updates": np.float32([[1, 2], [3, 4], [5, 6]])}
    model = one_node("ScatterND", inputs, {"shape": np.int32([4, 2])}, domain="mnn")
    assert wb.load(model, inputs, target="rtx").run()["y0"].tolist() == [[0, 0], [6, 8], [0, 0], [3, 4]]
