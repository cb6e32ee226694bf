"""Write a folder for the device: the ONNX, a script that builds it, one that checks it, and a Triton repository."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from workbench.cli.common import (
    add_force_argument,
    add_model_arguments,
    add_verbose_argument,
    card_text,
    open_bench,
    show,
)
from workbench.cli.tune import add_calibration_arguments, prepare_data
from workbench.support.cards import card_of
from workbench.support.notes import has_error

_LAB_DEFAULTS = {
    "data": None,
    "validation": None,
    "metric": None,
    "calibration": None,
    "method": "mse",
    "smooth": True,
    "mask": None,
}


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="the folder to write (default: NAME.shipped, here)", rewrites=True)
    add_force_argument(parser)
    add_verbose_argument(parser)
    low = parser.add_mutually_exclusive_group()
    low.add_argument("--precision", help="fp16, bf16, int8, fp8 or int4 (default: the model's own)")
    low.add_argument("--plan", help="or a saved precision plan")
    add_calibration_arguments(parser)
    parser.add_argument(
        "--budget", type=float, help="the error or the loss allowed on the data (default: the tolerance)"
    )
    parser.add_argument("--tolerance", type=float, help="the error that check.py allows (default: by the precision)")
    parser.add_argument(
        "--weakly-typed", action="store_true", help="on TensorRT 10, build with --fp16 and pinned nodes"
    )
    parser.add_argument("--gpu", help="check that it fits this GPU's memory, and predict its times there")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=True)
    from workbench.compile.plan import Plan

    prepare_data(arguments)
    lab = {name: getattr(arguments, name) for name, usual in _LAB_DEFAULTS.items() if getattr(arguments, name) != usual}
    shipment = bench.ship(
        arguments.output or f"{Path(arguments.model).stem}.shipped",
        precision=Plan.load(arguments.plan) if arguments.plan else arguments.precision,
        tolerance=arguments.tolerance,
        weakly_typed=arguments.weakly_typed,
        gpu=arguments.gpu,
        budget=arguments.budget,
        force=arguments.force,
        **lab,
    )
    show(arguments, card_text(arguments, card_of(shipment)), shipment.to_dict())
    return int(has_error(shipment.notes))
