import json
import shlex

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import floats, needs_tensorrt
from tests.ship.device import Device, manifest_of, small
from workbench.cli import main
from workbench.compile.names import LONGEST_ARGUMENT
from workbench.importers.registry import IMPORTERS
from workbench.samples import sample_folder
from workbench.support.errors import BadInput, Unsupported

DIGITS = sample_folder("digits")
KEPT = wb.Plan("fp16", nodes={"bent": "fp32", "second": "fp32"})


def pinned(options, flag="layerPrecisions"):
    return dict(item.replace("'", "").rpartition(":")[::2] for item in options[flag].split(","))


def words_of(folder):
    return shlex.split((folder / "build.sh").read_text(), comments=True)


@pytest.mark.parametrize(
    ("release", "weak", "has", "lacks"),
    [
        ("8.5", False, {"fp16", "buildOnly", "layerPrecisions"}, {"stronglyTyped"}),
        ("8.6", False, {"fp16", "skipInference", "layerPrecisions"}, {"stronglyTyped"}),
        ("10.3", False, {"stronglyTyped"}, {"fp16", "layerPrecisions"}),
        ("10.3", True, {"fp16", "layerPrecisions"}, {"stronglyTyped"}),
        ("11.0", False, set(), {"fp16", "stronglyTyped", "layerPrecisions"}),
    ],
)
def test_the_flags_suit_the_release(tmp_path, release, weak, has, lacks):
    small(f"tensorrt:{release}").ship(tmp_path / "out", precision=KEPT, weakly_typed=weak)
    [options] = Device(tmp_path / "out", release).build("--verbose")
    assert {*has, "noTF32", "verbose"} <= options.keys() and not lacks & options.keys()
    assert options["maxShapes"] == "x:16x8"
    if "fp16" in has:
        assert options["precisionConstraints"] == "obey"
        assert pinned(options) == {"bent": "fp32", "second": "fp32"}
        assert {"bent", "second"} <= pinned(options, "layerOutputTypes").keys()
        assert not {"first", "y"} & pinned(options, "layerOutputTypes").keys()


def test_rtx_has_a_tool_of_its_own_and_no_weak_typing(tmp_path):
    small("rtx:sm86").ship(tmp_path, precision="fp16")
    assert {"${TRTEXEC:-tensorrt_rtx}", "--computeCapabilities=86"} <= set(words_of(tmp_path))
    assert not {"--fp16", "--stronglyTyped"} & set(words_of(tmp_path))
    with pytest.raises(BadInput, match="no weakly typed"):
        small("rtx").ship(tmp_path, weakly_typed=True)


def test_a_layer_with_no_name_is_held_by_the_wildcard(tmp_path):
    text = "g (float[2, 8] x) => (float[2, 8] y) { low = MatMul(x, w) y = LayerNormalization(low, scale) }"
    model = parsed(text, opset=17, constants={"w": floats(8, 8), "scale": floats(8)})
    plan = wb.Plan("fp16", nodes={"y": "fp32"})
    shipment = wb.load(model, target="jetpack:6.0").ship(tmp_path / "out", precision=plan)
    [options] = Device(tmp_path / "out", "8.6").build()
    assert pinned(options) == {"*": "fp32", "y": "fp32", "low": "fp16", "x_fp16/Cast": "fp16", "w_fp16": "fp16"}
    assert "*" not in pinned(options, "layerOutputTypes") and any("cost speed" in x for x in shipment.notes)


def test_a_layer_that_gives_indices_rules_the_wildcard_out(tmp_path):
    """TensorRT 8.6 has no NMS layer in FP32, and so built no engine."""
    text = """g (float[1, 8, 4] x, float[1, 1, 8] scores) => (int64[?, 3] kept) {
        boxes = MatMul(x, w)  kept = NonMaxSuppression(boxes, scores, most) }"""
    model = parsed(text, opset=17, constants={"w": np.eye(4, dtype=np.float32), "most": np.int64([4])})
    plan = wb.Plan("fp16", nodes={"kept": "fp32"})
    shipment = wb.load(model, target="jetpack:6.0").ship(tmp_path / "out", precision=plan)
    [options] = Device(tmp_path / "out", "8.6").build()
    assert set(pinned(options).values()) == {"fp32"} and "*" not in pinned(options)
    assert "layers-not-pinned" in {note.code for note in shipment.notes}


def test_codes_that_are_never_dequantized_need_the_flag_of_int8(tmp_path):
    text = "g (float[6] x) => (int32[6] y) { q = QuantizeLinear(x, step, zero)  y = Cast<to = 6>(q) }"
    model = parsed(text, opset=17, constants={"step": np.float32(0.5), "zero": np.int8(0)})
    wb.load(model, target="jetpack:6.0").ship(tmp_path / "out")
    assert "--int8" in words_of(tmp_path / "out")


def test_a_fill_of_zeros_needs_no_wildcard(tmp_path):
    """With the wildcard, TensorRT 8.6 built no engine of such a mask in attention."""
    text = """g (float16[n, 8] x) => (float16[n, 8] y) {
        size = Shape(x)  zeros = ConstantOfShape(size)  mask = Cast<to = 10>(zeros)  y = Add(x, mask) }"""
    wb.load(parsed(text, opset=17), target="jetpack:6.0").ship(tmp_path / "out")
    [options] = Device(tmp_path / "out", "8.6").build()
    assert "fp16" in options and "layerPrecisions" not in options


def test_nodes_in_a_body_stay_in_fp32(tmp_path):
    text = """g (float[2, 8] x, bool[1] which) => (float[2, 8] y) {
        low = MatMul(x, w)
        y = If (which) <then_branch = a () => (float[2, 8] up) { up = Exp(low) },
                        else_branch = b () => (float[2, 8] down) { down = Neg(low) }>
    }"""
    bench = wb.load(parsed(text, opset=17, constants={"w": floats(8, 8) / 4}), target="jetpack:6.0")
    bench.ship(tmp_path / "out", precision=wb.Plan("fp16", nodes={"up": "fp32"}))
    [options] = Device(tmp_path / "out", "8.6").build()
    assert pinned(options).items() >= {"*": "fp32", "up": "fp32", "down": "fp16", "low": "fp16"}.items()


def test_a_tuning_ships_its_own_calibration_and_leaves_quantized_nodes_free(tmp_path):
    bench = wb.load(DIGITS / "model.onnx", DIGITS / "inputs.npz", target="jetpack:6.0")
    tuned = bench.tune("int8", data=DIGITS / "calibration.npz", budget=0.05, base=wb.Plan("fp16"))
    assert bench.ship(tmp_path / "out", precision=tuned).tolerance == 0.05
    shipped = onnx.load(tmp_path / "out/stage-1.onnx").graph
    assert {x.raw_data for x in shipped.initializer} == {x.raw_data for x in tuned.model.graph.initializer}
    [options] = Device(tmp_path / "out", "8.6").build()
    dequantized = {node.output[0] for node in shipped.node if node.op_type == "DequantizeLinear"}
    free = {node.name for node in shipped.node if "uantize" in node.op_type or dequantized & set(node.input[1:2])}
    held = options.get("layerPrecisions", "") + options.get("layerOutputTypes", "")
    assert {"int8", "fp16"} <= options.keys() and free and not any(f"{name}:" in held for name in (*free, "*"))
    with pytest.raises(BadInput, match="another workbench"):
        small("jetpack:6.0").ship(tmp_path / "other", precision=tuned)


HOSTILE = ["a b:0", "$(touch hacked) `touch hacked`;", "it's", "a,b", 'say "\\x"', "*", "two\nlines", "-é=# <b>", "a_b"]


def test_names_stay_text(tmp_path):
    adds = [onnx.helper.make_node("Add", [name, name], [f"{name}!"], name=f"{name}?") for name in HOSTILE]
    lowered = onnx.helper.make_node("Tanh", [HOSTILE[0]], ["y"], name="low")
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, 1, ["n"]) for name in each]
        for each in (HOSTILE, ["y", *(f"{name}!" for name in HOSTILE)])
    )
    graph = onnx.helper.make_graph([*adds, lowered], "../it's $HOME", inputs, outputs)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    bench = wb.load(model, {name: floats(3, seed=n) for n, name in enumerate(HOSTILE)}, target="jetpack:6.0")
    shipment = bench.ship(tmp_path / "out", precision=wb.Plan(nodes={"low": "fp16"}))
    [options] = (device := Device(tmp_path / "out", "8.6")).build()
    shipped = onnx.load(tmp_path / "out/stage-1.onnx").graph
    assert list(pinned(options, "optShapes")) == [x.name for x in shipped.input]
    assert {HOSTILE[0], HOSTILE[1], HOSTILE[7], "a_b", "a_b.1"} < {x.name for x in shipped.input}
    assert pinned(options).keys() == {node.name for node in shipped.node if node.op_type == "Add"}
    assert "The input 'a,b' ships as 'a_b.1'." in shipment.notes
    run = device.result()
    assert run.passed and set(run.table.output) == {x.name for x in outputs}
    assert {node for nodes in run.profile.table.nodes for node in nodes} == {node.name for node in graph.node}
    assert not list(tmp_path.rglob("hacked"))


def test_a_name_that_the_parser_may_give_to_another_layer_is_changed(tmp_path):
    text = "g (float[2, 8] x) => (float[2, 8] y) { [fc] a = Gemm(x, w, b) [fc_1] c = Exp(a) [k] y = Mul(c, k) }"
    bench = wb.load(
        parsed(text, opset=17, constants={"w": floats(8, 8) / 9, "b": floats(8), "k": floats(8)}), target="jetpack:6.0"
    )
    bench.ship(tmp_path / "out", precision=wb.Plan(nodes={"fc": "fp16"}))
    origins = {node["name"]: node["origin"] for node in manifest_of(tmp_path / "out")["stages"][0]["nodes"]}
    [options] = Device(tmp_path / "out", "8.6").build()
    assert {name: origins[name] for name in pinned(options)} == {"fc_1.1": "fc_1", "k.1": "k"}


def test_names_are_shortened_to_fit_one_argument(tmp_path):
    lines = [f"[{'long' * 100}{n}] t{n + 1} = Sin(t{n})" for n in range(340)]
    model = parsed(f"g (float[4] x) => (float[4] t340) {{ t0 = Tanh(x) {' '.join(lines)} }}", opset=17)
    wb.load(model, target="jetpack:6.0").ship(tmp_path / "out", precision=wb.Plan(nodes={"t0": "fp16"}))
    [options] = Device(tmp_path / "out", "8.6").build()
    sines = {node.name for node in onnx.load(tmp_path / "out/stage-1.onnx").graph.node if node.op_type == "Sin"}
    assert pinned(options).keys() == sines and len(options["layerPrecisions"]) < LONGEST_ARGUMENT


@needs_tensorrt
def test_a_node_that_only_rtx_refuses_ships_and_is_said_to_be_unbuilt(tmp_path):
    model = parsed("g (float[8] x) => (int64[1, n] y) { y = NonZero(x) }", opset=17)
    shipment = wb.load(model, target="jetpack:6.2").ship(tmp_path / "out")
    assert "Stage 1 was not built" in shipment.unchecked[0] and "parser" not in " ".join(shipment.checked)
    assert manifest_of(tmp_path / "out")["stages"][0]["outputs"][0]["shape"] == [1, -1]


@needs_tensorrt
def test_what_only_rtx_refuses_does_not_narrow_a_range(tmp_path):
    text = """g (float[4] x) => (int64[1, m] y) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum <keepdims = 0> (x)
        count = Cast <to = 7> (total)
        steps = Range(zero, count, one)
        y = NonZero(steps)
    }"""
    wb.load(parsed(text, opset=17), {"x": np.float32([1, 2, 3, 4])}, target="jetpack:6.2").ship(tmp_path)
    assert manifest_of(tmp_path)["stages"][1]["inputs"][0]["range"] == {"min": [1], "opt": [10], "max": [1024]}


def test_a_plugins_library_is_named_for_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr(IMPORTERS, "_importers", {op: list(row) for op, row in IMPORTERS._importers.items()})
    wb.plugin("ShippedTwice", library=tmp_path / "libtwice.so")(lambda x: 2 * x)
    model = parsed("g (float[4] x) => (float[4] y) { y = local.ShippedTwice(x) }", opset=17)
    shipment = wb.load(model, target="jetpack:6.2").ship(tmp_path / "out")
    assert "--plugins=plugins/libtwice.so" in words_of(tmp_path / "out")
    assert "own-reference" in {note.code for note in shipment.notes}


def test_what_cannot_work_on_the_device_is_not_shipped(tmp_path):
    blocked = parsed("g (float[9000] x) => (float[1] y) { y = Mystery(x) }")
    with pytest.raises(wb.WorkbenchError, match="Mystery"):
        wb.load(blocked, target="jetpack:6.0").ship(tmp_path / "out")
    with pytest.raises(wb.WorkbenchError, match=r"(?i)fp8|float8"):
        small("jetpack:6.2").ship(tmp_path / "out", precision="fp8")
    bytes_in = parsed("g (int8[4] x) => (float[4] y) <float s = {0.5}> { y = DequantizeLinear(x, s) }", opset=17)
    with pytest.raises(Unsupported, match="int8 input"):
        wb.load(bytes_in, target="jetpack:6.0").ship(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_overflow_ships_only_by_force_and_the_command_fails(tmp_path, capsys):
    onnx.save(parsed("g (float[4] x) => (float[4] y) { y = Mul(x, x) }", opset=17), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.float32([1, 2, 3, 999]))
    given = ["ship", str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "x.npz"), "-o", str(tmp_path / "out")]
    assert main([*given, "--precision", "fp16"]) == 1
    assert "NaN or infinity" in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert main([*given, "--precision", "fp16", "--json", "--force"]) == 1
    assert json.loads(capsys.readouterr().out)["note_details"][0]["severity"] == "error"
    assert main(given) == 0 and "No engine has run" in capsys.readouterr().out


@needs_tensorrt
def test_repair_tune_and_convert_print_the_command(tmp_path, capsys):
    given = [str(DIGITS / "model.onnx"), "--target", "jetpack:6.0", "--maxShapes", "batch=8", "--json"]
    for command, flags in (("repair", ["-o", str(tmp_path / "a b.onnx")]), ("tune", []), ("convert", [])):
        assert main([command, *given, *flags]) == 0
        [words] = map(shlex.split, json.loads(capsys.readouterr().out)["commands"])
        assert words[0] == "trtexec" and "--maxShapes=image:8x1x8x8" in words
        assert ("--fp16" in words) == (command == "tune")
        assert command != "repair" or f"--onnx={flags[1]}" in words
    assert main(["convert", *given, "-o", str(tmp_path / "m.engine")]) == 2
    assert "workbench ship" in capsys.readouterr().err and not (tmp_path / "m.engine").exists()
