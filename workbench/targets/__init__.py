"""What a model is converted for: the TensorRT, its limits, and GPUs."""
