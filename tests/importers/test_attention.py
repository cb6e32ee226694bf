import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, one_node


def assert_native(model, inputs, tolerance=1e-4):
    bench = wb.load(model, inputs, target="rtx")
    assert bench.convert()[0].status == "native"
    wanted = {"y0": ReferenceEvaluator(model).run(None, inputs)[0]}
    assert_same(bench.run(), wanted, tolerance=tolerance)
    if HAS_TENSORRT:
        assert bench.build().serialized
        assert_same(bench.nvidia().run(), wanted, tolerance=tolerance)


def heads(dtype, size=16):
    shapes = {"q": (2, 4, 5, size), "k": (2, 2, 7, size), "v": (2, 2, 7, size)}
    return {name: floats(*shape, seed=ord(name)).astype(dtype) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("mask", "attributes"),
    [
        ({}, {"is_causal": 1, "scale": 0.2}),
        ({"m": floats(5, 7) > -1}, {}),
        ({"m": floats(2, 1, 5, 7).astype(np.float16)}, {}),
    ],
)
def test_fused_attention(mask, attributes):
    inputs = heads(np.float16) | mask
    assert_native(one_node("Attention", inputs, opset=23, **attributes), inputs, 2e-2)


def test_attention_on_three_axes():
    inputs = {name: floats(2, 4, 24, seed=ord(name)) for name in "qkv"}
    dynamic = {name: {1: "length"} for name in inputs}
    assert_native(one_node("Attention", inputs, opset=23, dynamic=dynamic, q_num_heads=3, kv_num_heads=3), inputs)


@pytest.mark.parametrize(
    ("inputs", "order", "words"),
    [
        (heads(np.float32), None, "float32"),
        (heads(np.float16, 8), None, "heads of 8"),
        ({"q": heads(np.float16)["q"]}, "qqq", "crashes"),
    ],
)
def test_attention_that_the_parser_cannot_build_is_refused(inputs, order, words):
    model = one_node("Attention", inputs, order=order, opset=23)
    assert words in wb.load(model, inputs, target="rtx").step().diagnostic.cause


@pytest.mark.parametrize(("shape", "attributes"), [((2, 4, 3, 8), {"interleaved": 1}), ((2, 3, 32), {"num_heads": 4})])
def test_rotary_embedding(shape, attributes):
    inputs = {"x": floats(*shape), "cos": floats(9, 2), "sin": floats(9, 2, seed=1), "at": ints([0, 1, 2], [8, 3, 3])}
    assert_native(one_node("RotaryEmbedding", inputs, opset=23, rotary_embedding_dim=4, **attributes), inputs)


def test_cache_update():
    inputs = {"cache": floats(2, 2, 8, 4), "new": floats(2, 2, 3, 4, seed=1), "at": ints(5, 1)}
    assert_native(one_node("TensorScatter", inputs, opset=24), inputs)
