"""Carrying a user's edits over to the config that replaces the one which they edited.

Three texts are compared by setting: what was shipped, what the user made of it, and what ships now. The user's text is
kept, but for the settings that shipping has changed and they have not.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.ship.config_fields import ConfigField, nvinfer_fields, triton_fields
from workbench.support.wording import listed

_BATCH_SIZES = ("max_batch_size", "[property] batch-size")
_LONGEST_QUOTE = 120


class EditDoesNotFit(Exception):
    """Its text says which edit, and why."""


class _Config:
    def __init__(self, text: str, read: Callable[[str], list[ConfigField]]) -> None:
        self.text = text
        self.fields: dict[str, list[ConfigField]] = {}
        for field in read(text):
            self.fields.setdefault(field.name, []).append(field)

    def values(self, name: str) -> tuple[Any, ...]:
        return tuple(value for field in self.fields.get(name, ()) for value in field.values)

    def texts(self, name: str) -> list[str]:
        return [self.text[field.start : field.end] for field in self.fields.get(name, ())]

    def quote(self, name: str) -> str:
        text = " ".join(" ".join(self.texts(name)).split())
        if len(text) > _LONGEST_QUOTE:
            text = f"{text[:_LONGEST_QUOTE]}..."
        return f"`{text}`" if text else "none"

    def number(self, name: str) -> int:
        return max(_numbers(self.values(name)), default=0)

    def ports(self) -> dict[str, Any]:
        ports = (*self.values("input"), *self.values("output"))
        return {name: port for port in ports for name in _field(port, "name")}


def with_edits(shipped: str, edited: str, new: str, *, is_triton: bool, largest: int) -> str:
    """Return `new` with the edits. `largest` is the greatest batch that its engine takes. Raises `EditDoesNotFit`."""
    read = triton_fields if is_triton else nvinfer_fields
    try:
        theirs = _Config(edited, read)
    except (ValueError, RecursionError) as error:
        raise EditDoesNotFit(f"It can't be read: {error}.") from None
    old = _Config(shipped, read)
    ours = _Config(new, read)
    taken = []
    for name in {**ours.fields, **old.fields}:
        if ours.values(name) in (old.values(name), theirs.values(name)):
            continue
        if theirs.values(name) == old.values(name):
            taken.append(name)
        elif not name.startswith("#") and not (name in _BATCH_SIZES and ours.number(name)):
            cause = f"You have {theirs.quote(name)} where {old.quote(name)} was shipped"
            raise EditDoesNotFit(f"{cause}, and the model now needs {ours.quote(name)}.")
    merged = _Config(_replaced(theirs, ours, taken), read)
    misfit = next(_misfits(merged, old, ours, largest), None)
    if misfit:
        raise EditDoesNotFit(misfit)
    return merged.text


def _replaced(theirs: _Config, ours: _Config, names: Sequence[str]) -> str:
    """Return their text with our settings of those `names`. One that is new follows the one that it follows in ours."""
    text = theirs.text
    newline = "\r\n" if "\r\n" in text else "\n"
    changes: list[tuple[int, int, str]] = []
    place = min((fields[0].start for fields in theirs.fields.values()), default=0)
    for name in {**ours.fields, **dict.fromkeys(names)}:
        own = theirs.fields.get(name, [])
        if name in names:
            lines = [*(comment for field in own for comment in field.comments), *ours.texts(name)]
            content = "\n".join(lines).replace("\n", newline)
            if own and lines:
                changes.append((own[0].start, own[0].end, content))
            elif lines:
                changes.append((place, place, content + newline if text[:place][-1:] in "\n" else newline + content))
            changes += [(field.start, _end_of_blank(text, field), "") for field in (own[1:] if lines else own)]
        if own:
            place = _after(text, own[-1])
    pieces = []
    done = 0
    for start, end, content in sorted(changes, key=lambda change: change[:2]):
        pieces += [text[done:start], content]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _after(text: str, field: ConfigField) -> int:
    """Return the start of the next line if nothing else follows a field on its own, and otherwise the field's end."""
    rest = text[field.end :].partition("\n")
    return field.end if rest[0].strip() else field.end + len(rest[0]) + len(rest[1])


def _end_of_blank(text: str, field: ConfigField) -> int:
    """Return how far to remove a field: with its line break, if it has its lines to itself."""
    return field.end if text[: field.start].rpartition("\n")[2].strip() else _after(text, field)


def _misfits(merged: _Config, old: _Config, ours: _Config, largest: int) -> Iterator[str]:
    """Say where a setting of the user's no longer suits those that shipping has changed."""
    for name in _BATCH_SIZES:
        size = merged.number(name)
        if size > largest and size != ours.number(name):
            yield f"You have {merged.quote(name)}, but the engine now takes batches of at most {largest}."
    size = merged.number("max_batch_size")
    has_their_ports = all(merged.values(side) != ours.values(side) for side in ("input", "output"))
    if bool(size) != bool(ours.number("max_batch_size")) and not has_their_ports and ours.ports() != old.ports():
        yield f"You have {merged.quote('max_batch_size')}, but the dims now suit {ours.quote('max_batch_size')}."
    preferred = [x for each in merged.values("dynamic_batching") for x in _field(each, "preferred_batch_size")]
    if max(_numbers(preferred), default=0) > size:
        yield f"You prefer a batch of {max(_numbers(preferred))}, but max_batch_size is now {size}."
    if "sequence_batching" in merged.fields and "dynamic_batching" in merged.fields:
        yield "You have sequence_batching, and dynamic_batching would now stand beside it."
    changed = {name for name, port in old.ports().items() if ours.ports().get(name) != port}
    for name in merged.fields.keys() - ours.fields.keys():
        named = changed.intersection(_words(merged.values(name)))
        if named:
            yield f"Your {name} names {listed(sorted(port[1:-1] for port in named))}, which has changed."


def _field(message: Any, name: str) -> tuple[Any, ...]:
    return message.get(name, ()) if isinstance(message, dict) else ()


def _numbers(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values if isinstance(value, str) and value.isdecimal()]


def _words(values: Sequence[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict):
            yield from _words([inner for own in value.values() for inner in own])
        else:
            yield value
