"""RNN, GRU and LSTM as a Scan for each direction, for the cells that NVIDIA's parser would get wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.importers.recurrent import DEFAULT_ACTIVATIONS, WRITE_OUT_CELL, Setting
from workbench.network.dtypes import INT64, DType
from workbench.rewrites.blocks import bodies
from workbench.rewrites.blocks.sizes import arange, cut, full, settled, size, transpose, unsqueeze
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import RULE_OPSET, Ref, Rewriter
from workbench.rewrites.rules.recurrent import activations_of

_INPUTS = ("x", "w", "r", "b", "lengths", "h", "c", "peepholes")


@dataclass
class _Cell:
    """A cell writes one step into the body of a Scan. Each list has an entry for each gate, in ONNX's order."""

    body: ir.Graph
    dtype: DType
    activations: Sequence[Setting]
    clip: float | None
    given: list[ir.Value]
    """The step's input, times the weights and with their bias."""
    weights: list[Ref]
    biases: list[Ref]
    peepholes: list[Ref]

    def rnn(self, h: ir.Value) -> list[ir.Value]:
        return [self._gate(0, 0, self._recalled(0, h))]

    def gru(self, h: ir.Value, *, linear_before_reset: bool) -> list[ir.Value]:
        update = self._gate(0, 0, self._recalled(0, h))
        reset = self._gate(1, 0, self._recalled(1, h))
        if linear_before_reset:
            recalled = self.make("Mul", reset, self._recalled(2, h))
        else:
            recalled = self._recalled(2, self.make("Mul", reset, h))
        new = self.make("Mul", self.make("Sub", 1, update), self._gate(2, 1, recalled))
        return [self.make("Add", new, self.make("Mul", update, h))]

    def lstm(self, h: ir.Value, c: ir.Value) -> list[ir.Value]:
        def gate(number: int, seen: ir.Value) -> ir.Value:
            total = self._recalled(number, h)
            if self.peepholes:
                total = self.make("Add", total, self.make("Mul", self.peepholes[number].value, seen))
            return self._gate(number, 0, total)

        new = self.make("Mul", gate(0, c), self._gate(3, 1, self._recalled(3, h)))
        c = self.make("Add", self.make("Mul", gate(2, c), c), new)
        return [self.make("Mul", gate(1, c), self._activated(2, c)), c]

    def make(self, op: str, *inputs: ir.Value | float, **attributes: Any) -> ir.Value:
        values = [
            x if isinstance(x, ir.Value) else bodies.append_constant(self.body, np.array(x, self.dtype)) for x in inputs
        ]
        return bodies.append(self.body, op, *values, **attributes)

    def _recalled(self, gate: int, h: ir.Value) -> ir.Value:
        product = self.make("MatMul", h, self.weights[gate].value)
        return self.make("Add", product, self.biases[gate].value) if self.biases else product

    def _gate(self, gate: int, activation: int, recalled: ir.Value) -> ir.Value:
        total = self.make("Add", self.given[gate], recalled)
        if self.clip is not None:
            total = self.make("Min", self.make("Max", total, -self.clip), self.clip)
        return self._activated(activation, total)

    def _activated(self, number: int, x: ir.Value) -> ir.Value:
        name, parameters = self.activations[number]
        if name == "ScaledTanh":
            alpha, beta = parameters
            return self.make("Mul", self.make("Tanh", self.make("Mul", x, beta)), alpha)
        if name == "Elu" and parameters != (1,):  # The builder fails on such an Elu as the activation of the gates.
            below = self.make("Sub", self.make("Exp", self.make("Min", x, 0)), 1)
            return self.make("Add", self.make("Relu", x), self.make("Mul", below, parameters[0]))
        return self.make(name, x, **dict(zip(("alpha", "beta"), parameters, strict=False)))


@rewrite("RNN", "GRU", "LSTM")
def write_out_cell(op: Rewriter, *inputs: Ref | None, direction: str = "forward", **_: Any) -> list[Ref] | None:
    """Each direction becomes a Scan, whose body computes the gates with nodes of their own."""
    if op.refusal.diagnostic.fix != WRITE_OUT_CELL:
        return None
    given = {name: x for name, x in zip(_INPUTS, inputs, strict=False) if x is not None}
    ways = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    results = [_sweep(op, given, way, reverse=reverse) for way, reverse in enumerate(ways)]
    every_h, *lasts = zip(*results, strict=True)
    return [_stacked(every_h, 1), *(_stacked(last, 0) for last in lasts)]


def _sweep(op: Rewriter, inputs: dict[str, Ref], way: int, *, reverse: bool) -> list[Ref]:
    """Return the hidden state of every step of one direction, and then its last states."""
    x = inputs["x"]
    hidden = op.attributes["hidden_size"]
    w, r, b, peepholes = (_by_gate(inputs.get(name), way, hidden) for name in ("w", "r", "b", "peepholes"))
    gates = len(w)
    sequences = [x @ weights + b[gate] if b else x @ weights for gate, weights in enumerate(w)]
    if "lengths" in inputs:
        steps = unsqueeze(arange(op, size(x, 0)), 1, 2)
        sequences.append(steps < unsqueeze(inputs["lengths"].astype(INT64), 0, 2))
    firsts = [
        op.Gather(inputs[name], way) if name in inputs else full(op, [size(x, 1), hidden], 0, x.dtype)
        for name in ("hc" if op.node.op_type == "LSTM" else "h")
    ]
    states = [bodies.parameter(f"state_{n}", x.dtype) for n in range(len(firsts))]
    elements = [bodies.parameter(f"given_{n}", each.dtype) for n, each in enumerate(sequences)]
    body = ir.Graph([*states, *elements], [], nodes=[], name="cell")
    each = len(DEFAULT_ACTIVATIONS[op.node.op_type])
    activations = activations_of(op)[way * each :]
    cell = _Cell(body, x.dtype, activations, op.attributes.get("clip"), elements[:gates], r, b[gates:], peepholes)
    _write_step(op, cell, states, elements[-1] if "lengths" in inputs else None)
    attributes: dict[str, Any] = {
        "body": body,
        "num_scan_inputs": len(sequences),
        "scan_input_directions": [int(reverse)] * len(sequences),
        "scan_output_directions": [int(reverse)],
    }
    values = [each.value for each in (*firsts, *sequences)]
    *lasts, every_h = op.add(ir.node("Scan", values, attributes, num_outputs=len(firsts) + 1, version=RULE_OPSET))
    return [every_h, *lasts]


def _write_step(op: Rewriter, cell: _Cell, states: list[ir.Value], is_inside: ir.Value | None) -> None:
    """Fill the body. Past its length, a row keeps its states and gives zeros."""
    if op.node.op_type == "GRU":
        after = cell.gru(states[0], linear_before_reset=bool(op.attributes.get("linear_before_reset")))
    else:
        after = cell.lstm(*states) if op.node.op_type == "LSTM" else cell.rnn(*states)
    if is_inside is None:
        results = [*after, cell.make("Identity", after[0])]
    else:
        kept = [cell.make("Where", is_inside, new, old) for new, old in zip(after, states, strict=True)]
        results = [*kept, cell.make("Where", is_inside, after[0], 0)]
    for result in results:
        result.type = states[0].type
    bodies.set_outputs(cell.body, results)
    for node in cell.body:
        node.version = RULE_OPSET


def _by_gate(packed: Ref | None, way: int, hidden: int) -> list[Ref]:
    """Return one direction's part of the weights for each gate. A matrix is turned, to be multiplied from the left."""
    if packed is None:
        return []
    own = packed.op.Gather(packed, way)
    parts = [cut(own, 0, at, at + hidden) for at in range(0, own.static_size(0, "the size of the weights"), hidden)]
    return [settled(transpose(part, 1, 0) if part.rank == 2 else part) for part in parts]


def _stacked(parts: Sequence[Ref], axis: int) -> Ref:
    return parts[0].op.Concat(*(unsqueeze(part, axis) for part in parts), axis=axis)
