"""The user's model as it is, or with a precision plan in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from workbench.conversion.conversion import Conversion
from workbench.fusion.schedule import EnginePlan, with_nodes


@dataclass(frozen=True, eq=False)
class Variant:
    original: ir.Model
    conversion: Conversion
    label: str = ""
    origins: Mapping[str, str] | None = None
    """The user's node for each of the conversion's, where they differ. The plan's casts and Q/DQ have none."""
    notes: tuple[str, ...] = ()
    tolerance: float | None = None
    """The error that is usual for its precision."""

    def origin_of(self, node: str) -> str | None:
        return node if self.origins is None else self.origins.get(node)

    def in_original_terms(self, plan: EnginePlan) -> EnginePlan:
        return with_nodes(plan, lambda step: filter(None, map(self.origin_of, step.nodes)), operators_of(self.original))

    def labelled(self, what: str) -> str:
        return f"{what} ({self.label})" if self.label else what


def operators_of(model: ir.Model) -> dict[str, str]:
    return {node.name or "": node.op_type for node in model.graph}
