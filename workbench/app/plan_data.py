"""The current precision plan as the page shows it. Its verdict is that of its tuning."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from workbench.app.findings import card_data, finding
from workbench.app.graph_data import Json
from workbench.app.plan_history import PlanHistory
from workbench.app.result_data import figure_data, overlay, table_data
from workbench.compile.plan import is_fastest
from workbench.precision.search.tuned import Tuning, priced_reasons
from workbench.support.cards import card_of
from workbench.support.plots import GREY
from workbench.support.wording import time_unit

_UNJUDGED = "The plan is kept, but has no verdict for the model as it is loaded now. It is judged before any use."
_ON_THE_CURVE = "Click a point to judge its plan in full."
_CURRENT = "#a56be0"
"""The current plan's colour is none of those that a verdict has."""


class Study(NamedTuple):
    """A study is a sensitivity or a curve. It depends on the lab and the precision, but not on the plan."""

    options: Mapping[str, Any]
    """Those of the lab that made it."""
    result: Any
    code: str


def plan_data(history: PlanHistory, ops: Mapping[str, str], studies: Mapping[str, Study]) -> Json | None:
    """Return the data of the current plan, if there is one. `studies` are those of its lab, by kind."""
    version = history.current
    if version is None:
        return None
    precisions = version.precisions
    if version.judged:
        said = card_data(card_of(version.judged.tuning), version.origin)
        reasons = priced_reasons(version.judged.tuning)
    else:
        said = {"findings": [finding(_UNJUDGED, tone="plain")]}
        reasons = dict(version.reasons)
    rows = [(node, each, ops.get(node, ""), reasons.get(node, "")) for node, each in precisions.items()]
    figures = []
    overlays = [overlay("precision", precisions)]
    if sensitivity := studies.get("sensitivity"):
        about = f"Each node alone in {sensitivity.result.precision.upper()}."
        figures.append(figure_data("Sensitivity", sensitivity.result.plot(), about=about))
        overlays.append(overlay("sensitivity", sensitivity.result.errors, "output error"))
    curve = studies.get("curve")
    if curve and version.judged:
        marked = _marked(curve.result, version.judged.tuning)
        drawn = figure_data("Curve", marked, action="choose_plan", about=_ON_THE_CURVE)
        figures.insert(0 if is_fastest(version.terms.precision) else len(figures), drawn)
    return said | {
        "table": table_data(pd.DataFrame(rows, columns=["node", "precision", "op", "kept because"])),
        "facts": [["kept because", "kept because"]],
        "figures": figures,
        "overlays": overlays,
        "is_judged": version.judged is not None,
        "can_undo": history.at(-1) is not None,
        "can_redo": history.at(1) is not None,
        "can_study": bool(version.judged and version.terms.precision and not curve),
    }


def _marked(curve: Any, tuning: Tuning) -> Any:
    """Return the curve's plot with the budget, and with the plan as the checker judged it."""
    drawn = curve.plot().update_layout(showlegend=False, margin_b=45)

    def level(name: str, error: float, x: float, **line: Any) -> None:
        drawn.add_shape(type="line", xref="paper", x0=0, x1=1, y0=error, y1=error, line=line)
        drawn.add_annotation(text=name, xref="paper", x=x, y=error, yanchor="bottom", showarrow=False)

    level("budget", tuning.budget, 0.1, color=GREY, dash="dash", width=1)
    is_finite = math.isfinite(tuning.error)
    along = _place_along(curve, tuning)
    if along is None:
        if is_finite:
            level("current plan", tuning.error, 0.9, color=_CURRENT, width=1.5)
        return drawn
    if not is_finite and math.inf not in list(curve.table.error):  # The plot has no strip for what gives NaN.
        return drawn
    x, is_at_right = along
    place: Json = {"x": [x], "y": [tuning.error]} if is_finite else {"x": [x], "y": [0], "yaxis": "y2"}
    ring = {"symbol": "circle-open", "size": 17, "color": _CURRENT, "line": {"width": 3}}
    words = {"text": ["current plan"], "textposition": "top left" if is_at_right else "top right"}
    return drawn.add_scatter(**place, **words, mode="markers+text", marker=ring, hoverinfo="skip", cliponaxis=False)


def _place_along(curve: Any, tuning: Tuning) -> tuple[float, bool] | None:
    """Return a plan's place on the curve's axis, and whether that is at the right. None if its time is not known."""
    table = curve.table
    if "ms" not in table:
        share = tuning.share if tuning.precision == curve.precision else 0.0
        return share, share > 0.5
    if not tuning.speed.is_rough:
        ms = tuning.speed.ms
    elif tuning.plan in curve.plans:
        ms = float(table.ms[curve.plans.index(tuning.plan)])
    else:
        return None
    return ms * time_unit(table.ms).per_ms, ms > table.ms.max() / 2  # The axis starts at zero.
