"""Every node that TensorRT can't take as it is, grouped by cause."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.conversion.conversion import Conversion
from workbench.conversion.step import Step
from workbench.diagnosis.verdicts import ACCEPTED
from workbench.model.scopes import recorded_modules
from workbench.support.wording import counted, listed

_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)
_NAMES_AND_NUMBERS = re.compile(r"'[^']*'|\[[^\]]*\]|\d+")


@dataclass(frozen=True, repr=False)
class Blocker:
    """The nodes that share one cause. The reason and the source are those of the first."""

    op: str
    status: str
    """As in the support table, or "refused" where only NVIDIA's parser objects."""
    nodes: tuple[str, ...]
    reason: str
    fix: str
    rule: str
    """The rewrite that mends it, or that is on offer. Empty if there is none."""
    nvidia: str
    source: str
    """The PyTorch module and source line, where the exporter recorded them."""

    def __repr__(self) -> str:
        details = {"nodes": listed(self.nodes, most=3), "reason": self.reason, "fix": self.fix}
        details |= {"NVIDIA": self.nvidia, "source": self.source}
        lines = (f"  {label:7}{text}" for label, text in details.items() if text)
        return "\n".join([f"{self.op}, {counted(len(self.nodes), 'node')}: {self.status}", *lines])


def find_blockers(conversion: Conversion, verdicts: Sequence[str]) -> list[Blocker]:
    """Those that nothing mends come first."""
    groups: dict[tuple[str, ...], list[Blocker]] = {}
    nodes = {node.name: node for node in conversion.model.graph.all_nodes()}
    for step, verdict in zip(conversion.finish(), verdicts, strict=True):
        for found in _blockers_of(step, verdict, nodes):
            cause = found.rule or _NAMES_AND_NUMBERS.sub("", found.reason)
            groups.setdefault((found.op, found.status, cause), []).append(found)
    merged = [
        Blocker(**{**vars(group[0]), "nodes": tuple(dict.fromkeys(found.nodes[0] for found in group))})
        for group in groups.values()
    ]
    return sorted(merged, key=lambda blocker: blocker.status == "rewritten")


def _blockers_of(step: Step, verdict: str, nodes: dict[str | None, ir.Node]) -> Iterator[Blocker]:
    causes = list(_causes(step))
    for cause in causes:
        assert cause.diagnostic is not None
        rule = cause.change.rule if cause.change else cause.diagnostic.fix
        source = source_of(nodes.get(cause.node) or nodes[step.node])
        yield Blocker(cause.op, cause.status, (step.node,), cause.diagnostic.cause, cause.fix, rule, verdict, source)
    if not causes and step.converted and verdict != ACCEPTED and not verdict.startswith("not asked"):
        reason = "The workbench converts it, but NVIDIA's parser, which trtexec uses, does not."
        fix = "Build the engine with the workbench, or try a repair."
        yield Blocker(step.op, "refused", (step.node,), reason, fix, "", verdict, source_of(nodes[step.node]))


def _causes(step: Step) -> Iterator[Step]:
    """The step itself, or the ones in its subgraphs or its function that are at fault."""
    inner = [] if step.change else [cause for each in step.inner for cause in _causes(each)]
    yield from inner
    repeats_inner = any(cause.diagnostic == step.diagnostic for cause in inner)
    if step.diagnostic and step.status != "blocked" and not repeats_inner:
        yield step


def source_of(node: ir.Node) -> str:
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace") or node.doc_string or ""
    frames = [(m[1] or m[3], m[2] or m[4]) for m in _FRAME.finditer(trace)]
    own = [f"{file}:{line}" for file, line in frames if not re.search(r"[\\/]torch[\\/]", file)]
    # The newer exporter lists the innermost frame last, and the older one first.
    place = own[-1 if 'File "' in trace else 0] if own else ""
    return ", ".join(filter(None, (_module(node), place)))


def _module(node: ir.Node) -> str:
    names, kinds = recorded_modules(node), recorded_modules(node, "class_hierarchy")
    if not (names and kinds):
        return ""
    return f"{names[-1]} ({kinds[-1]})" if names[-1] else kinds[-1]
