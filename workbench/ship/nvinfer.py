"""The config of DeepStream's nvinfer element.

Its keys are those of NVIDIA's page Gst-nvinfer. What it can't take was read in NVIDIA/DeepStream, src/utils/nvdsinfer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.data.datasets.image_input import Scaling
from workbench.network import dims
from workbench.ship.frame_input import FrameInput
from workbench.ship.orders import Order
from workbench.ship.stages import PortBinding, ShippedStage
from workbench.support.notes import Note
from workbench.support.wording import counted, listed, shape_text

CONFIG = "deepstream/config_infer.txt"
UNKNOWN = "FILL_IN"
"""It stands for a value that is not known. nvinfer stops at it, where it would run with a default for a missing key."""

_MOST_FRAMES = 1024
_CHANNELS = (1, 3)
_COLORS = {"rgb": 0, "bgr": 1, "gray": 2}
_OUTPUT_TYPES = ("float32", "float16", "int8", "uint8", "bool", "int32", "int64")
_INCOMPLETE = "nvinfer-incomplete"
_TELL = "A data set of images would tell, and so would with_preparation."
_PARSE_YOURSELF = Note.info(
    "nvinfer-raw-outputs",
    f"{CONFIG} attaches the outputs to each frame as tensors. For boxes or labels, name your parser in it.",
)


class NvinferConfig(NamedTuple):
    text: str | None
    """None if nvinfer can't run the model."""
    notes: Sequence[Note]


def nvinfer_config(orders: Sequence[Order], engine: str | None) -> NvinferConfig:
    """Return the config for the file `engine`, which is the first stage's."""
    order = orders[0]
    obstacle = next(_obstacles(orders), None)
    if obstacle:
        text = f"No config for nvinfer is written. {obstacle} The element nvinferserver can serve the folder triton."
        return NvinferConfig(None, [Note.warning("not-for-nvinfer", text)])
    [stage] = order.stages
    least, usual, greatest = _bounds(stage.inputs[0])
    is_planar = usual[1] in _CHANNELS and (usual[1], usual[3]) != (1, 3)
    channels, height, width = usual[1:] if is_planar else (usual[3], usual[1], usual[2])
    # nvinfer fills up a batch that is below the least.
    frames = max(min(order.batching.largest, greatest[0], _MOST_FRAMES), least[0], 1)
    pixels, pixel_notes = _pixel_keys(order.frames, channels)
    lines = [
        "[property]",
        "gie-unique-id=1",
        "process-mode=1",
        "# build.sh makes the engine. No onnx-file is named, as nvinfer would build it with other flags.",
        f"model-engine-file=../{engine}",
        f"batch-size={frames}",
        f"infer-dims={channels};{height};{width}",
        f"network-input-order={0 if is_planar else 1}",
        *pixels,
        "network-type=100",
        "output-tensor-meta=1",
    ]
    notes = [*pixel_notes, _PARSE_YOURSELF]
    if stage.dla_core is not None:
        lines += ["enable-dla=1", f"use-dla-core={stage.dla_core}"]
    if stage.plugins:
        lines.append(f"custom-lib-path=../{stage.plugins[0]}")
    if stage.plugins[1:]:
        text = f"nvinfer loads one library. Put {listed(stage.plugins[1:])} in LD_PRELOAD."
        notes.append(Note.warning("nvinfer-plugins", text))
    return NvinferConfig("\n".join([*lines, ""]), notes)


def without_filled_in(notes: Sequence[Note], folder: Path) -> list[Note]:
    """Drop the notes on unknown values, if the user's edits to the config in `folder` have supplied them all."""
    path = folder / CONFIG
    if path.exists() and f"={UNKNOWN}".encode() in path.read_bytes():
        return list(notes)
    return [note for note in notes if note.code != _INCOMPLETE]


def _bounds(x: PortBinding) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of the first profile, the only one that nvinfer uses."""
    return x.ranges[0] if x.ranges else (x.shape,) * 3


def _obstacles(orders: Sequence[Order]) -> Iterator[str]:
    stages = [stage for order in orders for stage in order.stages]
    if len(stages) > 1 or stages[0].on_host:
        yield f"It runs one engine, and the model has {counted(len(stages), 'stage')}."
    [stage] = stages
    if len(stage.inputs) != 1:
        yield f"It feeds one image, and the model takes {listed(x.port.original for x in stage.inputs)}."
    [x] = stage.inputs
    usual = _bounds(x)[1]
    if x.is_size or len(usual) != 4 or not (usual[1] in _CHANNELS or usual[3] in _CHANNELS):
        yield f"It feeds a batch of images of 1 or 3 channels, and '{x.port.original}' is {shape_text(usual)}."
    if x.port.type != "float32":
        yield f"It feeds float32, and '{x.port.original}' is {x.port.type}. Ship a model that takes float32 pixels."
    yield from _obstacles_in_outputs(orders[0], stage)


def _obstacles_in_outputs(order: Order, stage: ShippedStage) -> Iterator[str]:
    """nvinfer makes room for each output before a run, and gives each frame one row of it."""
    network = order.program.stages[0].network
    assert network is not None
    [x] = stage.inputs
    symbols = list(map(str, network.inputs[x.port.name].type.shape))
    for shape in _bounds(x):
        sizes = dict(zip(symbols, shape, strict=True))
        for y in stage.outputs:
            name = y.port.original
            found = [dims.evaluate(size, sizes) for size in network.outputs[y.port.name].type.shape]
            if None in found:
                yield f"It needs each output's size before a run, and that of '{name}' is known only after it."
            if found[:1] != [shape[0]]:
                yield f"It takes an output's first axis for the frames, and '{name}' is {shape_text(found)}."
            if y.port.type not in _OUTPUT_TYPES:
                yield f"It has no type for '{name}', which is {y.port.type}."


def _pixel_keys(frames: FrameInput, channels: int) -> tuple[list[str], list[Note]]:
    """Return the keys that prepare a frame, and notes on what they lack."""
    lines, notes = _scale_keys(frames.scaling, channels)
    color = "gray" if channels == 1 else frames.color
    lines.append("# 0 is RGB, 1 is BGR and 2 is grey.")
    lines.append(f"model-color-format={_COLORS[color] if color else UNKNOWN}")
    if color is None:
        notes.append(_incomplete("model-color-format", "Nothing says whether the model takes RGB or BGR.", _TELL))
    lines.append(f"maintain-aspect-ratio={int(frames.fit in ('centre', 'corner'))}")
    if frames.fit == "centre":
        lines.append("symmetric-padding=1")
    return lines, [*notes, *_notes_on_fit(frames)]


def _scale_keys(scaling: Scaling | None, channels: int) -> tuple[list[str], list[Note]]:
    lines = ["# The model gets net-scale-factor * (pixel - offsets), for pixels of 0 to 255."]
    if scaling is None:
        note = _incomplete("net-scale-factor", "Nothing says how the model's pixels are scaled.", _TELL)
        return [*lines, f"net-scale-factor={UNKNOWN}"], [note]
    notes = []
    scales = sorted({1 / (scaling.divide * deviation) for deviation in scaling.std})
    if len(scales) > 1:
        cause = f"nvinfer has one scale for all channels, and these need {scales[0]:.4g} to {scales[-1]:.4g}."
        notes.append(_incomplete("net-scale-factor", cause, "with_preparation puts the exact scales in the model."))
        lines.append(f"net-scale-factor={UNKNOWN}")
    else:
        lines.append(f"net-scale-factor={scales[0]:.10g}")
    if any(scaling.mean):
        offsets = np.broadcast_to(scaling.mean, channels) * scaling.divide
        lines.append(f"offsets={';'.join(f'{offset:.10g}' for offset in offsets)}")
    return lines, notes


def _incomplete(key: str, cause: str, hint: str) -> Note:
    text = f"{cause} So {CONFIG} has {key}={UNKNOWN}, and nvinfer won't start until you replace that. {hint}"
    return Note.warning(_INCOMPLETE, text)


def _notes_on_fit(frames: FrameInput) -> list[Note]:
    if frames.fit == "crop":
        text = (
            "The data's images are cropped, and nvinfer stretches a whole frame. Crop ahead of it, in nvvideoconvert."
        )
        return [Note.warning("nvinfer-frames-differ", text)]
    if frames.fit is None:
        text = "nvinfer stretches each frame to the model's size. For a letterbox, set maintain-aspect-ratio=1."
        return [Note.info("nvinfer-stretches", text)]
    if frames.fit != "stretch" and frames.pad:
        text = f"The data's images are padded with a grey of {frames.pad:g}, and nvinfer pads with black."
        return [Note.warning("nvinfer-frames-differ", f"{text} Judge the model with pad=0.")]
    return []
