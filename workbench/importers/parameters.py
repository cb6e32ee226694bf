"""Inputs that TensorRT must know when it builds."""

from __future__ import annotations

from workbench.errors import Unsupported
from workbench.network.dtypes import Array
from workbench.ops import Tensor


def initializer(x: Tensor, what: str) -> Array:
    """The values of an input that NVIDIA's parser takes only if it is stored in the model, as it folds nothing."""
    values = x.numpy(what)
    if not x.is_initializer:
        raise Unsupported(
            f"NVIDIA's parser needs {what} stored as a constant, but here other nodes compute the value.",
            at=x,
            hint="Fold those nodes into an initializer.",
        )
    return values


def integers(x: Tensor, what: str) -> list[int]:
    return [int(value) for value in initializer(x, what).flat]
