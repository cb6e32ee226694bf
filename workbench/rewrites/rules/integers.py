"""Operators on integers that TensorRT takes, and whose engine gives other numbers."""

from __future__ import annotations

from workbench.network.dtypes import INDICES
from workbench.rewrites.blocks.integers import power_of_integers
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter


@rewrite("Pow")
def whole_powers_as_integers(op: Rewriter, base: Ref, exponent: Ref) -> Ref | None:
    """Squares and multiplies integers wherever the exponent is a whole number, and elsewhere computes in float32."""
    return power_of_integers(base, exponent) if base.dtype in INDICES else None
