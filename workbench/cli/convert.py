"""Convert a model and build its TensorRT engine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write the engine", rewrites=True)
    parser.add_argument("--log", action="store_true", help="print each node's log")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=True)
    from workbench.repair.engines import save_engines

    logs = [step.log for step in bench.convert()] if arguments.log else []
    if logs and not arguments.json:
        show(arguments, "\n".join(logs), None)
    built, changes = bench.build(), bench._conversion.changes
    files = [str(path) for path in save_engines(built, arguments.output, bench._files)] if arguments.output else []
    lines = [*(f"rewritten {change}" for change in changes), repr(built).strip("<>")]
    lines += [f"Wrote {file}." for file in files] or ["Pass -o to keep it."]
    show(arguments, "\n".join(lines), {"files": files, "changes": [asdict(change) for change in changes], "log": logs})
    return 0
