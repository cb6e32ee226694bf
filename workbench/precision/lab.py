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
from workbench.support.jobs import running_job
from workbench.support.notes import Note, require_no_error
from workbench.support.recent_runs import remembering_runs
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
        with lab._lock, running_job(), remembering_runs():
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
    """A lab tries precision plans on data. `bench.precision_lab` makes one.

    A precision's name stands for the plan that gives it to all nodes that can have it. Files of the data that have
    changed are read again. The examples of its methods go on from this one.

    Example:
        >>> lab = bench.precision_lab(folder / "calibration.npz")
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
        """Return the precisions that a node can take.

        Args:
            node: The node's name.

        Example:
            >>> "int8" in lab.choices("/classifier/Gemm")
            True
        """
        analysis = self._experiment.analysis
        check_names(Plan(nodes={node: "fp32"}), analysis.ops, analysis.scopes)
        return _choices(analysis, [site for site in analysis.sites.values() if site.origin == node])

    @_job
    def precisions(self, plan: Plan | str) -> dict[str, str]:
        """Return the precision that a plan comes to for each node that computes in floats.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".

        Example:
            >>> lab.precisions(wb.Plan("fp16", ops={"Gemm": "fp32"}))["/classifier/Gemm"]
            'fp32'
        """
        return self._experiment.precisions(as_plan(plan))

    @_job
    def evaluate(self, plan: Plan | str) -> Score:
        """Return a plan's error and its share of low work. Only what differs from the last plan runs again.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".

        Example:
            >>> lab.evaluate("fp16").error < lab.evaluate("int8").error
            True
        """
        return self._experiment.score(as_plan(plan))

    @_shown_job
    def compare(self, plan: Plan | str, *, tolerance: float | None = None) -> PrecisionComparison:
        """Return each node's accumulated error and its own, on the loaded inputs.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".
            tolerance: The relative L2 error allowed at an output, as a fraction. By default, 0.01 in FP16, and 0.1
                below that.

        Example:
            >>> worst = lab.compare("int8").table.nlargest(3, "own_error")
        """
        return self._experiment.compare(as_plan(plan), tolerance)

    @_job
    def histograms(self, node: str, plan: Plan | str) -> Histograms:
        """Return a node's values against the range of its type, and its error, on the loaded inputs.

        Args:
            node: The node's name.
            plan: A `Plan`, or a precision's name such as "int8".

        Example:
            >>> lab.histograms("/classifier/Gemm", "fp16").not_finite
            0
        """
        experiment = self._experiment
        with cpu.located_failures(experiment.conversion.location):
            settings = experiment.emulator.settings(as_plan(plan))
            return histograms(experiment.emulator, settings, node, experiment.inputs.arrays, experiment.padding)

    @_shown_job
    def sensitivity(self, precision: str, *, executor: Executor | None = None) -> Sensitivity:
        """Return the output error with each node lowered alone, on one batch.

        Args:
            precision: The name of the precision to lower them to, such as "int8".
            executor: A `concurrent.futures.Executor` that runs the trials. By default, this process does.

        Example:
            >>> worst = lab.sensitivity("int8").table.head(3)
        """
        return self._experiment.sensitivity(precision_named(precision), executor)

    @_shown_job
    def curve(
        self,
        precision: str | Sequence[str],
        *,
        gpu: str | Mapping[str, float] | None = None,
        executor: Executor | None = None,
    ) -> Curve:
        """Return the error against the share of the work in a precision, or for "fastest" against the time.

        Args:
            precision: One, several to mix or "fastest", as for `tune`. Of several, the share is the lowest one's.
            gpu: A GPU such as "A100". Each plan is then built, for the size of its engine and its predicted time there.
                By default, only "fastest" is timed, on one that suits the target.
            executor: A `concurrent.futures.Executor` that runs the trials. By default, this process does.

        Example:
            >>> figure = lab.curve("int8").plot()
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
        """Find the plan with the most work in a low precision, or with the least time, whose loss is within a budget.

        Ctrl-C gives the best plan so far.

        Args:
            precision: "fp16", "bf16", "int8", "fp8" or "int4"; several to mix, as in ["int4", "int8", "fp16"]; or
                "fastest". FP16 is around what is quantized, unless "fp32" is among them.
            budget: The loss allowed, as a fraction: a relative L2 error, or how much of the metric. 0.01 is 1%, or one
                point of accuracy. Defaults to 0.01.
            gpu: The GPU to build engines and predict the time for, as `estimate` takes it. By default, a rough time is
                read from the graph, and "fastest" is for the device's GPU or one that suits the target.
            base: A plan for the kept nodes, and for all that it names. By default, the search chooses.
            executor: A `concurrent.futures.Executor` that runs the trials. By default, this process does.
            device: "trtexec" or "ssh://user@host", which builds the plan and has the last word on its error. By
                default, the error is emulated on the CPU.

        Example:
            >>> lab.tune("fp16", budget=0.01).met
            True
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
        """Judge a plan as `tune` judges its result, with no search. The tuning can be saved and shipped.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".
            budget: The loss allowed, as a fraction: a relative L2 error, or how much of the metric. 0.01 is 1%, or one
                point of accuracy. Defaults to 0.01.
            gpu: The GPU to build engines and predict the time for. By default, a rough time is read from the graph.
            device: "trtexec" or "ssh://user@host", which builds the plan and has the last word on its error. By
                default, the error is emulated on the CPU.

        Example:
            >>> lab.judge("int8", budget=0.0001).met
            False
        """
        goal = Goal(budget, Clock(self._experiment, gpu, builds=bool(gpu)))
        return judged_last(device, lambda: judged(self._experiment, as_plan(plan), goal))

    @_job
    def export(self, plan: Plan | str, path: PathLike, *, force: bool = False) -> list[Path]:
        """Write the model with a plan in it, as Cast and Q/DQ nodes, and return the paths. It is held to no budget.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".
            path: The ONNX file. Several stages go to `name.1.onnx` and so on.
            force: Whether to write a plan that gives NaN or infinity on the data. Defaults to False.

        Example:
            >>> paths = lab.export("fp16", "half.onnx")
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
        """Build the exported model with NVIDIA's parser, to see which casts and Q/DQ pairs were fused.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".

        Example:
            >>> steps = lab.engine_plan("int8").table
        """
        program = self._experiment.program(as_plan(plan))
        return untimed(engine_plan(program, by_parser=True), program)

    @_job
    def notes(self, plan: Plan | str) -> list[Note]:
        """Return what to know before trusting the figures of a plan.

        Args:
            plan: A `Plan`, or a precision's name such as "int8".

        Example:
            >>> warnings = [note for note in lab.notes("int8") if note.severity == "warning"]
        """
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
