"""Where a release that computes int64 as int32 goes wrong, on the sample and at the top of the range."""

from __future__ import annotations

import numpy as np

from workbench.check.verdict.partial_runs import MOST_ELEMENTS, Layout, PartialRun
from workbench.compile.conversion.conversion import Conversion
from workbench.data.ranges.size_range import Point
from workbench.importers.releases.types import beyond_int32
from workbench.network import dims
from workbench.network.allowance import bytes_of
from workbench.network.dtypes import INT64, Array, rounded
from workbench.network.graph import Call
from workbench.network.layers.control import nested_calls
from workbench.network.layers.fill import Fill
from workbench.network.layers.pointwise import Cast, ElementWise
from workbench.network.layers.reduction import Cumulative, Reduce
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note
from workbench.targets import features

# The run on the sample may compute so many elements for each byte of the weights and the inputs.
_ELEMENTS_PER_BYTE = 256
_ON_THE_SAMPLE = "on the sample"


def overflow_faults(conversion: Conversion) -> dict[int, Diagnostic]:
    """Find the first node that meets an integer beyond int32 on the sample, or by a formula of the greatest sizes."""
    if conversion.target.has(features.INT64) or conversion.blockers:
        return {}
    network = conversion.network
    samples = conversion.samples
    large = {
        x: _too_large(rounded(samples[name], x.type.dtype)) for name, x in network.inputs.items() if name in samples
    }
    for call in network.calls:
        if found := next(filter(None, (large.get(x) for x in call.inputs if x)), None):
            return _fault(conversion, call, found, _ON_THE_SAMPLE)
    layout = Layout(conversion)
    faults, _ = _first_overflow(layout, conversion.range.sample, _ON_THE_SAMPLE, affordable_elements(conversion))
    return faults or overflow_at_tops(layout, 0)[0] or _overflow_of_positions(layout)


def overflow_at_tops(layout: Layout, most_elements: float) -> tuple[dict[int, Diagnostic], list[Note]]:
    """Run the max of each profile as far as `most_elements` allow. The notes say where that was not far enough."""
    conversion = layout.conversion
    notes: list[Note] = []
    if conversion.target.has(features.INT64):
        return {}, notes
    for top, place in tops_of(conversion):
        faults, is_complete = _first_overflow(layout, top, place, most_elements)
        if faults:
            return faults, []
        if not is_complete:
            text = f"Integers that come from data were not checked {place}, which is too much for the CPU to run."
            notes.append(Note.warning("int64-unchecked", text))
    return {}, notes


def overflow_notes(conversion: Conversion) -> list[Note]:
    ports = (*conversion.model.graph.inputs, *conversion.model.graph.outputs)
    has_wide_port = any(x.dtype is not None and x.dtype.name == "INT64" for x in ports)
    computes = any(_may_grow(call) for step in conversion.finish() for call in nested_calls(step.calls))
    if conversion.target.has(features.INT64) or not (has_wide_port or computes):
        return []
    checked = "for the constants and on the sample only"
    if conversion.range.varying:
        checked = "for the constants, on the sample and for the greatest sizes, but not on other data"
    text = (
        f"{conversion.target.title} has no int64, so it takes, computes and gives int32 in its place. That every "
        f"integer fits was checked {checked}."
    )
    return [Note.warning("no-int64", text)]


def affordable_elements(conversion: Conversion) -> int:
    """Return how many elements a run on the sample may compute."""
    given = conversion.network.weight_bytes + bytes_of(conversion.samples.values())
    return MOST_ELEMENTS + _ELEMENTS_PER_BYTE * given


def tops_of(conversion: Conversion) -> list[tuple[Point, str]]:
    """Return the max of each profile that is not the sample's sizes, with words for that place."""
    sizes = conversion.range
    return [(each.ends[2], each.place(each.ends[2])) for each in sizes.profiles if each.ends[2] != sizes.sample]


def _first_overflow(
    layout: Layout, point: Point, place: str, most_elements: float
) -> tuple[dict[int, Diagnostic], bool]:
    """Return the first fault, after which all is wrong anyway, and whether all that may overflow was run."""
    grown = [y for call, _ in layout.entries if _may_grow(call) for y in call.outputs]
    run = PartialRun(layout, point, grown, most_elements)
    for call in run:
        if found := next(filter(None, (_too_large(run.arrays[y]) for y in call.outputs)), None):
            return _fault(layout.conversion, call, found, place), True
    return {}, run.is_complete


def _overflow_of_positions(layout: Layout) -> dict[int, Diagnostic]:
    conversion = layout.conversion
    calls = [call for call, tests in layout.entries if not tests and _may_grow(call)]
    for top, place in tops_of(conversion):
        for call in calls:
            span = conversion.positions.span(call.outputs[0])
            ends = [dims.evaluate(end, top) or 0 for end in (span.least, span.greatest)] if span else []
            if found := beyond_int32(np.array(ends, object), but_no_end=True):
                return _fault(conversion, call, found, place)
    return {}


def _may_grow(call: Call) -> bool:
    is_arithmetic = isinstance(call.layer, Cast | ElementWise | Reduce | Cumulative | Fill) or not call.layer.foldable
    return is_arithmetic and any(y.type.dtype == INT64 for y in call.outputs)


def _too_large(values: Array) -> int | None:
    return beyond_int32(values, but_no_end=True) if values.dtype == INT64 else None


def _fault(conversion: Conversion, call: Call, found: int, place: str) -> dict[int, Diagnostic]:
    start = "On the sample" if place == _ON_THE_SAMPLE else f"{place[0].upper()}{place[1:]},"
    cause = (
        f"{start} it meets the integer {found}, but {conversion.target.title} computes int64 as int32, and would "
        f"have {(found + 2**31) % 2**32 - 2**31} or the nearest limit in its place."
    )
    hint = "Keep the integers below 2^31, or deploy on a release that has int64."
    return {call.origin: Diagnostic("build", cause, hint, conversion.location(call.origin))}
