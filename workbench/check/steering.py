"""A reference that goes on from our values at the nodes after which no two runtimes would agree."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import onnx_ir as ir

from workbench.check import tolerances
from workbench.data.metrics.arrays import is_numeric
from workbench.data.metrics.difference import difference
from workbench.model.reference import Reference
from workbench.model.structure import QUANTIZERS


class SteeredReference(Reference):
    """A reference that can be made to go on from other values."""

    def restart(self, inputs: Mapping[str, Any]) -> None:
        super().restart(inputs)
        self._ours: dict[ir.Value, Any] = {}
        """Our values of what an anchor reads."""

    def inputs_of(self, node: ir.Node) -> dict[str, Any]:
        return {value.name or "": self._value(value) for value in self._reads[node] if value in self._values}

    def go_on_from(self, node: ir.Node, arrays: Mapping[str, Any]) -> None:
        """Put `arrays` in the place of those inputs and outputs of `node` that are still held."""
        for value in (*self._reads[node], *node.outputs):
            if value in self._values and value.name in arrays:
                self._values[value] = like(arrays[value.name or ""], self._values[value])

    def run_on(self, node: ir.Node, operands: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
        """Run any one node, on these operands."""
        self._values = {value: operands[value.name or ""] for value in self._reads[node] if value.name in operands}
        return self.run(node, ours)

    @property
    def unknown_nodes(self) -> list[str]:
        """The nodes that no runtime could run, so that our values served."""
        return list(self._departures.get("no-reference", ()))

    def forget_unchecked(self) -> None:
        self._unchecked.clear()

    def follow(self, node: ir.Node, ours: Mapping[str, Any], anchors: Collection[str]) -> dict[str, Any]:
        """Run the next node. At one of the `anchors`, go on from our values, unless its operands differ already."""
        is_steered = node.name in anchors and self._takes_our_operands(node)
        wanted = self.run(node, ours)
        for value in node.outputs:
            if value.name in ours and any(reader.name in anchors for reader in value.consumers()):
                self._ours[value] = ours[value.name or ""]
        if not is_steered or node.op_type in QUANTIZERS:  # The same operands must give the same codes.
            return wanted
        self.go_on_from(node, ours)
        return wanted | {name: like(ours[name], wanted[name]) for name in wanted if name in ours}

    def _takes_our_operands(self, node: ir.Node) -> bool:
        self._ours = {value: array for value, array in self._ours.items() if value in self._values}
        own = {value.name or "": self._ours[value] for value in self._reads[node] if value in self._ours}
        if not error_of(own, self.inputs_of(node)) <= tolerances.REWRITTEN:
            return False
        self.go_on_from(node, own)
        return True


def error_of(ours: Mapping[str, Any], wanted: Mapping[str, Any]) -> float:
    found = difference(ours, wanted)
    return 0.0 if found is None else found.relative_l2


def like(array: Any, other: Any) -> Any:
    """Return `array` in the type of `other`, since a rewrite may have changed a tensor's type."""
    return array.astype(other.dtype) if is_numeric(array) and is_numeric(other) else array
