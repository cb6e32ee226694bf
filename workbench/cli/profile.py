"""Time each node on the CPU."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--runs", type=int, help="how many timed runs to take the median of")


def run(arguments: Namespace) -> int:
    profile = open_bench(arguments).profile(runs=arguments.runs)
    data = {"sources": profile.sources, "totals": profile.totals, "notes": profile.notes}
    show(arguments, repr(profile), data | {"rows": profile.table.to_dict("records")})
    return 0
