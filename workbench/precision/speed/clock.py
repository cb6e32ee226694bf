"""The predicted times of plans on one GPU."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from workbench.compile.formats import FLOATS, FULL, Setting
from workbench.compile.plan import Plan
from workbench.precision.experiment import Experiment
from workbench.precision.sketch import sketched
from workbench.precision.speed.outline import Outline
from workbench.support import progress
from workbench.support.errors import EngineError, Unavailable, Unsupported
from workbench.support.notes import Note
from workbench.support.wording import duration
from workbench.targets.gpus import usual_gpu
from workbench.timing.prediction import Work, engine_work, predict
from workbench.timing.trtexec_prediction import gpu_named

PLAIN_FP16 = Plan("fp16")


@dataclass(frozen=True)
class Speed:
    """A speed is a plan's predicted time beside that of the model all in FP16, at the shapes of the loaded inputs.

    Attributes:
        gpu: The name of the GPU that it is predicted for.
        ms: The plan's time, in milliseconds.
        fp16_ms: Plain FP16's, in milliseconds.
        ratio: The first over the second, so that less than 1 is faster.
        is_rough: Whether the steps were guessed from the graph. If not, they are those of built engines.

    Example:
        >>> lab.judge("fp16").speed.is_rough
        True
    """

    gpu: str
    ms: float
    fp16_ms: float
    is_rough: bool

    @property
    def ratio(self) -> float:
        """The plan's time over FP16's, so that less than 1 is faster."""
        return self.ms / self.fp16_ms if self.fp16_ms else 1.0

    def __str__(self) -> str:
        if self.is_rough:
            times = f"about {self.ratio:.2f} times as long as plain FP16"
            return f"Going by the graph alone, it takes {times} on the {self.gpu}."
        times = f"{duration(self.ms)}, {self.ratio:.2f} times plain FP16's {duration(self.fp16_ms)}"
        return f"On the {self.gpu} it is predicted to take {times}."


class Clock:
    """A clock predicts the times of plans. Unless it `builds`, or where nothing builds here, it goes by the graph."""

    def __init__(self, experiment: Experiment, gpu: str | Mapping[str, float] | None, *, builds: bool) -> None:
        self._experiment = experiment
        self.builds = builds
        self._times: dict[tuple[Plan, bool], float] = {}
        self.gpu = gpu_named(gpu) if gpu else usual_gpu(experiment.analysis.target)
        self.notes: list[Note] = []
        """What to know before trusting its times."""
        if builds and not gpu:
            text = f"No GPU is named, so the times are those of the {self.gpu.name}. Name yours with gpu, or --gpu."
            self.notes.append(Note.info("gpu-assumed", text))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self._experiment.analysis, self._experiment.full, self.gpu)

    @cached_property
    def is_rough(self) -> bool:
        if not self.builds:
            return True
        if self._of_build(PLAIN_FP16) < math.inf:
            return False
        text = "The model does not build here in FP16, so its times go by the graph alone. The verdict may say why."
        self.notes.append(Note.warning("times-rough", text))
        return True

    def ms(self, plan: Plan) -> float:
        """Return the predicted milliseconds of `plan`, with no calibration. They are infinite if it does not build."""
        return self.rough_ms(plan) if self.is_rough else self._of_build(plan)

    def rough_ms(self, plan: Plan) -> float:
        return self.outline.ms(self._experiment.analysis.settings(plan))

    def speed(self, plan: Plan) -> Speed:
        """Return the time of the very program of `plan`, whose smoothing may add steps that `ms` does not know of."""
        ms = math.inf if self.is_rough else self._of_build(plan, is_calibrated=self._is_smoothed(plan))
        if ms == math.inf:
            return Speed(self.gpu.name, self.rough_ms(plan), self.rough_ms(PLAIN_FP16), is_rough=True)
        return Speed(self.gpu.name, ms, self.ms(PLAIN_FP16), is_rough=False)

    def costs(self, plan: Plan, precision: str, nodes: Iterable[str]) -> dict[str, float]:
        """Return the milliseconds that each of `nodes` adds by being kept above `precision`."""
        analysis = self._experiment.analysis
        settings = analysis.settings(plan)
        floats = precision if precision in FLOATS else plan.default
        changes: dict[str, dict[str, Setting]] = {node: {} for node in nodes}
        for site in analysis.sites.values():
            if site.origin not in changes:
                continue
            around = floats if floats in FLOATS and analysis.allows(site, floats) else "fp32"
            is_quantized = precision not in FLOATS and analysis.allows(site, precision)
            changes[site.origin][site.name] = Setting(around, precision if is_quantized else None)
        # Kept nodes often stand together, and one alone would pay for casts or Q/DQ that they share.
        lowered = {**settings, **{name: each for own in changes.values() for name, each in own.items()}}
        scale = self.speed(plan).ms / (self.outline.ms(settings) or 1)
        costs = {}
        for node, own in changes.items():
            kept = {name: settings.get(name, FULL) for name in own}
            costs[node] = 0.0 - scale * self.outline.saving(lowered, kept)
        return costs

    def engine_bytes(self, plan: Plan) -> float:
        work = self._work(plan, is_calibrated=self._is_smoothed(plan))
        return work.engine_bytes if work else math.nan

    def _is_smoothed(self, plan: Plan) -> bool:
        analysis = self._experiment.analysis
        quantizers = self._experiment.emulator.quantizers
        settings = analysis.settings(plan).items()
        return any(quantizers.smoothed_input(analysis.sites[name], each.precision) for name, each in settings)

    def _of_build(self, plan: Plan, *, is_calibrated: bool = False) -> float:
        if (plan, is_calibrated) in self._times:
            return self._times[plan, is_calibrated]
        work = self._work(plan, is_calibrated=is_calibrated)
        if work is None:
            return math.inf
        profile = predict(work, self.gpu)
        self._times[plan, is_calibrated] = float(profile.table.ms.sum())
        self.notes += [note for note in profile.notes if note.severity != "info" and note not in self.notes]
        return self._times[plan, is_calibrated]

    def _work(self, plan: Plan, *, is_calibrated: bool) -> Work | None:
        experiment = self._experiment
        key = (frozenset(experiment.analysis.settings(plan).items()), plan.cache, is_calibrated)
        if key not in experiment.works:
            progress.report("Predicting the times of plans", len(self._times))
            try:
                program = experiment.program(plan) if is_calibrated else sketched(experiment.setup, plan)
                experiment.works[key] = engine_work(program)
            except (EngineError, Unavailable, Unsupported):
                experiment.works[key] = None
        return experiment.works[key]
