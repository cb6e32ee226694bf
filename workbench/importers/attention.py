"""Attention, RotaryEmbedding and TensorScatter."""

from __future__ import annotations

import math

from workbench import ops
from workbench.importers.nesting import holders
from workbench.importers.parameters import require_choice
from workbench.importers.registry import Node, importer
from workbench.network.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32
from workbench.network.layers.attention import Attention, CausalMaskKind, KVCacheUpdate, RotaryEmbedding
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import limit, lowers_as
from workbench.ops.tensor import add, helps, serves, to_rank
from workbench.support.errors import InvalidModel, Unsupported

FUSED_HEAD_SIZES = range(9, 257)

_SPELL_IT_OUT = "Write the attention as MatMul, Softmax and MatMul, which the builder fuses again where it can."
_SCATTER_INSTEAD = "Write the update as a ScatterND."


@importer("Attention", since=23)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    TRT_decomposable: bool = False,
    node: Node,
) -> Tensor:
    del qk_matmul_output_mode  # It concerns the fourth output only.
    extras = {
        "a past_key or past_value": past_key is not None or past_value is not None,
        "nonpad_kv_seqlen (which NVIDIA's parser ignores)": lengths is not None,
        f"{node.output_count} outputs": node.output_count > 1,
        f"the softcap {softcap:g}": bool(softcap),
        "a softmax_precision": bool(softmax_precision),
        "one tensor as both Q and K (which crashes the builder)": query.value is key.value,
    }
    if found := [what for what, present in extras.items() if present]:
        raise Unsupported(
            f"The node has {' and '.join(found)}, but TensorRT takes only Q, K, V and a mask, and gives one output.",
            hint=_SPELL_IT_OUT,
        )
    if holders():
        raise Unsupported(
            f"The node is in a body ({holders()[-1]}), where TensorRT's builder "
            "loses the inputs of its attention layer.",
            hint=_SPELL_IT_OUT,
        )
    q = _split_heads(query, q_num_heads)
    k = _split_heads(key, kv_num_heads)
    v = _split_heads(value, kv_num_heads)
    root = _root_of_scale(q, scale)
    layer = Attention(causal_kind=CausalMaskKind.UPPER_LEFT if is_causal else CausalMaskKind.NONE)
    signed = -root if scale is not None and scale < 0 else root
    why = "The layer has no scale of its own. Q and K each take its square root, so that neither overflows."
    result = add(layer, helps(q * signed, why), k * root, v, None if mask is None else to_rank(mask, 4))
    serves(result, lambda: f"One Attention layer does it all, for {q.shape[1]} heads of {q.shape[3]} features.")
    limit("A cache, a softcap or a second output would be refused: the layer takes only Q, K, V and a mask.")
    # Between the reshapes of the 3-D form, TensorRT-RTX finds a kernel for plain attention in any type.
    is_plain_3d = query.rank == 3 and mask is None and not is_causal and q_num_heads == kv_num_heads
    if not TRT_decomposable and not (is_plain_3d and node.target.library == "rtx"):
        _require_fused_kernel(q)
    return result if query.rank == 4 else _join_heads(result)


def _root_of_scale(q: Tensor, scale: float | None) -> Tensor:
    if scale is not None:
        return ops.constant(math.sqrt(abs(scale)), q.dtype)
    return (ops.shape(q, [3]).astype(FLOAT32) ** -0.25).astype(q.dtype)


def _require_fused_kernel(q: Tensor) -> None:
    """Refuse attention that has no fused kernel, as NVIDIA's parser forbids the builder to use separate ones."""
    if q.dtype not in (FLOAT16, BFLOAT16) or q.shape[3] not in FUSED_HEAD_SIZES:
        raise Unsupported(
            f"The attention is in {q.dtype.name} with heads of {q.shape[3]}, but NVIDIA's parser insists on a fused "
            f"kernel, which needs float16 or bfloat16 and a fixed head size of {FUSED_HEAD_SIZES[0]} to "
            f"{FUSED_HEAD_SIZES[-1]}.",
            hint=_SPELL_IT_OUT,
        )


def _split_heads(x: Tensor, heads: int) -> Tensor:
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise InvalidModel(
            f"The shape {show(x.shape)} needs 4 axes, or 3 and a number of heads that divides the last.", at=x
        )
    split = ops.reshape(x, [0, 0, heads, ops.dim(x, 2) // heads], zero_copies=True)
    helps(split, lambda: f"The layer needs an axis for the heads, so the features are split into {heads}.")
    return helps(ops.transpose(split, [0, 2, 1, 3]), "The layer wants the heads before the positions.")


def _join_heads(x: Tensor) -> Tensor:
    y = ops.reshape(ops.transpose(x, [0, 2, 1, 3]), [0, 0, ops.size(x, [1, 3])], zero_copies=True)
    return helps(y, "The heads are joined again, as in the node's input.")


@importer("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    result = add(RotaryEmbedding(interleaved, rotary_embedding_dim), _split_heads(x, num_heads), cos, sin, positions)
    pairs = "neighbouring features" if interleaved else "the two halves of the rotated features"
    serves(result, lambda: f"TensorRT has a RotaryEmbedding layer, which here pairs {pairs} in each head.")
    return result if x.rank == 4 else _join_heads(result)


@importer("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear", node: Node
) -> Tensor:
    require_choice("mode", mode, "linear", "circular")
    if (mode, cache.rank, normal_axis(axis, cache.rank)) != ("linear", 4, 2):
        raise Unsupported(
            f"The update is {mode}, along axis {axis} of {cache.rank}, but TensorRT's is linear, along axis 2 of 4.",
            hint=_SCATTER_INSTEAD,
        )
    source = node.source.inputs[0]
    if (
        source is None
        or not source.is_graph_input()
        or cache.is_constant
        or not node.source.outputs[0].is_graph_output()
    ):
        raise Unsupported(
            "TensorRT updates a cache in place, so it must be an input of the model, and the result an output.",
            at=cache,
            hint=_SCATTER_INSTEAD,
        )
    if update.is_constant:
        raise Unsupported("The update is a constant, but TensorRT needs it computed.", at=update, hint=_SCATTER_INSTEAD)
    lowers_as("A KVCacheUpdate layer writes into the cache itself: bind this input and this output to the same memory.")
    limit("The cache must be an input of the model, and the result an output.")
    return add(
        KVCacheUpdate(),
        cache,
        update,
        ops.full([ops.dim(cache, 0)], 0, INT32) if starts is None else starts.astype(INT32),
    )
