"""Tensor operations made of TensorRT's layers. Importers are written with these, and so are users' own."""

from workbench.ops.blocks import (
    batch_to_space,
    depth_to_space,
    layout_transform,
    repeat,
    space_to_batch,
    space_to_depth,
    split,
    tile,
    unstack,
)
from workbench.ops.builder import note, warn
from workbench.ops.contraction import einsum, matmul, tensordot
from workbench.ops.control import cond, scan
from workbench.ops.images import conv_nhwc, resize
from workbench.ops.indexing import (
    gather,
    gather_nd,
    index,
    matrix_set_diag,
    reverse_sequence,
    scatter,
    scatter_nd,
    sequence_mask,
    sliding_window,
    sparse_to_dense,
    take,
    unravel_index,
)
from workbench.ops.layout import (
    concatenate,
    dim,
    expand,
    expand_dims,
    moveaxis,
    reshape,
    shape,
    size,
    squeeze,
    stack,
    transpose,
)
from workbench.ops.making import arange, full, meshgrid, one_hot, random_normal, random_uniform, zeros_like
from workbench.ops.pointwise import (
    activation,
    ceil,
    clip,
    elu,
    equal,
    exp,
    floor,
    floor_div,
    floor_mod,
    fmod,
    fused_activation,
    log,
    maximum,
    minimum,
    relu,
    round,
    sigmoid,
    sign,
    sqrt,
    squared_difference,
    tanh,
    unary,
    where,
)
from workbench.ops.quantization import dequantize, fake_quant, quantize, rescale
from workbench.ops.reduction import cumsum, log_softmax, reduce, softmax, top_k
from workbench.ops.slicing import flip, masked_slice, narrow, pad, strided_slice
from workbench.ops.tensor import Tensor, constant

__all__ = sorted(name for name, member in vars().items() if callable(member))
