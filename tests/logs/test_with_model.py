"""A log with its model: the nodes, and the verdict in the run's setup."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, session_of, words
from tests.graphs import parsed
from tests.logs.written import chain, codes, log_of, no_kernel
from tests.oracles import needs_tensorrt
from workbench.cli import main
from workbench.logs.messages import messages_in
from workbench.logs.naming import Namer
from workbench.model import load_model
from workbench.support.errors import BadInput

SHAPES = "--onnx=m.onnx --minShapes=x:1x2x4x4 --optShapes=x:2x2x4x4 --maxShapes=x:8x2x4x4"
ALL = ["/stem/Conv", "/stem/Sigmoid", "/stem/Mul", "/head/Add", "/head/Tanh", "/head/Relu"]
DUMP = """[E] [TRT] a.cpp:1: While parsing node number 4 [Tanh -> "t"]:
[E] [TRT] a.cpp:2: --- Begin node ---
[E] [TRT] a.cpp:3: input: "a"
name: "/head/Tanh"
attribute {
  name: "/stem/Conv"
}

[E] [TRT] a.cpp:4: --- End node ---
[E] [TRT] a.cpp:5: ERROR: b.cpp:6 In function importTanh:
[8] It won't do."""


@pytest.mark.parametrize(
    ("error", "nodes"),
    [
        (no_kernel("{ForeignNode[/stem/Sigmoid.../head/Add]}"), ALL[1:4]),
        (no_kernel("{ForeignNode[head_bias + (Unnamed Layer* 7) [Shuffle].../head/Relu]}"), ALL[3:]),
        (no_kernel("{ForeignNode[m[Constant].../head/Add + ONNXTRT_Broadcast_3]}"), ALL[2:4]),
        (no_kernel("{ForeignNode[node_of_a...node_of_t]}"), ALL[3:5]),
        (no_kernel("stem_weight + /stem/Conv_quantize_scale_node + PWN(/stem/Sigmoid)"), ALL[:2]),
        (no_kernel("/stem/Conv + /stem/Mul").replace("/stem/Mul", "/ste\nm/Mul"), [ALL[0], ALL[2]]),
        (no_kernel("/head/Add_17").replace(".)", ". In f at /src/a.cpp:1)"), [ALL[3]]),
        ("Error[4]: IShuffleLayer /head/Add: it fails for tensor: t", [ALL[3]]),
        ("Error[4]: /head/Tanh_OutputLayer: shapes differ", [ALL[4]]),
        ("Error[4]: Something is wrong with tensor s here", [ALL[1]]),
        ("Error[2]: [a.cpp::b::1] Error Code 2: Internal Error (Assertion a < m failed. )", []),
        ("In node 2 (importMul): UNSUPPORTED_NODE: no", [ALL[2]]),
        ("In node 0 with name: /head/Relu and operator: Relu (f): INVALID_NODE: no", [ALL[5]]),
        (DUMP, [ALL[4]]),
    ],
)
def test_the_nodes_that_an_error_means(error, nodes):
    [message] = messages_in(error if error.startswith("[") else f"[E] {error}")
    assert Namer(load_model(chain())).nodes_in(message) == nodes


def test_the_parsers_node_is_named_without_a_model():
    [note, _] = wb.explain(log_of(DUMP)).notes
    assert (note.code, note.nodes) == ("parser-refused", ("/head/Tanh",))
    assert "importTanh: It won't do." in note


def test_a_crash_is_put_down_to_the_layer_that_was_being_timed():
    log = log_of("[V] [TRT] --- Timing Runner: /stem/Conv + /stem/Mul (Cask[0x1])", end="") + "Segmentation fault\n"
    assert wb.explain(log).nodes == ("/stem/Conv", "/stem/Mul")


BUILD = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INFO)
for path in sys.argv[1:]:
    print("&&&& RUNNING TensorRT.trtexec # trtexec", flush=True)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    config = builder.create_builder_config()
    if parser.parse_from_file(path) and (engine := builder.build_serialized_network(network, config)):
        open(path + ".engine", "wb").write(engine)
    print(*map(parser.get_error, range(parser.num_errors)), sep="\\n", flush=True)
print(trt.__version__)
"""


@needs_tensorrt
def test_what_tensorrt_itself_logs_and_writes(tmp_path):
    start = "g (float[2,9000] x) => (float[a,b] y) { r = Relu(x)"
    models = [
        parsed(f"{start} y = local.Mine(r) }}"),
        parsed(f"{start} d = Det(r) y = Add(r, d) }}"),
        parsed(f"{start} y, i = TopK(r, k) }}", constants={"k": np.array([5000])}),
        parsed(f"{start} y = Neg(r) }}"),
    ]
    for node in models[1].graph.node:
        node.name = ""
    paths = [tmp_path / f"{number}.onnx" for number in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        onnx.save(model, path)
    output = subprocess.check_output([sys.executable, "-c", BUILD, *paths], stderr=subprocess.STDOUT, text=True)
    logs = output.split("&&&& RUNNING")[1:]
    expected = [("missing-plugin", "y"), ("parser-refused", "Det_0"), ("tensorrt-error", "y")]
    for log, path, (code, node) in zip(logs, paths, expected, strict=False):
        result = wb.explain(log, path, quick=True)
        assert (codes(result), result.nodes) == ([code], (node,))
        assert "verdict-agrees" in codes(result, "info")
    version = output.split()[-1].rpartition(".")[0]
    with pytest.raises(BadInput, match=f"engine from TensorRT-RTX {version},"):
        wb.load(f"{paths[-1]}.engine")


def test_a_failed_run_is_never_said_to_convert(tmp_path, capsys):
    (tmp_path / "a.log").write_text(log_of(no_kernel("/stem/Conv"), flags=f"{SHAPES} --int8"))
    onnx.save(chain(), tmp_path / "m.onnx")
    arguments = ["explain", str(tmp_path / "a.log"), str(tmp_path / "m.onnx"), "--quick"]
    assert main(arguments) == 1
    assert "converts as it is" not in capsys.readouterr().out
    assert main([*arguments, "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert {"fault-not-known", "made-up-scales"} <= {note["code"] for note in data["note_details"]}
    assert data["options"]["max_shapes"] == {"x": [8, 2, 4, 4]}
    (tmp_path / "a.log").write_text(log_of(flags=SHAPES, end="PASSED"))
    assert main(arguments) == 0


def test_the_verdict_is_for_the_logs_release():
    model = parsed("g (float[1,4] x) => (float[1,4] y) { y = Gelu(x) }", opset=20)
    for version, converts in {"8502": False, "8205": False, "101300": True}.items():
        result = wb.explain(log_of("Plugin not found", version=version), model, quick=True)
        assert result.verdict.converts == converts
        assert ("release-assumed" in codes(result, "warning")) == (version == "8205")


def test_the_verdict_is_for_the_logs_shapes():
    model = parsed("g (float[n,4] x) => (float[4] y) { y = Reshape(x, s) }", constants={"s": np.array([4])})
    log = log_of("Error[4]: They violate shape constraints: IShuffleLayer y: no", flags="--optShapes=x:3x4")
    result = wb.explain(log, model, quick=True)
    assert [blocker.nodes for blocker in result.verdict.blockers] == [("y",)]
    assert wb.load(model, **result.options).inputs["x"].shape == (3, 4)


def test_an_input_with_no_flag_has_sizes_of_one():
    result = wb.explain(log_of(end="PASSED"), chain(), quick=True)
    assert result.options["max_shapes"] == {"x": (1, 2, 4, 4)}
    assert codes(result, "warning") == ["shapes-set-to-one"]


def test_a_shape_tensors_flags_give_its_values():
    model = parsed("g (float[1] x, int64[2] s) => (float[a,b] y) { y = Expand(x, s) }")
    log = log_of(flags="--minShapes=s:1x1 --optShapes=s:2x2 --maxShapes=s:4x6", end="PASSED")
    assert wb.explain(log, model, quick=True).options["size_ranges"] == {"s": ((1, 1), (4, 6))}


def test_a_log_of_another_model_is_noticed():
    result = wb.explain(log_of(no_kernel("/other/Conv"), flags="--shapes=images:1x3"), chain(), quick=True)
    assert {"another-model", "shapes-not-used"} <= set(codes(result, "warning"))


def test_an_engine_behind_a_header(tmp_path):
    engine = b"ftrt" + bytes(20) + bytes([8, 6, 1, 6]) + bytes(99)
    header = json.dumps({"names": dict.fromkeys(range(1000), "a class")}).encode()
    path = tmp_path / "yolo.engine"
    path.write_bytes(len(header).to_bytes(4, "little") + header + engine)
    with pytest.raises(BadInput, match=r"from TensorRT 8\.6\.1 behind a JSON header") as caught:
        wb.load(path)
    first = int(caught.value.diagnostic.hint.split("tail -c +")[1].split()[0])
    assert path.read_bytes()[first - 1 :] == engine
    result = wb.explain(log_of("Error[1]: a wrong magicTag"), path)
    assert (codes(result), result.verdict) == (["not-an-engine"], None)
    assert codes(result, "warning") == ["engine-has-header", "engine-version-differs"]


def test_the_app_explains_a_log_and_takes_on_its_setup():
    bench = wb.load(chain())
    session = session_of(bench)
    topics = click(session, "explain_log", text=log_of(no_kernel("/stem/Conv"), flags=SHAPES), path="", with_model=True)
    assert topics["log"]["findings"][0]["nodes"] == ["/stem/Conv"]
    assert "tensorrt:10.3:sm87" in words(topics["log"])
    settings = click(session, "use_log_setup")["model"]["settings"]
    assert (settings["target"], settings["profiles"][0]["max_shapes"]) == ("tensorrt:10.3:sm87", "n=8")
    topics = click(session, "explain_log", text="hello", path="", with_model=False)
    assert topics["log"] is None and "no line of trtexec" in topics["error"]["cause"]
