"""What is known of a tensor before it is computed, and the checks that type rules share."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import combinations
from typing import final

import numpy as np

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dims import Dim, Shape
from workbench.network.dtypes import BOOL, INDICES, Array, DType
from workbench.support.errors import InvalidModel, Unsupported

MAX_RANK = 8
# TensorRT's own limit on a tensor that takes part in shape arithmetic.
MAX_SHAPE_TENSOR_SIZE = 64
_SIZE_TYPES = frozenset((*INDICES, BOOL))


@final
@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape
    contents: Array | None = field(default=None, compare=False)
    """The elements where they are known. An array of objects holds dimensions, some of them symbolic."""

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(array.dtype, array.shape, array)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_known(self) -> bool:
        return self.contents is not None and (self.contents.dtype != object or self.dtype == object)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        static = tuple(dim for dim in self.shape if isinstance(dim, int))
        return static if len(static) == len(self.shape) else None

    @property
    def could_hold_sizes(self) -> bool:
        if self.dtype not in _SIZE_TYPES:
            return False
        shape = self.static_shape
        return shape is not None and math.prod(shape) <= MAX_SHAPE_TENSOR_SIZE

    def entries(self) -> Shape:
        """Return the elements of a tensor of sizes, with a fresh symbol for each unknown one."""
        if self.contents is not None:
            return tuple(x if isinstance(x, dims.Expression) else int(x) for x in self.contents.flat)
        length = dims.volume(self.shape)
        if not isinstance(length, int):
            raise Unsupported(
                f"A list of sizes has the length {length}, so a rank would be known only at run time.",
                hint="TensorRT needs every rank when it builds: export with a fixed number of dimensions.",
            )
        return tuple(dims.fresh_integer() for _ in range(length))

    def symbolic(self) -> Array:
        """Return `entries` in the tensor's shape."""
        return object_array(self.entries()).reshape(self.static_shape)

    def integers(self, what: str) -> tuple[int, ...]:
        """Return the elements of a parameter that TensorRT needs when it builds."""
        if not self.is_known or self.contents is None:
            raise Unsupported(
                f"TensorRT needs {what} when it builds, but here it is computed at run time.",
                hint=f"Export the model with {what} as a constant.",
            )
        return tuple(int(x) for x in self.contents.flat)

    def __str__(self) -> str:
        return f"{self.dtype.name}{show(self.shape)}"


def object_array(entries: Sequence[Dim]) -> Array:
    return np.fromiter(entries, object, len(entries))


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(format, shape))}]"


_checked: ContextVar[list[tuple[TensorType, Collection[DType]]] | None] = ContextVar("checked", default=None)


def dtypes_required(rule: Callable[[], object], x: TensorType) -> Collection[DType]:
    """Run a type rule, and return the element types that it allows for `x`, or none if it doesn't ask."""
    checked: list[tuple[TensorType, Collection[DType]]] = []
    token = _checked.set(checked)
    try:
        rule()
    finally:
        _checked.reset(token)
    return next((allowed for each, allowed in checked if each is x), ())


def require_dtype(x: TensorType, allowed: Collection[DType], layer: object) -> None:
    if (checked := _checked.get()) is not None:
        checked.append((x, allowed))
    if x.dtype not in allowed:
        names = ", ".join(dtype.name for dtype in allowed)
        raise Unsupported(
            f"The tensor is {x.dtype.name}, but TensorRT's {type(layer).__name__} layer takes only {names} here.",
            hint="Cast to one of those types first.",
        )


def common_dtype(*inputs: TensorType) -> DType:
    if any(x.dtype != inputs[0].dtype for x in inputs):
        found = " and ".join(dict.fromkeys(x.dtype.name for x in inputs))
        raise InvalidModel(f"The inputs must have one type, but they are {found}.", hint="Cast them to one type.")
    return inputs[0].dtype


def same_size(a: Dim, b: Dim, what: str) -> Dim:
    """Return the better known of two sizes that must be equal."""
    if dims.differ(a, b):
        raise InvalidModel(f"{what} must be equal, but they are {a} and {b}.")
    require("equal", a, b, what)
    if isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    return b if len(str(b)) < len(str(a)) else a


def broadcast(*shapes: Shape) -> Shape:
    """Return the broadcast shape. TensorRT stretches axes of size 1, but never adds one, so the ranks must agree."""
    if len({len(shape) for shape in shapes}) > 1:
        raise InvalidModel(f"The shapes {' and '.join(map(show, shapes))} must have one rank.")
    result: list[Dim] = []
    for sizes in zip(*shapes, strict=True):
        if sizes.count(sizes[0]) == len(sizes):
            result.append(sizes[0])
            continue
        fixed = {size for size in sizes if isinstance(size, int) and size != 1}
        if len(fixed) > 1:
            raise InvalidModel(f"The shapes {' and '.join(map(show, shapes))} don't broadcast.")
        for a, b in combinations(sizes, 2):
            require("broadcast", a, b, f"The sizes on axis {len(result)}")
        stretched = list(fixed) or [size for size in sizes if size != 1] or [1]
        widest: Dim = stretched[0]
        for size in stretched[1:]:
            widest = dims.maximum(widest, size)
        result.append(widest)
    return tuple(result)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModel(f"The axis is {axis}, but it must lie between {-rank} and {rank - 1}.")
    return int(axis) % rank


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    found = tuple(normal_axis(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise InvalidModel(f"The axes {show(found)} name one axis twice.")
    return found
