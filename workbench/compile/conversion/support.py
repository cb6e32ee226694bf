"""The support table: what happened to each node when its importer ran."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.compile.conversion.bodies import NO_STEP
from workbench.compile.conversion.step import Step

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ("node", "op", "status", "reason", "fix", "nvidia")


def support_rows(steps: Sequence[Step], verdicts: Sequence[str]) -> list[dict[str, str]]:
    return [
        dict(zip(COLUMNS, (step.node, step.op, step.status, *_reason_and_fix(step), verdict), strict=True))
        for step, verdict in zip(steps, verdicts, strict=True)
    ]


def support_table(rows: Sequence[dict[str, str]]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows, columns=list(rows[0] if rows else COLUMNS))


def _reason_and_fix(step: Step) -> tuple[str, str]:
    if step.remarks and step.remarks[0].code == NO_STEP:
        return str(step.remarks[0]), ""
    explained = next((inner for inner in step.walk() if inner.diagnostic), None)
    if step.status == "native" or explained is None or explained.diagnostic is None:
        return "", ""
    return explained.diagnostic.cause, explained.fix
