"""A few numbers for each tensor, from which the distance between two is told once both are gone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from workbench.data.metrics.arrays import is_integer, is_numeric
from workbench.network.dtypes import Array, DType

FAR = 2.0
"""No distance is greater."""
MASKED = -5000.0
"""Exporters hide a score under -10,000, the least float or minus infinity, and all mean the same."""

_LENGTH = 128
_ROWS = 509
_BLOCK = 256
_MOST_TIES = 16
_TIE = 1.5
_ROUNDING = 1e-6
_HUGE = 1e15


@dataclass(frozen=True, eq=False)
class Sketch:
    shape: tuple[int, ...]
    dtype: DType
    sums: Array
    """Sums of the elements under random signs, which keep L2 distances to about a tenth."""
    ranks: Array
    """The same of the sorted elements, which no change of layout alters."""
    norm: float
    spread: float
    """The norm around the mean."""
    is_telling: bool
    """Whether another tensor would not hold the same by chance, as a mask or a size would."""

    @classmethod
    def of(cls, array: Any) -> Sketch | None:
        """Return the sketch of an array of numbers, and None for anything else."""
        if not is_numeric(array):
            return None
        flat = np.asarray(array, np.float32).ravel()
        low = flat.min(initial=0)
        high = flat.max(initial=0)
        if low <= MASKED and high < -low / 10:
            flat = np.where(flat <= MASKED, np.float32(0), flat)
        if not max(high, -low) < _HUGE:
            flat = np.nan_to_num(flat).clip(-_HUGE, _HUGE)
        ranked = np.sort(flat)
        has_third_value = flat.size > 2 and ranked[np.searchsorted(ranked, ranked[0], "right") - flat.size] < ranked[-1]
        is_telling = bool(has_third_value and ranked[0] < ranked[-1]) and not is_integer(array)
        centred = flat - flat.sum() / max(flat.size, 1)
        norms = float(np.linalg.norm(flat)), float(np.linalg.norm(centred))
        return cls(array.shape, array.dtype, _signed_sums(flat), _signed_sums(ranked), *norms, is_telling)

    def distance(self, other: Sketch, *, in_any_order: bool = False) -> float:
        """Return about the relative L2 distance."""
        if math.prod(self.shape) != math.prod(other.shape):
            return FAR
        apart = self.ranks - other.ranks if in_any_order else self.sums - other.sums
        return min(float(np.linalg.norm(apart)) / (max(self.norm, other.norm) or 1.0), FAR)


@cache
def _signs() -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _ROWS * _LENGTH)


def _signed_sums(flat: Array) -> Array:
    signs = _signs()
    sums = np.zeros(_LENGTH)
    for number, start in enumerate(range(0, flat.size, signs.size)):
        part = flat[start : start + signs.size]
        part = np.pad(part * signs[: part.size], (0, -part.size % _LENGTH))
        # Each stretch is turned and signed as a whole, or one that repeats would add up.
        sums += np.roll(part.reshape(-1, _LENGTH).sum(0), number) * signs[number % signs.size]
    return sums


def nearest_pairs(
    ours: Mapping[str, Sketch], theirs: Mapping[str, Sketch], *, in_any_order: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield the tensors of one size of which each is the other's nearest, or about as near as that."""
    groups: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, sketches in enumerate((ours, theirs)):
        for name, sketch in sketches.items():
            groups[math.prod(sketch.shape)][side].append(name)
    for left, right in groups.values():
        if left and right:
            tables = (
                np.array([x.ranks if in_any_order else x.sums for x in sketches])
                for sketches in (map(ours.__getitem__, left), map(theirs.__getitem__, right))
            )
            yield from ((left[row], right[column]) for row, column in _nearest_rows(*tables))


def _nearest_rows(left: Array, right: Array) -> Iterator[tuple[int, int]]:
    squares = (right**2).sum(1)
    best = np.full(len(right), np.inf)
    found = []
    for start in range(0, len(left), _BLOCK):
        block = left[start : start + _BLOCK]
        own = (block**2).sum(1)[:, None]
        apart = (own + squares - 2 * block @ right.T).clip(0)
        distances = np.sqrt(apart / np.maximum(own, squares).clip(1e-300))
        best = np.minimum(best, distances.min(0))
        for row, line in enumerate(distances, start):
            ties = np.flatnonzero(line <= _TIE * line.min() + _ROUNDING)
            by_place = np.argsort(abs(ties / len(right) - row / len(left)), kind="stable")
            found += [(row, int(column), line[column]) for column in ties[by_place[:_MOST_TIES]]]
    return ((row, column) for row, column, distance in found if distance <= _TIE * best[column] + _ROUNDING)
