"""Compare each node of the converted network with onnxruntime."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from workbench.cli.common import add_model_arguments, open_bench, show

_WORST_SHOWN = 10


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write a run file, which workbench.read_run opens on any machine")
    parser.add_argument("--tolerance", type=float, help="the relative L2 error allowed on an output (default: 0.001)")
    parser.add_argument("--mask", metavar="INPUT", help="an input that is zero at padding, which is then left out")
    parser.add_argument("--device", choices=("cpu", "gpu", "auto"), default="cpu", help="gpu runs the real engine")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, allow TF32, as a deployed engine does")


def run(arguments: Namespace) -> int:
    from workbench.runs import save_run

    bench = open_bench(arguments)
    result = bench.compare(**{name: getattr(arguments, name) for name in ("tolerance", "mask", "device", "tf32")})
    if arguments.output:
        save_run(result, arguments.output, protect=bench._files)
    measured = [row for row in result.rows if not math.isnan(row.relative_l2)]
    worst = sorted(measured, key=lambda row: -row.relative_l2)[:_WORST_SHOWN]
    lines = [repr(result), "", f"{'relative L2':>12}{'largest':>12}  node"]
    lines += [f"{row.relative_l2:12.3g}{row.max_abs_error:12.3g}  {row.node} ({row.op})" for row in worst]
    summary = ("source", "passed", "error", "errors", "tolerance", "first_divergence", "notes")
    data = {name: getattr(result, name) for name in summary}
    show(arguments, "\n".join(lines), data | {"nodes": [asdict(row) for row in result.rows]})
    return 0 if result.passed else 1
