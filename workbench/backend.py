"""ONNX's Backend API over the converted network, for `onnx.backend.test` and for code written against it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from workbench.bench import Workbench, load, setup_of
from workbench.devices.gpu import uses_gpu
from workbench.support.errors import BadInput, Unavailable, WorkbenchError
from workbench.trt.client import default_target

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_DEVICES = {"CPU": "cpu", "CUDA": "gpu", "CUDA:0": "gpu"}


class _Prepared(base.BackendRep):
    def __init__(self, bench: Workbench, outputs: Sequence[onnx.ValueInfoProto], device: str) -> None:
        self._bench = bench
        self._device = device
        self._output_types = {value.name: value.type.tensor_type.elem_type for value in outputs}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model on a dict, a list in the graph's order, or one array. Outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            names = list(self._bench.inputs)
            arrays = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(arrays) != len(names):
                raise BadInput(f"The model takes {len(names)} inputs, but got {len(arrays)}.")
            inputs = dict(zip(names, arrays, strict=True))
        results = self._bench.run(inputs, device=self._device)
        # An output of a type that TensorRT lacks, such as float64, was computed in a stand-in type.
        declared = []
        for name, code in self._output_types.items():
            array = results[name]
            if code:
                array = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code), copy=False)
            declared.append(array)
        return base.namedtupledict("Outputs", list(self._output_types))(*declared)


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, target: str | None = None, **unused: Any
) -> base.BackendRep:
    """Convert a model, and return an object whose `run` takes its inputs. A blocker with no fix raises.

    Args:
        model: The model.
        device: "CPU" for the interpreter, or "CUDA" for an engine. Defaults to "CPU".
        target: The target, as `wb.load` takes it. By default, the TensorRT that is installed.
        **unused: The options of other backends, which ONNX's API has each one accept.

    Example:
        >>> import onnx
        >>> from workbench import backend
        >>> backend.prepare(onnx.load(folder / "model.onnx")).run(bench.inputs).logits.shape
        (8, 10)
    """
    if device not in _DEVICES:
        raise BadInput(f"The device '{device}' is unknown.", hint="Use CPU or CUDA.")
    if not supports_device(device):
        raise Unavailable("There is no GPU that TensorRT can use.", hint="Use the device CPU.")
    bench = load(model, target=target)
    _ = setup_of(bench).programs
    return _Prepared(bench, model.graph.output, _DEVICES[device])


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", *, target: str | None = None, **unused: Any
) -> tuple[Any, ...]:
    """Convert a model, run it once, and return its outputs.

    Args:
        model: The model.
        inputs: A dict of arrays, a list of them in the graph's order, or one array.
        device: "CPU" for the interpreter, or "CUDA" for an engine. Defaults to "CPU".
        target: The target, as `wb.load` takes it. By default, the TensorRT that is installed.
        **unused: The options of other backends, which ONNX's API has each one accept.

    Example:
        >>> import onnx
        >>> from workbench import backend
        >>> (logits,) = backend.run_model(onnx.load(folder / "model.onnx"), bench.inputs)
    """
    return prepare(model, device, target=target).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    target: str | None = None,
    **unused: Any,
) -> tuple[Any, ...]:
    """Run one node, and return its outputs.

    Args:
        node: The node.
        inputs: An array for each of its inputs. All but the first count as constants.
        device: "CPU" for the interpreter, or "CUDA" for an engine. Defaults to "CPU".
        outputs_info: It is not read, since the outputs are inferred. By default, none.
        opset_version: The node's opset. By default, the newest.
        target: The target, as `wb.load` takes it. By default, the TensorRT that is installed.
        **unused: The options of other backends, which ONNX's API has each one accept.

    Example:
        >>> import onnx
        >>> from workbench import backend
        >>> (y,) = backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [bench.inputs["image"]])
    """
    del outputs_info  # Conversion infers the outputs.
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise BadInput(f"The node takes {len(names)} inputs, but got {len(inputs)}.")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    fed = {name: arrays.pop(name) for name in names[:1]}
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
        [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()])
    return run_model(onnx.shape_inference.infer_shapes(model), fed, device, target=target)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", *, target: str | None = None, **unused: Any) -> bool:
    """Tell whether `prepare` takes a model.

    Args:
        model: The model.
        device: "CPU" for the interpreter, or "CUDA" for an engine. Defaults to "CPU".
        target: The target, as `wb.load` takes it. By default, the TensorRT that is installed.
        **unused: The options of other backends, which ONNX's API has each one accept.

    Example:
        >>> import onnx
        >>> from workbench import backend
        >>> backend.is_compatible(onnx.load(folder / "model.onnx"))
        True
    """
    try:
        prepare(model, device, target=target)
    except WorkbenchError:
        return False
    return True


def supports_device(device: str) -> bool:
    """Tell whether this machine can run a model on a device.

    Args:
        device: "CPU" or "CUDA".

    Example:
        >>> from workbench import backend
        >>> backend.supports_device("CPU")
        True
    """
    return device == "CPU" or (device in _DEVICES and uses_gpu("auto", default_target()))
