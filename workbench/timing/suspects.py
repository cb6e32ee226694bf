"""The parts of a program that an engine may run slowly, and the findings that its plan then bears out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.model.structure import every_node, operators_of
from workbench.network import dims
from workbench.rewrites.editing import user_node_of
from workbench.rewrites.registry import RESPELL_ATTENTION, SUM_WITHOUT_LOOP
from workbench.rewrites.speed.attention_obstacles import (
    Obstacle,
    lasting_obstacles,
    spelling_obstacles,
    type_obstacles,
)
from workbench.rewrites.speed.attention_paths import attention_in
from workbench.rewrites.speed.running_sums import running_sums_in
from workbench.support.wording import counted
from workbench.targets import features
from workbench.targets.kernels import Kernel
from workbench.targets.target import Target
from workbench.trt.plan.engine_plan import EnginePlan, main_steps
from workbench.trt.plan.findings import Finding
from workbench.trt.plan.slow_steps import findings_in
from workbench.trt.plan.steps import EngineStep

_MERGED = Obstacle("merged", "its first product is merged with another of the same queries", "")
_UNKNOWN = Obstacle(
    "unknown",
    "of something that the workbench can't name",
    "Write it as MatMul, a scale, a mask, Softmax and MatMul, on tensors of [batch, heads, length, size].",
)


@dataclass(frozen=True)
class Attention:
    """An attention of the program, in terms of the user's nodes."""

    first: str
    softmax: str
    second: str
    nodes: tuple[str, ...]
    obstacles: tuple[Obstacle, ...]
    rewrite: str
    """The rewrite that may remove those obstacles, if there is one."""

    def is_unfused_in(self, plan: EnginePlan) -> bool:
        """A softmax that is in no step was folded away, and tiny products have no kernel of their own to save."""
        steps = plan.steps_of(self.softmax)
        has_product = any(step.is_heavy for node in (self.first, self.second) for step in plan.steps_of(node))
        return bool(steps) and has_product and not any(step.is_attention for step in steps)


@dataclass(frozen=True)
class Loop:
    """A node that is no loop in the model, and that the target runs as one."""

    node: str
    op: str
    turns: int = 1
    """Its turns for the loaded inputs, where the plan shows one kernel in its place and the data doesn't decide."""
    rewrite: str = ""

    def steps_in(self, plan: EnginePlan) -> tuple[EngineStep, ...]:
        """Return its steps. A running sum may be only a part of what a rewrite made of the node."""
        steps = plan.steps_of(self.node)
        if plan.ops.get(self.node) == self.op:
            return steps
        return tuple(step for step in steps if "Cums" in step.operations)


@dataclass(frozen=True)
class Suspects:
    attention: tuple[Attention, ...]
    loops: tuple[Loop, ...]
    target: Target

    def further_turns(self, plan: EnginePlan) -> list[int]:
        """Return, for each step, the turns of loops that the plan doesn't list. Each launches a kernel at least."""
        turns = dict.fromkeys(map(id, plan.steps), 0)
        for loop in self.loops:
            for step in loop.steps_in(plan)[-1:]:
                turns[id(step)] += loop.turns - 1
        return [turns[id(step)] for step in plan.steps]


def suspects_of(program: Program, sizes: Mapping[str, int]) -> Suspects:
    """Return the suspects of a program. `sizes` has the greatest value of each dynamic size that is built for."""
    stages = [stage for stage in program.stages if not stage.on_host]
    ops = operators_of(program.original)
    attention = (each for stage in stages for each in _attention_of(stage, sizes, ops))
    loops = (each for stage in stages for each in _loops_of(stage, program, ops))
    return Suspects(tuple(attention), tuple(loops), program.options.target)


def explained(plan: EnginePlan, suspects: Suspects, products: Mapping[str, Kernel], *, is_classic: bool) -> EnginePlan:
    """Return `plan` with all its findings: those of its steps, and those that only the model tells."""
    channels = {node: each.channels[0] for node, each in products.items() if plan.ops.get(node) == "Conv"}
    of_steps = findings_in(plan.steps, is_classic=is_classic, channels=channels)
    findings = (*_unfused_attention(plan, suspects, is_classic), *_loops(plan, suspects), *of_steps)
    return replace(plan, explained=findings)


def _attention_of(stage: Stage, sizes: Mapping[str, int], ops: Mapping[str, str]) -> Iterator[Attention]:
    for path in attention_in(stage.model.graph, stage.values, stage.model.opset_imports.get("", 0)):
        lasting = (*type_obstacles(path), *lasting_obstacles(path, sizes))
        obstacles = lasting or tuple(spelling_obstacles(path))
        rewrite = RESPELL_ATTENTION.name if obstacles and not lasting else ""
        first, softmax, second = map(user_node_of, (path.first.node, path.softmax.nodes[-1], path.second.node))
        nodes = tuple(name for name in dict.fromkeys(map(user_node_of, path.nodes)) if name in ops)
        yield Attention(first, softmax, second, nodes, obstacles, rewrite)


def _loops_of(stage: Stage, program: Program, ops: Mapping[str, str]) -> Iterator[Loop]:
    if not program.options.target.has(features.CUMULATIVE_LAYER):
        for found in running_sums_in(stage.model.graph, stage.values):
            if found.length != 1:
                turns = dims.evaluate(found.length, program.sizes.sample) or 1
                yield Loop(user_node_of(found.node), "CumSum", turns, SUM_WITHOUT_LOOP.name)
    own = {node.name for node in every_node(program.original.graph) if node.op_type in ("Loop", "Scan")}
    for node in every_node(stage.model.graph):
        origin = user_node_of(node)
        if node.op_type in ("Loop", "Scan") and origin in ops and origin not in own:
            yield Loop(origin, ops[origin])


def _unfused_attention(plan: EnginePlan, suspects: Suspects, is_classic: bool) -> Iterator[Finding]:
    groups: dict[tuple[Obstacle, ...], list[Attention]] = {}
    for each in suspects.attention:
        if each.is_unfused_in(plan):
            merged = (_MERGED,) if (each.rewrite or not each.obstacles) and _is_merged(each, plan) else ()
            groups.setdefault((*each.obstacles, *merged) or (_UNKNOWN,), []).append(each)
    for obstacles, members in groups.items():
        causes = ", and because ".join(obstacle.cause for obstacle in obstacles)
        message = (
            f"Attention that is not fused, and so stores its scores: {len(members):,} of {len(suspects.attention):,}, "
            f"because {causes}."
        )
        if is_classic:
            message += " That is TensorRT-RTX's plan, and classic TensorRT may fuse other forms."
        hint = " ".join(filter(None, (obstacle.way_out for obstacle in obstacles))) or _UNKNOWN.way_out
        if members[0].rewrite:
            hint += f" The rewrite '{members[0].rewrite}' does so."
        steps = _steps_of(plan, (node for each in members for node in (each.first, each.softmax, each.second)))
        nodes = tuple(dict.fromkeys(node for each in members for node in each.nodes))
        yield Finding("unfused attention", message, hint, steps, nodes, members[0].rewrite)


def _is_merged(attention: Attention, plan: EnginePlan) -> bool:
    """DeBERTa multiplies its queries by the keys and by the positions, and the builder makes one product of both."""
    beside = (node for step in main_steps(plan, attention.first) if step.is_heavy for node in step.nodes)
    return any(plan.ops.get(node) in ("MatMul", "Einsum") and node not in attention.nodes for node in beside)


def _loops(plan: EnginePlan, suspects: Suspects) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[Loop]] = {}
    for loop in suspects.loops:
        if loop.steps_in(plan):
            groups.setdefault((loop.op, loop.rewrite), []).append(loop)
    for (op, rewrite), loops in groups.items():
        nodes = tuple(dict.fromkeys(loop.node for loop in loops))
        turns = sum(loop.turns for loop in loops)
        size = counted(len(nodes), "node")
        if turns > len(loops):
            size += f", with {turns:,} turns for the loaded inputs"
        title = suspects.target.title
        if rewrite:
            major, minor = features.CUMULATIVE_LAYER.since or (0, 0)
            message = f"{title} runs {op} as a loop: {size}."
            hint = f"TensorRT has a layer for it from {major}.{minor} on. The rewrite '{rewrite}' needs no loop."
        else:
            message = f"{op} is rewritten as a loop, since {title} can't take it as it is: {size}."
            hint = "blockers() says why, and compatibility() which releases take it. cut(before=...) leaves it out."
        steps = tuple(dict.fromkeys(step.name for loop in loops for step in loop.steps_in(plan)))
        yield Finding("loop", message, hint, steps, nodes, rewrite)


def _steps_of(plan: EnginePlan, nodes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.name for node in nodes for step in plan.steps_of(node)))
