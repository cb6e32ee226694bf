"""ONNX operators for which classic TensorRT ships a plugin, with what those plugins compute."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench import ops
from workbench.importers.parameters import require_choice
from workbench.importers.plugins import (
    Meaning,
    call_plugin,
    past_its_buffers,
    plugin_float,
    require_integers,
    require_layout,
    stock_plugin,
    stock_version,
)
from workbench.importers.registry import Node, importer
from workbench.importers.windows import Window, kernel_size
from workbench.model.structure import constant_tensor
from workbench.network import dims
from workbench.network.dtypes import FLOAT16, FLOAT32, FLOATS, INDICES, INT64, Array
from workbench.network.layers.plugin import Plugin
from workbench.network.types import TensorType, normal_axis, require_dtype, same_size, show
from workbench.ops import Tensor
from workbench.support.errors import InvalidModel, Unsupported
from workbench.support.wording import counted

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@importer("RoiAlign", since=10)
def roi_align_10(
    x: Tensor, boxes: Tensor, samples: Tensor, *, mode: str = "avg", **settings: Any
) -> tuple[Tensor, ...]:
    return roi_align(x, boxes, samples, coordinate_transformation_mode="output_half_pixel", mode=mode, **settings)


@importer("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    samples: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> tuple[Tensor, ...]:
    require_choice("coordinate_transformation_mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel")
    require_choice("mode", mode, "avg", "max")
    if (x.rank, boxes.rank, samples.rank) != (4, 2, 1) or dims.differ(boxes.shape[1], 4):
        raise InvalidModel("RoiAlign takes images with 4 axes, a table of boxes with 4 columns, and a list of indices.")
    _require_bins(output_height, output_width, sampling_ratio)
    count = same_size(boxes.shape[0], samples.shape[0], "The numbers of boxes and of batch indices")
    size = (output_height, output_width)
    centred = coordinate_transformation_mode == "half_pixel"
    fields = {
        "coordinate_transformation_mode": int(centred),
        "mode": int(mode == "avg"),
        "output_height": output_height,
        "output_width": output_width,
        "sampling_ratio": sampling_ratio,
        "spatial_scale": spatial_scale,
    }

    reference = partial(_aligned, size, sampling_ratio, spatial_scale, centred, mode)
    result = TensorType(x.dtype, (count, x.shape[1], *size))
    layer = Plugin("ROIAlign_TRT", stock_version("ROIAlign_TRT"), "", fields, [result], reference)
    require_dtype(x.value.type, (FLOAT32, FLOAT16), layer)
    return call_plugin(layer, x, boxes, samples)


@stock_plugin("ROIAlign_TRT", 3)
def roi_align_plugin(
    x: TensorType,
    boxes: TensorType,
    samples: TensorType,
    *,
    coordinate_transformation_mode: int = 1,
    mode: int = 1,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Meaning:
    require_layout("the images", x, "batch", "channels", "height", "width")
    require_layout("the boxes", boxes, "boxes", 4)
    require_layout("the batch indices", samples, boxes.shape[0])
    require_integers("the batch indices", samples)
    if not {mode, coordinate_transformation_mode} <= {0, 1}:
        raise InvalidModel("The plugin takes mode and coordinate_transformation_mode as the numbers 0 and 1.")
    _require_bins(output_height, output_width, sampling_ratio)
    size = (output_height, output_width)
    result = TensorType(plugin_float(x, boxes), (boxes.shape[0], x.shape[1], *size))
    centred = coordinate_transformation_mode == 1
    return Meaning([result], partial(_aligned, size, sampling_ratio, spatial_scale, centred, "avg" if mode else "max"))


def _require_bins(height: int, width: int, sampling_ratio: int) -> None:
    if min(height, width) < 1 or sampling_ratio < 0:
        raise InvalidModel("The output's height and width must be positive, and sampling_ratio can't be negative.")


def _aligned(
    size: Sequence[int], ratio: int, scale: float, centred: bool, mode: str, images: Array, corners: Array, at: Array
) -> Array:
    if ((at < 0) | (at >= len(images))).any():
        raise past_its_buffers("ROIAlign_TRT", f"A box belongs to none of the {counted(len(images), 'image')}.")
    corners = corners.reshape(-1, 2, 2)[..., ::-1] * np.float32(scale) - 0.5 * centred
    pooled = [_pooled(images[n], box, size, ratio, centred, mode) for box, n in zip(corners, at, strict=True)]
    return np.array(pooled, images.dtype).reshape(len(corners), images.shape[1], *size)


def _pooled(image: Array, box: Array, size: Sequence[int], ratio: int, centred: bool, mode: str) -> Array:
    axes = []
    for start, end, bins, length in zip(*box, size, image.shape[1:], strict=True):
        extent = end - start if centred else max(end - start, 1)
        points = ratio or math.ceil(extent / bins)
        if points < 1:
            return np.zeros((len(image), *size))
        place = start + extent / bins * (np.arange(bins)[:, None] + (np.arange(points) + 0.5) / points)
        axes.append(neighbours(place.clip(0, length - 1), length, (place >= -1) & (place <= length)))
    terms = np.array(
        [image[:, row][..., column] * np.multiply.outer(a, b) for (row, a), (column, b) in itertools.product(*axes)]
    )
    return np.asarray(terms.sum(0).mean((2, 4)) if mode == "avg" else terms.max((0, 3, 5)))


def neighbours(place: Array, length: int, valid: Array | bool = True) -> list[tuple[Array, Array]]:
    """Return the two pixels around each place and their weights, which are 0 outside the image."""
    low = np.floor(place).astype(np.intp)
    return [
        (at.clip(0, length - 1), (1 - abs(place - at)) * (valid & (at >= 0) & (at < length))) for at in (low, low + 1)
    ]


@importer("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    kernel: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    window = Window.of(x.shape, kernel_size(x, kernel, kernel_shape), "NOTSET", pads, strides, dilations)
    if x.rank != 4 or window.before != window.after:
        raise Unsupported(
            f"The input has {x.rank - 2} spatial axes and the pads {show(window.before + window.after)}, but "
            "TensorRT's plugin takes 2 axes, padded alike at both ends.",
            hint="Pad the input first, or write the operator as a GridSample and a MatMul.",
        )
    points = offset_group * math.prod(window.size)
    if offsets.rank != 4 or min(group, offset_group) < 1 or dims.differ(offsets.shape[1], 2 * points):
        raise InvalidModel(f"The offsets {show(offsets.shape)} need 4 axes and {2 * points} channels.", at=offsets)
    same_size(x.shape[1], kernel.shape[1] * group, "The input's channels and the kernel's")
    version = stock_version("ModulatedDeformConv2d")
    _require_axes_alike(strides=window.strides, pads=window.before, dilations=window.dilations)
    if mask is None:
        ops.note("The plugin needs a mask, so it gets one of ones.")
        mask = ops.full([ops.dim(offsets, 0), points, ops.shape(offsets, [2, 3])], 1, x.dtype)
    fields = {"group": group, "deformable_group": offset_group, "stride": window.strides}
    fields |= {"padding": window.before, "dilation": window.dilations}
    result = TensorType(x.dtype, (x.shape[0], kernel.shape[0], *offsets.shape[2:]))
    layer = Plugin("ModulatedDeformConv2d", version, "", fields, [result], partial(_deformed, window, group))
    require_dtype(x.value.type, (FLOAT32, FLOAT16), layer)
    return call_plugin(layer, x, offsets, mask, kernel, bias)


@stock_plugin("ModulatedDeformConv2d", 4, 5)
def deform_conv_plugin(
    x: TensorType,
    offsets: TensorType,
    mask: TensorType,
    kernel: TensorType,
    bias: TensorType | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    group: int,
    deformable_group: int,
) -> Meaning:
    if any(np.shape(pair) != (2,) for pair in (stride, padding, dilation)) or min(group, deformable_group) < 1:
        raise InvalidModel("stride, padding and dilation need two numbers each, and the groups must be positive.")
    require_layout("the kernel", kernel, "outputs", "channels", "height", "width")
    require_layout("the input", x, "batch", kernel.shape[1] * group, "height", "width")
    points = deformable_group * dims.volume(kernel.shape[2:])
    require_layout("the offsets", offsets, x.shape[0], 2 * points, "height", "width")
    require_layout("the mask", mask, x.shape[0], points, *offsets.shape[2:])
    dtype = plugin_float(*filter(None, (x, offsets, mask, kernel, bias)))
    results = [TensorType(dtype, (x.shape[0], kernel.shape[0], *offsets.shape[2:]))]
    size = TensorType(dtype, kernel.shape[2:]).static_shape
    if size is None or any(first != second for first, second in (stride, padding, dilation)):
        return Meaning(results, None)  # The plugin reads the width first, which its exporter may not know.
    window = Window.of(x.shape, size, "NOTSET", (*padding, *padding), stride, dilation)
    return Meaning(results, partial(_deformed, window, group))


def _require_axes_alike(**settings: Sequence[dims.Dim]) -> None:
    for name, (down, across) in settings.items():
        if down != across:
            raise Unsupported(
                f"The {name} are {down} for the height and {across} for the width, but NVIDIA's parser gives them to "
                f"its plugin the wrong way round. The engine would use {across} for the height and {down} for the "
                "width, and could run past its buffers.",
                hint="Write the operator as a GridSample and a convolution.",
            )


def _deformed(
    window: Window, groups: int, x: Array, offsets: Array, mask: Array, kernel: Array, bias: Array | None = None
) -> Array:
    batch = len(x)
    size = offsets.shape[2:]
    offsets = offsets.reshape(batch, -1, *window.size, 2, *size)
    grid = np.indices((*window.size, *size), sparse=True)
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        place = grid[axis] * window.dilations[axis] + grid[2 + axis] * window.strides[axis] - window.before[axis]
        axes.append(neighbours(place + offsets[:, :, :, :, axis], length))
    # The axes are now: sample, offset group, window, position, and the channels of that offset group.
    pixels = np.moveaxis(x.reshape(batch, offsets.shape[1], -1, *x.shape[2:]), 2, -1)
    sample = np.arange(batch).reshape(-1, 1, 1, 1, 1, 1)
    part = np.arange(offsets.shape[1]).reshape(-1, 1, 1, 1, 1)
    read: Any = sum(
        pixels[sample, part, row, column] * (a * b * mask.reshape(a.shape))[..., None]
        for (row, a), (column, b) in itertools.product(*axes)
    )
    columns = np.moveaxis(read, -1, 2).reshape(batch, groups, -1, math.prod(size))
    result = (kernel.reshape(groups, len(kernel) // groups, -1) @ columns).reshape(batch, len(kernel), *size)
    return result if bias is None else result + bias.reshape(-1, 1, 1)


def scatter_reduced(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int | None, reduction: str, node: Node
) -> Tensor:
    """Convert a ScatterElements with a reduction. Without an `axis` it is ScatterND, which has no such plugin."""
    require_choice("reduction", reduction, *_REDUCTIONS)
    if axis is None:
        raise Unsupported(
            f"The reduction is '{reduction}', but TensorRT's Scatter layer can only overwrite.",
            hint="If no index occurs twice, gather the old values, combine them with the updates, and scatter those.",
        )
    along = normal_axis(axis, x.rank)
    if not x.rank == indices.rank == updates.rank or any(map(dims.differ, indices.shape, updates.shape)):
        raise InvalidModel(
            f"The indices {show(indices.shape)} need the updates' shape and the data's rank.", at=indices
        )
    fields = {"reduction": reduction, "axis": along}
    reference = partial(_scattered, _REDUCTIONS[reduction], along)
    results = [TensorType(x.dtype, x.shape)]
    layer = Plugin("ScatterElements", stock_version("ScatterElements"), "", fields, results, reference)
    require_dtype(x.value.type, (*FLOATS, *INDICES), layer)
    if fault := scatter_plugin_fault(x.value.type, indices.value.type, node.source.inputs[1], along):
        raise Unsupported(fault, at=indices, hint="Scatter into the flattened data, with indices from Max(places, 0).")
    ops.note(f"The reduction is '{reduction}', but TensorRT's Scatter layer can only overwrite.")
    return call_plugin(layer, x, indices.astype(INT64), updates)[0]


def scatter_plugin_fault(data: TensorType, indices: TensorType, source: ir.Value | None, axis: int) -> str:
    """Return what the plugin may get wrong, as far as the graph tells. `source` is the ONNX value of the indices."""
    for other in strided_axes(data.rank, axis):
        if indices.shape[other] != data.shape[other]:
            return (
                f"On axis {other} the updates have the size {indices.shape[other]} and the data {data.shape[other]}. "
                "TensorRT's plugin takes the two to be equal, and where they are not it updates the wrong elements."
            )
    known = indices.contents if indices.is_known else None
    if (known is not None and (known >= 0).all()) or (source is not None and is_floored_at_zero(source)):
        return ""
    return (
        f"An index {'may be' if known is None else 'is'} negative. ONNX counts such an index from the end, but "
        "TensorRT's plugin would update an element before the start of the axis, or memory outside the tensor."
    )


def strided_axes(rank: int, axis: int) -> list[int]:
    """Return the axes whose size in the data the scatter plugin takes from the updates."""
    return [other for other in range(1, rank) if other != axis]


def is_floored_at_zero(value: ir.Value) -> bool:
    """Return whether `value` is the Max of something and a constant that is not negative.

    Only the last node counts, since a cut into stages keeps no other beside the scatter.
    """
    if (node := value.producer()) is None or (node.domain, node.op_type) != ("", "Max"):
        return False
    floors = (constant_tensor(x) for x in node.inputs if x is not None and not x.is_graph_input())
    return any(x is not None and x.dtype.is_integer() and (x.numpy() >= 0).all() for x in floors)


def _scattered(combine: np.ufunc, axis: int, data: Array, places: Array, values: Array) -> Array:
    """Scatter as the plugin does, so that a comparison shows where that is not as ONNX does."""
    outer = math.prod(places.shape[:axis])
    inner = math.prod(places.shape[axis + 1 :])
    rows = np.arange(outer)[:, None, None] * data.shape[axis] + places.reshape(outer, places.shape[axis], inner)
    combine.at(data.reshape(-1), (rows * inner + np.arange(inner)).ravel(), values.ravel())
    return data
