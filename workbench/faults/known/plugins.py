"""Faults where a plugin meets a Concat, whose parts the builder writes straight into the joined tensor."""

from __future__ import annotations

from workbench.faults.fault import fault, file_at
from workbench.faults.forms import EDGE_VLA_ON_JETPACK_6, RESHAPES, before_bias, is_projection
from workbench.faults.spot import Spot

_REPRODUCER = file_at(
    "nabe2030/alpamayo2-edge-dgx-spark",
    "3c7370e693093dc00a1a51ccb009cdaf45836d31",
    "tensorrt/w4a16_bug/issue_4949_repro.py",
)


@fault(
    "Concat",
    releases="10.15-",
    effect="mix up the rows, with no error",
    sources=[_REPRODUCER],
    advice="Put Max(x, x) before the Concat for each part. The builder removes an Identity or a Reshape there.",
)
def results_of_plugins_that_are_joined(node: Spot) -> bool:
    """The results of plugins are joined for another plugin, and have several rows before that axis."""
    if len(node.inputs) < 2 or not all(x.is_plugin for x in node.inputs) or not node.is_read_by_plugin:
        return False
    axis = node.attribute("axis", 0) % max(node.rank, 1)
    return any(node.most(each) != 1 for each in range(axis))


@fault(
    "Concat",
    releases="10.3",
    effect="give the plugin the parts in another order, with no error",
    sources=[EDGE_VLA_ON_JETPACK_6],
    advice="Join the weights when exporting, so that one product gives the whole tensor.",
)
def projections_joined_for_a_plugin(node: Spot) -> bool:
    """Three projections of one tensor are joined for a plugin, as queries, keys and values are."""
    if len(node.inputs) != 3 or not node.is_read_by_plugin:
        return False
    parts = [before_bias(x.before(*RESHAPES)) for x in node.inputs]
    return all(is_projection(x) and x[0] == parts[0][0] for x in parts)
