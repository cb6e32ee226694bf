"""Operators that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import ml_dtypes

from workbench import ops
from workbench.importers.parameters import integer, integers
from workbench.importers.registry import importer
from workbench.network.dtypes import BOOL, FLOAT32, is_float
from workbench.network.layers.reduction import MAX_TOP_K
from workbench.ops import Tensor

Axes = Sequence[int] | None


def _register_reduction(op: str, reduction: Callable[..., Tensor]) -> None:
    @importer(op)
    def reduce(
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
    ) -> Tensor:
        chosen = axes if axes_input is None or axes_input.shape == (0,) else integers(axes_input, "the axes")
        return reduction(x, chosen if chosen or noop_with_empty_axes else None, keepdims=keepdims)


def _extreme(operation: str, x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    if x.dtype == BOOL:
        ops.note("The Reduce layer takes no bool, so this goes through int32.")
        operation = "any" if operation == "max" else "all"
    return ops.reduce(operation, x, axes, keepdims=keepdims)


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(FLOAT32)


def _l1(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.reduce("sum", abs(x), axes, keepdims=keepdims)


def _sum_square(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.reduce("sum", x * x, axes, keepdims=keepdims)


def _l2(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.sqrt(_real(_sum_square(x, axes, keepdims=keepdims))).astype(x.dtype)


def _log_sum(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    return ops.log(_real(ops.reduce("sum", x, axes, keepdims=keepdims))).astype(x.dtype)


def _log_sum_exp(x: Tensor, axes: Axes, *, keepdims: bool) -> Tensor:
    ops.note("The largest element is subtracted before the exponential and added back after, so nothing overflows.")
    real = _real(x)
    largest = float(ml_dtypes.finfo(real.dtype).max)
    peak = ops.clip(ops.reduce("max", real, axes, keepdims=True), -largest, largest)  # inf - inf would be NaN.
    result = _log_sum(ops.exp(real - peak), axes, keepdims=True) + peak
    return (result if keepdims else ops.squeeze(result, range(x.rank) if axes is None else axes)).astype(x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": partial(ops.reduce, "sum"),
    "ReduceProd": partial(ops.reduce, "prod"),
    "ReduceMean": partial(ops.reduce, "mean"),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMin": partial(_extreme, "min"),
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceSumSquare": _sum_square,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}
for _op, _reduction in _REDUCTIONS.items():
    _register_reduction(_op, _reduction)


def _register_position(op: str, *, largest: bool) -> None:
    @importer(op)
    def position(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        ops.note(f"TensorRT has no {op}: it is the indices of a TopK with K = 1.")
        if select_last_index:
            ops.note("To find the last of equal elements, the axis is searched in reverse.")
        _, found = ops.top_k(ops.flip(x, axis) if select_last_index else x, 1, axis, largest=largest)
        found = ops.dim(x, axis) - 1 - found if select_last_index else found
        return found if keepdims else ops.squeeze(found, axis)


_register_position("ArgMax", largest=True)
_register_position("ArgMin", largest=False)


@importer("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return ops.top_k(x, k, axis)


@importer("TopK", since=10)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    del sorted  # TensorRT always sorts, which satisfies both settings.
    if not k.is_constant:
        ops.note(f"K is computed at run time, and must then be at most {MAX_TOP_K}.")
    return ops.top_k(x, k, axis, largest=largest)


@importer("CumSum", since=11)
def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return ops.cumsum(x, integer(axis, "the axis"), exclusive=exclusive, reverse=reverse)
