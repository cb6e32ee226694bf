"""A TensorRT package, with what loading an engine takes: a log, plugins and a runtime."""

from __future__ import annotations

import ctypes
import re
from functools import lru_cache
from typing import Any

from .errors import NotOnThisMachine, PackageMissing, RunError, out_of_memory
from .packages import imported


class TensorRt:
    """Any release from 8.5 on, or TensorRT-RTX. `log` is its logger, which has a list of `errors` and can `clear`."""

    def __init__(self, trt: Any, log: Any) -> None:
        self.trt = trt
        self.log = log

    def new_runtime(self, dla_core: int | None = None) -> Any:
        """Return a runtime. Its engines keep it alive."""
        self.log.clear()
        try:
            runtime = self.trt.Runtime(self.log)
        except (RuntimeError, TypeError):
            raise self.failure("start") from None
        if dla_core is not None:
            if not 0 <= dla_core < runtime.num_DLA_cores:
                cause = f"The engine is to run on DLA core {dla_core}, but there are {runtime.num_DLA_cores} cores."
                raise NotOnThisMachine(cause, "Pass another dla_core, or ship for a target without ':dla'.")
            runtime.DLA_core = dla_core
        return runtime

    def load_engine(self, runtime: Any, serialized: bytes) -> Any:
        self.log.clear()
        return self.required(runtime.deserialize_cuda_engine(serialized), "load the engine")

    def load_plugins(self, path: str) -> Any:
        """Load a library, which registers its plugins itself or offers them to the registry through getCreators."""
        try:
            handle = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise RunError(f"The plugin library could not be loaded: {error}.") from None
        if hasattr(handle, "getCreators") or hasattr(handle, "getPluginCreators"):
            self.trt.get_plugin_registry().load_library(path)
            self.log.clear()  # It complains of the plugins that registered themselves a moment ago.
        return handle

    def required(self, result: Any, action: str) -> Any:
        """Return `result`, or raise with the reason in the log if it is None or False, which is how TensorRT fails."""
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str) -> RunError:
        errors = self.log.errors
        if re.search("out ?of ?memory", " ".join(errors), re.IGNORECASE):
            return out_of_memory(action)
        if re.search("not support this compute capability", " ".join(errors)):
            hint = "Data-centre cards such as the H100 need classic TensorRT: the package tensorrt, and a target of it."
            return NotOnThisMachine(f"TensorRT-RTX can't run engines on this GPU. {errors[0]}", hint)
        return RunError(f"TensorRT could not {action}. {errors[0] if errors else 'It gave no reason.'}")


@lru_cache(maxsize=None)
def open_tensorrt(package: str) -> TensorRt:
    """Import a package, and register NVIDIA's plugins. This is done once, as TensorRT keeps its first logger."""
    trt = imported(package, "Running an engine", "Install it, or pass backend='onnxruntime'.")
    if not hasattr(trt, "IOutputAllocator"):
        raise PackageMissing(f"TensorRT {trt.__version__} is too old.", "Install 8.5 or later.")

    class ErrorLog(trt.ILogger):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message.strip())

        def clear(self) -> None:
            self.errors = []

    log = ErrorLog()
    trt.init_libnvinfer_plugins(log, "")
    return TensorRt(trt, log)
