import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from workbench.app.notebooks import copy_notebooks, starting_notebook
from workbench.samples import bundled, sample_folder

NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))


# A wrong answer to each exercise, in order.
WRONG = {
    "1-tour": ["answer = 50", "answer = 64"],
    "2-importers": ["answer = 1", "answer = wb.load(onnx.parser.parse_model(NORM))", "answer = encoder"],
    "3-debugging": ["answer = scores", "answer = noise", "answer = '/spectrum/DFT'"],
    "4-extending": [
        "answer = wb.rewrite('SquaredRelu', domain='example')(lambda op, x, *, gain: op.Relu(x) * gain)",
        "answer = wb.importer('SquaredRelu', domain='example')(no_return)",
    ],
    "5-fp16": ["answer = plan", "answer = 2"],
    "6-int8": ["answer = 0.85", "answer = '/stem/conv/Conv'"],
    "7-engine": ["answer = 3", "answer = 80"],
    "8-jetson": ["answer = '--noTF32'"],
    "9-decoder": ["answer = 19", "answer = profiles"],
}
# What the text of a notebook says of its output.
CLAIMS = {
    "1-tour": ["The model converts as it is", "No node diverges", r"Constant +native +ok +50"],
    "2-importers": [
        "one Scale layer",
        r"parser: .*\n(  .*\n)*  Shuffle",
        r"= \[batch, sequence, 2, 16\]",
        "'Gather': 0, 'Concat': 0",
    ],
    "3-debugging": ["Plugin", "training_mode is 1", r"1 node \(DFT\)", "NVIDIA's parser builds it"],
    "4-extending": [
        "diverge is '/bands/ScatterND'",
        r"\(ScatterND\): plugin",
        "Add domain=",
        "Put `",
        "returned nothing",
    ],
    "5-fp16": ["error is 1, past", "infinity is at 'square'", "with 3 nodes kept", "interval"],
    "6-int8": ["clips at 8", r"minmax +0\.01.*\n.* 0\.01.*\n.* 0\.01.*\nmse +0\.01", "597 unseen", r"Gemm +int8"],
    "7-engine": [r"Conv +correlation", r"BatchNormalization \+ Relu \+ GlobalAveragePool", r"In all: \d\d\.\d+ micro"],
    "8-jetson": [
        "0 nodes kept",
        "read from NVIDIA's sources",
        "--fp16",
        "--layerPrecisions=.*Softmax",
        "failed trtexec was not found",
    ],
    "9-decoder": ["must agree", "the prompt once", "No step is past the tolerance 0.01", "--profile=1"],
}


def executed(notebook, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    # A kernel may send one print in two parts.
    nbclient.execute(notebook, cwd=folder, timeout=300, coalesce_streams=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def tagged(cells, tag):
    return [cell for cell in cells if tag in cell.metadata.get("tags", ())]


def text_of(cells):
    outputs = (output for cell in cells for output in cell.get("outputs", ()))
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def attempts(cells, answers):
    """For each exercise, a cell that answers it and runs its check."""
    parts = zip(tagged(cells, "work"), answers, tagged(cells, "check"), strict=True)
    return [nbformat.v4.new_code_cell(f"{work.source}\n{answer}\n{check.source}") for work, answer, check in parts]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_as_its_text_says_and_checks_its_exercises(path, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    notebook = nbformat.read(path, as_version=4)
    cells = list(notebook.cells)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    answers = [re.search("```python\n(.*)```", cell.source, re.DOTALL)[1] for cell in tagged(cells, "answer")]
    wrong, right = attempts(cells, WRONG[path.stem]), attempts(cells, answers)
    # Only what is registered outlives the variables, which a second run sets anew.
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    again = []
    if any("@wb." in source for source in code):
        again = [nbformat.v4.new_code_cell(source) for source in code]
    notebook.cells += [*wrong, *right, *again]

    outputs = executed(notebook, tmp_path, monkeypatch)

    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert not list(tmp_path.iterdir())
    assert right and all(text_of([cell]) == "Not answered yet.\n" for cell in tagged(cells, "check"))
    assert all("Not yet. " in text_of([cell]) for cell in wrong)
    assert [text for cell in right if not (text := text_of([cell])).endswith("Right.\n")] == []
    for run in filter(None, (cells, again)):
        assert [claim for claim in CLAIMS[path.stem] if not re.search(claim, text_of(run))] == []


def test_an_edited_notebook_is_kept_and_a_missing_one_comes_back(tmp_path):
    assert copy_notebooks(tmp_path) == []
    edited, deleted = (tmp_path / path.name for path in NOTEBOOKS[:2])
    edited.write_text("mine")
    deleted.unlink()
    assert copy_notebooks(tmp_path) == [edited]
    assert edited.read_text() == "mine"
    assert deleted.read_bytes() == NOTEBOOKS[1].read_bytes()


def test_each_model_gets_a_notebook_of_its_own_and_finds_it_again(tmp_path):
    digits, broken = (str(sample_folder(name) / "model.onnx") for name in ("digits", "broken"))
    first = starting_notebook(tmp_path, digits, {"shapes": ["batch=3"]})
    first.write_text(edited := first.read_text().replace("import workbench", "import os, workbench"))
    assert starting_notebook(tmp_path, broken, {}).name == "model-2.ipynb"
    assert starting_notebook(tmp_path, digits, {"shapes": ["batch=3"]}) == first
    assert first.read_text() == edited


def test_a_saved_notebook_holds_a_summary_that_needs_no_kernel(tmp_path, monkeypatch):
    path = starting_notebook(tmp_path, str(sample_folder("broken") / "model.onnx"), {"target": "classic"})
    outputs = executed(nbformat.read(path, as_version=4), tmp_path, monkeypatch)
    (page,) = [out.data["text/html"] for out in outputs if "text/html" in out.data]
    assert "Converts with 3 fixes." in page and "/bands/ScatterND" in page
