"""The sizes that a model's inputs have at the ends of their range, by symbol."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.data.ranges.shape_values import SizeRanges
from workbench.data.ranges.shapes import ShapeRequest
from workbench.model.schemas import input_type
from workbench.network import dims
from workbench.network.conditions import Condition
from workbench.support.wording import shape_text

ENDS = ("min", "opt", "max")
_MOST_INPUTS_SHOWN = 4
Point = dict[str, int]


def spelled(size: str) -> str:
    """Return a symbol, or a formula of symbols, as a sentence names it."""
    unnamed = re.fullmatch(r"\?([^?]+):(\d+)", size)
    return f"axis {unnamed[2]} of '{unnamed[1]}'" if unnamed else f"'{size}'"


class SizeRange:
    """The min, opt and max of each dynamic size.

    A size that the user left unsaid is the sample's, until the graph ties it to others.
    Of several profiles it is the first, and has the others in `profiles`. `given` and `varying` cover them all.
    """

    def __init__(
        self,
        graph: ir.Graph,
        samples: Mapping[str, Any],
        requests: Mapping[str, ShapeRequest],
        *more: Mapping[str, ShapeRequest],
    ) -> None:
        self._others = [SizeRange(graph, samples, each) for each in more]
        types = ((value.name or "", input_type(value)) for value in graph.inputs)
        self.inputs = {name: x.shape for name, x in types if x and x.static_shape is None and name in samples}
        """The symbolic shapes of the dynamic inputs."""
        self.value_ranges: SizeRanges = {}
        """The least and the greatest values that the user gave to tensors which decide a size."""
        self.names: Sequence[str] = [f"profile {number}" for number in range(1 + len(more))]
        """What each of the profiles is called."""
        self.sample: Point = {}
        self.ends: tuple[Point, Point, Point] = ({}, {}, {})
        self._said: tuple[set[str], ...] = (set(), set(), set())
        for name, shape in self.inputs.items():
            sample = np.shape(samples[name])
            request = requests.get(name) or ShapeRequest(*[(None,) * len(shape)] * 3)
            ends = request.around(sample)
            for axis, size in enumerate(shape):
                if isinstance(size, int):
                    continue
                symbol = str(size)
                self.sample[symbol] = sample[axis]
                for end, point, said in zip(ENDS, self.ends, self._said, strict=True):
                    point[symbol] = getattr(ends, end)[axis]
                    if getattr(request, end)[axis] is not None:
                        said.add(symbol)

    def room(self, symbol: str) -> tuple[int, int | None]:
        """Return the least and the greatest size that a sample may have, going by what the user said."""
        said = {end: self.ends[n][symbol] for n, end in enumerate(ENDS) if symbol in self._said[n]}
        if "opt" in said:
            return said["opt"], said["opt"]
        return said.get("min", 1), said.get("max")

    @property
    def profiles(self) -> list[SizeRange]:
        """Return each profile as a range of its own."""
        first = copy(self)
        first._others = []
        return [first, *self._others]

    @property
    def given(self) -> dict[str, tuple[int, int]]:
        """Return the least and the greatest value of each size of which the user has said something."""
        said = (symbols for profile in (self, *self._others) for symbols in profile._said)
        return {symbol: self._span(symbol) for symbol in set().union(*said)}

    @property
    def varying(self) -> list[str]:
        return [symbol for symbol in self.sample if len(set(self._span(symbol))) > 1]

    @property
    def tops(self) -> list[Point]:
        """Return the max of each profile."""
        return [profile.ends[-1] for profile in (self, *self._others)]

    def _span(self, symbol: str) -> tuple[int, int]:
        sizes = [point[symbol] for profile in (self, *self._others) for point in profile.ends]
        return min(sizes), max(sizes)

    def shapes_at(self, point: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {name: tuple(dims.evaluate(size, point) for size in shape) for name, shape in self.inputs.items()}

    def copy(self) -> SizeRange:
        return deepcopy(self)

    def first_failure(self, conditions: Iterable[Condition]) -> tuple[Condition, int] | None:
        """Return the first condition that fails at an end, with the index of that end."""
        pairs = ((condition, end) for condition in conditions for end in (1, 0, 2))
        return next(((each, end) for each, end in pairs if each.holds(self.ends[end]) is False), None)

    def fault(self, conditions: Sequence[Condition]) -> str | None:
        """Return why a layer with these conditions can't run at an end of a profile."""
        for number, profile in enumerate(self.profiles):
            if failure := profile.first_failure(conditions):
                return self.of_profile(number, profile.failure(failure[0], profile.ends[failure[1]]))
        return None

    def of_profile(self, number: int, text: str) -> str:
        return f"Profile {number}: {text}" if self._others else text

    def failure(self, condition: Condition, point: Point) -> str:
        """Return why the layer that has `condition` can't run at that point."""
        return f"It can't run {self.place(point, condition.symbols)}. {condition.failure(point)}"

    def place(self, point: Point, symbols: Collection[str] = ()) -> str:
        """Return where a point lies, with the shapes of the inputs that have one of `symbols`, or else of all."""
        shapes = self.shapes_at(point)
        involved = [name for name, shape in self.inputs.items() if dims.symbols_in(*shape).intersection(symbols)]
        named = (involved or list(shapes))[:_MOST_INPUTS_SHOWN]
        shown = ", ".join(f"'{name}' {shape_text(shapes[name])}" for name in named) or "the inputs' shapes"
        if not self.varying:
            return f"with {shown}"
        ends = (ENDS[end] for end in (1, 0, 2) if self.ends[end].items() <= point.items())
        end = next(ends, None)
        return f"at the {end} of the range, with {shown}" if end else f"at a corner of the range, with {shown}"

    def follow(self, conditions: Sequence[Condition]) -> None:
        """Move unsaid sizes so that what is equal for the sample stays so, as a mask's length is to past + sequence."""
        for other in self._others:
            other.follow(conditions)
        if not any(self._said):
            return
        for condition in conditions:
            if len(condition.symbols) > 1 and condition.is_equality_at(self.sample):
                sides = [str(side) for side in (condition.b, condition.a)]
                for symbol in sorted(condition.symbols, key=lambda each: (each not in sides, each)):
                    self._solve(condition, symbol)

    def _solve(self, condition: Condition, symbol: str) -> None:
        solved = {}
        for end, (point, said) in enumerate(zip(self.ends, self._said, strict=True)):
            if symbol not in said and not condition.is_equality_at(point):
                first = dims.evaluate(condition.a - condition.b, {**point, symbol: 1})
                second = dims.evaluate(condition.a - condition.b, {**point, symbol: 2})
                if None in (first, second) or first == second:
                    continue
                size = 1 - first // (second - first)  # Where the line through those two differences meets zero.
                if size >= 0 and condition.is_equality_at({**point, symbol: size}):
                    solved[end] = size
        sizes = [solved.get(end, point[symbol]) for end, point in enumerate(self.ends)]
        if sizes != sorted(sizes):
            return
        for end, size in solved.items():
            self.ends[end][symbol] = size
            self._said[end].add(symbol)
