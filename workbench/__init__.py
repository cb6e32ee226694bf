"""Explain, repair and tune the conversion of ONNX models to TensorRT."""
