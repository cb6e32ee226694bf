"""What is to be shipped: each branch's program for the device, built, and checked by its criteria."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from workbench.check import tolerances
from workbench.check.agreement import Agreement, agree, shortfall
from workbench.check.building import ONE_SIZE, STAGE_RANGE, BuildReport
from workbench.check.criteria import Criteria
from workbench.check.exactness import DIFFERS
from workbench.check.original import Original
from workbench.check.placement import placement_of
from workbench.check.repair import Repair, repair
from workbench.compile.passes.ports import FIT_PORTS
from workbench.compile.plan import Plan, as_plan
from workbench.compile.program import Program, condition_text
from workbench.compile.setup import Setup
from workbench.devices.cpu import Emulation
from workbench.devices.parsed import ParsedNetwork
from workbench.precision.experiment import Experiment, LabOptions
from workbench.precision.experiments import Experiments
from workbench.precision.search.tuned import Tuning
from workbench.precision.search.tuning import Goal, judged, tune
from workbench.precision.speed.clock import Clock
from workbench.ship.batching import Batching, batching_of
from workbench.ship.device_data import DEVICE_MARGIN, DeviceData, batches_that_fit, device_data
from workbench.ship.frame_input import FrameInput, frame_input_of
from workbench.ship.sample import Sample, as_emulated, sample_of
from workbench.ship.stages import ShippedStage, build_for_device, shipped_stage
from workbench.support.errors import BadInput, Unsupported
from workbench.support.notes import Note, has_error
from workbench.targets.dla import WHY_ONLY_FP16
from workbench.targets.gpus import Gpu
from workbench.targets.limits import has_precision
from workbench.timing.fitting import memory_note
from workbench.timing.memory import MemoryNeed, memory_of
from workbench.timing.prediction import engine_work, predict
from workbench.timing.profile import Profile
from workbench.trt.client import is_installed

_TIMES_OUR_ERROR = 3
_GENERATED = Note.warning("generated-inputs", "The sample's inputs are generated, not real data.")
_PLAN_UNCHECKED = Note.warning(
    "plan-unchecked",
    "The CPU can't run the model, so the error of this precision is unknown, and it may overflow. "
    "Compare it with FP32 on the device.",
)
_TOO_FEW = Note.warning("inconclusive", "The tuning had too few samples to tell whether its error holds.")


@dataclass(frozen=True)
class Request:
    """The arguments of `Workbench.ship`."""

    precision: Tuning | Plan | str | None
    lab: Mapping[str, Any]
    weakly_typed: bool
    tolerance: float | None
    gpu: Gpu | None
    budget: float | None = None

    @property
    def plan(self) -> Plan | None:
        if isinstance(self.precision, Tuning):
            return self.precision.plan
        if self.precision is None or as_plan(self.precision) == Plan():
            return None
        return as_plan(self.precision)

    @property
    def options(self) -> LabOptions:
        """The options of the lab that the precision is calibrated in. Raises if some have no use."""
        if self.budget is not None and (self.plan is None or isinstance(self.precision, Tuning)):
            raise BadInput("A budget is for a plan or the name of a precision. A tuning ships with its own.")
        if self.lab and isinstance(self.precision, Tuning):
            raise BadInput(f"A tuning ships with its own calibration, and takes no '{next(iter(self.lab))}'.")
        if self.lab and self.plan is None:
            raise BadInput(f"'{next(iter(self.lab))}' is for a lower precision, and none is given.")
        return self.precision._experiment.options if isinstance(self.precision, Tuning) else LabOptions(**self.lab)


@dataclass(frozen=True)
class Order:
    """One branch of what is shipped."""

    setup: Setup
    program: Program
    """The very program that ships."""
    stages: Sequence[ShippedStage]
    sample: Sample
    data: DeviceData | None
    mask: str | None
    weakly_typed: bool
    tolerance: float
    """What check.py holds the device to, on the sample."""
    estimate: Profile | None
    memory: MemoryNeed
    notes: Sequence[Note]
    protected: Sequence[Path]
    batching: Batching
    frames: FrameInput

    @property
    def error(self) -> float:
        """The emulated error of the worst output on the sample. NaN if none is known."""
        sample = self.sample
        errors = (sample.predicted.get(name) for name in self.program.outputs if name not in sample.doubts)
        return max((error for error in errors if error is not None), default=math.nan)


class _Checked(NamedTuple):
    sample: Sample
    data: DeviceData | None
    notes: list[Note]


def orders_of(experiments: Experiments, repaired: Repair, request: Request) -> list[Order]:
    """Return an order for each branch. A tuning or data is of the loaded inputs' one, and the other has its sample."""
    setup = experiments.setup_for(request.options)
    orders = {}
    for branch in setup.branches:
        if branch is setup.branch_for() or request.plan is None:
            orders[branch] = _order_of(experiments, branch, repaired, request)
            continue
        orders[branch] = _order_of(experiments, branch, repaired, _for_other_branch(experiments, branch, request))
    tolerance = max(order.tolerance for order in orders.values())
    memory = memory_note([order.memory for order in orders.values()], request.gpu, setup.loaded.target)
    first, *others = (replace(order, tolerance=tolerance) for order in orders.values())
    return [replace(first, notes=[*first.notes, memory]), *others]


def _for_other_branch(experiments: Experiments, branch: Setup, request: Request) -> Request:
    """Return the request for the branch that the data is not of. A tuning goes on there, on that branch's sample."""
    tuning = request.precision
    if not isinstance(tuning, Tuning):
        return replace(request, lab={}, budget=None if request.options.metric else request.budget)
    experiment = experiments.get(branch=branch)
    budget = experiment.tolerance(tuning.plan) if tuning._experiment.measure.needs_labels else tuning.budget
    asked = Goal(budget, Clock(experiment, None, builds=False))
    own = judged(experiment, tuning.plan, asked)
    if not own.met:
        kept = {node: each for node, each in tuning.plan.nodes.items() if each == "fp32"}
        ladder = [tuning.precision, tuning.plan.default]
        own = tune(experiment, ladder, replace(asked, base=Plan(nodes=kept, cache=tuning.plan.cache)))
    return replace(request, precision=own)


def _order_of(experiments: Experiments, setup: Setup, repaired: Repair, request: Request) -> Order:
    loaded = setup.loaded
    plan = request.plan
    experiment = _experiment(experiments, setup, request) if plan else None
    program = experiment.program(plan) if experiment and plan else setup.program
    original = experiment.original if experiment else Original(program, trusts_program=True)
    mask = experiment.options.mask if experiment else None
    sample = sample_of(original, program.sample, mask, is_lowered=plan is not None)
    report = build_for_device(setup.conversion, program, sample.expected, weakly_typed=request.weakly_typed)
    shipped = report.program
    stages = [shipped_stage(shipped, each, weakly_typed=request.weakly_typed) for each in report.stages]
    tolerance = _usual_tolerance(setup, experiment, request) if request.tolerance is None else request.tolerance
    if experiment is None:
        checked = _Checked(sample, None, _checked_again(report, setup))
    else:
        checked = _checked_plan(shipped, experiment, request, tolerance, sample)
    if shipped.stages != setup.program.stages:
        checked = checked._replace(sample=as_emulated(checked.sample, shipped))
    estimate = None
    if request.gpu:
        estimate = predict(engine_work(program), request.gpu)
    notes = [*repaired.notes, *shipped.notes, *checked.notes, *checked.sample.notes, *loaded.target.notes]
    notes += [*_notes_on_files(report, stages, estimate), *_notes_on_dla(experiment, plan)]
    order = Order(
        setup=setup,
        program=shipped,
        stages=stages,
        sample=checked.sample,
        data=checked.data,
        mask=mask,
        weakly_typed=request.weakly_typed,
        tolerance=tolerance,
        estimate=estimate,
        memory=memory_of(report),
        notes=[note for note in notes if note.code not in (STAGE_RANGE, ONE_SIZE)],  # The stages tell their ranges.
        protected=experiment.files if experiment else loaded.files,
        batching=batching_of(shipped, setup.program, stages),
        frames=frame_input_of(loaded, request.options),
    )
    return _with_room_for_device(order, request, has_passed=experiment is not None and not has_error(checked.notes))


def _notes_on_files(report: BuildReport, stages: Sequence[ShippedStage], estimate: Profile | None) -> list[Note]:
    notes = [note for note in estimate.notes if note.severity != "info"] if estimate else []
    notes += [Note.info(FIT_PORTS, change.summary) for change in report.program.changes if change.rule == FIT_PORTS]
    return [*notes, *report.notes, *(note for stage in stages for note in stage.notes)]


def _notes_on_dla(experiment: Experiment | None, plan: Plan | None) -> Sequence[Note]:
    if experiment is None or plan is None or not experiment.setup.loaded.target.dla:
        return ()
    in_fp32 = {node for node, precision in experiment.precisions(plan).items() if precision == "fp32"}
    return placement_of(experiment.setup.conversion, in_fp32).notes


def _with_room_for_device(order: Order, request: Request, *, has_passed: bool) -> Order:
    """Let a plan that `has_passed` on its data pass on a sound device too, unless the user has set the tolerance."""
    error = order.error
    if has_passed and request.tolerance is None and math.isfinite(error):
        notes = list(order.notes)
        if error > order.tolerance:
            text = (
                f"The plan holds on its data, but its error on the sample is {error:.2g}. Is the sample like the data?"
            )
            notes.append(Note.warning("sample-unlike-data", text))
        return replace(order, tolerance=max(order.tolerance, DEVICE_MARGIN * error), notes=notes)
    if error > order.tolerance and not has_error(order.notes):
        text = f"The emulated error on the sample, {error:.2g}, is past the tolerance of {order.tolerance:g}."
        return replace(order, notes=[Note.error("sample-past-tolerance", text), *order.notes])
    return order


def _experiment(experiments: Experiments, setup: Setup, request: Request) -> Experiment:
    if not isinstance(request.precision, Tuning):
        experiment = experiments.get(request.options, setup)
    elif request.precision._experiment.setup is setup:
        experiment = request.precision._experiment
    else:
        cause = "That tuning is of another workbench, or of this one before it changed."
        raise BadInput(cause, hint="Tune again, or ship its `plan` with the same data.")
    target = setup.loaded.target
    for name in sorted(set(experiment.precisions(request.plan or Plan()).values())):
        if not has_precision(target, name):
            hint = f"{WHY_ONLY_FP16} Ship FP16, or for the GPU alone." if target.dla else "Ship another precision."
            raise Unsupported(f"The target {target} lacks {name.upper()}.", hint=hint)
    return experiment


def _usual_tolerance(setup: Setup, experiment: Experiment | None, request: Request) -> float:
    tuning = request.precision if isinstance(request.precision, Tuning) else None
    if tuning and not tuning._experiment.measure.needs_labels:
        return tuning.budget
    if request.budget is not None and not request.options.metric:
        return request.budget
    usual = tolerances.usual_on_device(setup.program)
    if experiment and request.plan:
        usual = max(usual, experiment.tolerance(request.plan))
    if tuning is None and setup.loaded.target.library == "rtx":
        usual = max(usual, tolerances.TF32)  # No flag of TensorRT-RTX turns TF32 off.
    return usual


def _checked_again(report: BuildReport, setup: Setup) -> list[Note]:
    """Check a program with no plan as its repair was checked, if it has been edited for the device since."""
    notes = [_GENERATED] if setup.loaded.inputs.generated else []
    if report.program.stages != setup.program.stages:
        notes += repair([report], [], ()).notes
    return notes


def _checked_plan(
    shipped: Program, experiment: Experiment, request: Request, tolerance: float, sample: Sample
) -> _Checked:
    """Judge a program with a plan, and choose the data that the device is to be judged on."""
    if sample.is_unrun and request.budget is None and not experiment.options.has_samples:
        return _Checked(sample, None, [_PLAN_UNCHECKED])
    agreement, notes = _agreement(shipped, experiment, request, tolerance)
    notes += shortfall(agreement)
    if agreement.holds:
        notes += _as_parsed(shipped, experiment, agreement, tolerance)
    if experiment.setup.when:
        notes += _notes_on_branch(experiment)
    criteria = agreement.criteria
    if not experiment.options.has_samples or sample.doubts:
        return _Checked(sample, None, notes)
    batches = list(batches_that_fit(experiment.full, criteria.data))
    data, remarks = device_data(shipped, experiment.original, criteria, batches)
    if batches and experiment.inputs.generated and len(shipped.stages) == 1:  # Made-up inputs are unlike any data.
        sample = sample_of(experiment.original, dict(batches[0].inputs), criteria.mask, is_lowered=True)
    return _Checked(sample, data, [*notes, *remarks])


def _notes_on_branch(experiment: Experiment) -> list[Note]:
    if experiment.options.has_samples:
        return []
    text = f"Where {condition_text(experiment.setup.when)}, the plan was judged on one sample only."
    return [Note.warning("branch-of-one-sample", text)]


def _agreement(
    shipped: Program, experiment: Experiment, request: Request, tolerance: float
) -> tuple[Agreement, list[Note]]:
    """Return how the program meets its tuning's criteria, or else the lab's, and notes on what that is worth."""
    tuning = request.precision
    if not isinstance(tuning, Tuning):
        budget = tolerances.BUDGET if experiment.measure.needs_labels else tolerance
        judgement = experiment.judge(shipped, budget if request.budget is None else request.budget, was_chosen=False)
        return judgement.agreement, [note for note in judgement.notes if note.severity != "info"]
    agreement = tuning._judgement.agreement
    if shipped.stages != tuning._program.stages:
        agreement = agree(shipped, experiment.original, agreement.criteria, Emulation())
    notes = [note for note in tuning._judgement.notes if note.severity != "info"]
    return agreement, notes if tuning.conclusive else [*notes, _TOO_FEW]


def _as_parsed(shipped: Program, experiment: Experiment, agreement: Agreement, tolerance: float) -> list[Note]:
    """Run the layers that NVIDIA's parser makes of the plan. They may not be much worse than ours."""
    original = experiment.original
    device = ParsedNetwork()
    # Past a node that blows up rounding, the original follows our own layers, and no others can match it.
    if not is_installed(shipped.options.target) or original.is_steered or not device.reads_any(shipped):
        return device.notes
    seed = agreement.criteria.seed
    measure = agreement.criteria.measure
    own = measure.unlabelled.by_output(Emulation().run(shipped, seed.inputs), original.outputs(seed.inputs), seed)
    worst = max([*own.values(), *(edge.error for edge in agreement.edges)])
    criteria = Criteria(
        [seed], measure.unlabelled, max(tolerance, _TIMES_OUR_ERROR * worst), seed, agreement.criteria.mask
    )
    parsed = agree(shipped, original, criteria, device)
    if parsed.holds or parsed.estimate is None:
        return device.notes
    found = parsed.fault or f"a relative L2 error of {parsed.error:.2g}"
    text = f"The network that NVIDIA's parser makes of the plan gives {found}, where ours gives at most {worst:.2g}."
    return [Note.error(DIFFERS, text)]
