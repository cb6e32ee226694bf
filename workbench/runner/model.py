"""A shipped folder as one function of arrays."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from .arrays import converted
from .backends import RunStage, in_onnxruntime, in_tensorrt
from .errors import InputError, RunError
from .inputs import checked_inputs, named_sizes, quoted, require_in_range
from .manifest import read_manifest
from .state import fed_back, first_state

BACKENDS = ("tensorrt", "onnxruntime")


class ShippedModel:
    """Runs a shipped folder under the names, types and shapes of the model that was loaded.

    Args:
        folder: The shipped folder.
        backend: "tensorrt", the default, runs the engines that build.sh made, on the first GPU. "onnxruntime" runs
            their ONNX on the CPU, and refuses the same sizes.
        dla_core: The core for engines that were built for the DLA. By default, the one that they were built on.

    Attributes:
        inputs: The type and the shape of each input, by name. A size that varies is its name, or None.
        outputs: The same of each output.
        state: What the last call left for the next one, by the inputs' names. It is empty before a first step.

    Example:
        >>> with Model("out", backend="onnxruntime") as model:
        ...     logits = model({"image": images})["logits"]
    """

    def __init__(self, folder: str | os.PathLike[str], backend: str = "tensorrt", dla_core: int | None = None) -> None:
        if backend not in BACKENDS:
            raise InputError(f"The backend '{backend}' is unknown.", f"Use one of {quoted(BACKENDS)}.")
        folder = Path(folder).expanduser().absolute()
        manifest = read_manifest(folder)
        if dla_core is not None and manifest["dla_core"] is None:
            raise InputError(f"The folder is for {manifest['target']}, and uses no DLA.", "Leave dla_core out.")
        core = manifest["dla_core"] if dla_core is None else dla_core
        package = "tensorrt_rtx" if manifest["tool"] == "tensorrt_rtx" else "tensorrt"
        interface = manifest["interface"]
        self._inputs = {entry["name"]: entry for entry in interface["inputs"]}
        self._outputs = {entry["name"]: entry for entry in interface["outputs"]}
        self._flag = interface["step_flag"]
        self._feedback = manifest.get("state", {})
        self._stages = manifest["stages"]
        self.inputs = {name: (entry["type"], entry["shape"]) for name, entry in self._inputs.items()}
        self.outputs = {name: (entry["type"], entry["shape"]) for name, entry in self._outputs.items()}
        self.state: dict[str, Any] = {}
        self._lock = threading.Lock()  # The runs of an engine share its memory.
        self._runs: dict[int, RunStage] = {}
        with ExitStack() as resources:
            resources.callback(self._runs.clear)
            for number, stage in enumerate(self._stages, 1):
                if stage["on_host"] or backend == "onnxruntime":
                    self._runs[number] = in_onnxruntime(folder, number, stage)
                else:
                    self._runs[number] = in_tensorrt(folder, number, stage, package, core, resources)
            self._release = weakref.finalize(self, resources.pop_all().close)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model once, and return its outputs by name. A call that fails leaves the state as it was.

        Args:
            inputs: The arrays by name. A state that is left out is the last call's, and at first an empty cache or
                zeros. A merged decoder's flag may be left out too.

        Raises:
            InputError: A name, a type or a size is not one that the model takes.
            RunError: A stage fails.
        """
        with self._lock:
            if not self._release.alive:
                raise RunError("The model is closed.")
            given = self._with_state(checked_inputs(self._inputs, inputs))
            outputs = self._run(given)
            state = fed_back(self._feedback, given, outputs)
            # The caller may write to the arrays that it gave and got.
            self.state = {name: state[name].copy() for name in self._feedback}
            return outputs

    def reset(self) -> None:
        """Forget the state, so that the next call is a first step."""
        self.state = {}

    def close(self) -> None:
        """Free the engines and their memory. That also happens when nothing refers to the model any more."""
        with self._lock:
            self._release()

    def __enter__(self) -> ShippedModel:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _with_state(self, given: dict[str, Any]) -> dict[str, Any]:
        sizes = named_sizes(self._inputs, given)
        inputs = {**self.state, **given}
        try:
            named_sizes(self._inputs, inputs)
        except InputError as error:
            raise InputError(error.cause, "The state is the last call's. Call reset() to start anew.") from None
        absent = [self._inputs[name] for name in self._feedback if name not in inputs]
        inputs.update(first_state(absent, sizes))
        if self._flag and self._flag["name"] not in inputs:
            name = self._flag["name"]
            inputs[name] = np.full(self._inputs[name]["shape"], self._is_later(inputs) == self._flag["later"])
        return inputs

    def _is_later(self, inputs: Mapping[str, Any]) -> bool:
        """Tell whether a step comes after the first: by its caches, or where none grows by whether a state is kept."""
        caches = [inputs[name] for name in self._feedback if 0 in self._inputs[name]["first"]]
        return any(cache.size for cache in caches) if caches else bool(self.state)

    def _run(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Chain the stages of the branch that the inputs choose. Tensors go by their names in the user's model."""
        stages = {number: stage for number, stage in enumerate(self._stages, 1) if _holds(stage, given)}
        read = {port["original"] for stage in stages.values() for port in stage["inputs"]} | self._outputs.keys()
        missing = [name for name in self._inputs if name in read and name not in given]
        if missing:
            raise InputError(f"No array is given for {quoted(missing)}.")
        values = dict(given)
        for number, stage in stages.items():
            feeds = {port["name"]: _entering(values[port["original"]], port) for port in stage["inputs"]}
            require_in_range(number, stage, feeds, given)
            found = self._runs[number](feeds)
            for port in stage["outputs"]:
                values.setdefault(port["original"], found[port["name"]])
        return {name: _leaving(values[name], entry) for name, entry in self._outputs.items()}


def _holds(stage: Any, given: Mapping[str, Any]) -> bool:
    return all(bool(given[name].all()) == value for name, value in stage.get("when", {}).items())


def _entering(array: Any, port: Any) -> Any:
    return converted(np.atleast_1d(array), port["type"], port["original"])


def _leaving(array: Any, entry: Any) -> Any:
    array = converted(array, entry["type"], entry["name"])
    return array.reshape(()) if entry["shape"] == [] else array
