"""What a layer needs of sizes that are known only at run time. Type rules state these as they work."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from workbench.network import dims

Relation = Literal["equal", "at most", "broadcast", "stretch"]
"""In a broadcast either size may be 1, and in a stretch only the first."""
_OR_ELSE = {"broadcast": ", or one of them 1", "stretch": ", or the first 1"}


@dataclass(frozen=True)
class Condition:
    relation: Relation
    a: dims.Dim
    b: dims.Dim
    what: str = field(compare=False)
    """A phrase that names both sizes, as the subject of a sentence."""
    guards: tuple[dims.Dim, ...] = ()
    """Where one of these is 0 the layer doesn't run, as in a branch that is not taken, and so the condition holds."""

    @cached_property
    def symbols(self) -> set[str]:
        return dims.symbols_in(self.a, self.b, *self.guards)

    def holds(self, sizes: Mapping[str, Any]) -> Any:
        """Return whether the condition holds, or None if it needs a size that is not given.

        Arrays of sizes give an array.
        """
        a = dims.evaluate(self.a, sizes)
        b = dims.evaluate(self.b, sizes)
        guards = [dims.evaluate(guard, sizes) for guard in self.guards]
        if any(value is None for value in (a, b, *guards)):
            return None
        held = self._relates(a, b)
        for guard in guards:
            held = held | (guard == 0)
        return held

    def is_certain_within(self, ranges: Mapping[str, tuple[int, int]]) -> bool:
        """Return whether the bounds alone show that the condition holds for all sizes in `ranges`."""
        a = dims.bounds(self.a, ranges)
        b = dims.bounds(self.b, ranges)
        if self.relation == "at most":
            return a[1] <= b[0]
        return self.relation == "broadcast" and (1, 1) in (a, b)

    def is_ruled_out(self, sizes: Mapping[str, int]) -> bool:
        """Return whether the layer is known not to run at these sizes."""
        return any(dims.evaluate(guard, sizes) == 0 for guard in self.guards)

    def _relates(self, a: Any, b: Any) -> Any:
        if self.relation == "at most":
            return a <= b
        if self.relation == "equal":
            return a == b
        if self.relation == "stretch":
            return (a == b) | (a == 1)
        return (a == b) | (a == 1) | (b == 1)

    def is_equality_at(self, sizes: Mapping[str, int]) -> bool:
        return self.relation != "at most" and dims.evaluate(self.a - self.b, sizes) == 0

    def failure(self, sizes: Mapping[str, int]) -> str:
        a = dims.evaluate(self.a, sizes)
        b = dims.evaluate(self.b, sizes)
        if self.relation == "at most":
            return f"{self.what} are {a} and {b}, but the first can't be above the second."
        return f"{self.what} are {a} and {b}, but must be equal{_OR_ELSE.get(self.relation, '')}."

    @property
    def demand(self) -> str:
        """The condition as a sentence."""
        if self.relation == "at most":
            return f"{self.what} are {self.a} and {self.b}. At run time the first can't be above the second."
        or_else = _OR_ELSE.get(self.relation, "")
        return f"{self.what} are {self.a} and {self.b}. At run time they must be equal{or_else}."


recorded_conditions: ContextVar[list[Condition] | None] = ContextVar("conditions", default=None)
"""The list to which `require` adds."""


def require(relation: Relation, a: dims.Dim, b: dims.Dim, what: str, *, only_if: dims.Dim = 1) -> None:
    """Record a condition on sizes, unless it is certain. Fixed sizes are left for the type rule to check.

    It counts only where `only_if` is not 0.
    """
    recorded = recorded_conditions.get()
    if recorded is None or only_if == 0 or a == b or (isinstance(a, int) and isinstance(b, int)):
        return
    if relation == "at most":
        is_certain = dims.at_most(a, b)
    elif relation == "broadcast":
        is_certain = 1 in (a, b)
    else:
        is_certain = relation == "stretch" and a == 1
    if not is_certain:
        recorded.append(Condition(relation, a, b, what, () if isinstance(only_if, int) else (only_if,)))
