"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from workbench import ops
from workbench.importers.nesting import inside
from workbench.importers.registry import Node, Subgraph, importer
from workbench.importers.releases.control_flow import require_results_found
from workbench.model.structure import outer_values
from workbench.network.layers.control import Sweep
from workbench.network.types import show
from workbench.ops import Tensor, control
from workbench.ops.builder import current, limit, lowers_as
from workbench.ops.control import Iteration
from workbench.support.errors import Cancelled, InvalidModel, Unsupported, WorkbenchError
from workbench.support.wording import counted

_SCOPED = ("If", "Loop", "Scan", "RNN", "GRU", "LSTM")
_STATES_KEEP_SHAPES = "A state must keep its shape from one iteration to the next."
TRIMMED = "workbench.scans_are_trimmed"
"""The key of a Loop's metadata which says that its scan outputs are cut to the number of iterations afterwards."""


@importer("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    if condition.is_initializer:
        taken = bool(condition.item("the condition"))
        ops.note(f"The condition is a constant, so only the {'then' if taken else 'else'} branch is converted.")
        (else_branch if taken else then_branch).require_tensors()
        return then_branch() if taken else else_branch()
    _require_fixed_shape(condition, "condition")
    if condition.is_constant:
        kept = "then" if condition.numpy().all() else "else"
        ops.note(
            f"The condition is known before the model runs, so only the layers of the {kept} branch are kept. "
            "It is not stored in the model, so NVIDIA's parser reads both branches, and both must convert."
        )
    else:
        ops.note("The condition is known only at run time, so both branches become layers, and one of them runs.")
        limit("Each output must have one type and one rank in both branches.")

    def then() -> list[Tensor]:
        try:
            return then_branch()
        except Cancelled:
            raise
        except WorkbenchError:
            else_branch()  # So that its nodes are judged too.
            raise

    with inside("If"):
        results = control.cond(condition, then, else_branch)
    require_results_found(current().target, then_branch.graph, else_branch.graph)
    return results


@importer("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *states: Tensor, body: Subgraph, node: Node
) -> list[Tensor]:
    if len(body.graph.inputs) != len(states) + 2 or len(body.graph.outputs) <= len(states):
        raise InvalidModel(f"The body must take the index, the condition and {len(states)} states, and give the rest.")
    if condition is None and (body.graph.inputs[1].uses() or body.graph.inputs[1].is_graph_output()):
        raise Unsupported(
            "The body reads its condition, but the node has none, and NVIDIA's parser then leaves it undefined.",
            hint="Give the Loop the constant true as its condition.",
            fix="give-loop-condition",
        )
    _require_index_defined(count, body.graph.inputs[0])
    _require_no_loop_result(body)
    for given, what in ((count, "trip count"), (condition, "condition")):
        _require_fixed_shape(given, what)
    _require_no_renamed_input(node.source, condition, body)
    first = None if condition is None else control.scalar(condition, "The condition")
    ends_early = False

    def step(index: Tensor, carried: list[Tensor], _: list[Tensor]) -> Iteration:
        nonlocal ends_early
        # The body runs only while the condition holds, so it sees a constant.
        ranks = (len(value.shape or ()) for value in body.graph.inputs)
        header = [ops.reshape(x, [1] * rank) for x, rank in zip((index, ops.constant(True)), ranks, strict=False)]
        proceed, *results = body(*header, *carried)
        ends_early = not (control.always(first) and control.always(proceed))
        if condition is None and ends_early:
            ops.warn("The node has no condition, so ONNX and TensorRT ignore the body's. onnxruntime obeys it.")
        return Iteration(results[: len(states)], results[len(states) :], None if condition is None else proceed)

    with inside("Loop"):
        finals, scans = control.loop(step, states, count=count, proceed=first)
    if scans and ends_early and condition is not None and TRIMMED not in node.source.metadata_props:
        raise Unsupported(
            "The loop may end before its trip count, but TensorRT always makes a scan output as long as that count. "
            "NVIDIA's parser only warns, and the rest of the output is undefined.",
            hint="Count the iterations in a state, and cut the scan outputs to that length.",
            fix="trim-scan-outputs",
        )
    ends = "until its condition is false" if ends_early and condition is not None else "for its whole trip count"
    stacks = f", and stacks {counted(len(scans), 'scan output')}" if scans else ""
    lowers_as(
        f"TensorRT has loops, so the body is converted once, and runs {ends}. It carries "
        f"{counted(len(states), 'state')}{stacks}."
    )
    limit(_STATES_KEEP_SHAPES)
    return [*finals, *scans]


@importer("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    kept = len(inputs) - num_scan_inputs
    if not 0 <= kept < len(inputs):
        raise InvalidModel(f"num_scan_inputs is {num_scan_inputs}, but it must lie between 1 and {len(inputs)}.")
    if not kept:
        raise Unsupported(
            "The Scan has no state, but NVIDIA's parser needs at least one.",
            hint="Pass any tensor through it as a state.",
            fix="give-scan-state",
        )
    _require_no_loop_result(body)
    if min((*scan_input_axes, *scan_output_axes), default=0) < 0:
        raise Unsupported(
            f"The scan axes are {show(scan_input_axes)} and {show(scan_output_axes)}, "
            "but NVIDIA's parser misreads a negative one.",
            hint="Count the axes from the front.",
            fix="scan-axes-from-front",
        )
    reads = _sweeps(num_scan_inputs, scan_input_axes, scan_input_directions)
    writes = _sweeps(len(body.graph.outputs) - kept, scan_output_axes, scan_output_directions)

    def step(_: Tensor, carried: list[Tensor], elements: list[Tensor]) -> Iteration:
        results = body(*carried, *elements)
        return Iteration(results[:kept], results[kept:])

    sequences = list(zip(inputs[kept:], reads, strict=True))
    with inside("Scan"):
        finals, scans = control.loop(step, inputs[:kept], sequences=sequences, scans=writes.__getitem__)
    lowers_as(
        f"A loop of TensorRT's runs the body once for each of the {inputs[kept].shape[reads[0].axis]} slices along "
        f"{reads[0]}, and carries {counted(kept, 'state')}."
    )
    limit(_STATES_KEEP_SHAPES)
    return [*finals, *scans]


@importer("Scan", since=8)
def batched_scan(*inputs: Tensor | None, **attributes: object) -> None:
    raise Unsupported(
        "At opset 8, Scan has a batch axis before the one that it walks along. NVIDIA's parser walks along the batch.",
        hint="Export at opset 9 or later.",
    )


def _sweeps(count: int, axes: Sequence[int], directions: Sequence[int]) -> list[Sweep]:
    axes = axes or [0] * count
    directions = directions or [0] * count
    if not len(axes) == len(directions) == count:
        raise InvalidModel(f"There must be an axis and a direction for each of the {count} scanned tensors.")
    return [Sweep(axis, bool(direction)) for axis, direction in zip(axes, directions, strict=True)]


def loop_results_read_by(body: ir.Graph) -> list[ir.Value]:
    return [value for value in outer_values(body) if (maker := value.producer()) and maker.op_type in _SCOPED]


def _require_no_loop_result(body: Subgraph) -> None:
    if read := loop_results_read_by(body.graph):
        raise Unsupported(
            f"The body reads '{read[0].name}' straight from another loop or an If. NVIDIA's parser lets this pass, "
            "and the build fails, as TensorRT can't tell how the two are nested.",
            hint="Put an Identity between them.",
            fix="separate-loops",
        )


def _require_index_defined(count: Tensor | None, index: ir.Value) -> None:
    is_endless = count is None or (count.is_initializer and (count.numpy() >= control.MAX_TRIP_COUNT).all())
    if is_endless and (index.uses() or index.is_graph_output()):
        raise Unsupported(
            "The body reads its iteration number, but NVIDIA's parser defines that only for a loop with a trip count "
            "below the largest int32.",
            hint="Count the iterations in a state.",
            fix="iteration-number-as-state",
        )


def _require_no_renamed_input(node: ir.Node, condition: Tensor | None, body: Subgraph) -> None:
    """Refuse a condition that is an input of the model, which the parser would rename.

    It names the condition's tensor after the body's parameter. Only one with axes is reshaped first.
    """
    if condition is None or condition.rank or condition.is_constant or condition.value in current().varying:
        return
    if (given := node.inputs[1]) is not None and given.is_graph_input():
        raise Unsupported(
            f"The condition is the model's input '{given.name}', which NVIDIA's parser renames after the body's "
            f"parameter: the engine would take '{body.graph.inputs[1].name}' instead.",
            at=condition,
            hint="Put any node between them.",
            fix="keep-condition-name",
        )


def _require_fixed_shape(x: Tensor | None, what: str) -> None:
    if x is not None and x.value.type.static_shape is None:
        raise Unsupported(
            f"The {what} has the shape {show(x.shape)}, but NVIDIA's parser must see that it has one element.",
            at=x,
            hint="Reshape it to a scalar.",
        )
