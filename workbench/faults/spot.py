"""What a pattern looks at a graph with."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from workbench.network import dims
from workbench.network.dtypes import BFLOAT16, FLOAT16, DType
from workbench.network.types import TensorType


@dataclass(frozen=True)
class Scene:
    """A scene is what is known of the tensors of one graph."""

    type_of: Callable[[ir.Value], TensorType | None]
    tops: Sequence[Mapping[str, int]]
    """The dynamic sizes at the max of each profile."""
    replaced: Mapping[ir.Value, ir.Value] = field(default_factory=dict)
    """A rule's new tensor has no readers yet, so it borrows those of the tensor that it is to replace."""


@dataclass(frozen=True)
class Spot:
    """A spot is a tensor together with the node that gives it. `spot[0]` is that node's first input.

    An absent input is a spot too, with no operator, shape or reader, so a pattern can follow any path unguarded.
    While a model is converted, the types of later nodes are unknown, so a pattern asks only for their operators.
    """

    value: ir.Value | None
    scene: Scene = field(compare=False)

    __iter__ = None  # Indexing never ends.

    def __getitem__(self, position: int) -> Spot:
        inputs = self.inputs
        return inputs[position] if position < len(inputs) else Spot(None, self.scene)

    @property
    def node(self) -> ir.Node | None:
        return None if self.value is None else self.value.producer()

    @property
    def op(self) -> str:
        """The node's operator. It is empty for another domain's, unless that is one of TensorRT's own."""
        node = self.node
        if node is None or (node.domain and not node.op_type.startswith("TRT_")):
            return ""
        return node.op_type

    @property
    def inputs(self) -> list[Spot]:
        node = self.node
        return [] if node is None else [Spot(value, self.scene) for value in node.inputs]

    def attribute(self, name: str, default: Any) -> Any:
        """Return an attribute of the node, or `default` if it has none of that type. Several numbers are a tuple."""
        node = self.node
        found = node.attributes[name].value if node is not None and name in node.attributes else None
        if isinstance(found, list):
            found = tuple(found)
        return found if isinstance(found, type(default)) else default

    @property
    def type(self) -> TensorType | None:
        return None if self.value is None else self.scene.type_of(self.value)

    @property
    def dtype(self) -> DType | None:
        known = self.type
        return None if known is None else known.dtype

    @property
    def shape(self) -> dims.Shape:
        known = self.type
        return () if known is None else known.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_half(self) -> bool:
        return self.dtype is not None and self.dtype in (FLOAT16, BFLOAT16)

    @property
    def is_constant(self) -> bool:
        known = self.type
        return known is not None and known.is_known

    @property
    def number(self) -> float | None:
        """The value of a constant with one element."""
        known = self.type
        if known is None or known.contents is None or known.contents.size != 1:
            return None
        entry = known.contents.flat[0]
        return None if isinstance(entry, dims.Expression) else float(entry)

    @property
    def is_plugin(self) -> bool:
        """Whether the node has an operator that neither ONNX, onnxruntime nor NVIDIA's parser defines."""
        node = self.node
        if node is None or node.domain == "com.microsoft" or node.op_type.startswith("TRT_"):
            return False
        return not onnx.defs.has(node.op_type, node.domain)

    @property
    def is_read_by_plugin(self) -> bool:
        nodes = () if self.value is None else self.value.consumers()
        return any(Spot(node.outputs[0], self.scene).is_plugin for node in nodes if node.outputs)

    @property
    def is_input(self) -> bool:
        return self.value is not None and self.value.is_graph_input() and not self.is_constant

    @property
    def is_output(self) -> bool:
        return self.value is not None and self.scene.replaced.get(self.value, self.value).is_graph_output()

    def most(self, axis: int) -> int:
        """Return the greatest size of an axis in the range. It is 0 if there is no such axis, or nothing bounds it."""
        if not -self.rank <= axis < self.rank:
            return 0
        size = self.shape[axis]
        if isinstance(size, int):
            return size
        spans = ({name: (top, top) for name, top in tops.items()} for tops in self.scene.tops)
        greatest = max((dims.bounds(size, each)[1] for each in spans), default=math.inf)
        return int(greatest) if math.isfinite(greatest) else 0

    def before(self, *ops: str) -> Spot:
        """Go back past nodes of these operators, along the first input that is no constant."""
        spot = self
        while spot.op in ops:
            spot = next((x for x in spot.inputs if not x.is_constant), spot[0])
        return spot

    def readers(self, *ops: str, past: Sequence[str] = ()) -> list[Spot]:
        """Return the results of the nodes of `ops` that read the tensor, directly or after nodes of `past`."""
        found = []
        seen = set()
        pending = [] if self.value is None else [self.scene.replaced.get(self.value, self.value)]
        while pending:
            for node in pending.pop().consumers():
                if node in seen or not node.outputs:
                    continue
                seen.add(node)
                reader = Spot(node.outputs[0], self.scene)
                if reader.op in ops:
                    found.append(reader)
                elif reader.op in past:
                    pending.append(node.outputs[0])
        return found

    def is_read_by(self, *ops: str, past: Sequence[str] = ()) -> bool:
        return bool(self.readers(*ops, past=past))

    def comes_from(self, *ops: str, past: Sequence[str]) -> list[Spot]:
        """Return the results of the nodes of `ops` that the tensor is, or is made of by nodes of `past` alone."""
        found = []
        seen = set()
        pending = [self]
        while pending:
            spot = pending.pop()
            if spot in seen:
                continue
            seen.add(spot)
            if spot.op in ops:
                found.append(spot)
            elif spot.op in past:
                pending += spot.inputs
        return found
