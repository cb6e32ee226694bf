"""One model against every release."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.check.verdict.blockers import UNFIXED, Blocker
from workbench.check.verdict.verdict import quick_blockers
from workbench.compile.compiler import compile_program
from workbench.compile.draft import Draft
from workbench.compile.setup import Setup
from workbench.support import progress
from workbench.support.errors import Cancelled, WorkbenchError, WorkerKilled
from workbench.targets.cohort import Cohort
from workbench.targets.platforms import platforms_with
from workbench.targets.releases import RELEASES, Release
from workbench.targets.target import Target

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("target", "blockers", "repairable", "oldest", "causes", "platforms", "checked")


@dataclass(frozen=True)
class _Finding:
    """What one release makes of a model."""

    blockers: Sequence[Blocker]
    repairable: bool


def compatibility(setup: Setup) -> pd.DataFrame:
    """Return a row for each release, oldest first, and one for TensorRT-RTX. The releases are for the setup's GPU."""
    import pandas as pd

    found = _findings(setup)
    plain = next((release for release in RELEASES if not found[release].blockers), None)
    repaired = next((release for release in RELEASES if found[release].repairable), None)
    rows = []
    for release in RELEASES:
        oldest = {repaired: "repaired", plain: "as it is"}.get(release, "")
        platforms = ", ".join(platforms_with(release))
        rows.append(_row(Target.of(release), found[release], oldest, platforms, "read from sources, not built"))
    rtx = _finding(setup, Target())
    return pd.DataFrame([*rows, _row(Target(), rtx, "", "", "converted, not built")], columns=list(COLUMNS))


def _findings(setup: Setup) -> dict[Release | None, _Finding]:
    """Convert the model once for each group of releases that treat it alike."""
    found: dict[Release | None, _Finding] = {}
    targets = [replace(Target.of(release), sm=setup.loaded.target.sm) for release in RELEASES]
    while left := [target for target in targets if target.release not in found]:
        progress.report(f"Judging for {left[0].title}", len(found), len(targets))
        cohort = Cohort.of_targets(left)
        finding = _finding(setup, cohort)
        found |= {member.release: finding for member in cohort.members}
    return found


def _finding(setup: Setup, target: Target) -> _Finding:
    conversion = replace(setup.loaded, target=target).convert(setup.choices, setup.when)
    blockers = quick_blockers(conversion)
    repairable = not any(blocker.status in UNFIXED for blocker in blockers)
    if repairable and blockers:
        try:
            compile_program(Draft(conversion, replace(setup.options, target=target)))
        except (Cancelled, WorkerKilled):
            raise
        except WorkbenchError:
            repairable = False
    return _Finding(blockers, repairable)


def _row(target: Target, finding: _Finding, oldest: str, platforms: str, checked: str) -> tuple[object, ...]:
    causes = dict.fromkeys(f"{each.op} (no fix)" if each.status in UNFIXED else each.op for each in finding.blockers)
    return str(target), len(finding.blockers), finding.repairable, oldest, ", ".join(causes), platforms, checked
