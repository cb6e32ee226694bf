"""The public methods for trying precision plans."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from workbench.check.engines import engine_plan
from workbench.compile.plan import PRECISIONS, Plan, as_plan, check_names, is_fastest, precision_named, precisions_named
from workbench.devices import interpreter as cpu
from workbench.precision.analysis import Analysis, Site
from workbench.precision.experiment import Experiment
from workbench.precision.explain.histograms import Histograms, histograms
from workbench.precision.explain.node_errors import PrecisionComparison
from workbench.precision.quantize.statistics import Calibration
from workbench.precision.scoring.scorer import Score
from workbench.precision.scoring.sensitivity import Sensitivity
from workbench.precision.search.curve import Curve, trace
from workbench.precision.search.fastest import fastest
from workbench.precision.search.on_device import judged_last
from workbench.precision.search.tuned import Tuning
from workbench.precision.search.tuning import Goal, judged, tune
from workbench.precision.speed.clock import Clock
from workbench.support.calls import Calls, JobCall
from workbench.support.files import PathLike
from workbench.support.notes import Note, require_no_error
from workbench.timing.advice import untimed
from workbench.timing.prediction import require_precisions
from workbench.timing.trtexec_prediction import gpu_named
from workbench.trt.plan.engine_plan import EnginePlan

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = Callable[Concatenate["PrecisionLab", Arguments], Result]


def _job(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """Take turns with the app, which works on the same experiment in a thread."""

    @wraps(method)
    def job(lab: PrecisionLab, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with lab._lock:
            lab._experiment.model.require_own_weights()
            if lab._experiment.is_outdated:
                lab._experiment = Experiment(lab._experiment.setup, lab._experiment.options)
            return method(lab, *arguments, **options)

    return job


def _shown_job(method: Method[Arguments, Result]) -> Method[Arguments, Result]:
    """As `_job`, and the app and the report show the result."""

    @wraps(method)
    def job(lab: PrecisionLab, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        result = method(lab, *arguments, **options)
        # The experiment stands for the lab, which holds these calls.
        maker = JobCall("bench.precision_lab", (), lab._given, lab._experiment)
        lab._calls.add(JobCall(f"lab.{method.__name__}", arguments, options, result, maker))
        return result

    return _job(job)


class PrecisionLab:
    """Tries precision plans on data. `Workbench.precision_lab` makes one.

    Where a method takes a plan, a precision's name stands for the plan that gives it to all nodes that can have it.
    Files of the data that have changed are read again.
    """

    def __init__(self, experiment: Experiment, lock: AbstractContextManager[Any], calls: Calls) -> None:
        self._experiment = experiment
        self._lock = lock
        self._calls = calls
        self._given = experiment.options.given

    @property
    @_job
    def calibration(self) -> Calibration:
        """The statistics of the activations: those given, or else gathered from the data on first use."""
        return self._experiment.calibration

    @_job
    def choices(self, node: str) -> tuple[str, ...]:
        """Return the precisions that a node can take."""
        analysis = self._experiment.analysis
        check_names(Plan(nodes={node: "fp32"}), analysis.ops, analysis.scopes)
        return _choices(analysis, [site for site in analysis.sites.values() if site.origin == node])

    @_job
    def precisions(self, plan: Plan | str) -> dict[str, str]:
        """Return what `plan` comes to for each node that computes in floats."""
        return self._experiment.precisions(as_plan(plan))

    @_job
    def evaluate(self, plan: Plan | str) -> Score:
        """Return the plan's error and its share of low work. Only what differs from the last plan runs again."""
        return self._experiment.score(as_plan(plan))

    @_shown_job
    def compare(self, plan: Plan | str, *, tolerance: float | None = None) -> PrecisionComparison:
        """Return each node's accumulated error and its own, on the loaded inputs."""
        return self._experiment.compare(as_plan(plan), tolerance)

    @_job
    def histograms(self, node: str, plan: Plan | str) -> Histograms:
        """Return a node's values against the range of its type, and its error, on the loaded inputs."""
        experiment = self._experiment
        with cpu.located_failures(experiment.conversion.location):
            settings = experiment.emulator.settings(as_plan(plan))
            return histograms(experiment.emulator, settings, node, experiment.inputs.arrays, experiment.padding)

    @_shown_job
    def sensitivity(self, precision: str, *, executor: Executor | None = None) -> Sensitivity:
        """Return the output error with each node lowered alone, on one batch. An `executor` runs the trials."""
        return self._experiment.sensitivity(precision_named(precision), executor)

    @_shown_job
    def curve(
        self,
        precision: str | Sequence[str],
        *,
        gpu: str | Mapping[str, float] | None = None,
        executor: Executor | None = None,
    ) -> Curve:
        """Return the error against the share of the work in `precision`, or in the lowest of several mixed.

        With a `gpu` such as "A100", each plan is built, for the size of its engine and its predicted time there.
        For "fastest" the curve is of the error against that time, in the precision that gains the most.
        """
        is_timed = bool(gpu) or is_fastest(precision)
        return trace(self._experiment, precision, Clock(self._experiment, gpu, builds=is_timed), executor)

    @_shown_job
    def tune(
        self,
        precision: str | Sequence[str],
        *,
        budget: float = 0.01,
        gpu: str | Mapping[str, float] | None = None,
        base: Plan | None = None,
        executor: Executor | None = None,
        device: str | None = None,
    ) -> Tuning:
        """Find the plan with the most work in `precision`, or for "fastest" the least time, within `budget`.

        Several precisions, such as ["int4", "int8", "fp16"], are mixed. FP16 is around what is quantized, unless "fp32"
        is among them. Kept nodes have the precision that `base` gives them, and so do all that it names. With a `gpu`
        such as "A100", engines are built to predict the time there. An `executor` runs the trials. Ctrl-C gives the
        best so far. A `device`, "trtexec" or "ssh://user@host", builds the plan that is found, and has the last word on
        its error. Its GPU is the one that "fastest" is for, unless you name another.
        """
        experiment = self._experiment
        if is_fastest(precision):
            goal = Goal(budget, Clock(experiment, gpu or device, builds=True), base, executor)
            return judged_last(device, lambda: fastest(experiment, goal))
        if gpu:
            require_precisions(gpu_named(gpu), experiment.analysis.target, precisions_named(precision))
        goal = Goal(budget, Clock(experiment, gpu, builds=bool(gpu)), base, executor)
        return judged_last(device, lambda: tune(experiment, precision, goal))

    @_shown_job
    def judge(
        self,
        plan: Plan | str,
        *,
        budget: float = 0.01,
        gpu: str | Mapping[str, float] | None = None,
        device: str | None = None,
    ) -> Tuning:
        """Judge `plan` against `budget`, on `device` too, and time it for `gpu`, as `tune` does but with no search."""
        goal = Goal(budget, Clock(self._experiment, gpu, builds=bool(gpu)))
        return judged_last(device, lambda: judged(self._experiment, as_plan(plan), goal))

    @_job
    def export(self, plan: Plan | str, path: PathLike, *, force: bool = False) -> list[Path]:
        """Write the model with the plan in it, as Cast and Q/DQ nodes. Stages go to `name.1.onnx` and so on.

        The plan is held to no budget. But one that gives NaN or infinity on the data raises, unless `force` is given.
        """
        experiment = self._experiment
        program = experiment.program(as_plan(plan))
        if not force:
            agreement = experiment.judge(program, sys.float_info.max, was_chosen=False).agreement
            where = agreement.fault.edge.where if agreement.fault else "on the data"
            broken = [] if agreement.holds else [Note.error("plan-breaks", f"The plan gives NaN or infinity {where}.")]
            require_no_error([*experiment.errors_before_plan, *broken], force=force)
        return program.save(path, experiment.files)

    @_job
    def engine_plan(self, plan: Plan | str) -> EnginePlan:
        """Build the exported model with NVIDIA's parser, to see which casts and Q/DQ pairs were fused."""
        program = self._experiment.program(as_plan(plan))
        return untimed(engine_plan(program, by_parser=True), program)

    @_job
    def notes(self, plan: Plan | str) -> list[Note]:
        """Return what to know before trusting the figures of `plan`."""
        return self._experiment.notes(as_plan(plan))


def choices_by_node(lab: PrecisionLab) -> dict[str, tuple[str, ...]]:
    """Return `lab.choices` for every node at once. This is the internal interface, which no release promises."""
    analysis = lab._experiment.analysis
    sites: dict[str, list[Site]] = {}
    for site in analysis.sites.values():
        sites.setdefault(site.origin, []).append(site)
    return {node: _choices(analysis, own) for node, own in sites.items()}


def _choices(analysis: Analysis, sites: Sequence[Site]) -> tuple[str, ...]:
    return tuple(each for each in PRECISIONS if any(analysis.allows(site, each) for site in sites))
