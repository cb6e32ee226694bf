"""Nodes in front of a model that turn 8-bit pixels into the values that it takes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.compile.loaded import Loaded
from workbench.compile.setup import Setup
from workbench.data.datasets.image_input import (
    NORMALIZATIONS,
    PIXEL_COLOR,
    ImageInput,
    Scaling,
    are_pixels,
    image_inputs,
    in_layout,
)
from workbench.data.ranges.shapes import ShapeRequest
from workbench.editing.checking import copy_at_opset, require_like_numpy, require_unchanged
from workbench.editing.edited import SEEDED, Outcome, with_model
from workbench.editing.tensors import ModelTensors, NewNodes, part_of
from workbench.model.schemas import onnx_dtype
from workbench.network.dtypes import FLOAT32, UINT8, Array, DType
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import listed, shape_text, suggestion

Numbers = float | Sequence[float] | None

_LEAST_OPSET = 7
"""From this opset on, Mul and Add broadcast as NumPy does."""
_FEWEST_LEVELS = 4


def with_preparation(
    setup: Setup,
    *,
    input: str | None = None,
    divide: float | None = None,
    mean: Numbers = None,
    std: Numbers = None,
    normalize: str | None = None,
    color: str = "rgb",
    pixels: str = "rgb",
    layout: str = "hwc",
) -> Outcome:
    """Return the model with uint8 pixels in the place of an input of floats, checked against NumPy."""
    loaded = setup.loaded
    image = _chosen_input(loaded, input)
    is_swapped = _one_of("color", color, ("rgb", "bgr")) != _one_of("pixels", pixels, ("rgb", "bgr"))
    layout = _one_of("layout", str(layout).lower().removeprefix("n"), ("hwc", "chw"))
    if image.channels == 1:
        pixels = "gray"
        is_swapped = False
    if image.layout == "hw":
        layout = "hw"
    scaling, notes = _scaling(image, divide, mean, std, normalize)
    tensors = ModelTensors(setup)
    model, raised = copy_at_opset(tensors, _LEAST_OPSET)
    if raised:
        require_unchanged(model, loaded.inputs.arrays, tensors.values_of(tensors.model.graph.outputs), loaded.target)
    order = _axes(image, layout)
    new, prepared = _insert(model.graph, image, order, scaling, is_swapped=is_swapped, layout=layout)
    new.metadata_props[PIXEL_COLOR] = pixels
    dtype = FLOAT32 if loaded.target.name.startswith("deepstream:") else UINT8  # Its nvinfer feeds only floats.
    new.dtype = onnx_dtype(dtype)

    def outside(given: Array) -> Array:
        """Prepare pixels whose channels come last, with NumPy."""
        return in_layout(scaling.of(given[..., ::-1] if is_swapped else given), image.layout).astype(image.sample.dtype)

    noise = np.random.default_rng(0).integers(0, 256, image.values.shape, UINT8)
    feeds = {image.name: np.ascontiguousarray(in_layout(noise, layout), dtype)}
    wanted = {prepared.name or "": outside(noise)}
    require_like_numpy(part_of(model, [prepared]), feeds, wanted, loaded.target, "the preparation")
    sample = noise
    if image.is_real:
        sample, doubts = _pixels_behind(image, scaling)
        sample = sample[..., ::-1] if is_swapped else sample
        notes += doubts
    arrays = loaded.inputs.arrays | {image.name: np.ascontiguousarray(in_layout(sample, layout), dtype)}
    inputs = replace(loaded.inputs, arrays=arrays, notes=loaded.inputs.notes if image.is_real else (SEEDED,))
    result = with_model(loaded, model, inputs)
    profiles = tuple(
        {name: _reordered(request, order) if name == image.name else request for name, request in each.items()}
        for each in loaded.profiles
    )
    summary = _summary(new, dtype, pixels, scaling, color if is_swapped else None)
    return Outcome(replace(result, profiles=profiles), [summary, *raised, *notes])


def _chosen_input(loaded: Loaded, name: str | None) -> ImageInput:
    image = _image_input(loaded, name)
    if image.sample.dtype == UINT8 or image.color:
        raise BadInput(f"'{image.name}' takes {image.sample.dtype} pixels already.")
    if image.name in (y.name for y in loaded.model.ir.graph.outputs) or image.name in loaded.feedback:
        raise BadInput(f"'{image.name}' is also an output, or is fed by one, so it must keep its type.")
    return image


def _image_input(loaded: Loaded, name: str | None) -> ImageInput:
    graph = loaded.model.ir.graph
    arrays = loaded.inputs.arrays
    is_real = not loaded.inputs.generated
    if name is None:
        found = image_inputs(graph, arrays, is_real=is_real)
        found = [each for each in found if each.sample.dtype != UINT8 and not each.color] or found
        if len(found) > 1:
            cause = f"Several inputs may take images: {listed(each.name for each in found)}."
            raise BadInput(cause, hint="Name one as `input`, and add a preparation for each in turn.")
    elif name in arrays:
        candidates = (ImageInput.of(x, arrays[name], is_real=is_real) for x in graph.inputs if x.name == name)
        found = [each for each in candidates if each]
    else:
        hint = f"{suggestion(str(name), arrays)}Its inputs are {listed(arrays)}."
        raise BadInput(f"The model has no input '{name}'.", hint=hint)
    if not found:
        shapes = ", ".join(f"'{x.name}' is {shape_text(x.shape)}" for x in graph.inputs if name in (None, x.name))
        cause = f"No such input takes images, which are floats with 1 or 3 channels, first or last: {shapes}."
        raise BadInput(cause, hint="Prepare its values outside the model.")
    return found[0]


def _one_of(what: str, given: Any, allowed: Collection[str]) -> str:
    if str(given).lower() not in allowed:
        raise BadInput(f"The {what} can't be {given!r}.", hint=f"Give {' or '.join(allowed)}.")
    return str(given).lower()


def _scaling(
    image: ImageInput, divide: float | None, mean: Numbers, std: Numbers, normalize: str | None
) -> tuple[Scaling, list[Note]]:
    """Return the scaling that is given. If none is, a real sample may show which one the model is used to."""
    is_unsaid = all(each is None for each in (divide, mean, std, normalize))
    if is_unsaid and image.is_real and not are_pixels(Scaling().pixels_of(image.values)):
        found = image.usual_scaling()
        if found is None:
            cause = f"The loaded '{image.name}' is from {image.span}, which shows no usual scale of pixels."
            raise BadInput(cause, hint="Give the `divide`, `mean` and `std` of its training, or `normalize`.")
        setting, scaling = found
        return scaling, [Note.info("images-scaled", f"The sample shows that the model takes {setting}.")]
    usual_mean, usual_std = NORMALIZATIONS[_one_of("normalize", normalize, NORMALIZATIONS)] if normalize else (0, 1)
    [divisor] = _numbers("divide", 255 if divide is None else divide, 1)
    means = _numbers("mean", usual_mean if mean is None else mean, image.channels)
    deviations = _numbers("std", usual_std if std is None else std, image.channels)
    if min(divisor, *deviations) <= 0:
        raise BadInput(f"divide and std must be above zero, but are {divisor:g} and {list(deviations)}.")
    return Scaling(divisor, means, deviations), []


def _numbers(what: str, given: Any, channels: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, np.ravel(given)))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        allowed = "one finite number" if channels == 1 else f"one finite number, or one for each of {channels} channels"
        raise BadInput(f"{what} must be {allowed}, not {given!r}.")
    return numbers


def _axes(image: ImageInput, layout: str) -> list[int]:
    """Return, for each axis of the new input, the axis of the old one that it becomes."""
    leading = image.sample.ndim - len(layout)
    return [*range(leading), *(leading + image.layout.index(letter) for letter in layout)]


def _insert(
    graph: ir.Graph, image: ImageInput, order: list[int], scaling: Scaling, *, is_swapped: bool, layout: str
) -> tuple[ir.Value, ir.Value]:
    """Put the new input in the place and the name of the old one. Return it, and the tensor that its readers get."""
    position, old = next((position, x) for position, x in enumerate(graph.inputs) if x.name == image.name)
    sizes: list[Any] = list(old.shape or [None] * image.sample.ndim)
    channel_axis = len(sizes) - len(image.layout) + image.layout.find("c")
    if layout != "hw":
        sizes[channel_axis] = image.channels
    new = ir.Value(name=image.name, type=ir.TensorType(ir.DataType.UINT8), shape=ir.Shape([sizes[n] for n in order]))
    made = NewNodes(graph, "/preparation")
    # TensorRT computes nothing in uint8, and 8.5 casts it only to a float. So the Cast comes before all else.
    x = made.add("Cast", new, to=int(ir.DataType.FLOAT))
    if layout != image.layout:
        x = made.add("Transpose", x, perm=np.argsort(order).tolist())
    if is_swapped:
        x = made.add("Gather", x, np.array([2, 1, 0], np.int32), axis=channel_axis)
    deviations = np.array(scaling.std)
    factors = 1 / (scaling.divide * deviations)
    offsets = -np.array(scaling.mean) / deviations
    for op, numbers, neutral in (("Mul", factors, 1), ("Add", offsets, 0)):
        if (numbers != neutral).any():
            constant = in_layout(numbers.reshape(1, 1, -1), image.layout).astype(FLOAT32)
            x = made.add(op, x, constant.reshape((1,) * (len(sizes) - constant.ndim) + constant.shape))
    if image.sample.dtype != FLOAT32:
        x = made.add("Cast", x, to=int(onnx_dtype(image.sample.dtype)))
    x.type = old.type
    old.replace_all_uses_with(x)
    graph.inputs[position] = new
    graph.insert_before(graph[0], made.nodes)
    return new, x


def _reordered(request: ShapeRequest, order: Sequence[int]) -> ShapeRequest:
    return ShapeRequest(*(tuple(sizes[n] for n in order) for sizes in (request.min, request.opt, request.max)))


def _pixels_behind(image: ImageInput, scaling: Scaling) -> tuple[Array, list[Note]]:
    """Return the pixels that give the loaded sample, and a warning if the settings can't be those that made it."""
    exact = np.nan_to_num(scaling.pixels_of(image.values))
    pixels = exact.round().clip(0, 255).astype(UINT8)
    is_flattened = exact.size and np.ptp(pixels) < _FEWEST_LEVELS and abs(exact - pixels).max() > 0.1
    if are_pixels(exact) and not is_flattened:
        return pixels, []
    text = f"With these settings, the loaded '{image.name}' would come from pixels of {exact.min():.3g} to "
    text += f"{exact.max():.3g}. So they may not be the model's, and the sample is now clipped and rounded."
    if found := image.usual_scaling():
        text += f" It fits {found[0]}."
    return pixels, [Note.warning("preparation-unlike-sample", text)]


def _summary(new: ir.Value, dtype: DType, pixels: str, scaling: Scaling, color: str | None) -> Note:
    steps = [f"turns them to {color.upper()}"] if color else []
    parts = (("divides by", (scaling.divide,), 1), ("subtracts", scaling.mean, 0), ("divides by", scaling.std, 1))
    for words, numbers, neutral in parts:
        if (np.array(numbers) != neutral).any():
            steps.append(f"{words} {', '.join(f'{number:g}' for number in numbers)}")
    colours = "grey" if pixels == "gray" else pixels.upper()
    text = f"'{new.name}' now takes {colours} pixels as {dtype} {shape_text(new.shape)}. "
    text += f"The model {', then '.join(steps or ['casts them'])}. On seeded pixels, that gives what NumPy does."
    return Note.info("preparation-added", text)
