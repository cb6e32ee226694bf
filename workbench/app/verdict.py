"""The model and the verdict on it, for the app and for a notebook that is read with no kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape

import onnx_ir as ir

from workbench.app.findings import note_findings
from workbench.app.graph_data import Json, placed_nodes
from workbench.app.node_data import declared
from workbench.check.placement import summary_in
from workbench.check.verdict.blockers import UNFIXED, Blocker
from workbench.check.verdict.scope import suggested_range
from workbench.check.verdict.verdict import Verdict, steps_of
from workbench.compile.loaded import Loaded
from workbench.compile.setup import Setup
from workbench.data.axes import fixed_batch
from workbench.data.decoding import Decoder
from workbench.editing.edited import history
from workbench.model import Model
from workbench.model.external import all_tensors
from workbench.model.structure import every_node
from workbench.rewrites.registry import RULES, Choices
from workbench.samples import SAMPLES
from workbench.support.cards import card_of
from workbench.support.wording import counted
from workbench.targets.dla import DLA
from workbench.targets.platforms import PLATFORMS
from workbench.targets.releases import RELEASES
from workbench.targets.target import RTX_GENERATIONS

_TARGETS = [
    "rtx",
    *(f"rtx:sm{sm}" for sm in RTX_GENERATIONS),
    "classic",
    *(f"tensorrt:{release}" for release in RELEASES),
    *(f"{family}:{name}" for family, known in PLATFORMS.items() for name, each in known.items() if not each.doubt),
    *(f"jetpack:{name}:dla" for name, x in PLATFORMS["jetpack"].items() if DLA.is_in(x.release) and not x.doubt),
]
_MOST_CAUSES_IN_A_SUMMARY = 20


def model_data(loaded: Loaded) -> Json:
    graph = loaded.model.ir.graph
    sizes = (size for value in graph.inputs for size in value.shape or ())
    doubts = loaded.doubts  # The verdict shows these.
    unedited, _ = history(loaded)
    return {
        "name": _name(unedited.model),
        "about": _about(loaded),
        "inputs": [[value.name, declared(value)] for value in graph.inputs],
        "outputs": [[value.name, declared(value)] for value in graph.outputs],
        "notes": note_findings(note for note in loaded.notes if note not in doubts),
        "state": dict(loaded.feedback),
        "is_decoder": _scores_each_position(loaded),
        "has_growing_cache": loaded.has_growing_cache,
        "dimensions": list(dict.fromkeys(s.value for s in sizes if isinstance(s, ir.SymbolicDim) and s.value)),
        "calibration": _file_beside(loaded.model, "calibration.npz"),
        "tokenizer": _file_beside(unedited.model, "tokenizer.json"),
        "fixed_batch": fixed_batch(loaded.exported.ir.graph),
        "profile_names": loaded.profile_names,
        "built_elsewhere": bool(loaded.target.name),
        "samples": list(SAMPLES.items()),
        "targets": _TARGETS,
    }


def _name(model: Model) -> str:
    """Return the model's name. Many exports are called model.onnx, and their folder says more."""
    if model.path and model.name == "model":
        return model.path.absolute().parent.name or model.name
    return model.name


def _about(loaded: Loaded) -> str:
    model = loaded.model.ir
    weights = sum(tensor.size for tensor in all_tensors(model))
    facts = [counted(len(every_node(model.graph)), "node"), counted(weights, "weight")]
    if opset := model.opset_imports.get(""):
        facts.append(f"opset {opset}")
    return " · ".join([*facts, str(loaded.target)])


def _file_beside(model: Model, name: str) -> str:
    if model.path is None:
        return ""
    path = model.path.with_name(name)
    return str(path) if path.is_file() else ""


def _scores_each_position(loaded: Loaded) -> bool:
    """Return whether the model is a decoder, and not a classifier whose ports have a decoder's names."""
    decoder = Decoder.of(loaded.model.ir.graph, loaded.feedback)
    graph = loaded.model.ir.graph
    shapes = [value.shape for value in graph.outputs if decoder and value.name == decoder.logits]
    return any(loaded.feedback or shape is None or len(shape) == 3 for shape in shapes)


def verdict_data(verdict: Verdict, setup: Setup) -> Json:
    blockers = verdict.blockers
    sizes = setup.conversion.range
    card = card_of(verdict)
    headline, detail = _banner_words(verdict)
    doubts = setup.loaded.doubts  # The banner shows these notes.
    return {
        "tone": card.tone,
        "doubts": doubts,
        "undone": _undone(setup.choices, blockers),
        "headline": headline,
        "detail": f"{detail} {verdict.scope} {verdict.checked}".strip(),
        "notes": note_findings(note for note in verdict.notes if note not in doubts),
        "placement": summary_in(verdict.notes),
        "suggested": suggested_range(sizes) or None,
        "fixed": not sizes.inputs,
        "counts": Counter(
            each.step.status for each in placed_nodes(setup.conversion.model, steps_of(verdict)).values()
        ),
        "causes": [
            vars(blocker) | {"applied": blocker.status == "rewritten", "tone": point.tone}
            for blocker, point in zip(blockers, card.points, strict=False)  # A card starts with its blockers.
        ],
    }


def _banner_words(verdict: Verdict) -> tuple[str, str]:
    """Return the verdict's headline, with a count where that is shorter, and a sentence on its nodes."""
    blockers = verdict.blockers
    unfixed = [blocker for blocker in blockers if blocker.status in UNFIXED]
    count = len({node for blocker in unfixed or blockers for node in blocker.nodes})
    nodes = counted(count, "node") if count else "the model"
    if verdict.converts:
        return "Converts as it is.", ""
    if unfixed:
        return f"Blocked by {counted(len(unfixed), 'cause')}.", f"TensorRT can't take {nodes}."
    if all(blocker.status == "rewritten" for blocker in blockers):
        fixes = "1 fix" if len(blockers) == 1 else f"{len(blockers)} fixes"
        return f"Converts with {fixes}.", f"TensorRT can't take {nodes} as exported."
    return verdict.headline, ""


def _undone(choices: Choices, blockers: Sequence[Blocker]) -> list[Json]:
    """Return each fix that was undone, with the other rules that now rewrite its operators."""
    ops = {rule.name: rule.ops for rule in RULES}
    fixed = [blocker for blocker in blockers if blocker.status == "rewritten" and blocker.rule]
    return [
        {
            "rule": rule,
            "node": node,
            "others": [[each.rule, each.op] for each in fixed if each.op in ops.get(rule, ()) and each.rule != rule],
        }
        for rule, node in sorted(choices.undone, key=str)
    ]


def summary(state: Json, footnote: str = "") -> dict[str, str]:
    """Return the verdict as HTML and as text, with no script."""
    model = state["model"]
    verdict = state.get("verdict")
    lines = [f"{model['name']}: {model['about']}"]
    rows = []
    if verdict:
        counts = ", ".join(f"{count:,} {status}" for status, count in verdict["counts"].items())
        lines.append(f"{verdict['headline']} {verdict['detail']} Nodes: {counts or 'none'}.")
        lines += [*verdict["doubts"], *(note["text"] for note in verdict["notes"])]
        causes = verdict["causes"][:_MOST_CAUSES_IN_A_SUMMARY]
        rows = [
            (c["op"], counted(len(c["nodes"]), "node"), "".join(c["nodes"][:1]), c["reason"], c["fix"]) for c in causes
        ]
    for topic, most in {"accuracy": 2, "engine": 1, "precision": 1, "ship": 1}.items():
        lines += [finding["text"] for finding in (state.get(topic) or {}).get("findings", ())[:most]]
    body = "".join(f"<p>{escape(line)}</p>" for line in lines[1:])
    if rows:
        body += _table(rows)
    if footnote:
        body += f"<p><i>{escape(footnote)}</i></p>"
    # The classes keep MathJax from reading a name with dollar signs as TeX.
    page = f'<div class="wb-summary tex2jax_ignore mathjax_ignore"><p><b>{escape(lines[0])}</b></p>{body}</div>'
    return {"text/html": page, "text/plain": "\n".join([*lines, *(" | ".join(row) for row in rows)])}


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = []
    for row in rows:
        cells = "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row)
        lines.append(f"<tr>{cells}</tr>")
    return f"<table>{''.join(lines)}</table>"
