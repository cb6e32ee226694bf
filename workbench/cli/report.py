"""Write one offline HTML file with the verdict, the tables, the graph and the plots."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write it (default: MODEL-report.html)", rewrites=True)
    parser.add_argument("--quick", action="store_true", help="leave out accuracy, timing and the engine")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments)
    path = arguments.output or f"{Path(arguments.model).stem}-report.html"
    bench.report(path, measure=not arguments.quick)
    verdict = bench.verdict()
    data = {"report": path, "converts": verdict.converts, "built": verdict.built}
    show(arguments, f"Wrote {path}. {verdict.headline} {verdict.scope} {verdict.checked}", data)
    return int(not verdict.converts)
