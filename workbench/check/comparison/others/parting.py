"""The node at which a model parts from another, where the two may spell the same step in several nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.check.comparison.others.other import Other
from workbench.check.comparison.others.pairing import Pair
from workbench.check.comparison.others.sides import Maker, Side, weights_of
from workbench.data.metrics.arrays import is_numeric
from workbench.support.notes import Note
from workbench.support.wording import listed


@dataclass(frozen=True)
class Parting:
    node: str
    """The node to blame: the first whose weight the reference lacks, or else that which shows the difference."""
    notes: Sequence[Note]


def parting_at(name: str, ours: Side, other: Other, pairs: Mapping[str, Pair], tolerance: float) -> Parting:
    """Explain the first tensor that differs from its counterpart."""
    pair = pairs[name]
    seen = ours.makers[name]
    text = f"The counterpart of {seen} in the reference is {other.side.makers[pair.theirs]}."
    if pair.distance < tolerance / 2 and name in ours.sketches and not pair.is_reordered:
        text += " The two models are nearer than that here, so the precision or the device adds to the difference."
        return Parting(seen.name, [Note.info("counterpart", text, [seen.name])])
    span = ours.span(name, pairs)
    its_span = other.side.span(pair.theirs, {each.theirs for each in pairs.values()})
    nodes = _nodes(ours, span)
    its_nodes = _nodes(other.side, its_span)
    if len(nodes) > 1:
        text += f" It has no tensor for {listed(nodes[:-1], most=4)}, so the cause may lie there too."
    if len(its_nodes) > 1:
        text += f" The model has none for its {listed(its_nodes[:-1], most=4)}."
    notes = [Note.info("counterpart", text, nodes)]
    lacked = _lacked_weight(ours, span, other.weights(its_span))
    if lacked is None:
        return Parting(seen.name, notes)
    blamed, weight = lacked
    text = f"The reference doesn't have the values of '{weight}' there, which {blamed} reads."
    if blamed is not seen:
        text += f" So the row of '{blamed.name}' has the figures of '{seen.name}'."
    return Parting(blamed.name, [*notes, Note.info("weight-differs", text, [blamed.name])])


def _nodes(side: Side, span: Sequence[str]) -> list[str]:
    makers = (side.makers[name] for name in span)
    return list(dict.fromkeys(x.name for x in makers if x.source == "data" and x.node is not None))


def _lacked_weight(ours: Side, span: Sequence[str], theirs: Sequence[np.ndarray] | None) -> tuple[Maker, str] | None:
    """Return the first weight with a value that the reference lacks, be its own transposed or packed together."""
    if theirs is None:
        return None
    floats = [x.astype(np.float32).ravel() for x in theirs if _is_float(x)]
    known = np.sort(np.concatenate([*floats, np.array([np.inf], np.float32)]))
    for name in (name for name in span if ours.makers[name].source != "constants"):
        for weight, array in weights_of(ours, name).items():
            # A fused node has a single number, such as an epsilon, as an attribute or in its definition.
            if _is_float(array) and array.size > 1:
                values = np.unique(array[np.isfinite(array)].astype(np.float32))
                is_learnt = values.size > 2 or values.size == array.size  # A first state or a mask may be computed.
                if is_learnt and (known[np.searchsorted(known, values)] != values).any():
                    return ours.makers[name], weight
    return None


def _is_float(array: np.ndarray) -> bool:
    return is_numeric(array) and array.dtype.kind not in "biu"
