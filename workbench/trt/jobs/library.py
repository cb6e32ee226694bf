"""The TensorRT package of this process, and its log."""

from __future__ import annotations

import importlib
import re
import sys
from functools import cache
from typing import Any

from workbench.network.dtypes import TENSORRT_NAMES, DType
from workbench.runner.library import TensorRt
from workbench.support.errors import EngineError, Unavailable

trt: Any = importlib.import_module(sys.argv[1])
if not hasattr(trt, "CumulativeOperation"):  # It came with 10.8, and TensorRT-RTX has always had it.
    raise ImportError(f"{trt.__name__} {trt.__version__} is too old to build with, so install TensorRT 10.8 or later")

_DRIVER_HINT = (
    "A TensorRT for CUDA 13, which is what pip installs, needs NVIDIA's driver 580 or later: see nvidia-smi. With a "
    "driver from 525 on, install tensorrt-rtx-cu12 or tensorrt-cu12 in its place."
)
# With no GPU, TensorRT adds this to most errors, though it caused none of them. With a GPU, it is the cause.
_NO_GPU = re.compile(r"cuda.*(error:? 35\b|driver version is insufficient|InsufficientDriver|no CUDA-capable)", re.I)


def without_gpu_noise(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines() if not _NO_GPU.search(line)).strip()


class Log(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.details: list[str] = []
        self.gpu_errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) > int(trt.ILogger.WARNING):
            self.details.append(message)
        elif _NO_GPU.search(message):
            self.gpu_errors.append(message.strip())
        elif severity == trt.ILogger.WARNING:
            self.warnings.append(message.strip())
        else:
            self.errors.append(message.strip())

    def clear(self) -> None:
        self.errors = []
        self.warnings = []
        self.details = []
        self.gpu_errors = []


# TensorRT keeps the first logger that it is given.
LOG = Log()
LIBRARY = TensorRt(trt, LOG)


@cache
def builder() -> Any:
    try:
        return trt.Builder(LOG)
    except (RuntimeError, TypeError):
        raise Unavailable(
            f"{trt.__name__} could not start, most likely because it finds no GPU or too old a driver.",
            hint=f"The target 'rtx' builds without either. {_DRIVER_HINT}",
        ) from None


def can_build() -> bool:
    return builder() is not None


def version() -> str:
    return f"{trt.__name__} {trt.__version__}"


def require_usable_driver() -> None:
    """Raise `Unavailable` if the log blames the driver. Call this once a job that needs the GPU has failed."""
    if LOG.gpu_errors:
        cause = f"{version()} can't use the GPU, most likely because the driver is too old. {LOG.gpu_errors[0]}"
        raise Unavailable(cause, hint=_DRIVER_HINT)


def too_old(what: str) -> EngineError:
    return EngineError(f"{version()} is too old to have {what}: install a newer TensorRT.")


def member(owner: Any, name: str) -> Any:
    """Return a member that came after 10.8, or raise that the installed TensorRT is too old."""
    if not hasattr(owner, name):
        raise too_old(name)
    return getattr(owner, name)


def new_network() -> Any:
    LOG.clear()
    return builder().create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))


def trt_dtype(dtype: DType) -> Any:
    return member(trt.DataType, TENSORRT_NAMES[dtype])


def numpy_dtype(dtype: Any) -> DType:
    return next(ours for ours, name in TENSORRT_NAMES.items() if name == dtype.name)


def shape_of(tensor: Any) -> tuple[int, ...] | None:
    """Return a tensor's shape, or None if its layer is invalid: RTX then raises, and classic gives a negative rank."""
    try:
        shape = tensor.shape
        return tuple(shape[axis] for axis in range(len(shape)))
    except (RuntimeError, ValueError):
        return None
