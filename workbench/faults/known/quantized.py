"""Faults in quantized nodes. The builder fuses each with its neighbours, and then lacks a kernel for them."""

from __future__ import annotations

from workbench.faults.fault import NO_ENGINE, WRONG_VALUES, fault, issue
from workbench.faults.forms import ACTIVATIONS, PRODUCTS, QUANTIZING, codes_of, is_depthwise, is_projection
from workbench.faults.spot import Spot
from workbench.network.dtypes import FLOAT8, FLOAT16, INT8

_FOLDED_IN = ("BatchNormalization", "Cast")
_FLOAT_WEIGHTS = "conv-with-float-weights"
_ON_H100 = "8.5.3 and 8.6.0 on an H100"


def _is_int8_depthwise(node: Spot) -> bool:
    return is_depthwise(node) and codes_of(node) == INT8


@fault(
    "Conv",
    releases="8.6",
    effect=NO_ENGINE,
    sources=[issue(50, "NVIDIA/Model-Optimizer")],
    confirmed=True,
    rewrite=_FLOAT_WEIGHTS,
)
def int8_depthwise_conv_before_add(node: Spot) -> bool:
    """A depthwise Conv in INT8 goes straight into the Add of a shortcut, as in YOLOv10's attention."""
    if not _is_int8_depthwise(node):
        return False
    sums = node.readers("Add", past=_FOLDED_IN)
    return any(not any(x.before("Reshape").op == "Constant" or x.is_constant for x in each.inputs) for each in sums)


@fault("Conv", releases="8.5", effect=NO_ENGINE, sources=[issue(3385)], rewrite=_FLOAT_WEIGHTS)
def int8_depthwise_conv_before_swish(node: Spot) -> bool:
    """A depthwise Conv in INT8 is followed by x * Sigmoid(x), as in EfficientNet."""
    is_gated = node.is_read_by("Sigmoid", past=_FOLDED_IN) and node.is_read_by("Mul", past=_FOLDED_IN)
    return is_gated and _is_int8_depthwise(node)


@fault("Conv", releases="8.6", effect=NO_ENGINE, sources=[issue(4060)], rewrite=_FLOAT_WEIGHTS)
def int8_depthwise_conv_as_output(node: Spot) -> bool:
    """A depthwise Conv in INT8 gives an output of the model."""
    return node.is_output and _is_int8_depthwise(node)


@fault("Conv", releases="8.6", effect=NO_ENGINE, sources=[issue(3139)], rewrite=_FLOAT_WEIGHTS)
def int8_conv_of_patches(node: Spot) -> bool:
    """A Conv in INT8 cuts an image into large patches, as the first layer of a vision transformer does."""
    is_of_patches = node[1].shape[2:] == node.attribute("strides", ()) and node[1].most(-1) >= 8
    return is_of_patches and node[1].most(1) <= 4 and codes_of(node) == INT8


@fault("Conv", releases="8.6", gpus=[75], effect=NO_ENGINE, sources=[issue(3638)], rewrite=_FLOAT_WEIGHTS)
def int8_conv_of_few_channels_into_floats(node: Spot) -> bool:
    """A Conv in INT8 reads at most 4 channels, and its result is neither activated nor quantized."""
    is_plain = node.attribute("group", 1) == 1 and node[1].most(1) <= 4 and node[1].most(-1) < 8
    return is_plain and codes_of(node) == INT8 and not node.is_read_by("QuantizeLinear", *ACTIVATIONS, past=_FOLDED_IN)


@fault("Conv", releases="10.2", effect=NO_ENGINE, sources=[issue(3987)], rewrite=_FLOAT_WEIGHTS)
def fp8_conv_of_an_image(node: Spot) -> bool:
    """A Conv in FP8 reads at most 4 channels, as the first layer of a ResNet does."""
    return node[0].most(1) <= 4 and codes_of(node) == FLOAT8


@fault("ConvTranspose", releases="10.0", effect=NO_ENGINE, sources=[issue(4028)], rewrite=_FLOAT_WEIGHTS)
def int8_transposed_conv_with_many_scales(node: Spot) -> bool:
    """A ConvTranspose in INT8 has a scale for each channel of its weights."""
    return codes_of(node) == INT8 and node[1].before("Cast")[1].most(0) > 1


@fault(
    "DequantizeLinear",
    releases="10.16",
    gpus=[87],
    effect=NO_ENGINE,
    sources=[issue(4832)],
    advice="The same file built on sm110.",
)
def thin_int8_image_with_a_half_scale(node: Spot) -> bool:
    """An INT8 image of at most 16 channels is dequantized with an FP16 scale, for an Add or a Mul."""
    is_thin = node.rank == 4 and 0 < node.most(1) <= 16 and not node[0].is_constant
    return is_thin and node[0].dtype == INT8 and node[1].dtype == FLOAT16 and node.is_read_by("Add", "Mul")


@fault(
    "TRT_FP4DynamicQuantize",
    releases="10.16",
    gpus=[103],
    effect=NO_ENGINE,
    sources=[issue(4196, "pytorch/TensorRT")],
    advice="The same model built on sm120.",
)
def activation_in_fp4(node: Spot) -> bool:
    """An activation is quantized to FP4, as in a vision transformer in NVFP4."""
    return not node[0].is_constant


@fault(
    "Gather", releases="8.5", effect=WRONG_VALUES, seen="8.5.3 on an H100", confirmed=True, rewrite="gather-from-floats"
)
def rows_of_a_quantized_table(node: Spot) -> bool:
    """A Gather reads INT8 weights that have a scale for each row, as an embedding does."""
    table = node[0]
    return table.op == "DequantizeLinear" and table[0].before("QuantizeLinear").is_constant and table[1].most(0) > 1


@fault(
    *PRODUCTS,
    releases="8.5-8.6",
    gpus=[90],
    effect="take 1 for the lower bound of the Relu",
    seen=_ON_H100,
    confirmed=True,
    rewrite="product-with-float-weights",
)
def int8_product_before_a_relu(node: Spot) -> bool:
    """A product in INT8 is followed by its bias and a Relu."""
    return is_projection(node) and codes_of(node) == INT8 and node.is_read_by("Relu", past=("Add",))


@fault("Conv", releases="8.5-8.6", effect=NO_ENGINE, seen=_ON_H100, confirmed=True, rewrite="quantize-float-weights")
def int8_convs_of_one_input(node: Spot) -> bool:
    """Several Convs read one quantized tensor, and their weights are stored as INT8."""
    source = node[0].before(*QUANTIZING)
    has_codes = node[1].op == "DequantizeLinear" and node[1][0].op != "QuantizeLinear"
    return has_codes and codes_of(node) == INT8 and len(source.readers("Conv", past=QUANTIZING)) > 1


@fault("Neg", releases="8.6", effect=NO_ENGINE, seen="8.6.0 on an H100", advice="Negate the weights and the bias.")
def negated_conv_of_a_quantized_tensor(node: Spot) -> bool:
    """A Neg reads a Conv whose input is dequantized."""
    return node[0].op == "Conv" and node[0][0].op == "DequantizeLinear"
