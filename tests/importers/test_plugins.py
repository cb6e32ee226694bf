"""Users' own operators, plugins, and the operators that only classic TensorRT builds."""

import pickle

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, needs_tensorrt, one_node, run_onnxruntime
from workbench.network.layers.plugin import Plugin
from workbench.targets.target import Target
from workbench.trt.client import worker_for

INPUTS = {"x": floats(2, 3)}

CELL = """
import workbench as wb

@wb.importer("Squash", domain="acme")
def squash(x, *, gain=1.0):
    return wb.ops.tanh(x * gain) * FACTOR
"""


@pytest.fixture(autouse=True)
def own_registry():
    yield
    wb.unregister()


def squash(target, **attributes):
    return wb.load(one_node("Squash", INPUTS, domain="acme", gain=2.0, **attributes), INPUTS, target=target)


def test_importer_in_a_cell_turns_the_row_green_and_can_be_run_again():
    bench = squash("rtx")
    assert bench.convert()[0].status == "unsupported"
    for factor in (1, 3):
        exec(CELL, {"__name__": "__main__", "FACTOR": factor})
        assert bench.support().status.tolist() == ["native"]
        assert_same(bench.run(), {"y0": np.tanh(INPUTS["x"] * 2) * factor})
    assert not HAS_TENSORRT or bench.build().serialized


def test_plugin_runs_by_its_reference_on_classic_and_is_refused_on_rtx():
    calls = []

    @wb.plugin("Squash")
    def reference(x, *, gain):
        calls.append(gain)
        return np.tanh(x * gain)

    bench = squash("classic", plugin_version="3", plugin_namespace="acme")
    (step,) = bench.convert()
    assert step.status == "plugin"
    assert_same(bench.run(), {"y0": np.tanh(INPUTS["x"] * 2)})
    bench.compare()
    assert calls == [2.0, 2.0]
    sent = pickle.loads(pickle.dumps(step.calls[0].layer))
    assert (sent.version, sent.namespace, sent.fields, sent.reference) == ("3", "acme", {"gain": 2.0}, None)
    refused = squash("rtx").step()
    assert refused.status == "unsupported"
    assert "no plugin API" in refused.diagnostic.cause


def test_plugin_with_declared_outputs():
    @wb.plugin("Squash", outputs=lambda x: [(x.dtype, x.shape[:1]), ("int32", [None])])
    def reference(x, *, gain):
        return x.sum(1) * gain, np.flatnonzero(x > 0)

    wanted = {"y0": INPUTS["x"].sum(1) * 2, "y1": np.flatnonzero(INPUTS["x"] > 0)}
    assert_same(squash("classic", outputs=2).run(), wanted)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x, *, gain: x.T, r"gave float32\[3, 2\]"),
        (lambda x, *, gain: 1 / 0, "ZeroDivision"),
        (lambda x: x, "gain"),
    ],
)
def test_faulty_reference_is_named(reference, words):
    wb.plugin("Squash")(reference)
    with pytest.raises(wb.WorkbenchError, match=words):
        squash("classic").run()


def test_undeclared_plugin_takes_its_types_from_the_model_and_cannot_run():
    model = one_node("Squash", INPUTS, domain="acme", plugin_version="2")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y0", 1, [2, 3]))
    bench = wb.load(model, INPUTS, target="classic")
    assert bench.step().status == "plugin"
    with pytest.raises(wb.WorkbenchError, match="no NumPy reference"):
        bench.run()


def on_classic(model, inputs, status):
    bench = wb.load(model, inputs, target="classic")
    assert bench.step().status == status
    return bench.run()


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "sampling_ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, sampling_ratio):
    boxes = np.float32([[0, 0, 9, 9], [2.5, 1, 20, 7], [-4, 3, 3.2, 3.5]])
    inputs = {"x": floats(2, 3, 6, 7), "boxes": boxes, "samples": ints(0, 1, 1)}
    settings = {"mode": mode, "sampling_ratio": sampling_ratio, "spatial_scale": 0.5}
    model = one_node("RoiAlign", inputs, opset=opset, output_height=2, output_width=3, **settings)
    assert_same(on_classic(model, inputs, "plugin"), run_onnxruntime(model, inputs))


def test_non_zero():
    inputs = {"x": floats(3, 4) > 0}
    model = one_node("NonZero", inputs)
    assert_same(on_classic(model, inputs, "native"), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_suppression_keeps_onnxs_rows_in_onnxs_order(center_point_box):
    inputs = {"boxes": abs(floats(2, 30, 4)), "scores": floats(2, 3, 30, seed=1)}
    limits = {"most": ints(20), "overlap": np.float32([0.2])}
    model = one_node("NonMaxSuppression", inputs, limits, center_point_box=center_point_box)
    assert on_classic(model, inputs, "rewritten")["y0"].tolist() == run_onnxruntime(model, inputs)["y0"].tolist()


@needs_tensorrt
def test_registry_is_searched_by_name_and_version():
    """TensorRT-RTX can't add a plugin, but has the same registry."""
    find = worker_for(Target()).call
    with pytest.raises(wb.WorkbenchError, match="no plugin ROIAlign_TRT of version '9'"):
        find("adapters.plugin.find_creator", Plugin("ROIAlign_TRT", "9"), activity="Looking")
    with pytest.raises(wb.WorkbenchError, match="could not be loaded"):
        find("adapters.plugin.find_creator", Plugin("Squash", library="absent.so"), activity="Looking")


def test_whichever_of_an_importer_and_a_plugin_is_registered_last_counts():
    bench = squash("classic")
    for _ in range(2):
        exec(CELL, {"__name__": "__main__", "FACTOR": 1})
        assert bench.convert()[0].status == "native"
        wb.plugin("Squash")(lambda x, *, gain: x * gain)
        assert bench.convert()[0].status == "plugin"
