"""A finding says why an engine is slow, where, and what to do about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.support.wording import counted, duration, percent
from workbench.trt.plan.steps import EngineStep

Kind = Literal[
    "unfused attention",
    "loop",
    "unfused quantization",
    "int8 writes floats",
    "padded channels",
    "fp32",
    "reformat",
    "host wait",
]


@dataclass(frozen=True)
class Cure:
    """A cure is a rewrite that removes a finding, as a build of the rewritten model has shown.

    Attributes:
        rewrite: Its name, for `bench.apply`.
        steps_before: The number of the whole engine's steps without it. Each turn of a CumSum's loop counts as one.
        steps_after: That number with it.
        ms_before: The whole engine's predicted time without it, in milliseconds.
        ms_after: That time with it, in milliseconds.

    Example:
        >>> for finding in bench.engine_plan().findings:
        ...     if finding.cure:
        ...         bench.apply(finding.cure.rewrite)
    """

    rewrite: str
    steps_before: int
    steps_after: int
    ms_before: float
    ms_after: float

    def __str__(self) -> str:
        after = duration(self.ms_after)
        before = duration(self.ms_before)
        return (
            f"Apply '{self.rewrite}': built with it, the engine has {counted(self.steps_after, 'step')} in place of "
            f"{self.steps_before:,}, and is predicted to take {after} in place of {before}."
        )


@dataclass(frozen=True)
class Finding:
    """A finding is one reason why an engine is slow.

    Attributes:
        kind: Its kind, such as "unfused attention" or "reformat".
        message: What was found.
        hint: The way out.
        steps: The names of the engine's steps that show it.
        nodes: The nodes in the steps, or fed by a step that has none.
        ms: The time of its steps, in milliseconds, or None. A way out saves only a part of that.
        share: That time as a share of the engine's, from 0 to 1, or None.
        source: Where the time comes from.
        cure: The `Cure` that removes it, or None.

    Example:
        >>> costs = {finding.kind: finding.ms for finding in bench.engine_plan().findings}
    """

    kind: Kind
    message: str
    hint: str
    steps: tuple[str, ...]
    nodes: tuple[str, ...]
    rewrite: str = ""
    """A rewrite that may cure it. `engine_plan` tries that, and sets `cure` if it does."""
    ms: float | None = None
    share: float | None = None
    source: str = ""
    cure: Cure | None = None

    def __str__(self) -> str:
        sentences = [self.message]
        if self.ms is not None and self.share is not None:
            sentences.append(f"Time: {duration(self.ms)}, {percent(self.share).lower()} of the whole; {self.source}.")
        return " ".join([*sentences, str(self.cure or self.hint)])


def ranked(
    findings: Iterable[Finding], steps: Sequence[EngineStep], times: Sequence[float], source: str
) -> tuple[Finding, ...]:
    """Give each finding the milliseconds that `times` has for its steps, and put the slowest first."""
    by_name = defaultdict[str, float](float)
    for step, ms in zip(steps, times, strict=True):
        if ms > 0:  # A step that was not timed has NaN.
            by_name[step.name] += float(ms)
    total = sum(by_name.values())
    if not total:
        return tuple(findings)
    timed = []
    for finding in findings:
        ms = float(sum(by_name[name] for name in dict.fromkeys(finding.steps)))
        timed.append(replace(finding, ms=ms, share=ms / total, source=source))
    return tuple(sorted(timed, key=lambda finding: -(finding.ms or 0)))
