"""Faults in convolutions of floats, and in what the builder fuses with them."""

from __future__ import annotations

from workbench.faults.fault import NO_ENGINE, WRONG_VALUES, fault, issue, pull
from workbench.faults.forms import before_activation, codes_of
from workbench.faults.spot import Spot
from workbench.network.dtypes import BFLOAT16, FLOAT16


@fault("Add", releases="11.2", effect=WRONG_VALUES, sources=[issue(4854)], rewrite="compute-in-float32")
def shortcut_that_is_also_joined(node: Spot) -> bool:
    """In FP16, an activated Conv is added to a shortcut that a Concat also reads, as in YOLO's blocks."""
    for branch, shortcut in ((node[0], node[1]), (node[1], node[0])):
        is_activated_conv = branch.op != "Conv" and before_activation(branch).op == "Conv"
        if node.dtype == FLOAT16 and is_activated_conv and shortcut.is_read_by("Concat"):
            return True
    return False


@fault("Conv", releases="11.2", effect=NO_ENGINE, sources=[issue(4838)], rewrite="compute-in-float32")
def half_conv_with_groups(node: Spot) -> bool:
    """A Conv in FP16 has groups of several channels."""
    has_groups = node.attribute("group", 1) > 1 and node[1].most(1) > 1
    return has_groups and node.dtype == FLOAT16 and codes_of(node) is None


@fault("Conv", releases="10.14", effect=WRONG_VALUES, sources=[issue(4678)], rewrite="patches-as-matmul")
def conv_of_patches_of_14(node: Spot) -> bool:
    """A Conv has a kernel and strides of 14 by 14, as the first layer of many vision transformers has."""
    return node[1].shape[2:] == node.attribute("strides", ()) == (14, 14)


@fault(
    "ConvTranspose",
    releases="10.15",
    gpus=[120],
    effect=NO_ENGINE,
    sources=[issue(4715)],
    advice="Give it and its neighbours one type, so that no Cast lies beside it.",
)
def transposed_conv_of_a_volume_beside_a_cast(node: Spot) -> bool:
    """A ConvTranspose of a volume lies next to a Cast."""
    return node.rank == 5 and (node[0].op == "Cast" or node.is_read_by("Cast"))


@fault(
    "ConvTranspose",
    releases="11.0-11.2",
    effect=NO_ENGINE,
    sources=[issue(4829), issue(565, "NVIDIA/TensorRT-Incubator"), pull(106, "rerun-io/examples-monorepo")],
    confirmed=True,
    rewrite="compute-in-float32",
)
def transposed_conv_in_bf16(node: Spot) -> bool:
    """A ConvTranspose is in BF16."""
    return node.dtype == BFLOAT16


@fault("Split", releases="10.3-10.7", effect=NO_ENGINE, sources=[issue(4736)], rewrite="split-by-gathering")
def conv_of_tokens_that_is_split(node: Spot) -> bool:
    """Tokens that were reshaped into an image go through Conv, Relu and Split, as in RF-DETR's projector."""
    conv = node[0][0]
    return node[0].op == "Relu" and conv.op == "Conv" and _was_tokens(conv[0])


def _was_tokens(image: Spot) -> bool:
    reshapes = image.comes_from("Reshape", past=("Concat", "Transpose", "Cast"))
    return any(x.before("Reshape", "Transpose").rank == 3 for x in reshapes)
