"""Cut the model, add preparation of pixels in front of it, or add suppression behind its boxes."""

from __future__ import annotations

import re
import shlex
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli.common import add_model_arguments, open_bench, show
from workbench.support.errors import BadInput
from workbench.support.notes import lines_of, notes_data

if TYPE_CHECKING:
    from workbench.compile.loaded import Loaded

# Each flag is stored as METHOD.ARGUMENT. The edits are made in this order.
_METHODS = ("cut", "with_preparation", "with_suppression")


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write it (default: NAME.edited.onnx, here)")
    _add_cutting(parser)
    _add_preparation(parser)
    _add_suppression(parser)


def _add_cutting(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("cutting", "Each of the first three may be given several times.").add_argument
    add("--start-at", dest="cut.inputs", action="append", metavar="NAME", help="a tensor, or what a node reads")
    add("--end-at", dest="cut.outputs", action="append", metavar="NAME", help="a tensor, or what a node gives")
    add("--end-before", dest="cut.before", action="append", metavar="NODE", help="leave out it and all that follows")
    add("--samples", dest="cut.samples", metavar="FILE", help=".npz for the new inputs (default: computed)")


def _add_preparation(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("preparation", "Take uint8 pixels, and compute (pixels / divide - mean) / std.")
    group.add_argument("--preparation", dest="with_preparation", action="store_true", help="the flags below imply it")

    def add(flag: str, name: str, **about: Any) -> None:
        group.add_argument(flag, dest=f"with_preparation.{name}", **about)

    add("--divide", "divide", type=float, metavar="N", help="default: 255, or with no scale given, as the sample shows")
    add("--mean", "mean", type=numbers, metavar="N[,N,N]", help="after dividing, by the model's channels")
    add("--std", "std", type=numbers, metavar="N[,N,N]", help="after dividing, by the model's channels")
    add("--normalize", "normalize", choices=("imagenet", "half"), help="a usual mean and deviation")
    add("--color", "color", choices=("rgb", "bgr"), help="what the model was trained on (default: rgb)")
    add("--pixels", "pixels", choices=("rgb", "bgr"), help="what the new input takes (default: rgb)")
    add("--layout", "layout", choices=("hwc", "chw"), help="of the new input, after the batch (default: hwc)")
    add("--image-input", "input", metavar="NAME", help="default: the one that takes images")


def _add_suppression(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("suppression", "Give a detector's best boxes in the place of its raw ones.")
    group.add_argument("--suppression", dest="with_suppression", action="store_true", help="the flags below imply it")

    def add(flag: str, **about: Any) -> None:
        group.add_argument(flag, dest=f"with_suppression.{flag[2:].replace('-', '_')}", **about)

    add("--score-threshold", type=float, metavar="N", help="the least score of a detection (default: 0.25)")
    add("--iou-threshold", type=float, metavar="N", help="the overlap at which the lesser box goes (default: 0.45)")
    add("--max-boxes", type=int, metavar="N", help="the most detections in an image (default: 100)")
    add("--boxes", metavar="TENSOR", help="it may hold the scores too (default: the outputs' shapes tell)")
    add("--scores", metavar="TENSOR", help="if that is another than the boxes")
    add("--objectness", type=_yes_or_no, metavar="yes|no|TENSOR", help="default: the sample tells")
    add("--box-format", choices=("centre", "center", "corners"), help="default: the sample tells")
    add("--activation", choices=("sigmoid", "softmax"), help="if the scores are logits")
    add("--background", type=int, metavar="CLASS", help="a class that is no object; -1 for the last")
    add("--across-classes", action="store_const", const=True, help="a box suppresses those of other classes too")
    add("--plugin", action=BooleanOptionalAction, help="EfficientNMS_TRT or a loop (default: what suits the target)")


def numbers(text: str) -> list[float]:
    """Read numbers with commas between. argparse names this function in its error."""
    return [float(each) for each in text.split(",")]


def _yes_or_no(text: str) -> bool | str:
    return {"yes": True, "no": False}.get(text, text)


def run(arguments: Namespace) -> int:
    edits = _edits_asked(arguments)
    bench = open_bench(arguments)
    from workbench.bench import setup_of
    from workbench.editing.edited import history

    for method, options in edits.items():
        bench = getattr(bench, method)(**options)
    loaded = setup_of(bench).loaded
    notes = [note for edit in history(loaded)[1] for note in edit.notes]
    files = [str(path) for path in bench.save(arguments.output or f"{Path(arguments.model).stem}.edited.onnx")]
    flags = [files[0], *(f"--inputs={path}" for path in files[1:]), *_setup_flags(loaded)]
    lines = [*lines_of(notes), f"Wrote {', '.join(files)}. To go on with the same target and ranges:"]
    lines.append(f"  workbench check {shlex.join(flags)}")
    show(arguments, "\n".join(lines), {"files": files, "arguments": flags, "notes": notes_data(notes)})
    return 0


def _edits_asked(arguments: Namespace) -> dict[str, dict[str, Any]]:
    edits: dict[str, dict[str, Any]] = {}
    for method in _METHODS:
        prefix = f"{method}."
        own = {name: value for name, value in vars(arguments).items() if name.startswith(prefix)}
        given = {name.removeprefix(prefix): value for name, value in own.items() if value is not None}
        if given or getattr(arguments, method, False):
            edits[method] = given
    if not edits:
        flags = "--start-at, --end-at, --end-before, --preparation or --suppression"
        raise BadInput("No edit is asked for.", hint=f"Give {flags}.")
    return edits


def _setup_flags(loaded: Loaded) -> list[str]:
    """Return the flags for what an ONNX file can't hold: the target and the ranges, as those of the new inputs."""
    from workbench.data.feedback import find_feedback

    flags = [f"--target={loaded.target}"] if loaded.is_target_given else []
    profiles = loaded.build_options().profiles if any(loaded.profiles) else ()
    for number, profile in enumerate(profiles):
        if len(profiles) > 1:
            flags.append(f"--profile={number}")
        for position, end in enumerate(("min", "opt", "max")):
            shapes = (f"{_spelled(name)}:{_joined(ends[position])}" for name, ends in profile.items())
            flags.append(f"--{end}-shapes={','.join(shapes)}")
    for name, ends in loaded.size_ranges.items():
        flags += ["--size-range", name, *map(_joined, ends)]
    if loaded.feedback != find_feedback(loaded.model.ir.graph):
        for name, output in loaded.feedback.items():
            flags += ["--state", name, output]
    return flags


def _spelled(name: str) -> str:
    return name if re.fullmatch(r"[\w./-]+", name) else f"'{name}'"


def _joined(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))
