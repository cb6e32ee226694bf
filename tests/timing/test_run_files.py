"""Run files. Those in fixtures/ were written by the first release, and must open in every later one."""

import json
import math
import random
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.oracles import floats, needs_tensorrt, one_node
from tests.timing.damage import damaged
from workbench.cli import main
from workbench.samples import sample_folder

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def bench():
    inputs = {"x": floats(4, 8) * 1000}
    return wb.load(one_node("MatMul", inputs, {"w": floats(8, 8) * 1000}), inputs, target="rtx")


@pytest.mark.parametrize(
    "make",
    [
        lambda bench: bench.profile(runs=1),
        lambda bench: bench.profile(runs=1).compare(bench.profile(runs=1)),
        lambda bench: bench.compare(),
        lambda bench: bench.compare(precision="fp16"),
        pytest.param(lambda bench: bench.estimate("A100"), marks=needs_tensorrt),
    ],
)
@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_result_comes_back_as_it_was(bench, tmp_path, make, sort_keys):
    result, path = make(bench), tmp_path / "run.json"
    result.save(path)
    document = json.loads(path.read_text(), parse_constant=pytest.fail)
    path.write_text(json.dumps(document, sort_keys=sort_keys, indent=2))
    read = wb.read_run(path)
    pd.testing.assert_frame_equal(read.table, result.table, check_like=sort_keys)
    assert (type(read), repr(read)) == (type(result), repr(result))
    assert getattr(read, "plan", None) == getattr(result, "plan", None)
    assert read.plot().data


def test_version_1_opens():
    nodes, steps, full, half = (
        wb.read_run(FIXTURES / f"{name}-v1.json") for name in ("cpu-profile", "estimate", "comparison", "emulation")
    )
    assert list(nodes.table.columns) == ["node", "op", "scope", "onnxruntime_ms", "interpreter_ms"]
    assert (steps.table.flops.sum(), steps.plan.steps[0].nodes, steps.plan.ops) == (512, ("node",), {"node": "MatMul"})
    assert full.passed and full.table.node[0] == "node"
    assert half.first_overflow == "node" and math.isinf(half.error) and half.table.precision[0] == "fp16"


@pytest.mark.parametrize(("change", "cause"), [({"version": 2}, "newer workbench"), ({"format": "x"}, "lacks")])
def test_other_files_are_refused(tmp_path, change, cause):
    (tmp_path / "run.json").write_text(json.dumps(json.loads((FIXTURES / "estimate-v1.json").read_text()) | change))
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.read_run(tmp_path / "run.json")


@pytest.mark.parametrize("fixture", sorted(FIXTURES.iterdir()), ids=lambda path: path.stem)
def test_damaged_files_open_or_are_refused(tmp_path, fixture):
    generator = random.Random(0)
    for _ in range(60):
        (tmp_path / "run.json").write_text(json.dumps(damaged(json.loads(fixture.read_text()), generator)))
        try:
            assert repr(wb.read_run(tmp_path / "run.json"))
        except wb.WorkbenchError as error:
            assert "run.json" in str(error)


def test_the_compare_command_saves_a_run(tmp_path):
    assert main(["compare", str(sample_folder("digits") / "model.onnx"), "-o", str(tmp_path / "run.json")]) == 0
    assert wb.read_run(tmp_path / "run.json").table.node[0] == "/stem/conv/Conv"
