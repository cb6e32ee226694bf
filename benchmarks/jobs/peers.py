"""What people use today. Each function gives the processes of one peer, which run in turn in an empty folder."""

import sys

import numpy as np

import workbench as wb

POLYGRAPHY = [sys.executable, "-c", "import sys; from polygraphy.tools import main; sys.exit(main())"]
VARIABLES = {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
PARSE = """
import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1]):
    sys.exit(parser.get_error(0).desc())
"""
BUILD = """
config = builder.create_builder_config()
for shapes in {profiles!r}:
    profile = builder.create_optimization_profile()
    for name, bounds in shapes.items():
        profile.set_shape(name, *bounds)
    config.add_optimization_profile(profile)
with open("out.engine", "wb") as file:
    file.write(builder.build_serialized_network(network, config))
"""
SESSION = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = dict(np.load(sys.argv[2]))
"""
GENERATE = """
names = [y.name for y in session.get_outputs()]
for _ in range(32):
    outputs = dict(zip(names, session.run(names, inputs)))
    inputs["input_ids"] = outputs.pop("logits")[:, -1:].argmax(-1)
    inputs |= {name.replace("present", "past_key_values"): y for name, y in outputs.items()}
    inputs["attention_mask"] = np.pad(inputs["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
    inputs["position_ids"] = inputs["position_ids"][:, -1:] + 1
"""


def nvidia_build(model, folder):
    """NVIDIA's parser and builder, for the same range."""
    options = wb.load(model.path, model.inputs, **model.options)._current.setup.options
    profiles = [{name: tuple(bounds) for name, bounds in shapes.items()} for shapes in options.profiles]
    return [[sys.executable, "-c", PARSE + BUILD.format(profiles=profiles), model.path]]


def onnxruntime_run(model, folder):
    return [[sys.executable, "-c", f"{SESSION}session.run(None, inputs)", model.path, model.inputs]]


def onnxruntime_generate(model, folder):
    return [[sys.executable, "-c", SESSION + GENERATE, model.path, model.inputs]]


def polygraphy_inspect(model, folder):
    return [[*POLYGRAPHY, "inspect", "capability", model.path]]


def polygraphy_run(model, folder):
    """Save every tensor, and compare with that. Both sides are onnxruntime, as Polygraphy's TensorRT needs a GPU."""
    run = [*POLYGRAPHY, "run", model.path, "--onnxrt", "--onnx-outputs", "mark", "all", *_loader(model, folder)]
    return [[*run, flag, "outputs.json"] for flag in ("--save-outputs", "--load-outputs")]


def polygraphy_reduce(model, folder):
    shapes = [f"{name}:{list(array.shape)}".replace(" ", "") for name, array in np.load(model.inputs).items()]
    (folder / "parse.py").write_text(PARSE)
    reduce = [*POLYGRAPHY, "debug", "reduce", model.path, "-o", "out.onnx", "--model-input-shapes", *shapes]
    check = ["--fail-regex", "NonZero", "--check", sys.executable, "parse.py", "polygraphy_debug.onnx"]
    return [[*reduce, *_loader(model, folder), *check]]


def _loader(model, folder):
    (folder / "loader.py").write_text(
        f"import numpy\ndef load_data():\n    yield dict(numpy.load({str(model.inputs)!r}))"
    )
    return ["--data-loader-script", "loader.py"]
