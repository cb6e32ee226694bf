"""What calibration keeps of the activations, in one pass and in memory that doesn't grow with the data."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.data.inputs import read_numpy
from workbench.model.reading import existing_path
from workbench.network.dtypes import Array
from workbench.precision.quantize.hessians import HessianAccumulator, packed_size, unpacked
from workbench.support.errors import BadInput
from workbench.support.files import PathLike, write_atomically

_FORMAT = "workbench calibration"
_VERSION = 1
_FINITE_BINS = 0x7F80
_PARTS = ("counts", "peaks", "sums", "energies")
_OPTIONAL_PARTS = ("ends", "cosines")
_CHUNK = 2**16

BIN_EDGES: Array = (np.arange(_FINITE_BINS + 1, dtype=np.uint32) << 16).view(np.float32).astype(float)
"""A magnitude's bin is the upper half of its FP32 bits. Bins are under 1% wide and need no range known beforehand."""
BIN_EDGES[-1] = 2.0**128


def magnitude_counts(array: Array) -> Array:
    """Return how many finite elements lie in each bin."""
    bits = np.ascontiguousarray(array, np.float32).reshape(-1).view(np.uint32)
    counts = np.zeros(2**15, np.int64)
    for start in range(0, bits.size, _CHUNK):
        counts += np.bincount((bits[start : start + _CHUNK] >> 16) & 0x7FFF, minlength=counts.size)
    return counts[:_FINITE_BINS]


@dataclass
class Statistics:
    """The statistics of one tensor."""

    counts: Array = field(default_factory=lambda: np.zeros(_FINITE_BINS, np.int64))
    peaks: Array = field(default_factory=lambda: np.zeros(1))
    """The largest magnitude of each channel, or of the whole tensor."""
    sums: Array = field(default_factory=lambda: np.zeros(1))
    energies: Array = field(default_factory=lambda: np.zeros(1))
    """The sum of squares of each channel, or of the whole tensor."""
    ends: Array | None = None
    """The least and the greatest value of each channel, if the tensor is the input of a matrix product."""
    cosines: Array | None = None
    """The normalized Hessians of such an input, packed. A saved calibration may lack them and `ends`."""
    _accumulator: HessianAccumulator | None = None

    @property
    def rows(self) -> int:
        """The number of values that each channel has had."""
        return max(int(self.counts.sum()) // self.peaks.size, 1)

    @property
    def means(self) -> Array:
        return self.sums / self.rows

    def hessians(self) -> Iterator[tuple[slice, Array]]:
        """Yield each group of channels with its Hessian, which holds the mean products of those channels."""
        assert self.cosines is not None
        sizes = np.sqrt(self.energies / self.rows)
        for group, matrix in unpacked(self.cosines, sizes.size):
            np.fill_diagonal(matrix, 1)
            yield group, matrix * sizes[group] * sizes[group, None]

    def finish(self) -> None:
        if self._accumulator:
            self.cosines = self._accumulator.cosines()
            self._accumulator = None

    def add(self, array: Array, channel_axis: int | None) -> None:
        counts = magnitude_counts(array)
        if counts.sum() != array.size:
            array = np.nan_to_num(array, posinf=0, neginf=0)
            counts[0] += array.size - counts.sum()
        if not array.size:
            return
        if channel_axis is None:
            cells = array.reshape(1, 1, -1)
        else:
            axis = channel_axis % array.ndim
            cells = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        self.counts += counts
        lows = cells.min((0, 2))
        highs = cells.max((0, 2))
        self.peaks = np.maximum(self.peaks, np.maximum(highs, -lows))
        self.sums = self.sums + cells.sum((0, 2), dtype=float)
        self.energies = self.energies + np.einsum("ijk,ijk->j", cells, cells, dtype=float)
        if channel_axis == -1:
            before = (lows, highs) if self.ends is None else self.ends
            self.ends = np.stack([np.minimum(before[0], lows), np.maximum(before[1], highs)])
            self._accumulator = self._accumulator or HessianAccumulator(lows.size)
            self._accumulator.add(cells[..., 0])


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A calibration has statistics of a model's activations. They serve every method and precision.

    Attributes:
        samples: How many samples they come from.
        generated: Whether those were made-up inputs.

    Example:
        >>> bench.precision_lab(folder / "calibration.npz").calibration.save("statistics.npz")
        >>> lab = bench.precision_lab(calibration=wb.Calibration.load("statistics.npz"))
    """

    _tensors: Mapping[str, Statistics]
    samples: int
    generated: bool
    _weights: int
    """A checksum that tells a retrained model."""

    def __post_init__(self) -> None:
        for each in self._tensors.values():
            each.finish()

    def save(self, path: PathLike) -> None:
        """Write the statistics.

        Args:
            path: The .npz file to write.

        Example:
            >>> lab.calibration.save("statistics.npz")
        """
        header = {"format": _FORMAT, "version": _VERSION, "tensors": list(self._tensors)}
        header |= {"samples": self.samples, "generated": self.generated, "weights": self._weights}
        arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        for index, each in enumerate(self._tensors.values()):
            parts = {f"{part}{index}": getattr(each, part) for part in (*_PARTS, *_OPTIONAL_PARTS)}
            arrays |= {name: array for name, array in parts.items() if array is not None}
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **arrays)
        write_atomically(path, content.getvalue())

    @classmethod
    def load(cls, path: PathLike) -> Calibration:
        """Read the statistics that `save` wrote.

        Args:
            path: The .npz file.

        Example:
            >>> lab.calibration.save("statistics.npz")
            >>> calibration = wb.Calibration.load("statistics.npz")
        """
        from workbench.precision.quantize.calibration_file import CalibrationHeader
        from workbench.support.schemas import require_format, validated

        file = existing_path(path)
        arrays = read_numpy(file)
        refusal = f"{file.name} does not hold saved calibration statistics"
        if not isinstance(arrays, Mapping) or "header" not in arrays:
            raise BadInput(f"{refusal}.", hint="If it holds samples, pass it as the data.")
        try:
            document = _decoded_header(arrays["header"])
            require_format(document, _FORMAT, _VERSION)
            header = validated(CalibrationHeader, document)
            tensors = {name: _stored(arrays, index, name) for index, name in enumerate(header.tensors)}
        except ValueError as error:
            raise BadInput(f"{refusal}: {error}.") from None
        return cls(tensors, header.samples, header.generated, header.weights)

    def __repr__(self) -> str:
        return f"<calibration of {len(self._tensors):,} tensors on {self.samples:,} samples>"


def _decoded_header(array: Array) -> Any:
    try:
        return json.loads(array.tobytes())
    except (ValueError, RecursionError):
        raise ValueError("its header is not JSON") from None


def _stored(arrays: Mapping[str, Array], index: int, name: str) -> Statistics:
    """Return the saved statistics of the tensor `name`, whose arrays have the number `index`."""

    def part(kind: str, *shape: int) -> Array:
        return arrays[f"{kind}{index}"].reshape(shape)

    try:
        peaks = part("peaks", -1)
        found = Statistics(part("counts", _FINITE_BINS), peaks, part("sums", peaks.size), part("energies", peaks.size))
        if f"ends{index}" in arrays:
            found.ends = part("ends", 2, peaks.size)
        if f"cosines{index}" in arrays:
            found.cosines = part("cosines", packed_size(peaks.size))
        is_sound = _is_in_range(found)
    except (KeyError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise ValueError(f"the arrays of the tensor '{name}' are missing or damaged")
    return found


def _is_in_range(found: Statistics) -> bool:
    for part in (found.counts, found.peaks, abs(found.sums), found.energies):
        if not (np.isfinite(part) & (part >= 0)).all():
            return False
    if found.ends is not None and not (abs(found.ends) <= found.peaks).all():
        return False
    return found.cosines is None or bool((abs(found.cosines) < 2).all())
