"""--import, and what a user's own functions lead to."""

import json
import sys

import nbformat
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.oracles import assert_same, floats, ints, needs_tensorrt, one_node, run_onnxruntime
from workbench.app.notebooks import starting_notebook
from workbench.cli import main

INPUTS = {"x": floats(4, 8)}
REWRITE = """import workbench as wb
print("loading")
@wb.rewrite("Scale", domain="acme")
def scale(op, x):
    "Multiplies."
    return x * {}
"""
IMPORTER = 'import workbench as wb\nwb.importer("Scale", domain="acme")(lambda x: x * {})\n'
PLUGIN = 'import workbench as wb\nwb.plugin("Scale")(lambda x: x * {})\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18, "acme": 1]>
        g (float[4,8] x) => (float[4,8] y) { z = acme.Scale(x) y = MatMul(z, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(8, 8), "w"))
    onnx.save(model, "m.onnx")
    np.savez("x.npz", **INPUTS)
    yield tmp_path
    wb.unregister()


def command(folder, source, *words):
    wb.unregister()
    (folder / "mine.py").write_text(source)
    return main([words[0], "m.onnx", "--inputs", "x.npz", "--import", "mine.py", *words[1:]])


def test_an_edit_of_a_rewrite_is_in_the_next_repair(folder, capsys):
    for factor in (2, 3):
        assert command(folder, REWRITE.format(factor), "repair", "-o", "r.onnx", "--json") == 0
        assert json.loads(capsys.readouterr().out)["changes"][0]["rule"] == "scale"
        assert_same(run_onnxruntime(onnx.load("r.onnx"), INPUTS), {"y": INPUTS["x"] * factor @ floats(8, 8)})


@pytest.mark.parametrize("source", [REWRITE, IMPORTER, PLUGIN], ids=["rewrite", "importer", "plugin"])
def test_the_cache_keeps_no_calibration_of_an_earlier_version_of_the_file(folder, own_cache, source):
    scales = []
    for factor in (1, 8):
        words = ("tune", "--precision", "int8", "--budget", "0.5", "--target", "classic", "-o", "t.onnx")
        assert command(folder, source.format(factor), *words) == 0
        tuned = onnx.load("t.onnx").graph
        stored = {x.name: onnx.numpy_helper.to_array(x) for x in tuned.initializer}
        scales.append(max(stored[x.input[1]].max() for x in tuned.node if x.op_type == "QuantizeLinear"))
    assert scales[1] > 2 * scales[0]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1\n1 / 0", "'mine.py' raised ZeroDivisionError at line 2"),
        ("def f(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
    ],
)
def test_a_file_that_fails_is_bad_input(folder, capsys, source, words):
    assert command(folder, source, "check") == 2
    assert words in capsys.readouterr().err


def test_a_missing_file_and_an_idle_one_are_told(folder, capsys):
    assert command(folder, "", "compare") == 1
    assert "'mine.py' has registered no importer" in capsys.readouterr().err
    assert main(["explain", "any.log", "--import", "absent.py"]) == 2
    assert "absent.py" in capsys.readouterr().err


def test_the_notebook_of_lab_runs_the_file(folder):
    (folder / "mine.py").write_text(REWRITE.format(2))
    starting_notebook(folder, "m.onnx", {})
    names = {}
    exec(nbformat.read(starting_notebook(folder, "m.onnx", {}, ["mine.py"]), 4).cells[0].source, names)
    assert names["bench"].step().status == "rewritten"


@needs_tensorrt
def test_a_right_importer_converts_here_but_not_in_trtexec():
    @wb.importer("ScatterND")
    def add_rows(data, indices, updates, *, reduction):
        return wb.ops.scatter_nd(data, indices, wb.ops.gather_nd(data, indices) + updates)

    inputs = {"data": floats(4, 2), "at": ints([3], [0]), "new": floats(2, 2)}
    bench = wb.load(one_node("ScatterND", inputs, reduction="add"), inputs)
    verdict = bench.verdict()
    assert verdict.headline == "The model converts here, but not in trtexec."
    assert [(each.nodes, each.status, each.imported) for each in verdict.blockers] == [(("node",), "refused", True)]
    assert not verdict.built
    assert bench.compare().passed
    with pytest.raises(wb.WorkbenchError, match="trtexec doesn't have your function"):
        bench.repair()


@pytest.mark.parametrize("register", [wb.importer("Scale", domain="acme"), wb.plugin("Scale")])
@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda op, x=None: x, "only a rewrite gets"), (lambda x, y: x, "has the parameter `y`")],
)
def test_a_spare_parameter_is_blamed_on_the_function(register, function, words):
    register(function)
    step = wb.load("m.onnx", INPUTS, target="classic").step()
    assert step.status == "unsupported"
    assert words in step.diagnostic.cause


def test_a_rewrite_has_powers():
    wb.rewrite("Scale", domain="acme")(lambda op, x: x**2 + 2**x + (x * x) ** 0.5)
    x = INPUTS["x"]
    assert_same(wb.load("m.onnx", INPUTS).run(), {"y": (x**2 + 2**x + abs(x)) @ floats(8, 8)})
