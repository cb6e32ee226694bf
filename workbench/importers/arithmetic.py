"""Operators that combine tensors element by element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from workbench import ops
from workbench.importers.convolution_bias import refuse_uniform_addend
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import Node, importer
from workbench.network import dims
from workbench.network.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INDICES, is_float
from workbench.network.graph import needed_calls
from workbench.network.intervals import Interval, Intervals
from workbench.network.layers.pointwise import MULTIPLIED_POWERS
from workbench.network.phrases import joined
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import current, limit
from workbench.ops.tensor import cast_for, serves
from workbench.support.errors import Unsupported

_FLOAT32_DIGITS = 24
_BROADCAST_RULE = "On each axis the sizes must be equal, or one of them 1."


def _register_fold(op: str, combine: Callable[[Tensor, Tensor], Tensor], way: str) -> None:
    @importer(op, since=7)
    def fold(first: Tensor, *others: Tensor, node: Node) -> Tensor:
        operands = (first, *others)
        refuse_uniform_addend(node, operands)
        if not others:
            return first
        y = reduce(combine, others, first)
        if op == "Div" and not is_float(y.dtype):
            return _of_each_element(y, operands, f"{way}, which rounds integers towards zero as ONNX does")
        return _of_each_element(y, operands, way)


def _of_each_element(y: Tensor, operands: Sequence[Tensor], way: str) -> Tensor:
    """Say in which `way` the operands are combined into `y`, and which of them are broadcast."""

    def sentence() -> str:
        spread = [x.phrase for x in operands if x.shape != y.shape]
        if spread:
            verb = "is" if len(spread) == 1 else "are"
            text = f"{way}. Here {joined(spread)} {verb} broadcast to {show(y.shape)}."
            if any(x.is_constant and 0 < x.rank < y.rank for x in operands):
                text += " TensorRT needs equal ranks, so the constant is stored with more axes, of size 1."
            return text
        if y.rank:
            return f"{way}. Each input has the shape {show(y.shape)}, so nothing is broadcast."
        return f"{way}. The inputs are {joined(x.phrase for x in operands)}."

    limit(lambda: _BROADCAST_RULE if sum(dims.volume(x.shape) != 1 for x in operands) > 1 else "")
    return serves(y, sentence)


def _by_one_layer(operation: str) -> str:
    return f"TensorRT's ElementWise layer does this, as its operation {operation}"


_COMBINATIONS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], str]] = {
    "Add": (operator.add, _by_one_layer("SUM")),
    "Sum": (operator.add, "An ElementWise layer adds two tensors, so there is one for each further input"),
    "Sub": (operator.sub, _by_one_layer("SUB")),
    "Mul": (operator.mul, _by_one_layer("PROD")),
    "Div": (operator.truediv, _by_one_layer("DIV")),
    "Max": (ops.maximum, "An ElementWise layer takes the larger of two, so there is one for each further input"),
    "Min": (ops.minimum, "An ElementWise layer takes the smaller of two, so there is one for each further input"),
    "And": (operator.and_, _by_one_layer("AND")),
    "Or": (operator.or_, _by_one_layer("OR")),
    "Xor": (operator.xor, _by_one_layer("XOR")),
    "Equal": (ops.equal, _by_one_layer("EQUAL")),
    "Less": (operator.lt, _by_one_layer("LESS")),
    "LessOrEqual": (operator.le, "TensorRT compares only by <, > and ==, so <= is put together from those"),
    "Greater": (operator.gt, _by_one_layer("GREATER")),
    "GreaterOrEqual": (operator.ge, "TensorRT compares only by <, > and ==, so >= is put together from those"),
}
for _op, _combination in _COMBINATIONS.items():
    _register_fold(_op, *_combination)


@importer("Pow", since=7)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if is_float(exponent.dtype) and not is_float(base.dtype):
        raise Unsupported(
            f"The base is {base.dtype.name} and the exponent {exponent.dtype.name}. NVIDIA's parser then takes the "
            "power in floats, which round integers above 2^24.",
            hint="Cast the exponent to the type of the base, or the base to that of the exponent.",
        )
    if base.dtype in INDICES and _may_round(base, exponent):
        raise Unsupported(
            f"TensorRT takes a power of {base.dtype.name} in float32, which rounds results above 2^24. Only a "
            "constant square or cube is exact.",
            hint="Multiply instead, or clip the base and the exponent.",
        )
    y = base ** cast_for(exponent, base.dtype, "ONNX lets the exponent have a type of its own, but TensorRT does not.")
    return _of_each_element(y, (base, exponent), _by_one_layer("POW"))


def _may_round(base: Tensor, exponent: Tensor) -> bool:
    """Return whether a power of integers may need more digits than a float32 has."""
    is_one_number = exponent.is_constant and exponent.dtype == base.dtype and exponent.numpy().size == 1
    if is_one_number and exponent.numpy().item() in MULTIPLIED_POWERS:
        return False
    builder = current()
    values = (base.value, exponent.value)
    are_sizes = all(builder.positions.is_from_sizes(x) and x.type.could_hold_sizes for x in values)
    if are_sizes and not (base.is_constant and exponent.is_constant):
        return False
    intervals = Intervals({name: Interval(*ends) for name, ends in builder.ranges.items()})
    intervals.follow(needed_calls(builder.calls, values))
    bases = intervals.of(base.value)
    exponents = intervals.of(exponent.value)
    if bases.low < 0 and max(map(abs, exponents)) > 2**_FLOAT32_DIGITS:
        return True  # A rounded exponent is even, and so loses the sign.
    largest = max(map(abs, bases))
    return largest > 1 and exponents.high > 0 and exponents.high * math.log2(largest) > _FLOAT32_DIGITS


@importer("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    way = "A Select layer picks each element from one of two tensors, which are both computed in full"
    return _of_each_element(ops.where(condition, x, y), (condition, x, y), way)


@importer("Mean", since=6)
def mean(first: Tensor, *others: Tensor) -> Tensor:
    if first.dtype in (FLOAT16, BFLOAT16):
        raise Unsupported(
            f"The inputs are {first.dtype.name}, and NVIDIA's parser then multiplies their sum by a wrong factor.",
            hint="Use Sum and Div.",
        )
    if not others:
        return first
    y = reduce(operator.add, others, first) / (1 + len(others))
    return _of_each_element(
        y, (first, *others), "TensorRT has no Mean, so the inputs are added, and the sum is divided"
    )


@importer("Mod", since=10)
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    require_parsed_type(a, f"Mod with fmod={fmod:d}", (*FLOATS, *INDICES) if fmod else INDICES)
    rounding = "towards zero" if fmod else "down"
    if is_float(a.dtype) and not _divides_exactly(b):
        raise Unsupported(
            "NVIDIA's parser rounds a / b and b * q, so its remainder may be off by as much as b, and is NaN for an "
            "infinite b. It is exact only where b is a constant power of two, from 1 on.",
            at=b,
            hint="Take the remainder of integers.",
        )
    y = ops.fmod(a, b) if fmod else ops.floor_mod(a, b)
    return serves(y, lambda: f"TensorRT has no remainder, so this is a - b * q, where q is a / b rounded {rounding}.")


def _divides_exactly(divisor: Tensor) -> bool:
    if not divisor.is_constant:
        return False
    fraction, exponent = np.frexp(np.abs(divisor.numpy().astype(FLOAT32)))
    return bool(((fraction == 0.5) & (exponent > 0)).all())
