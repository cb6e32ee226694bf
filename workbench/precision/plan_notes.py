"""Notes on what a precision plan's figures don't show."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.compile.formats import CALIBRATED, FULL, Settings
from workbench.compile.plan import Plan
from workbench.model.structure import nodes_inside, outer_values, subgraphs
from workbench.precision.analysis import Analysis
from workbench.precision.guards.attention_masks import CLAMPED_TO
from workbench.precision.guards.layer_norms import Norm
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

KEPT_WIDE = "kept-wide"
FP16_ON_A_CPU = Note.info(
    "fp16-on-a-cpu",
    "onnxruntime's CPU computes most FP16 operators in FP32, so the exported model may show less error there.",
)
_CLAMPED_MASKS = "clamped-masks"


def range_notes(analysis: Analysis, plan: Plan, settings: Settings) -> list[Note]:
    """Return notes on what was kept wide, clamped or rewritten with no data to show the need."""
    notes = []
    kept: dict[Note, list[str]] = {}
    for node, reason in analysis.guarded(plan, settings).items():
        if node not in analysis.idle:
            kept.setdefault(reason, []).append(node)
    for reason, nodes in kept.items():
        text = f"Kept wide unless the plan names them: {listed(nodes, most=3)}. {reason}"
        notes.append(Note.info(KEPT_WIDE, text, nodes))

    masks = dict.fromkeys(analysis.origins[node.name or ""] for node in analysis.clamping(settings))
    if masks:
        text = (
            f"The constants with which {listed(masks, most=3)} hide scores from a Softmax are clamped to "
            f"{CLAMPED_TO:,.0f}, so that a row that is all hidden gives no NaN."
        )
        notes.append(Note.info(_CLAMPED_MASKS, text, masks))

    fused: dict[str, list[Norm]] = {}
    for norm in analysis.fused(settings).values():
        fused.setdefault(norm.op, []).append(norm)
    for op, norms in fused.items():
        members = dict.fromkeys(analysis.origins[name] for norm in norms for name in norm.members)
        text = f"Written as {op}, whose square can't overflow in FP16: {counted(len(norms), 'spelled-out norm')}."
        notes.append(Note.info("fused-norms", text, members))
    return notes


def with_word_on_original(note: Note) -> Note:
    """Return a note as a comparison gives it. One that passes with a clamped mask doesn't clear the original."""
    if note.code != _CLAMPED_MASKS:
        return note
    text = (
        f"{note} These figures are of that model, which is the one that is exported or shipped. "
        "They don't hold for the original built in FP16, where those constants are infinite."
    )
    return Note.warning(note.code, text, note.nodes)


def checking_notes(settings: Settings) -> list[Note]:
    """Return what to know before checking a plan's figures with another tool."""
    return [FP16_ON_A_CPU] if any(each.floats == "fp16" for each in settings.values()) else []


def kernel_notes(analysis: Analysis, plan: Plan) -> list[Note]:
    """Return a note for each kind of layer that `plan` spares, as the target has no fast kernel for it."""
    spared: dict[str, dict[str, None]] = {}
    for site in analysis.sites.values():
        if not site.op.startswith("Conv"):
            continue
        gap = analysis.gap(site, analysis.preferences(plan, site.origin)[0], analysis.target)
        if gap:
            spared.setdefault(gap.what, {})[site.origin] = None
    return [
        Note.info("no-kernel", f"The target has no fast kernel for {what}. Spared: {listed(nodes, most=3)}.", nodes)
        for what, nodes in spared.items()
    ]


def idle_notes(analysis: Analysis, plan: Plan, settings: Settings) -> list[Note]:
    """Return notes on the nodes that no scored sample runs, and on those that calibration never ran."""
    notes = []
    kept = [node for node in analysis.guarded(plan, settings) if node in analysis.idle]
    if kept:
        text = (
            f"Kept in FP32, as no scored sample runs them: {listed(kept, most=3)}. "
            "To lower them, give data that takes that branch too."
        )
        notes.append(Note.info("kept-unscored", text, kept))

    sites = [site for site in analysis.sites.values() if site.origin in analysis.idle]
    carriers = analysis.cache.carriers if settings.ports else ()  # They only move what is low already.
    lowered = dict.fromkeys(site.origin for site in sites if site.name in settings and site.name not in carriers)
    if lowered:
        text = (
            f"The plan lowers {counted(len(lowered), 'node')} that no scored sample runs, so the error says "
            f"nothing of {listed(lowered, most=3)}. Give data that takes that branch too."
        )
        notes.append(Note.warning("unscored-nodes", text, lowered))

    uncalibrated = []
    for site in analysis.sites.values():
        wanted = analysis.preferences(plan, site.origin)[0] if site.weight else None
        if wanted in CALIBRATED and (site.name, wanted) in analysis.unseen:
            uncalibrated.append(site.origin)
    if uncalibrated:
        text = f"Calibration never ran {listed(uncalibrated, most=3)}, which therefore stay in floats."
        notes.append(Note.info("uncalibrated-nodes", text, uncalibrated))
    return notes


def loop_notes(analysis: Analysis, settings: Settings) -> list[Note]:
    """Warn of each loop that lies in a branch and reads tensors from outside.

    Whether such a loop builds depends on the number of layers before it, so no placing of the casts is safe.
    """
    inside = (inner for node in analysis.nodes.values() if node.op_type == "If" for inner in nodes_inside(node))
    loops: dict[str, None] = {}
    for node in inside:
        if node.op_type not in ("Loop", "Scan"):
            continue
        captured = (value for body in subgraphs(node) for value in outer_values(body))
        if any(analysis.constant(value.name) is None for value in captured):
            loops[analysis.origins[node.name or ""]] = None
    if not loops or not settings:
        return []
    text = (
        "TensorRT-RTX often fails to build a loop that lies in a branch and reads tensors from outside, as "
        f"{listed(loops, most=3)} does, once a plan adds casts. Try engine_plan(precision=plan, parser=True)."
    )
    return [Note.warning("loop-in-branch", text, loops)]


def branch_notes(when: Mapping[str, bool], settings: Settings) -> list[Note]:
    """Warn that only one of a merged decoder's engines was scored. `when` has the input and value that choose it."""
    if not when or not settings:
        return []
    [(name, value)] = when.items()
    text = (
        f"These figures are of the engine for '{name}' = {value}. The plan lowers the other one too, which "
        "was not scored. compare_steps(precision=plan) runs both."
    )
    return [Note.warning("unscored-branch", text)]


def cache_notes(analysis: Analysis, settings: Settings) -> list[Note]:
    """Return a note on the nodes for which a low KV cache is cast to another type."""
    for precision in set(settings.ports.values()):
        others = (name for name in analysis.cache.readers if settings.get(name, FULL).floats != precision)
        nodes = dict.fromkeys(analysis.origins[name] for name in others)
        if nodes:
            names = listed(nodes, most=3)
            text = f"The cache is in {precision.upper()}, but is cast at every step for {names}, of another type."
            return [Note.info("cache-cast", text, nodes)]
    return []
