"""The app's script and style, put together from the files in static/."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

_STATIC = Path(__file__).parent / "static"
_IMPORT = re.compile(r'^import .* from "\./(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?!default)", re.MULTILINE)


@cache
def script(entry: str) -> str:
    """`entry` after all that it imports, as one module: a widget or a report has no address to import from."""
    parts: dict[str, str] = {}

    def include(name: str) -> None:
        source = (_STATIC / name).read_text(encoding="utf-8")
        for needed in _IMPORT.findall(source):
            if needed not in parts:
                include(needed)
        parts[name] = _EXPORT.sub("", _IMPORT.sub("", source))

    include(entry)
    return "\n".join(parts.values())


def style() -> str:
    return (_STATIC / "app.css").read_text(encoding="utf-8")
