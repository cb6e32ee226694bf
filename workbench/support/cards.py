"""A result as a short card: the answer first, and the detail folded. One card serves notebooks and terminals."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Literal

from workbench.support.notes import SEVERITIES, Note, Severity
from workbench.support.wording import counted

Tone = Literal["good", "plain", "fixable", "blocked"]
"""Green for what was checked and holds, grey for no claim, amber for a reason to look closer, and red for a failure."""

SEVERITY_TONES: dict[Severity, Tone | None] = {"error": "blocked", "warning": "fixable", "info": None}

_MOST_NOTES = 4
_COLOURS: dict[Tone, str] = {
    "good": "0,158,115",
    "plain": "128,134,142",
    "fixable": "230,159,0",
    "blocked": "220,50,47",
}


@dataclass(frozen=True)
class Point:
    """A point is one line of a card."""

    text: str
    nodes: tuple[str, ...] = ()
    tone: Tone | None = None
    detail: tuple[str, ...] = ()
    """The lines that are folded under it."""
    is_item: bool = False
    """Whether it is one of a list, and so indented."""


@dataclass(frozen=True)
class Fold:
    """A fold holds points that are out of sight. Its title counts them, as in "67 changes"."""

    title: str
    points: tuple[Point, ...]


@dataclass(frozen=True, repr=False)
class Card:
    """A card prints as text, and shows in a notebook as HTML."""

    headline: str
    tone: Tone
    points: tuple[Point, ...]
    folds: tuple[Fold, ...] = ()
    detail_title: str = ""
    """What is folded under the points themselves, as in "each fix"."""
    is_open: bool = False

    def opened(self) -> Card:
        return replace(self, is_open=True)

    def text(self, step: str = ".details()") -> str:
        """Return the card for a terminal. `step` is what the user types to see what is folded."""
        lines = [self.headline, *self._lines_of(self.points)]
        if self.is_open:
            for fold in self.folds:
                lines += [f"{fold.title}:", *self._lines_of(replace(point, is_item=True) for point in fold.points)]
            return "\n".join(lines)
        titles = [fold.title for fold in self.folds]
        if any(point.detail for point in self.points):
            titles.insert(0, self.detail_title)
        if titles:
            lines.append(f"More with {step}: {', '.join(titles)}.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        """The styles are inline, as an untrusted notebook keeps no others. The tint lets any theme show through."""
        parts = [f'<div style="font-weight:600;font-size:1.08em">{escape(self.headline)}</div>']
        parts += map(self._html_of, self.points)
        for fold in self.folds:
            inside = "".join(map(self._html_of, fold.points))
            parts.append(f'<div style="margin-top:4px">{self._folded(escape(fold.title), inside)}</div>')
        frame = (
            f"{_bar(self.tone, 4)};background-color:rgba({_COLOURS[self.tone]},0.1);padding:8px 12px;margin:4px 0;"
            "max-width:64em;line-height:1.45;overflow-wrap:anywhere"
        )
        # The classes keep MathJax from reading a name with dollar signs as TeX.
        return f'<div class="wb-result tex2jax_ignore mathjax_ignore" style="{frame}">{"".join(parts)}</div>'

    def _lines_of(self, points: Iterable[Point]) -> list[str]:
        lines = []
        for point in points:
            indent = "  " if point.is_item else ""
            lines.append(f"{indent}{point.text}")
            if self.is_open:
                lines += [f"{indent}  {line}" for line in point.detail]
        return lines

    def _html_of(self, point: Point) -> str:
        content = escape(point.text)
        if point.detail:
            content = self._folded(content, "".join(f"<div>{escape(line)}</div>" for line in point.detail))
        style = "margin-top:4px"
        if point.tone or point.is_item:
            style += f";{_bar(point.tone or 'plain', 2)};padding-left:8px"
        return f'<div style="{style}">{content}</div>'

    def _folded(self, summary: str, inside: str) -> str:
        start = "<details open>" if self.is_open else "<details>"
        title = f'<summary style="cursor:pointer;display:list-item">{summary}</summary>'
        return f'{start}{title}<div style="margin-left:1.2em">{inside}</div></details>'


class Carded:
    """A result that prints and displays as its card."""

    def details(self) -> object:
        """Return the summary with nothing folded away, to print or to show in a notebook.

        Example:
            >>> text = str(bench.verdict().details())
        """
        return self._card().opened()

    def __repr__(self) -> str:
        return self._card().text()

    def _repr_html_(self) -> str:
        return self._card()._repr_html_()

    def _card(self) -> Card:
        raise NotImplementedError


def card_of(result: Carded) -> Card:
    """Return a result's card. This is the internal interface, which no release promises."""
    return result._card()


def with_notes(card: Card, notes: Sequence[Note], *, facts: Collection[str] | None = None) -> Card:
    """Add the notes to a card, the gravest first, and let them darken its tone.

    Every error and warning stays in sight. Of the "info" notes, so do those whose codes are `facts`, or by default
    the first few. The rest are folded and counted.
    """
    ordered = sorted(notes, key=lambda note: -SEVERITIES.index(note.severity))
    wanted = ordered[:_MOST_NOTES] if facts is None else [note for note in ordered if note.code in facts]
    in_sight = [note for note in ordered if note.severity != "info" or note in wanted]
    folded = [note for note in ordered if note not in in_sight]
    folds = card.folds
    if folded:
        title = counted(len(folded), "other note" if in_sight else "note")
        folds += (Fold(title, tuple(map(_point_of, folded))),)
    points = (*card.points, *map(_point_of, in_sight))
    return replace(card, tone=tone_with(card.tone, notes), points=points, folds=folds)


def tone_with(usual: Tone, notes: Sequence[Note]) -> Tone:
    """Return the tone of an answer, darkened by the gravest of its notes."""
    severities = {note.severity for note in notes}
    if "error" in severities or usual == "blocked":
        return "blocked"
    return "fixable" if "warning" in severities else usual


def _point_of(note: Note) -> Point:
    return Point(note.line, note.nodes, SEVERITY_TONES[note.severity])


def _bar(tone: Tone, pixels: int) -> str:
    return f"border-left:{pixels}px solid rgb({_COLOURS[tone]})"
