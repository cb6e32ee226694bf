"""What the worker measures on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.fusion.steps import EngineStep


@dataclass(frozen=True)
class Timings:
    latencies: tuple[float, ...]
    """Milliseconds for each run."""
    steps: tuple[Mapping[str, float], ...]
    """For each of as many profiled runs, the milliseconds of each step."""
    inspected: tuple[EngineStep, ...]
    """From the engine inspector, whose names are those of the profiler."""
