"""Operators that pick or place elements."""

from __future__ import annotations

from workbench import ops
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import Node, importer
from workbench.importers.stock_plugins import scatter_reduced
from workbench.network.dtypes import INDICES, INT64, NUMBERS
from workbench.network.layers.indexing import OneHot, Scatter, ScatterMode
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import limit
from workbench.ops.making import diagonals, scalar
from workbench.ops.tensor import add, cast_for, serves
from workbench.support.errors import InvalidModel, Unsupported


@importer("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    _require_on_axis(indices, x, axis)
    return serves(ops.take(x, indices, axis), lambda: _what_is_gathered(x, indices, axis % x.rank))


def _what_is_gathered(x: Tensor, indices: Tensor, axis: int) -> str:
    if x.is_constant and x.rank == 2 and axis == 0:
        rows, width = x.shape
        return f"A Gather layer looks up a row of {width} for each index, in a stored table of {rows} rows."
    if indices.is_constant and indices.rank == 0:
        if x.rank == 1:
            return f"A Gather layer picks entry {indices.item()} of {x.phrase}, as a scalar."
        return f"A Gather layer picks slice {indices.item()} of {show(x.shape)} on axis {axis}, and drops that axis."
    return f"A Gather layer picks slices of {x.phrase} along axis {axis}. The indices are {indices.phrase}."


@importer("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    _require_on_axis(indices, x, axis)
    return serves(
        ops.gather(x, indices, axis),
        lambda: (
            f"A Gather layer in its ELEMENT mode picks one element along axis {axis % x.rank} for each index, "
            f"so the result has the indices' shape, {show(indices.shape)}."
        ),
    )


@importer("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return serves(
        ops.gather_nd(x, indices, batch_dims),
        lambda: f"A Gather layer in its ND mode reads each row of the indices as a place in {x.phrase}.",
    )


@importer("Scatter", since=9)
@importer("ScatterElements", since=11)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none", node: Node
) -> Tensor:
    _require_on_axis(indices, x, axis)
    if reduction != "none":
        return _scatter_reduced(x, indices, updates, axis, reduction, node)
    return serves(
        ops.scatter(x, indices, updates, axis),
        lambda: (
            f"There is no reduction, so a Scatter layer overwrites elements of {x.phrase} along axis {axis % x.rank}."
        ),
    )


@importer("ScatterND", since=11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", node: Node) -> Tensor:
    if reduction != "none":
        return _scatter_reduced(x, indices, updates, None, reduction, node)
    return serves(
        ops.scatter_nd(x, indices, updates),
        lambda: (
            f"There is no reduction, so a Scatter layer in its ND mode overwrites parts of {x.phrase}. "
            f"The updates are {updates.phrase}."
        ),
    )


@importer("OneHot", since=9)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, node: Node) -> Tensor:
    require_parsed_type(indices, "OneHot", NUMBERS)
    if depth.dtype not in INDICES:
        depth.numpy("a depth that is not an integer")
    if indices.dtype not in INDICES:
        indices = cast_for(indices, INT64, f"The indices are {indices.dtype.name}, but TensorRT needs integers.")
    source = node.source.inputs[1]
    # TensorRT-RTX takes an input as the depth, while the profile holds that to one value.
    if not depth.is_constant and node.target.library == "rtx" and source is not None and source.is_graph_input():
        y = ops.one_hot(indices, depth, on=ops.take(values, 1), off=ops.take(values, 0), axis=axis)
        return serves(y, "The OneHot layer needs its depth when it builds, so the indices are compared with a Range.")
    if not depth.is_constant:
        raise Unsupported(
            "The depth is known only at run time, but TensorRT's OneHot layer needs it when it builds.",
            at=depth,
            hint="Compare the indices with a Range.",
            fix="one-hot-by-comparison",
        )
    limit("The layer needs its depth when it builds.")
    y = add(OneHot(normal_axis(axis, indices.rank + 1)), indices, values, scalar(depth, INT64))
    return serves(y, lambda: f"The depth is the constant {depth.item():g}, so TensorRT's own OneHot layer serves.")


@importer("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: bool = True, node: Node) -> Tensor:
    if "upper" not in node.source.attributes:
        raise Unsupported(
            "The attribute upper is left at its default of 1, but NVIDIA's parser then keeps the lower triangle.",
            hint="Set upper.",
        )
    offsets = diagonals(x)
    edge = scalar(0 if k is None else k)
    return serves(
        ops.where(offsets < edge if upper else offsets > edge, 0, x),
        lambda: (
            f"TensorRT has no Trilu, so a Select zeroes what lies {'below' if upper else 'above'} a diagonal. "
            f"Its number is {edge.phrase}."
        ),
    )


@importer("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidModel(f"batch_axis and time_axis must be 0 and 1, but they are {batch_axis} and {time_axis}.")
    return serves(
        ops.reverse_sequence(x, lengths, sequence_axis=time_axis, batch_axis=batch_axis),
        lambda: (
            f"TensorRT has a ReverseSequence layer. Here time is axis {time_axis}, and the batch axis {batch_axis}."
        ),
    )


def _require_on_axis(indices: Tensor, x: Tensor, axis: int) -> None:
    """Refuse constant indices outside the axis. An engine would read zeros or stray memory there, and say nothing."""
    length = x.shape[normal_axis(axis, x.rank)]
    if indices.is_constant and isinstance(length, int):
        values = indices.numpy()
        outside = values[(values < -length) | (values >= length)]
        if outside.size:
            raise InvalidModel(f"The index {outside[0]} lies outside axis {axis}, of size {length}.", at=indices)
        limit(lambda: f"An index outside {-length} to {length - 1} would make the node invalid.")
    elif not indices.is_constant:
        limit(lambda: f"Each index must lie on the axis, of size {length}. An engine reports no error if one does not.")


def _scatter_reduced(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int | None, reduction: str, node: Node
) -> Tensor:
    layer = Scatter(ScatterMode.ND) if axis is None else Scatter(ScatterMode.ELEMENT, normal_axis(axis, x.rank))
    layer.infer(x.value.type, indices.value.type, updates.value.type)  # The shapes follow the plain layer's rules.
    if reduction == "mean":
        raise Unsupported(
            "The reduction is 'mean', which neither TensorRT's Scatter layer nor its plugin has.",
            hint="Scatter the sums and the counts, and divide.",
        )
    return scatter_reduced(x, indices, updates, axis, reduction, node)
