"""Faults in matrix products, most of them where the builder fuses two."""

from __future__ import annotations

import math

from workbench.faults.fault import BLACKWELL, WRONG_VALUES, fault, file_at, issue
from workbench.faults.forms import (
    LAYOUT,
    PRODUCTS,
    QUANTIZING,
    RESHAPES,
    before_activation,
    before_bias,
    codes_of,
    is_projection,
)
from workbench.faults.spot import Spot
from workbench.network.dtypes import FLOAT8

_EDGE_LLM = "NVIDIA/TensorRT-Edge-LLM"
_EDGE_LLM_BUILDER = file_at(_EDGE_LLM, "6fa4dec475a75cd43107b7000a5c9a94616b00f2", "cpp/builder/builderUtils.cpp")
_SAM2_ON_ORIN = file_at("shalomsb/sam2-trt-tracker", "867083f562e0fbd6cabab0e5a9d2a3b84fda40bc", "JETSON_TRT_ISSUES.md")


def _switch_off(option: str) -> str:
    return f"NVIDIA's own builder avoids it with __LUNOWUD={option} in the environment of the build."


def _is_vector_product(x: Spot) -> bool:
    return x.op in PRODUCTS and min(x[0].rank, x[1].rank) > 1 and 1 in (x.most(-2), x.most(-1))


def _follows_vector_product(x: Spot) -> bool:
    return _is_vector_product(before_bias(x.before(*RESHAPES)))


def _input_of(projection: Spot) -> Spot:
    return projection[0].before(*QUANTIZING)


def _shares_its_input(node: Spot) -> bool:
    return is_projection(node) and len(_input_of(node).readers(*PRODUCTS, past=QUANTIZING)) > 1


# The thread quotes this from the known issues of NVIDIA's release notes for 10.1.
@fault(
    *PRODUCTS,
    releases="10.0-10.1",
    effect=WRONG_VALUES,
    sources=[issue(3969)],
    confirmed=True,
    rewrite="widen-vector-product",
)
def two_vector_products(node: Spot) -> bool:
    """A product with one row or one column reads the result of another."""
    return _is_vector_product(node) and any(map(_follows_vector_product, node.inputs[:2]))


@fault(*PRODUCTS, releases="10.0-10.1", effect=WRONG_VALUES, sources=[issue(3969)], rewrite="widen-vector-product")
def two_vector_products_around_an_activation(node: Spot) -> bool:
    """Two products with one row or one column have only an activation between them, as in SAM's decoder."""
    inner = before_activation(node[0])
    return inner != node[0].before("Cast") and _is_vector_product(node) and _follows_vector_product(inner)


@fault(
    "Mul", releases="8.6", effect=WRONG_VALUES, sources=[issue(3645)], confirmed=True, rewrite="multiply-before-moving"
)
def dot_product_of_two_projections(node: Spot) -> bool:
    """Two projections are each reshaped into heads, and then multiplied and summed."""
    a, b = node[0], node[1]
    are_heads = all(x.op == "Reshape" and x.rank > x[0].rank and is_projection(before_bias(x[0])) for x in (a, b))
    return are_heads and a.shape == b.shape and a[0].shape == b[0].shape and node.is_read_by("ReduceSum")


@fault(
    *PRODUCTS,
    releases="10.13",
    gpus=[110],
    effect=WRONG_VALUES,
    sources=[issue(151, _EDGE_LLM), issue(105, _EDGE_LLM)],
    advice=_switch_off("-peep:fc_h_fusion=off"),
)
def projections_of_one_input_at_a_batch_of_one(node: Spot) -> bool:
    """Several projections in FP16 or BF16 read one tensor, and the batch is at most 1."""
    return node.is_half and node.rank == 3 and node.most(0) == 1 and _shares_its_input(node)


@fault(
    *PRODUCTS,
    releases="10.13-",
    gpus=BLACKWELL,
    effect=WRONG_VALUES,
    sources=[_EDGE_LLM_BUILDER],
    advice=_switch_off("-peep:fc_h_fusion=off"),
)
def fp8_projections_of_one_input(node: Spot) -> bool:
    """Several FP8 projections with a scale for each channel read one tensor."""
    return codes_of(node) == FLOAT8 and node[1].before("Cast", "Transpose")[1].most(0) > 1 and _shares_its_input(node)


@fault(
    "Mul",
    releases="11.0-",
    gpus=BLACKWELL,
    effect="have a broken fusion for the two",
    sources=[_EDGE_LLM_BUILDER],
    advice=_switch_off("-peep:match_dual_gemm=off"),
)
def gated_projections(node: Spot) -> bool:
    """Below FP32, one projection of a tensor is activated and multiplies another, as in SwiGLU."""
    for gate, value in ((node[0], node[1]), (node[1], node[0])):
        a = before_bias(before_activation(gate))
        b = before_bias(value.before("Cast"))
        if a != b and is_projection(a) and is_projection(b) and _input_of(a) == _input_of(b):
            return before_activation(gate) != gate.before("Cast") and (a.is_half or codes_of(a) is not None)
    return False


@fault(
    "Clip", releases="10.12-10.13", effect="ignore the upper bound", sources=[issue(4606)], rewrite="clip-in-two-steps"
)
def bounded_relu_after_a_product(node: Spot) -> bool:
    """A Clip from 0 to an upper bound follows a product and its bias, as ReLU6 follows a Linear layer."""
    low = node.attribute("min", math.nan) if len(node.inputs) == 1 else node[1].number
    high = node.attribute("max", math.inf) if len(node.inputs) == 1 else node[2].number
    x = node[0]
    has_bias = len(x.inputs) == 3 if x.op == "Gemm" else x.op == "Add" and "MatMul" in (x[0].op, x[1].op)
    return has_bias and low == 0 and high is not None and high < 1e38


@fault(
    "MatMul",
    releases="10.3",
    gpus=[87],
    effect=WRONG_VALUES,
    sources=[_SAM2_ON_ORIN],
    advice="No option of the builder helped. The same file was right with 10.9 on a PC.",
)
def image_tokens_projected_to_half(node: Spot) -> bool:
    """An image's tokens are projected to half their channels for attention, as in SAM 2's mask decoder."""
    if not (is_projection(node) and node.rank == 3 and node[0].most(-1) == 2 * node.most(-1)):
        return False
    is_of_image = any(x[0].rank == 4 for x in node[0].comes_from("Reshape", past=("Add", "Transpose", "Cast")))
    products = node.readers("MatMul", past=(*LAYOUT, "Add", "Mul"))
    return is_of_image and any(x.is_read_by("Softmax", past=("Mul", "Div", "Cast")) for x in products)
