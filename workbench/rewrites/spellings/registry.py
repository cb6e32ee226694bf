"""Which spellings exist, and which rules were chosen for a node that needs none."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from workbench.importers.binding import Binding
from workbench.rewrites.editing import user_node_of
from workbench.rewrites.registry import RULES, Choices, Function, Rule

IN_FLOAT32 = "compute-in-float32"
"""The rule which, chosen for a node, also keeps that node in FP32 under any precision plan."""

SPELLINGS: list[Rule] = []


def spelling(*ops: str) -> Callable[[Function], Function]:
    """Register a rule as `rewrite` does. It is never tried on a refused node, and so is offered for no blocker."""

    def register(function: Function) -> Function:
        SPELLINGS.append(Rule(function.__name__.replace("_", "-"), ops, "", Binding(function), True, 0))
        return function

    return register


def chosen_nodes(choices: Choices, rewrite: str) -> list[str]:
    """Return the nodes at which a rewrite was applied by their names."""
    return sorted(node for name, node in choices.applied if name == rewrite and node is not None)


def suits(rule: Rule, node: ir.Node) -> bool:
    return not rule.ops or (rule.domain == node.domain and node.op_type in rule.ops)


def asked_rules(choices: Choices, node: ir.Node) -> list[Rule]:
    """Return the rules to apply to a node that converts. One for any operator is first, as it makes the node again.

    A rule for refused nodes counts only where it was applied at this very node. One that is only offered never does,
    since it may change what the node computes.
    """
    if not choices.applied or node.op_type == "Constant":
        return []
    name = user_node_of(node)
    rules = [rule for rule in SPELLINGS if suits(rule, node) and choices.allow(rule, name)]
    if here := {rewrite for rewrite, at in choices.applied if at == name}:
        rules += [rule for rule in RULES if rule.name in here and not rule.offered and suits(rule, node)]
    return sorted(rules, key=lambda rule: bool(rule.ops))
