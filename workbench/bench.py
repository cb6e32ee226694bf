"""The workbench: one model, its inputs, and all that has been worked out about them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.conversion.conversion import Conversion
from workbench.conversion.step import Step
from workbench.conversion.support import support_table
from workbench.fusion.variant import Variant
from workbench.locking import one_caller_at_a_time
from workbench.model import (
    Inputs,
    Model,
    ShapeRequest,
    ShapeSpec,
    load_inputs,
    load_model,
    resolve_shapes,
    shape_profile,
)
from workbench.model.size_ranges import SizeRanges, read_size_ranges, value_profile
from workbench.network.dtypes import Array
from workbench.rewrites.passes import PASSES
from workbench.rewrites.registry import RULES, Choices
from workbench.runners import cpu
from workbench.runners.gpu import GpuRunner, is_one_engine, uses_gpu
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.wording import suggestion
from workbench.targets.target import Target
from workbench.trt.client import DEFAULT_TIMEOUT_SECONDS, default_target, start_early
from workbench.trt.engine import BuildOptions, Engine

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from pathlib import Path

    import onnx
    import pandas as pd

    from workbench.accuracy.comparison import Comparison
    from workbench.diagnosis.blockers import Blocker
    from workbench.diagnosis.reduction import Reduced
    from workbench.fusion.schedule import EnginePlan
    from workbench.precision.lab import PrecisionLab
    from workbench.precision.plan import Plan
    from workbench.precision.scoring import Metric
    from workbench.precision.statistics import Calibration
    from workbench.precision.tuning import Tuning
    from workbench.readback.lowerings import Lowerings
    from workbench.repair.engines import EngineChain
    from workbench.repair.repair import Repair
    from workbench.timing.profile import Profile

Result = TypeVar("Result")


def load(
    model: PathLike | bytes | onnx.ModelProto,
    inputs: PathLike | Mapping[str, Any] | None = None,
    *,
    shapes: ShapeSpec | None = None,
    min_shapes: ShapeSpec | None = None,
    opt_shapes: ShapeSpec | None = None,
    max_shapes: ShapeSpec | None = None,
    size_ranges: Mapping[str, tuple[Any, Any]] | None = None,
    target: str | None = None,
) -> Workbench:
    """Open an ONNX model. Without `inputs`, seeded ones are made.

    The shapes are the range that an engine must take. `size_ranges` gives the least and the greatest values of
    an integer tensor that decides a size. `target` is "rtx" or "classic", with an optional GPU: "rtx:sm86".
    """
    loaded = load_model(model)
    requests = resolve_shapes(
        loaded, shapes=shapes, min_shapes=min_shapes, opt_shapes=opt_shapes, max_shapes=max_shapes
    )
    chosen = default_target() if target is None else Target.parse(target)
    return Workbench(
        loaded, load_inputs(loaded, inputs, shapes=requests), requests, chosen, read_size_ranges(loaded, size_ranges)
    )


@one_caller_at_a_time
class Workbench:
    """Made by `load`. Members with a leading underscore serve the widgets and the command line."""

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        shapes: Mapping[str, ShapeRequest],
        target: Target,
        size_ranges: SizeRanges | None = None,
    ) -> None:
        self._size_ranges = size_ranges or {}
        self._model, self._inputs, self._shapes, self._target = model, inputs, shapes, target
        self._choices = Choices()
        self._results: dict[Hashable, Any] = {}
        self._position = 0
        self._shows_nvidia = False

    @property
    def inputs(self) -> dict[str, Array]:
        """The arrays that the model is run on."""
        return dict(self._inputs.arrays)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was tidied or made up when the model and its inputs were loaded."""
        return (*self._model.notes, *self._inputs.notes)

    @property
    def steps(self) -> list[Step]:
        """The steps taken so far."""
        conversion = self._conversion
        return [conversion.step(index) for index in range(self._position)]

    def support(self) -> pd.DataFrame:
        """A row for each node: its status, the reason and the fix where it has one, and NVIDIA's verdict."""
        return support_table(self._conversion.finish(), self._verdicts)

    def blockers(self) -> list[Blocker]:
        """The nodes that TensorRT can't take as they are, grouped by cause, each group with its fix."""
        from workbench.diagnosis.blockers import find_blockers

        return find_blockers(self._conversion, self._verdicts)

    def apply(self, rewrite: str, node: str | None = None) -> None:
        """Allow a rewrite that is only offered, or that was undone, at `node` or everywhere."""
        self._choose(rewrite, node, wanted=True)

    def undo(self, rewrite: str, node: str | None = None) -> None:
        """Leave a rewrite out, at `node` or everywhere."""
        self._choose(rewrite, node, wanted=False)

    def repair(self) -> Repair:
        """The model as plain ONNX that NVIDIA's parser builds, checked against onnxruntime."""
        from workbench.repair.repair import repair

        return self._cached(
            "repair", lambda: repair(self._conversion, self._inputs.arrays, self._build_options, self._files)
        )

    def reduce(self, *, random_weights: bool = False) -> Reduced:
        """The smallest part of the model that shows the same parse error, build error or mismatch."""
        from workbench.diagnosis.reduction import reduce_model

        return reduce_model(self._conversion, self._inputs.arrays, self._files, random_weights=random_weights)

    def step(self) -> Step | None:
        """Convert the next node. None at the end."""
        return self._go_to(self._position + 1) if self._position < len(self._conversion) else None

    def back(self) -> Step | None:
        """Undo the last step, and return the one that is then last. None at the start."""
        return self._go_to(max(self._position - 1, 0))

    def run_to(self, node: str) -> Step:
        """Step forwards or back until `node` is the last one converted."""
        step = self._go_to(self._index_of(node) + 1)
        assert step is not None
        return step

    def next_failure(self) -> Step | None:
        """Step on to the next node that TensorRT can't take as it is. None if there is no more."""
        while step := self.step():
            if step.status in ("rewritten", "unsupported", "invalid"):
                return step
        return None

    def convert(self) -> list[Step]:
        """Step to the end, past any failure."""
        self._go_to(len(self._conversion))
        return self.steps

    def run(
        self, inputs: PathLike | Mapping[str, Any] | None = None, *, device: str = "cpu", tf32: bool = False
    ) -> dict[str, Array]:
        """The outputs of the converted network, for the loaded inputs or for others.

        `device` is "cpu" for the interpreter, "gpu" for the real engine, or "auto" for a GPU if there is one.
        """
        given = self._inputs if inputs is None else load_inputs(self._model, inputs)
        arrays = given.arrays
        conversion = self._conversion
        if not is_one_engine(conversion):
            from workbench.repair.engines import run_in_stages

            if uses_gpu(device, self._target):
                return run_in_stages(conversion, arrays, replace(self._build_options_for(given), tf32=tf32))
            if conversion.blockers:
                return run_in_stages(conversion, arrays)
        elif runner := self._gpu_runner(device, tf32):
            return runner.run(arrays, self._build_options_for(given))
        return cpu.run(conversion.network, arrays, conversion.location)

    def build(
        self,
        path: PathLike | None = None,
        *,
        detailed: bool = True,
        tf32: bool = True,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Engine | EngineChain:
        """Build a TensorRT engine of the converted network, and write it to `path` if one is given.

        A `detailed` engine describes its steps. With `tf32`, TensorRT's default, FP32 products may use tensor cores.
        A model that must be cut gives an engine for each stage, written as `name.1.engine` and so on.
        """
        from workbench.repair.engines import build_engines, save_engines

        start_early(str(self._target))
        options = replace(self._build_options, detailed=detailed, tf32=tf32)
        built = self._cached(
            ("engine", detailed, tf32), lambda: build_engines(self._conversion, self._inputs.arrays, options, timeout)
        )
        if path is not None:
            save_engines(built, path, self._files)
        return built

    def engine_plan(self, *, precision: Plan | str | None = None, parser: bool = False) -> EnginePlan:
        """The steps of the engine and the nodes fused into each. With `parser`, NVIDIA's parser makes the network."""
        from workbench.fusion.building import plan_of, variant_plan
        from workbench.repair.engines import single_engine

        if precision is None and not parser:
            return plan_of(single_engine(self.build()), "the workbench")
        variant = self._variant(precision)
        return self._cached((variant, parser), lambda: variant_plan(variant, self._build_options, parser=parser))

    def profile(
        self, *, precision: Plan | str | None = None, device: str = "cpu", runs: int | None = None, tf32: bool = True
    ) -> Profile:
        """Medians of `runs` after a warm-up: on the CPU for each node, and on a GPU for each step of the engine."""
        from workbench.timing import cpu, gpu

        if runs is not None and runs < 1:
            raise BadInput(f"There must be at least 1 run, not {runs}.")
        arrays = self._inputs.arrays
        if runner := self._gpu_runner(device, tf32, precision):
            variant, options = self._variant(precision), self._build_options
            steps = gpu.profile_on_gpu(runner, variant, arrays, options, runs or gpu.DEFAULT_RUNS)
            return cpu.beside_onnxruntime(steps, self._model.ir, arrays)
        if precision is not None:
            raise BadInput("A precision can be timed only on a GPU.", hint="Without one, ask for an estimate.")
        return cpu.profile_on_cpu(self._conversion, arrays, runs or cpu.DEFAULT_RUNS)

    def estimate(self, gpu: str | Mapping[str, float], *, precision: Plan | str | None = None) -> Profile:
        """Each engine step's FLOPs and bytes at the loaded inputs, and their least time on a `gpu` such as "A100"."""
        from workbench.targets import gpus
        from workbench.timing import cpu, roofline

        chosen, arrays, variant = gpus.find_gpu(gpu), self._inputs.arrays, self._variant(precision)
        work = self._cached((variant, "work"), lambda: roofline.engine_work(variant, arrays, self._build_options))
        return cpu.beside_onnxruntime(roofline.estimate(work, chosen, self._model.ir), self._model.ir, arrays)

    def compare(
        self,
        *,
        precision: Plan | str | None = None,
        tolerance: float | None = None,
        mask: str | None = None,
        device: str = "cpu",
        tf32: bool = False,
    ) -> Comparison:
        """Each node's error against onnxruntime. `mask` names an input that is zero at padding, to leave that out.

        On the CPU a `precision` or a plan is emulated, and each node's own error stands beside the accumulated one.
        """
        from workbench.accuracy import comparison, stream

        runner = self._gpu_runner(device, tf32, precision)
        if precision is not None:
            if runner is None:
                return self.precision_lab(mask=mask).compare(precision, tolerance=tolerance)
            tolerance = self._variant(precision).tolerance if tolerance is None else tolerance
        arrays = self._inputs.arrays
        settings: dict[str, Any] = {
            "tolerance": comparison.DEFAULT_TOLERANCE if tolerance is None else tolerance,
            "mask": comparison.padding_mask(arrays, mask),
            "notes": ["The inputs are generated, not real data."] * self._inputs.generated,
        }
        if runner:
            from workbench.accuracy.gpu import compare_on_gpu

            return compare_on_gpu(runner, self._variant(precision), arrays, self._build_options, **settings)
        ours = stream.node_outputs(self._conversion, arrays)
        return self._cached(
            ("compare", tolerance, mask), lambda: comparison.compare_nodes(self._model.ir, arrays, ours, **settings)
        )

    def precision_lab(
        self,
        data: Any = None,
        *,
        validation: Any = None,
        calibration: Calibration | PathLike | None = None,
        method: str = "mse",
        smooth: bool = True,
        metric: Metric | str | None = None,
        mask: str | None = None,
    ) -> PrecisionLab:
        """Where precision plans are tried on `data`: arrays, a file, a folder or an iterable of batches.

        Some of it is held out for scoring, unless there is `validation` data. `method` is minmax, percentile, entropy
        or mse, and `smooth` moves outliers into the weights. `metric` is "top1" or a function of outputs and labels.
        """
        from workbench.precision.lab import LabOptions, PrecisionLab

        options = LabOptions(data, validation, calibration, method, smooth, metric, mask)

        def make() -> PrecisionLab:
            return PrecisionLab(self._model, self._inputs, self._conversion, self._build_options, options)

        is_plain = all(given is None for given in (data, validation, calibration, metric))
        return self._cached(options, make) if is_plain else make()

    def tune(
        self,
        precision: str,
        *,
        budget: float = 0.01,
        base: Plan | None = None,
        executor: Executor | None = None,
        **lab: Any,
    ) -> Tuning:
        """The plan with the most work in `precision` within `budget`. `lab` takes the arguments of `precision_lab`."""
        return self.precision_lab(**lab).tune(precision, budget=budget, base=base, executor=executor)

    def report(self, path: PathLike, *, measure: bool = True) -> None:
        """Write the app as one offline HTML file. `measure` adds accuracy, timing and the engine's steps."""
        from workbench.ui.report import write_report

        write_report(self, path, measure=measure)

    def view(self, name: str) -> object:
        """One tab of the app, such as "graph" or "steps", to display by itself. All views share one selection."""
        from workbench.ui.widget import view_of

        return view_of(self, name)

    def _ipython_display_(self) -> None:
        from workbench.ui.widget import view_of

        view_of(self, "app")._ipython_display_()

    def nvidia(self) -> Workbench:
        """A workbench of the network that NVIDIA's parser makes of the model, to step through, run and compare."""

        def twin() -> Workbench:
            other = copy(self)
            other._results, other._position, other._shows_nvidia = {}, 0, True
            _ = other._conversion  # The parser's refusal is raised here, not at the first step.
            return other

        return self._cached("nvidia", twin)

    def lowerings(self, node: str) -> Lowerings:
        """The layers that the workbench and NVIDIA's parser make of `node`, side by side."""
        from workbench.readback.lowerings import Lowerings

        index = self._index_of(node)
        return Lowerings(self._conversion.step(index), self.nvidia()._conversion.step(index))

    def __repr__(self) -> str:
        return f"<workbench of '{self._model.name}': {len(self._model.ir.graph):,} nodes>"

    @property
    def _conversion(self) -> Conversion:
        """A new object whenever earlier results no longer hold."""
        if self._shows_nvidia and "conversion" not in self._results:
            from workbench.readback.conversion import ParsedConversion

            self._results = {"conversion": ParsedConversion(self._model.ir, self._target)}
        if "conversion" not in self._results or self._results["conversion"].is_stale:
            self._results = {"conversion": Conversion(self._model.ir, self._target, self._choices, self._inputs.arrays)}
        return self._results["conversion"]

    def _cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keep a result for as long as the conversion holds."""
        _ = self._conversion
        results = self._results
        if key not in results:
            results[key] = compute()
        return results[key]

    @property
    def _verdicts(self) -> list[str]:
        from workbench.diagnosis.verdicts import nvidia_verdicts

        return self._cached("verdicts", lambda: nvidia_verdicts(self._conversion, self._inputs.arrays, self._model))

    def _choose(self, rewrite: str, node: str | None, *, wanted: bool) -> None:
        known = [*(rule.name for rule in RULES), *(each.name for each in PASSES)]
        if rewrite not in known:
            raise BadInput(f"There is no rewrite '{rewrite}'.", hint=suggestion(rewrite, known).strip())
        names = [each.name or "" for each in self._model.ir.graph.all_nodes()]
        if node is not None and node not in names:
            raise BadInput(f"The model has no node '{node}'.", hint=suggestion(node, names).strip())
        self._choices = self._choices.with_choice(rewrite, node, wanted=wanted)
        self._results = {}

    @property
    def _files(self) -> tuple[Path, ...]:
        """What must never be overwritten."""
        return (*self._model.files, *self._inputs.files)

    @property
    def _build_options(self) -> BuildOptions:
        return self._build_options_for(self._inputs)

    def _build_options_for(self, inputs: Inputs) -> BuildOptions:
        ranges = shape_profile(self._model, inputs, self._shapes)
        options = BuildOptions.around(
            inputs.arrays, self._target, {n: (r.min, r.opt, r.max) for n, r in ranges.items()}
        )
        return replace(options, values={**options.values, **value_profile(self._size_ranges, inputs.arrays)})

    def _gpu_runner(self, device: str, tf32: bool, precision: Plan | str | None = None) -> GpuRunner | None:
        """None where the job is for the CPU, as "auto" makes it for a model that is not one engine."""
        if device == "cpu":
            return None
        conversion = self._conversion
        if not uses_gpu(device, self._target) or (device == "auto" and not is_one_engine(conversion)):
            return None
        variant = self._variant(precision)
        return self._cached((variant, "gpu", tf32), lambda: GpuRunner(variant.conversion, tf32=tf32))

    def _variant(self, precision: Plan | str | None) -> Variant:
        if precision is None:
            return self._cached("variant", lambda: Variant(self._model.ir, self._conversion))
        from workbench.precision.plan import as_plan, plan_bytes
        from workbench.precision.variants import variant_of

        plan = as_plan(precision)
        return self._cached(("variant", plan_bytes(plan)), lambda: variant_of(self.precision_lab(), plan))

    def _index_of(self, node: str) -> int:
        names = [each.name or "" for each in self._model.ir.graph]
        if node not in names:
            raise BadInput(f"The model has no node '{node}'.", hint=suggestion(node, names).strip())
        return names.index(node)

    def _go_to(self, position: int) -> Step | None:
        step = self._conversion.step(position - 1) if position else None
        self._position = position
        return step
