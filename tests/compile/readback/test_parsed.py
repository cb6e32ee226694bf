"""What NVIDIA's parser makes, read back and run by our kernels."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.control_models import NATIVE, X
from tests.graphs import parsed
from tests.oracles import assert_same, floats, needs_tensorrt, one_node, run_onnxruntime
from tests.recurrent_models import FORMS, recurrent
from workbench.support.errors import EngineError
from workbench.targets.target import Target
from workbench.trt.client import worker_for

pytestmark = needs_tensorrt
MISREAD = {"LSTM-clip", "RNN-softplus"}


def sample(request, name):
    folder = request.config.rootpath / "sample_models" / name
    return wb.load(folder / "model.onnx", folder / "inputs.npz", target="rtx")


def assert_reads_back(model, inputs):
    theirs = wb.load(model, inputs, target="rtx").nvidia()
    assert [note for step in theirs.convert() for note in step.notes if note.severity == "warning"] == []
    assert_same(theirs.run(), run_onnxruntime(model, inputs))
    return theirs


def test_every_layer_type_is_modelled_or_listed_as_opaque():
    assert worker_for(Target()).call("readback.unknown_layer_types", activity="Listing layer types") == []


@pytest.mark.parametrize("name", ["digits", "transformer"])
def test_each_node_of_a_sample_agrees_with_onnxruntime(request, name):
    ours = sample(request, name)
    theirs = ours.nvidia()
    assert [step.node for step in theirs.convert()] == [step.node for step in ours.convert()]
    table = theirs.compare().table
    assert table.relative_l2.notna().all()
    assert not table.diverges.any()
    assert theirs.build().serialized


@pytest.mark.parametrize("case", NATIVE)
def test_control_flow(case):
    text, inputs = NATIVE[case]
    *_, last = assert_reads_back(parsed(text), X | inputs).steps
    assert last.calls


@pytest.mark.parametrize("case", sorted(FORMS.keys() - MISREAD))
def test_recurrent_operators(case):
    op, form = FORMS[case]
    assert_reads_back(*recurrent(op, **form))


@pytest.mark.parametrize("case", sorted(MISREAD))
def test_we_rewrite_where_the_parser_computes_something_else(case):
    op, form = FORMS[case]
    ours = wb.load(*recurrent(op, **form), target="rtx")
    assert not ours.nvidia().compare().passed
    assert ours.step().change.rule == "write-out-cell"


def test_layers_go_to_the_node_that_made_them():
    model = parsed("""g (float[n, 4] x) => (float[] y) <int64[1] from = {1}, int64[1] to = {-1}> {
        cut = Slice(x, from, to, from)  same = Dropout(cut)  bent = local.Bend(same)  y = Softmax(bent) }
        <domain: "local", opset_import: ["": 18]> Bend (a) => (b) { y = Exp(a)  b = Sqrt(y) }""")
    cut, _, bent, last = assert_reads_back(model, X).steps
    assert cut.layers[-1].startswith("Slice")
    assert [line.exact.split(" of")[0] for line in bent.lines] == ["Unary(op=EXP)", "Unary(op=SQRT)"]
    assert last.layers[0].startswith("SoftMax")


def test_weights_of_types_that_numpy_lacks():
    weights = floats(3, 4).astype(ml_dtypes.bfloat16)
    inputs = {"x": np.ones_like(weights)}
    theirs = wb.load(one_node("Mul", inputs, {"w": weights}), inputs, target="rtx").nvidia()
    np.testing.assert_array_equal(theirs.run()["y0"], weights)


def test_both_lowerings_stand_side_by_side():
    both = wb.load(*recurrent("RNN"), target="rtx").lowerings("node")
    assert list(both.table.columns) == ["workbench", "nvidia"]
    for column in both.table:
        assert both.table[column].str.startswith("  Activation: apply the hyperbolic tangent").any()
    assert f"NVIDIA's parser: {len(both.nvidia.outline)} layers" in repr(both)
    assert {f"  {line}" for side in (both.ours, both.nvidia) for line in side.outline} <= set(repr(both).splitlines())


def test_a_notebook_shows_each_lowering_in_a_cell_of_its_own():
    model = one_node("Relu", {"<b>x": floats(2)})
    page = wb.load(model, target="rtx").lowerings("node")._repr_html_()
    assert page.count("<td") == page.count("&lt;b&gt;x") == 2 and "<b>" not in page


def test_a_refusal_names_the_node():
    inputs = {"x": floats(2, 2)}
    with pytest.raises(EngineError, match=r"(?s)node 'node' \(Det.*refuses the model.*repair\(\)"):
        wb.load(one_node("Det", inputs), inputs, target="rtx").nvidia()


def test_our_layers_stand_in_for_a_node_that_only_the_target_has():
    model = parsed("""g (float[2, 4] x) => (int64[2, m] at, float[m] y) {
        kept = Relu(x)  at = NonZero(kept)  rows = Transpose(at)  y = GatherND(x, rows) }""")
    inputs = {"x": np.float32([[1, -2, 3, 0], [0, 5, -1, 2]])}
    theirs = wb.load(model, inputs, target="jetpack:6.2").nvidia()
    assert theirs.compare().passed
    assert [step.node for step in theirs.convert() if "not-parsed" in {note.code for note in step.notes}] == ["at"]
    with pytest.raises(wb.WorkbenchError):
        wb.load(model, inputs, target="rtx").nvidia()
