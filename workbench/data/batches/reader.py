"""The user's samples as a stream of checked batches."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.data.batch import Batch
from workbench.data.batches.array_sets import array_sets, with_images_prepared
from workbench.data.batches.feeding import Feeder, image_input_of
from workbench.data.datasets.dataset import Dataset, stream_of
from workbench.data.datasets.stream import SampleStream
from workbench.data.fitting import fit_inputs
from workbench.data.inputs import Inputs
from workbench.data.metrics.arrays import is_numeric
from workbench.data.roles import roles_of
from workbench.model import Model
from workbench.network.dtypes import Array
from workbench.support.errors import BadInput
from workbench.support.notes import Note

_LABELS = ("labels", "label")
_LARGEST_BATCH = 8
_FEWEST_BATCHES = 8
_ELEMENTS_IN_A_BATCH = 2**19


class SampleAxis(Protocol):
    """A judge of whether the first axis of a model's inputs counts independent samples."""

    @property
    def symbols(self) -> set[str]:
        """Return the symbols that stand for the size of a batch."""

    @property
    def joins_images(self) -> bool:
        """Return whether the first axis counts images whose results are listed together, so that each must go alone."""

    def holds(self, inputs: Mapping[str, Array], along: Collection[str], *, is_fixed: bool) -> bool:
        """Return whether the rows of the inputs that are named `along` are independent."""


class _FirstAxis(NamedTuple):
    along: list[str]
    """These arrays share the first input's first axis."""
    rows: int
    fixed: int | None
    """The model takes only this many rows, unless it is None."""


class Reader:
    """A reader of batches, which cuts data along its first axis only where that counts samples."""

    def __init__(self, model: Model, loaded: Inputs, axis: SampleAxis) -> None:
        self.model = model
        self.loaded = loaded
        self.axis = axis
        self.roles = roles_of(model.ir.graph)
        self._declared = {value.name or "": value.shape for value in model.ir.graph.inputs}
        self._notes: dict[Note, None] = {}

    @property
    def notes(self) -> tuple[Note, ...]:
        """Return what was skipped, cut or filled in, in all that has been read."""
        return tuple(self._notes)

    def batches(self, source: Any, purpose: str) -> Iterator[Batch]:
        """Yield the batches of `source`, which errors call by its `purpose`, such as "calibration data".

        It is arrays with the samples along their first axis, a file or a folder of such, an iterable, or a data set.
        """
        batches = self._read(source, purpose)
        first = list(islice(batches, _FEWEST_BATCHES))
        if not first:
            raise BadInput(f"The {purpose} holds no sample.", hint="A generator can be read only once.")
        if len(first) < _FEWEST_BATCHES:  # Cut finer, so that some can be held out.
            size = max(sum(batch.size for batch in first) // _FEWEST_BATCHES, 1)
            first = [part for batch in first for part in self._finer(batch, size)]
        yield from chain(first, batches)

    def _read(self, source: Any, purpose: str) -> Iterator[Batch]:
        start = 0
        if image_input_of(self.model, self.loaded):
            source = with_images_prepared(source)
        if isinstance(source, Dataset):
            for place, given, count in self._stacked(stream_of(source)):
                yield self.whole(given, f"The {purpose}{place}", start, count)
                start += count
            return
        for place, given in array_sets(self.model, source):
            for part in self._split(given, f"The {purpose}{place}", start):
                batch = self.whole(part, f"The {purpose}{place}", start)
                start += batch.size
                yield batch

    def _stacked(self, stream: SampleStream) -> Iterator[tuple[str, Mapping[str, Any], int]]:
        """Join neighbours of one shape into batches. Samples of other lengths go alone, so nothing is padded."""
        feeder = Feeder(self.model, self.loaded, stream.kind)
        prepared, notes = stream.read_for(image_input_of(self.model, self.loaded))
        self._notes |= dict.fromkeys(notes)
        samples = ((f", at {item.name}", *feeder.batch_of_one(sample)) for item, sample in prepared)
        for _, alike in groupby(samples, lambda each: [(name, np.shape(x)) for name, x in each[1].items()]):
            for place, first, stacked in alike:
                fixed = self._first_axis({name: first[name] for name in stacked}).fixed
                may_join = all(name in stacked for name in first)
                size = fixed or (batch_size(max(map(np.size, first.values()), default=1)) if may_join else 1)
                group = [(place, first), *((at, given) for at, given, _ in islice(alike, size - 1))]
                joined = first | {name: np.concatenate([given[name] for _, given in group]) for name in stacked}
                if fixed and len(group) < fixed:
                    text = f"Samples that fill no batch of {fixed}, which the model fixes, are left out."
                    self._notes[Note.info("samples-left-out", text)] = None
                elif fixed or len(group) == 1 or self.samples_in(self._fitted(joined, f"The data{place}")) > 1:
                    yield place, joined, len(group)
                else:
                    yield from ((at, given, 1) for at, given in group)
        self._notes |= dict.fromkeys(stream.notes) | feeder.notes

    def _fitted(self, given: Mapping[str, Any], label: str) -> Mapping[str, Array]:
        return fit_inputs(self.model, given, label=label)[0]

    def _finer(self, batch: Batch, size: int) -> list[Batch]:
        has_row_each = batch.labels is None or batch.labels.shape[:1] == (batch.size,)
        if batch.size <= size or self._first_axis(batch.inputs).fixed or not has_row_each:
            return [batch]
        given = dict(batch.inputs)
        if batch.labels is not None:
            given[_LABELS[0]] = batch.labels
        along = self._first_axis(given).along
        return [self.whole(_rows(given, along, slice(at, at + size)), "") for at in range(0, batch.size, size)]

    def whole(self, given: Mapping[str, Any], place: str, start: int = 0, size: int | None = None) -> Batch:
        inputs = self._fitted(given, f"{place}, from sample {start}")
        labels = next((np.asarray(given[name]) for name in _LABELS if name in given and name not in inputs), None)
        size = size or self.samples_in(inputs)
        for name, array in inputs.items():
            if not is_numeric(array) or array.dtype.kind != "f":
                continue
            finite = np.isfinite(array)
            if not finite.all():
                sample = start + (int(np.argwhere(~finite)[0, 0]) if array.shape[:1] == (size,) else 0)
                raise BadInput(f"{place}, sample {sample}: Input '{name}' holds {array[~finite].flat[0]}.")
        return Batch(inputs, labels, size, roles=self.roles)

    def samples_in(self, inputs: Mapping[str, Array]) -> int:
        along, count, fixed = self._first_axis(inputs)
        if count < 2 or all(inputs[name].ndim == 1 for name in along):  # A lone axis is a signal.
            return 1
        few = inputs if fixed else _rows(inputs, along, _spread(count))
        return count if self.axis.holds(few, along, is_fixed=bool(fixed)) else 1

    def _first_axis(self, given: Mapping[str, Any]) -> _FirstAxis:
        shapes = {name: tuple(getattr(value, "shape", ())) for name, value in given.items()}
        declared = {name: shape for name, shape in self._declared.items() if shape and name in shapes}
        fitting = [name for name, shape in declared.items() if len(shape) == len(shapes[name])]
        if not fitting:
            return _FirstAxis([], 1, None)
        lead = min(fitting, key=lambda name: declared[name][0] == shapes[name][0])
        count = shapes[lead][0]
        size = declared[lead][0]
        along = [name for name, shape in shapes.items() if shape[:1] == (count,)]
        if size != count:  # An input of a fixed shape is the same for all samples.
            along = [name for name in along if name not in declared or declared[name][0] != count]
        return _FirstAxis(along, count, size if isinstance(size, int) else None)

    def _split(self, given: Mapping[str, Any], place: str, start: int) -> Iterator[Mapping[str, Any]]:
        """Cut arrays to the batch size that the model fixes, or to one that suits the CPU."""
        along, count, size = self._first_axis(given)
        if size is None and count > 1 and self.axis.joins_images:
            size = 1
        elif size is None and count > 1:
            few = self._fitted(_rows(given, along, _spread(count)), f"{place}, from sample {start}")
            if self.samples_in(few) > 1:
                size = batch_size(max(math.prod(given[name].shape[1:]) for name in along))
        if not size or not along:
            yield given
            return
        for first in range(0, count, size):
            yield _rows(given, along, slice(first, first + size))


def batch_size(elements: int) -> int:
    """Return the batch size that suits the CPU, for samples of that many elements."""
    return max(min(_ELEMENTS_IN_A_BATCH // max(elements, 1), _LARGEST_BATCH), 1)


def _spread(count: int) -> slice:
    return slice(None, None, max((count - 1) // 2, 1))


def _rows(given: Mapping[str, Any], along: Iterable[str], rows: slice) -> Mapping[str, Any]:
    return {**given, **{name: given[name][rows] for name in along}}
