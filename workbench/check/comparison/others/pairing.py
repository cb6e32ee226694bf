"""Which tensor of another export stands for which of ours. Values decide where they can, and else the structure."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workbench.check.comparison.others.sides import Side
from workbench.check.comparison.others.sketches import FAR, Sketch, nearest_pairs

_NEAR = 0.3
_CLOSE = 0.01
_SAME_VALUES = 3e-6
"""Sorting hides most of a difference, so tensors in other layouts are paired only where none is left."""
_ROUNDING = 1e-5
_FADED = 1000
_MOST_SEARCHED = 200
# What agrees after one of these says nothing of the part that it has left out.
_SELECTS = re.compile("Gather.*|Slice|Split.*|Compress|TopK|Where|.*Max|.*Min|If|Loop|Scan|input")


class Pair(NamedTuple):
    theirs: str
    distance: float
    """About the relative L2 distance, with no precision plan."""
    is_reordered: bool = False
    """Whether the two hold the same values in another layout."""


def pair_tensors(ours: Side, theirs: Side, ports: Mapping[str, str], tolerance: float) -> dict[str, Pair]:
    """Return the pair of each of our tensors that has one, in order. `ports` are the paired inputs and outputs."""
    pairing = _Pairing(ours, theirs)
    for name, other in ports.items():
        if name in ours.makers and other in theirs.makers:
            pairing.add(name, other)
    pairing.by_values()
    pairing.forwards()
    pairing.drop_other_spellings(ports)
    first = next((name for name, pair in pairing.in_order().items() if pair.distance > tolerance), None)
    if first is not None:
        pairing.backwards(first)
        pairing.drop_other_spellings(ports)
    return pairing.in_order()


class _Pairing:
    def __init__(self, ours: Side, theirs: Side) -> None:
        self.ours = ours
        self.theirs = theirs
        self.pairs: dict[str, Pair] = {}
        self._taken: set[str] = set()

    def in_order(self) -> dict[str, Pair]:
        return {name: self.pairs[name] for name in self.ours.makers if name in self.pairs}

    def add(self, name: str, other: str, *, is_reordered: bool = False) -> None:
        self.pairs[name] = Pair(other, self._distance(name, other, is_reordered=is_reordered), is_reordered)
        self._taken.add(other)

    def by_values(self) -> None:
        """Pair the tensors that are each other's nearest. Of those that hold the same, like nodes go together."""
        ours = _telling(self.ours)
        theirs = _telling(self.theirs)
        for name, other in sorted(nearest_pairs(ours, theirs), key=lambda pair: self._rank(*pair)):
            own = ours[name]
            # A few outliers make the tensors of many layers look alike. A namesake speaks against a loose match.
            limit = _NEAR if name == other or not self._is_alike(name, name) else _CLOSE
            is_near = own.distance(theirs[other]) <= limit * own.spread / own.norm + _ROUNDING
            if is_near and name not in self.pairs and other not in self._taken:
                self.add(name, other)

    def forwards(self) -> None:
        """Pair what is left by its place: like nodes on paired operands, or the same values in another layout."""
        reordered = self._in_other_layouts()
        for name in self.ours.makers:
            if name in self.pairs or name not in self.ours.sketches or not self.ours.is_data(name):
                continue
            alike = [other for other in self._following(name) if self._is_alike(name, other)]
            twins = [other for other in alike if self._has_same_operands(name, other)]
            moved = [other for other in reordered.get(name, ()) if other not in self._taken]
            if twins:
                self.add(name, min(twins, key=lambda other: self._rank(name, other)))
            elif moved:
                self.add(name, moved[0], is_reordered=True)
            elif alike and self.ours.sketches[name].is_telling:
                self.add(name, min(alike, key=lambda other: self._rank(name, other)))

    def backwards(self, first: str) -> None:
        """From a pair that differs, go back through like nodes, and pair their operands whatever gives them."""
        pending = [first]
        for name in pending:
            maker = self.ours.makers[name]
            other = self.theirs.makers[self.pairs[name].theirs]
            operands = self.ours.operands(name)
            others = self.theirs.operands(self.pairs[name].theirs)
            if maker.kind != other.kind or len(operands) != len(others):
                continue
            known = {self.pairs[x].theirs for x in operands if x in self.pairs}
            left = [x for x in operands if x not in self.pairs]
            for own, its in zip(left, (x for x in others if x not in known), strict=False):
                if self._may_stand_for(own, its):
                    self.add(own, its)
                    if self.pairs[own].distance > _ROUNDING:
                        pending.append(own)

    def drop_other_spellings(self, ports: Mapping[str, str]) -> None:
        """Drop the pairs whose difference is gone further on. They are steps on two ways to the same result."""
        later = dict[str, float]()
        for name in reversed(self.ours.makers):
            readers = (x for x in self.ours.readers.get(name, ()) if not _SELECTS.fullmatch(self.ours.makers[x].op))
            later[name] = min((later[x] for x in readers), default=math.inf)
            pair = self.pairs.get(name)
            if pair is None:
                continue
            if pair.distance > max(_FADED * later[name], _ROUNDING) and name not in ports:
                del self.pairs[name]
            elif name in self.ours.sketches and self.ours.sketches[name].is_telling:
                later[name] = min(later[name], pair.distance)

    def _in_other_layouts(self) -> dict[str, list[str]]:
        """Return, for each of our unpaired tensors, those of theirs that hold its values in any order."""
        ours = {name: x for name, x in _telling(self.ours).items() if name not in self.pairs}
        theirs = {name: x for name, x in _telling(self.theirs).items() if name not in self._taken}
        reordered = dict[str, list[str]]()
        for name, other in nearest_pairs(ours, theirs, in_any_order=True):
            if ours[name].distance(theirs[other], in_any_order=True) <= _SAME_VALUES:
                reordered.setdefault(name, []).append(other)
        return reordered

    def _distance(self, name: str, other: str, *, is_reordered: bool = False) -> float:
        own = self.ours.sketches.get(name)
        its = self.theirs.sketches.get(other)
        if own is None or its is None:
            return 0.0
        distance = own.distance(its, in_any_order=is_reordered)
        if own.shape != its.shape and distance > _NEAR and sorted(own.shape) == sorted(its.shape):
            return own.distance(its, in_any_order=True)
        return min(distance, FAR)

    def _rank(self, name: str, other: str) -> tuple[object, ...]:
        return (
            self.ours.makers[name].kind != self.theirs.makers[other].kind,
            self.ours.sketches[name].shape != self.theirs.sketches[other].shape,
            min(round(self._distance(name, other), 5), _NEAR),
            name != other,
            self.ours.places[name],
            self.theirs.places[other],
        )

    def _following(self, name: str) -> Iterator[str]:
        """Yield their unpaired tensors that come next after the counterparts of what ours is computed from."""
        before = [name]
        pending = []
        for each in before:
            for operand in self.ours.operands(each):
                if operand in self.pairs:
                    pending.append(self.pairs[operand].theirs)
                elif operand not in before and len(before) < _MOST_SEARCHED:
                    before.append(operand)
        seen = set(pending)
        for each in pending:
            for reader in self.theirs.readers.get(each, ()):
                if reader not in seen and reader not in self._taken and len(seen) < _MOST_SEARCHED:
                    seen.add(reader)
                    pending.append(reader)
                    yield reader

    def _is_alike(self, name: str, other: str) -> bool:
        if other not in self.theirs.sketches or self.ours.makers[name].kind != self.theirs.makers[other].kind:
            return False
        return sorted(self.ours.sketches[name].shape) == sorted(self.theirs.sketches[other].shape)

    def _has_same_operands(self, name: str, other: str) -> bool:
        pairs = [self.pairs.get(x) for x in self.ours.operands(name)]
        wanted = {pair.theirs if pair and not pair.is_reordered else None for pair in pairs}
        has_same_shape = self.ours.sketches[name].shape == self.theirs.sketches[other].shape
        return has_same_shape and wanted == set(self.theirs.operands(other))

    def _may_stand_for(self, name: str, other: str) -> bool:
        own = self.ours.sketches.get(name)
        its = self.theirs.sketches.get(other)
        if own is None or its is None:
            return False
        is_same_kind = self.ours.makers[name].kind == self.theirs.makers[other].kind
        return is_same_kind or (own.shape == its.shape and (own.is_telling or its.is_telling))


def _telling(side: Side) -> dict[str, Sketch]:
    return {name: sketch for name, sketch in side.sketches.items() if sketch.is_telling}
