"""The engine inspector, which works only where the engine can be loaded onto a GPU."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from workbench.fusion.layer_info import steps_in
from workbench.fusion.steps import EngineStep
from workbench.trt.jobs.library import LOG, trt


@cache
def runtime() -> Any:
    return trt.Runtime(LOG)


def inspected_steps(engine: Any) -> tuple[EngineStep, ...]:
    """None at all if there is no engine, or its description is not in a form that we read."""
    if engine is None:
        return ()
    text = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    try:
        return steps_in(json.loads(text, strict=False))
    except ValueError:
        return ()
