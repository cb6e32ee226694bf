"""No DeepStream runs here. The config is read as a key file, and its keys are applied as NVIDIA's guide says."""

from configparser import ConfigParser

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.ship.device import manifest_of
from workbench.support.errors import BadInput

CONFIG = "deepstream/config_infer.txt"
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def bench_of(inputs="float[n, 3, 6, 8] x", body="y = Tanh(x)", outputs="y", sample=None, **options):
    model = parsed(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset=17)
    return wb.load(model, sample, **{"target": "deepstream:7.1"} | options)


def keys_in(folder):
    parser = ConfigParser()
    parser.read_string((folder / CONFIG).read_text())
    return dict(parser["property"])


def as_nvinfer_feeds(keys, pixels):
    """Return the input for an RGB frame of the model's size."""
    pixels = {"0": pixels, "1": pixels[..., ::-1]}[keys["model-color-format"]]
    values = float(keys["net-scale-factor"]) * (pixels - np.float64(keys.get("offsets", "0").split(";")))
    return {"0": values.transpose(2, 0, 1), "1": values}[keys["network-input-order"]][None].astype(np.float32)


def codes_of(shipment):
    return {note.code for note in shipment.notes}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for number in range(4):
        Image.fromarray(np.roll(PIXELS, number, 0)).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize(
    ("prepare", "wanted", "fit", "differs"),
    [
        (None, PIXELS / 255, ("0", None), False),
        ("letterbox=auto pad=0 normalize=half", PIXELS / 127.5 - 1, ("1", "1"), False),
        ("letterbox=auto align=corner divide=1 color=bgr mean=1,2,3", PIXELS[..., ::-1] - [1, 2, 3], ("1", None), True),
        ("resize=6 crop=6x8", PIXELS / 255, ("0", None), True),
    ],
)
def test_frames_are_prepared_as_the_data_was(tmp_path, frames, prepare, wanted, fit, differs):
    shipment = bench_of(shapes="n=1", max_shapes="n=4").ship(
        tmp_path, precision="fp16", data=wb.dataset(frames, prepare)
    )
    keys = keys_in(tmp_path)
    np.testing.assert_allclose(as_nvinfer_feeds(keys, PIXELS)[0], wanted.transpose(2, 0, 1), atol=1e-5)
    assert (keys["maintain-aspect-ratio"], keys.get("symmetric-padding")) == fit
    assert ("nvinfer-frames-differ" in codes_of(shipment)) == differs
    assert (keys["batch-size"], keys["infer-dims"]) == ("4", "3;6;8")
    engine = (tmp_path / CONFIG).parent / keys["model-engine-file"]
    assert engine.resolve() == tmp_path / manifest_of(tmp_path)["stages"][0]["engine"]


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (PIXELS / 255, "0.003921568627"),
        (PIXELS, "1"),
        (PIXELS * 0, "FILL_IN"),
        (PIXELS / 100, "FILL_IN"),
        ((PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], "FILL_IN"),
    ],
)
def test_a_sample_may_show_the_scale_but_never_the_colours(tmp_path, values, scale):
    shipment = bench_of("float[1, 6, 8, 3] x", sample={"x": np.float32(values[None])}).ship(tmp_path)
    keys = keys_in(tmp_path)
    assert (keys["net-scale-factor"], keys["model-color-format"]) == (scale, "FILL_IN")
    assert (keys["network-input-order"], keys["infer-dims"]) == ("1", "3;6;8")
    assert "nvinfer-incomplete" in codes_of(shipment)


@pytest.mark.parametrize(("values", "scale"), [(PIXELS / 127.5 - 1, "0.007843137255"), (PIXELS / 100, "FILL_IN")])
def test_a_bare_folder_of_images_gives_its_scale_unless_the_sample_contradicts_it(tmp_path, frames, values, scale):
    bench_of("float[1, 6, 8, 3] x", sample={"x": np.float32(values[None])}).ship(
        tmp_path, precision="fp16", data=frames
    )
    keys = keys_in(tmp_path)
    assert (keys["net-scale-factor"], keys["model-color-format"]) == (scale, "0")


def test_a_models_own_preparation_gets_plain_pixels(tmp_path):
    bench = bench_of("float[1, 3, 6, 8] x").with_preparation(normalize="imagenet", pixels="bgr")
    assert "nvinfer-incomplete" not in codes_of(bench.ship(tmp_path))
    wanted = np.tanh((PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    found = bench.run({"x": as_nvinfer_feeds(keys_in(tmp_path), PIXELS)})["y"]
    np.testing.assert_allclose(found[0], wanted, atol=1e-5)


def test_frames_whose_samples_meet_are_not_batched(tmp_path):
    bench_of(body="y = Softmax <axis = 0> (x)", shapes="n=1", max_shapes="n=4").ship(tmp_path)
    assert keys_in(tmp_path)["batch-size"] == "1"


@pytest.mark.parametrize(
    ("bench", "said"),
    [
        (lambda: wb.load(*staged_models.speech(), target="deepstream:7.1"), "2 stages"),
        (lambda: bench_of("float[1, 3, 6, 8] x, float[1] k", "y = Mul(x, k)"), "one image"),
        (lambda: bench_of("float[1, 8] x"), "1 or 3 channels"),
        (lambda: bench_of("uint8[1, 6, 8, 3] x", "y = Cast <to = 1> (x)"), "is uint8"),
        (lambda: bench_of("float[1, 3, 6, 8] x", "y = NonZero(x)"), "known only after"),
        (lambda: bench_of("float[1, 3, 6, 8] x", "y = Transpose(x)"), "first axis for the frames"),
    ],
)
def test_what_nvinfer_cannot_run_gets_no_config(tmp_path, bench, said):
    [note] = [note for note in bench().ship(tmp_path).notes if note.code == "not-for-nvinfer"]
    assert said in note and not (tmp_path / "deepstream").exists()


def test_edits_survive_a_new_engine(tmp_path):
    bench = bench_of(shapes="n=1", max_shapes="n=4")
    bench.ship(tmp_path)
    old = keys_in(tmp_path)
    mine = "interval=2\n\n[class-attrs-all]\ntopk=20\n"
    (tmp_path / CONFIG).write_text((tmp_path / CONFIG).read_text().replace("FILL_IN", "1") + mine)
    shipment = bench.ship(tmp_path, precision="fp16")
    keys = keys_in(tmp_path)
    assert keys["model-engine-file"] != old["model-engine-file"] and (tmp_path / CONFIG).read_text().endswith(mine)
    assert keys["net-scale-factor"] == keys["model-color-format"] == "1"
    assert "nvinfer-incomplete" not in codes_of(shipment)
    with pytest.raises(BadInput, match="no such config"):
        bench_of(shapes="n=1", max_shapes="n=4", target="jetpack:6.2").ship(tmp_path)
