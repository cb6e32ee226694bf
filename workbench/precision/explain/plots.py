"""Sensitivity, the trade between error and low precision, and a node's histograms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.support.plots import BLUE, GREEN, ORANGE, RED, figure, text
from workbench.support.wording import duration, time_unit

_LOG = {"type": "log", "exponentformat": "power"}
_WIDEST_RANGE_SHOWN = 16


def _ceiling(errors: Iterable[float]) -> float:
    """Return the height at which an infinite error is drawn."""
    return 3 * max((error for error in errors if 0 < error < math.inf), default=1.0)


def _worded(error: float) -> str:
    return "NaN or infinity" if error == math.inf else f"{error:.3g}"


def ranked_sensitivity(table: pd.DataFrame, precision: str, measure: str, most: int) -> Any:
    rows = table.head(most)
    top = _ceiling(rows.error)
    ranks = list(range(len(rows)))
    labels = {"tickvals": ranks, "ticktext": [text(node, 38) for node in rows.node], "tickfont": {"size": 10}}
    drawn = figure(
        f"Sensitivity to {precision.upper()}",
        f"Emulated on the CPU, one node at a time: the worst {len(rows)} of {len(table):,}",
        xaxis={"title": measure, "dtick": 1, **_LOG},
        yaxis={"autorange": "reversed", "automargin": True, **labels},
        height=160 + 17 * len(rows),
    )
    drawn.update_layout(margin_r=70)  # For the longest bar's figure.
    facts = zip(rows.node, rows.op, rows.error, rows.share, strict=True)
    return drawn.add_bar(
        x=[min(error, top) for error in rows.error],
        y=ranks,
        orientation="h",
        marker_color=[RED if error == math.inf else BLUE for error in rows.error],
        text=[_worded(error) for error in rows.error],
        textposition="outside",
        constraintext="none",
        cliponaxis=False,
        customdata=[[node] for node in rows.node],
        hovertext=[f"{text(n)} ({text(op)})<br>{_worded(e)}, for {share:.2%} of the work" for n, op, e, share in facts],
        hoverinfo="text",
    )


def error_against_share(rows: pd.DataFrame, precision: str, measure: str) -> Any:
    drawn = figure(
        f"Error against the share in {precision.upper()}",
        "Emulated on the CPU. The share counts multiplications and elements, not time",
        xaxis={"title": f"share of the work in {precision.upper()}", "tickformat": ".0%"},
        yaxis={"title": measure, "rangemode": "tozero"},
    )
    hover = [f"{kept:,} nodes kept<br>{_worded(e)}" for kept, e in zip(rows.kept, rows.error, strict=True)]
    return _with_plans(drawn, list(rows.share), list(rows.error), hover, "x")


def error_against_cost(
    rows: pd.DataFrame, precision: str, measure: str, fp16: Mapping[str, float], *, has_size: bool
) -> Any:
    """Plot each plan's error against its time, and in a second panel its size. `fp16` is the row of plain FP16."""
    unit = time_unit(rows.ms)
    axes: dict[str, Any] = {"xaxis": {"title": f"predicted time, {unit.name}", "rangemode": "tozero"}}
    if has_size:
        axes["xaxis"]["domain"] = [0, 0.47]
        axes["xaxis2"] = {"title": "engine, MB", "domain": [0.53, 1], "anchor": "y", "rangemode": "tozero"}
    drawn = figure(
        "Error against time and size" if has_size else "Error against time",
        "The error is emulated on the CPU, and the time is a prediction",
        yaxis={"title": measure, "rangemode": "tozero"},
        **axes,
    )
    points = zip(rows.kept, rows.error, rows.share, rows.engine_mb, rows.ms, strict=True)
    hover = [
        f"{kept:,} nodes kept<br>{_worded(error)}<br>{share:.0%} in {precision.upper()}, {mb:.3g} MB, {duration(ms)}"
        for kept, error, share, mb, ms in points
    ]
    panels = {"x": "ms", "x2": "engine_mb"} if has_size else {"x": "ms"}
    scales = {"ms": unit.per_ms, "engine_mb": 1}
    for axis, column in panels.items():
        _with_plans(drawn, list(rows[column] * scales[column]), list(rows.error), hover, axis)
    for axis, column in panels.items():
        _mark_fp16(drawn, fp16[column] * scales[column], fp16["error"], axis)
    return drawn


def _mark_fp16(drawn: Any, x: float, error: float, axis: str) -> None:
    if not math.isfinite(x):
        return
    line = {"color": ORANGE, "dash": "dot", "width": 1.5}
    drawn.add_shape(type="line", xref=axis, x0=x, x1=x, yref="paper", y0=0, y1=1, line=line, layer="below")
    name = "plain FP16" if error < math.inf else "plain FP16, which gives NaN"
    place = {"xref": axis, "x": x, "yref": "paper", "y": 0.5, "xanchor": "right"}
    drawn.add_annotation(text=name, textangle=-90, showarrow=False, font_color=ORANGE, **place)
    if error < math.inf:
        diamond = {"symbol": "diamond-open", "size": 13, "color": ORANGE, "line": {"width": 2}}
        quiet = {"hoverinfo": "skip", "showlegend": False, "cliponaxis": False}
        drawn.add_scatter(x=[x], y=[error], xaxis=axis, name=name, mode="markers", marker=diamond, **quiet)


def _with_plans(drawn: Any, x: list[float], errors: list[float], hover: list[str], axis: str) -> Any:
    """Add a point for each plan. One that gives NaN has no error to draw, so it stands in a strip above the scale."""
    points: dict[str, Any] = {"x": x, "xaxis": axis, "customdata": [[row] for row in range(len(x))], "hovertext": hover}
    points |= {"hoverinfo": "text", "showlegend": False, "cliponaxis": False}
    finite = [error if error < math.inf else None for error in errors]
    drawn.add_scatter(**points, y=finite, mode="lines+markers", line_color=BLUE, marker_size=9)
    if None not in finite:
        return drawn
    broken = [0 if error is None else None for error in finite]
    cross = {"size": 9, "color": RED, "symbol": "x"}
    drawn.add_scatter(**points, y=broken, yaxis="y2", mode="markers", marker=cross)
    strip = {"domain": [0.9, 1], "range": [-1, 1], "tickvals": [0], "ticktext": ["NaN, inf"], "fixedrange": True}
    return drawn.update_layout(yaxis_domain=[0, 0.86], yaxis2=strip | {"anchor": "x", "zeroline": False})


def node_histograms(
    table: pd.DataFrame, node: str, precision: str, tensor: str, limits: tuple[float, float], not_finite: int
) -> Any:
    """Plot a node's magnitudes, as powers of ten on a linear axis, where bars keep their width."""
    rows = table[table.low > 0]
    broken = f"{not_finite:,} outputs are NaN or infinite. " if not_finite else ""
    drawn = figure(
        f"{text(node, 45)} in {precision.upper()}",
        f"{broken}Emulated on the CPU. Zeros are not drawn",
        yaxis={"title": "elements", **_LOG},
        barmode="overlay",
        showlegend=True,
    )
    low = np.log10(rows.low.to_numpy())
    high = np.log10(rows.high.to_numpy())
    spans = [f"{a:.2g} to {b:.2g}" for a, b in zip(rows.low, rows.high, strict=True)]
    bars = {"x": ((low + high) / 2).tolist(), "width": (high - low).tolist(), "hovertext": spans, "opacity": 0.7}
    bars |= {"hovertemplate": "%{hovertext}: %{y:,}<extra></extra>", "marker_line_width": 0}
    drawn.add_bar(y=rows["values"].tolist(), name=f"values of {text(tensor, 30)}", marker_color=BLUE, **bars)
    drawn.add_bar(y=rows.errors.tolist(), name="the output's error", marker_color=ORANGE, **bars)
    smallest = math.log10(limits[0])
    largest = math.log10(limits[1])
    band = {"fillcolor": GREEN, "opacity": 0.15, "line_width": 0, "layer": "below"}
    drawn.add_vrect(smallest, largest, name=f"{precision.upper()}'s range", showlegend=True, **band)
    ends = [*low, *high]
    if largest - smallest < _WIDEST_RANGE_SHOWN:
        ends += [smallest, largest]
    left = math.floor(min(ends, default=0.0) - 0.2)
    right = math.ceil(max(ends, default=0.0) + 0.2)
    ticks = list(range(left, right + 1, (right - left) // 10 + 1))
    return drawn.update_xaxes(
        title="magnitude", range=[left, right], tickvals=ticks, ticktext=[f"10<sup>{tick}</sup>" for tick in ticks]
    )
