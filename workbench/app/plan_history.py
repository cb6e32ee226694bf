"""The precision plans that the app has held for one model, with the checker's word on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.compile.plan import Plan
from workbench.precision.lab import PrecisionLab
from workbench.precision.search.tuned import Tuning

_STEPS_KEPT_JUDGED = 2
"""A tuning holds weights of its own, so a version that lies further from the current one is judged again."""


@dataclass(frozen=True)
class PlanTerms:
    """The terms are what a plan is made and judged under. They belong to no setup, and so outlast a new range."""

    options: Mapping[str, Any]
    """The lab is made with these options."""
    budget: float
    precision: str = ""
    """The studies are of this precision: one name, or several with commas between."""
    gpu: str | Mapping[str, float] = ""
    spellings: tuple[tuple[object, str], ...] = ()
    """The python tab writes each of these values as the code beside it."""


@dataclass(frozen=True)
class JudgedPlan:
    """This is the checker's word on a plan, which holds for one setup."""

    lab: PrecisionLab
    tuning: Tuning
    is_by_device: bool = False


@dataclass(frozen=True)
class PlanVersion:
    """A version is one step of the history."""

    terms: PlanTerms
    plan: Plan
    origin: str = ""
    """This sentence says where the plan is from. A search needs none."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    precisions: Mapping[str, str] = field(default_factory=dict)
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The precisions that each node can take. A panel reads them here, as a running job holds the lab."""
    judged: JudgedPlan | None = None


@dataclass(frozen=True)
class PlanHistory:
    """A history never changes, so a job that fails or is cancelled leaves it as it was."""

    versions: tuple[PlanVersion, ...] = ()
    position: int = -1

    @property
    def current(self) -> PlanVersion | None:
        return self.at(0)

    def at(self, steps: int) -> PlanVersion | None:
        """Return the version that lies `steps` after the current one, if there is one."""
        position = self.position + steps
        return self.versions[position] if 0 <= position < len(self.versions) else None

    def added(self, version: PlanVersion) -> PlanHistory:
        """Return the history with a new current version, in the place of those that were undone."""
        return _lightened((*self.versions[: self.position + 1], version), self.position + 1)

    def moved(self, steps: int, version: PlanVersion) -> PlanHistory:
        """Return the history `steps` further on, where `version` takes the place of the one that was there."""
        position = self.position + steps
        return _lightened((*self.versions[:position], version, *self.versions[position + 1 :]), position)

    def unjudged(self) -> PlanHistory:
        """Return the history as it is for another setup."""
        return replace(self, versions=tuple(replace(version, judged=None) for version in self.versions))

    def lab_for(self, terms: PlanTerms) -> PrecisionLab | None:
        """Return a lab that has these terms' data calibrated already."""
        alike = (version.judged for version in self.versions if version.terms.options is terms.options)
        return next((judged.lab for judged in alike if judged), None)


def _lightened(versions: tuple[PlanVersion, ...], current: int) -> PlanHistory:
    kept = []
    for position, version in enumerate(versions):
        is_near = abs(position - current) <= _STEPS_KEPT_JUDGED
        # An undo must not reach for a device, nor put the emulation's word in the place of its.
        is_by_device = version.judged is not None and version.judged.is_by_device
        kept.append(version if is_near or is_by_device else replace(version, judged=None))
    return PlanHistory(tuple(kept), current)
