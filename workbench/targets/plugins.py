"""Which versions of NVIDIA's own plugins each release registers. Those that every release has are left out."""

from __future__ import annotations

from workbench.targets.releases import Feature, Version
from workbench.targets.target import Target

_REGISTRY = "TensorRT, plugin/api/inferPlugin.cpp and each plugin's source, at every tag from 8.5.3 to v11.1"
_DROPPED_BY_11 = (
    "BatchTilePlugin_TRT",
    "BatchedNMSDynamic_TRT",
    "BatchedNMS_TRT",
    "Clip_TRT",
    "CoordConvAC",
    "CropAndResize",
    "EfficientNMS_ONNX_TRT",
    "LReLU_TRT",
    "NMSDynamic_TRT",
    "NMS_TRT",
    "Normalize_TRT",
    "Proposal",
    "ProposalDynamic",
    "SpecialSlice_TRT",
    "Split",
)


def _from(since: Version, until: Version | None = None) -> Feature:
    return Feature(since, _REGISTRY, until)


VERSIONS: dict[str, dict[str, Feature]] = {
    "CropAndResizeDynamic": {"1": _from((8, 5), (11, 0)), "2": _from((10, 12))},
    "DisentangledAttention_TRT": {"1": _from((8, 5)), "2": _from((10, 11))},
    "ModulatedDeformConv2d": {"1": _from((8, 6)), "2": _from((10, 11))},
    "MultiscaleDeformableAttnPlugin_TRT": {"1": _from((8, 5)), "2": _from((10, 11))},
    "ROIAlign_TRT": {"1": _from((8, 5)), "2": _from((10, 1))},
    "ScatterElements": {"1": _from((10, 0)), "2": _from((10, 3))},
    **{name: {"1": _from((8, 5), (11, 0))} for name in _DROPPED_BY_11},
}


def shipped_versions(target: Target, name: str) -> list[str]:
    """Return the versions of a plugin that the target ships, oldest first."""
    return [version for version, feature in VERSIONS[name].items() if target.library != "rtx" and target.has(feature)]
