"""Every node's outputs from real engines on a GPU, against the reference's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from workbench.accuracy.comparison import Comparison, compare_nodes
from workbench.fusion.variant import Variant
from workbench.network.dtypes import Array
from workbench.runners.gpu import GpuRunner
from workbench.trt.engine import BuildOptions

_FUSION_CHANGES = (
    "The nodes' values come from engines with those tensors as extra outputs, which changes what TensorRT fuses. "
    "The errors of the model's own outputs are those of the engine as it is."
)


def compare_on_gpu(
    runner: GpuRunner,
    variant: Variant,
    inputs: Mapping[str, Array],
    options: BuildOptions,
    *,
    tolerance: float,
    mask: Array | None,
    notes: Iterable[str],
) -> Comparison:
    final, all_notes = runner.run(inputs, options), [*notes, *variant.notes, _FUSION_CHANGES]
    wanted = {value.name or "" for node in variant.original.graph for value in node.outputs} - final.keys()
    ours = by_original_node(variant, runner.node_outputs(inputs, options, wanted, all_notes), final)
    source = f"{variant.labelled('the engine')} of {runner.source}, against onnxruntime"
    return compare_nodes(variant.original, inputs, ours, source=source, tolerance=tolerance, mask=mask, notes=all_notes)


def by_original_node(
    variant: Variant, stream: Iterator[Mapping[str, Array]], final: Mapping[str, Array]
) -> Iterator[dict[str, Array]]:
    """`stream` has the outputs of each of the variant's nodes in turn. Values keep their names in a variant."""
    ends = {variant.origin_of(step.node): step.index + 1 for step in variant.conversion.finish()}
    position, waiting = 0, dict[str, Array]()
    for node in variant.original.graph:
        for outputs in islice(stream, max(ends.get(node.name, 0) - position, 0)):
            waiting.update(outputs)
            position += 1
        found = {name: waiting.pop(name) for value in node.outputs if (name := value.name or "") in waiting}
        yield found | {name: final[name] for value in node.outputs if (name := value.name or "") in final}
