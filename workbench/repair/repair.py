"""A repaired model, checked against onnxruntime and by a real build."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from workbench.accuracy.metrics import Difference
from workbench.conversion.conversion import Conversion
from workbench.model import save_model, to_proto
from workbench.model.reference import run_reference
from workbench.model.structure import RANDOM_OPS
from workbench.network.dtypes import Array
from workbench.repair.chain import Chain, candidate_chains
from workbench.rewrites.registry import Change
from workbench.support.errors import BadInput, EngineError, WorkbenchError
from workbench.support.files import PathLike, numbered
from workbench.support.wording import counted
from workbench.trt.client import is_installed
from workbench.trt.engine import BuildOptions, Refusal
from workbench.trt.nvidia import build_with_parser

TOLERANCE = 1e-2


@dataclass(frozen=True, repr=False)
class Repair:
    changes: tuple[Change, ...]
    error: float | None
    """The worst relative L2 error of an output against the original's, in onnxruntime. None if that can't be run."""
    built: bool
    """Whether NVIDIA's parser built an engine of each stage. False only where TensorRT is not installed."""
    notes: tuple[str, ...]
    _chain: Chain = field(compare=False)
    _protected: tuple[Path, ...] = ()

    @cached_property
    def stages(self) -> list[onnx.ModelProto]:
        """Usually one. An input of a later stage is the model's input, or an earlier stage's output, of that name."""
        return [to_proto(stage.model) for stage in self._chain.stages]

    @property
    def on_host(self) -> list[bool]:
        """For each stage, whether it is for onnxruntime and not for TensorRT."""
        return [stage.on_host for stage in self._chain.stages]

    def save(self, path: PathLike) -> list[Path]:
        """Write the model to `path`, or its stages to `name.1.onnx`, `name.2.onnx` and so on."""
        paths = numbered(path, len(self._chain.stages))
        for stage, destination in zip(self._chain.stages, paths, strict=True):
            save_model(stage.model, destination, protect=self._protected)
        return paths

    def __repr__(self) -> str:
        stages = len(self._chain.stages)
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


def repair(
    conversion: Conversion, inputs: Mapping[str, Array], options: BuildOptions, protected: Sequence[Path]
) -> Repair:
    can_build, refusal = is_installed(options.target), None
    for chain in _attempts(conversion) if can_build else [*candidate_chains(conversion)][-1:]:
        values, notes = _run(chain, inputs)
        has_run = not notes
        refusal = _first_refusal(chain, values, options, notes) if can_build else None
        if refusal is None:
            error = _error(conversion.model, inputs, values, notes) if has_run else None
            notes += ["TensorRT is not installed, so no engine was built."] * (not can_build)
            return Repair(tuple(chain.changes), error, can_build, tuple(notes), chain, tuple(protected))
    assert refusal is not None
    raise EngineError(
        f"NVIDIA's parser still refuses the model{f' at {refusal.node!r}' if refusal.node else ''}. {refusal.cause}",
        hint="No rewrite is known for this. `workbench reduce` finds the smallest model that shows it.",
        stage=refusal.stage,
    )


def _attempts(conversion: Conversion) -> Iterator[Chain]:
    yield from candidate_chains(conversion)
    # Folding is the one remedy that needs no diagnosis.
    yield from candidate_chains(conversion, fold=True)


def _run(chain: Chain, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], list[str]]:
    try:
        return chain.run(inputs, lambda number, feeds: run_reference(chain.stages[number].model, feeds)), []
    except BadInput as error:
        if len(chain.stages) > 1:
            raise
        return dict(inputs), [f"The result could not be run, so its values are unchecked. {error.diagnostic.cause}"]


def _first_refusal(chain: Chain, values: Mapping[str, Array], whole: BuildOptions, notes: list[str]) -> Refusal | None:
    for number, stage in enumerate(chain.stages):
        refusal = None
        for options in () if stage.on_host else chain.profiles(number, values, whole):
            answer = build_with_parser(stage.model, options)
            if not (refusal := answer if isinstance(answer, Refusal) else None):
                notes += chain.handed_ranges(number, options)
                break
        if refusal:
            return refusal
    return None


def _error(model: ir.Model, inputs: Mapping[str, Array], got: Mapping[str, Array], notes: list[str]) -> float | None:
    try:
        wanted = run_reference(model, inputs)
    except WorkbenchError as refusal:
        notes.append(f"The original can't be run, so the two are not compared. {refusal.diagnostic.cause}")
        return None
    error = max((_relative_error(got[name], reference) for name, reference in wanted.items()), default=0.0)
    if not error <= TOLERANCE:
        is_random = any(node.op_type in RANDOM_OPS for node in model.graph.all_nodes())
        notes.append("The model draws random numbers, so no two runs agree." if is_random else "Warning: they differ.")
    return error


def _relative_error(got: Array, wanted: Array) -> float:
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind in "OSU":
        return 0.0 if np.array_equal(got, wanted) else float("inf")
    return Difference().add(got, wanted).relative_l2
