"""Operators that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from workbench import ops
from workbench.importers.parameters import integers, require_parsed_rank, require_parsed_type
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.dtypes import FLOAT16, FLOAT32, FLOATS, NUMBERS
from workbench.network.layers.reduction import MAX_TOP_K
from workbench.network.phrases import axes_text
from workbench.network.types import normal_axes, normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import current, limit, lowers_as
from workbench.ops.making import scalar
from workbench.ops.tensor import cast_for, helps, serves
from workbench.support.errors import Unsupported
from workbench.targets.features import STABLE_LOG_SUM_EXP
from workbench.targets.target import Target

Axes = Sequence[int] | None

NO_PEAK_SUBTRACTED = "The parser of classic TensorRT doesn't subtract the largest element"


def _register_reduction(op: str, reduction: Callable[..., Tensor], way: str) -> None:
    @importer(op)
    def reduce(
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
    ) -> Tensor:
        chosen = axes if axes_input is None else integers(axes_input, "the axes")
        normal_axes(chosen, x.rank)
        require_parsed_type(x, op, FLOATS if op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp") else NUMBERS)
        require_parsed_rank(x, op, 0 if noop_with_empty_axes else 1)
        if not chosen and noop_with_empty_axes:
            ops.note("No axes are given, and noop_with_empty_axes is set, so no axis is reduced.")
            return reduction(x, chosen, keepdims=keepdims)
        y = reduction(x, chosen or None, keepdims=keepdims)
        return serves(
            y,
            lambda: (
                f"{way} over {axes_text(normal_axes(chosen, x.rank) or range(x.rank))}, which turns "
                f"{show(x.shape)} into {show(y.shape)}."
            ),
        )


def _l1(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.reduce("sum", abs(x), axes, keepdims=keepdims)


def _sum_square(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.reduce("sum", x * x, axes, keepdims=keepdims)


def _l2(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.sqrt(_sum_square(x, axes, keepdims=keepdims))


def _log_sum(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.log(ops.reduce("sum", x, axes, keepdims=keepdims))


def _log_sum_exp(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    _require_no_overflow(x, axes)
    wide = cast_for(x, FLOAT32, "The sum is taken in float32.")
    largest = float(np.finfo(FLOAT32).max)
    peak = ops.clip(ops.reduce("max", wide, axes, keepdims=True), -largest, largest)
    helps(peak, "The maximum is kept finite, as inf - inf would be NaN.")
    shifted = helps(wide - peak, "The largest element is subtracted here and added back after, so nothing overflows.")
    result = _log_sum(ops.exp(shifted), axes, keepdims=True) + peak
    return (result if keepdims else ops.squeeze(result, range(x.rank) if axes is None else axes)).astype(x.dtype)


def exponentiates_as_it_is(target: Target) -> bool:
    """Return whether the target's parser leaves the largest element in, where it converts a ReduceLogSumExp."""
    return target.library != "rtx" and not (target.release and target.has(STABLE_LOG_SUM_EXP))


def _require_no_overflow(x: Tensor, axes: Axes) -> None:
    """Refuse a ReduceLogSumExp whose sum may overflow float16 in the parser's layers."""
    hint = "Subtract the largest element first, and sum in float32."
    if x.dtype == FLOAT16 and exponentiates_as_it_is(current().target):
        raise Unsupported(f"{NO_PEAK_SUBTRACTED}, so in float16 the exponential overflows above 11.", hint=hint)
    terms = dims.volume(x.shape if axes is None else [x.shape[axis] for axis in axes])
    limit = float(np.finfo(FLOAT16).max)
    if x.dtype == FLOAT16 and dims.bounds(terms, current().ranges)[1] > limit:
        raise Unsupported(
            f"NVIDIA's parser adds the {terms} terms in float16, which overflows where they pass {limit:,.0f}.",
            hint=hint,
        )


_REDUCTIONS: dict[str, tuple[Callable[..., Tensor], str]] = {
    "ReduceSum": (partial(ops.reduce, "sum"), "A Reduce layer sums"),
    "ReduceProd": (partial(ops.reduce, "prod"), "A Reduce layer multiplies"),
    "ReduceMean": (partial(ops.reduce, "mean"), "A Reduce layer averages"),
    "ReduceMax": (partial(ops.reduce, "max"), "A Reduce layer takes the maximum"),
    "ReduceMin": (partial(ops.reduce, "min"), "A Reduce layer takes the minimum"),
    "ReduceL1": (_l1, "The Reduce layer has no norms, so absolute values are summed"),
    "ReduceL2": (_l2, "The Reduce layer has no norms, so this is the root of a sum of squares"),
    "ReduceSumSquare": (_sum_square, "The Reduce layer can't square, so squares are taken first, and summed"),
    "ReduceLogSum": (_log_sum, "The Reduce layer has no logarithm, so a Unary layer follows the sum"),
    "ReduceLogSumExp": (_log_sum_exp, "TensorRT has no such layer, so this is the logarithm of exponentials summed"),
}
for _op, _reduction in _REDUCTIONS.items():
    _register_reduction(_op, *_reduction)


def _register_position(op: str, *, largest: bool) -> None:
    @importer(op)
    def position(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        axis = normal_axis(axis, x.rank)
        require_parsed_rank(x, op, 2)
        lowers_as(lambda: f"TensorRT has no {op}: it is the indices of a TopK with K = 1, here along axis {axis}.")
        if select_last_index:
            lowers_as("To find the last of equal elements, the axis is searched in reverse.")
        _, found = ops.top_k(ops.flip(x, axis) if select_last_index else x, 1, axis, largest=largest)
        found = ops.dim(x, axis) - 1 - found if select_last_index else found
        return found if keepdims else helps(ops.squeeze(found, axis), "TopK keeps the axis, but keepdims is 0.")


_register_position("ArgMax", largest=True)
_register_position("ArgMin", largest=False)


@importer("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, ops.constant(k), axis=axis)


@importer("TopK", since=10)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    del sorted  # TensorRT always sorts, which satisfies both settings.
    values, indices = ops.top_k(x, k, axis, largest=largest)
    limit(f"TensorRT selects at most {MAX_TOP_K} elements.")
    serves(
        values,
        lambda: (
            f"A TopK layer finds the {values.shape[axis]} {'largest' if largest else 'smallest'} of "
            f"{x.shape[axis]} elements, and always sorts them. K is {'a constant' if k.is_constant else 'computed'}."
        ),
    )
    return values, indices


@importer("CumSum", since=11)
def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    totals = partial(ops.cumsum, x, exclusive=exclusive, reverse=reverse)
    if axis.is_constant:
        y = totals(axis.item("the axis"))
        return serves(
            y,
            lambda: (
                f"The axis is the constant {axis.item()}, so one Cumulative layer sums along it in {show(x.shape)}."
            ),
        )
    lowers_as("The axis is known only at run time, so every axis is summed and one result is selected.")
    result = totals(0)
    chosen = helps(scalar(axis) % x.rank, "A negative axis counts from the end.")
    for other in range(1, x.rank):
        result = ops.where(ops.equal(chosen, other), totals(other), result)
    return result
