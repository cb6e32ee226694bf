"""The app says nothing that is not so, loses no work, ends in no dead end, and can be worked by keyboard."""

import csv
import io
import json
import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.lab import IN_A_BROWSER, LAPTOP
from tests.oracles import floats, needs_tensorrt
from tests.precision.models import products_around

pytestmark = IN_A_BROWSER


@pytest.fixture
def app(lab, tmp_path):
    """The app on a model of three nodes, in a small window, and in a variable with another name than usual."""
    onnx.save(products_around("b = Relu(a)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=floats(4, 16))
    lab.page.set_viewport_size({"width": 1100, "height": 800})
    inputs = f"dict(numpy.load({str(tmp_path / 'inputs.npz')!r}))"
    yield lab.show(f"import numpy\nmine = wb.load({str(tmp_path / 'model.onnx')!r}, {inputs})\nmine")
    lab.page.set_viewport_size(LAPTOP)


@needs_tensorrt
def test_a_plan_over_its_budget_is_red_in_every_tab_and_ships_only_if_forced(app, tmp_path):
    answer = app.page.locator(".wb-finding").first
    app.tab("Precision")
    app.root.get_by_label("Error budget").fill("-1")
    app.click("Lower all")
    expect(app.beside("Lower all")).to_contain_text("zero or more")
    app.root.get_by_label("Error budget").fill("0.00001")
    app.click("Lower all")
    expect(answer).to_have_attribute("data-tone", "blocked")
    app.settled().tab("Accuracy")
    app.root.get_by_label("Precision to compare").select_option("plan")
    app.click("Compare")
    expect(answer).to_have_attribute("data-tone", "blocked")
    expect(app.page.get_by_text("FP16 operators in FP32")).to_be_visible()

    app.tab("Ship")
    app.root.get_by_label("Folder to ship to").fill(str(tmp_path / "out"))
    app.click("Ship")
    expect(app.beside("Ship")).to_contain_text("Nothing was written.")
    assert not (tmp_path / "out").exists()
    app.click("Go on all the same")
    expect(app.beside("Ship")).to_contain_text("Wrote")
    expect(answer).to_have_attribute("data-tone", "blocked")
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["tolerance"] == 1e-5
    assert app.code().endswith("precision=tuning, force=True)")
    expect(app.root).not_to_contain_text("Wrote")


def test_a_plan_is_kept_and_its_messages_stand_beside_their_buttons(app, tmp_path):
    app.tab("Precision")
    app.click("Lower all")
    app.settled().click("Table")
    app.rows.last.get_by_role("cell").first.click()
    app.click("fp32")
    expect(app.page).to_contain_text("'y' is set to fp32 by hand.")
    expect(app.panel.get_by_role("button", name="int4")).to_be_in_viewport(ratio=0.99)
    name = app.root.get_by_label("Save plan as")
    name.fill(str(tmp_path / "plan.json"))
    name.press("Enter")
    expect(app.beside("Save plan")).to_contain_text("Wrote")
    name.press("Enter")
    expect(app.beside("Save plan")).to_contain_text("exists already")
    expect(app.beside("Save plan")).to_be_in_viewport(ratio=0.9)
    expect(app.root).not_to_contain_text("Wrote")

    app.tab("Model")
    app.root.get_by_label("Target", exact=True).fill("rtx:sm86")
    app.root.get_by_label("Target", exact=True).press("Enter")
    expect(app.root.locator(".wb-about")).to_contain_text("sm86")
    app.settled().tab("Ship")
    expect(app.root.get_by_label("Precision to ship")).to_have_value("plan")
    app.tab("Precision")
    expect(app.page).to_contain_text("has no verdict")
    app.click("Undo")
    expect(app.page).to_contain_text("All is lowered")
    app.click("Redo")
    expect(app.page).to_contain_text("'y' is set to fp32 by hand.")
    app.page.get_by_text("Data, GPU or a saved plan").click()
    app.root.get_by_label("Saved plan", exact=True).fill(str(tmp_path / "plan.json"))
    app.click("Open")
    expect(app.page).to_contain_text("The plan is from a file.")
    app.settled()


def test_a_load_that_fails_costs_nothing_and_one_waits_for_its_upload(lab, app):
    app.tab("Model")
    path = app.root.get_by_label("Model", exact=True)
    path.fill("mistyped.onnx")
    path.press("Enter")
    expect(app.beside("Load")).to_contain_text("There is no file at mistyped.onnx.")
    expect(app.root.get_by_label("Inputs", exact=True)).to_have_value("(as given in Python)")
    app.tab("Verdict")
    expect(app.root.get_by_role("alert")).to_have_count(0)

    app.tab("Model")
    lab.start("import pathlib, time\nwhile not pathlib.Path('uploaded').exists(): time.sleep(0.05)")
    checkpoint = {"name": "resnet.pt", "mimeType": "", "buffer": b"PK\x03\x04" + bytes(26) + b"resnet/data.pkl"}
    app.root.get_by_label("Upload model").set_input_files(checkpoint)
    app.click("Load")
    (lab.folder / "uploaded").touch()
    expect(app.beside("Load")).to_contain_text("resnet.pt is a PyTorch checkpoint")

    assert lab.evaluate(f"{app.code()}\nprint(bench.inputs['x'].shape)") == "(4, 16)"
    expect(app.root.locator(".wb-notice")).to_be_hidden()
    lab.evaluate("mine = bench")
    expect(app.root.locator(".wb-notice")).to_contain_text("mine holds another workbench now")


def test_keys_work_the_app_and_not_the_notebook(lab, app):
    keys = lab.page.keyboard
    app.tab("Graph")
    app.node("b").click()
    keys.press("m")
    app.root.get_by_label("Colour by").press("b")
    app.tab("Steps")
    app.root.get_by_label("Nodes converted").press("ArrowRight")
    expect(app.root.locator(".wb-position")).to_contain_text("1 of")
    app.click("To end")  # That disables the button, which had the focus.
    keys.press("b")
    app.tab("Support")
    app.click("All nodes")  # This one is drawn anew.
    keys.press("m")
    app.banner.locator(".wb-words").click()
    keys.press("b")
    cells = "jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.type)"
    assert lab.page.evaluate(cells) == ["code"]
    keys.press("Control+s")
    lab.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")

    heading = app.root.get_by_role("columnheader", name="node")
    heading.press("Enter")
    keys.press("Enter")
    names = app.rows.locator("[role=cell]:first-child")
    expect(names).to_have_text(["y", "b", "a"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        keys.press(key)
    expect(app.panel.locator(".wb-name")).to_have_text("b")
    lab.evaluate("mine._views.session.start_check(); mine._views.session.jobs.wait()")
    app.settled()
    expect(names).to_have_text(["y", "b", "a"])

    app.click("By operator")
    app.root.get_by_label("Filter rows").fill("matmul y")
    assert [(row["op"], row["nodes"]) for row in csv.DictReader(io.StringIO(app.download("CSV")))] == [("MatMul", "1")]


def test_the_batch_that_is_offered_is_one_that_loads(lab):
    app = lab.sample("broken")
    app.click("Make the batch dynamic")
    expect(app.root.locator(".wb-status-bar")).to_contain_text(re.compile("dynamic_batch=32"))
    app.settled()


@needs_tensorrt
def test_a_small_window_shows_every_tab_the_button_that_loads_and_both_engines(app):
    for tab in app.root.get_by_role("tab").all():
        expect(tab).to_be_in_viewport(ratio=0.99)
    app.root.get_by_role("tab", name="Model").dispatch_event("click")  # A real click might scroll the notebook.
    expect(app.root.get_by_role("button", name="Load", exact=True)).to_be_in_viewport(ratio=0.99)
    app.tab("Engine")
    app.root.get_by_label("Build to compare with").select_option("fp16")
    app.click("Build")
    for column in ("type b", "steps of b"):
        expect(app.root.get_by_role("columnheader", name=column)).to_be_in_viewport(ratio=0.99)
    app.settled()


def test_a_report_in_jupyterlab_says_how_to_get_the_app(lab, app):
    lab.evaluate("mine.report('opened.html', measure=False)")
    lab.command("docmanager:open", path="opened.html")
    try:
        report = lab.page.frame_locator(".jp-HTMLViewer iframe")
        expect(report.get_by_text("click “Trust HTML”")).to_be_visible()
        lab.page.get_by_role("button", name="Trust HTML").click()
        expect(report.locator(".wb-banner")).to_contain_text("Converts as it is.")
    finally:
        lab.command("application:close")
        lab.faults[:] = [fault for fault in lab.faults if "sandboxed" not in fault]  # Chromium logs that refusal.
