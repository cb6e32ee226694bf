"""The user's own copies of the notebooks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat

from workbench.app.code import call_code
from workbench.samples import bundled
from workbench.support.errors import BadInput
from workbench.support.files import write_atomically

_KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def copy_notebooks(folder: Path) -> list[Path]:
    """Add the notebooks that `folder` lacks. Return those that it has in another form, which are left as they are."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Can't make the folder {folder}: {error.strerror}.", hint="Pass another as --folder.") from None
    kept = []
    for source in sorted(bundled("notebooks").glob("*.ipynb")):
        copy = folder / source.name
        if not copy.exists():
            write_atomically(copy, source.read_bytes())
        elif copy.read_bytes() != source.read_bytes():
            kept.append(copy)
    return kept


def starting_notebook(folder: Path, model: str | None, options: Mapping[str, Any], imports: Sequence[str] = ()) -> Path:
    """Return the tour, or a notebook that loads `model`: the one from last time if it still does, or a new one."""
    if model is None:
        if imports:
            raise BadInput("--import is for a model's notebook, and no model is given.", hint="Or use %run in a cell.")
        return folder / min(bundled("notebooks").glob("*.ipynb")).name
    path = Path(model).expanduser().absolute()
    given = dict(options)
    if "inputs" in given:
        given["inputs"] = str(Path(given["inputs"]).expanduser().absolute())
    loading = f"bench = {call_code('wb.load', str(path), **given)}"
    running = [call_code("runpy.run_path", str(Path(file).expanduser().absolute())) for file in imports]
    lines = [*running, loading]
    stems = itertools.chain([path.stem], (f"{path.stem}-{number}" for number in itertools.count(2)))
    notebooks = (folder / f"{stem}.ipynb" for stem in stems)
    notebook = next(each for each in notebooks if not each.exists() or all(_has_line(each, x) for x in lines))
    if not notebook.exists():
        v4: Any = nbformat.v4
        modules = ["import runpy", ""] if imports else []
        cell = v4.new_code_cell("\n".join([*modules, "import workbench as wb", "", *lines, "bench"]))
        write_atomically(notebook, v4.writes(v4.new_notebook(cells=[cell], metadata=_KERNEL)).encode())
    return notebook


def _has_line(notebook: Path, line: str) -> bool:
    try:
        cells = nbformat.read(notebook, as_version=4).cells  # type: ignore[no-untyped-call]
    except (OSError, ValueError, nbformat.ValidationError):
        return False
    return any(line in cell.source.splitlines() for cell in cells)
