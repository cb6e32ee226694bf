"""Operators that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from workbench import ops
from workbench.importers.parameters import integers
from workbench.importers.registry import importer
from workbench.ops import Tensor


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
        chosen = axes if axes_input is None else integers(axes_input, "the axes")
        return reduction(x, chosen if chosen or noop_with_empty_axes else None, keepdims=keepdims)


for _name in ("Sum", "Prod", "Max", "Min", "Mean"):
    _register_reduction(f"Reduce{_name}", partial(ops.reduce, _name.lower()))
