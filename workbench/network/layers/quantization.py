"""Layers that turn floats into 8-bit or 4-bit codes and back."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from workbench.network import dims
from workbench.network.dtypes import E8M0, FLOAT4, FLOAT8, FLOAT32, FLOATS, INT4, INT8, Array, DType, is_float
from workbench.network.layer import Layer
from workbench.network.phrases import Mention, extent_text
from workbench.network.types import TensorType, normal_axis, require_dtype, same_size, show
from workbench.support.errors import InvalidModel, Unsupported

QUANTIZED = (INT8, FLOAT8, INT4, FLOAT4)


def code_range(dtype: DType) -> tuple[float, float]:
    info = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return float(info.min), float(info.max)


def _saturated(scaled: Array, dtype: DType) -> Array:
    """Return the nearest codes in range, with ties to even. A float type is rounded by the cast after the layer."""
    return np.clip(scaled if is_float(dtype) else np.rint(scaled), *code_range(dtype))


@dataclass(frozen=True)
class _Scaling(Layer):
    """The base of Quantize and Dequantize.

    It takes the data, the scale, and optionally a zero point, which is all zeros.
    The scale's shape tells its reach: one value for the tensor, a list along `axis`, or one value for each block.
    """

    to_type: DType
    axis: int = 1
    block_shape: tuple[int, ...] | None = None

    @property
    def foldable(self) -> bool:
        """The layer never folds, since it is what tells the builder to compute in low precision."""
        return False

    def _check(self, x: TensorType, scale: TensorType, code: DType) -> None:
        require_dtype(scale, (*FLOATS, E8M0), self)
        count = dims.volume(x.shape)
        if code in (INT4, FLOAT4) and isinstance(count, int) and count % 2:
            raise Unsupported(
                f"The tensor has {count} elements, but TensorRT stores {code.name} in pairs.",
                hint="Pad it to an even count, or use 8 bits.",
            )
        if scale.shape in ((), (1,)):
            return
        if scale.rank == 1:
            self._check_channels(x, scale)
        else:
            self._check_blocks(x, scale)

    def _check_channels(self, x: TensorType, scale: TensorType) -> None:
        channels = x.shape[normal_axis(self.axis, x.rank)]
        same_size(channels, scale.shape[0], f"The size of axis {self.axis} and the number of scales")
        if not isinstance(channels, int):
            raise Unsupported(
                f"Axis {self.axis} has the dynamic size {channels}, but scales for each channel need a fixed one.",
                hint="Fix that size, or use one scale for the tensor.",
            )

    def _check_blocks(self, x: TensorType, scale: TensorType) -> None:
        if scale.rank != x.rank:
            raise InvalidModel(f"Scales for blocks need the rank of the data {show(x.shape)}, not {show(scale.shape)}.")
        for axis, (size, count) in enumerate(zip(x.shape, scale.shape, strict=True)):
            if not (isinstance(size, int) and isinstance(count, int)) or size == count:
                continue
            if not count or size % count:
                raise Unsupported(
                    f"Axis {axis} has {size} elements for {count} scales, but TensorRT needs blocks of one size.",
                    hint="Choose a block size that divides the axis.",
                )
            if axis < x.rank - 2 and not self.block_shape:
                raise Unsupported(
                    f"The blocks lie along axis {axis} of {x.rank}, but TensorRT has them only on the last two axes.",
                    hint="Transpose the data, or use a scale for each channel.",
                )

    def _combine(self, operation: np.ufunc, x: Array, scale: Array) -> Array:
        x = x.astype(FLOAT32, copy=False)
        if scale.size == 1:
            return operation(x, scale.reshape(()))
        if scale.ndim == 1:
            return operation(x, scale.reshape(-1, *[1] * (x.ndim - 1 - self.axis % x.ndim)))
        split = [n for size, count in zip(x.shape, scale.shape, strict=True) for n in (count, size // max(count, 1))]
        return operation(x.reshape(split), scale[(slice(None), None) * scale.ndim]).reshape(x.shape)


@dataclass(frozen=True)
class Quantize(_Scaling):
    def describe(self, x: Mention, scale: Mention, zero_point: Mention | None = None) -> str:
        return f"divide {x} by the scale {scale}, and round to {self.to_type.name}"

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        require_dtype(x, FLOATS, self)
        result = TensorType(self.to_type, x.shape)
        require_dtype(result, QUANTIZED, self)
        self._check(x, scale, self.to_type)
        return result

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        return _saturated(self._combine(np.divide, x, scale), self.to_type)


@dataclass(frozen=True)
class Dequantize(_Scaling):
    def describe(self, x: Mention, scale: Mention, zero_point: Mention | None = None) -> str:
        return f"convert {x} to {self.to_type.name}, and multiply by the scale {scale}"

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType | None = None) -> TensorType:
        require_dtype(x, QUANTIZED, self)
        result = TensorType(self.to_type, x.shape)
        require_dtype(result, FLOATS, self)
        self._check(x, scale, x.dtype)
        return result

    def run(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        return self._combine(np.multiply, x, scale)


@dataclass(frozen=True)
class DynamicQuantize(Layer):
    """A layer that finds each block's scale from its largest magnitude, and gives the codes and the scales.

    The optional second input is a scale by which the scales are quantized in turn.
    """

    to_type: DType
    scale_type: DType
    axis: int = -1
    block_size: int = 16
    block_shape: tuple[int, ...] | None = None
    """The shape of a block, in the place of `axis` and `block_size`. -1 stands for a whole axis."""

    @property
    def foldable(self) -> bool:
        return False

    def describe(self, x: Mention, outer_scale: Mention | None = None) -> str:
        block = extent_text(self.block_shape) if self.block_shape else self.block_size
        return f"find a scale for each block of {block} in {x}, and round the block to {self.to_type.name}"

    def infer(self, x: TensorType, outer_scale: TensorType | None = None) -> tuple[TensorType, TensorType]:
        require_dtype(x, FLOATS, self)
        counts = []
        for size, block in zip(x.shape, self._blocks(x.rank), strict=True):
            if block != -1 and (block < 1 or (isinstance(size, int) and size % block)):
                raise Unsupported(
                    f"An axis of {size} elements doesn't divide into blocks of {block}.",
                    hint="Pad the axis to a multiple of the block size.",
                )
            counts.append(1 if block == -1 else size // block)
        return TensorType(self.to_type, x.shape), TensorType(self.scale_type, tuple(counts))

    def run(self, x: Array, outer_scale: Array | None = None) -> tuple[Array, Array]:
        blocks = [size if block == -1 else block for size, block in zip(x.shape, self._blocks(x.ndim), strict=True)]
        split = x.reshape([n for size, block in zip(x.shape, blocks, strict=True) for n in (size // block, block)])
        within = tuple(range(1, split.ndim, 2))
        outer = np.float32(1) if outer_scale is None else outer_scale.reshape(())
        scales = np.abs(split).max(within, keepdims=True) / code_range(self.to_type)[1] / outer
        if self.scale_type == E8M0:  # Rounding the exponent up keeps the largest element in range.
            scales = np.exp2(np.ceil(np.log2(scales)))
        low, high = code_range(self.scale_type)
        scales = np.clip(scales, low, high).astype(self.scale_type).astype(FLOAT32)
        codes = _saturated(np.where(scales == 0, 0, split / (scales * outer)), self.to_type)
        return codes.reshape(x.shape), scales.squeeze(within)

    def _blocks(self, rank: int) -> tuple[int, ...]:
        if self.block_shape and len(self.block_shape) != rank:
            raise InvalidModel(f"The block shape {show(self.block_shape)} needs a size for each of {rank} axes.")
        return self.block_shape or tuple(
            self.block_size if n == normal_axis(self.axis, rank) else 1 for n in range(rank)
        )
