"""Reading from a graph what its outputs hold: concatenated parts, classes, a mask's fill, rows that are selected."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from workbench.compile.program import Program
from workbench.data.metrics.forms import LEAST_MASK, Form, Kind, Part, Rows
from workbench.data.roles import MASK_ROLES, roles_of
from workbench.model.structure import constant_tensor, inner_first, subgraphs
from workbench.network import dims
from workbench.network.dtypes import Array

Shape = Sequence[dims.Dim]

_MOST_PARTS = 16
_MOST_FILLS = 4
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVES_FIRST = (
    *_RESHAPES,
    *("Cast", "CastLike", "Compress", "Expand", "Gather", "GatherElements", "GatherND", "Identity", "Pad"),
    *("Slice", "Split", "Tile", "TopK", "Transpose", "Trilu"),
)
_MOVED = dict.fromkeys(_MOVES_FIRST, slice(1)) | {"Concat": slice(None), "Where": slice(1, 3)}
_MOVED |= dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), slice(0, 3, 2))
"""The inputs whose elements an operator hands on."""
_ELEMENTWISE = ("Abs", "Add", "Clip", "Div", "Exp", "Max", "Min", "Mul", "Neg", "Relu", "Sigmoid", "Sub", "Tanh")
_KEEP_FILLS = ("Add", "LogSoftmax", "Max", "Min", "Sub", "Sum")
_CHOOSE = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero", "TopK")
_SUPPRESSES = re.compile("nms|NonMaxSuppression|DecodeBbox3D", re.IGNORECASE)
"""Operators that give the boxes which pass a test, in an order that a device need not keep."""


@dataclass(frozen=True)
class _Selection:
    """A node that picks rows by their values."""

    node: str
    length: dims.Dim | None
    """How many it picks. None for a suppression, after which the rows are usually cut or padded."""
    least_score: float = 0.0
    is_ranked: bool = False
    """Whether the best come first, and a fixed number of them is taken."""


@dataclass(frozen=True)
class _Facts:
    """What is known of one tensor."""

    kind: Kind = "values"
    parts: tuple[Part, ...] = ()
    fills: frozenset[float] = field(default_factory=frozenset)
    selection: _Selection | None = None
    is_flags: bool = False
    """Whether it holds only zeros and ones, which a large factor turns into a mask."""


def forms_of(program: Program, *, is_lowered: bool = False) -> dict[str, Form]:
    """Return the form of each of the model's outputs."""
    analysis = _Analysis(program)
    facts = {y.name or "": analysis.facts(y) for y in program.original.graph.outputs}
    shapes = {y.name or "": analysis.shape(y) for y in program.original.graph.outputs}
    is_rounded = is_lowered or program.plan is not None
    rows = _rows_of(facts, shapes, set(program.sizes.sample), is_rounded=is_rounded)
    # Rows that have no score show no tie, so a rewrite must keep their order.
    if not is_rounded:
        scored = {each.selection for name, each in rows.items() if facts[name].kind == "values"}
        rows = {name: each for name, each in rows.items() if each.selection in scored}
    forms = {}
    for name, known in facts.items():
        parts = known.parts
        if name in rows:
            parts = tuple(part for part in parts if part.axis == -1 != (rows[name].axis or 0) - len(shapes[name] or ()))
        forms[name] = Form(known.kind, parts, tuple(sorted(known.fills, key=abs)[-_MOST_FILLS:]), rows.get(name))
    return forms


def _rows_of(
    facts: Mapping[str, _Facts], shapes: Mapping[str, Shape | None], given: set[str], *, is_rounded: bool
) -> dict[str, Rows]:
    """Find the outputs that hold selected rows. `given` are the sizes of the inputs."""
    rows: dict[str, Rows] = {}
    first: dict[str, tuple[int, dims.Dim]] = {}
    counts = {}
    for name, known in facts.items():
        selection = known.selection
        shape = shapes[name]
        if selection is None or shape is None:
            continue
        axis = _axis_of_rows(shape, selection, given)
        if axis is None:
            if selection.length is None and known.kind != "values" and all(size == 1 for size in shape[1:]):
                counts[name] = Rows(selection.node, None)
        elif first.setdefault(selection.node, (axis, shape[axis])) == (axis, shape[axis]):
            rows[name] = Rows(selection.node, axis, selection.least_score, is_rounded and selection.is_ranked)
    return rows | {name: each for name, each in counts.items() if each.selection in first}


def _axis_of_rows(shape: Shape, selection: _Selection, given: set[str]) -> int | None:
    if selection.length is not None:
        fitting = [axis for axis, size in enumerate(shape) if size == selection.length != 1]
        return next((axis for axis in fitting if axis), next(iter(fitting), None))
    from_data = [axis for axis, size in enumerate(shape) if dims.symbols_in(size) - given]
    if from_data:
        return from_data[0]
    return 1 if len(shape) > 1 and shape[1] != 1 else None


class _Analysis:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts: dict[ir.Value, _Facts] = {}
        graph = program.original.graph
        roles = roles_of(graph)
        for x in graph.inputs:
            self._facts[x] = _Facts(self._plain_kind(x), is_flags=roles[x.name or ""] in MASK_ROLES)
        for node in inner_first(graph):
            for position, y in enumerate(node.outputs):
                if self._constant(y) is None:
                    self._facts[y] = self._of_output(node, position)

    def facts(self, value: ir.Value) -> _Facts:
        return self._facts.get(value) or _Facts(self._plain_kind(value))

    def shape(self, value: ir.Value) -> Shape | None:
        known = self._program.values.get(value.name or "")
        return None if known is None else known.type.shape

    def _constant(self, value: ir.Value | None) -> Array | None:
        known = None if value is None else self._program.values.get(value.name or "")
        if known is not None or value is None:
            return known and known.weights
        stored = constant_tensor(value)
        return None if stored is None else stored.numpy()

    def _is_float(self, value: ir.Value) -> bool:
        if value.dtype is not None:
            return value.dtype.is_floating_point()
        known = self._program.values.get(value.name or "")
        return known is None or known.type.dtype.kind not in "biu"

    def _plain_kind(self, value: ir.Value) -> Kind:
        return "values" if self._is_float(value) else "integers"

    def _of_output(self, node: ir.Node, position: int) -> _Facts:
        y = node.outputs[position]
        if node.op_type == "If":
            taken, other = (self.facts(body.outputs[position]) for body in subgraphs(node))
            return taken if taken == other else _Facts(self._plain_kind(y), fills=taken.fills | other.fills)
        moved = [x for x in node.inputs[_MOVED.get(node.op_type, slice(0))] if x]
        if node.op_type == "TopK" and position:
            moved = []
        return _Facts(
            kind=self._kind(node, y, moved),
            parts=self._parts(node, y, moved),
            fills=self._fills(node, moved) if self._is_float(y) else frozenset(),
            selection=self._selection(node, y),
            is_flags=self._is_flags(node, y, moved),
        )

    def _kind(self, node: ir.Node, y: ir.Value, moved: Sequence[ir.Value]) -> Kind:
        kinds = {self._facts[x].kind for x in moved if x in self._facts}
        if self._is_float(y):
            return "classes" if kinds == {"classes"} else "values"
        if kinds == {"values"} or node.op_type in ("QuantizeLinear", "ReduceSum"):  # An amount, in whole numbers.
            return "values"
        follows_choice = any(self.facts(x).kind == "classes" for x in node.inputs if x)
        return (
            "classes" if follows_choice or node.op_type in _CHOOSE or _SUPPRESSES.search(node.op_type) else "integers"
        )

    def _parts(self, node: ir.Node, y: ir.Value, moved: Sequence[ir.Value]) -> tuple[Part, ...]:
        shape = self.shape(y)
        if shape is None:
            return ()
        sources = moved
        if node.op_type in _ELEMENTWISE:
            sources = [x for x in node.inputs if x in self._facts and self.shape(x) == shape]
            if len(sources) > 1:  # The other term, as of a residual sum, blurs the parts.
                return ()
        carried = [self._carried(node, x, shape) for x in sources if x in self._facts and self._facts[x].parts]
        if node.op_type != "Concat":
            parts = next(filter(None, carried), ())
            return parts if moved else tuple(part._replace(kind="values") for part in parts)
        axis = node.attributes.get_int("axis", 0) % len(shape) - len(shape)
        across = [tuple(part for part in each if part.axis != axis) for each in carried]
        shared = across[0] if len(across) == len(moved) and len(set(across)) == 1 else ()
        return (*shared, *self._joined(moved, axis))

    def _joined(self, pieces: Sequence[ir.Value], axis: int) -> list[Part]:
        """Return the parts of a Concat."""
        bounds = _bounds([self._length(x, axis) for x in pieces])
        parts = []
        for x, (start, stop) in zip(pieces, bounds, strict=False):
            inner = [part for part in self.facts(x).parts if part.axis == axis]
            length = self._length(x, axis)
            if length and inner and all(part.start >= 0 for part in inner):
                parts += [
                    Part(axis, start + each.start, start + (each.stop or length) or None, each.kind) for each in inner
                ]
            elif length != 0:
                parts.append(Part(axis, start, stop or None, self.facts(x).kind))
        return parts if 1 < len(parts) <= _MOST_PARTS else []

    def _length(self, x: ir.Value, axis: int) -> int | None:
        shape = self.shape(x)
        size = shape[axis] if shape else None
        return size if isinstance(size, int) else None

    def _carried(self, node: ir.Node, x: ir.Value, shape: Shape) -> tuple[Part, ...]:
        """Return the parts of `x` on the axes that the node leaves whole."""
        before = self.shape(x) or ()
        parts = []
        for part in self._facts[x].parts:
            axis = _axis_after(node, part.axis, before, shape)
            if axis is not None:
                parts.append(part._replace(axis=axis))
        return tuple(parts)

    def _fills(self, node: ir.Node, moved: Sequence[ir.Value]) -> frozenset[float]:
        op = node.op_type
        if op == "ConstantOfShape":
            value = node.attributes.get_tensor("value")
            return _extreme(None if value is None else value.numpy())
        if op in ("Div", "Mul"):
            return self._scaled_fills(node)
        sources = [*moved, *node.inputs[2:3]] if op == "Pad" else moved
        fills = frozenset[float]()
        for x in filter(None, node.inputs if op in _KEEP_FILLS else sources):
            own = self._facts[x].fills if x in self._facts else _extreme(self._constant(x))
            if op in _KEEP_FILLS:  # Only a mask outlasts a sum, and a bias that all elements get is no mask.
                is_bias = x not in self._facts and not _has_zeros(self._constant(x))
                own = frozenset(fill for fill in own if abs(fill) >= LEAST_MASK and not is_bias)
            fills |= frozenset(-fill for fill in own) if op == "Sub" and x is node.inputs[1] else own
        return fills

    def _scaled_fills(self, node: ir.Node) -> frozenset[float]:
        for x, other in (node.inputs, node.inputs[::-1] if node.op_type == "Mul" else (None, None)):
            factor = self._constant(other)
            if x in self._facts and factor is not None and factor.size == 1 and factor.item():
                scale = float(factor.item()) if node.op_type == "Mul" else 1 / float(factor.item())
                fills = {1.0} if self._facts[x].is_flags else self._facts[x].fills
                return frozenset(fill * scale for fill in fills if 1 < abs(fill * scale) < np.inf)
        return frozenset()

    def _is_flags(self, node: ir.Node, y: ir.Value, moved: Sequence[ir.Value]) -> bool:
        known = self._program.values.get(y.name or "")
        if known is not None and known.type.dtype == bool:
            return True
        sources = node.inputs if node.op_type in ("Mul", "Sub") else moved
        return bool(sources) and all(x is not None and self._holds_flags(x) for x in sources)

    def _holds_flags(self, x: ir.Value) -> bool:
        constant = self._constant(x)
        return self.facts(x).is_flags if constant is None else constant.size == 1 and constant.item() in (0, 1)

    def _selection(self, node: ir.Node, y: ir.Value) -> _Selection | None:
        """Return the selection that decides the rows of `y`. A suppression outranks what picks among its rows."""
        earlier = [each for x in node.inputs if x and (each := self.facts(x).selection)]
        suppression = next((each for each in earlier if each.length is None), None)
        if _SUPPRESSES.search(node.op_type):
            return _Selection(node.name or "", None, self._least_score(node))
        shape = self.shape(y)
        if suppression or not shape:
            return suppression or next(iter(earlier), None)
        if node.op_type == "TopK":
            return _Selection(node.name or "", shape[node.attributes.get_int("axis", -1)], is_ranked=True)
        if node.op_type == "Slice" and earlier and earlier[0].is_ranked:
            return self._shortened(node, earlier[0], shape)
        if node.op_type == "NonZero" and not isinstance(shape[-1], int):
            return _Selection(node.name or "", shape[-1], self._threshold_of(node.inputs[0]))
        return next(iter(earlier), None)

    def _shortened(self, node: ir.Node, selection: _Selection, shape: Shape) -> _Selection:
        """Return the selection after a Slice, which may take the first rows of a sort."""
        before = self.shape(node.inputs[0]) if node.inputs[0] else None
        for old, new in zip(before or (), shape, strict=False):
            if old == selection.length != new:
                return _Selection(node.name or "", new, is_ranked=True)
        return selection

    def _least_score(self, node: ir.Node) -> float:
        if node.op_type != "NonMaxSuppression":
            named = (each for name, each in node.attributes.items() if re.fullmatch("score_?thresh(old)?", name, re.I))
            return float(next((each.value for each in named), 0.0))
        given = self._constant(node.inputs[4]) if len(node.inputs) > 4 else None
        before = (self.facts(x).selection for x in node.inputs[:2] if x)
        return max([0.0, *(() if given is None else given.ravel().tolist()), *(x.least_score for x in before if x)])

    def _threshold_of(self, mask: ir.Value | None) -> float:
        maker = mask.producer() if mask else None
        while maker is not None and maker.op_type in _MOVES_FIRST and maker.inputs[0]:
            maker = maker.inputs[0].producer()
        if maker is None or maker.op_type not in ("Greater", "GreaterOrEqual"):
            return 0.0
        limit = self._constant(maker.inputs[1])
        return float(limit.item()) if limit is not None and limit.size == 1 and 0 < limit.item() < 1 else 0.0


def _bounds(lengths: Sequence[int | None]) -> list[tuple[int, int]]:
    """Return where each piece starts and stops. Those after one whose length varies count from the end."""
    if lengths.count(None) > 1:
        return []
    ends = [0]
    for position, length in enumerate(lengths):
        ends.append(-sum(filter(None, lengths[position + 1 :])) if length is None else ends[-1] + length)
    return list(pairwise(ends))


def _axis_after(node: ir.Node, axis: int, before: Shape, after: Shape) -> int | None:
    """Return where an axis of a node's input, counted from the end, stands in its output. None if it is changed."""
    if node.op_type == "Transpose":
        order = list(node.attributes.get_ints("perm") or range(len(before) - 1, -1, -1))
        return order.index(len(before) + axis) - len(before)
    if -axis > len(before):
        return None
    fitting = [n - len(after) for n, size in enumerate(after) if size == before[axis]]
    if node.op_type in _RESHAPES:
        tail = dims.volume(before[axis:])
        return next((each for each in fitting if dims.volume(after[each:]) == tail), None)
    from_front = len(before) + axis - len(after)
    return next((each for each in (axis, from_front) if each in fitting), None)


def _extreme(constant: Array | None) -> frozenset[float]:
    """Return the largest number of a constant, if that could swamp others."""
    if constant is None or not constant.size or constant.dtype.kind in "OSUcb":
        return frozenset()
    extreme = max(float(constant.min()), float(constant.max()), key=abs)
    return frozenset([extreme] if 1 < abs(extreme) < np.inf else [])


def _has_zeros(constant: Array | None) -> bool:
    return constant is not None and bool((constant == 0).any())
