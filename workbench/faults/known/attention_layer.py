"""Faults of the layer that ONNX's Attention becomes. Attention that is written out doesn't go through it."""

from __future__ import annotations

from workbench.faults.fault import NO_ENGINE, WRONG_VALUES, fault, file_at, issue
from workbench.faults.spot import Spot
from workbench.network.dtypes import FLOAT16

_MODEL_CONNECT = "NVIDIA/TensorRT-Model-Connect"
_TORCH_TESTS = file_at(
    "pytorch/TensorRT", "d7f2062810df37e4bbcfc9065b5f44f09aca7156", "tests/py/dynamo/hlo/test_attention.py"
)


def _family(path: str) -> str:
    commit = "e9132e79fba1bd22e5b121a4f339268e64a6faaf"
    return file_at(_MODEL_CONNECT, commit, f"python/tensorrt_model_connect/families/{path}")


def _keys(node: Spot) -> int:
    return node[1].most(-2) + node[4].most(-2)


def _is_masked_in_fp16(node: Spot) -> bool:
    return node.dtype == FLOAT16 and node[3].value is not None and not node.attribute("is_causal", 0)


@fault(
    "Attention",
    releases="10.14-10.16",
    effect=WRONG_VALUES,
    sources=[_TORCH_TESTS],
    confirmed=True,
    rewrite="expand-function",
)
def long_causal_attention(node: Spot) -> bool:
    """A causal Attention in FP16 or BF16 has 512 keys or more."""
    return node.is_half and bool(node.attribute("is_causal", 0)) and _keys(node) >= 512


# NVIDIA's code names only "11". It was written for 11.0, which is also the release of the thread.
# The thread has no pattern, and the code tests for this one.
@fault(
    "Attention",
    releases="11.0",
    effect=NO_ENGINE,
    sources=[_family("personaplex/graph_ops.py"), issue(245, _MODEL_CONNECT)],
    confirmed=True,
    rewrite="expand-function",
)
def masked_attention_with_heads_of_128(node: Spot) -> bool:
    """An Attention in FP16 has a mask, and heads of 128 elements."""
    heads = max(node.attribute("q_num_heads", 1), 1) if node[0].rank == 3 else 1
    return _is_masked_in_fp16(node) and node[0].most(-1) == 128 * heads


# The source says "long" and gives no length. This is the length from which the causal fault is known.
@fault(
    "Attention",
    releases="11.2",
    effect="give large errors",
    sources=[_family("qwen_vl/default_dual_profile_decoder.py")],
    rewrite="compute-in-float32",
)
def masked_attention_of_one_query(node: Spot) -> bool:
    """An Attention in FP16 has a mask, one query and a long cache, as in a step of decoding."""
    return _is_masked_in_fp16(node) and node[0].most(-2) == 1 and _keys(node) >= 512
