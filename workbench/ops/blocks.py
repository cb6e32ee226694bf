"""Operations that repeat, split or interleave blocks of a tensor."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Literal

from workbench.network.conditions import require
from workbench.network.layers.layout import SampleMode, Slice
from workbench.network.types import normal_axis, show
from workbench.ops.indexing import take
from workbench.ops.layout import Size, Sizes, dim, expand, expand_dims, moveaxis, reshape, shape, transpose, vector
from workbench.ops.slicing import BEYOND_ANY_AXIS, narrow, pad, strided_slice, unpack
from workbench.ops.tensor import Tensor, add, helps, to_rank
from workbench.support.errors import InvalidModel, Unsupported


def split(x: Tensor, sections: int | Sequence[Size], axis: int = 0) -> list[Tensor]:
    """Split `x` as NumPy does: into `sections` equal parts, or at a list of positions."""
    if isinstance(sections, int):
        return split_sizes(x, [_divided(x, axis, sections)] * sections, axis)
    bounds = itertools.pairwise([0, *sections, BEYOND_ANY_AXIS])
    return [strided_slice(x, [start], [end], axes=[axis]) for start, end in bounds]


def split_sizes(x: Tensor, sizes: Sequence[Size], axis: int = 0) -> list[Tensor]:
    """Split `x` into parts of the given sizes, one after another."""
    starts = itertools.accumulate(sizes[:-1], initial=0)
    return [narrow(x, axis, start, length) for start, length in zip(starts, sizes, strict=True)]


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    """Return each slice along `axis`, whose size must be static."""
    count = dim(x, axis)
    if not isinstance(count, int):
        raise Unsupported(
            f"Axis {axis} has the size {x.shape[axis]}, so the number of tensors would be known only at run time.",
            hint="Give that axis a fixed size.",
        )
    return [take(x, position, axis) for position in range(count)]


def tile(x: Tensor, counts: Sizes) -> Tensor:
    """Repeat all of `x` `counts` times along each axis, as NumPy's `tile` does."""
    listed = vector(counts)
    given = listed.value.type.entries()
    x = to_rank(x, len(given))
    if all(count == 1 for count in given):
        return x
    sizes = shape(x) * vector([*[1] * (x.rank - len(given)), listed])
    helps(sizes, "These are the sizes of the result: the input's, times the counts.")
    return add(Slice(SampleMode.WRAP), x, vector([0] * x.rank), sizes, vector([1] * x.rank))


def repeat(x: Tensor, count: Size, axis: int) -> Tensor:
    """Repeat each slice along `axis`, `count` times in a row."""
    axis = normal_axis(axis, x.rank)
    sizes = _sizes(x)
    sizes[axis] = sizes[axis] * count
    return reshape(expand(expand_dims(x, axis + 1), [count, *[1] * (x.rank - axis - 1)]), sizes)


def depth_to_space(x: Tensor, block: int, *, mode: Literal["DCR", "CRD"] = "DCR", layout: str = "NCHW") -> Tensor:
    """Move channels into squares of pixels. With "CRD", as in PixelShuffle, neighbouring channels share a square."""
    x = layout_transform(x, layout, "NCHW")
    _require_block(block, mode)
    (n, _, h, w) = _sizes(x)
    c = _divided(x, 1, block * block)
    if mode == "DCR":
        parts = [block, block, c]
        order = [0, 3, 4, 1, 5, 2]
    else:
        parts = [c, block, block]
        order = [0, 1, 4, 2, 5, 3]
    moved = transpose(reshape(x, [n, *parts, h, w]), order)
    return layout_transform(reshape(moved, [n, c, h * block, w * block]), "NCHW", layout)


def space_to_depth(x: Tensor, block: int, *, mode: Literal["DCR", "CRD"] = "DCR", layout: str = "NCHW") -> Tensor:
    """Move squares of pixels into channels. This is the reverse of `depth_to_space`."""
    x = layout_transform(x, layout, "NCHW")
    _require_block(block, mode)
    n = dim(x, 0)
    c = dim(x, 1)
    h = _divided(x, 2, block)
    w = _divided(x, 3, block)
    moved = transpose(
        reshape(x, [n, c, h, block, w, block]), [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    )
    return layout_transform(reshape(moved, [n, c * (block * block), h, w]), "NCHW", layout)


def space_to_batch(x: Tensor, block: Sequence[int], paddings: Sequence[tuple[Size, Size]] = ()) -> Tensor:
    """Pad the axes after the first, and move each place within a `block` to a batch of its own, as TensorFlow does."""
    if paddings:
        before, after = zip(*paddings, strict=True)
        rest = [0] * (x.rank - 1 - len(paddings))
        x = pad(x, [0, *before, *rest], [0, *after, *rest])
    for axis, step in reversed(list(enumerate(block, 1))):
        sizes = _sizes(x)
        sizes[axis] = _divided(x, axis, step)
        x = moveaxis(reshape(x, [*sizes[: axis + 1], step, *sizes[axis + 1 :]]), axis + 1, 0)
        x = reshape(x, [sizes[0] * step, *sizes[1:]])
    return x


def batch_to_space(x: Tensor, block: Sequence[int], crops: Sequence[tuple[Size, Size]] = ()) -> Tensor:
    """Move batches back into blocks, and crop. This is the reverse of `space_to_batch`."""
    for axis, step in enumerate(block, 1):
        sizes = [_divided(x, 0, step), *_sizes(x)[1:]]
        x = moveaxis(reshape(x, [step, *sizes]), 0, axis + 1)
        x = reshape(x, [*sizes[:axis], sizes[axis] * step, *sizes[axis + 1 :]])
    for axis, (before, after) in enumerate(crops, 1):
        x = narrow(x, axis, before, dim(x, axis) - before - after)
    return x


def layout_transform(x: Tensor, source: str, destination: str) -> Tensor:
    """Convert `x` from one layout to another, such as "NCHW", "NHWC" or "NCHW4c", where 4c is the inner part of C."""
    old = _parse_layout(source)
    new = _parse_layout(destination)
    whole = [letter for letter in new if letter.isupper()]
    if len(old) != x.rank or sorted(whole) != sorted(filter(str.isupper, old)):
        raise InvalidModel(f"A tensor of shape {show(x.shape)} can't go from the layout {source} to {destination}.")
    lengths = dict(zip(old, _sizes(x), strict=True))
    x = transpose(x, [list(old).index(part) for part in _inner_after_outer(whole, old)])
    if len(old) > len(whole):
        x = reshape(x, [lengths[letter] * old.get(letter.lower(), 1) for letter in whole])
    parts = _inner_after_outer(whole, new)
    if len(new) > len(whole):
        x = reshape(x, [new[p] if p.islower() else _divided(x, whole.index(p), new.get(p.lower(), 1)) for p in parts])
    return transpose(x, [parts.index(part) for part in new])


def _parse_layout(layout: str) -> dict[str, int]:
    """Return the letter of each axis, with its size if it is an inner part."""
    found = re.findall(r"[A-Z]|[1-9]\d*[a-z]", layout)
    axes = {part[-1]: int(part[:-1] or 1) for part in found}
    if "".join(found) != layout or len(axes) < len(found) or any(letter.upper() not in axes for letter in axes):
        raise InvalidModel(f"'{layout}' is not a layout like NCHW or NCHW4c.")
    return axes


def _inner_after_outer(whole: Sequence[str], layout: dict[str, int]) -> list[str]:
    return [part for letter in whole for part in (letter, letter.lower()) if part in layout]


def _require_block(block: int, mode: str) -> None:
    if block < 1:
        raise InvalidModel(f"The block size is {block}, but it must be positive.")
    if mode not in ("DCR", "CRD"):
        raise InvalidModel(f"The mode '{mode}' is neither DCR nor CRD.")


def _sizes(x: Tensor) -> list[Size]:
    return unpack(shape(x))


def _divided(x: Tensor, axis: int, parts: int) -> Size:
    length = dim(x, axis)
    if parts < 1 or (isinstance(length, int) and length % parts):
        raise InvalidModel(f"Axis {axis} of {show(x.shape)} can't be divided evenly by {parts}.")
    size = x.shape[axis]
    require("equal", size, size // parts * parts, f"The size of axis {axis} and that of {parts} equal parts")
    if parts == 1:
        return length
    if isinstance(length, int):
        return length // parts
    return helps(length // parts, lambda: f"Axis {axis} falls into {parts} equal parts, of this size.")
