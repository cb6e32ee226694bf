"""The plan of an engine: its steps in order, and the memory that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.support.wording import counted
from workbench.trt.plan.findings import Finding
from workbench.trt.plan.slow_steps import findings_in
from workbench.trt.plan.steps import EngineStep, StepTensor

if TYPE_CHECKING:  # The worker imports this module, and starts sooner without pandas and SciPy.
    import pandas as pd

    from workbench.trt.plan.comparing import PlanComparison

_COLUMNS = ("step", "kind", "precision", "nodes", "ops", "inputs", "outputs", "formats", "weight_bytes", "tactic")


@dataclass(frozen=True, repr=False)
class EnginePlan:
    """An engine's plan has the steps that it runs, and what makes them slow.

    Attributes:
        table: A DataFrame with a row for each step. `nodes` holds a tuple of names. A chain of engines also has the
            column `stage`.
        findings: A `Finding` for each thing that costs speed. Where they have times, the slowest comes first.
        weight_bytes: The memory for weights, in bytes. None if TensorRT doesn't tell.
        activation_bytes: The memory for activations at the greatest shapes, with TensorRT's scratch space, in bytes.

    Example:
        >>> len(bench.engine_plan().table) < len(bench.convert())  # Nodes are fused.
        True
    """

    steps: tuple[EngineStep, ...]
    weight_bytes: int | None = None
    activation_bytes: int | None = None
    label: str = ""
    """The words that say which build this is."""
    ops: Mapping[str, str] = field(default_factory=dict)
    """The operator of each node of the model, in the model's order. Empty where no model is known."""
    explained: tuple[Finding, ...] | None = None
    """The findings, where the model or the steps' times have told more than the steps do."""

    @property
    def table(self) -> pd.DataFrame:
        """A row for each step. `nodes` holds a tuple of names. A chain of engines also has the column `stage`."""
        import pandas as pd

        table = pd.DataFrame([self._row(step) for step in self.steps], columns=list(_COLUMNS))
        return table.assign(**stage_column(self))

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings on what costs speed in this plan. Where they have times, the slowest comes first."""
        return tuple(findings_in(self.steps)) if self.explained is None else self.explained

    def compare(self, other: EnginePlan) -> PlanComparison:
        """Return two plans side by side: their totals, and the steps of each group of nodes.

        Args:
            other: The plan of another build of the same model.

        Example:
            >>> both = bench.engine_plan().compare(bench.engine_plan(precision="fp16"))
        """
        from workbench.trt.plan.comparing import ComparedBuild, compare_builds

        first = ComparedBuild(self.label, self.steps, self._totals())
        second = ComparedBuild(other.label, other.steps, other._totals())
        return compare_builds(first, second, {**other.ops, **self.ops})

    def steps_of(self, node: str) -> tuple[EngineStep, ...]:
        """Return a node's steps. It has none if it was folded away, or only computes or changes a shape.

        Args:
            node: The node's name.

        Example:
            >>> steps = bench.engine_plan().steps_of("/classifier/Gemm")
        """
        return tuple(self._steps_by_node.get(node, ()))

    @property
    def summary(self) -> str:
        sizes = {"weights": self.weight_bytes, "activations": self.activation_bytes}
        memory = "".join(f", {size / 1e6:.2f} MB of {what}" for what, size in sizes.items() if size is not None)
        return counted(len(self.steps), "step") + memory

    def __repr__(self) -> str:
        return f"<plan of {self.label or 'an engine'}: {self.summary}>"

    @cached_property
    def _steps_by_node(self) -> dict[str, list[EngineStep]]:
        found: dict[str, list[EngineStep]] = {}
        for step in self.steps:
            for node in step.nodes:
                found.setdefault(node, []).append(step)
        return found

    def _totals(self) -> dict[str, int | None]:
        totals = {
            "steps": len(self.steps),
            "weight bytes": self.weight_bytes,
            "activation bytes": self.activation_bytes,
        }
        totals |= Counter(f"steps in {step.precision}" for step in self.steps if step.precision)
        return totals | Counter(f"finding: {finding.kind}" for finding in self.findings for _ in finding.steps)

    def _row(self, step: EngineStep) -> tuple[object, ...]:
        ops = " + ".join(self.ops[node] for node in step.nodes if node in self.ops)
        inputs = ", ".join(map(str, step.inputs))
        outputs = ", ".join(map(str, step.outputs))
        sides = [_formats(step.inputs), _formats(step.outputs)]
        formats = " -> ".join(dict.fromkeys(side for side in sides if side))
        weights = sum(tensor.nbytes or 0 for tensor in step.constants)
        return step.name, step.kind, step.precision, step.nodes, ops, inputs, outputs, formats, weights, step.tactic


def with_nodes(plan: EnginePlan, nodes_of: Callable[[EngineStep], Iterable[str]], ops: Mapping[str, str]) -> EnginePlan:
    """Give each step its nodes, in the order of `ops`. Where there are `ops`, other names are dropped."""
    order = {name: position for position, name in enumerate(ops)}

    def ordered(names: Iterable[str]) -> tuple[str, ...]:
        if not ops:
            return tuple(dict.fromkeys(names))
        return tuple(sorted(order.keys() & names, key=order.__getitem__))

    return replace(plan, steps=tuple(replace(step, nodes=ordered(nodes_of(step))) for step in plan.steps), ops=ops)


def joined(stages: Sequence[EnginePlan | None], label: str, ops: Mapping[str, str]) -> EnginePlan:
    """Return one plan for a chain of engines, with their memory summed. None stands for the host."""
    first_number = 1 if len(stages) > 1 else 0
    present = {number: stage for number, stage in enumerate(stages, first_number) if stage}
    steps = tuple(replace(step, stage=number) for number, stage in present.items() for step in stage.steps)
    weights = _sum_if_known([stage.weight_bytes for stage in present.values()])
    activations = _sum_if_known([stage.activation_bytes for stage in present.values()])
    return EnginePlan(steps, weights, activations, label, ops)


def _sum_if_known(sizes: Sequence[int | None]) -> int | None:
    known = [size for size in sizes if size is not None]
    return sum(known) if len(known) == len(sizes) else None


def stage_column(plan: EnginePlan) -> dict[str, list[int]]:
    stages = [step.stage for step in plan.steps]
    return {"stage": stages} if any(stages) else {}


def main_steps(plan: EnginePlan, node: str) -> tuple[EngineStep, ...]:
    """Return the steps that do a node's work. TensorRT also names a product in steps that pad or rescale for it."""
    steps = plan.steps_of(node)
    return tuple(step for step in steps if step.is_heavy) or steps


def _formats(tensors: Iterable[StepTensor]) -> str:
    return ", ".join(dict.fromkeys(tensor.format for tensor in tensors if tensor.format))
