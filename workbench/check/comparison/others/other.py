"""The interface of what a model is compared with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.check.comparison.others.sides import Arrays, Side
from workbench.support.notes import Note


class Other(ABC):
    """A reference, with the inputs that it runs on."""

    title: str
    """What it is and where it runs, as a part of a sentence."""
    side: Side
    inputs: Mapping[str, str]
    """Its name for each of our inputs."""
    are_outputs_named: bool = True
    outputs: Arrays
    """What the last run gave."""
    unchecked: Sequence[str] = ()
    """The outputs that depend on a node which no runtime can run."""
    notes: Sequence[Note] = ()

    @abstractmethod
    def tensors(self, draws: Sequence[Any]) -> Iterator[Arrays]:
        """Run it, and yield its tensors as they come. `draws` are our random nodes with their results, in order."""

    @abstractmethod
    def go_on_from(self, arrays: Arrays) -> bool:
        """Put `arrays` in the place of the tensors that were yielded last. Returns False if that can't be done."""

    @abstractmethod
    def weights(self, tensors: Sequence[str]) -> list[Any] | None:
        """Return the stored arrays that go into these tensors, or None if they are unknown."""
