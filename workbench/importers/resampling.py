"""Resize, Upsample and GridSample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from workbench import ops
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import FLOAT32, INT64, is_float
from workbench.network.graph import Value
from workbench.network.layers.layout import SampleMode, Shape
from workbench.network.layers.resampling import GridSample, InterpolationMode, Resize, ResizeRoundMode, ResizeSelector
from workbench.network.layers.resampling import ResizeCoordinateTransformation as Coordinates
from workbench.network.types import normal_axes, show
from workbench.ops import Tensor
from workbench.ops.builder import current, limit, lowers_as
from workbench.ops.layout import vector
from workbench.ops.slicing import unpack
from workbench.ops.tensor import add, helps, serves
from workbench.support.errors import InvalidModel, Unsupported

Setting = TypeVar("Setting")

MAX_CUBIC_AXES = 2
STATE_ROUNDING = "state-resize-rounding"
BY_GATHERING = "resize-by-gathering"

_MODES = {mode.name.lower(): mode for mode in InterpolationMode}
_OLD_MODES = _MODES | {"bilinear": InterpolationMode.LINEAR, "bicubic": InterpolationMode.CUBIC}
_ROUNDINGS = {
    "round_prefer_floor": ResizeRoundMode.HALF_DOWN,
    "round_prefer_ceil": ResizeRoundMode.HALF_UP,
    "floor": ResizeRoundMode.FLOOR,
    "ceil": ResizeRoundMode.CEIL,
}
_COORDINATES = {
    "half_pixel": Coordinates.HALF_PIXEL,
    "pytorch_half_pixel": Coordinates.HALF_PIXEL,
    "align_corners": Coordinates.ALIGN_CORNERS,
    "asymmetric": Coordinates.ASYMMETRIC,
    "tf_half_pixel_for_nn": Coordinates.HALF_PIXEL,
}
HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
"""tf_half_pixel_for_nn lies half a pixel beyond half_pixel. For two roundings, another one makes up for that."""
_PADDINGS = {"zeros": SampleMode.FILL, "border": SampleMode.CLAMP, "reflection": SampleMode.REFLECT}


def chosen(attribute: str, text: str, choices: Mapping[str, Setting]) -> Setting:
    if text not in choices:
        raise InvalidModel(f"{attribute} is '{text}', which is none of {', '.join(choices)}.")
    return choices[text]


@importer("Upsample", since=7)
def upsample_7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(x, ops.constant(scales, FLOAT32), mode=mode)


@importer("Upsample", since=9)
@importer("Resize", since=10)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    lowers_as("Before opset 11, an output position is divided by the scale and rounded down: pixels have no centres.")
    y = _by_scales(Resize(chosen("mode", mode, _OLD_MODES)), x, scales, range(x.rank))
    if mode == "nearest" and (not scales.is_constant or any(n < 1 and 1 / n % 1 for n in scales.numpy().tolist())):
        raise Unsupported(
            "On an axis that shrinks by a fraction, onnxruntime rounds positions up, and NVIDIA's parser down.",
            at=scales,
            hint="Export at opset 11 or later.",
            fix=STATE_ROUNDING,
        )
    return y


@importer("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    del roi, extrapolation_value  # They concern tf_crop_and_resize only.
    if scales is not None and scales.shape == (0,):
        scales = None
    if sizes is not None and sizes.shape == (0,):
        sizes = None
    if (scales is None) == (sizes is None):
        raise InvalidModel("Resize takes either scales or sizes: exactly one of them.")
    layer = _sampling(mode, coordinate_transformation_mode, nearest_mode, has_sizes=sizes is not None)
    layer = replace(layer, cubic_coeff=cubic_coeff_a, exclude_outside=exclude_outside)
    if antialias:
        raise Unsupported(
            "antialias is 1, but TensorRT's Resize layer never widens its filter.", hint="Export with antialias=False."
        )
    if keep_aspect_ratio_policy != "stretch":
        raise Unsupported(
            f"keep_aspect_ratio_policy is '{keep_aspect_ratio_policy}', but TensorRT only stretches.",
            hint="Compute the final sizes in the model.",
        )
    limit("Antialiasing, or keeping the aspect ratio, would be refused: the Resize layer has neither.")
    resized = normal_axes(axes, x.rank) or range(x.rank)
    if scales is not None:
        return _by_scales(layer, x, scales, resized)
    assert sizes is not None
    known = dict(zip(resized, _one_for_each(sizes, resized, "size").value.type.entries(), strict=True))
    batch = known.get(0)
    if x.rank > 3 and isinstance(batch, int):  # ONNX allows it, but it would mix the samples.
        require("equal", x.shape[0], batch, "The batch sizes before and after resizing")
    if tuple(resized) != tuple(range(x.rank)):
        given = dict(zip(resized, unpack(sizes), strict=True))
        sizes = vector([given[axis] if axis in given else ops.dim(x, axis) for axis in range(x.rank)])
    y = add(layer, x, sizes)
    return serves(
        y,
        lambda: (
            f"A Resize layer turns {show(x.shape)} into {show(y.shape)}. The sizes are given, so each scale is "
            "the ratio of the new size to the old."
        ),
    )


def _sampling(mode: str, coordinates: str, nearest_mode: str, *, has_sizes: bool) -> Resize:
    interpolation = chosen("mode", mode, _MODES)
    rounding = chosen("nearest_mode", nearest_mode, _ROUNDINGS)
    if coordinates in ("half_pixel_symmetric", "tf_crop_and_resize"):
        raise Unsupported(
            f"coordinate_transformation_mode is '{coordinates}', but TensorRT has only {', '.join(_COORDINATES)}.",
            hint="Use half_pixel, after a Slice if the image is cropped.",
        )
    transformation = chosen("coordinate_transformation_mode", coordinates, _COORDINATES)
    if coordinates == "tf_half_pixel_for_nn":
        if mode != "nearest" or nearest_mode != "round_prefer_floor" or has_sizes:
            raise Unsupported(
                f"tf_half_pixel_for_nn comes with {mode}, {nearest_mode} and {'sizes' if has_sizes else 'scales'}, but "
                "NVIDIA's parser matches it only for nearest, round_prefer_floor and scales.",
                hint="Use half_pixel.",
                fix=STATE_ROUNDING if mode == "nearest" and nearest_mode in HALF_A_PIXEL_ON else "",
            )
        rounding = _ROUNDINGS[HALF_A_PIXEL_ON[nearest_mode]]
        lowers_as(f"tf_half_pixel_for_nn with {nearest_mode} picks the same pixels as HALF_PIXEL with {rounding}.")
    selector = ResizeSelector.UPPER if coordinates == "pytorch_half_pixel" else ResizeSelector.FORMULA
    return Resize(interpolation, None, transformation, selector, rounding)


def _one_for_each(given: Tensor, axes: Sequence[int], what: str) -> Tensor:
    if given.rank != 1 or (isinstance(given.shape[0], int) and given.shape[0] != len(axes)):
        raise InvalidModel(f"There must be a {what} for each of {len(axes)} axes, not {show(given.shape)}.", at=given)
    return given


def _by_scales(layer: Resize, x: Tensor, scales: Tensor, axes: Sequence[int]) -> Tensor:
    places = [axes.index(axis) if axis in axes else len(axes) for axis in range(x.rank)]
    if not _one_for_each(scales, axes, "scale").is_constant:
        _require_no_float_input(scales)
        _require_scales_unneeded(layer, scales)
        factors = ops.take(ops.concatenate([scales, ops.constant([1.0])]), places)
        sizes = ops.floor(ops.shape(x).astype(FLOAT32) * factors).astype(INT64)
        helps(sizes, "The layers up to here multiply each size by its scale, and round down.")
        return serves(add(layer, x, sizes), "The Resize layer stores only constant scales, so it gets sizes instead.")
    known = tuple(np.append(scales.numpy(), 1)[places].tolist())
    if layer.resize_mode is InterpolationMode.CUBIC and any(scale != 1 for scale in known[:-MAX_CUBIC_AXES]):
        raise Unsupported(
            f"The scales are {show(known)}, but cubic resizing may change only the last {MAX_CUBIC_AXES} axes.",
            at=scales,
            hint="Transpose the resized axes to the end.",
        )
    y = add(replace(layer, scales=known), x)
    if not scales.is_initializer and not all(map(_scales_to_whole, x.shape, known)):
        _require_scales_unneeded(layer, scales)
    return serves(y, "The scales are constants, so they are stored in the Resize layer and suit any input size.")


def _scales_to_whole(size: dims.Dim, scale: float) -> bool:
    return (size * scale if isinstance(size, int) else scale) % 1 == 0


def _require_scales_unneeded(layer: Resize, scales: Tensor) -> None:
    """Refuse scales that other nodes compute, unless the sizes alone say where the layer samples."""
    if layer.coordinate_transformation is not Coordinates.ALIGN_CORNERS:
        raise Unsupported(
            "The scales are computed, so NVIDIA's parser passes on only the sizes that they lead to. Where a size "
            "times its scale is not whole, TensorRT then samples at other places than ONNX does.",
            at=scales,
            hint="Store the scales as constants, or give sizes instead.",
            fix=BY_GATHERING,
        )


def _require_no_float_input(scales: Tensor) -> None:
    """Refuse scales that depend on a float input's values, which TensorRT doesn't let decide a shape."""
    sources: set[Value] = {scales.value}
    for call in reversed(current().calls):
        if not sources.isdisjoint(call.outputs):
            sources.difference_update(call.outputs)
            if not isinstance(call.layer, Shape):
                sources.update(value for value in call.inputs if value is not None and value.weights is None)
    if any(is_float(value.type.dtype) for value in sources):
        raise Unsupported(
            "The scales depend on the values of a float input, but an input that decides a shape must be int32 or "
            "int64 in TensorRT.",
            at=scales,
            hint="Make the scales constants, or pass the output sizes as integers.",
        )


@importer("GridSample", since=16)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    outside = chosen("padding_mode", padding_mode, _PADDINGS)
    y = add(GridSample(chosen("mode", mode, _OLD_MODES), align_corners, outside), x, grid)
    return serves(
        y,
        lambda: f"TensorRT has a GridSample layer. Its sample mode {outside} serves for the padding '{padding_mode}'.",
    )
