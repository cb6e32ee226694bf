"""The short texts of the graph: the shapes on its edges, and the constants on its nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache

import onnx
import onnx_ir as ir

from workbench.compile.conversion.step import Step
from workbench.network.graph import Value
from workbench.network.phrases import elements_text
from workbench.network.types import TensorType
from workbench.support.wording import shape_text

_LONGEST_WORD = 6
_LONGEST_SIZE = 11
_LONGEST_ELEMENTS = 18
_MOST_ELEMENTS = 6


class ShapeLabels:
    """These labels fit an edge: `batch_size` is `batch` and `sequence_length` is `seq`, unless two would clash."""

    def __init__(self, model: ir.Model) -> None:
        sizes = (size for value in model.graph.inputs for size in value.shape or ())
        names = {size.value for size in sizes if isinstance(size, ir.SymbolicDim) and size.value}
        words = {name: name.split("_")[0] or name for name in names}
        short = {name: word if len(word) <= _LONGEST_WORD else word[:3] for name, word in words.items()}
        uses = Counter(short.values())
        self._short = {name: word for name, word in short.items() if uses[word] == 1}
        self._shortened = cache(self._shorten)
        self._small: dict[Hashable, str] = {}

    def known(self, x: TensorType) -> str:
        return self._joined(map(str, x.shape))

    def declared(self, value: ir.Value) -> str:
        return "" if value.shape is None else self._joined(shape_text(value.shape).strip("[]").split(", "))

    def of_node(self, node: ir.Node, step: Step) -> list[tuple[str, str]]:
        """Return the name that the operator gives each constant input, with its label."""
        ports = step.outputs if node.op_type == "Constant" else step.inputs
        known = {port.name: port.value for port in ports if port.value and port.value.weights is not None}
        if node.op_type == "Constant":
            return [("value", self._constant(value)) for value in known.values()]
        names = _input_names(node.domain, node.op_type)
        rows = []
        for position, value in enumerate(node.inputs):
            name = names[position] if position < len(names) else f"input {position}"
            if value and value.name in known:
                rows.append((name, self._constant(known[value.name])))
            elif value and value.is_initializer():
                rows.append((name, _bracketed(self.declared(value))))
        return rows

    def _constant(self, value: Value) -> str:
        """Return the shape of weights, or the elements of a scalar or of a short list."""
        x = value.type
        if value.weights is None or x.rank > 1 or value.weights.size > _MOST_ELEMENTS:
            return _bracketed(self.known(x))
        # An export repeats the same few thousands of times.
        key = (x.dtype, x.rank, value.weights.tobytes())
        if key not in self._small:
            elements = elements_text(x)
            fits = 0 < len(elements) <= _LONGEST_ELEMENTS
            self._small[key] = f"= {elements}" if fits else _bracketed(self.known(x))
        return self._small[key]

    def _joined(self, sizes: Iterable[str]) -> str:
        return "\N{MULTIPLICATION SIGN}".join(map(self._shortened, sizes))

    def _shorten(self, size: str) -> str:
        short = re.sub(r"\w+", lambda name: self._short.get(name[0], name[0]), size)
        if "?" in short:
            return "?"
        return short if len(short) <= _LONGEST_SIZE else "…"


def _bracketed(shape: str) -> str:
    return f"⟨{shape}⟩" if shape else "scalar"


@cache
def _input_names(domain: str, op: str) -> list[str]:
    """Return the names of an operator's inputs, but for one that stands for any number of them."""
    if not onnx.defs.has(op, domain):
        return []
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    return [each.name for each in onnx.defs.get_schema(op, domain).inputs if each.option != variadic]
