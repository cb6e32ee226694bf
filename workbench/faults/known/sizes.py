"""Faults with sizes that are computed, or that come from data."""

from __future__ import annotations

from workbench.faults.fault import NO_ENGINE, fault, issue, pull
from workbench.faults.forms import LAYOUT
from workbench.faults.spot import Spot
from workbench.network import dims
from workbench.network.dtypes import FLOAT32

_ARITHMETIC = ("Concat", "Gather", "Slice", "Add", "Sub", "Mul", "Div", "Floor", "Ceil", *LAYOUT)
_SHAPED = ("Expand", "Pad", "Reshape", "Resize", "Slice", "Tile")


def _is_shaped_by(node: Spot, op: str) -> bool:
    """Return whether a node of `op` works out, at run time, any of the inputs that follow the data."""
    settings = (x for x in node.inputs[1:] if not x.is_constant)
    return any(not found.is_constant for x in settings for found in x.comes_from(op, past=_ARITHMETIC))


@fault(
    "LayerNormalization",
    releases="8.6",
    effect=NO_ENGINE,
    sources=[issue(3490)],
    confirmed=True,
    rewrite="write-out-layer-norm",
)
def layer_norm_after_a_square_root_of_sizes(node: Spot) -> bool:
    """A LayerNormalization reads a tensor that was reshaped by the square root of a dynamic size."""
    reshaped = node[0].before("Transpose", "Cast")
    return reshaped.op == "Reshape" and _is_shaped_by(reshaped, "Sqrt")


# The thread on 8.5 names only the kind of layer, and the older one the operator.
@fault(
    *_SHAPED,
    releases="8.5",
    effect=NO_ENGINE,
    sources=[issue(4474), issue(1890)],
    advice="When exporting, work the size out with whole numbers.",
)
def shape_from_a_rounded_size(node: Spot) -> bool:
    """A Round works on dynamic sizes, which then decide the shape of this node's result."""
    return _is_shaped_by(node, "Round")


@fault(
    "ScatterND",
    releases="8.5",
    effect=NO_ENGINE,
    sources=[issue(3527)],
    advice="Where the indices come from a mask, export a Where in place of the assignment.",
)
def scatter_of_a_number_from_data(node: Spot) -> bool:
    """A ScatterND has a number of indices that depends on data."""
    return any(map(dims.depends_on_data, node[1].shape))


@fault(
    "ArgMax",
    "ArgMin",
    releases="8.6",
    effect="fail at run time where that axis is empty",
    sources=[issue(3690)],
    advice="Pad the axis by one element when exporting.",
)
def best_of_a_number_from_data(node: Spot) -> bool:
    """An ArgMax or ArgMin runs along an axis whose length depends on data, as in LightGlue."""
    return dims.depends_on_data(node[0].shape[node.attribute("axis", 0)]) if node[0].rank else False


@fault(
    "Range",
    releases="8.6-10.0",
    effect=NO_ENGINE,
    sources=[issue(3639)],
    advice="NVIDIA's way round needs 10.0, and a Cast to int64 before the Clip.",
)
def range_up_to_a_clipped_float(node: Spot) -> bool:
    """The end of a Range comes from a Clip of floats, as the length of speech does in VITS."""
    clips = node[1].comes_from("Clip", past=(*LAYOUT, "ReduceMax"))
    return any(x.dtype == FLOAT32 and not x.is_constant for x in clips)


@fault(
    "NonMaxSuppression",
    "NonZero",
    releases="10.0-10.7",
    effect="be slow, as it gets the node's GPU memory anew for each run",
    sources=[pull(22681, "microsoft/onnxruntime"), pull(23424, "microsoft/onnxruntime")],
    advice="Time it on the device. A higher release threshold for CUDA's memory pool keeps the memory between runs.",
)
def result_sized_by_data(node: Spot) -> bool:
    """The size of a NonMaxSuppression's or a NonZero's result depends on data."""
    return any(map(dims.depends_on_data, node.shape))
