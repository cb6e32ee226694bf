import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, ints, needs_tensorrt, one_node
from workbench.importers.registry import IMPORTERS
from workbench.samples import sample_folder
from workbench.support.errors import EngineError


@needs_tensorrt
def test_nvidias_verdict_goes_past_its_first_error():
    table = wb.load(sample_folder("broken") / "model.onnx").support()
    refused = table[table.nvidia != "ok"]
    assert list(refused.op) == ["DFT", "ScatterND", "BatchNormalization"]
    assert list(refused.node) == list(table.node[table.status != "native"])
    assert refused.nvidia.str.startswith("refused: ").all()


@needs_tensorrt
def test_shape_arithmetic_raises_no_false_alarm_in_a_model_that_fails_elsewhere():
    model = onnx.load(sample_folder("transformer") / "model.onnx")
    model.graph.node.append(onnx.helper.make_node("Mystery", ["logits"], ["extra"], "mystery", domain="local"))
    model.graph.output.append(onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, None))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    table = wb.load(model).support()
    assert list(table.node[table.nvidia != "ok"]) == ["mystery"]


@needs_tensorrt
def test_a_failure_of_the_build_alone_is_in_the_verdict_without_the_missing_gpu():
    model = one_node("TopK", {"x": floats(1, 5000)}, {"k": ints(4100)}, outputs=2)
    (verdict,) = wb.load(model).support().nvidia
    assert verdict.startswith("build fails: ")
    assert "3840" in verdict
    assert "driver" not in verdict


def test_blockers_are_grouped_by_cause_with_the_unmended_first():
    model = parsed("""
        g (float[2, 2] x) => (float a, float b, float[2, 2] c) { a = Det(x) \n b = Det(x) \n c = local.Mystery(x) }
    """)
    unmended, mended = wb.load(model).blockers()
    assert (unmended.status, unmended.nodes, unmended.rule) == ("unsupported", ("c",), "")
    assert (mended.status, mended.nodes) == ("rewritten", ("a", "b"))
    assert mended.fix.startswith(mended.rule)


def test_a_blocker_shows_the_pytorch_module_and_line():
    model = parsed("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }")
    onnx.helper.set_metadata_props(
        model.graph.node[0],
        {
            "pkg.torch.onnx.name_scopes": "['', 'head', 'mystery']",
            "pkg.torch.onnx.class_hierarchy": "['net.Net', 'net.Head', 'aten.mystery']",
            "pkg.torch.onnx.stack_trace": 'File "net.py", line 9, in forward\nFile "head.py", line 31, in forward\n'
            'File "lib/torch/nn/modules/linear.py", line 134, in forward',
        },
    )
    assert wb.load(model).blockers()[0].source == "head (net.Head), head.py:31"


def test_a_size_from_data_is_traced_to_its_cause():
    model = parsed("""
        g (float[n] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
            total = ReduceSum <keepdims = 0> (x)
            count = Cast <to = 7> (total)
            more = Add(count, one)
            y = Range(zero, more, one)
        }
    """)
    (blocker,) = wb.load(model, {"x": np.ones(3, np.float32)}).blockers()
    assert (blocker.nodes, blocker.rule) == (("y",), "split-at-size")
    assert "the result of 'count'" in blocker.reason


@needs_tensorrt
def test_a_build_error_that_names_no_node_is_traced_to_one():
    model = parsed(
        """
        g (float[1, 2, n] x) => (float[1, 2, n] y) {
            before = Relu(x)
            convolved = Conv(before, w)
            shifted = local.Shift(convolved)
            y = Tanh(shifted)
        }
        """,
        constants={"w": floats(2, 2, 1)},
    )
    shift = wb.importer("Shift", domain="local")(lambda x: x + wb.ops.full(wb.ops.shape(x), 2.0))
    try:
        with pytest.raises(EngineError) as caught:
            wb.load(model, {"x": floats(1, 2, 5)}, max_shapes="n=9", target="rtx").build()
    finally:
        IMPORTERS.remove(shift)
    assert caught.value.diagnostic.location.node == "shifted"


def test_nodes_that_only_inherit_a_type_are_grouped_under_its_source():
    model = parsed("""g (float[n] x, int16[n] k) => (float[n] y, float[n] z) <double two = {2}> {
        wide = Cast<to = 11>(x)  a = Mul(wide, two)  b = Sin(a)  c = Add(b, wide)  y = Cast<to = 1>(c)
        short = Neg(k)  z = Cast<to = 1>(short) }""")
    doubles, shorts = wb.load(model).verdict(quick=True).blockers
    assert (doubles.op, doubles.nodes, doubles.inheriting) == (
        "Cast",
        ("wide", "a", "b", "c", "y"),
        ("a", "b", "c", "y"),
    )
    assert "overflow or vanish" in doubles.fix  # Only the later nodes' rewrite has this caveat.
    assert doubles.fix.count("widen-types") == 1
    assert (shorts.op, shorts.nodes, shorts.inheriting) == ("Neg", ("short", "z"), ("z",))
