"""The table of operators in the docs, made from the registries: `python -m workbench.catalogue docs/operators.md`."""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path

import workbench.rewrites.rules  # noqa: F401
from workbench.files import write_atomically
from workbench.importers.registry import ANY_DOMAIN, IMPORTERS
from workbench.rewrites.registry import RULES

HEADER = "| Operator | Importer from opset | Rewrites |\n|---|---|---|\n"
OLDEST_OPSET = 7


def operator_table() -> str:
    opsets: dict[tuple[str, str], set[int]] = defaultdict(set)
    rules: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in IMPORTERS:
        if entry.is_ours:
            opsets[entry.domain, entry.op].add(entry.since if entry.domain else max(entry.since, OLDEST_OPSET))
    for rule in RULES:
        for op in rule.ops if rule.is_ours else ():
            rules[rule.domain, op].append(f"`{rule.name}`")
    rows = []
    for key in sorted({*opsets, *rules}):
        domain, op = key
        name = f"{op} ({'any domain' if domain == ANY_DOMAIN else domain})" if domain else op
        rows.append(f"| {name} | {', '.join(map(str, sorted(opsets[key])))} | {', '.join(sorted(rules[key]))} |\n")
    return HEADER + "".join(rows)


def with_current_table(page: str) -> str:
    """`page` with its table, which comes last, made anew."""
    return page.partition(HEADER)[0] + operator_table()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write_atomically(path, with_current_table(path.read_text(encoding="utf-8")).encode())
