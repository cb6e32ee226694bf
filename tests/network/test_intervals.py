"""The bounds that are worked out for any data hold for what onnxruntime computes."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import run_onnxruntime
from workbench.bench import setup_of
from workbench.network.intervals import Intervals

BODIES = [
    *(f"y = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Min", "Max")),
    *(f"y = {op}(b)" for op in ("Neg", "Abs", "Exp", "Floor", "Ceil", "Round", "Sign", "Relu")),
    *(f"y = {op}(b)" for op in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean")),
    "e = Exp(b) y = Div(b, e)",
    "c = Less(a, b) y = Where(c, a, b)",
    "y = Concat<axis = 0>(a, b)",
    "c = Less(a, b) f = Cast<to = 1>(c) y = ReduceSum(f)",
    """m = ReduceMax<keepdims = 0>(a) n = ReduceMax<keepdims = 0>(b) c = Less(m, n)
    y = If<then_branch = t () => (float[6] p) { p = Add(a, a) },
    else_branch = e () => (float[6] q) { q = Neg(b) }>(c)""",
]


@pytest.mark.parametrize("body", BODIES)
def test_results_stay_within_their_bounds(body):
    model = parsed(f"g (float[6] u, float[6] v) => (float[n] y) {{ a = Sigmoid(u) b = Tanh(v) {body} }}", opset=17)
    network = setup_of(wb.load(model)).conversion.network
    intervals = Intervals({})
    intervals.follow(network.calls)
    low, high = intervals.of(network.outputs["y"])
    assert np.isfinite([low, high]).all()
    random = np.random.default_rng(0)
    for centres in random.choice([-50, 0, 50], (12, 2, 1)):
        u, v = (centres + random.normal(size=(2, 6))).astype(np.float32)
        y = run_onnxruntime(model, {"u": u, "v": v})["y"]
        assert low - 1e-5 <= y.min() and y.max() <= high + 1e-5
