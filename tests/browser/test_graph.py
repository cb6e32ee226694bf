"""The graph, the stepper and the node panel, measured as Chromium draws them."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.browser.lab import IN_A_BROWSER, LAPTOP

pytestmark = IN_A_BROWSER

NARROW = {"width": 1100, "height": 800}
OVERFLOWING_TEXTS = """graph => [...graph.querySelectorAll(".wb-node > text")]
    .filter(text => text.getBBox().x + text.getBBox().width > text.parentNode.item.w)
    .map(text => text.textContent)"""


@pytest.fixture
def narrow(lab):
    lab.page.set_viewport_size(NARROW)
    yield lab
    lab.page.set_viewport_size(LAPTOP)


def overlap(first, second):
    axes = (("x", "width"), ("y", "height"))
    return all(first[at] < second[at] + second[size] and second[at] < first[at] + first[size] for at, size in axes)


def test_a_narrow_stepper_has_two_panes_and_a_panel_that_holds_its_parts(narrow):
    app = narrow.sample("digits")
    app.tab("Steps")
    app.find("Conv")
    app.click("To selected")
    graph = app.root.locator(".wb-graph")
    layers = app.root.locator(".wb-layers")
    expect(app.selected).to_contain_text("W ⟨")
    expect(app.panel.locator("[data-part=Log]")).to_contain_text("Convolution layer")
    expect(layers).to_be_hidden()
    assert graph.bounding_box()["width"] > 380
    assert graph.evaluate(OVERFLOWING_TEXTS) == []
    headers = graph.locator(".wb-node").evaluate_all(
        "nodes => nodes.map(node => [node.item.node.op, node.querySelector('path')?.getAttribute('fill')])"
    )
    assert dict(headers)["Conv"] != dict(headers)["Relu"]
    app.click("TensorRT")
    expect(layers.locator(".wb-selected")).to_contain_text("Convolution")
    expect(graph).to_be_hidden()

    app.tab("Precision")
    app.click("Lower all")
    choice = app.panel.locator("[data-part='Run this node in'] button").last
    expect(choice).to_be_visible()
    app.settled()
    last = choice.evaluate("button => button.getBoundingClientRect().right")
    panel = app.panel.bounding_box()
    assert 0 < last <= panel["x"] + panel["width"]
    app.click("Show histograms")
    expect(app.panel.locator(".wb-legend")).to_contain_text("the output's error")
    for axis in ("x", "y"):
        ticks = app.panel.locator(f".{axis}tick text")
        expect(ticks.nth(1)).to_be_attached()
        assert not any(overlap(*pair) for pair in combinations([tick.bounding_box() for tick in ticks.all()], 2))


def test_the_boxes_whose_titles_are_out_of_view_are_named_and_can_be_closed(lab):
    app = lab.sample("transformer")
    app.tab("Graph")
    app.root.get_by_label("Group by").select_option("scope")
    app.find("Softmax")
    app.root.get_by_role("group", name="ONNX graph").press("ArrowDown")
    name = app.selected.get_attribute("data-name")
    crumb = app.root.locator(".wb-graph .wb-trail button").first
    label = crumb.inner_text()
    assert label in name
    crumb.click()
    expect(app.root.locator(".wb-graph .wb-scope.wb-selected")).to_have_attribute("data-name", label)


def test_a_merged_decoder_opens_into_its_branches_with_its_fix_marked(lab):
    loading = "wb.load(*merged(ranks_differ=True), target='tensorrt:10.3')"
    app = lab.show(f"from tests.stateful_models import merged\nbench = {loading}\nbench")
    app.tab("Graph")
    app.click("Fit")
    expect(app.node("choice")).to_contain_text("rewritten")
    app.node("choice").click()
    expect(app.panel).to_contain_text("engine-for-each-branch")
    app.click("Fit")
    app.root.locator(".wb-graph .wb-box text", has_text="then_branch").click()
    expect(app.node("turned")).to_have_count(0)
    app.panel.locator("[data-part=Outputs]").get_by_role("button", name="present.0.decoder.key").click()
    expect(app.selected).to_contain_text("↻ to past_key_values.0.decoder.key")


def test_a_loops_ports_link_to_each_other_and_its_layers_stand_in_a_box(lab):
    imports = "from tests.control_models import NATIVE, X\nfrom tests.graphs import parsed"
    app = lab.show(f"{imports}\nbench = wb.load(parsed(NATIVE['counted'][0]), X, target='tensorrt:10.3')\nbench")
    app.tab("Steps")
    app.find("s")
    app.panel.locator("[data-part=State] button").click()
    expect(app.selected).to_contain_text("gives y")
    layers = app.root.locator(".wb-layers")
    expect(layers.locator(".wb-box")).to_have_count(0)
    app.click("To end")
    layers.get_by_role("button", name="Fit").click()
    layers.locator(".wb-box text", has_text="Loop").click()
    expect(layers.locator(".wb-scope")).to_contain_text("Loop")
