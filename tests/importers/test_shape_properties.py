"""Operators that move elements, with random attributes, against onnxruntime and NumPy."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, one_node, run_onnxruntime
from workbench.network import dims

FAR = [2**31 - 1, 2**63 - 1, -(2**31), -(2**63)]


def _shape(rng):
    return rng.integers(1, 6, rng.integers(1, 5)).tolist()


def _some_axes(rng, rank):
    chosen = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return chosen - rank * rng.integers(0, 2, len(chosen))


def _stretchable(rng, shape):
    return [1 if rng.random() < 0.4 else size for size in shape[rng.integers(0, len(shape) + 1) :]]


def _slice(rng):
    x = floats(*_shape(rng))
    axes = _some_axes(rng, x.ndim)
    starts, ends = (ints(*(rng.choice(FAR) if rng.random() < 0.2 else rng.integers(-7, 8) for _ in axes)) for _ in "se")
    steps = rng.choice([1, 1, 2, 3, -1, -2], len(axes))
    # onnxruntime takes the largest integers for "to the start" when going backwards, against ONNX's text.
    ends[(steps < 0) & (ends > 99)] = 99
    return "Slice", {"x": x}, {"starts": starts, "ends": ends, "axes": axes, "steps": steps}, {}, None


def _pad(rng):
    x, mode = floats(*_shape(rng)), str(rng.choice(["constant", "edge", "reflect", "wrap"]))
    axes = _some_axes(rng, x.ndim)
    pads = np.stack([rng.integers(-((x.shape[axis] - 1) // 2), 7, 2) for axis in axes], 1)
    sides = np.zeros((x.ndim, 2), int)
    sides[axes] = pads.T
    kept = x[tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(sides, x.shape, strict=True))]
    wanted = np.pad(kept, sides.clip(0), mode, **({"constant_values": 1.5} if mode == "constant" else {}))
    return "Pad", {"x": x}, {"pads": pads.ravel(), "value": np.array(1.5, "f4"), "axes": axes}, {"mode": mode}, wanted


def _reshape(rng):
    x = floats(*_shape(rng))
    kept = rng.integers(0, x.ndim + 1)
    sizes = [*[0] * kept, *rng.permutation([*x.shape[kept:], 1])]
    if rng.random() < 0.7:
        sizes[rng.integers(len(sizes))] = -1
    return "Reshape", {"x": x}, {"sizes": ints(*sizes)}, {}, None


def _gather(rng):
    x = floats(*_shape(rng))
    axis = int(rng.integers(-x.ndim, x.ndim))
    indices = np.asarray(rng.integers(-x.shape[axis], x.shape[axis], _shape(rng)[1:]), rng.choice(["i4", "i8"]))
    return "Gather", {"x": x}, {"indices": indices}, {"axis": axis}, None


def _expand(rng):
    shape = _shape(rng)
    x = np.asarray(floats(*_stretchable(rng, shape)))
    return "Expand", {"x": x}, {"sizes": ints(*(_stretchable(rng, shape) or [1]))}, {}, None


def _broadcast(rng):
    shape, op = _shape(rng), str(rng.choice(["Add", "Div", "Max", "LessOrEqual", "Where"]))
    x, y, z = (np.asarray(floats(*_stretchable(rng, shape), seed=seed)) for seed in range(3))
    return op, {"x": np.asarray(x > 0), "y": y, "z": z} if op == "Where" else {"x": x, "y": y}, {}, {}, None


@pytest.mark.parametrize("form", ["static", "dynamic", "parameters as inputs"])
@pytest.mark.parametrize("make", [_slice, _pad, _reshape, _gather, _expand, _broadcast])
def test_values_and_inferred_shapes_are_right(make, form):
    for seed in range(40):
        op, inputs, parameters, attributes, wanted = make(np.random.default_rng(seed))
        names = {n: {axis: f"{n}{axis}" for axis in range(x.ndim)} for n, x in inputs.items() if form != "static"}
        sizes = {f"{n}{axis}": size for n, x in inputs.items() for axis, size in enumerate(x.shape)}
        if form == "parameters as inputs":
            inputs, parameters = inputs | parameters, {}
        model = one_node(op, inputs, parameters, opset=19, dynamic=names, **attributes)
        story = f"seed {seed}: {onnx.printer.to_text(model)}"
        wanted = run_onnxruntime(model, inputs)["y0"] if wanted is None else wanted
        bench = wb.load(model, inputs)
        assert_same({story: bench.run()["y0"]}, {story: wanted})
        (step,) = bench.convert()
        inferred = [dims.evaluate(size, sizes) for size in step.outputs[0].value.type.shape]
        if form == "parameters as inputs":
            inferred = [real if size is None else size for size, real in zip(inferred, wanted.shape, strict=True)]
        assert tuple(inferred) == wanted.shape, story
        if HAS_TENSORRT and seed < 4:
            assert bench.build().serialized, story
