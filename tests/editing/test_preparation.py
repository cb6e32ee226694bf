import numpy as np
import onnx
import pytest
from PIL import Image

import workbench as wb
from tests.data.batches import batches_for
from tests.graphs import parsed
from tests.oracles import assert_same, needs_tensorrt, run_onnxruntime
from workbench.bench import setup_of
from workbench.support.errors import BadInput

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), np.uint8)
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
NORMALIZED = ((PIXELS / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)


def negation(shape="batch,3,height,6", dtype="float"):
    return parsed(f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = Neg(x) }}")


def saved_run(bench, folder, pixels):
    model = bench.save(folder / "prepared.onnx")[0]
    onnx.checker.check_model(model, full_check=True)
    return run_onnxruntime(onnx.load(model), {"x": pixels})["y"]


@pytest.mark.parametrize(
    ("options", "pixels"),
    [
        ({"mean": MEAN, "std": STD}, PIXELS),
        ({"normalize": "imagenet", "pixels": "bgr"}, PIXELS[..., ::-1]),
        ({"normalize": "imagenet", "color": "bgr", "pixels": "bgr"}, PIXELS),
        ({"divide": 1, "mean": np.multiply(MEAN, 255), "std": np.multiply(STD, 255)}, PIXELS),
        ({"normalize": "imagenet", "layout": "chw", "color": "bgr"}, PIXELS[..., ::-1].transpose(0, 3, 1, 2)),
        ({}, PIXELS),
    ],
)
def test_the_model_prepares_pixels_as_numpy_does(options, pixels, tmp_path):
    prepared = wb.load(negation(), inputs={"x": NORMALIZED}).with_preparation(**options)
    np.testing.assert_array_equal(prepared.inputs["x"], pixels, strict=True)
    np.testing.assert_allclose(saved_run(prepared, tmp_path, pixels), -NORMALIZED, atol=1e-5)


def test_a_grey_model_in_float16_with_its_channel_last_is_prepared(tmp_path):
    prepared = wb.load(negation("batch,5,6,1", "float16")).with_preparation(normalize="half")
    grey = PIXELS[..., :1]
    np.testing.assert_allclose(saved_run(prepared, tmp_path, grey), 1 - grey / 127.5, atol=1e-3)


@needs_tensorrt
def test_the_range_moves_with_the_axes_and_tensorrt_builds_it():
    bench = wb.load(negation(), inputs={"x": NORMALIZED}, max_shapes="x:4x3x9x6").with_preparation(pixels="bgr")
    assert setup_of(bench).loaded.build_options().profiles[0]["x"][2] == (4, 9, 6, 3)
    assert bench.verdict().converts


def test_settings_that_cannot_have_made_the_sample_get_a_warning():
    notes = wb.load(negation(), inputs={"x": NORMALIZED}).with_preparation(divide=255).notes
    [warning] = [note for note in notes if note.severity == "warning"]
    assert warning.code == "preparation-unlike-sample"
    assert "normalize=imagenet" in warning


def test_no_scale_is_guessed_that_the_sample_contradicts():
    with pytest.raises(BadInput, match="shows no usual scale"):
        wb.load(negation(), inputs={"x": NORMALIZED * 0.9}).with_preparation()


def test_a_data_set_reaches_the_saved_model_as_its_pixels(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "0.png")
    prepared = wb.load(negation(), inputs={"x": NORMALIZED}).with_preparation(pixels="bgr")
    data = wb.dataset([tmp_path / "0.png"], "normalize=imagenet")
    again = wb.load(*prepared.save(tmp_path / "prepared.onnx"))
    [batch] = batches_for(again, data)
    assert_same(batch.inputs, {"x": PIXELS[:1, ..., ::-1]})


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (negation("batch,7"), {}, "No such input takes images"),
        (negation(), {"input": "z"}, "no input 'z'"),
        (negation(), {"mean": (1, 2)}, "one for each of 3 channels"),
        (negation(), {"std": 0}, "above zero"),
        (negation(), {"divide": float("nan")}, "finite"),
        (negation(), {"pixels": "yuv"}, "rgb or bgr"),
    ],
)
def test_a_preparation_that_cannot_be_made_says_why(model, options, cause):
    with pytest.raises(BadInput, match=cause):
        wb.load(model).with_preparation(**options)


def test_pixels_are_not_prepared_twice():
    with pytest.raises(BadInput, match="uint8 pixels already"):
        wb.load(negation()).with_preparation().with_preparation()
