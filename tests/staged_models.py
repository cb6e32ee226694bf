"""Models that must be cut into stages, with products on both sides of the cut."""

import numpy as np
import onnx

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats

_WEIGHTS = {"w": floats(16, 16, seed=1) / 4, "v": floats(16, 16, seed=2) / 4}
_SPEECH = """
g (float[n, 16] x, float[1] speed) => (float[?, n, 16] y, float[n, 16] early)
<int64 zero = {0}, int64 one = {1}, int64[2] last = {1, 2}> {
    early = MatMul(x, w)
    total = ReduceSum <keepdims = 0> (speed)
    frames = Cast <to = 7> (total)
    steps = Range(zero, frames, one)
    times = Cast <to = 1> (steps)
    column = Unsqueeze(times, last)
    spread = Mul(column, early)
    y = MatMul(spread, v)
}
"""
_LOOKUP = """
g (float[n, 16] x) => (float[n, 16] y, string[n] label) <string[3] names = {"0.5", "2", "3"}, float[n] number> {
    early = MatMul(x, w)
    scores = MatMul(early, head)
    best = ArgMax <axis = 1, keepdims = 0> (scores)
    label = Gather(names, best)
    number = Cast <to = 1> (label)
    column = Unsqueeze(number, last)
    spread = Mul(column, early)
    y = MatMul(spread, v)
}
"""


def speech():
    """The length of its output is the sum of an input."""
    return parsed(_SPEECH, constants=_WEIGHTS), {"x": floats(6, 16), "speed": np.float32([5.5])}


def lookup():
    """Its middle works on strings, which only the host can."""
    constants = _WEIGHTS | {"head": floats(16, 3, seed=3), "last": np.int64([1])}
    return parsed(_LOOKUP, constants=constants), {"x": floats(6, 16)}


def opened(make):
    bench = wb.load(*make(), target="rtx")
    if make is lookup:
        bench.apply("keep-on-host")
    return bench


def saved(make, folder):
    model, inputs = make()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)
    return folder
