"""Faults in sampling, resizing and pooling."""

from __future__ import annotations

from workbench.faults.fault import BLACKWELL, WRONG_VALUES, fault, issue, pull
from workbench.faults.forms import LAYOUT, RESHAPES
from workbench.faults.spot import Spot


def _is_bilinear(node: Spot) -> bool:
    return node.rank == 4 and node.attribute("mode", "linear") in ("linear", "bilinear")


@fault(
    "GridSample",
    releases="10.13-",
    effect=WRONG_VALUES,
    sources=[issue(4813), pull(917, "lightly-ai/lightly-train")],
    confirmed=True,
    rewrite="sample-image-by-gathering",
)
def deformable_attention(node: Spot) -> bool:
    """The points of a GridSample are weighed and summed, as in the deformable attention of D-FINE and RT-DETR."""
    weighed = node.readers("Mul", past=(*LAYOUT, "Concat"))
    is_of_heads = node[0].before("Cast", "Split", "Slice").op == "Reshape"
    return _is_bilinear(node) and is_of_heads and any(x.is_read_by("ReduceSum", past=["Cast"]) for x in weighed)


@fault(
    "GridSample",
    releases="10.14-",
    effect=WRONG_VALUES,
    sources=[issue(4074, "pytorch/TensorRT")],
    rewrite="sample-image-by-gathering",
)
def grid_sample_between_casts(node: Spot) -> bool:
    """A GridSample in FP32 lies between Casts from and to 16-bit floats."""
    is_widened = node[0].op == "Cast" and node[0][0].is_half and not node.is_half
    return _is_bilinear(node) and is_widened and node.is_read_by("Cast")


# The second source gives the release. The report is of 64 planes.
@fault(
    "GridSample",
    releases="11.2",
    effect=WRONG_VALUES,
    sources=[pull(88, "rerun-io/examples-monorepo"), pull(87, "rerun-io/examples-monorepo")],
    rewrite="sample-image-by-gathering",
    advice="With the result of each GridSample as an output of the model, the engine was right.",
)
def plane_sweep(node: Spot) -> bool:
    """Sixteen GridSamples or more read one image, as in the cost volume of multi-view stereo."""
    return _is_bilinear(node) and len(node[0].before(*RESHAPES).readers("GridSample", past=RESHAPES)) >= 16


@fault(
    "Resize",
    releases="11.1-11.2",
    effect=WRONG_VALUES,
    sources=[issue(4846)],
    rewrite="resize-by-gathering",
    advice="With the Transpose before the If, the result was right.",
)
def resize_of_a_transposed_branch(node: Spot) -> bool:
    """The result of an If has a dynamic shape, and is transposed and then resized."""
    is_dynamic = not all(isinstance(size, int) for size in node[0].shape)
    return node[0].op == "Transpose" and node[0][0].op == "If" and is_dynamic


@fault(
    "Resize",
    releases="10.8-10.9",
    gpus=BLACKWELL,
    effect=WRONG_VALUES,
    sources=[issue(3429, "pytorch/TensorRT")],
    rewrite="resize-by-gathering",
)
def cubic_resize(node: Spot) -> bool:
    """A Resize is cubic."""
    return node.attribute("mode", "") == "cubic" and not node[0].is_constant


@fault(
    "AveragePool",
    releases="10.13-11.1",
    effect="fail as it builds or runs the engine",
    sources=[issue(4821)],
    rewrite="average-pool-by-gathering",
)
def average_pool_of_a_huge_batch(node: Spot) -> bool:
    """An AveragePool has a batch of 65,536 or more."""
    return node.most(0) >= 2**16
