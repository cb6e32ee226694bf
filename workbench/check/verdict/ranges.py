"""Solving the layers' conditions on sizes over the range of shapes: the ends that can't run, and the gaps between."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.step import Step
from workbench.data.ranges.corners import corners, followers, is_tie
from workbench.data.ranges.size_range import Point, SizeRange, spelled
from workbench.model.structure import values_read
from workbench.network import dims
from workbench.network.conditions import Condition
from workbench.network.dtypes import Array
from workbench.network.types import show
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note, distinct
from workbench.support.wording import counted, listed

MOST_SIZES_TRIED = 2**15
_MOST_SHOWN = 4
_GREATEST_STEP = 512


def range_faults(conversion: Conversion) -> dict[int, Diagnostic]:
    """Return the nodes that can't run at an end or a corner, by position. Those after one are not judged there."""
    conversion.finish()
    faults = dict[int, Diagnostic]()
    whole = conversion.range
    for number, sizes in enumerate(whole.profiles):
        for index, fault in _faults_in(conversion, sizes).items():
            faults.setdefault(index, replace(fault, cause=whole.of_profile(number, fault.cause)))
    return faults


def _faults_in(conversion: Conversion, sizes: SizeRange) -> dict[int, Diagnostic]:
    steps = conversion.finish()
    faults = dict[int, Diagnostic]()
    conditions = list(first_steps(steps))
    ends = [sizes.ends[1], sizes.ends[0], sizes.ends[2]]
    points = [*ends, *corners(sizes, conditions)]
    failing: dict[Condition, list[int]] = {}
    for condition in conditions:
        # One size alone has no other values at the corners than at the ends.
        tried = points if len(condition.symbols) > 1 else ends
        failing[condition] = [number for number, point in enumerate(tried) if condition.holds(point) is False]
    if not any(failing.values()):
        return {}
    spoiled: dict[Any, set[int]] = {}
    for step, node in zip(steps, conversion.model.graph, strict=True):
        earlier = set[int]().union(*(spoiled.get(value, ()) for value in values_read(node)))
        failures = [(condition, number) for condition in step.conditions for number in failing[condition]]
        # After a fault at an end, those at the corners are most likely its consequences.
        own = [(c, n) for c, n in failures if n not in earlier and (n < len(ends) or not earlier)]
        if own:
            condition, number = min(own, key=lambda failure: failure[1])
            cause = sizes.failure(condition, points[number])
            hint = _what_would_work(sizes, condition, conditions)
            location = conversion.location(step.index)
            faults[step.index] = Diagnostic("build", cause, hint, location, check=condition.relation)
        spoiled |= dict.fromkeys(node.outputs, earlier | {number for _, number in failures})
    return faults


def range_notes(conversion: Conversion) -> list[Note]:
    """Return notes on the shapes between the ends that don't run."""
    steps = first_steps(conversion.finish())
    whole = conversion.range
    found = [_notes_on(sizes, steps) for sizes in whole.profiles]
    notes = []
    for number, own in enumerate(found):
        for note in own:
            is_of_all = all(note in each for each in found)
            notes.append(note if is_of_all else note.prefixed(whole.of_profile(number, "")))
    return list(distinct(notes))


def _notes_on(sizes: SizeRange, steps: dict[Condition, Step]) -> list[Note]:
    sound = [c for c in steps if all(c.holds(end) for end in sizes.ends)]
    ties = [c for c in sound if is_tie(sizes, c)]
    notes = list(_gaps(sizes, {c: steps[c] for c in sound if c not in ties}, followers(sizes, ties)))
    if ties:
        notes.append(_note_on_ties(ties, steps))
    return notes


def unsolved_in(conversion: Conversion) -> list[Condition]:
    """Return the conditions that need a size of which no formula is known."""
    known = conversion.range.sample.keys()
    return [condition for condition in first_steps(conversion.finish()) if not condition.symbols <= known]


def unsolved_notes(conversion: Conversion) -> list[Note]:
    """Return the note on those conditions for a verdict that runs nothing."""
    steps = first_steps(conversion.finish())
    nodes = dict.fromkeys(steps[condition].node for condition in unsolved_in(conversion))
    if not nodes:
        return []
    text = (
        f"At {counted(len(nodes), 'node')}, {listed(nodes, most=2)}, sizes that depend on data or on a long formula "
        "must fit each other. That was not checked, since the model was not run."
    )
    return [Note.info("sizes-unsolved", text, nodes)]


def _note_on_ties(ties: Sequence[Condition], steps: dict[Condition, Step]) -> Note:
    nodes: dict[str, str] = {}
    for tie in ties:
        nodes.setdefault(_tie_text(tie), steps[tie].node)
    shown = [f"{text} (for '{node}')" for text, node in nodes.items()][:_MOST_SHOWN]
    if len(nodes) > len(shown):
        shown.append(f"and {len(nodes) - len(shown)} more")
    text = f"The sizes of the inputs must agree: {'; '.join(shown)}."
    return Note.info("sizes-tied", text, dict.fromkeys(nodes.values()))


def first_steps(steps: Sequence[Step]) -> dict[Condition, Step]:
    """Return each condition once, with the first step that needs it."""
    first: dict[Condition, Step] = {}
    for step in steps:
        for condition in step.conditions:
            first.setdefault(condition, step)
    return first


def _what_would_work(sizes: SizeRange, failed: Condition, conditions: Sequence[Condition]) -> str:
    if is_tie(sizes, failed):
        return f"Choose the shapes so that {_tie_text(failed)} at the min, the opt and the max."
    points = (sizes.sample, sizes.ends[1], *sizes.ends)
    base = max(points, key=lambda point: (bool(failed.holds(point)), sum(bool(c.holds(point)) for c in conditions)))
    parts = []
    for symbol in sorted(failed.symbols):
        low = sizes.ends[0][symbol]
        high = sizes.ends[2][symbol]
        bearing = [c for c in conditions if symbol in c.symbols and not is_tie(sizes, c)]
        for tried in (_tried(low, high), _tried(1, MOST_SIZES_TRIED)):
            fitting = tried[_fits(bearing, symbol, tried, [base])]
            if 0 < fitting.size < tried.size:
                parts.append(f"{spelled(symbol)} is {_described(fitting, tried)}")
            if fitting.size:
                break
    if not parts:
        return "No one size can be changed so that it runs. Export the model again."
    others = ", changing one size at a time" if len(failed.symbols) > 1 else ""
    return f"It runs where {' and '.join(parts)}{others}. Keep the range to that, or export the model again."


def _gaps(sizes: SizeRange, steps: dict[Condition, Step], following: dict[str, dims.Dim]) -> Iterator[Note]:
    for symbol in sizes.varying:
        low = sizes.ends[0][symbol]
        high = sizes.ends[2][symbol]
        tried = _tried(low, high)
        causes = list[Step]()
        fits = np.ones(len(tried), bool)
        bearing = [c for c in steps if symbol in c.symbols]
        for condition in bearing:
            if len(condition.symbols) == 1:
                own = _fits([condition], symbol, tried, [{}])
            elif symbol in following and condition.symbols & dims.symbols_in(following[symbol]):
                continue  # It is tried when the sizes that it follows are.
            else:
                own = _fits_together(sizes, condition, symbol, tried, following)
            if (fits & ~own).any():
                causes.append(steps[condition])
            fits &= own
        if causes:
            nodes = ", ".join(dict.fromkeys(f"'{step.node}' ({step.op})" for step in causes[:_MOST_SHOWN]))
            wanted = _described(tried[fits], tried)
            text = f"Not every shape in the range runs: {spelled(symbol)} must be {wanted}, because of {nodes}."
            yield Note.warning("gaps-in-range", text, dict.fromkeys(step.node for step in causes))
        if bearing and len(tried) <= high - low:
            text = f"Of {spelled(symbol)}, only the {len(tried):,} sizes nearest to the ends were checked."
            yield Note.info("range-partly-solved", text)


def _tried(low: int, high: int) -> Array:
    half = min(MOST_SIZES_TRIED // 2, high - low + 1)
    return np.union1d(np.arange(low, low + half), np.arange(high - half + 1, high + 1))


def _fits(conditions: Iterable[Condition], symbol: str, tried: Array, bases: Sequence[Point]) -> Array:
    fits = np.ones(len(tried), bool)
    for held in (condition.holds({**base, symbol: tried}) for condition in conditions for base in bases):
        fits &= True if held is None else held
    return fits


def _fits_together(
    sizes: SizeRange, condition: Condition, symbol: str, tried: Array, following: dict[str, dims.Dim]
) -> Array:
    """Tell which sizes fit, with the others at each end and the followers moving along, within the range."""
    fits = np.ones(len(tried), bool)
    for end in sizes.ends:
        point: dict[str, Any] = {**end, symbol: tried}
        outside = np.zeros(len(tried), bool)
        for name, formula in following.items():
            if symbol in dims.symbols_in(formula):
                point[name] = dims.evaluate(formula, point)
                outside |= (point[name] < sizes.ends[0][name]) | (point[name] > sizes.ends[2][name])
        fits &= condition.holds(point) | outside
    return fits


def _described(fitting: Array, tried: Array) -> str:
    if fitting.size <= 2:
        return " or ".join(map(str, fitting)) or "chosen together with the other sizes"
    first = fitting[0]
    last = fitting[-1]
    step = int(np.gcd.reduce(np.diff(fitting)))
    inside = tried[(tried >= first) & (tried <= last)]
    if not np.array_equal(inside[(inside - first) % step == 0], fitting):
        return _irregular(fitting, np.setdiff1d(inside, fitting))
    span = f"from {first} to {last}"
    if step == 1:
        return span
    if first % step:
        return f"a multiple of {step} plus {first % step} {span}"
    return f"a multiple of {step} {span}"


def _irregular(fitting: Array, failing: Array) -> str:
    """Describe sizes that are not evenly spaced: by the multiples among them, if those all fit, or else by a list."""
    for step in range(2, _GREATEST_STEP + 1):
        multiples = fitting[fitting % step == 0]
        if multiples.size > 2 and (failing % step).all():
            others = fitting[fitting % step != 0]
            rest = f"{others[0]}" if others.size == 1 else f"one of {others.size:,} other sizes such as {others[0]}"
            return f"a multiple of {step} from {multiples[0]} to {multiples[-1]}, or {rest}"
    shown = show(fitting[: 2 * _MOST_SHOWN].tolist())
    return f"one of {shown} and others" if fitting.size > 2 * _MOST_SHOWN else f"one of {shown}"


def _tie_text(condition: Condition) -> str:
    relation = {"equal": "equals", "at most": "is at most"}.get(condition.relation, "broadcasts with")
    return f"{spelled(format(condition.a))} {relation} {spelled(format(condition.b))}"
