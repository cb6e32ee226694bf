"""The inputs and outputs of the user's model, as the manifest tells them to run.py."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import onnx_ir as ir

from workbench.compile.program import Program
from workbench.data.decoding import StepFlag, empty_state
from workbench.data.feedback import Feedback
from workbench.model.schemas import numpy_dtype


def interface_of(program: Program, feedback: Feedback) -> dict[str, Any]:
    """Return the manifest's entry. An input that is state has the shape that it has at the `first` step."""
    graph = program.original.graph
    first = {name: program.sample[name] for name in feedback} | empty_state(graph, feedback, program.sample)
    inputs = [_entry(program, x) for x in graph.inputs if x.name in program.sample]
    for entry in inputs:
        if entry["name"] in first:
            entry["first"] = first[entry["name"]].shape
    flag = StepFlag.of(graph) if feedback or program.when else None
    outputs = [_entry(program, y) for y in dict.fromkeys(graph.outputs)]
    return {"inputs": inputs, "outputs": outputs, "step_flag": flag and asdict(flag)}


def _entry(program: Program, value: ir.Value) -> dict[str, Any]:
    """Describe a tensor. An export may declare no type, and a wrong rank for an output: its port has the real ones."""
    name = value.name or ""
    port = program.ports.outputs.get(name)
    kind = port.type if port else None
    if value.dtype is not None:
        kind = "string" if value.dtype == ir.DataType.STRING else numpy_dtype(value.dtype).name
    shape = None if value.shape is None else list(map(_size, value.shape))
    if port and (shape is None or len(shape) != port.rank):
        shape = [None] * port.rank
    return {"name": name, "type": kind, "shape": shape}


def _size(size: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(size, int):
        return size if size >= 0 else None
    return None if not size.value or "?" in size.value else size.value
