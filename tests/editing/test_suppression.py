import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import ints, needs_tensorrt, one_node, run_onnxruntime
from workbench.support.errors import BadInput

RANDOM = np.random.default_rng(0)
CENTRED = np.concatenate([RANDOM.uniform(30, 90, (2, 40, 2)), RANDOM.uniform(15, 30, (2, 40, 2))], -1).astype("f")
CORNERS = np.concatenate([CENTRED[..., :2] - CENTRED[..., 2:] / 2, CENTRED[..., :2] + CENTRED[..., 2:] / 2], -1)
SCORES = RANDOM.random((2, 40, 3), np.float32) ** 12
OBJECTNESS = RANDOM.uniform(0.9, 1, (2, 40, 1)).astype("f")
LOGITS = np.log(SCORES + 1e-9) - np.log1p(-SCORES)
COLUMNS = np.concatenate([CENTRED, SCORES], -1).swapaxes(1, 2)


def handing_on(heads, *, opset=18, **options):
    """Load a model whose outputs are its inputs."""
    types = {name: f"float[batch,{','.join(map(str, x.shape[1:]))}]" for name, x in heads.items()}
    inputs = ", ".join(f"{kind} {name}_in" for name, kind in types.items())
    outputs = ", ".join(f"{kind} {name}" for name, kind in types.items())
    nodes = " ".join(f"{name} = Identity({name}_in)" for name in heads)
    model = parsed(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset=opset)
    model.ir_version = 6 if opset < 12 else 10
    return wb.load(model, inputs={f"{name}_in": x for name, x in heads.items()}, **options)


def assert_as_onnxruntime_suppresses(found, scores=SCORES, *, overlap=0.45, most=100):
    count, boxes, best, classes = list(found.values())[:4]
    inputs = {"boxes": CORNERS, "scores": scores.swapaxes(1, 2)}
    limits = {"most": ints(40), "overlap": np.float32([overlap]), "least": np.float32([0.25])}
    [picked] = run_onnxruntime(one_node("NonMaxSuppression", inputs, limits), inputs).values()
    assert 0 < len(picked) < (scores > 0.25).sum()
    for image in range(len(scores)):
        _, kind, box = picked[picked[:, 0] == image].T
        order = np.argsort(-scores[image, box, kind])[:most]
        assert count[image] == len(order)
        np.testing.assert_allclose(boxes[image, : len(order)], CORNERS[image, box[order]], atol=1e-4)
        np.testing.assert_allclose(best[image, : len(order)], scores[image, box, kind][order], atol=1e-5)
        np.testing.assert_array_equal(classes[image, : len(order)], kind[order])
        assert not best[image, len(order) :].any()


@pytest.mark.parametrize(
    ("heads", "options", "scores"),
    [
        ({"raw": COLUMNS}, {}, SCORES),
        ({"raw": np.dstack([CENTRED, OBJECTNESS, SCORES])}, {"objectness": True}, SCORES * OBJECTNESS),
        ({"scores": SCORES, "boxes": CORNERS}, {}, SCORES),
        ({"boxes": CORNERS[:, :, None], "scores": SCORES.swapaxes(1, 2)}, {}, SCORES),
        ({"boxes": CENTRED, "logits": LOGITS}, {"activation": "sigmoid"}, SCORES),
        ({"boxes": CORNERS, "scores": SCORES}, {"background": -1}, SCORES * np.float32([1, 1, 0])),
    ],
    ids=["columns", "objectness", "apart", "shared boxes", "logits", "background"],
)
def test_each_kind_of_head_gives_what_onnxruntime_keeps(heads, options, scores):
    bench = handing_on(heads, target="jetpack:6.2").with_suppression(**options)
    assert "EfficientNMS_TRT" in bench.support(quick=True).op.tolist()
    assert_as_onnxruntime_suppresses(bench.run(), scores)


@needs_tensorrt
def test_for_rtx_it_is_plain_onnx_that_builds_even_from_an_old_export(tmp_path):
    bench = handing_on({"raw": COLUMNS}, opset=11, target="rtx").with_suppression(max_boxes=5)
    model, _ = bench.save(tmp_path / "whole.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert_as_onnxruntime_suppresses(run_onnxruntime(onnx.load(model), bench.inputs), most=5)
    assert bench.verdict().converts


def test_two_heads_keep_their_own_settings():
    bench = handing_on({"first": COLUMNS, "second": COLUMNS}, target="rtx")
    found = list(
        bench.with_suppression(boxes="first").with_suppression(boxes="second", iou_threshold=0.1).run().items()
    )
    assert_as_onnxruntime_suppresses(dict(found[:4]), overlap=0.1)
    assert_as_onnxruntime_suppresses(dict(found[4:]))


def test_a_suppression_is_replaced_under_the_same_names():
    first = handing_on({"raw": COLUMNS}, target="jetpack:6.2").with_suppression()
    with pytest.raises(BadInput, match="suppresses boxes already"):
        first.with_suppression()
    found = first.with_suppression(boxes="raw", iou_threshold=0.1).run()
    assert list(found) == list(first.run())
    assert_as_onnxruntime_suppresses(found, overlap=0.1)


def test_the_operands_of_an_exports_own_suppression_are_refused_where_they_hide_the_classes():
    model = parsed("""g (float[2,40,4] b, float[2,40,3] s) => (int64[n,3] picked) {
        boxes = Identity(b)  scores = Identity(s)  kind = ArgMax<axis=2>(scores)  offset = Cast<to=1>(kind)
        moved = Add(boxes, offset)  two = Constant<value_ints=[2]>()  most = ReduceMax(scores, two)
        best = Transpose<perm=[0,2,1]>(most)  picked = NonMaxSuppression(moved, best) }""")
    bench = wb.load(model, inputs={"b": CORNERS, "s": SCORES}, target="jetpack:6.2")
    with pytest.raises(BadInput, match="Name 'scores' as"):
        bench.with_suppression(boxes="moved", scores="best")
    with pytest.raises(BadInput, match="depend on their class"):
        bench.with_suppression(boxes="moved", scores="scores")
    assert_as_onnxruntime_suppresses(bench.with_suppression(boxes="boxes", scores="scores").run())


@pytest.mark.parametrize(
    ("heads", "options", "cause"),
    [
        ({"boxes": CORNERS, "logits": LOGITS}, {}, "not 0 to 1"),
        ({"boxes": CORNERS, "a": SCORES, "b": SCORES}, {}, "unclear which outputs"),
        ({"raw": COLUMNS, "classes": SCORES[..., 0]}, {}, "more on each of the 40 boxes"),
        ({"boxes": CENTRED - 60, "scores": SCORES}, {}, "not decoded"),
        ({"raw": COLUMNS.swapaxes(1, 2)}, {}, "may be an objectness"),
        ({"logits": SCORES[:, 0]}, {}, "No output holds scored boxes"),
        ({"boxes": CORNERS, "logits": LOGITS + np.float32([0, 0, 50])}, {"activation": "softmax"}, "boxes have 2"),
        ({"hidden": COLUMNS.swapaxes(1, 2) - 60}, {}, "not 0 to 1"),
        ({"raw": COLUMNS}, {"background": False}, "The background is False"),
        ({"raw": COLUMNS}, {"plugin": True}, "has no plugins"),
        ({"raw": COLUMNS}, {"iou_threshold": 45}, "between 0 and 1"),
        ({"raw": COLUMNS}, {"max_boxes": 0}, "whole number"),
        ({"raw": COLUMNS}, {"background": 3}, "scores 3 classes"),
    ],
)
def test_what_is_unclear_is_asked_for_and_not_guessed(heads, options, cause):
    with pytest.raises(BadInput, match=cause):
        handing_on(heads, target="rtx").with_suppression(**options)
