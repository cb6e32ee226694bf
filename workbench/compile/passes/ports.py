"""Giving the stages ports that trtexec and Triton can take and hand on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.compile.draft import Draft, Part
from workbench.compile.names import is_fit, tensor_names, unused
from workbench.compile.ports import Ports, StagePort
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.model.schemas import numpy_dtype, onnx_dtype
from workbench.model.structure import nested_graphs
from workbench.network.dtypes import INT8, INT32, INT64, Array, DType
from workbench.rewrites.registry import Change
from workbench.support.errors import Unsupported
from workbench.targets import features
from workbench.targets.target import Target
from workbench.targets.trtexec import INT8_INPUTS, INT64_SIZE_INPUTS
from workbench.trt.engine import BuildOptions

FIT_PORTS = "fit-ports"
_AXES_AS_INPUT_OPSET = 13
_ODD_TYPES = ("float8", "float4", "int4", "uint4", "complex")


def choose_ports(program: Program, tensors: Mapping[str, Array], sizes: Collection[str]) -> Ports:
    """Return the ports that `program` is to have. `tensors` has what its stages hand on, and `sizes` shape tensors."""
    target = program.options.target
    taken = tensor_names(stage.model for stage in program.stages)
    ports: dict[str, StagePort] = {}
    for stage in sorted(program.stages, key=lambda stage: stage.on_host):  # An engine's type goes before the host's.
        for value in (*stage.model.graph.inputs, *stage.model.graph.outputs):
            name = value.name or ""
            if name in ports:
                continue
            dtype, rank = _form(stage, value, tensors)
            if dtype == INT64 and not stage.on_host and not _takes_int64(target, is_size=name in sizes):
                dtype = INT32
            ports[name] = StagePort(name, name if is_fit(name) else unused(name, taken), dtype, rank)
    echoed = [x.name or "" for stage in program.stages for x in stage.model.graph.outputs if x.is_graph_input()]
    echoes = {x: replace(ports[x], name=unused(ports[x].name, taken)) for x in dict.fromkeys(echoed)}
    _require_no_int8_input(program, ports)
    return Ports(ports, ports | echoes)


def fit_ports(draft: Draft, *, ports: Ports) -> Iterator[Change]:
    """Give the stages those ports, and every tensor a name that trtexec can take."""
    draft.ports = ports
    draft.options = _renamed(draft.options, ports)
    draft.values |= {port.name: draft.values[name] for name, port in ports.inputs.items() if name in draft.values}
    unfit = [position for position, part in enumerate(draft.parts) if not has_ports(part.model, ports)]
    for position in unfit:
        part = draft.parts[position]
        draft.parts[position] = Part(with_ports(part.model.clone(), ports), part.on_host)
    graph = draft.conversion.model.graph
    differences = [*_differences("input", graph.inputs, ports.inputs)]
    differences += _differences("output", graph.outputs, ports.outputs)
    for difference in differences:
        yield Change(FIT_PORTS, "", difference)
    if unfit and not differences:
        yield Change("fit-tensors", "", "Tensors get names and forms that trtexec and Triton can take.")


def _takes_int64(target: Target, *, is_size: bool) -> bool:
    return target.has(features.INT64) and (not is_size or target.has(INT64_SIZE_INPUTS))


def _require_no_int8_input(program: Program, ports: Mapping[str, StagePort]) -> None:
    target = program.options.target
    for name in (x.name or "" for stage in program.stages if not stage.on_host for x in stage.model.graph.inputs):
        if ports[name].dtype == INT8 and not target.has(INT8_INPUTS):
            cause = f"The trtexec of {target.title} would turn the int8 input '{name}' into float32."
            raise Unsupported(cause, hint="Export the model with that input in float32 or uint8.")


def _form(stage: Stage, value: ir.Value, tensors: Mapping[str, Array]) -> tuple[DType, int]:
    name = value.name or ""
    if stage.network is not None:
        x = {**stage.network.inputs, **stage.network.outputs}[name].type
        dtype = x.dtype
        rank = x.rank
    elif isinstance(tensors.get(name), np.ndarray):
        dtype = tensors[name].dtype
        rank = tensors[name].ndim
    else:
        cause = f"'{name}' is not a tensor, so Triton can't hand it on."
        raise Unsupported(cause, hint="End the model before the node that makes it, with cut(before=...).")
    if value.dtype is not None:
        dtype = numpy_dtype(value.dtype)
    if dtype.name.startswith(_ODD_TYPES):
        cause = f"'{name}' enters or leaves a stage in {dtype.name}, which Triton has no type for."
        raise Unsupported(cause, hint="Export the model with that tensor in float16 or float32.")
    return dtype, rank


def _differences(side: str, values: Collection[ir.Value], ports: Mapping[str, StagePort]) -> Iterator[str]:
    """Say how each of the model's inputs or outputs differs from its port."""
    for value in (x for x in values if x.name in ports):
        port = ports[value.name or ""]
        changes = []
        if port.name != port.original:
            changes.append(f"as '{port.name}'")
        if value.dtype not in (None, _onnx_type(port)):
            changes.append(f"in {port.type}")
        if port.is_scalar:
            changes.append("with the shape [1]")
        if changes:
            yield f"The {side} '{port.original}' ships {' '.join(changes)}."


def _renamed(options: BuildOptions, ports: Ports) -> BuildOptions:
    values = {ports.name_of(name): bounds for name, bounds in options.values.items()}
    profiles = [{ports.name_of(name): bounds for name, bounds in each.items()} for each in options.profiles]
    return replace(options, values=values).with_profiles(profiles)


def has_ports(model: ir.Model, ports: Ports) -> bool:
    graph = model.graph
    pairs = [(x, ports.inputs[x.name or ""]) for x in graph.inputs]
    pairs += [(y, ports.outputs[y.name or ""]) for y in graph.outputs]
    are_same = all(_suits(x, port) and x.name == port.name and x.shape is not None for x, port in pairs)
    are_made_once = len(set(graph.outputs)) == len(graph.outputs) and all(y.producer() for y in graph.outputs)
    return are_same and are_made_once and all(map(is_fit, tensor_names([model])))


def with_ports(model: ir.Model, ports: Ports) -> ir.Model:
    graph = model.graph
    taken = tensor_names([model])
    taken.update(port.name for port in (*ports.inputs.values(), *ports.outputs.values()))
    taken.update(node.name or "" for node in graph.all_nodes())
    editor = _Editor(model, taken)
    outputs = {value: ports.outputs[value.name or ""] for value in graph.outputs}
    for value in (*graph.inputs, *outputs):
        port = ports.inputs[value.name or ""]
        if value.dtype is None:
            value.type = ir.TensorType(_onnx_type(port))
        if value.shape is None:
            value.shape = ir.Shape([None] * port.rank)
    for position, value in enumerate(list(graph.inputs)):
        graph.inputs[position] = editor.entering(value, ports.inputs[value.name or ""])
    leaving = [editor.leaving(value, port) for value, port in outputs.items()]
    graph.outputs.clear()
    graph.outputs.extend(leaving)
    editor.tidy()
    for each in nested_graphs(graph):
        for value in (*each.inputs, *each.initializers.values(), *(y for node in each for y in node.outputs)):
            if not is_fit(value.name or ""):
                value.name = unused(value.name or "", taken)
    return model


def _onnx_type(port: StagePort) -> ir.DataType:
    return ir.DataType.STRING if port.type == "string" else onnx_dtype(port.dtype)


def _suits(value: ir.Value, port: StagePort) -> bool:
    return value.dtype == _onnx_type(port) and not port.is_scalar


def _before_uint8(value: ir.Value) -> ir.Value:
    """Return what a uint8 tensor was cast from. Any other tensor is returned as it is."""
    if value.dtype != ir.DataType.UINT8:
        return value
    source = value
    while (maker := source.producer()) and maker.op_type in ("Cast", "Identity") and maker.inputs[0] is not None:
        source = maker.inputs[0]
        if maker.op_type == "Cast" and source.dtype != ir.DataType.UINT8:
            return source
    return value


class _Editor:
    """Puts casts and reshapes between a model's own inputs and outputs and their ports."""

    def __init__(self, model: ir.Model, taken: set[str]) -> None:
        self._model = model
        self._taken = taken
        self._moved: dict[ir.Value, ir.Value] = {}
        self._bypassed: list[ir.Value] = []
        model.opset_imports.setdefault("", _AXES_AS_INPUT_OPSET)

    def entering(self, value: ir.Value, port: StagePort) -> ir.Value:
        if _suits(value, port):
            value.name = port.name
            return value
        outer = self._like(value, port)
        outer.name = port.name
        self._moved[value], nodes = self._feed(outer, value, port)
        if len(self._model.graph):
            self._model.graph.insert_before(self._model.graph[0], nodes)
        else:
            self._model.graph.extend(nodes)
        return outer

    def leaving(self, value: ir.Value, port: StagePort) -> ir.Value:
        value = self._moved.get(value, value)
        if _suits(value, port) and value.producer():
            value.name = port.name
            return value
        if not value.is_graph_input():
            value.name = unused(f"{port.name}.inner", self._taken)
        source = _before_uint8(value) if port.is_scalar else value
        nodes = self._bridge(source, self._like(value, port), "Unsqueeze", port)
        outer = nodes[-1].outputs[0]
        outer.name = port.name
        self._model.graph.extend(nodes)
        if source is not value:
            self._bypassed.append(value)
            _, nodes = self._feed(outer, value, port)
            self._model.graph.extend(nodes)
        return outer

    def tidy(self) -> None:
        """Remove the nodes that give a uint8 scalar which nothing reads any more."""
        if not self._bypassed:
            return
        graph = self._model.graph
        while self._bypassed:
            value = self._bypassed.pop()
            maker = value.producer()
            if maker and maker.graph is graph and not value.uses() and not value.is_graph_output():
                self._bypassed += [x for x in maker.inputs if x is not None]
                graph.remove(maker, safe=True)
        graph.sort()

    def _feed(self, outer: ir.Value, value: ir.Value, port: StagePort) -> tuple[ir.Value, list[ir.Node]]:
        """Have the readers of `value` get it from its port. Return what stands for it, and the new nodes."""
        nodes = self._bridge(outer, value, "Squeeze", port)
        inner = nodes[-1].outputs[0]
        in_any_type = _before_uint8(inner)
        if in_any_type is not inner:
            # From an integer, a Cast to a narrower one wraps round as it did from uint8.
            nodes.append(self._node(port, "Cast", in_any_type, to=int(ir.DataType.INT32)))
            in_any_type = nodes[-1].outputs[0]
            self._bypassed += [inner, in_any_type]
        for reader, position in tuple(value.uses()):
            is_uint8_cast = reader.op_type == "Cast" and reader.attributes.get_int("to") == ir.DataType.UINT8
            takes_any_type = reader.op_type in ("Cast", "Shape", "Size") and not is_uint8_cast
            reader.replace_input_with(position, in_any_type if takes_any_type else inner)
        return inner, nodes

    def _node(self, port: StagePort, op: str, *inputs: ir.Value, **attributes: Any) -> ir.Node:
        node = ir.node(op, inputs, attributes, name=unused(f"{port.name}/{op}", self._taken))
        node.outputs[0].name = unused(f"{port.name}/{op}_output", self._taken)
        return node

    @staticmethod
    def _like(value: ir.Value, port: StagePort) -> ir.Value:
        return ir.Value(type=ir.TensorType(_onnx_type(port)), shape=ir.Shape([1]) if port.is_scalar else value.shape)

    def _bridge(self, x: ir.Value, like: ir.Value, reshaping: str, port: StagePort) -> list[ir.Node]:
        """Return the nodes that make of `x` a value of the type and shape of `like`. A scalar needs `reshaping`."""
        nodes: list[ir.Node] = []

        def add(op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
            nodes.append(self._node(port, op, *inputs, **attributes))
            return nodes[-1].outputs[0]

        dtype = x.dtype
        # TensorRT has uint8 only at an engine's ends, and can't even reshape it there.
        if port.is_scalar and dtype == ir.DataType.UINT8:
            dtype = ir.DataType.FLOAT
            x = add("Cast", x, to=int(dtype))
        if port.is_scalar and self._model.opset_imports.get("", 0) < _AXES_AS_INPUT_OPSET:
            x = add(reshaping, x, axes=[0])
        elif port.is_scalar:
            x = add(reshaping, x, add("Constant", value=ir.tensor(np.zeros(1, np.int64))))
        if dtype != like.dtype:
            x = add("Cast", x, to=int(like.dtype or 0))
        if not nodes:
            x = add("Identity", x)
        x.type = like.type
        x.shape = like.shape
        return nodes
