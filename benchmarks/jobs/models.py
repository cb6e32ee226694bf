"""The models that are timed, each with the range and the target that a user would give."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import workbench as wb
from benchmarks.jobs.large_decoder import LONGEST, write_decoder

TARGET = "jetpack:6.2"
OF_TEXT = {"min_shapes": "batch=1,sequence=1", "max_shapes": "batch=8,sequence=256"}
OF_IMAGES = {"min_shapes": "batch=1", "max_shapes": "batch=8"}
RANGES = {
    "e5-small": OF_TEXT,
    "bert-ner": OF_TEXT,
    "dinov2": OF_IMAGES,
    "resnet50": OF_IMAGES,
    "minilm": {"min_shapes": "batch_size=1,sequence_length=1", "max_shapes": "batch_size=8,sequence_length=256"},
    "piper": {"min_shapes": "phonemes=20", "max_shapes": "phonemes=200"},
}
HEADER = '<ir_version: 8, opset_import: ["": 17]>'


@dataclass(frozen=True)
class Model:
    folder: Path
    """It holds model.onnx and inputs.npz."""
    options: dict[str, object] = field(default_factory=dict)
    """The arguments of `load`."""
    flags: tuple[object, ...] = ()
    """The same, for a command."""
    data: Path | None = None

    @property
    def path(self):
        return self.folder / "model.onnx"

    @property
    def inputs(self):
        return self.folder / "inputs.npz"


def ranged(folder, ranges, target=TARGET):
    options = {"target": target, **ranges}
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    return Model(folder, options, tuple(flags), folder / "data.npz")


def decoder(folder, length):
    profiles = wb.load(folder / "model.onnx", folder / "inputs.npz").decoder_profiles(1, length)
    flags = ("--target", TARGET, "--decoder-profiles", 1, length)
    return Model(folder, {"target": TARGET, "profiles": profiles}, flags)


def chain(folder, count):
    kinds = ("MatMul(t{}, w)", "Add(t{}, b)", "Tanh(t{})", "Softmax(t{})")
    nodes = " ".join(f"[n{n}] t{n + 1} = {kinds[n % 4].format(n)}" for n in range(count))
    model = onnx.parser.parse_model(f"{HEADER} chain (float[batch,8] t0) => (float[batch,8] t{count}) {{ {nodes} }}")
    arrays = {"w": np.eye(8, dtype=np.float32), "b": np.ones(8, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", t0=np.random.default_rng(0).random((2, 8), np.float32))
    return ranged(folder, OF_IMAGES)


def with_more_sentences(model, folder, times):
    """Each copy of a sentence has other tokens, and the same padding."""
    data = np.load(model.data)
    mask = np.tile(data["attention_mask"], (times, 1))
    tokens = np.concatenate([data["input_ids"] + copy for copy in range(times)])
    np.savez(folder / "data.npz", input_ids=tokens * mask, attention_mask=mask)
    return replace(model, data=folder / "data.npz")


def with_images(folder, count):
    """A model that costs next to nothing, so that what is timed is the reading of its images."""
    body = "c = Conv<strides = [224, 224]>(x, w) y = Flatten(c)"
    model = onnx.parser.parse_model(f"{HEADER} main (float[batch,3,224,224] x) => (float[batch,10] y) {{ {body} }}")
    random = np.random.default_rng(0)
    weights = random.normal(size=(10, 3, 8, 8)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=random.random((1, 3, 224, 224), np.float32))
    (folder / "images").mkdir()
    for number in range(count):
        Image.fromarray(random.integers(0, 256, (224, 224, 3), np.uint8)).save(folder / f"images/{number}.jpg")
    return replace(ranged(folder, OF_IMAGES), data=folder / "images")


def large_decoder(folder):
    write_decoder(folder, layers=28, vocabulary=151_936)
    return decoder(folder, LONGEST)


def prepare(name, zoo, folder):
    """Return a model of the zoo, or write one into the empty `folder`."""
    if name in RANGES:
        return ranged(zoo / name, RANGES[name])
    makers = {
        "smollm2": lambda: decoder(zoo / name, 256),
        "e5-small-rtx": lambda: ranged(zoo / "e5-small", OF_TEXT, "rtx:sm86"),
        "piper-rtx": lambda: Model(zoo / "piper"),
        "e5-small-x10": lambda: with_more_sentences(ranged(zoo / "e5-small", OF_TEXT), folder, 10),
        "chain": lambda: chain(folder, 5_000),
        "chain-x10": lambda: chain(folder, 50_000),
        "images": lambda: with_images(folder, 1_000),
        "images-x10": lambda: with_images(folder, 10_000),
        "large-decoder": lambda: large_decoder(folder),
    }
    return makers[name]()
