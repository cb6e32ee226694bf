"""A target that stands for several releases, so that one conversion serves all that treat a model alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.targets.releases import Feature
from workbench.targets.target import Answer, Target


@dataclass(frozen=True, eq=False)
class Cohort(Target):
    """Answers as its first member does, and drops each member that would answer otherwise.

    So what was worked out for a cohort holds for all the members that are left.
    """

    _members: list[Target] = field(default_factory=list)

    # An answer that was cached for an equal target would drop no member of this one.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def of_targets(cls, targets: Sequence[Target]) -> Cohort:
        first = targets[0]
        return cls(first.library, first.sm, first.release, first.name, first.dla, list(targets))

    @property
    def members(self) -> Sequence[Target]:
        return self._members

    def answer(self, question: Callable[[Target], Answer]) -> Answer:
        first, *others = self._members
        found = question(first)
        self._members[1:] = [each for each in others if question(each) == found]
        return found

    def has(self, feature: Feature) -> bool:
        return self.answer(lambda target: target.has(feature))
