"""A merged decoder as two models: the one of the first step, and the one of the later steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.step import Step
from workbench.compile.loaded import Loaded
from workbench.data.decoding import Decoder, StepFlag, Tensors, empty_state, growing_axes
from workbench.data.feedback import Feedback
from workbench.data.ranges.shapes import ShapeRequest
from workbench.model.reference import run_reference
from workbench.runner.state import fed_back


def refused_if(conversion: Conversion, flag: StepFlag) -> Step | None:
    """Return an If on the flag that TensorRT can't take, though it takes the nodes of both branches."""
    steps = (step for step in conversion.finish() if step.op == "If" and step.inputs[0].name == flag.name)
    return next((s for s in steps if s.status == "unsupported" and all(each.converted for each in s.inner)), None)


def for_branch(loaded: Loaded, flag: StepFlag, *, is_later: bool) -> Loaded:
    """Return the loaded model with a sample of such a step, and with the profiles that are meant for it."""
    arrays = loaded.inputs.arrays
    if flag.is_later(arrays) != is_later:
        arrays = other_step(loaded.model.ir, loaded.feedback, flag, arrays)
    profiles = [each for each in loaded.profiles if _suits(loaded, each, is_later)] or [{}]
    return replace(loaded, inputs=replace(loaded.inputs, arrays=arrays), profiles=tuple(profiles))


def other_step(model: ir.Model, feedback: Feedback, flag: StepFlag, inputs: Tensors) -> Tensors:
    """Return the inputs of a first step if `inputs` are of a later one, and otherwise those of the second."""
    decoder = Decoder.of(model.graph, feedback)
    if flag.is_later(inputs):
        if decoder is None:
            return inputs | empty_state(model.graph, feedback, inputs) | flag.set(inputs, is_later=False)
        return decoder.first_step(inputs, inputs[decoder.tokens])
    outputs = run_reference(model, inputs)
    if decoder is None:
        return fed_back(feedback, inputs, outputs) | flag.set(inputs, is_later=True)
    seen = np.pad(decoder.seen(inputs), [(0, 0), (0, 1)], constant_values=True)
    return decoder.next_step(inputs, outputs, decoder.choose(outputs), seen)


def _suits(loaded: Loaded, profile: Mapping[str, ShapeRequest], is_later: bool) -> bool:
    """Tell whether a profile is for such a step. The first step has an empty cache, and later ones don't."""
    caches = growing_axes(loaded.model.ir.graph, loaded.feedback)
    ends = [
        (profile[name].max if is_later else profile[name].min)[axis]
        for name in profile
        for axis in caches.get(name, ())
    ]
    return all(size is None or (size > 0) == is_later for size in ends)
