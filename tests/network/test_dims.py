"""Symbolic sizes against Python's integers, over random expressions."""

import operator
import random

import pytest

from workbench.network import dims

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (dims.minimum, min),
    (dims.maximum, max),
]
A, B = dims.symbol("a"), dims.symbol("b")


def _expression(rng, values, depth):
    """A random expression, and its value as plain integers give it."""
    if depth == 0 or rng.random() < 0.2:
        name, number = rng.choice(list(values)), rng.randint(-4, 8)
        atom = dims.fresh_integer(name) if name == "i" else dims.symbol(name)
        return (atom, values[name]) if rng.random() < 0.55 else (number, number)
    (a, x), (b, y) = _expression(rng, values, depth - 1), _expression(rng, values, depth - 1)
    symbolic, plain = rng.choice(OPERATIONS if y else OPERATIONS[:3])
    return symbolic(a, b), plain(x, y)


@pytest.mark.parametrize("seed", range(8))
def test_values_bounds_and_comparisons_are_true(seed):
    rng = random.Random(seed)
    for _ in range(500):
        values = {"a": rng.randint(0, 9), "b": rng.randint(0, 40), "i": rng.randint(-9, 9)}
        (a, x), (b, y) = _expression(rng, values, 3), _expression(rng, values, 2)
        assert dims.evaluate(a, values) == x or "?" in str(a), (a, values)
        low, high = dims.bounds(a)
        assert low <= x <= high, (a, values)
        assert x <= y or not dims.at_most(a, b), (a, b, values)
        assert x != y or not dims.differ(a, b), (a, b, values)


@pytest.mark.parametrize(
    ("size", "same"),
    [
        ((A + B) * 2 - B, A + A + B),
        (A * B * 6 // (B * 2), 3 * A),
        (A // 2 // 3, A // 6),
        (dims.maximum(A + 1, 0), A + 1),
    ],
)
def test_equal_sizes_have_one_form(size, same):
    assert size == same
