import numpy as np
import pytest
from PIL import Image, ImageOps

import workbench as wb
from tests.data.batches import batches_for, reader_for
from tests.graphs import parsed
from workbench.samples import sample_folder

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "0.png")
    return tmp_path / "0.png"


def taking(declared, **options):
    return wb.load(parsed(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"), **options)


@pytest.mark.parametrize(
    ("settings", "size", "grey", "centring"),
    [
        ("letterbox=32", (32, 32), 114, 0.5),
        ("letterbox=10x60 pad=0", (60, 10), 0, 0.5),
        ("letterbox=80 align=corner", (80, 80), 114, 0),
    ],
)
def test_a_letterbox_is_what_pillow_pads(picture, settings, size, grey, centring):
    [sample] = wb.dataset([picture], f"{settings} divide=1 layout=hwc")
    padding = {"color": (grey,) * 3, "centering": (centring, centring)}
    wanted = ImageOps.pad(Image.fromarray(PIXELS), size, Image.Resampling.BILINEAR, **padding)
    np.testing.assert_allclose(sample["pixel_values"], np.asarray(wanted), atol=1)


def test_boxes_and_masks_follow_their_image_into_the_letterbox(picture):
    mask = np.zeros((20, 40), np.uint8)
    mask[:, 20:] = 1
    boxed, masked = wb.dataset([(picture, [[10, 0, 40, 20, 2]]), (picture, mask)], "letterbox=20")
    assert boxed["labels"].tolist() == [[5, 5, 20, 15, 2]]
    assert masked["labels"][[0, 10, 10, 19], [0, 9, 10, 19]].tolist() == [255, 0, 1, 255]


def test_the_labels_of_an_image_that_stays_as_it_is_may_have_any_form(picture):
    [sample] = wb.dataset([(picture, [[0.5, 0.5, 0.2, 0.1]])], "normalize=imagenet")
    assert sample["labels"].tolist() == [[0.5, 0.5, 0.2, 0.1]]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[n,3,8,16]", (1, 3, 8, 16)),
        ("float[n,8,16,3]", (1, 8, 16, 3)),
        ("float[n,1,8,16]", (1, 1, 8, 16)),
        ("float[n,8,16]", (1, 8, 16)),
        ("float[3,8,16]", (3, 8, 16)),
        ("float[n,3,10,width]", (1, 3, 10, 20)),
        ("float[n,3,height,width]", (1, 3, 20, 40)),
        ("uint8[n,8,16,3]", (1, 8, 16, 3)),
    ],
)
def test_a_folder_of_images_follows_the_models_input(picture, declared, shape):
    [batch] = batches_for(taking(declared), picture.parent)
    x = batch.inputs["x"]
    assert x.shape == shape
    white = 255 if declared.startswith("uint8") else 1
    assert x.mean() / white == pytest.approx(PIXELS.mean() / 255, abs=0.02)


def test_the_loaded_sample_shows_the_scale(picture):
    halved = (PIXELS[None] / 127.5 - 1).astype(np.float32)
    [batch] = batches_for(taking("float[n,20,40,3]", inputs={"x": halved}), picture.parent)
    np.testing.assert_allclose(batch.inputs["x"], halved, atol=1e-6)


@pytest.mark.parametrize(("settings", "codes"), [(None, ["images-scale-unknown"]), ("divide=255", [])])
def test_a_scale_that_nothing_shows_is_not_taken_in_silence(picture, settings, codes):
    reader = reader_for(taking("float[n,20,40,3]"))
    list(reader.batches(wb.dataset(picture.parent, settings), "data"))
    assert [note.code for note in reader.notes] == codes


def test_an_unusual_scale_and_a_stretch_are_told(picture):
    reader = reader_for(taking("float[n,20,20,3]", inputs={"x": PIXELS[None, :, :20] / np.float32(7)}))
    list(reader.batches(picture.parent, "data"))
    assert {note.code: note.severity for note in reader.notes} == {
        "images-scale-unknown": "warning",
        "images-stretched": "info",
    }


def test_a_folder_of_grey_pngs_is_tuned_on_with_no_settings(tmp_path):
    folder = sample_folder("digits")
    labelled = np.load(folder / "labelled.npz")
    for number, (image, label) in enumerate(zip(labelled["image"][:60], labelled["labels"], strict=False)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray((image[0] * 255).round().astype(np.uint8)).save(tmp_path / str(label) / f"{number}.png")
    tuned = wb.load(folder / "model.onnx", inputs=folder / "inputs.npz").tune("fp16", data=tmp_path, metric="top1")
    assert "(from 1 to 1;" in " ".join(str(tuned).split())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [("letterbox=64 crop=32", "sets the size"), ("pad=0", "for a letterbox"), ("letterbox=64 pad=300", "can't be")],
)
def test_settings_that_do_not_go_together_are_refused(picture, settings, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.dataset([picture], settings)
