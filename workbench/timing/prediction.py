"""The time that each step of an engine is likely to take on a GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.check.building import BuildReport, build
from workbench.check.engines import plan_of
from workbench.compile.program import Program
from workbench.devices.cpu import Emulation
from workbench.model.scopes import scopes_of
from workbench.support.errors import Unsupported
from workbench.support.notes import Note
from workbench.support.wording import listed
from workbench.targets import features
from workbench.targets.gpus import Gpu
from workbench.targets.kernels import LIKELY, Kernel, kernel_ms, peak_times
from workbench.targets.limits import LIMITS, has_precision
from workbench.targets.target import Target
from workbench.timing.loops import Trips, node_trips, runs_of
from workbench.timing.products import node_products
from workbench.timing.profile import Profile
from workbench.timing.steps import step_profile
from workbench.timing.suspects import Suspects, explained, suspects_of
from workbench.trt.plan.classic import as_classic
from workbench.trt.plan.costs import kernel_of
from workbench.trt.plan.engine_plan import EnginePlan, main_steps

_LATER_TYPES = {"bf16": features.BF16, "fp8": features.FP8, "int4": features.INT4, "fp4": features.FP4}
_METHOD = Note.info(
    "estimate-method",
    "This is a prediction, not a measurement: the GPU's time for one run at the loaded shapes, without copies to or "
    "from the host. Four in five published times of classic TensorRT lie between its low and its high.",
)


@dataclass(frozen=True)
class Work:
    """All that a prediction needs of a program. It serves every GPU."""

    plan: EnginePlan
    products: Mapping[str, Kernel]
    """The arithmetic of each node that has a convolution or a product."""
    scopes: Mapping[str, str]
    target: Target
    engine_bytes: int
    suspects: Suspects
    trips: Trips = field(default_factory=dict, kw_only=True)
    plugins: Sequence[str] = field(default=(), kw_only=True)
    """The nodes that are plugins."""


def sample_build(program: Program) -> BuildReport:
    """Build engines for just the shapes of the sample, since a plan gives no size for a dynamic axis."""
    shapes = {name: (program.sample[name].shape,) * 3 for name in program.options.shapes}
    return build(program, Emulation(by_parser=False), program.options.with_profiles([shapes]), widen=False)


def engine_work(program: Program, report: BuildReport | None = None) -> Work:
    """Return the work of a program. `report` is its `sample_build`, if that is at hand."""
    report = report or sample_build(program)
    plan = plan_of(report, "the engine")
    size = sum(len(engine.serialized) for _, engine in report.engines() if engine)
    return work_of(program, plan, size)


def work_of(program: Program, plan: EnginePlan, size: int = 0) -> Work:
    """Return the work of a program whose `plan` has no dynamic size. `size` is that of its engines, in bytes."""
    scopes = scopes_of(program.original)
    suspects = suspects_of(program, program.sizes.sample)
    plugins = [step.node for stage in program.stages for step in stage.steps if step.status == "plugin"]
    work = Work(plan, node_products(program), scopes, program.options.target, size, suspects, plugins=plugins)
    return replace(work, trips=node_trips(program))


def require_precisions(gpu: Gpu, target: Target, precisions: Iterable[str]) -> None:
    """Refuse precisions that the GPU or the target lacks, as there is no time for an engine that can't be built."""
    for name in sorted(_LATER_TYPES.keys() & set(precisions)):
        if not has_precision(Target("classic", gpu.sm), name):
            raise Unsupported(f"The {gpu.name} (sm{gpu.sm}) has no {name.upper()}.", hint=LIMITS[name].hint)
        if not (target.has(_LATER_TYPES[name]) and has_precision(target, name)):
            raise Unsupported(f"The target {target} ({target.title}) has no {name.upper()}.", hint=LIMITS[name].hint)


def predict(work: Work, gpu: Gpu) -> Profile:
    """Return the predicted time of each step that `gpu` would run."""
    plan = steps_on(work.plan, work.target, gpu)
    types = (x.type for step in plan.steps for x in (*step.inputs, *step.constants, *step.outputs))
    require_precisions(gpu, work.target, types)
    plan = explained(plan, work.suspects, work.products, is_classic=runs_classic(work.target, gpu))
    loops = [turns * kernel_ms(Kernel("other"), gpu) for turns in work.suspects.further_turns(plan)]
    kernels = kernels_of(plan, work)
    peaks = [peak_times(kernel, gpu) for kernel in kernels]
    columns: dict[str, Sequence[object]] = {
        "flops": [kernel.runs * kernel.flops for kernel in kernels],
        "bytes": [kernel.runs * kernel.bytes for kernel in kernels],
        "bound": [_bound(*times) for times in peaks],
        "ms": [kernel_ms(kernel, gpu) + ms for kernel, ms in zip(kernels, loops, strict=True)],
        "roofline_ms": list(map(max, peaks)),
    }
    notes = [*_target_notes(gpu, work.target), _METHOD, *gpu.notes, *_notes_on_bodies(plan, work.trips)]
    if work.plugins:
        text = f"A plugin's time is unknown, so {listed(work.plugins)} counts as nothing, or as other nodes."
        notes.append(Note.warning("plugin-not-timed", text, work.plugins))
    profile = step_profile(plan, columns, f"{plan.label} on {gpu.name}, predicted", work.scopes)
    total = float(profile.table.ms.sum())
    low, high = (share * total for share in LIKELY)
    latency = {"predicted": total, "low": low, "high": high}
    sources = {**profile.sources, "roofline_ms": "the roofline bound, at the peak rates and with no launches"}
    return replace(profile, sources=sources, notes=tuple(notes), latency=latency)


def steps_on(plan: EnginePlan, target: Target, gpu: Gpu) -> EnginePlan:
    """Return the steps that `gpu` would run for a plan that was built here."""
    is_classics_own = target.library == "classic" and not target.name
    return as_classic(plan) if runs_classic(target, gpu) and not is_classics_own else plan


def runs_classic(target: Target, gpu: Gpu) -> bool:
    """Return whether the engine would be one of classic TensorRT, as it must be on a GPU that RTX lacks."""
    return target.library != "rtx" or gpu.sm not in (None, *target.generations)


def kernels_of(plan: EnginePlan, work: Work) -> list[Kernel]:
    """Return the kernel of each step. A node that is spread over several has its arithmetic shared among them."""
    own: dict[int, dict[str, Kernel]] = {id(step): {} for step in plan.steps}
    for node, product in work.products.items():
        steps = () if node in work.trips else main_steps(plan, node)
        for step in steps:
            share = replace(product, flops=product.flops // len(steps), results=product.results // len(steps))
            own[id(step)][node] = share
    runs = runs_of(plan.steps, work.trips)
    return [replace(kernel_of(step, own[id(step)]), runs=n) for step, n in zip(plan.steps, runs, strict=True)]


def _notes_on_bodies(plan: EnginePlan, trips: Trips) -> Iterator[Note]:
    uncounted = [node for node, count in trips.items() if count is None]
    if uncounted:
        text = f"The iterations of {listed(uncounted)} are not known beforehand. They count as one, and take longer."
        yield Note.warning("bodies-counted-once", text, uncounted)
    branching = {node: None for step in plan.steps for node in step.nodes if step.kind == "cjmp" and node not in trips}
    if branching:
        yield Note.info("both-branches-counted", f"Both branches of {listed(branching)} count.", branching)


def _bound(compute: float, memory: float) -> str:
    if compute > memory:
        return "compute"
    return "memory" if memory else ""


def _target_notes(gpu: Gpu, target: Target) -> Iterator[Note]:
    if gpu.sm and target.sm and gpu.sm != target.sm:
        text = f"The {gpu.name} is sm{gpu.sm}, but the target is {target}, and the steps are the target's."
        yield Note.warning("other-gpu", text)
    elif gpu.sm and gpu.sm not in target.generations and target.library == "classic":
        yield Note.warning("other-gpu", f"The target {target} can't build for the {gpu.name}, which is sm{gpu.sm}.")
    elif gpu.sm and gpu.sm not in target.generations:
        text = f"The steps are those of TensorRT-RTX, fused as classic TensorRT would, which the {gpu.name} needs."
        yield Note.info("steps-of-rtx", text)
    if target.name:
        text = f"The steps are those of TensorRT-RTX, standing in for {target.title}, and fused further as that would."
        yield Note.info("steps-of-rtx", text)
