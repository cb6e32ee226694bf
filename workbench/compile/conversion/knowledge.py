"""What a log says of a node's results that are known, wholly or as sizes, before the model runs."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.network import dims
from workbench.network.graph import Value
from workbench.network.phrases import elements_text, joined


def what_is_known(given: Sequence[Value], results: Sequence[Value], *, has_layers: bool) -> str:
    """Return why a converted node has no layer, or why one that only works on sizes has any."""
    if has_layers and any(y.weights is None for y in results):
        reads_only_sizes = all(x.type.contents is not None for x in given)
        return _why_not_folded(results) if reads_only_sizes else ""
    if any(y.weights is None for y in results):
        return "The result is the input as it is, so no layer is needed."
    if not given:
        return "It is a constant, which needs no layer: those that read it get its values."
    if all(x.weights is not None for x in given):
        return "Its inputs are all constants, so it is folded: the result is worked out now, and needs no layer."
    return "An input is computed, but the result is the same at every run, so it is folded into a constant."


def _why_not_folded(results: Sequence[Value]) -> str:
    if len(results) != 1 or not elements_text(results[0].type):
        return ""
    entries = results[0].type.entries()
    if not all(map(dims.is_from_sizes, entries)):
        return ""
    return f"This is arithmetic on sizes. It can't be folded, since it depends on {joined(dims.names_in(*entries))}."
