"""Faults of TensorRT-RTX that show only when an engine runs."""

from __future__ import annotations

from workbench.faults.fault import WRONG_VALUES, fault
from workbench.faults.forms import PRODUCTS, before_bias, codes_of, is_projection
from workbench.faults.spot import Spot
from workbench.model.structure import subgraphs
from workbench.network.dtypes import FLOAT16, FLOAT32

# 1.7 refuses that card, and no release lists it. So a fault is confirmed only if 1.7's plan for a listed card shows it.
_ON_H100 = "1.4 and 1.6 on an H100"
_ALIGNED_CHANNELS = 8


@fault(
    *PRODUCTS,
    releases="rtx",
    effect="round its sums to FP16 before it scales them, so that most become infinite",
    seen=_ON_H100,
    confirmed=True,
    rewrite="dequantize-in-float32",
)
def quantized_product_with_fp16_scales(node: Spot) -> bool:
    """A product in INT8 or FP8 has an FP16 scale for each channel."""
    operands = [node[position].before("Transpose") for position in (0, 1)]
    are_dequantized = all(x.op == "DequantizeLinear" and x.dtype == FLOAT16 for x in operands)
    return are_dequantized and any(x[1].rank == 1 and x[1].most(0) > 1 for x in operands)


@fault(*PRODUCTS, releases="rtx", effect=WRONG_VALUES, seen=_ON_H100, rewrite="multiply-by-a-copy")
def matrix_times_itself(node: Spot) -> bool:
    """A matrix is multiplied by itself, with no transposition."""
    is_plain = node.attribute("transA", 0) == node.attribute("transB", 0)
    is_square = node[0].before("Identity") == node[1].before("Identity")
    return is_plain and is_square and node[0].rank > 1 and (node.is_half or node.dtype == FLOAT32)


@fault(
    "ConvTranspose",
    releases="rtx",
    effect=WRONG_VALUES,
    seen=_ON_H100,
    advice="Give it and the nodes that read it one type.",
)
def transposed_conv_of_few_channels_before_a_cast(node: Spot) -> bool:
    """A ConvTranspose whose channels are no multiple of 8 is followed by a Cast."""
    is_padded = node[0].most(1) % _ALIGNED_CHANNELS or node.most(1) % _ALIGNED_CHANNELS
    return bool(is_padded) and node.is_read_by("Cast", past=("Relu",))


@fault(
    "Add",
    "Sub",
    "BatchNormalization",
    releases="rtx",
    effect="leave the bias out",
    seen="1.6 on an H100",
    advice="Fold the scale and the shift into the next layer, or shift first and then scale.",
)
def projection_that_is_activated_scaled_and_shifted(node: Spot) -> bool:
    """A product in floats is followed by a bias, a Relu or a Gelu, and then a stored scale and shift."""
    activated = node[0] if node.op == "BatchNormalization" else _before_scale_and_shift(node)
    if activated.op not in ("Relu", "Gelu"):
        return False
    product = before_bias(activated[0])
    has_bias = product != activated[0] or len(product.inputs) == 3
    return has_bias and is_projection(product) and codes_of(product) is None


def _before_scale_and_shift(x: Spot) -> Spot:
    scaled = next((each for each in x.inputs if not each.is_constant), x)
    are_stored = all(any(each.is_constant for each in step.inputs) for step in (x, scaled))
    return scaled.before("Mul", "Div") if are_stored and scaled.op in ("Mul", "Div") else x


@fault(
    "If",
    releases="rtx",
    effect="build an engine that fails on every run",
    seen=_ON_H100,
    advice="Pad the results of the branches to one shape, or pin the branch.",
)
def output_of_unequal_branches(node: Spot) -> bool:
    """The branches of an If differ in shape, and so does an output of the model."""
    assert node.node is not None
    first, second = (Spot(body.outputs[0], node.scene) for body in subgraphs(node.node))
    are_known = first.type is not None and second.type is not None
    return are_known and first.shape != second.shape and node.is_output
