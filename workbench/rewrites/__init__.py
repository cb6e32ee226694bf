"""ONNX to ONNX: what turns a node that TensorRT refuses into nodes that it takes."""
