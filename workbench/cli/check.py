"""List every node that keeps a model from converting as it is, with the fix on offer."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.cli.common import (
    add_device_argument,
    add_model_arguments,
    add_verbose_argument,
    card_text,
    open_bench,
    show,
)
from workbench.support.cards import Point, card_of
from workbench.support.notes import has_error
from workbench.support.wording import counted

if TYPE_CHECKING:
    from workbench.compile.setup import Setup


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, rewrites=True)
    add_verbose_argument(parser)
    parser.add_argument("--quick", action="store_true", help="don't build the whole model")
    add_device_argument(parser, "it builds and runs the model")
    parser.add_argument("--compatibility", action="store_true", help="also judge it for every release of TensorRT")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=arguments.device is None)
    from workbench.bench import setup_of

    verdict = bench.verdict(quick=arguments.quick, device=arguments.device)
    data = verdict.to_dict()
    counts = Counter(row["status"] for row in data["nodes"])
    statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    ending = [f"{counted(counts.total(), 'node')}: {statuses}.", _how_to_check_more(setup_of(bench))]
    has_fixes = all(each.status in ("rewritten", "refused") and not each.imported for each in verdict.blockers)
    if verdict.blockers and has_fixes:
        ending.insert(1, "`workbench repair` applies the fixes.")
    card = card_of(verdict)
    parts = [card_text(arguments, replace(card, points=(*card.points, Point(" ".join(ending).rstrip()))))]
    if arguments.compatibility:
        table = bench.compatibility()
        data["compatibility"] = table.to_dict("records")
        parts.append(table.to_string(index=False, max_colwidth=50))
    show(arguments, "\n\n".join(parts), data)
    return int(not verdict.converts or has_error(verdict.notes))


def _how_to_check_more(setup: Setup) -> str:
    from workbench.check.verdict.scope import suggested_range

    sizes = setup.conversion.range
    if not sizes.varying and setup.loaded.has_growing_cache:
        return "To check prefill and decode, add, for example: --decoder-profiles 1 1024"
    if suggested := suggested_range(sizes):
        flags = (f"--{name.replace('_', '-')} {shlex.quote(text)}" for name, text in suggested.items())
        return f"To check a range, add, for example: {' '.join(flags)}"
    return "" if sizes.inputs else "To let the batch vary, add --dynamic-batch 8."
