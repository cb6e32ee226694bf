"""Operations that cut or pad along axes."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import INT64
from workbench.network.layers.indexing import Gather
from workbench.network.layers.layout import SampleMode, Slice
from workbench.network.types import normal_axes, normal_axis
from workbench.ops.layout import Size, Sizes, dim, expand_dims, shape, vector
from workbench.ops.making import scalar
from workbench.ops.pointwise import maximum, minimum, where
from workbench.ops.tensor import Operand, Tensor, add, as_tensor, constant, helps
from workbench.support.errors import InvalidModel

# Exporters write "to the end" as the largest int32 or int64; no axis is that long.
BEYOND_ANY_AXIS = 2**31 - 1

_ENTRY_AT_RUN_TIME = "This entry of the list is known only at run time."

_PAD_MODES = {
    "constant": SampleMode.FILL,
    "edge": SampleMode.CLAMP,
    "reflect": SampleMode.REFLECT,
    "wrap": SampleMode.WRAP,
}


def narrow(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    """Return `length` elements from `start` along one axis; they must all exist."""
    end = _known(start) + _known(length)
    require("at most", end, x.shape[normal_axis(axis, x.rank)], f"The end of a part and the size of axis {axis}")
    return add(Slice(axes=(normal_axis(axis, x.rank),)), x, vector([start]), vector([length]), vector([1]))


def unpack(sizes: Sizes) -> list[Size]:
    """Return the entries of a list of sizes: ints where they are known, and scalar tensors where not."""
    if not isinstance(sizes, Tensor):
        return list(sizes)
    flat = vector(sizes)
    return [
        entry if isinstance(entry, int) else helps(add(Gather(), flat, constant(position)), _ENTRY_AT_RUN_TIME)
        for position, entry in enumerate(flat.value.type.entries())
    ]


def strided_slice(
    x: Tensor, starts: Sizes, ends: Sizes, steps: Sizes | None = None, axes: Sequence[int] | None = None
) -> Tensor:
    """Return `x[start:end:step]` on each of `axes`. Negative positions count from the end, and far ones are clamped."""
    first = unpack(starts)
    last = unpack(ends)
    strides = [1] * len(first) if steps is None else unpack(steps)
    chosen = normal_axes(range(len(first)) if axes is None else axes, x.rank)
    if not len(first) == len(last) == len(strides) == len(chosen):
        raise InvalidModel("The starts, ends, axes and steps of a slice must be equally many.")
    cuts = {}
    for axis, start, end, step in zip(chosen, first, last, strides, strict=True):
        if isinstance(step, int) and step == 0:
            raise InvalidModel("The step of a slice can't be 0.")
        if x.is_constant and _known(step) == 1:
            _require_window_fits(_known(start), _known(end), x.shape[axis])
        if not _takes_all(x.shape[axis], start, end, step):
            cuts[axis] = _cut(as_tensor(dim(x, axis)), start, end, step)
    if not cuts:
        return x
    order = tuple(sorted(cuts))
    return add(Slice(axes=order), x, *(vector([cuts[axis][part] for axis in order]) for part in range(3)))


def masked_slice(
    x: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Sizes | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Slice as TensorFlow's StridedSlice does.

    Bit `i` of a mask makes entry `i` open at one end, `...`, a new axis or an index.
    """
    first = unpack(starts)
    last = unpack(ends)
    strides = [1] * len(first) if steps is None else unpack(steps)
    if ellipsis_mask.bit_count() > 1 or not len(first) == len(last) == len(strides):
        raise InvalidModel("A slice takes at most one ellipsis, and equally many starts, ends and steps.")
    axis = 0
    used = sum(not (ellipsis_mask | new_axis_mask) >> entry & 1 for entry in range(len(first)))
    skipped = x.rank - used
    for entry, (start, end, step) in enumerate(zip(first, last, strides, strict=True)):
        if ellipsis_mask >> entry & 1:
            axis += skipped
        elif new_axis_mask >> entry & 1:
            x = expand_dims(x, axis)
            axis = axis + 1
        elif shrink_axis_mask >> entry & 1:
            x = add(Gather(axis=normal_axis(axis, x.rank)), x, as_tensor(start))
        else:
            backwards = as_tensor(step) < 0
            start = where(backwards, -1, 0) if begin_mask >> entry & 1 else start
            end = where(backwards, -BEYOND_ANY_AXIS, BEYOND_ANY_AXIS) if end_mask >> entry & 1 else end
            x = strided_slice(x, [start], [end], [step], [axis])
            axis = axis + 1
    return x


def flip(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Reverse the order along `axes`."""
    chosen = tuple(sorted(normal_axes([axes] if isinstance(axes, int) else axes, x.rank)))
    sizes = shape(x, chosen)
    if not chosen:
        return x
    last = helps(sizes - 1, "This is the last position, where the reversed Slice starts.")
    return helps(
        add(Slice(axes=chosen), x, last, sizes, vector([-1] * len(chosen))), "A step of -1 reverses the order."
    )


def pad(x: Tensor, before: Sizes, after: Sizes, *, mode: str = "constant", value: Operand = 0) -> Tensor:
    """Pad every axis; a negative amount crops. `mode` is "constant", "edge", "reflect" or "wrap"."""
    if mode not in _PAD_MODES:
        raise InvalidModel(f"The padding mode '{mode}' is none of {', '.join(_PAD_MODES)}.")
    lead = vector(before)
    trail = vector(after)
    if not lead.shape == trail.shape == (x.rank,):
        raise InvalidModel(f"Padding {x.rank} axes takes as many amounts before and after.")
    if all(side.is_constant and not side.numpy().any() for side in (lead, trail)):
        return x
    if mode == "reflect":
        _require_room_to_mirror(x, lead)
        _require_room_to_mirror(x, trail)
    fill = scalar(value, x.dtype) if mode == "constant" else None
    if fill is not None and fill.is_constant and fill.item() == 0:
        fill = None
    start = helps(-lead, "The Slice starts as far before the tensor as the padding reaches.")
    sizes = helps(shape(x) + lead + trail, "These are the sizes of the result: the input's, plus both paddings.")
    padded = add(Slice(_PAD_MODES[mode]), x, start, sizes, vector([1] * x.rank), fill)
    return helps(padded, "A Slice pads where it reaches past the ends of its input.")


def _require_room_to_mirror(x: Tensor, amounts: Tensor) -> None:
    for axis, amount in enumerate(amounts.value.type.entries()):
        if amount != 0:
            require("at most", amount + 1, x.shape[axis], f"The length to mirror and the size of axis {axis}")


def _require_window_fits(start: dims.Dim, end: dims.Dim, length: dims.Dim) -> None:
    """A window that moves along a table is cut short at its end, and then may broadcast with no error."""
    if all(isinstance(x, dims.Expression) and dims.is_from_sizes(x) and dims.is_size(x) for x in (start, end)):
        what = "The end of the positions and the length of the table that they are cut from"
        require("at most", end, length, what, only_if=end - start)


def _known(n: Size) -> dims.Dim:
    return n.value.type.entries()[0] if isinstance(n, Tensor) else n


def _takes_all(length: dims.Dim, start: Size, end: Size, step: Size) -> bool:
    reaches_end = dims.at_most(length, _known(end)) or dims.at_most(BEYOND_ANY_AXIS, _known(end))
    return _known(start) == 0 and _known(step) == 1 and reaches_end


def _cut(length: Tensor, start: Size, end: Size, step: Size) -> tuple[Size, Size, Size]:
    """Return the first position, the count and the stride."""
    if isinstance(step, int):
        step = max(-BEYOND_ANY_AXIS, min(step, BEYOND_ANY_AXIS))
    stride = as_tensor(step, INT64)
    backwards = (stride < 0).astype(INT64)
    low = -backwards
    high = length if _known(backwards) == 0 else length - backwards
    first = _position(start, length, constant(0), high)
    last = _position(end, length, low, high)
    distance = last if _known(first) == 0 else last - first
    count = distance if _known(stride) == 1 else (distance + stride - 1 + 2 * backwards) // stride
    size = _larger(count, constant(0))
    if size is not last:
        helps(size, "A Slice takes the number of elements and not an end, and that can't be below 0.")
    return first, size, stride


def _position(index: Size, length: Tensor, low: Tensor, high: Tensor) -> Tensor:
    position = as_tensor(index, INT64)
    known = _known(position)
    if dims.at_most(BEYOND_ANY_AXIS, known):
        return high
    if dims.at_most(known, -BEYOND_ANY_AXIS):
        return _smaller(low, high)
    if dims.at_most(known, -1):
        position = helps(position + length, "A negative position counts from the end of the axis.")
    elif not dims.at_most(0, known):
        position = where(position < 0, position + length, position)
        helps(position, "The position may be negative, and then counts from the end of the axis.")
    on_axis = _smaller(_larger(position, low), high)
    if on_axis is position:
        return position
    return helps(on_axis, "ONNX lets a bound lie outside the axis, but a Slice must stay on it.")


def _larger(a: Tensor, b: Tensor) -> Tensor:
    return a if dims.at_most(_known(b), _known(a)) else maximum(a, b)


def _smaller(a: Tensor, b: Tensor) -> Tensor:
    return a if dims.at_most(_known(a), _known(b)) else minimum(a, b)
