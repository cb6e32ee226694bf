"""Operators that read a shape or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from workbench import ops
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.dtypes import NUMBERS
from workbench.network.phrases import axes_text, elements_text
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import current, limit
from workbench.ops.tensor import serves
from workbench.support.errors import InvalidModel, Unsupported

_AXES_AT_BUILD = "The axes must be known when TensorRT builds, as they are here."


@importer("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    axes = range(x.rank)[start:end]
    y = ops.shape(x, axes)
    if y.is_constant and not x.is_constant:
        ops.note(lambda: f"The input's shape is {show(x.shape)}, and each size that is asked for is fixed.")
    return serves(y, lambda: f"A Shape layer reads {show(x.shape)} at run time, since {_dynamic_sizes(x, axes)}.")


def _dynamic_sizes(x: Tensor, axes: Sequence[int]) -> str:
    dynamic = [axis for axis in axes if not isinstance(x.shape[axis], int)]
    return f"{axes_text(dynamic)} {'has a dynamic size' if len(dynamic) == 1 else 'have dynamic sizes'}"


@importer("Size")
def size(x: Tensor) -> Tensor:
    return serves(
        ops.size(x),
        lambda: f"TensorRT has no Size, so the sizes are read and multiplied: {_dynamic_sizes(x, range(x.rank))}.",
    )


@importer("Reshape", since=5)
def reshape(x: Tensor, sizes: Tensor, *, allowzero: bool = False) -> Tensor:
    y = ops.reshape(x, sizes, zero_copies=not allowzero)
    if y is x:
        ops.note(lambda: f"The input has the shape {show(x.shape)} already.")
        return x
    limit("The sizes may be computed, but not their number: TensorRT needs every rank when it builds.")
    return serves(y, lambda: _how_reshaped(x, sizes, y, allowzero=allowzero))


def _how_reshaped(x: Tensor, sizes: Tensor, y: Tensor, *, allowzero: bool) -> str:
    source = "is a constant" if sizes.is_constant else "is computed at run time, so it is the layer's second input"
    text = f"A Shuffle layer reshapes {show(x.shape)} to {show(y.shape)}. The new shape {source}."
    entries = () if sizes.value.type.contents is None else sizes.value.type.entries()
    if -1 in entries:
        text += f" Its -1 comes to {y.shape[entries.index(-1)]}."
    if 0 in entries and not allowzero:
        text += " A 0 in it keeps the input's size."
    return text


@importer("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.rank:
        raise InvalidModel(f"The axis is {axis}, but it must lie between {-x.rank} and {x.rank}.")
    axes = range(x.rank)
    y = ops.reshape(x, [ops.size(x, axes[:axis]), ops.size(x, axes[axis:])])
    return serves(
        y,
        lambda: f"TensorRT has no Flatten, so a Shuffle layer reshapes {show(x.shape)} to the matrix {show(y.shape)}.",
    )


@importer("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    y = ops.transpose(x, perm)
    if y is x:
        ops.note("The axes stay in their order.")
    return serves(
        y, lambda: f"TensorRT transposes with a Shuffle layer, which here turns {show(x.shape)} into {show(y.shape)}."
    )


@importer("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    y = ops.expand_dims(x, axes)
    return serves(y, lambda: _how_unsqueezed(x, y))


def _how_unsqueezed(x: Tensor, y: Tensor) -> str:
    if (x.rank, y.rank) == (0, 1):
        return f"An Unsqueeze layer turns {x.phrase} into a list of one, which can be joined to others."
    return f"An Unsqueeze layer turns {show(x.shape)} into {show(y.shape)}. The elements stay in their order."


@importer("Unsqueeze", since=13)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    limit(_AXES_AT_BUILD)
    return unsqueeze_by_attribute(x, axes=axes.numpy("the axes").ravel().tolist())


@importer("Squeeze")
def squeeze_by_attribute(x: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    ranges = [dims.bounds(size, current().ranges) for size in x.shape if not isinstance(size, int)]
    if not axes and ranges and all(low > 1 for low, _ in ranges):
        ops.note("No axes are given. In the range no dynamic size is 1, so only the fixed axes of size 1 are dropped.")
    elif not axes and ranges:
        raise Unsupported(
            f"No axes are given and the shape {show(x.shape)} is dynamic, so the rank of the result would be known "
            "only at run time.",
            at=x,
            hint="Name the axes when exporting: x.squeeze(dim), not x.squeeze(). Or give a range that has no 1.",
        )
    y = ops.squeeze(x, axes or None)
    limit("Only an axis of size 1 can be dropped.")
    return serves(
        y, lambda: f"A Squeeze layer turns {show(x.shape)} into {show(y.shape)}. The elements stay in their order."
    )


@importer("Squeeze", since=13)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is not None:
        limit(_AXES_AT_BUILD)
    return squeeze_by_attribute(x, axes=None if axes is None else axes.numpy("the axes").ravel().tolist())


@importer("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    # To NVIDIA's parser, even the Concat of a single initializer is a computed tensor.
    y = Tensor(ops.concatenate(parts, axis).value)
    if len(parts) == 1:
        ops.note("There is only one part, and so nothing to join.")
    elif y.rank > 1:
        limit(lambda: f"The parts must have equal sizes on every axis but axis {axis % y.rank}.")
    return serves(y, lambda: _how_joined(parts, axis % y.rank, y))


def _how_joined(parts: Sequence[Tensor], axis: int, y: Tensor) -> str:
    if y.rank == 1 and elements_text(y.value.type):
        return f"A Concatenation layer joins {len(parts)} parts into {y.phrase}."
    stored = sum(part.is_constant for part in parts)
    text = f"A Concatenation layer joins {len(parts)} parts along axis {axis}, into the shape {show(y.shape)}."
    return f"{text} {stored} of them {'is a constant' if stored == 1 else 'are constants'}." if stored else text


@importer("Expand")
def expand(x: Tensor, sizes: Tensor) -> Tensor:
    y = ops.expand(x, sizes)
    if y is x:
        ops.note(lambda: f"The input's shape, {show(x.shape)}, is as large as the one that is asked for.")
        return y
    if y.shape[y.rank - x.rank :] == x.shape and all(size == 1 for size in y.shape[: y.rank - x.rank]):
        return serves(y, lambda: f"No size grows, so {show(x.shape)} only has to become {show(y.shape)}.")
    limit("Only an axis of size 1 can grow.")
    return serves(
        y,
        lambda: (
            f"TensorRT has no Expand, so a Slice grows {show(x.shape)} to {show(y.shape)}: with a step of 0, it "
            "reads the same element again and again."
        ),
    )


@importer("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.rank != 1 or dims.differ(repeats.shape[0], x.rank):
        raise InvalidModel(f"Tile needs a count for each of {x.rank} axes, but has {repeats.value.type}.", at=repeats)
    if not x.rank:
        raise Unsupported(
            "The input is a scalar. NVIDIA's parser takes it, and its builder crashes.", hint="Drop the Tile."
        )
    y = ops.tile(x, repeats)
    return serves(
        y,
        lambda: (
            f"TensorRT has no Tile, so a Slice that wraps round at the ends grows {show(x.shape)} to {show(y.shape)}."
        ),
    )


@importer("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    require_parsed_type(x, "DepthToSpace", NUMBERS)
    y = ops.depth_to_space(x, blocksize, mode=mode)
    return serves(
        y,
        lambda: (
            f"The channels are split into blocks of {blocksize}x{blocksize}, which a transpose moves beside the pixels."
        ),
    )


@importer("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    require_parsed_type(x, "SpaceToDepth", NUMBERS)
    if mode == "CRD":
        raise Unsupported(
            "The mode is CRD, but NVIDIA's parser ignores it and orders the channels as DCR.",
            hint="Reorder the channels after a SpaceToDepth in the default mode.",
        )
    y = ops.space_to_depth(x, blocksize, mode=mode)
    return serves(
        y,
        lambda: (
            f"The image is split into blocks of {blocksize}x{blocksize}, which a transpose moves beside the channels."
        ),
    )
