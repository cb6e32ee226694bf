"""A result's card gives the answer first, hides no error, and keeps users' text as text."""

import json
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from IPython.core.formatters import DisplayFormatter

import workbench as wb
from tests.oracles import needs_tensorrt
from workbench.check.repair import _caveats
from workbench.cli import main
from workbench.rewrites.registry import Change
from workbench.samples import sample_folder
from workbench.support.cards import Card, Fold, Point, card_of, with_notes
from workbench.support.notes import Note

MARKUP = '<img src=x onerror="alert(1)"></details>&amp;'
BROKEN = sample_folder("broken") / "model.onnx"


class Page(HTMLParser):
    """A page knows its tags, and the text that is in sight before any click."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.text = self.in_sight = ""
        self._hidden = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "details":
            self._hidden.append("open" not in dict(attributes))
        elif tag == "summary":
            self._hidden.append(None)

    def handle_endtag(self, tag):
        if tag in ("details", "summary"):
            self._hidden.pop()

    def handle_data(self, data):
        self.text += data
        around = self._hidden[:-2] if self._hidden[-1:] == [None] else self._hidden
        if not any(around):
            self.in_sight += data


def notes_of(severity, count):
    return [Note(f"{severity}-{number}", severity, f"The {severity} {number}.") for number in range(count)]


def test_every_error_and_warning_is_in_sight():
    notes = [*notes_of("info", 3), *notes_of("warning", 6), *notes_of("error", 7)]
    card = with_notes(Card("The answer.", "good", ()), notes)
    for shown in (repr(card), Page(card._repr_html_()).in_sight):
        assert shown.startswith("The answer.")
        assert (shown.count("Error: "), shown.count("Warning: ")) == (7, 6)
        assert "3 other notes" in shown and "The info" not in shown
    for shown in (repr(card.opened()), Page(card.opened()._repr_html_()).in_sight):
        assert all(shown.count(note.line) == 1 for note in notes)


@pytest.mark.parametrize(
    ("usual", "severity", "tone"),
    [
        ("good", "info", "good"),
        ("good", "warning", "fixable"),
        ("good", "error", "blocked"),
        ("plain", "info", "plain"),
        ("blocked", "warning", "blocked"),
    ],
)
def test_notes_only_darken_the_tone(usual, severity, tone):
    assert with_notes(Card("", usual, ()), notes_of(severity, 1), facts=()).tone == tone


def test_text_stays_text_in_every_part():
    point = Point(MARKUP, detail=(MARKUP,))
    card = with_notes(Card(MARKUP, "good", (point,), (Fold(MARKUP, (point,)),)), [Note.error("odd", MARKUP)])
    page = Page(card._repr_html_())
    assert page.tags == {"div", "details", "summary"} and page.text.count(MARKUP) == 7


def test_a_blocked_verdict_shows_every_blocker_and_the_way_out():
    nodes = [onnx.helper.make_node(f"Odd{n}", ["x"], [f"y{n}"], f"{MARKUP}{n}", domain="acme") for n in range(30)]
    ports = [onnx.helper.make_tensor_value_info(name, 1, [2]) for name in ("x", *(x.output[0] for x in nodes))]
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("acme", 1)]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", ports[:1], ports[1:]), opset_imports=opsets)
    verdict = wb.load(model).verdict(quick=True)
    data, _ = DisplayFormatter().format(verdict)
    assert card_of(verdict).tone == "blocked" and len(verdict.blockers) == 30
    for shown in (data["text/plain"], Page(data["text/html"]).in_sight):
        assert shown.startswith(verdict.headline)
        assert all(each.nodes[0] in shown and each.fix in shown for each in verdict.blockers)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = sample_folder("digits")
    bench = wb.load(folder / "model.onnx", inputs=folder / "inputs.npz")
    lab = bench.precision_lab(folder / "calibration.npz")
    return {
        "built": bench.verdict(),
        "quick": wb.load(folder / "model.onnx").verdict(quick=True),
        "broken": wb.load(BROKEN).verdict(),
        "repaired": bench.repair(),
        "judged": lab.judge("fp16"),
        "tuned": bench.tune("fp16"),
        "missed": lab.judge("fp16", budget=0),
        "shipped": bench.ship(tmp_path_factory.mktemp("out")),
        "shipped in FP16": bench.ship(tmp_path_factory.mktemp("out"), precision="fp16"),
    }


@needs_tensorrt
def test_only_what_was_checked_is_green(results):
    tones = {
        "good": ["built", "repaired", "judged"],
        "plain": ["quick", "shipped"],
        "fixable": ["broken", "tuned"],
        "blocked": ["missed"],
    }
    for tone, names in tones.items():
        assert [card_of(results[name]).tone for name in names] == [tone] * len(names)
    assert all(len(repr(result).splitlines()) <= 8 for result in results.values())


@needs_tensorrt
def test_a_repair_keeps_its_caveats_in_sight_and_folds_its_changes():
    repair = wb.load(BROKEN).repair()
    assert all(change.caveat in repr(repair) and change.summary not in repr(repair) for change in repair.changes)
    assert all(change.summary in repr(repair.details()) for change in repair.changes)
    assert ".details()" in repr(repair) and "MB" not in repr(repair)


@needs_tensorrt
def test_a_repair_says_that_its_weights_grow(tmp_path):
    table = onnx.numpy_helper.from_array(np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8), "table")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (int64[2] ids) => (float[2, 1000] y) { rows = Gather(table, ids)  y = Cast<to = 1>(rows) }""")
    model.graph.initializer.append(table)
    repair = wb.load(model).repair()
    (path,) = repair.save(tmp_path / "fixed.onnx")
    assert f"from 1.0 MB to {path.stat().st_size / 1e6:.1f} MB" in repr(repair)


@needs_tensorrt
@pytest.mark.parametrize(("command", "status"), [("check", 1), ("repair", 0)])
def test_a_command_has_the_detail_behind_verbose(command, status, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = {}
    for flags in ("", "--verbose", "--json", "--json --verbose"):
        assert main([command, str(BROKEN), *flags.split()]) == status
        said[flags] = capsys.readouterr().out
    assert "--verbose" in said[""] and "cosine" not in said[""]
    assert "--verbose" not in said["--verbose"] and "cosine" in said["--verbose"]
    assert json.loads(said["--json"]) == json.loads(said["--json --verbose"])


@needs_tensorrt
def test_an_fp16_figure_comes_with_a_word_on_onnxruntime(results):
    has_word = {name for name, result in results.items() if "FP16 operators in FP32" in repr(result)}
    assert has_word == {"judged", "tuned", "missed", "shipped in FP16"}


def test_every_caveat_on_values_is_in_sight():
    changes = [Change(f"rule-{n}", "node", "Summary.", f"Caveat {n}.", changes_values=n >= 4) for n in range(10)]
    shown = "\n".join(point.text for point in _caveats(changes))
    assert [change.caveat in shown for change in changes] == [change.changes_values for change in changes]
    assert "4 more caveats" in shown
