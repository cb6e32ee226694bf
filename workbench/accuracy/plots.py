"""The error of each node, in the model's order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from workbench.support.plots import BLUE, GREY, ORANGE, RED, figure, text

_FLOOR = 1e-10
"""Beside a huge mask value an error can be 1e-40, which would squash the rest."""


def error_by_node(table: pd.DataFrame, tolerance: float, source: str) -> Any:
    """On a log axis, so exact nodes are left out, and NaN and overflow stand in a row above the rest."""
    rows: list[Any] = list(table.itertuples())
    accumulated = [row.relative_l2 for row in rows]
    own = [getattr(row, "own_error", math.nan) for row in rows]
    top = 10 * max(error for error in (*accumulated, *own, tolerance, 1e-7) if error < math.inf)
    drawn = figure(
        "Error by node",
        source[0].upper() + source[1:],
        xaxis={"title": f"node, in the model's order ({accumulated.count(0.0):,} exact ones are not drawn)"},
        yaxis={"title": "relative L2 error", "type": "log", "exponentformat": "power"},
        showlegend=True,
    )
    drawn.add_scatter(**_points(rows, accumulated), name="accumulated", marker_color=BLUE)
    if any(error > 0 for error in own):
        drawn.add_scatter(**_points(rows, own), name="the node's own", marker_color=ORANGE, marker_symbol="diamond")
    if math.inf in accumulated:
        broken = _points(rows, [top if error == math.inf else 0.0 for error in accumulated])
        broken["text"] = [
            f"{label.rpartition('<br>')[0]}<br>NaN, infinity or a wrong shape" for label in broken["text"]
        ]
        drawn.add_scatter(**broken, name="not finite", marker_color=RED, marker_symbol="x")
    if first_divergence := next((row.node for row in rows if row.diverges), None):
        first = [min(row.relative_l2, top) if row.node == first_divergence else 0.0 for row in rows]
        ring = {"symbol": "circle-open", "size": 15, "color": RED, "line": {"width": 2}}
        drawn.add_scatter(**_points(rows, first) | {"marker": ring}, name="first to diverge", hoverinfo="skip")
    if tolerance:
        ends, line = [0, max(len(rows) - 1, 1)], {"color": GREY, "dash": "dash", "width": 1}
        level = [tolerance] * 2
        drawn.add_scatter(x=ends, y=level, mode="lines", line=line, name="tolerance", hoverinfo="skip")
    return drawn


def _points(rows: Sequence[Any], errors: Sequence[float]) -> dict[str, Any]:
    shown = [index for index, error in enumerate(errors) if 0 < error < math.inf]
    return {
        "x": shown,
        "y": [max(errors[index], _FLOOR) for index in shown],
        "customdata": [[rows[index].node] for index in shown],
        "text": [f"{text(rows[index].node)} ({text(rows[index].op)})<br>{errors[index]:.3g}" for index in shown],
        "mode": "markers",
        "marker": {"size": 7 if len(rows) < 200 else 4},
        "hovertemplate": "%{text}<extra></extra>",
    }
