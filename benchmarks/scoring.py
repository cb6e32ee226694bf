"""Scoring a file with onnxruntime, for the benchmarks beside this file."""

import numpy as np
import onnxruntime


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options)


def error_of(runner, original, batches):
    """Return the relative L2 error of the first output over all the batches, padding included."""
    with np.errstate(all="ignore"):
        got, wanted = (
            np.concatenate([each.run(None, batch)[0].astype(float).ravel() for batch in batches])
            for each in (runner, session_of(original))
        )
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
