"""The layers of a transformer's attention block."""

from __future__ import annotations

from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import BOOL, FLOATS, INDICES, INT32, Array
from workbench.network.layer import Choice, Layer
from workbench.network.parallel import matmul
from workbench.network.phrases import Mention
from workbench.network.types import TensorType, common_dtype, require_dtype, same_size, show
from workbench.support.errors import InvalidModel, Unsupported


def _softmax(scores: Array) -> Array:
    """Return the softmax along the last axis. A row that is wholly masked gives zeros."""
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    return np.asarray(weights / np.maximum(weights.sum(-1, keepdims=True), 1))


def _require_heads(x: TensorType, what: str) -> None:

    if x.rank != 4:
        raise InvalidModel(f"The {what} must have the axes (batch, heads, sequence, head size), not {show(x.shape)}.")


class AttentionNormalizationOp(Choice):
    NONE = auto()
    SOFTMAX = auto()


class CausalMaskKind(Choice):
    NONE = auto()
    UPPER_LEFT = auto()
    LOWER_RIGHT = auto()


@dataclass(frozen=True)
class Attention(Layer):
    """A layer that computes softmax(Q Kᵀ + mask) V, unscaled. Query heads may share a head of keys and values."""

    norm_op: AttentionNormalizationOp = AttentionNormalizationOp.SOFTMAX
    causal_kind: CausalMaskKind = CausalMaskKind.NONE
    decomposable: bool = True
    """Whether the builder may use several kernels where it has no fused one."""

    def describe(self, query: Mention, key: Mention, value: Mention, mask: Mention | None = None) -> str:
        text = f"let the queries {query} attend to the keys {key} and the values {value}"
        if mask:
            text += f", under the mask {mask}"
        if self.causal_kind is not CausalMaskKind.NONE:
            text += ", each seeing no later position"
        return text

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None = None
    ) -> TensorType:
        require_dtype(query, FLOATS, self)
        for x, what in ((query, "query"), (key, "key"), (value, "value")):
            _require_heads(x, what)
        for a, b in zip(key.shape[:3], value.shape[:3], strict=True):
            same_size(a, b, "The batch, heads and length of the keys and the values")
        same_size(query.shape[0], key.shape[0], "The batch sizes of the queries and the keys")
        same_size(query.shape[3], key.shape[3], "The head sizes of the queries and the keys")
        heads = query.shape[1]
        shared = key.shape[1]
        if isinstance(heads, int) and isinstance(shared, int) and (not shared or heads % shared):
            raise InvalidModel(f"{heads} query heads can't be divided among {shared} heads of keys.")
        if dims.differ(key.shape[3], value.shape[3]):
            raise Unsupported(
                f"The values' head size is {value.shape[3]} and the keys' {key.shape[3]}, but TensorRT has just one.",
                hint="Write the attention as MatMul, Softmax and MatMul.",
            )
        if mask is not None:
            self._check_mask(mask, query, (*query.shape[:3], key.shape[2]))
        return TensorType(common_dtype(query, key, value), query.shape)

    def run(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        key = key.repeat(query.shape[1] // key.shape[1], 1)
        value = value.repeat(query.shape[1] // value.shape[1], 1)
        scores = matmul(query, key.swapaxes(2, 3))
        if self.causal_kind is not CausalMaskKind.NONE:
            rows, columns = scores.shape[2:]
            mask = np.tri(rows, columns, 0 if self.causal_kind is CausalMaskKind.UPPER_LEFT else columns - rows, bool)
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == BOOL else scores + mask
        if self.norm_op is AttentionNormalizationOp.SOFTMAX:
            scores = _softmax(scores)
        return matmul(scores, value)

    def _check_mask(self, mask: TensorType, query: TensorType, scores: dims.Shape) -> None:
        require_dtype(mask, (BOOL, query.dtype), self)
        if self.causal_kind is not CausalMaskKind.NONE:
            raise Unsupported(
                "The attention is causal and has a mask too, but TensorRT takes only one of the two.",
                hint="Put the causal triangle into the mask.",
            )
        if mask.rank != 4 or any(
            dims.differ(a, 1) and dims.differ(a, b) for a, b in zip(mask.shape, scores, strict=True)
        ):
            raise Unsupported(
                f"The mask has the shape {show(mask.shape)}, but TensorRT's must broadcast to {show(scores)}.",
                hint="Pad the mask to the length of the keys.",
            )
        for own, wanted in zip(mask.shape, scores, strict=True):
            require("stretch", own, wanted, "A size of the mask and that of the scores")


@dataclass(frozen=True)
class RotaryEmbedding(Layer):
    """A layer that turns pairs of features by an angle for each position.

    It takes the input, the cosines, the sines, and optionally the positions at which to look those two up.
    """

    interleaved: bool = False
    rotary_embedding_dim: int = 0
    """How many leading features turn; 0 for all."""

    def describe(self, x: Mention, cos: Mention, sin: Mention, positions: Mention | None = None) -> str:
        text = f"rotate pairs of features of {x} by the cosines {cos} and the sines {sin}"
        return f"{text}, looked up at {positions}" if positions else text

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType, positions: TensorType | None = None) -> TensorType:
        require_dtype(x, FLOATS, self)
        _require_heads(x, "input")
        turned = self.rotary_embedding_dim or x.shape[3]
        if (isinstance(turned, int) and turned % 2) or dims.at_most(turned, -1) or dims.at_most(x.shape[3] + 1, turned):
            raise InvalidModel(f"{turned} of {x.shape[3]} features can't be turned in pairs.")
        tokens = (x.shape[0], x.shape[2])
        if positions is not None:
            require_dtype(positions, INDICES, self)
        table = (*(tokens if positions is None else cos.shape[:1]), turned // 2)
        for found, wanted in ((cos, table), (sin, table), (positions, tokens)):
            if found is not None and (found.rank != len(wanted) or any(map(dims.differ, found.shape, wanted))):
                raise Unsupported(
                    f"An input has the shape {show(found.shape)}, but TensorRT needs exactly {show(wanted)} there.",
                    hint="Expand or cut the cosines, sines and positions to fit.",
                )
        return TensorType(common_dtype(x, cos, sin), x.shape)

    def run(self, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        if positions is not None:
            cos = cos[positions]
            sin = sin[positions]
        cos = cos[:, None]
        sin = sin[:, None]
        half = cos.shape[-1]
        if self.interleaved:
            first = slice(0, 2 * half, 2)
            second = slice(1, 2 * half, 2)
        else:
            first = slice(half)
            second = slice(half, 2 * half)
        result = x.copy()
        result[..., first] = x[..., first] * cos - x[..., second] * sin
        result[..., second] = x[..., first] * sin + x[..., second] * cos
        return result


class KVCacheMode(Choice):
    LINEAR = auto()


@dataclass(frozen=True)
class KVCacheUpdate(Layer):
    """A layer that writes keys or values into a cache, from a position for each sample. An engine does it in place."""

    cache_mode: KVCacheMode = KVCacheMode.LINEAR

    def describe(self, cache: Mention, update: Mention, starts: Mention) -> str:
        return f"write {update} into the cache {cache}, from the positions {starts} on"

    def infer(self, cache: TensorType, update: TensorType, starts: TensorType) -> TensorType:
        require_dtype(cache, FLOATS, self)
        _require_heads(update, "update")
        _require_heads(cache, "cache")
        require_dtype(starts, INDICES, self)
        for axis in (0, 1, 3):
            same_size(cache.shape[axis], update.shape[axis], f"The cache's and the update's sizes on axis {axis}")
        same_size(dims.volume(starts.shape), cache.shape[0], "The number of write positions and the batch size")
        if not isinstance(cache.shape[2], int):
            raise Unsupported(
                f"The cache has the dynamic length {cache.shape[2]}, but TensorRT's has a fixed one.",
                hint="Export with the longest length that you need.",
            )
        return TensorType(common_dtype(cache, update), cache.shape)

    def run(self, cache: Array, update: Array, starts: Array) -> Array:
        result = cache.copy()
        for rows, new, start in zip(result, update, starts.tolist(), strict=True):
            if not 0 <= start <= rows.shape[1] - new.shape[1]:
                raise IndexError(f"{new.shape[1]} entries from position {start} leave a cache of {rows.shape[1]}")
            rows[:, start : start + new.shape[1]] = new
        return result


@dataclass(frozen=True)
class RaggedSoftMax(Layer):
    """A softmax over the first few elements of each row, as many as its bound says. The rest become 0."""

    def describe(self, x: Mention, bounds: Mention) -> str:
        return f"take the softmax of each row of {x}, up to its length in {bounds}"

    def infer(self, x: TensorType, bounds: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        require_dtype(bounds, (INT32,), self)
        wanted = (*x.shape[:-1], 1)
        if x.rank != 3 or bounds.rank != 3 or any(map(dims.differ, bounds.shape, wanted)):
            raise InvalidModel(
                f"The data {show(x.shape)} needs 3 axes and bounds {show(wanted)}, not {show(bounds.shape)}."
            )
        return TensorType(x.dtype, x.shape)

    def run(self, x: Array, bounds: Array) -> Array:
        return _softmax(np.where(np.arange(x.shape[-1]) < bounds, x, -np.inf))
