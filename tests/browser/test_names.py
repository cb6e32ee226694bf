"""Names come from the model's file, and must stay text wherever they are shown."""

import csv
import io
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper
from playwright.sync_api import expect

import workbench as wb
from tests.browser.lab import IN_A_BROWSER, App, Window

pytestmark = IN_A_BROWSER

NAMES = [
    "<img src=x onerror=injected=1>",
    "</script><script>injected=1</script>",
    "<a href='x' id=\"injected\">b</a>",
    "=1+1",
    "层/طبقة/שכבה",
    "$x^2$ %{y} &amp;",
    "__proto__",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, tensors = tmp_path_factory.mktemp("names"), [f"{name}:0" for name in NAMES] + ["<i>y</i>"]
    nodes = [helper.make_node("Erf", [x], [y], name) for name, (x, y) in zip(NAMES, pairwise(tensors), strict=True)]
    nodes[0].op_type = "DFT"  # So that the verdict names a node as well.
    x = helper.make_tensor_value_info(tensors[0], onnx.TensorProto.FLOAT, [4, 16, 1])
    y = helper.make_tensor_value_info(tensors[-1], onnx.TensorProto.FLOAT, [4, 16, 2])
    graph = helper.make_graph(nodes, "g", [x], [y])
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    np.savez(folder / "inputs.npz", np.random.default_rng(0).normal(size=(4, 16, 1)).astype(np.float32))
    return folder


def assert_nothing_injected(app):
    assert app.root.page.evaluate("window.injected") is None
    expect(app.root.page.locator(":is(.wb-app, .wb-summary) :is(img, script, a:not(.modebar-btn))")).to_have_count(0)


def look_everywhere(app):
    expect(app.root.locator(".wb-cause")).to_contain_text(NAMES[0])
    app.tab("Support")
    app.click("All nodes")
    expect(app.rows.locator("[role=cell]:first-child")).to_have_text(NAMES)
    exported = [row["node"] for row in csv.DictReader(io.StringIO(app.download("CSV")))]
    assert exported == [f"'{name}" if name.startswith("=") else name for name in NAMES]
    for index, name in enumerate(NAMES):
        app.rows.nth(index).get_by_role("cell").first.click()
        expect(app.panel.locator(".wb-name")).to_have_text(name)
        expect(app.selected.locator("title")).to_have_text(name)
        assert_nothing_injected(app)
    app.tab("Graph")
    assert set(NAMES) <= {element.text for element in ElementTree.fromstring(app.download("SVG")).iter()}
    app.tab("Timing")
    app.plotted()
    ticks = app.page.locator(".wb-plot text").all_text_contents()
    assert all(any(tick.endswith(name[-28:]) for tick in ticks) for name in NAMES)
    for tab in ("Accuracy", "Engine", "Steps"):
        app.tab(tab)
        assert_nothing_injected(app)


def test_in_the_app(lab, folder):
    app = lab.open(folder)
    for tab, action in {
        "Accuracy": "Compare",
        "Engine": "Build",
        "Timing": "Profile",
        "Precision": "Lower all",
    }.items():
        app.tab(tab)
        app.click(action)
    app.plotted()
    assert_nothing_injected(app.settled())
    app.tab("Verdict")
    look_everywhere(app)
    app.click("To end")
    app.tab("Python")
    expect(app.page).to_contain_text(f"bench.run_to({NAMES[-1]!r})")


def test_in_the_report_which_needs_no_network(browser, folder):
    wb.load(folder / "model.onnx", folder / "inputs.npz").report(folder / "report.html")
    window = Window(browser)
    window.page.goto((folder / "report.html").as_uri())
    look_everywhere(App(window.page.locator(".wb-app")))
    expect(window.page.locator("body")).not_to_contain_text("Trust HTML")
    assert not window.faults
    without_scripts = browser.new_page(java_script_enabled=False)
    without_scripts.goto((folder / "report.html").as_uri())
    expect(without_scripts.get_by_text("Trust HTML")).to_be_visible()
    without_scripts.close()
    window.page.close()
