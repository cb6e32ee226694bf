import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.browser.lab import IN_A_BROWSER, App
from tests.graphs import parsed
from workbench.samples import sample_folder

pytestmark = IN_A_BROWSER


def test_views_by_themselves_share_a_selection_and_follow_cells(lab):
    table = lab.sample("digits", "display(bench.view('support'), bench.view('graph'))")
    graph = App(lab.page.locator(".wb-app").nth(1)).settled()
    table.row("Gemm").click()
    expect(table.rows).to_have_text([re.compile("/classifier/Gemm")])
    expect(graph.selected).to_have_attribute("data-name", "/classifier/Gemm")
    lab.evaluate("bench.run_to('/pool/MaxPool')")
    expect(graph.selected).to_have_attribute("data-name", "/pool/MaxPool")
    expect(table.panel).to_contain_text("/pool/MaxPool")
    expect(lab.page.locator(".wb-summary").first).to_be_hidden()


def test_the_table_filters_sorts_and_exports(lab):
    app = lab.sample("transformer", "bench.view('support')")
    app.click("All nodes")
    app.root.get_by_label("Filter rows").fill("softmax")
    heading = app.root.get_by_role("columnheader", name="node")
    heading.click()
    heading.click()
    rows = list(csv.DictReader(io.StringIO(app.download("CSV"))))
    assert [row["node"] for row in rows] == ["/blocks.1/attention/Softmax", "/blocks.0/attention/Softmax"]


def test_scopes_open_and_close_and_shape_arithmetic_is_hidden(lab):
    app = lab.sample("transformer", "bench.view('graph')")
    expect(app.node("/embeddings/Add")).to_be_attached()
    drawn = ElementTree.fromstring(app.download("SVG"))
    names = {group.get("data-name") for group in drawn.iter()}
    assert "/classifier/Gemm" in names and "/embeddings/Shape" not in names
    texts = [element.text or "" for element in drawn.iter()]
    assert "batch\N{MULTIPLICATION SIGN}sequence\N{MULTIPLICATION SIGN}32" in texts
    assert "from /mask/Mul" in texts

    app.find("/blocks.1/attention/Shape_1")
    expect(app.selected).to_have_attribute("data-name", "/blocks.1/attention/Shape_1")
    app.root.get_by_label("Group by").select_option("scope")
    app.click("Fit")
    app.root.locator(".wb-box text", has_text="blocks.1").click()
    closed = app.root.locator(".wb-scope[data-name='blocks.1']")
    expect(closed).to_have_class(re.compile("wb-selected"))
    app.click("Fit")
    closed.click()
    expect(app.selected).to_have_attribute("data-name", "/blocks.1/attention/Shape_1")


def test_a_small_subgraph_starts_open_and_every_reader_of_an_output_is_listed(lab, tmp_path):
    model = parsed("""branching (float[2] x, bool flag) => (float[2] y) {
        r1 = Abs(x)  r2 = Abs(x)  r3 = Abs(x)  r4 = Abs(x)
        ["choice"] y = If(flag) <
            then_branch = yes () => (float[2] a) { ["inner"] a = Relu(x) },
            else_branch = no () => (float[2] b) { b = Neg(x) }>
    }""")
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=np.ones(2, np.float32), flag=True)
    app = lab.open(tmp_path, "bench.view('graph')")
    app.node("inner").click()
    expect(app.panel).to_contain_text("Activation(type=RELU)")
    app.find("x")
    app.click("and 2 more")
    expect(app.panel.locator("[data-part=Outputs] button")).to_have_count(6)


def test_a_bad_upload_is_explained_and_a_good_one_opens_with_its_shapes(lab):
    app = lab.sample("broken")
    app.tab("Model")

    def upload(content):
        app.root.get_by_label("Upload model").set_input_files({"name": "net.onnx", "mimeType": "", "buffer": content})

    upload(b"<!DOCTYPE html><html>" + b" " * 5_000_000)
    expect(app.root.get_by_label("Model", exact=True)).to_have_value(re.compile(r"uploads.net.net\.onnx"))
    app.click("Load")
    expect(app.page.get_by_role("alert")).to_contain_text("HTML")
    expect(app.root).not_to_contain_text("Traceback")
    expect(app.banner).to_contain_text("Converts with 3 fixes.")
    assert (lab.folder / "uploads" / "net" / "net.onnx").stat().st_size == 5_000_021

    upload((sample_folder("digits") / "model.onnx").read_bytes())
    expect(app.root.get_by_label("Model", exact=True)).to_have_value(re.compile(r"uploads.net-2.net\.onnx"))
    app.root.get_by_label("Usual shapes").fill("batch=5")
    app.root.get_by_label("Target", exact=True).fill("rtx:sm86")
    app.click("Load")
    expect(app.root.locator(".wb-about")).to_contain_text(re.compile("net 17 nodes.*rtx:sm86"))
    assert lab.evaluate("print(bench.inputs['image'].shape)") == "(5, 1, 8, 8)"

    app.settled().tab("Model")
    app.root.get_by_role("button", name="Browse").first.click()
    expect(app.root.locator(".wb-listing button")).to_have_text(["../", re.compile("net.onnx")])


def test_long_work_shows_progress_and_can_be_cancelled(lab):
    app = lab.sample("digits")
    lab.evaluate(
        "import itertools, time\n"
        "from workbench.support import progress\n"
        "bench._views.session.bench.profile = lambda: "
        "[(progress.report('Dawdling', n), time.sleep(0.01)) for n in itertools.count()]"
    )
    app.tab("Timing")
    app.click("Profile")
    expect(app.root.locator(".wb-status-bar")).to_contain_text("Dawdling")
    app.root.evaluate("app => { app.style.height = '2000px' }")
    expect(app.root.get_by_role("button", name="Cancel")).to_be_in_viewport(ratio=0.9)
    app.root.evaluate("app => { app.style.height = '' }")
    app.find("Gemm")
    expect(app.panel).to_contain_text("MatrixMultiply")
    expect(app.root.locator(".wb-status-bar time")).to_have_text(re.compile(r"\d+ s"))
    app.click("Cancel")
    expect(app.settled().beside("Profile")).to_have_text("Cancelled.")


def test_a_workbench_lives_for_as_long_as_the_page_shows_it(lab):
    app = lab.sample("digits", "import weakref\nmodel = weakref.ref(bench._loaded.model)\ndisplay(bench)\ndel bench")
    is_freed = "import gc; gc.collect(); print(model() is None)"
    assert lab.evaluate(is_freed) == "False"
    app.tab("Accuracy")
    app.click("Compare")
    expect(app.page).to_contain_text("No node diverges.")
    app.settled()
    lab.command("notebook:clear-all-cell-outputs")
    assert "True" in (lab.evaluate(is_freed) for _ in range(20))


def test_the_releases_tab_names_the_oldest_and_a_target_can_be_typed(lab):
    app = lab.sample("transformer")
    app.tab("Releases")
    app.click("Judge for every release")
    expect(app.page).to_contain_text("The oldest release that takes it unchanged is tensorrt:8.6.")
    expect(app.page).to_contain_text("The oldest release that takes it after a repair is tensorrt:8.5.")
    expect(app.rows.first).to_contain_text("LayerNormalization")
    app.row("tensorrt:8.6").click()
    app.click("Use tensorrt:8.6 as the target")
    expect(app.root.locator(".wb-about")).to_contain_text("tensorrt:8.6")
    app.settled().tab("Releases")
    expect(app.rows.first).to_contain_text("LayerNormalization")
    app.tab("Model")
    app.root.get_by_label("Target", exact=True).fill("JetPack 5.1")
    app.click("Load")
    expect(app.root).to_contain_text("TensorRT 8.5 has no LayerNormalization.")
    expect(app.root).to_contain_text("read from NVIDIA's sources for TensorRT 8.5, and not built")
