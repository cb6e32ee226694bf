"""Finding the rule for a plugin. NVIDIA's parser knows one by its name alone, so exporters put it in any domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from workbench.importers.binding import Binding
from workbench.importers.plugins import identified, is_plain
from workbench.rewrites.rewriter import Rewriter
from workbench.support.errors import Unsupported

Result = TypeVar("Result")


def by_plugin_name(op: Rewriter, **forms: Callable[..., Result]) -> Result | None:
    """Call the form of the node's name, if there is one, as a rule is called."""
    if op.node.op_type not in forms or not all(x is None or x.is_tensor for x in op.inputs):
        return None
    plugin = identified(op.node.op_type, op.attributes, len(op.inputs))
    if not is_plain(plugin):
        raise Unsupported("It knows only version 1 of the plugin, in no namespace.")
    result: Result = Binding(forms[op.node.op_type])([op, *op.inputs], plugin.fields)
    return result
