"""A backend of Triton's that runs a model's file in onnxruntime. It is copied to where the server looks for one."""

import json
import os
import sys

sys.path.insert(0, os.environ["TRITON_FOR_TESTS"])  # The server ignores PYTHONPATH.

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        file = f"{arguments['model_repository']}/1/{config['default_model_filename']}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, options)
        self.inputs = [port["name"] for port in config["input"]]
        self.outputs = [port["name"] for port in config["output"]]

    def execute(self, requests):
        """Run the requests as one batch, as the real backends do."""
        given = [[triton.get_input_tensor_by_name(each, name).as_numpy() for each in requests] for name in self.inputs]
        results = self.session.run(self.outputs, dict(zip(self.inputs, map(np.concatenate, given), strict=True)))
        ends = np.cumsum([len(array) for array in given[0]])[:-1]
        parts = zip(*(np.split(result, ends) for result in results), strict=True)
        return [triton.InferenceResponse(list(map(triton.Tensor, self.outputs, own))) for own in parts]
