"""What check.py found on the device, beside what was predicted."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass, field, fields
from typing import Any

import onnx_ir as ir
import pandas as pd

from workbench.model.structure import operators_of
from workbench.ship.check import verdict_of
from workbench.support.errors import BadInput
from workbench.support.notes import Note, lines_of, notes_data
from workbench.timing.profile import Profile


@dataclass(frozen=True)
class OutputRow:
    output: str
    verdict: str
    error: float
    predicted: float
    max_abs_error: float
    reason: str
    measure: str = "relative L2 error"

    def to_dict(self) -> dict[str, Any]:
        """Return the row with the keys that check.py gives it."""
        figures = {"error": self.error, "predicted": self.predicted, "max_abs_error": self.max_abs_error}
        return {"name": self.output, "verdict": self.verdict, **figures, "reason": self.reason, "measure": self.measure}

    def __str__(self) -> str:
        predicted = "" if math.isnan(self.predicted) else f", and the emulation predicted {self.predicted:.3g}"
        figures = "" if math.isnan(self.error) else f" Its {self.measure} is {self.error:.3g}{predicted}."
        return f"'{self.output}': {self.verdict}.{figures} {self.reason}".strip()


@dataclass(frozen=True, repr=False, eq=False)
class DeviceRun:
    """A device's run is the result of check.py there: each output's error beside the predicted one, and the times.

    Attributes:
        verdict: "passed", "failed" or "unchecked".
        passed: Whether the verdict is "passed".
        error: The relative L2 error of the worst row, as a fraction, or NaN if none was compared.
        tolerance: The error that was allowed, as a fraction.
        table: A DataFrame with a row for each output.
        profile: The times of the engines' steps, joined to the model's nodes. None if trtexec gave none.
        source: What was run, and where.
        failures: The failures that stopped the check.
        notes: What else to know.

    Example:
        >>> run = wb.read_run("device-run.json")
        >>> worst = run.table.nlargest(1, "error")
    """

    rows: tuple[OutputRow, ...]
    tolerance: float
    source: str
    failures: tuple[str, ...]
    notes: tuple[Note, ...]
    profile: Profile | None
    _ops: dict[str, str] = field(default_factory=dict)
    _lists_bodies: bool = True
    """Whether `_ops` is known to include the nodes inside loops and branches."""

    @property
    def verdict(self) -> str:
        """The verdict is one of "passed", "failed" and "unchecked"."""
        return verdict_of([row.verdict for row in self.rows], self.failures)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def error(self) -> float:
        """The error of the worst row, or NaN if none was compared."""
        return max((row.error for row in self.rows if not math.isnan(row.error)), default=math.nan)

    @property
    def table(self) -> pd.DataFrame:
        """The table has a row for each output."""
        return pd.DataFrame(map(astuple, self.rows), columns=[column.name for column in fields(OutputRow)])

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data."""
        return {
            "source": self.source,
            "verdict": self.verdict,
            "passed": self.passed,
            "error": self.error,
            "tolerance": self.tolerance,
            "failures": list(self.failures),
            "outputs": [row.to_dict() for row in self.rows],
            **notes_data(self.notes),
            "profile": None if self.profile is None else self.profile.to_dict(),
        }

    def __repr__(self) -> str:
        lines = [headline(self), *self.failures, *map(str, self.rows), *lines_of(self.notes)]
        if self.profile is not None:
            lines.append(repr(self.profile))
        return "\n".join(lines)


def headline(run: DeviceRun) -> str:
    return f"{run.verdict.capitalize()}, at a tolerance of {run.tolerance:g}: {run.source}."


def require_same_model(run: DeviceRun, model: ir.Model) -> None:
    accepted = [operators_of(model)]
    if not run._lists_bodies:
        accepted.append({node.name or "": node.op_type for node in model.graph})
    if run._ops not in accepted:
        cause = f"That run is of another model: {run.source}."
        raise BadInput(cause, hint="Load the model that was shipped. wb.read_run opens the file without it.")
