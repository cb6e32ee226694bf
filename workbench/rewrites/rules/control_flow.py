"""Rewrites for the forms of If, Loop and Scan that TensorRT can't take."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.importers.control_flow import TRIMMED, loop_results_read_by
from workbench.importers.releases.control_flow import LIST_BRANCH_RESULTS, SEPARATE_BRANCH_RESULTS
from workbench.model.structure import RANDOM_OPS
from workbench.network.dtypes import FLOAT32, INT64
from workbench.network.types import normal_axis
from workbench.ops.control import MAX_TRIP_COUNT
from workbench.rewrites.blocks import bodies, sizes
from workbench.rewrites.blocks.sequences import Listed, extended, is_sequence, structure_of
from workbench.rewrites.blocks.sizes import Size
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support import progress
from workbench.support.errors import InvalidModel, Unsupported

MAX_UNROLLED_ITERATIONS = 256
MAX_UNROLLED_NODES = 20_000


@rewrite("If")
def inline_known_branch(
    op: Rewriter, condition: Ref, *, then_branch: ir.Graph, else_branch: ir.Graph
) -> list[Ref] | None:
    """Constants and shapes decide the condition, so the branch that runs takes the place of the If."""
    if not condition.is_constant:
        return None
    return bodies.inline(op, then_branch if condition.numpy().all() else else_branch)


@rewrite("If", "Loop")
def condition_as_scalar(op: Rewriter, *inputs: Ref | None, **graphs: ir.Graph) -> list[Ref] | None:
    """The condition or the trip count has a dynamic shape, and is reshaped to a scalar."""
    header = inputs[: 1 if op.node.op_type == "If" else 2]
    if all(x is None or x.type.static_shape is not None for x in header):
        return None
    copies: dict[str, Any] = {name: bodies.copy_of(graph) for name, graph in graphs.items()}
    return op.again(*(x and sizes.reshape(x, []) for x in header), *inputs[len(header) :], **copies)


@rewrite("If")
def branch_on_tensors(op: Rewriter, condition: Ref, **branches: ir.Graph) -> list[Ref] | None:
    """Both branches make sequences of one length, so they give the tensors instead."""
    one, other = branches.values()
    lengths = [_constructed(y) for y in one.outputs]
    others = [_constructed(y) for y in other.outputs]
    if not any(lengths) or lengths != others:
        return None
    copies = {name: bodies.copy_of(branch) for name, branch in branches.items()}
    for branch in copies.values():
        tensors = [x for y in branch.outputs for x in _tensors_in(y)]
        bodies.set_outputs(branch, [bodies.passed_on(branch, x) for x in tensors])
    results = iter(op.again(condition, outputs=sum(n or 1 for n in lengths), **copies))
    return [Listed(op, [next(results) for _ in range(n)]).bridge() if n else next(results) for n in lengths]


def _tensors_in(value: ir.Value) -> list[ir.Value]:
    """Return the tensors that a sequence is constructed from, or else the value itself."""
    maker = value.producer()
    if maker is None or not _constructed(value):
        return [value]
    return [x for x in maker.inputs if x is not None]


def _constructed(value: ir.Value) -> int:
    maker = value.producer()
    return len(maker.inputs) if maker and maker.op_type == "SequenceConstruct" else 0


@rewrite("If")
def list_branch_results(op: Rewriter, condition: Ref, **branches: ir.Graph) -> list[Ref] | None:
    """Each branch ends with an Identity for each of its results, in their order."""
    if not _refused_for(op, LIST_BRANCH_RESULTS):
        return None
    return _if_of_results(op, condition, branches, slice(None))


@rewrite("If")
def separate_branch_results(op: Rewriter, condition: Ref, **branches: ir.Graph) -> list[Ref] | None:
    """Each two results get an If of their own."""
    if not _refused_for(op, SEPARATE_BRANCH_RESULTS):
        return None
    nodes = [node for branch in branches.values() for node in branch.all_nodes()]
    if any(node.op_type in RANDOM_OPS for node in nodes):
        raise Unsupported("A branch draws random numbers, so its copies would not agree.")
    starts = range(0, len(op.node.outputs), 2)
    sizes.require_at_most(len(starts) * len(nodes), MAX_UNROLLED_NODES, "nodes", "Export each branch as a model.")
    op.remark("What the results have in common is computed in each If.")
    return [y for start in starts for y in _if_of_results(op, condition, branches, slice(start, start + 2))]


def _if_of_results(op: Rewriter, condition: Ref, branches: dict[str, ir.Graph], wanted: slice) -> list[Ref]:
    copies = {name: bodies.copy_of(branch) for name, branch in branches.items()}
    for branch in copies.values():
        bodies.set_outputs(branch, [bodies.passed_on(branch, y) for y in list(branch.outputs)[wanted]])
    return op.again(condition, outputs=len(op.node.outputs[wanted]), **copies)


@rewrite("If", offered=True)
def pin_else_branch(op: Rewriter, condition: Ref, *, then_branch: ir.Graph, else_branch: ir.Graph) -> list[Ref] | None:
    """The If is replaced by its else branch, which is right only for inputs that make the condition false."""
    return _pinned(op, condition, else_branch, "true")


@rewrite("If", offered=True)
def pin_then_branch(op: Rewriter, condition: Ref, *, then_branch: ir.Graph, else_branch: ir.Graph) -> list[Ref] | None:
    """The If is replaced by its then branch, which is right only for inputs that make the condition true."""
    return _pinned(op, condition, then_branch, "false")


def _pinned(op: Rewriter, condition: Ref, branch: ir.Graph, excluded: str) -> list[Ref] | None:
    if condition.is_constant:
        return None
    op.caveat(f"Inputs that make '{condition.value.name}' {excluded} now give other results.")
    return bodies.inline(op, branch)


@rewrite("Loop")
def give_loop_condition(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop gets the constant true as its condition, since its body reads one."""
    if not _refused_for(op, "give-loop-condition"):
        return None
    step = bodies.copy_of(body)
    if not _passes_condition_on(body):
        op.caveat("The body's condition stays ignored, as ONNX defines it, though onnxruntime obeys it.")
        bodies.set_outputs(step, [bodies.passed_on(step, step.inputs[1]), *step.outputs[1:]])
    return _loop(op, count, op.constant(True), states, step)


@rewrite("Loop")
def keep_condition_name(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop reads a copy of its condition, so that the engine's input keeps its name."""
    if condition is None or not _refused_for(op, "keep-condition-name"):
        return None
    # An Identity would do, but fold-all removes whatever it can tell to be the same value.
    return op.again(count, condition.astype(FLOAT32) > 0, *states, body=bodies.copy_of(body))


@rewrite("Loop")
def iteration_number_as_state(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop counts its iterations in a state, which the body reads in place of its iteration number."""
    if not _refused_for(op, "iteration-number-as-state"):
        return None
    step = _counting(body)
    index = step.inputs[0]
    number = step.inputs[2]
    _read_reshaped(step, index, number, [1] * len(index.shape or ()))
    is_trimmed = TRIMMED in op.node.metadata_props
    return _loop(op, count, condition, [op.constant(0), *states], step, trimmed=is_trimmed)[1:]


@rewrite("Loop")
def iteration_number_as_scalar(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The body reshapes its iteration number to a scalar before it reads it."""
    if not _refused_for(op, "iteration-number-as-scalar"):
        return None
    step = bodies.copy_of(body)
    _read_reshaped(step, step.inputs[0], step.inputs[0], [])
    return _loop(op, count, condition, states, step, trimmed=TRIMMED in op.node.metadata_props)


def _read_reshaped(body: ir.Graph, old: ir.Value, new: ir.Value, shape: Sequence[int]) -> None:
    """Have the body read its parameter `new`, in that shape, wherever it reads `old`."""
    wanted = ir.node("Constant", [], {"value": ir.tensor(np.array(shape, INT64))})
    reshape = ir.node("Reshape", [None, wanted.outputs[0]])
    reshape.outputs[0].type = old.type
    old.replace_all_uses_with(reshape.outputs[0], replace_graph_outputs=True)
    reshape.replace_input_with(0, new)
    if len(body):
        body.insert_before(body[0], [wanted, reshape])
    else:
        body.extend([wanted, reshape])


def _passes_condition_on(body: ir.Graph) -> bool:
    value: ir.Value | None = body.outputs[0]
    while value is not None and (maker := value.producer()) and maker.op_type == "Identity":
        value = maker.inputs[0]
    return value is body.inputs[1]


@rewrite("Loop", "Scan")
def separate_loops(op: Rewriter, *inputs: Ref | None, body: ir.Graph, **_: object) -> list[Ref] | None:
    """The body reads the earlier loop's result through an Identity."""
    if not _refused_for(op, "separate-loops"):
        return None
    passed = {value: op.Identity(Ref(op, value)).value for value in loop_results_read_by(body)}
    step = bodies.copy_of(body)
    for node in step.all_nodes():
        for position, value in enumerate(node.inputs):
            if value is not None and value in passed:
                node.replace_input_with(position, passed[value])
    return op.again(*inputs, body=step)


@rewrite("Loop")
def append_as_scan(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop only appends to a sequence, so it gives those tensors as a scan output."""
    appending = [n for n, x in enumerate(states) if is_sequence(x)]
    if not appending or not all(_appended(body, n) for n in appending):
        return None
    step = bodies.copy_of(body)
    kept = [n for n in range(len(states)) if n not in appending]
    rows = [bodies.passed_on(step, row) for n in appending if (row := _appended(step, n))]
    bodies.set_outputs(step, [*(y for n, y in enumerate(step.outputs, -1) if n not in appending), *rows])
    for n in reversed(appending):
        step.inputs.pop(n + 2)
    results = _loop(op, count, condition, [states[n] for n in kept], step)
    scans = results[-len(rows) :]
    results = results[: -len(rows)]
    for n, scan in zip(appending, scans, strict=True):
        results.insert(n, extended(structure_of(states[n]), scan).bridge())
    return results


def _appended(body: ir.Graph, state: int) -> ir.Value | None:
    """Return the tensor that the body puts at the end of that state, if it does nothing else with it."""
    before = body.inputs[state + 2]
    after = body.outputs[state + 1]
    maker = after.producer()
    if maker is None or maker.op_type != "SequenceInsert" or any(maker.inputs[2:]) or after.uses():
        return None
    return maker.inputs[1] if maker.inputs[0] is before and len(before.uses()) == 1 else None


@rewrite("Loop")
def trim_scan_outputs(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop counts its iterations, and its scan outputs are cut to that length."""
    if not _refused_for(op, "trim-scan-outputs"):
        return None
    done, *results = _loop(op, count, condition, [op.constant(0), *states], _counting(body), trimmed=True)
    return [*results[: len(states)], *(sizes.cut(scan, 0, 0, done) for scan in results[len(states) :])]


@rewrite("Loop")
def count_iterations_first(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The loop runs once only to count its iterations, and then again with that trip count."""
    if not _refused_for(op, "count-iterations-first"):
        return None
    if any(node.op_type in RANDOM_OPS for node in body.all_nodes()):
        raise Unsupported("The body draws random numbers, so two runs could differ in length.")
    op.remark("It takes up to twice as long.")
    counting = _counting(body)
    bodies.set_outputs(counting, counting.outputs[: len(states) + 2])
    done, *_ = _loop(op, None, condition, [op.constant(0), *states], counting)
    step = bodies.copy_of(body)
    bodies.set_outputs(step, [bodies.passed_on(step, step.inputs[1]), *step.outputs[1:]])
    return _loop(op, done, op.constant(True), states, step)


def _counting(body: ir.Graph) -> ir.Graph:
    """Return a copy of the body with a new first state, the number of iterations."""
    step = bodies.copy_of(body)
    before = bodies.parameter("iterations", INT64, ())
    step.inputs.insert(2, before)
    after = bodies.append(step, "Add", before, bodies.append_constant(step, np.int64(1)))
    after.type = before.type
    after.shape = before.shape
    step.outputs.insert(1, after)
    return step


@rewrite("Loop")
def unroll_loop(
    op: Rewriter, count: Ref | None = None, condition: Ref | None = None, *states: Ref, body: ir.Graph
) -> list[Ref] | None:
    """The greatest number of iterations is known, so the body is written out once for each."""
    if _is_invalid(op):
        return None
    total = MAX_TRIP_COUNT if count is None else int(count.numpy("the trip count").item())
    if total < MAX_TRIP_COUNT and (condition is None or _passes_condition_on(body)):
        _require_unrollable(total, body)
    history = [list(states)]
    rows = list[list[Ref]]()
    proceed = condition or op.constant(True)
    done: Size = 0
    for index in range(total):
        if proceed.is_constant and not proceed.numpy().all():
            break
        if not proceed.is_constant and total >= MAX_TRIP_COUNT:
            raise Unsupported("It needs the number of iterations to be known, but that depends on the data.")
        _require_unrollable(index + 1, body)
        progress.report("Unrolling a loop", index)
        following, *results = bodies.inline(op, body, [*_header(op, body, index), *history[-1]])
        history.append(results[: len(states)])
        rows.append(results[len(states) :])
        done = done + (1 if proceed.is_constant else sizes.reshape(proceed, []).astype(INT64))
        if condition is not None and index + 1 < total:
            proceed = following if proceed.is_constant else proceed & following
    scans = _scans(op, rows, len(body.outputs) - len(states) - 1)
    if isinstance(done, int):
        return [*history[-1], *scans]
    op.remark("All iterations now run, and the results of those past the loop's end are dropped.")
    finals = (_pick(op, versions, done) for versions in zip(*history, strict=True))
    return [*finals, *(sizes.cut(scan, 0, 0, done) for scan in scans)]


def _header(op: Rewriter, body: ir.Graph, index: int) -> list[Ref]:
    """Return the body's first two inputs for one iteration, its number and True, in the ranks that it declares."""
    header = []
    for value, content in zip(body.inputs, (np.int64(index), True), strict=False):
        rank = len(value.shape or ())
        header.append(op.constant(np.full((1,) * rank, content)))
    return header


def _pick(op: Rewriter, versions: Sequence[Ref], index: Ref) -> Ref:
    """Return `versions[index]`. TensorRT builds no chain of Ifs for this where the shapes differ."""
    if len({x.shape for x in versions}) == 1:
        return Listed(op, versions).at(index)
    if len({x.rank for x in versions}) > 1:
        raise Unsupported("The rank of a state would depend on when the loop ends.")
    ends = list(accumulate((sizes.product(sizes.sizes(x)) for x in versions), initial=0))
    flat = op.Concat(*(op.Reshape(x, [-1]) for x in versions), axis=0)
    bounds = sizes.vector(op, ends)
    shape = Listed(op, [op.Shape(x) for x in versions]).at(index)
    chosen = sizes.cut(flat, 0, op.Gather(bounds, index), op.Gather(bounds, index + 1))
    return op.Reshape(chosen, shape, allowzero=1)


def _require_unrollable(iterations: int, body: ir.Graph) -> None:
    hint = "Give the states their full size from the start."
    sizes.require_at_most(iterations, MAX_UNROLLED_ITERATIONS, "copies of the body", hint)
    sizes.require_at_most(iterations * sum(1 for _ in body.all_nodes()), MAX_UNROLLED_NODES, "nodes", hint)


def _scans(op: Rewriter, rows: Sequence[Sequence[Ref]], count: int) -> list[Ref]:
    if count and not rows:
        raise Unsupported("The body never runs, so the shapes of the scan outputs are unknown.")
    return [Listed(op, column).joined(0, new_axis=True) for column in zip(*rows, strict=True)]


@rewrite("Scan")
def give_scan_state(op: Rewriter, *inputs: Ref, body: ir.Graph, **_: object) -> list[Ref] | None:
    """The Scan gets a state that nothing reads."""
    if not _refused_for(op, "give-scan-state"):
        return None
    step = bodies.copy_of(body)
    state = bodies.parameter("unused_state", INT64, ())
    step.inputs.insert(0, state)
    step.outputs.insert(0, bodies.passed_on(step, state))
    return op.again(op.constant(0), *inputs, body=step, outputs=len(step.outputs))[1:]


@rewrite("Scan")
def scan_axes_from_front(
    op: Rewriter, *inputs: Ref, body: ir.Graph, num_scan_inputs: int, **_: object
) -> list[Ref] | None:
    """The negative scan axes are counted from the front."""
    if not _refused_for(op, "scan-axes-from-front"):
        return None
    kept = len(inputs) - num_scan_inputs
    reads = op.attributes.get("scan_input_axes")
    writes = op.attributes.get("scan_output_axes")
    if reads:
        reads = [normal_axis(axis, x.rank) for axis, x in zip(reads, inputs[kept:], strict=True)]
    results = op.again(*inputs, body=bodies.copy_of(body), scan_input_axes=reads, scan_output_axes=None)
    return [*results[:kept], *_along(results[kept:], writes)]


def _along(scans: Sequence[Ref], axes: Sequence[int] | None) -> list[Ref]:
    pairs = zip(scans, axes or [0] * len(scans), strict=True)
    return [sizes.move_axis(x, 0, normal_axis(axis, x.rank)) for x, axis in pairs]


@rewrite("Scan")
def scan_each_row(
    op: Rewriter, *inputs: Ref | None, body: ir.Graph, num_scan_inputs: int, **_: object
) -> list[Ref] | None:
    """Opset 8's Scan becomes a Scan over the batch, with one over the sequence inside it."""
    if op.opset > 8:
        return None
    if inputs[0] is not None:
        raise Unsupported("The rows have lengths of their own.", hint="Export at opset 9 or later.")
    batched = [x for x in inputs if x is not None]
    rows = [bodies.parameter(f"row_{n}", x.dtype) for n, x in enumerate(batched)]
    settings: dict[str, Any] = {"body": bodies.copy_of(body), "num_scan_inputs": num_scan_inputs}
    if directions := op.attributes.get("directions"):
        settings["scan_input_directions"] = directions
    inner = ir.node("Scan", rows, settings, num_outputs=len(body.outputs), version=9)
    outer = ir.Graph(rows, inner.outputs, nodes=[inner], name="each_row")
    return op.make_many("Scan", len(body.outputs), *batched, body=outer, num_scan_inputs=len(rows))


@rewrite("Scan")
def unroll_scan(
    op: Rewriter,
    *inputs: Ref,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    **_: object,
) -> list[Ref] | None:
    """The length of the scan is fixed, so the body is written out once for each element."""
    if op.opset < 9 or _is_invalid(op):
        return None
    kept = len(inputs) - num_scan_inputs
    zeros = [0] * num_scan_inputs
    reads = list(zip(inputs[kept:], scan_input_axes or zeros, scan_input_directions or zeros, strict=False))
    total = reads[0][0].static_size(reads[0][1], "the length of the scan")
    _require_unrollable(total, body)
    carried = list(inputs[:kept])
    rows = list[list[Ref]]()
    for index in range(total):
        elements = [op.Gather(x, total - 1 - index if back else index, axis=axis) for x, axis, back in reads]
        results = bodies.inline(op, body, [*carried, *elements])
        carried = results[:kept]
        rows.append(results[kept:])
    scans = _scans(op, rows, len(body.outputs) - kept)
    for n in np.flatnonzero(scan_output_directions):
        scans[n] = op.Gather(scans[n], list(reversed(range(total))))
    return [*carried, *_along(scans, scan_output_axes)]


def _refused_for(op: Rewriter, fix: str) -> bool:
    return op.refusal.diagnostic.fix == fix and _is_at_fault(op)


def _is_invalid(op: Rewriter) -> bool:
    return isinstance(op.refusal, InvalidModel) and _is_at_fault(op)


def _is_at_fault(op: Rewriter) -> bool:
    """Return whether the refusal is about the node itself, and not about one in its body."""
    where = op.refusal.diagnostic.location
    return where is not None and where.node == op.node.name


def _loop(
    op: Rewriter,
    count: Ref | None,
    condition: Ref | None,
    states: Sequence[Ref],
    body: ir.Graph,
    *,
    trimmed: bool = False,
) -> list[Ref]:
    inputs = [None if x is None else x.value for x in (count, condition, *states)]
    node = ir.node("Loop", inputs, {"body": body}, num_outputs=len(body.outputs) - 1, version=op.opset)
    if trimmed:
        node.metadata_props[TRIMMED] = "true"
    return op.add(node)
