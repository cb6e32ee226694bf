import os
import runpy
import subprocess

import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.ship.device import Device
from workbench.importers.registry import IMPORTERS


def configs_in(folder):
    found = {path.parent.name: path.read_text() for path in folder.glob("triton/*/config.pbtxt")}
    return {name: text_format.Parse(text, model_config_pb2.ModelConfig()) for name, text in found.items()}


def assert_follows_tritons_rules(folder):
    configs, forms = configs_in(folder), {}
    for name, config in configs.items():
        assert config.name == name
        assert (folder / "triton" / name / "1" / config.default_model_filename).exists()
        for port in (*config.input, *config.output):
            assert port.dims and 0 not in port.dims and (config.max_batch_size or not port.HasField("reshape"))
            assert not port.is_shape_tensor or config.platform == "tensorrt_plan"
            form = (port.data_type, len(port.dims))
            assert forms.setdefault(port.name, form) == form
    [ensemble] = [config for config in configs.values() if config.platform == "ensemble"]
    ready, read = {port.name for port in ensemble.input}, {port.name for port in ensemble.output}
    for step in ensemble.ensemble_scheduling.step:
        assert set(step.input_map) == {port.name for port in configs[step.model_name].input}
        assert set(step.output_map) <= {port.name for port in configs[step.model_name].output}
        assert ready >= set(step.input_map.values()) and ready.isdisjoint(step.output_map.values())
        ready.update(step.output_map.values())
        read.update(step.input_map.values())
    assert ready == read and not ensemble.instance_group
    return configs


@pytest.mark.parametrize(("target", "release"), [("triton:24.08", "10.3"), ("tensorrt:11", "11.0")])
def test_a_size_is_handed_on_as_a_shape_tensor(tmp_path, target, release):
    wb.load(*staged_models.speech(), max_shapes="n=9", target=target).ship(tmp_path / "out")
    Device(tmp_path / "out", release).build()
    configs = assert_follows_tritons_rules(tmp_path / "out")
    second = configs["g_stage2"]
    [size] = [port for port in second.input if port.is_shape_tensor]
    assert size.dims == [1] and size.data_type == getattr(
        model_config_pb2, "TYPE_INT32" if release == "10.3" else "TYPE_INT64"
    )
    assert second.output[0].dims == [-1, -1, 16]
    _, copier, last = configs["g"].ensemble_scheduling.step
    assert [last.input_map[size.name]] == list(copier.output_map.values())
    assert configs[copier.model_name].instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_CPU


def test_the_host_takes_the_types_that_an_old_engine_gives(tmp_path):
    bench = wb.load(*staged_models.lookup(), target="tensorrt:8.6")
    bench.apply("keep-on-host")
    bench.ship(tmp_path / "out")
    Device(tmp_path / "out", "8.6").build()
    host = assert_follows_tritons_rules(tmp_path / "out")["g_stage2"]
    assert host.platform == "onnxruntime_onnx" and host.input[0].data_type == model_config_pb2.TYPE_INT32
    model = onnx.load(tmp_path / "out/triton/g_stage2/1/model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT32


def test_a_size_with_no_range_is_fixed_and_names_stay_text(tmp_path):
    model = parsed('g (float[n, m] "é } #:0") => (float[n, m] y) { y = Relu("é } #:0") }', opset=17)
    onnx.save(model, tmp_path / "my model (2).onnx")
    bench = wb.load(tmp_path / "my model (2).onnx", shapes="n=1,m=5", max_shapes="n=4", target="triton:24.08")
    bench.ship(tmp_path / "out")
    config = configs_in(tmp_path / "out")["my_model_2"]
    assert config.input[0].name == "é } #:0" and config.input[0].dims == config.output[0].dims == [5]


def test_the_config_names_the_core_of_the_dla(tmp_path):
    model = parsed("g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) { y = Relu(x) }", opset=17)
    wb.load(model, target="jetpack:6.2:dla").ship(tmp_path / "out")
    [group] = configs_in(tmp_path / "out")["g"].instance_group
    [core] = group.secondary_devices
    assert (group.kind, core.kind, core.device_id) == (group.KIND_GPU, core.KIND_NVDLA, 0)
    assert "--useDLACore=0" in (tmp_path / "out/build.sh").read_text()


def with_plugins(folder):
    """Ship a model with the plugins of two libraries, and return its serve.sh."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(IMPORTERS, "_importers", {op: list(row) for op, row in IMPORTERS._importers.items()})
        wb.plugin("ServedTwice", library=folder / "libtwice.so")(lambda x: 2 * x)
        wb.plugin("ServedHalf", library=folder / "libhalf.so")(lambda x: x / 2)
        model = parsed("g (float[4] x) => (float[4] y) { a = local.ServedTwice(x) y = local.ServedHalf(a) }", opset=17)
        wb.load(model, target="triton:24.08").ship(folder)
    return folder / "serve.sh"


def test_plugins_are_given_to_the_server_and_refused_by_onnxruntime(tmp_path):
    command = ["sh", with_plugins(tmp_path), "--http-port=9"]
    repository, plugins, own = subprocess.check_output(command, env=os.environ | {"TRITONSERVER": "echo"}).split()
    assert (repository, own) == (b"--model-repository=triton", b"--http-port=9")
    listed = plugins.removeprefix(b"--backend-config=tensorrt,plugins=")
    assert sorted(listed.split(b";")) == [b"plugins/libhalf.so", b"plugins/libtwice.so"]
    names = runpy.run_path(str(tmp_path / "run.py"))
    with pytest.raises(names["RunError"], match="only with backend='tensorrt'"):
        names["Model"](tmp_path, backend="onnxruntime")
