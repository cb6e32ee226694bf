"""Holding an edit to doing the same outside the model."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from workbench.check import tolerances
from workbench.data.metrics.difference import Difference
from workbench.editing.tensors import ModelTensors, part_of, run_anyhow, run_converted
from workbench.model.reference import run_reference
from workbench.model.structure import RANDOM_OPS, every_node
from workbench.network.dtypes import BFLOAT16, FLOAT16, Array
from workbench.rewrites.opsets import raise_opset
from workbench.support.errors import CheckFailed
from workbench.support.notes import Note
from workbench.targets.target import Target

_TOLERANCES = {FLOAT16: tolerances.FP16, BFLOAT16: tolerances.COARSE}


def require_same(found: Mapping[str, Array], wanted: Mapping[str, Array], what: str, outside: str) -> None:
    """Raise unless each of the `wanted` arrays is found, but for rounding."""
    for name, array in wanted.items():
        error = Difference().add(found[name], array).relative_l2
        tolerance = _TOLERANCES.get(array.dtype, tolerances.FP32)
        if not error <= tolerance:
            cause = f"{what} differs from {outside}: '{name}' has an error of {error:.3g}, past {tolerance:g}."
            raise CheckFailed(cause, hint="The edit was not made. Do this step outside the model.")


def require_like_numpy(
    part: ir.Model, inputs: Mapping[str, Array], wanted: Mapping[str, Array], target: Target, what: str
) -> None:
    """Hold new nodes to NumPy's results, both in onnxruntime and as the layers that they become for the target."""
    require_same(run_reference(part, inputs), wanted, f"In onnxruntime, {what}", "NumPy's")
    require_same(run_converted(part, inputs, target), wanted, f"Converted for {target.title}, {what}", "NumPy's")


def draws_at_random(model: ir.Model) -> bool:
    return any(node.op_type in RANDOM_OPS for node in every_node(model.graph))


def copy_at_opset(tensors: ModelTensors, least: int) -> tuple[ir.Model, list[Note]]:
    """Return a copy of the model in which the new nodes can be spelled, and a note if its opset had to be raised."""
    model = tensors.model.clone()
    own = model.opset_imports.setdefault("", least)
    if own >= least:
        return model, []
    raise_opset(model, least)
    return model, [Note.info("opset-raised", f"The opset is raised from {own} to {least}, which the new nodes need.")]


def require_unchanged(
    model: ir.Model, inputs: Mapping[str, Array], wanted: Mapping[str, Array], target: Target
) -> None:
    """Raise unless a model whose opset was raised still gives the `wanted` tensors."""
    values = [y for node in model.graph for y in node.outputs if y.name in wanted]
    part = part_of(model, values)
    if values and not draws_at_random(part):
        found = run_anyhow(part, inputs, target)
        require_same(found, {name: wanted[name] for name in found}, "At the new opset, the model", "the original")
