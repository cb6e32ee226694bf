import subprocess
import sys

import numpy as np
import onnx
import onnx.utils
import onnxruntime
import pytest

import workbench as wb
from workbench import samples
from workbench.data.inputs import load_inputs
from workbench.model import load_model
from workbench.samples import SAMPLES, sample_folder
from workbench.support.errors import BadInput


def run(name, **feeds):
    return onnxruntime.InferenceSession(sample_folder(name) / "model.onnx").run(None, feeds)[0]


def arrays(name, file="inputs.npz"):
    with np.load(sample_folder(name) / file) as archive:
        return dict(archive)


def parser_errors(proto):
    trt = pytest.importorskip("tensorrt_rtx", reason="TensorRT is not installed")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    parser.parse(proto.SerializeToString())
    return [parser.get_error(index).desc() for index in range(parser.num_errors)]


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_is_valid_and_runs_on_its_own_and_on_generated_inputs(name):
    folder = sample_folder(name)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    model = load_model(folder / "model.onnx")
    given = load_inputs(model, folder / "inputs.npz")
    assert model.notes == given.notes == ()
    assert (folder / "make.py").is_file()
    assert np.isfinite(run(name, **given.arrays)).all()
    assert np.isfinite(run(name, **wb.load(folder / "model.onnx").inputs)).all()


def test_digits_reads_images_that_calibration_never_saw():
    labelled, calibration = arrays("digits", "labelled.npz"), arrays("digits", "calibration.npz")
    assert len(labelled["labels"]) > 500
    assert (run("digits", image=labelled["image"]).argmax(1) == labelled["labels"]).mean() > 0.98
    assert {image.tobytes() for image in labelled["image"]}.isdisjoint(i.tobytes() for i in calibration["image"])


def test_digits_keeps_the_layers_that_it_is_there_to_show():
    operators = {node.op_type for node in onnx.load(sample_folder("digits") / "model.onnx").graph.node}
    assert operators >= {"Conv", "BatchNormalization", "MaxPool", "Add"}


def test_transformer_ignores_padding():
    feeds = arrays("transformer")
    length = feeds["attention_mask"][2].sum()
    assert length < feeds["attention_mask"].shape[1]
    unpadded = {name: array[2:3, :length] for name, array in feeds.items()}
    np.testing.assert_allclose(run("transformer", **unpadded)[0], run("transformer", **feeds)[2], atol=1e-5)


@pytest.mark.parametrize("name", ["digits", "transformer"])
def test_nvidia_parses_the_sound_samples(name):
    assert parser_errors(onnx.load(sample_folder(name) / "model.onnx")) == []


def test_nvidia_refuses_three_nodes_of_broken_for_three_reasons():
    model = onnx.shape_inference.infer_shapes(onnx.load(sample_folder("broken") / "model.onnx"))
    extractor = onnx.utils.Extractor(model)
    constants = {tensor.name for tensor in model.graph.initializer}
    refusals = {}
    for node in model.graph.node:
        alone = extractor.extract_model([name for name in node.input if name not in constants], [node.output[0]])
        if errors := parser_errors(alone):
            refusals[node.name] = errors[0]
    assert list(refusals) == ["/spectrum/DFT", "/bands/ScatterND", "/norm/BatchNormalization"]
    assert len(set(refusals.values())) == 3


def test_samples_stay_small():
    assert sum(file.stat().st_size for file in samples.bundled("sample_models").glob("*/*.*")) < 600_000


def test_an_installed_package_uses_its_own_copy(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    (inside := tmp_path / "workbench" / "bundled" / "notebooks").mkdir(parents=True)
    monkeypatch.setattr(samples, "__file__", str(tmp_path / "workbench" / "samples.py"))
    assert samples.bundled("notebooks").samefile(inside)


def test_unknown_sample_lists_the_known():
    with pytest.raises(BadInput, match="digits, transformer, decoder, detector, broken"):
        sample_folder("../digits")


def test_importing_samples_loads_nothing_heavy():
    code = "import sys, workbench.samples; print(sorted({'numpy', 'onnx'} & set(sys.modules)))"
    root = samples.bundled("sample_models").parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "[]"
