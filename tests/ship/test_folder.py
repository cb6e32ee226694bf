import json
from pathlib import Path

import onnx
import pytest

import workbench as wb
from tests import staged_models
from tests.ship.device import Device, contents, manifest_of, small
from workbench.model import limits
from workbench.support.errors import BadInput

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE = FIXTURES / "manifest-v1.json"


@pytest.fixture(scope="module")
def bench():
    return small("tensorrt:10.3")


def assert_refused(bench, folder, said):
    before = contents(folder.parent)
    with pytest.raises(BadInput, match=said):
        bench.ship(folder, precision="fp16")
    assert contents(folder.parent) == before


@pytest.mark.parametrize("name", ["build.sh", "manifest.json", "sample"])
def test_a_users_file_is_kept(bench, tmp_path, name):
    (folder := tmp_path / "out").mkdir()
    (folder / name).write_text("{}")
    assert_refused(bench, folder, "not written by shipping|not the manifest|Can't write")


@pytest.mark.parametrize("name", ["build.sh", "manifest.json"])
def test_an_edited_file_is_kept(bench, tmp_path, name):
    bench.ship(folder := tmp_path / "out")
    (folder / name).write_text((folder / name).read_text().replace("0", "8", 1))
    assert_refused(bench, folder, "was edited")


@pytest.mark.parametrize("name", ["check.py", "sample"])
def test_nothing_is_written_through_a_link(bench, tmp_path, name):
    bench.ship(folder := tmp_path / "out")
    (folder / name).symlink_to((folder / name).rename(tmp_path / "elsewhere"))
    assert_refused(bench, folder, "is a link")


def test_the_loaded_model_is_kept(bench, tmp_path):
    bench.ship(folder := tmp_path / "out")
    assert_refused(wb.load(folder / "stage-1.onnx", target="tensorrt:10.3"), folder, "that were loaded")


def test_a_failure_midway_leaves_the_folder_as_it_was(bench, tmp_path, monkeypatch):
    wb.load(*staged_models.speech(), target="tensorrt:10.3").ship(folder := tmp_path / "out")
    rename = Path.rename

    def failing(path, to):
        if path.parent.name == "new" and path.name == "manifest.json":
            raise OSError(28, "No space left on device")
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", failing)
    assert_refused(bench, folder, "No space left")
    assert_refused(bench, tmp_path / "fresh", "No space left")


def test_shipping_again_leaves_nothing_stale(bench, tmp_path):
    wb.load(*staged_models.speech(), target="tensorrt:10.3").ship(folder := tmp_path / "out")
    (device := Device(folder, "10.3")).build()
    (mine := folder / "notes.txt").write_text("mine")
    shipment = bench.ship(folder)
    assert {path for path in folder.rglob("*") if path.is_file()} == {*shipment.files, mine}
    assert [path.name for path in (folder / "triton").iterdir()] == ["g"]
    device.build()
    bench.ship(folder)
    assert device.result().passed
    [engine] = folder.rglob("*.plan")
    old = engine.read_bytes()
    bench.ship(folder, precision="fp16")
    assert not engine.exists()
    engine.write_bytes(old)  # As when the new folder is copied over the old one on the device.
    assert "Run build.sh first" in device.result().failures[0]


def test_external_data_ships_too(tmp_path, monkeypatch):
    bench = wb.load(*staged_models.speech(), target="tensorrt:10.3")
    bench.repair()
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    bench.ship(folder := tmp_path / "out")
    assert "stage-1.onnx.data" in manifest_of(folder)["files"]
    onnx.checker.check_model(folder / "stage-1.onnx")
    (device := Device(folder, "10.3")).build()
    assert device.result().passed


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_version_is_shipped_to_again(bench, tmp_path, version):
    (tmp_path / "manifest.json").write_bytes((FIXTURES / f"manifest-v{version}.json").read_bytes())
    bench.ship(tmp_path)
    manifest = manifest_of(tmp_path)
    assert manifest.keys() >= json.loads(FIXTURE.read_text()).keys()
    assert manifest["stages"][0]["inputs"][0]["range"]["max"] == [16, 8]
