"""The two ways to run a stage of a shipped folder. A stage is its entry in the manifest."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Dict, Mapping

from .errors import RunError
from .library import open_tensorrt
from .packages import onnxruntime

RunStage = Callable[[Mapping[str, Any]], Dict[str, Any]]
_FATAL = 4


def in_onnxruntime(folder: Path, number: int, stage: Any) -> RunStage:
    """Return a function that runs the stage's ONNX on the CPU."""
    runtime = onnxruntime(f"Stage {number}")
    names = [port["name"] for port in stage["outputs"]]
    options = runtime.SessionOptions()
    # The workbench checked it so. Fused, quantized nodes give other values.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL
    try:
        session = runtime.InferenceSession(str(folder / stage["onnx"]), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no other base.
        is_lacking = "not a registered function/op" in str(error) and not stage["on_host"]
        hint = "A plugin runs only with backend='tensorrt'." if is_lacking else ""
        raise RunError(f"onnxruntime can't load stage {number}: {str(error).rstrip('.')}.", hint) from None

    def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(zip(names, session.run(names, dict(feeds))))
        except Exception as error:
            raise RunError(f"onnxruntime can't run stage {number}: {error}") from None

    return run


def engine_file(folder: Path, number: int, stage: Any) -> Path:
    path = folder / stage["engine"]
    if not path.is_file():
        raise RunError(f"Stage {number} has no engine at {path}.", "Run build.sh first.")
    return path


def in_tensorrt(
    folder: Path, number: int, stage: Any, package: str, dla_core: int | None, resources: ExitStack
) -> RunStage:
    """Return a function that runs the engine which build.sh made, until `resources` is closed."""
    path = engine_file(folder, number, stage)
    library = open_tensorrt(package)
    for plugin in stage["plugins"]:
        library.load_plugins(str(folder / plugin))
    # Importing these needs the bindings of CUDA.
    from .cuda import open_gpu
    from .execution import Execution

    open_gpu()
    return Execution(library, library.load_engine(library.new_runtime(dla_core), path.read_bytes()), resources)
