"""Layers that a release can't use to work out a shape."""

from __future__ import annotations

import onnx_ir as ir

from workbench.importers.releases.gaps import Reading, gap
from workbench.targets import features

# The positions of the inputs whose values decide the shape of the result.
_SHAPE_INPUTS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
}
# TensorRT works out the results of these without the values of their inputs, or only once it runs.
_BARRIERS = ("NonMaxSuppression", "NonZero", "Shape", "Size")


@gap(features.ONE_HOT_OF_SIZES, "OneHot", fix="one-hot-by-comparison")
@gap(features.ANY_GATHER_OF_SIZES, "GatherElements", "GatherND", fix="gather-sizes-plainly")
@gap(features.SCATTER_OF_SIZES, "Scatter", "ScatterElements", "ScatterND", fix="scatter-sizes-plainly")
def _decides_a_shape(node: Reading) -> str | None:
    if not all(x is not None and x.value.type.could_hold_sizes for x in node.inputs[:2]):
        return None
    reader = _shape_reader(node.node.source)
    if reader is None:
        return None
    return f"can't work out a shape with {node.op}, but its result decides that of '{reader.name}'."


def _shape_reader(source: ir.Node) -> ir.Node | None:
    """Return a node whose result has a shape that follows from the values of `source`."""
    seen = {source}
    waiting = [source]
    while waiting:
        uses = [use for value in waiting.pop().outputs for use in value.uses()]
        for reader, position in uses:
            if position in _SHAPE_INPUTS.get(reader.op_type, ()):
                return reader
            if reader not in seen and reader.op_type not in _BARRIERS:
                seen.add(reader)
                waiting.append(reader)
    return None
