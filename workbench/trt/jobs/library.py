"""The TensorRT package of this process, and its log."""

from __future__ import annotations

import importlib
import re
import sys
from functools import cache
from typing import Any

from workbench.network.dtypes import TENSORRT_NAMES, DType
from workbench.support.errors import Unavailable

trt: Any = importlib.import_module(sys.argv[1])

# With no GPU, TensorRT adds this to most errors, though it caused none of them.
_NO_GPU = re.compile(r"cuda.*(error:? 35\b|driver version is insufficient|InsufficientDriver|no CUDA-capable)", re.I)


def without_gpu_noise(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines() if not _NO_GPU.search(line)).strip()


class Log(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.details: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) > int(trt.ILogger.WARNING):
            self.details.append(message)
        elif not _NO_GPU.search(message):
            (self.warnings if severity == trt.ILogger.WARNING else self.errors).append(message.strip())

    def clear(self) -> None:
        self.errors, self.warnings, self.details = [], [], []


# TensorRT keeps the first logger that it is given.
LOG = Log()


@cache
def builder() -> Any:
    try:
        return trt.Builder(LOG)
    except (RuntimeError, TypeError):
        raise Unavailable(
            f"{trt.__name__} could not start, most likely because it finds no GPU.",
            hint="The target 'rtx' builds without one.",
        ) from None


def can_build() -> bool:
    return builder() is not None


def version() -> str:
    return f"{trt.__name__} {trt.__version__}"


def new_network() -> Any:
    LOG.clear()
    return builder().create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))


def trt_dtype(dtype: DType) -> Any:
    return getattr(trt.DataType, TENSORRT_NAMES[dtype])


def numpy_dtype(dtype: Any) -> DType:
    return next(ours for ours, name in TENSORRT_NAMES.items() if name == dtype.name)


def shape_of(tensor: Any) -> tuple[int, ...] | None:
    """None for the output of an invalid layer: RTX raises, and classic TensorRT gives a negative rank."""
    try:
        shape = tensor.shape
        return tuple(shape[axis] for axis in range(len(shape)))
    except (RuntimeError, ValueError):
        return None
