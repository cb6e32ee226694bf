"""An output that is a uint8 initializer has no node of its own, and is repaired all the same."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import run_onnxruntime

TABLE = np.arange(2048).astype(np.uint8)


@pytest.mark.parametrize(
    ("outputs", "nodes", "is_external"),
    [
        ("uint8[2048] table", "", False),
        ("uint8[2048] table, float[2048] y", "real = Cast<to = 1>(table)  y = Add(x, real)", True),
    ],
)
def test_a_stored_uint8_output_is_repaired(outputs, nodes, is_external, tmp_path):
    model = parsed(f"g (float[2048] x) => ({outputs}) {{ {nodes} }}", constants={"table": TABLE})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external)
    bench = wb.load(tmp_path / "model.onnx")
    assert ("table",) in [blocker.nodes for blocker in bench.verdict().blockers]
    bench.repair().save(tmp_path / "repaired.onnx")
    table = run_onnxruntime(onnx.load(tmp_path / "repaired.onnx"), dict(bench.inputs))["table"]
    np.testing.assert_array_equal(table, TABLE, strict=True)
