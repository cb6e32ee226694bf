"""One side of a comparison: which node gives each tensor from which others, and a sketch of its values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import onnx_ir as ir

from workbench.check.comparison.others.sketches import Sketch
from workbench.compile.program import Program
from workbench.devices.bodies import Recorder
from workbench.devices.device import Device
from workbench.model.structure import constant_tensor, nodes_inside, subgraphs
from workbench.model.trace import Trace
from workbench.support.notes import Note

Arrays = Mapping[str, Any]
Source = Literal["data", "sizes", "constants"]
READS_SIZES = ("Shape", "Size")


class Maker(NamedTuple):
    """What gives a tensor: a node, an input of a graph, or a module of a function."""

    name: str
    op: str
    reads: tuple[str, ...] = ()
    """The tensors that it reads, by position."""
    source: Source = "data"
    """Whether its result follows the values of the model's inputs, only their sizes, or neither."""
    node: ir.Node | None = None

    @property
    def kind(self) -> tuple[str, str]:
        return self.node.domain if self.node else "", self.op

    def __str__(self) -> str:
        return f"'{self.name}' ({self.op})"


@dataclass
class Side:
    makers: dict[str, Maker] = field(default_factory=dict)
    """The maker of each tensor that is no initializer, in the order in which they run."""
    sketches: dict[str, Sketch] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: ir.Graph) -> Side:
        side = cls({x.name or "": Maker(x.name or "", "input") for x in graph.inputs})
        side._add(graph)
        return side

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.makers)}

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        """For each tensor, those that are computed from its values."""
        readers = defaultdict(list)
        for name in self.makers:
            for read in self.operands(name):
                readers[read].append(name)
        return readers

    def operands(self, name: str) -> list[str]:
        """Return the tensors through which the inputs' values reach one."""
        maker = self.makers[name]
        return [read for read in maker.reads if self.is_data(read)] if maker.source == "data" else []

    def is_data(self, name: str) -> bool:
        return name in self.makers and self.makers[name].source == "data"

    def sketch(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            is_wanted = name in self.makers and self.makers[name].source != "constants"
            sketch = Sketch.of(array) if is_wanted else None
            if sketch is not None:
                self.sketches[name] = sketch

    def span(self, name: str, ends: Container[str]) -> list[str]:
        """Return a tensor and all that it is computed from, as far back as the `ends`, in order."""
        found = {name}
        pending = [name]
        for each in pending:
            new = {x for x in self.makers[each].reads if x in self.makers and x not in ends} - found
            found |= new
            pending += new
        return sorted(found, key=self.places.__getitem__)

    def _add(self, graph: ir.Graph) -> None:
        for node in graph:
            reads = _names(node.inputs)
            results: tuple[str, ...] = ()
            for body in subgraphs(node):
                self.makers |= {x: Maker(x, "input", reads) for x in _names(body.inputs)}
                self._add(body)
                results += _names(body.outputs)
            reads += results
            maker = Maker(node.name or "", node.op_type, reads, self._source(node, reads), node)
            self.makers |= {name: maker for name in _names(node.outputs) if name}

    def _source(self, node: ir.Node, reads: Iterable[str]) -> Source:
        sources = {self.makers[name].source for name in reads if name in self.makers}
        if sources <= {"constants"}:
            return "constants"
        return "data" if "data" in sources and node.op_type not in READS_SIZES else "sizes"


def _names(values: Iterable[ir.Value | None]) -> tuple[str, ...]:
    return tuple(value.name or "" if value else "" for value in values)


def weights_of(side: Side, name: str) -> dict[str, Any]:
    """Return the stored arrays that the node of a tensor reads, directly or through nodes that read only such."""
    found = {}
    pending = [side.makers[name].node]
    for node in pending:
        for value in filter(None, node.inputs if node else ()):
            tensor = constant_tensor(value)
            maker = side.makers.get(value.name or "")
            if tensor is not None:
                found[value.name or ""] = tensor.numpy()
            elif maker and maker.source == "constants" and maker.node not in pending:
                pending.append(maker.node)
    return found


def first_runs(node: ir.Node, trace: Trace) -> Arrays:
    """Return the tensors in a node's bodies, as they were when each first ran."""
    return trace.at((name for inner in nodes_inside(node) for name in _names(inner.outputs)), 0)


def program_tensors(program: Program, device: Device, notes: list[Note]) -> Iterator[Arrays]:
    """Run a program on its sample, and yield the tensors of each of the user's nodes, with those in its bodies."""
    inner = Recorder(program)
    for node, found in zip(program.original.graph, device.tensors(program, program.sample, inner, notes), strict=True):
        inside = first_runs(node, inner.trace)
        inner.trace.drop(inside)
        yield {**inside, **found}
