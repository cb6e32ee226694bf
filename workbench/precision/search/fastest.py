"""Tuning for the least predicted time, over all the precisions that the GPU and the release have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.compile.formats import FLOATS
from workbench.compile.plan import Plan
from workbench.precision.experiment import Experiment
from workbench.precision.search.paying import Payoff
from workbench.precision.search.space import Steering, ladder_of
from workbench.precision.search.tuned import Tuning, holds
from workbench.precision.search.tuning import Goal, judged, tuned_ladder
from workbench.precision.speed.clock import Clock
from workbench.support.errors import Cancelled, Unsupported
from workbench.support.notes import Note
from workbench.support.wording import duration
from workbench.timing.prediction import require_precisions

_QUANTIZED = (("int8",), ("fp8",), ("int4",), ("int4", "int8"))
_WORTHWHILE = 0.9995
_NEAR = 1.15
"""A plan that keeps some nodes high may be a little faster than the best that was timed with no thought of error."""


def fastest(experiment: Experiment, goal: Goal) -> Tuning:
    """Find the plan with the least predicted time that the checker finds within the budget."""
    race = _Race(experiment, goal)
    try:
        race.run()
    except (Cancelled, KeyboardInterrupt):
        if race.result is None:
            raise
        return replace(race.result, interrupted=True)
    assert race.result is not None
    return replace(race.result, notes=(*race.summary, *race.result.notes))


def promising_ladders(experiment: Experiment, clock: Clock, base: Plan | None) -> list[tuple[list[str], Payoff]]:
    """Return each ladder of quantized precisions that the GPU has and some node can take, with its payoff."""
    base = base or Plan()
    found = []
    for rungs in _QUANTIZED:
        if not all(_has(experiment, clock, each) for each in rungs):
            continue
        ladder = ladder_of(rungs, experiment.analysis.target) if base.default == "fp32" else list(rungs)
        around = replace(base, default=ladder[-1]) if ladder[-1] in FLOATS else base
        payoff = Payoff(experiment, clock, rungs, around)
        # INT4 is for weights alone, so the outline is sure enough of where it can't pay.
        if payoff.quantizes(payoff.pruned(payoff.lowest) if "int4" in rungs else payoff.lowest):
            found.append((ladder, payoff))
    return found


def _has(experiment: Experiment, clock: Clock, precision: str) -> bool:
    target = experiment.analysis.target
    if precision == "fp8" and not (clock.gpu.sm or target.sm):  # Four rates don't tell whether a GPU has it.
        return False
    try:
        require_precisions(clock.gpu, target, [precision])
    except Unsupported:
        return False
    return True


def _title(ladder: Sequence[str]) -> str:
    quantized = [each for each in ladder if each not in FLOATS]
    return " with ".join(each.upper() for each in quantized or ladder)


class _Race:
    """A race tunes one ladder after another. The checker judges only a plan that is faster than the best so far."""

    def __init__(self, experiment: Experiment, goal: Goal) -> None:
        self._experiment = experiment
        self._goal = goal
        self._clock = goal.clock
        self._times: dict[str, float] = {}
        """The least time of each precision's plans that were found within the budget."""
        self._bounds: dict[str, float] = {}
        """The least time of each precision, whatever the error."""
        self._best_ms = math.inf
        self.result: Tuning | None = None

    @property
    def summary(self) -> list[Note]:
        if self.result is None or not self.result.met:
            return []
        parts = []
        for name in {**self._times, **self._bounds}:
            if name in self._times:
                parts.append(f"{name} {duration(self._times[name])}")
            else:
                parts.append(f"{name} at best {duration(self._bounds[name])}, whatever the error")
        return [Note.info("precisions-tried", f"The predicted times were: {'; '.join(parts)}.")]

    def run(self) -> None:
        base = self._goal.base
        in_fp16 = self._enter(["fp16"])
        if (in_fp16 is None or in_fp16.reasons or not in_fp16.met) and _has(self._experiment, self._clock, "bf16"):
            self._bounds["BF16"] = self._clock.ms(Plan("bf16"))
            if self._bounds["BF16"] < self._best_ms:
                self._enter(["bf16"])
        ladders = promising_ladders(self._experiment, self._clock, base)
        for ladder, payoff in sorted(ladders, key=lambda each: each[1].least_ms):
            self._enter_quantized(ladder, payoff)
        unchanged = base or Plan()
        if self.result is None or not holds(self.result) or self._may_be_faster(unchanged, self.result.plan):
            self._take(judged(self._experiment, unchanged, self._goal), _title([unchanged.default]))

    def _enter_quantized(self, ladder: Sequence[str], payoff: Payoff) -> None:
        choice = payoff.best
        bound = payoff.least_ms
        self._bounds[_title(ladder)] = bound
        if payoff.quantizes(choice) and bound < self._best_ms:
            tuning = self._enter(ladder, payoff.steering(choice))
            if tuning is not None and tuning.met:
                self._drop_stranded(ladder, payoff, tuning)
            if tuning is not None and payoff.choice_in(tuning.plan) == choice and tuning.met:
                return
        # The search is greedy, so the one for the most work sometimes ends on a faster plan.
        if self._experiment.is_quick and payoff.has_all_kernels and bound < _NEAR * self._best_ms:
            self._enter(ladder)

    def _drop_stranded(self, ladder: Sequence[str], payoff: Payoff, tuning: Tuning) -> None:
        """Raise the nodes that no longer pay, now that their neighbours are kept for the budget's sake."""
        found = payoff.choice_in(tuning.plan)
        pruned = payoff.pruned(found)
        if pruned != found and payoff.quantizes(pruned) and payoff.ms(pruned) < payoff.ms(found):
            self._enter(ladder, replace(payoff.steering(pruned), reasons=tuning.reasons))

    def _enter(self, ladder: Sequence[str], steering: Steering | None = None) -> Tuning | None:
        """Tune one ladder. Returns None if no node can take it, or if its plan is not faster than the best."""
        goal = replace(self._goal, steering=steering, is_wanted=self._is_faster)
        with suppress(Unsupported):
            tuning = tuned_ladder(self._experiment, ladder, goal)
            if tuning is not None:
                self._take(tuning, _title(ladder))
            return tuning
        return None

    def _is_faster(self, plan: Plan) -> bool:
        return self.result is None or self._clock.ms(plan) < _WORTHWHILE * self._best_ms

    def _may_be_faster(self, plan: Plan, best: Plan) -> bool:
        """Tell whether a plan in FP32 is faster, which is worth a build only where casts may outweigh all else."""
        return self._clock.rough_ms(plan) < _NEAR * self._clock.rough_ms(best) and self._is_faster(plan)

    def _take(self, tuning: Tuning, title: str) -> None:
        if holds(tuning):
            self._times[title] = min(tuning.speed.ms, self._times.get(title, math.inf))
            # Go by the judged programs' times, as smoothing may have taken away all that a plan seemed to gain.
            if self.result is None or not holds(self.result) or tuning.speed.ms < self.result.speed.ms:
                self.result = tuning
                self._best_ms = self._clock.ms(tuning.plan)
        elif self.result is None or (not holds(self.result) and tuning.error < self.result.error):
            self.result = tuning
        if tuning.interrupted:
            raise Cancelled("The search was stopped.")
