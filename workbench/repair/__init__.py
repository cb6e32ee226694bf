"""From a conversion to ONNX files that NVIDIA's parser builds."""
