import itertools
import os
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.app.notebook_claims import CLAIMS, WRONG
from workbench.app.notebooks import copy_notebooks, starting_notebook
from workbench.samples import bundled, sample_folder

NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))
# A number in prose, but not in code, in a name such as FP16 or "16-bit", in a link, or at the start of an item.
FIGURE = re.compile(r"`.*?`|\[.*?\]\(.*?\)|(?<![\w.,-])(\d+(?:[.,]\d+)*)(?![\w-]|[.,]\d)")
NUMBERING = re.compile(r"^(#+ |\*\*)?\d+\.(\*\*)? ", re.MULTILINE)
CODE_BLOCK = re.compile(r"```\w+\n(.*?)```", re.DOTALL)
PROGRESS = re.compile(r".*\r")
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


class Kernel:
    """The notebooks share one, since its start and its imports would take as long as their cells."""

    def __init__(self, client):
        self._client = client

    def run(self, source):
        """Return the outputs. An exception or a warning fails the test."""
        cell = nbformat.v4.new_code_cell(source)
        cells = self._client.nb.cells
        cells.append(cell)
        self._client.execute_cell(cell, len(cells) - 1)
        assert not [output.text for output in cell.outputs if output.get("name") == "stderr"]
        return cell.outputs

    def text(self, source):
        shown = (each.get("text") or each.get("data", {}).get("text/plain", "") for each in self.run(source))
        texts = (PROGRESS.sub("", text) for text in shown)
        return "".join(text.rstrip("\n") + "\n" for text in texts if text.strip())

    def holds(self, expression):
        """Evaluate it in a copy of the variables, which may lend it names but gains none."""
        names = "vars(__import__('tests.app.notebook_claims', fromlist=['*'])) | globals()"
        return self.text(f"bool(eval({expression!r}, {names}))") == "True\n"


@pytest.fixture(scope="module")
def started(shared_cache):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "WORKBENCH_CACHE": str(shared_cache)}
    # A kernel may send one print in two parts.
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(), timeout=300, coalesce_streams=True)
    with client.setup_kernel(env=environment):
        yield Kernel(client)


@pytest.fixture
def kernel(started, tmp_path):
    """The kernel in an empty folder, with no variable and nothing registered. As in a browser, tables don't wrap."""
    started.run(
        f"""import os, pandas, workbench
os.chdir({str(tmp_path)!r})
workbench.unregister()
pandas.reset_option("display.max_colwidth")
pandas.set_option("display.width", 1000)
%reset -f"""
    )
    return started


def tag_of(cell):
    return next(iter(cell.metadata.get("tags", ())), None)


def prose_of(cell):
    return " ".join(NUMBERING.sub("", CODE_BLOCK.sub("", cell.source)).split())


def is_text(cell):
    return cell.cell_type == "markdown"


def claims_in(cell, path):
    return [claim for claim in CLAIMS[path.stem] if claim.quote in prose_of(cell)]


def solve(kernel, work, check, answer, wrong):
    """Try an exercise unanswered, with each wrong answer and with its own. Return what the last printed."""
    assert kernel.text(f"{work.source}\n{check.source}") == "Not answered yet.\n"
    for each in wrong:
        assert "Not yet. " in kernel.text(f"{work.source}\nanswer = {each}\n{check.source}"), each
    printed = kernel.text(f"{work.source}\n{CODE_BLOCK.search(answer.source)[1]}\n{check.source}")
    assert printed.endswith("Right.\n")
    return printed


def untrue_claims(kernel, path, wrong_answers):
    """Run a notebook from the top, and return the quotes that its output or its variables don't bear out."""
    cells = nbformat.read(path, as_version=4).cells
    wrong = iter(wrong_answers)
    untrue = []
    # The output between each two texts, and each text's claims.
    outputs = [""]
    claims = []
    for index, cell in enumerate(cells):
        if tag_of(cell) == "answer":
            outputs[-1] = solve(kernel, *cells[index - 2 : index + 1], next(wrong))
        if is_text(cell):
            claims.append(claims_in(cell, path))
            outputs.append("")
            expressions = [claim for claim in claims[-1] if claim.holds]
            untrue += [claim.quote for claim in expressions if not kernel.holds(claim.holds)]
        elif not tag_of(cell):
            outputs[-1] += kernel.text(cell.source)
    assert next(wrong, None) is None
    for (before, after), each in zip(itertools.pairwise(outputs), claims, strict=True):
        places = (before, after, before + after)
        untrue += [claim.quote for claim in each if not any(re.search(claim.shows, place) for place in places)]
    return untrue


@each_notebook
def test_a_notebook_runs_as_its_text_says_and_checks_its_exercises(path, kernel, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    wrong = WRONG[path.stem]
    assert all(wrong)
    assert untrue_claims(kernel, path, wrong) == []
    # Only what is registered outlives the variables, which a second run sets anew.
    if "@wb." in path.read_text(encoding="utf-8"):
        assert untrue_claims(kernel, path, [[] for _ in wrong]) == []
    assert not list(tmp_path.iterdir())


@each_notebook
def test_every_figure_in_the_text_is_quoted_by_a_claim(path):
    texts = [prose_of(cell) for cell in nbformat.read(path, as_version=4).cells if is_text(cell)]
    quotes = [claim.quote for claim in CLAIMS[path.stem]]
    assert [quote for quote in quotes if sum(quote in text for text in texts) != 1] == []
    unchecked = []
    for text in texts:
        spans = [match.span() for quote in quotes for match in re.finditer(re.escape(quote), text)]
        for match in FIGURE.finditer(text):
            if match[1] and not any(start <= match.start() and match.end() <= end for start, end in spans):
                unchecked.append(text[max(match.start() - 30, 0) : match.end() + 10])
    assert unchecked == []


@each_notebook
def test_a_notebook_holds_no_output_and_no_check_that_tells_the_answer(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    checks = [cell.source for cell in cells if tag_of(cell) == "check"]
    assert checks and all(re.fullmatch(r"exercises\.\w+\(answer(, [\w.]+)*\)", check) for check in checks)


def test_a_detector_ships_in_under_fifteen_lines():
    cells = nbformat.read(bundled("notebooks") / "10-detector.ipynb", as_version=4).cells
    lines = [line for cell in cells if not (is_text(cell) or tag_of(cell)) for line in cell.source.splitlines()]
    assert sum(bool(line) and "exercises" not in line for line in lines) < 15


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


def test_a_saved_notebook_holds_a_summary_that_needs_no_kernel(tmp_path, kernel):
    path = starting_notebook(tmp_path, str(sample_folder("broken") / "model.onnx"), {"target": "classic"})
    (cell,) = nbformat.read(path, as_version=4).cells
    outputs = kernel.run(cell.source)
    (page,) = [out.data["text/html"] for out in outputs if "text/html" in out.data]
    assert "Converts with 3 fixes." in page and "/bands/ScatterND" in page
