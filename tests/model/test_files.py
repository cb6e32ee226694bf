import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.model.builders import X, parsed, run, run_proto, save_with_data, scaling
from workbench.model import limits, load_model, save_model, to_proto
from workbench.support.errors import BadInput, Cancelled
from workbench.support.progress import listening

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1200\n"
pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "x")
    return buffer.getvalue()


def test_paths_as_people_have_them(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (folder := tmp_path / "mes modèles").mkdir()
    save_with_data(scaling(), folder / "a.onnx").rename(folder / "Réseau 1.ONNX")
    model = load_model("~/mes modèles/Réseau 1.ONNX")
    assert model.name == "Réseau 1"
    assert [file.name for file in model.files] == ["Réseau 1.ONNX", "weights.bin"]
    assert run(model, x=X).tolist() == [2, 0, 6]


@pytest.mark.parametrize("suffix", [".json", ".textproto", ".onnxtxt"])
def test_text_formats_as_windows_saves_them(tmp_path, suffix):
    onnx.save(scaling(), clean := tmp_path / f"clean{suffix}")
    (path := tmp_path / f"edited{suffix.upper()}").write_text(clean.read_text(), "utf-8-sig", newline="\r\n")
    save_model(load_model(path).ir, again := tmp_path / f"again{suffix}")
    assert run_proto(onnx.load(again), x=X).tolist() == [2, 0, 6]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", scaling().SerializeToString()[:60], "cut off"),
        ("m.onnx", LFS_POINTER, "git lfs pull"),
        ("m.json", LFS_POINTER, "git lfs pull"),
        ("m.onnx", b"\n\n<!DOCTYPE html><html></html>", "HTML"),
        ("m.pt", zipped("archive/data.pkl"), "PyTorch checkpoint"),
        ("m.pth", pickle.dumps({"weight": [1.0]}), "pickle"),
        ("m.npz", zipped("x.npy"), "NumPy archive"),
        ("m.onnx.gz", gzip.compress(b"model"), "Unpack"),
        ("m.engine", b"ftrt" + bytes(40), "TensorRT engine"),
        ("m.safetensors", b'\x10\0\0\0\0\0\0\0{"w": {}}       ', "safetensors"),
        ("config.json", b'{"hidden_size": 384}', "hidden_size"),
        ("m.onnxtxt", b"g (float x => {", "onnxtxt format"),
        ("m.onnx", b"Entry not found", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        load_model(tmp_path / name)


def test_a_real_engine_is_named_for_what_it_is():
    trt = pytest.importorskip("tensorrt_rtx", reason="TensorRT is not installed")
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    network.mark_output(network.add_identity(network.add_input("x", trt.float32, (2,))).get_output(0))
    with pytest.raises(BadInput, match="TensorRT engine"):
        load_model(bytes(builder.build_serialized_network(network, builder.create_builder_config())))


def test_what_is_no_file_at_all(tmp_path):
    onnx.save(scaling(), tmp_path / "net.onnx")
    for source, cause in [(tmp_path, "mean .*net.onnx"), ("lost.onnx", "no file"), (3, "not int"), ("a\0", "Can't")]:
        with pytest.raises(BadInput, match=cause):
            load_model(source)


def relocated(folder, location):
    """A model in `folder` whose weights are said to be at `location`."""
    folder.mkdir(parents=True, exist_ok=True)
    proto = onnx.load(save_with_data(scaling(), folder / "m.onnx"), load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_external_data_stays_on_disk_and_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(relocated(tmp_path / "model", "./weights.bin").parent)
    model = load_model("m.onnx")
    monkeypatch.chdir(tmp_path)
    assert run(model, x=X).tolist() == [2, 0, 6]
    weight = model.ir.graph.initializers["w"].const_value
    assert isinstance(weight, ir.ExternalTensor)
    assert pickle.loads(pickle.dumps(weight)).numpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", ["FLOAT16", "BFLOAT16", "INT4", "UINT4", "BOOL", "INT64"])
def test_external_tensors_read_as_onnx_wrote_them(tmp_path, dtype):
    weight = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 0]]).astype(ir.DataType[dtype].numpy())
    proto = parsed("g (float[3] x) => (float[3] x) {}", first=X, w=weight, none=np.zeros((0, 2)))
    weights = load_model(save_with_data(proto, tmp_path / "m.onnx")).ir.graph.initializers
    np.testing.assert_array_equal(weights["w"].const_value.numpy(), weight, strict=True)
    assert weights["none"].const_value.numpy().shape == (0, 2)


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="counts the entries of /dev/fd")
def test_many_external_tensors_share_one_open_file(tmp_path):
    proto = parsed("g (float[3] x) => (float[3] x) {}", **{f"w{i}": np.full(1024, i) for i in range(300)})
    model = load_model(save_with_data(proto, tmp_path / "m.onnx"))
    before = len(list(Path("/dev/fd").iterdir()))
    arrays = [value.const_value.numpy() for value in model.ir.graph.initializers.values()]
    assert [array[-1] for array in arrays] == list(range(300))
    assert len(list(Path("/dev/fd").iterdir())) <= before + 1


@pytest.mark.parametrize("location", ["../other.bin", "..\\other.bin", "sub/../../other.bin", "link.bin", "absolute"])
def test_external_data_cannot_lie_outside_the_folder(tmp_path, location):
    (other := tmp_path / "other.bin").write_bytes(bytes(12))
    path = relocated(tmp_path / "model", str(other) if location == "absolute" else location)
    (path.parent / "link.bin").symlink_to(other)
    with pytest.raises(BadInput, match="outside its folder"):
        load_model(path)


@pytest.mark.parametrize("store", ["models--acme--net/blobs", "blobs/ab"])
def test_hugging_faces_cache_of_links(tmp_path, store):
    path = relocated(tmp_path / "models--acme--net/snapshots/0123/onnx", "weights.bin")
    for file, blobs in [(path, "models--acme--net/blobs"), (path.parent / "weights.bin", store)]:
        (tmp_path / blobs).mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(tmp_path / blobs / file.name.encode().hex()))
    assert run(load_model(path), x=X).tolist() == [2, 0, 6]


@pytest.mark.parametrize(("content", "cause"), [(None, "is missing"), (b"1234", "cut off"), (LFS_POINTER, "LFS")])
def test_a_bad_data_file_is_named(tmp_path, content, cause):
    path = relocated(tmp_path, "other.bin")
    if content:
        (tmp_path / "other.bin").write_bytes(content)
    with pytest.raises(BadInput, match=f"'other.bin' .*{cause}"):
        load_model(path)


def test_bytes_have_no_folder_for_their_data(tmp_path):
    with pytest.raises(BadInput, match="by its path"):
        load_model(relocated(tmp_path, "weights.bin").read_bytes())


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A model with external weights in a node and in the graph, past a lowered limit on one file."""
    proto = parsed("g (float[3] x) => (float[500, 3] y) { t = Mul(x, w) y = Add(t, c) }", w=np.ones((500, 3), "f"))
    constant = onnx.numpy_helper.from_array(np.full((500, 3), 10, "f"))
    proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=constant))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    (tmp_path / "out").mkdir()
    return load_model(save_with_data(proto, tmp_path / "m.onnx", "n.onnx.data"))


def test_a_small_model_is_saved_as_one_file(tmp_path):
    save_model(load_model(relocated(tmp_path / "in", "weights.bin")).ir, tmp_path / "one.onnx")
    assert run_proto((tmp_path / "one.onnx").read_bytes(), x=X).tolist() == [2, 0, 6]


def test_a_large_model_is_saved_with_a_data_file(tmp_path, large):
    before = ir.to_proto(large.ir)
    save_model(large.ir, tmp_path / "out" / "big.onnx")
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["big.onnx", "big.onnx.data"]
    assert run_proto(tmp_path / "out" / "big.onnx", x=X)[-1].tolist() == [11, 8, 13]
    assert ir.to_proto(large.ir) == before
    with pytest.raises(BadInput, match="at most 2 GB"):
        to_proto(large.ir)


@pytest.mark.parametrize("name", ["m.onnx", "n.onnx", "n.onnx.data"])
def test_saving_never_replaces_the_model_or_its_data(tmp_path, large, name):
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    with pytest.raises(BadInput, match="were loaded"):
        save_model(large.ir, tmp_path / name, protect=[large.path])
    assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before


def test_a_cancelled_save_leaves_nothing(tmp_path, large):
    def cancel(activity, done, total):
        if done:
            raise Cancelled("Stopped.")

    with listening(cancel), pytest.raises(Cancelled):
        save_model(large.ir, tmp_path / "out" / "big.onnx")
    assert list((tmp_path / "out").iterdir()) == []
