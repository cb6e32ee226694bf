"""The config of DeepStream's nvinfer element.

Its keys are those of NVIDIA's page Gst-nvinfer. What it can't take was read in NVIDIA/DeepStream, src/utils/nvdsinfer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    least, usual, _ = _bounds(stage.inputs[0])
    is_planar = usual[1] in _CHANNELS
    channels, height, width = usual[1:] if is_planar else (usual[3], usual[1], usual[2])
    frames = min(order.batching.largest, _bounds(stage.inputs[0])[2][0], _MOST_FRAMES) or least[0] or 1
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


def _pixel_keys(frames: FrameInput | None, channels: int) -> tuple[list[str], list[Note]]:
    """Return the keys that prepare a frame. nvinfer computes net-scale-factor * (pixel - offsets)."""
    if frames is None:
        color = _COLORS["gray"] if channels == 1 else UNKNOWN
        lines = [
            "# The model gets net-scale-factor * (pixel - offsets), for pixels of 0 to 255. Add offsets for a mean.",
            f"net-scale-factor={UNKNOWN}",
            "# 0 is RGB, 1 is BGR and 2 is grey. Frames are stretched, unless you add maintain-aspect-ratio=1.",
            f"model-color-format={color}",
        ]
        text = (
            f"Nothing says how images are prepared, so nvinfer won't start until you replace each {UNKNOWN} "
            f"in {CONFIG}. A data set of images would tell, as would preparation inside the model."
        )
        return lines, [Note.warning("nvinfer-incomplete", text)]
    notes = []
    scales = sorted(set(frames.scales))
    scale = f"{scales[0]:.10g}"
    if len(scales) > 1:
        scale = UNKNOWN
        text = (
            f"nvinfer has one scale for all channels, and these need {scales[0]:.4g} to {scales[-1]:.4g}. So {CONFIG} "
            f"has {UNKNOWN} for it. Put the preparation inside the model, or fill in a value and accept the error."
        )
        notes.append(Note.warning("nvinfer-incomplete", text))
    lines = [f"net-scale-factor={scale}"]
    if any(frames.offsets):
        offsets = list(frames.offsets) * (channels // len(frames.offsets))
        lines.append(f"offsets={';'.join(f'{offset:.10g}' for offset in offsets)}")
    lines.append(f"model-color-format={_COLORS['gray' if channels == 1 else frames.color]}")
    lines.append(f"maintain-aspect-ratio={int(frames.fit in ('centre', 'corner'))}")
    if frames.fit == "centre":
        lines.append("symmetric-padding=1")
    return lines, [*notes, *_notes_on_fit(frames)]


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
