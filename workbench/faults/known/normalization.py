"""Faults where a tensor is normalized by its own statistics."""

from __future__ import annotations

from workbench.faults.fault import WRONG_VALUES, fault, file_at, pull
from workbench.faults.forms import LAYOUT
from workbench.faults.spot import Spot
from workbench.network.dtypes import FLOAT16

_D_FINE = file_at("PogChamper/dfine-cpp", "705ac78b9c62a38bcd4753651ea29c01f98b75a0", "docs/RESEARCH_MATRIX.md")


def _is_mean_of_rows(mean: Spot) -> bool:
    return mean.op == "ReduceMean" and mean.shape == (*mean[0].shape[:-1], 1)


@fault("Div", releases="10.13", effect=WRONG_VALUES, sources=[_D_FINE], rewrite="restore-layer-norm")
def layer_norm_written_out_in_fp16(node: Spot) -> bool:
    """A layer normalization in FP16 is written out, as exporters do below opset 17."""
    centred = node[0]
    if node.dtype != FLOAT16 or centred.op != "Sub" or node[1].op != "Sqrt":
        return False
    guarded = node[1][0]
    variance = guarded[0]
    squares = variance[0]
    is_centred = _is_mean_of_rows(centred[1]) and centred[1][0] == centred[0]
    are_squares = squares.op == "Pow" and squares[0] == centred and squares[1].number == 2
    has_epsilon = guarded.op == "Add" and guarded[1].number is not None
    return is_centred and are_squares and has_epsilon and _is_mean_of_rows(variance)


@fault(
    "ReduceMin",
    releases="11.2",
    effect=WRONG_VALUES,
    sources=[pull(87, "rerun-io/examples-monorepo")],
    advice="Make the least and the greatest value outputs of the model, which splits the fusion.",
)
def range_of_an_input_that_is_restored(node: Spot) -> bool:
    """An input is scaled by its least and greatest values, and a later result is scaled back, as in PromptDA."""
    source = node[0].before(*LAYOUT)
    if not (source.is_input and source.is_read_by("ReduceMax", past=LAYOUT)):
        return False
    return node.is_read_by("Sub", past=LAYOUT) and any(
        "Mul" in (x[0].op, x[1].op) for x in node.readers("Add", past=LAYOUT)
    )
