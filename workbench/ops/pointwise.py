"""Operations on each element by itself."""

from __future__ import annotations

from collections.abc import Callable

from workbench.network.layers.pointwise import Activation, ActivationType, Select, Unary, UnaryOperation
from workbench.ops.tensor import Operand, Tensor, add, aligned, elementwise, to_rank


def unary(operation: str, x: Tensor) -> Tensor:
    """Any of TensorRT's unary operations, by name: "exp", "atan", "isnan"..."""
    return add(Unary(UnaryOperation[operation.upper()]), x)


def activation(kind: str, x: Tensor, alpha: float = 0.0, beta: float = 0.0) -> Tensor:
    """Any of TensorRT's activations, by name: "relu", "leaky_relu", "gelu_erf"..."""
    return add(Activation(ActivationType[kind.upper()], alpha, beta), x)


def _named(apply: Callable[[str, Tensor], Tensor], name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: apply(name, x)


exp, log, sqrt, floor, ceil, sign = (_named(unary, name) for name in ("exp", "log", "sqrt", "floor", "ceil", "sign"))
relu, sigmoid, tanh = (_named(activation, name) for name in ("relu", "sigmoid", "tanh"))


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("MAX", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("MIN", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return elementwise("EQUAL", a, b)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    branches = aligned(then, otherwise)
    rank = max(condition.rank, branches[0].rank)
    return add(Select(), *(to_rank(x, rank) for x in (condition, *branches)))
