"""NVIDIA's plugins for the attention of Deformable DETR and of DeBERTa, with what they compute."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from workbench.importers.plugins import (
    Meaning,
    past_its_buffers,
    plugin_float,
    require_integers,
    require_layout,
    stock_plugin,
)
from workbench.importers.stock_plugins import neighbours
from workbench.network.dtypes import Array
from workbench.network.types import TensorType
from workbench.support.errors import InvalidModel

_DEFORMABLE = "MultiscaleDeformableAttnPlugin_TRT"


@stock_plugin(_DEFORMABLE, 5)
def deformable_attention(
    value: TensorType, sizes: TensorType, starts: TensorType, places: TensorType, weights: TensorType
) -> Meaning:
    require_layout("the values", value, "batch", "pixels", "heads", "channels")
    require_layout("the sizes of the levels", sizes, "levels", 2)
    batch, _, heads, channels = value.shape
    levels = sizes.shape[0]
    require_layout("the starts of the levels", starts, levels)
    require_layout("the places", places, batch, "queries", heads, levels, "points", 2)
    require_layout("the weights", weights, *places.shape[:-1])
    require_integers("the sizes of the levels", sizes)
    require_integers("the starts of the levels", starts)
    result = TensorType(plugin_float(value, places, weights), (batch, places.shape[1], heads, channels))
    return Meaning([result], _sampled)


def _sampled(value: Array, sizes: Array, starts: Array, places: Array, weights: Array) -> Array:
    """Return the weighted sum of bilinear samples. A place is (x, y), from 0 to 1 across its level."""
    batch, pixels, heads, channels = value.shape
    if (sizes < 1).any() or (starts < 0).any() or (starts + sizes.prod(1) > pixels).any():
        cause = f"Levels of the sizes {sizes.tolist()}, starting at {starts.tolist()}, don't fit {pixels:,} pixels."
        raise past_its_buffers(_DEFORMABLE, cause)
    table = value.reshape(batch * pixels * heads, channels)
    first_rows = np.arange(batch).reshape(-1, 1, 1, 1) * pixels * heads + np.arange(heads).reshape(-1, 1)
    result = np.zeros((batch, places.shape[1], heads, 1, channels), value.dtype)
    for level, (height, width) in enumerate(sizes.tolist()):
        rows = neighbours(_in_pixels(places[:, :, :, level, :, 1], height), height)
        columns = neighbours(_in_pixels(places[:, :, :, level, :, 0], width), width)
        for (row, down), (column, across) in itertools.product(rows, columns):
            read = table.take(first_rows + (starts[level] + row * width + column) * heads, axis=0)
            shares = (down * across * weights[:, :, :, level]).astype(value.dtype)
            result += shares[..., None, :] @ read
    return result[..., 0, :]


def _in_pixels(place: Array, length: int) -> Array:
    """Return the place among the centres of the pixels. The plugin skips one that is NaN, as it does one outside."""
    return np.nan_to_num(place * length - 0.5, nan=-1).clip(-1, length)


@stock_plugin("DisentangledAttention_TRT", 3)
def disentangled_attention(
    scores: TensorType, of_queries: TensorType, of_keys: TensorType, *, span: int, factor: float
) -> Meaning:
    if span < 0 or not 0 < factor < 1:
        raise InvalidModel(f"span is {span} and factor {factor:g}, but they must be 0 or more, and between 0 and 1.")
    require_layout("the scores", scores, "heads", "tokens", "tokens")
    heads, tokens, _ = scores.shape
    require_layout("the scores", scores, heads, tokens, tokens)
    require_layout("the queries' scores for distances", of_queries, heads, tokens, 2 * span)
    require_layout("the keys' scores for distances", of_keys, heads, tokens, 2 * span)
    results = [TensorType(plugin_float(scores, of_queries, of_keys), scores.shape)]
    return Meaning(results, partial(_disentangled, span, factor) if span > 1 else None)


def _disentangled(span: int, factor: float, scores: Array, of_queries: Array, of_keys: Array) -> Array:
    tokens = np.arange(scores.shape[1])
    at = (_buckets(tokens[:, None] - tokens, span) + span).clip(0, 2 * span - 1)
    return (scores + of_queries[:, tokens[:, None], at] + of_keys[:, tokens, at]) * np.float32(factor)


def _buckets(distances: Array, span: int) -> Array:
    """Return near distances as they are, and far ones on a logarithmic scale that reaches `span` at twice that."""
    near = span // 2
    far = np.log(np.maximum(abs(distances), near) / near) / np.log((2 * span - 1) / near)
    steps = np.ceil(far * (near - 1) * (1 - 1e-7)).astype(np.intp)  # A whole number must not be rounded up.
    return np.where(abs(distances) <= near, distances, np.sign(distances) * (near + steps))
