"""Faults in operators that work element by element, or along one axis."""

from __future__ import annotations

from workbench.faults.fault import NO_ENGINE, WRONG_VALUES, fault, issue
from workbench.faults.forms import LAYOUT
from workbench.faults.spot import Spot
from workbench.network.dtypes import INT32, INT64

_SAME_TENSOR = ("Cast", "Identity")


@fault(
    "CumSum",
    releases="10.8-",
    effect="give both the same result, with no error",
    sources=[issue(4551), issue(4513), issue(1034, "onnx/onnx-tensorrt")],
    confirmed=True,
    rewrite="sum-a-padded-copy",
)
def two_cumulative_sums(node: Spot) -> bool:
    """Two CumSums of one tensor differ in their axis or direction, as in DETR's position embedding.

    The builder first merges equal Casts, so it sees one tensor behind them too.
    """
    others = node[0].before(*_SAME_TENSOR).readers("CumSum", past=_SAME_TENSOR)
    return any(
        other.dtype == node.dtype and _kind_of_sum(other) != _kind_of_sum(node) for other in others if other.type
    )


def _kind_of_sum(node: Spot) -> tuple[object, ...]:
    given = node[1].type
    axis = given.entries()[0] if given and given.is_known else None
    if isinstance(axis, int):
        axis %= max(node.rank, 1)
    return axis, node.attribute("reverse", 0), node.attribute("exclusive", 0)


@fault(
    "Mul", releases="8.6", effect=WRONG_VALUES, sources=[issue(3447)], confirmed=True, rewrite="multiply-before-moving"
)
def integers_multiplied_between_transposes(node: Spot) -> bool:
    """Two int32 tensors with an axis of 1 are transposed alike, multiplied, and transposed again."""
    a, b = node[0], node[1]
    are_alike = a.op == b.op == "Transpose" and a.attribute("perm", ()) == b.attribute("perm", ()) and a.rank == b.rank
    return are_alike and node.dtype == INT32 and 1 in node.shape and node.is_read_by("Transpose")


@fault(
    "Or",
    releases="10.12",
    effect="build no engine, or one that gives wrong values",
    sources=[issue(4511), issue(4512)],
    rewrite="or-as-max",
)
def or_with_a_constant_beside_a_cast(node: Spot) -> bool:
    """An Or broadcasts a constant, and lies next to a Cast."""
    is_broadcast = any(x.is_constant and x.shape != node.shape for x in node.inputs)
    return is_broadcast and (node.is_read_by("Cast") or any(x.op == "Cast" and not x.is_constant for x in node.inputs))


@fault("Clip", releases="10.16", effect="turn a NaN into the lower bound", sources=[issue(4773)], rewrite="keep-nan")
def clip_before_a_test_for_nan(node: Spot) -> bool:
    """The result of a Clip is tested for NaN."""
    return node.is_read_by("IsNaN", past=_SAME_TENSOR)


@fault("Min", releases="10.16", effect="give the other operand for a NaN", sources=[issue(4758)], rewrite="keep-nan")
def min_before_a_test_for_nan(node: Spot) -> bool:
    """The result of a Min is tested for NaN."""
    return node.is_read_by("IsNaN", past=_SAME_TENSOR)


@fault(
    "Mod",
    releases="10.7",
    effect="give wrong remainders of large numbers, such as -1 for 18,542,495 by 32",
    sources=[issue(4702)],
    rewrite="mod-by-division",
)
def remainder_of_integers_from_outside(node: Spot) -> bool:
    """A Mod takes integers that come from an input of the model, and so may be large, as ids and hashes are."""
    if node.dtype not in (INT32, INT64) or node.attribute("fmod", 0):
        return False
    steps = (*LAYOUT, "Add", "Sub", "Mul", "Slice", "Split", "Concat")
    return any(x.is_input and x.dtype in (INT32, INT64) for x in node[0].comes_from("", past=steps))


@fault(
    "Atan", releases="8.6", gpus=[90], effect=NO_ENGINE, sources=[issue(4295)], advice="The same model built on sm86."
)
def arc_tangent(node: Spot) -> bool:
    """The model has an Atan."""
    return not node[0].is_constant


@fault(
    "Identity", releases="10.13", effect="crash as it reads the file", sources=[issue(4586)], advice="10.12 reads it."
)
def model_of_one_identity(node: Spot) -> bool:
    """The whole model is one Identity."""
    graph = node.node.graph if node.node else None
    return node.is_output and graph is not None and len(graph) == 1 and node[0].value in graph.inputs
