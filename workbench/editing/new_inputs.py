"""The sizes of a cut model's inputs, and their ranges, from the symbolic sizes that they had in the whole model."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import onnx_ir as ir

from workbench.compile.loaded import Profiles
from workbench.data.ranges.shape_values import Values
from workbench.data.ranges.shapes import ShapeRequest
from workbench.data.ranges.size_range import SizeRange
from workbench.network import dims
from workbench.network.types import TensorType

Ends = tuple[int | None, int | None, int | None]
_UNSAID: Ends = (None, None, None)


class NewSizes:
    """The names of the inputs' sizes. Sizes that were equal in the whole model share one."""

    def __init__(self, sizes: SizeRange, types: Mapping[str, TensorType]) -> None:
        self._range = sizes
        self._types = types
        self._names: dict[dims.Dim, str] = {}
        symbols = dims.symbols_in(*(size for x in types.values() for size in x.shape))
        for tensor, x in types.items():
            for axis, size in enumerate(x.shape):
                if isinstance(size, int) or size in self._names:
                    continue
                name = str(size)
                if not dims.is_symbol(size) or "?" in name:
                    name = re.sub(r"\W+", "_", f"{tensor}_{axis}").strip("_")
                    while name in symbols or name in types or name in self._names.values():
                        name += "_"
                self._names[size] = name

    def shape_of(self, x: TensorType) -> ir.Shape:
        """Return a shape to declare. A size that no input has stays unnamed."""
        return ir.Shape([size if isinstance(size, int) else self._names.get(size) for size in x.shape])

    def sample_shape(self, name: str) -> list[int | None]:
        return [dims.evaluate(size, self._range.sample) for size in self._types[name].shape]

    def profiles(self, samples: Mapping[str, tuple[int, ...]]) -> Profiles:
        """Return each profile of the whole model as one of the new inputs, whose samples have these shapes."""
        profiles = []
        for profile in self._range.profiles:
            requests = {}
            for name, x in self._types.items():
                axes = [self._ends(size, seen, profile) for size, seen in zip(x.shape, samples[name], strict=True)]
                if any(ends != _UNSAID for size, ends in zip(x.shape, axes, strict=True) if not isinstance(size, int)):
                    requests[name] = ShapeRequest(*zip(*axes, strict=True))
            profiles.append(requests)
        return tuple(profiles)

    def unbounded(self) -> list[str]:
        """Return the names of the sizes that neither the inputs' shapes nor any bound decides."""
        open_sizes = (size for size in self._names if dims.evaluate(size, self._range.sample) is None)
        return [self._names[size] for size in open_sizes if _most(size, self._range) == math.inf]

    def value_ranges(self) -> dict[str, tuple[Values, Values]]:
        """Return the least and the greatest elements of each input that holds sizes which vary."""
        points = [point for profile in self._range.profiles for point in profile.ends]
        ranges = {}
        for name, x in self._types.items():
            if x.contents is None or x.is_known or x.dtype.kind != "i":
                continue
            entries = [[dims.evaluate(entry, point) for point in points] for entry in x.entries()]
            if not any(None in each for each in entries):
                ranges[name] = (tuple(map(min, entries)), tuple(map(max, entries)))
        return {name: (low, high) for name, (low, high) in ranges.items() if low != high}

    def _ends(self, size: dims.Dim, seen: int, profile: SizeRange) -> Ends:
        if isinstance(size, int):
            return size, size, size
        found = [dims.evaluate(size, point) for point in profile.ends]
        if None not in found:
            is_said = not dims.symbols_in(size).isdisjoint(self._range.given)
            return (min(found), found[1], max(found)) if is_said else _UNSAID
        most = _most(size, profile)
        if most == math.inf:
            return _UNSAID
        return min(max(int(dims.bounds(size)[0]), 0), seen), seen, max(int(most), seen)


def _most(size: dims.Dim, profile: SizeRange) -> float:
    spans = {symbol: (profile.ends[0][symbol], profile.ends[2][symbol]) for symbol in profile.sample}
    return dims.bounds(size, spans)[1]
