"""What a build adds to a quick verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.check.building import ONE_SIZE, BuildReport
from workbench.check.verdict.blockers import UNFIXED, find_blockers, model_blocker
from workbench.check.verdict.parser_answers import RTX_LACKS_IT, ParserAnswer
from workbench.check.verdict.verdict import Verdict
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.stage_ranges import limits_of
from workbench.network.types import show
from workbench.rewrites.registry import INLINE_FUNCTION
from workbench.support.errors import Diagnostic
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

_MOST_LIMITS_SHOWN = 3


def after_stored_build(quick: Verdict, conversion: Conversion, report: BuildReport) -> Verdict:
    """Return the verdict once the user's file has been built as it is, or refused."""
    [stage] = report.stages
    who = _builder(conversion)
    if report.is_refused and quick.blockers:
        return replace(quick, checked=f"{who} did not build it.", _was_refused=True)
    if report.refusal is not None:
        return _refused(quick, conversion, report.refusal.diagnostic)
    if stage.engine is None:
        assert stage.failure is not None
        return not_built(quick, conversion, stage.failure.diagnostic)
    notes = [*quick.notes, *report.notes]
    held = [name for name in stage.engine.size_inputs if len(set(stage.options.values.get(name, ()))) < 2]
    if held:
        text = f"The values of {listed(held)} decide a size, and were held to the sample's. Give a size range."
        notes.append(Note.warning("sizes-held", text))
    blockers = []
    for blocker in quick.blockers:
        if blocker.status in UNFIXED:
            fix = f"trtexec takes the file. Check the engine's results on a GPU. {blocker.fix}".strip()
            blocker = replace(blocker, status="unverified", fix=fix)
        blockers.append(blocker)
    checked = f"{who} built it, with {stage.engine.library}."
    return replace(quick, blockers=tuple(blockers), built=True, checked=checked, notes=tuple(notes))


def with_misread_calls(verdict: Verdict) -> Verdict:
    """Return the verdict on a file that builds, but whose functions the parser has turned into the wrong layers."""
    reason = "NVIDIA's parser misreads a function of the model: its layers differ from the original on the sample."
    blocker = model_blocker("rewritten", reason, f"{INLINE_FUNCTION.name}: {INLINE_FUNCTION.summary}")
    return replace(verdict, blockers=(replace(blocker, rule=INLINE_FUNCTION.name),))


def after_repaired_build(quick: Verdict, conversion: Conversion, reports: Sequence[BuildReport]) -> Verdict:
    """Return the verdict once the model has been built with its fixes."""
    who = _builder(conversion)
    notes = [note for report in reports for note in report.notes]
    scope = quick.scope
    if any(note.code == ONE_SIZE for note in notes):
        scope = "It was judged only where the sizes that come from data are as for the sample."
    scope += _limits_of_stages(reports)
    if RTX_LACKS_IT in quick._answers:
        checked = f"{who} built what it could of the {'repair' if quick.blockers else 'model'}."
    elif conversion.changes:
        changes = {change for report in reports for change in report.program.changes}  # As the repair counts them.
        checked = f"{who} built it after a repair, with {counted(len(changes), 'change')}."
    else:
        checked = "A repair builds."
    return replace(quick, built=True, scope=scope, checked=checked, notes=(*quick.notes, *notes))


def after_own_build(quick: Verdict, report: BuildReport) -> Verdict:
    """Return the verdict on a model that needs the user's importer, once its layers have been built or refused."""
    if report.refusal is None:
        checked = "TensorRT built an engine of the workbench's layers." if report.was_asked else quick.checked
        return replace(quick, checked=checked, notes=(*quick.notes, *report.notes))
    failure = report.refusal.diagnostic
    left = model_blocker("unsupported", failure.cause, "The node's log shows the layers that it became.")
    if failure.location:
        left = replace(left, op=failure.location.op, nodes=(failure.location.node,))
    others = (blocker for blocker in quick.blockers if blocker.nodes != left.nodes)
    checked = "TensorRT did not build the workbench's layers either."
    return replace(quick, blockers=(left, *others), checked=checked, _was_refused=True)


def after_failed_repair(quick: Verdict, conversion: Conversion, failure: Diagnostic) -> Verdict:
    """Return the verdict on a model that doesn't build with its fixes either."""
    who = _builder(conversion)
    if quick.blockers and all(blocker.status == "refused" for blocker in quick.blockers):
        return replace(quick, checked=f"{who} did not build it.", _was_refused=True)
    if failure.stage not in ("parse", "build", "rewrite", "convert"):
        return replace(quick, checked=f"The repaired model was not built. {failure.cause}")
    left = model_blocker("unsupported", failure.cause, "`workbench reduce` finds the smallest model that shows it.")
    if failure.location:
        left = replace(left, op=failure.location.op, nodes=(failure.location.node,))
    checked = f"{who} did not build it, even repaired."
    return replace(quick, blockers=(left, *quick.blockers), checked=checked, _was_refused=True)


def not_built(quick: Verdict, conversion: Conversion, why: Diagnostic) -> Verdict:
    return replace(quick, checked=f"{_builder(conversion)} was not asked to build it: {why.cause}")


def _limits_of_stages(reports: Sequence[BuildReport]) -> str:
    """Return the sentences for a scope on the sizes from data of which a stage takes only a part."""
    parts = []
    for report in reports:
        for built in (each for each in report.stages if not each.stage.on_host):
            for limit in limits_of(report.program, built.stage, built.options):
                what = f"the shape of '{limit.name}'" if limit.is_of_shape else f"'{limit.name}'"
                parts.append(f"{what} is from {show(limit.low)} to {show(limit.high)}")
    if not parts:
        return ""
    shown = list(dict.fromkeys(parts))[:_MOST_LIMITS_SHOWN]
    limits = f"The repair holds only while {' and '.join(shown)}, though data may give other values."
    return f" {limits} A size range sets that."


def _refused(quick: Verdict, conversion: Conversion, refusal: Diagnostic) -> Verdict:
    answer = ParserAnswer("build fails", f": {refusal.cause}")
    blamed = refusal.location.node if refusal.location else None
    answers = [answer if step.node == blamed else said for step, said in zip(quick._steps, quick._answers, strict=True)]
    blockers = find_blockers(conversion, quick._steps, answers)
    if not blockers:
        reason = "NVIDIA's parser makes no engine of the file as it is stored, and no one node is the cause."
        blockers = [model_blocker("refused", reason, "Try a repair, which writes the model anew.", answer)]
    checked = f"{_builder(conversion)} did not build it."
    return replace(quick, blockers=tuple(blockers), checked=checked, _answers=answers, _was_refused=True)


def _builder(conversion: Conversion) -> str:
    return "In its place, TensorRT-RTX" if conversion.target.name else "NVIDIA's parser"
