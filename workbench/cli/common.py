"""The arguments and the output that the commands share."""

from __future__ import annotations

import json
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.support.cards import Card
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.json_files import finite_json
from workbench.support.notes import Note, lines_of
from workbench.trt.client import start_early

if TYPE_CHECKING:
    from workbench.bench import Workbench
    from workbench.compile.plan import Plan
    from workbench.compile.program import Program


class _Profile(Action):
    def __call__(self, parser: ArgumentParser, arguments: Namespace, number: Any, _: str | None = None) -> None:
        arguments.profiles = [*getattr(arguments, "profiles", ()), {}]
        if number != len(arguments.profiles) - 1:
            parser.error(f"--profile={number} must be --profile={len(arguments.profiles) - 1}: they count from 0.")


class _Shapes(Action):
    """Shapes belong, as in trtexec, to the last --profile before them."""

    def __call__(self, parser: ArgumentParser, arguments: Namespace, text: Any, _: str | None = None) -> None:
        owner = getattr(arguments, "profiles", [vars(arguments)])[-1]
        owner[self.dest] = [*(owner.get(self.dest) or ()), text]


def add_model_arguments(
    parser: ArgumentParser, *, output: str | None = None, rewrites: bool = False, optional_model: bool = False
) -> None:
    """Add the arguments of `load`. `output` is the help for `-o`, and `rewrites` adds `--apply` and `--undo`."""
    parser.add_argument("model", nargs="?" if optional_model else None, help="an ONNX file")
    parser.add_argument("--inputs", help=".npz, .npy or a test_data_set folder (default: seeded values)")
    parser.add_argument("--profile", type=int, action=_Profile, metavar="N", help="the shapes after it are profile N's")
    parser.add_argument("--shapes", action=_Shapes, help="as in x:1x3x224x224, x:[1,3,224,224] or batch=4")
    for bound in ("min", "opt", "max"):
        flags = (f"--{bound}-shapes", f"--{bound}Shapes")
        parser.add_argument(*flags, action=_Shapes, metavar="SHAPES", help=f"the {bound} of the engine's profile")
    parser.add_argument(
        "--size-range",
        nargs=3,
        action="append",
        metavar=("TENSOR", "MIN", "MAX"),
        help="of integers that decide a size",
    )
    parser.add_argument(
        "--decoder-profiles",
        nargs=2,
        type=int,
        metavar=("BATCH", "LENGTH"),
        help="a prefill and a decode profile, up to that batch and that many tokens",
    )
    parser.add_argument(
        "--state", nargs=2, action="append", metavar=("INPUT", "OUTPUT"), help="the output that feeds an input"
    )
    parser.add_argument(
        "--role", nargs=2, action="append", metavar=("INPUT", "ROLE"), help="what an input holds: mask, positions..."
    )
    parser.add_argument("--dynamic-batch", type=int, metavar="MAX", help="make a fixed batch vary from 1 to MAX")
    parser.add_argument(
        "--target", help="rtx, classic, tensorrt:10.3, jetpack:6.0, triton:24.08..., with an optional GPU: rtx:sm86"
    )
    add_import_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    if rewrites:
        parser.add_argument("--apply", action="append", metavar="REWRITE", help="apply one that is only offered")
        parser.add_argument("--undo", action="append", metavar="REWRITE", help="leave one out")
    if output:
        parser.add_argument("-o", "--output", help=output)


def add_import_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        metavar="FILE",
        help="a Python file to run first, with your importers, plugins and rewrites",
    )


def add_force_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="write the result though it fails its check")


def add_verbose_argument(parser: ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="also print what the summary only counts")


def add_device_argument(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--device", help=f"ssh://user@host[:port], or trtexec for this machine's: {purpose}")


def add_precision_arguments(parser: ArgumentParser, purpose: str) -> None:
    low = parser.add_mutually_exclusive_group()
    low.add_argument("--precision", help=f"{purpose} fp16, bf16, int8, fp8 or int4")
    low.add_argument("--plan", help=f"{purpose} a saved precision plan")


def precision_of(arguments: Namespace) -> Plan | str | None:
    from workbench.compile.plan import Plan

    return Plan.load(arguments.plan) if arguments.plan else arguments.precision


def open_bench(arguments: Namespace, *, tensorrt: bool = False) -> Workbench:
    """Load the model. With `tensorrt`, its process starts first, and loads while this one does."""
    if tensorrt:
        start_early(arguments.target)
    from workbench.bench import load

    options = loading_options(arguments)
    bench = load(arguments.model, **options)
    if arguments.decoder_profiles:
        if "profiles" in options:
            raise BadInput("Both --profile and --decoder-profiles are given.")
        arguments.profiles = bench.decoder_profiles(*arguments.decoder_profiles)
        arguments.decoder_profiles = None
        bench = load(arguments.model, **loading_options(arguments))
    print_notes(bench.notes)
    for name in getattr(arguments, "apply", None) or ():
        bench.apply(name)
    for name in getattr(arguments, "undo", None) or ():
        bench.undo(name)
    return bench


def loading_options(arguments: Namespace) -> dict[str, Any]:
    """Return the arguments of `load` that were given."""
    names = ("inputs", "shapes", "min_shapes", "opt_shapes", "max_shapes", "profiles", "target", "dynamic_batch")
    options = {name: getattr(arguments, name, None) for name in names}
    options["size_ranges"] = {name: (low.split("x"), high.split("x")) for name, low, high in arguments.size_range or ()}
    options["roles"] = dict(arguments.role or ())
    options["state"] = dict(arguments.state or ())
    return {name: value for name, value in options.items() if value not in (None, {})}


def loaded_files(bench: Workbench) -> tuple[Path, ...]:
    from workbench.bench import setup_of

    return setup_of(bench).loaded.files


def build_commands(programs: Sequence[Program], files: Sequence[PathLike]) -> tuple[list[str], dict[str, Any]]:
    """Return how to build the stages in `files` on the target: as lines to print, and as data."""
    from workbench.ship.commands import commands_for

    paths = map(Path, files)
    commands = list[str]()
    notes = list[Note]()
    for program in programs:
        own, remarks = commands_for(program, [next(paths) for _ in program.stages])
        commands += own
        notes += remarks
    lines = [f"  {command}" for command in commands]
    if commands:
        lines.insert(0, f"To build it with {programs[0].options.target.title}:")
    return [*lines, *lines_of(notes)], {"commands": commands, "command_notes": notes}


def print_notes(notes: Sequence[Note]) -> None:
    for note in notes:
        label = "note" if note.severity == "info" else note.severity
        print(printable(f"{label}: {note}"), file=sys.stderr)


def show(arguments: Namespace, text: str, data: Any) -> None:
    print(json.dumps(finite_json(data), indent=1) if arguments.json else printable(text))


def card_text(arguments: Namespace, card: Card) -> str:
    return card.opened().text() if arguments.verbose else card.text("--verbose")


def printable(text: str) -> str:
    """Escape control characters, since names come from the model and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
