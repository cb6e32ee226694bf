"""Layers that slide a window over the last two or three axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import auto
from typing import Any

import numpy as np

from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.conditions import require
from workbench.network.dims import Shape
from workbench.network.dtypes import FLOATS, INT8, Array
from workbench.network.layer import Choice, Layer
from workbench.network.parallel import matmul
from workbench.network.phrases import Mention, extent_text
from workbench.network.types import TensorType, common_dtype, require_dtype, same_size, show
from workbench.support.errors import InvalidModel, Unsupported

MAX_LRN_WINDOW = 15
MAX_POOLING_AREA = 100_000


class PaddingMode(Choice):
    EXPLICIT_ROUND_DOWN = auto()
    EXPLICIT_ROUND_UP = auto()
    SAME_UPPER = auto()
    SAME_LOWER = auto()

    def split(self, total: Any) -> tuple[Any, Any]:
        """Return the padding before and after. SAME_UPPER puts an odd element after, the others before."""
        before = total // 2 if self is PaddingMode.SAME_UPPER else (total + 1) // 2
        return before, total - before


@dataclass(frozen=True, kw_only=True)
class Windowed(Layer):
    stride_nd: tuple[int, ...]
    pre_padding: tuple[int, ...]
    post_padding: tuple[int, ...]
    padding_mode: PaddingMode = PaddingMode.EXPLICIT_ROUND_DOWN

    def _sliding_text(self, edges: str) -> str:
        """Return the stride and the padding, where there are any. `edges` is "padded" or "cropped"."""
        text = f", in steps of {extent_text(self.stride_nd)}" if max(self.stride_nd) > 1 else ""
        if self.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
            return f"{text}, {edges} as SAME"
        if self.pre_padding != self.post_padding:
            return f"{text}, {edges} by {show(self.pre_padding)} before and {show(self.post_padding)} after"
        return f"{text}, {edges} by {show(self.pre_padding)}" if any(self.pre_padding) else text

    def _check(self, x: TensorType, window: Sequence[int]) -> None:
        require_dtype(x, (*FLOATS, INT8) if isinstance(self, Pooling) and len(window) == 2 else FLOATS, self)
        if len(window) not in (2, 3):
            raise Unsupported(
                f"The window has {len(window)} dimensions, but TensorRT slides windows of at most 3.",
                hint="Fold the extra axes into the batch.",
            )
        settings = (self.stride_nd, self.pre_padding, self.post_padding)
        if x.rank < len(window) + 2 or any(len(setting) != len(window) for setting in settings):
            raise InvalidModel(f"A window {show(window)} needs a stride and two pads for each spatial axis of {x}.")
        if min(*window, *self.stride_nd) < 1:
            raise InvalidModel(f"The window {show(window)} and the strides {show(self.stride_nd)} must be positive.")

    def _geometry(self, sizes: Shape, spans: Sequence[int]) -> Iterator[tuple[Any, Any, Any]]:
        """Yield, for each axis, the padding before, the padding after, and the number of windows."""
        for size, span, stride, before, after in zip(
            sizes, spans, self.stride_nd, self.pre_padding, self.post_padding, strict=True
        ):
            if self.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
                count = dims.ceil_div(size, stride)
                total = dims.maximum((count - 1) * stride + span - size, 0)
                yield *self.padding_mode.split(total), count
                continue
            room = size + before + after - span
            round_up = self.padding_mode is PaddingMode.EXPLICIT_ROUND_UP
            count = (dims.ceil_div(room, stride) if round_up else room // stride) + 1
            if dims.at_most(count, 0):
                raise InvalidModel(
                    f"A window of {span} doesn't fit an axis of {size} with {before + after} of padding."
                )
            overhang = stride - 1 if round_up else 0
            require("at most", span - overhang, size + before + after, "The window and the padded axis")
            yield before, after, count

    def _windows(self, x: Array, window: Sequence[int], dilation: Sequence[int], fill: float) -> Array:
        """Return a view of shape (leading axes, positions..., window...)."""
        lead = x.ndim - len(window)
        spans = [(size - 1) * step + 1 for size, step in zip(window, dilation, strict=True)]
        geometry = list(self._geometry(x.shape[lead:], spans))
        pads = [
            (before, (count - 1) * stride + span - size - before)
            for (before, _, count), stride, span, size in zip(
                geometry, self.stride_nd, spans, x.shape[lead:], strict=True
            )
        ]
        x = cut_last_axes(x, *(slice(max(-before, 0), None) for before, _ in pads))
        if any(max(pad) > 0 for pad in pads):
            x = _padded(x, pads, fill)
        view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(lead, x.ndim)))
        positions = (slice(0, count * n, n) for (*_, count), n in zip(geometry, self.stride_nd, strict=True))
        return cut_last_axes(view, *positions, *(slice(None, None, step) for step in dilation))


@dataclass(frozen=True, kw_only=True)
class _Filtering(Windowed):
    dilation_nd: tuple[int, ...]
    num_groups: int = 1

    def _filtering_text(self, action: str, bias: Mention | None, edges: str) -> str:
        text = action + self._sliding_text(edges)
        if max(self.dilation_nd) > 1:
            text += f", dilated by {extent_text(self.dilation_nd)}"
        if self.num_groups > 1:
            text += f", in {self.num_groups} groups"
        return f"{text}, and add a bias" if bias else text

    def _kernel_shape(self, x: TensorType, kernel: TensorType) -> tuple[int, ...]:
        if kernel.static_shape is None:
            raise Unsupported(
                f"The kernel has the shape {show(kernel.shape)}, but TensorRT needs its sizes when it builds.",
                hint="Give the kernel a fixed shape.",
            )
        window = kernel.static_shape[2:]
        self._check(x, window)
        settings = (self.num_groups, *self.dilation_nd)
        if len(self.dilation_nd) != len(window) or min(settings) < 1 or kernel.static_shape[0] % self.num_groups:
            raise InvalidModel(
                f"The dilations {show(self.dilation_nd)} and {self.num_groups} groups don't suit the kernel {kernel}."
            )
        return kernel.static_shape

    def _check_channels(self, x: TensorType, bias: TensorType | None, channels: int, maps: int) -> None:
        same_size(x.shape[1], channels, "The input's channels and the kernel's")
        if bias is not None:
            same_size(dims.volume(bias.shape), maps, "The length of the bias and the number of output channels")

    def _spans(self, window: Sequence[int]) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(window, self.dilation_nd, strict=True)]


def cut_last_axes(x: Array, *cuts: slice) -> Array:
    return x[(slice(None),) * (x.ndim - len(cuts)) + cuts]


def _with_bias(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(-1, *[1] * (result.ndim - 2))
    return result


@dataclass(frozen=True, kw_only=True)
class Convolution(_Filtering):
    """A convolution.

    It takes the input, a kernel of shape (maps, channels / groups, window...) and an optional bias.
    """

    def describe(self, x: Mention, kernel: Mention, bias: Mention | None = None) -> str:
        count, _, *size = kernel.type.shape
        filters = "1 filter" if count == 1 else f"{count} filters"
        return self._filtering_text(f"slide {filters} of {extent_text(size)} over {x}", bias, "padded")

    def infer(self, x: TensorType, kernel: TensorType, bias: TensorType | None = None) -> TensorType:
        maps, channels, *window = self._kernel_shape(x, kernel)
        self._check_channels(x, bias, channels * self.num_groups, maps)
        counts = (count for *_, count in self._geometry(x.shape[2:], self._spans(window)))
        return TensorType(common_dtype(x, kernel, bias or x), (x.shape[0], maps, *counts))

    def run(self, x: Array, kernel: Array, bias: Array | None = None) -> Array:
        spatial = kernel.ndim - 2
        groups = self.num_groups
        view = self._windows(x, kernel.shape[2:], self.dilation_nd, 0)
        counts = view.shape[2 : 2 + spatial]
        view = np.moveaxis(view, range(2 + spatial, view.ndim), range(2, 2 + spatial))
        rows = kernel.reshape(groups, len(kernel) // groups, -1)
        result = np.empty((len(x), *rows.shape[:2], math.prod(counts)), x.dtype)
        for sample, out in zip(view, result, strict=True):  # One sample's columns at a time keeps memory low.
            matmul(rows, sample.reshape(groups, rows.shape[2], math.prod(counts)), out=out)
        return _with_bias(result.reshape(len(x), len(kernel), *counts), bias)


@dataclass(frozen=True, kw_only=True)
class Deconvolution(_Filtering):
    """A transposed convolution.

    It takes the input, a kernel of shape (channels, maps / groups, window...) and an optional bias.
    Each input element adds a scaled copy of the kernel to the output. Padding crops that output.
    """

    def describe(self, x: Mention, kernel: Mention, bias: Mention | None = None) -> str:
        size = extent_text(kernel.type.shape[2:])
        return self._filtering_text(f"spread each element of {x} over a window of {size}", bias, "cropped")

    def infer(self, x: TensorType, kernel: TensorType, bias: TensorType | None = None) -> TensorType:
        channels, maps, *window = self._kernel_shape(x, kernel)
        self._check_channels(x, bias, channels, maps * self.num_groups)
        sizes = [full - before - after for full, before, after in self._crops(x.shape[2:], window)]
        if min(*self.pre_padding, *self.post_padding) < 0 or any(dims.at_most(size, 0) for size in sizes):
            raise InvalidModel(f"The pads {show(self.pre_padding + self.post_padding)} are negative or leave nothing.")
        return TensorType(common_dtype(x, kernel, bias or x), (x.shape[0], maps * self.num_groups, *sizes))

    def run(self, x: Array, kernel: Array, bias: Array | None = None) -> Array:
        groups = self.num_groups
        window = kernel.shape[2:]
        sizes = x.shape[2:]
        maps = kernel.shape[1] * groups
        crops = list(self._crops(sizes, window))
        rows = kernel.reshape(groups, len(kernel) // groups, -1).transpose(0, 2, 1)
        uncropped = (len(x), maps, *(full for full, _, _ in crops))
        require_room(uncropped, x.itemsize)
        result = np.zeros(uncropped, x.dtype)
        for sample, out in zip(x, result, strict=True):
            copies = matmul(rows, sample.reshape(groups, rows.shape[2], -1)).reshape(maps, *window, *sizes)
            for offset in np.ndindex(window):
                steps = zip(offset, self.dilation_nd, sizes, self.stride_nd, strict=True)
                places = (
                    slice(at * gap, at * gap + (size - 1) * stride + 1, stride) for at, gap, size, stride in steps
                )
                out[(slice(None), *places)] += copies[(slice(None), *offset)]
        return _with_bias(cut_last_axes(result, *(slice(before, full - after) for full, before, after in crops)), bias)

    def _crops(self, sizes: Shape, window: Sequence[int]) -> Iterator[tuple[Any, int, int]]:
        """Yield, for each axis, the size before cropping, and what is cut from each end."""
        for size, span, stride, before, after in zip(
            sizes, self._spans(window), self.stride_nd, self.pre_padding, self.post_padding, strict=True
        ):
            if self.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
                before, after = self.padding_mode.split(max(span - stride, 0))
            yield (size - 1) * stride + span, before, after


class PoolingType(Choice):
    MAX = auto()
    AVERAGE = auto()
    MAX_AVERAGE_BLEND = auto()


@dataclass(frozen=True, kw_only=True)
class Pooling(Windowed):
    type: PoolingType
    window_size_nd: tuple[int, ...]
    average_count_excludes_padding: bool = True
    blend_factor: float = 0.0

    def describe(self, x: Mention) -> str:
        results = {PoolingType.MAX: "the maximum", PoolingType.AVERAGE: "the mean"}
        result = results.get(self.type, "a blend of the maximum and the mean")
        return f"take {result} of each {extent_text(self.window_size_nd)} window of {x}{self._sliding_text('padded')}"

    def infer(self, x: TensorType) -> TensorType:
        self._check(x, self.window_size_nd)
        self._check_pooling()
        lead = x.rank - len(self.window_size_nd)
        counts = (count for *_, count in self._geometry(x.shape[lead:], self.window_size_nd))
        return TensorType(x.dtype, (*x.shape[:lead], *counts))

    def run(self, x: Array) -> Array:
        x = x.astype(np.float32, copy=False)
        if self.type is PoolingType.MAX:
            return self._combine(x, np.maximum, -np.inf)
        average = self._combine(x, np.add, 0) / self._divisors(x.shape[-len(self.window_size_nd) :])
        if self.type is PoolingType.AVERAGE:
            return average
        return (1 - self.blend_factor) * self._combine(x, np.maximum, -np.inf) + self.blend_factor * average

    def _check_pooling(self) -> None:
        window = self.window_size_nd
        if len(window) == 2 and math.prod(window) >= MAX_POOLING_AREA:
            raise Unsupported(
                f"The window {show(window)} has {math.prod(window)} elements, but TensorRT's have fewer than "
                f"{MAX_POOLING_AREA}.",
                hint="Pool one axis after the other, or use a global pooling.",
            )
        pads = self.pre_padding + self.post_padding
        excluding = self.type is not PoolingType.MAX and self.average_count_excludes_padding
        if excluding and any(pad >= size for pad, size in zip(pads, window * 2, strict=True)):
            raise Unsupported(
                f"The pads are {show(pads)}, but an average that skips them needs them below {show(window)}.",
                hint="Use smaller pads, or count them in.",
            )

    def _combine(self, x: Array, combine: np.ufunc, fill: float) -> Array:
        view = self._windows(x, self.window_size_nd, [1] * len(self.window_size_nd), fill)
        result = np.full(view.shape[: x.ndim], fill, x.dtype)
        for offset in np.ndindex(self.window_size_nd):
            combine(result, view[(..., *offset)], out=result)
        return result

    def _divisors(self, sizes: tuple[int, ...]) -> Array:
        divisors = np.ones((), np.float32)
        geometry = self._geometry(sizes, self.window_size_nd)
        for size, window, stride, (before, after, count) in zip(
            sizes, self.window_size_nd, self.stride_nd, geometry, strict=True
        ):
            low, high = (0, size) if self.average_count_excludes_padding else (-before, size + after)
            starts = np.arange(count) * stride - before
            covered = np.minimum(starts + window, high) - np.maximum(starts, low)
            divisors = np.multiply.outer(divisors, covered.astype(np.float32))
        return divisors


@dataclass(frozen=True)
class Padding(Layer):
    """A layer that adds zeros around the last two axes. A negative amount crops."""

    pre_padding_nd: tuple[int, ...]
    post_padding_nd: tuple[int, ...]

    def describe(self, x: Mention) -> str:
        return f"pad {x} with zeros, {show(self.pre_padding_nd)} before and {show(self.post_padding_nd)} after"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, (*FLOATS, INT8), self)
        if x.rank < 4 or not len(self.pre_padding_nd) == len(self.post_padding_nd) == 2:
            raise Unsupported(
                f"The Padding layer pads 2 axes of at least 4, not {len(self.pre_padding_nd)} of {x.rank}.",
                hint="Use a Slice layer that fills.",
            )
        sizes = (
            size + a + b for size, a, b in zip(x.shape[-2:], self.pre_padding_nd, self.post_padding_nd, strict=True)
        )
        return TensorType(x.dtype, (*x.shape[:-2], *sizes))

    def run(self, x: Array) -> Array:
        pads = list(zip(self.pre_padding_nd, self.post_padding_nd, strict=True))
        x = _padded(x, pads)
        return cut_last_axes(x, *(slice(max(-a, 0), b if b < 0 else None) for a, b in pads))


@dataclass(frozen=True)
class LRN(Layer):
    """Local response normalization, over a window across the channels, which are the third-last axis."""

    window_size: int
    alpha: float
    beta: float
    k: float

    def describe(self, x: Mention) -> str:
        return f"scale each element of {x} down by the squares in the {self.window_size} channels around it"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        if self.window_size % 2 == 0 or not 1 <= self.window_size <= MAX_LRN_WINDOW:
            raise Unsupported(
                f"The window spans {self.window_size} channels, but TensorRT's is odd and at most {MAX_LRN_WINDOW}.",
                hint="Write the normalization as a pooling of squares.",
            )
        if not (0.01 <= self.beta <= 1e5 and 1e-5 <= self.k <= 1e10):
            raise Unsupported(
                f"beta is {self.beta:g} and the bias {self.k:g}, but TensorRT takes 0.01 to 1e5, and 1e-5 to 1e10.",
                hint="Write the normalization as a pooling of squares.",
            )
        if x.rank < 4:
            raise Unsupported(
                f"The input has {x.rank} dimensions, but TensorRT's LRN needs at least 4.", hint="Add axes of size 1."
            )
        return TensorType(x.dtype, x.shape)

    def run(self, x: Array) -> Array:
        reach = self.window_size // 2
        channels = x.shape[-3]
        squares = _padded(x * x, [(reach, reach), (0, 0), (0, 0)])
        total = sum(squares[..., start : start + channels, :, :] for start in range(self.window_size))
        return x / (self.k + self.alpha / self.window_size * total) ** self.beta


def _padded(x: Array, pads: list[tuple[int, int]], fill: float = 0) -> Array:
    """Return `x` with its last axes padded by those of `pads` that are positive."""
    widths = [(0, 0)] * (x.ndim - len(pads)) + [(max(before, 0), max(after, 0)) for before, after in pads]
    require_room((size + sum(width) for size, width in zip(x.shape, widths, strict=True)), x.itemsize)
    return np.pad(x, widths, constant_values=fill)
