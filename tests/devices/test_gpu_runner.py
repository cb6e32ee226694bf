"""What can be checked of the GPU runner without a GPU. The rest is in tests/gpu."""

import importlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.oracles import needs_tensorrt, program_in
from workbench.bench import setup_of
from workbench.cli import main
from workbench.devices import gpu
from workbench.devices.tensors import node_outputs
from workbench.runner.errors import NotOnThisMachine
from workbench.samples import sample_folder
from workbench.support.errors import Unavailable
from workbench.trt.client import worker_for
from workbench.trt.engine import build_engine

pytestmark = needs_tensorrt


@pytest.fixture(scope="module")
def bench():
    return wb.load(sample_folder("transformer") / "model.onnx", target="rtx")


def test_without_a_gpu_auto_takes_the_cpu_and_gpu_says_what_is_missing(bench, capsys):
    if gpu.uses_gpu("auto", setup_of(bench).loaded.target):
        pytest.skip("there is a GPU")
    np.testing.assert_array_equal(bench.run(device="auto")["logits"], bench.run()["logits"])
    assert "CPU" in bench.compare(device="auto").source
    for job in (bench.run, bench.compare, bench.profile):
        with pytest.raises(wb.WorkbenchError, match=r"cuda-bindings|NVIDIA's driver"):
            job(device="gpu")
    assert main(["profile", str(sample_folder("digits") / "model.onnx"), "--device", "gpu", "--target", "rtx"]) == 2


def test_a_job_that_needs_the_gpu_tells_of_a_driver_that_is_too_old(bench):
    """CUDA gives one error for an old driver and for none."""
    program = setup_of(bench).program
    (stage,), worker = program.stages, worker_for(program.options.target)
    if gpu.uses_gpu("auto", program.options.target):
        pytest.skip("there is a GPU")
    engine = build_engine(stage.network, program.options, stage.location)
    with pytest.raises(Unavailable, match=r"(?s)cudaError 35.*580 or later.*tensorrt-rtx-cu12"):
        build_engine(stage.network, replace(program.options, for_this_gpu=True), stage.location)
    pytest.importorskip("cuda.bindings")
    with pytest.raises(Unavailable, match=r"(?s)cudaError 35.*580 or later"):
        worker.call("execute.load_engine", engine.serialized, activity="Loading")
    with pytest.raises(NotOnThisMachine, match="cuda-bindings<13"):
        importlib.import_module("workbench.runner.cuda").milliseconds_between(0, 0)


@pytest.mark.parametrize("precision", [None, "int8"])
def test_the_engines_with_extra_outputs_build_and_cover_every_product(bench, precision, monkeypatch):
    monkeypatch.setattr(gpu, "_PROBES_A_BUILD", 60)
    program = program_in(bench, precision)
    (stage,), wanted = program.stages, {value.name for node in program.original.graph for value in node.outputs}
    batches = gpu.probe_batches(stage, wanted)
    assert len(batches) > 1 and [step for steps, _ in batches for step in steps] == list(stage.steps)
    products = {node.outputs[0].name for node in program.original.graph if node.op_type == "MatMul"}
    probed = {y.name for steps, net in batches for s in steps for y in s.outputs if y.value in net.outputs.values()}
    assert products <= probed
    for _, network in batches:
        assert build_engine(network, replace(program.options, detailed=False), stage.location).serialized


def test_a_plans_values_come_in_the_order_of_the_users_nodes():
    bench = wb.load(sample_folder("digits") / "model.onnx", target="rtx")
    streams = (node_outputs(program_in(bench, precision), bench.inputs) for precision in ("fp16", None))
    for ours, full in zip(*streams, strict=True):
        assert ours.keys() == full.keys()
        for name, array in ours.items():
            np.testing.assert_allclose(array, full[name], atol=0.05 * np.abs(full[name]).max())


NAMES_EXIST = """
import ast, inspect, sys
sys.argv[1:] = ["tensorrt_rtx"]
from workbench.runner import cuda, execution, library
from workbench.trt.jobs import execute, inspector
trt = execute.trt
owners = {"driver": cuda.driver, "trt": trt, "engine": trt.ICudaEngine, "context": trt.IExecutionContext,
          "config": trt.IRuntimeConfig, "inspector": trt.EngineInspector, "CUresult": cuda.driver.CUresult,
          "runtime": trt.Runtime, "TensorIOMode": trt.TensorIOMode, "TensorLocation": trt.TensorLocation,
          "TensorFormat": trt.TensorFormat, "ILogger": trt.ILogger}
for module in (cuda, execution, library, execute, inspector):
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        owner = isinstance(node, ast.Attribute) and getattr(node.value, "id", getattr(node.value, "attr", None))
        if owner in owners:
            print(hasattr(owners[owner], node.attr), owner, node.attr)
"""


def test_every_name_that_the_runner_uses_is_in_the_installed_bindings():
    pytest.importorskip("cuda.bindings")
    lines = subprocess.check_output([sys.executable, "-c", NAMES_EXIST], text=True).splitlines()
    assert len(lines) > 30 and [line for line in lines if not line.startswith("True")] == []
