"""A model against another one or a function. A first run pairs their tensors, and a second measures the pairs."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from workbench.check import tolerances
from workbench.check.comparison.comparison import NOTHING_COMPARED, Comparison, ErrorTable, Row
from workbench.check.comparison.others.other import Other
from workbench.check.comparison.others.pairing import Pair, pair_tensors
from workbench.check.comparison.others.parting import parting_at
from workbench.check.comparison.others.ports import notes_on_names, pair_outputs
from workbench.check.comparison.others.sides import Arrays, Side, program_tensors
from workbench.check.comparison.others.sketches import MASKED
from workbench.check.output_forms import forms_of
from workbench.compile.program import Program
from workbench.data.batch import Batch
from workbench.data.metrics.arrays import is_numeric, unpadded, wide
from workbench.data.metrics.difference import Difference
from workbench.data.metrics.measures import Measure
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device
from workbench.model.structure import RANDOM_OPS, inner_first
from workbench.network.dtypes import BFLOAT16, FLOAT16, Array
from workbench.support import progress
from workbench.support.errors import Unavailable
from workbench.support.notes import Note, distinct
from workbench.support.wording import counted, listed, shape_text

_ROUNDING = 1e-5
_UNRELATED = 0.5
_MOST_ORDERS = 24
_NO_CLASS = -1
_HIDING = -50.0
"""A score this low leaves nothing after a softmax."""
_STEERED = Note.warning(
    "compared-in-parts",
    "The model blows up rounding errors, as a quantizer does. So wherever a tensor differed by no more than rounding, "
    "the reference went on from ours.",
)
_SAME_NOISE = Note.info("reference-random-draw", "Where both draw noise of one kind, the reference goes on from ours.")


@dataclass(frozen=True)
class PairedRow(Row):
    counterpart: str = ""
    """The reference's node or module that gives the same tensor. Empty if none does."""


@dataclass(frozen=True, repr=False)
class PairedComparison(Comparison):
    """A comparison with another model or a function. Its table also names each node's counterpart there.

    Example:
        found = bench.compare(reference="other.onnx")
        print(found.first_divergence, found.counterpart)
    """

    @property
    def counterpart(self) -> str | None:
        """The reference's node or module that stands for `first_divergence`."""
        return next((getattr(row, "counterpart", "") for row in self.rows if row.diverges), None)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data, which `--json` prints."""
        return super().to_dict() | {"counterpart": self.counterpart}


@dataclass(frozen=True)
class Contest:
    """What is held to a reference."""

    program: Program
    device: Device
    plain: Program
    """The program with no plan, whose rounding would blur which tensors are the same."""
    usual: float
    """The default tolerance, unless the reference computes in a narrower float."""
    tolerance: float | None
    mask: Array | None


def compare_with(contest: Contest, other: Other, notes: list[Note]) -> PairedComparison:
    """Compare on the program's sample. Where the model itself blows up rounding, compare between those places."""
    comparer = _Comparer(contest, other, notes)
    found = comparer.compare(is_steered=False)
    if found.verdict != "failed" or contest.program.plan is not None or contest.device.is_the_target:
        return found
    steered = comparer.compare(is_steered=True)
    if steered.verdict == found.verdict and steered.first_divergence == found.first_divergence:
        return found
    if steered.verdict != "failed" and steered.first_divergence is not None:  # Rounding is not all that differs.
        return found
    return replace(steered, notes=(*steered.notes, _STEERED))


class _Comparer:
    def __init__(self, contest: Contest, other: Other, notes: list[Note]) -> None:
        self._contest = contest
        self._other = other
        self._notes = notes
        self._draws = list[Any]()
        self._ours = Side.of(contest.plain.original.graph)
        try:
            outputs = self._sketch(contest.plain, Emulation())
        except Unavailable:  # Only the device has the plugin.
            outputs = self._sketch(contest.program, contest.device)
        for arrays in other.tensors(self._draws):
            progress.report("Running the reference")
            other.side.sketch(arrays)
        self._tolerance = self._usual_tolerance() if contest.tolerance is None else contest.tolerance
        self._outputs = pair_outputs(outputs, other.outputs, are_named=other.are_outputs_named)
        self._pairs = pair_tensors(self._ours, other.side, {**other.inputs, **self._outputs}, self._tolerance)

    def compare(self, *, is_steered: bool) -> PairedComparison:
        contest = self._contest
        program = contest.program
        other = self._other
        table = ErrorTable({}, self._tolerance, contest.mask)
        notes = [*self._notes, *program.notes]
        outputs = dict[str, Any]()
        differences = dict[str, Difference]()
        rounding = min(_ROUNDING, self._tolerance / 100)
        for name, ours, theirs in self._in_step(outputs, notes):
            progress.report("Comparing", len(differences), len(self._pairs))
            pair = self._pairs[name]
            if name in self._outputs:
                differences[name] = Difference().add(ours, theirs, contest.mask)
            else:
                differences[name] = _inner_difference(ours, theirs, pair, contest.mask)
            if is_steered and name not in self._outputs and _is_rounding(ours, theirs, rounding):
                other.go_on_from({pair.theirs: ours.reshape(theirs.shape)})
        outputs = _all_outputs(program, contest.device, outputs)
        wanted = {name: other.outputs[its] for name, its in self._outputs.items()}
        errors = Measure(forms_of(program)).by_output(outputs, wanted, Batch({}, real=contest.mask))
        rows, findings = self._rows(table, differences)
        notes += [*findings, *_notes_on_shapes(outputs, wanted), *self._notes_on_pairs(rows), *other.notes]
        agrees = all(error <= self._tolerance for error in errors.values())
        blank = _blank_outputs(wanted, contest.mask) if agrees else []
        unchecked = [name for name, its in self._outputs.items() if its in other.unchecked]
        if blank:
            text = f"On these inputs the reference has nothing but zeros, padding or NaN in {listed(blank)}."
            notes.append(Note.warning(NOTHING_COMPARED, f"{text} Give inputs on which it finds something."))
        return PairedComparison(
            tuple(rows),
            errors,
            self._tolerance,
            f"{self._source()}, against {other.title}",
            distinct(notes),
            unchecked=tuple(dict.fromkeys([*unchecked, *blank])),
        )

    def _sketch(self, program: Program, device: Device) -> Arrays:
        """Sketch our tensors, keep our random draws, and return our outputs."""
        outputs = dict[str, Any]()
        self._draws.clear()
        self._ours.sketch(program.sample)
        for arrays in program_tensors(program, device, []):
            progress.report("Running the model")
            self._ours.sketch(arrays)
            outputs |= {name: x for name, x in arrays.items() if name in program.outputs}
            makers = ((self._ours.makers[name], x) for name, x in arrays.items())
            self._draws += [(maker.node, x) for maker, x in makers if maker.op in RANDOM_OPS]
        return _all_outputs(program, device, outputs)

    def _usual_tolerance(self) -> float:
        types = {sketch.dtype for sketch in self._other.side.sketches.values()}
        narrow = [name for name, dtype in (("fp16", FLOAT16), ("bf16", BFLOAT16)) if dtype in types]
        return max(self._contest.usual, tolerances.usual_in(narrow) if narrow else 0.0)

    def _source(self) -> str:
        contest = self._contest
        source = contest.device.source(contest.program)
        return contest.program.labelled(source) if isinstance(contest.device, Emulation) else source

    def _in_step(self, outputs: dict[str, Any], notes: list[Note]) -> Iterator[tuple[str, Any, Any]]:
        """Yield each pair as the reference gets to it. Ours is run only so far, and `outputs` gets the model's."""
        program = self._contest.program
        partners = defaultdict(list)
        for name, pair in self._pairs.items():
            if self._ours.makers[name].node is not None:
                partners[pair.theirs].append(name)
        unread = {name for names in partners.values() for name in names}
        nodes = zip(program.original.graph, program_tensors(program, self._contest.device, notes), strict=True)
        held = dict[str, Any]()

        def advance() -> bool:
            node, arrays = next(nodes, (None, {}))
            held.update((name, x) for name, x in arrays.items() if name in unread)
            outputs.update((name, x) for name, x in arrays.items() if name in program.outputs)
            unread.difference_update(arrays, (y.name for y in node.outputs) if node else ())
            return node is not None

        for arrays in self._other.tensors(self._draws):
            for its, theirs in arrays.items():
                for name in partners.get(its, ()):
                    while name in unread and advance():
                        pass
                    if name in held:
                        yield name, held.pop(name), theirs
        while advance():
            pass

    def _rows(self, table: ErrorTable, differences: Mapping[str, Difference]) -> tuple[list[PairedRow], list[Note]]:
        rows = dict[str, PairedRow]()
        first = None
        for node in inner_first(self._contest.program.original.graph):
            name = node.name or ""
            measured = [y.name for y in node.outputs if y.name and y.name in differences]
            if not measured:
                rows[name] = PairedRow(name, node.op_type)
                continue
            worst = max(measured, key=lambda each: differences[each].relative_l2)
            counterpart = self._other.side.makers[self._pairs[worst].theirs].name
            rows[name] = PairedRow(**asdict(table.row_of(node, differences[worst])), counterpart=counterpart)
            if first is None and rows[name].diverges:
                first = worst
        if first is None:
            return list(rows.values()), []
        parting = parting_at(first, self._ours, self._other, self._pairs, self._tolerance)
        blamed = rows[parting.node]
        rows[parting.node] = replace(rows[self._ours.makers[first].name], node=blamed.node, op=blamed.op)
        return list(rows.values()), list(parting.notes)

    def _notes_on_pairs(self, rows: list[PairedRow]) -> list[Note]:
        notes = notes_on_names(self._other.inputs, "input")
        if self._other.are_outputs_named:
            notes += notes_on_names(self._outputs, "output")
        computing = {x.name for x in self._ours.makers.values() if x.node is not None and x.source == "data"}
        alone = [row.node for row in rows if row.node in computing and not row.counterpart]
        if alone:
            text = f"No counterpart was found for {len(alone):,} of {counted(len(computing), 'node')}."
            notes.append(Note.info("no-counterpart", f"{text} The verdict is of the outputs.", alone))
        return [*notes, _SAME_NOISE] if self._draws else notes


def _all_outputs(program: Program, device: Device, found: Arrays) -> dict[str, Any]:
    """Return the outputs in order. One that is an input or a weight comes from no node."""
    if not found.keys() >= set(program.outputs):
        found = device.run(program, program.sample)
    return {name: found[name] for name in program.outputs}


def _blank_outputs(outputs: Arrays, mask: Array | None) -> list[str]:
    """Return the outputs on which any two models might agree: those with no finite number, or all if all only pad."""
    broken = []
    has_content = False
    for name, array in outputs.items():
        if not is_numeric(array):
            has_content = has_content or bool(array.size if isinstance(array, np.ndarray) else array)
            continue
        values = array if mask is None else unpadded(array, mask)
        is_finite = np.isfinite(values)
        if values.size and not is_finite.any():
            broken.append(name)
        has_content = has_content or bool((is_finite & (values != 0) & (values != _NO_CLASS)).any())
    return broken if has_content else list(outputs)


def _inner_difference(ours: Any, theirs: Any, pair: Pair, mask: Array | None) -> Difference:
    """Return the difference of two tensors inside the models, whose layouts and masks may rightly differ."""
    if not (is_numeric(ours) and is_numeric(theirs)) or ours.size != theirs.size:
        return Difference().add(ours, theirs)
    found = _unmasked_difference(ours, theirs.reshape(ours.shape), mask)
    if found.relative_l2 > _UNRELATED or pair.is_reordered:
        orders = itertools.permutations(range(theirs.ndim)) if theirs.ndim <= 6 else ()
        fitting = (theirs.transpose(order) for order in orders if tuple(theirs.shape[n] for n in order) == ours.shape)
        for turned in itertools.islice(fitting, _MOST_ORDERS if pair.is_reordered or ours.shape != theirs.shape else 0):
            found = min(found, _unmasked_difference(ours, turned, mask), key=lambda each: each.relative_l2)
    if pair.is_reordered and found.relative_l2 > tolerances.COARSE:
        return _unmasked_difference(np.sort(ours, None), np.sort(theirs, None), None)
    return found


def _unmasked_difference(ours: Array, theirs: Array, mask: Array | None) -> Difference:
    if theirs.dtype.kind not in "biu" and theirs.size and theirs.min() <= MASKED:
        are_hidden = (ours <= MASKED) & (theirs <= MASKED) & (theirs.max() < -theirs.min() / 10)
        ours = np.where(are_hidden, np.zeros((), ours.dtype), ours)
        theirs = np.where(are_hidden, np.zeros((), theirs.dtype), theirs)
    return Difference().add(ours, theirs, mask)


def _is_rounding(ours: Any, theirs: Any, limit: float) -> bool:
    """Tell whether each element is as near as rounding leaves it. A mask's huge numbers excuse none of the others."""
    if not (is_numeric(ours) and is_numeric(theirs)) or ours.size != theirs.size or theirs.dtype.kind in "biu":
        return False
    wanted = wide(theirs).ravel()
    plain = wanted[np.isfinite(wanted) & (wanted > _HIDING)]
    scale = Difference().add(plain, plain).reference_rms
    return bool(np.allclose(wide(ours).ravel(), wanted, limit, limit * scale))


def _notes_on_shapes(outputs: Arrays, wanted: Arrays) -> Iterator[Note]:
    for name, ours in outputs.items():
        theirs = wanted[name]
        if is_numeric(ours) and is_numeric(theirs) and ours.shape != theirs.shape:
            text = f"'{name}' is {shape_text(ours.shape)}, but the reference gives {shape_text(theirs.shape)}."
            yield Note.warning("wrong-shape", text)
