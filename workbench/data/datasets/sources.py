"""Finding the items of a data set, and their labels."""

from __future__ import annotations

import codecs
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.data.datasets.layout import Layout, is_litter
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

SUFFIXES = {
    "image": (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm"),
    "audio": (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"),
    "text": (".txt",),
}
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


@dataclass(frozen=True)
class Item:
    name: str
    """Messages call the item by this name."""
    content: Any
    label: int | None = None


class DataFiles:
    """The files of one kind under a folder, or a single file. A text file has an item on each line."""

    def __init__(self, root: Path, kind: str | None) -> None:
        self._root = root
        self.notes = list[Note]()
        found = self._found = _files_under(root)
        visible = [path for path in found if not any(map(is_litter, path.relative_to(root).parts))]
        self.kind = kind or main_kind(visible)
        self.paths = [path for path in visible if path == root or kind_of(path) == self.kind]
        if not self.paths:
            cause = f"{root} holds no {self.kind or 'data'} file"
            if found:
                cause += f", only {listed(map(self._name, found), most=3)}"
            raise BadInput(f"{cause}.")
        if self.kind == "text" and self.paths[0].suffix.lower() in _TABLES:
            raise BadInput(f"{root.name} is not plain text.", hint="Read it yourself, and give the texts as a list.")
        if strays := sorted(set(found).difference(self.paths)):
            text = f"Skipped {counted(len(strays), 'stray file')}: {listed(map(self._name, strays), most=3)}."
            self.notes.append(Note.info("stray-files", text))
        self.classes: dict[str, int] = {}
        self._labels: dict[Path, int] = {}
        if root.is_dir():
            layout = Layout(root, self.paths)
            self.paths = layout.paths
            self.classes = layout.classes
            self._labels = layout.labels
            self.notes += layout.notes
        random.Random(0).shuffle(self.paths)  # So that no batch is of one class.

    def as_now(self) -> DataFiles:
        """Return the files that are there now, which are these unless some have come or gone."""
        return self if _files_under(self._root) == self._found else DataFiles(self._root, self.kind)

    def __iter__(self) -> Iterator[Item]:
        for path in self.paths:
            name = self._name(path)
            label = self._labels.get(path)
            if self.kind != "text":
                yield Item(f"'{name}'", path, label)
                continue
            for number, line in enumerate(re.split(r"\r\n|\r|\n", _read_text(path)), 1):
                if line := line.strip().strip("\ufeff\x1a"):
                    yield Item(f"line {number} of '{name}'", line, label)

    def _name(self, path: Path) -> str:
        return path.name if path == self._root else path.relative_to(self._root).as_posix()


def _read_text(path: Path) -> str:
    """Return a file's text, in the encoding that its byte order mark names, or else in UTF-8."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}.") from None
    encoding = next((name for name, marks in _BYTE_ORDER_MARKS.items() if content.startswith(marks)), "utf-8")
    hint = "Save the file as UTF-8."
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        where = f": line {line:,} has the byte {content[error.start]:#04x}" if encoding == "utf-8" else ""
        raise BadInput(f"{path} is not {encoding.upper()} text{where}.", hint=hint) from None
    if "\0" in text:
        raise BadInput(f"{path} is not {encoding.upper()} text: it holds zero bytes.", hint=hint)
    return text


def kind_of(path: Path) -> str:
    suffix = path.suffix.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes), suffix)


def main_kind(paths: Sequence[Path]) -> str:
    """Return the commonest kind, allowing that images and audio often have a file or two of annotations each."""
    counts = Counter(map(kind_of, paths))
    return max(counts, key=lambda kind: counts[kind] * (4 if kind in ("image", "audio") else 1), default="")


def _files_under(root: Path) -> list[Path]:
    if not root.exists():
        raise BadInput(f"{root} does not exist.")
    return sorted(_walk(root)) if root.is_dir() else [root]


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"Can't read {error.filename}: {error.strerror}.")

    for folder, inner, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()
        inner[:] = [name for name in inner if not here.is_relative_to((here / name).resolve())]
        yield from (Path(folder, name) for name in names)
