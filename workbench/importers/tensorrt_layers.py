"""TensorRT's own operators, each of which spells out one layer. Its quantizers and plugins are with their families."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from workbench import ops
from workbench.importers import windows
from workbench.importers.parameters import initializer, integer, require_choice
from workbench.importers.registry import ANY_DOMAIN, importer
from workbench.network.dtypes import INT32
from workbench.network.layer import Choice, Layer
from workbench.network.layers import resampling
from workbench.network.layers.attention import RaggedSoftMax
from workbench.network.layers.indexing import Gather
from workbench.network.layers.layout import Shuffle, Slice
from workbench.network.layers.matrix import MatrixMultiply, MatrixOperation
from workbench.network.layers.pointwise import Scale, ScaleMode
from workbench.network.layers.windows import PoolingType
from workbench.network.types import normal_axis
from workbench.ops import Tensor
from workbench.ops.layout import vector
from workbench.ops.tensor import add, serves, to_rank
from workbench.support.errors import InvalidModel, Unsupported

Kind = TypeVar("Kind", bound=Choice)

importer("TRT_Conv", domain=ANY_DOMAIN)(windows.conv)
importer("TRT_Deconv", domain=ANY_DOMAIN)(windows.conv_transpose)
importer("TRT_MaxPool", domain=ANY_DOMAIN)(windows.pool_importer(PoolingType.MAX))
importer("TRT_AveragePool", domain=ANY_DOMAIN)(windows.pool_importer(PoolingType.AVERAGE))
importer("TRT_MaxAverageBlendPool", domain=ANY_DOMAIN)(windows.pool_importer(PoolingType.MAX_AVERAGE_BLEND))


def _member(kind: type[Kind], attribute: str, text: str) -> Kind:
    require_choice(attribute, text, *(member.name.lower() for member in kind))
    return kind[text.upper()]


def _spelled_out(layer: Layer, *inputs: Tensor | None) -> Tensor:
    kind = type(layer).__name__
    return serves(add(layer, *inputs), f"The operator is TensorRT's own, and spells out one {kind} layer.")


def _require_computed(*inputs: Tensor) -> None:
    for x in inputs:
        if x.is_initializer:
            raise Unsupported(
                "The input is stored in the model, but NVIDIA's parser gives this operator only computed tensors.",
                at=x,
                hint="Use ONNX's own operator, or make it an input of the model.",
            )


@importer("TRT_Scale", domain=ANY_DOMAIN)
def scale_(
    x: Tensor, *coefficients: Tensor, mode: str, scale: bool = False, shift: bool = False, power: bool = False
) -> Tensor:
    named = [name for name, present in (("scale", scale), ("shift", shift), ("power", power)) if present]
    if len(named) != len(coefficients):
        raise InvalidModel(
            f"The flags announce {len(named)} coefficients, but {len(coefficients)} inputs follow the data."
        )
    given = {
        name: ops.constant(initializer(c, f"the {name}"), x.dtype) for name, c in zip(named, coefficients, strict=True)
    }
    return _spelled_out(Scale(_member(ScaleMode, "mode", mode)), x, *map(given.get, ("shift", "scale", "power")))


@importer("TRT_Shuffle", domain=ANY_DOMAIN)
def shuffle(
    x: Tensor,
    shape: Tensor | None = None,
    *,
    first_perm: Sequence[int],
    second_perm: Sequence[int],
    zero_is_placeholder: int,
    reshape_dims: Sequence[int] | None = None,
) -> Tensor:
    if shape is None and reshape_dims is not None:
        shape = vector(reshape_dims)
    rank = x.rank if shape is None else len(shape.value.type.entries())
    return _spelled_out(
        Shuffle(_order(first_perm, x.rank), _order(second_perm, rank), bool(zero_is_placeholder)), x, shape
    )


def _order(permutation: Sequence[int], rank: int) -> tuple[int, ...]:
    """Return the permutation for a tensor of this rank. TensorRT's own always have 8 entries."""
    return (*permutation, *range(len(permutation), rank))[:rank]


@importer("TRT_TopK_Min", domain=ANY_DOMAIN)
def top_k_min(x: Tensor, k: Tensor, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    values, indices = ops.top_k(x, integer(k, "K"), axis, largest=False)
    serves(values, "The operator is TensorRT's own, and spells out a TopK layer that finds the smallest.")
    return values, indices.astype(INT32)


@importer("TRT_MatMul", domain=ANY_DOMAIN)
def matrix_multiply(a: Tensor, b: Tensor, *, op_0: str, op_1: str) -> Tensor:
    _require_computed(a, b)
    layer = MatrixMultiply(_member(MatrixOperation, "op_0", op_0), _member(MatrixOperation, "op_1", op_1))
    ranks = [1 if role is MatrixOperation.VECTOR else 2 for role in (layer.op0, layer.op1)]
    batch = max(a.rank - ranks[0], b.rank - ranks[1], 0)
    return _spelled_out(layer, to_rank(a, batch + ranks[0]), to_rank(b, batch + ranks[1]))


@importer("TRT_RaggedSoftmax", domain=ANY_DOMAIN)
def ragged_softmax(x: Tensor, bounds: Tensor) -> Tensor:
    _require_computed(x, bounds)
    return _spelled_out(RaggedSoftMax(), x, bounds)


@importer("TRT_Gather", domain=ANY_DOMAIN)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, nbElementWiseDims: int = 0) -> Tensor:
    _require_computed(x, indices)
    axis = normal_axis(axis, x.rank)
    if not 0 <= nbElementWiseDims <= min(axis, indices.rank, 1):
        raise InvalidModel(f"nbElementWiseDims is {nbElementWiseDims}, but it must be 0, or 1 with an axis above 0.")
    return _spelled_out(Gather(axis=axis, num_elementwise_dims=nbElementWiseDims), x, indices)


@importer("TRT_Slice", domain=ANY_DOMAIN)
def slice_(
    x: Tensor, *computed: Tensor, start: Sequence[int] = (), size: Sequence[int] = (), stride: Sequence[int] = ()
) -> Tensor:
    if len(computed) not in (0, 3):
        raise InvalidModel(
            f"The start, size and stride are all attributes or all inputs, but {len(computed)} are inputs."
        )
    return _spelled_out(Slice(), x, *map(vector, computed or (start, size, stride)))


@importer("TRT_Resize", domain=ANY_DOMAIN)
def resize(
    x: Tensor,
    shape: Tensor | None = None,
    *,
    mode: str,
    coordTransform: str,
    resizeSelector: str,
    round_mode: str,
    output_dims: Sequence[int] = (),
    scales: Sequence[float] = (),
) -> Tensor:
    if shape is None and output_dims:
        shape = vector(output_dims)
    layer = resampling.Resize(
        _member(resampling.InterpolationMode, "mode", mode),
        tuple(scales) if shape is None else None,
        _member(resampling.ResizeCoordinateTransformation, "coordTransform", coordTransform),
        _member(resampling.ResizeSelector, "resizeSelector", resizeSelector),
        _member(resampling.ResizeRoundMode, "round_mode", round_mode),
    )
    return _spelled_out(layer, x, shape)


@importer("TRT_FloorDiv", domain=ANY_DOMAIN)
def floor_div(a: Tensor, b: Tensor) -> Tensor:
    return serves(ops.floor_div(a, b), "The operator is TensorRT's own, and spells out ElementWise's FLOOR_DIV.")
