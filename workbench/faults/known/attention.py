"""Faults in attention, whose nodes the builder fuses into one kernel."""

from __future__ import annotations

import math

from workbench.faults.fault import CHECK_IT, WRONG_VALUES, fault, file_at, issue
from workbench.faults.forms import EDGE_VLA_ON_JETPACK_6, LAYOUT, PRODUCTS, before_bias, is_depthwise, is_projection
from workbench.faults.spot import Spot
from workbench.network.dtypes import BFLOAT16, FLOAT16

_SCALING = ("Mul", "Div", "Cast")
_PICKING = ("Split", "Slice", "Gather", "Squeeze", "Transpose")
_BOXER = file_at(
    "rammp-org/rammp-perception",
    "8091bbee8f9a147f2811290b8ea780542ee13df7",
    "object_detection/boxer/rammp_boxer/rammp_boxer/engine.py",
)
_MOLMO_ACT = file_at(
    "hungho77/EdgeVLA-TRT", "2b2ea9d099eacbce33991b0eee5576b9bcf22c7d", "experimental_models/molmoact2/README.md"
)


def _gives_scores(product: Spot) -> bool:
    return product.is_read_by("Softmax", past=(*_SCALING, "Add", "Where"))


def _is_rotation(x: Spot) -> bool:
    return x.op == "Add" and x[0].before("Cast").op == x[1].before("Cast").op == "Mul"


def _projection_of(x: Spot) -> Spot:
    return before_bias(x.before(*LAYOUT, "Split", "Slice", "Gather"))


@fault(
    "MatMul",
    releases="10.3-10.7",
    effect=WRONG_VALUES,
    sources=[issue(4333), issue(4328), EDGE_VLA_ON_JETPACK_6],
    confirmed=True,
    rewrite="scale-queries-only",
)
def attention_scaled_twice(node: Spot) -> bool:
    """Queries and keys of one projection are each scaled, as PyTorch exports its attention, and there is no mask."""
    queries, keys = node[0], node[1]
    if not all(x.op == "Mul" and all(size == 1 for size in x[1].shape) for x in (queries, keys)):
        return False
    projection = _projection_of(queries[0])
    return projection.op in PRODUCTS and projection == _projection_of(keys[0]) and node.is_read_by("Softmax")


@fault("MatMul", releases="11.2", effect=WRONG_VALUES, sources=[issue(4826)], rewrite="compute-in-float32")
def attention_on_a_transposed_input(node: Spot) -> bool:
    """Attention in FP16 or BF16 reads a transposed input of the model, with several heads of more than 8 elements."""
    gives_scores = _gives_scores(node)
    if not node.is_half or not (gives_scores or node[0].before("Cast").op == "Softmax"):
        return False
    head = node[0].most(-1) if gives_scores else node.most(-1)
    heads = math.prod(node.most(axis) for axis in range(node.rank - 2))
    operands = (x.before("Mul", "Div") for x in node.inputs)
    return head > 8 and heads > 1 and any(_moves_heads_of_input(x) for x in operands)


def _moves_heads_of_input(x: Spot) -> bool:
    leading = tuple(range(x.rank - 2))
    return x.op == "Transpose" and x[0].is_input and x.attribute("perm", ())[:-2] != leading


@fault("MatMul", releases="10.16", gpus=[120], effect=WRONG_VALUES, sources=[issue(4837)], rewrite="compute-in-float32")
def half_attention_over_many_patches(node: Spot) -> bool:
    """Attention in FP16 or BF16 has rotated queries, no mask and 576 keys or more, as in SAM 3's image encoder."""
    if not (node.is_half and node.most(-1) >= 576 and node.is_read_by("Softmax", past=_SCALING)):
        return False
    return any(map(_is_rotation, node[0].comes_from("Add", past=(*LAYOUT, *_SCALING, "Concat"))))


@fault(
    "MatMul",
    releases="10.3-10.4",
    effect=WRONG_VALUES,
    sources=[issue(4742), issue(4558), issue(4723), _BOXER],
    advice="One engine was right with queries, keys and values sliced from the projection before any Reshape.",
)
def attention_with_unrotated_first_tokens(node: Spot) -> bool:
    """The queries of attention are some plain tokens joined to rotated ones, as in DINOv3."""
    joined = node[0].before(*_SCALING)
    if joined.op != "Concat" or joined.attribute("axis", 0) not in (-2, joined.rank - 2):
        return False
    return _is_rotation(joined[1].before("Cast")) and _gives_scores(node)


@fault(
    "MatMul",
    releases="10.3",
    effect=WRONG_VALUES,
    sources=[_MOLMO_ACT],
    advice="Export queries, keys and values as three projections.",
)
def packed_heads_that_are_rotated(node: Spot) -> bool:
    """In FP16, one projection is reshaped to [batch, tokens, 3, heads, size], and the keys in it are rotated."""
    rotated = node[1].before(*_SCALING, "Transpose")
    if node.dtype != FLOAT16 or not _is_rotation(rotated) or not _gives_scores(node):
        return False
    packed = rotated.comes_from("Reshape", past=(*_PICKING, *_SCALING, "Add", "RMSNormalization", "LayerNormalization"))
    return any(x.rank == 5 and x.shape[2] == 3 and is_projection(before_bias(x[0])) for x in packed)


@fault(
    "Add",
    releases="10.13",
    gpus=[110],
    effect=WRONG_VALUES,
    sources=[issue(4820)],
    advice="In FP32 the model was right.",
)
def half_attention_beside_a_depthwise_conv(node: Spot) -> bool:
    """In FP16, a depthwise Conv is added to the result of attention, as in YOLOv10."""
    for attended, conv in ((node[0], node[1]), (node[1], node[0])):
        product = attended.before(*LAYOUT)
        is_attention = product.op == "MatMul" and any(x.before(*LAYOUT).op == "Softmax" for x in product.inputs)
        if is_attention and is_depthwise(conv.before("BatchNormalization")):
            return node.dtype == FLOAT16
    return False


# The GridSample can't mark the model, since the rewrite of another fault replaces it on these releases.
@fault(
    "Softmax",
    releases="11.0-11.2",
    gpus=[120],
    effect="crash as it builds the engine",
    sources=[issue(4842)],
    advice="The same graph built in FP16.",
)
def deformable_attention_in_bf16(node: Spot) -> bool:
    """In BF16, a projection gives the weights of a sum of points, as in the attention of Deformable DETR."""
    projection = before_bias(node[0].before(*LAYOUT))
    if projection.dtype != BFLOAT16 or node.rank != 4 or not is_projection(projection):
        return False
    return any(x.is_read_by("ReduceSum", past=["Cast"]) for x in node.readers("Mul", past=LAYOUT))


@fault(
    "Conv",
    releases="10.11-11.1",
    effect=WRONG_VALUES,
    sources=[issue(4853)],
    advice="An engine for a batch of 1 was right.",
)
def shrunken_keys_in_a_batch(node: Spot) -> bool:
    """A Conv shrinks the tokens before attention, as in SegFormer, and the batch can be above 1."""
    kernel = node[1].shape[2:]
    if kernel != node.attribute("strides", ()) or node[1].most(-1) < 2 or node.most(0) < 2:
        return False
    tokens = node[0].before(*LAYOUT)
    return tokens.rank == 3 and tokens.is_read_by(*PRODUCTS, past=("Cast", "QuantizeLinear", "DequantizeLinear"))


@fault("Pad", releases="10.14-11.1", gpus=[120], effect=WRONG_VALUES, sources=[issue(4822)], advice=CHECK_IT)
def scores_shifted_for_relative_positions(node: Spot) -> bool:
    """Scores are padded, reshaped and cut to shift their positions, as in NeMo's FastConformer."""
    if node.rank != 4 or node[0].before("Cast").op != "MatMul":
        return False
    return any(x.is_read_by("Slice", past=["Cast"]) for x in node.readers("Reshape", past=["Cast"]))
