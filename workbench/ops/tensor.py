"""The tensor that importers compute with: each operation on it adds layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from workbench.network import dims
from workbench.network.dtypes import FLOAT32, INT64, Array, DType, is_float
from workbench.network.graph import Value
from workbench.network.layer import Layer
from workbench.network.layers.layout import Unsqueeze
from workbench.network.layers.pointwise import Cast, ElementWise, ElementWiseOperation, Unary, UnaryOperation
from workbench.network.phrases import tensor_text
from workbench.ops.builder import Reason, Wording, current
from workbench.support.errors import InvalidModel, Unsupported

Operand: TypeAlias = "Tensor | Array | float | Sequence[float]"

_EQUAL_RANKS = "ONNX broadcasts between any ranks, but TensorRT only between equal ones."


def _operator(operation: str, *, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    if swapped:
        return lambda self, other: elementwise(operation, other, self)
    return lambda self, other: elementwise(operation, self, other)


class Tensor:
    """A tensor of the network being built. Arithmetic broadcasts as NumPy's does; `/` on integers truncates."""

    __slots__ = ("is_initializer", "value")
    __array_ufunc__ = None  # Makes `array + tensor` come here.

    def __init__(self, value: Value, *, is_initializer: bool = False) -> None:
        self.value = value
        self.is_initializer = is_initializer

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def shape(self) -> dims.Shape:
        """The sizes. Each is an int, or a symbolic expression where it is dynamic."""
        return self.value.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.value.weights is not None

    @property
    def phrase(self) -> str:
        """What a log calls the tensor, such as "the constant 0.5" or "a tensor of shape [batch, 3]"."""
        return tensor_text(self.value.type)

    def numpy(self, what: str = "this input") -> Array:
        """Return the values of a constant. Refuse the node, naming `what`, if they are computed at run time."""
        if self.value.weights is None:
            raise Unsupported(
                f"TensorRT needs {what} when it builds, but here it is computed at run time.",
                at=self,
                hint=f"Export the model with {what} as a constant.",
            )
        return self.value.weights

    def item(self, what: str = "this input") -> Any:
        array = self.numpy(what)
        if array.size != 1:
            raise InvalidModel(f"There must be one value for {what}, but there are {array.size}.", at=self)
        return array.item()

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else add(Cast(np.dtype(dtype)), self)

    def __repr__(self) -> str:
        return f"<{'constant' if self.is_constant else 'tensor'} {self.value.type}>"

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no truth value while converting: use ops.where, or compare it with None.")

    __add__ = _operator("SUM")
    __radd__ = _operator("SUM", swapped=True)
    __sub__ = _operator("SUB")
    __rsub__ = _operator("SUB", swapped=True)
    __mul__ = _operator("PROD")
    __rmul__ = _operator("PROD", swapped=True)
    __truediv__ = _operator("DIV")
    __rtruediv__ = _operator("DIV", swapped=True)
    __floordiv__ = _operator("FLOOR_DIV")
    __rfloordiv__ = _operator("FLOOR_DIV", swapped=True)
    __pow__ = _operator("POW")
    __rpow__ = _operator("POW", swapped=True)
    __lt__ = _operator("LESS")
    __gt__ = _operator("GREATER")
    __and__ = _operator("AND")
    __or__ = _operator("OR")
    __xor__ = _operator("XOR")

    def __mod__(self, other: Operand) -> Tensor:
        return self - self // other * other

    def __le__(self, other: Operand) -> Tensor:
        return self._or_equal("LESS", "GREATER", other)

    def __ge__(self, other: Operand) -> Tensor:
        return self._or_equal("GREATER", "LESS", other)

    def _or_equal(self, operation: str, opposite: str, other: Operand) -> Tensor:
        if is_float(self.dtype):
            strict = helps(elementwise(operation, self, other), "The opposite test, negated, would be true of NaN.")
            return strict | helps(elementwise("EQUAL", self, other), "So equality has a test of its own.")
        return ~helps(elementwise(opposite, self, other), "Integers have no NaN, so the opposite test will do.")

    def __neg__(self) -> Tensor:
        return add(Unary(UnaryOperation.NEG), self)

    def __abs__(self) -> Tensor:
        return add(Unary(UnaryOperation.ABS), self)

    def __invert__(self) -> Tensor:
        return add(Unary(UnaryOperation.NOT), self)


def add_many(layer: Layer, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(map(Tensor, current().add(layer, [None if x is None else x.value for x in inputs])))


def add(layer: Layer, *inputs: Tensor | None) -> Tensor:
    (result,) = add_many(layer, *inputs)
    return result


def serves(y: Tensor, text: Wording) -> Tensor:
    """Say in the node's log why the layer that gives `y` serves the operator, unless it is folded. Return `y`."""
    if y.value.weights is None:
        current().reasons.append(Reason("way", text, y.value))
    return y


def helps(y: Tensor, text: Wording) -> Tensor:
    """Say why the helper layer that gives `y` is there, unless it is folded. A caller's word replaces this one."""
    if y.value.weights is None:
        current().reasons.append(Reason("purpose", text, y.value))
    return y


def cast_for(x: Tensor, dtype: DType, text: Wording) -> Tensor:
    """Return `x` in `dtype`, and say why if that takes a layer."""
    return x if x.dtype == dtype else helps(x.astype(dtype), text)


def constant(values: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Return a constant. Python floats become float32 and Python ints int64, unless `dtype` says otherwise."""
    array = np.asarray(values)
    if dtype is None and not isinstance(values, np.ndarray | np.generic) and array.dtype.kind in "fi":
        dtype = FLOAT32 if array.dtype.kind == "f" and array.size else INT64
    if dtype is not None and array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    return Tensor(Value.constant(array))


def as_tensor(x: Operand, dtype: DTypeLike | None = None) -> Tensor:
    return x if isinstance(x, Tensor) else constant(x, dtype)


def to_rank(x: Tensor, rank: int, why: Wording = _EQUAL_RANKS) -> Tensor:
    """Return `x` with leading axes of size 1, up to `rank` axes in all."""
    missing = rank - x.rank
    if missing <= 0:
        return x
    if x.is_constant:
        return constant(x.numpy()[(None,) * missing])
    return helps(add(Unsqueeze(), x, constant(list(range(missing)))), why)


def aligned(*operands: Operand) -> list[Tensor]:
    """Return the operands as tensors of one rank. Plain numbers take the type of the first tensor."""
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), None)
    for x in operands:
        if dtype is not None and dtype.kind in "iub" and not isinstance(x, Tensor | int) and np.any(np.mod(x, 1)):
            raise TypeError(f"{x} would lose its fraction beside a tensor of {dtype.name}: cast the tensor first.")
    tensors = [as_tensor(x, dtype) for x in operands]
    rank = max(x.rank for x in tensors)
    return [to_rank(x, rank) for x in tensors]


def elementwise(operation: str, a: Operand, b: Operand) -> Tensor:
    return add(ElementWise(ElementWiseOperation[operation]), *aligned(a, b))
