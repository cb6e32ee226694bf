"""A converted network cut at its nodes, so that nodes of different precisions can be run together.

The layers are those of the lowered ONNX graph, so a mix of pieces computes what the exported file does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.model.structure import values_read
from workbench.network.dtypes import Array, rounded, widened
from workbench.network.evaluation import apply, array_of, evaluate
from workbench.network.graph import Call, Network, Value
from workbench.network.layers.quantization import Dequantize


@dataclass(frozen=True, eq=False)
class Piece:
    node: str
    reads: Mapping[str, Value]
    calls: Sequence[Call]
    writes: Mapping[str, Value]

    def run(self, named: Mapping[str, Array]) -> dict[str, Array]:
        """Handing a value to a piece of another type rounds it, as the Cast between them would."""
        with np.errstate(all="ignore"):
            arrays = {value: rounded(named[name], value.type.dtype) for name, value in self.reads.items()}
        for _ in evaluate(self._prepared, arrays, set(self.writes.values())):
            pass
        return {name: array_of(value, arrays) for name, value in self.writes.items()}

    @cached_property
    def _prepared(self) -> list[Call]:
        """Weights are dequantized and widened once, not in every trial."""
        ready: dict[Value | None, Value] = {}
        calls = []
        for call in self.calls:
            ready |= {x: Value(x.type, widened(x.weights)) for x in call.inputs if x and x.weights is not None}
            inputs = tuple(ready.get(value, value) for value in call.inputs)
            if isinstance(call.layer, Dequantize) and all(x is None or x.weights is not None for x in inputs):
                (result,) = call.outputs
                (array,) = apply(call.layer, [x and x.weights for x in inputs], [result.type])
                ready[result] = Value(result.type, widened(array))
                if result not in self.writes.values():
                    continue
            calls.append(replace(call, inputs=inputs))
        return calls

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}


Program = Sequence[Piece]


def cut(nodes: Iterable[ir.Node], values: Mapping[str, Value], network: Network) -> dict[str, Piece]:
    """A piece for each of `nodes` that computes something. `values` gives their tensors in `network` by name."""
    makers = {value: (position, call) for position, call in enumerate(network.calls) for value in call.outputs}
    named = {value: name for name, value in network.inputs.items()}

    def is_computed(name: str) -> bool:
        return name in values and (values[name] in makers or values[name] in named)

    pieces = {}
    for node in nodes:
        writes = {x.name: values[x.name] for x in node.outputs if x.name and is_computed(x.name)}
        own = {values[x.name]: x.name for x in values_read(node) if x.name and is_computed(x.name)}
        reads, calls, pending = dict[str, Value](), dict[int, Call](), list(writes.values())
        while pending:
            if (name := own.get(value := pending.pop()) or named.get(value)) is not None:
                reads[name] = value
            elif value in makers and makers[value][0] not in calls:
                position, calls[position] = makers[value]
                pending += filter(None, calls[position].inputs)
        named |= {value: name for name, value in writes.items() if value not in named}
        if writes:
            pieces[node.name or ""] = Piece(node.name or "", reads, [calls[key] for key in sorted(calls)], writes)
    return pieces


def stream(program: Program, named: dict[str, Array], keep: Collection[str] = ()) -> Iterator[Piece]:
    """Run `program`, filling `named`. Each piece is yielded while what it reads and writes is there."""
    last_use = {name: piece for piece in program for name in (*piece.writes, *piece.reads)}
    for piece in program:
        named.update(piece.run(named))
        yield piece
        for name in (*piece.reads, *piece.writes):
            if last_use[name] is piece and name not in keep:
                named.pop(name, None)


class Replay:
    """Runs programs on one batch, and computes only what differs from the last program that it remembers."""

    def __init__(self, inputs: Mapping[str, Array], outputs: Collection[str], most_bytes: int) -> None:
        self._inputs, self._outputs, self._most_bytes = inputs, outputs, most_bytes
        self._program: set[Piece] = set()
        self._cache: dict[str, Array] = {}

    def run(self, program: Program, *, remember: bool = True) -> dict[str, Array]:
        stale: set[str] = set()
        for piece in program:
            if piece not in self._program or not stale.isdisjoint(piece.reads):
                stale.update(piece.writes)
        valid = {name: array for name, array in self._cache.items() if name not in stale}
        if remember:
            self._program, self._cache = set(program), valid
        named, room = {**self._inputs, **valid}, self._most_bytes - sum(array.nbytes for array in valid.values())
        for piece in stream(self._missing(program, named), named, self._outputs):
            for name in piece.writes if remember else ():
                if named[name].nbytes <= room:
                    self._cache[name] = named[name]
                    room -= named[name].nbytes
        return {name: named[name] for name in self._outputs if name in named}

    def _missing(self, program: Program, known: Collection[str]) -> Program:
        needed, pieces = set(self._outputs), []
        for piece in reversed(program):
            if any(name in needed and name not in known for name in piece.writes):
                needed.update(piece.reads)
                pieces.append(piece)
        return pieces[::-1]
