"""Operators that cut or pad along axes."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.importers.registry import Node, importer
from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.types import normal_axes, normal_axis, show
from workbench.ops import Tensor
from workbench.ops.blocks import split_sizes
from workbench.ops.builder import current, limit, lowers_as
from workbench.ops.layout import Size, Sizes, vector
from workbench.ops.slicing import BEYOND_ANY_AXIS, unpack
from workbench.ops.tensor import Operand, serves
from workbench.support.errors import InvalidModel, Unsupported


@importer("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return _sliced(x, ops.strided_slice(x, starts, ends, axes=axes))


def _sliced(x: Tensor, y: Tensor) -> Tensor:
    """Say how `y` is cut from `x`."""
    if y is x:
        ops.note("The bounds take in all of each axis, so there is nothing to cut.")
    return serves(y, lambda: _what_is_cut(x, y))


def _what_is_cut(x: Tensor, y: Tensor) -> str:
    if x.rank == 1:
        text = f"A Slice layer keeps {y.shape[0]} of the {x.shape[0]} entries of {x.phrase}."
    else:
        text = f"A Slice layer cuts a part of shape {show(y.shape)} out of {x.phrase}."
    return f"{text} It takes a start and a number of elements, where ONNX has a start and an end."


@importer("Slice", since=10)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    if axes is not None and not axes.is_constant:
        lowers_as("The axes are known only at run time, so every axis is sliced, most of them from end to end.")
        first = _on_every_axis(x, axes, starts, 0)
        last = _on_every_axis(x, axes, ends, BEYOND_ANY_AXIS)
        strides = None if steps is None else _on_every_axis(x, axes, steps, 1)
        return _sliced(x, ops.strided_slice(x, first, last, strides))
    result = ops.strided_slice(x, starts, ends, steps, None if axes is None else axes.numpy().ravel().tolist())
    if axes is None and (count := dims.volume(starts.shape)) != x.rank:
        raise Unsupported(
            f"No axes are given, so NVIDIA's parser wants bounds for all {x.rank} axes, but there are {count}.",
            at=starts,
            hint="Name the axes.",
        )
    if not (starts.is_constant and ends.is_constant):
        limit("A bound may follow from shapes and short integer inputs, but not from other data.")
    is_backwards = steps is not None and steps.is_constant and bool((steps.numpy() < 0).any())
    if is_backwards and result.shape == x.shape and result is not x:
        return serves(result, lambda: f"A Slice layer with a negative step reverses {x.phrase}, and cuts nothing off.")
    return _sliced(x, result)


@importer("Split", since=2)
def split(
    x: Tensor,
    split_input: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
    node: Node,
) -> list[Tensor]:
    axis = normal_axis(axis, x.rank)
    count = node.output_count
    sizes = unpack(split if split_input is None else split_input)
    if num_outputs is not None and (sizes or num_outputs != count):
        raise InvalidModel(f"num_outputs is {num_outputs}, so the node must have that many outputs, and no sizes.")
    lowers_as(
        lambda: f"TensorRT has no Split, so each of the {count} outputs is a Slice of axis {axis} of {show(x.shape)}."
    )
    if not sizes and num_outputs is None:
        return ops.split(x, count, axis)
    if not sizes:
        length = ops.dim(x, axis)
        part = (length + (count - 1)) // count
        return split_sizes(x, [*[part] * (count - 1), length - part * (count - 1)], axis)
    known = vector(sizes if split_input is None else split_input).value.type.entries()
    if len(sizes) != count or dims.differ(sum(known), x.shape[axis]):
        raise InvalidModel(f"The sizes {show(known)} must be {count}, one for each output, and sum to {x.shape[axis]}.")
    require("equal", sum(known), x.shape[axis], f"The sum of the parts and the size of axis {axis}")
    return split_sizes(x, sizes, axis)


@importer("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _pad(x, pads, range(x.rank), mode, value)


@importer("Pad", since=11)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    return _pad(
        x, pads, range(x.rank) if axes is None else axes, mode, 0 if value is None or 0 in value.shape else value
    )


def _pad(x: Tensor, pads: Sizes, axes: Sizes, mode: str, value: Operand) -> Tensor:
    amounts = unpack(pads)
    count = len(unpack(axes))
    if len(amounts) != 2 * count:
        raise InvalidModel(f"Padding {count} axes takes {2 * count} amounts, but there are {len(amounts)}.")
    before = vector(_on_every_axis(x, axes, amounts[:count], 0))
    after = vector(_on_every_axis(x, axes, amounts[count:], 0))
    if mode in ("reflect", "wrap"):
        _require_no_crop_and_pad(before, after, mode)
    y = ops.pad(x, before, after, mode=mode, value=value)
    if y is x:
        ops.note("All the amounts are 0.")
    return serves(
        y,
        lambda: (
            f"Padding is a Slice that reaches past the ends of its input, here from {show(x.shape)} to "
            f"{show(y.shape)}. The layer's mode says what is read there, as '{mode}' does in ONNX."
        ),
    )


def _on_every_axis(x: Tensor, axes: Sizes, settings: Sizes, otherwise: int) -> list[Size]:
    """Return the setting of each axis of `x`, from those of `axes`."""
    chosen = unpack(axes)
    given = unpack(settings)
    if len(chosen) != len(given):
        raise InvalidModel(f"There are {len(chosen)} axes, but {len(given)} values for them.")
    normal_axes([axis for axis in chosen if isinstance(axis, int)], x.rank)
    spread: list[Size] = [otherwise] * x.rank
    for axis, setting in zip(chosen, given, strict=True):
        if isinstance(axis, int):
            spread[axis] = setting
        elif x.rank:
            named = axis % x.rank
            spread = [ops.where(ops.equal(named, other), setting, old) for other, old in enumerate(spread)]
    return spread


def _require_no_crop_and_pad(before: Tensor, after: Tensor, mode: str) -> None:
    """Refuse an axis that may be cropped at one end and padded at the other. ONNX crops before it mirrors or wraps."""
    for amounts in zip(before.value.type.entries(), after.value.type.entries(), strict=True):
        first, last = (dims.bounds(amount, current().ranges) for amount in amounts)
        if first[0] < 0 < last[1] or last[0] < 0 < first[1]:
            verb = "is" if all(isinstance(amount, int) for amount in amounts) else "may be"
            raise Unsupported(
                f"One axis {verb} both cropped and padded. In {mode} mode NVIDIA's parser would pad it with elements "
                "that ONNX has removed by then.",
                hint="Crop with a Slice first.",
            )
