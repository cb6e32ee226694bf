"""QuantizeLinear and DequantizeLinear, with TensorRT's own variants."""

from __future__ import annotations

from workbench import ops
from workbench.importers.registry import ANY_DOMAIN, importer
from workbench.model.schemas import numpy_dtype
from workbench.network import dims
from workbench.network.dtypes import E8M0, FLOAT4, FLOAT8, FLOAT32, FLOATS, INT4, UINT8, DType, widened
from workbench.network.layers.quantization import QUANTIZED, Dequantize, DynamicQuantize, Quantize
from workbench.network.types import normal_axis, show
from workbench.ops import Tensor
from workbench.ops.builder import limit, lowers_as
from workbench.ops.tensor import add, add_many
from workbench.support.errors import InvalidModel, Unsupported


@importer("QuantizeLinear", since=10)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    if output_dtype:
        code = numpy_dtype(output_dtype)
    elif zero_point is None:
        code = UINT8
    else:
        code = zero_point.dtype
    if zero_point is not None and zero_point.dtype != code:
        raise InvalidModel(f"output_dtype is {code.name}, but the zero point is {zero_point.dtype.name}.")
    if precision and numpy_dtype(precision) != FLOAT32:
        raise Unsupported(
            f"precision asks for the division in {numpy_dtype(precision).name}, which TensorRT does not heed.",
            hint="Leave precision out.",
        )
    if not saturate and code == FLOAT8:
        raise Unsupported(
            "saturate is 0, but TensorRT always saturates: values beyond ±448 become ±448, not NaN.",
            hint="Set saturate to 1.",
        )
    return _quantize(x, scale, zero_point, code, axis, block_size)


@importer("DequantizeLinear", since=10)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    if x.is_constant:
        lowers_as(
            lambda: f"The weights stay {x.dtype.name} in the engine: folding this layer would undo the quantization."
        )
    else:
        lowers_as(
            lambda: f"The builder fuses this layer into its consumer, which then reads {x.dtype.name} where it can."
        )
    axis = _checked_axis(x, scale, zero_point, x.dtype, axis, block_size)
    if output_dtype:
        dtype = numpy_dtype(output_dtype)
    elif scale.dtype in FLOATS:
        dtype = scale.dtype
    else:
        dtype = FLOAT32
    return add(Dequantize(dtype, axis), x, scale)


def _quantize(x: Tensor, scale: Tensor, zero_point: Tensor | None, code: DType, axis: int, block_size: int) -> Tensor:
    lowers_as(lambda: f"A Quantize layer marks where the engine goes from {x.dtype.name} to {code.name}.")
    axis = _checked_axis(x, scale, zero_point, code, axis, block_size)
    if x.rank == 0:
        lowers_as("TensorRT gives a quantized scalar one dimension, so it is reshaped back.")
        return ops.reshape(add(Quantize(code, axis), ops.reshape(x, [1]), scale), [])
    return add(Quantize(code, axis), x, scale)


def _checked_axis(x: Tensor, scale: Tensor, zero_point: Tensor | None, code: DType, axis: int, block_size: int) -> int:
    _require_symmetric(code, zero_point)
    limit("A zero point other than 0 would be refused, as TensorRT quantizes symmetrically.")
    if scale.is_constant and code != INT4 and not (widened(scale.numpy()) > 0).all():
        raise Unsupported(
            f"A scale is {widened(scale.numpy()).min()}, but TensorRT's scales for {code.name} must be above 0.",
            at=scale,
            hint="A scale of 0 comes from a channel that is all zeros: give it any positive scale.",
        )
    if scale.is_initializer and scale.dtype == E8M0:
        raise Unsupported(
            "The scales are stored as float8_e8m0fnu, which NVIDIA's parser can't read from an initializer.",
            at=scale,
            hint="Store them as float32.",
        )
    if scale.shape in ((), (1,)):
        lowers_as("One scale serves the whole tensor.")
        return 1
    axis = normal_axis(axis, x.rank)
    if block_size:
        _check_blocks(x, scale, axis, block_size)
        lowers_as(lambda: f"Each block of {block_size} along axis {axis} has its own scale.")
    elif scale.rank == 1:
        lowers_as(lambda: f"Each of the {scale.shape[0]} channels along axis {axis} has its own scale.")
    else:
        raise InvalidModel(f"Without a block_size the scale is a scalar or a list, not {show(scale.shape)}.", at=scale)
    return axis


def _require_symmetric(code: DType, zero_point: Tensor | None) -> None:
    if code not in QUANTIZED:
        # NVIDIA's parser takes a uint8 pair whose zero point is 0, but as int8: it then clips at 127, and not at 0.
        raise Unsupported(
            f"The quantized type is {code.name}, but TensorRT has only int8, int4, float8_e4m3fn and float4_e2m1fn.",
            hint="Quantize symmetrically to int8, and leave biases as floats.",
        )
    if zero_point is None:
        return
    offsets = widened(zero_point.numpy("the zero point"))
    if offsets.any():
        raise Unsupported(
            f"A zero point is {offsets[offsets != 0].flat[0]}, but TensorRT's are all 0: it is symmetric.",
            at=zero_point,
            hint="Quantize symmetrically.",
        )


def _check_blocks(x: Tensor, scale: Tensor, axis: int, block_size: int) -> None:
    size = x.shape[axis]
    wanted = (*x.shape[:axis], dims.ceil_div(size, abs(block_size)), *x.shape[axis + 1 :])
    if block_size < 0 or scale.rank != x.rank or any(map(dims.differ, scale.shape, wanted)):
        raise InvalidModel(f"Blocks of {block_size} need scales {show(wanted)}, not {show(scale.shape)}.", at=scale)
    if isinstance(size, int) and size % block_size and size > block_size:
        raise Unsupported(
            f"Axis {axis} has {size} elements, so the last block of {block_size} is short, but TensorRT's are full.",
            hint="Choose a block size that divides the axis.",
        )
    if x.rank == 1 and block_size > 1:
        raise Unsupported(
            "The data has one dimension, but TensorRT's blocks need at least two.", hint="Add a leading axis of size 1."
        )


def _register_pair(prefix: str, code: DType) -> None:
    """Register TensorRT's own quantizer and dequantizer of one type.

    Exporters wrote these before ONNX had the types, so the weights are stored as floats.
    """

    @importer(f"TRT_{prefix}QuantizeLinear", domain=ANY_DOMAIN)
    def quantize(
        x: Tensor,
        scale: Tensor,
        zero_point: Tensor | None = None,
        *,
        axis: int = 1,
        block_size: int = 0,
        output_dtype: int = 0,
    ) -> Tensor:
        del output_dtype  # The operator's name fixes it.
        return _quantize(x, scale, zero_point, code, axis, block_size or _implied_block(x, scale, axis))

    @importer(f"TRT_{prefix}DequantizeLinear", domain=ANY_DOMAIN)
    def dequantize(
        x: Tensor,
        scale: Tensor,
        zero_point: Tensor | None = None,
        *,
        axis: int = 1,
        block_size: int = 0,
        output_dtype: int = 0,
    ) -> Tensor:
        block_size = block_size or _implied_block(x, scale, axis)
        return dequantize_linear(x, scale, zero_point, axis=axis, block_size=block_size, output_dtype=output_dtype)


def _implied_block(x: Tensor, scale: Tensor, axis: int) -> int:
    if scale.rank < 2 or scale.rank != x.rank:
        return 0
    axis = normal_axis(axis, x.rank)
    size = x.shape[axis]
    count = scale.shape[axis]
    return size // count if isinstance(size, int) and isinstance(count, int) and count else 0


_register_pair("FP8", FLOAT8)
_register_pair("INT4", INT4)
_register_pair("MXFP8", FLOAT8)


@importer("TRT_FP4DynamicQuantize", domain=ANY_DOMAIN)
def fp4_dynamic_quantize(
    x: Tensor, outer_scale: Tensor, *, axis: int = -1, block_size: int = 16, scale_type: int = 17
) -> tuple[Tensor, ...]:
    lowers_as(lambda: f"Each block of {block_size} gets its scale at run time, and those scales are quantized in turn.")
    layer = DynamicQuantize(FLOAT4, numpy_dtype(scale_type), normal_axis(axis, x.rank), block_size)
    return add_many(layer, x, outer_scale)


@importer("TRT_MXFP8DynamicQuantize", domain=ANY_DOMAIN)
def mxfp8_dynamic_quantize(
    x: Tensor, *, axis: int = -1, block_size: int = 32, output_dtype: int = 17
) -> tuple[Tensor, ...]:
    lowers_as(lambda: f"Each block of {block_size} gets a power of two as its scale, at run time.")
    return add_many(DynamicQuantize(numpy_dtype(output_dtype), E8M0, normal_axis(axis, x.rank), block_size), x)
