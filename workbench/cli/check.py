"""List every node that keeps a model from converting as it is, with the fix on offer."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, rewrites=True)


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=True)
    from workbench.conversion.support import support_rows
    from workbench.core.headless import state_of

    blockers = bench.blockers()
    state = state_of(bench)
    rows = support_rows(state.conversion.finish(), state.verdicts)
    counts = Counter(row["status"] for row in rows)
    if not blockers:
        verdict = "The model converts as it is."
    elif state.conversion.blockers:
        verdict = "The model is blocked."
    else:
        verdict = "The model doesn't convert as it is. `workbench repair` applies the fixes."
    summary = f"{len(rows):,} nodes: {', '.join(f'{count:,} {status}' for status, count in counts.most_common())}."
    unasked = {row["nvidia"] for row in rows}
    notice = [f"NVIDIA's parser was {unasked.pop()}"] if len(unasked) == 1 and min(unasked).startswith("not") else []
    data = {"converts": not blockers, "blockers": [asdict(blocker) for blocker in blockers], "nodes": rows}
    show(arguments, "\n\n".join([*map(repr, blockers), " ".join([summary, verdict, *notice])]), data)
    return int(bool(blockers))
