"""An engine's plan with its findings ranked by predicted time, and with the rewrites that are shown to cure them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.check.engines import engine_plan
from workbench.compile.program import Program
from workbench.support.errors import EngineError, Unsupported
from workbench.support.wording import duration
from workbench.targets.gpus import Gpu, usual_gpu
from workbench.targets.kernels import Kernel, kernel_ms
from workbench.timing.prediction import engine_work, predict, runs_classic, steps_on, work_of
from workbench.timing.suspects import Suspects, explained, suspects_of
from workbench.trt.plan.engine_plan import EnginePlan
from workbench.trt.plan.findings import Cure, Finding, ranked
from workbench.trt.plan.steps import EngineStep

_LEAST_GAIN = 0.01


@dataclass(frozen=True)
class _Diagnosis:
    suspects: Suspects
    plan: EnginePlan
    """The steps that the GPU would run, with their findings."""
    steps: int
    ms: float


def advised(
    plan: EnginePlan, program: Program, gpu: Gpu | None, rewritten: Callable[[str], Program], *, by_parser: bool
) -> EnginePlan:
    """Return the `plan` of `program` with its findings, for `gpu` or else for one that suits the target.

    `rewritten` gives the program with one more rewrite applied.
    """
    chosen = gpu or usual_gpu(program.options.target)
    try:
        before = _diagnose(plan, program, chosen)
    except Unsupported:  # There is no time for a type that the GPU lacks, but there is a plan.
        if gpu:
            raise
        return untimed(plan, program)
    trials: dict[str, _Diagnosis | str] = {}
    findings = []
    for finding in before.plan.findings:
        rewrite = finding.rewrite
        if rewrite and rewrite not in trials:
            trials[rewrite] = _try(rewrite, rewritten, chosen, by_parser=by_parser)
        findings.append(_judged(finding, rewrite, before, trials[rewrite]) if rewrite else finding)
    return replace(plan, explained=tuple(findings))


def untimed(plan: EnginePlan, program: Program) -> EnginePlan:
    """Return the `plan` of `program` with its findings, which have neither times nor cures."""
    return explained(plan, suspects_of(program, program.sizes.tops[0]), {}, is_classic=False)


def _diagnose(plan: EnginePlan, program: Program, gpu: Gpu) -> _Diagnosis:
    """A dynamic size has no time, so such a plan's steps take those of an engine for just the loaded shapes."""
    is_dynamic = any(size < 0 for step in plan.steps for x in (*step.inputs, *step.outputs) for size in x.shape)
    plan = replace(plan, label=program.labelled("the engine"))
    work = engine_work(program) if is_dynamic else work_of(program, plan)
    profile = predict(work, gpu)
    assert profile.plan is not None
    times = list(profile.table.ms)
    timed = profile.plan
    suspects = work.suspects
    if is_dynamic:
        target = program.options.target
        suspects = suspects_of(program, program.sizes.tops[0])
        own = explained(steps_on(plan, target, gpu), suspects, work.products, is_classic=runs_classic(target, gpu))
        own_times = _times_of_like_steps(own, timed, times, kernel_ms(Kernel("other"), gpu))
        timed = replace(own, explained=ranked(own.findings, own.steps, own_times, profile.sources["ms"]))
    return _Diagnosis(suspects, timed, len(timed.steps) + sum(suspects.further_turns(timed)), float(sum(times)))


def _times_of_like_steps(plan: EnginePlan, other: EnginePlan, times: list[float], least: float) -> list[float]:
    """Return, for each step of `plan`, the time of the step of `other` that is most like it, or else `least`."""
    time_of = {id(step): ms for step, ms in zip(other.steps, times, strict=True)}
    nodeless = {step.operations: step for step in other.steps if not step.nodes and step.operations}

    def like(step: EngineStep) -> EngineStep | None:
        if not step.nodes:
            return nodeless.get(step.operations)
        own = set(step.nodes)
        sharing = (each for node in step.nodes for each in other.steps_of(node) if each.is_heavy == step.is_heavy)
        return max(sharing, key=lambda each: len(own & {*each.nodes}) / len(own | {*each.nodes}), default=None)

    return [time_of.get(id(like(step)), least if step.outputs else 0.0) for step in plan.steps]


def _try(rewrite: str, rewritten: Callable[[str], Program], gpu: Gpu, *, by_parser: bool) -> _Diagnosis | str:
    """Build the model with a rewrite, and return what is found of it, or else why there is nothing."""
    try:
        program = rewritten(rewrite)
        if not any(change.rule == rewrite for change in program.changes):
            return next((each.reason for each in program.declined if each.rule == rewrite), "It changes nothing.")
        return _diagnose(engine_plan(program, by_parser=by_parser), program, gpu)
    except (EngineError, Unsupported) as error:
        return f"The model does not build with it. {error.diagnostic.cause}"


def _judged(finding: Finding, rewrite: str, before: _Diagnosis, after: _Diagnosis | str) -> Finding:
    """Offer the rewrite if it takes the finding from some of its nodes, and the engine is then faster."""
    if isinstance(after, str):
        reason = after
    elif _remains(finding, before, after):
        reason = "The engine has the same fault with it."
    elif after.ms > (1 - _LEAST_GAIN) * before.ms:
        reason = f"With it the engine is predicted to take {duration(after.ms)}, and without it {duration(before.ms)}."
    else:
        return replace(finding, cure=Cure(rewrite, before.steps, after.steps, before.ms, after.ms))
    return replace(finding, hint=f"{finding.hint} It was tried, and is not offered. {reason}")


def _remains(finding: Finding, before: _Diagnosis, after: _Diagnosis) -> bool:
    if finding.kind == "loop":
        return set(finding.nodes) <= {loop.node for loop in after.suspects.loops if loop.rewrite}
    own = (each for each in before.suspects.attention if each.softmax in finding.nodes)
    return not any(step.is_attention for each in own for step in after.plan.steps_of(each.softmax))
