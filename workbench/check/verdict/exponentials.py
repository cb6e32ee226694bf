"""Where a ReduceLogSumExp that leaves the largest element in goes wrong, on the sample and at the top of the range."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from workbench.check.verdict.overflow import affordable_elements, tops_of
from workbench.check.verdict.partial_runs import Layout, PartialRun
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.step import Step
from workbench.importers.reduction import NO_PEAK_SUBTRACTED, exponentiates_as_it_is
from workbench.network.dtypes import Array, widened
from workbench.network.graph import Value
from workbench.rewrites.rules.misread import WRITE_OUT_LOG_SUM_EXP
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note
from workbench.support.wording import listed

# The sum is the exponential of the result, so float32 holds it for results from -87 to 88.
_NEAR_THE_LIMIT = 80
_LIMIT = f"{NO_PEAK_SUBTRACTED}, so a ReduceLogSumExp is infinite where its result is above 88, and wrong below -87."
_UNCHECKED = "Its values could not be checked, as the CPU can't run that much of the model."

_found: WeakKeyDictionary[Conversion, dict[str, Diagnostic]] = WeakKeyDictionary()


def with_overflows_blocked(conversion: Conversion) -> list[Step]:
    """Return the steps, with those rewritten that the target would get wrong as they are."""
    faults = _faults(conversion)
    return [_blocked(step, faults) for step in conversion.finish()] if faults else list(conversion.finish())


def exponential_faults(conversion: Conversion) -> dict[int, Diagnostic]:
    """Return the faults of the nodes whose rewrite the user has undone."""
    faults = _faults(conversion)
    return {x.index: faults[x.node] for x in _at_risk(conversion) if x.node in faults and not x.change}


def exponential_notes(conversion: Conversion) -> list[Note]:
    """Warn of the nodes that are right on the values that were seen."""
    steps = [step for step in _at_risk(conversion) if step.node not in _faults(conversion)]
    if not steps:
        return []
    names = list(dict.fromkeys(conversion.steps[step.index].node for step in steps))
    way_out = "A repair has a form that is right for any values."
    if not all(step.change for step in steps):
        way_out = f"The rewrite '{WRITE_OUT_LOG_SUM_EXP}' is right for any values."
    return [Note.warning("exponential-overflows", f"At {listed(names, most=3)}: {_LIMIT} {way_out}", names)]


def _at_risk(conversion: Conversion) -> list[Step]:
    if not exponentiates_as_it_is(conversion.target):
        return []
    steps = (inner for step in conversion.finish() for inner in step.walk() if inner.op == "ReduceLogSumExp")
    dead = {node.name for node in conversion.workspace.dead}
    return [step for step in steps if step.status == "native" and step.outputs and step.node not in dead]


def _faults(conversion: Conversion) -> dict[str, Diagnostic]:
    """Return the faults by node. The model is run once, for all the jobs that ask."""
    if conversion not in _found:
        _found[conversion] = {
            step.node: Diagnostic(
                "build",
                f"{_LIMIT} {finding}",
                "Subtract the largest element first.",
                conversion.location(step.index),
                fix=WRITE_OUT_LOG_SUM_EXP,
            )
            for step, finding in _findings(conversion)
        }
    return _found[conversion]


def _findings(conversion: Conversion) -> Iterator[tuple[Step, str]]:
    waiting = {y: step for step in _at_risk(conversion) if (y := step.outputs[0].value)}
    if not waiting or conversion.blockers:
        return
    layout = Layout(conversion)
    unseen = set(waiting)
    for point, place in [(conversion.range.sample, "on the sample"), *tops_of(conversion)]:
        run = PartialRun(layout, point, set(waiting), affordable_elements(conversion))
        for y, values in _results(run, list(waiting)):
            unseen.discard(y)
            if (worst := _farthest(values)) is not None:
                yield waiting.pop(y), f"It reaches {worst:.4g} {place}."
    for y in unseen:
        yield waiting[y], _UNCHECKED


def _results(run: PartialRun, wanted: list[Value]) -> Iterator[tuple[Value, Array]]:
    yield from ((y, y.weights) for y in wanted if y.weights is not None)
    for call in run:
        yield from ((y, run.arrays[y]) for y in call.outputs if y in wanted)


def _farthest(results: Array) -> float | None:
    """Return the result that is farthest from 0, if it is near the limit or past it."""
    values = widened(results)
    risky = values[np.isfinite(values) & (np.abs(values) > _NEAR_THE_LIMIT)]
    return float(risky[np.abs(risky).argmax()]) if risky.size else None


def _blocked(step: Step, faults: Mapping[str, Diagnostic]) -> Step:
    if step.node in faults and step.change:
        return replace(step, status="rewritten", diagnostic=faults[step.node])
    inner = tuple(_blocked(each, faults) for each in step.inner)
    holds_one = step.status == "native" and any(each.node in faults and each.change for each in step.walk())
    return replace(step, status="rewritten" if holds_one else step.status, inner=inner)
