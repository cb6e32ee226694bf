"""Constants such as -3.4e38, which only hide scores from a Softmax. FP16 would make them infinite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.compile.formats import FORMATS
from workbench.network.dtypes import Array
from workbench.precision.guards.flows import MOVES

CLAMPED_TO = 2.0**14
"""A mask of this size hides as well as infinity does, and leaves room to add scores and further masks."""
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
TAKE_MASKS = ("Attention", "Softmax", *_COMPARISONS)

_LARGEST = FORMATS["fp16"].largest
_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_SCALES = (1 / 32, 2)
"""On its way, a mask may be multiplied by a factor between these, as by one over the root of a head's size."""

Constant = Callable[[str | None], Array | None]


def peak(array: Array) -> float:
    """Return the greatest finite magnitude."""
    found = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return found if np.isfinite(found) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def clamped(array: Array) -> Array:
    is_large = np.isfinite(array) & (abs(array) > _LARGEST)
    return np.where(is_large, np.copysign(CLAMPED_TO, array), array).astype(array.dtype)


def carrying(sources: Iterable[ir.Node]) -> set[ir.Node]:
    """Return the nodes that the masks of `sources` pass through, up to those that take them."""
    found = set(sources)
    pending = list(found)
    while pending:
        node = pending.pop()
        if node.op_type in TAKE_MASKS:
            continue
        readers = {reader for y in node.outputs for reader in y.consumers() if reader.op_type not in ("Shape", "Size")}
        pending += readers - found
        found |= readers
    return found


def masked_tensors(sources: Iterable[ir.Node]) -> list[str]:
    """Return the names of the tensors that hold the masks of `sources`."""
    return [y.name or "" for node in carrying(sources) if node.op_type not in TAKE_MASKS for y in node.outputs]


def fill_of(node: ir.Node) -> Array | None:
    fill = node.attributes.get_tensor("value") if node.op_type == "ConstantOfShape" else None
    return None if fill is None else fill.numpy()


class Masks:
    """An analysis of which tensors do nothing but hide attention scores."""

    def __init__(self, nodes: Sequence[ir.Node], constant: Constant) -> None:
        self._constant = constant
        self._scores = set[ir.Value]()
        for node in nodes:
            if node.op_type in _PRODUCTS or (node.op_type != "Shape" and not self._scores.isdisjoint(node.inputs)):
                self._scores.update(y for y in node.outputs if y.dtype == ir.DataType.FLOAT)
        self._hiding: set[ir.Value] = set()
        for node in reversed(nodes):
            self._hiding.update(y for y in node.outputs if self._only_hides(y))

    def takes_a_mask(self, node: ir.Node, position: int | None) -> bool:
        """Return whether a large number at that input, or else in the node's fill, does nothing but hide scores."""
        if node.op_type == "Softmax" or (node.op_type, position) == ("Attention", 3):
            return True
        if node.op_type in _COMPARISONS:  # As with zero, which the clamped number passes too.
            limits = [self._constant(x.name) for n, x in enumerate(node.inputs) if x and n != position]
            return all(limit is not None and peak(limit) < CLAMPED_TO * _SCALES[0] for limit in limits)
        if not self._hiding.issuperset(node.outputs):
            return False
        if node.op_type not in ("Mul", "Div"):
            return node.op_type in MOVES or node.op_type in ("Add", "Cast", "ConstantOfShape", "Max", "Min", "Sub")
        other = node.inputs[1 - (position or 0)]
        if other is None or (node.op_type == "Div" and position):
            return False
        factors = self._constant(other.name)
        if factors is None:
            return node.op_type == "Mul" and other not in self._scores
        scale = peak(factors)
        if node.op_type == "Div" and scale:
            scale = 1 / scale
        return _SCALES[0] <= scale <= _SCALES[1]

    def _only_hides(self, value: ir.Value) -> bool:
        uses = [(node, position) for node, position in value.uses() if node.op_type not in ("Shape", "Size")]
        is_float = value.dtype == ir.DataType.FLOAT and not value.is_graph_output()
        return is_float and bool(uses) and all(self.takes_a_mask(*use) for use in uses)
