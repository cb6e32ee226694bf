import pytest

from tests.oracles import assert_rewritten, run_onnxruntime
from tests.recurrent_models import recurrent


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_batch_first(op):
    """onnxruntime has no such layout, so it runs the usual one."""
    usual, inputs = recurrent(op, given="blhc", direction="bidirectional")
    outputs = run_onnxruntime(usual, inputs)
    wanted = {name: y.transpose(2, 0, 1, 3) if y.ndim == 4 else y.swapaxes(0, 1) for name, y in outputs.items()}
    model, swapped = recurrent(op, given="blhc", direction="bidirectional", layout=1)
    assert_rewritten(model, swapped, "sequence-axis-first", wanted=wanted, refused=False)


def test_no_hidden_size():
    wanted = run_onnxruntime(*recurrent("GRU"))
    assert_rewritten(*recurrent("GRU", hidden_size=None), "state-hidden-size", wanted=wanted)


def test_each_direction_has_its_own_activations():
    activations = {"activations": ["Sigmoid", "Elu", "HardSigmoid", "Tanh"], "activation_alpha": [0.6, 0.3]}
    assert_rewritten(*recurrent("GRU", given="blh", direction="bidirectional", **activations), "split-directions")


@pytest.mark.parametrize("given", ["", "bhcp"])
def test_coupled_gates(given):
    assert_rewritten(*recurrent("LSTM", given=given, direction="bidirectional", input_forget=1), "uncouple-gates")
