"""The stand-in for a layer of TensorRT's whose meaning is not modelled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NoReturn

from workbench.network.layer import Layer
from workbench.network.types import TensorType
from workbench.support.errors import InvalidModel


@dataclass(frozen=True)
class Opaque(Layer):
    kind: str
    results: tuple[TensorType, ...] = field(repr=False)

    @property
    def foldable(self) -> bool:
        return False

    def infer(self, *inputs: TensorType | None) -> tuple[TensorType, ...]:
        return self.results

    def run(self, *inputs: object) -> NoReturn:
        raise InvalidModel(f"TensorRT's {self.kind} layer can't be run on the CPU.")
