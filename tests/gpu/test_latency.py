"""Each predicted latency beside the measured one: for the samples, and for the architectures that onnx brings."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.gpu.measuring import PRECISIONS, RUNS, sample
from workbench.samples import SAMPLES
from workbench.targets.gpus import GPUS

ARCHITECTURES = ("squeezenet", "shufflenet", "resnet50", "inception_v2")


def architecture(name):
    """onnx stores these with no weights, but with nodes that fill them in. TensorRT would fold such weights away."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    shapes = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    random = np.random.default_rng(0)
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weights = random.normal(size=shape) / np.sqrt(shape[1:].prod())
        if node.output[0] in variances:
            weights = 1 + abs(weights)
        graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    return wb.load(model)


@cache
def opened(name):
    return architecture(name) if name in ARCHITECTURES else sample(name)


def known_gpu(card):
    """A card that has no figures in the table is predicted as an A100."""
    words = f" {card} ".replace("-", " ")
    return next((name for name in GPUS if f" {name} " in words), "A100")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", [*SAMPLES, *ARCHITECTURES])
def test_the_prediction_beside_the_measured_time(gpu, card, figures, name, precision):
    bench = opened(name)
    estimate = bench.estimate(known_gpu(card), precision=precision)
    figures(model=name, precision=precision, predicted_for=known_gpu(card), predicted_ms=estimate.totals["ms"])
    measured = bench.profile(precision=precision, device=gpu, runs=RUNS)
    figures(measured_ms=measured.latency["median"], steps_ms=measured.totals["ms"])
    assert 0 < measured.latency["min"] <= measured.latency["median"]
