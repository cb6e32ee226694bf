"""Work that is shared among the cores gives what NumPy gives."""

import numpy as np
import pytest

from workbench.network.halves import from_half, to_half
from workbench.network.parallel import matmul
from workbench.support import threads

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    monkeypatch.setattr(threads, "_LEAST_SECONDS_OF_A_PART", 1e-15)


def test_every_half_is_widened_exactly():
    np.testing.assert_array_equal(from_half(EVERY_HALF).view(np.uint32), EVERY_HALF.astype(np.float32).view(np.uint32))


def test_rounding_has_numpys_bits_at_every_half_and_on_both_sides_of_every_tie():
    steps = np.unique(np.abs(EVERY_HALF[np.isfinite(EVERY_HALF)])).astype(np.float32)
    ties = (steps + np.append(steps[1:], np.float32(2**16))) / 2
    near = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e-45])])
    for x in (near, -near, np.float32([1, np.nan, np.inf, -1e9])):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(to_half(x).view(np.uint16), x.astype(np.float16).view(np.uint16))


def test_a_transposed_array_keeps_its_order():
    x = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32).T
    np.testing.assert_array_equal(to_half(x), x.astype(np.float16), strict=True)


@pytest.mark.parametrize(
    "shapes", [((7, 5), (5, 2)), ((2, 5), (5, 7)), ((3, 1, 4, 5), (2, 5, 4)), ((0, 5), (5, 4)), ((4, 0), (0, 4))]
)
def test_a_product_in_parts_is_the_whole_product(shapes):
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


def test_an_error_in_another_thread_is_raised():
    def work(part):
        if part.start:
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.in_parts(work, 9, 1.0)
