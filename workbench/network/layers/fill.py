"""The layer that makes a tensor out of nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import auto

import numpy as np

from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.dtypes import FLOAT16, FLOAT32, INDICES, Array, DType
from workbench.network.layer import Choice, Layer
from workbench.network.phrases import Mention
from workbench.network.types import TensorType, require_dtype, show
from workbench.support.errors import InvalidModel
from workbench.support.recent_runs import remembering_runs

_is_fresh = ContextVar("is_fresh", default=False)


@contextmanager
def fresh_noise() -> Iterator[None]:
    """Draw new noise at each run, as an engine does. Otherwise it is fixed, so that two runs can be compared."""
    token = _is_fresh.set(True)
    try:
        with remembering_runs(wanted=False):
            yield
    finally:
        _is_fresh.reset(token)


class FillOperation(Choice):
    LINSPACE = auto()
    RANDOM_UNIFORM = auto()
    RANDOM_NORMAL = auto()


@dataclass(frozen=True)
class Fill(Layer):
    """A layer that makes a range or noise.

    `alpha` and `beta` are the start and each axis's step, the two bounds, or the mean and the deviation.
    """

    operation: FillOperation
    to_type: DType

    size_inputs = (0,)

    @property
    def foldable(self) -> bool:
        return self.operation is FillOperation.LINSPACE

    def describe(self, shape: Mention, alpha: Mention, beta: Mention) -> str:
        if self.operation is FillOperation.LINSPACE:
            return f"count from {alpha} in steps of {beta}, to fill the shape {shape.values}"
        if self.operation is FillOperation.RANDOM_UNIFORM:
            return f"fill the shape {shape.values} with uniform noise from {alpha} to {beta}"
        return f"fill the shape {shape.values} with normal noise of mean {alpha} and deviation {beta}"

    def infer(self, shape: TensorType, alpha: TensorType, beta: TensorType) -> TensorType:
        sizes = shape.entries()
        if any(dims.at_most(size, -1) for size in sizes):
            raise InvalidModel(f"The shape {show(sizes)} has a negative size.")
        result = TensorType(self.to_type, tuple(n if dims.is_size(n) else dims.maximum(n, 0) for n in sizes))
        require_dtype(result, (FLOAT32, *INDICES) if self.foldable else (FLOAT32, FLOAT16), self)
        return result

    def run(self, shape: Array, alpha: Array, beta: Array) -> Array:
        sizes = tuple(shape.tolist())
        require_room(sizes, 8)  # NumPy counts and draws in 64 bits.
        if self.operation is FillOperation.LINSPACE:
            positions = np.indices(sizes, sparse=True)
            return sum((at * step for at, step in zip(positions, beta.flat, strict=True)), alpha.reshape(()))
        # Fixed noise is the same for each sample of a batch, which may be run whole or a sample at a time.
        drawn = sizes if _is_fresh.get() or len(sizes) < 2 else sizes[1:]
        random = np.random.default_rng(None if _is_fresh.get() else 0)
        if self.operation is FillOperation.RANDOM_UNIFORM:
            return alpha + (beta - alpha) * np.broadcast_to(random.random(drawn), sizes)
        return alpha + beta * np.broadcast_to(random.standard_normal(drawn), sizes)
