"""One-node RNN, GRU and LSTM models."""

import numpy as np

from tests.oracles import floats, one_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SEQUENCE, BATCH, FEATURES, HIDDEN = 5, 3, 2, 4


def recurrent(op, *, given="", dynamic=False, **attributes):
    """`given` holds a letter for each optional input: b, l(engths), h, c and p."""
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * HIDDEN
    inputs = {
        "x": floats(SEQUENCE, BATCH, FEATURES),
        "l": np.array([5, 1, 3], np.int32),
        "h": floats(ways, BATCH, HIDDEN, seed=1),
        "c": floats(ways, BATCH, HIDDEN, seed=2),
    }
    if attributes.get("layout"):
        inputs = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in inputs.items()}
    constants = {
        "w": floats(ways, width, FEATURES, seed=3),
        "r": floats(ways, width, HIDDEN, seed=4) / 2,
        "b": floats(ways, 2 * width, seed=5),
        "p": floats(ways, 3 * HIDDEN, seed=6),
    }
    order = [name * (name in "xwr" + given) for name in ("xwrblhcp" if op == "LSTM" else "xwrblh")]
    inputs, constants = ({name: x for name, x in group.items() if name in order} for group in (inputs, constants))
    axes = {"x": {0: "time", 1: "batch"}, "l": {0: "batch"}, "h": {1: "batch"}, "c": {1: "batch"}} if dynamic else None
    attributes = {"hidden_size": HIDDEN} | attributes
    model = one_node(op, inputs, constants, order=order, outputs=2 + (op == "LSTM"), dynamic=axes, **attributes)
    return model, inputs


FORMS = {
    f"{op}-{name}": (op, form)
    for op in GATES
    for name, form in {
        "plain": {},
        "reverse": {"given": "bl", "direction": "reverse"},
        "everything": {"given": "blhcp", "direction": "bidirectional", "dynamic": True},
        "clip": {"given": "bhc", "clip": 0.4},
    }.items()
} | {
    "GRU-linear-before-reset": ("GRU", {"given": "bh", "linear_before_reset": 1}),
    "RNN-softplus": ("RNN", {"activations": ["Softplus"]}),
    "RNN-leaky": ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
    "GRU-defaults": ("GRU", {"activations": ["HardSigmoid", "Elu"]}),
    "LSTM-parameters": (
        "LSTM",
        {"activations": ["Sigmoid", "ScaledTanh", "Elu"], "activation_alpha": [0.7, 0.4], "activation_beta": [1.5]},
    ),
}
