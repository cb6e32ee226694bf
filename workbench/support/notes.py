"""Notes: sentences for the user, which also carry the facts that code needs about them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from workbench.support.errors import CheckFailed

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")


class Note(str):
    """A note is a sentence about a result. It is a string, and compares as one. Go by its fields, never its words.

    Attributes:
        code: The kind of note, such as "generated-inputs". It stays the same when the wording changes.
        severity: "info" for a fact, "warning" for a reason to trust the result less, and "error" where the result falls
            short. A command whose result has an error exits with 1.
        nodes: The names of the nodes that it is about, if any.
        line: The text as a summary prints it, with "Warning:" or "Error:" in front.

    Example:
        >>> [note.code for note in wb.load(folder / "model.onnx").notes]
        ['generated-inputs']
    """

    __slots__ = ("code", "nodes", "severity")
    code: str
    severity: Severity
    nodes: tuple[str, ...]

    def __new__(cls, code: str, severity: Severity, text: str, nodes: Iterable[str] = ()) -> Note:
        note = super().__new__(cls, text)
        note.code = code
        note.severity = severity
        note.nodes = tuple(nodes)
        return note

    @classmethod
    def info(cls, code: str, text: str, nodes: Iterable[str] = ()) -> Note:
        """Return a fact. This is the internal interface."""
        return cls(code, "info", text, nodes)

    @classmethod
    def warning(cls, code: str, text: str, nodes: Iterable[str] = ()) -> Note:
        """Return a reason to trust a result less. This is the internal interface."""
        return cls(code, "warning", text, nodes)

    @classmethod
    def error(cls, code: str, text: str, nodes: Iterable[str] = ()) -> Note:
        """Return a way in which a result falls short. This is the internal interface."""
        return cls(code, "error", text, nodes)

    @property
    def line(self) -> str:
        """The note as it is printed, with its severity in front unless that is "info"."""
        if self.severity == "info":
            return str(self)
        return f"{self.severity.capitalize()}: {self}"

    def prefixed(self, prefix: str, nodes: Iterable[str] = ()) -> Note:
        """Return the note with `prefix` before its text, and with further `nodes`. This is the internal interface."""
        return Note(self.code, self.severity, f"{prefix}{self}", (*nodes, *self.nodes))

    def to_dict(self) -> dict[str, Any]:
        """Return its `code`, `severity`, `text` and `nodes`, as a result's data has them under `note_details`."""
        return {"code": self.code, "severity": self.severity, "text": str(self), "nodes": list(self.nodes)}

    def __reduce__(self) -> tuple[type[Note], tuple[Any, ...]]:
        return Note, (self.code, self.severity, str(self), self.nodes)


def lines_of(notes: Iterable[Note]) -> list[str]:
    return [note.line for note in notes]


def distinct(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Return each note once, in the order in which they first come."""
    return tuple(dict.fromkeys(notes))


def has_error(notes: Iterable[Note]) -> bool:
    return any(note.severity == "error" for note in notes)


def notes_data(notes: Iterable[Note]) -> dict[str, Any]:
    """Return the two entries that notes have in a result's data: their texts, and the same with their fields."""
    notes = list(notes)
    return {"notes": [str(note) for note in notes], "note_details": [note.to_dict() for note in notes]}


def require_no_error(notes: Iterable[Note], *, force: bool) -> None:
    """Raise if one of the notes is an error, unless the user has said `force`."""
    errors = [note for note in notes if note.severity == "error"]
    if errors and not force:
        hint = "Nothing was written. To go on all the same, pass force=True, or --force to the command."
        raise CheckFailed(" ".join(errors), hint=hint)
