"""What NVIDIA's plugins compute, held to standard operators in onnxruntime or to plain loops, and their shipping."""

import math

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, needs_tensorrt, one_node, run_onnxruntime

DEFORMABLE = "MultiscaleDeformableAttnPlugin_TRT"
TARGET = "jetpack:6.2"


def uniform(low, high, *shape):
    return np.random.default_rng(1).uniform(low, high, shape).astype(np.float32)


def plugin(op, inputs, outputs=1, **fields):
    return wb.load(one_node(op, inputs, domain="trt", outputs=outputs, **fields), inputs, target=TARGET)


def standard(op, inputs, **attributes):
    return run_onnxruntime(one_node(op, inputs, **attributes), inputs)["y0"]


def attention_inputs():
    return {
        "value": floats(2, 41, 3, 5),
        "sizes": np.int32([[5, 7], [2, 3]]),
        "starts": np.int32([6, 0]),
        "places": uniform(-0.3, 1.3, 2, 6, 3, 2, 4, 2),
        "weights": floats(2, 6, 3, 2, 4, seed=2),
    }


def test_deformable_attention_is_a_sum_of_grid_samples():
    given = attention_inputs()
    wanted = 0
    for level, ((height, width), start) in enumerate(zip(given["sizes"], given["starts"], strict=True)):
        maps = given["value"][:, start : start + height * width].transpose(0, 2, 3, 1).reshape(6, 5, height, width)
        grid = given["places"][:, :, :, level].swapaxes(1, 2).reshape(6, 6, 4, 2) * 2 - 1
        samples = standard("GridSample", {"maps": maps, "grid": grid}).reshape(2, 3, 5, 6, 4)
        wanted += np.einsum("bhcqp,bqhp->bqhc", samples, given["weights"][:, :, :, level])
    assert_same(plugin(DEFORMABLE, given).run(), {"y0": wanted})


@pytest.mark.parametrize(("span", "tokens"), [(4, 3), (4, 20), (16, 50)])
def test_disentangled_attention_adds_the_scores_of_bucketed_distances(span, tokens):
    given = {"scores": floats(2, tokens, tokens)}
    given |= {"queries": floats(2, tokens, 2 * span, seed=1), "keys": floats(2, tokens, 2 * span, seed=2)}
    mid = span // 2
    edges = [mid * ((2 * span - 1) / mid) ** (step / (mid - 1)) + 1e-6 for step in range(40)]
    wanted = given["scores"].copy()
    for query, key in np.ndindex(tokens, tokens):
        apart = abs(query - key)
        bucket = apart if apart <= mid else mid + sum(edge < apart for edge in edges)
        at = min(max(span + np.sign(query - key) * bucket, 0), 2 * span - 1)
        wanted[:, query, key] += given["queries"][:, query, at] + given["keys"][:, key, at]
    assert_same(plugin("DisentangledAttention_TRT", given, span=span, factor=0.25).run(), {"y0": wanted / 4})


@pytest.mark.parametrize(("mode", "centred"), [("avg", 1), ("max", 0)])
def test_the_plugin_for_regions_is_roi_align(mode, centred):
    given = {"x": floats(2, 3, 6, 7), "boxes": np.float32([[0, 0, 9, 9], [2.5, 1, 20, 7]]), "samples": ints(1, 0)}
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    transform = "half_pixel" if centred else "output_half_pixel"
    wanted = standard("RoiAlign", given, mode=mode, coordinate_transformation_mode=transform, **sizes)
    bench = plugin("ROIAlign_TRT", given, mode=int(mode == "avg"), coordinate_transformation_mode=centred, **sizes)
    assert_same(bench.run(), {"y0": wanted})


def test_the_modulated_convolution_is_deform_conv():
    given = {"x": floats(2, 4, 5, 7), "offsets": floats(2, 24, 3, 4, seed=1), "mask": floats(2, 12, 3, 4, seed=2)}
    given |= {"kernel": floats(6, 2, 2, 3, seed=3), "bias": floats(6, seed=4)}
    order = ["x", "kernel", "offsets", "bias", "mask"]
    wanted = standard("DeformConv", given, order=order, opset=19, strides=[2, 2], pads=[1] * 4, group=2, offset_group=2)
    window = {"stride": [2, 2], "padding": [1, 1], "dilation": [1, 1]}
    assert_same(plugin("ModulatedDeformConv2d", given, group=2, deformable_group=2, **window).run(), {"y0": wanted})


@pytest.mark.parametrize("ratio", [0, 2])
def test_the_pyramid_pools_each_box_from_the_level_of_its_size(ratio):
    boxes = np.float32([[[9, 5, 14, 12], [20, 8, 33, 19], [30, 9, 52, 30], [10, 3, 90, 60]]])
    levels = {f"p{n}": floats(1, 3, 32 >> n, 48 >> n, seed=n) for n in range(4)}
    bins = {"output_height": 3, "output_width": 3, "sampling_ratio": ratio}
    wanted = [
        standard("RoiAlign", {"x": x, "box": boxes[:, n], "at": ints(0)}, spatial_scale=0.5 ** (n + 1), **bins)
        for n, x in enumerate(levels.values())
    ]
    fields = {"image_size": [64, 96], "fpn_scale": 16, "pooled_size": 3, "sampling_ratio": ratio}
    assert_same(plugin("PyramidROIAlign_TRT", {"boxes": boxes, **levels}, **fields).run(), {"y0": np.stack(wanted, 1)})


GRID = {"point_cloud_range": [0.0, -2.0, -1.0, 6.0, 2.0, 1.0], "voxel_size": [1.5, 2.0, 2.0]}


@pytest.mark.parametrize("most", [10, 3])
def test_points_are_sorted_into_pillars(most):
    clouds = uniform(-1.2, 1.2, 2, 40, 4) * np.float32([6, 2, 1, 1])
    counts = np.int32([40, 9])
    wanted = {"y0": np.zeros((2, most, 3, 10), np.float32), "y1": np.zeros((2, most, 4), np.int32), "y2": counts * 0}
    for sample, cloud in enumerate(clouds):
        pillars = {}
        for point in cloud[: counts[sample]]:
            if 0 <= point[0] < 6 and abs(point[1]) < 2 and abs(point[2]) < 1:
                pillars.setdefault((int((point[1] + 2) / 2), int(point[0] / 1.5)), []).append(point)
        for number, (row, column) in enumerate(sorted(pillars)[:most]):
            points = np.array(pillars[row, column][:3])
            offsets = (points[:, :3] - points[:, :3].mean(0), points[:, :3] - [1.5 * column + 0.75, 2 * row - 1, 0])
            wanted["y0"][sample, number, : len(points)] = np.hstack([points, *offsets])
            wanted["y1"][sample, number] = 0, 0, row, column
            wanted["y2"][sample] += 1
    fields = {"max_voxels": most, "max_num_points_per_voxel": 3, "voxel_feature_num": 10, **GRID}
    assert_same(plugin("VoxelGeneratorPlugin", {"points": clouds, "counts": counts}, 3, **fields).run(), wanted)


def pillar_inputs(features=64):
    cells = np.int32([[[0, 0, 2, 4], [0, 0, 0, 1], [0, 0, 1, 0]], [[0, 0, 1, 3], [0, 0, 2, 2], [0, 0, 99, 99]]])
    return {"features": floats(2, 3, features), "cells": cells, "counts": np.int32([3, 2])}


def test_pillars_are_scattered_onto_a_map():
    given = pillar_inputs()
    at = ints([0, 2, 4], [0, 0, 1], [0, 1, 0], [1, 1, 3], [1, 2, 2])
    rows = given["features"].reshape(6, 64)[:5]
    wanted = standard("ScatterND", {"map": np.zeros((2, 3, 5, 64), np.float32), "at": at, "rows": rows})
    assert_same(plugin("PillarScatterPlugin", given, dense_shape=[3, 5]).run(), {"y0": wanted.transpose(0, 3, 1, 2)})


ANCHORS = [[3.9, 1.6, 1.5, 0.0], [3.9, 1.6, 1.5, 1.57], [0.8, 0.6, 1.7, 0.0], [0.8, 0.6, 1.7, 1.57]]


def decoder():
    given = {"logits": floats(2, 3, 4, 8), "codes": floats(2, 3, 4, 28, seed=1), "turns": floats(2, 3, 4, 8, seed=2)}
    fields = {"anchors": np.ravel(ANCHORS).tolist(), "anchor_bottom_height": [-1.8, -0.6], "score_thresh": 0.7}
    fields |= {"point_cloud_range": GRID["point_cloud_range"], "dir_offset": 0.5}
    return plugin("DecodeBbox3DPlugin", given, 2, **fields), given


def test_boxes_are_decoded_from_their_anchors():
    bench, given = decoder()
    wanted = {"y0": np.zeros((2, 48, 9), np.float32), "y1": np.zeros(2, np.int32)}
    for sample, row, column, number in np.ndindex(2, 3, 4, 4):
        logits, code, turns = (x[sample, row, column].reshape(4, -1)[number] for x in given.values())
        score = 1 / (1 + math.exp(-logits.max()))
        if score >= 0.7:
            *sides, angle = ANCHORS[number]
            centre = np.array([2 * column, 2 * row - 2, [-1.8, -0.6][number // 2] + sides[2] / 2])
            centre += code[:3] * [math.hypot(*sides[:2]), math.hypot(*sides[:2]), sides[2]]
            heading = (code[6] + angle - 0.5) % math.pi + 0.5 + math.pi * turns.argmax()
            box = [*centre, *np.exp(code[3:6]) * sides, heading, logits.argmax(), score]
            wanted["y0"][sample, wanted["y1"][sample]] = box
            wanted["y1"][sample] += 1
    assert_same(bench.run(), wanted)


def test_decoded_boxes_may_come_in_any_order_but_none_may_be_lost():
    bench, _ = decoder()
    boxes, counts = bench.run().values()
    for sample, count in enumerate(counts):
        boxes[sample] = np.concatenate([boxes[sample, :count][::-1], boxes[sample, count:] + 7])
    assert bench.compare(reference=lambda *_: (boxes, counts)).passed
    assert not bench.compare(reference=lambda *_: (boxes, counts - 5)).passed


@pytest.mark.parametrize(
    ("op", "given", "fields", "words"),
    [
        ("PillarScatterPlugin", pillar_inputs(32), {"dense_shape": [3, 5]}, "always moves 64"),
        ("PillarScatterPlugin", pillar_inputs(), {}, "'dense_shape' is missing"),
        (DEFORMABLE, attention_inputs() | {"weights": floats(2, 6, 3, 8)}, {}, "needs the weights as"),
        (DEFORMABLE, attention_inputs() | {"value": floats(2, 41, 3, 5).astype(np.float16)}, {}, "all float32 or"),
    ],
)
def test_what_a_plugin_would_refuse_or_get_wrong_is_a_blocker(op, given, fields, words):
    step = plugin(op, given, **fields).step()
    assert not step.converted
    assert words in step.diagnostic.cause


def test_values_that_would_take_a_plugin_past_its_buffers_are_an_error():
    with pytest.raises(wb.WorkbenchError, match="don't fit 41 pixels"):
        plugin(DEFORMABLE, attention_inputs() | {"starts": np.int32([7, 0])}).run()
    with pytest.raises(wb.WorkbenchError, match="outside the map of 3 by 4"):
        plugin("PillarScatterPlugin", pillar_inputs(), dense_shape=[3, 4]).run()


def between_products(**marks):
    given = attention_inputs()
    constants = {"w": floats(5, 5), "sizes": given.pop("sizes"), "starts": given.pop("starts")}
    model = parsed(
        f"""g (float[b,41,3,5] value, float[b,6,3,2,4,2] places, float[b,6,3,2,4] weights) => (float[b,6,3,5] y)
            <float[b,6,3,5] z> {{ v = MatMul(value, w) z = {DEFORMABLE}(v, sizes, starts, places, weights)
            y = MatMul(z, w) }}""",
        constants=constants,
    )
    model.graph.node[1].attribute.extend(onnx.helper.make_attribute(*each) for each in marks.items())
    return wb.load(model, given, target=TARGET, max_shapes="b=3")


@needs_tensorrt
def test_a_stock_plugin_is_tuned_and_shipped(tmp_path):
    bench = between_products()
    assert bench.verdict().converts
    shipment = bench.ship(tmp_path / "out", precision=bench.tune("fp16"), gpu="Orin NX 16GB")
    assert 1e-5 < shipment.error < 0.01
    assert "plugin-not-timed" in {note.code for note in shipment.notes}


@needs_tensorrt
def test_a_plugin_with_no_meaning_ships_unchecked_but_is_held_to_no_budget(tmp_path):
    bench = between_products(plugin_namespace="acme")
    shipment = bench.ship(tmp_path / "out", precision="fp16")
    assert math.isnan(shipment.error)
    assert "plan-unchecked" in {note.code for note in shipment.notes}
    with pytest.raises(wb.WorkbenchError, match="no NumPy reference"):
        bench.ship(tmp_path / "held", precision="fp16", budget=0.01)
