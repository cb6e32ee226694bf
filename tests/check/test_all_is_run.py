"""All the data, the corners of the range and the inside of a random model are run, and what fails is not written."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt, run_onnxruntime
from tests.precision.models import distance, run_strictly
from workbench.bench import setup_of
from workbench.check import exactness
from workbench.cli import main

SIZE = "g (float[n, 8] x) => (float[n, 8] y) { square = Mul(x, x)  y = Sqrt(square) }"


def with_an_outlier(at=250):
    data = floats(300, 8)
    data[at] *= 1000
    return data


@pytest.mark.parametrize("source", ["array", "generator", "validation"])
def test_an_overflow_on_one_late_sample_is_found(source):
    data = with_an_outlier()
    given = {
        "array": {"data": data},
        "generator": {"data": ({"x": data[at : at + 4]} for at in range(0, 300, 4))},
        "validation": {"data": data[:64], "validation": data[64:]},
    }
    tuned = wb.load(parsed(SIZE), {"x": data[:1]}).tune("fp16", **given[source])
    assert tuned.met and distance(run_strictly(tuned.model, {"x": data}), {"y": abs(data)}) < 0.01


def test_a_precision_that_overflows_on_its_data_ships_only_by_force(tmp_path):
    data = with_an_outlier()
    bench = wb.load(parsed(SIZE), {"x": data[:1]}, target="jetpack:6.2")
    with pytest.raises(wb.CheckFailed, match="NaN or infinity"):
        bench.ship(tmp_path / "out", precision="fp16", data=data)
    assert not list(tmp_path.iterdir())
    forced = bench.ship(tmp_path / "out", precision="fp16", data=data, force=True)
    assert [note.code for note in forced.notes if note.severity == "error"] == ["budget-not-met"]


def test_a_fault_at_one_corner_of_the_range_is_found():
    """The sum overflows only where the rows are many and the columns few."""
    text = """g (float[rows, columns] x) => (float[1, 1] y) {
        shape = Shape<start = 1>(x)  width = Cast<to = 1>(shape)  share = Div(x, width)
        again = Div(share, width)  y = ReduceSum(again) }"""
    ends = {"min_shapes": "rows=1,columns=1", "max_shapes": "rows=400,columns=400"}
    bench = wb.load(parsed(text), {"x": np.full((4, 4), 200, np.float32)}, **ends)
    tall = {"x": np.full((400, 1), 200, np.float32)}
    forced = bench.precision_lab().judge(wb.Plan("fp16", nodes={"y": "fp16"}))
    assert not forced.met and "other shapes, at 'rows' = 400, 'columns' = 1" in repr(forced)
    assert distance(run_strictly(bench.tune("fp16").model, tall), run_onnxruntime(parsed(text), tall)) < 0.01


def test_a_rewrite_that_is_wrong_only_for_odd_lengths_is_found():
    model = parsed("g (float[n, 1, 1] x) => (float[n] y) { y = Det(x) }")

    @wb.rewrite("Det", priority=99)
    def doubles_odd_lengths(op, x):
        """Is wrong where the length is odd."""
        is_odd = op.Cast(op.Mod(op.Shape(x, end=1), np.int64([2])), to=1)
        return op.Squeeze(x, [1, 2]) * (is_odd + np.float32(1))

    try:
        with pytest.raises(wb.CheckFailed, match="differs from the original"):
            wb.load(model, {"x": floats(4, 1, 1)}, min_shapes="n=2", max_shapes="n=64").repair()
    finally:
        wb.unregister("Det")


def test_a_repair_that_cannot_run_on_the_sample_is_not_written():
    model = parsed("g (float[2, 1, 1] x) => (float[2] y) { y = Det(x) }")

    @wb.rewrite("Det", priority=99)
    def reads_past_the_end(op, x):
        """Takes the values for indices."""
        flat = op.Squeeze(x, [1, 2])
        return op.Gather(flat, op.Cast(flat, to=7))

    try:
        with pytest.raises(wb.CheckFailed):
            wb.load(model, {"x": np.full((2, 1, 1), 9, np.float32)}).repair()
    finally:
        wb.unregister("Det")


def test_a_random_node_excuses_no_error_beside_it_or_after_it():
    text = """g (float[8, 8] x) => (float[8, 8] y) {
        noise = RandomNormalLike(x)  moved = Add(x, noise)  square = Mul(moved, moved)  y = Sqrt(square) }"""
    bench = wb.load(parsed(text), {"x": floats(8, 8) + 400})
    assert bench.compare().passed
    assert bench.compare(precision="fp16").first_overflow == "square"
    assert "square" in set(bench.tune("fp16").kept.node)


PHASE = "g (float[256] x) => (float[256] y) { a = Exp(x)  far = Mul(a, many)  wave = Sin(far)  y = Tanh(wave) }"


def test_a_model_that_blows_up_rounding_is_judged_before_and_after_that_node():
    comparison = wb.load(parsed(PHASE, constants={"many": np.float32(1e6)}), {"x": floats(256)}).compare()
    assert comparison.passed
    assert [note.nodes for note in comparison.notes if note.code == "model-amplifies"] == [("wave",)]


@pytest.mark.parametrize(("op", "node"), [("Exp", "a"), ("Sin", "wave"), ("Tanh", "y")])
def test_blown_up_rounding_hides_no_wrong_importer(op, node):
    @wb.importer(op)
    def wrong(x):
        return wb.ops.tanh(x) * 1.5

    try:
        comparison = wb.load(parsed(PHASE, constants={"many": np.float32(1e6)}), {"x": floats(256)}).compare()
    finally:
        wb.unregister(op)
    assert not comparison.passed and node in set(comparison.table.node[comparison.table.diverges])


def quantized_chain(depth):
    """Each layer quantizes its input, so that a code that tips in one makes more tip in the next."""
    layer = "q{n}, s{n}, z{n} = DynamicQuantizeLinear(t{n})  d{n} = DequantizeLinear(q{n}, s{n}, z{n})"
    layer += "  p{n} = MatMul(d{n}, w)  e{n} = Tanh(p{n})  t{m} = Add(e{n}, t{n})"
    body = "\n".join(layer.format(n=n, m=n + 1) for n in range(depth))
    text = f"g (float[256, 64] t0) => (float[256, 64] t{depth}) {{ {body} }}"
    return parsed(text, constants={"w": floats(64, 64, seed=1)})


@pytest.mark.parametrize(("factor", "is_right"), [(1.0005, True), (1.2, False)])
def test_a_quantized_model_is_compared_between_its_quantizers(factor, is_right):
    @wb.importer("Tanh")
    def scaled(x):
        return wb.ops.tanh(x) * factor

    try:
        bench = wb.load(quantized_chain(12), {"t0": floats(256, 64)})
        assert distance(bench.run(), run_onnxruntime(quantized_chain(12), bench.inputs)) > 0.01
        found = exactness.of_layers(setup_of(bench).program)
    finally:
        wb.unregister("Tanh")
    assert [note.severity for note in found.notes] == (["info"] if is_right else ["info", "error"])


MIXING = "g (float[1, 8] x) => (float[1, 8] y) { mean = ReduceMean(x)  y = Sub(x, mean) }"


@needs_tensorrt
@pytest.mark.parametrize("job", ["repair", "tune", "convert", "ship"])
def test_a_batch_that_mixes_samples_is_written_only_by_force(job, tmp_path):
    onnx.save(parsed(MIXING), tmp_path / "m.onnx")
    output = tmp_path / {"convert": "out.engine", "ship": "out"}.get(job, "out.onnx")
    words = [job, str(tmp_path / "m.onnx"), "--dynamic-batch", "4", "-o", str(output)]
    assert main(words) == 1 and not output.exists()
    assert main([*words, "--force"]) == 1 and output.exists()


@pytest.mark.parametrize("kind", ["uint8", "float"])
def test_samples_that_are_mixed_show_whatever_their_mean(kind):
    text = f"g ({kind}[1, 4096] x) => (float[1, 4096] y) {{ f = Cast<to = 1>(x)  m = ReduceMean(f)  y = Sub(f, m) }}"
    x = floats(1, 4096) if kind == "float" else np.uint8(np.arange(4096) % 256)[None]
    with pytest.raises(wb.CheckFailed, match="mix the samples"):
        wb.load(parsed(text), {"x": x}, dynamic_batch=2).repair()


def test_labels_that_are_not_the_models_meet_no_budget(tmp_path):
    weights = floats(16, 10, seed=1)
    model = parsed("g (float[n, 16] x) => (float[n, 10] y) { y = MatMul(x, w) }", constants={"w": weights})
    x = floats(400, 16)
    data = {"x": x, "labels": ((x @ weights).argmax(1) + 1) % 10}
    tuned = wb.load(model, {"x": x[:1]}).tune("int8", data=data, metric="top1")
    assert not tuned.met
    with pytest.raises(wb.CheckFailed, match="labels"):
        tuned.save(tmp_path / "low.onnx")
    assert not list(tmp_path.iterdir())


class Shuffling:
    """A loader that gives its samples in a new order each time."""

    def __init__(self, data):
        self.data = data
        self.random = np.random.default_rng(0)

    def __iter__(self):
        return ({"x": rows} for rows in np.split(self.random.permutation(self.data), 32))


def test_a_loader_that_shuffles_leaks_no_sample_that_judges():
    model = parsed("g (float[n, 16] x) => (float[n, 16] y) { y = MatMul(x, w) }", constants={"w": floats(16, 16)})
    data = floats(256, 16, seed=2)
    tuned = wb.load(model, {"x": data[:1]}).tune("int8", data=Shuffling(data), budget=0.1)
    assert tuned.conclusive and "samples-repeated" not in {note.code for note in tuned.notes}


def test_a_detector_that_lists_all_rows_together_gets_one_image_at_a_time():
    text = """g (float[n, 4, 2, 3] x) => (int64[?, 3] y) {
        flat = Reshape(x, rows)  boxes = Transpose<perm = [0, 2, 1]>(flat)  scores = ReduceMax(flat, channels)
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    limits = {"most": np.int64([3]), "overlap": np.float32([0.5]), "least": np.float32([0])}
    model = parsed(text, constants={"rows": np.int64([0, 4, 6]), "channels": np.int64([1]), **limits})
    images = floats(16, 4, 2, 3)
    judged = wb.load(model, {"x": images[:1]}, target="jetpack:6.2").precision_lab(images).judge(wb.Plan(), budget=0.1)
    assert "all 16 samples" in repr(judged.details())
