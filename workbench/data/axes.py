"""Changing what a model declares of its inputs' axes."""

from __future__ import annotations

import re
from collections.abc import Collection

import onnx_ir as ir

from workbench.model.loading import Model
from workbench.model.structure import every_node
from workbench.support.errors import BadInput


class SharedName(BadInput):
    """Axes of one name were given different sizes. That name is the diagnostic's fix."""

    @property
    def dimension(self) -> str:
        return self.diagnostic.fix


def occurrences(model: Model, dimension: str) -> list[tuple[ir.Value, int]]:
    axes = ((value, axis, size) for value in model.ir.graph.inputs for axis, size in enumerate(value.shape or ()))
    return [(value, axis) for value, axis, size in axes if not isinstance(size, int) and size.value == dimension]


def name_apart(model: Model, dimension: str, caches: Collection[str] = ()) -> None:
    """Give the axes that share `dimension` names of their own. The graph's conditions then say which must agree.

    The first keeps its name. Where `caches` share it with other inputs, only they get a new name, all the same one.
    """
    found = occurrences(model, dimension)
    cached = [(value, axis) for value, axis in found if value.name in caches]
    name = _unused(model, f"past_{dimension}")
    if 0 < len(cached) < len(found):
        for value, axis in cached:
            _set_size(value, axis, name)
    else:
        for value, axis in found[1:]:
            _set_size(value, axis, _unused(model, dimension + re.sub(r"\W", "_", f"_of_{value.name}")))
    for value in (value for node in every_node(model.ir.graph) for value in node.outputs):
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int) and dimension in (size.value or ""):
                _set_size(value, axis, None)


def fixed_batch(graph: ir.Graph) -> int | None:
    """Return the first size of the input with the most axes, if that is fixed."""
    shapes = [value.shape for value in graph.inputs if value.shape]
    size = max(shapes, key=len)[0] if shapes else None
    return size if isinstance(size, int) else None


def make_batch_dynamic(model: Model, most: int) -> tuple[str, int]:
    """Make the first axis dynamic. Return its name, and the batch that the model was exported with."""
    graph = model.ir.graph
    leading = [(value, value.shape[0]) for value in graph.inputs if value.shape]
    exported = fixed_batch(graph)
    if exported is None:
        raise BadInput("The model has no fixed batch to make dynamic.", hint="Give a range with min and max shapes.")
    if not isinstance(most, int) or most < exported:
        raise BadInput(f"The dynamic batch must be a whole number of at least {exported}, the model's own, not {most}.")
    name = _unused(model, "batch")
    for value, size in leading:
        if size == exported:
            _set_size(value, 0, name)
    for value in (value for node in every_node(graph) for value in node.outputs if value.shape):
        value.shape = ir.Shape([None] * len(value.shape or ())) if value.is_graph_output() else None
    return name, exported


def _unused(model: Model, name: str) -> str:
    while occurrences(model, name) or any(value.name == name for value in model.ir.graph.inputs):
        name += "_"
    return name


def _set_size(value: ir.Value, axis: int, name: str | None) -> None:
    value.shape = ir.Shape([name if n == axis else size for n, size in enumerate(value.shape or ())])
