"""Rewrites for the forms of RNN, GRU and LSTM that NVIDIA's parser refuses or misreads."""

from __future__ import annotations

from typing import Any

from workbench.importers.recurrent import DEFAULT_ACTIVATIONS, Setting, settings_of
from workbench.rewrites.blocks import sizes
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.support.errors import Unsupported

_LENGTHS = 4
_STATES = (5, 6)


@rewrite("RNN", "GRU", "LSTM")
def sequence_axis_first(op: Rewriter, *inputs: Ref | None, layout: int = 0, **_: Any) -> list[Ref] | None:
    """The inputs are transposed to put the sequence before the batch, and the outputs are transposed back."""
    if not layout:
        return None
    swapped = [sizes.transpose(x, 1, 0, 2) if x and n in (0, *_STATES) else x for n, x in enumerate(inputs)]
    every, *lasts = op.again(*swapped, layout=None)
    return [sizes.transpose(every, 2, 0, 1, 3), *(sizes.transpose(last, 1, 0, 2) for last in lasts)]


@rewrite("RNN", "GRU", "LSTM")
def state_hidden_size(op: Rewriter, x: Ref, w: Ref, r: Ref, *rest: Ref | None, **attributes: Any) -> list[Ref] | None:
    """The hidden size is read from the weights and stated."""
    if "hidden_size" in attributes:
        return None
    return op.again(x, w, r, *rest, hidden_size=r.static_size(-1, "the hidden size"))


@rewrite("RNN", "GRU", "LSTM")
def split_directions(op: Rewriter, *inputs: Ref | None, **attributes: Any) -> list[Ref] | None:
    """Each direction becomes a node of its own, with its own activations."""
    if attributes.get("direction") != "bidirectional" or op.refusal.diagnostic.fix != "split-directions":
        return None
    settings = activations_of(op)
    each = len(DEFAULT_ACTIVATIONS[op.node.op_type])
    halves = []
    for n, direction in enumerate(("forward", "reverse")):
        own = [x if x is None or at in (0, _LENGTHS) else sizes.cut(x, 0, n, n + 1) for at, x in enumerate(inputs)]
        halves.append(op.again(*own, direction=direction, **_spelt(settings[n * each : (n + 1) * each])))
    return [op.Concat(*pair, axis=int(n == 0)) for n, pair in enumerate(zip(*halves, strict=True))]


@rewrite("LSTM")
def uncouple_gates(
    op: Rewriter, *inputs: Ref | None, input_forget: bool = False, **attributes: Any
) -> list[Ref] | None:
    """The forget gate gets the negated weights of the input gate, since 1 - sigmoid(x) is sigmoid(-x)."""
    if not input_forget:
        return None
    if any(name != "Sigmoid" for name, _ in activations_of(op)[::3]):
        raise Unsupported("It needs the gates' activation to be Sigmoid.")
    hidden = attributes["hidden_size"]
    changed = list(inputs)
    # The gates are input, output, forget and cell. The bias holds them twice, and the peepholes lack the last.
    for position, blocks in ((1, 4), (2, 4), (3, 8), (7, 3)):
        if position < len(inputs) and (x := inputs[position]):
            gates = op.make_many("Split", blocks, x, [hidden] * blocks, axis=1)
            coupled = (-gates[n - 2] if n % 4 == 2 else gate for n, gate in enumerate(gates))
            changed[position] = sizes.settled(op.Concat(*coupled, axis=1))
    return op.again(*changed, input_forget=None)


def activations_of(op: Rewriter) -> list[Setting]:
    """Return the activations of the node, direction after direction. The defaults are listed for two."""
    given = op.attributes
    names = given.get("activations") or DEFAULT_ACTIVATIONS[op.node.op_type] * 2
    return settings_of(names, given.get("activation_alpha", ()), given.get("activation_beta", ()))


def _spelt(settings: list[Setting]) -> dict[str, Any]:
    spelt: dict[str, Any] = {"activations": [name for name, _ in settings]}
    for at, key in enumerate(("activation_alpha", "activation_beta")):
        values = [parameters[at] for _, parameters in settings if len(parameters) > at]
        # Of a GRU's two activations, ONNX gives the second the first number left over, but a parser may give it the
        # second of the list. A lone number that is written twice suits both.
        if len(settings) == 2 and len(values) == 1 and len(settings[1][1]) > at:
            values *= 2
        spelt[key] = values or None
    return spelt
