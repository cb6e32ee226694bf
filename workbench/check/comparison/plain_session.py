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

PLAIN_SESSION = "plain-session"

# A session packs the weights of these for integer kernels, or fuses them into such.
_FUSED = ("MatMulNBits", "MatMulBnb4", "DequantizeLinear", "DynamicQuantizeLinear")
_MAY_DIFFER = "A default onnxruntime session may give another figure."


class _PlainSessions(OnnxRuntime):
    def run_stage(self, program: Program, stage: Stage, feeds: Tensors) -> Tensors:
        return run_plainly(stage.model, feeds)


def plain_session_notes(
    program: Program, inputs: Mapping[str, Array], ours: Callable[[], Mapping[str, Any]], mask: Array | None = None
) -> list[Note]:
    """Compare `ours` with a plain session, for the models that one computes otherwise than node by node."""
    if not _computes_otherwise(program, [program.original]):
        return []
    lead = "Against a default session, the worst output's error is"
    text = _second_figure(program, inputs, ours, mask, lead)
    return [Note.info(PLAIN_SESSION, f"The reference is onnxruntime node by node, with nothing fused. {text}")]


def repair_session_notes(program: Program) -> list[Note]:
    """Give the figure that a user gets who opens the original and the repaired files in plain sessions."""
    if not _operators([program.original]).isdisjoint(RANDOM_OPS):
        text = "Both were given the same random draws. In onnxruntime each draws its own, so they may differ there."
        return [Note.info(PLAIN_SESSION, text)]
    if not _computes_otherwise(program, [program.original, *(stage.model for stage in program.stages)]):
        return []
    lead = "In default onnxruntime sessions, which fuse nodes and so round in other ways, the two differ by"
    sample = program.sample
    text = _second_figure(program, sample, lambda: _PlainSessions().run(program, sample), None, lead)
    return [Note.info(PLAIN_SESSION, text)]


def _computes_otherwise(program: Program, models: Sequence[ir.Model]) -> bool:
    ops = _operators(models)
    return (_is_half(program) or not ops.isdisjoint(_FUSED)) and ops.isdisjoint(RANDOM_OPS)


def _operators(models: Sequence[ir.Model]) -> set[str]:
    return {node.op_type for model in models for node in model.graph.all_nodes()}


def _is_half(program: Program) -> bool:
    return any(value.type.dtype == FLOAT16 for value in program.values.values())


def _second_figure(
    program: Program, inputs: Mapping[str, Array], ours: Callable[[], Mapping[str, Any]], mask: Array | None, lead: str
) -> str:
    if is_large(program.original):
        return f"{_MAY_DIFFER} None was opened, since it would hold several copies of the weights."
    try:
        wanted = run_plainly(program.original, inputs)
        found = ours()
    except BadInput as refusal:
        return f"{_MAY_DIFFER} None gave one here. {refusal.diagnostic.cause}"
    error = output_error(found, {name: x for name, x in wanted.items() if name in found}, mask)
    if _is_half(program):
        lead = f"onnxruntime's CPU computes most FP16 operators in FP32. {lead}"
    return f"{lead} {error:.3g}."
