"""Resize, convolution and pooling over random attributes, against onnxruntime and NVIDIA's own network."""

import numpy as np
import pytest

import workbench as wb
from tests.oracles import (
    HAS_TENSORRT,
    assert_converts,
    assert_rewritten,
    assert_same,
    floats,
    needs_tensorrt,
    nvidia_refusal,
    one_node,
    run_onnxruntime,
)


def draw(rng, count, low, high):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *options):
    return options[rng.integers(len(options))]


def window(rng, spatial):
    size = draw(rng, spatial, 1, 3)
    settings = {"kernel_shape": size, "strides": draw(rng, spatial, 1, 3)}
    auto_pad = pick(rng, None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    return settings | ({"auto_pad": auto_pad} if auto_pad else {"pads": [int(rng.integers(n)) for n in size * 2]})


def convolution(rng, spatial):
    settings, group = window(rng, spatial), pick(rng, 1, 2, 4)
    if "pads" in settings:
        settings["dilations"] = draw(rng, spatial, 1, 2)
    weights = {"w": floats(8, 4 // group, *settings["kernel_shape"]), "b": floats(8)}
    return "Conv", weights, settings | {"group": group}


def transposed(rng, spatial):
    settings, group = window(rng, spatial), pick(rng, 1, 2, 4)
    if rng.random() < 0.25:
        settings |= {"strides": [1] * spatial, "dilations": draw(rng, spatial, 1, 2)}
    if rng.random() < 0.5 and "pads" in settings:
        settings["output_padding"] = [int(rng.integers(stride)) for stride in settings["strides"]]
    weights = {"w": floats(4, 2, *settings["kernel_shape"]), "b": floats(2 * group)}
    return "ConvTranspose", weights, settings | {"group": group}


def pooling(rng, spatial):
    op, settings = pick(rng, "MaxPool", "AveragePool", "LpPool"), window(rng, spatial)
    if "pads" in settings:
        settings["ceil_mode"] = pick(rng, 0, 1)
    else:  # With a stride above the window, onnxruntime's SAME pads are negative.
        settings["strides"] = list(map(min, settings["strides"], settings["kernel_shape"]))
    extra = {"AveragePool": {"count_include_pad": pick(rng, 0, 1)}, "LpPool": {"p": pick(rng, 1, 2)}}
    return op, {}, settings | extra.get(op, {})


def resizing(rng, spatial):
    mode = pick(rng, "nearest", "linear", "cubic") if spatial == 2 else pick(rng, "nearest", "linear")
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        "nearest_mode": pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": pick(rng, 0, 1) if mode == "cubic" else 0,
        "cubic_coeff_a": pick(rng, -0.75, -0.5),
    }
    if rng.random() < 0.5:
        scales = np.float32([1, 1, *(pick(rng, 0.3, 0.5, 0.7, 1.5, 2, 2.3) for _ in range(spatial))])
        return "Resize", {"s": scales}, settings | {"order": ["x", "", "s"]}
    return "Resize", {"s": np.array([2, 4, *draw(rng, spatial, 2, 13)])}, settings | {"order": ["x", "", "", "s"]}


@pytest.mark.parametrize("make", [convolution, transposed, pooling, resizing])
@pytest.mark.parametrize("seed", range(40))
def test_random_attributes(make, seed):
    rng = np.random.default_rng(seed)
    spatial = pick(rng, 2, 2, 3) if make is resizing else pick(rng, 1, 2, 2, 3)
    op, constants, attributes = make(rng, spatial)
    first, other = ({"x": floats(2, 4, *draw(rng, spatial, 5, 10))} for _ in range(2))
    dynamic = {"x": {2 + axis: f"n{axis}" for axis in range(spatial)}} if seed % 2 else None
    model = one_node(op, first, constants, opset=19, dynamic=dynamic, **attributes)
    bench = wb.load(model, first, target="rtx")
    for feeds in (first, other) if dynamic else (first,):
        assert_same(bench.run(feeds), run_onnxruntime(model, feeds))
    if HAS_TENSORRT and bench.convert()[0].status == "native":
        assert_same(bench.nvidia().run(), run_onnxruntime(model, first))
    if HAS_TENSORRT and seed < 6:
        assert bench.build().serialized


@pytest.mark.parametrize(
    ("op", "attributes"), [("MaxPool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})]
)
def test_last_window_that_starts_in_the_padding_is_dropped(op, attributes):
    inputs = {"x": floats(1, 2, 5, 6)}
    model = one_node(
        op, inputs, opset=22, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1, **attributes
    )
    assert_rewritten(model, inputs, "ceil-mode-as-padding", refused=False)


@needs_tensorrt
@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("output_shape", [[8, 9], [7, 6], [9, 10], None])
@pytest.mark.parametrize("output_padding", [[0, 0], [1, 1]])
def test_derived_pads_of_a_transposed_convolution_survive_nvidias_parser(auto_pad, output_shape, output_padding):
    inputs = {"x": floats(1, 2, 4, 4)}
    settings = {"auto_pad": auto_pad, "output_shape": output_shape, "output_padding": output_padding}
    model = one_node("ConvTranspose", inputs, {"w": floats(2, 2, 3, 3), "b": floats(2)}, strides=[2, 2], **settings)
    bench, wanted = wb.load(model, inputs, target="rtx"), run_onnxruntime(model, inputs)
    assert_same(bench.run(), wanted)
    deployed = bench if bench.convert()[0].status == "native" else wb.load(bench.repair().stages[0], inputs)
    assert_same(deployed.nvidia().run(), wanted)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LRN", {"size": 3, "alpha": 0.5}),
        ("GlobalMaxPool", {}),
        ("GlobalLpPool", {"p": 4}),
        ("Upsample", {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    ],
)
def test_single_operators(op, attributes):
    inputs = {"x": floats(2, 5, 4, 6)}
    assert_converts(one_node(op, inputs, dynamic={"x": {0: "n"}}, **attributes), inputs)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    inputs = {"x": floats(2, 3, 5, 4), "grid": floats(2, 6, 3, 2, seed=1) * (0.3 if mode == "cubic" else 1)}
    model = one_node("GridSample", inputs, opset=20, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    assert_converts(model, inputs, build=bool(align_corners) and padding_mode == "zeros")


@needs_tensorrt
@pytest.mark.parametrize(
    ("op", "shape", "constants", "attributes", "words"),
    [
        ("LRN", (1, 4, 4, 4), {}, {"size": 4}, "odd and at most 15"),
        ("LRN", (1, 4, 4, 4), {}, {"size": 3, "bias": 0.0}, "the bias 0"),
        ("MaxPool", (1, 1, 317, 317), {}, {"kernel_shape": [317, 317]}, "100489 elements"),
        ("AveragePool", (1, 1, 4, 4), {}, {"kernel_shape": [2, 2], "pads": [2] * 4}, "below [2, 2]"),
        ("Resize", (1, 1, 4, 4), {"s": np.float32([2, 1, 2, 2])}, {"mode": "linear"}, "last 3"),
        ("Resize", (1, 1, 4, 4), {"s": np.float32([1, 2, 2, 2])}, {"mode": "cubic"}, "last 2"),
    ],
)
def test_refuses_what_nvidias_parser_refuses(op, shape, constants, attributes, words):
    inputs = {"x": floats(*shape)}
    model = one_node(op, inputs, constants, order=["x", "", "s"] if constants else None, **attributes)
    assert words in wb.load(model, inputs, target="rtx").convert()[0].diagnostic.cause
    assert nvidia_refusal(model, inputs)
