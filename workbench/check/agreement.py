"""Whether a program gives the original's results: the one function that every job asks, and its report."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.check import tolerances
from workbench.check.criteria import Criteria
from workbench.check.edges import Edge
from workbench.check.estimates import ErrorEstimate, Expected
from workbench.check.original import ExpectedAtEdges, Original
from workbench.compile.program import Program
from workbench.data.batch import Batch
from workbench.data.metrics.measures import Measure
from workbench.devices.device import Device
from workbench.network.allowance import PastLimit
from workbench.support import progress
from workbench.support.errors import BadInput, Diagnostic
from workbench.support.notes import Note
from workbench.support.wording import counted

# A made-up sample has no label, so under a metric an edge is at fault if its error leaps to this many times the seed's.
_LEAP = 5
_MOST_KEPT = 4
_MOST_SEARCHES_FOR_AMPLIFIERS = 3


@dataclass(frozen=True)
class EdgeError:
    """The error at an edge, or on some of the data."""

    edge: Edge
    error: float
    failure: str = ""
    """Why the program can't run there, if it can't."""

    def __str__(self) -> str:
        if self.failure:
            return f"no result {self.edge.where}"
        if self.error == math.inf:
            return f"NaN or infinity, or other shapes, {self.edge.where}"
        return f"a relative L2 error of {self.error:.3g} {self.edge.where}"


@dataclass(frozen=True)
class Unchecked:
    """Why the two were not compared on the data."""

    by_original: bool
    """Whether it is the original that can't be run, and not the program."""
    diagnostic: Diagnostic
    is_past_limit: bool = False
    """Whether the run would take too much memory or time here, which says nothing of the program."""


@dataclass(frozen=True, eq=False)
class Agreement:
    criteria: Criteria
    estimate: ErrorEstimate | None
    """The error on the data. None if that is `unchecked`."""
    unchecked: Unchecked | None = None
    edges: Sequence[EdgeError] = ()
    fault: EdgeError | None = None
    """The worst of what is past the criteria, at the edges and in the rest of the data."""
    notes: Sequence[Note] = ()
    worst: Sequence[Batch] = ()
    """The batches that add most to the error, for a search to learn from."""
    broken: Sequence[Edge] = ()
    """Batches with a sample that gives NaN, or that is far worse than any may be."""
    samples: int = 0
    """How many were run in all."""
    source: str = "Emulated on the CPU"
    """Where a plan's figures come from, as it begins a sentence."""

    @property
    def error(self) -> float:
        """The error on the data, or that of the fault if it is greater and of the same kind. NaN if unchecked."""
        if self.estimate is None:
            return math.nan
        if self.fault is None or (self.criteria.measure.needs_labels and self.fault.error < math.inf):
            return self.estimate.error
        return max(self.estimate.error, self.fault.error)

    @property
    def holds(self) -> bool:
        return self.error <= self.criteria.budget and self.fault is None


def agree(program: Program, original: Original, criteria: Criteria, device: Device) -> Agreement:
    """Run `program` on `device` and the original in onnxruntime, on all the data and at the edges, and compare them."""
    agreement = _compared(program, original, criteria, device)
    if program is original.program:  # With a plan, the original has been held to the FP32 program before.
        for _ in range(_MOST_SEARCHES_FOR_AMPLIFIERS):
            if agreement.holds or agreement.estimate is None:
                break
            is_on_data = agreement.fault is None or agreement.estimate.error > criteria.budget
            batch = agreement.fault.edge.batch if agreement.fault and not is_on_data else agreement.worst[0]
            if not original.look_for_amplifiers(batch.inputs):
                break
            agreement = _compared(program, original, criteria, device)
    return replace(agreement, notes=(*original.notes, *agreement.notes))


def expected_at_edges(original: Original, criteria: Criteria, device: Device, *, is_lowered: bool) -> ExpectedAtEdges:
    """Return the edges that are compared. A rewrite may mix samples up, but a precision shows nothing new in many."""
    return original.at_edges(
        criteria.seed, criteria.measure, criteria.mask, is_lowered=is_lowered, most_elements=device.most_elements
    )


def shortfall(agreement: Agreement) -> list[Note]:
    """Return the error that a plan misses its criteria, if it does."""
    if agreement.holds:
        return []
    criteria = agreement.criteria
    if agreement.unchecked:
        found = f"no result. {agreement.unchecked.diagnostic.cause.rstrip('.')}"
    elif agreement.fault is None and agreement.error == math.inf:
        found = "NaN or infinity, or other shapes"
    else:
        found = str(agreement.fault or f"a {criteria.measure.title} of {agreement.error:.3g}")
    text = f"The plan does not meet its budget of {criteria.budget:g}. {agreement.source}, it gives {found}."
    return [Note.error("budget-not-met", text)]


def limit_under_metric(error_of_seed: float) -> float:
    """Return the relative L2 error that an edge may have, where the budget is of a metric."""
    return max(_LEAP * error_of_seed, tolerances.COARSE)


def worst_past(edges: Sequence[EdgeError], limit: float) -> EdgeError | None:
    return max((each for each in edges if each.error > limit), key=lambda each: each.error, default=None)


class _Tally:
    """The rows of many batches, and the few batches that are worst."""

    def __init__(self, measure: Measure) -> None:
        self.measure = measure
        self.broken: list[Edge] = []
        self._rows: list[np.ndarray] = []
        self._worst: list[tuple[float, int, Edge]] = []

    def add(self, edge: Edge, found: ErrorEstimate) -> None:
        if found.rows is None or found.error == math.inf:
            self.broken.append(edge)
            return
        self._rows.append(found.rows)
        self._worst = heapq.nlargest(_MOST_KEPT, [*self._worst, (found.error, -len(self._rows), edge)])

    @property
    def estimate(self) -> ErrorEstimate:
        return ErrorEstimate(self.measure, None if self.broken else np.concatenate(self._rows))

    @property
    def worst(self) -> list[Edge]:
        return [*self.broken[:_MOST_KEPT], *(edge for _, _, edge in self._worst)][:_MOST_KEPT]

    @property
    def worst_of_one_sample(self) -> float:
        return float(self.measure.sample_errors(np.concatenate(self._rows)).max()) if self._rows else 0.0


def _compared(program: Program, original: Original, criteria: Criteria, device: Device) -> Agreement:
    tally = _Tally(criteria.measure)
    for done, batch in enumerate(criteria.data):
        progress.report("Comparing with the original", done, len(criteria.data))
        try:
            expected = original.expected(batch, criteria.measure, criteria.mask)
        except BadInput as refusal:
            return Agreement(criteria, None, Unchecked(True, refusal.diagnostic, isinstance(refusal, PastLimit)))
        try:
            outputs = device.run(program, batch.inputs)
        except BadInput as refusal:
            return Agreement(criteria, None, Unchecked(False, refusal.diagnostic, isinstance(refusal, PastLimit)))
        tally.add(Edge("on one of the samples", batch), ErrorEstimate.of(criteria.measure, [(expected, outputs)]))
    samples = sum(batch.size for batch in criteria.data)
    worst = [edge.batch for edge in tally.worst]
    agreement = Agreement(criteria, tally.estimate, worst=worst, broken=tally.broken[:_MOST_KEPT], samples=samples)
    if not device.runs_as_original(program):
        agreement = _at_edges(agreement, program, original, device)
    return _on_the_rest(agreement, tally, program, original, device) if agreement.holds else agreement


def _at_edges(agreement: Agreement, program: Program, original: Original, device: Device) -> Agreement:
    criteria = agreement.criteria
    expected, notes = expected_at_edges(original, criteria, device, is_lowered=program.plan is not None)
    edges = [_edge_error(program, device, criteria.measure, edge, each) for edge, each in expected]
    limit = criteria.budget
    if edges and criteria.measure.needs_labels:
        seed = original.expected_without_labels(criteria.seed, criteria.measure)
        limit = limit_under_metric(_edge_error(program, device, criteria.measure, Edge("", seed.batch), seed).error)
    return replace(agreement, edges=edges, fault=worst_past(edges, limit), notes=notes)


def _on_the_rest(
    agreement: Agreement, judged: _Tally, program: Program, original: Original, device: Device
) -> Agreement:
    """Run all the other data. Under a metric only an overflow counts there, since that data may have no labels."""
    criteria = agreement.criteria
    measure = criteria.measure
    tally = _Tally(measure.unlabelled) if measure.needs_labels else judged
    apart = _Tally(measure.unlabelled)
    samples = agreement.samples
    for edge in criteria.rest():
        progress.report(f"Running all the data, {counted(samples, 'sample')} so far")
        expected = original.expected_without_labels(edge.batch, measure, criteria.mask)
        (tally if edge.is_promised else apart).add(edge, _estimate(program, device, measure, edge, expected)[0])
        if edge.is_promised:  # The loaded inputs are no part of the data.
            samples += edge.batch.size
        if len(tally.broken) == _MOST_KEPT:
            break
    agreement = replace(agreement, samples=samples)
    for each in (tally, apart):
        if each.broken:
            return replace(agreement, fault=EdgeError(each.broken[0], math.inf), broken=each.broken)
        if each.worst_of_one_sample > criteria.most_of_one_sample:
            return replace(agreement, fault=EdgeError(each.worst[0], each.worst_of_one_sample), broken=each.worst)
    if tally is judged and tally.estimate.error > criteria.budget:
        everything = Edge(f"on all {counted(samples, 'sample')}", tally.worst[0].batch)
        worst = [edge.batch for edge in tally.worst]
        return replace(agreement, fault=EdgeError(everything, tally.estimate.error), worst=worst)
    return agreement


def _edge_error(program: Program, device: Device, measure: Measure, edge: Edge, expected: Expected) -> EdgeError:
    estimate, failure = _estimate(program, device, measure, edge, expected)
    return EdgeError(edge, estimate.error, failure)


def _estimate(
    program: Program, device: Device, measure: Measure, edge: Edge, expected: Expected
) -> tuple[ErrorEstimate, str]:
    """Return the error on a batch with no labels, and why the program can't run there, if it can't."""
    try:
        outputs = device.run(program, edge.batch.inputs)
    except BadInput as refusal:
        return ErrorEstimate(measure.unlabelled, None), refusal.diagnostic.cause
    return ErrorEstimate.of(measure.unlabelled, [(expected, outputs)]), ""
