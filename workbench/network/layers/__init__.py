"""TensorRT's layers, filed by family."""
