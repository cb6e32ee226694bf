"""Products, powers, norms and rankings of integers, where TensorRT's layer takes only floats."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

from workbench.network.dtypes import FLOAT32, INDICES, INT64, is_float
from workbench.network.layers.matrix import subscripts
from workbench.network.types import normal_axes, normal_axis
from workbench.rewrites.blocks.contraction import Operand, diagonal
from workbench.rewrites.blocks.integers import integer_total, power_of_integers, summed_products
from workbench.rewrites.blocks.sizes import (
    arange,
    cut,
    entries,
    expand,
    move_axis,
    product,
    reshape,
    settled,
    size,
    sizes,
    transpose,
    unsqueeze,
)
from workbench.rewrites.blocks.sorting import sorted_order
from workbench.rewrites.registry import rewrite
from workbench.rewrites.rewriter import Ref, Rewriter
from workbench.rewrites.rules.later_operators import for_releases
from workbench.targets import features

_POWERS_OF_E = [math.ceil(Decimal(n).exp()) for n in range(1, 44)]


@rewrite("MatMul")
def integer_matmul_as_sum(op: Rewriter, a: Ref, b: Ref) -> Ref | None:
    """Multiplies the integers pair by pair and adds them up."""
    if a.dtype not in INDICES:
        return None
    if b.rank == 1:
        return summed_products(a, b)
    columns = move_axis(b, -2, -1)
    return summed_products(a, columns) if a.rank == 1 else summed_products(unsqueeze(a, -2), unsqueeze(columns, -3))


@rewrite("Einsum")
def integer_einsum_as_sum(op: Rewriter, *inputs: Ref, equation: str) -> Ref | None:
    """Multiplies the integers pair by pair and adds them up, two operands at a time."""
    if inputs[0].dtype not in INDICES:
        return None
    terms, result = subscripts(equation, [x.rank for x in inputs])
    (letters, y), *rest = [diagonal(term, x) for term, x in zip(terms, inputs, strict=True)]
    for done, operand in enumerate(rest, 1):
        needed = result + "".join(later for later, _ in rest[done:])
        letters, y = _contracted((letters, y), operand, needed)
    letters, y = _summed_over_others((letters, y), result)
    return transpose(y, *map(letters.index, result))


@rewrite("Einsum", "Gemm", offered=True)
def multiply_integers_as_floats(op: Rewriter, first: Ref, *others: Ref | None, **_: Any) -> Ref | None:
    """Multiplies in float32, which is faster, and right only for small integers."""
    if first.dtype not in INDICES:
        return None
    op.caveat("Sums above 2^24 are rounded, and so are factors above 2^11 where TensorRT uses TF32.")
    return op.again(*(x and x.astype(FLOAT32) for x in (first, *others)))[0].astype(first.dtype)


@rewrite("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def reduce_integers_as_floats(op: Rewriter, x: Ref, *axes: Ref, keepdims: bool = True, **given: Any) -> Ref | None:
    """Takes the root or the logarithm in float32, and keeps to integers for what that would round."""
    if x.dtype not in INDICES:
        return None
    listed = axes[0].numpy("the axes").tolist() if axes and axes[0] and 0 not in axes[0].shape else given.get("axes")
    chosen = list(normal_axes(listed or (() if given.get("noop_with_empty_axes") else range(x.rank)), x.rank))
    kept = [axis for axis in range(x.rank) if axis not in chosen]
    lengths = sizes(x)
    rows = reshape(transpose(x, *kept, *chosen), [product(lengths[n] for n in group) for group in (kept, chosen)])
    if op.node.op_type == "ReduceL2":
        y = _root_of_squares(rows)
    elif op.node.op_type == "ReduceLogSum":
        y = _logarithm_of_sum(rows)
    else:
        y = _logarithm_of_exponentials(rows)
    return reshape(y, [1 if axis in chosen else n for axis, n in enumerate(lengths) if keepdims or axis in kept])


@rewrite("Pow")
@for_releases
def power_without_integers(op: Rewriter, base: Ref, exponent: Ref) -> Ref | None:
    """Raises an integer to a whole power by multiplying, and casts the integer exponent of a float."""
    if is_float(base.dtype):
        return None if is_float(exponent.dtype) else _power_of_float(base, exponent)
    return power_of_integers(base, exponent)


@rewrite("TopK", "ArgMax", "ArgMin")
@for_releases
def rank_integers_as_floats(op: Rewriter, x: Ref, count: Ref | None = None, **given: Any) -> list[Ref] | None:
    """Marks the extreme integer with a float and finds that mark. For a TopK it sorts the integers."""
    if x.dtype not in INDICES:
        return None
    if op.node.op_type != "TopK":
        extreme = op.make(op.node.op_type.replace("Arg", "Reduce"), x, [given.get("axis", 0)])
        marks = op.Equal(x, extreme).astype(FLOAT32)
        return op.again(marks if op.node.op_type == "ArgMax" else -marks)
    axis = normal_axis(given.get("axis", -1), x.rank)
    values = move_axis(x, axis, -1)
    length = size(values, -1)
    keys = op.Reshape(-1 - values if given.get("largest", 1) else values, [-1, 1])
    lanes = unsqueeze(arange(op, size(keys, 0)) / length, 1).astype(x.dtype)
    order = reshape(op.Mod(sorted_order(op.Concat(lanes, keys, axis=1)), length), sizes(values))
    positions = move_axis(cut(order, -1, 0, given["k"] if count is None else entries(count)[0]), -1, axis)
    return [op.GatherElements(x, positions, axis=axis), positions]


def _summed_over_others(operand: Operand, needed: str) -> Operand:
    term, x = operand
    for axis in reversed(range(len(term))):
        if term[axis] not in needed:
            x = integer_total(x, axis)
    return "".join(letter for letter in term if letter in needed), x


def _contracted(a: Operand, b: Operand, needed: str) -> Operand:
    """Return the product of two operands, summed over the letters that are not `needed`."""
    pair = [_summed_over_others(a, needed + b[0]), _summed_over_others(b, needed + a[0])]
    letters = list(dict.fromkeys(pair[0][0] + pair[1][0]))
    kept = "".join(letter for letter in letters if letter in needed)
    order = [*kept, *(letter for letter in letters if letter not in needed)]
    lined_up = []
    for term, x in pair:
        turned = transpose(x, *(term.index(letter) for letter in order if letter in term))
        lined_up.append(unsqueeze(turned, *(axis for axis, letter in enumerate(order) if letter not in term)))
    left, right = lined_up
    if len(kept) == len(order):
        return kept, left * right
    flat = []
    for x, other in ((left, right), (right, left)):
        # An axis of 1 must be stretched before it is merged with others.
        is_alike = x.shape[len(kept) :] == other.shape[len(kept) :]
        full = x if is_alike else expand(x, sizes(other, len(kept)))
        flat.append(reshape(full, [*sizes(full, 0, len(kept)), product(sizes(full, len(kept)))]))
    return kept, summed_products(*flat)


def _root_of_squares(rows: Ref) -> Ref:
    op = rows.op
    has_int64 = op.site.target.has(features.INT64)
    bits = 31 if has_int64 else 15
    if rows.dtype == INT64 or not has_int64:
        op.caveat(f"An extreme norm, of 2^{bits} or more, is rounded to float32.")
    rounded = op.ReduceL2(rows.astype(FLOAT32), [1], keepdims=0)
    is_small = rounded < 1.25 * 2.0**bits
    small = op.Where(unsqueeze(is_small, 1), rows.astype(INT64), 0)
    squares = integer_total(small * small, 1)
    root = op.Where(is_small, op.Max(rounded, 1), 1).astype(INT64)
    # Newton's steps end on the whole root, or one above it.
    for _ in range(2):
        root = op.Max((root + squares / root) / 2, 1)
    root = root - (root * root > squares).astype(INT64)
    return op.Where(is_small, root, rounded.astype(INT64)).astype(rows.dtype)


def _logarithm_of_sum(rows: Ref) -> Ref:
    """Count the powers of e that the sum reaches."""
    op = rows.op
    steps = _POWERS_OF_E if op.site.target.has(features.INT64) else [n for n in _POWERS_OF_E if n < 2**31]
    reached = unsqueeze(integer_total(rows.astype(INT64), 1), 1) >= steps
    return op.ReduceSum(reached.astype(rows.dtype), [1], keepdims=0)


def _logarithm_of_exponentials(rows: Ref) -> Ref:
    op = rows.op
    peak = op.ReduceMax(rows, [1])
    # Halves can't overflow when subtracted, and tell which elements are too far below the peak to count.
    is_far = peak / 2 - rows / 2 > 64
    below = op.Where(is_far, peak, rows) - peak
    terms = op.Where(is_far, 0, op.Exp(below.astype(FLOAT32)))
    excess = op.Log(op.ReduceSum(terms, [1]))
    y = peak + op.Floor(excess).astype(rows.dtype)
    # A cast cuts towards zero.
    has_fraction = excess > op.Floor(excess)
    return op.Squeeze(y + ((y < 0) & has_fraction).astype(rows.dtype), [1])


def _power_of_float(base: Ref, exponent: Ref) -> Ref:
    op = base.op
    wide = base.astype(FLOAT32)
    y = op.Pow(wide, settled(exponent.astype(FLOAT32)))
    if not exponent.is_constant or (abs(exponent.numpy().astype(float)) > 2**24).any():
        # float32 rounds a large odd exponent to an even one.
        y = op.Where(op.Equal(op.Mod(exponent, 2), 1) & (wide < 0), -op.Abs(y), y)
    return y.astype(base.dtype)
