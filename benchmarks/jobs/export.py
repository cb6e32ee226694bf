"""Export the models that only this benchmark uses. Needs torch, transformers, onnx, scikit-learn and pillow.

python benchmarks/jobs/export.py ZOO

Each gets ZOO/NAME/model.onnx, a sample in inputs.npz, and more samples in data.npz.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.datasets import load_sample_images

SAMPLES = 32
SENTENCES = Path(__file__).parents[1] / "sentences.txt"


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def sentences(source):
    lines = SENTENCES.read_text(encoding="utf-8").splitlines()[:SAMPLES]
    tokens = transformers.AutoTokenizer.from_pretrained(source)(lines, padding=True, return_tensors="np")
    return {name: tokens[name].astype(np.int64) for name in ("input_ids", "attention_mask")}


def pictures(source):
    """Return crops of scikit-learn's two photographs (by danielbuechele and vultilion on Flickr, CC BY 2.0)."""
    photos = load_sample_images().images
    crops = [photos[number % 2][6 * number :, 12 * number :] for number in range(SAMPLES)]
    return dict(transformers.AutoImageProcessor.from_pretrained(source)(crops, return_tensors="np"))


MODELS = {
    "e5-small": ("intfloat/e5-small-v2", transformers.AutoModel, sentences),
    "dinov2": ("facebook/dinov2-small", transformers.AutoModel, pictures),
    "bert-ner": ("dslim/bert-base-NER", transformers.AutoModelForTokenClassification, sentences),
}


def export(folder, source, kind, samples_of):
    folder.mkdir(parents=True, exist_ok=True)
    data = samples_of(source)
    sample = {name: array[:1] for name, array in data.items()}
    axes = {0: "batch", 1: "sequence"} if samples_of is sentences else {0: "batch"}
    torch.onnx.export(
        FirstOutput(kind.from_pretrained(source), list(sample)).eval(),
        tuple(map(torch.from_numpy, sample.values())),
        folder / "model.onnx",
        input_names=list(sample),
        output_names=["output"],
        dynamic_axes=dict.fromkeys([*sample, "output"], axes),
        opset_version=17,
        dynamo=False,
    )
    np.savez(folder / "inputs.npz", **sample)
    np.savez(folder / "data.npz", **data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    zoo = parser.parse_args().zoo
    for name, model in MODELS.items():
        export(zoo / name, *model)
