"""Outputs whose declared element type the parser of a release refuses."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from workbench.compile.conversion.workspace import Workspace
from workbench.model.schemas import onnx_dtype
from workbench.rewrites.registry import Change
from workbench.targets import features
from workbench.targets.target import Target

_INDICES = (ir.DataType.INT32, ir.DataType.INT64)


def output_declarations(model: ir.Model, workspace: Workspace, target: Target) -> Iterator[Change]:
    """Give a change for each such output of `model`. A program declares every output as it is computed."""
    if target.release is None:  # The parser of TensorRT-RTX is asked itself.
        return
    for declared, value in zip(model.graph.outputs, workspace.model.graph.outputs, strict=True):
        tensor = workspace.tensors.get(value)
        is_retyped = value.dtype != declared.dtype
        if tensor is None or is_retyped:
            continue
        if fault := _fault(declared.dtype, onnx_dtype(tensor.dtype), target):
            summary = f"The output '{declared.name}' is declared as {tensor.dtype.name}."
            cause = f"NVIDIA's parser refuses the output '{declared.name}' as the file has it: {fault}."
            yield Change("declare-output-type", "", summary, cause)


def _fault(declared: ir.DataType | None, computed: ir.DataType, target: Target) -> str | None:
    if declared in (None, ir.DataType.UNDEFINED):
        return "it has no element type"
    if declared == computed or computed not in _INDICES:
        return None
    # A parser without int64 reads it as int32, in the declaration too.
    is_refused = computed == ir.DataType.INT32 if target.has(features.INT64) else declared not in _INDICES
    return "it holds integers, but is declared as another type" if is_refused else None
