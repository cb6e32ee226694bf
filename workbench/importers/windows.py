"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench import ops
from workbench.errors import InvalidModel, Unsupported
from workbench.importers.registry import importer
from workbench.network.layers.windows import Convolution, PaddingMode, Pooling, PoolingType
from workbench.ops import Tensor
from workbench.ops.tensor import add


def _window_settings(
    spatial: int, auto_pad: str, pads: Sequence[int], strides: Sequence[int], ceil_mode: bool = False
) -> dict[str, Any]:
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidModel(f"auto_pad is '{auto_pad}', which ONNX does not define.")
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * spatial
    explicit = PaddingMode.EXPLICIT_ROUND_UP if ceil_mode else PaddingMode.EXPLICIT_ROUND_DOWN
    return {
        "stride_nd": _lifted(strides or [1] * spatial, 1),
        "pre_padding": _lifted(pads[:spatial], 0),
        "post_padding": _lifted(pads[spatial:], 0),
        "padding_mode": PaddingMode[auto_pad] if auto_pad.startswith("SAME") else explicit,
    }


def _lifted(values: Sequence[int], neutral: int) -> tuple[int, ...]:
    return (*values, neutral) if len(values) == 1 else tuple(values)


def _slide(layer: Any, x: Tensor, *weights: Tensor | None) -> Tensor:
    if x.rank != 3:
        return add(layer, x, *weights)
    ops.note("TensorRT's windows have 2 or 3 dimensions, so this 1-D one gets an extra axis of size 1.")
    lifted = (w if w is None or w.rank != 3 else ops.expand_dims(w, 3) for w in weights)
    return ops.squeeze(add(layer, ops.expand_dims(x, 3), *lifted), 3)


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
    if kernel.rank != x.rank or (kernel_shape and tuple(kernel_shape) != kernel.shape[2:]):
        raise InvalidModel(f"The kernel {kernel.value.type} doesn't suit the input or kernel_shape.", at=kernel)
    if kernel.is_constant:
        ops.note("The kernel is a constant, so it is stored in the layer, where the builder can reorder it.")
    else:
        ops.note("The kernel is computed, so it is an input of the layer.")
    spatial = x.rank - 2
    settings = _window_settings(spatial, auto_pad, pads, strides)
    layer = Convolution(dilation_nd=_lifted(dilations or [1] * spatial, 1), num_groups=group, **settings)
    return _slide(layer, x, kernel, bias)


def _register_pool(op: str, kind: PoolingType) -> None:
    @importer(op)
    def pool(
        x: Tensor,
        *,
        kernel_shape: Sequence[int],
        auto_pad: str = "NOTSET",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        storage_order: int = 0,
        strides: Sequence[int] = (),
    ) -> Tensor:
        del storage_order  # It concerns the output of indices only.
        if any(step != 1 for step in dilations):
            raise Unsupported(f"The dilations are {list(dilations)}, but TensorRT's pooling has none.")
        layer = Pooling(
            type=kind,
            window_size_nd=_lifted(kernel_shape, 1),
            average_count_excludes_padding=not count_include_pad,
            **_window_settings(len(kernel_shape), auto_pad, pads, strides, ceil_mode),
        )
        return _slide(layer, x)


_register_pool("MaxPool", PoolingType.MAX)
_register_pool("AveragePool", PoolingType.AVERAGE)


@importer("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    ops.note("The window is the whole image, so a Reduce layer does it at any size.")
    return ops.reduce("mean", x, range(2, x.rank), keepdims=True)
