"""What is shown of a result comes from its fields: a note's colour from its severity, and its link from its nodes."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, sample, session_of
from tests.graphs import parsed
from tests.oracles import floats, ints, needs_tensorrt, one_node
from workbench.app.result_data import accuracy_data, repair_data
from workbench.app.verdict import summary, verdict_data
from workbench.bench import setup_of
from workbench.samples import sample_folder
from workbench.support.notes import Note

# Their words would mislead a reader of sentences.
NOTES = (
    Note.info("fact", "Warning lights are generated."),
    Note.warning("doubt", "All is well.", ["a", "b"]),
    Note.error("fault", "Nothing is past the tolerance.", ["c"]),
)
SHOWN = [(None, []), ("fixable", ["a", "b"]), ("blocked", ["c"])]


def shown_as(findings, notes):
    by_text = {finding["text"]: finding for finding in findings}
    return [(by_text[note.line]["tone"], by_text[note.line]["nodes"]) for note in notes]


@needs_tensorrt
def test_a_repair_is_green_only_with_no_error_and_its_changes_select_their_nodes():
    repair = sample("broken").repair()
    assert repair_data(replace(repair, notes=NOTES[:1]))["findings"][0]["tone"] == "good"
    shown = repair_data(replace(repair, notes=NOTES))
    assert shown["findings"][0]["tone"] == "blocked" and shown_as(shown["findings"], NOTES[1:]) == SHOWN[1:]
    [(title, changes)] = shown["folds"]
    assert title in sample("broken").verdict().checked and len(shown["findings"]) == 1 + len(NOTES)
    assert {node for finding in changes for node in finding["nodes"]} == {x.node for x in repair.changes} - {""}


@needs_tensorrt
def test_a_verdicts_notes_are_findings_and_reach_the_summary():
    bench = sample("digits")
    verdict = verdict_data(replace(bench.verdict(), notes=NOTES), setup_of(bench))
    assert verdict["tone"] != "good" and shown_as(verdict["notes"], NOTES) == SHOWN
    text = summary(session_of(bench).topics | {"verdict": verdict})["text/plain"]
    assert all(note.line in text for note in NOTES)


@needs_tensorrt
def test_a_users_importer_gets_the_checkers_headline_and_one_amber_cause(request):
    request.addfinalizer(wb.unregister)

    @wb.importer("ScatterND")
    def add_rows(data, indices, updates, *, reduction):
        return wb.ops.scatter_nd(data, indices, wb.ops.gather_nd(data, indices) + updates)

    inputs = {"data": floats(4, 2), "at": ints([3], [0]), "new": floats(2, 2)}
    bench = wb.load(one_node("ScatterND", inputs, reduction="add"), inputs)
    shown = session_of(bench).topics["verdict"]
    assert shown["headline"] == bench.verdict().headline and shown["tone"] == "fixable"
    assert [cause["tone"] for cause in shown["causes"]] == ["fixable"]


@needs_tensorrt
@pytest.mark.parametrize(("tolerance", "tone"), [(None, "plain"), (1e-9, "blocked")])
def test_a_shipment_that_should_fail_on_the_device_is_red(tolerance, tone, tmp_path):
    bench = sample("digits")
    shipment = bench.ship(tmp_path / "out", precision="fp16", tolerance=tolerance, force=True)
    findings = session_of(bench).topics["ship"]["findings"]
    assert findings[0]["tone"] == tone
    assert {*shipment.checked, *shipment.unchecked} <= {finding["text"] for finding in findings}
    assert str(tmp_path) not in json.dumps(findings)


def test_a_comparison_links_to_the_node_that_overflows():
    model = parsed('g (float[2] x) => (float[2] y) { ["grow"] e = Exp(x)  ["shrink"] y = Log(e) }')
    comparison = wb.load(model, {"x": np.float32([1, 20])}).compare(precision="fp16")
    headline, divergence, overflow, *_ = accuracy_data(comparison)["findings"]
    assert headline["tone"] == "blocked" and divergence["nodes"] == overflow["nodes"] == ["grow"]


def test_a_comparison_in_fp16_says_what_it_does_not_hold_for():
    shown = click(session_of(sample("transformer")), "compare", precision="fp16")["accuracy"]
    assert shown["findings"][0]["tone"] == "fixable"
    (clamped,) = [finding for finding in shown["findings"] if "for the original" in finding["text"]]
    assert clamped["tone"] == "fixable" and clamped["nodes"] == ["/mask/Mul"]
    (row,) = [row for row in shown["table"]["rows"] if row["nodes"] == ["/mask/Mul"]]
    assert "clamped" in row["cells"][shown["table"]["columns"].index("note")] and "note" in dict(shown["facts"])
    assert any("FP16 operators in FP32" in finding["text"] and finding["tone"] for finding in shown["findings"])


def test_generated_inputs_are_a_warning():
    bench = wb.load(sample_folder("digits") / "model.onnx")
    session = session_of(bench)
    findings = click(session, "compare")["accuracy"]["findings"]
    generated = [note for note in bench.compare().notes if note.code == "generated-inputs"]
    assert findings[0]["tone"] == "fixable" and shown_as(findings, generated) == [("fixable", [])]


@needs_tensorrt
def test_only_an_estimate_is_labelled_as_one():
    session = session_of(sample("digits"))
    assert dict(click(session, "estimate", gpu="A100")["timing"]["facts"])["µs"] == "predicted, µs"
    assert "predicted" not in str(click(session, "profile")["timing"]["facts"])


def test_a_report_takes_the_authors_folder_out_of_every_note(tmp_path):
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path / "model.onnx")
    bench = wb.load(tmp_path / "model.onnx")
    model = setup_of(bench).loaded.model
    object.__setattr__(model, "notes", (Note.warning("read", f"It was read from {tmp_path / 'model.onnx'}."),))
    bench.report(tmp_path / "report.html", measure=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "It was read from model.onnx." in page and str(tmp_path) not in page
