"""What a rewrite builds its ONNX nodes with. Each node is converted as it is made, so its shape is known at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, final

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from workbench.data.ranges.size_range import SizeRange
from workbench.importers.binding import plain_attributes
from workbench.model.schemas import find_schema, onnx_dtype
from workbench.network import dims
from workbench.network.dtypes import FLOAT32, Array, DType, is_float
from workbench.network.graph import Value
from workbench.network.types import TensorType
from workbench.ops.builder import Builder
from workbench.rewrites.editing import ORIGIN
from workbench.rewrites.opsets import OpsetLimit
from workbench.support.errors import Unsupported, WorkbenchError
from workbench.targets.target import Target

RULE_OPSET = 18
"""Rules spell their nodes as this opset does, or as the model's does where that is newer."""


class _HasModel(Protocol):
    model: ir.Model


class RewriteSite(Protocol):
    """A site is the place in a conversion where a rule works."""

    target: Target
    builder: Builder
    range: SizeRange
    opset_limit: OpsetLimit
    rules_at_work: list[str]
    """The names of the rules whose nodes are being converted, ending with this one."""
    made: dict[tuple[str, Value], ir.Value]

    @property
    def workspace(self) -> _HasModel: ...
    def tensor_behind(self, value: ir.Value) -> Value: ...
    def opset_of(self, node: ir.Node) -> int: ...
    def type_of(self, value: ir.Value) -> TensorType | None: ...
    def is_bridged(self, value: ir.Value) -> bool: ...
    def sample_of(self, value: ir.Value) -> Array | None: ...
    def retype_input(self, value: ir.Value, dtype: DType) -> None: ...
    def insert(self, node: ir.Node, *, before: ir.Node) -> Sequence[ir.Value]: ...
    def insert_bridge(self, node: ir.Node, result: TensorType | None, *, before: ir.Node) -> ir.Value: ...


def _operator(op: str, *, swapped: bool = False) -> Callable[[Ref, Any], Ref]:
    if swapped:
        return lambda self, other: self.op.make(op, other, self)
    return lambda self, other: self.op.make(op, self, other)


@final
@dataclass(frozen=True, eq=False)
class Ref:
    """A `Ref` is an ONNX value. Python's operators make the nodes of the same meaning; `/` on integers truncates."""

    op: Rewriter
    value: ir.Value

    __array_ufunc__ = None

    @property
    def type(self) -> TensorType:
        if (known := self.op.site.type_of(self.value)) is None:
            raise Unsupported(f"'{self.value.name}' is not a tensor of known rank.")
        return known

    @property
    def is_tensor(self) -> bool:
        return self.op.site.type_of(self.value) is not None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> dims.Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def is_constant(self) -> bool:
        return self.is_tensor and self.type.is_known

    @property
    def node(self) -> ir.Node:
        """Return the node that gives the value, which must not be an input or an initializer."""
        producer = self.value.producer()
        assert producer is not None
        return producer

    @property
    def bridge(self) -> ir.Node | None:
        """Return the node made by `Rewriter.bridge` that gives this value, if one does."""
        return self.value.producer() if self.op.site.is_bridged(self.value) else None

    def numpy(self, what: str = "an input") -> Array:
        if not self.is_constant or self.type.contents is None:
            raise Unsupported(f"It needs {what} to be a constant.")
        return self.type.contents

    def static_size(self, axis: int, what: str) -> int:
        size = self.shape[axis]
        if not isinstance(size, int):
            raise Unsupported(f"It needs {what} to be fixed, but that is {size}.")
        return size

    def astype(self, dtype: DTypeLike) -> Ref:
        return self if self.dtype == dtype else self.op.make("Cast", self, to=int(onnx_dtype(np.dtype(dtype))))

    def __neg__(self) -> Ref:
        return self.op.make("Neg", self)

    def __invert__(self) -> Ref:
        return self.op.make("Not", self)

    def __pow__(self, exponent: Any) -> Ref:
        return self.op.make("Pow", self, self._of_own_type(exponent))

    def __rpow__(self, base: Any) -> Ref:
        return self.op.make("Pow", self._of_own_type(base), self)

    def _of_own_type(self, x: Any) -> Any:
        """Return a plain number as a constant of this float type. ONNX's Pow doesn't tie the types of its inputs."""
        return x if isinstance(x, Ref) or not is_float(self.dtype) else self.op.constant(x, self.dtype)

    __add__ = _operator("Add")
    __radd__ = _operator("Add", swapped=True)
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", swapped=True)
    __mul__ = _operator("Mul")
    __rmul__ = _operator("Mul", swapped=True)
    __truediv__ = _operator("Div")
    __rtruediv__ = _operator("Div", swapped=True)
    __matmul__ = _operator("MatMul")
    __rmatmul__ = _operator("MatMul", swapped=True)
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __xor__ = _operator("Xor")


class Rewriter:
    """`op.Gather(x, [0, 2], axis=1)` makes a node. Numbers, lists and arrays become constants of a fitting type."""

    def __init__(self, site: RewriteSite, node: ir.Node, refusal: WorkbenchError) -> None:
        self.site = site
        self.refusal = refusal
        """Why the node can't be converted as it is."""
        self.node = node
        """The node being rewritten."""
        self.opset = site.opset_of(node)
        self.caveats: list[str] = []
        self.changes_values = False
        self.culprit = ""

    @property
    def inputs(self) -> list[Ref | None]:
        return [None if value is None else Ref(self, value) for value in self.node.inputs]

    @property
    def attributes(self) -> dict[str, Any]:
        return plain_attributes(self.node)

    def wants(self, output: int) -> bool:
        """Return whether anything reads that output of the node."""
        if output >= len(self.node.outputs):
            return False
        value = self.node.outputs[output]
        # The readers of a node that a rule or a function has just made are yet to come.
        return bool(value.uses() or value.is_graph_output() or (ORIGIN in self.node.meta and value.name))

    def caveat(self, text: str) -> None:
        """Tell the user that the rewrite changes numbers, and for which inputs. A repair may then differ."""
        self.caveats.append(text)
        self.changes_values = True

    def remark(self, text: str) -> None:
        """Tell the user of a change that leaves the results alone: to speed, memory or a type of the interface."""
        self.caveats.append(text)

    def once(self, purpose: str, x: Ref, make: Callable[[], Ref]) -> Ref:
        """Return what `make` gives, or what it gave for the same `purpose` and tensor if that is still at hand."""
        key = (purpose, self.site.tensor_behind(x.value))
        earlier = self.site.made.get(key)
        producer = None if earlier is None else earlier.producer()
        if producer is None or producer.graph is not self.node.graph:
            self.site.made[key] = make().value
        return Ref(self, self.site.made[key])

    def name_size(self, x: Ref, axis: int, limit: dims.Dim) -> None:
        """Give a size that depends on data a symbol of its own, in place of the long expression for it."""
        shape = (*x.shape[:axis], dims.fresh_size_up_to(limit), *x.shape[axis + 1 :])
        self.site.tensor_behind(x.value).type = TensorType(x.dtype, shape)

    def __getattr__(self, op: str) -> Callable[..., Ref]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.make, op)

    def make(self, op: str, /, *inputs: Any, since: int = 0, **attributes: Any) -> Ref:
        """Make a node and return its output. `since` is the opset that it needs, if newer than the rules' own."""
        return self.add(self._new_node(op, inputs, attributes, 1, max(since, self._opset_for(op))))[0]

    def make_many(self, op: str, outputs: int, /, *inputs: Any, **attributes: Any) -> list[Ref]:
        return self.add(self._new_node(op, inputs, attributes, outputs))

    def again(self, *inputs: Any, outputs: int | None = None, **attributes: Any) -> list[Ref]:
        """Make the node again at its own opset, with other inputs. An attribute set to None is dropped."""
        return self.add(self.copy(*inputs, outputs=outputs, **attributes))

    def copy(self, *inputs: Any, outputs: int | None = None, opset: int = 0, **attributes: Any) -> ir.Node:
        """Return the node that `again` would make, at another `opset` if one is given, without inserting it."""
        kept = {**self.node.attributes, **attributes}
        node = self._new_node(self.node.op_type, inputs, kept, outputs or len(self.node.outputs), opset or self.opset)
        node.domain = self.node.domain
        return node

    def add(self, node: ir.Node) -> list[Ref]:
        """Insert and convert a finished node. Raise `Unsupported` if it can't be converted."""
        return [Ref(self, value) for value in self.site.insert(node, before=self.node)]

    def bridge(self, op: str, /, *inputs: Any, result: TensorType | None = None, **attributes: Any) -> Ref:
        """Make a node that keeps the graph valid but is never converted, such as a Cast back to uint8.

        Every reader of its result is refused, so that the reader's own rule can look through `Ref.bridge`.
        """
        node = self._new_node(op, inputs, attributes, 1)
        return Ref(self, self.site.insert_bridge(node, result, before=self.node))

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> Ref:
        array = np.asarray(values)
        if dtype is None and not isinstance(values, np.ndarray | np.generic):
            dtype = {"f": FLOAT32 if array.size else np.int64, "i": np.int64}.get(array.dtype.kind)
        return self.make("Constant", value=ir.tensor(array if dtype is None else array.astype(dtype)))

    def _opset_for(self, op: str) -> int:
        return max(RULE_OPSET, self.site.opset_of(ir.Node("", op, ())))

    def _new_node(
        self, op: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int, opset: int | None = None
    ) -> ir.Node:
        opset = opset or self._opset_for(op)
        dtypes = self._constant_dtypes(op, opset, inputs)
        values: list[ir.Value | None] = []
        for x, dtype in zip(inputs, dtypes, strict=True):
            if x is None:
                values.append(None)
            elif isinstance(x, Ref):
                values.append(x.value)
            else:
                values.append(self.constant(x, dtype).value)
        while values and values[-1] is None:
            values.pop()
        given = {name: value for name, value in attributes.items() if value is not None}
        return ir.node(op, values, given, num_outputs=outputs, version=opset)

    @staticmethod
    def _constant_dtypes(op: str, opset: int, inputs: Sequence[Any]) -> list[DType | None]:
        """Return the type for each plain input, which is that of a tensor that shares its type variable."""
        if (schema := find_schema("", op, opset)) is None:
            return [None] * len(inputs)
        variables = [schema.input(position).type_variable for position in range(len(inputs))]
        bound = {v: x.dtype for v, x in zip(variables, inputs, strict=True) if v and isinstance(x, Ref) and x.is_tensor}
        return [bound.get(variable or "") for variable in variables]
