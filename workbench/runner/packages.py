"""The packages that only some runs need, and so are imported late."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from typing import Any

from .errors import PackageMissing


def imported(name: str, purpose: str, hint: str) -> Any:
    """Return a module, or raise that `purpose` needs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise PackageMissing(f"{purpose} needs {name}, which can't be imported: {error}.", hint) from None


def onnxruntime(purpose: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it queues this machine's details for upload.
    return imported("onnxruntime", purpose, "pip install onnxruntime")


def cuda_driver() -> Any:
    for name in ("cuda.bindings.driver", "cuda.cuda"):  # The releases for Python 3.8 have only the second.
        with suppress(ImportError):
            return importlib.import_module(name)
    cause = "Running on a GPU needs the package cuda-bindings, which is not installed."
    raise PackageMissing(cause, "pip install cuda-bindings, or on Python 3.8 cuda-python")
