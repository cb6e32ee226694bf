"""Where the parser of a release of TensorRT takes less than the importers do, or computes something else."""

from workbench.importers.releases import (  # noqa: F401
    control_flow,
    half_floats,
    misreadings,
    omissions,
    quantization,
    restrictions,
    scales,
    shape_tensors,
    types,
)
