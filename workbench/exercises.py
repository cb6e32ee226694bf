"""The checks of the notebooks' exercises. They stand here, since a check in the notebook would give its answer away.

Each prints how an answer fares, and leaves the notebook's workbenches as they are. This is the internal interface.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

from workbench.bench import Workbench, load
from workbench.compile.plan import Plan
from workbench.samples import check, sample_folder

_SQUARED_RELU = """
    <ir_version: 8, opset_import: ["": 17, "example": 1]>
    custom (float[4] x) => (float[4] y) {{ y = example.SquaredRelu<gain = {gain}>(x) }}"""


def _sample(name: str, **options: Any) -> Workbench:
    folder = sample_folder(name)
    return load(folder / "model.onnx", folder / "inputs.npz", **options)


def _layer_counts(sample: str) -> dict[str, int]:
    return {record.node: len(record.layers) for record in _sample(sample).convert()}


def _run_in_onnxruntime(model: Path, frames: Any) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model).run(None, {"frames": frames})[0]


# 1-tour


def nodes_without_layers(answer: Any) -> None:
    def is_right(count: int) -> bool:
        return count == list(_layer_counts("transformer").values()).count(0)

    check(answer, is_right, "Count the records whose `layers` is empty, whatever their operator.")


def longest_sequence(answer: Any) -> None:
    def takes(length: int) -> bool:
        return _sample("transformer", max_shapes=f"sequence={length}").verdict(quick=True).converts

    def is_right(length: int) -> bool:
        return takes(length) and not takes(length + 1)

    check(answer, is_right, "Ask for far too much, and read the blocker.")


# 2-importers


def layers_of_flatten(answer: Any) -> None:
    def is_right(count: int) -> bool:
        return count == _layer_counts("digits")["/Flatten"]

    check(answer, is_right, "Use run_to, and count the record's `layers`.")


def mean_as_input(answer: Any) -> None:
    def is_right(loaded: Workbench) -> bool:
        (record,) = loaded.convert()
        return set(loaded.inputs) == {"x", "mean"} and record.op == "BatchNormalization" and record.converted

    check(answer, is_right, "The inputs should be `x` and `mean`. An input has a type and a shape, but no values.")


def other_sizes(answer: Any) -> None:
    def is_right(loaded: Workbench) -> bool:
        ids, mask = loaded.inputs["input_ids"], loaded.inputs["attention_mask"]
        return ids.shape == mask.shape == (3, 50) and bool(mask.all()) and loaded.compare().passed

    check(answer, is_right, "`inputs` takes a dict of arrays. Each has a row for each text, and the mask is all ones.")


# 3-debugging


def repaired_scores(answer: Any, repaired_path: Path, noise: Any) -> None:
    def is_right(scores: Any) -> bool:
        # To the last bit, since the original's scores differ only by rounding.
        return np.array_equal(scores, _run_in_onnxruntime(repaired_path, noise))

    check(answer, is_right, "Make a session of the repaired file, with no options, and take its first output.")


def changed_by_neighbours(answer: Any, noise: Any) -> None:
    def is_right(frames: Any) -> bool:
        model = sample_folder("broken") / "model.onnx"
        change = _run_in_onnxruntime(model, np.asarray(frames, np.float32)) - _run_in_onnxruntime(model, noise)
        return np.array_equal(frames[:8], noise[:8]) and np.abs(change[:8]).max() > 0.05

    check(answer, is_right, "The first 8 frames must stay as they are. What else goes into the mean of their batch?")


def costliest_rewrite(answer: Any) -> None:
    def is_right(node: str) -> bool:
        counts = _layer_counts("broken")
        return counts.get(node) == max(counts.values())

    check(answer, is_right, "Count the layers of each record whose status is 'rewritten', and give its `node`.")


# 4-extending


def _converts_squared_relu(status: str) -> bool:
    x = np.array([-1, 0, 2, 4], np.float32)
    for gain in (0.5, 3.0):
        custom = load(onnx.parser.parse_model(_SQUARED_RELU.format(gain=gain)), {"x": x})
        (record,) = custom.convert()
        if record.status != status:
            print(record.diagnostic or f"The node is '{record.status}', and should be '{status}'.")
            return False
        found, wanted = custom.run()["y"], gain * np.maximum(x, 0) ** 2
        if not np.allclose(found, wanted):
            print(f"With a gain of {gain}, it turns {x} into {found}, and should give {wanted}.")
            return False
    return True


def squared_relu_rewrite(answer: Any) -> None:
    hint = "A rewrite takes `op`, the node's input, a `*` and its attribute."
    check(answer, lambda _: _converts_squared_relu("rewritten"), hint)


def squared_relu_importer(answer: Any) -> None:
    hint = "An importer takes the node's input, a `*` and its attribute."
    check(answer, lambda _: _converts_squared_relu("native"), hint)


# 5-fp16


def plan_without_fp32(answer: Any, model: onnx.ModelProto, features: Any) -> None:
    def is_right(plan: Plan) -> bool:
        lab = load(model, {"features": features}).precision_lab()
        return lab.evaluate(plan).error < 0.01 and "fp32" not in lab.precisions(plan).values()

    check(answer, is_right, "The square needs more range than FP16 has, and may not have FP32.")


def factor_that_breaks(answer: Any, model: onnx.ModelProto, features: Any, plan: Plan) -> None:
    def is_right(factor: float) -> bool:
        scaled = load(model, {"features": features * np.float32(factor)})
        likeness = scaled.run()["likeness"]
        works_in_fp32 = bool(np.isfinite(likeness).all() and likeness.any())
        return works_in_fp32 and not scaled.precision_lab().evaluate(plan).error <= 0.1

    hint = "FP32 must still work, while a value that the plan holds in FP16 outgrows it. How large is `length` now?"
    check(answer, is_right, hint)


# 6-int8


@cache
def _points_lost_when_faint() -> float:
    folder = sample_folder("digits")
    faint = {"image": np.load(folder / "calibration.npz")["image"] / 10}
    lab = _sample("digits").precision_lab(faint, validation=folder / "labelled.npz", metric="top1")
    return 100 * lab.evaluate("int8").error


def points_lost(answer: Any) -> None:
    hint = "Make a lab like `by_accuracy`. An error of 0.5 is 50 points."
    check(answer, lambda points: abs(points - _points_lost_when_faint()) < 1, hint)


@cache
def _best_node_to_keep() -> str:
    lab = _sample("digits").precision_lab(sample_folder("digits") / "calibration.npz")
    candidates = lab.sensitivity("int8").table.node
    return min(candidates, key=lambda node: lab.evaluate(Plan("int8", nodes={node: "fp32"})).error)


def best_node_to_keep(answer: Any) -> None:
    check(answer, lambda node: node == _best_node_to_keep(), "Take the node that leaves the least `error`.")


# 7-engine


@cache
def _steps_of_projections() -> int:
    plan = _sample("transformer").engine_plan()
    nodes = [f"/blocks.0/attention/{name}/MatMul" for name in ("query", "key", "value")]
    return len({step.name for node in nodes for step in plan.steps_of(node)})


def steps_of_projections(answer: Any) -> None:
    hint = "Print the `nodes` of the steps of the first product."
    check(answer, lambda count: count == _steps_of_projections(), hint)


def operations_per_byte(answer: Any, table: Any) -> None:
    def is_right(highest: float) -> bool:
        return abs(highest - (table["flops"] / table["bytes"]).max()) < 1

    check(answer, is_right, "It is a ratio of two columns, in the one row where that is highest.")


def batch_that_pays(answer: Any) -> None:
    def is_right(batch: int) -> bool:
        bench = load(sample_folder("digits") / "model.onnx", {"image": np.zeros((batch, 1, 8, 8), np.float32)})
        full, half = (bench.estimate("Orin Nano 8GB", precision=each).latency["predicted"] for each in ("fp32", "fp16"))
        return full >= 1.5 * half

    check(answer, is_right, "Launches cost the same at any batch, so there must be enough work to outweigh them.")


# 8-jetson


def flag_for_types(answer: Any) -> None:
    hint = "Load the model with the newer target, ship it, and set its build.sh beside the one above."
    check(answer, lambda flag: flag.strip(" -") == "stronglyTyped", hint)


# 9-decoder


@cache
def _first_step_past_tolerance() -> int | None:
    return _sample("decoder").compare_steps(20, precision="bf16", tolerance=0.01).first_step


def first_step_past_tolerance(answer: Any) -> None:
    hint = "Read the summary that compare_steps gives. The first step that is too far off need not be the worst."
    check(answer, lambda step: step == _first_step_past_tolerance(), hint)


def profiles_for_texts(answer: Any) -> None:
    hint = "decoder_profiles takes the batch and the longest length."
    check(answer, lambda profiles: profiles == _sample("decoder").decoder_profiles(8, 100), hint)


# 10-detector


def just_the_shapes(answer: Any) -> None:
    def is_right(bench: Workbench) -> bool:
        found = bench.run()
        return found["num_dets"].item() == 4 < found["det_scores"].size

    check(answer, is_right, "help(raw.with_suppression) has a way to drop a doubtful box, and leave room for more.")


def boxes_and_logits(answer: Any) -> None:
    def is_right(bench: Workbench) -> bool:
        (raw,) = _sample("detector").run().values()
        logits, boxes = sorted(bench.run().values(), key=np.size)
        return np.allclose(boxes, raw[:, :4]) and np.allclose(1 / (1 + np.exp(-logits)), raw[:, 4:], atol=1e-6)

    check(answer, is_right, "It should give two tensors: the boxes, and what `/Sigmoid` reads. See help(raw.cut).")
