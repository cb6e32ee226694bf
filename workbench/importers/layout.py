"""Operators that read a shape or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from workbench import ops
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.dtypes import NUMBERS
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import current
from workbench.support.errors import InvalidModel, Unsupported


@importer("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.shape(x, range(x.rank)[start:end])


@importer("Size")
def size(x: Tensor) -> Tensor:
    return ops.size(x)


@importer("Reshape", since=5)
def reshape(x: Tensor, sizes: Tensor, *, allowzero: bool = False) -> Tensor:
    return ops.reshape(x, sizes, zero_copies=not allowzero)


@importer("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.rank:
        raise InvalidModel(f"The axis is {axis}, but it must lie between {-x.rank} and {x.rank}.")
    axes = range(x.rank)
    return ops.reshape(x, [ops.size(x, axes[:axis]), ops.size(x, axes[axis:])])


@importer("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@importer("Unsqueeze")
def unsqueeze_by_attribute(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return ops.expand_dims(x, axes)


@importer("Unsqueeze", since=13)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return ops.expand_dims(x, axes.numpy("the axes").ravel().tolist())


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
    return ops.squeeze(x, axes or None)


@importer("Squeeze", since=13)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return squeeze_by_attribute(x, axes=None if axes is None else axes.numpy("the axes").ravel().tolist())


@importer("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    # To NVIDIA's parser, even the Concat of a single initializer is a computed tensor.
    return Tensor(ops.concatenate(parts, axis).value)


@importer("Expand")
def expand(x: Tensor, sizes: Tensor) -> Tensor:
    result = ops.expand(x, sizes)
    if not result.is_constant and result.shape[result.rank - x.rank :] != x.shape:
        ops.note("TensorRT has no Expand: a Slice with a stride of 0 reads the same element again and again.")
    return result


@importer("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.rank != 1 or dims.differ(repeats.shape[0], x.rank):
        raise InvalidModel(f"Tile needs a count for each of {x.rank} axes, but has {repeats.value.type}.", at=repeats)
    if not x.rank:
        raise Unsupported(
            "The input is a scalar. NVIDIA's parser takes it, and its builder crashes.", hint="Drop the Tile."
        )
    ops.note("A Slice that wraps around at the end of each axis repeats the input.")
    return ops.tile(x, repeats)


@importer("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    require_parsed_type(x, "DepthToSpace", NUMBERS)
    ops.note("The channels are split into blocks, which a transpose moves beside the rows and the columns.")
    return ops.depth_to_space(x, blocksize, mode=mode)


@importer("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    require_parsed_type(x, "SpaceToDepth", NUMBERS)
    if mode == "CRD":
        raise Unsupported(
            "The mode is CRD, but NVIDIA's parser ignores it and orders the channels as DCR.",
            hint="Reorder the channels after a SpaceToDepth in the default mode.",
        )
    ops.note("The rows and the columns are split into blocks, which a transpose moves beside the channels.")
    return ops.space_to_depth(x, blocksize, mode=mode)
