"""Every node's outputs from real engines on a GPU, against the reference's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from workbench.accuracy.comparison import Comparison, compare_nodes
from workbench.network.dtypes import Array
from workbench.runners.gpu import GpuRunner
from workbench.trt.engine import BuildOptions

_FUSION_CHANGES = (
    "The nodes' values come from engines with those tensors as extra outputs, which changes what TensorRT fuses. "
    "The errors of the model's own outputs are those of the engine as it is."
)


def compare_on_gpu(
    runner: GpuRunner,
    inputs: Mapping[str, Array],
    options: BuildOptions,
    *,
    tolerance: float,
    mask: Array | None,
    notes: Iterable[str],
) -> Comparison:
    runner.engine(options)
    all_notes = [*notes, _FUSION_CHANGES]
    return compare_nodes(
        runner.conversion.model,
        inputs,
        runner.node_outputs(inputs, options, all_notes),
        source=f"the engine of {runner.source}, against onnxruntime",
        tolerance=tolerance,
        mask=mask,
        notes=all_notes,
    )
