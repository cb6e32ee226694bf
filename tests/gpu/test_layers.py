"""Each kind of layer: its engine against its NumPy meaning."""

from inspect import signature

import numpy as np
import pytest

from tests.gpu.measuring import PRECISIONS, TOLERANCES, relative_error
from tests.network.layer_cases import CASES, network_of
from workbench import ops
from workbench.network.dtypes import FLOAT16, FLOAT32, INT8
from workbench.network.evaluation import evaluate
from workbench.network.layers.detection import NMS, NonZero
from workbench.network.layers.quantization import Dequantize, Quantize
from workbench.ops.tensor import add
from workbench.support.errors import Location
from workbench.trt import running
from workbench.trt.client import default_target
from workbench.trt.engine import BuildOptions, build_engine

pytestmark = pytest.mark.gpu


def can_be_lowered(name):
    """The other cases choose their own types, as do the thresholds of NMS."""
    kind, arrays, function = CASES[name]
    return "constant" in signature(function).parameters and kind is not NMS and any(x.dtype == FLOAT32 for x in arrays)


def halved(array):
    return array.astype(FLOAT16) if array.dtype == FLOAT32 else array


def through_int8(x, array):
    """A bias, which has one axis, stays as it is."""
    if array.dtype != FLOAT32 or array.ndim < 2:
        return x
    scale = ops.constant(np.array(np.abs(array).max() / 127, FLOAT32))
    return add(Dequantize(FLOAT32), add(Quantize(INT8), x, scale), scale)


def lowered(arrays, function, precision):
    def in_fp16(*tensors):
        return function(*tensors, constant=lambda x: ops.constant(halved(x)))

    def in_int8(*tensors):
        return function(*map(through_int8, tensors, arrays), constant=lambda x: through_int8(ops.constant(x), x))

    given = list(map(halved, arrays)) if precision == "fp16" else arrays
    return given, network_of(given, {"fp16": in_fp16, "int8": in_int8}.get(precision, function))


@pytest.mark.parametrize(
    ("name", "precision"), [(n, p) for n in CASES for p in (PRECISIONS if can_be_lowered(n) else ["as-written"])]
)
def test_the_emulation_predicts_the_engine(card, figures, name, precision):
    (kind, arrays, function), target = CASES[name], default_target()
    if kind in (NonZero, NMS) and target.library == "rtx":
        pytest.skip("TensorRT-RTX has no such layer.")
    arrays, network = lowered(arrays, function, precision)
    feeds, known = (dict(zip(keys, arrays, strict=True)) for keys in (network.inputs, network.inputs.values()))
    list(evaluate(network.calls, known, set(network.outputs.values())))
    shapes = {name: (x.shape,) * 3 for name, x in feeds.items()}
    options = BuildOptions(target, shapes, detailed=False, tf32=False, for_this_gpu=bool(card))
    engine = build_engine(network, options, lambda _: Location(name, kind.__name__))
    figures(built_by=engine.library)
    error = relative_error(
        running.run(options.worker, engine.serialized, feeds), {n: known[y] for n, y in network.outputs.items()}
    )
    figures(engine_against_emulation=error)
    assert error < TOLERANCES.get(precision, TOLERANCES["fp16" if arrays[0].dtype == FLOAT16 else "fp32"])
