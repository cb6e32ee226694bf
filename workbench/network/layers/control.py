"""Loops and conditionals. Each is one layer with nested bodies, and becomes TensorRT's boundary layers when emitted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count as count_up
from typing import Any, TypeVar

import numpy as np

from workbench.network import dims
from workbench.network.allowance import Deadline, PastLimit, bytes_of, require_room
from workbench.network.conditions import require
from workbench.network.dims import Dim
from workbench.network.dtypes import BOOL, INDICES, MOVABLE, Array
from workbench.network.evaluation import Executor, array_of
from workbench.network.graph import Call, Value, weight_bytes
from workbench.network.layer import Layer
from workbench.network.phrases import Mention, joined
from workbench.network.types import TensorType, common_dtype, require_dtype, show
from workbench.support import progress
from workbench.support.errors import InvalidModel, Unsupported

MAX_ITERATIONS = 1_000_000
"""The CPU interpreter takes a longer loop for an endless one."""
_REPORT_EVERY = 64

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Body:
    """Layers that run as a whole. They read nothing but `parameters`, constants and each other."""

    parameters: tuple[Value, ...]
    calls: tuple[Call, ...]
    results: tuple[Value, ...]

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        arrays = dict(zip(self.parameters, arguments, strict=True))
        self._executor.run(arrays)
        return [array_of(value, arrays) for value in self.results]

    @cached_property
    def _executor(self) -> Executor:
        return Executor(self.calls, set(self.results))

    @cached_property
    def weight_bytes(self) -> int:
        return weight_bytes(self.calls)

    def __getstate__(self) -> dict[str, Any]:
        """Leave what is cached out of a pickle, so that a body has the same content key once it has run."""
        return {name: value for name, value in vars(self).items() if name not in ("_executor", "weight_bytes")}

    def __str__(self) -> str:
        return "1 layer" if len(self.calls) == 1 else f"{len(self.calls)} layers"


def free_values(calls: Sequence[Call], results: Sequence[Value], own: Sequence[Value] = ()) -> tuple[Value, ...]:
    """Return the values that a body's calls and results read from the network around them, constants aside."""
    made = {*own, *(value for call in calls for value in call.outputs)}
    read = dict.fromkeys((*(value for call in calls for value in call.inputs), *results))
    return tuple(value for value in read if value is not None and value.weights is None and value not in made)


def nested_calls(calls: Sequence[Call]) -> Iterator[Call]:
    """Yield `calls`, each followed by those in its bodies."""
    for call in calls:
        yield call
        for body in bodies_of(call.layer):
            yield from nested_calls(body.calls)


def bodies_of(layer: Layer) -> tuple[Body, ...]:
    if isinstance(layer, If):
        return layer.then_branch, layer.else_branch
    return (layer.body,) if isinstance(layer, Loop) else ()


@dataclass(frozen=True)
class If(Layer):
    """A conditional. It takes a scalar condition, then the arguments of the branches, which share their parameters."""

    then_branch: Body
    else_branch: Body

    @property
    def foldable(self) -> bool:
        return False

    @property
    def weight_bytes(self) -> int:
        return self.then_branch.weight_bytes + self.else_branch.weight_bytes

    def describe(self, condition: Mention, *arguments: Mention) -> str:
        return f"run a branch of {self.then_branch} if {condition} is true, and else one of {self.else_branch}"

    def infer(self, condition: TensorType, *arguments: TensorType) -> tuple[TensorType, ...]:
        require_dtype(condition, (BOOL,), self)
        pairs = zip(self.then_branch.results, self.else_branch.results, strict=True)
        return tuple(self._merged(position, a.type, b.type) for position, (a, b) in enumerate(pairs))

    def run(self, condition: Array, *arguments: Array) -> tuple[Array, ...]:
        branch = self.then_branch if condition else self.else_branch
        return tuple(branch.run(arguments))

    def _merged(self, position: int, a: TensorType, b: TensorType) -> TensorType:
        require_dtype(a, MOVABLE, self)
        if a.rank != b.rank:
            raise Unsupported(
                f"Output {position} has the shape {show(a.shape)} in one branch and {show(b.shape)} in the other, but "
                "TensorRT needs one rank for both. Its parser lets this pass, and the build fails.",
                hint="A squeeze of a dynamic axis is exported like this: index or reshape instead, or fix that size.",
            )
        shape = (x if x == y else dims.fresh_size() for x, y in zip(a.shape, b.shape, strict=True))
        return TensorType(common_dtype(a, b), tuple(shape))


@dataclass(frozen=True)
class Sweep:
    """The way in which a loop walks along a tensor, to read it or to write it."""

    axis: int = 0
    reverse: bool = False

    def __str__(self) -> str:
        return f"axis {self.axis} backwards" if self.reverse else f"axis {self.axis}"


@dataclass(frozen=True)
class Loop(Layer):
    """A loop.

    It takes an optional trip count, the first states, the tensors to iterate over, and the body's other reads.
    The body gets those, with one element for each iterated tensor, and gives the next states and an element of each
    scan. The layer gives the last states and the scans. A scan is as long as the trip count, even if it ends early.
    """

    body: Body
    states: int
    iterators: tuple[Sweep, ...] = ()
    scans: tuple[Sweep, ...] = ()
    while_state: int | None = None
    """The position of a boolean state that ends the loop once it is false."""

    @property
    def size_inputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return (0,) if self.scans else ()

    @property
    def foldable(self) -> bool:
        return False

    @property
    def weight_bytes(self) -> int:
        return self.body.weight_bytes

    def split(self, items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """Split the body's parameters or arguments into the states, the iterators and the rest."""
        end = self.states + len(self.iterators)
        return items[: self.states], items[self.states : end], items[end:]

    def describe(self, count: Mention | None, *arguments: Mention) -> str:
        text = f"repeat a body of {self.body}"
        if count:
            text += ", once" if count.values == "1" else f", {count.values} times"
        if self.while_state is not None:
            text += ", while its condition holds"
        states, iterated, _ = self.split(arguments)
        if states:
            text += f", starting from {joined(states)}"
        if iterated:
            text += f", along {joined(iterated)}"
        return text

    def infer(self, count: TensorType | None, *arguments: TensorType) -> tuple[TensorType, ...]:
        results = [value.type for value in self.body.results]
        for result in results:
            require_dtype(result, MOVABLE, self)
        firsts = self.split(arguments)[0]
        for position, (first, following) in enumerate(zip(firsts, results, strict=False)):
            _check_state(position, first, following)
        if count is None:
            self._check_without_count()
            return tuple(firsts)
        require_dtype(count, INDICES, self)
        (length,) = count.entries()
        length = length if dims.is_size(length) else dims.maximum(length, 0)
        scans = (
            TensorType(x.dtype, (*x.shape[: sweep.axis], length, *x.shape[sweep.axis :]))
            for x, sweep in zip(results[self.states :], self.scans, strict=True)
        )
        return (*firsts, *scans)

    def run(self, count: Array | None, *arguments: Array) -> tuple[Array, ...]:
        states, iterated, rest = self.split(arguments)
        streams = [_in_order(np.moveaxis(x, s.axis, 0), s) for x, s in zip(iterated, self.iterators, strict=True)]
        total = None if count is None else max(int(count), 0)
        rows: list[list[Array]] = [[] for _ in self.scans]
        for index in self._iterations(total, Deadline(self.weight_bytes + bytes_of(arguments))):
            if self.while_state is not None and not states[self.while_state]:
                break
            results = self.body.run([*states, *(stream[index, ...] for stream in streams), *rest])
            for before, after in zip(states, results, strict=False):
                if before.shape != after.shape:
                    raise InvalidModel(f"A loop's state changes from the shape {before.shape} to {after.shape}.")
            states = results[: self.states]
            for scan, row in zip(rows, results[self.states :], strict=True):
                scan.append(row)
                if index == 0:
                    require_room((total or 0, *row.shape), row.itemsize)
        return (*states, *(self._stacked(position, scan, total or 0, arguments) for position, scan in enumerate(rows)))

    def _check_without_count(self) -> None:
        if self.while_state is None:
            raise Unsupported(
                "The loop has neither a trip count nor a condition that can become false, and TensorRT needs one.",
                hint="Give the loop a trip count.",
            )
        if self.scans:
            raise Unsupported(
                "The loop has a scan output but no trip count, and TensorRT must know a scan's length beforehand.",
                hint="Export it as a for loop with the greatest number of steps, and break out of that.",
                fix="count-iterations-first",
            )

    def _iterations(self, total: int | None, deadline: Deadline) -> Iterator[int]:
        too_long = f"The loop takes more than {MAX_ITERATIONS:,} iterations, the most that are run on the CPU."
        if self.while_state is None and (total or 0) > MAX_ITERATIONS:
            raise PastLimit(too_long)
        for index in count_up() if total is None else range(total):
            if index > MAX_ITERATIONS:
                raise PastLimit(too_long)
            deadline.require_time_left()
            if index % _REPORT_EVERY == _REPORT_EVERY - 1:
                progress.report("Running a loop on the CPU", index, total if self.while_state is None else None)
            yield index

    def _stacked(self, position: int, rows: list[Array], length: int, arguments: Sequence[Array]) -> Array:
        sweep = self.scans[position]
        element = self.body.results[self.states + position].type
        shape = rows[0].shape if rows else self._unseen_shape(element, arguments)
        require_room((length, *shape), element.dtype.itemsize)
        scan = np.zeros((length, *shape), element.dtype)
        if rows:
            scan[: len(rows)] = rows
        return np.moveaxis(_in_order(scan, sweep), 0, sweep.axis)

    def _unseen_shape(self, element: TensorType, arguments: Sequence[Array]) -> tuple[int, ...]:
        """Return the shape that an element would have had, had the body run."""
        states, iterated, rest = self.split([x.shape for x in arguments])
        elements = [(*shape[: s.axis], *shape[s.axis + 1 :]) for shape, s in zip(iterated, self.iterators, strict=True)]
        sizes = {
            str(size): found
            for value, shape in zip(self.body.parameters, (*states, *elements, *rest), strict=True)
            for size, found in zip(value.type.shape, shape, strict=True)
        }
        return tuple(sizes.get(str(size)) or dims.evaluate(size, sizes) or 0 for size in element.shape)


def _in_order(x: Array, sweep: Sweep) -> Array:
    return x[::-1] if sweep.reverse else x


def _check_state(position: int, first: TensorType, following: TensorType) -> None:
    common_dtype(first, following)
    if first.rank != following.rank or any(map(surely_changes, first.shape, following.shape)):
        raise Unsupported(
            f"State {position} of the loop starts with the shape {show(first.shape)} and then has "
            f"{show(following.shape)}, but in TensorRT a state keeps its shape. Its parser lets this pass, "
            "and the build fails.",
            hint="Write into a tensor of the full size, or return each step's part as a scan output.",
        )
    for before, after in zip(first.shape, following.shape, strict=True):
        require("equal", before, after, f"A size of state {position} before and after an iteration")


class _UsualSizes(dict[str, int]):
    def get(self, name: str, default: object = None) -> int | None:  # type: ignore[override]
        return None if name.startswith("?") else 1000


def surely_changes(before: Dim, after: Dim) -> bool:
    """Return whether a size certainly changes.

    `n` to `2*n` is a change, though the two agree at 0. `n` to `max(n, m)` is only broadcasting.
    """
    if dims.differ(before, after):
        return True
    one_way = dims.at_most(before, after) or dims.at_most(after, before)
    return one_way and bool(dims.evaluate(after - before, _UsualSizes()))


@dataclass(frozen=True)
class Assertion(Layer):
    """A layer that stops the run unless every element of its input, a boolean shape tensor, is true."""

    message: str = ""

    def describe(self, condition: Mention) -> str:
        return f"stop the run unless {condition} is true"

    def infer(self, condition: TensorType) -> tuple[()]:
        require_dtype(condition, (BOOL,), self)
        return ()

    def run(self, condition: Array) -> tuple[()]:
        if not condition.all():
            raise InvalidModel(f"An assertion of the network fails: {self.message}")
        return ()
