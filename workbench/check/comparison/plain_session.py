"""The second figure: against the onnxruntime session that a user would open."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.data.metrics.difference import output_error
from workbench.devices.cpu import OnnxRuntime
from workbench.devices.device import Tensors
from workbench.model.external import is_large
from workbench.model.reference import run_plainly
from workbench.model.structure import RANDOM_OPS
from workbench.network.dtypes import FLOAT16, Array
from workbench.support.errors import BadInput
from workbench.support.notes import Note

# A session packs the weights of these for integer kernels, or fuses them into such.
_FUSED = ("MatMulNBits", "MatMulBnb4", "DequantizeLinear", "DynamicQuantizeLinear")


class _PlainSessions(OnnxRuntime):
    def run_stage(self, program: Program, stage: Stage, feeds: Tensors) -> Tensors:
        return run_plainly(stage.model, feeds)


def plain_session_notes(
    program: Program, inputs: Mapping[str, Array], ours: Callable[[], Mapping[str, Any]], mask: Array | None = None
) -> list[Note]:
    """Compare `ours` with a plain session, for the models that one computes otherwise than node by node."""
    if not _computes_otherwise(program, [program.original]):
        return []
    lead = "Against a plain onnxruntime session, the worst output's error is"
    return [_second_figure(program.original, inputs, ours, mask, lead)]


def repair_session_notes(program: Program) -> list[Note]:
    """Give the figure that a user gets who opens the original and the repaired files in plain sessions."""
    if not _computes_otherwise(program, [program.original, *(stage.model for stage in program.stages)]):
        return []
    lead = "With each model in a plain onnxruntime session, whose fused kernels round in their own ways, they differ by"
    sample = program.sample
    return [_second_figure(program.original, sample, lambda: _PlainSessions().run(program, sample), None, lead)]


def _computes_otherwise(program: Program, models: Sequence[ir.Model]) -> bool:
    ops = {node.op_type for model in models for node in model.graph.all_nodes()}
    is_half = any(value.type.dtype == FLOAT16 for value in program.values.values())
    return (is_half or not ops.isdisjoint(_FUSED)) and ops.isdisjoint(RANDOM_OPS)


def _second_figure(
    model: ir.Model, inputs: Mapping[str, Array], ours: Callable[[], Mapping[str, Any]], mask: Array | None, lead: str
) -> Note:
    def note(text: str) -> Note:
        start = "The reference is onnxruntime node by node, with no fused or packed kernels."
        return Note.info("plain-session", f"{start} {text}")

    if is_large(model):
        return note("A plain session was not opened, since it would hold several copies of the weights.")
    try:
        wanted = run_plainly(model, inputs)
        found = ours()
    except BadInput as refusal:
        return note(f"A plain session gave no second figure. {refusal.diagnostic.cause}")
    error = output_error(found, {name: x for name, x in wanted.items() if name in found}, mask)
    return note(f"{lead} {error:.3g}.")
