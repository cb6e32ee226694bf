"""Comparisons, profiles, plans and repairs in the one form that the page shows: findings, figures and a table."""

from __future__ import annotations

import html
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from workbench.app.findings import VERDICT_TONES, answer, card_data, finding, note_findings, speed_findings
from workbench.app.graph_data import Json
from workbench.check.comparison.comparison import Comparison, findings_of, headline_of
from workbench.check.comparison.drift import Drift, summary_of
from workbench.check.repair import Repair
from workbench.support.cards import card_of, tone_with
from workbench.support.wording import duration, time_unit
from workbench.targets.target import Target

if TYPE_CHECKING:
    from workbench.timing.profile import Profile

_MS = re.compile(r"(?<![a-z])ms(?![a-z])")
_PIXELS_ABOVE_A_PLOT = 24
_ERROR_FACTS = {
    "relative_l2": "relative L2",
    "own_error": "its own",
    "max_abs_error": "largest",
    "sqnr_db": "SQNR, dB",
    "note": "",
}


def figure_data(label: str, figure: Any, **extras: Any) -> Json:
    """Return a figure. The tab says what its title would, and its subtitle is a caption, which can wrap."""
    drawn = json.loads(figure.update_layout(template="none").to_json())
    layout = drawn["layout"]
    caption = html.unescape(layout.get("title", {}).get("subtitle", {}).get("text", ""))
    if caption:
        del layout["title"]
        layout["margin"]["t"] = _PIXELS_ABOVE_A_PLOT
    return {"label": label, "figure": drawn, "caption": caption, **extras}


def table_data(frame: pd.DataFrame, first: Sequence[str] = ()) -> Json:
    """Return a table whose rows select their `node` or `nodes`. The columns in `first` lead, where it has them."""
    frame = frame[[*dict.fromkeys(column for column in (*first, *frame) if column in frame)]]
    if "nodes" in frame:
        nodes = list(frame["nodes"])
    elif "node" in frame:
        nodes = [[node] for node in frame["node"]]
    else:
        nodes = [[] for _ in frame.index]
    columns = [[cell(value) for value in frame[column].tolist()] for column in frame]
    cells = zip(*columns, strict=True)
    rows = [{"cells": row, "nodes": list(keys)} for row, keys in zip(cells, nodes, strict=True)]
    return {"columns": list(frame.columns), "rows": rows}


def cell(value: Any) -> Any:
    """Return a value as JSON can hold it: NaN, which means no figure, as None, and infinity as text."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, tuple):
        return ", ".join(value)
    return None if value is pd.NA else value


def overlay(name: str, values: Mapping[str, Any], label: str = "", *, adds: bool = False, alarming: float = 0) -> Json:
    pairs = [[node, cell(value)] for node, value in values.items()]
    return {"name": name, "label": label, "adds": adds, "alarming": alarming, "values": pairs}


def releases_data(table: pd.DataFrame, target: Target) -> Json:
    """Return the releases' data. Each row offers its release as the target, with the GPU of the present one."""
    releases = table[table.target != "rtx"]
    findings = []
    for how, fits in (("unchanged", releases.blockers == 0), ("after a repair", releases.repairable)):
        oldest = next(iter(releases.target[fits]), None)
        text = f"The oldest release that takes it {how} is {oldest}." if oldest else f"No release takes it {how}."
        findings.append(finding(text, tone="plain" if oldest else "blocked"))
    findings.append(finding("This is read from NVIDIA's sources. Nothing was built.", tone="plain"))
    shown = table.drop(columns=["oldest", "checked"]).assign(
        repairable=table.repairable.map({True: "yes", False: "no"})
    )
    offers = {name: str(replace(Target.parse(name), sm=target.sm)) for name in releases.target} | {"rtx": "rtx"}
    return {"findings": findings, "figures": [], "table": table_data(shown), "offers": offers}


def accuracy_data(comparison: Comparison, precision: object = None) -> Json:
    """Return a comparison's data. It calls any precision a plan, so one that was asked for by name is named here."""
    details = [f"Compared {comparison.source}."]
    if isinstance(precision, str):
        details.append(f"The plan is {precision} wherever it can be.")
    tone = tone_with(VERDICT_TONES[comparison.verdict], comparison.notes)
    table = comparison.table
    overlays = [
        overlay(name, dict(zip(table.node, table[column], strict=True)), "relative L2", alarming=comparison.tolerance)
        for column, name in (("relative_l2", "error"), ("own_error", "own error"))
        if column in table
    ]
    # A node's figures may not mean what they seem to, as where its mask is clamped on both sides.
    remarks = {node: str(note) for note in comparison.notes if note.severity != "info" for node in note.nodes}
    if remarks:
        table = table.assign(note=table.node.map(lambda node: remarks.get(node, "")))
    return {
        "findings": [
            answer(headline_of(comparison), details, tone),
            *note_findings(findings_of(comparison)),
            *note_findings(comparison.notes),
        ],
        "figures": [figure_data("Plot", comparison.plot())],
        "table": table_data(table, first=("node", "relative_l2", "own_error", "op")),
        "facts": [[column, label] for column, label in _ERROR_FACTS.items() if column in table],
        "overlays": overlays,
    }


def drift_data(drift: Drift) -> Json:
    """Return a drift's data. The table has each node's worst error over the steps that were compared node by node."""
    summary = summary_of(drift)
    tone = tone_with(VERDICT_TONES[drift.verdict], drift.nodes.notes)
    findings = [answer(summary.headline, [summary.scope], tone, [drift.first_node])]
    findings += [finding(text, tone="plain") for text in summary.worst]
    findings += [finding(text) for text in summary.more]
    findings += note_findings(drift.nodes.notes)
    nodes = accuracy_data(drift.nodes)
    figures = [figure_data("By step", drift.plot()), nodes["figures"][0] | {"label": "By node"}]
    return nodes | {"findings": findings, "figures": figures}


def timing_data(profile: Profile) -> Json:
    from workbench.timing.plots import row_labels
    from workbench.timing.trtexec_prediction import PREDICTED

    unit = str(profile.table.columns[0])
    leading = next(iter(profile.sources))
    time = time_unit(profile.table[leading])
    names = {column: _MS.sub(time.name, column) for column in map(str, profile.table) if _MS.search(column)}
    frame = profile.table.assign(**{column: profile.table[column] * time.per_ms for column in names})
    named = frame.assign(step=row_labels(frame), name=frame.step) if unit == "step" else frame
    table = table_data(named.rename(columns=names), first=(unit, *(names[each] for each in profile.sources), "op"))
    nodes: list[list[str]] = [row["nodes"] for row in table["rows"]]
    figures = [figure_data(f"By {unit}", profile.plot(), picks=list(zip(frame[unit], nodes, strict=True)))]
    for key in ("op", "scope"):
        picks = [[label, _members(profile, key, label, nodes)] for label in profile.by(key)[key]]
        figures.append(figure_data(f"By {key}", profile.plot(key), picks=picks))
    labels = {column: names[column].replace("_", ", ") for column in profile.sources}
    if "bound" in frame:  # Only an estimate tells what bounds each step.
        labels["ms"] = f"predicted, {time.name}"
    findings = [finding(f"{duration(ms)}: {profile.sources[column]}.") for column, ms in profile.totals.items()]
    findings[0]["tone"] = "plain"
    overlays = [_time_overlay(nodes, list(frame[leading]), labels[leading], unit)]
    if PREDICTED in frame:
        findings[list(profile.sources).index(PREDICTED)]["tone"] = "plain"
        overlays.append(
            _time_overlay(nodes, list(frame[PREDICTED]), labels[PREDICTED], unit) | {"name": "predicted time"}
        )
    if "predicted" in profile.latency:
        low, high = (duration(profile.latency[end]) for end in ("low", "high"))
        findings[0]["text"] += f" It is likely to lie between {low} and {high}."
    elif profile.latency:
        latency = ", ".join(f"{name} {duration(ms)}" for name, ms in profile.latency.items())
        findings.append(finding(f"Latency: {latency}.", tone="plain"))
    findings += speed_findings(profile.plan.findings if profile.plan else ())
    return {
        "findings": [*findings, *note_findings(profile.notes)],
        "figures": figures,
        "table": table,
        "unit": unit,
        "facts": [[names[column], label] for column, label in labels.items()],
        "overlays": overlays,
    }


def _time_overlay(nodes: Sequence[list[str]], times: Sequence[float], label: str, unit: str) -> Json:
    """Give each node the whole time of its slowest step. `parts` tells steps apart, so a scope counts each once."""
    rows = sorted((ms, row) for row, ms in enumerate(times) if not math.isnan(ms))
    slowest = {node: row for _, row in rows for node in nodes[row]}
    values = {node: times[row] for node, row in slowest.items()}
    if unit == "node":
        return overlay("time", values, label, adds=True)
    return overlay("time", values, f"its step, {label}", adds=True) | {"parts": list(slowest.items())}


def _members(profile: Profile, key: str, label: str, nodes: Sequence[list[str]]) -> list[str]:
    found = (value == label or value.startswith(f"{label}/") for value in profile.table[key])
    return [node for keys, is_member in zip(nodes, found, strict=True) if is_member for node in keys]


def repair_data(repair: Repair) -> Json:
    """Return a repair's card. Its caveats are left to the fold, as the blockers' cards below it have them too."""
    card = card_of(repair)
    return card_data(replace(card, points=tuple(point for point in card.points if not point.is_item)))
