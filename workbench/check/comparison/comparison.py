"""Every node's outputs against the reference's. Statistics are kept, never activations."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from workbench.check.amplifiers import find_amplifiers
from workbench.check.comparison.plain_session import plain_session_notes
from workbench.check.comparison.traces import traced_difference
from workbench.check.output_forms import forms_of
from workbench.check.steering import SteeredReference
from workbench.compile.program import Program
from workbench.data.batch import Batch
from workbench.data.metrics.difference import Difference, difference
from workbench.data.metrics.forms import Form
from workbench.data.metrics.measures import Measure
from workbench.devices.bodies import Recorder
from workbench.devices.device import Device
from workbench.model.structure import nodes_inside
from workbench.model.trace import Trace
from workbench.network.dtypes import Array
from workbench.support import progress
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.json_files import write_run
from workbench.support.notes import Note, distinct, lines_of, notes_data
from workbench.support.wording import counted, listed

if TYPE_CHECKING:
    import pandas as pd

FAULT_TRACED = "fault-traced"
NOTHING_COMPARED = "nothing-compared"
_NOT_RUN = "not-compared"
_WRONG_SHAPE = "wrong-shape"

# Where terms cancel, as in the mean of centred values, FP32's own rounding is large beside the result.
_ROUNDING_NOISE = 1e-5


@dataclass(frozen=True)
class Row:
    """The figures of a node's worst output. They are NaN where one side has no tensor to compare."""

    node: str
    op: str
    max_abs_error: float = math.nan
    relative_l2: float = math.nan
    cosine: float = math.nan
    sqnr_db: float = math.nan
    nans: int = 0
    infs: int = 0
    diverges: bool = False


@dataclass(frozen=True, repr=False)
class Comparison:
    """A comparison has the error of each node and of each output against the reference.

    Attributes:
        verdict: "passed", "failed" or "unchecked".
        passed: Whether the verdict is "passed".
        error: The relative L2 error of the worst output, as a fraction.
        errors: The error of each output: the relative L2 error of its worst part, or the share of classes that differ.
        tolerance: The error that was allowed, as a fraction.
        first_divergence: The first node whose error is past the tolerance, or that a fault was traced to, or None.
        culprits: On a device, the nodes of the smallest part that is wrong by itself. The last gives the wrong result.
        unchecked: The outputs that depend on a node which no reference could run, or in which another
            reference gives nothing to compare.
        table: A DataFrame of `node`, `op`, `max_abs_error`, `relative_l2`, `cosine`, `sqnr_db`, `nans`, `infs` and
            `diverges`. A node has no figures where the repaired model has no such tensor, as after folding.
        source: Where the numbers come from.
        notes: What else to know.

    Example:
        >>> comparison = bench.compare()
        >>> comparison.passed, comparison.first_divergence
        (True, None)
    """

    rows: tuple[Row, ...]
    errors: Mapping[str, float]
    tolerance: float
    source: str
    notes: tuple[Note, ...] = ()
    unchecked: tuple[str, ...] = field(default=(), kw_only=True)
    measure: str = field(default="", kw_only=True)
    """For a tuning, what its budget bounds. `errors` then holds just that, on its data."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each node, in the model's order. Those of a body come before the node that holds it."""
        import pandas as pd

        columns = [column.name for column in fields(self.rows[0] if self.rows else Row)]
        return pd.DataFrame(map(asdict, self.rows), columns=columns)

    @property
    def error(self) -> float:
        """The relative L2 error of the worst output."""
        return max(self.errors.values(), default=0.0)

    @property
    def verdict(self) -> str:
        """One of "passed", "failed" and "unchecked"."""
        if not self.error <= self.tolerance:
            return "failed"
        return "unchecked" if self.unchecked else "passed"

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def culprits(self) -> tuple[str, ...]:
        """On a device, the nodes of the smallest part that is wrong by itself. The last gives the wrong result."""
        return next((note.nodes for note in self.notes if note.code == FAULT_TRACED), ())

    @property
    def first_divergence(self) -> str | None:
        """The name of the first node whose error is past the tolerance, or of that which a fault was traced to."""
        if self.culprits:
            return self.culprits[-1]
        return next((row.node for row in self.rows if row.diverges), None)

    def plot(self) -> Any:
        """Return a plotly figure of each node's error."""
        from workbench.check.comparison.plots import error_by_node

        return error_by_node(self.table, self.tolerance, self.source)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it and `save` writes it."""
        return {
            "source": self.source,
            "verdict": self.verdict,
            "passed": self.passed,
            "unchecked": list(self.unchecked),
            "error": self.error,
            "errors": dict(self.errors),
            "measure": self.measure,
            "tolerance": self.tolerance,
            "first_divergence": self.first_divergence,
            **notes_data(self.notes),
            "rows": [asdict(row) for row in self.rows],
        }

    def save(self, path: PathLike) -> None:
        """Write a run file, which `wb.read_run` opens.

        Args:
            path: The JSON file to write.

        Example:
            >>> bench.compare().save("run.json")
            >>> wb.read_run("run.json").passed
            True
        """
        write_run(path, "comparison", **self.to_dict())

    def __repr__(self) -> str:
        lines = [f"Compared {self.source}.", headline_of(self), *lines_of(self._findings()), *lines_of(self.notes)]
        return "\n".join(lines)

    def _findings(self) -> list[Note]:
        name = self.first_divergence
        first = next((row for row in self.rows if row.node == name), None)
        if first is not None:
            text = f"The first node to diverge is '{first.node}' ({first.op}), by {first.relative_l2:.3g}."
            return [Note.info("first-divergence", text, [first.node])]
        if any(note.code == _NOT_RUN for note in self.notes):
            return [Note.info("no-divergence", "No node that ran diverges.")]
        return [Note.info("no-divergence", "No node diverges.")]


def headline_of(comparison: Comparison) -> str:
    """Return the sentence that sets the worst output's error against the tolerance."""
    side = "past" if comparison.verdict == "failed" else "within"
    limit = f"{side} the tolerance {comparison.tolerance:g}"
    measure = comparison.measure or "worst output's relative L2 error"
    figure = f"{measure} is {comparison.error:.3g}, {limit}."
    if not comparison.unchecked:
        return f"The {figure}"
    outputs = listed(comparison.unchecked)
    if any(note.code == NOTHING_COMPARED for note in comparison.notes):
        return f"Unchecked: these inputs show nothing of {outputs}. The {figure}"
    return f"Unchecked: there is no reference for {outputs}. Going on from our values, the {figure}"


def findings_of(comparison: Comparison) -> list[Note]:
    """Return what the rows show, such as the first node to diverge. This is an internal interface."""
    return comparison._findings()


class ErrorTable:
    """Collects the rows of a comparison."""

    def __init__(self, forms: Mapping[str, Form], tolerance: float, mask: Array | None) -> None:
        if not tolerance >= 0:
            raise BadInput(f"The tolerance must be zero or more, but is {tolerance}.")
        self.tolerance = tolerance
        self.mask = mask
        self._forms = forms
        self._ours: dict[str, Any] = {}
        self._wanted: dict[str, Any] = {}
        self._notes: list[Note] = []
        self._not_run: list[str] = []
        self._cut_short: list[str] = []
        self._sizes: dict[str | None, float] = {}

    @property
    def errors(self) -> dict[str, float]:
        """The error of each of the model's outputs that both sides have given."""
        return Measure(self._forms).by_output(self._ours, self._wanted, Batch({}, real=self.mask))

    def row(self, node: ir.Node, ours: Mapping[str, Any], wanted: Mapping[str, Any]) -> Row:
        for name in (name for name in wanted if name in ours and name in self._forms):
            self._ours[name] = ours[name]
            self._wanted[name] = wanted[name]
        found = difference(ours, wanted, self.mask)
        return Row(node.name or "", node.op_type) if found is None else self.row_of(node, found)

    def inner_rows(self, nodes: Sequence[ir.Node], ours: Trace, wanted: Trace) -> list[Row]:
        """Return the rows of the nodes in one node's bodies, each over all the times that it ran.

        A loop carries an error round to the nodes before its cause, so those are not said to diverge.
        """
        rows = [self._inner_row(node, ours, wanted) for node in nodes]
        suspects = {y.name: n for n, node in enumerate(nodes) if rows[n].diverges for y in node.outputs}
        for name, run in (each for each in wanted.order if each[0] in suspects):
            found = difference(ours.at([name], run), wanted.at([name], run), self.mask)
            if found and found.relative_l2 > self.tolerance:
                return [replace(row, diverges=False) if n < suspects[name] else row for n, row in enumerate(rows)]
        return rows

    def _inner_row(self, node: ir.Node, ours: Trace, wanted: Trace) -> Row:
        names = [value.name for value in node.outputs if value.name]
        if wanted.runs.keys().isdisjoint(names):
            self._not_run.append(node.name or "")
        elif not (ours.cut_short | wanted.cut_short).isdisjoint(names):
            self._cut_short.append(node.name or "")
        if (found := traced_difference(names, ours, wanted, self.mask)) is None:
            return Row(node.name or "", node.op_type)
        return self.row_of(node, found)

    @property
    def notes(self) -> list[Note]:
        notes = list(self._notes)
        if self._not_run:
            count = counted(len(self._not_run), "node")
            text = f"Not compared: {count} in bodies did not run on these inputs: {listed(self._not_run, most=3)}."
            notes.append(Note.warning(_NOT_RUN, text, self._not_run))
        if self._cut_short:
            text = f"The rows of {listed(self._cut_short, most=3)} cover only the first iterations of their loop."
            notes.append(Note.info("loop-cut-short", text, self._cut_short))
        return notes

    def row_of(self, node: ir.Node, found: Difference) -> Row:
        """Return the row of a node. They must come in the model's order."""
        if found.wrong_shape and not any(note.code == _WRONG_SHAPE for note in self._notes):
            text = f"'{node.name}' is the first node whose output has another shape than the reference's."
            self._notes.append(Note.warning(_WRONG_SHAPE, text, [node.name or ""]))
        figures = (found.max_abs_error, found.relative_l2, found.cosine, found.sqnr_db, found.nans, found.infs)
        return Row(node.name or "", node.op_type, *figures, self._diverges(node, found))

    def _diverges(self, node: ir.Node, found: Difference) -> bool:
        self._sizes.update((value.name, found.reference_rms) for value in node.outputs)
        size = max((self._sizes.get(value.name, 0.0) for value in node.inputs if value is not None), default=0.0)
        return found.relative_l2 > self.tolerance and found.max_abs_error > _ROUNDING_NOISE * min(size, 1.0)


def compare_nodes(
    program: Program,
    inputs: Mapping[str, Array],
    device: Device,
    tolerance: float,
    *,
    mask: Array | None = None,
    notes: Iterable[Note] = (),
    reference_inputs: Mapping[str, Array] | None = None,
    anchors: Collection[str] = (),
) -> Comparison:
    """Run `program` on `device` beside onnxruntime, a node at a time. The reference may have a state of its own.

    After each of the `anchors` it goes on from our values, and so those nodes have no figures.
    """
    reference = SteeredReference(program.original, reference_inputs or inputs, program.dropped)
    table = ErrorTable(forms_of(program), tolerance, mask)
    inner = Recorder(program)
    told = [*notes, *program.notes]
    rows = list[Row]()
    outputs: dict[str, Any] = {}
    ours = device.tensors(program, inputs, inner, told)
    for done, (node, found) in enumerate(zip(reference.nodes, ours, strict=True)):
        progress.report("Comparing", done, len(reference.nodes))
        if inside := nodes_inside(node):
            wanted = reference.inside(node, inner.trace)
            rows += table.inner_rows(inside, inner.trace, wanted)
            inner.trace.drop(wanted.runs)
        row = table.row(node, found, reference.follow(node, found, anchors))
        rows.append(Row(row.node, row.op) if node.name in anchors else row)
        outputs |= {name: array for name, array in found.items() if name in program.outputs}
    told += [*reference.notes, *table.notes]
    if not reference.unchecked and not reference_inputs:
        told += plain_session_notes(program, inputs, lambda: outputs, mask)
    source = f"{device.source(program)}, against onnxruntime"
    return Comparison(tuple(rows), table.errors, tolerance, source, distinct(told), unchecked=reference.unchecked)


def compare_model(
    program: Program, device: Device, tolerance: float, mask: Array | None, notes: Sequence[Note]
) -> Comparison:
    """Compare on the program's sample. Where the model itself blows up rounding, compare before and after that."""
    inputs = program.sample
    found = compare_nodes(program, inputs, device, tolerance, mask=mask, notes=notes)
    if found.verdict != "failed" or program.plan is not None:
        return found
    amplifiers = find_amplifiers(program, inputs, lambda: device.tensors(program, inputs, Recorder(program), []))
    if amplifiers is None:
        return found
    notes = [*notes, amplifiers.note]
    return compare_nodes(program, inputs, device, tolerance, mask=mask, notes=notes, anchors=amplifiers.anchors)
