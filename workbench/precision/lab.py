"""One model with its data, on which precision plans are tried."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.accuracy.comparison import Ledger, padding_mask
from workbench.accuracy.stream import node_outputs
from workbench.conversion.conversion import Conversion
from workbench.model import Inputs, Model, save_model
from workbench.model.reference import Reference
from workbench.model.structure import subgraphs
from workbench.network.dtypes import Array
from workbench.precision.causes import PrecisionComparison, compare_plan
from workbench.precision.data import files_of
from workbench.precision.emulator import Emulator
from workbench.precision.formats import CALIBRATED
from workbench.precision.histograms import Histograms, histograms
from workbench.precision.lowering import Lowered
from workbench.precision.plan import PRECISIONS, Plan, as_plan, check_names, precision_named
from workbench.precision.quantizers import Quantizers
from workbench.precision.samples import MOST_SCORED, Samples, calibrate, weights_checksum
from workbench.precision.scoring import Judge, Metric, Outputs, metric_named
from workbench.precision.search import Score
from workbench.precision.sensitivity import Curve, Sensitivity, Trials, keeping_order
from workbench.precision.statistics import Calibration
from workbench.precision.subject import Subject
from workbench.precision.tuning import Family, Tuning, tune
from workbench.runners import cpu
from workbench.support import progress
from workbench.support.files import PathLike
from workbench.support.wording import listed
from workbench.targets.limits import has_precision

if TYPE_CHECKING:
    from workbench.fusion.schedule import EnginePlan
    from workbench.trt.engine import BuildOptions

_SCORED_BY_ERROR = 32
_CURVE_POINTS = 12


@dataclass(frozen=True)
class LabOptions:
    """The arguments of `Workbench.precision_lab`."""

    data: Any
    validation: Any
    calibration: Calibration | PathLike | None
    method: str
    smooth: bool
    metric: Metric | str | None
    mask: str | None


class PrecisionLab:
    """Made by `Workbench.precision_lab`. Where a plan is taken, a precision's name stands for all that can have it."""

    def __init__(
        self, model: Model, inputs: Inputs, conversion: Conversion, build: BuildOptions, options: LabOptions
    ) -> None:
        self._model, self._inputs, self._conversion, self._build = model, inputs, conversion, build
        self._options, self._metric, self._mask = options, metric_named(options.metric), options.mask
        self._padding = padding_mask(inputs.arrays, options.mask)
        sources = (options.data, options.validation, options.calibration)
        self._files: tuple[Path, ...] = (*model.files, *inputs.files, *(f for each in sources for f in files_of(each)))
        most_scored = MOST_SCORED if self._metric else _SCORED_BY_ERROR
        self._samples = Samples(model, inputs, options.data, options.validation, most_scored)
        self._subject = Subject(conversion)
        quantizers = Quantizers(self._subject, lambda: self.calibration, options.method, options.smooth)
        self._emulator = Emulator(self._subject, quantizers)
        self._sensitivities: dict[str, Sensitivity] = {}

    @cached_property
    def calibration(self) -> Calibration:
        """The statistics of the activations: those given, or else gathered from the data on first use."""
        if (given := self._options.calibration) is not None:
            return given if isinstance(given, Calibration) else Calibration.load(given)
        with progress.bar(), cpu.located_failures(self._conversion.location):
            return calibrate(self._subject, self._emulator.full, self._samples, self._mask)

    def choices(self, node: str) -> tuple[str, ...]:
        """The precisions that a node can take."""
        check_names(Plan(nodes={node: "fp32"}), self._subject.ops)
        sites = [site for site in self._subject.sites.values() if site.origin == node]
        return tuple(each for each in PRECISIONS if any(self._subject.allows(site, each) for site in sites))

    def precisions(self, plan: Plan | str) -> dict[str, str]:
        """What `plan` comes to for each node that computes in floats."""
        return self._subject.precisions(self._emulator.settings(as_plan(plan)))

    def evaluate(self, plan: Plan | str) -> Score:
        """The plan's error and its share of work in low precision. Only what differs from the last plan runs again."""
        return self._score(as_plan(plan), None)

    def compare(self, plan: Plan | str, *, tolerance: float | None = None) -> PrecisionComparison:
        """Each node's accumulated error and its own, on the loaded inputs."""
        settings = self._emulator.settings(plan := as_plan(plan))
        if tolerance is None:
            tolerance = 0.01 if all(each.precision == "fp16" for each in settings.values()) else 0.1
        ledger = Ledger(self._model.ir, tolerance, self._padding)
        found = compare_plan(self._model.ir, self._emulator, settings, self._inputs.arrays, ledger)
        return replace(found, notes=(*self.notes(plan), *found.notes))

    def histograms(self, node: str, plan: Plan | str) -> Histograms:
        """A node's values against the range of its type, and its error, on the loaded inputs."""
        with cpu.located_failures(self._conversion.location):
            settings = self._emulator.settings(as_plan(plan))
            return histograms(self._emulator, settings, node, self._inputs.arrays, self._padding)

    def sensitivity(self, precision: str, *, executor: Executor | None = None) -> Sensitivity:
        """The output error with each node lowered alone, on one batch. The trials go to `executor` if one is given."""
        if (precision := precision_named(precision)) not in self._sensitivities:
            subject, emulator, judge = self._subject, self._emulator, self._judge
            nodes = Family(self, precision, Plan()).nodes
            swaps = emulator.swaps(emulator.settings(Plan(precision)))
            trials = Trials(emulator.full, judge.batches[0], judge.truths[0], self._mask)
            errors = dict(zip(nodes, trials.errors([swaps[node] for node in nodes], executor), strict=True))
            shares = dict.fromkeys(subject.ops, 0.0)
            for name, share in self._shares.items():
                shares[subject.origins[name]] += share
            ranked = dict(sorted(errors.items(), key=lambda entry: -entry[1]))
            self._sensitivities[precision] = Sensitivity(precision, ranked, shares, subject.ops)
        return self._sensitivities[precision]

    def curve(self, precision: str, *, executor: Executor | None = None) -> Curve:
        """The error against the share of the work in `precision`."""
        order = keeping_order(self.sensitivity(precision, executor=executor))
        family, rows = Family(self, precision_named(precision), Plan()), []
        counts = sorted({0, *np.geomspace(1, len(order), _CURVE_POINTS - 1).round().astype(int).tolist()})
        for done, count in enumerate(counts):
            progress.report("Tracing the curve", done, len(counts))
            score = family.score(set(order[:count]))
            rows.append((score.share, score.error, count))
        return Curve(family.precision, (*(family.plan(order[:count]) for count in counts),), (*rows,), self._measure)

    def tune(
        self, precision: str, *, budget: float = 0.01, base: Plan | None = None, executor: Executor | None = None
    ) -> Tuning:
        """The plan with the most work in `precision` whose error is within `budget`.

        Kept nodes have the precision that `base` gives them, and so do all that it names. Ctrl-C gives the best so far.
        """
        with progress.bar():
            return tune(self, Family(self, precision_named(precision), base or Plan()), budget, executor)

    def export(self, plan: Plan | str, path: PathLike) -> None:
        """Write the model with the plan in it, as Cast and Q/DQ nodes."""
        save_model(self._lowered(as_plan(plan)).model, path, protect=self._files)

    def engine_plan(self, plan: Plan | str) -> EnginePlan:
        """Build the exported model with NVIDIA's parser, to see which casts and Q/DQ pairs were fused."""
        from workbench.fusion.building import variant_plan
        from workbench.precision.variants import variant_of

        return variant_plan(variant_of(self, as_plan(plan)), self._build, parser=True)

    def notes(self, plan: Plan | str) -> list[str]:
        """What to know before trusting the figures of `plan`."""
        subject, settings = self._subject, self._emulator.settings(plan := as_plan(plan))
        used = {name for each in settings.values() for name in (each.floats, each.precision)}
        calibration = None if used.isdisjoint(CALIBRATED) else self.calibration
        notes = self._samples.notes(calibration, own=self._options.calibration is None)
        if calibration and calibration._weights != weights_checksum(subject):
            notes.append("WARNING: the calibration was made for a model with other weights.")
        for name in sorted(used):
            if not has_precision(subject.target, name):
                notes.append(f"WARNING: the target {subject.target} lacks {name.upper()}, so it can't build this plan.")
        if lone := subject.lone_products(settings):
            notes.append(f"WARNING: TensorRT may run {listed(lone)} low all the same. Keep the next node in FP32 too.")
        got = subject.precisions(settings)
        if unmet := [node for node, wanted in plan.nodes.items() if wanted != "fp32" and got.get(node) != wanted]:
            notes.append(f"These nodes can't take the precision that the plan gives them: {listed(unmet)}.")
        if nested := [name for name, node in subject.nodes.items() if any(True for _ in subgraphs(node))]:
            notes.append(f"The bodies of {listed(nested, most=3)} keep their types.")
        return notes

    @property
    def _measure(self) -> str:
        return "loss of the metric" if self._metric else "relative L2 error"

    @cached_property
    def _judge(self) -> Judge:
        if self._samples.reads_once:
            _ = self.calibration
        batches = self._samples.scored
        reference, truths = Reference(self._model.ir, batches[0].inputs), list[Outputs]()
        for batch in batches:
            progress.report("Running the reference", len(truths), len(batches))
            truths.append(self._truth(reference, batch.inputs))
        return Judge(batches, truths, self._mask, self._metric)

    def _truth(self, reference: Reference, inputs: Mapping[str, Array]) -> Outputs:
        """Run in step with our own FP32 network, which stands in at random nodes and at custom operators."""
        reference.restart(inputs)
        for node, ours in zip(reference.nodes, node_outputs(self._conversion, inputs), strict=True):
            reference.run(node, ours)
        return reference.outputs

    @cached_property
    def _shares(self) -> dict[str, float]:
        with cpu.located_failures(self._conversion.location):
            work = self._emulator.work(self._judge.batches[0].inputs)
        total = sum(work.values()) or 1.0
        return {name: amount / total for name, amount in work.items()}

    def _score(self, plan: Plan, precision: str | None) -> Score:
        settings = self._emulator.settings(plan)
        share = sum(self._shares[name] for name, each in settings.items() if precision in (None, each.precision))
        return Score(self._judge.error(self._emulator.program(settings)), min(share, 1.0))

    def _compare_where_worst(self, plan: Plan) -> PrecisionComparison:
        settings = self._emulator.settings(plan)
        inputs = self._judge.worst_batch(self._emulator.program(settings)).inputs
        ledger = Ledger(self._model.ir, 0.0, padding_mask(inputs, self._mask))
        return compare_plan(self._model.ir, self._emulator, settings, inputs, ledger)

    def _lowered(self, plan: Plan) -> Lowered:
        return self._emulator.lowered(plan)

    def _error_as_exported(self, plan: Plan) -> float:
        """From the very graph that ships, converted afresh, where the search mixed pieces of several."""
        conversion = self._emulator.converted(self._lowered(plan))
        batches = self._judge.batches
        return self._judge.error_of(cpu.run(conversion.network, x.inputs, conversion.location) for x in batches)
