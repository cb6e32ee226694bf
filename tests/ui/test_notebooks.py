from pathlib import Path

import nbclient
import nbformat
import pytest

from workbench.samples import bundled, sample_folder
from workbench.ui.notebooks import copy_notebooks, starting_notebook

NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))


def executed(path, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs_cleanly(path, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert any("answer" in cell.metadata.get("tags", ()) for cell in cells)
    assert not [output.text for output in executed(path, tmp_path, monkeypatch) if output.get("name") == "stderr"]
    assert not list(tmp_path.iterdir())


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
    (page,) = [out.data["text/html"] for out in executed(path, tmp_path, monkeypatch) if "text/html" in out.data]
    assert "Converts with 3 fixes." in page and "/bands/ScatterND" in page
