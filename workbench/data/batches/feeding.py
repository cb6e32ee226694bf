"""Making a data set's samples fit a model: their names, the inputs that they leave out, and the batch axis."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from workbench.data.datasets.image_input import ImageInput, image_inputs
from workbench.data.datasets.stream import UNNAMED, Sample
from workbench.data.inputs import Inputs
from workbench.data.roles import MASK_ROLES, roles_of
from workbench.model import Model
from workbench.network.dtypes import Array
from workbench.support.notes import Note
from workbench.support.wording import listed


def image_input_of(model: Model, loaded: Inputs) -> ImageInput | None:
    """Return the input that a data set's images go to."""
    return next(iter(image_inputs(model.ir.graph, loaded.arrays, is_real=not loaded.generated)), None)


class Feeder:
    """An adapter from the samples of one data set to the inputs of one model."""

    def __init__(self, model: Model, loaded: Inputs, kind: str | None) -> None:
        """`kind` is that of a usual preparation, which knows nothing of the model. A user's own names its inputs."""
        self._declared = {value.name or "": value.shape for value in model.ir.graph.inputs}
        self._roles = roles_of(model.ir.graph)
        self._loaded = loaded.arrays
        self._kind = kind
        self.notes: dict[Note, None] = {}

    def batch_of_one(self, sample: Sample) -> tuple[Sample, list[str]]:
        """Return the sample as a batch, and the names of the arrays that got a batch axis."""
        given = {name: array for name, array in sample.items() if name != "labels" or name in self._declared}
        named = self._completed(self._to_length(given)) if self._kind else given
        if given.keys() == {UNNAMED} and self._declared:
            named = {next(iter(self._declared)): given[UNNAMED]}
        stacked = [name for name, array in named.items() if name in self._declared and array.ndim < self._rank(name)]
        batch = named | {name: named[name][(None,) * self._lacking(name, named[name])] for name in stacked}
        if "labels" in sample and "labels" not in named:
            batch["labels"] = sample["labels"][None]
            stacked.append("labels")
        return self._left_out(batch) | batch, stacked

    def _rank(self, name: str) -> int:
        return np.ndim(self._loaded[name])

    def _lacking(self, name: str, array: Array) -> int:
        """Return how many axes to put in front. A waveform may need one for its channel too."""
        return self._rank(name) - array.ndim if self._kind == "audio" else 1

    def _main_input(self, given: Sample) -> str:
        """Return the input that takes the text, the image or the audio itself."""
        own, array = next(iter(given.items()))
        wanted = "tokens" if self._kind == "text" else "data"
        if self._roles.get(own) == wanted:
            return own
        alike = [name for name, x in self._loaded.items() if np.size(x) and np.ndim(x) >= array.ndim]
        suited = [name for name in alike if self._roles[name] in ("tokens", "data")]
        return max(suited, key=lambda name: self._roles[name] == wanted, default=own)

    def _to_length(self, given: Sample) -> Sample:
        """Cut a text or a clip to the length that the model fixes, or pad it with zeros."""
        array = next(iter(given.values()))
        shape = self._declared.get(self._main_input(given))
        length = shape[-1] if shape else None
        if self._kind == "image" or array.ndim != 1 or not isinstance(length, int):
            return given
        if len(array) != length:
            text = f"Samples are cut, or padded with zeros, to the model's length of {length:,}."
            self.notes[Note.info("samples-cut-or-padded", text)] = None
        return {name: np.pad(x[:length], (0, max(length - len(x), 0))) for name, x in given.items()}

    def _completed(self, given: Sample) -> Sample:
        """Return the sample under the model's names, with the masks, positions and lengths that go with it."""
        array = next(iter(given.values()))
        named = {self._main_input(given): array}
        extent = array.shape
        if self._kind == "image":
            is_channels_first = len(array) <= 4
            extent = array.shape[1:] if is_channels_first else array.shape[:2]
        for name in self._declared:
            companion = None if name in named else self._companion(name, given, extent)
            if companion is not None:
                named[name] = companion
        return named

    def _companion(self, name: str, given: Sample, extent: tuple[int, ...]) -> Array | None:
        """Return the values that an input's role calls for, or None if it has no such role or another rank."""
        role = self._roles[name]
        rank = self._rank(name) - 1
        if role == "length" and rank >= 0:
            return np.full((1,) * rank, extent[-1])
        values: Array | None = None
        if role in MASK_ROLES:
            values = given.get("attention_mask", np.ones(extent, np.int64))
        elif role == "positions":
            values = np.arange(extent[-1])
        elif role == "types":
            values = given.get("token_type_ids")
        if values is None or values.ndim != rank:
            return None
        sizes = list(self._declared[name] or ())[1:]
        if self._kind == "image" and sizes and all(isinstance(size, int) for size in sizes):
            if role not in MASK_ROLES:
                return None
            values = np.ones(np.shape(self._loaded[name])[1:], np.int64)
        return 1 - values if role == "padding" else values

    def _left_out(self, batch: Mapping[str, Array]) -> Sample:
        """Return the loaded values of what a batch lacks: an empty cache, and beside a usual preparation any input."""
        missing = {name: array for name, array in self._loaded.items() if name not in batch}
        empty = {name: x[:1] for name, x in missing.items() if isinstance(x, np.ndarray) and not x.size}
        others = {name: x for name, x in missing.items() if name not in empty and self._kind}
        if others:
            text = f"The data has no {listed(others, most=3)}, so the loaded values serve for every sample."
            self.notes[Note.info("inputs-not-in-data", text)] = None
        return empty | others
