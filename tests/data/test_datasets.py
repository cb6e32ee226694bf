import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from PIL import Image

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats
from tests.precision.models import DIGITS, digit_folders, sample
from workbench.check.measuring import measure_for
from workbench.cli import main
from workbench.data.batches.array_sets import digests_of_files
from workbench.data.batches.reader import Reader
from workbench.data.batches.splits import Samples
from workbench.data.inputs import load_inputs
from workbench.data.roles import assign_roles
from workbench.model import load_model

WORDS = ["[PAD]", "[UNK]", "the", "café", "is", "open", "naïve", "€"]
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
}


def written(path, content):
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


def only(data):
    [found] = data
    return next(iter(found.values()))


def reader_for(proto, inputs, roles=None):
    """Return a reader for a model whose samples are independent."""
    model = load_model(proto)
    assign_roles(model.ir.graph, roles or {})
    return Reader(model, load_inputs(model, inputs), SimpleNamespace(holds=lambda *_, **__: True, joins_images=False))


def batches(model, inputs, data, roles=None):
    reader = reader_for(model, inputs, roles)
    found = list(reader.batches(data, "data"))
    return found, [note.code for note in reader.notes]


@pytest.fixture
def picture(tmp_path):
    """Red counts rows, and green columns."""
    rows, columns = np.mgrid[:40, :60]
    Image.fromarray(np.uint8(np.dstack([rows, columns, 0 * rows + 255]))).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_class_folders_give_labels_and_strays_a_note(tmp_path, picture):
    for folder in ("set/dog", "set/cat/indoors", "set/cow", "set/.ipynb_checkpoints"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("dog/1.PNG", "cat/indoors/2.png", "dog/._1.PNG", "dog/notes.txt", ".ipynb_checkpoints/1.png"):
        (tmp_path / "set" / name).write_bytes(picture.read_bytes())
    data = wb.dataset(tmp_path / "set", lambda path: {"x": np.array(int(path.stem))})
    assert data.classes == {"cat": 0, "cow": 1, "dog": 2}
    assert {int(each["x"]): int(each["labels"]) for each in data} == {1: 2, 2: 0}
    assert [note.code for note in data.notes] == ["stray-files"]
    assert "3 stray files" in repr(data) and "dog/notes.txt" in repr(data)


def test_a_file_that_cannot_be_read_is_named(tmp_path, picture):
    (tmp_path / "cut.png").write_bytes(picture.read_bytes()[:60])
    with pytest.raises(wb.WorkbenchError, match=r"Can't prepare 'cut\.png'"):
        list(wb.dataset(tmp_path))
    (tmp_path / "noise.wav").write_bytes(b"RIFF")
    with pytest.raises(wb.WorkbenchError, match=r"Can't prepare 'noise\.wav'"):
        list(wb.dataset(tmp_path, "rate=8000"))


def test_settings_resize_crop_and_normalise(picture):
    cropped = only(wb.dataset(picture, "crop=20x30 divide=1 mean=1,2,3 std=2 color=bgr layout=hwc"))
    assert cropped.shape == (20, 30, 3) and cropped[0, 0].tolist() == [(255 - 1) / 2, (15 - 2) / 2, (10 - 3) / 2]
    resized = only(wb.dataset(picture, "resize=20, normalise=imagenet"))
    assert resized.shape == (3, 20, 30) and resized[2] == pytest.approx((1 - 0.406) / 0.225)


def test_a_photograph_is_turned_upright_and_16_bits_are_scaled(tmp_path, picture):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(picture).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(np.full((4, 4), 2**15, np.uint16)).save(tmp_path / "deep.png")
    assert only(wb.dataset(tmp_path / "turned.jpg")).shape == (3, 60, 40)
    assert only(wb.dataset(tmp_path / "deep.png", "color=gray")) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("config", "shape", "first_column"),
    [
        ({"size": 20}, (20, 20), 1),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 20, "crop_pct": 0.5}, (20, 20), 20),
        ({"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 30}, (30, 30), 15),
        ({"image_processor_type": "DetrImageProcessor", "size": 80, "max_size": 60, "do_pad": True}, (40, 60), 0),
    ],
)
def test_a_preprocessor_config_is_followed(config, shape, first_column, picture, tmp_path):
    written(tmp_path / "preprocessor_config.json", config | {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    pixels = only(wb.dataset(picture, tmp_path))
    assert pixels.shape == (3, *shape) and pixels[1, 0, 0] == pytest.approx(first_column / 127.5 - 1, abs=1e-6)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        ("resise=3", "Did you mean 'resize'"),
        ("crop=0", "'crop' can't be '0'"),
        ("mean=1,2", "one number or three"),
        ("nowhere.json", "neither settings nor a file"),
        ({"size": {"height": 4, "width": 4}, "do_thumbnail": True}, "'do_thumbnail' is not supported"),
        ({"size": 224, "crop_size": 200}, "a square or the shorter side"),
        ({"hidden_size": 3}, "neither a preprocessor_config"),
        ({"sampling_rate": 16000, "feature_extractor_type": "ASTFeatureExtractor"}, "only Whisper's"),
    ],
)
def test_a_preparation_that_is_not_understood_is_refused(prepare, cause, picture, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.dataset(picture, written(tmp_path / "c.json", prepare) if isinstance(prepare, dict) else prepare)


def test_audio_is_mixed_resampled_and_kept_whole(tmp_path):
    for name, seconds in (("a.wav", 1), ("b.flac", 2)):
        tone = np.sin(2 * np.pi * 440 * np.arange(44100 * seconds) / 44100)
        soundfile.write(tmp_path / name, np.stack([0.6 * tone, 0.2 * tone], 1), 44100)
    model = parsed("main (float[t] audio) => (float[t] y) { y = Relu(audio) }", opset=18)
    found, _ = batches(model, {"audio": floats(9)}, wb.dataset(tmp_path, "rate=16000"))
    short, long = sorted((batch.inputs["audio"] for batch in found), key=len)
    assert len(long) == 32000 and [batch.size for batch in found] == [1, 1]
    assert short[99:-99] == pytest.approx(0.4 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)[99:-99], abs=0.002)


def test_whispers_features_put_a_tone_in_its_band(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sin(2 * np.pi * 1000 * np.arange(8000) / 16000) / 2, 16000)
    config = {"sampling_rate": 16000, "chunk_length": 1, "n_fft": 400, "hop_length": 160, "feature_size": 80}
    config["feature_extractor_type"] = "WhisperFeatureExtractor"
    features = only(wb.dataset(tmp_path, written(tmp_path / "preprocessor_config.json", config)))
    assert features.shape == (80, 100) and features[:, 20].argmax() == 26
    assert features[:, 80] == pytest.approx(features.max() - 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_is_read_as_users_save_it(encoding, ending, tmp_path):
    (tmp_path / "a.txt").write_bytes(ending.join(["the café is open ", "", "naïve €", " "]).encode(encoding))
    data = wb.dataset(tmp_path / "a.txt", written(tmp_path / "tokenizer.json", TOKENIZER))
    assert [each["input_ids"].tolist() for each in data] == [[2, 3, 4, 5], [6, 7]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("the\r\n\r\n€ café".encode("cp1252"), "not UTF-8 text: line 3 has the byte 0x80"),
        ("the".encode("utf-16-le"), "zero bytes"),
        ("the".encode("utf-16")[:-1], "not UTF-16 text"),
    ],
)
def test_text_in_another_encoding_is_refused(content, cause, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=f"(?s){cause}.*Save the file as UTF-8"):
        list(wb.dataset(tmp_path / "a.txt", len))


def test_text_goes_to_the_inputs_that_the_user_gave_roles(tmp_path):
    roles = {"a": "mask", "b": "positions", "c": "padding", "d": "tokens", "e": "length"}
    text = "main (int64[n, t] a, int64[n, t] b, bool[n, t] c, int64[n, t] d, int64[n] e) => (y) { y = Add(a, d) }"
    data = wb.dataset(["naïve €"], written(tmp_path / "tokenizer.json", TOKENIZER))
    [batch], _ = batches(parsed(text, opset=18), None, data, roles)
    assert [x.tolist() for x in batch.inputs.values()] == [[[1, 1]], [[0, 1]], [[False, False]], [[6, 7]], [2]]
    assert batch.mask == "a"


def test_copies_of_calibration_samples_are_counted_and_too_few_get_a_warning():
    reader = reader_for(parsed("main (float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }", opset=18), None)
    seen = floats(8, 2)
    samples = Samples(reader, seen, np.concatenate([seen[:3], seen[3:] + 1]), measure_for(None))
    assert sum(batch.size for batch in samples.for_calibration()) == 8
    assert samples.repeats(samples.scored, of_search=False) == 3
    notes = samples.notes(SimpleNamespace(samples=8, generated=False), own=True)
    assert [(note.code, note.severity) for note in notes] == [("few-calibration-samples", "warning")]


def test_the_digests_of_files_follow_their_contents(tmp_path):
    found = []
    for value in (1, 1, 2):
        np.save(tmp_path / "x.npy", np.array([value]))
        found.append(digests_of_files(tmp_path))
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(("length", "ids", "mask"), [("t", [6, 7], [1, 1]), (3, [6, 7, 0], [1, 1, 0])])
def test_tokens_get_the_inputs_that_the_model_takes(length, ids, mask, tmp_path):
    ports = ", ".join(f"int64[b, {length}] {name}" for name in ("tokens", "input_mask", "position_ids"))
    body = "a = Mul(tokens, input_mask)\n y = Add(a, position_ids)\n present = Identity(past)"
    text = f"main ({ports}, float[b, p] past) => (int64[b, {length}] y, float[b, p] present) {{ {body} }}"
    inputs = dict.fromkeys(("tokens", "input_mask", "position_ids"), np.ones((1, 3), int)) | {"past": floats(1, 0)}
    data = wb.dataset(["naïve €", "the café is open"], written(tmp_path / "tokenizer.json", TOKENIZER))
    (first, _), notes = batches(parsed(text, opset=18), inputs, data)
    assert [x.tolist() for x in first.inputs.values()] == [[ids], [mask], [list(range(len(ids)))], [[]]]
    assert ("samples-cut-or-padded" in notes) == (length == 3)


def test_a_fixed_batch_is_filled_and_a_stream_survives_a_look():
    model = parsed("main (float[4, 2] x) => (float[4, 2] y) { y = Relu(x) }", opset=18)
    data = wb.dataset((np.float32([n, 0]), n % 2) for n in range(9))
    assert len(data.plot().data) == 4
    found, notes = batches(model, {"x": floats(4, 2)}, data)
    assert [batch.inputs["x"][:, 0].tolist() for batch in found] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert found[0].labels.tolist() == [0, 1, 0, 1] and notes == ["samples-left-out"]


def test_the_plot_shows_the_channels_in_the_order_that_the_model_gets(picture):
    right, swapped = (wb.dataset(picture, f"color={order}").plot() for order in ("rgb", "bgr"))
    assert (list(right.data[0].z[0][0]), list(swapped.data[0].z[0][0])) == ([0, 0, 255], [255, 0, 0])
    assert "0 to 1," in right.layout.annotations[0].text


def test_memory_stays_fixed():
    model = parsed("main (float[n, 4096] x) => (float[n, 2] y) { y = MatMul(x, w) }", constants={"w": floats(4096, 2)})

    def peak(count):
        lab = wb.load(model).precision_lab(wb.dataset(range(count), lambda seed: floats(4096, seed=seed)))
        tracemalloc.start()
        assert lab.calibration.samples > count - 100
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(1200) - peak(400) < 800 * 4096 * 4 / 20


def test_the_command_tunes_on_a_folder_of_images(tmp_path, capsys):
    settings = digit_folders(tmp_path / "digits")
    start = ["tune", str(DIGITS / "model.onnx"), "--precision", "int8", "--data", str(tmp_path / "digits")]
    main([*start, "--json"])
    assert "images-scale-unknown" in capsys.readouterr().out
    assert main([*start, "--prepare", settings, "--metric", "top1", "--budget", "0.2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["conclusive"] and result["share"] > 0.9 and "Thumbs.db" in " ".join(result["notes"])
    with pytest.raises(wb.WorkbenchError, match=r"at '\d/\d+\.png'.*must be \[batch, 1, 8, 8\]"):
        sample("digits").tune("int8", data=wb.dataset(tmp_path / "digits", "color=rgb"))
