"""The edits of a model's ends, as the page lists them and as Python."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.app.code import code_of
from workbench.app.graph_data import Json
from workbench.editing.edited import Edit
from workbench.support.calls import JobCall


def edits_data(edits: Sequence[Edit]) -> list[Json]:
    """Return each edit's notes, and its call. That is None if an argument, such as an array, can't be written."""
    listed = []
    for edit in edits:
        code = code_of(JobCall(f"bench.{edit.method}", (), dict(edit.options), None), "bench")
        notes = [{"text": str(note), "severity": note.severity} for note in edit.notes]
        listed.append({"code": None if code.startswith("#") else code, "notes": notes})
    return listed
