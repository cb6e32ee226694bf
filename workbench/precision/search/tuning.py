"""Tuning a model to a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace

import ml_dtypes

from workbench.compile.formats import FLOATS, FORMATS
from workbench.compile.plan import PRECISIONS, Plan
from workbench.precision.experiment import Experiment
from workbench.precision.explain.node_errors import misfits
from workbench.precision.plan_notes import checking_notes
from workbench.precision.search.algorithm import Hold, Ranking, Search
from workbench.precision.search.space import SearchSpace, Steering, ladder_of
from workbench.precision.search.tuned import Tuning, holds
from workbench.precision.speed.clock import Clock, Speed
from workbench.support import progress
from workbench.support.errors import BadInput, Cancelled
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

# An engine adds in another order and rounds at other places than the emulation does.
_MARGIN = 0.95
_SUSPECT_ROUNDINGS = 16
_SHARE_OF_FLOATS = 0.5
_MOST_SEARCHES = 5
_TIGHTER = 0.95
_MOST_TIGHTENING = 0.5
_CLEARLY_SLOWER = 1.05


@dataclass(frozen=True)
class Goal:
    """What a search is to keep to."""

    budget: float
    clock: Clock
    base: Plan | None = None
    executor: Executor | None = None
    steering: Steering | None = None
    is_wanted: Callable[[Plan], bool] | None = None
    """Whether a plan is worth judging. Without it, all are."""

    def __post_init__(self) -> None:
        _require_budget(self.budget)


@dataclass(frozen=True)
class _Found:
    plan: Plan
    precision: str
    reasons: dict[str, str]
    was_chosen: bool
    interrupted: bool
    error: float = 0.0
    """The error that the search saw, with its margin. Infinite if it found no plan within its limit."""
    notes: tuple[Note, ...] = ()


def tune(experiment: Experiment, precision: str | Sequence[str], goal: Goal) -> Tuning:
    """Find the plan with the most work in `precision` that the checker finds within the budget."""
    ladder = ladder_of(precision, experiment.analysis.target, goal.base)
    base = goal.base or Plan()
    nearest = tuned_ladder(experiment, ladder, goal)
    assert nearest is not None
    if holds(nearest) or nearest.interrupted:
        return nearest
    for higher in range(1, len(ladder)):
        tuning = tuned_ladder(experiment, ladder[higher:], goal)
        if tuning and (holds(tuning) or tuning.interrupted):
            return _with_note_of_fallback(tuning, ladder[0])
    reason = f"No plan that has it in {ladder[-1].upper()} was found within the budget."
    reasons = dict.fromkeys((hold.node for hold in SearchSpace(experiment, ladder[-1:], base).holds), reason)
    tuning = _tuning(experiment, _Found(base, ladder[0], reasons, was_chosen=True, interrupted=False), goal)
    return _with_note_of_fallback(tuning, ladder[0]) if holds(tuning) else nearest


def tuned_ladder(experiment: Experiment, ladder: Sequence[str], goal: Goal) -> Tuning | None:
    """Search, and judge. Where the checker finds what the search's few samples did not show, search again with that.

    Returns None if the first plan is not wanted.
    """
    evidence = experiment.evidence
    budget = goal.budget
    limit = budget
    tuning = None
    try:
        for attempt in range(_MOST_SEARCHES):
            found = search_ladder(experiment, ladder, replace(goal, budget=limit))
            if goal.is_wanted and not found.interrupted and not goal.is_wanted(found.plan):
                break
            was_chosen = found.was_chosen or attempt > 0 or bool(goal.steering and goal.steering.reasons)
            tuning = _judged_or_interrupted(experiment, replace(found, was_chosen=was_chosen), goal)
            agreement = tuning._judgement.agreement
            if agreement.holds or tuning.interrupted or found.error == math.inf:
                break
            evidence.learn(agreement)
            if not agreement.broken and agreement.error > budget:
                limit = min(limit, found.error or limit) * max(_TIGHTER * budget / agreement.error, _MOST_TIGHTENING)
    except (Cancelled, KeyboardInterrupt):
        if tuning is None:
            raise
        return replace(tuning, interrupted=True)
    finally:
        evidence.learn(None)
    return tuning


def _judged_or_interrupted(experiment: Experiment, found: _Found, goal: Goal) -> Tuning:
    if not found.interrupted:
        with suppress(Cancelled, KeyboardInterrupt):
            return _tuning(experiment, found, goal)
    with progress.listening(lambda *_: None):  # A job that was cancelled still gets its best plan.
        return _tuning(experiment, replace(found, interrupted=True), goal)


def _with_note_of_fallback(tuning: Tuning, precision: str) -> Tuning:
    text = f"No plan with any work in {precision.upper()} was found within the budget, so this one has none."
    return replace(tuning, notes=(Note.warning("precision-unused", text), *tuning.notes))


def search_ladder(experiment: Experiment, ladder: Sequence[str], goal: Goal) -> _Found:
    """Search a ladder of precisions.

    Unless the lowest plan fits at once, its float is settled first, as that is the type around all that is quantized.
    """
    base = goal.base or Plan()
    budget = goal.budget
    executor = goal.executor
    steering = goal.steering
    if len(ladder) == 1 or ladder[-1] not in FLOATS:
        return _search(experiment, SearchSpace(experiment, ladder, base, steering), budget, executor)
    float_space = SearchSpace(experiment, ladder[-1:], base)
    space = SearchSpace(experiment, ladder[:-1], float_space.plan(()), steering)
    limit = _limit(experiment, budget)
    progress.report("Searching, 0 nodes kept")
    trial = space.attempt((), limit)
    if trial.fits(limit):
        return _Found(space.brief_plan(()), ladder[0], space.spared, False, False, trial.error + trial.margin)
    floats = _search(experiment, float_space, budget * _SHARE_OF_FLOATS, executor)
    if floats.interrupted:
        return floats
    if not leaves_room(experiment, floats, ladder[0]):
        found = _search(experiment, SearchSpace(experiment, ladder[:-1], base, steering), budget, executor)
        text = f"The budget does not allow {ladder[-1].upper()} around what is in {ladder[0].upper()}."
        return replace(found, was_chosen=True, notes=(Note.info("no-floats-around", text),))
    found = _search(experiment, SearchSpace(experiment, ladder[:-1], floats.plan, steering), budget, executor)
    return replace(found, reasons=floats.reasons | found.reasons, was_chosen=True)


def leaves_room(experiment: Experiment, floats: _Found, precision: str) -> bool:
    """Tell whether a plan in floats fits, and leaves most products free. One that it keeps is not quantized."""
    analysis = experiment.analysis
    able = {site.origin for site in analysis.sites.values() if site.weight and analysis.allows(site, precision)}
    shares = experiment.node_shares
    lost = sum(shares[node] for node in able & floats.reasons.keys())
    return floats.error < math.inf and 2 * lost <= sum(shares[node] for node in able)


def _limit(experiment: Experiment, budget: float) -> float:
    return budget if experiment.options.metric else budget * _MARGIN


def _search(experiment: Experiment, space: SearchSpace, budget: float, executor: Executor | None) -> _Found:
    limit = _limit(experiment, budget)
    causes = dict[Hold, str]()
    search = Search(space.holds, lambda kept: space.attempt(kept, limit), limit)

    def suspects() -> list[Hold]:
        if space.ladder[0] in FLOATS:
            causes.update(_range_faults(experiment, space, limit))
        return list(causes)

    def rank() -> Ranking:
        fault = None
        if search.tried[frozenset()].fault:
            fault = experiment.evidence.edge_fault(experiment.pieces(space.plan(())), limit)
        return space.rank(executor, fault.edge.batch if fault else None)

    try:
        search.run(suspects, rank, lambda: experiment.is_costly)
        interrupted = False
    except (Cancelled, KeyboardInterrupt):
        if not search.tried:
            raise
        interrupted = True
    kept = search.best
    reasons = {hold.node: _reason(hold, causes, search, experiment, budget) for hold in space.holds if hold in kept}
    for node, product in space.companions(kept).items():
        reasons[node] = f"It follows '{product}', which TensorRT would lower if that stood alone between two casts."
    reasons = {hold.node: reasons[hold.node] for hold in space.holds if hold.node in reasons}
    reasons |= {node: reason for node, reason in space.spared.items() if node not in reasons}
    trial = search.tried[kept]
    error = trial.error + trial.margin if trial.fits(limit) else math.inf
    return _Found(space.brief_plan(kept), space.ladder[0], reasons, len(search.tried) > 1, interrupted, error)


def judged(experiment: Experiment, plan: Plan, goal: Goal) -> Tuning:
    """Judge a plan that is given, as the result of a search is judged."""
    precisions = experiment.precisions(plan)
    lowest = max(precisions.values(), key=PRECISIONS.index, default="fp32")
    kept = {node: "The plan says so." for node, each in precisions.items() if each != lowest and node in plan.nodes}
    return _tuning(experiment, _Found(plan, lowest, kept, experiment.was_chosen(plan), interrupted=False), goal)


def _require_budget(budget: float) -> None:
    if not 0 <= budget < math.inf:
        raise BadInput(f"The budget must be zero or more, but is {budget}.")


def _tuning(experiment: Experiment, found: _Found, goal: Goal) -> Tuning:
    budget = goal.budget
    plan = experiment.analysis.naming_idle(found.plan, experiment.emulator.settings(found.plan))
    program = experiment.program(plan)
    judgement = experiment.judge(program, budget, was_chosen=found.was_chosen)
    experiment.remember_choosing(plan, was_chosen=found.was_chosen)
    speed = goal.clock.speed(plan)
    reasons = experiment.analysis.guarded(plan, experiment.emulator.settings(plan)) | found.reasons
    unpaying = goal.steering.reason if goal.steering else None
    costly = [node for node, reason in reasons.items() if reason is not unpaying]
    return Tuning(
        precision=found.precision,
        budget=budget,
        plan=plan,
        error=judgement.agreement.error,
        share=experiment.share(plan, found.precision),
        interrupted=found.interrupted,
        notes=(
            *experiment.errors_before_plan,
            *found.notes,
            *experiment.notes(plan),
            *judgement.notes,
            *_remaining_risks(experiment, plan),
            *goal.clock.notes,
            *_notes_on_speed(found.precision, speed),
            *checking_notes(experiment.emulator.settings(plan)),
        ),
        reasons=reasons,
        speed=speed,
        _costs=goal.clock.costs(plan, found.precision, costly),
        _experiment=experiment,
        _program=program,
        _judgement=judgement,
    )


def _range_faults(experiment: Experiment, space: SearchSpace, limit: float) -> dict[Hold, str]:
    """Return the nodes whose trouble is more than rounding, each with its cause. The likeliest come first."""
    found = experiment.compare_where_worst(space.plan(()), limit)
    precision = space.ladder[0]
    rounding = _SUSPECT_ROUNDINGS * float(ml_dtypes.finfo(FORMATS[precision].dtype).eps)
    causes = {}
    for row in found.rows:
        own = getattr(row, "own_error", 0)
        if own > rounding:
            causes[row.node] = f"In {precision.upper()} it has an error of {own:.3g} even from right inputs."
    causes |= {**found._faults, **found._misfits}
    free = set(space.holds)
    return {Hold(node, precision): text for node, text in causes.items() if Hold(node, precision) in free}


def _reason(hold: Hold, causes: Mapping[Hold, str], search: Search, experiment: Experiment, budget: float) -> str:
    """Say what the nearest trial without `hold` gave, in the measure of the budget."""
    others, trial = search.nearest_without(hold, search.best)
    outcome = "NaN or infinity" if trial.error == math.inf else f"a {experiment.measure.title} of {trial.error:.3g}"
    if trial.error <= budget and not trial.fault:
        outcome += ", too near the budget"
    which = f"it and {counted(others, 'other kept node')}" if others else "it too"
    cause = causes.get(hold, "It is among the most sensitive nodes." if others else "")
    if others and trial.error == math.inf:  # That is the doing of one of the others.
        return cause
    return f"{cause} Lowering {which} to {hold.above.upper()} gives {trial.fault or outcome}.".lstrip()


def _remaining_risks(experiment: Experiment, plan: Plan) -> list[Note]:
    nodes = misfits(experiment.emulator, experiment.emulator.settings(plan))
    if not nodes:
        return []
    text = (
        f"Constants of {listed(nodes, most=2)} don't fit their type. That did no harm on this data, but may on other."
    )
    return [Note.warning("constants-misfit", text, nodes)]


def _notes_on_speed(precision: str, speed: Speed) -> list[Note]:
    if precision in FLOATS or speed.ratio < _CLEARLY_SLOWER:
        return []
    text = "This plan is likely to be slower than plain FP16. Tune for 'fastest' to quantize only what pays."
    return [Note("slower-than-fp16", "info" if speed.is_rough else "warning", text)]
