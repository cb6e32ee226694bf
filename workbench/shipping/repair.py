"""A repaired model, checked against onnxruntime and by a real build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx

from workbench.accuracy.metrics import difference
from workbench.engines.building import build_engines
from workbench.model import to_proto
from workbench.model.reference import run_reference
from workbench.model.structure import RANDOM_OPS
from workbench.network.dtypes import Array
from workbench.program.building import build_stage_with_parser
from workbench.program.program import Program
from workbench.rewrites.registry import Change
from workbench.runners import cpu
from workbench.support.errors import BadInput, WorkbenchError
from workbench.support.files import PathLike
from workbench.support.wording import counted
from workbench.trt.client import is_installed

TOLERANCE = 1e-2


@dataclass(frozen=True, repr=False)
class Repair:
    changes: tuple[Change, ...]
    error: float | None
    """The worst relative L2 error of an output against the original's, in onnxruntime. None if that can't be run."""
    built: bool
    """Whether NVIDIA's parser built an engine of each stage. False only where TensorRT is not installed."""
    notes: tuple[str, ...]
    _program: Program = field(compare=False)
    _protected: tuple[Path, ...] = ()

    @cached_property
    def stages(self) -> list[onnx.ModelProto]:
        """Usually one. An input of a later stage is the model's input, or an earlier stage's output, of that name."""
        return [to_proto(stage.model) for stage in self._program.stages]

    @property
    def on_host(self) -> list[bool]:
        """For each stage, whether it is for onnxruntime and not for TensorRT."""
        return [stage.on_host for stage in self._program.stages]

    def save(self, path: PathLike) -> list[Path]:
        """Write the model to `path`, or its stages to `name.1.onnx`, `name.2.onnx` and so on."""
        return self._program.save(path, self._protected)

    def __repr__(self) -> str:
        stages = len(self._program.stages)
        lines = [counted(len(self.changes), "change") + (f", {stages} stages." if stages > 1 else ".")]
        groups: dict[tuple[str, str, str], list[str]] = {}
        for change in self.changes:
            groups.setdefault((change.rule, change.summary, change.caveat), []).append(change.node)
        for (rule, summary, caveat), nodes in groups.items():
            where = f" at {nodes[0]}" * bool(nodes[0]) + f" and {len(nodes) - 1} more" * (len(nodes) > 1)
            lines.append(f"  {rule}{where}: {summary} {caveat}".rstrip())
        if self.error is not None:
            lines.append(f"In onnxruntime the outputs differ from the original's by {self.error:.2g} (relative L2).")
        lines += ["NVIDIA's parser builds it."] * self.built
        return "\n".join([*lines, *self.notes])


def repair(program: Program, inputs: Mapping[str, Array], protected: tuple[Path, ...]) -> Repair:
    """Raises `EngineError` if NVIDIA's parser makes no engine of a stage."""
    notes, can_build = list(map(str, program.declined)), is_installed(program.options.target)
    if can_build:
        notes += build_engines(program, inputs, program.options, build_stage_with_parser).ranges
    else:
        notes.append("TensorRT is not installed, so no engine was built.")
    error = _error(program, inputs, notes)
    return Repair(program.changes, error, can_build, tuple(notes), program, protected)


def _error(program: Program, inputs: Mapping[str, Array], notes: list[str]) -> float | None:
    try:
        got = cpu.run(program, inputs, lambda stage, feeds: run_reference(stage.model, feeds))
    except BadInput as refusal:
        notes.append(f"The result could not be run, so its values are unchecked. {refusal.diagnostic.cause}")
        return None
    try:
        found = difference(got, run_reference(program.original, inputs))
    except WorkbenchError as refusal:
        notes.append(f"The original can't be run, so the two are not compared. {refusal.diagnostic.cause}")
        return None
    if found and not found.relative_l2 <= TOLERANCE:
        is_random = any(node.op_type in RANDOM_OPS for node in program.original.graph.all_nodes())
        notes.append("The model draws random numbers, so no two runs agree." if is_random else "Warning: they differ.")
    return found.relative_l2 if found else None
