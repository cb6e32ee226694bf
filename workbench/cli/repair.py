"""Write the model as plain ONNX that NVIDIA's parser builds, and list each change."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from workbench.cli.common import (
    add_device_argument,
    add_force_argument,
    add_model_arguments,
    add_precision_arguments,
    add_verbose_argument,
    build_commands,
    card_text,
    open_bench,
    precision_of,
    show,
)
from workbench.cli.tune import add_prepare_argument, prepare_data
from workbench.support.cards import card_of
from workbench.support.notes import has_error


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write it (default: NAME.repaired.onnx, here)", rewrites=True)
    add_force_argument(parser)
    add_verbose_argument(parser)
    parser.add_argument("--data", help="samples to calibrate on, so that a quantized file becomes real INT8")
    add_prepare_argument(parser)
    add_device_argument(parser, "look for a way round its faults")
    add_precision_arguments(parser, "with --device, mend its faults in")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=True)
    from workbench.check.repair import programs_of

    prepare_data(arguments)
    repaired = bench.repair(
        data=arguments.data, force=arguments.force, device=arguments.device, precision=precision_of(arguments)
    )
    paths = [str(path) for path in repaired.save(arguments.output or f"{Path(arguments.model).stem}.repaired.onnx")]
    lines = [card_text(arguments, card_of(repaired))]
    for path, on_host in zip(paths, repaired.on_host, strict=True):
        lines.append(f"Wrote {path}, for the host." if on_host else f"Wrote {path}.")
    advice, commands = build_commands(programs_of(repaired), paths)
    show(arguments, "\n".join([*lines, *advice]), {"files": paths, **repaired.to_dict(), **commands})
    return int(has_error(repaired.notes))
