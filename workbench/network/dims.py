"""Symbolic integers in a canonical form, so that equal sizes compare equal and keep their names.

An expression is a polynomial over atoms: symbols, and the floor divisions, minima and maxima that don't simplify.
`str` gives the text that identifies it. `format`, and so an f-string, gives the one to read, in which an unknown size
is named after the node that it comes from.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

# Longer expressions teach nothing and cost time, so they become a fresh symbol.
_LONGEST_TEXT = 160
_MOST_FACTORS = 1024
_LONGEST_SHOWN = 48
"""A longer formula is read under the name of the node that first needed it."""
_MOST_CASE_SPLITS = 1
_fresh_numbers = itertools.count(1)


@dataclass(slots=True)
class SizeNames:
    """The names that one conversion has given to sizes so far."""

    counts: Counter[str] = field(default_factory=Counter)
    """How many are named after each node."""
    formulas: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The name of each long formula."""


@dataclass(slots=True)
class SizeSource:
    """A size source is a node or an input, after which unknown sizes are named."""

    name: str
    given: SizeNames = field(default_factory=SizeNames)

    def next_name(self) -> tuple[str, int]:
        self.given.counts[self.name] += 1
        return self.name, self.given.counts[self.name]

    def name_of(self, formula: str) -> tuple[str, int]:
        if formula not in self.given.formulas:
            self.given.formulas[formula] = self.next_name()
        return self.given.formulas[formula]


size_source: ContextVar[SizeSource | None] = ContextVar("size_source", default=None)
"""What new unknown sizes are named after."""


@dataclass(frozen=True, order=True)
class _Atom:
    text: str
    kind: str = "symbol"
    arguments: tuple[Dim, ...] = field(default=(), compare=False)
    low: float = field(default=0, compare=False)
    high: float = field(default=math.inf, compare=False)
    from_sizes: bool = field(default=True, compare=False)
    limit: Dim | None = field(default=None, compare=False)
    """For a size that depends on data, the size that it can't pass."""
    source: tuple[str, int] | None = field(default=None, compare=False)
    """For an unknown size, the node that it comes from, and its number among those of that node."""


_Product: TypeAlias = tuple[_Atom, ...]


@dataclass(frozen=True, repr=False)
class Expression:
    """An integer that is known only at run time. `==` compares the form, not the value."""

    terms: tuple[tuple[_Product, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _collect((*self.terms, *_terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        if not isinstance(other, int) and _factors(self) * _factors(other) > _MOST_FACTORS:
            return fresh_size() if is_size(self) and is_size(other) else fresh_integer()
        return _collect((tuple(sorted(p + q)), a * b) for p, a in self.terms for q, b in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_div(other, self)

    def __repr__(self) -> str:
        return self._text

    def __format__(self, spec: str) -> str:
        text = self._written(_readable)
        cases = sorted(_cases_of_minimum(self), key=lambda case: isinstance(case, int))
        if cases and isinstance(cases[1], int):
            text = min(text, f"min({cases[0]}, {cases[1]})", key=len)
        return format(text, spec)

    @cached_property
    def _text(self) -> str:
        return self._written(lambda atom: atom.text)

    def _written(self, name_of: Callable[[_Atom], str]) -> str:
        text = ""
        for product, factor in sorted(self.terms, key=lambda term: (not term[0], term[1] < 0)):
            alone = len(product) == 1 and factor == 1
            names = [name_of(a) if alone or a.kind != "div" else f"({name_of(a)})" for a in product]
            body = "*".join(names if abs(factor) == 1 and names else [str(abs(factor)), *names])
            if factor < 0:
                text += "-"
            elif text:
                text += "+"
            text += body
        return text


Dim: TypeAlias = int | Expression
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Expression:
    """Return a named size. Two sizes of one name are equal, as ONNX and TensorRT both assume."""
    return _of(_Atom(name))


def fresh_size() -> Expression:
    return _fresh("symbol", 0, math.inf)


def fresh_size_up_to(limit: Dim) -> Expression:
    """Return a new symbol for a number of elements that data picks out of `limit`."""
    return _fresh("symbol", 0, bounds(limit)[1], limit=limit)


def fresh_integer(name: str | None = None) -> Expression:
    """Return a symbol for a value read from a tensor, which unlike a size may be negative."""
    if name:
        return _of(_Atom(name, "integer", low=-math.inf, from_sizes=False))
    return _fresh("integer", -math.inf, math.inf, from_sizes=False)


def _fresh(kind: str, low: float, high: float, *, from_sizes: bool = True, limit: Dim | None = None) -> Expression:
    source = size_source.get()
    place = source.next_name() if source else None
    return _of(_Atom(f"?{next(_fresh_numbers)}", kind, (), low, high, from_sizes, limit, place))


def _readable(atom: _Atom) -> str:
    if atom.source:
        name, number = atom.source
        return f"?({name})" if number == 1 else f"?({name} #{number})"
    if not atom.arguments:
        return atom.text
    a, b = atom.arguments
    if atom.kind == "div":
        return f"{_grouped(a, format)}//{_grouped(b, format)}"
    if atom.kind == "max" and b == 0 and is_symbol(a):  # This is an unknown number, used as a size.
        return f"{a}"
    return f"{atom.kind}({a}, {b})"


def bounds(dim: Dim, ranges: Mapping[str, tuple[float, float]] | None = None) -> tuple[float, float]:
    """Return the least and the greatest value that `dim` can have, as far as is known, with its symbols in `ranges`."""
    if isinstance(dim, int):
        return dim, dim
    low = high = 0.0
    for product, factor in dim.terms:
        ends: list[float] = [factor]
        for atom in product:
            corners = [x * y if x and y else 0 for x in ends for y in _atom_bounds(atom, ranges)]
            ends = [min(corners), max(corners)]
        low = low + ends[0]
        high = high + ends[-1]
    return low, high


def _atom_bounds(atom: _Atom, ranges: Mapping[str, tuple[float, float]] | None) -> tuple[float, float]:
    if not ranges:
        return atom.low, atom.high
    if atom.limit is not None and atom.text not in ranges:
        return atom.low, bounds(atom.limit, ranges)[1]
    if not atom.arguments:
        return ranges.get(atom.text, (atom.low, atom.high))
    a, b = (bounds(argument, ranges) for argument in atom.arguments)
    if atom.kind != "div":
        low, high = map(min if atom.kind == "min" else max, a, b)
        return low, high
    if a[0] >= 0 and b[0] > 0 and a[1] + b[1] < math.inf:
        return a[0] // b[1], a[1] // b[0]
    return atom.low, atom.high


def symbols_in(*sizes: Dim) -> set[str]:
    atoms = (atom for dim in sizes for product, _ in _terms(dim) for atom in product)
    return {name for atom in atoms for name in (symbols_in(*atom.arguments) if atom.arguments else [atom.text])}


def names_in(*sizes: Dim) -> list[str]:
    """Return the symbols in these sizes once each, as they are read."""
    atoms = (atom for dim in sizes for product, _ in _terms(dim) for atom in product)
    found = (names_in(*atom.arguments) if atom.arguments else [_readable(atom)] for atom in atoms)
    return list(dict.fromkeys(name for names in found for name in names))


def is_symbol(dim: Dim) -> bool:
    atom = _lone_atom(dim)
    return atom is not None and not atom.arguments


def depends_on_data(dim: Dim) -> bool:
    """Return whether `dim` counts elements that data picks, as the length of `x[mask]` does."""
    atoms = (atom for product, _ in _terms(dim) for atom in product)
    return any(atom.limit is not None or any(map(depends_on_data, atom.arguments)) for atom in atoms)


def is_size(dim: Dim) -> bool:
    """Return whether `dim` can be taken for a size, and so is not one of Reshape's negative markers."""
    if isinstance(dim, int):
        return dim >= 0
    low, high = bounds(dim)
    return low >= 0 or (high > 0 and is_from_sizes(dim))


def at_most(a: Dim, b: Dim) -> bool:
    """Return whether `a <= b` is certain."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    if a == b or _is_never_negative(b - a, _MOST_CASE_SPLITS):
        return True
    if (atom := _lone_atom(a)) and atom.kind == "min" and any(at_most(x, b) for x in atom.arguments):
        return True
    atom = _lone_atom(b)
    return atom is not None and atom.kind == "max" and any(at_most(a, x) for x in atom.arguments)


def _is_never_negative(dim: Dim, splits: int) -> bool:
    """Tell from the bounds, or else by trying both cases of a maximum that is subtracted or a minimum that is added."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or not splits:
        return low >= 0
    cases = _cases_of_minimum(dim)
    return bool(cases) and all(_is_never_negative(case, splits - 1) for case in cases)


def _cases_of_minimum(dim: Dim) -> list[Dim]:
    """Return two sizes of which `dim` is the smaller, or none. Those of `n - max(a, b)` are `n - a` and `n - b`."""
    terms = _terms(dim)
    for product, factor in terms if len(terms) > 1 else ():
        if len(product) == 1 and product[0].kind == ("min" if factor > 0 else "max"):
            rest = _collect(term for term in terms if term[0] != product)
            return [rest + factor * argument for argument in product[0].arguments]
    return []


def differ(a: Dim, b: Dim) -> bool:
    """Return whether `a != b` is certain."""
    low, high = bounds(a - b)
    return low > 0 or high < 0


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    if at_most(b, a):
        return a
    return _extreme("max", a, b)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """Return `a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def volume(shape: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def evaluate(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """Return the value of `dim` for the given symbols, or None if it needs another. Arrays of sizes give an array."""
    if isinstance(dim, int):
        return dim
    total = 0
    for product, factor in dim.terms:
        for atom in product:
            if (value := _evaluate_atom(atom, sizes)) is None:
                return None
            factor = factor * value
        total = total + factor
    return total


def substituted(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Return `dim` with `values` in the place of those symbols."""
    if symbols_in(dim).isdisjoint(values):
        return dim
    total: Dim = 0
    for product, factor in _terms(dim):
        total = total + factor * volume(_substituted_atom(atom, values) for atom in product)
    return total


def _substituted_atom(atom: _Atom, values: Mapping[str, Dim]) -> Dim:
    if not atom.arguments:
        return values.get(atom.text, _of(atom))
    a, b = (substituted(argument, values) for argument in atom.arguments)
    if atom.kind == "div":
        return _floor_div(a, b)
    return minimum(a, b) if atom.kind == "min" else maximum(a, b)


def _evaluate_atom(atom: _Atom, sizes: Mapping[str, Any]) -> Any:
    if not atom.arguments:
        return sizes.get(atom.text)
    a, b = (evaluate(argument, sizes) for argument in atom.arguments)
    if a is None or b is None:
        return None
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        if atom.kind == "div":
            return a // np.where(b, b, 1)
        return np.minimum(a, b) if atom.kind == "min" else np.maximum(a, b)
    if atom.kind == "div":
        return a // b if b else None
    return min(a, b) if atom.kind == "min" else max(a, b)


def _of(atom: _Atom) -> Expression:
    return Expression((((atom,), 1),))


def _terms(dim: Dim) -> tuple[tuple[_Product, int], ...]:
    return dim.terms if isinstance(dim, Expression) else (((), int(dim)),)


def _factors(dim: Dim) -> int:
    return sum(len(product) for product, _ in _terms(dim))


def _collect(terms: Iterable[tuple[_Product, int]]) -> Dim:
    total: dict[_Product, int] = {}
    for product, factor in terms:
        total[product] = total.get(product, 0) + factor
    kept = tuple(sorted(term for term in total.items() if term[1]))
    return Expression(kept) if any(product for product, _ in kept) else total.get((), 0)


def _lone_atom(dim: Dim) -> _Atom | None:
    match _terms(dim):
        case (((atom,), 1),):
            return atom
    return None


def is_from_sizes(dim: Dim) -> bool:
    return all(atom.from_sizes for product, _ in _terms(dim) for atom in product)


def _compound(kind: str, text: str, a: Dim, b: Dim, low: float, high: float) -> Expression:
    from_sizes = is_from_sizes(a) and is_from_sizes(b)
    if len(text) > _LONGEST_TEXT:
        return _fresh("symbol", low, high, from_sizes=from_sizes)
    place = None
    if len(text) > _LONGEST_SHOWN and (source := size_source.get()):
        place = source.name_of(text)
    return _of(_Atom(text, kind, (a, b), low, high, from_sizes, None, place))


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    a, b = sorted((a, b), key=lambda dim: (isinstance(dim, int), str(dim)))
    low, high = map(min if kind == "min" else max, bounds(a), bounds(b))
    return _compound(kind, f"{kind}({a!s}, {b!s})", a, b, low, high)


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """Return `a / b` by long division of polynomials, or None if that leaves a remainder."""

    def leading(dim: Dim) -> tuple[_Product, int]:
        return max(_terms(dim), key=lambda term: (len(term[0]), term[0][::-1]))

    divisor, scale = leading(b)
    quotient: Dim = 0
    while a != 0:
        product, factor = leading(a)
        if factor % scale or Counter(divisor) - Counter(product):
            return None
        term = _collect([(tuple(sorted((Counter(product) - Counter(divisor)).elements())), factor // scale)])
        quotient = quotient + term
        a = a - term * b
    return quotient


def _floor_div(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return fresh_integer()
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, int):
        return _floor_div_by_constant(a, b) if b > 0 else _floor_div_by_constant(-a, -b)
    never_negative = bounds(a)[0] >= 0 and bounds(b)[0] >= 0
    return _compound("div", f"{_grouped(a)}//{_grouped(b)}", a, b, 0 if never_negative else -math.inf, math.inf)


def _floor_div_by_constant(a: Dim, b: int) -> Dim:
    whole = _collect((p, factor // b) for p, factor in _terms(a) if factor % b == 0 or not p)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(factor for product, factor in rest.terms if product))
    rest = _collect((product, factor // common) for product, factor in rest.terms)
    b = b // common
    offset = dict(_terms(rest)).get((), 0)
    inner = _lone_atom(rest - offset)
    if inner and inner.kind == "div":
        dividend, step = inner.arguments
        if isinstance(step, int):
            return whole + (dividend + offset * step) // (step * b)
    low, high = (end // b if math.isfinite(end) else end for end in bounds(rest))
    return whole + _compound("div", f"{_grouped(rest)}//{b}", rest, b, low, high)


def _grouped(dim: Dim, write: Callable[[Dim], str] = str) -> str:
    atom = _lone_atom(dim)
    return write(dim) if isinstance(dim, int) or (atom and atom.kind != "div") else f"({write(dim)})"
