"""The model and the verdict on it, for the app and for a notebook that is read with no kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape

import onnx_ir as ir

from workbench.conversion.step import Step
from workbench.core.state import Loaded
from workbench.diagnosis.blockers import Blocker
from workbench.samples import SAMPLES
from workbench.support.wording import counted
from workbench.targets.target import GPU_GENERATIONS, RTX_GENERATIONS
from workbench.ui.graph_data import Json
from workbench.ui.node_data import declared

_TARGETS = [
    library + gpu
    for library, generations in (("rtx", RTX_GENERATIONS), ("classic", GPU_GENERATIONS))
    for gpu in ("", *(f":sm{sm}" for sm in generations))
]
_MOST_CAUSES_IN_A_SUMMARY = 20


def model_data(loaded: Loaded) -> Json:
    model = loaded.model
    graph, path = model.ir.graph, model.path
    weights = sum(value.const_value.size for value in graph.initializers.values() if value.const_value is not None)
    opset = model.ir.opset_imports.get("")
    facts = [counted(len(graph), "node"), counted(weights, "weight"), opset and f"opset {opset}", str(loaded.target)]
    sizes = (size for value in graph.inputs for size in value.shape or ())
    calibration = path and path.with_name("calibration.npz")
    return {
        # Many exports are called model.onnx, and their folder says more.
        "name": path.absolute().parent.name or model.name if path and model.name == "model" else model.name,
        "about": " · ".join(fact for fact in facts if fact),
        "inputs": [[value.name, declared(value)] for value in graph.inputs],
        "outputs": [[value.name, declared(value)] for value in graph.outputs],
        "notes": loaded.notes,
        "dimensions": list(dict.fromkeys(s.value for s in sizes if isinstance(s, ir.SymbolicDim) and s.value)),
        "calibration": str(calibration) if calibration and calibration.is_file() else "",
        "samples": list(SAMPLES.items()),
        "targets": _TARGETS,
    }


def verdict_data(steps: Sequence[Step], blockers: Sequence[Blocker], verdicts: Sequence[str] | None) -> Json:
    """`verdicts` are NVIDIA's parser's, or None while it has not answered."""
    unmended = [blocker for blocker in blockers if blocker.status in ("unsupported", "invalid")]
    nodes = counted(len({node for blocker in unmended or blockers for node in blocker.nodes}), "node")
    if unmended:
        tone, headline = "blocked", f"Blocked by {counted(len(unmended), 'cause')}."
        detail = f"{nodes} can't be converted."
    elif any(blocker.status == "refused" for blocker in blockers):
        tone, headline, detail = "fixable", "Converts here, but not in trtexec.", f"NVIDIA's parser refuses {nodes}."
    elif blockers:
        tone, headline = "fixable", f"Converts with {len(blockers)} {'fix' if len(blockers) == 1 else 'fixes'}."
        detail = f"TensorRT can't take {nodes} as exported."
    else:
        tone, headline, detail = "good", "Converts as it is.", "NVIDIA's parser agrees."
        if not verdicts or verdicts[0].startswith("not asked"):
            detail = f"NVIDIA's parser was {verdicts[0]}" if verdicts else "NVIDIA's parser has not answered."
    counts = Counter(step.status for step in steps)
    causes = [vars(blocker) | {"applied": blocker.status == "rewritten"} for blocker in blockers]
    return {"tone": tone, "headline": headline, "detail": detail, "counts": counts, "causes": causes}


def summary(state: Json) -> dict[str, str]:
    """The verdict as HTML and as text, with no script."""
    model, verdict = state["model"], state.get("verdict")
    lines, rows = [f"{model['name']}: {model['about']}"], []
    if verdict:
        counts = ", ".join(f"{count:,} {status}" for status, count in verdict["counts"].items())
        lines.append(f"{verdict['headline']} {verdict['detail']} Nodes: {counts or 'none'}.")
        causes = verdict["causes"][:_MOST_CAUSES_IN_A_SUMMARY]
        rows = [(c["op"], counted(len(c["nodes"]), "node"), c["nodes"][0], c["reason"], c["fix"]) for c in causes]
    for topic, most in {"accuracy": 2, "engine": 1, "precision": 1}.items():
        lines += [finding["text"] for finding in (state.get(topic) or {}).get("findings", ())[:most]]
    cells = ("".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row) for row in rows)
    table = f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>" * bool(rows)
    rest = "".join(f"<p>{escape(line)}</p>" for line in lines[1:])
    # The classes keep MathJax from reading a name with dollar signs as TeX.
    page = f'<div class="wb-summary tex2jax_ignore mathjax_ignore"><p><b>{escape(lines[0])}</b></p>{rest}{table}</div>'
    return {"text/html": page, "text/plain": "\n".join([*lines, *(" | ".join(row) for row in rows)])}
