"""Operators that map each element by itself."""

from __future__ import annotations

from workbench import ops
from workbench.importers.registry import importer
from workbench.ops import Tensor
from workbench.schemas import numpy_dtype


def _register_unary(op: str, operation: str) -> None:
    @importer(op)
    def unary(x: Tensor) -> Tensor:
        return ops.unary(operation, x)


_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Neg Not Round Sign Sin Sinh Sqrt Tan"
)
for _op in _SAME_NAME.split():
    _register_unary(_op, _op)
_register_unary("Reciprocal", "recip")


@importer("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up") -> Tensor:
    del saturate, round_mode  # They concern 8-bit floats, which the Cast layer refuses.
    return x.astype(numpy_dtype(to))


@importer("Identity")
def identity(x: Tensor) -> Tensor:
    return x
