"""Resizing and sampling layers."""

from __future__ import annotations

from typing import Any

from workbench.network.graph import Value
from workbench.network.layers.resampling import GridSample, Resize
from workbench.trt.jobs.emit import Emitter, emits


@emits(Resize)
def resize(emitter: Emitter, layer: Resize, x: Value, shape: Value | None = None) -> Any:
    made = emitter.network.add_resize(emitter.tensor(x))
    if made is not None and shape is not None and shape.weights is not None:
        made.shape = shape.weights.tolist()
    return emitter.connect(made, shape)


@emits(GridSample)
def grid_sample(emitter: Emitter, layer: GridSample, x: Value, grid: Value) -> Any:
    return emitter.network.add_grid_sample(emitter.tensor(x), emitter.tensor(grid))
