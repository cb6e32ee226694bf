"""Operators on integers that TensorRT takes, and whose engine gives other numbers."""

from __future__ import annotations

from workbench.importers.releases.misreadings import is_lowest_integer
from workbench.network.dtypes import INDICES
from workbench.rewrites.blocks.integers import power_of_integers
from workbench.rewrites.blocks.sizes import unsqueeze
from workbench.rewrites.blocks.unsigned import with_top_bit_flipped
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter


@rewrite("Add", "Sub")
def add_in_halves(op: Rewriter, a: Ref, b: Ref) -> Ref | None:
    """Adds or subtracts the lowest integer in two halves, whose sign is the opposite of each element's."""
    if op.node.op_type == "Add" and not b.is_constant:
        a, b = b, a
    if a.dtype != b.dtype or not b.is_constant or not is_lowest_integer(b.numpy()):
        return None
    y = with_top_bit_flipped(a)
    return unsqueeze(y, *range(b.rank - y.rank)) if b.rank > y.rank else y


@rewrite("Pow")
def whole_powers_as_integers(op: Rewriter, base: Ref, exponent: Ref) -> Ref | None:
    """Squares and multiplies integers wherever the exponent is a whole number, and elsewhere computes in float32."""
    return power_of_integers(base, exponent) if base.dtype in INDICES else None
