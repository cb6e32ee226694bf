"""These tests need only the core dependencies, cuda-bindings and pytest:

python -m pytest tests/gpu -m gpu -rP --confcutdir=tests/gpu
"""

import pytest

import workbench as wb
from workbench.runners.gpu import gpu_name
from workbench.trt.client import default_target


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    """The device to pass. With `-m gpu` a missing GPU is a failure, so that nobody takes skips for passes."""
    try:
        print(gpu_name(default_target()))
    except wb.WorkbenchError as missing:
        (pytest.fail if pytestconfig.option.markexpr == "gpu" else pytest.skip)(missing.diagnostic.cause)
    return "gpu"
