"""The three jobs from start to finish: learning, debugging and tuning."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.lab import IN_A_BROWSER
from tests.oracles import floats
from tests.precision.models import SQUARING, digit_folders, products_around

pytestmark = IN_A_BROWSER
pytest.importorskip("tensorrt_rtx")


def test_learning_how_a_model_converts(lab):
    app = lab.sample("transformer")
    app.tab("Model")
    app.root.get_by_role("button", name="digits").click()
    expect(app.root.locator(".wb-about")).to_contain_text("digits 17 nodes")
    expect(app.banner).to_contain_text("NVIDIA's parser built it")

    app.tab("Graph")
    app.node("/stem/conv/Conv").click()
    expect(app.panel).to_contain_text("kernel_shape")
    expect(app.panel).to_contain_text(re.compile(r"constant float32\[16, 1, 3, 3\].* std "))

    app.tab("Steps")
    layers = app.root.locator(".wb-layers .wb-node")
    app.click("Step")
    app.click("Step")
    expect(app.panel.locator("[data-part=Log]")).to_contain_text("they become one Scale layer")
    expect(layers).to_have_text([re.compile(each) for each in ("image", "Convolution", "Scale")])
    assert lab.evaluate("print(len(bench.steps), bench.steps[-1].op)") == "2 BatchNormalization"
    app.click("Show NVIDIA's layers")
    expect(app.panel.locator('[data-part="NVIDIA\'s layers"]')).to_contain_text("Scale")
    app.click("Back")
    expect(layers).to_have_count(2)

    app.tab("Accuracy")
    app.click("Compare")
    expect(app.page).to_contain_text("No node diverges.")
    app.click_point(app.plotted().last)
    expect(app.selected).to_have_attribute("data-name", "/classifier/Gemm")
    expect(app.panel.locator("[data-part=Error]")).to_contain_text("relative L2")

    app.tab("Timing")
    app.click("Profile")
    assert app.plotted().count() >= 17
    expect(app.page).to_contain_text("measured on the CPU")
    expect(app.root.locator(".wb-graph .wb-legend")).to_contain_text(re.compile("onnxruntime, [mµ]s"))


def test_the_broken_sample_shows_three_blockers_is_repaired_and_builds(lab):
    app = lab.sample("broken")
    expect(app.root.locator(".wb-cause header b")).to_have_text(["DFT", "ScatterND", "BatchNormalization"])
    expect(app.banner).to_contain_text("Converts with 3 fixes.")
    app.click("Repair")
    expect(app.page).to_contain_text("NVIDIA's parser builds it.")
    app.click("Save model")
    expect(app.root).to_contain_text("Wrote broken-repaired.onnx.")
    assert not wb.load(lab.folder / "broken-repaired.onnx").blockers()
    app.click("Save model")
    expect(app.page.get_by_role("alert")).to_contain_text("exists already")

    app.click("Build engine")
    expect(app.page).to_contain_text("Built an engine")
    app.click("Save engine")
    expect(app.root).to_contain_text("Wrote broken.engine.")
    assert (lab.folder / "broken.engine").stat().st_size > 1000

    app.tab("Verdict")
    app.root.get_by_role("button", name="Undo fix").first.click()
    expect(app.banner).to_contain_text("Blocked by 1 cause.")
    expect(app.page).not_to_contain_text("builds it")
    app.tab("Engine")
    expect(app.rows).to_have_count(0)
    app.click("Build")
    expect(app.page.get_by_role("alert")).to_contain_text("TensorRT has no layer for DFT")
    app.tab("Verdict")
    app.click("Apply again")
    expect(app.banner).to_contain_text("Converts with 3 fixes.")


def test_clicking_a_fused_step_selects_its_nodes_in_the_graph(lab):
    app = lab.sample("digits")
    app.click("Build engine")
    app.row("/block/Add").click()
    fused = lab.evaluate("print(*bench.engine_plan().steps_of('/block/Add')[0].nodes)").split()
    assert len(fused) > 1
    app.tab("Graph")
    expect(app.selected).to_have_count(len(fused))
    assert {node.get_attribute("data-name") for node in app.selected.all()} == set(fused)
    app.root.get_by_label("Group by").select_option("step")
    expect(app.root.locator(".wb-box").first).to_contain_text("step ")
    app.tab("Engine")
    app.root.get_by_label("Build to compare with").select_option("fp16")
    app.click("Build")
    expect(app.page).to_contain_text("This saves engine a.", use_inner_text=True)
    expect(app.root.get_by_label("Group by")).to_have_value("step")


def test_tuning_fp16_and_exporting_the_result(lab, tmp_path):
    (folder := tmp_path / "norm").mkdir()
    onnx.save(products_around(SQUARING), folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=floats(4, 16) * 1000)
    app = lab.open(folder)
    app.tab("Precision")
    app.click("Lower all")
    expect(app.page).to_contain_text("error is 1")
    app.root.get_by_label("Precision to tune for").select_option("fp16")
    app.click("Tune")
    app.page.get_by_text("kept nodes").click()
    app.settled().page.locator(".wb-finding", has_text="'square': ").get_by_role("button", name="Show").click()
    expect(app.selected).to_have_attribute("data-name", "square")
    app.click("Show histograms")
    expect(app.panel.locator(".wb-plot .main-svg").first).to_be_visible()

    app.tab("Accuracy")
    app.root.get_by_label("Precision to compare").select_option("plan")
    app.click("Compare")
    app.plotted()
    app.click("fp16")
    expect(app.page.locator(".wb-plot")).to_have_count(0)
    app.tab("Precision")
    expect(app.page).to_contain_text("error is 1")
    app.click("fp32")
    expect(app.page).to_contain_text("error is 0.000")
    app.root.get_by_label("Save plan as").fill("mine.json")
    app.click("Curve")
    expect(app.page.locator(".wb-plot")).to_contain_text("current plan")

    app.click("Save plan")
    app.click("Export model")
    expect(app.root).to_contain_text("Wrote norm-tuned.onnx.")
    assert wb.Plan.load(lab.folder / "mine.json").nodes == dict.fromkeys(["square", "mean", "root"], "fp32")
    exported = (lab.folder / "norm-tuned.onnx").read_bytes()
    assert onnx.TensorProto.FLOAT16 in {each.data_type for each in onnx.load_from_string(exported).graph.initializer}

    (lab.folder / "norm-tuned.onnx").unlink()
    assert lab.evaluate(f"{app.code()}\nprint('ran')").endswith("ran")
    assert (lab.folder / "norm-tuned.onnx").read_bytes() == exported


def test_giving_a_range_is_one_step(lab):
    app = lab.sample("transformer")
    expect(app.banner).to_contain_text("the sample's shape only")
    app.root.get_by_label("Largest to check").fill("batch=8,sequence=129")
    app.click("Check this range")
    expect(app.banner).to_contain_text("Blocked by 1 cause")
    expect(app.page).to_contain_text("to 128. Keep the range to that")


def test_a_decoder_gets_its_profiles_and_is_compared_over_many_steps(lab):
    app = lab.sample("decoder")
    app.root.get_by_label("Longest text").fill("16")
    app.click("Propose prefill and decode")
    expect(app.root.get_by_label("Largest to check in profile 1")).to_have_value(re.compile("=15"))
    app.click("Check this range")
    expect(app.root.locator(".wb-status-bar")).to_contain_text("profiles=[")
    app.settled().tab("Accuracy")
    app.root.get_by_label("Steps to compare").fill("3")
    app.click("Compare")
    expect(app.page.locator(".wb-plot")).to_contain_text("outputs in its own precision")
    app.root.get_by_label("Prompt").fill("1, 5, 9")
    app.root.get_by_label("Tokens to generate").fill("3")
    app.click("Generate")
    expect(app.page).to_contain_text(lab.evaluate("print(*bench.generate([[1, 5, 9]], 3)[0], sep=', ')"))
    fed, feeding = lab.evaluate("print(*next(iter(bench.state.items())))").split()
    app.find(fed)
    app.panel.locator("[data-part=State] button").click()
    expect(app.selected).to_have_attribute("data-name", feeding)
    expect(app.selected).to_contain_text("↻ to")


def test_tuning_to_a_metric_on_a_folder_of_images(lab):
    settings = digit_folders(lab.folder / "by-class", 64)
    app = lab.sample("digits")
    app.tab("Precision")
    app.page.get_by_label("Data", exact=True).fill("by-class")
    app.click("Show samples")
    expect(app.page).to_contain_text("64 files in 10 classes")
    expect(app.page.locator(".wb-plot .hm")).to_have_count(4)
    app.page.get_by_label("Prepare", exact=True).fill(settings)
    app.root.get_by_label("Precision to tune for").select_option("int8,fp16")
    app.root.get_by_label("Metric").select_option("top1")
    app.click("Tune")
    verdict = app.page.locator(".wb-finding").first
    expect(app.page).to_contain_text("too few samples to tell")
    expect(verdict).to_have_attribute("data-tone", "fixable")
    expect(app.page).to_contain_text("Thumbs.db")
    assert f"precision_lab(data=wb.dataset('by-class', '{settings}'), metric='top1')" in app.settled().code()
