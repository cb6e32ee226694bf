"""INT8 beside NVIDIA's ModelOpt, on the same data: the error on unseen samples, the engine's steps and its time.

python benchmarks/beside_modelopt.py ZOO [MODEL...] --python PYTHON

PYTHON has PyTorch, onnx, onnxruntime, onnxscript and ModelOpt, which runs on the CPU:

    pip install --no-deps nvidia-modelopt onnx-graphsurgeon polygraphy onnxslim omegaconf \\
        'antlr4-python3-runtime==4.9.*' 'pulp<4' nvidia-ml-py lief onnxconverter-common cppimport colorama

ModelOpt runs at its defaults, or where those fail with the method `max`.
We tune for the fastest engine with at most half its error, and at most 0.1.
onnxruntime scores both files, and both are loaded anew for their steps and their predicted time.

Needs tokenizers 1.x, huggingface_hub, pillow and scikit-learn.
The exit status is 1 if ours is slower by more than 0.1%, or has more than half the error.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from precision_data import photo_crops, sentence_batches
from scoring import error_of, session_of

import workbench as wb

MODELS = ("resnet50", "minilm", "vit", "distilgpt2", "detr")
TOKENIZERS = {"minilm": "Xenova/all-MiniLM-L6-v2", "distilgpt2": "distilbert/distilgpt2"}
MOST_ERROR = 0.1
SAME_TIME = 1.001
MODELOPT = """
import pathlib, sys, numpy
from modelopt.onnx.quantization import quantize
from onnxruntime.quantization import CalibrationDataReader

class Reader(CalibrationDataReader):
    def __init__(self, folder):
        self.batches = [dict(numpy.load(path)) for path in sorted(folder.glob("*.npz"))]
        self.rewind()
    def rewind(self):
        self.left = iter(self.batches)
    def get_next(self):
        return next(self.left, None)
    def get_first(self):
        return self.batches[0]

model, samples, output = sys.argv[1:]
reader = Reader(pathlib.Path(samples))
options = {"calibration_data_reader": reader, "calibration_eps": ["cpu"], "output_path": output, "log_level": "ERROR"}
try:
    quantize(model, **options)
except ValueError:  # Its histograms can't hold the constant of a mask.
    reader.rewind()
    quantize(model, calibration_method="max", **options)
"""


def batches_for(name, inputs):
    """Return the batches that both tools see, and those that neither does."""
    if name in TOKENIZERS:
        batches = sentence_batches(Path(hf_hub_download(TOKENIZERS[name], "tokenizer.json")))
        batches = [{key: batch[key] for key in inputs} for batch in batches]
        return batches[:8], batches[8:]
    seen, unseen = (photo_crops(count, seed)["pixel_values"] for seed, count in enumerate((16, 8)))
    if name == "vit":  # It takes pixels from -1 to 1.
        seen, unseen = seen * np.float32(0.45) - np.float32(0.1), unseen * np.float32(0.45) - np.float32(0.1)
    return [[{"pixel_values": pair} for pair in np.split(images, len(images) // 2)] for images in (seen, unseen)]


def by_modelopt(python, model, seen, path):
    if path.exists():
        return path
    with tempfile.TemporaryDirectory() as samples:
        for index, batch in enumerate(seen):
            np.savez(Path(samples) / f"{index:03}.npz", **batch)
        subprocess.run([python, "-c", MODELOPT, model, samples, path], check=True, stdout=subprocess.DEVNULL)
    return path


def steps_and_time(path, sample, arguments):
    table = wb.load(path, sample, target=arguments.target).estimate(arguments.gpu).table
    return len(table), table.ms.sum()


def compare(name, folder, arguments):
    model = arguments.zoo / name / "model.onnx"
    seen, unseen = batches_for(name, np.load(model.with_name("inputs.npz")))
    theirs = by_modelopt(arguments.python, model, seen, folder / f"{name}.modelopt.onnx")
    their_error = error_of(session_of(theirs), model, unseen)
    their_steps, their_ms = steps_and_time(theirs, seen[0], arguments)
    print(f"{name}, ModelOpt: error {their_error:.3f}, {their_steps} steps, {their_ms:.4g} ms", flush=True)

    bench = wb.load(model, seen[0], target=arguments.target)
    tuning = bench.tune("fastest", data=seen, gpu=arguments.gpu, budget=min(their_error / 2, MOST_ERROR))
    [ours] = tuning.save(folder / f"{name}.onnx")
    error = error_of(session_of(ours), model, unseen)
    steps, ms = steps_and_time(ours, seen[0], arguments)
    print(
        f"{name}, ours: error {error:.3f}, {steps} steps, {ms:.4g} ms, with {tuning.share:.0%} of the work in "
        f"{tuning.precision.upper()}; plain FP16 takes {tuning.speed.fp16_ms:.4g} ms",
        flush=True,
    )
    return ms <= SAME_TIME * their_ms and error <= their_error / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--target", default="jetpack:6.2")
    parser.add_argument("--gpu", default="Orin NX 16GB")
    parser.add_argument("--keep", type=Path, help="a folder for both tools' files. ModelOpt's are used again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        met = [compare(name, folder, arguments) for name in arguments.models or MODELS]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
