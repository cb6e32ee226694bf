import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest

import workbench as wb
from tests.oracles import floats, ints, one_node
from workbench import backend

X = floats(2, 3)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["array", "list", "dict"])
def test_outputs_go_by_position_and_by_name(inputs):
    outputs = backend.prepare(one_node("Neg", {"x": X})).run(inputs)
    np.testing.assert_array_equal(outputs[0], -X)
    assert outputs["y0"] is outputs[0]


def test_one_node_runs_with_its_parameters_as_constants():
    (y,) = backend.run_node(onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["y"]), [X, ints(1)])
    np.testing.assert_array_equal(y, X[:, None])


def test_an_output_has_its_declared_type():
    x = X.astype(np.float64)
    assert backend.run_model(one_node("Neg", {"x": x}), [x])[0].dtype == np.float64


def test_what_cannot_run_is_refused_at_once():
    model = one_node("Unknown", {"x": X}, domain="other")
    assert not backend.is_compatible(model)
    assert not backend.supports_device("TPU")
    with pytest.raises(wb.Unsupported, match="other::Unknown"):
        backend.prepare(model)
    with pytest.raises(wb.WorkbenchError, match="takes 1 inputs, but got 2"):
        backend.run_model(one_node("Neg", {"x": X}), [X, X])


@pytest.mark.filterwarnings("ignore")
def test_onnxs_own_runner_drives_it():
    runner = onnx.backend.test.BackendTest(backend).include(r"^test_(relu|top_k|gemm_alpha)_cpu$")
    result = runner.test_suite.run(unittest.TestResult())
    assert (result.errors, result.failures) == ([], [])
    assert result.testsRun - len(result.skipped) == 3
