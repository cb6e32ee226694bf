"""Window functions and the short-time Fourier transform."""

from __future__ import annotations

import math

import numpy as np

from workbench import ops
from workbench.importers.parameters import initializer, integer
from workbench.importers.registry import importer
from workbench.model.schemas import numpy_dtype
from workbench.network import dims
from workbench.network.allowance import require_room
from workbench.network.dtypes import FLOAT32, INDICES
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import lowers_as
from workbench.ops.making import scalar
from workbench.ops.tensor import helps, serves
from workbench.support.errors import InvalidModel, Unsupported

# The transform is a matrix of this many rows, which past here takes gigabytes.
MAX_FRAME_LENGTH = 16384


COSINE_WEIGHTS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}
"""The weights of the harmonics 0, 1, 2 in each window."""


def _register_window(op: str, level: float, *weights: float) -> None:
    @importer(op, since=17)
    def window(size: Tensor, *, output_datatype: int = 1, periodic: bool = True) -> Tensor:
        if (dtype := numpy_dtype(output_datatype)) != FLOAT32:
            raise Unsupported(
                f"The window is {dtype.name}, but NVIDIA's parser makes only float32 ones.", hint="Cast it afterwards."
            )
        count = scalar(size)
        period = (count if periodic else count - 1).astype(FLOAT32)
        angle = ops.arange(0, count).astype(FLOAT32) * (2 * math.pi / period)
        waves = (ops.unary("cos", angle * harmonic) * weight for harmonic, weight in enumerate(weights, 1))
        y = sum(waves, ops.constant(level))
        return serves(y, lambda: f"TensorRT has no {op}, so {y.shape[0]} points of its cosines are computed.")


for _op, _weights in COSINE_WEIGHTS.items():
    _register_window(_op, *_weights)


@importer("HammingWindow", since=29)
def hamming_window(size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, **_: int) -> Tensor:
    raise Unsupported(
        f"The coefficients are {alpha:g} and {beta:g}, but NVIDIA's parser silently uses 25/46 and 21/46, as ONNX did "
        "before opset 29.",
        hint="Store the window as a constant.",
    )


@importer("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    if signal.rank not in (2, 3):
        raise InvalidModel(f"The signal must be [batch, time, 1 or 2], not {show(signal.shape)}.", at=signal)
    for count in (scalar(given) for given in (frame_step, frame_length) if given is not None):
        if count.dtype not in INDICES or (count.is_constant and count.item() < 1):
            raise InvalidModel("The step and the length of a frame must be positive integers.")
    if signal.rank == 3 and signal.shape[2] != 1:
        raise Unsupported(
            f"The signal has {signal.shape[2]} parts per sample, but NVIDIA's parser takes only real signals.",
            at=signal,
            hint="Transform the real and the imaginary part separately, and combine the results.",
        )
    step = integer(frame_step, "the frame step")
    length = _frame_length(signal, window, frame_length)
    if length < 1 or dims.at_most(signal.shape[1] + 1, length):
        raise InvalidModel(f"{signal.shape[1]} samples can't be cut into frames of {length} with a step of {step}.")
    lowers_as(f"TensorRT has no Fourier transform, so each frame of {length} is multiplied by cosines and sines.")
    bins = length // 2 + 1 if onesided else length
    require_room((length, bins, 2), 8)
    angles = -2 * np.pi / length * (np.outer(np.arange(length), np.arange(bins)) % length)
    basis = ops.constant(np.stack([np.cos(angles), np.sin(angles)], -1).reshape(length, -1), signal.dtype)
    if window is not None:
        basis = basis * ops.expand_dims(window, 1)
    frames = ops.sliding_window(ops.squeeze(signal, range(2, signal.rank)), 1, [length], [step])
    helps(frames, f"The layers up to here cut the signal into frames, one every {step} samples.")
    return ops.reshape(ops.matmul(frames, basis), [ops.shape(frames, (0, 1)), bins, 2])


def _frame_length(signal: Tensor, window: Tensor | None, given: Tensor | None) -> int:
    if window is not None and window.rank != 1:
        raise InvalidModel(f"The window must be a list, but its shape is {show(window.shape)}.", at=window)
    if window is not None:
        initializer(window, "the window")
    elif given is None:
        raise Unsupported(
            "There is neither a window nor a frame length, and NVIDIA's parser needs one.", hint="Give the length."
        )
    length = signal.shape[1] if window is None else window.shape[0]
    if given is not None:
        stated = integer(given, "the frame length")
        if window is not None and dims.differ(length, stated):
            raise InvalidModel(f"The frame length is {stated}, but the window has {length} elements.", at=given)
        length = stated
    if not isinstance(length, int) or length > MAX_FRAME_LENGTH:
        raise Unsupported(
            f"The frame length is {length}, but it must be fixed and at most {MAX_FRAME_LENGTH}.",
            hint="Export the model with a constant window, or compute the spectrogram before the engine.",
        )
    return length
