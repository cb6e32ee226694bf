"""TensorRT, kept in a worker process because it can crash. Only the modules in `jobs` import it."""
