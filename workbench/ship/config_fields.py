"""Splitting a config into its settings, each with its place in the text, so that all around one can be left alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_TOKEN = re.compile(r"""#[^\r\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\w.+-]+|[^\s\ufeff]""")
_CLOSERS = {"{": "}", "<": ">", "[": "]"}


@dataclass(frozen=True)
class ConfigField:
    """A setting, or a comment, whose `name` is then its text."""

    name: str
    values: tuple[Any, ...]
    """What it says, however that is spelled. A text is in double quotes, and a message is a dict of such tuples."""
    start: int
    end: int
    comments: tuple[str, ...] = ()
    """The comments inside it."""

    @property
    def is_comment(self) -> bool:
        return self.name.startswith("#")


def triton_fields(text: str) -> list[ConfigField]:
    """Read protobuf's text format. Its own parser needs Triton's schema, and drops comments. Raises `ValueError`."""
    tokens = list(_TOKEN.finditer(text))
    comments = [token for token in tokens if token[0].startswith("#")]
    reader = _TextFormat(text, [token for token in tokens if not token[0].startswith("#")])
    fields = []
    for name, values, start, end in reader.fields(""):
        inside = tuple(comment[0] for comment in comments if start < comment.start() < end)
        fields.append(ConfigField(name, values, start, end, inside))
    between = [x for x in comments if not any(field.start < x.start() < field.end for field in fields)]
    fields += [ConfigField(comment[0].strip(), (True,), *comment.span()) for comment in between]
    return sorted(fields, key=lambda field: field.start)


class _TextFormat:
    def __init__(self, text: str, tokens: list[re.Match[str]]) -> None:
        self._text = text
        self._tokens = tokens
        self._position = 0

    def fields(self, closer: str) -> Iterator[tuple[str, tuple[Any, ...], int, int]]:
        while self._next != closer:
            if not self._next.isidentifier():
                raise self._unexpected()
            name = self._take()
            self._skip(":")
            values = self._values()
            self._skip(",", ";")
            yield name[0], values, name.start(), self._tokens[self._position - 1].end()

    def _values(self) -> tuple[Any, ...]:
        first = self._next
        if not re.match(r"""[\w.+{<\[-]|["'].""", first):
            raise self._unexpected()
        self._take()
        if first not in _CLOSERS:
            return (f'"{first[1:-1]}"' if first.startswith("'") else first,)
        values: list[Any] = []
        if first == "[":
            while self._next != "]":
                values += self._values()
                self._skip(",")
        else:
            message: dict[str, tuple[Any, ...]] = {}
            for name, own, _, _ in self.fields(_CLOSERS[first]):
                message[name] = (*message.get(name, ()), *own)
            values.append(message)
        self._take()
        return tuple(values)

    @property
    def _next(self) -> str:
        return self._tokens[self._position][0] if self._position < len(self._tokens) else ""

    def _take(self) -> re.Match[str]:
        self._position += 1
        return self._tokens[self._position - 1]

    def _skip(self, *marks: str) -> None:
        if self._next in marks:
            self._take()

    def _unexpected(self) -> ValueError:
        if not self._next:
            return ValueError("it ends inside a setting")
        line = self._text.count("\n", 0, self._tokens[self._position].start()) + 1
        return ValueError(f"line {line} has {self._next!r} where that can't stand")


def nvinfer_fields(text: str) -> list[ConfigField]:
    """Read a key file of GLib's. A key is named with its group, as "[property] gpu-id". Raises `ValueError`."""
    fields = []
    group = ""
    for line in re.finditer(r"[^\s\ufeff][^\r\n]*", text):
        content = line[0].strip()
        key, equals, value = content.partition("=")
        if content.startswith("[") and content.endswith("]"):
            group = content
        if content.startswith("#") or content == group:
            fields.append(ConfigField(content, (True,), *line.span()))
        elif equals and group:
            fields.append(ConfigField(f"{group} {key.strip()}", (value.strip(),), *line.span()))
        else:
            number = text.count("\n", 0, line.start()) + 1
            raise ValueError(f"line {number} is neither a group, a key in one nor a comment")
    return fields
