"""Small models for the tests of loading, and onnxruntime as their judge."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

from workbench.model import to_proto

X = np.array([1, -2, 3], np.float32)


def parsed(text, *, ir_version=9, opsets='"": 18, "local": 1', **constants):
    proto = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]>\n{text}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return proto


def scaling(**options):
    """Doubles and rectifies a vector of three."""
    text = "g (float[3] x) => (float[3] y) { [scale] t = Mul(x, w) [relu] y = Relu(t) }"
    return parsed(text, w=np.full(3, 2, np.float32), **options)


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}\n'


def run_proto(proto, **feeds):
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else proto
    return onnxruntime.InferenceSession(source).run(None, feeds)[0]


def run(model, **feeds):
    """Also holds the loaded model to all of ONNX's rules."""
    proto = to_proto(model.ir)
    onnx.checker.check_model(proto, full_check=True)
    return run_proto(proto, **feeds)


def save_with_data(proto, path, location="weights.bin"):
    onnx.save(proto, path, save_as_external_data=True, location=location, size_threshold=0, convert_attribute=True)
    return path
