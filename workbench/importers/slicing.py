"""Operators that cut or pad along axes."""

from __future__ import annotations

from collections.abc import Sequence

from workbench import ops
from workbench.errors import InvalidModel
from workbench.importers.parameters import integers
from workbench.importers.registry import Node, importer
from workbench.network import dims
from workbench.network.types import normal_axes, normal_axis, show
from workbench.ops import Tensor
from workbench.ops.blocks import split_sizes
from workbench.ops.layout import Size, Sizes, vector
from workbench.ops.slicing import unpack
from workbench.ops.tensor import Operand


@importer("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return ops.strided_slice(x, starts, ends, axes=axes)


@importer("Slice", since=10)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    if not all(bound.is_constant for bound in (starts, ends)):
        ops.note("The Slice layer takes a start and a size, so the bounds are wrapped and clamped by other layers.")
    chosen = None if axes is None else axes.numpy("the axes").reshape(-1).tolist()
    return ops.strided_slice(x, starts, ends, steps, chosen)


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
    axis, count = normal_axis(axis, x.rank), node.output_count
    sizes = unpack(split if split_input is None else split_input)
    if num_outputs is not None and (sizes or num_outputs != count):
        raise InvalidModel(f"num_outputs is {num_outputs}, so the node must have that many outputs, and no sizes.")
    ops.note("TensorRT has no Split, so each output is a Slice of its own.")
    if not sizes and num_outputs is None:
        return ops.split(x, count, axis)
    if not sizes:
        length = ops.dim(x, axis)
        part = (length + (count - 1)) // count
        return split_sizes(x, [*[part] * (count - 1), length - part * (count - 1)], axis)
    known = vector(sizes if split_input is None else split_input).value.type.entries()
    if len(sizes) != count or dims.differ(sum(known), x.shape[axis]):
        raise InvalidModel(f"The sizes {show(known)} must be {count}, one for each output, and sum to {x.shape[axis]}.")
    return split_sizes(x, sizes, axis)


@importer("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _pad(x, pads, range(x.rank), mode, value)


@importer("Pad", since=11)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    chosen = range(x.rank) if axes is None else normal_axes(integers(axes, "the axes"), x.rank)
    return _pad(x, pads, chosen, mode, 0 if value is None or value.shape == (0,) else value)


def _pad(x: Tensor, pads: Sizes, axes: Sequence[int], mode: str, value: Operand) -> Tensor:
    amounts = unpack(pads)
    if len(amounts) != 2 * len(axes):
        raise InvalidModel(f"Padding {len(axes)} axes takes {2 * len(axes)} amounts, but there are {len(amounts)}.")
    before, after = (_on_every_axis(x, axes, side) for side in (amounts[: len(axes)], amounts[len(axes) :]))
    if mode != "constant":
        x, before, after = _cropped_first(x, before, after)
    ops.note("Padding is a Slice that starts before the tensor and ends after it; its mode says what is read there.")
    return ops.pad(x, before, after, mode=mode, value=value)


def _on_every_axis(x: Tensor, axes: Sequence[int], amounts: Sequence[Size]) -> list[Size]:
    given = dict(zip(axes, amounts, strict=True))
    return [given.get(axis, 0) for axis in range(x.rank)]


def _cropped_first(x: Tensor, before: list[Size], after: list[Size]) -> tuple[Tensor, list[Size], list[Size]]:
    """Negative amounts remove elements before the rest are mirrored, repeated or wrapped."""
    crops = [[min(n, 0) if isinstance(n, int) else 0 for n in side] for side in (before, after)]
    before, after = ([max(n, 0) if isinstance(n, int) else n for n in side] for side in (before, after))
    return ops.pad(x, crops[0], crops[1]), before, after
