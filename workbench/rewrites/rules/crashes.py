"""Nodes that NVIDIA's parser takes, and that then crash its builder."""

from __future__ import annotations

from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter


@rewrite("Tile")
def drop_tile_of_scalar(op: Rewriter, x: Ref, repeats: Ref) -> Ref | None:
    """A scalar has no axis to repeat along, so it is passed on as it is."""
    return op.Identity(x) if x.rank == 0 and repeats.shape == (0,) else None
