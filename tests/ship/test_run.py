"""run.py as a user has it: from the shipped folder, and under their own names, types and shapes."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.oracles import assert_same, floats, needs_tensorrt, run_onnxruntime
from tests.ship.device import DEVICE_PYTHON, manifest_of, small
from tests.stateful_models import decoder, greedy_without_cache, ids, merged, merged_tokens, stream

PORTS = parsed(
    """g (int64[n] "ids,all", float gain, float[n] unused) => (float[n] y, float total, int64[n] next, float gain) {
        rows = Gather(table, "ids,all")
        y = Mul(rows, gain)
        total = ReduceSum <keepdims = 0> (y)
        next = Add("ids,all", one)
    }""",
    opset=17,
    constants={"table": floats(9), "one": np.int64(1)},
)
GIVEN = {"ids,all": np.int64([8, 0, 3]), "gain": np.float32(3), "unused": floats(3)}


def opened(folder, **options):
    return runpy.run_path(str(folder / "run.py"))["Model"](folder, **{"backend": "onnxruntime"} | options)


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ports") / "a folder, é"
    wb.load(PORTS, GIVEN, min_shapes="n=2", max_shapes="n=4", target="jetpack:6.0").ship(folder)
    return folder


def test_renamed_narrowed_and_reshaped_ports_are_undone(ports):
    [stage] = manifest_of(ports)["stages"]
    assert [(x["name"], x["type"]) for x in stage["inputs"][:1]] == [("ids_all", "int32")]
    model = opened(ports)
    found = model(GIVEN)
    wanted = run_onnxruntime(PORTS, {name: np.asarray(x) for name, x in GIVEN.items()})
    assert list(found) == list(wanted) == list(model.outputs)
    for name, array in wanted.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
    assert model.inputs["ids,all"] == ("int64", ["n"])
    assert model({"ids,all": [8, 0, 3], "gain": 3, "unused": [0.0, 0, 0]})["total"] == wanted["total"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"ids,all": np.int64([1] * 5), "unused": floats(5)}, r"'ids,all' has the shape \[5\].* \[2\] to \[4\]"),
        ({"ids,all": np.int64([1]), "unused": floats(1)}, r"has the shape \[1\]"),
        ({"unused": floats(4)}, "'n' is 3 in 'ids,all', but 4 in 'unused'"),
        ({"ids,all": np.int64([0, 1, 2**32])}, "holds 4294967296, but must fit in int32"),
        ({"ids,all": floats(3)}, "is float32, but the model takes int64"),
        ({"gain": np.uint8(3)}, "is uint8, but the model takes float32"),
        ({"gain": floats(1)}, r"has the shape \[1\], but the model takes \[\]"),
        ({"gain": None}, "No array is given for 'gain'"),
        ({"ids_all": np.int64([1])}, "no input 'ids_all'"),
    ],
)
def test_what_the_engine_would_not_take_is_refused(ports, change, said):
    with pytest.raises(ValueError, match=said):
        opened(ports)({name: x for name, x in (GIVEN | change).items() if x is not None})


def test_a_wrong_backend_folder_or_core_is_refused(ports, tmp_path):
    names = runpy.run_path(str(ports / "run.py"))
    for arguments, said in (
        ((ports, "cpu"), "Use one of 'tensorrt', 'onnxruntime'"),
        ((tmp_path,), "Can't read"),
        ((ports, "tensorrt", 1), "uses no DLA"),
        ((ports,), "Run build.sh first"),
    ):
        with pytest.raises(names["RunError"], match=said):
            names["Model"](*arguments)
    with opened(ports) as model:
        model(GIVEN)
    with pytest.raises(names["RunError"], match="closed"):
        model(GIVEN)


ON_THE_DEVICE = """
import json, os, runpy, sys
path = list(sys.path)
model = runpy.run_path(sys.argv[1] + "/run.py")["Model"](sys.argv[1], backend="onnxruntime")
os.chdir("/")
found = model({"x": json.loads(sys.argv[2])})
assert sys.path == path and "workbench" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
print(json.dumps({name: x.tolist() for name, x in found.items()}))
"""


def test_it_needs_no_workbench_and_chains_the_host_between_engines(tmp_path):
    model, inputs = staged_models.lookup()
    bench = wb.load(model, inputs, max_shapes="n=9", target="jetpack:5.1")
    bench.apply("keep-on-host")
    bench.ship(tmp_path / "out")
    x = floats(8, 16, seed=5)
    command = [DEVICE_PYTHON, "-I", "-c", ON_THE_DEVICE, "out", json.dumps(x.tolist())]
    found = json.loads(subprocess.check_output(command, cwd=tmp_path, env={}))
    wanted = run_onnxruntime(model, {"x": x})
    assert found["label"] == wanted["label"].tolist()
    np.testing.assert_allclose(found["y"], wanted["y"], atol=1e-5)


def test_a_size_from_data_is_handed_on_and_held_to_its_range(tmp_path):
    model, inputs = staged_models.speech()
    wb.load(model, inputs, max_shapes="n=9", target="triton:24.08").ship(tmp_path)
    other = {"x": floats(9, 16, seed=1), "speed": np.float32([40])}
    assert_same(opened(tmp_path)(other), run_onnxruntime(model, other))
    with pytest.raises(ValueError, match=r"which an earlier stage computed, holds \[5000\], but stage 2 takes"):
        opened(tmp_path)(other | {"speed": np.float32([5000])})


def test_a_decoder_keeps_its_cache_through_both_profiles(tmp_path):
    model, first = decoder()
    wb.load(model, first, profiles=wb.load(model, first).decoder_profiles(2, 32), target="triton:24.08").ship(tmp_path)
    shipped = opened(tmp_path)

    def step(tokens, start):
        places = np.arange(start, tokens.shape[1]) + 0 * tokens[:, start:]
        found = shipped({"input_ids": tokens[:, start:], "position_ids": places, "attention_mask": tokens * 0 + 1})
        chosen = found["logits"][:, -1:].argmax(-1)
        for array in found.values():
            array[...] = 0
        return np.hstack([tokens, chosen])

    for prompts in (["a decoder reads"], ["the pro", "a decod"]):
        shipped.reset()
        tokens = step(ids(*prompts), 0)
        with pytest.raises(ValueError, match=r"profile 0 of stage 1 takes.*profile 1 of stage 1 takes"):
            step(tokens, tokens.shape[1] - 2)
        for _ in range(4):
            tokens = step(tokens, tokens.shape[1] - 1)
        for text, row in zip(prompts, tokens, strict=True):
            np.testing.assert_array_equal(row[-5:], greedy_without_cache(model, first, ids(text), 5)[0])
    with pytest.raises(ValueError, match=r"Call reset\(\)"):
        step(ids("another"), 0)


def test_a_merged_decoder_gets_its_branch(tmp_path):
    model, first = merged(ranks_differ=False)
    wb.load(model, first, profiles=wb.load(model, first).decoder_profiles(1, 16), target="triton:24.08").ship(tmp_path)
    assert len(manifest_of(tmp_path)["stages"]) == 2
    shipped = opened(tmp_path)
    tokens = first["input_ids"]
    chosen = []
    for _ in range(5):
        found = shipped({"input_ids": tokens, "encoder_hidden_states": first["encoder_hidden_states"]})
        tokens = found["logits"][:, -1:].argmax(-1)
        chosen.append(tokens.item())
    assert [chosen] == merged_tokens(model, first, 5).tolist()
    assert_same(shipped(first), run_onnxruntime(model, first))


def test_a_stream_starts_from_zeros(tmp_path):
    model, inputs = stream()
    wb.load(model, inputs, target="jetpack:6.2").ship(tmp_path)
    shipped = opened(tmp_path)
    state = inputs["state"]
    for chunk in floats(3, 1, 8):
        wanted = run_onnxruntime(model, {"chunk": chunk, "state": state})
        assert_same(shipped({"chunk": chunk}), wanted)
        state = wanted["stateN"]


WITH_TENSORRT = """
import contextlib, importlib, pathlib, runpy, sys
folder = pathlib.Path(sys.argv[1])
names = runpy.run_path(str(folder / "run.py"))
package = names["_runner"]
cuda, execution, library = (importlib.import_module(f"{package}.{x}") for x in ("cuda", "execution", "library"))
rtx = library.open_tensorrt("tensorrt_rtx")
output = execution.growing_output(rtx.trt)(cuda.GpuMemory(contextlib.ExitStack()))
output.notify_shape("y", rtx.trt.Dims([0, 3]))
print(output.shape, isinstance(output, rtx.trt.IOutputAllocator))
for job in (
    lambda: names["Model"](folder),
    lambda: rtx.load_engine(rtx.new_runtime(), next(folder.rglob("*.plan")).read_bytes()),
    lambda: rtx.new_runtime(dla_core=0),
    lambda: rtx.load_plugins(str(folder / "none.so")),
):
    try:
        print(job() and "ran")
    except names["RunError"] as error:
        print(error)
"""


@needs_tensorrt
def test_the_backend_of_tensorrt_goes_as_far_as_it_can(tmp_path):
    """With no GPU, that is up to loading the engine. tests/gpu has the rest."""
    pytest.importorskip("cuda.bindings")
    bench = small("rtx")
    bench.ship(tmp_path)
    bench.build(tmp_path / manifest_of(tmp_path)["stages"][0]["engine"])
    said = subprocess.check_output([sys.executable, "-I", "-c", WITH_TENSORRT, tmp_path], text=True).splitlines()
    assert said[0] == "(0, 3) True"
    assert said[1] == said[2] == "ran" or ("no GPU to run on" in said[1] and "could not load the engine" in said[2])
    assert "on DLA core 0, but there are 0" in said[3] and "plugin library could not be loaded" in said[4]
