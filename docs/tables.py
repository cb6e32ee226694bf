"""Makes the tables of operators, rewrites, releases and platforms from the code: `python docs/tables.py`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path

import workbench.faults.known
import workbench.rewrites.rules
import workbench.rewrites.spellings  # noqa: F401
from workbench.faults.fault import FAULTS
from workbench.importers.registry import ANY_DOMAIN, IMPORTERS
from workbench.rewrites.registry import RULES
from workbench.rewrites.spellings.registry import SPELLINGS
from workbench.support.files import write_atomically
from workbench.targets import features
from workbench.targets.platforms import PLATFORMS
from workbench.targets.releases import GENERATIONS, RELEASES, UNMENDED, Feature, Release
from workbench.targets.target import GPU_GENERATIONS

OLDEST_OPSET = 7
BUILT_IN_RULES = [rule for rule in RULES if rule.is_ours]


def operator_table() -> str:
    opsets: dict[tuple[str, str], set[int]] = defaultdict(set)
    rules: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in IMPORTERS:
        if entry.is_ours:
            opsets[entry.domain, entry.op].add(entry.since if entry.domain else max(entry.since, OLDEST_OPSET))
    for rule in BUILT_IN_RULES:
        for op in rule.ops:
            rules[rule.domain, op].append(f"`{rule.name}`")
    rows = []
    for key in sorted({*opsets, *rules}):
        domain, op = key
        place = "any domain" if domain == ANY_DOMAIN else domain
        name = f"{op} ({place})" if domain else op
        rows.append(f"| {name} | {', '.join(map(str, sorted(opsets[key])))} | {', '.join(sorted(rules[key]))} |\n")
    return "| Operator | Importer from opset | Rewrites |\n|---|---|---|\n" + "".join(rows)


def rule_table() -> str:
    rows = []
    for rule in sorted(BUILT_IN_RULES, key=lambda rule: rule.name):
        summary = rule.summary.replace("|", "&#124;")
        if rule.offered:
            summary = f"**Offered.** {summary}"
        rows.append(f"| `{rule.name}` | {summary} |\n")
    return "| Rule | What it does |\n|---|---|\n" + "".join(rows)


def rewrite_tables() -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for rule in SPELLINGS:
        names[", ".join(rule.ops) or "Any"].append(f"`{rule.name}`")
    spellings = markdown(("Operators", "Spellings"), [(ops, ", ".join(names[ops])) for ops in sorted(names)])
    return f"{spellings}\n{rule_table()}"


def fault_table() -> str:
    rows = []
    for fault in sorted(FAULTS, key=lambda fault: (fault.first or UNMENDED, fault.name), reverse=True):
        pattern = f"**Confirmed.** {fault.pattern}" if fault.is_confirmed else fault.pattern
        way_round = f"`{fault.rewrite}`" if fault.rewrite else fault.advice.replace("__", r"\_\_")
        links = [f"[{number}]({source})" for number, source in enumerate(fault.sources, 1)]
        evidence = ", ".join([*links, f"Seen with {fault.seen}"] if fault.seen else links)
        pattern = pattern.replace(" * ", r" \* ")
        rows.append((pattern, fault.where, fault.effect, way_round, evidence))
    return markdown(("Pattern", "Releases", "TensorRT is said to", "Way round", "Source"), rows)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def stretch(names: Sequence[object]) -> str:
    return str(names[0]) if len(names) == 1 else f"{names[0]} to {names[-1]}"


def releases_where(holds: Callable[[Release], bool]) -> str:
    found = [release for release in RELEASES if holds(release)]
    if len(found) in (0, len(RELEASES)):
        return "All" if found else "None"
    return f"From {found[0]}" if found[-1] == RELEASES[-1] else stretch(found)


def concerned(feature: Feature) -> str:
    """Return the releases that lack a feature, or that have it if it is a fault."""
    is_fault = feature.until is not None
    releases = releases_where(lambda release: feature.is_in(release) == is_fault)
    return f"{releases}, and `rtx`" if feature.in_rtx else releases


def described_features() -> list[Feature]:
    """Return the features that have a form, those that were mended last first."""
    found = []
    for each in vars(features).values():
        group = each.values() if isinstance(each, dict) else each
        found += group if isinstance(each, dict | tuple) else [each]
    described = dict.fromkeys(each for each in found if isinstance(each, Feature) and each.form)
    return sorted(described, key=lambda each: each.until or each.since or UNMENDED, reverse=True)


def release_tables() -> str:
    misread = [(x.form, concerned(x), x.computes, x.source) for x in described_features() if x.computes]
    refused = [(x.form, concerned(x), x.source) for x in described_features() if not x.computes]
    tables = [
        markdown(("Misread", "Releases", "They compute", "Source"), misread),
        markdown(("Refused", "Releases", "Source"), refused),
    ]
    return "\n".join(tables)


def platform_cell(family: str, release: Release) -> str:
    shipping = {name: platform for name, platform in PLATFORMS[family].items() if platform.release == release}
    sure = [name for name, platform in shipping.items() if not platform.doubt]
    doubted = [f"{name}\\*" for name, platform in shipping.items() if platform.doubt]
    if family == "triton":
        return ", ".join(stretch(names) for names in (sure, doubted) if names)
    return ", ".join([*sure, *doubted])


def generation_row(sm: int) -> tuple[str, str, str]:
    feature = GENERATIONS.get(sm)
    if feature is None:
        return f"`sm{sm}`", "All", ""
    return f"`sm{sm}`", releases_where(feature.is_in), feature.source


def platform_tables() -> str:
    shipped = [(str(release), *(platform_cell(family, release) for family in PLATFORMS)) for release in RELEASES]
    opsets = [(str(opset), stretch(list(group))) for opset, group in groupby(RELEASES, lambda release: release.opset)]
    tables = [
        markdown(("TensorRT", *(f"`{family}:`" for family in PLATFORMS)), [row for row in shipped if any(row[1:])]),
        markdown(("Opset", "Releases"), opsets),
        markdown(("Generation", "Releases that build for it", "Source"), map(generation_row, GPU_GENERATIONS)),
    ]
    return "\n".join(tables)


TABLES = {
    "operators.md": operator_table,
    "rewrites.md": rewrite_tables,
    "known-faults.md": fault_table,
    "releases.md": release_tables,
    "targets.md": platform_tables,
}
"""For each page, the function that gives its tables, with an empty line between two."""


def current_page(path: Path) -> str:
    """Return the page with its tables made anew. Each is found by its header."""
    page = path.read_text(encoding="utf-8")
    for table in TABLES[path.name]().strip().split("\n\n"):
        before, header, after = page.partition(table.splitlines()[0])
        if not header:
            raise ValueError(f"{path.name} lacks the header {table.splitlines()[0]}")
        _, gap, rest = after.partition("\n\n")
        page = before + table + (gap + rest or "\n")
    return page


if __name__ == "__main__":
    for page in (Path(__file__).with_name(name) for name in TABLES):
        write_atomically(page, current_page(page).encode())
