"""Nodes that a release converts without complaint, into something else. Each reason says what it would compute."""

from __future__ import annotations

import math

import numpy as np

from workbench.importers.releases.gaps import Reading, gap
from workbench.network import dims
from workbench.network.dtypes import INDICES, Array
from workbench.network.layers.detection import NMS
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import current
from workbench.targets import features

REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)
NMS_LIMIT_ACCEPTED = "workbench.nms_limit_accepted"
"""The key of a node's metadata which says that the user has accepted TensorRT's limit."""


@gap(features.REDUCTION_AXES_INPUT, *REDUCTIONS)
def _reduction(node: Reading) -> str | None:
    axes = node.input(1)
    is_empty = not node.attributes.get("axes") and (axes is None or 0 in axes.shape)
    keeps_all = is_empty and node.attributes.get("noop_with_empty_axes")
    # The parser hands a ReduceLogSum, with its inputs, to its code for ReduceSum.
    if node.op in ("ReduceSum", "ReduceLogSum") and axes is not None:
        if keeps_all:
            return "refuses a sum over an empty list of axes."
        return "takes an empty list of axes to mean none, and would not sum all axes." if is_empty else None
    if keeps_all:
        return "ignores noop_with_empty_axes, and would reduce all axes instead of none."
    return _unread_axes(node)


@gap(features.LOG_SUM_EXP_AXES_INPUT, "ReduceLogSumExp")
def _unread_axes(node: Reading) -> str | None:
    axes = node.input(1)
    if axes is None or axes.shape in ((0,), (node.x.rank,)):
        return None
    wanted = show(axes.numpy().ravel().tolist()) if axes.is_constant else "those given"
    return f"doesn't read the axes input of {node.op}, and would reduce all axes instead of {wanted}."


@gap(features.SCATTER_ELEMENTS_REDUCTION, "ScatterElements")
@gap(features.IGNORES_SCATTER_ND_REDUCTION, "ScatterND")
def _scatter(node: Reading) -> str | None:
    if (reduction := node.attributes.get("reduction", "none")) == "none":
        return None
    return f"ignores the reduction '{reduction}', and would overwrite the elements instead of combining them."


@gap(features.INTEGER_CONSTANT_ATTRIBUTES, "Constant", fix="constant-as-tensor")
def _constant(node: Reading) -> str | None:
    if number := node.attributes.get("value_int"):
        return f"reads value_int as a float that is not there, and would have 0 instead of {number}."
    if numbers := node.attributes.get("value_ints"):
        return f"reads value_ints as floats that are not there, and would have none of these {len(numbers)} numbers."
    return None


@gap(features.SHAPE_START_AND_END, "Shape")
def _shape(node: Reading) -> str | None:
    wanted = node.x.shape[node.attributes.get("start") : node.attributes.get("end")]
    if len(wanted) == node.x.rank:
        return None
    return f"ignores start and end, and would give the whole shape {show(node.x.shape)} instead of {show(wanted)}."


@gap(features.RESIZE_ATTRIBUTES_OF_18, "Resize")
def _resize(node: Reading) -> str | None:
    attributes = node.attributes
    rank = node.x.rank
    if attributes.get("antialias") and attributes.get("mode", "nearest") != "nearest":
        return "ignores antialias, and would shrink the image without smoothing it."
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return "ignores keep_aspect_ratio_policy, and would stretch the image to the sizes given."
    if [axis % rank for axis in attributes.get("axes", range(rank))] != list(range(rank)):
        return f"ignores the axes {show(attributes['axes'])}, and would take the scales or sizes for all axes in order."
    return None


@gap(features.UNEVEN_SPLIT, "Split")
def _split(node: Reading) -> str | None:
    axis = node.attributes.get("axis", 0)
    if "num_outputs" not in node.attributes or not -node.x.rank <= axis < node.x.rank:
        return None
    size = node.x.shape[axis]
    count = node.node.output_count
    if size // count * count == size:
        return None
    return f"ignores num_outputs, and would cut {size} elements into {count} equal parts and drop what is left over."


@gap(features.LP_POOL_CEIL_MODE, "LpPool")
def _lp_pool(node: Reading) -> str | None:
    if not node.attributes.get("ceil_mode"):
        return None
    return "ignores LpPool's ceil_mode, and would leave out the last window."


@gap(features.GRID_SAMPLE_MODES_OF_20, "GridSample")
def _grid_sample(node: Reading) -> str | None:
    if (mode := node.attributes.get("mode")) not in ("linear", "cubic") or node.x.rank != 4:
        return None
    return f"knows the mode '{mode}' only as 'bi{mode}', and would take the nearest pixel instead of interpolating."


@gap(features.MISADDS_LOWEST_INTEGER, "Add", "Sub")
def _lowest_addend(node: Reading) -> str | None:
    if node.x.dtype not in INDICES:
        return None
    operands = [x for x in node.inputs if x is not None]
    addends = operands[1:] if node.op == "Sub" else operands
    if not any(x.is_constant and is_lowest_integer(x.numpy()) for x in addends):
        return None
    if all(x.is_constant or _holds_sizes(x) for x in operands):
        return None
    return f"would leave negative elements as they are, where the lowest {node.x.dtype.name} is added or subtracted."


def is_lowest_integer(values: Array) -> bool:
    """Return whether a constant is one number, the lowest of its type."""
    return values.dtype in INDICES and values.size == 1 and values.item() == np.iinfo(values.dtype).min


def _holds_sizes(x: Tensor) -> bool:
    known = x.value.type
    return known.contents is not None and all(dims.at_most(0, entry) for entry in known.entries())


@gap(features.NMS_OF_ALL_BOXES, "NonMaxSuppression")
def _suppression(node: Reading) -> str | None:
    scores = node.input(1)
    if scores is None or NMS_LIMIT_ACCEPTED in node.node.source.metadata_props:
        return None
    return unseen_scores(scores)


def unseen_scores(scores: Tensor) -> str | None:
    """Return what the NMS layer would miss, as the rest of a sentence, if an image can have too many scores for it."""
    limit = NMS.topk_box_limit
    count = dims.volume(scores.shape[1:])
    most = dims.bounds(count, current().ranges)[1]
    if most <= limit:
        return None
    found = f"up to {most:,.0f}" if math.isfinite(most) else "any number of"
    return (
        f"looks only at the best {limit:,} of {found} scores in an image, and would miss boxes wherever more than "
        "those pass the threshold."
    )
