"""A node's values against the range of its type, and its error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from workbench.compile.formats import CALIBRATED, FORMATS, FULL, Settings
from workbench.data.metrics.arrays import unpadded
from workbench.model.trace import Trace
from workbench.network.dtypes import Array
from workbench.precision.analysis import Site
from workbench.precision.emulation.emulator import Emulator
from workbench.precision.emulation.pieces import Pieces, stream
from workbench.precision.quantize.statistics import BIN_EDGES, magnitude_counts
from workbench.support.errors import BadInput

if TYPE_CHECKING:
    import pandas as pd

_MERGED_BINS = 64
"""This many of calibration's bins make half an octave."""


@dataclass(frozen=True, repr=False, eq=False)
class Histograms:
    """Histograms have the magnitudes of a node's values and errors, beside the range that its precision holds.

    Attributes:
        node: The node's name.
        precision: Its precision.
        tensor: The tensor whose values are counted: the input that a quantized node quantizes, or else the output.
        limits: The magnitudes that the precision holds. Smaller ones lose digits or vanish; larger ones overflow or
            clip.
        not_finite: The number of the output's elements that are NaN or infinite under the plan.
        table: A DataFrame that counts the FP32 values, and the output's errors, with a magnitude from `low` up to
            `high`.

    Example:
        >>> lab.histograms("/classifier/Gemm", "fp16").limits[1]
        65504.0
    """

    node: str
    precision: str
    tensor: str
    limits: tuple[float, float]
    not_finite: int
    _values: Array
    _errors: Array

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table counts the FP32 values, and the output's errors, with a magnitude from `low` up to `high`."""
        import pandas as pd

        values = self._values.reshape(-1, _MERGED_BINS).sum(1)
        errors = self._errors.reshape(-1, _MERGED_BINS).sum(1)
        edges = BIN_EDGES[::_MERGED_BINS]
        table = pd.DataFrame({"low": edges[:-1], "high": edges[1:], "values": values, "errors": errors})
        return table[values + errors > 0].reset_index(drop=True)

    def plot(self) -> Any:
        """Return a plotly figure of the counts, with the limits marked."""
        from workbench.precision.explain.plots import node_histograms

        return node_histograms(self.table, self.node, self.precision, self.tensor, self.limits, self.not_finite)


def histograms(
    emulator: Emulator, settings: Settings, node: str, inputs: Mapping[str, Array], mask: Array | None
) -> Histograms:
    site, output = _site_and_output(emulator, settings, node)
    setting = settings.get(site.name, FULL)
    operand = None
    if setting.quantized in CALIBRATED:
        operand = next((each for each in site.operands if not each.is_weight), None)
    tensor = operand.name if operand else output
    exact = _values(emulator.pieces(Settings()), inputs, {output, tensor})
    low = _values(emulator.pieces(settings), inputs, {output, tensor})
    if output not in exact or output not in low:
        raise BadInput(f"The node '{node}' does not run on the loaded inputs, so it has no histogram.")
    values = exact[tensor].astype(np.float32)
    form = FORMATS[setting.precision if operand else setting.floats]
    if operand:
        scaling = emulator.quantizers.activation(site, operand, setting)
        if scaling.smoothing is not None:
            values = values * scaling.smoothing.astype(np.float32)
        limits = (form.smallest * float(scaling.scale) / 2, form.largest * float(scaling.scale))
    else:
        limits = (float(ml_dtypes.finfo(form.dtype).smallest_normal), form.largest)
    found = low[output].astype(np.float32)
    with np.errstate(all="ignore"):
        errors = found - exact[output] if found.shape == exact[output].shape else np.zeros(0)
    if mask is not None:
        values = unpadded(values, mask)
        errors = unpadded(errors, mask)
    not_finite = int((~np.isfinite(found)).sum())
    counts = magnitude_counts(values), magnitude_counts(errors)
    return Histograms(node, setting.precision, tensor, limits, not_finite, *counts)


def _site_and_output(emulator: Emulator, settings: Settings, node: str) -> tuple[Site, str]:
    """Return the site that stands for one of the user's nodes, a quantized one if it has any, and the node's output."""
    sites = [site for site in emulator.analysis.sites.values() if site.origin == node]
    written = []
    if sites:
        written = [name for piece in emulator.full if piece.node == sites[-1].name for name in piece.writes]
    if not written:
        raise BadInput(f"The node '{node}' computes no floats from the model's inputs, so it has no histogram.")
    quantized = (site for site in sites if settings.get(site.name, FULL).quantized in CALIBRATED)
    return next(quantized, sites[-1]), written[0]


def _values(pieces: Pieces, inputs: Mapping[str, Array], names: set[str]) -> dict[str, Array]:
    """Run the pieces, and return the tensors `names` and the inputs. A loop's iterations are stacked."""
    named = dict(inputs)
    trace = Trace()
    for piece in stream(pieces, named):
        for name in names.intersection(piece.writes):
            trace.add(name, named[name])
        if piece.place is None and trace.runs.keys() >= names - inputs.keys():
            break
    joined = {name: runs[0] if len(runs) == 1 else np.stack(runs) for name, runs in trace.runs.items()}
    return {**inputs, **joined}
