"""Plots of a profile. Backgrounds and text colours are left to the page, so that they suit either theme."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pandas as pd
from plotly import graph_objects as go
from plotly.subplots import make_subplots

from workbench.support.plots import BLUE, GREEN, ORANGE, text
from workbench.support.wording import TimeUnit, duration, time_unit

_COLOURS = (BLUE, ORANGE, GREEN)
_MOST_BARS = 15
_LONGEST_TICK = 34
_LONGEST_HOVER = 90
_PIXELS_A_BAR = 13
_OVERVIEW_PIXELS = 230
_COMPARABLE_RATIO = 10
_REFORMAT = re.compile(r"Reformatting CopyNode for (?P<side>Input|Output) Tensor \d+ to (?P<layer>.+)")
_OF_WEIGHTS = re.compile(r"weight|bias|quantize|^constant")


def plot_rows(table: pd.DataFrame, sources: Mapping[str, str]) -> go.Figure:
    """Plot bars for the slowest nodes or steps, above all of them in running order."""
    slowest = table.nlargest(_MOST_BARS, next(iter(sources)))
    panels = _panels(slowest, sources)
    bar_pixels = _bar_pixels(slowest, sources)
    figure = make_subplots(
        rows=2,
        cols=panels,
        specs=[[{}] * panels, [{"colspan": panels}, *[None] * (panels - 1)]],
        row_heights=[bar_pixels, _OVERVIEW_PIXELS],
        vertical_spacing=70 / (_OVERVIEW_PIXELS + bar_pixels),
    )
    unit = time_unit(table[next(iter(sources))])
    for (column, source), colour in zip(sources.items(), _COLOURS, strict=False):
        timed = table[table[column] > 0]
        marker = {"color": colour, "size": 6 if len(timed) < 500 else 4, "opacity": 0.8}
        points = go.Scatter(
            x=timed.index.tolist(), y=(timed[column] * unit.per_ms).tolist(), mode="markers", marker=marker
        )
        figure.add_trace(points.update(_identity(timed, column, source), showlegend=False), 2, 1)
    figure.update_xaxes(title_text=f"{table.columns[0]}s in running order", title_standoff=4, row=2, col=1)
    figure.update_yaxes(title_text=unit.name, type="log", nticks=6, tickformat=",.3~r", row=2, col=1)
    _add_bars(figure, slowest, sources, unit, of=len(table))
    return _finished(figure, _OVERVIEW_PIXELS + bar_pixels, sources)


def plot_groups(sums: pd.DataFrame, sources: Mapping[str, str]) -> go.Figure:
    slowest = sums.head(2 * _MOST_BARS)
    figure = make_subplots(rows=1, cols=_panels(slowest, sources))
    _add_bars(figure, slowest, sources, time_unit(slowest[next(iter(sources))]), of=len(sums))
    return _finished(figure, _bar_pixels(slowest, sources), sources)


def _panels(rows: pd.DataFrame, sources: Mapping[str, str]) -> int:
    """Return the number of panels. A GPU's bars would vanish beside a CPU's, so unlike series each get one."""
    longest = rows[list(sources)].max()
    return len(sources) if longest.max() > _COMPARABLE_RATIO * longest.min() else 1


def _bar_pixels(rows: pd.DataFrame, sources: Mapping[str, str]) -> int:
    return 60 + len(rows) * (8 + _PIXELS_A_BAR * (len(sources) // _panels(rows, sources)))


def _add_bars(figure: go.Figure, rows: pd.DataFrame, sources: Mapping[str, str], unit: TimeUnit, *, of: int) -> None:
    # Positions, not names, go on the axis: names may repeat once they are shortened.
    panels = _panels(rows, sources)
    positions = list(range(len(rows)))
    for index, ((column, source), colour) in enumerate(zip(sources.items(), _COLOURS, strict=False)):
        times = (rows[column] * unit.per_ms).tolist()
        bars = go.Bar(x=times, y=positions, orientation="h", marker={"color": colour, "line_width": 0})
        label = f"%{{x:,.3~r}} {unit.name}"  # The axis may lie a screen below.
        longest = rows[[column] if panels > 1 else list(sources)].max().max()
        places = ["inside" if ms > longest / 2 else "outside" for ms in rows[column]]
        bars.update(texttemplate=label, textposition=places, textangle=0, cliponaxis=False, constraintext="none")
        figure.add_trace(bars.update(_identity(rows, column, source)), 1, 1 + index % panels)
    ticks = [_tick(label) for label in row_labels(rows)]
    figure.update_yaxes(autorange="reversed", tickvals=positions, showticklabels=False, showgrid=False, row=1)
    figure.update_yaxes(zeroline=False, row=1)
    figure.update_yaxes(ticktext=ticks, showticklabels=True, automargin=True, row=1, col=1)
    title = unit.name if len(rows) == of else f"{unit.name}, slowest {len(rows)} of {of:,}"
    figure.update_xaxes(title_text=title, title_standoff=4, tickformat=",.3~r", nticks=3, tickangle=0, row=1)


def row_labels(rows: pd.DataFrame) -> list[str]:
    """Return a label for each row. A step is named by its leading node, which says more than a kernel's name."""
    names = list(rows.iloc[:, 0])
    if "nodes" not in rows:
        return names
    return [_label(*row) for row in zip(names, rows["nodes"], rows["op"], strict=True)]


def _label(name: str, nodes: Sequence[str], op: str) -> str:
    if match := _REFORMAT.fullmatch(name):
        layers = match["layer"].split(" + ")
        side = "before" if match["side"] == "Input" else "after"
        return f"Reformat {side} {_leader(layers, op)}"
    if not nodes:
        return name
    leader = _leader(nodes, op)
    return leader if len(nodes) == 1 else f"{leader} +{len(nodes) - 1}"


def _leader(nodes: Sequence[str], op: str) -> str:
    """Return the node that does a step's work. In INT8, TensorRT lists the nodes of its weights before it."""
    ends = {node: node.rpartition("/")[2].lower() for node in nodes}
    computing = [node for node in nodes if not _OF_WEIGHTS.search(ends[node])] or list(nodes)
    return next((node for node in computing if op.lower() in ends[node]), computing[0])


def _tick(label: str) -> str:
    """Shorten a label for an axis. A name loses its start, but a reformat must still say that it is one."""
    match = re.match("Reformat (before|after) ", label)
    start = match[0] if match else ""
    return start + text(label.removeprefix(start), _LONGEST_TICK - len(start))


def _identity(rows: pd.DataFrame, column: str, source: str) -> dict[str, object]:
    """Return what a point says when it is hovered over, and the name that it gives when it is clicked."""
    names = rows.iloc[:, 0]
    details = rows["count"].map("sum of {:,}".format) if "count" in rows else rows["op"]
    hover = [
        f"{text(name, _LONGEST_HOVER)}<br>{text(detail, _LONGEST_HOVER)}<br>{duration(ms)}"
        for name, detail, ms in zip(names, details, rows[column], strict=True)
    ]
    customdata = [[name] for name in names]
    return {"name": text(source, _LONGEST_HOVER), "customdata": customdata, "hovertext": hover, "hoverinfo": "text"}


def _finished(figure: go.Figure, pixels: int, sources: Mapping[str, str]) -> go.Figure:
    top = 20 + 20 * len(sources)
    return figure.update_layout(
        height=pixels + top + 45,
        margin={"l": 10, "r": 15, "t": top, "b": 45},
        legend={"x": 1, "xanchor": "right", "y": 1.01, "yanchor": "bottom"},
        showlegend=True,
        barmode="group",
    )
