"""What every layer defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, ClassVar, TypeAlias

import numpy as np

from workbench.network.dtypes import Array
from workbench.network.phrases import Mention, joined
from workbench.network.types import TensorType, show

Axes: TypeAlias = tuple[int, ...]


class Choice(Enum):
    """One of TensorRT's enumerations. A subclass and its members carry TensorRT's names."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    def __str__(self) -> str:
        return self.name


def _describe_by_settings(layer: Layer, *inputs: Mention | None) -> str:
    return f"run on {joined(filter(None, inputs))}, with {layer.settings_text or 'its defaults'}"


@dataclass(frozen=True)
class Layer:
    """One of TensorRT's layers. Its fields carry TensorRT's property names.

    A subclass defines three methods, which take the layer's inputs in order, with None for an absent one:
    `infer` maps their types to the type of each output, and raises where TensorRT would refuse;
    `run` maps arrays to arrays. It sees low-precision floats widened, and its results are rounded afterwards;
    `describe` maps their mentions to what the layer does, as a student would say it.
    """

    infer: ClassVar[Callable[..., Any]]
    run: ClassVar[Callable[..., Any]]
    describe: ClassVar[Callable[..., str]] = _describe_by_settings

    size_inputs: ClassVar[tuple[int, ...]] = ()
    """The inputs whose values decide the shape of an output."""
    is_plugin: ClassVar[bool] = False
    computes: ClassVar[bool] = True
    """Whether it does more than pick elements. If not, it runs on low-precision floats as they are."""

    @property
    def kernel(self) -> Callable[..., Any]:
        """The function that does what `run` does with the least overhead."""
        return self.run

    @property
    def foldable(self) -> bool:
        """Whether constant inputs let the result take the layer's place."""
        return True

    @property
    def weight_bytes(self) -> int:
        """The bytes of the constants in the layer's bodies."""
        return 0

    def trace(self, inputs: Sequence[Any]) -> Array | None:
        """Return the symbolic elements of a small integer result, where the types of the inputs tell them."""
        return None

    def _trace_by_running(self, data: Sequence[TensorType], parameters: Sequence[TensorType | None]) -> Array | None:
        """Trace by running the layer on symbols.

        This suits layers that only move elements, which NumPy does with symbols as well as with numbers.
        """
        if all(x.could_hold_sizes for x in data) and all(p is None or p.is_known for p in parameters):
            moved = self.run(*(x.symbolic() for x in data), *(None if p is None else p.contents for p in parameters))
            return np.asarray(moved, object)
        return None

    @property
    def settings_text(self) -> str:
        """The fields that are not at their defaults."""
        settings = ((f.name, getattr(self, f.name), f.default) for f in fields(self) if f.repr)
        shown = (
            f"{name}={show(value) if isinstance(value, tuple) else value}"
            for name, value, default in settings
            if value is not None and str(value) != str(default)
        )
        return ", ".join(shown)

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.settings_text})".removesuffix("()")


class Moving(Layer):
    """A layer that only moves the elements of its first input."""

    computes = False

    def trace(self, inputs: Sequence[Any]) -> Array | None:
        return self._trace_by_running(inputs[:1], inputs[1:])
