"""Compare each node of the converted network with onnxruntime, or with another export."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from workbench.cli.common import (
    add_model_arguments,
    add_precision_arguments,
    loaded_files,
    open_bench,
    precision_of,
    show,
)
from workbench.support.errors import BadInput
from workbench.support.files import other_than

if TYPE_CHECKING:
    from workbench.bench import Workbench

_WORST_SHOWN = 10


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(
        parser, output="where to write a run file, which workbench.read_run opens on any machine", rewrites=True
    )
    # With nargs="?", argparse would take the second file only right after the first, and not after a flag.
    other = "another ONNX file to compare with (default: the model itself)"
    parser.add_argument("reference", metavar="[reference]", help=other).required = False
    parser.add_argument("--tolerance", type=float, help="the relative L2 error allowed on an output (0.001 for FP32)")
    parser.add_argument("--mask", metavar="INPUT", help="an input that is zero at padding, which is then left out")
    add_precision_arguments(parser, "compare in")
    parser.add_argument("--steps", type=int, metavar="N", help="feed the state back for N steps, and compare each")
    parser.add_argument("--device", default="cpu", help="cpu, gpu, auto, trtexec or ssh://user@host[:port]")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, allow TF32, as a deployed engine does")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments)
    from workbench.model import load_model

    options = {name: getattr(arguments, name) for name in ("tolerance", "mask", "device", "tf32")}
    options["precision"] = precision_of(arguments)
    if arguments.steps is not None:
        return _compare_steps(arguments, bench, options)
    result = bench.compare(reference=arguments.reference, **options)
    if arguments.output:
        others = () if arguments.reference is None else load_model(arguments.reference).files
        result.save(other_than(arguments.output, (*loaded_files(bench), *others)))
    data = result.to_dict()
    data["nodes"] = data.pop("rows")
    show(arguments, "\n".join((repr(result), "", *_worst(data["nodes"]))), data)
    return 0 if result.passed else 1


def _compare_steps(arguments: Namespace, bench: Workbench, options: dict[str, Any]) -> int:
    if options.pop("mask") or options.pop("tf32") or arguments.output or arguments.reference is not None:
        raise BadInput(
            "--steps takes no second model, --mask, --tf32 or -o.", hint="--json prints the error of each step."
        )
    drift = bench.compare_steps(arguments.steps, **options)
    show(arguments, repr(drift), drift.to_dict())
    return 0 if drift.passed else 1


def _worst(nodes: list[dict[str, Any]]) -> list[str]:
    """Return a table of the worst nodes, by their own error where known. That ranks causes above their victims."""
    columns = [name for name in ("own_error", "relative_l2", "max_abs_error") if all(name in row for row in nodes)]
    ranked = sorted((row for row in nodes if not math.isnan(row[columns[0]])), key=lambda row: -row[columns[0]])
    return [
        "".join(f"{name:>15}" for name in columns) + "  node",
        *("".join(f"{x[name]:15.3g}" for name in columns) + f"  {_label(x)}" for x in ranked[:_WORST_SHOWN]),
    ]


def _label(row: dict[str, Any]) -> str:
    label = f"{row['node']} ({row['op']})"
    return f"{label}, against {row['counterpart']}" if row.get("counterpart", row["node"]) != row["node"] else label
