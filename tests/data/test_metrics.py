import functools

import numpy as np
import onnx
import pytest
from sklearn import metrics

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, run_onnxruntime
from workbench.check.measuring import measure_for
from workbench.data.batch import Batch
from workbench.data.metrics.ctc import edit_distance


def decoder():
    text = """main (int64[b, t] input_ids, int64[b, t] attention_mask) => (float[b, t, 96] logits) {
        x = Gather(table, input_ids)
        h = MatMul(x, w)
        r = Tanh(h)
        logits = MatMul(r, head) }"""
    weights = {"table": floats(96, 64), "w": floats(64, 64, seed=1) / 8, "head": floats(64, 96, seed=2) / 4}
    ids = np.random.default_rng(0).integers(0, 96, (16, 12))
    mask = (np.arange(12) >= np.arange(16)[:, None] % 5).astype(np.int64)
    return parsed(text, opset=21, constants=weights), {"input_ids": ids, "attention_mask": mask}


def both_outputs(model, data, metric, folder):
    """The loss that the lab gives for INT4, and onnxruntime's outputs before and after."""
    inputs = {name: value for name, value in data.items() if name != "labels"}
    lab = wb.load(model, inputs).precision_lab(data, validation=data, metric=metric)
    [path] = lab.export("int4", folder / "low.onnx")
    outputs = (run_onnxruntime(each, inputs) for each in (model, onnx.load(path)))
    return lab.evaluate("int4").error, *(next(iter(each.values())) for each in outputs)


def test_perplexity_is_that_of_the_tokens_that_are_not_padding(tmp_path):
    model, data = decoder()
    loss, *logits = both_outputs(model, data, "perplexity", tmp_path)
    real = data["attention_mask"][:, :-1] == 1
    chances = (np.exp(x[:, :-1][real].astype(float)) for x in logits)
    full, low = (
        metrics.log_loss(data["input_ids"][:, 1:][real], x / x.sum(1, keepdims=True), labels=range(96)) for x in chances
    )
    assert loss == pytest.approx(np.exp(low - full) - 1, rel=0.01) and abs(loss) > 1e-3


def test_next_tokens_are_compared_where_there_is_no_padding(tmp_path):
    model, data = decoder()
    loss, full, low = both_outputs(model, data, "next-token", tmp_path)
    assert loss == pytest.approx((full.argmax(-1) != low.argmax(-1))[data["attention_mask"] == 1].mean()) and loss


def product(shape):
    output = f"float[n, {str(shape)[1:]} y"
    text = f"main (float[n, 64] x) => ({output}) {{ z = MatMul(x, w)\n y = Reshape(z, to) }}"
    return parsed(text, opset=21, constants={"w": floats(64, np.prod(shape)), "to": np.array([0, *shape])})


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("has_labels", [True, False])
def test_top_k_is_on_the_labels_or_else_on_the_answers_of_fp32(k, has_labels, tmp_path):
    model, data = product([300]), {"x": floats(200, 64, seed=5)}
    labels = np.argsort(run_onnxruntime(model, data)["y"])[:, -k if has_labels else -1]
    loss, *scores = both_outputs(model, data | ({"labels": labels} if has_labels else {}), f"top-{k}", tmp_path)
    full, low = (metrics.top_k_accuracy_score(labels, each, k=k, labels=range(300)) for each in scores)
    assert loss == pytest.approx(full - low) and (loss or not has_labels)


def test_cosine_similarity_is_the_mean_over_samples(tmp_path):
    loss, full, low = both_outputs(product([32]), {"x": floats(24, 64, seed=5)}, "cosine", tmp_path)
    assert loss == pytest.approx(metrics.pairwise.paired_cosine_distances(full, low).mean(), rel=0.01)


@pytest.mark.parametrize("classes", [1, 3])
def test_mask_iou_is_the_mean_over_samples_and_classes(classes, tmp_path):
    loss, *scores = both_outputs(product([classes, 8, 8]), {"x": floats(16, 64, seed=5)}, "mask-iou", tmp_path)
    full, low = ((x.argmax(1) if classes > 1 else x > 0).reshape(16, -1) for x in scores)
    ious = [
        metrics.jaccard_score(a, b, average="macro" if classes > 1 else "binary")
        for a, b in zip(full, low, strict=True)
    ]
    assert loss == pytest.approx(1 - np.mean(ious)) and loss


def as_layout(layout, detections):
    """Each is a centre, a class of three, and a score. Boxes are 10 wide, and empty places follow."""
    centres, classes, scores = np.array([*detections, *[(99, 0, 0.01)] * 17]).T
    centred = np.stack([centres, centres, 0 * centres + 10, 0 * centres + 10], 1)
    corners, chances = centres[:, None] + [-5, -5, 5, 5], np.eye(3)[classes.astype(int)] * scores[:, None]
    outputs = {
        "detr": {"logits": np.log(np.c_[chances, 1 - scores] + 1e-9), "pred_boxes": centred / 100},
        "lists": {"boxes": corners, "labels": classes.astype(int), "scores": scores},
        "rows": {"y": np.c_[corners, scores, classes]},
        "class first": {"y": np.c_[classes, scores, corners]},
        "numbered": {"y": np.c_[0 * scores, corners, classes, scores]},
        "yolov5": {"y": np.c_[centred, 0 * scores + 1, chances]},
        "yolov8": {"y": np.c_[centred, chances].T},
        "with masks": {"y": np.c_[centred, chances, np.full((len(scores), 2), [5, -3])].T},
        "raw corners": {"y": np.c_[corners, chances].T},
        "centred apart": {"boxes": centred, "scores": chances},
        "corners and logits": {"boxes": corners, "logits": np.log(chances + 1e-9) - np.log1p(-chances)},
        "shared boxes": {"boxes": corners[:, None], "scores": chances},
        "before a suppression": {"boxes": corners, "scores": chances.T},
        "columns apart": {"boxes": centred.T, "scores": chances.T},
    }[layout]
    return {name: array[None] for name, array in outputs.items()}


@pytest.mark.parametrize(
    "layout",
    [
        *("detr", "lists", "rows", "class first", "numbered", "yolov5", "yolov8", "with masks", "raw corners"),
        *("centred apart", "corners and logits", "shared boxes", "before a suppression", "columns apart"),
    ],
)
def test_detections_agree_in_any_order_but_not_in_another_place_or_class(layout):
    measure, batch = measure_for("detections"), Batch({})
    expected = measure.expect(as_layout(layout, [(20, 0, 0.9), (50, 1, 0.8), (80, 2, 0.41)]), batch)

    def loss(*detections):
        return measure.loss(measure.tally(as_layout(layout, detections), expected, batch).sum(0))

    assert loss((80, 2, 0.39), (51, 1, 0.7), (20, 0, 0.9)) == 0
    assert loss((20, 0, 0.9), (50, 2, 0.8), (80, 2, 0.5)) == loss((24, 0, 0.9), (50, 1, 0.8), (80, 2, 0.5)) == 1 / 3
    assert loss() == 1


def test_the_rows_of_several_images_are_told_apart_by_their_number():
    measure, batch = measure_for("detections"), Batch({}, size=2)
    rows = np.float32([[0, 10, 10, 20, 20, 1, 0.9], [1, 40, 40, 60, 60, 2, 0.8]])
    swapped = np.c_[[1, 0], rows[:, 1:]]
    expected = measure.expect({"y": rows}, batch)
    losses = [measure.loss(measure.tally({"y": y}, expected, batch).sum(0)) for y in (rows[::-1], swapped, rows[:0])]
    assert losses == [0, 1, 1]


def spelled(*paths, blank=0):
    """Scores whose likeliest characters are those of the paths, in which a dash is the blank."""
    letters = "-abcdefg" if blank == 0 else "abcdefg-"
    return np.eye(8, dtype=np.float32)[[[letters.index(letter) for letter in path] for path in paths]]


@pytest.mark.parametrize("blank", [0, 7])
@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_character_errors_count_edits_of_the_text_and_not_of_the_path(blank, axes):
    measure, batch = measure_for("cer"), Batch({}, size=2)
    expected = measure.expect({"y": spelled("aa-b-b--", "--c-de--", blank=blank).transpose(axes)}, batch)

    def loss(*paths):
        outputs = {"y": spelled(*paths, blank=blank).transpose(axes)}
        return measure.loss(measure.tally(outputs, expected, batch).sum(0))

    assert loss("-abb--b-", "cccd---e") == 0
    assert loss("aa-bbb--", "--c-de--") == pytest.approx(1 / 6)
    assert loss("aa-b-b-g", "--f-d---") == pytest.approx(3 / 6)


def test_character_errors_rise_from_those_of_fp32_on_the_labels():
    measure, batch = measure_for("cer"), Batch({}, np.array([[1, 2, 3], [4, -1, -1]]), 2)
    expected = measure.expect({"y": spelled("a-b--", "--d--")}, batch)
    totals = measure.tally({"y": spelled("a----", "-ee--")}, expected, batch).sum(0)
    assert measure.levels(totals) == (1 / 4, 3 / 4)
    assert measure.loss(totals) == 2 / 4


def test_a_few_texts_with_no_new_error_do_not_prove_a_small_rate():
    reader = wb.load(parsed("g (float[n,5,8] x) => (float[n,5,8] y) { y = Relu(x) }"))
    texts = spelled(*(f"{a}-{b}--" for a in "abcdef" for b in "abcdef"))
    tuned = reader.tune("fp16", data=texts, metric="cer", budget=0.01)
    assert tuned.error == 0
    assert not tuned.conclusive


def test_the_edit_distance_is_that_of_its_definition():
    @functools.cache
    def defined(a, b):
        if not a or not b:
            return len(a) + len(b)
        return min(defined(a[1:], b) + 1, defined(a, b[1:]) + 1, defined(a[1:], b[1:]) + (a[0] != b[0]))

    random = np.random.default_rng(0)
    for _ in range(200):
        a, b = (random.integers(0, 3, random.integers(8)) for _ in range(2))
        assert edit_distance(a, b) == defined(tuple(a), tuple(b))


@pytest.mark.parametrize(
    ("metric", "cause"),
    [("top3", "Did you mean"), ("perplexity", "needs logits"), ("detections", "No boxes"), ("top5", "more than 5")],
)
def test_a_metric_that_does_not_suit_is_refused(metric, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(product([3])).tune("int8", metric=metric)
