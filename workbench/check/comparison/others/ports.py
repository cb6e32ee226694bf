"""Which input and which output of a reference is which of the model's. What can't be paired is refused."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.data.metrics.arrays import is_numeric
from workbench.data.metrics.difference import Difference
from workbench.data.roles import role_of
from workbench.model.structure import constant_tensor
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

_OTHER_SHAPE = 100.0
_SAME_VALUES = 1e-3


def pair_inputs(ours: ir.Graph, arrays: Mapping[str, Any], theirs: ir.Graph, spare: Collection[str]) -> dict[str, str]:
    """Return the reference's input for each of ours. It may lack those that are `spare`, or that nothing reads."""
    own = {x.name or "": x for x in ours.inputs}
    its = {x.name or "": x for x in theirs.inputs}
    pairs = {name: name for name in arrays if name in its}
    left = [name for name in own if name not in pairs and name not in spare]
    right = [name for name in its if name not in pairs]
    if len(left) > len(right):
        left = [name for name in left if own[name].uses() or own[name].is_graph_output()]
    if len(left) != len(right):
        raise BadInput(
            f"The model takes {listed(own)}, but the reference takes {listed(its)}.",
            hint="As the reference, give a function that takes the model's inputs and runs the other model.",
        )
    return pairs | _cheapest(left, right, lambda name, other: _misfit(own[name], arrays[name], its[other]))


def _misfit(own: ir.Value, array: Any, other: ir.Value) -> float:
    """Return how unlike two inputs are: most by their shapes and types, and less by their roles and their readers."""
    shape = np.shape(array)
    declared = shape if other.shape is None else list(other.shape)
    sizes = zip(shape, declared, strict=False)
    fits = len(shape) == len(declared) and all(size == each for size, each in sizes if isinstance(each, int))
    kinds = {x.dtype.is_floating_point() for x in (own, other) if x.dtype is not None}
    roles = {role_of(own), role_of(other)}
    is_other_role = len(roles) > 1 and "data" not in roles
    return 16 * (not fits) + 8 * (len(kinds) > 1) + 4 * is_other_role + (_uses_of(own) != _uses_of(other))


def _uses_of(value: ir.Value) -> set[object]:
    """Return the operators that read an input, each with the shapes of its weights."""
    uses = set[object]()
    for node in value.consumers():
        weights = (constant_tensor(x) for x in node.inputs if x is not None)
        uses.add((node.op_type, *(x.shape.numpy() for x in weights if x is not None)))
    return uses


def pair_outputs(ours: Mapping[str, Any], theirs: Mapping[str, Any], *, are_named: bool) -> dict[str, str]:
    """Return the reference's output for each of ours: by name, and then by shape and values. Else, in their order."""
    if len(ours) != len(theirs):
        raise BadInput(
            f"The model has {counted(len(ours), 'output')}, {listed(ours)}, but the reference gives "
            f"{len(theirs)}{f', {listed(theirs)}' if are_named and theirs else ''}.",
            hint="Cut both to the outputs that they share, or give a function that returns just the model's.",
        )
    if not are_named:
        return dict(zip(ours, theirs, strict=True))
    pairs = {name: name for name in ours if name in theirs}
    left = [name for name in ours if name not in pairs]
    right = [name for name in theirs if name not in pairs]
    return pairs | _cheapest(left, right, lambda name, other: _apart(ours[name], theirs[other]))


def _apart(ours: Any, theirs: Any) -> float:
    if is_numeric(ours) and is_numeric(theirs) and ours.shape != theirs.shape:
        return _OTHER_SHAPE
    error = Difference().add(ours, theirs).relative_l2
    return 1.0 if math.isnan(error) else min(error, 1.0)


def _cheapest(left: Sequence[str], right: Sequence[str], cost: Callable[[str, str], float]) -> dict[str, str]:
    """Return the pairs that cost least in all. Where nothing else decides, their order does."""
    if len(left) < 2:
        return dict(zip(left, right, strict=True))
    from scipy.optimize import linear_sum_assignment

    places = np.arange(len(left))
    costs = np.array([[cost(name, other) for other in right] for name in left])
    rows, columns = linear_sum_assignment(costs + _SAME_VALUES * ((places[:, None] - places) / len(left)) ** 2)
    return {left[row]: right[column] for row, column in zip(rows, columns, strict=True)}


def notes_on_names(pairs: Mapping[str, str], noun: str) -> list[Note]:
    """Say which ports were paired though their names differ. That is a guess where there are several."""
    renamed = [f"'{name}' as '{other}'" for name, other in pairs.items() if name != other]
    if not renamed:
        return []
    rest = f" and {len(renamed) - 8:,} more" if len(renamed) > 8 else ""
    text = f"The reference is taken to have the {noun}{'s' if len(renamed) > 1 else ''} {', '.join(renamed[:8])}{rest}."
    return [Note(f"{noun}s-paired", "warning" if len(renamed) > 1 else "info", text)]
