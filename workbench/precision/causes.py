"""Each node's accumulated error beside its own, so that a cause stands apart from its victims."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from workbench.accuracy.comparison import Comparison, ErrorTable, Row
from workbench.accuracy.metrics import difference, is_numeric
from workbench.model.reference import Reference
from workbench.model.structure import RANDOM_OPS
from workbench.network.dtypes import Array
from workbench.network.evaluation import LayerFailed
from workbench.precision.emulator import Emulator
from workbench.precision.pieces import Piece, Pieces
from workbench.program.formats import FORMATS, Setting
from workbench.runners.tensors import as_in_model, sources_of, stored_tensors
from workbench.support import progress

EMULATED = "the plan, emulated on the CPU, against onnxruntime in FP32"

_LARGEST_SETTING = 8
"""A constant this small is a setting such as an epsilon. In a larger one, a few weights near zero do no harm."""
_MOST_MISFITS_SHOWN = 3


@dataclass(frozen=True)
class PrecisionRow(Row):
    own_error: float = math.nan
    """The relative L2 error when the node is fed the reference's inputs."""
    precision: str = ""


@dataclass(frozen=True, repr=False)
class PrecisionComparison(Comparison):
    _misfits: Mapping[str, str] = field(default_factory=dict)
    _faults: Mapping[str, str] = field(default_factory=dict)
    """The nodes that give NaN or infinity from right inputs, each with the cause."""

    @property
    def misfits(self) -> tuple[str, ...]:
        """A sentence for each node with a constant that its type can't hold."""
        return tuple(f"'{node}': {text}" for node, text in self._misfits.items())

    @property
    def first_overflow(self) -> str | None:
        """The first node with a NaN or an infinity that the reference doesn't have."""
        return next((row.node for row in self.rows if row.relative_l2 == math.inf and row.nans + row.infs), None)

    def _findings(self) -> list[str]:
        lines = super()._findings()
        if (first := self.first_overflow) is not None:
            lines.append(f"The first NaN or infinity is at '{first}'. {self._faults.get(first, '')}".strip())
        if len(misfits := self.misfits) > _MOST_MISFITS_SHOWN:
            rest = f"{len(misfits) - _MOST_MISFITS_SHOWN:,} more nodes have constants that don't fit."
            misfits = (*misfits[:_MOST_MISFITS_SHOWN], rest)
        return [*lines, *misfits]


def compare_plan(
    emulator: Emulator, settings: Mapping[str, Setting], pieces: Pieces, inputs: Mapping[str, Array], table: ErrorTable
) -> PrecisionComparison:
    program, analysis, groups = emulator.program, emulator.analysis, dict[str, list[Piece]]()
    for piece in pieces:
        groups.setdefault(analysis.origins[piece.node], []).append(piece)
    uses = ((node, groups.get(node.name or "", [])) for node in program.original.graph)
    last_reader = {key: node.name for node, group in uses for key in (*_touched(group), *sources_of(program, node))}
    reference, precisions = Reference(program.original, inputs, program.dropped), analysis.precisions(settings)
    ours, truth, rows, faults = stored_tensors(program, inputs), dict(inputs), list[Row](), dict[str, str]()
    for node in reference.nodes:
        progress.report("Comparing", len(rows), len(reference.nodes))
        group, precision = groups.get(name := node.name or "", []), precisions.get(name, "")
        from_truth = _run(group, known := ChainMap(truth, ours))
        own = as_in_model(program, node, known.new_child(from_truth))
        ours |= from_truth if node.op_type in RANDOM_OPS else _run(group, ours)  # One draw serves all three.
        found, wanted = as_in_model(program, node, ours), reference.run(node, own)
        truth |= {key: value for key, value in wanted.items() if key in last_reader and key not in program.aliases}
        alone, touched = difference(own, wanted, table.mask), _touched(group)
        if alone and alone.relative_l2 == math.inf and alone.nans + alone.infs and precision:
            faults[name] = _fault((truth.get(key) for key in touched), precision)
        row = asdict(table.row(node, found, wanted))
        rows.append(PrecisionRow(**row, own_error=alone.relative_l2 if alone else math.nan, precision=precision))
        for key in (key for key in (*touched, *sources_of(program, node)) if last_reader[key] == name):
            ours.pop(key, None)
            truth.pop(key, None)
    written = {key for piece in pieces for key in piece.writes}
    errors = {name: math.inf for name in program.outputs if name in written} | table.errors
    notes = (*reference.notes, *table.notes)
    common = (*rows,), errors, table.tolerance, EMULATED, notes
    return PrecisionComparison(*common, misfits(emulator, settings), faults, unchecked=reference.unchecked)


def misfits(emulator: Emulator, settings: Mapping[str, Setting]) -> dict[str, str]:
    """The nodes with a constant that overflows their type, or that rounds to zero. Overflows come first."""
    analysis, overflows, underflows = emulator.analysis, {}, {}
    for site in (analysis.sites[name] for name, setting in settings.items() if setting.floats != "fp32"):
        precision = settings[site.name].floats
        form = FORMATS[precision]
        for value in filter(None, (analysis.nodes[site.name].inputs[position] for position in site.inputs)):
            if (array := analysis.constant(value.name)) is None:
                continue
            start = f"The constant '{value.name}' holds"
            if (peak := _peak(array)) > form.largest:
                overflows[site.origin] = f"{start} {peak:.3g}, which is infinite in {precision.upper()}."
            elif array.size <= _LARGEST_SETTING and (lost := (array != 0) & (abs(array) <= form.smallest / 2)).any():
                underflows[site.origin] = f"{start} {array[lost].flat[0]:.3g}, which is zero in {precision.upper()}."
    return overflows | underflows | overflows


def _touched(pieces: Pieces) -> list[str]:
    return [name for piece in pieces for name in (*piece.reads, *piece.writes)]


def _run(pieces: Iterable[Piece], known: Mapping[str, Array]) -> dict[str, Array]:
    """Nothing, where rounding has changed a size or an index so that this node or an earlier one can't run."""
    results: dict[str, Array] = {}
    named = ChainMap(results, known)  # type: ignore[arg-type]
    for piece in pieces:
        if not all(name in named for name in piece.reads):
            return {}
        try:
            results |= piece.run(named)
        except LayerFailed:
            return {}
    return results


def _peak(array: Array) -> float:
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if math.isfinite(peak) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _fault(arrays: Iterable[Any], precision: str) -> str:
    peak = max((_peak(array) for array in arrays if is_numeric(array) and array.dtype.kind == "f"), default=0.0)
    if precision in ("fp16", "bf16") and peak > (largest := FORMATS[precision].largest):
        return f"Its values reach {peak:.3g}, past the {largest:.5g} that {precision.upper()} holds."
    return f"In {precision.upper()} it gives NaN or infinity from right inputs, as 0/0 does after an underflow."
