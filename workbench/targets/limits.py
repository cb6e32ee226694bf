"""What builds only on some targets: the one table of it. Limits that hold everywhere are in the layers' type rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.network import dims
from workbench.network.dtypes import BFLOAT16, FLOAT4, FLOAT8, FLOAT32, INT4, DType
from workbench.network.graph import Call
from workbench.network.layer import Layer
from workbench.network.layers.detection import NMS, NonZero
from workbench.network.layers.matrix import Einsum, MatrixMultiply
from workbench.network.layers.windows import Convolution, Deconvolution
from workbench.network.types import TensorType
from workbench.support.errors import Unsupported
from workbench.targets import features
from workbench.targets.dla import DLA_PRECISIONS
from workbench.targets.releases import UNMENDED, Feature
from workbench.targets.target import Target

Tensors = Sequence[TensorType]
"""A layer's inputs, then its outputs."""

ALWAYS = 0
NEVER = math.inf
_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Limit:
    what: str
    rtx: float
    """The first GPU generation on which TensorRT-RTX builds it."""
    classic: float
    concerns: Callable[[Layer, Tensors], bool]
    hint: str
    feature: Feature | None = None
    """The feature without which a release of classic TensorRT lacks it on any GPU."""

    def first_generation(self, target: Target) -> float:
        return self.rtx if target.library == "rtx" else self.classic

    def is_too_new_for(self, target: Target) -> bool:
        return self.feature is not None and not target.has(self.feature)

    def bars(self, target: Target) -> bool:
        first = self.first_generation(target)
        return self.is_too_new_for(target) or first == NEVER or (target.sm is not None and target.sm < first)


def _holds(dtype: DType) -> Callable[[Layer, Tensors], bool]:
    return lambda layer, tensors: any(x.dtype == dtype for x in tensors)


def _is_fp32_product(layer: Layer, tensors: Tensors) -> bool:
    return isinstance(layer, MatrixMultiply | Einsum) and len(tensors) > 2 and tensors[0].dtype == FLOAT32


def _is_fp32_3d_convolution(layer: Layer, tensors: Tensors) -> bool:
    return isinstance(layer, Convolution | Deconvolution) and len(layer.stride_nd) == 3 and tensors[0].dtype == FLOAT32


def _is_strided_and_dilated(layer: Layer, tensors: Tensors) -> bool:
    return isinstance(layer, Deconvolution) and max(layer.stride_nd) > 1 and max(layer.dilation_nd) > 1


def _is_bf16_deconvolution(layer: Layer, tensors: Tensors) -> bool:
    return isinstance(layer, Deconvolution) and tensors[0].dtype == BFLOAT16


LIMITS = {
    "bf16": Limit("bfloat16", 80, 80, _holds(BFLOAT16), "Use float16.", features.BF16),
    "int4": Limit("int4", 80, ALWAYS, _holds(INT4), "Use int8.", features.INT4),
    "fp8": Limit("float8_e4m3fn", 89, 89, _holds(FLOAT8), "Use int8.", features.FP8),
    "fp4": Limit("float4_e2m1fn", 120, 100, _holds(FLOAT4), "Use int4 or int8.", features.FP4),
    "fp32-product": Limit("a matrix product in float32", 80, ALWAYS, _is_fp32_product, "Use float16."),
    "fp32-3d-convolution": Limit("a 3-D convolution in float32", 80, ALWAYS, _is_fp32_3d_convolution, "Use float16."),
    "strided-dilated-deconvolution": Limit(
        "a transposed convolution with both a stride and a dilation above 1",
        NEVER,
        ALWAYS,
        _is_strided_and_dilated,
        "Spread the kernel out with zeros, so that its dilation is 1.",
    ),
    "bf16-deconvolution": Limit(
        "a transposed convolution in bfloat16", NEVER, ALWAYS, _is_bf16_deconvolution, "Cast to float32 around it."
    ),
    "non-zero": Limit(
        "NonZero, whose result has a size that depends on the data",
        NEVER,
        ALWAYS,
        lambda layer, _: isinstance(layer, NonZero),
        "Keep a mask instead of positions, as Where does.",
    ),
    "nms": Limit(
        "non-maximum suppression",
        NEVER,
        ALWAYS,
        lambda layer, _: isinstance(layer, NMS),
        "End the model before this node, with cut(before=...), and suppress on the host.",
    ),
    "plugin": Limit(
        "a plugin, as it has no plugin API",
        NEVER,
        ALWAYS,
        lambda layer, _: layer.is_plugin,
        "Write the operator with layers, as an importer or a rewrite.",
    ),
}


def has_precision(target: Target, precision: str) -> bool:
    """Return whether the target has "fp32", "fp16", "bf16", "int8", "fp8", "int4" or "fp4".

    A target that names no GPU has them all.
    """
    if target.dla:
        return precision in DLA_PRECISIONS
    return precision in ("fp32", "fp16", "int8") or not LIMITS[precision].bars(target)


def require_in_release(target: Target, precisions: Iterable[str]) -> None:
    for limit in (LIMITS[name] for name in sorted(precisions) if name in LIMITS):
        if limit.is_too_new_for(target):
            raise refusal(limit, target)


def require_within_limits(target: Target, layer: Layer, tensors: Tensors) -> None:
    for limit in _limits_of(target):
        if limit.concerns(layer, tensors) and target.answer(limit.bars):
            raise refusal(limit, target)


@lru_cache(maxsize=64)  # Each cohort is a new key.
def _limits_of(target: Target) -> list[Limit]:
    return [limit for limit in LIMITS.values() if any(map(limit.bars, target.members))]


def require_volumes_fit(target: Target, calls: Sequence[Call], tops: Sequence[Mapping[str, int]]) -> None:
    """Refuse a tensor with too many elements for the release. `tops` are the sizes at the max of each profile."""
    if all(each.has(features.LARGE_TENSORS) for each in target.members):
        return
    outputs = [y for call in calls for y in call.outputs]
    for y in outputs:
        count = max(dims.evaluate(dims.volume(y.type.shape), top) or 0 for top in tops)
        if count >= _MOST_ELEMENTS and not target.has(features.LARGE_TENSORS):
            cause = f"takes tensors of fewer than 2^31 elements, but {y.type} would have {count:,}."
            raise release_refusal(target, features.LARGE_TENSORS, cause)


def release_refusal(target: Target, feature: Feature, what: str, fix: str = "") -> Unsupported:
    """Return the error for a release's limit. `what` is the rest of a sentence that begins with the release."""
    version = feature.until or feature.since
    if feature.in_rtx:
        way_out = "No TensorRT is known to take it."
    elif version is None or version == UNMENDED:
        way_out = "No release of classic TensorRT is known to take it."
    else:
        way_out = f"TensorRT {version[0]}.{version[1]} and later take it."
    return Unsupported(f"{target.title} {what}", hint=way_out, fix=fix)


def refusal(limit: Limit, target: Target, context: str = "") -> Unsupported:
    first = limit.first_generation(target)
    if limit.is_too_new_for(target):
        cause = f"{target.title} has no {limit.what}."
        other = ""
    elif first == NEVER:
        cause = f"TensorRT-RTX can't build {limit.what}."
        other = "Or choose the target 'classic'."
    else:
        cause = f"The target is {target}, but {limit.what} needs sm{first} or later."
        other = "Or choose a newer GPU."
    return Unsupported(f"{context} {cause}".strip(), hint=f"{limit.hint} {other}".strip())
