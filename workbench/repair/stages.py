"""Cutting a model into stages that are chained by tensor name."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from workbench.model.parts import extract
from workbench.model.structure import values_read
from workbench.network.sources import DataSources, is_size_like
from workbench.repair.mended import Mended
from workbench.support.errors import Unsupported


@dataclass(frozen=True)
class Stage:
    model: ir.Model
    on_host: bool = False
    """Whether it is for onnxruntime, not for TensorRT."""


def split(mended: Mended, sources: DataSources, *, at_sizes: bool, host: Collection[str] = ()) -> list[Stage]:
    """`host` names the nodes that must stay there. With `at_sizes`, a size from data starts a new stage."""
    graph = mended.model.graph
    levels = _Levels(mended, sources, host, mended.sizes_from_data if at_sizes else {})
    last = max((levels.of(value) for value in graph.outputs), default=0)
    wanted: dict[int, list[ir.Value]] = {}
    for value in graph.outputs:
        wanted.setdefault(levels.of(value), []).append(value)
    if not host and len(wanted) == 1 and last == 0:
        return [Stage(mended.model)]
    stages = []
    for level in range(last, -1, -1):
        if outputs := list(dict.fromkeys(wanted.get(level, ()))):
            part = extract(mended.model, outputs, lambda value, level=level: levels.is_handed_to(value, level))  # type: ignore[misc]
            for value in part.boundary:
                _require_typed(value)
                if value.producer() is not None:
                    wanted.setdefault(levels.of(value), []).append(value)
            stages.append(Stage(part.model, on_host=bool(level % 2)))
    return stages[::-1]


class _Levels:
    """The earliest stage in which each value can be computed. Even levels are engines, and odd ones the host."""

    def __init__(
        self, mended: Mended, sources: DataSources, host: Collection[str], sizes: dict[str, list[int]]
    ) -> None:
        self._values, self._sources = mended.values, sources
        self._levels: dict[ir.Value, int] = {}
        self._on_host: set[ir.Value] = set()
        graph = mended.model.graph
        held = (node.inputs[position] for node in graph for position in sizes.get(node.name or "", ()))
        self._handed_sizes = {root for size in filter(None, held) for root in self._roots(size)}
        for node in graph:
            read = values_read(node)
            level = max((self.of(value) + 2 * (value in self._handed_sizes) for value in read), default=0)
            # An engine can't go on from a value of unknown type.
            on_host = node.name in host or any(v in self._on_host and v.name not in self._values for v in read)
            self._levels.update(dict.fromkeys(node.outputs, level + (level % 2 != on_host)))
            self._on_host.update(node.outputs if on_host else ())

    def of(self, value: ir.Value) -> int:
        return self._levels.get(value, 0)

    def is_handed_to(self, value: ir.Value, level: int) -> bool:
        """Constants and shape arithmetic are computed again in each stage, so that they need no profile."""
        return self.of(value) < level and (value in self._on_host or self._is_data(value))

    def _is_data(self, value: ir.Value) -> bool:
        known = self._values.get(value.name or "")
        return known is not None and self._sources.is_data(known)

    def _roots(self, size: ir.Value) -> set[ir.Value]:
        """The first short integers that `size` is computed from: one count, not each shape made of it."""
        roots, seen, pending = set(), {size}, [size]
        while pending:
            value = pending.pop()
            producer = value.producer()
            data = [read for read in (values_read(producer) if producer else ()) if self._is_data(read)]
            if data and all(is_size_like(self._values[read.name or ""]) for read in data):
                pending += _unseen(data, seen)
            else:
                roots.add(value)
        return roots


def _unseen(values: Iterable[ir.Value], seen: set[ir.Value]) -> list[ir.Value]:
    new = [value for value in values if value not in seen]
    seen.update(new)
    return new


def _require_typed(value: ir.Value) -> None:
    if value.type is None:
        raise Unsupported(f"The model can't be cut at '{value.name}', whose type is unknown.", stage="rewrite")
