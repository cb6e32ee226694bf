import numpy as np
import pytest

import workbench as wb
from tests.oracles import assert_rewritten, floats, one_node, run_onnxruntime, typed_by_onnxruntime

RULE = "unpack-bnb4-weights"


def matmul_bnb4(quant_type=1, dtype=np.float32, **attributes):
    """Blocks straddle the rows, and both the last block and the last byte are partly used."""
    inputs = {"a": np.eye(21, dtype=dtype)[None]}
    weights = {"b": np.arange(74, dtype=np.uint8) * 37, "absmax": (abs(floats(10)) + 1).astype(dtype)}
    attributes = {"K": 21, "N": 7, "block_size": 16, "quant_type": quant_type} | attributes
    return one_node("MatMulBnb4", inputs, weights, domain="com.microsoft", **attributes), inputs


@pytest.mark.parametrize("quant_type", [0, 1])
def test_every_code_means_what_it_does_in_onnxruntime(quant_type):
    model, inputs = matmul_bnb4(quant_type)
    assert_rewritten(typed_by_onnxruntime(model, inputs), inputs, RULE, tolerance=1e-6)


def test_float16():
    wanted = run_onnxruntime(*matmul_bnb4())
    assert_rewritten(*matmul_bnb4(dtype=np.float16), RULE, wanted=wanted, tolerance=2e-3)


@pytest.mark.parametrize(
    ("attributes", "words"), [({"transB": 0}, "transB"), ({"quant_type": 2}, "quant_type is 2"), ({"N": 8}, "8 x 21")]
)
def test_refusals(attributes, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.load(*matmul_bnb4(**attributes)).repair()
