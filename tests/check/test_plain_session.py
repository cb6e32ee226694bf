"""A repair's second figure is the one that a user gets from default onnxruntime sessions of the two files."""

import numpy as np
import onnxruntime
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats

# onnxruntime fuses the Add into the norm only where a file declares the shape of `rows`, as a repaired one does.
# The fused kernel rounds in another way, which tips some codes.
QUANTIZED = """
    g (float[n, 384] x, float[2, m, 384] skip) => (float[2, m, 8] y) {
        size = Shape(skip)
        rows = Reshape(x, size)
        sum = Add(rows, skip)
        normed = LayerNormalization(sum, gain, bias)
        codes, scale, zero = DynamicQuantizeLinear(normed)
        product = MatMulInteger(codes, w, zero)
        wide = Cast<to = 1>(product)
        y = Mul(wide, scale)
    }"""


def test_the_figure_holds_for_the_saved_file_whose_shapes_let_more_fuse(tmp_path):
    random = np.random.default_rng(0)
    weights = {"gain": floats(384), "bias": floats(384), "w": random.integers(-64, 64, (384, 8), np.int8)}
    inputs = {"x": random.standard_normal((512, 384), "f4"), "skip": random.standard_normal((2, 256, 384), "f4")}
    model = parsed(QUANTIZED, constants=weights)
    repair = wb.load(model, inputs).repair()
    (path,) = repair.save(tmp_path / "repaired.onnx")
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    (found,) = onnxruntime.InferenceSession(path).run(None, inputs)
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    (note,) = (note for note in repair.notes if note.code == "plain-session")
    assert float(note.split()[-1].rstrip(".")) == pytest.approx(error, rel=0.02)
    assert repr(repair).splitlines()[2] == note  # It comes right after the first figure.


def test_a_float16_export_says_how_onnxruntime_computes_it():
    model = parsed("g (float16[8, 64] x) => (float16[8, 64] y) { a = Exp(x)  y = Softmax(a) }")
    assert "FP16 operators in FP32" in repr(wb.load(model).compare())


def test_a_repair_of_a_model_that_draws_noise_says_that_sessions_differ():
    text = "g (float[2, 2] x) => (float y) { noise = RandomNormalLike(x)  sum = Add(x, noise)  y = Det(sum) }"
    repair = wb.load(parsed(text)).repair()
    assert repair.error < 1e-5 and "each draws its own" in repr(repair)
