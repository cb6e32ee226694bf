"""Every node that TensorRT can't take as it is, grouped by cause."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from workbench.check.verdict.parser_answers import ACCEPTED, ParserAnswer
from workbench.compile.conversion.bodies import copies_in
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.extensions import has_own_importer
from workbench.compile.conversion.step import Port, Step
from workbench.model.scopes import recorded_modules
from workbench.rewrites.blocks.widening import WIDER_TYPES
from workbench.support.wording import counted, listed

UNFIXED = frozenset({"unsupported", "invalid"})

_WIDENING_RULES = ("widen-types", "cast-in-wider-type")
_SENTENCE_GAP = re.compile(r"(?<=\.) ")
_IMPORTED = "Your importer converts it, but trtexec has only NVIDIA's parser."
_BUILD_IT_HERE = "Build the engine with `build()` or `workbench convert`. For trtexec, write a rewrite in its place."
_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)


@dataclass(frozen=True, repr=False)
class Blocker:
    """A blocker holds the nodes that TensorRT can't take for one cause. Its reason and source are the first one's.

    Attributes:
        op: Their operator.
        nodes: Their names. Empty if the cause is the whole model's.
        status: A status of the support table, "refused" where only NVIDIA objects, or "unverified" where only the
            workbench does.
        reason: The cause, with the value found and the limit.
        fix: What a repair does about it, or the way out.
        rule: The rewrite that fixes it, or that is on offer. Empty if there is none.
        nvidia: What NVIDIA's parser says.
        source: The PyTorch module and source line, where the exporter recorded them.
        inheriting: Those of `nodes` that only read a type which TensorRT lacks, from one of the others.
        imported: Whether your own importer converts them, which trtexec doesn't have.

    Example:
        >>> blocker = wb.load(sample_folder("broken") / "model.onnx").blockers(quick=True)[0]
        >>> blocker.nodes, blocker.status, blocker.rule
        (('/spectrum/DFT',), 'rewritten', 'dft-as-matmul')
    """

    op: str
    status: str
    nodes: tuple[str, ...]
    reason: str
    fix: str
    rule: str
    nvidia: str
    source: str
    inheriting: tuple[str, ...] = ()
    imported: bool = False

    def __repr__(self) -> str:
        headline = self.op
        details = {}
        if self.nodes:
            headline += f", {counted(len(self.nodes) - len(self.inheriting), 'node')}"
            if self.inheriting:
                headline += f" and {len(self.inheriting):,} after"
            details["nodes"] = listed(self.nodes, most=3)
        details |= {"reason": self.reason, "fix": self.fix, "NVIDIA": self.nvidia, "source": self.source}
        lines = (f"  {label:7}{text}" for label, text in details.items() if text)
        return "\n".join([f"{headline}: {self.status}", *lines])


def model_blocker(status: str, reason: str, fix: str, answer: ParserAnswer = ACCEPTED) -> Blocker:
    """Return a blocker whose cause is not a node's importer."""
    return Blocker("The model", status, (), reason, fix, "", str(answer), "")


def find_blockers(conversion: Conversion, steps: Sequence[Step], answers: Sequence[ParserAnswer]) -> list[Blocker]:
    """Return a blocker for each cause. Those that no rewrite fixes come first."""
    groups: dict[Hashable, list[Blocker]] = {}
    nodes = {node.name: node for node in conversion.model.graph.all_nodes()}
    carriers: dict[tuple[str, str], Hashable] = {}
    for step, answer in zip(steps, answers, strict=True):
        for cause, found, culprit in _blockers_of(step, answer, nodes):
            if found.status == "refused" and _is_imported(step, nodes, conversion.model):
                found = replace(found, reason=_IMPORTED, fix=_BUILD_IT_HERE, imported=True)
            key: Hashable = (found.op, found.status, found.imported, cause)
            if found.rule in _WIDENING_RULES:
                source = _source_of_type(culprit, key, carriers)
                if source is not None:
                    key = source
                    found = replace(found, inheriting=found.nodes)
            groups.setdefault(key, []).append(found)
    blockers = [_merged(group) for group in groups.values()]
    for change in conversion.model_changes:
        blockers.append(model_blocker("rewritten", change.caveat, f"{change.rule}: {change.summary}"))
    return sorted(blockers, key=lambda blocker: blocker.status == "rewritten")


def _is_imported(step: Step, nodes: dict[str | None, ir.Node], model: ir.Model) -> bool:
    """Return whether the user's importer has made layers of the node, or of one in its bodies."""
    made = (nodes[each.node] for each in step.walk() if each.status == "native" and each.node in nodes)
    return any(has_own_importer(node, node.version or model.opset_imports.get(node.domain, 1)) for node in made)


def _source_of_type(step: Step, key: Hashable, carriers: dict[tuple[str, str], Hashable]) -> Hashable | None:
    """Return the key of the blocker from which `step` inherits a type that TensorRT lacks, if there is one.

    `carriers` has that key for each tensor of such a type so far, by its name and the status of the blocker.
    """
    inputs = [(port.name, step.status) for port in step.inputs if _is_lacking(port)]
    outputs = [(port.name, step.status) for port in step.outputs if _is_lacking(port)]
    source = next((carriers[tensor] for tensor in inputs if tensor in carriers), None)
    for tensor in (*inputs, *outputs):
        carriers.setdefault(tensor, key if source is None else source)
    return source


def _is_lacking(port: Port) -> bool:
    return port.value is not None and port.value.type.dtype in WIDER_TYPES


def _merged(group: Sequence[Blocker]) -> Blocker:
    first = group[0]
    nodes = tuple(dict.fromkeys(node for each in group for node in each.nodes))
    heirs = [each for each in group if each.inheriting]
    own = {node for each in group if not each.inheriting for node in each.nodes}
    inheriting = tuple(node for node in nodes if node not in own)
    if not inheriting:
        return replace(first, nodes=nodes)
    ops = listed(dict.fromkeys(each.op for each in heirs))
    reason = f"{first.reason} The type is only inherited by {counted(len(inheriting), 'later node')}: {ops}."
    # A later node's rewrite may have a caveat that the source's lacks.
    sentences = (sentence for each in (first, *heirs) for sentence in _SENTENCE_GAP.split(each.fix))
    fix = " ".join(dict.fromkeys(sentences))
    return replace(first, nodes=nodes, reason=reason, fix=fix, inheriting=inheriting)


def _blockers_of(
    step: Step, answer: ParserAnswer, nodes: dict[str | None, ir.Node]
) -> Iterator[tuple[Hashable, Blocker, Step]]:
    """Give the blockers of one step, each with a key that is the same for the same cause, and the step at fault."""
    causes = list(_causes(step))
    for cause in causes:
        found = cause.diagnostic
        assert found is not None
        rule = cause.change.rule if cause.change else found.fix
        name = cause.source if cause.source in nodes else step.node
        blamed = (name, cause.change.culprit) if cause.change and cause.change.culprit else (name,)
        # One check may refuse several types, and each has a way out of its own.
        types = frozenset(port.value.type.dtype for port in cause.inputs if port.value)
        blocker = Blocker(
            cause.op, cause.status, blamed, found.cause, cause.fix, rule, str(answer), source_of(nodes[name])
        )
        yield rule or (found.check or found.cause, types), blocker, cause
    if not causes and step.converted and answer.objects:
        if answer.kind == "build fails":
            reason = "The workbench converts it, but TensorRT makes no engine that runs."
            fix = "Try a repair."
        else:
            reason = "The workbench converts it, but NVIDIA's parser, which trtexec uses, does not."
            fix = "Build the engine with the workbench, or try a repair."
        source = source_of(nodes[step.node])
        yield answer.kind, Blocker(step.op, "refused", (step.node,), reason, fix, "", str(answer), source), step


def _causes(step: Step) -> Iterator[Step]:
    """Give the step itself, or the ones in its subgraphs or its function that are at fault."""
    # Under a rewrite only the user's own nodes count, as where a branch is inlined.
    parts = [each for _, each in copies_in(step)] if step.change else step.inner
    inner = [cause for each in parts for cause in _causes(each)]
    own = step.diagnostic if step.status != "blocked" else None
    for cause in inner:
        found = cause.diagnostic
        if own and found and not step.change and (found.cause, found.location) == (own.cause, own.location):
            # The node around it fails for the same cause, and adds what its own rewrites could do.
            yield replace(cause, diagnostic=own)
            own = None
        else:
            yield cause
    if own:
        yield step


def source_of(node: ir.Node) -> str:
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace") or node.doc_string or ""
    frames = [(m[1] or m[3], m[2] or m[4]) for m in _FRAME.finditer(trace)]
    own = [f"{file}:{line}" for file, line in frames if not re.search(r"[\\/]torch[\\/]", file)]
    # The newer exporter lists the innermost frame last, and the older one first.
    place = own[-1 if 'File "' in trace else 0] if own else ""
    return ", ".join(filter(None, (_module(node), place)))


def _module(node: ir.Node) -> str:
    names = recorded_modules(node)
    kinds = recorded_modules(node, "class_hierarchy")
    if not (names and kinds):
        return ""
    return f"{names[-1]} ({kinds[-1]})" if names[-1] else kinds[-1]
