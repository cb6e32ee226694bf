"""NVIDIA's parser builds each of these models, so its network is read back to show that it needed the rewrite."""

import numpy as np
import pytest

import workbench as wb
from tests.oracles import assert_same, floats, needs_tensorrt, one_node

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
