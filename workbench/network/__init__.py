"""A TensorRT network as plain data: layers, tensor types and symbolic dimensions."""
