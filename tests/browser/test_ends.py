from playwright.sync_api import expect

from tests.browser.lab import IN_A_BROWSER

pytestmark = IN_A_BROWSER


def test_a_model_is_cut_at_a_node_and_gets_new_ends_that_the_python_tab_repeats(lab):
    app = lab.sample("detector")
    app.tab("Graph")
    app.find("/Sigmoid")
    app.click("End before")
    expect(app.page).to_contain_text("Cut to")
    assert "raw" not in lab.evaluate("print(list(bench.run()))")

    app.settled().tab("Ends")
    app.click("Undo the last edit")
    expect(app.page).to_contain_text("31 native")
    app.settled().tab("Ends")
    app.root.get_by_label("Mean", exact=True).fill("a half")
    app.click("Add preparation")
    expect(app.beside("Add preparation")).to_contain_text("Can't read 'a half'")
    app.root.get_by_label("Mean", exact=True).fill("")
    app.root.get_by_label("Pixels come as").select_option("bgr")
    app.click("Add preparation")
    expect(app.page).to_contain_text("now takes BGR pixels")

    app.settled().tab("Model")
    app.root.get_by_label("Target", exact=True).fill("jetpack:6.2")
    app.click("Load")
    expect(app.page).to_contain_text("now takes BGR pixels")
    app.settled().tab("Ends")
    app.root.get_by_label("Most boxes").fill("3")
    app.click("Add suppression")
    expect(app.page).to_contain_text("EfficientNMS_TRT keeps up to 3")
    shown = "print(bench.inputs['images'].dtype, bench.run()['num_dets'])"
    assert lab.evaluate(shown) == "uint8 [[3]]"
    assert lab.evaluate(f"exec({app.settled().code() + chr(10) + shown!r}, {{}})") == "uint8 [[3]]"
