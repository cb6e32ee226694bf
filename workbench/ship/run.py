"""Runs the model in this folder from Python, on arrays under the names, types and shapes that it was exported with.

    from run import Model    # From another directory: Model = runpy.run_path("out/run.py")["Model"]

    model = Model("out")     # The engines that build.sh made. With backend="onnxruntime", their ONNX on any CPU.
    outputs = model({"x": x})

A decoder's cache is kept from call to call, until `model.reset()`. help(Model) says more.
"""

# This file is copied into a shipped folder, beside the package `runner`, and is imported only there.

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path


def _import_runner() -> str:
    """Import the package beside this file, and return its name. That tells it from another folder's release of it."""
    folder = Path(__file__).resolve().parent / "runner"
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    name = f"shipped_runner_{hashlib.sha256(bytes(folder) + sources).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        if not sources or spec is None:
            raise ImportError(f"{folder} is missing. Copy the whole folder.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


_runner = _import_runner()
Model = importlib.import_module(f"{_runner}.model").ShippedModel
RunError = importlib.import_module(f"{_runner}.errors").RunError
InputError = importlib.import_module(f"{_runner}.errors").InputError

if __name__ == "__main__":
    print(__doc__)
