"""The short texts of the graph: the shapes on its edges, and the constants on its nodes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from functools import cache

import onnx
import onnx_ir as ir

from workbench.compile.conversion.step import Step
from workbench.network.graph import Value
from workbench.network.phrases import elements_text
from workbench.network.types import TensorType
from workbench.support.wording import shape_text

_LONGEST_NAME = 9
_LONGEST_WORD = 6
_MOST_WORDS = 3
_LONGEST_SIZE = 24
_LONGEST_ELEMENTS = 18
_MOST_ELEMENTS = 6
_OPERATOR = re.compile(r" *([-+*/()]) *")
_SUM_DIVIDED = re.compile(r"(?P<outer>(?<!\w)\()?\((?P<size>\w+)\+(?P<added>\d+)\)//(?P<divisor>\d+)(?(outer)\))")


class ShapeLabels:
    """These labels fit an edge: `batch_size` is `batch` and `sequence_length` is `seq`, with more words on a clash."""

    def __init__(self, model: ir.Model) -> None:
        sizes = (size for value in model.graph.inputs for size in value.shape or ())
        formulas = (size.value for size in sizes if isinstance(size, ir.SymbolicDim) and size.value)
        # Optimum names a mask's length "past_sequence_length + sequence_length", whose first words are another size.
        names = {name for formula in formulas for name in _OPERATOR.split(formula) if name}
        self._short = _short_names(names)
        self._long = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, self._short))})(?!\w)") if self._short else None
        self._shortened = cache(self._shorten)
        self._small: dict[Hashable, str] = {}

    def known(self, x: TensorType) -> str:
        return self._joined(map(str, x.shape))

    def declared(self, value: ir.Value) -> str:
        return "" if value.shape is None else self._joined(shape_text(value.shape).strip("[]").split(", "))

    def with_short_names(self, text: str) -> str:
        if self._long is not None:
            text = self._long.sub(lambda name: self._short[name[0]], text)
        return _SUM_DIVIDED.sub(_rounded_up, text)

    def of_node(self, node: ir.Node, step: Step) -> list[tuple[str, str]]:
        """Return the name that the operator gives each constant input, with its label, and a Cast's type."""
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
        if node.op_type == "Cast" and step.outputs and step.outputs[0].value:
            rows.append(("to", step.outputs[0].value.type.dtype.name))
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
        short = self.with_short_names(_OPERATOR.sub(r"\1", size))
        if "?" in short:
            return "?"
        return short if len(short) <= _LONGEST_SIZE else "…"


def _rounded_up(found: re.Match[str]) -> str:
    """Return `(height+31)//32`, which is what a stride leaves of an axis, as a division that rounds up."""
    if int(found["added"]) + 1 != int(found["divisor"]):
        return found[0]
    return f"⌈{found['size']}/{found['divisor']}⌉"


def _short_names(names: Collection[str]) -> dict[str, str]:
    """Return for each name that has one a shorter name that no other has, made of its first words."""
    short: dict[str, str] = {}
    for count in range(1, _MOST_WORDS + 1):
        starts = {name: _first_words(name, count) for name in names}
        uses = Counter(starts.values())
        for name, start in starts.items():
            if start and uses[start] == 1 and (start == name or start not in names):
                short.setdefault(name, start)
    return {name: start for name, start in short.items() if start != name}


def _first_words(name: str, count: int) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    words = name.split("_")[:count]
    return "_".join(word if len(word) <= _LONGEST_WORD else word[:3] for word in words)


def _bracketed(shape: str) -> str:
    return f"⟨{shape}⟩" if shape else "scalar"


@cache
def _input_names(domain: str, op: str) -> list[str]:
    """Return the names of an operator's inputs, but for one that stands for any number of them."""
    if not onnx.defs.has(op, domain):
        return []
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    return [each.name for each in onnx.defs.get_schema(op, domain).inputs if each.option != variadic]
