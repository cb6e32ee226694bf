"""The least that can run on a GPU. If this fails, the other tests have nothing to say."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import parsed


@pytest.mark.gpu
def test_one_relu(gpu):
    x = np.float32([-2, -1, 1, 2])
    bench = wb.load(parsed("g (float[4] x) => (float[4] y) { y = Relu(x) }"), {"x": x})
    np.testing.assert_array_equal(bench.run(device=gpu)["y"], [0, 0, 1, 2])
