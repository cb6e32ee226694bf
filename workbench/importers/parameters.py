"""Checks on the inputs and attributes that steer an operator."""

from __future__ import annotations

from collections.abc import Collection

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import FLOAT16, INT32, Array, DType
from workbench.network.phrases import joined
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import limit
from workbench.support.errors import InvalidModel, Unsupported


def initializer(x: Tensor, what: str) -> Array:
    """Return the values of an input that must be stored in the model, as NVIDIA's parser folds nothing."""
    values = x.numpy(what)
    if not x.is_initializer:
        raise Unsupported(
            f"NVIDIA's parser needs {what} stored as a constant, but here other nodes compute the value.",
            at=x,
            hint="Fold those nodes into an initializer.",
        )
    limit(lambda: f"NVIDIA's parser needs {what} stored in the model, as here, and refuses a value that nodes compute.")
    return values


def integers(x: Tensor, what: str) -> list[int]:
    return [int(value) for value in initializer(x, what).flat]


def integer(x: Tensor, what: str) -> int:
    initializer(x, what)
    return int(x.item(what))


def require_choice(name: str, value: str, *allowed: str) -> None:
    if value not in allowed:
        raise InvalidModel(f"The attribute '{name}' is '{value}', but ONNX defines only {', '.join(allowed)}.")


def require_broadcasts_to(x: Tensor, whole: Tensor, what: str) -> None:
    """Check ONNX's one-way broadcasting: `x` may be stretched, but not `whole`."""
    pairs = list(zip(reversed(x.shape), reversed(whole.shape), strict=False))
    if x.rank > whole.rank or any(dims.differ(own, 1) and dims.differ(own, wanted) for own, wanted in pairs):
        raise InvalidModel(f"The shape of {what}, {show(x.shape)}, doesn't broadcast to {show(whole.shape)}.", at=x)
    for own, wanted in pairs:
        require("stretch", own, wanted, f"A size of {what} and that of the input")


def require_parsed_type(x: Tensor, op: str, dtypes: Collection[DType]) -> None:
    """Refuse a type that NVIDIA's parser doesn't take in this operator, though TensorRT's layers would."""
    if x.dtype not in dtypes:
        names = ", ".join(dtype.name for dtype in dtypes)
        raise Unsupported(
            f"The tensor is {x.dtype.name}, but NVIDIA's parser takes only {names} in this {op}.",
            at=x,
            hint="Cast to one of those types around this node.",
        )
    if INT32 not in dtypes or FLOAT16 not in dtypes:
        limit(lambda: f"In this {op} NVIDIA's parser takes only {joined((each.name for each in dtypes), 'or')}.")


def require_parsed_rank(x: Tensor, op: str, least: int) -> None:
    if x.rank < least:
        raise Unsupported(
            f"The input has the rank {x.rank}, but NVIDIA's parser needs {least} or more in this {op}.",
            at=x,
            hint="Add an axis of size 1 before this node, and remove it after.",
        )
    if least > 1:
        limit(lambda: f"In this {op} NVIDIA's parser needs a rank of {least} or more, and here it is {x.rank}.")
