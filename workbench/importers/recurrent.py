"""RNN, GRU and LSTM, as one loop for each direction. The inputs of all steps are projected at once, before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench import ops
from workbench.importers.registry import importer
from workbench.network import dims
from workbench.network.conditions import require
from workbench.network.dtypes import INT32
from workbench.network.types import show
from workbench.ops import Tensor, control
from workbench.ops.builder import current, limit, lowers_as
from workbench.ops.tensor import helps
from workbench.support.errors import InvalidModel, Unsupported

DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}

# TensorRT's name, then ONNX's default for each parameter that the function takes.
ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "Relu": ("relu", ()),
    "Tanh": ("tanh", ()),
    "Sigmoid": ("sigmoid", ()),
    "Softsign": ("softsign", ()),
    "Softplus": ("softplus", ()),
    "LeakyRelu": ("leaky_relu", (0.01,)),
    "ThresholdedRelu": ("thresholded_relu", (1.0,)),
    "Elu": ("elu", (1.0,)),
    "HardSigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "ScaledTanh": ("scaled_tanh", (1.0, 1.0)),
}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CELLS = {
    "RNN": "Its body multiplies the state by R, adds the step's input, and applies the activation.",
    "GRU": "Its body works out an update gate and a reset gate, and mixes the state with a new candidate by them.",
    "LSTM": "Its body works out the input, output and forget gates, and then the cell's state and the hidden one.",
}
_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_TANH_IS_ONE = 10
"""From here on a float32 Tanh gives 1, so a clip before it changes nothing."""
WRITE_OUT_CELL = "write-out-cell"

Setting = tuple[str, tuple[float, ...]]
"""An activation's name, and its parameters."""
Function = Callable[[Tensor], Tensor]
Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""A function from a step's projected input and the states to the next states, the hidden one first."""


@dataclass(frozen=True)
class _Direction:
    """The weights and the functions of one direction."""

    number: int
    hidden: int
    r: Tensor
    r_bias: Tensor | None
    gates: list[Function]
    """The activations, each with the clipping of its input."""
    plain: list[Function]

    def part(self, x: Tensor, first: int, count: int = 1, axis: int = -1) -> Tensor:
        return ops.narrow(x, axis, first * self.hidden, count * self.hidden)

    def linear(self, first: int, count: int) -> Function:
        """Return the function that applies the recurrent weights and biases of some gates."""
        weights = self.part(self.r, first, count, axis=0)
        helps(weights, "These are the rows of R that the loop's body multiplies the state by.")
        bias = None if self.r_bias is None else self.part(self.r_bias, first, count)
        return lambda h: _biased(ops.matmul(h, weights, transpose_b=True), bias)


@importer("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    def cell(way: _Direction) -> Cell:
        recurrent = way.linear(0, 1)
        return lambda given, states: [way.gates[0](given + recurrent(states[0]))]

    return _recur("RNN", cell, x, w, r, b, lengths, [first_h], **attributes)


@importer("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    *,
    linear_before_reset: bool = False,
    **attributes: Any,
) -> list[Tensor]:
    def cell(way: _Direction) -> Cell:
        gating = way.linear(0, 2)
        candidate = way.linear(2, 1)

        def step(given: Tensor, states: list[Tensor]) -> list[Tensor]:
            (h,) = states
            both = way.gates[0](way.part(given, 0, 2) + gating(h))
            update = way.part(both, 0)
            reset = way.part(both, 1)
            recalled = reset * candidate(h) if linear_before_reset else candidate(reset * h)
            return [(1 - update) * way.gates[1](way.part(given, 2) + recalled) + update * h]

        return step

    return _recur("GRU", cell, x, w, r, b, lengths, [first_h], **attributes)


@importer("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: bool = False,
    **attributes: Any,
) -> list[Tensor]:
    if input_forget:
        raise Unsupported(
            "input_forget is 1, but NVIDIA's parser does not couple the input and forget gates.",
            hint="Give the forget gate the negated weights of the input gate.",
        )

    def cell(way: _Direction) -> Cell:
        recurrent = way.linear(0, 4)
        own = None if peepholes is None else _of_direction(peepholes, way.number)
        peeps = [None if own is None else way.part(own, gate) for gate in range(3)]

        def step(given: Tensor, states: list[Tensor]) -> list[Tensor]:
            h, c = states
            total = given + recurrent(h)

            def gate(number: int, seen: Tensor) -> Tensor:
                peep = peeps[number]
                return way.gates[0](_biased(way.part(total, number), None if peep is None else peep * seen))

            c = gate(2, c) * c + gate(0, c) * way.gates[1](way.part(total, 3))
            return [gate(1, c) * way.plain[2](c), c]

        return step

    return _recur("LSTM", cell, x, w, r, b, lengths, [first_h, first_c], **attributes)


def _recur(
    op: str,
    cell: Callable[[_Direction], Cell],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    firsts: Sequence[Tensor | None],
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    **functions: Any,
) -> list[Tensor]:
    if direction not in _REVERSED:
        raise InvalidModel(f"The direction '{direction}' is none of {', '.join(_REVERSED)}.")
    hidden = _check_form(hidden_size, layout)
    ways = len(_REVERSED[direction])
    width = _GATES[op] * hidden
    _check_shapes(x, (w, (ways, width, *x.shape[-1:])), (r, (ways, width, hidden)), (b, (ways, 2 * width)))
    _check_shapes(x, (lengths, x.shape[1:2]), *((first, (ways, x.shape[1], hidden)) for first in firsts))
    plain = _functions(op, ways, clip, **functions)
    gates: list[Function] = plain if clip is None else [partial(_clipped, function, clip) for function in plain]
    results = []
    for number, reverse in enumerate(_REVERSED[direction]):
        biases = [None if b is None else _bias(b, number, at, width) for at in (0, width)]
        given = _biased(ops.matmul(x, _of_direction(w, number), transpose_b=True), biases[0])
        helps(given, "The inputs of all steps are projected at once, which leaves less for the loop.")
        states = [
            ops.full([ops.dim(x, 1), hidden], 0, x.dtype) if first is None else _of_direction(first, number)
            for first in firsts
        ]
        step = cell(_Direction(number, hidden, _of_direction(r, number), biases[1], gates, plain))
        results.append(_sweep(step, given, states, lengths, reverse=reverse))
    loops = "each direction becomes a loop" if ways > 1 else "it becomes a loop"
    lowers_as(lambda: f"TensorRT has no {op} layer, so {loops} over the sequence, with {hidden} hidden units.")
    lowers_as(_CELLS[op])
    limit("The sequence must be the first axis: NVIDIA's parser ignores layout=1.")
    every_h, *lasts = zip(*results, strict=True)
    stacked = [ops.stack(every_h, 1), *(ops.stack(last) for last in lasts)]
    return [helps(y, "ONNX gives each result an axis for the direction.") for y in stacked]


def _of_direction(x: Tensor, number: int) -> Tensor:
    return helps(ops.take(x, number), "ONNX stacks the directions in one tensor, and a loop needs only its own.")


def _bias(b: Tensor, number: int, start: int, width: int) -> Tensor:
    half = ops.narrow(_of_direction(b, number), 0, start, width)
    return helps(half, "B holds the biases of the input, and then those of the state.")


def _sweep(cell: Cell, given: Tensor, states: list[Tensor], lengths: Tensor | None, *, reverse: bool) -> list[Tensor]:
    """Return the hidden state of every step, then the last states.

    Past its length, a row keeps its states and gives zeros.
    """
    sequences = [given]
    if lengths is not None:
        positions = ops.arange(ops.constant(0), ops.dim(given, 0)).astype(INT32)
        is_running = ops.expand_dims(positions, (1, 2)) < ops.expand_dims(lengths, (0, 2))
        sequences.append(helps(is_running, "This says at each step which rows have not reached their length."))

    def step(before: list[Tensor], elements: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        after = cell(elements[0], before)
        if lengths is None:
            return after, after[:1]
        kept = [ops.where(elements[1], new, old) for new, old in zip(after, before, strict=True)]
        return kept, [ops.where(elements[1], after[0], 0)]

    lasts, scans = control.scan(step, states, sequences, reverse=reverse)
    return [*scans, *lasts]


def _check_form(hidden_size: int | None, layout: int) -> int:
    if layout:
        raise Unsupported(
            "The layout is 1, batch first. NVIDIA's parser ignores that, and takes the batch for the sequence.",
            hint="Transpose the inputs and the outputs, and use layout 0.",
        )
    if hidden_size is None:
        raise Unsupported("The node has no hidden_size, which NVIDIA's parser needs.", hint="Set hidden_size.")
    if hidden_size < 1:
        raise InvalidModel(f"hidden_size is {hidden_size}, but it must be positive.")
    return hidden_size


def _check_shapes(x: Tensor, *expected: tuple[Tensor | None, dims.Shape]) -> None:
    if x.rank != 3:
        raise InvalidModel(f"The input has the shape {show(x.shape)}, but must be [sequence, batch, features].", at=x)
    for found, shape in expected:
        if found is None:
            continue
        if found.rank != len(shape) or any(map(dims.differ, found.shape, shape)):
            raise InvalidModel(f"An input has the shape {show(found.shape)}, but must have {show(shape)}.", at=found)
        for size, wanted in zip(found.shape, shape, strict=True):
            require("equal", size, wanted, "A size of the states or weights and that of the input")


def settings_of(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Setting]:
    """Return each activation with its parameters. One that has none takes none from the lists."""
    supplies = (iter(alphas), iter(betas))
    settings = []
    for name in names:
        if name not in ACTIVATIONS:
            raise Unsupported(
                f"The activation is '{name}', but NVIDIA's parser knows only {', '.join(ACTIVATIONS)}.",
                hint="Use one of those, or write the cell out in a Scan.",
            )
        defaults = ACTIVATIONS[name][1]
        settings.append((name, tuple(next(supply, d) for supply, d in zip(supplies, defaults, strict=False))))
    return settings


def _functions(
    op: str,
    ways: int,
    clip: float | None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> list[Function]:
    each = len(DEFAULT_ACTIVATIONS[op])
    names = activations or DEFAULT_ACTIVATIONS[op] * ways
    if len(names) < each * ways:
        raise InvalidModel(f"There are {len(names)} activations, but {each} are needed for each direction.")
    settings = settings_of(names[: each * ways], activation_alpha, activation_beta)
    if settings != settings[:each] * ways:
        raise Unsupported(
            f"The activations {show(names)} or their parameters differ by direction, "
            "but NVIDIA's parser needs the same for both.",
            hint="Use a node for each direction.",
            fix="split-directions",
        )
    if misreading := _misreading(op, settings, clip, (activation_alpha, activation_beta)):
        raise Unsupported(f"NVIDIA's parser {misreading}", hint="Write the cell out in a Scan.", fix=WRITE_OUT_CELL)
    return [partial(_activate, *setting) for setting in settings[:each]]


def _misreading(op: str, settings: Sequence[Setting], clip: float | None, lists: Sequence[Sequence[float]]) -> str:
    """Return how the parser's cell differs from the node's, as the rest of a sentence, or nothing."""
    if any(name == "Softplus" for name, _ in settings):
        return "multiplies Softplus by 0 in a recurrent node."
    if op == "LSTM" and clip is not None and (settings[2][0] != "Tanh" or clip < _TANH_IS_ONE):
        return f"also clips the cell state to {clip:g} before the last activation, and onnxruntime only the gates."
    if op == "LSTM" or current().target.library == "rtx":  # TensorRT-RTX counts as ONNX does from 1.7 on.
        return ""
    for place, (name, parameters) in enumerate(settings):
        for meant, default, given in zip(parameters, ACTIVATIONS[name][1], lists, strict=False):
            read = given[place] if place < len(given) else default
            if read != meant:
                return f"takes a parameter from the activation's own place, so {name} would get {read:g} for {meant:g}."
    each = len(DEFAULT_ACTIVATIONS[op])
    for at, given in enumerate(lists):
        defaults = [(*ACTIVATIONS[name][1], 0, 0)[at] for name, _ in settings]
        by_place = np.array([*given, *defaults[len(given) :]], np.float32)
        if len(settings) > each and not np.array_equal(by_place[:each], by_place[each:]):
            return "takes a parameter from the activation's own place, and so finds that the directions differ."
    return ""


def _activate(name: str, parameters: tuple[float, ...], x: Tensor) -> Tensor:
    return ops.activation(ACTIVATIONS[name][0], x, *parameters)


def _clipped(function: Function, limit: float, x: Tensor) -> Tensor:
    return function(ops.activation("clip", x, -limit, limit))


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
