"""The checks that a node must pass, before its importer runs, where the target lacks a feature or has a fault."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from workbench.importers.registry import Node
from workbench.ops import Tensor
from workbench.targets.features import OPERATORS
from workbench.targets.limits import release_refusal
from workbench.targets.releases import Feature
from workbench.targets.target import Target

ANY_OP = "*"


@dataclass(frozen=True)
class Reading:
    """A node as a parser gets it. It is valid ONNX, if ONNX knows the operator."""

    node: Node
    inputs: Sequence[Tensor | None]
    attributes: Mapping[str, Any]

    @property
    def op(self) -> str:
        return self.node.source.op_type

    @property
    def x(self) -> Tensor:
        assert self.inputs[0] is not None
        return self.inputs[0]

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None


Check = Callable[[Reading], str | None]
"""A check gives what the release does with the node, as the rest of a sentence that begins with its name, or None."""


@dataclass(frozen=True)
class Gap:
    ops: tuple[str, ...]
    feature: Feature
    check: Check
    fix: str = ""
    """The rule that is meant for it, if that rule would not know its own nodes otherwise."""

    def concerns(self, target: Target) -> bool:
        is_fault = self.feature.until is not None
        return target.has(self.feature) == is_fault


GAPS: list[Gap] = []


def gap(feature: Feature, *ops: str, fix: str = "") -> Callable[[Check], Check]:
    """Register a check for the releases that lack `feature`, or that have it if it is a fault of theirs."""

    def register(check: Check) -> Check:
        GAPS.append(Gap(ops, feature, check, fix))
        return check

    return register


def require_release_reads(reading: Reading) -> None:
    target = reading.node.target
    if (arrival := OPERATORS.get(reading.op)) and not target.has(arrival):
        raise release_refusal(target, arrival, f"has no {reading.op}.")
    for each in _gaps_of(target, reading.op):
        if (found := each.check(reading)) and each.concerns(target):
            raise release_refusal(target, each.feature, found, each.fix)


@lru_cache(maxsize=4096)  # Each cohort is a new key.
def _gaps_of(target: Target, op: str) -> list[Gap]:
    gaps = [each for each in GAPS if op in each.ops or ANY_OP in each.ops]
    return [each for each in gaps if any(map(each.concerns, target.members))]
