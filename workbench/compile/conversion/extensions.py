"""The importers, plugins and rewrites that the user has registered."""

from __future__ import annotations

import onnx_ir as ir

from workbench.importers.registry import ANY_DOMAIN, IMPORTERS
from workbench.rewrites.registry import RULES
from workbench.support.errors import BadInput


def unregister(op: str | None = None) -> None:
    """Remove your importers, plugins and rewrites. Built-in ones stay.

    Args:
        op: The operator whose to remove. By default, all are removed.

    Example:
        >>> wb.unregister("Squash")
    """
    if not isinstance(op, str | None):
        raise BadInput("unregister takes the operator's name.", hint='Write it as wb.unregister("MyOperator").')
    for entry in [entry for entry in IMPORTERS if not entry.is_ours and op in (None, entry.op)]:
        IMPORTERS.remove(entry.call.function, entry.op)
    for rule in [rule for rule in RULES if not rule.is_ours and op in (None, *rule.ops)]:
        RULES.remove(rule.name)


def registered() -> list[object]:
    """Return the user's importers, plugins and rewrites."""
    return [each for registry in (IMPORTERS, RULES) for each in registry if not each.is_ours]


def has_own_importer(node: ir.Node, opset: int) -> bool:
    """Return whether a function of the user's takes the place of the built-in importer, or of none."""
    entry = IMPORTERS.find(node.domain, node.op_type, opset)
    return entry is not None and not entry.is_ours


def importer_hint(op: str) -> str:
    """Return why NVIDIA's parser may refuse an operator that converts here, or "" if the user has no part in that."""
    if not any(entry.op == op and not entry.is_ours for entry in IMPORTERS):
        return ""
    return f"trtexec doesn't have your function for {op}. Build with the workbench, or write a rewrite in its place."


def near_miss(domain: str, op: str, opset: int) -> str:
    """Return why a function of the user's that is meant for this operator was not tried, or "" if there is none."""
    importers = [entry for entry in IMPORTERS if not entry.is_ours and entry.op.lower() == op.lower()]
    rules = [rule for rule in RULES if not rule.is_ours and op.lower() in map(str.lower, rule.ops)]
    registered: list[tuple[str, str, tuple[str, ...], int]]
    registered = [("importer", entry.domain, (entry.op,), entry.since) for entry in importers]
    registered += [("rewrite", rule.domain, rule.ops, 0) for rule in rules]
    for kind, its_domain, ops, since in registered:
        if op not in ops:
            return f"Your {kind} is for '{ops[0]}', but this operator is spelled '{op}'."
        if its_domain not in (domain, ANY_DOMAIN):
            return f'Your {kind} for {op} is registered in another domain. Add domain="{domain}" to its decorator.'
        if since > opset:
            return f"Your {kind} for {op} has since={since}, but the model has opset {opset} of that domain."
    return ""
