"""A comparison passes only what was checked, and fails no sound model."""

import numpy as np
import onnxruntime
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, one_node, run_onnxruntime
from workbench.importers.registry import IMPORTERS


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_an_output_with_no_reference_is_unchecked(precision, tmp_path):
    text = "g (float[4] x) => (float[4] y, float[4] z) { a = local.Squash(x)  y = Neg(a)  z = Abs(x) }"
    squash = wb.importer("Squash", domain="local")(lambda x: wb.ops.relu(x))
    try:
        result = wb.load(parsed(text)).compare(precision=precision)
    finally:
        IMPORTERS.remove(squash)
    result.save(tmp_path / "run.json")
    for each in (result, wb.read_run(tmp_path / "run.json")):
        assert (each.verdict, each.passed, each.unchecked) == ("unchecked", False, ("y",))
        assert "Unchecked: there is no reference for 'y'" in repr(each)


def test_a_float16_export_is_held_to_float16s_tolerance():
    text = "g (float16[8, 64] x) => (float16[8, 64] y) { a = MatMul(x, w)  b = Softmax(a)  y = MatMul(b, w) }"
    result = wb.load(parsed(text, constants={"w": floats(64, 64).astype("f2") / 8})).compare()
    assert (result.tolerance, result.verdict) == (0.01, "passed")


def test_an_output_that_is_all_rounding_passes():
    text = "g (float[64, 999] x) => (float[64, 1] y) { n = LayerNormalization(x, ones)  y = ReduceMean(n, last) }"
    result = wb.load(parsed(text, constants={"ones": np.ones(999, "f4"), "last": np.int64([1])})).compare()
    assert result.passed and [note.nodes for note in result.notes if note.code == "model-amplifies"] == [("y",)]


def test_both_figures_are_given_where_a_session_computes_otherwise():
    random, inputs = np.random.default_rng(0), {"a": floats(4, 64)}
    weights = {"b": random.integers(0, 256, (8, 2, 16), np.uint8), "scales": abs(floats(16)) + 0.1}
    settings = {"K": 64, "N": 8, "bits": 4, "block_size": 32, "accuracy_level": 4}
    model = one_node("MatMulNBits", inputs, weights, domain="com.microsoft", **settings)
    bench, measured = wb.load(model, inputs), run_onnxruntime(model, inputs)["y0"]
    repair = bench.repair()
    repaired = onnxruntime.InferenceSession(repair.stages[0].SerializeToString()).run(None, inputs)[0]
    for notes, found in ((bench.compare().notes, bench.run()["y0"]), (repair.notes, repaired)):
        error = np.linalg.norm(found - measured) / np.linalg.norm(measured)
        (note,) = (note for note in notes if note.code == "plain-session")
        assert float(note.split()[-1].rstrip(".")) == pytest.approx(error, rel=0.02, abs=1e-5)
