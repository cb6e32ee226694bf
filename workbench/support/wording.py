"""Phrases that the messages about models and inputs share."""

from __future__ import annotations

import difflib
import statistics
from collections.abc import Iterable
from typing import NamedTuple

_LEAST_IN_MILLISECONDS = 0.1


class TimeUnit(NamedTuple):
    name: str
    per_ms: int


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], *, most: int = 8) -> str:
    quoted = [f"'{name}'" for name in names]
    if not quoted:
        return "none"
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean '{matches[0]}'? " if matches else ""


def shape_text(shape: Iterable[object] | None) -> str:
    if shape is None:
        return "of unknown rank"
    sizes = (getattr(dim, "value", dim) for dim in shape)
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def percent(share: float) -> str:
    """Return a share as a percentage. Only the whole reads as 100%."""
    return "Over 99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def time_unit(times: Iterable[float]) -> TimeUnit:
    """Return the unit in which these milliseconds read best together."""
    known = [ms for ms in times if ms > 0]
    is_short = bool(known) and statistics.median(known) < _LEAST_IN_MILLISECONDS
    return TimeUnit("µs", 1000) if is_short else TimeUnit("ms", 1)


def duration(ms: float) -> str:
    unit = time_unit([ms])
    size = ms * unit.per_ms
    return f"{size:,.0f} {unit.name}" if size >= 100 else f"{size:.3g} {unit.name}"
