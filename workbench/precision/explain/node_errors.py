"""Each node's accumulated error beside its own, so that a cause stands apart from its victims."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import onnx_ir as ir

from workbench.check.comparison.comparison import Comparison, ErrorTable, Row
from workbench.check.comparison.traces import traced_difference
from workbench.compile.formats import FORMATS, Setting
from workbench.data.metrics.arrays import is_numeric
from workbench.data.metrics.difference import Difference, difference
from workbench.devices.bodies import Recorder
from workbench.devices.tensors import as_in_model, sources_of, stored_tensors
from workbench.model.reference import Reference
from workbench.model.structure import RANDOM_OPS, holders_of, nodes_inside
from workbench.model.trace import Trace
from workbench.network.dtypes import Array
from workbench.precision.analysis import Analysis, Site
from workbench.precision.emulation.emulator import Emulator
from workbench.precision.emulation.pieces import Piece, Pieces
from workbench.precision.emulation.tracing import run_traced
from workbench.precision.guards.attention_masks import clamped, masked_tensors, peak
from workbench.precision.guards.value_bounds import is_idle_limit
from workbench.support import progress
from workbench.support.files import PathLike
from workbench.support.json_files import write_run
from workbench.support.notes import Note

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
    """This is a `Comparison` of an emulated plan. Its table also has each node's `own_error`.

    Attributes:
        first_overflow: The first node with a NaN or an infinity that the reference doesn't have, or None.
        misfits: A sentence for each node with a constant that its type can't hold.

    Example:
        >>> bench.compare(precision="fp16").first_overflow is None
        True
    """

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
        found = [row.node for row in self.rows if row.relative_l2 == math.inf and row.nans + row.infs]
        # In a loop, the nodes before the cause have them too.
        diverging = {row.node for row in self.rows if row.diverges}
        return next((node for node in found if node in diverging), next(iter(found), None))

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data, which `--json` prints."""
        own = {"misfits": list(self.misfits), "faults": dict(self._faults), "first_overflow": self.first_overflow}
        return super().to_dict() | own

    def save(self, path: PathLike) -> None:
        """Write a run file, which `wb.read_run` opens.

        Args:
            path: The JSON file to write.

        Example:
            >>> bench.compare(precision="fp16").save("half.json")
        """
        # Version 1 of the file has the misfits by node, where `--json` has a list of sentences.
        content = self.to_dict() | {"misfits": dict(self._misfits)}
        write_run(path, "comparison", **content)

    def _findings(self) -> list[Note]:
        found = super()._findings()
        first = self.first_overflow
        if first is not None:
            text = f"The first NaN or infinity is at '{first}'. {self._faults.get(first, '')}".strip()
            found.append(Note.info("first-overflow", text, [first]))
        nodes = list(self._misfits)
        for node, text in zip(nodes[:_MOST_MISFITS_SHOWN], self.misfits, strict=False):
            found.append(Note.info("constant-misfit", text, [node]))
        if rest := nodes[_MOST_MISFITS_SHOWN:]:
            found.append(Note.info("more-misfits", f"{len(rest):,} more nodes have constants that don't fit.", rest))
        return found


def compare_plan(
    emulator: Emulator, settings: Mapping[str, Setting], pieces: Pieces, inputs: Mapping[str, Array], table: ErrorTable
) -> PrecisionComparison:
    program = emulator.program
    comparer = _NodeComparer(emulator, settings, pieces, inputs, table)
    for done, node in enumerate(comparer.reference.nodes):
        progress.report("Comparing", done, len(comparer.reference.nodes))
        comparer.compare(node)
    written = {key for piece in pieces for key in piece.writes}
    errors = {name: math.inf for name in program.outputs if name in written} | table.errors
    return PrecisionComparison(
        rows=tuple(comparer.rows),
        errors=errors,
        tolerance=table.tolerance,
        source=EMULATED,
        notes=(*comparer.reference.notes, *table.notes),
        unchecked=comparer.reference.unchecked,
        _misfits=misfits(emulator, settings),
        _faults=comparer.faults,
    )


class _NodeComparer:
    """A comparer runs each of the user's nodes in the reference, and under the plan from our inputs and from its."""

    def __init__(
        self,
        emulator: Emulator,
        settings: Mapping[str, Setting],
        pieces: Pieces,
        inputs: Mapping[str, Array],
        table: ErrorTable,
    ) -> None:
        program = emulator.program
        self._program = program
        self._table = table
        self._precisions = emulator.analysis.precisions(settings)
        self._inner = Recorder(program).names
        holders = holders_of(program.original.graph)
        self._groups = defaultdict[str, list[Piece]](list)
        for piece in pieces:
            name = emulator.analysis.origins[piece.node]
            while name in holders:
                name = holders[name]
            self._groups[name].append(piece)
        self._last_reader = {key: node.name for node in program.original.graph for key in self._used_by(node)}
        """The liveness of each tensor: it is dropped after this node."""
        self._ours = stored_tensors(program, inputs)
        self._truth = dict(inputs)
        self.reference = Reference(program.original, inputs, program.dropped)
        masked = masked_tensors(emulator.analysis.clamping(settings))
        self._masked = {name for key in masked for name in (key, *self._inner.get(key, ()))}
        """The tensors that hold a clamped mask. The reference's are clamped too, as the Softmax can't tell."""
        self.rows = list[Row]()
        self.faults = dict[str, str]()

    def compare(self, node: ir.Node) -> None:
        program = self._program
        ours = self._ours
        truth = self._truth
        group = self._groups[node.name or ""]
        known = ChainMap(truth, ours)
        from_truth, draws = run_traced(group, known, self._inner)
        own = as_in_model(program, node, known.new_child(from_truth))
        if node.op_type in RANDOM_OPS:  # One draw serves all three runs.
            results, trace = from_truth, draws
        else:
            results, trace = run_traced(group, ours, self._inner)
        if inside := nodes_inside(node):
            self._compare_inside(inside, group, trace, self.reference.inside(node, trace))
        ours |= results
        found = as_in_model(program, node, ours)
        wanted = self.reference.run(node, own)
        wanted |= {name: clamped(wanted[name]) for name in self._masked & wanted.keys()}
        truth |= {key: x for key, x in wanted.items() if key in self._last_reader and key not in program.aliases}
        alone = difference(own, wanted, self._table.mask)
        # A node with bodies has the error of their nodes, and none of its own.
        if inside and node.name not in self._precisions:
            alone = None
        self._add(self._table.row(node, found, wanted), alone, map(truth.get, _touched(group)), wanted.values())
        for key in self._used_by(node):
            if self._last_reader[key] == node.name:
                ours.pop(key, None)
                truth.pop(key, None)

    def _compare_inside(self, nodes: Sequence[ir.Node], group: Pieces, ours: Trace, wanted: Trace) -> None:
        wanted.runs |= {name: list(map(clamped, wanted.runs[name])) for name in self._masked & wanted.runs.keys()}
        _, own = run_traced(group, ChainMap(self._truth, self._ours), self._inner, wanted)
        for node, row in zip(nodes, self._table.inner_rows(nodes, ours, wanted), strict=True):
            alone = traced_difference((y.name or "" for y in node.outputs), own, wanted, self._table.mask)
            self._add(row, alone, self._traced(node.inputs, wanted), self._traced(node.outputs, wanted))

    def _traced(self, values: Iterable[ir.Value | None], trace: Trace) -> Iterator[Any]:
        for name in (x.name or "" for x in values if x):
            yield from trace.runs.get(name, [self._truth.get(name)])

    def _add(self, row: Row, alone: Difference | None, touched: Iterable[Any], results: Iterable[Any]) -> None:
        precision = self._precisions.get(row.node, "")
        if alone and alone.relative_l2 == math.inf and alone.nans + alone.infs and precision:
            self.faults[row.node] = _fault(touched, results, precision)
        own_error = alone.relative_l2 if alone else math.nan
        self.rows.append(PrecisionRow(**asdict(row), own_error=own_error, precision=precision))

    def _used_by(self, node: ir.Node) -> list[str]:
        return [*_touched(self._groups[node.name or ""]), *sources_of(self._program, node)]


def misfits(emulator: Emulator, settings: Mapping[str, Setting]) -> dict[str, str]:
    """Return the nodes with a constant that overflows their type, or that rounds to zero. Overflows come first."""
    analysis = emulator.analysis
    overflows = {}
    underflows = {}
    fused = {name for norm in analysis.fused(settings).values() for name in norm.members}
    for name, setting in settings.items():
        if setting.floats == "fp32" or name in fused:
            continue
        site = analysis.sites[name]
        form = FORMATS[setting.floats]
        precision = setting.floats.upper()
        for constant, array in _lowered_constants(analysis, site):
            start = f"The constant '{constant}' holds"
            largest = peak(array)
            if largest > form.largest:
                overflows[site.origin] = f"{start} {largest:.3g}, which is infinite in {precision}."
            elif array.size <= _LARGEST_SETTING:
                lost = array[(array != 0) & (abs(array) <= form.smallest / 2)]
                if lost.size:
                    underflows[site.origin] = f"{start} {lost.flat[0]:.3g}, which is zero in {precision}."
    return overflows | {node: text for node, text in underflows.items() if node not in overflows}


def _lowered_constants(analysis: Analysis, site: Site) -> Iterator[tuple[str, Array]]:
    """Yield the constants that take a site's float type, except clamped masks and limits that do nothing."""
    node = analysis.nodes[site.name]
    masks = analysis.bounds.masks.get(site.name, ())
    for position in site.inputs:
        value = node.inputs[position]
        if value is None or position in masks:
            continue
        array = analysis.constant(value.name)
        if array is not None and not is_idle_limit(node, array):
            yield value.name or "", array


def _touched(pieces: Pieces) -> list[str]:
    return [name for piece in pieces for name in (*piece.reads, *piece.writes)]


def _fault(touched: Iterable[Any], results: Iterable[Any], precision: str) -> str:
    largest = FORMATS[precision].largest
    for subject, arrays in (("Its values", results), ("The values that it reads", touched)):
        reach = max((peak(array) for array in arrays if is_numeric(array) and array.dtype.kind == "f"), default=0.0)
        if precision in ("fp16", "bf16") and reach > largest:
            return f"{subject} reach {reach:.3g}, past the {largest:.5g} that {precision.upper()} holds."
    return f"In {precision.upper()} it gives NaN or infinity from right inputs, as 0/0 does after an underflow."
