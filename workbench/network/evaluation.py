"""The executor of calls. Each layer computes in FP32 or wider, and its result is rounded to its type."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.network.allowance import PastLimit
from workbench.network.dtypes import Array, DType, is_computed_wider, rounded, widened
from workbench.network.graph import Call, Value
from workbench.network.layer import Layer
from workbench.network.liveness import dead_after
from workbench.network.types import TensorType
from workbench.support import progress
from workbench.support.errors import InvalidModel

_CALLS_BETWEEN_REPORTS = 32


class LayerFailed(Exception):
    """A layer could not run on the values that it was given."""

    def __init__(self, call: Call, cause: Exception) -> None:
        super().__init__(str(cause))
        self.call = call
        self.cause = cause


class Executor:
    """A list of calls, prepared for running. It frees each tensor after its last use, unless that is in `keep`.

    If `keep` is None, it frees nothing.
    """

    def __init__(self, calls: Sequence[Call], keep: Collection[Value] | None) -> None:
        if keep is None:
            dead: list[list[Value]] = [[] for _ in calls]
        else:
            dead = dead_after([(*call.inputs, *call.outputs) for call in calls], keep)
        self._instructions = list(map(_instruction, calls, dead))

    def run(self, arrays: dict[Value, Array], activity: str | None = None) -> None:
        """Run all calls, filling `arrays`. With an `activity`, report the progress under that name."""
        total = len(self._instructions)
        for first in range(0, total, _CALLS_BETWEEN_REPORTS):
            if activity:
                progress.report(activity, first, total)
            _execute(self._instructions[first : first + _CALLS_BETWEEN_REPORTS], arrays, frees=True)

    def steps(self, arrays: dict[Value, Array]) -> Iterator[Call]:
        """Run the calls one by one, and yield each while its inputs and outputs are in `arrays`."""
        for instruction in self._instructions:
            _execute([instruction], arrays, frees=False)
            yield instruction.call
            for value in instruction.dead:
                arrays.pop(value, None)


def evaluate(calls: Sequence[Call], arrays: dict[Value, Array], keep: Collection[Value]) -> Iterator[Call]:
    """Run `calls` once, and yield each while its inputs and outputs are in `arrays`. Only `keep` stays there."""
    return Executor(calls, keep).steps(arrays)


@np.errstate(all="ignore")
def apply(layer: Layer, inputs: Sequence[Array | None], types: Sequence[TensorType]) -> tuple[Array, ...]:
    """Return the results of one layer, rounded to `types`."""
    try:
        return _run_widened(layer, types, *inputs)
    except (IndexError, ValueError) as error:
        raise _unsuitable_values(layer, error) from error


def array_of(value: Value, arrays: dict[Value, Array]) -> Array:
    return arrays[value] if value.weights is None else value.weights


class _Instruction(NamedTuple):
    """A call, with all that can be decided before it runs."""

    call: Call
    kernel: Callable[..., Any]
    operands: list[tuple[Value | None, Array | None]]
    """Each input is a value to look up, or else its weights. An absent input is neither."""
    dtype: DType | None
    """The type to round the kernel's one result to. It is None if the kernel returns a tuple of rounded results."""
    dead: list[Value]


def _instruction(call: Call, dead: list[Value]) -> _Instruction:
    operands: list[tuple[Value | None, Array | None]] = []
    needs_widening = False
    for x in call.inputs:
        if x is None:
            operands.append((None, None))
            continue
        operands.append((x, None) if x.weights is None else (None, x.weights))
        needs_widening |= call.layer.computes and is_computed_wider(x.type.dtype)
    types = [y.type for y in call.outputs]
    # A layer that doesn't fold, such as a loop or a plugin, may return a tuple of one result.
    if len(types) == 1 and call.layer.foldable and not needs_widening:
        return _Instruction(call, call.layer.kernel, operands, types[0].dtype, dead)
    return _Instruction(call, partial(_run_widened, call.layer, types), operands, None, dead)


@np.errstate(all="ignore")
def _execute(instructions: Sequence[_Instruction], arrays: dict[Value, Array], *, frees: bool) -> None:
    """Run the instructions. Most take a microsecond or two, so this loop makes as few function calls as it can."""
    for call, kernel, operands, dtype, dead in instructions:
        try:
            result = kernel(*[weights if value is None else arrays[value] for value, weights in operands])
        except (IndexError, ValueError) as error:
            raise LayerFailed(call, _unsuitable_values(call.layer, error)) from error
        except (InvalidModel, PastLimit, MemoryError) as error:
            raise LayerFailed(call, error) from error
        if dtype is None:
            arrays.update(zip(call.outputs, result, strict=True))
        elif type(result) is np.ndarray and result.dtype is dtype:
            arrays[call.outputs[0]] = result
        else:
            arrays[call.outputs[0]] = rounded(result, dtype)
        if frees:
            for value in dead:
                arrays.pop(value, None)


def _run_widened(layer: Layer, types: Sequence[TensorType], *inputs: Array | None) -> tuple[Array, ...]:
    result = layer.run(*[None if x is None else widened(x) for x in inputs])
    if not isinstance(result, tuple):
        (wanted,) = types
        return (rounded(result, wanted.dtype),)
    return tuple([rounded(y, wanted.dtype) for y, wanted in zip(result, types, strict=True)])


def _unsuitable_values(layer: Layer, error: Exception) -> InvalidModel:
    return InvalidModel(f"The values don't suit the {type(layer).__name__} layer: {error}.")
