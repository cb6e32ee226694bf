"""Rewrites that state what a node leaves out, or leave out what it only lists, for parsers that need that."""

from __future__ import annotations

from typing import Any

from workbench.importers.releases.half_floats import FIRST_STATES
from workbench.importers.releases.omissions import DROP_EMPTY_NAMES, DROP_ZERO_POINT
from workbench.model.schemas import onnx_dtype
from workbench.rewrites.blocks.quantized import stays_in_floats
from workbench.rewrites.blocks.sizes import full, size
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel


@rewrite()
def drop_empty_names(op: Rewriter) -> list[Ref] | None:
    """Leaves out the last inputs and outputs whose names are empty."""
    if op.refusal.diagnostic.fix != DROP_EMPTY_NAMES or stays_in_floats(op):
        return None
    count = len(op.node.outputs)
    while count > 1 and not op.node.outputs[count - 1].name:
        count -= 1
    if count == len(op.node.outputs) and op.inputs[-1] is not None:
        return None
    return op.again(*op.inputs, outputs=count)


@rewrite()
def drop_zero_point(op: Rewriter) -> list[Ref] | None:
    """Leaves out a zero point of 0, so that the operator's name decides the type of the codes."""
    if op.refusal.diagnostic.fix != DROP_ZERO_POINT:
        return None
    return op.again(*op.inputs[:2])


@rewrite("Conv")
def state_kernel_shape(op: Rewriter, x: Ref, weights: Ref, bias: Ref | None = None, **_: Any) -> list[Ref] | None:
    """The kernel's shape is read from the weights and stated."""
    if op.refusal.diagnostic.fix != "state-kernel-shape":
        return None
    shape = [weights.static_size(axis, "the kernel's size") for axis in range(2, weights.rank)]
    return op.again(x, weights, bias, kernel_shape=shape)


@rewrite("RoiAlign")
def state_sampling_ratio(op: Rewriter, *inputs: Ref, **_: Any) -> list[Ref] | None:
    """States that a bin has as many samples as pixels."""
    return op.again(*inputs, sampling_ratio=0) if op.refusal.diagnostic.fix == "state-sampling-ratio" else None


@rewrite(*FIRST_STATES)
def state_first_states(op: Rewriter, x: Ref, w: Ref, r: Ref, *rest: Ref | None, **_: Any) -> list[Ref] | None:
    """Gives zeros of the node's own type as the first states."""
    if op.refusal.diagnostic.fix != "state-first-states":
        return None
    positions = FIRST_STATES[op.node.op_type]
    inputs = [x, w, r, *rest]
    inputs += [None] * (positions[-1] + 1 - len(inputs))
    zeros = full(op, [size(r, 0), size(x, 1), size(r, 2)], 0, x.dtype)
    for position in positions:
        inputs[position] = inputs[position] or zeros
    return op.again(*inputs)


@rewrite("RandomNormalLike", "RandomUniformLike")
def state_random_shape(op: Rewriter, x: Ref, **attributes: Any) -> Ref | None:
    """States the shape and the type of the noise, in place of a tensor that has them."""
    if isinstance(op.refusal, InvalidModel) or not x.is_constant or not x.rank:
        return None
    settings = {"dtype": int(onnx_dtype(x.dtype)), **attributes}
    return op.make(op.node.op_type.removesuffix("Like"), shape=list(x.shape), **settings)
