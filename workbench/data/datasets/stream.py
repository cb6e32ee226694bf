"""The prepared samples behind a data set, as the reader of batches takes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from workbench.data.datasets.digests import Digests
from workbench.data.datasets.image_input import ImageInput
from workbench.data.datasets.preparations import Preparation
from workbench.data.datasets.sources import DataFiles, Item
from workbench.support.errors import BadInput
from workbench.support.fingerprints import digest_of
from workbench.support.notes import Note

Sample = dict[str, Any]
UNNAMED = "input"


class SampleStream:
    """The items of a source, each prepared when it is read."""

    def __init__(self, source: Any, preparation: Preparation) -> None:
        self.source = source
        self.preparation = preparation
        self._peeked: list[Any] = []
        self._digests = Digests()
        self._recipe = self._digests.of(preparation.files)

    @property
    def files(self) -> DataFiles | None:
        return self.source if isinstance(self.source, DataFiles) else None

    @property
    def kind(self) -> str | None:
        """Return "image", "audio" or "text" for a usual preparation, and None for the user's own function."""
        return self.preparation.kind

    @property
    def notes(self) -> tuple[Note, ...]:
        return (*(self.files.notes if self.files else ()), *self.preparation.notes)

    @property
    def paths(self) -> list[Path]:
        """Return the files that the samples come from, and those that say how to prepare them."""
        items = self.files.paths if self.files else self._listed_paths()
        return [*items, *self.preparation.files]

    def digests(self) -> tuple[tuple[str, bytes], ...]:
        """Return the name and a digest of each of its files, as they are now."""
        self.refresh()
        labels = ("classes", digest_of(self.files.classes if self.files else {}))
        return *self._digests.of(self.paths), labels

    def refresh(self) -> None:
        """Take in the files that have come or gone, and a preparation whose file was rewritten."""
        if self.files:
            self.source = self.files.as_now()
        files = self.preparation.files
        if files and files[0].exists():  # One that is gone still holds as it was read.
            recipe = self._digests.of(files)
            if recipe != self._recipe:
                self.preparation = self.preparation.read_again()
                self._recipe = recipe

    def _listed_paths(self) -> list[Path]:
        """Return the files that a list names. Any other iterable can't be read just to look."""
        if not isinstance(self.source, list | tuple):
            return []
        contents = (each[0] if isinstance(each, tuple | list) and len(each) == 2 else each for each in self.source)
        named = (each for each in contents if isinstance(each, str | os.PathLike) and self.kind != "text")
        return [Path(each) for each in named if os.path.isfile(each)]  # noqa: PTH113  A long text makes Path's raise.

    def __iter__(self) -> Iterator[tuple[Item, Sample]]:
        return self.read_for(None)[0]

    def read_for(self, wanted: ImageInput | None) -> tuple[Iterator[tuple[Item, Sample]], list[Note]]:
        """Return the samples, with any images fitted to a model's input, and notes on what that took."""
        self.refresh()
        peeked = self._peeked
        self._peeked = []
        preparation, notes = self.preparation.fitted(wanted)
        return self._prepared(chain(peeked, self.source), preparation), notes

    def peek(self, count: int) -> list[tuple[Item, Sample]]:
        """Return the first samples. What that takes from a generator is kept for its reader."""
        self.refresh()
        if not isinstance(self.source, Iterator):
            return list(self._prepared(islice(self.source, count), self.preparation))
        self._peeked += islice(self.source, max(count - len(self._peeked), 0))
        return list(self._prepared(self._peeked[:count], self.preparation))

    def _prepared(self, contents: Iterable[Any], preparation: Preparation) -> Iterator[tuple[Item, Sample]]:
        for number, content in enumerate(contents):
            item = content if isinstance(content, Item) else _item(number, content, self.kind)
            given = (item.content, item.label) if self.kind == "image" else (item.content,)  # Boxes follow their image.
            try:
                sample = _as_sample(preparation.function(*given))
            except Exception as error:  # From a decoder, or from the user's function.
                cause = getattr(error, "error_string", None) or str(error).replace(repr(str(item.content)), "")
                kind = "" if self.kind else f"{type(error).__name__}: "
                raise BadInput(f"Can't prepare {item.name}: {kind}{cause.strip().rstrip('.')}.") from error
            if item.label is not None:
                sample.setdefault("labels", np.asarray(item.label))
            yield item, sample


def _item(number: int, content: Any, kind: str | None) -> Item:
    """Name an item of an iterable. The usual preparations take a pair for an item with its label."""
    label = None
    if kind and isinstance(content, tuple | list) and len(content) == 2:
        content, label = content
    is_file = isinstance(content, os.PathLike) or (isinstance(content, str) and kind in ("image", "audio"))
    return Item(f"'{content}'" if is_file else f"item {number}", content, label)


def _as_sample(prepared: Any) -> Sample:
    if isinstance(prepared, tuple) and len(prepared) == 2:  # As PyTorch's data sets give them.
        return _as_sample(prepared[0]) | {"labels": _as_array(prepared[1])}
    named = prepared if isinstance(prepared, Mapping) else {UNNAMED: prepared}
    return {"labels" if name == "label" else str(name): _as_array(value) for name, value in named.items()}


def _as_array(value: Any) -> Any:
    if value is None:
        raise ValueError("it gave None, and not arrays")
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("it gives NaN or infinity")
    return array
