"""A program with its data, on which precision plans are tried. `PrecisionLab` is its public face."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Hashable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.check import exactness, tolerances
from workbench.check.comparison.comparison import ErrorTable
from workbench.check.measuring import measure_for
from workbench.check.original import Original
from workbench.check.output_forms import forms_of
from workbench.compile.formats import CALIBRATED, FLOATS, HALVES, Settings
from workbench.compile.plan import Plan
from workbench.compile.program import Program
from workbench.compile.setup import Setup
from workbench.data.batch import Batch, padding_mask
from workbench.data.batches.array_sets import digests_of_files, files_of
from workbench.data.batches.reader import Reader
from workbench.data.batches.splits import Samples
from workbench.data.metrics.measures import Metric
from workbench.devices import interpreter as cpu
from workbench.faults.finding import faults_of
from workbench.precision.analysis import Analysis
from workbench.precision.calibrating import calibrate, weights_checksum
from workbench.precision.emulation.cutting import pieces_of
from workbench.precision.emulation.emulator import Emulator
from workbench.precision.emulation.pieces import Pieces
from workbench.precision.explain.node_errors import PrecisionComparison, compare_plan
from workbench.precision.float_model import FAR_FROM_FILE
from workbench.precision.known_faults import plan_fault_notes
from workbench.precision.plan_notes import (
    branch_notes,
    cache_notes,
    checking_notes,
    idle_notes,
    kernel_notes,
    loop_notes,
    range_notes,
    with_word_on_original,
)
from workbench.precision.quantize.quantizers import Quantizers
from workbench.precision.quantize.statistics import Calibration
from workbench.precision.scoring.evidence import Evidence, Judgement
from workbench.precision.scoring.scorer import Score
from workbench.precision.scoring.sensitivity import Sensitivity, Trials, estimated_errors
from workbench.rewrites.registry import RESTORE_FLOATS
from workbench.rewrites.restoring import loses_int8
from workbench.support.errors import BadInput, Unsupported
from workbench.support.files import PathLike
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets.limits import has_precision
from workbench.timing.prediction import Work

_IF_QUANTIZED = "If onnxruntime's quantizer wrote it, give data to calibrate on, and it is quantized anew."
_NO_PLAN = Plan()
_COSTLY_WORK = 1e12
_WORK_OF_A_PIECE = 2e6
"""The interpreter's overhead, in multiplications."""


@dataclass(frozen=True, eq=False)
class LabOptions:
    """The arguments of `Workbench.precision_lab`."""

    data: Any = None
    validation: Any = None
    calibration: Calibration | PathLike | None = None
    method: str = "mse"
    smooth: bool = True
    metric: Metric | str | None = None
    mask: str | None = None

    @property
    def sources(self) -> tuple[Any, ...]:
        return self.data, self.validation, self.calibration

    @cached_property
    def given(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        arguments = {}
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None and (each.default is None or value != each.default):
                arguments[each.name] = value
        return arguments

    @property
    def has_data(self) -> bool:
        return any(source is not None for source in self.sources)

    @property
    def has_samples(self) -> bool:
        return self.data is not None or self.validation is not None

    @property
    def has_content(self) -> bool:
        """Whether `content` tells all. Data in memory may be a stream, and a function may read anything."""
        return not callable(self.metric) and all(x is None or isinstance(x, str | os.PathLike) for x in self.sources)

    def content(self) -> Hashable:
        """Return a key that is equal for options whose files hold the same."""
        return (*map(digests_of_files, self.sources), self.method, self.smooth, self.metric, self.mask)


class Experiment:
    def __init__(self, setup: Setup, options: LabOptions) -> None:
        """`setup` has one program, so for a merged decoder it is that of one branch."""
        loaded = setup.loaded
        self.setup = setup
        self.options = options
        self.model = loaded.model
        self.inputs = loaded.inputs
        self.full = setup.program
        """The program before any plan."""
        self.conversion = setup.conversion
        self.measure = measure_for(options.metric, forms_of(self.full, is_lowered=True))
        self.padding = padding_mask(loaded.inputs.arrays, options.mask)
        self.content: Hashable = options.content()
        """What the files held at first. None once they have been read with other contents."""
        self.files: tuple[Path, ...] = (*loaded.files, *(file for x in options.sources for file in files_of(x)))
        this = weakref.proxy(self)  # With no cycle, its caches and dequantized weights go as soon as it does.
        self.original = Original(self.full, trusts_program=True)
        reader = Reader(loaded.model, loaded.inputs, self.original.batch_axis)
        self._samples = Samples(reader, options.data, options.validation, self.measure)
        self.analysis = Analysis(self.full, loaded.feedback, self.conversion.range.tops, lambda: this._idle())
        quantizers = Quantizers(self.analysis, lambda: this.calibration, options.method, options.smooth)
        self.emulator = Emulator(self.conversion, self.full, quantizers)
        self._sensitivities: dict[tuple[str, Plan, Batch, bool], Sensitivity] = {}
        self._latest = self.full
        self._was_chosen: dict[Hashable, bool] = {}
        self.works: dict[Hashable, Work | None] = {}
        """What was built to time plans, by their settings. None for one that did not build."""

    @property
    def is_outdated(self) -> bool:
        """Whether its files hold other data now. Files that are gone leave it with what it has read."""
        with suppress(BadInput):
            return self.options.content() != self.content
        return False

    @cached_property
    def calibration(self) -> Calibration:
        self._before_reading()
        if (given := self.options.calibration) is not None:
            return given if isinstance(given, Calibration) else Calibration.load(given)
        with cpu.located_failures(self.conversion.location):
            return calibrate(self.analysis, self.emulator.full, self._samples, self.options.mask)

    @cached_property
    def evidence(self) -> Evidence:
        self._before_reading()
        return Evidence(self._samples, self.measure, self.original, self.emulator.full, self.options.mask)

    @cached_property
    def errors_before_plan(self) -> list[Note]:
        """Where the rewrites alone make the program differ from the original, as a batch that mixes samples does."""
        if not self.full.changes:
            return []
        return [note for note in exactness.of_onnx(self.full).notes if note.severity == "error"]

    def program(self, plan: Plan) -> Program:
        """Return the program of `plan`. Only the latest is kept, as each holds weights of its own."""
        if self._latest.plan != plan:
            self._latest = self.emulator.compile(plan, self.emulator.settings(plan), self.notes(plan))
        return self._latest

    def precisions(self, plan: Plan) -> dict[str, str]:
        return self.analysis.precisions(self.emulator.settings(plan))

    def judge(self, program: Program, budget: float, *, was_chosen: bool) -> Judgement:
        """Have the checker judge the program of a plan. See `Evidence.judge`."""
        is_quantized = not set(self.precisions(program.plan or Plan()).values()) <= set(FLOATS)
        return self.evidence.judge(program, budget, was_chosen=was_chosen, is_quantized=is_quantized)

    def remember_choosing(self, plan: Plan, *, was_chosen: bool) -> None:
        """Keep whether `plan` was chosen on the search's samples, which decides the samples that judge it."""
        self._was_chosen[self._key_of(plan)] = was_chosen

    def was_chosen(self, plan: Plan) -> bool:
        """Tell whether a plan that is given counts as chosen, so that one program is always judged on the same samples.

        One that is new here and names nodes may have come from a search on the same data.
        """
        return self._was_chosen.get(self._key_of(plan), bool(plan.nodes))

    def _key_of(self, plan: Plan) -> Hashable:
        """Return a key that is equal for plans which give every node the same, however they are written."""
        return frozenset(self.emulator.settings(plan).items()), plan.cache

    def tolerance(self, plan: Plan) -> float:
        """Return the error that is usual for the precisions of `plan`."""
        return tolerances.usual_in(self.precisions(plan).values())

    def share(self, plan: Plan, precision: str | None = None) -> float:
        """Return the part of the work that is in `precision`, or in any low one."""
        settings = self.emulator.settings(plan).items()
        return min(sum(self._shares[name] for name, each in settings if precision in (None, each.precision)), 1.0)

    def pieces(self, plan: Plan) -> Pieces:
        return self.emulator.pieces(self.emulator.settings(plan))

    def score(self, plan: Plan, precision: str | None = None) -> Score:
        pieces = self.pieces(plan)
        return Score(self.evidence.scorer.estimate(pieces).error, self.share(plan, precision))

    def compare(self, plan: Plan, tolerance: float | None) -> PrecisionComparison:
        table = ErrorTable(self.measure.forms, self.tolerance(plan) if tolerance is None else tolerance, self.padding)
        settings = self.emulator.settings(plan)
        own = list(pieces_of(self.program(plan), self.full).values())
        found = compare_plan(
            self.emulator, settings, self.emulator.at_ports(own, settings.ports), self.inputs.arrays, table
        )
        notes = (*map(with_word_on_original, self.notes(plan)), *found.notes, *checking_notes(settings))
        return replace(found, notes=notes)

    def compare_where_worst(self, plan: Plan, limit: float) -> PrecisionComparison:
        settings = self.emulator.settings(plan)
        pieces = self.emulator.pieces(settings)
        batch = self.evidence.worst_batch(pieces, limit)
        return compare_plan(
            self.emulator, settings, pieces, batch.inputs, ErrorTable(self.measure.forms, 0.0, batch.real)
        )

    def all_lowered(self, precision: str, base: Plan) -> Plan:
        """Return the plan that gives `precision` to all that can have it, with the low float type of `base` around."""
        if precision in FLOATS or base.default not in HALVES:
            return Plan(precision)
        return replace(base, ops={**dict.fromkeys(self.analysis.ops.values(), precision), **base.ops})

    def lowerable(self, precision: str, base: Plan = _NO_PLAN) -> list[str]:
        """Return the nodes that can have `precision`. Raises if there is none, unless guards keep them all."""
        if precision == "fp32":
            raise BadInput("FP32 is what the model has already.", hint="Use fp16, bf16, int8, fp8 or int4.")
        settings = self.emulator.settings(self.all_lowered(precision, base))
        nodes = [node for node, each in self.analysis.precisions(settings).items() if each == precision]
        if nodes or self.analysis.guarded(Plan(precision), settings):
            return nodes
        spared = " ".join(kernel_notes(self.analysis, Plan(precision)))
        if spared:
            raise Unsupported(f"No node of the model can be given {precision.upper()}. {spared}", hint="Use fp16.")
        return require_some(nodes, precision)

    @property
    def is_costly(self) -> bool:
        """Whether a run of the model for each of its products would take minutes."""
        return self._work_of_ranking > _COSTLY_WORK

    @property
    def is_quick(self) -> bool:
        """Whether that would take only seconds, so that one more search costs little."""
        return self._work_of_ranking < _COSTLY_WORK / 10

    @property
    def _work_of_ranking(self) -> float:
        products = sum(bool(site.weight) for site in self.analysis.sites.values())
        return products * (sum(self._work.values()) + _WORK_OF_A_PIECE * len(self.emulator.full))

    def sensitivity(
        self,
        precision: str,
        executor: Executor | None,
        *,
        batch: Batch | None = None,
        by_groups: bool = False,
        base: Plan = _NO_PLAN,
    ) -> Sensitivity:
        """Return the error of each node lowered alone. With `by_groups`, it is estimated from a few dozen runs."""
        batch = batch or self.evidence.first
        lowered = self.all_lowered(precision, base)
        if (key := (precision, lowered, batch, by_groups)) not in self._sensitivities:
            emulator = self.emulator
            nodes = self.lowerable(precision, base)
            swaps = emulator.swaps(emulator.settings(lowered))
            trials = Trials(emulator.full, batch, self.evidence.truth(batch), self.measure)
            if by_groups:
                errors = estimated_errors(trials, swaps, {node: self.kind_of(node) for node in nodes}, executor)
            else:
                errors = dict(zip(nodes, trials.errors([swaps[node] for node in nodes], executor), strict=True))
            ranked = dict(sorted(errors.items(), key=lambda entry: -entry[1]))
            title = self.measure.distance_title
            self._sensitivities[key] = Sensitivity(precision, ranked, self.node_shares, self.analysis.ops, title)
        return self._sensitivities[key]

    @cached_property
    def node_shares(self) -> dict[str, float]:
        """The part of the work that each of the user's nodes does."""
        shares = dict.fromkeys(self.analysis.ops, 0.0)
        for name, share in self._shares.items():
            shares[self.analysis.origins[name]] += share
        return shares

    @cached_property
    def weight_counts(self) -> dict[str, int]:
        """The number of weights of each of the user's nodes."""
        counts = dict.fromkeys(self.analysis.ops, 0)
        for site in self.analysis.sites.values():
            if site.weight and (weights := self.analysis.constant(site.weight.name)) is not None:
                counts[site.origin] += weights.size
        return counts

    def kind_of(self, node: str) -> Hashable:
        """Return a key that is the same for the nodes that do one job in each of a model's layers."""
        return self.analysis.ops[node], self.weight_counts[node], re.sub(r"\d+", "", node)

    def notes(self, plan: Plan) -> list[Note]:
        """Return what to know before trusting the figures of `plan`."""
        analysis = self.analysis
        settings = self.emulator.settings(plan)
        used = {name for each in settings.values() for name in (each.floats, each.precision)}
        return [
            *self._notes_on_data(used),
            *self._notes_on_plan(plan, used),
            *branch_notes(self.full.when, settings),
            *loop_notes(analysis, settings),
            *range_notes(analysis, plan, settings),
            *kernel_notes(analysis, plan),
            *idle_notes(analysis, plan, settings),
            *cache_notes(analysis, settings),
            *self._notes_on_faults(plan, settings),
        ]

    def _notes_on_faults(self, plan: Plan, settings: Settings) -> list[Note]:
        suspects = faults_of(self.analysis.target)
        if not settings or not any(node.op_type in suspects for node in self.analysis.nodes.values()):
            return []
        return plan_fault_notes(self.emulator.compile(plan, settings), self.full)

    def _notes_on_data(self, used: set[str]) -> Iterator[Note]:
        calibration = None if used.issubset(FLOATS) else self.calibration
        yield from self._samples.notes(calibration, own=self.options.calibration is None)
        for change in self.full.changes:
            if change.rule == RESTORE_FLOATS.name:
                yield Note.info(change.rule, str(change))
        yield from (note for note in self.model.notes if note.code == FAR_FROM_FILE.code)
        if not used.isdisjoint(CALIBRATED) and loses_int8(self.model.ir):
            text = f"Some of the file's own rounding is imitated in floats. {_IF_QUANTIZED}"
            yield Note.warning("rounding-imitated", text)
        if self.is_outdated:
            text = "The files changed while they were read, so the figures may be of the old ones. Run the job again."
            yield Note.warning("files-changed", text)
        if calibration and calibration._weights != weights_checksum(self.analysis):
            yield Note.warning("other-weights", "The calibration was made for a model with other weights.")

    def _notes_on_plan(self, plan: Plan, used: set[str]) -> Iterator[Note]:
        target = self.full.options.target
        settings = self.emulator.settings(plan)
        for name in sorted(used):
            if not has_precision(target, name):
                text = f"The target {target} lacks {name.upper()}, so it can't build this plan."
                yield Note.warning("precision-lacking", text)
        lone = self.analysis.lone_products(settings)
        if lone:
            text = f"TensorRT may run {listed(lone)} low all the same. Keep the next node in FP32 too."
            yield Note.warning("lone-product", text, lone)
        got = self.analysis.precisions(settings)
        unmet = [node for node, wanted in plan.nodes.items() if wanted != "fp32" and got.get(node) != wanted]
        if unmet:
            text = f"These nodes can't take the precision that the plan gives them: {listed(unmet)}."
            yield Note.info("precision-not-taken", text, unmet)

    def _idle(self) -> set[str]:
        """Return the nodes of bodies that no scored sample runs."""
        with cpu.located_failures(self.conversion.location):
            return self.emulator.idle(batch.inputs for batch in self._all_scored())

    def _all_scored(self) -> Iterator[Batch]:
        """Yield the scored samples and then the edges, which are made only if they are asked for."""
        evidence = self.evidence
        yield from self._samples.scored
        yield from (edge.batch for edge in evidence.edges)

    def _before_reading(self) -> None:
        if self.is_outdated:
            self.content = None

    @cached_property
    def _work(self) -> dict[str, float]:
        with cpu.located_failures(self.conversion.location):
            return self.emulator.work(self.evidence.first.inputs)

    @cached_property
    def _shares(self) -> dict[str, float]:
        total = sum(self._work.values()) or 1.0
        return {name: amount / total for name, amount in self._work.items()}


def require_some(nodes: list[str], precision: str) -> list[str]:
    if not nodes:
        kind = "FP32 node" if precision in FLOATS else "FP32 convolution or product with weights"
        raise Unsupported(f"The model has no {kind} that can be given {precision.upper()}.", hint=_IF_QUANTIZED)
    return nodes
