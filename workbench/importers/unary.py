"""Operators that map each element by itself."""

from __future__ import annotations

import math

from workbench import ops
from workbench.importers.parameters import integer
from workbench.importers.registry import Node, importer
from workbench.model.schemas import numpy_dtype, onnx_dtype
from workbench.network.dtypes import BOOL, DType, is_float
from workbench.ops import Tensor
from workbench.ops.builder import limit
from workbench.ops.tensor import serves
from workbench.support.errors import Unsupported


def _register_unary(op: str, operation: str) -> None:
    @importer(op)
    def unary(x: Tensor) -> Tensor:
        return serves(
            ops.unary(operation, x),
            lambda: (
                f"{op} is the operation {operation.upper()} of TensorRT's Unary layer, which maps each element of "
                f"{x.phrase} by itself."
            ),
        )


_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Neg Not Round Sign Sin Sinh Sqrt Tan"
)
for _op in _SAME_NAME.split():
    _register_unary(_op, _op)
_register_unary("Reciprocal", "recip")


@importer("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    del saturate, round_mode  # They concern 8-bit floats, which the Cast layer refuses.
    y = x.astype(numpy_dtype(to))
    if y is x:
        ops.note(lambda: f"The input is {x.dtype.name} already.")
        return x
    limit("A type that TensorRT lacks, such as float64 or int16, would be refused.")
    return serves(
        y, lambda: f"A Cast layer turns {x.dtype.name} into {y.dtype.name}. {_effect(x.dtype, y.dtype)}".strip()
    )


def _effect(source: DType, result: DType) -> str:
    """Return what a Cast does to the values, if there is something to know."""
    if result == BOOL:
        return "All but 0 becomes true."
    if source == BOOL:
        return "True becomes 1, and false 0."
    if is_float(source) and not is_float(result):
        return "Fractions are cut off."
    if not is_float(result):
        return f"The values must fit {result.name}." if result.itemsize < source.itemsize else ""
    if result.itemsize > source.itemsize:
        return "No value changes."
    return "Values are rounded to the new type." if is_float(source) else "Large integers are rounded."


@importer("Identity")
def identity(x: Tensor) -> Tensor:
    ops.note("Identity only gives its input another name.")
    return x


@importer("CastLike", since=15)
def cast_like(x: Tensor, like: Tensor, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    return cast(x, to=onnx_dtype(like.dtype), saturate=saturate, round_mode=round_mode)


@importer("IsInf", since=10)
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    if detect_negative and detect_positive:
        return serves(ops.unary("isinf", x), "Both signs count, so this is the operation ISINF of the Unary layer.")
    if detect_negative or detect_positive:
        infinity = math.inf if detect_positive else -math.inf
        return serves(ops.equal(x, infinity), f"ISINF finds both signs, so the input is compared with {infinity}.")
    ops.note("Neither sign counts, so the result is false everywhere.")
    return ops.full(ops.shape(x), False)


@importer("Dropout", since=7)
def dropout(
    x: Tensor,
    ratio_input: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    node: Node,
) -> tuple[Tensor, Tensor | None]:
    del ratio_input, ratio, seed  # They concern training only.
    if training_mode is not None and integer(training_mode, "training_mode"):
        raise Unsupported(
            "training_mode is true, so elements are dropped at random, but TensorRT's Dropout keeps them all.",
            at=training_mode,
            hint="Call model.eval() before exporting.",
        )
    ops.note("Outside training, Dropout keeps every element.")
    if not node.wants(1):
        return x, None
    return x, ops.full(ops.shape(x), 1, BOOL if node.opset >= 10 else x.dtype)
