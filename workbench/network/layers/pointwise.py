"""Layers that compute each element by itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import auto
from typing import Any

import numpy as np

from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dims import Dim
from workbench.network.dtypes import BOOL, FLOAT32, FLOATS, INDICES, INT32, INT64, MOVABLE, NUMBERS, UINT8, Array, DType
from workbench.network.layer import Choice, Layer, Moving
from workbench.network.parallel import by_blocks
from workbench.network.phrases import Mention, joined, words_of
from workbench.network.types import TensorType, broadcast, common_dtype, require_dtype
from workbench.support.errors import InvalidModel


def _traced(rule: Callable[..., Dim], inputs: Sequence[TensorType]) -> Array | None:
    if not all(x.could_hold_sizes for x in inputs):
        return None
    return np.asarray(np.frompyfunc(rule, len(inputs), 1)(*(x.symbolic() for x in inputs)), object)


def _erf(x: Array) -> Array:
    from scipy.special import erf  # It is slow to import, and converting a model seldom runs this layer.

    return by_blocks(erf, x, x.dtype, 1.5e-8)


class ActivationType(Choice):
    RELU = auto()
    SIGMOID = auto()
    TANH = auto()
    LEAKY_RELU = auto()
    ELU = auto()
    SELU = auto()
    SOFTSIGN = auto()
    SOFTPLUS = auto()
    CLIP = auto()
    HARD_SIGMOID = auto()
    SCALED_TANH = auto()
    THRESHOLDED_RELU = auto()
    GELU_ERF = auto()
    GELU_TANH = auto()


_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    "GELU_TANH": lambda x, a, b: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}
_FORMULAS = {
    "RELU": "ReLU, max(x, 0)",
    "SIGMOID": "the sigmoid, 1 / (1 + exp(-x))",
    "TANH": "the hyperbolic tangent, tanh(x)",
    "LEAKY_RELU": "leaky ReLU, {a:g} * x below 0",
    "ELU": "ELU, {a:g} * (exp(x) - 1) below 0",
    "SELU": "SELU, {b:g} times an ELU with the factor {a:g}",
    "SOFTSIGN": "softsign, x / (1 + |x|)",
    "SOFTPLUS": "softplus, {a:g} * log(1 + exp({b:g} * x))",
    "CLIP": "a clip, from {a:g} to {b:g}",
    "HARD_SIGMOID": "the hard sigmoid, {a:g} * x + {b:g} clipped to 0 and 1",
    "SCALED_TANH": "a scaled tanh, {a:g} * tanh({b:g} * x)",
    "THRESHOLDED_RELU": "a thresholded ReLU, 0 up to {a:g}",
    "GELU_ERF": "GELU, in its exact form with erf",
    "GELU_TANH": "GELU, approximated with tanh",
}


@dataclass(frozen=True)
class Activation(Layer):
    type: ActivationType
    alpha: float = 0.0
    beta: float = 0.0

    def describe(self, x: Mention) -> str:
        return f"apply {_FORMULAS[self.type.name].format(a=self.alpha, b=self.beta)}, to {x}"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, NUMBERS if self.type is ActivationType.RELU else FLOATS, self)
        return x

    def run(self, x: Array) -> Array:
        return _ACTIVATIONS[self.type.name](x, self.alpha, self.beta)


class UnaryOperation(Choice):
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    RECIP = auto()
    ABS = auto()
    NEG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    SINH = auto()
    COSH = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    CEIL = auto()
    FLOOR = auto()
    ERF = auto()
    NOT = auto()
    SIGN = auto()
    ROUND = auto()
    ISINF = auto()
    ISNAN = auto()


# The others have the same name in NumPy.
_UNARY: dict[str, Callable[[Array], Array]] = {
    "RECIP": np.reciprocal,
    "NEG": np.negative,
    "ERF": _erf,
    "NOT": np.logical_not,
}
_UNARY_ACTIONS = {
    "EXP": "raise e to the power of {}",
    "LOG": "take the logarithm of {}",
    "SQRT": "take the square root of {}",
    "RECIP": "divide 1 by {}",
    "ABS": "take the absolute value of {}",
    "NEG": "negate {}",
    "CEIL": "round {} up",
    "FLOOR": "round {} down",
    "ROUND": "round {} to the nearest whole number",
    "ERF": "take the error function of {}",
    "SIN": "take the sine of {}",
    "COS": "take the cosine of {}",
    "NOT": "swap true and false in {}",
    "ISINF": "test whether {} is infinite",
    "ISNAN": "test whether {} is NaN",
}
_UNARY_DTYPES = {"ABS": NUMBERS, "NEG": NUMBERS, "SIGN": NUMBERS, "NOT": (BOOL,)}
_UNARY_TRACES: dict[str, Callable[[Dim], Dim]] = {
    "NEG": operator.neg,
    "ABS": lambda a: dims.maximum(a, -a),
    "NOT": lambda a: 1 - a,
}


@dataclass(frozen=True)
class Unary(Layer):
    op: UnaryOperation

    def describe(self, x: Mention) -> str:
        return _UNARY_ACTIONS.get(self.op.name, f"take the {words_of(self.op)} of {{}}").format(x)

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, _UNARY_DTYPES.get(self.op.name, FLOATS), self)
        return TensorType(BOOL if self.op.name in ("ISINF", "ISNAN") else x.dtype, x.shape)

    def run(self, x: Array) -> Array:
        compute = _UNARY.get(self.op.name) or getattr(np, self.op.name.lower())
        return compute(x)

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        rule = _UNARY_TRACES.get(self.op.name)
        return _traced(rule, inputs) if rule else None


class ElementWiseOperation(Choice):
    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    SUB = auto()
    DIV = auto()
    POW = auto()
    FLOOR_DIV = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    EQUAL = auto()
    GREATER = auto()
    LESS = auto()


MULTIPLIED_POWERS = (2, 3)


def _divide(a: Array, b: Array) -> Array:
    """Return `a / b`, where integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    """An engine multiplies for a square or a cube. It takes any other power of integers in float32, which rounds."""
    if b.size == 1 and b.item() in MULTIPLIED_POWERS:
        return a * a if b.item() == 2 else a * a * a
    if a.dtype.kind == "f":
        return a**b
    # NumPy's own power of float32 may be a step off, even where the result is a small whole number.
    base = a.astype(FLOAT32).astype(np.float64)
    exponent = b.astype(FLOAT32).astype(np.float64)
    with np.errstate(all="ignore"):
        return (base**exponent).astype(FLOAT32).astype(a.dtype)


def _less(a: Dim, b: Dim) -> Dim:
    if dims.at_most(a + 1, b):
        return 1
    if dims.at_most(b, a):
        return 0
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _unequal(a: Dim, b: Dim) -> Dim:
    if a == b:
        return 0
    if dims.differ(a, b):
        return 1
    return dims.minimum(dims.maximum(dims.maximum(a - b, b - a), 0), 1)


_BINARY: dict[str, tuple[Callable[[Array, Array], Any], Callable[[Dim, Dim], Dim] | None]] = {
    "SUM": (np.add, operator.add),
    "PROD": (np.multiply, operator.mul),
    "MAX": (np.maximum, dims.maximum),
    "MIN": (np.minimum, dims.minimum),
    "SUB": (np.subtract, operator.sub),
    "DIV": (_divide, lambda a, b: a // b if _never_negative(a, b) else dims.fresh_integer()),
    "POW": (_power, None),
    "FLOOR_DIV": (
        lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
        lambda a, b: a // b if b != 0 else dims.fresh_integer(),
    ),
    "AND": (np.logical_and, operator.mul),
    "OR": (np.logical_or, lambda a, b: a + b - a * b),
    "XOR": (np.logical_xor, lambda a, b: a + b - 2 * a * b),
    "EQUAL": (np.equal, lambda a, b: 1 - _unequal(a, b)),
    "GREATER": (np.greater, lambda a, b: _less(b, a)),
    "LESS": (np.less, _less),
}
_BINARY_ACTIONS = {
    "SUM": "add {0} and {1}",
    "PROD": "multiply {0} by {1}",
    "MAX": "take the larger of {0} and {1}",
    "MIN": "take the smaller of {0} and {1}",
    "SUB": "subtract {1} from {0}",
    "DIV": "divide {0} by {1}",
    "POW": "raise {0} to the power of {1}",
    "FLOOR_DIV": "divide {0} by {1}, and round down",
    "AND": "test whether both {0} and {1} are true",
    "OR": "test whether {0} or {1} is true",
    "XOR": "test whether just one of {0} and {1} is true",
    "EQUAL": "test whether {0} equals {1}",
    "GREATER": "test whether {0} is greater than {1}",
    "LESS": "test whether {0} is less than {1}",
}
_BINARY_DTYPES = {"AND": (BOOL,), "OR": (BOOL,), "XOR": (BOOL,), "EQUAL": MOVABLE, "POW": (*FLOATS, *INDICES)}


def _never_negative(a: Dim, b: Dim) -> bool:
    return b != 0 and dims.at_most(0, a) and dims.at_most(0, b)


@dataclass(frozen=True)
class ElementWise(Layer):
    op: ElementWiseOperation

    def describe(self, a: Mention, b: Mention) -> str:
        return _BINARY_ACTIONS[self.op.name].format(a, b)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = common_dtype(a, b)
        require_dtype(a, _BINARY_DTYPES.get(self.op.name, NUMBERS), self)
        # TensorRT's builder dies of this with a floating-point exception.
        if "DIV" in self.op.name and dtype.kind == "i" and b.is_known and not np.all(b.contents):
            raise InvalidModel("An integer is divided by a constant that holds a zero.")
        return TensorType(BOOL if self.op.name in ("EQUAL", "GREATER", "LESS") else dtype, broadcast(a.shape, b.shape))

    @property
    def kernel(self) -> Callable[[Array, Array], Array]:
        return _BINARY[self.op.name][0]

    def run(self, a: Array, b: Array) -> Array:
        return self.kernel(a, b)

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        rule = _BINARY[self.op.name][1]
        return _traced(rule, inputs) if rule else None


@dataclass(frozen=True)
class Select(Layer):
    def describe(self, condition: Mention, then: Mention, otherwise: Mention) -> str:
        return f"take {then} where {condition} is true, and {otherwise} elsewhere"

    def infer(self, condition: TensorType, then: TensorType, otherwise: TensorType) -> TensorType:
        require_dtype(condition, (BOOL,), self)
        require_dtype(then, MOVABLE, self)
        return TensorType(common_dtype(then, otherwise), broadcast(condition.shape, then.shape, otherwise.shape))

    def run(self, condition: Array, then: Array, otherwise: Array) -> Array:
        return np.where(condition, then, otherwise)

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        def choose(condition: Dim, then: Dim, otherwise: Dim) -> Dim:
            if isinstance(condition, int) or then == otherwise:
                return otherwise if condition == 0 else then
            return dims.fresh_size() if dims.at_most(0, then) and dims.at_most(0, otherwise) else dims.fresh_integer()

        return _traced(choose, inputs)


@dataclass(frozen=True)
class Cast(Layer):
    to_type: DType

    def describe(self, x: Mention) -> str:
        return f"convert {x} to {self.to_type.name}"

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.to_type, x.shape)
        for end in (x, result):
            require_dtype(end, (*MOVABLE, UINT8), self)
        return result

    def run(self, x: Array) -> Array:
        return x

    def trace(self, inputs: Sequence[TensorType]) -> Array | None:
        if self.to_type == BOOL and inputs[0].dtype != BOOL:
            return _traced(lambda a: _unequal(a, 0), inputs)
        if self.to_type == INT32 and inputs[0].dtype == INT64:  # Sizes fit, but other integers may wrap round.
            return _traced(lambda a: a if isinstance(a, int) or dims.is_from_sizes(a) else dims.fresh_integer(), inputs)
        return self._trace_by_running(inputs, ())


@dataclass(frozen=True)
class Identity(Moving):
    def describe(self, x: Mention) -> str:
        return f"pass {x} on"

    def infer(self, x: TensorType) -> TensorType:
        return x

    def run(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class ParametricReLU(Layer):
    def describe(self, x: Mention, slopes: Mention) -> str:
        return f"multiply the negative elements of {x} by {slopes}"

    def infer(self, x: TensorType, slopes: TensorType) -> TensorType:
        require_dtype(x, FLOATS, self)
        return TensorType(common_dtype(x, slopes), broadcast(x.shape, slopes.shape))

    def run(self, x: Array, slopes: Array) -> Array:
        return np.where(x >= 0, x, x * slopes)


class ScaleMode(Choice):
    UNIFORM = auto()
    CHANNEL = auto()
    ELEMENTWISE = auto()


@dataclass(frozen=True)
class Scale(Layer):
    """A layer that computes `(x * scale + shift) ** power`, with flat constant coefficients that may each be absent."""

    mode: ScaleMode
    channel_axis: int = 1

    def describe(self, x: Mention, shift: Mention | None, scale: Mention | None, power: Mention | None) -> str:
        actions = (("multiply by", scale), ("add", shift), ("raise to the power of", power))
        parts = [f"{verb} {given}" for verb, given in actions if given] or ["change nothing"]
        where = "each channel" if self.mode is ScaleMode.CHANNEL else "each element"
        return f"in {where} of {x}, {joined(parts)}"

    def infer(self, x: TensorType, *coefficients: TensorType | None) -> TensorType:
        require_dtype(x, FLOATS, self)
        count = dims.volume(self._covered(x.shape))
        for given in filter(None, coefficients):
            common_dtype(x, given)
            if dims.differ(dims.volume(given.shape), count):
                raise InvalidModel(f"Scaling {x} takes {count} coefficients, but there are {dims.volume(given.shape)}.")
            require("equal", dims.volume(given.shape), count, "The numbers of coefficients and of what they scale")
        return x

    def run(self, x: Array, shift: Array | None, scale: Array | None, power: Array | None) -> Array:
        shape = self._covered(x.shape)
        for combine, coefficients in ((np.multiply, scale), (np.add, shift), (np.power, power)):
            if coefficients is not None:
                x = combine(x, coefficients.reshape(shape))
        return x

    def _covered(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.mode is ScaleMode.UNIFORM:
            return ()
        channels, *rest = shape[self.channel_axis :]
        return (channels, *(rest if self.mode is ScaleMode.ELEMENTWISE else [1] * len(rest)))
