"""A model that was repaired on one sample is right on other sizes and values, but for the listed exemptions."""

import copy
import faulthandler
import json
import multiprocessing
import os
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import workbench as wb
from tests.rewrites.examples import EXAMPLES
from workbench.bench import setup_of
from workbench.network.dtypes import is_float
from workbench.rewrites.registry import RULES

# No outside runtime has TensorRT's own quantizers, so test_quantization.py holds drop-zero-point to NVIDIA's parser.
BUILT_IN = {rule.name: rule for rule in RULES if rule.is_ours and rule.name != "drop-zero-point"}
SIZES = {"empty": 0, "single": 1, "large": 130}
KINDS = (*SIZES, "infinite", "NaN", "NaN setting", "extreme", "tied")
# How many cases run for each rule, so that none is lost unseen when an original starts to refuse it.
COUNTS = json.loads(Path(__file__).with_name("harsh_counts.json").read_text(encoding="utf-8"))
# The kinds of input on which a rule is known to differ from the original, and tells the user so by a caveat. These
# cases run too, and an entry must go once they all agree. Where the original has no one right result, the example
# has `left_out` instead.
EXEMPTIONS = {
    ("cast-in-wider-type", "extreme"): "A tiny float64 is 0 as a float32, and so casts to False.",
    ("cumulative-product-by-doubling", "extreme"): "The factors are grouped differently, and overflow elsewhere.",
    ("dilate-kernel", "infinite"): "The zeros between the taps are multiplied too, and 0 * inf is NaN.",
    ("dilate-kernel", "NaN"): "The zeros between the taps are multiplied too, so a NaN spreads.",
    ("dynamic-lstm-in-floats", "extreme"): "The original rounds its input to 8 bits, which an outlier makes coarse.",
    ("multiply-integers-as-floats", "extreme"): "float32 rounds integers above 2^24.",
    ("nms-plugin-as-loop", "tied"): "Boxes with equal scores may come in another order.",
    ("reduce-integers-as-floats", "extreme"): "float32 rounds integers above 2^24, the largest out of their type.",
    ("widen-types", "extreme"): "A float64 overflows float32.",
}
# What an original raises for inputs that it doesn't take, such as an index out of range. NumPy's is the ValueError.
REFUSED_INPUTS = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException, ValueError)
# What onnxruntime raises for a model with an operator or a type that it lacks.
REFUSED_MODEL = (ort_errors.Fail, ort_errors.InvalidGraph, ort_errors.NotImplemented)
SUMS_OF_PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "RNN", "GRU", "LSTM"}


@dataclass
class Case:
    kind: str
    label: str
    feeds: dict
    wanted: dict


def special_values(kind, x):
    if x.dtype == bool:
        return {"tied": [[False], [True]]}.get(kind, [])
    if kind == "tied":
        return [[0], [x.flat[0]], [0, -0.0, 1, 1]]
    if not is_float(x.dtype):
        limits = np.iinfo(x.dtype)
        return {"extreme": [[limits.min], [limits.max], [limits.min, limits.max - 1]]}.get(kind, [])
    limits = ml_dtypes.finfo(x.dtype)
    extremes = [[limits.min], [limits.max], [limits.tiny, -limits.tiny]]
    return {"infinite": [[np.inf], [-np.inf]], "NaN": [[np.nan]], "NaN setting": [[np.nan]], "extreme": extremes}.get(
        kind, []
    )


def harsh_inputs(example, kind):
    """Yield inputs with one named size changed at a time, or with special values in one input at a time."""
    random = np.random.default_rng(0)
    inputs = example.inputs
    if kind in SIZES:
        names = {x.name: [dim.dim_param for dim in x.type.tensor_type.shape.dim] for x in example.model.graph.input}
        for changed in sorted({name for axes in names.values() for name in axes if name}):
            feeds = dict(inputs)
            for name, axes in names.items():
                for axis in (axis for axis, size in enumerate(axes) if size == changed):
                    feeds[name] = feeds[name].take(np.arange(SIZES[kind]), axis, mode="wrap")
            yield f"{changed} = {SIZES[kind]}", feeds
        return
    for name, x in inputs.items():
        if (name in example.kept.split()) != (kind == "NaN setting"):
            continue
        for values in special_values(kind, x):
            for count in sorted({1, x.size // 3 + 1, x.size}):
                y = x.copy()
                y.flat[random.permutation(x.size)[:count]] = np.resize(np.array(values, x.dtype), count)
                yield f"{count} of {name} = {values}", inputs | {name: y}


def with_room_for_sums(x):
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max) / 256
    return np.asarray(x.clip(-largest, largest), x.dtype)


def runner(model):
    """Return a function that runs the model in onnxruntime, or else in ONNX's reference evaluator."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    types = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input}
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except REFUSED_MODEL:
        session = None
    if session is None or ml_dtypes.bfloat16 in types.values():
        session = ReferenceEvaluator(model)
    names = [y.name for y in model.graph.output]
    return lambda feeds: dict(
        zip(names, session.run(None, {n: feeds[n].astype(t) for n, t in types.items()}), strict=True)
    )


def original_of(example):
    if not callable(example.meaning):
        return runner(example.meaning or example.model)

    def run(feeds):
        results = example.meaning(**feeds)
        return {
            y.name: result
            for y, result in zip(
                example.model.graph.output, results if isinstance(results, tuple) else [results], strict=True
            )
        }

    return run


def difference(run, kind, feeds, wanted, tolerance, may_overflow=False):
    try:
        got = run(feeds)
    except (*REFUSED_INPUTS, wb.WorkbenchError) as failure:
        return f"it fails: {failure}"
    for name, reference in wanted.items():
        found = np.asarray(got[name])
        if found.shape != reference.shape:
            return f"{name} has the shape {found.shape}, not {reference.shape}"
        if is_float(reference.dtype):
            found, reference = found.astype(float), reference.astype(float)
            # By the median, so that one huge element doesn't excuse the others.
            scale = np.median(abs(reference[np.isfinite(reference)])) if np.isfinite(reference).any() else 0
            same = np.isclose(found, reference, tolerance * 10, tolerance * max(scale, 1), equal_nan=True)
            # Whether a sum overflows, or two infinities meet, depends on an order that ONNX leaves open.
            if kind == "extreme":
                same |= ~np.isfinite(reference) | (may_overflow & ~np.isfinite(found))
            elif kind == "infinite":
                same |= np.isnan(reference) & np.isinf(found)
        else:
            same = found.astype(reference.dtype) == reference
        if not same.all():
            return f"{name} has {found[~same][:3]}, not {reference[~same][:3]}"
    return None


def cases_of_kind(example, kind, original):
    for label, feeds in harsh_inputs(example, kind):
        try:
            yield Case(kind, label, feeds, original(feeds))
        except REFUSED_INPUTS:
            continue


def cases_of(example):
    """Return the sample, and each harsh input that the original takes, with the original's results."""
    original = original_of(example)
    cases = [Case("sample", "as loaded", example.inputs, original(example.inputs))]
    for kind in KINDS:
        if kind not in example.left_out:
            cases += cases_of_kind(example, kind, original)
    assert len(cases) > 1, "The example takes no harsh input."
    return cases


def with_free_axes(model, name, axis, *, others):
    """Return the model with a size of its own on one axis of an input, and another on the like axes of `others`."""
    model = copy.deepcopy(model)
    declared = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
    for other in others:
        for dim in declared[other]:
            if dim.HasField("dim_value") and dim == declared[name][axis]:
                dim.dim_param = "wide"
    declared[name][axis].dim_param = "narrow"
    for y in model.graph.output:
        for dim in y.type.tensor_type.shape.dim:
            dim.Clear()
    model.graph.ClearField("value_info")
    return model


def with_weights_as_inputs(example):
    """Return the example with its float weights fed, so that their axes can be dynamic too."""
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in example.model.graph.initializer}
    weights = {name: x for name, x in weights.items() if x.dtype == np.float32 and x.size > 1}
    model = copy.deepcopy(example.model)
    for x in [x for x in model.graph.initializer if x.name in weights]:
        model.graph.initializer.remove(x)
        model.graph.input.append(onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    return replace(example, model=model, inputs=example.inputs | weights) if weights and not example.meaning else None


def broadcasts(example):
    """Yield an example and a case for each axis of an input that the original stretches when it is 1.

    The axis is dynamic, and in the sample it is as long as the one that it meets.
    """
    if example is None or example.shapes or len(example.inputs) + len(example.model.graph.initializer) < 2:
        return
    shapes = [y.shape for y in original_of(example)(example.inputs).values()]
    for name, x in example.inputs.items():
        others = [other for other in example.inputs if other != name]
        for axis in (axis for axis in range(x.ndim) if x.shape[axis] > 1):
            for freed in [[], others] if others else [[]]:
                meaning = example.meaning
                if isinstance(meaning, onnx.ModelProto):
                    meaning = with_free_axes(meaning, name, axis, others=freed)
                free = replace(example, model=with_free_axes(example.model, name, axis, others=freed), meaning=meaning)
                feeds = example.inputs | {name: x.take([0], axis)}
                try:
                    wanted = original_of(free)(feeds)
                except (*REFUSED_INPUTS, IndexError, NotImplementedError):
                    continue
                if [y.shape for y in wanted.values()] == shapes:
                    yield free, Case("broadcast", f"axis {axis} of {name} = 1", feeds, wanted)


def runner_of_stages(program):
    stages = [runner(ir.to_proto(stage.model)) for stage in program.stages]

    def run(feeds):
        for stage in stages:
            feeds = feeds | stage(feeds)
        return feeds

    return run


def difference_but_for_overflow(run, example, case):
    """NumPy's BLAS adds in an order that depends on the CPU, so a partial sum may overflow on some."""
    found = difference(run, case.kind, case.feeds, case.wanted, example.tolerance, may_overflow=True)
    if found:
        return found
    smaller = {name: with_room_for_sums(x) for name, x in case.feeds.items()}
    return difference(run, case.kind, smaller, original_of(example)(smaller), example.tolerance)


def faults(bench, program, example, cases):
    """Yield the kind of input and a description, wherever the repaired model or the network is wrong."""
    repaired = runner_of_stages(program)
    ops = {node.op_type for stage in program.stages for node in stage.model.graph.all_nodes()}
    for case in cases:
        found = difference(repaired, case.kind, case.feeds, case.wanted, example.tolerance)
        if found:
            yield case.kind, f"{case.label}: in the repaired model, {found}"
        found = difference(bench.run, case.kind, case.feeds, case.wanted, example.tolerance)
        if found and case.kind == "extreme" and ops & SUMS_OF_PRODUCTS:
            found = difference_but_for_overflow(bench.run, example, case)
        if found:
            yield case.kind, f"{case.label}: in the network, {found}"


def converted(rule, example):
    bench = wb.load(example.model, example.inputs, target=example.target, **(example.shapes or {}))
    if rule.offered:
        bench.apply(rule.name)
    program = setup_of(bench).program
    rules = {change.rule for change in program.changes}
    assert rule.name in rules
    assert rule.name == "add-in-halves" or "add-in-halves" not in rules, "It adds the lowest integer as a constant."
    return bench, program


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_rule_is_right_on_harsh_inputs_or_says_where_not(name):
    assert EXAMPLES.get(name), f"Add a model that needs '{name}' to EXAMPLES in tests/rewrites/examples.py."
    exempt = {kind for rule, kind in EXEMPTIONS if rule == name}
    excused = set()
    unexcused = []
    count = 0
    for number, example in enumerate(EXAMPLES[name]):
        bench, program = converted(BUILT_IN[name], example)
        has_caveat = any(change.changes_values for change in program.changes)
        cases = cases_of(example)
        count += len(cases)
        for kind, fault in faults(bench, program, example, cases):
            if kind in exempt and has_caveat:
                excused.add(kind)
            else:
                unexcused.append(f"example {number}, {kind}, {fault}")
    assert not unexcused, "\n".join(unexcused)
    assert excused == exempt, f"'{name}' is now right on {sorted(exempt - excused)}. Remove that from EXEMPTIONS."
    assert count == COUNTS.get(name), f"{count} cases ran. If that is meant, say so in harsh_counts.json."


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_rule_is_right_where_a_dynamic_axis_of_1_is_broadcast_or_refuses(name):
    found = []
    for number, example in enumerate(EXAMPLES[name]):
        for free, case in (*broadcasts(example), *broadcasts(with_weights_as_inputs(example))):
            bench = wb.load(free.model, free.inputs, target=free.target)
            if BUILT_IN[name].offered:
                bench.apply(name)
            if all(step.converted for step in bench.convert()):
                program = setup_of(bench).program
                found += [f"example {number}, {fault}" for _, fault in faults(bench, program, free, [case])]
    assert not found, "\n".join(found)


def agrees_on(rule, example, kind):
    """Return whether the original and the rule agree on a kind of input, which may end the process that tries it."""
    bench, program = converted(rule, example)

    def compare():
        faulthandler.disable()
        cases = cases_of_kind(example, kind, original_of(example))
        os._exit(any(faults(bench, program, example, cases)))

    process = multiprocessing.get_context("fork").Process(target=compare)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="An original may end its process.")
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", [name for name, examples in EXAMPLES.items() if any(x.left_out for x in examples)])
def test_an_example_leaves_out_only_what_it_must(name):
    stale = [
        (number, kind)
        for number, example in enumerate(EXAMPLES[name])
        for kind in example.left_out
        if agrees_on(BUILT_IN[name], example, kind)
    ]
    assert stale == [], "These examples are right on these kinds. Remove that from their left_out."


def test_the_exemptions_and_the_counts_name_rules_that_exist():
    assert {rule for rule, _ in EXEMPTIONS} <= BUILT_IN.keys()
    assert COUNTS.keys() == BUILT_IN.keys()
