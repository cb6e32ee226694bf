"""The GPUs' rates and names, and estimates that follow the target."""

import pytest
from onnx import TensorProto
from onnx.helper import make_node

import workbench as wb
from tests.oracles import floats, make_model, needs_tensorrt, one_node
from workbench.support.errors import BadInput, Unsupported
from workbench.targets.gpus import GPUS, MOST_MEMORY_GB, find_gpu
from workbench.targets.target import GPU_GENERATIONS


def product(target):
    inputs = {"x": floats(512, 512)}
    return wb.load(one_node("MatMul", inputs, {"w": floats(512, 512)}), inputs, target=target)


def rate(name, precision):
    return find_gpu(name).operations_per_second(precision) / 1e12


@pytest.mark.parametrize(
    ("name", "tensor_cores", "ghz"),
    [
        ("Orin Nano 4GB", 16, 0.625),
        ("Orin Nano 4GB Super", 16, 1.02),
        ("Orin Nano 8GB", 32, 0.625),
        ("Orin Nano 8GB Super", 32, 1.02),
        ("Orin NX 8GB", 32, 0.765),
        ("Orin NX 16GB", 32, 0.918),
        ("Orin NX 8GB Super", 32, 1.173),
        ("Orin NX 16GB Super", 32, 1.173),
        ("AGX Orin 32GB", 56, 0.93),
        ("AGX Orin 64GB", 64, 1.3),
    ],
)
def test_an_orin_has_the_rate_of_its_tensor_cores_without_sparsity_or_dla(name, tensor_cores, ghz):
    assert find_gpu(name).sm == 87
    assert rate(name, "int8") == pytest.approx(tensor_cores * 1024 * ghz / 1000, rel=0.03)


@pytest.mark.parametrize(
    ("name", "precision", "published"),
    [
        ("RTX 3090", "bf16", 71),
        ("RTX 4090", "fp16", 330.3),
        ("RTX 4090", "bf16", 165.2),
        ("RTX 4090", "fp8", 330.3),
        ("RTX 5090", "bf16", 209.5),
        ("RTX 5090", "fp8", 419),
        ("H100", "bf16", 989.5),
        ("AGX Xavier", "fp16", 11.3),
        ("AGX Orin 64GB", "fp16", 43),
        ("T5000", "fp16", 258),
        ("T5000", "fp4", 1035),
        ("T4000", "fp8", 300),
    ],
)
def test_dense_rates(name, precision, published):
    assert rate(name, precision) == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize("gpu", GPUS.values())
def test_the_cores_and_the_clock_agree_with_the_rate(gpu):
    """In each clock, the tensor cores do a power of two of operations for each CUDA core."""
    share = 1000 * gpu.fp16 / (gpu.cores * gpu.ghz)
    assert any(share == pytest.approx(each, rel=0.08) for each in (8, 16, 32, 64)) and gpu.memory_gb


def test_each_gpu_answers_to_its_name_and_has_a_generation_and_a_source():
    assert all(find_gpu(name) is gpu and gpu.sm in GPU_GENERATIONS and gpu.source for name, gpu in GPUS.items())
    assert all(gpu.memory_gb <= MOST_MEMORY_GB[gpu.sm] for gpu in GPUS.values())
    assert set(MOST_MEMORY_GB) == set(GPU_GENERATIONS)


@pytest.mark.parametrize(
    ("typed", "name", "is_assumed"),
    [
        ("NVIDIA GeForce RTX 4090", "RTX 4090", False),
        ("tesla_t4", "T4", False),
        ("a10", "A10", False),
        ("Jetson AGX Orin 64 GB", "Jetson AGX Orin 64GB", False),
        ("orin-agx-32gb", "Jetson AGX Orin 32GB", False),
        ("Orin Nano 8GB", "Jetson Orin Nano 8GB", False),
        ("Orin Nano Super (4GB)", "Jetson Orin Nano 4GB Super", False),
        ("Xavier NX 16GB", "Jetson Xavier NX", False),
        ("Jetson T4000", "Jetson Thor T4000", False),
        ("Orin Nano", "Jetson Orin Nano 8GB", True),
        ("NVIDIA Jetson Orin Nano Super Developer Kit", "Jetson Orin Nano 8GB Super", True),
        ("Jetson AGX Thor", "Jetson Thor T5000", True),
    ],
)
def test_names_as_people_type_them(typed, name, is_assumed):
    gpu = find_gpu(typed)
    assert (gpu.name, any(note.code == "gpu-assumed" for note in gpu.notes)) == (name, is_assumed)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Orin", "(?s)Several.*Orin Nano 4GB.*AGX Orin 64GB"),
        ("Jetson Xavier", "(?s)Several.*Xavier NX, Jetson AGX Xavier"),
        *((name, "is unknown") for name in ("Jetson Nano", "Jetson", "", "RTX 4090 Super", "AGX Xavier 8GB", "A1")),
    ],
)
def test_a_name_that_fits_several_gpus_or_none(typed, message):
    with pytest.raises(BadInput, match=message):
        find_gpu(typed)


@pytest.mark.parametrize(
    ("target", "gpu", "precision", "message"),
    [
        ("rtx", "T4", "bf16", "T4 .sm75. has no BF16"),
        ("rtx", "A100", "fp8", "A100 .sm80. has no FP8"),
        ("jetpack:6.2", "Orin Nano", wb.Plan("fp16", ops={"MatMul": "fp8"}), "sm87. has no FP8"),
        ("jetpack:6.0", "Orin Nano", "bf16", "TensorRT 8.6. has no BF16"),
        ("rtx:sm86", "L4", "fp8", "rtx:sm86 .* has no FP8"),
    ],
)
def test_no_time_is_given_for_a_precision_that_is_lacking(target, gpu, precision, message):
    with pytest.raises(Unsupported, match=message):
        product(target).estimate(gpu, precision=precision)


@needs_tensorrt
def test_nor_for_a_type_of_the_model_itself():
    nodes = [make_node("Cast", ["x"], ["low"], to=TensorProto.BFLOAT16), make_node("MatMul", ["low", "low"], ["z"])]
    nodes.append(make_node("Cast", ["z"], ["y"], to=TensorProto.FLOAT))
    inputs = {"x": floats(64, 64)}
    with pytest.raises(Unsupported, match="has no BF16"):
        wb.load(make_model(nodes, inputs, ["y"]), inputs, target="rtx").estimate("T4")


@needs_tensorrt
def test_a_described_gpu_has_every_type():
    rates = {"gb_per_s": 1e6, "fp32": 1, "fp16": 2, "int8": 4}
    table = product("rtx").estimate(rates, precision="bf16").table
    assert table.roofline_ms[table.flops > 0].sum() == pytest.approx(2 * 512**3 / 2e12 * 1e3)


@needs_tensorrt
@pytest.mark.parametrize(
    ("target", "gpu", "warning", "stand_in"),
    [
        ("jetpack:6.0", "Orin Nano", None, "standing in for TensorRT 8.6"),
        ("jetpack:5.1", "Orin NX", "is sm87, but the target is jetpack:5.1:sm72", "standing in for TensorRT 8.5"),
        ("triton:24.08", "RTX 5090", "can't build for the RTX 5090", "standing in for TensorRT 10.3"),
        ("rtx", "Thor", None, "fused as classic TensorRT would"),
        ("rtx:sm89", "L4", None, None),
    ],
)
def test_the_notes_say_where_the_steps_are_not_those_of_the_gpu(target, gpu, warning, stand_in):
    notes = product(target).estimate(gpu).notes
    for code, expected in (("other-gpu", warning), ("steps-of-rtx", stand_in)):
        assert [expected in note for note in notes if note.code == code] == [True] * bool(expected)


@pytest.mark.parametrize(
    ("by_the_driver", "name"),
    [("NVIDIA H100 80GB HBM3", "H100"), ("NVIDIA H200", "H200"), ("NVIDIA A100-SXM4-80GB", "A100")],
)
def test_a_gpu_is_found_by_the_name_that_its_driver_gives(by_the_driver, name):
    assert find_gpu(by_the_driver).name == name
