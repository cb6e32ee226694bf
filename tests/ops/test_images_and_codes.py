import numpy as np
import pytest

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, one_node
from workbench import ops
from workbench.importers.registry import IMPORTERS


def computed(function, x, *, build=False):
    """`function` of `x`, whose sizes but the last are dynamic."""
    model = one_node("Probe", {"x": x}, domain="test", dynamic={"x": {n: f"n{n}" for n in range(x.ndim - 1)}})
    wb.importer("Probe", domain="test")(function)
    try:
        bench = wb.load(model, {"x": x}, target="rtx")
        assert not (build and HAS_TENSORRT) or bench.build().serialized
        return bench.run()
    finally:
        IMPORTERS.remove(function)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("option", ["", "align_corners", "half_pixel_centers"])
def test_resize(mode, option):
    x = wanted = floats(2, 4, 7, 3)
    for axis, new in ((1, 8), (2, 5)):
        old, index = x.shape[axis], np.arange(new)
        places = {"align_corners": index * (old - 1) / (new - 1), "half_pixel_centers": (index + 0.5) * old / new - 0.5}
        place = places.get(option, index * old / new)
        place = np.floor(place + 0.5 * bool(option)) if mode == "nearest" else place
        weights = np.array([np.interp(place, np.arange(old), row) for row in np.eye(old)])
        wanted = np.moveaxis(np.tensordot(wanted, weights, (axis, 0)), -1, axis)
    options = {option: True} if option else {}
    assert_same(computed(lambda x: ops.resize(x, [8, 5], mode=mode, **options), x, build=not option), {"y0": wanted})


@pytest.mark.parametrize(
    ("padding", "pads"), [("VALID", [(0, 0)] * 2), ("SAME", [(0, 1), (1, 1)]), ([(2, 0), (0, 1)], [(2, 0), (0, 1)])]
)
def test_convolution(padding, pads):
    x, kernel = floats(2, 6, 7, 3), floats(3, 3, 3, 4)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), *pads, (0, 0)]), (3, 3), (1, 2))
    wanted = np.einsum("nhwcij,ijcm->nhwm", windows[:, ::2, ::2], kernel)
    got = computed(lambda x: ops.conv_nhwc(x, ops.constant(kernel), padding=padding, strides=(2, 2)), x, build=True)
    assert_same(got, {"y0": wanted})


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_quantize_and_back(dtype):
    x, limits = np.float32([[0.25, 0.75, -3.1, 1e3, -1e30]]), np.iinfo(dtype)
    codes = np.clip(np.rint(x / 0.5) + 3, limits.min, limits.max).astype(np.int32)
    assert_same(computed(lambda x: ops.quantize(x, 0.5, 3, bits=limits.bits), x, build=True), {"y0": codes})
    assert_same(computed(lambda x: ops.dequantize(x, 0.5, 3), codes), {"y0": (codes - 3) * 0.5})


@pytest.mark.parametrize(("bits", "narrow_range"), [(8, False), (8, True), (16, False)])
def test_fake_quant_picks_the_nearest_level_of_a_grid_through_zero(bits, narrow_range):
    x, steps = floats(4, 5) * 2, 2**bits - 1 - narrow_range
    levels = (np.arange(steps + 1) - round(steps * 1.1 / 3.1)) * 3.1 / steps
    got = computed(lambda x: ops.fake_quant(x, -1.1, 2.0, bits=bits, narrow_range=narrow_range), x)
    assert_same(got, {"y0": levels[abs(x[..., None] - levels).argmin(-1)]}, tolerance=1e-5)


@pytest.mark.parametrize("double_round", [False, True])
def test_rescale(double_round):
    codes, factors, shifts = np.arange(-600, 600, dtype=np.int32).reshape(-1, 2), [1518500250, 2**30], [33, 31]

    def scaled(value, factor, shift):
        nudge = (2**30 if value >= 0 else -(2**30)) if double_round and shift > 31 else 0
        return min(max(((value * factor + 2 ** (shift - 1) + nudge) >> shift) - 5, -128), 127)

    wanted = np.array([list(map(scaled, row, factors, shifts)) for row in (codes - 2).tolist()])
    options = {"input_zero_point": 2, "output_zero_point": -5, "double_round": double_round}
    assert_same(computed(lambda x: ops.rescale(x, factors, shifts, **options), codes, build=True), {"y0": wanted})
