"""Operations that repeat or choose other operations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from workbench.network import dims
from workbench.network.conditions import Condition
from workbench.network.dtypes import INT32, INT64, DType
from workbench.network.graph import Call, Value, needed_calls
from workbench.network.guards import guarded, where
from workbench.network.layers.control import Body, If, Loop, Sweep, free_values, surely_changes
from workbench.network.types import TensorType, normal_axis, same_size, show
from workbench.ops.builder import current
from workbench.ops.layout import dim, reshape
from workbench.ops.pointwise import clip
from workbench.ops.tensor import Tensor, add_many, as_tensor, cast_for, constant, helps
from workbench.support.errors import InvalidModel, Unsupported
from workbench.targets.features import UNEQUAL_BRANCHES
from workbench.targets.limits import release_refusal

MAX_TRIP_COUNT = 2**31 - 1

Branch = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Iteration:
    """What one pass through a loop's body gives."""

    states: Sequence[Tensor]
    scans: Sequence[Tensor] = ()
    proceed: Tensor | None = None
    """Whether there is to be another pass."""


def cond(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Return the results of `then()` or of `otherwise()`. Only the chosen branch runs."""
    condition = scalar(condition, "The condition")
    branches = []
    conditions = current().conditions
    (test,) = condition.value.type.entries()
    for branch, is_taken in ((then, test), (otherwise, 1 - test)):
        mark = len(conditions)
        with _set_aside() as calls:
            results = tuple(x.value for x in branch())
        conditions[mark:] = guarded(conditions[mark:], is_taken)
        branches.append((tuple(needed_calls(calls, results)), results))
    (then_calls, then_results), (else_calls, else_results) = branches
    if len(then_results) != len(else_results):
        raise InvalidModel(f"One branch has {len(then_results)} outputs, but the other has {len(else_results)}.")
    shared = free_values((*then_calls, *else_calls), (*then_results, *else_results))
    layer = If(Body(shared, then_calls, then_results), Body(shared, else_calls, else_results))
    if condition.value in current().varying:
        _require_one_shape(then_results, else_results)
    if not current().target.has(UNEQUAL_BRANCHES):
        _require_equal_shapes(then_results, else_results)
    if not condition.is_constant:
        return list(add_many(layer, condition, *map(Tensor, shared)))
    layer.infer(condition.value.type)
    chosen = layer.then_branch if condition.item() else layer.else_branch
    current().calls.extend(chosen.calls)
    return list(map(Tensor, chosen.results))


def scan(
    step: Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]],
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    *,
    reverse: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Walk along the first axis of `sequences`, and give the last states and the stacked results.

    `step(states, elements)` returns the next states, which keep their shapes, and the results of that step.
    """
    sweep = Sweep(0, reverse)
    return loop(
        lambda _, carried, elements: Iteration(*step(carried, elements)),
        states,
        sequences=[(x, sweep) for x in sequences],
        scans=lambda _: sweep,
    )


def loop(
    step: Callable[[Tensor, list[Tensor], list[Tensor]], Iteration],
    states: Sequence[Tensor],
    *,
    count: Tensor | None = None,
    proceed: Tensor | None = None,
    sequences: Sequence[tuple[Tensor, Sweep]] = (),
    scans: Callable[[int], Sweep] = lambda _: Sweep(),
) -> tuple[list[Tensor], list[Tensor]]:
    """Repeat `step(index, states, elements)`. With `sequences`, their length is the trip count."""
    reads = tuple(_with_normal_axis(sweep, x.rank) for x, sweep in sequences)
    iterated = [x for x, _ in sequences]
    count = _trip_count(_length(iterated, reads) if sequences else count)
    index = _parameter(INT64, ())
    carried = [_parameter(x.dtype, x.shape) for x in states]
    elements = [
        _parameter(x.dtype, x.shape[: s.axis] + x.shape[s.axis + 1 :]) for x, s in zip(iterated, reads, strict=True)
    ]
    positions = current().positions
    positions.add_sized(index.value)
    for first, parameter in zip((*states, *iterated), (*carried, *elements), strict=True):
        if positions.is_from_sizes(first.value):
            positions.add_sized(parameter.value)
    conditions = current().conditions
    mark = len(conditions)
    with _set_aside() as calls:
        made = step(index, list(carried), list(elements))
        if len(made.states) != len(states):
            raise InvalidModel(f"The loop has {len(states)} states, but its body gives {len(made.states)}.")
        threads = list(map(_LoopState, states, carried, made.states))
        stops = not (always(proceed) and always(made.proceed))
        if stops:
            threads.append(_condition_state(proceed, made.proceed))
        counter = _LoopState(
            constant(0), index, helps(index + 1, "A loop has no index, so a state counts the iterations.")
        )
    conditions[mark:] = _over_iterations(conditions[mark:], index, count, stops=stops)
    wanted = _results(threads, made.scans)
    if index.value in free_values(needed_calls(calls, wanted), wanted):
        threads.append(counter)
    own = [thread.parameter.value for thread in threads] + [x.value for x in elements]
    results = _results(threads, made.scans)
    kept = tuple(needed_calls(calls, results))
    outer = free_values(kept, results, own)
    writes = tuple(_with_normal_axis(scans(n), x.rank + 1) for n, x in enumerate(made.scans))
    layer = Loop(Body((*own, *outer), kept, results), len(threads), reads, writes, len(states) if stops else None)
    outputs = add_many(layer, count, *(thread.first for thread in threads), *iterated, *map(Tensor, outer))
    return list(outputs[: len(states)]), list(outputs[len(threads) :])


def _over_iterations(
    conditions: Sequence[Condition], index: Tensor, count: Tensor | None, *, stops: bool
) -> list[Condition]:
    """Return a body's conditions at its first iteration and at its last. Where that is unknown, the index stays."""
    (symbol,) = map(str, index.value.type.entries())
    first = where(conditions, {symbol: 0})
    if count is None:
        return list(dict.fromkeys((*first, *conditions)))
    (trips,) = count.value.type.entries()
    last = conditions if stops else where(conditions, {symbol: trips - 1})
    both = list(dict.fromkeys((*last, *first)))
    return guarded(both, dims.maximum(trips, 0)) if dims.is_from_sizes(trips) else both


@dataclass(frozen=True)
class _LoopState:
    """One state of a loop: its first value, the body's parameter for it, and its value after a pass."""

    first: Tensor
    parameter: Tensor
    following: Tensor


def _condition_state(first: Tensor | None, following: Tensor | None) -> _LoopState:
    if first is None:
        first = constant(True)
    if following is None:
        following = constant(True)
    return _LoopState(first, _parameter(first.dtype, ()), scalar(following, "The condition"))


def _results(states: Sequence[_LoopState], scans: Sequence[Tensor]) -> tuple[Value, ...]:
    return (*(state.following.value for state in states), *(x.value for x in scans))


def _with_normal_axis(sweep: Sweep, rank: int) -> Sweep:
    return replace(sweep, axis=normal_axis(sweep.axis, rank))


def always(condition: Tensor | None) -> bool:
    return condition is None or (condition.is_constant and bool(condition.numpy().all()))


def scalar(x: Tensor, what: str) -> Tensor:
    if dims.differ(dims.volume(x.shape), 1):
        raise InvalidModel(f"{what} must have one element, but has the shape {show(x.shape)}.", at=x)
    return helps(reshape(x, []), f"{what} must be a scalar in TensorRT.") if x.rank else x


@contextmanager
def _set_aside() -> Iterator[list[Call]]:
    """Collect the layers added meanwhile, and take them out of the network."""
    calls = current().calls
    aside = list[Call]()
    mark = len(calls)
    try:
        yield aside
    finally:
        aside.extend(calls[mark:])
        del calls[mark:]


def _require_one_shape(results: Sequence[Value], others: Sequence[Value]) -> None:
    for a, b in zip(results, others, strict=True):
        if any(map(surely_changes, a.type.shape, b.type.shape)):
            raise Unsupported(
                f"The branches give the shapes {show(a.type.shape)} and {show(b.type.shape)}, but inside a loop "
                "TensorRT needs one shape for all iterations. Its parser lets this pass, and the build fails.",
                hint="Pad both results to one shape.",
            )


def _require_equal_shapes(results: Sequence[Value], others: Sequence[Value]) -> None:
    for a, b in ((a.type.shape, b.type.shape) for a, b in zip(results, others, strict=True)):
        if len(a) == len(b) and a != b:
            cause = f"needs one shape from both branches of an If, but they give {show(a)} and {show(b)}."
            raise release_refusal(current().target, UNEQUAL_BRANCHES, cause)


def _parameter(dtype: DType, shape: dims.Shape) -> Tensor:
    """Return a parameter of a loop's body. Small integers get symbols, so that `i + 1` is known to follow `i`."""
    plain = TensorType(dtype, shape)
    value = Value(replace(plain, contents=plain.symbolic()) if plain.could_hold_sizes and 0 not in shape else plain)
    current().varying.add(value)
    return Tensor(value)


def _length(sequences: Sequence[Tensor], sweeps: Sequence[Sweep]) -> Tensor:
    for x, sweep in zip(sequences, sweeps, strict=True):
        same_size(sequences[0].shape[sweeps[0].axis], x.shape[sweep.axis], "The lengths of the scanned inputs")
    return as_tensor(dim(sequences[0], sweeps[0].axis))


def _trip_count(count: Tensor | None) -> Tensor | None:
    if count is None:
        return None
    count = scalar(count, "The trip count")
    (known,) = count.value.type.entries()
    if dims.at_most(MAX_TRIP_COUNT, known):  # Exporters write a while loop with the largest integer.
        return None
    if not dims.is_size(known):
        count = helps(clip(count, 0, MAX_TRIP_COUNT), "The trip count must not be negative, and must fit int32.")
    return cast_for(count, INT32, "A loop takes its trip count as int32.")
