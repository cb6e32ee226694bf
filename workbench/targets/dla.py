"""Which targets have a DLA, the accelerator beside the GPU of a Jetson Xavier or Orin, and what it computes in."""

from __future__ import annotations

from workbench.targets.platforms import ORIN, XAVIER
from workbench.targets.releases import Feature

DLA = Feature((8, 5), "TensorRT 11.3's guide, Working with DLA: 10.7 was the last release with it", until=(10, 8))
LATER_LAYERS = Feature((10, 0), "NVIDIA/Deep-Learning-Accelerator-SW, operators/README.md: from 8.6.12, for DRIVE")
"""Div, Pow, Sin, Cos, Atan and a Reduce by the maximum. JetPack 6.0's 8.6.2 lacks them."""

DLA_GENERATIONS = (XAVIER, ORIN)
MOST_LOADABLES = 16
"""How many parts of networks a core holds at once, by NVIDIA's page of DLA layer restrictions."""

DLA_PRECISIONS = ("fp32", "fp16")
"""A plan may have these, and FP32 goes to the GPU. The DLA's INT8 takes no Q/DQ: NVIDIA/Model-Optimizer, pull 1661."""
WHY_ONLY_FP16 = (
    "The DLA computes in FP16, or in INT8 with a calibration cache. It takes no Q/DQ nodes, which is how the workbench "
    "quantizes."
)
CORE = 0
BUILD_FLAGS = (f"--useDLACore={CORE}", "--allowGPUFallback")
