"""Real engines on a real GPU."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.gpu.measuring import relative_error, sample
from tests.oracles import assert_same, floats, ints, one_node, run_onnxruntime
from tests.staged_models import lookup, opened, speech
from workbench.support.errors import EngineError
from workbench.targets.target import Target
from workbench.trt.running import open_gpu

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["digits", "transformer"])
def test_every_node_agrees_with_onnxruntime(gpu, name):
    result = sample(name).compare(device=gpu)
    print(result)
    assert result.passed and result.first_divergence is None
    assert result.table.relative_l2[result.table.op.isin(["Conv", "MatMul"])].notna().all()


def test_a_plan_is_compared_under_the_users_names(gpu):
    result = sample("digits").compare(precision="fp16", device=gpu)
    assert result.passed and result.error > 1e-5
    assert result.table.relative_l2[result.table.op == "Conv"].notna().all()


def test_inputs_inside_the_profile_and_outside_it(gpu):
    bench = sample("digits", min_shapes="batch=1", max_shapes="batch=16")
    for batch in (1, 16, 40):
        inputs = {"image": floats(batch, 1, 8, 8)}
        assert_same(bench.run(inputs, device=gpu), bench.run(inputs), tolerance=1e-3)


def test_an_input_that_holds_a_shape(gpu):
    inputs = {"x": floats(4, 6), "shape": ints(3, 8)}
    bench = wb.load(one_node("Reshape", inputs), inputs)
    for shape in ((3, 8), (2, 12)):
        found = bench.run(inputs | {"shape": ints(*shape)}, device=gpu)["y0"]
        np.testing.assert_array_equal(found, inputs["x"].reshape(shape))


@pytest.mark.parametrize("x", [floats(5, 7) > 0, np.zeros((5, 7), bool)], ids=["some", "none"])
def test_an_output_whose_size_depends_on_the_data(gpu, x):
    model = one_node("NonZero", {"x": x}, dynamic={"x": {0: "rows"}})
    assert_same(wb.load(model, {"x": x}).run(device=gpu), run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("make", [speech, lookup])
def test_a_model_in_stages_is_run_compared_and_timed(gpu, make):
    bench = opened(make)
    assert_same(bench.run(device=gpu), {"y": run_onnxruntime(*make())["y"]}, tolerance=1e-3)
    compared, profile = bench.compare(device=gpu), bench.profile(device=gpu, runs=5)
    assert compared.passed and compared.table.set_index("node").relative_l2[["early", "spread", "y"]].notna().all()
    assert profile.table.stage.nunique() == 2 and profile.latency["median"] > 0


def test_tf32_is_a_choice(gpu, figures):
    inputs = {"x": floats(512, 1024)}
    bench = wb.load(one_node("MatMul", inputs, {"w": floats(1024, 512, seed=1)}), inputs)
    exact, rounded = (relative_error(bench.run(device=gpu, tf32=tf32), bench.run()) for tf32 in (False, True))
    figures(tf32_off=exact, tf32_on=rounded)
    assert exact < 2e-5 and rounded < 2e-3


def test_a_profile_has_steps_nodes_and_latency(gpu, tmp_path):
    profile = sample("digits").profile(device=gpu, runs=20)
    print(profile)
    assert 0 < profile.latency["min"] <= profile.latency["median"] <= profile.latency["p99"]
    assert profile.totals["ms"] > 0 and profile.totals["onnxruntime_ms"] > 0
    assert all(profile.plan.steps_of(node) for node, op in profile.plan.ops.items() if op == "Conv")
    profile.save(tmp_path / "run.json")
    assert wb.read_run(tmp_path / "run.json").latency == profile.latency


def test_running_out_of_memory_is_a_diagnostic(gpu):
    inputs = {"x": floats(2**19, 1), "y": floats(1, 2**19)}  # Their product takes 1 TiB.
    model = one_node("Mul", inputs)
    with pytest.raises(EngineError, match="memory"):
        wb.load(model, inputs).run(device=gpu)
    assert sample("digits").run(device=gpu)["logits"].any()


def test_a_dynamic_engine_tells_its_types(gpu):
    inputs = {"x": floats(2, 8, 16, 16)}
    model = one_node("Conv", inputs, {"w": floats(8, 8, 3, 3)}, dynamic={"x": {0: "batch"}})
    bench = wb.load(model, inputs, min_shapes={"x": (1, 8, 16, 16)}, max_shapes={"x": (4, 8, 16, 16)})
    for plan in (bench.engine_plan(), bench.profile(device=gpu).plan):
        assert {x.type for step in plan.steps if step.is_heavy for x in step.inputs} == {"fp32"}


CONFIG_LIVES = """
import gc, pathlib, sys
path, sys.argv[1:] = sys.argv[1], ["tensorrt_rtx"]
from workbench.trt.jobs.execute import execution_of
with execution_of(pathlib.Path(path).read_bytes()) as execution:
    gc.collect()
    assert execution.context.get_runtime_config() is execution.settings[0]
"""


def test_the_runtime_config_lives_as_long_as_its_context(gpu, tmp_path):
    wb.load(one_node("Relu", {"x": floats(2)}), target="rtx").build(tmp_path / "engine")
    open_gpu(Target())  # The script could only fail without one.
    subprocess.run([sys.executable, "-c", CONFIG_LIVES, tmp_path / "engine"], check=True)


def test_a_shipped_folder_runs_its_engines_again_and_again(gpu, tmp_path):
    model, inputs = speech()
    wb.load(model, inputs, min_shapes="n=1", max_shapes="n=9", target="rtx").ship(tmp_path)
    open_gpu(Target())
    for stage in json.loads((tmp_path / "manifest.json").read_text())["stages"]:
        subprocess.run([sys.executable, "-c", BUILDS, json.dumps(stage)], cwd=tmp_path, check=True)
    with runpy.run_path(str(tmp_path / "run.py"))["Model"](tmp_path) as shipped:
        for rows, speed in ((2, 3), (9, 40), (1, 1)):
            given = {"x": floats(rows, 16), "speed": np.float32([speed])}
            assert_same(shipped(given), run_onnxruntime(model, given), tolerance=1e-2)


# What build.sh does, where there is no tensorrt_rtx to call.
BUILDS = """
import json, pathlib, sys, tensorrt_rtx as trt
stage, log = json.loads(sys.argv[1]), trt.Logger()
builder = trt.Builder(log)
network, config = builder.create_network(0), builder.create_builder_config()
profile = builder.create_optimization_profile()
parser = trt.OnnxParser(network, log)
assert parser.parse_from_file(stage["onnx"])
for x in (x for x in stage["inputs"] if x["range"]):
    (profile.set_shape_input if x["is_size"] else profile.set_shape)(x["name"], *x["range"].values())
config.add_optimization_profile(profile)
pathlib.Path(stage["engine"]).write_bytes(builder.build_serialized_network(network, config))
"""
