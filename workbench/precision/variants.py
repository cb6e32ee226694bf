"""A plan as a model of its own, for real engines."""

from __future__ import annotations

from workbench.fusion.variant import Variant
from workbench.precision.lab import PrecisionLab
from workbench.precision.plan import Plan


def variant_of(lab: PrecisionLab, plan: Plan) -> Variant:
    label = plan.default + " with exceptions" * (plan != Plan(plan.default))
    conversion = lab._emulator.converted(lab._lowered(plan))
    tolerance = 0.01 if set(lab.precisions(plan).values()) <= {"fp32", "fp16"} else 0.1
    return Variant(lab._model.ir, conversion, label, lab._subject.origins, tuple(lab.notes(plan)), tolerance)
