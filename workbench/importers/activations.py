"""Activation functions."""

from __future__ import annotations

from workbench import ops
from workbench.importers.registry import importer
from workbench.network.types import normal_axis
from workbench.ops import Tensor


def _register_plain(op: str) -> None:
    @importer(op)
    def plain(x: Tensor) -> Tensor:
        return ops.activation(op, x)


for _op in ("Relu", "Sigmoid", "Tanh", "Softsign"):
    _register_plain(_op)


@importer("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return ops.activation("gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@importer("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return ops.softmax(x, axis)


@importer("Softmax")
def softmax_flattened(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = normal_axis(axis, x.rank)
    if axis == x.rank - 1:
        return ops.softmax(x, axis)
    ops.note(f"Before opset 13, Softmax covers all axes from {axis} on, so they are merged first.")
    merged = ops.reshape(x, [ops.shape(x, range(axis)), ops.size(x, range(axis, x.rank))])
    return ops.reshape(ops.softmax(merged), ops.shape(x))
