import ast
import json
import math
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.oracles import floats
from tests.ship.device import Device, small
from workbench import runner
from workbench.data import metrics
from workbench.devices.trtexec import trtexec_io
from workbench.ship import check
from workbench.support.errors import BadInput

FIXTURE = Path(__file__).parent / "fixtures" / "device-v1.json"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "a folder, with: signs"
    small("jetpack:6.0").ship(folder, precision="fp16")
    (device := Device(folder, "8.6")).build()
    return device


def exported(name, dimensions, values):
    head = f'[\n  {{ "name" : "{name}"\n  , "dimensions" : "{dimensions}"\n  , "values" : [ '
    return head.encode() + values + b" ]\n  }\n]\n"


@pytest.mark.parametrize(
    ("kind", "dimensions", "values", "wanted"),
    [
        ("float32", "1x3", b"1e-05, -2.5, 1.23457e+06", [[1e-5, -2.5, 1234570]]),
        ("float32", "4", b"nan, -nan, inf, -inf", [math.nan, math.nan, math.inf, -math.inf]),
        ("float32", "1", b"-nan(ind)", [math.nan]),
        ("float32", "", b"7", 7),
        ("float32", "(2, 1)", b"1, 2, ", [[1], [2]]),
        ("float32", "0x4", b"", np.zeros((0, 4))),
        ("float16", "2", b"0.333252, 65504", [1 / 3, 65504]),
        ("bool", "2", b"1, 0", [True, False]),
        ("int8", "2", b"-128, 65", [-128, 65]),
        ("int64", "1", b"9007199254740993", [2**53 + 1]),
        ("uint8", "7", b'\x00, ,, ", \n, \xff,  , ]', [0, 44, 34, 10, 255, 32, 93]),
        ("uint8", "2", b"1, 2", [49, 50]),
        ("int32", "1x-1", b"Final shape is 1x2 reported by the output allocator.\n4, 5", [[4, 5]]),
    ],
)
def test_the_forms_that_trtexec_writes(kind, dimensions, values, wanted):
    found = trtexec_io.read_outputs(exported("é:0 {y}", dimensions, values), {"é:0 {y}": kind}, False)["é:0 {y}"]
    np.testing.assert_array_equal(found, np.array(wanted, kind), strict=True)


def test_later_releases_write_uint8_as_numbers():
    assert trtexec_io.read_outputs(exported("y", "2", b"1, 2"), {"y": "uint8"}, True)["y"].tolist() == [1, 2]


def test_too_few_values_are_refused_and_an_unknown_size_is_no_value():
    with pytest.raises(check.Failure, match="can't be read"):
        trtexec_io.read_outputs(exported("y", "3", b"1, 2"), {"y": "float32"}, False)
    assert trtexec_io.read_outputs(exported("y", "1x-1", b""), {"y": "int32"}, False) == {"y": None}


def test_layer_names_are_read_though_unescaped():
    text = """[\n  { "count" : 3 }
, { "name" : "PWN(a"b\\c, d)", "timeMs" : 3, "averageMs" : 1e-05, "medianMs" : 0.5, "percentage" : -nan }
, { "name" : "idle", "timeMs" : 0, "averageMs" : -nan, "medianMs" : 0, "percentage" : 0 }\n]\n"""
    assert trtexec_io.read_times(text) == [{"name": 'PWN(a"b\\c, d)', "averageMs": 1e-5, "medianMs": 0.5}]


def test_bfloat16_passes_between_stages_unchanged():
    values = floats(500).astype(ml_dtypes.bfloat16)
    printed = np.float32([float(f"{x:g}") for x in values.astype(np.float32).tolist()])
    assert trtexec_io.to_bytes(printed, "bfloat16") == values.tobytes()
    np.testing.assert_array_equal(trtexec_io.from_bytes(values.tobytes(), "bfloat16"), values.astype(np.float32))


@pytest.mark.parametrize(
    "path",
    [
        *(Path(check.__file__).with_name(name) for name in ("check.py", "run.py")),
        Path(trtexec_io.__file__),
        *(path for package in (metrics, runner) for path in sorted(Path(package.__file__).parent.glob("*.py"))),
    ],
    ids=lambda x: f"{x.parent.name}/{x.name}",
)
def test_it_needs_only_python_3_8_and_numpy(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 8))
    imported = {x.name for node in ast.walk(tree) if isinstance(node, ast.Import) for x in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and not node.level}
    others = {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names}
    copied = {"metrics", "runner", "trtexec_io"}
    homes = {"workbench.data.metrics", "workbench.devices.trtexec", "workbench.runner"}
    assert others <= {"numpy", "numpy.typing", *(copied | homes if path.name in ("check.py", "trtexec_io.py") else ())}


def test_a_good_run_passes_and_is_joined_to_the_nodes(built):
    run = built.result()
    assert run.passed and 0 < run.error < run.tolerance == 0.01
    assert 0 < run.table.predicted[0] < 0.01
    assert {node for nodes in run.profile.table.nodes for node in nodes} == {"first", "bent", "second", "y"}
    assert set(run.profile.table.ms) == {0.25} and run.profile.latency == {"median": 1.5}
    assert not built.result("--tolerance", "1e-9").passed


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("scale", "error is 0.05"),
        ("nan", "NaN or infinity"),
        ("inf", "NaN or infinity"),
        ("shape", "should be [2, 8]"),
        ("missing", "no output 'y'"),
        ("cut", "no output 'y'"),
        ("silent", "wrote no outputs"),
        ("fail", "out of memory"),
    ],
)
def test_a_fault_never_passes(built, fault, said):
    run = built.result(FAULT=fault)
    assert run.verdict == "failed" and said in repr(run).replace("0.0499", "0.05")


def test_a_missing_trtexec_engine_or_sample_never_passes(built, tmp_path):
    assert "was not found" in built.result("--trtexec", str(tmp_path / "none")).failures[0]
    device = Device(shutil.copytree(built.folder, tmp_path / "copy"), "8.6")
    (device.folder / "sample/expected-1.npy").write_bytes(b"")
    assert "Copy the folder again" in device.result().rows[0].reason
    next(device.folder.rglob("*.plan")).unlink()
    assert "Run build.sh first" in device.result().failures[0]


def test_it_writes_over_no_other_file(built, tmp_path):
    (mine := tmp_path / "mine.json").write_text("{}")
    assert built.check("-o", str(mine)).returncode == 2 and mine.read_text() == "{}"


def test_another_release_on_the_device_is_told(built):
    assert "shipped for TensorRT 8.6" in built.result(RELEASE="10.3").notes[0]


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.0"])
def test_stages_hand_on_what_the_device_computed(tmp_path, release):
    wb.load(*staged_models.speech(), target=f"tensorrt:{release}").ship(tmp_path / "out")
    device = Device(tmp_path / "out", release)
    assert len(device.build()) == 2
    run = device.result()
    assert run.passed and set(run.table.output) == {"y", "early"} and set(run.profile.table.stage) == {1, 2}
    assert {"early", "y"} <= {node for nodes in run.profile.table.nodes for node in nodes}


@pytest.mark.parametrize("release", ["8.6", "11.0"])
def test_inputs_of_every_kind_reach_the_engine_in_its_type(tmp_path, release):
    model = parsed(
        """g (int64[n] ids, float gain, bool[n] on) => (float[n] y, float total, float gain, bool[n] off) {
            rows = Gather(table, ids)
            scaled = Mul(rows, gain)
            y = Where(on, scaled, rows)
            total = ReduceSum <keepdims = 0> (y)
            off = Not(on)
        }""",
        opset=17,
        constants={"table": floats(9)},
    )
    inputs = {"ids": np.int64([8, 0, 3]), "gain": np.float32(3), "on": np.array([True, False, True])}
    shipment = wb.load(model, inputs, target=f"tensorrt:{release}").ship(tmp_path / "out")
    assert "The input 'gain' ships with the shape [1]." in shipment.notes
    ids = inputs["ids"].astype(np.int32 if release == "8.6" else np.int64)
    assert (tmp_path / "out/sample/input-1.bin").read_bytes() == ids.tobytes()
    (device := Device(tmp_path / "out", release)).build()
    run = device.result()
    assert run.passed and len(run.rows) == 4


def test_a_stage_on_the_host_needs_onnxruntime_to_pass(tmp_path, monkeypatch):
    bench = wb.load(*staged_models.lookup(), target="jetpack:6.0")
    bench.apply("keep-on-host")
    bench.ship(folder := tmp_path / "out")
    (device := Device(folder, "8.6")).build()
    assert device.result().passed
    for name, value in device._environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(check.importlib.util, "find_spec", lambda name: None)
    manifest = json.loads((folder / "manifest.json").read_text())
    result = check.Check(folder, manifest, device._environment["TRTEXEC"], 1e-3).run()
    verdicts = {row["name"]: row["verdict"] for row in result["outputs"]}
    assert result["verdict"] == verdicts["label"] == "unchecked" and verdicts["y"] == verdicts["best"] == "passed"


def test_random_outputs_are_unchecked(tmp_path):
    model = parsed("g (float[64] x) => (float[64] y) { noise = RandomNormalLike(x) y = Add(x, noise) }", opset=17)
    shipment = wb.load(model, target="tensorrt:10.3").ship(tmp_path / "out")
    assert any("random numbers" in line for line in shipment.unchecked)
    (device := Device(tmp_path / "out", "10.3")).build()
    assert device.result().verdict == "unchecked"


def test_nodes_that_a_rewrite_added_count_as_the_users(tmp_path):
    text = "g (float[2, 8] x) => (float[2, 8] y) { norm = LayerNormalization(x, scale) y = Relu(norm) }"
    bench = wb.load(parsed(text, opset=17, constants={"scale": floats(8)}), target="tensorrt:8.5")
    bench.ship(tmp_path / "out", gpu="Orin Nano 8GB")
    (device := Device(tmp_path / "out", "8.5")).build()
    table = device.result().profile.table
    assert len(table) > 2 and all("norm" in nodes for nodes in table.nodes[:-1])
    assert table.estimated_ms.sum() == pytest.approx(bench.estimate("Orin Nano 8GB").totals["ms"])


def test_the_first_version_of_the_file_opens():
    run = wb.read_run(FIXTURE)
    assert run.passed and run.table.output.tolist() == ["y"] and "a stand-in" in run.source
    assert list(run.profile.sources) == ["ms", "estimated_ms"] and ("first",) in list(run.profile.table.nodes)


@pytest.mark.parametrize(
    ("change", "said"),
    [({"version": 2}, "newer workbench"), ({"tolerance": 0}, "has the verdict"), ({"outputs": 3}, "must be a list")],
)
def test_a_damaged_file_is_refused(tmp_path, change, said):
    (path := tmp_path / "run.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(BadInput, match=said):
        wb.read_run(path)
