"""Forms of an operator that a release refuses, though a later one or TensorRT-RTX takes them."""

from __future__ import annotations

from workbench.importers.nesting import holders
from workbench.importers.releases.gaps import Reading, gap
from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import is_float
from workbench.network.layers.matrix import plain_equation
from workbench.network.types import MAX_RANK, normal_axes, show
from workbench.ops.builder import current
from workbench.targets import features

_AXES_INPUT = {"Slice": 3, "Pad": 3, "Squeeze": 1, "Unsqueeze": 1, "CumSum": 1}


@gap(features.GROUP_NORMALIZATION_BY_CHANNEL, "GroupNormalization")
def _group_normalization(node: Reading) -> str | None:
    scale = node.input(1)
    if scale is None or scale.shape == (node.attributes["num_groups"],):
        return None
    return "wants a scale for each group of GroupNormalization, but since opset 21 there is one for each channel."


@gap(features.NATIVE_INSTANCE_NORMALIZATION, "InstanceNormalization")
def _instance_normalization(node: Reading) -> str | None:
    if 3 <= node.x.rank <= 5 and all(x is not None and x.is_initializer for x in node.inputs[1:]):
        return None
    return "runs InstanceNormalization as a plugin, which needs a rank of 3 to 5 and a stored scale and bias."


@gap(features.GRID_SAMPLE_OF_VOLUMES, "GridSample")
def _grid_sample(node: Reading) -> str | None:
    return None if node.x.rank == 4 else f"samples only inputs of rank 4, but this has the rank {node.x.rank}."


@gap(features.REFUSES_RESIZE_AXES_OF_DYNAMIC_SHAPE, "Resize", fix="resize-every-axis")
def _resize_axes(node: Reading) -> str | None:
    sizes = node.input(3)
    if "axes" not in node.attributes or sizes is None or not sizes.is_initializer or 0 in sizes.shape:
        return None
    resized = normal_axes(node.attributes["axes"], node.x.rank)
    if all(isinstance(size, int) or axis in resized for axis, size in enumerate(node.x.shape)):
        return None
    return f"needs the axes that a Resize leaves alone to be fixed, but the shape is {show(node.x.shape)}."


@gap(features.RANDOM_LIKE_WEIGHTS, "RandomNormalLike", "RandomUniformLike")
def _random_like(node: Reading) -> str | None:
    return f"needs the input of {node.op} to be computed, but it is stored." if node.x.is_initializer else None


@gap(features.SIZES_FROM_DATA_IN_LOOPS, "NonMaxSuppression")
def _suppression_in_loop(node: Reading) -> str | None:
    loops = [op for op in holders() if op != "If"]
    return f"can't build {node.op}, whose result's size depends on data, inside a {loops[-1]}." if loops else None


@gap(features.SYMMETRIC_HALF_PIXEL, "Resize")
def _resize(node: Reading) -> str | None:
    is_symmetric = node.attributes.get("coordinate_transformation_mode") == "half_pixel_symmetric"
    return "has no Resize with half_pixel_symmetric." if is_symmetric else None


@gap(features.REFUSES_SCATTER_ND_REDUCTION_NONE, "ScatterND")
def _scatter(node: Reading) -> str | None:
    return "refuses a ScatterND that has a reduction, even 'none'." if "reduction" in node.attributes else None


@gap(features.TOP_K_OF_TENSOR_K, "TopK")
def _top_k(node: Reading) -> str | None:
    k = node.input(1)
    if k is None or k.is_initializer:
        return None
    return "needs TopK's K stored as a constant."


@gap(features.TOP_K_OF_INTEGERS, "TopK", "ArgMax", "ArgMin")
@gap(features.INTEGER_RELU_AND_SIGN, "Relu", "Sign")
@gap(features.INTEGER_BASE, "Pow")
def _floats_only(node: Reading) -> str | None:
    return None if is_float(node.x.dtype) else f"takes only floats in {node.op}, but the input is {node.x.dtype.name}."


@gap(features.INTEGER_EXPONENT, "Pow")
def _exponent(node: Reading) -> str | None:
    exponent = node.input(1)
    return None if exponent is None or is_float(exponent.dtype) else "takes only floats as the exponent of Pow."


@gap(features.TRILU_OF_ANY_RANK, "Trilu")
def _trilu(node: Reading) -> str | None:
    return f"takes a rank of 2 or 3 in Trilu, but the input has {node.x.rank}." if node.x.rank > 3 else None


@gap(features.DYNAMIC_REVERSE_SEQUENCE, "ReverseSequence")
def _reverse_sequence(node: Reading) -> str | None:
    if is_float(node.x.dtype) and node.x.value.type.static_shape is not None:
        return None
    return f"takes only floats of a fixed shape in ReverseSequence, but the input is {node.x.value.type}."


@gap(features.EINSUM_TAKEN_APART, "Einsum")
def _einsum_taken_apart(node: Reading) -> str | None:
    if "..." in node.attributes["equation"]:
        return "has no Einsum with '...'."
    return "has no Einsum with more than two inputs." if len(node.inputs) > 2 else None


@gap(features.GENERAL_EINSUM, "Einsum")
def _einsum(node: Reading) -> str | None:
    terms = _terms(node)
    if any(len(set(term)) < len(term) for term in terms):
        return "has no Einsum with a diagonal."
    # The parser multiplies from the left, and sums over nothing before the last operand.
    if (rank := len(set("".join(terms[:-1])))) > MAX_RANK:
        return f"would give a partial product of this Einsum {rank} axes, but a tensor has at most {MAX_RANK}."
    return None


def _terms(node: Reading) -> list[str]:
    ranks = [x.rank for x in node.inputs if x is not None]
    return plain_equation(node.attributes["equation"], ranks).partition("->")[0].split(",")


@gap(features.REFUSES_EINSUM_BROADCAST, "Einsum")
def _einsum_broadcast(node: Reading) -> str | None:
    operands = [x for x in node.inputs if x is not None]
    sizes: dict[str, dims.Dim] = {}
    for term, x in zip(_terms(node), operands, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            first = sizes.setdefault(letter, size)
            if first == size:
                continue
            if _is_broadcast(first, size):
                return f"has no Einsum with an axis of size 1 that is broadcast, but one axis is {first} and {size}."
            require("equal", first, size, "Two sizes of one axis of an Einsum")
    return None


def _is_broadcast(a: dims.Dim, b: dims.Dim) -> bool:
    """Return whether one of two sizes is 1, or they follow from different inputs' sizes and one may be 1."""
    if 1 in (a, b):
        return True
    if not all(dims.symbols_in(size) and dims.is_from_sizes(size) for size in (a, b)):
        return False
    least = min(dims.bounds(size, current().ranges)[0] for size in (a, b))
    return least <= 1 and dims.symbols_in(a) != dims.symbols_in(b)


@gap(features.PAD_AXES_AND_WRAP, "Pad")
def _pad(node: Reading) -> str | None:
    if node.attributes.get("mode") == "wrap":
        return "has no Pad with the mode 'wrap'."
    return None if node.input(3) is None else "has no Pad with an axes input."


@gap(features.NEGATIVE_PADS, "Pad", fix="crop-by-slicing")
def _negative_pads(node: Reading) -> str | None:
    pads = node.input(1)
    amounts = pads.numpy().ravel().tolist() if pads is not None and pads.is_initializer else node.attributes.get("pads")
    if not amounts or min(amounts) >= 0:
        return None
    return f"takes no stored amount below 0 in Pad, but these are {show(amounts)}."


@gap(features.SQUEEZE_OF_DYNAMIC_SHAPE, "Squeeze")
def _squeeze(node: Reading) -> str | None:
    if node.attributes.get("axes") or node.input(1) is not None or not dims.symbols_in(*node.x.shape):
        return None
    return f"needs a Squeeze to name its axes where the shape is dynamic, as {show(node.x.shape)} is."


@gap(features.AXES_AT_RUN_TIME, *_AXES_INPUT)
def _run_time_axes(node: Reading) -> str | None:
    axes = node.input(_AXES_INPUT[node.op])
    return None if axes is None or axes.is_constant else f"needs the axes of {node.op} to be known when it builds."


def _computed_axes(node: Reading) -> str | None:
    axes = node.input(_AXES_INPUT[node.op])
    if axes is None or axes.is_initializer:
        return None
    return f"needs the axes of {node.op} stored as a constant, but here other nodes compute them."


for _op, _feature in features.COMPUTED_AXES.items():
    gap(_feature, _op)(_computed_axes)


def _range(node: Reading) -> str | None:
    ranks = [x.rank for x in node.inputs if x is not None]
    return f"takes only scalars in Range, but the ranks of its inputs are {show(ranks)}." if any(ranks) else None


@gap(features.CRASHES_ON_RANGE_OF_LISTS, "Range", fix="range-of-scalars")
def _computed_range(node: Reading) -> str | None:
    # The parser counts stored integers itself, and so makes no layer that minds their ranks.
    is_counted = not is_float(node.x.dtype) and all(x is not None and x.is_initializer for x in node.inputs)
    return None if is_counted else _range(node)


for _feature in features.REFUSES_RANGE_OF_LISTS:
    gap(_feature, "Range", fix="range-of-scalars")(_range)
