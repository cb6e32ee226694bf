"""Findings are the sentences above a result. Each has a tone, which is its colour, and the nodes that it selects."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.app.graph_data import Json
from workbench.precision.plan_notes import FP16_ON_A_CPU
from workbench.support.cards import SEVERITY_TONES, Card, Tone
from workbench.support.notes import SEVERITIES, Note
from workbench.trt.plan.findings import Finding

VERDICT_TONES: dict[str, Tone] = {"passed": "good", "failed": "blocked", "unchecked": "fixable"}


def finding(text: str, nodes: Iterable[str | None] = (), tone: str | None = None) -> Json:
    """Return a finding. One with no tone may be folded away."""
    return {"text": text, "nodes": [node for node in nodes if node], "tone": tone}


def note_findings(notes: Iterable[Note]) -> list[Json]:
    """Return a finding for each note, the gravest first. Its text names the severity, as a summary has no colour."""
    ordered = sorted(notes, key=lambda note: -SEVERITIES.index(note.severity))
    return [finding(note.line, note.nodes, _tone_of(note)) for note in ordered]


def _tone_of(note: Note) -> str | None:
    # Folded away, it would leave the figure to seem wrong to anyone who checks it.
    return "plain" if note.code == FP16_ON_A_CPU.code else SEVERITY_TONES[note.severity]


def answer(headline: str, details: Iterable[str], tone: Tone, nodes: Iterable[str | None] = ()) -> Json:
    """Return the first finding of a result. Its text starts with the `headline`, which the page stresses."""
    text = " ".join(filter(None, [headline, *details]))
    return finding(text, nodes, tone) | {"headline": headline}


def card_data(card: Card, origin: str = "") -> Json:
    """Return a result's card as `findings` and `folds`. Its answer takes in its `origin` and its first plain fact."""
    facts = [point for point in card.points if not (point.tone or point.nodes or point.is_item)][:1]
    first = answer(card.headline, [origin, *(point.text for point in facts)], card.tone)
    others = [finding(point.text, point.nodes, point.tone) for point in card.points if point not in facts]
    folds = [[fold.title, [finding(x.text, x.nodes, x.tone) for x in fold.points]] for fold in card.folds]
    return {"findings": [first, *others], "folds": folds}


def speed_findings(found: Iterable[Finding], whose: str = "") -> list[Json]:
    """Return what makes an engine slow, in its order. What a rewrite cures stays in sight, with a button."""
    shown = []
    for each in found:
        plain = finding(f"{whose}{each}", each.nodes)
        shown.append(choice(plain, each.cure.rewrite, wanted=True) if each.cure else plain)
    return shown


def choice(plain: Json, rewrite: str, *, wanted: bool) -> Json:
    """Return a finding with a button that applies or undoes a rewrite, and builds again."""
    return plain | {"tone": "fixable" if wanted else "plain", "choice": {"rule": rewrite, "wanted": wanted}}
