import re
from itertools import zip_longest
from pathlib import Path

import pytest

import workbench as wb
from docs import examples, tables
from tests.oracles import needs_tensorrt

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]

VERSION = re.compile(r"\d+(\.\d+){2,}")
# The digits in a name, such as "fp16" or "Softmax_0", are no figure.
FIGURE = re.compile(r"(?<![\w.])(?P<number>\d+(,\d{3})*(\.\d+)?(e[-+]?\d+)?)(?P<unit_of_time> (ms|s|seconds)\b)?")
FACTOR = 10
FACTOR_OF_TIMES = 100  # A busy machine is many times slower.
ROUNDING_NOISE = 1e-6  # FP32's errors below this depend on the order of the sums, and may be zero.


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", tables.TABLES)
def test_a_generated_table_is_current(name):
    page = ROOT / "docs" / name
    assert page.read_text(encoding="utf-8") == tables.current_page(page), "Run: python docs/tables.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_index_has_every_page():
    linked = re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text(encoding="utf-8"))
    assert {page.name for page in (ROOT / "docs").glob("*.md")} == {"README.md", *linked}


def test_each_function_of_the_traced_call_is_in_its_file():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    calls = re.findall(r"^ *(?:\w+\.)?(\w+) {2,}([\w/]+\.py)", page, re.MULTILINE)
    assert len(calls) > 10
    for function, path in calls:
        assert f"def {function}(" in (ROOT / "workbench" / path).read_text(encoding="utf-8")


def test_the_changelog_has_this_release():
    assert f"\n## {wb.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_every_source_file_that_a_page_names_exists(page):
    paths = re.findall(r"`([\w./]+(?:\.py|\.json|\.toml|/))`", (ROOT / page).read_text(encoding="utf-8"))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "workbench" / path).exists() and not (ROOT / path).exists()] == []


def words_and_figures(text):
    """Return the words without their figures, and the figures. Lines may break anywhere, and versions may change."""
    text = VERSION.sub("VERSION", " ".join(text.split()))
    return FIGURE.sub(r"FIGURE\g<unit_of_time>", text).split(), list(FIGURE.finditer(text))


def magnitude_of(figure):
    return max(float(figure["number"].replace(",", "")), ROUNDING_NOISE)


def differences(written, printed):
    """Return the first words that differ, or else the figures of another order of magnitude."""
    written_words, written_figures = words_and_figures(written)
    printed_words, printed_figures = words_and_figures(printed)
    for position, (old, new) in enumerate(zip_longest(written_words, printed_words)):
        if old != new:
            around = slice(max(position - 3, 0), position + 4)
            return [(" ".join(written_words[around]), " ".join(printed_words[around]))]
    found = []
    for old, new in zip(written_figures, printed_figures, strict=True):
        low, high = sorted([magnitude_of(old), magnitude_of(new)])
        factor = FACTOR_OF_TIMES if old["unit_of_time"] else FACTOR
        if high > factor * low:
            found.append((old[0], new[0]))
    return found


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("error 0.006.", "error 0.009."),
        ("error 9e-05", "error 0.0002"),
        ("error 3.2e-07", "error 0"),
        ("error 2e-09", "error 4e-06"),
        ("980 nodes", "1,020 nodes"),
        ("built in 0.2 s", "built in 6.5 s"),
        ("with tensorrt_rtx 1.7.1.116.", "with tensorrt_rtx 1.10.0.2."),
        ("built in\n    2 s", "built in 2\n    s"),
    ],
)
def test_figures_may_change_with_the_machine(written, printed):
    assert differences(written, printed) == []
    assert differences(printed, written) == []


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("error 0.9", "error 0.006"),
        ("error 3.2e-07", "error 3.2e-04"),
        ("error 0", "error 0.001"),
        ("error 0.5", "error -0.5"),
        ("error 0.5", "error nan"),
        ("4 nodes", "4,096 nodes"),
        ("2 steps", "60 steps"),
        ("built in 0.2 s", "built in 200 s"),
        ("built in 2 s", "built in 2 ms"),
        ("in fp16", "in fp32"),
        ("It builds.", "It builds. Warning: It differs."),
    ],
)
def test_other_words_and_other_orders_of_magnitude_differ(written, printed):
    assert differences(written, printed)
    assert differences(printed, written)


@needs_tensorrt
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples.EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_worked_example_shows_what_it_prints(page):
    assert differences(page.read_text("utf-8"), examples.current_page(page)) == [], "Run: python docs/examples.py"
