import numpy as np

import workbench as wb
from workbench.samples import sample_folder

PRECISIONS = ("fp32", "fp16", "int8")
RUNS = 200
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}
"""For an engine against its emulation."""


def sample(name, **options):
    return wb.load(sample_folder(name) / "model.onnx", sample_folder(name) / "inputs.npz", **options)


def relative_error(got, wanted):
    """The worst output's relative L2 error. A NaN or another shape makes it infinite."""

    def of(found, reference):
        if found.shape != reference.shape:
            return np.inf
        found, reference = found.astype(float), reference.astype(float)
        error = np.linalg.norm(found - reference) / (np.linalg.norm(reference) or 1)
        return np.inf if np.isnan(error) else float(error)

    return max(of(got[name], wanted[name]) for name in wanted)
