"""What stands around a node that no runtime knows is still held to the original."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats

MODEL = parsed("g (float[n, 8] x) => (float[n, 8] y) { a = Tanh(x) b = local.Mine(a) y = Neg(b) }", opset=17)
X = {"x": floats(4, 8)}


@pytest.fixture(autouse=True)
def _unregistered():
    yield
    wb.unregister()


def tanh_times(factor):
    wb.importer("Tanh")(lambda x: wb.ops.tanh(x) * factor)


@pytest.fixture(params=["plugin", "rewrite"])
def bench(request):
    if request.param == "plugin":
        wb.plugin("Mine")(lambda x: x + x)
    else:
        wb.rewrite("Mine", domain="local")(lambda op, x: x + x)
    return wb.load(MODEL, X, target="jetpack:6.2")


def test_a_fault_before_it_is_not_shipped(bench, tmp_path):
    tanh_times(1.25)
    with pytest.raises(wb.WorkbenchError, match=r"differs from the original by 0\.25"):
        bench.ship(tmp_path / "out")


def test_the_original_gives_its_operands_and_only_the_node_is_unchecked(bench, tmp_path):
    tanh_times(1.0005)
    shipment = bench.ship(tmp_path)
    assert shipment.error == pytest.approx(0.0005, rel=0.01)
    np.testing.assert_allclose(np.load(tmp_path / "sample/expected-1.npy"), -2 * np.tanh(X["x"]), rtol=1e-5)
    assert [(note.code, note.nodes) for note in shipment.notes if note.severity != "info"] == [
        ("values-unchecked", ("b",))
    ]
    assert bench.repair().error is None


def test_rounding_may_tip_a_choice_in_it(tmp_path):
    least = np.tanh(X["x"])[X["x"] > 0].min() * 1.000005
    wb.plugin("Mine")(lambda x: np.float32(x > least))
    tanh_times(1.00001)
    assert wb.load(MODEL, X, target="jetpack:6.2").ship(tmp_path).error == 0
