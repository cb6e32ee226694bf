"""Samples that are read and prepared one at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from workbench.data.datasets.image_input import ImageInput
from workbench.data.datasets.preparations import Preparation, plain, preparation_of
from workbench.data.datasets.sources import DataFiles
from workbench.data.datasets.stream import Sample, SampleStream
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.notes import Note, lines_of
from workbench.support.wording import counted, listed, shape_text

_SHOWN = 4


def dataset(source: Any, prepare: Callable[[Any], Any] | PathLike | None = None) -> Dataset:
    """Return samples to calibrate and score on, which are read and prepared one at a time.

    Args:
        source: A folder of images or audio, whose subfolders are classes, a text file with a sample on each line, or
            any iterable.
        prepare: Settings, as in "resize=256 crop=224 normalize=imagenet", a preprocessor_config.json, a tokenizer.json,
            or a function that takes a path, a line or an item and gives one sample's inputs with no batch axis. By
            default, images follow the model's input, audio becomes one channel, and items stay as they are.

    Returns:
        A `Dataset`, to pass as `data` or `validation`.

    Example:
        >>> data = wb.dataset(bench.inputs["image"], lambda image: {"image": image.clip(0, 1)})
        >>> next(iter(data))["image"].shape
        (1, 8, 8)
    """
    preparation = None if prepare is None else preparation_of(prepare)
    if isinstance(source, str | os.PathLike):
        files = DataFiles(Path(source).expanduser(), preparation.kind if preparation else None)
        return Dataset(files, preparation or plain(files.kind))
    if isinstance(source, Mapping) or not (hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
        raise BadInput(f"Can't take samples from {type(source).__name__}.", hint="Give a path or an iterable.")
    return Dataset(source, preparation or Preparation(lambda item: item))


class Dataset:
    """A data set is what `wb.dataset` makes. Iterating gives each sample's arrays by name, with any `labels`.

    Attributes:
        classes: The label of each class folder, by its name.
        notes: Which files were skipped, and what was done with the deep or transparent images read so far.

    Example:
        >>> len(list(wb.dataset(bench.inputs["image"])))
        8
    """

    def __init__(self, source: Any, preparation: Preparation) -> None:
        self._stream = SampleStream(source, preparation)

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes say which files were skipped, and what was done with the deep or transparent images read so far."""
        return self._stream.notes

    @property
    def classes(self) -> dict[str, int]:
        """The classes map each class folder to its label."""
        files = self._stream.files
        return dict(files.classes) if files else {}

    def plot(self) -> Any:
        """Return a plotly figure of a few samples as the model gets them, to show a wrong scale or channel order."""
        from workbench.data.datasets.plots import samples_figure

        return samples_figure(self._stream.peek(_SHOWN))

    def __iter__(self) -> Iterator[Sample]:
        return (sample for _, sample in self._stream)

    def __repr__(self) -> str:
        first = self._stream.peek(1)
        arrays = (f"'{name}' {x.dtype.name}{shape_text(x.shape)}" for _, each in first for name, x in each.items())
        summary = "A data set"
        if self._stream.files:
            summary += f" of {counted(len(self._stream.files.paths), 'file')}"
        if self.classes:
            summary += f" in {len(self.classes):,} classes ({listed(self.classes, most=3)})"
        summary += f". Its first sample: {', '.join(arrays) or 'none'}."
        return "\n".join((summary, *lines_of(self.notes)))

    def _ipython_display_(self) -> None:
        print(self)
        self.plot().show()


def stream_of(data: Dataset) -> SampleStream:
    """Return what the workbench itself reads of a data set. It is a function, so that users' objects don't show it."""
    return data._stream


def fitted_to(data: Dataset, wanted: ImageInput | None) -> Dataset:
    """Return a data set of files as a model with that input gets it, to be shown."""
    stream = stream_of(data)
    return Dataset(stream.source, stream.preparation.fitted(wanted)[0])
