"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench import ops
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import importer
from workbench.network.dims import Shape
from workbench.network.dtypes import FLOAT16, FLOAT32
from workbench.network.layers.windows import (
    LRN,
    Convolution,
    Deconvolution,
    PaddingMode,
    Pooling,
    PoolingType,
    Windowed,
)
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import limit, lowers_as
from workbench.ops.tensor import add, helps, serves
from workbench.support.errors import InvalidModel, Unsupported

_WINDOW_DEFAULTS = {"auto_pad": "NOTSET", "pads": (), "strides": (), "dilations": ()}
_SAME = (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER)


@dataclass(frozen=True)
class Window:
    """ONNX's attributes of a sliding window, checked, with one entry for each spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: PaddingMode

    @classmethod
    def of(
        cls,
        shape: Shape,
        size: Sequence[int],
        auto_pad: str,
        pads: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> Window:
        spatial = len(shape) - 2
        if spatial < 1 or len(size) != spatial:
            raise InvalidModel(f"A window {show(size)} needs an input of rank {len(size) + 2}, not {show(shape)}.")
        if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise InvalidModel(f"auto_pad is '{auto_pad}', which ONNX does not define.")
        pads = _listed("pads", pads if auto_pad == "NOTSET" else (), 2 * spatial, 0)
        return cls(
            _listed("kernel_shape", size, spatial, 1),
            _listed("strides", strides, spatial, 1),
            _listed("dilations", dilations, spatial, 1),
            pads[:spatial],
            pads[spatial:],
            PaddingMode[auto_pad] if auto_pad.startswith("SAME") else PaddingMode.EXPLICIT_ROUND_DOWN,
        )

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.size, self.dilations, strict=True)]

    def overhangs(self, shape: Shape) -> bool:
        """Return whether rounding up can add a window that reaches past the padding."""
        return any(reach > 0 for reach, _ in self._last_windows(shape))

    def drops_last(self, shape: Shape) -> bool:
        """Return whether rounding up can give a window that starts past the input."""
        return any(reach >= inside for reach, inside in self._last_windows(shape))

    def _last_windows(self, shape: Shape) -> Iterator[tuple[int, int]]:
        """Yield, for each axis, the last window's greatest overhang, and how much of it the end's padding leaves."""
        if self.mode not in _SAME:
            for size, span, stride, before, after in zip(
                shape[2:], self.spans, self.strides, self.before, self.after, strict=True
            ):
                yield (span - size - before - after) % stride if isinstance(size, int) else stride - 1, span - after

    def settings(self) -> dict[str, Any]:
        return {
            "stride_nd": _lifted(self.strides, 1),
            "pre_padding": _lifted(self.before, 0),
            "post_padding": _lifted(self.after, 0),
            "padding_mode": self.mode,
        }


def _listed(name: str, values: Sequence[int], count: int, least: int) -> tuple[int, ...]:
    if values and (len(values) != count or min(values) < least):
        raise InvalidModel(f"{name} is {show(values)}, but it must hold {count} values of at least {least}.")
    return tuple(values) or (least,) * count


def _lifted(values: Sequence[int], neutral: int) -> tuple[int, ...]:
    return (*values, neutral) if len(values) == 1 else tuple(values)


def _slide(layer: Windowed, x: Tensor, *weights: Tensor | None) -> Tensor:
    if x.rank != 3:
        y = add(layer, x, *weights)
        return serves(y, lambda: _how_it_slides(layer, x, y, weights))
    why = "TensorRT's windows have 2 or 3 dimensions, so this 1-D one gets an extra axis of size 1."
    lifted = [w if w is None or w.rank != 3 else helps(ops.expand_dims(w, 3), why) for w in weights]
    wide = add(layer, helps(ops.expand_dims(x, 3), why), *lifted)
    y = helps(ops.squeeze(wide, 3), "The extra axis is dropped again.")
    serves(wide, lambda: _how_it_slides(layer, x, y, weights))
    return y


def _how_it_slides(layer: Windowed, x: Tensor, y: Tensor, weights: Sequence[Tensor | None]) -> str:
    kind = type(layer).__name__
    sizes = "keeps the sizes" if x.shape[2:] == y.shape[2:] else f"turns the sizes {show(x.shape[2:])} into"
    sizes += f" {show(y.shape[2:])}"
    if not weights or weights[0] is None:
        return f"A {kind} layer treats each channel by itself, and {sizes}."
    kernel = "a constant, so it is stored in the layer" if weights[0].is_constant else "computed, so it is an input"
    channels = "1 channel" if x.shape[1] == 1 else f"{x.shape[1]} channels"
    return f"A {kind} layer maps {channels} to {y.shape[1]}, and {sizes}. Its kernel is {kernel}."


def kernel_size(x: Tensor, kernel: Tensor, kernel_shape: Sequence[int]) -> tuple[int, ...]:
    sizes = kernel.value.type.static_shape
    if sizes is None:
        raise Unsupported(
            f"The kernel has the shape {show(kernel.shape)}, but TensorRT needs its sizes when it builds.",
            at=kernel,
            hint="Give the kernel a fixed shape.",
        )
    if kernel.rank != x.rank or (kernel_shape and tuple(kernel_shape) != sizes[2:]):
        raise InvalidModel(f"The kernel {kernel.value.type} doesn't suit the input or kernel_shape.", at=kernel)
    limit("The kernel's shape must be fixed, as TensorRT needs it when it builds.")
    return sizes[2:]


@importer("Conv")
def conv(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = Window.of(x.shape, kernel_size(x, kernel, kernel_shape), auto_pad, pads, strides, dilations)
    layer = Convolution(dilation_nd=_lifted(window.dilations, 1), num_groups=group, **window.settings())
    return _slide(layer, x, kernel, bias)


@importer("ConvTranspose")
def conv_transpose(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = Window.of(x.shape, kernel_size(x, kernel, kernel_shape), auto_pad, pads, strides, dilations)
    before, after = transposed_crops(x.shape, window, output_padding, output_shape)
    if _parser_crops_otherwise(x.shape, window, output_padding, output_shape):
        raise Unsupported(
            f"By ONNX's rules the pads before the image come to {show(before)}, but NVIDIA's parser derives them "
            "otherwise, and would shift or resize the image.",
            hint="Give the pads themselves.",
        )
    window = replace(window, before=before, after=tuple(max(n, 0) for n in after), mode=PaddingMode.EXPLICIT_ROUND_DOWN)
    layer = Deconvolution(dilation_nd=_lifted(window.dilations, 1), num_groups=group, **window.settings())
    if min(after) >= 0:
        return _slide(layer, x, kernel, bias)
    lowers_as("The output reaches past the last window, but the layer only crops: zeros follow it, and then the bias.")
    y = ops.pad(_slide(layer, x, kernel), [0] * x.rank, [0, 0, *(max(-n, 0) for n in after)])
    return y if bias is None else y + ops.reshape(bias, [-1, *[1] * (x.rank - 2)])


def _parser_crops_otherwise(
    shape: Shape, window: Window, output_padding: Sequence[int], output_shape: Sequence[int]
) -> bool:
    """Return whether NVIDIA's parser crops the result otherwise than ONNX does.

    Under SAME, it ignores output_shape and output_padding. Else it cuts an odd element from the end.
    """
    crops = transposed_crops(shape, window, output_padding, output_shape)
    if window.mode in _SAME:
        return crops != transposed_crops(shape, window, (), ())
    return bool(output_shape) and crops != transposed_crops(
        shape, replace(window, mode=PaddingMode.SAME_UPPER), output_padding, output_shape
    )


def transposed_crops(
    shape: Shape, window: Window, output_padding: Sequence[int], output_shape: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return what a transposed convolution cuts from each end of its full result. A negative amount adds."""
    rank = len(shape)
    extra = _listed("output_padding", output_padding, rank - 2, 0)
    if output_shape and len(output_shape) not in (rank - 2, rank):
        raise InvalidModel(f"output_shape is {show(output_shape)}, but there are {rank - 2} spatial axes.")
    crops = []
    for axis, (span, stride, added) in enumerate(zip(window.spans, window.strides, extra, strict=True)):
        before = window.before[axis]
        after = window.after[axis]
        size = shape[2 + axis]
        if output_shape:
            if not isinstance(size, int):
                raise Unsupported(
                    f"output_shape is fixed while axis {2 + axis} has the size {size}, but TensorRT's pads are fixed.",
                    hint="Give pads and output_padding instead, or fix the input's size.",
                )
            total = (size - 1) * stride + span + added - output_shape[axis + 2 - rank]
            before, after = window.mode.split(total) if total > 0 else (0, total)
        elif window.mode in _SAME:
            before, after = window.mode.split(max(span + added - stride, 0))
        crops.append((before, after - added))
    return tuple(before for before, _ in crops), tuple(after for _, after in crops)


def pool_importer(kind: PoolingType) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        *,
        kernel_shape: Sequence[int],
        auto_pad: str = "NOTSET",
        blend: float = 0.0,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        storage_order: int = 0,
        strides: Sequence[int] = (),
    ) -> Tensor:
        del storage_order  # It concerns the output of indices only.
        window = Window.of(x.shape, kernel_shape, auto_pad, pads, strides, dilations)
        if max(window.dilations) > 1:
            raise Unsupported(
                f"The dilations are {show(dilations)}, but TensorRT's pooling has none.",
                hint="Combine strided slices of the input instead.",
            )
        limit("A dilation would be refused, as TensorRT's pooling has none.")
        if ceil_mode and window.drops_last(x.shape):
            raise Unsupported(
                "With ceil_mode, the last window may start beyond the input. ONNX drops such a window, but TensorRT "
                "keeps it, so its output would be one too long.",
                hint="Turn ceil_mode off and pad the end instead.",
            )
        if ceil_mode and window.mode not in _SAME:
            lowers_as("ceil_mode keeps a last window that overhangs the end, which TensorRT calls rounding up.")
            window = replace(window, mode=PaddingMode.EXPLICIT_ROUND_UP)
        layer = Pooling(
            type=kind,
            window_size_nd=_lifted(kernel_shape, 1),
            average_count_excludes_padding=not count_include_pad,
            blend_factor=blend,
            **window.settings(),
        )
        return _slide(layer, x)

    return pool


importer("MaxPool")(pool_importer(PoolingType.MAX))
average_pool = importer("AveragePool")(pool_importer(PoolingType.AVERAGE))


@importer("LpPool", since=2)
def lp_pool(x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **window: Any) -> Tensor:
    if p not in (1, 2):
        raise Unsupported(
            f"p is {p}, but NVIDIA's parser takes only 1 and 2.", hint="Write it as Abs, Pow, AveragePool and Pow."
        )
    if x.rank == 3:
        raise Unsupported(
            "The window has 1 dimension, but NVIDIA's parser takes an LpPool only with 2 or 3.",
            hint="Add an axis of size 1.",
        )
    lowers_as("TensorRT has no pooling that sums, so an average is multiplied by the size of the window.")
    if window.get("ceil_mode"):
        edges = Window.of(x.shape, kernel_shape, *(window.get(n, default) for n, default in _WINDOW_DEFAULTS.items()))
        if edges.overhangs(x.shape):
            raise Unsupported(
                "With ceil_mode, the last window may overhang the end, and TensorRT's average then can't give its sum.",
                hint="Turn ceil_mode off and pad the end instead.",
            )
    mean = average_pool(abs(x) if p == 1 else x * x, kernel_shape=kernel_shape, count_include_pad=True, **window)
    total = mean * math.prod(kernel_shape)
    return total if p == 1 else ops.sqrt(total)


def _whole_image(x: Tensor) -> range:
    lowers_as(
        lambda: f"The window covers each channel, of sizes {show(x.shape[2:])}, so a Reduce layer does it at any size."
    )
    return range(2, x.rank)


@importer("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return ops.reduce("mean", x, _whole_image(x), keepdims=True)


@importer("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return ops.reduce("max", x, _whole_image(x), keepdims=True)


@importer("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    require_parsed_type(x, "GlobalLpPool", (FLOAT32, FLOAT16))
    if p < 1:
        raise InvalidModel(f"p is {p}, but a norm needs at least 1.")
    if p % 2:
        raise Unsupported(
            f"p is {p}, and NVIDIA's parser leaves out the absolute value, which is right only for an even p.",
            hint="Write the norm out with Abs, Pow and ReduceSum.",
        )
    return ops.reduce("sum", x**p, _whole_image(x), keepdims=True) ** (1 / p)


@importer("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if x.rank > 4:
        raise Unsupported(
            f"The input has {x.rank} axes, so its channels aren't the third-last, where TensorRT's LRN looks for them.",
            hint="Merge the spatial axes into two.",
        )
    y = add(LRN(size, alpha, beta, bias), x)
    return serves(y, lambda: f"TensorRT has an LRN layer, which here looks at {size} neighbouring channels.")
