import pytest

import workbench as wb
from tests.oracles import assert_rewritten, assert_same, run_onnxruntime, run_stages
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
    model, inputs = recurrent("GRU", given="blh", direction="bidirectional", **activations)
    [stage] = assert_rewritten(model, inputs, "split-directions").stages
    # A parser that goes by an activation's place must find the Elu's alpha too.
    assert not wb.load(stage, inputs, target="tensorrt:11.2").blockers()


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        (["Sigmoid", "LeakyRelu"], [0.6], None),
        (["Elu", "HardSigmoid"], [0.3, 0.6], [0.4]),
        (["HardSigmoid", "Tanh"] * 2, [0.3, 0.3], None),
        (["HardSigmoid", "Tanh"] * 2, [0.2, 0.2], None),
    ],
)
def test_a_gru_whose_parameters_a_release_takes_by_place_is_written_out(names, alphas, betas):
    direction = "bidirectional" if len(names) > 2 else "forward"
    model, inputs = recurrent(
        "GRU", activations=names, activation_alpha=alphas, activation_beta=betas, direction=direction
    )
    repaired = wb.load(model, inputs, target="tensorrt:11.2").repair()
    assert "write-out-cell" in {change.rule for change in repaired.changes}
    assert_same(run_stages(repaired.stages, inputs), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("given", ["", "bhcp"])
def test_coupled_gates(given):
    assert_rewritten(*recurrent("LSTM", given=given, direction="bidirectional", input_forget=1), "uncouple-gates")
