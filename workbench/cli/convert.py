"""Convert a model and build its TensorRT engine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write the engine")
    parser.add_argument("--log", action="store_true", help="print each node's log")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments)
    logs = [step.log for step in bench.convert()] if arguments.log else []
    if logs and not arguments.json:
        show(arguments, "\n".join(logs), None)
    engine, changes = bench.build(arguments.output), bench._conversion.changes
    lines = [f"rewritten {change}" for change in changes]
    lines.append(f"Built an engine of {len(engine.serialized) / 1e6:.2f} MB with {engine.library}.")
    lines.append(f"Wrote {arguments.output}." if arguments.output else "Pass -o to keep it.")
    data = {"engine": arguments.output, "bytes": len(engine.serialized), "library": engine.library}
    show(arguments, "\n".join(lines), data | {"changes": [asdict(change) for change in changes], "log": logs})
    return 0
