"""Fourier transforms, as products with their cosine and sine bases."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from workbench.network.allowance import require_room
from workbench.network.dtypes import FLOAT32
from workbench.network.types import normal_axis
from workbench.rewrites.blocks.gathering import window_positions
from workbench.rewrites.blocks.sizes import (
    Size,
    arange,
    as_tensor,
    cut,
    entries,
    least,
    most,
    move_axis,
    quotient,
    require_always_at_most,
    require_rank,
    size,
    unsqueeze,
)
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import InvalidModel

MAX_DFT_LENGTH = 4096
_NODES_TO_A_PHASE = 8


@rewrite("DFT")
def dft_as_matmul(
    op: Rewriter,
    x: Ref,
    dft_length: Ref | None = None,
    axis_input: Ref | None = None,
    *,
    axis: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
) -> Ref:
    """Multiplies the signal by cosine and sine bases, for lengths up to 4,096."""
    if axis_input is not None:
        axis = axis_input.numpy("the axis").item()
    if axis is None:
        axis = -2 if op.opset >= 20 else 1
    axis = normal_axis(axis, x.rank)
    if axis == x.rank - 1:
        raise InvalidModel("The last axis holds the real and imaginary parts, so it can't be transformed.")
    if dft_length is not None:
        (length,) = entries(dft_length)
    else:
        length = (size(x, axis) - 1) * 2 if inverse and onesided else size(x, axis)
    return move_axis(_transform(move_axis(x, axis, -2), length, inverse, onesided), -2, axis)


@rewrite("STFT")
def stft_as_matmul(
    op: Rewriter,
    signal: Ref,
    frame_step: Ref,
    window: Ref | None = None,
    frame_length: Ref | None = None,
    *,
    onesided: bool = True,
) -> Ref:
    """Gathers the frames and multiplies them by cosine and sine bases, for frames up to 4,096 long."""
    require_rank(signal, "The signal", 2, 3)
    if signal.rank == 2:
        signal = unsqueeze(signal, 2)
    (step,) = entries(frame_step)
    if window is not None:
        length = size(window, 0)
    else:
        (length,) = [size(signal, 1)] if frame_length is None else entries(frame_length)
    count = quotient(size(signal, 1) - length, step) + 1
    frames = op.Gather(signal, window_positions(op, count, length, step), axis=1)
    return _transform(frames if window is None else frames * unsqueeze(window, 1), length, False, onesided)


def _transform(x: Ref, length: Size, inverse: bool, onesided: bool) -> Ref:
    """Transform the last axis but one. The last holds the real part, and perhaps the imaginary one."""
    op = x.op
    half = quotient(length, 2) + 1
    hint = "Use shorter frames, or end the model here with cut(before=...) and transform on the host."
    require_always_at_most(length, MAX_DFT_LENGTH, "points in one transform", hint)
    op.remark("Its cost grows with the square of the length, where an FFT's would not.")
    if _feeds_a_phase(op.node):
        op.caveat("It rounds otherwise than an FFT, so the phase of a faint bin, or of one near ±π, may be another.")
    parts = x.static_size(-1, "the number of parts of a complex number")
    if parts not in (1, 2):
        raise InvalidModel(f"The last axis must hold 1 or 2 parts of a complex number, but holds {parts}.")
    to_real = inverse and onesided
    # Padding with zeros would add nothing to the sums, so the bases just have fewer rows.
    rows = least(op, size(x, -2), half if to_real else length)
    cosine, sine = _bases(op, rows, half if onesided and not inverse else length, length, inverse, to_real)
    signal = (x if rows == x.shape[-2] else cut(x, -2, 0, rows)).astype(FLOAT32)
    real = op.Gather(signal, 0, axis=-1)
    results = [real @ cosine] if to_real else [real @ cosine, real @ sine]
    if parts == 2:
        imaginary = op.Gather(signal, 1, axis=-1)
        results = [results[0] - imaginary @ sine, *(part + imaginary @ cosine for part in results[1:])]
    return op.Concat(*(unsqueeze(part, -1) for part in results), axis=-1).astype(x.dtype)


def _feeds_a_phase(node: ir.Node) -> bool:
    """Return whether an Atan follows within a few nodes, which is how exporters spell atan2."""
    nodes = {node}
    for _ in range(_NODES_TO_A_PHASE):
        nodes = {reader for each in nodes for reader in each.successors()}
        if any(each.op_type == "Atan" for each in nodes):
            return True
    return False


def _bases(op: Rewriter, rows: Size, columns: Size, length: Size, inverse: bool, mirrored: bool) -> tuple[Ref, Ref]:
    """Return the cosine and sine bases of the transform.

    With `mirrored`, each row also stands for its conjugate, which a one-sided spectrum leaves out.
    """
    turn = 2 * np.pi if inverse else -2 * np.pi
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(length, int):
        require_room((rows, columns, 2), 8)
        index = np.arange(rows)[:, None]
        angles = index * np.arange(columns) % length * (turn / length)
        gain = np.where(mirrored & (2 * index % length > 0), 2, 1) / (length if inverse else 1)
        return op.constant(np.cos(angles) * gain, FLOAT32), op.constant(np.sin(angles) * gain, FLOAT32)
    row = unsqueeze(arange(op, rows), 1)
    points = as_tensor(op, length, FLOAT32)
    period = most(op, length, 1)
    angle = op.Mod(row * arange(op, columns), period).astype(FLOAT32) * (turn / points)
    if not inverse:
        return op.Cos(angle), op.Sin(angle)
    weight = ((op.Mod(row * 2, period) > 0).astype(FLOAT32) + 1 if mirrored else 1) / points
    return op.Cos(angle) * weight, op.Sin(angle) * weight
