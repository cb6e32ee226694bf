"""Offsets that move each class's boxes to a place of its own, so that one suppression keeps the classes apart.

The sum needs more digits than a low type has, but only for the high classes, which the samples may not hold.
"""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from workbench.precision.guards.attention_masks import peak
from workbench.precision.guards.flows import CASTS, Flows, makers_of, only_moves
from workbench.precision.guards.guard import EVERY_LOW, WHOLE_UP_TO, Guard
from workbench.support.notes import Note

_ARITHMETIC = ("Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum")
_COORDINATES = (2, 4)
"""An offset is added to both coordinates of a point, or to all four of a box."""


def offset_guards(flows: Flows, suppressing: Collection[ir.Node], from_data: Collection[ir.Value]) -> dict[str, Guard]:
    """Return guards for the nodes that make an offset, for those that the moved boxes pass, and for `suppressing`.

    Those are the suppressions, or the nodes that a rewrite has put in their place.
    """
    given = (x for node in suppressing for x in flows.operands(node))
    on_the_way = set(makers_of(flows.upstream(given, _shapes_boxes))).difference(suppressing)
    kept = list[ir.Node]()
    for node in flows.nodes:
        if node not in on_the_way or node.op_type not in ("Add", "Sub", "Sum"):
            continue
        offsets = [x for x in flows.operands(node) if _is_offset(flows, x, node.outputs[0], from_data)]
        if offsets:
            kept += makers_of(flows.upstream(offsets, _makes_offset))
            moved = flows.downstream(node.outputs, lambda each: only_moves(each) or each in on_the_way)
            kept += [node, *(reader for x in moved for reader in flows.readers(x))]
    offset = "An offset keeps the classes apart for the suppression. Rounding would spoil the boxes of high classes."
    areas = "A suppression works on the boxes' areas, which need FP32."
    return _guards(kept, "class-offset", offset) | _guards(suppressing, "suppression", areas)


def _guards(nodes: Collection[ir.Node], code: str, text: str) -> dict[str, Guard]:
    return {node.name or "": Guard(EVERY_LOW, Note.info(code, text, [node.name or ""])) for node in nodes}


def _shapes_boxes(node: ir.Node) -> bool:
    return only_moves(node) or node.op_type in _ARITHMETIC


def _makes_offset(node: ir.Node) -> bool:
    """Tell whether a node works on the offset alone. Before a Concat lie the boxes and scores as well."""
    return _shapes_boxes(node) and node.op_type != "Concat"


def _is_offset(flows: Flows, term: ir.Value, total: ir.Value, from_data: Collection[ir.Value]) -> bool:
    """Tell whether a term of a sum of boxes is large and constant, comes from class numbers, or moves whole boxes."""
    constant = flows.constant(term)
    if constant is not None and peak(constant) > WHOLE_UP_TO["fp16"]:
        return True
    factors = flows.upstream([term], lambda node: _makes_offset(node) and node.op_type not in ("Add", "Sub", "Sum"))
    integers = (node.inputs[0] for node in makers_of(factors) if node.op_type in CASTS)
    if any(flows.is_integer(x) and x in from_data for x in integers):
        return True
    copies = flows.upstream([term], lambda node: node.op_type in ("Expand", "Identity", "Tile", *CASTS))
    return any(_is_spread_over_coordinates(flows, x, total) for x in copies)


def _is_spread_over_coordinates(flows: Flows, term: ir.Value, total: ir.Value) -> bool:
    own = flows.type(term)
    whole = flows.type(total)
    if own is None or whole is None or all(size == 1 for size in own.shape):
        return False
    pairs = zip(reversed(own.shape), reversed(whole.shape[1:]), strict=False)
    return any(size == 1 and full in _COORDINATES for size, full in pairs)
