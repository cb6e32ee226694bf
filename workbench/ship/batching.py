"""The largest batch into which a server may put separate requests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.check.independence import doubt_from_graph, doubt_from_trial
from workbench.compile.program import Program
from workbench.ship.stages import PortBinding, ShippedStage


@dataclass(frozen=True)
class Batching:
    largest: int = 0
    """It is 0 where requests may not be joined."""
    obstacle: str = ""
    """Why they may not."""


def batching_of(shipped: Program, unlowered: Program, stages: Sequence[ShippedStage]) -> Batching:
    """Judge the program that ships. The trial is of the one before any plan, whose rounding would blur it."""
    engines = [stage.inputs for stage in stages if not stage.on_host]
    obstacle = doubt_from_graph(shipped) or next(filter(None, map(_obstacle_in_range, engines)), None)
    if obstacle:
        return Batching(obstacle=obstacle)
    largest = min(map(_largest, engines), default=0)
    if largest < 2:
        return Batching(obstacle="The range has no batch above 1. Give max_shapes.")
    obstacle = doubt_from_trial(unlowered, largest)
    return Batching(obstacle=obstacle) if obstacle else Batching(largest)


def longest_batch(stages: Sequence[ShippedStage]) -> int:
    """Return the longest first axis that the engines take, whether or not it counts samples."""
    inputs = [x for stage in stages for x in stage.inputs if not x.is_size]
    return max([_largest(inputs), *(x.shape[0] for x in inputs if x.shape)])


def _largest(inputs: Sequence[PortBinding]) -> int:
    return max((high[0] for x in inputs for _, _, high in x.ranges), default=0)


def _obstacle_in_range(inputs: Sequence[PortBinding]) -> str | None:
    """Return why an engine may not take a batch that is joined of requests which it takes one by one."""
    for x in inputs:
        if x.is_size:
            return f"'{x.port.original}' decides a size, which is one for the whole batch."
        if not x.ranges:
            return f"'{x.port.original}' has no range."
    profiles = range(min((len(x.ranges) for x in inputs), default=0))
    for profile in profiles:
        missing = 1
        for low, high in sorted(_batches(inputs, other) for other in profiles if _covers(inputs, other, profile)):
            if low <= missing:
                missing = max(missing, high + 1)
        if missing <= _largest(inputs):
            where = f" at the other sizes of profile {profile}" if len(profiles) > 1 else ""
            cause = f"The range lacks a batch of {missing}{where}, and must have each from 1 to {_largest(inputs)}."
            return f"{cause} Lower min_shapes."
    return None


def _batches(inputs: Sequence[PortBinding], profile: int) -> tuple[int, int]:
    """Return the least and the greatest batch that a profile takes of every input."""
    bounds = [x.ranges[profile] for x in inputs]
    return max(low[0] for low, _, _ in bounds), min(high[0] for _, _, high in bounds)


def _covers(inputs: Sequence[PortBinding], outer: int, inner: int) -> bool:
    """Tell whether one profile takes all the sizes of another, the batch aside."""
    for x in inputs:
        low, _, high = x.ranges[outer]
        least, _, greatest = x.ranges[inner]
        if any(low[axis] > least[axis] or high[axis] < greatest[axis] for axis in range(1, len(low))):
            return False
    return True
