"""Clicks and cells act on one state, files are never mixed up, and a laptop shows what matters."""

import re

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.browser.lab import IN_A_BROWSER, LAPTOP
from workbench.samples import sample_folder

pytestmark = IN_A_BROWSER


def test_cells_and_clicks_end_in_one_state(lab):
    app = lab.sample("digits")
    lab.evaluate("bench.compare()")
    app.tab("Accuracy")
    expect(app.page).to_contain_text("No node diverges.")
    app.find("classifier.weight")
    expect(app.page.locator(".wb-plot .annotation")).to_have_text("selected")

    app.settled().tab("Steps")
    lab.start("import pathlib, time\nwhile not pathlib.Path('go').exists(): time.sleep(0.05)\nbench.convert()")
    app.click("Step")
    expect(app.root.locator(".wb-status-bar")).to_contain_text("The kernel is busy.")
    expect(app.panel).to_have_text(re.compile("/stem/conv/Conv.*Waiting for the kernel"))
    (lab.folder / "go").touch()
    expect(app.panel).to_contain_text("kernel_shape")
    expect(app.root.locator(".wb-position")).to_have_text(f"{lab.evaluate('print(len(bench.steps))')} of 17 nodes")
    app.panel.locator("[data-part=Inputs]").get_by_role("button", name="image").click()
    expect(app.selected).to_have_attribute("data-name", "image")

    app.find("Flatten")
    app.click("To selected")
    expect(app.root.locator(".wb-layers .wb-legend")).to_contain_text("for shapes and constants")

    app.tab("Support")
    app.root.get_by_label("Filter rows").fill("/classifier/")
    expect(app.rows).to_have_text([re.compile("Gemm")])
    app.tab("Model")
    app.root.get_by_role("button", name="broken").click()
    expect(app.banner).to_contain_text("Converts with 3 fixes.")
    app.tab("Support")
    expect(app.root.get_by_label("Search the graph")).to_have_value("")
    app.row("DFT").click()
    app.find("ScatterND")
    expect(app.page.locator(".wb-row.wb-selected")).to_contain_text("ScatterND")


def test_a_model_is_uploaded_with_its_data_and_read_on_a_laptop_in_the_dark(lab, tmp_path):
    onnx.save(
        onnx.load(sample_folder("digits") / "model.onnx"),
        tmp_path / "model.onnx",
        save_as_external_data=True,
        location="model.onnx.data",
    )
    np.save(tmp_path / "image.npy", np.ones((3, 1, 8, 8), np.float32))
    app = lab.sample("digits")
    lab.page.set_viewport_size({"width": 1100, "height": 800})
    try:
        app.tab("Model")
        app.root.get_by_label("Upload inputs").set_input_files(tmp_path / "image.npy")
        expect(app.root.get_by_label("Inputs", exact=True)).to_have_value(re.compile("uploads"))
        app.root.get_by_role("button", name="Browse").last.click()
        app.click("Use this folder")
        app.root.get_by_label("Upload model").set_input_files([tmp_path / "model.onnx", tmp_path / "model.onnx.data"])
        expect(app.page).to_contain_text("Uploaded model.onnx, model.onnx.data.")
        app.click("Load")
        expect(app.root.locator(".wb-about")).to_contain_text("model 17 nodes")
        assert lab.evaluate("print(bench.inputs['image'].shape)") == "(3, 1, 8, 8)"

        app.settled().tab("Timing")
        app.root.get_by_label("Source of the times").select_option("estimate")
        app.root.get_by_label("GPU to estimate for").fill("A100")
        app.click("Profile")
        app.plotted()
        lab.command("apputils:change-theme", theme="JupyterLab Dark")
        expect(app.page.locator(".wb-plot .ytick text").first).to_have_css("fill", re.compile(r"\(255, 255, 255"))
        app.click("Table")
        app.row("/block/").click()
        expect(app.panel.locator("[data-part=Time], .wb-member").first).to_be_visible()
        for column in ("step", "µs"):
            expect(app.root.get_by_role("columnheader", name=column, exact=True)).to_be_in_viewport(ratio=0.99)
        app.tab("Graph")
        expect(app.root.locator(".wb-graph .wb-node text").first).to_have_css("fill", re.compile(r"\(255, 255, 255"))
    finally:
        lab.page.set_viewport_size(LAPTOP)
        lab.command("apputils:change-theme", theme="JupyterLab Light")
        expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
