"""The engine inspector, which works only where the engine can be loaded onto a GPU."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

import numpy as np

from workbench.trt.engine import BuildOptions
from workbench.trt.jobs.library import LOG, numpy_dtype, trt
from workbench.trt.plan.layer_info import steps_in
from workbench.trt.plan.steps import EngineStep


@cache
def runtime() -> Any:
    return trt.Runtime(LOG)


def steps_at_usual_shapes(serialized: Any, options: BuildOptions) -> tuple[EngineStep, ...]:
    """Return the engine's steps at its usual shapes, or no steps if it can't be loaded."""
    if (engine := runtime().deserialize_cuda_engine(serialized)) is None:
        return ()
    # Nothing is run, so the context needs no memory for activations.
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    if context is None:
        return inspected_steps(engine, None)
    sizes = {}  # They must outlive the inspection.
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if name in options.shapes and -1 in tuple(engine.get_tensor_shape(name)):
            context.set_input_shape(name, options.shapes[name][1])
        if name in options.values and engine.is_shape_inference_io(name):
            sizes[name] = np.array(options.values[name][1], numpy_dtype(engine.get_tensor_dtype(name)))
            context.set_tensor_address(name, sizes[name].ctypes.data)
    return inspected_steps(engine, context)


def inspected_steps(engine: Any, context: Any) -> tuple[EngineStep, ...]:
    """Return the steps that the inspector describes, or no steps if the description is not in a form that we read."""
    inspector = engine.create_engine_inspector()
    if context is not None:  # Without one that has its shapes, a dynamic engine tells no types or formats.
        inspector.execution_context = context
    text = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
    try:
        return steps_in(json.loads(text, strict=False))
    except ValueError:
        return ()
