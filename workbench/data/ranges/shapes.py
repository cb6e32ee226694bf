"""The range of input shapes that an engine must take."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from workbench.data.axes import SharedName
from workbench.data.ranges.shape_syntax import ShapeSpec as ShapeSpec
from workbench.data.ranges.shape_syntax import Sizes, parse_shapes
from workbench.model.loading import Model
from workbench.support.errors import BadInput
from workbench.support.wording import listed, shape_text, suggestion

DimKey = str | tuple[str, int]
"""A dimension is known by its name, or by its input and axis where it has none."""

_PROFILE_KEYS = ("min_shapes", "opt_shapes", "max_shapes", "shapes")
_PROFILE_HINT = """Write them as [{"min_shapes": "n=1", "opt_shapes": "n=4", "max_shapes": "n=8"}, ...]."""


@dataclass(frozen=True)
class ShapeRange:
    """The smallest shape of an input, the one to tune for, and the largest."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(frozen=True)
class ShapeRequest:
    """What the user said of a range. A size that was left unsaid is None."""

    min: Sizes
    opt: Sizes
    max: Sizes

    def around(self, sample: tuple[int, ...]) -> ShapeRange:
        """Take unsaid sizes from `sample`, as far as the said ones allow."""
        rows = []
        for low, best, high, size in zip(self.min, self.opt, self.max, sample, strict=True):
            size = size if low is None else max(size, low)
            size = size if high is None else min(size, high)
            best = size if best is None else best
            rows.append((min(size, best) if low is None else low, best, max(size, best) if high is None else high))
        return ShapeRange(*(tuple(row[bound] for row in rows) for bound in range(3)))


def tensor_inputs(model: Model) -> dict[str, ir.Shape | None]:
    return {str(value.name): value.shape for value in model.ir.graph.inputs if isinstance(value.type, ir.TensorType)}


def dim_key(name: str, axis: int, dim: ir.SymbolicDim) -> DimKey:
    return dim.value or (name, axis)


def resolve_shapes(
    model: Model,
    *,
    shapes: ShapeSpec | None = None,
    min_shapes: ShapeSpec | None = None,
    opt_shapes: ShapeSpec | None = None,
    max_shapes: ShapeSpec | None = None,
    batches: Mapping[str, tuple[int, int]] | None = None,
) -> dict[str, ShapeRequest]:
    """Return the ranges of the inputs that the user spoke about, by their own name or by that of a dimension.

    `batches` are the dimensions that were made dynamic, each with its size at the export and its greatest.
    """
    said = _Statements(tensor_inputs(model))
    low = said.read(min_shapes)
    best = said.read(shapes) | said.read(opt_shapes)
    high = said.read(max_shapes)
    for name, (exported, most) in (batches or {}).items():
        low = {name: 1} | low
        best = {name: max(exported, low[name])} | best
        high = {name: most} | high
    for (lesser, small), (greater, large) in itertools.combinations({"min": low, "opt": best, "max": high}.items(), 2):
        for key, size in small.items():
            if size > large.get(key, size):
                raise BadInput(
                    f"For {_described(key)}, {lesser} ({size}) is above {greater} ({large[key]}).",
                    hint="A profile needs min <= opt <= max.",
                )
    requests = {}
    for name, shape in said.inputs.items():
        dims = [dim if isinstance(dim, int) else dim_key(name, axis, dim) for axis, dim in enumerate(shape or ())]
        if name in said.named or any(dim in sizes for dim in dims for sizes in (low, best, high)):
            requests[name] = ShapeRequest(_sizes_of(dims, low), _sizes_of(dims, best), _sizes_of(dims, high))
    return requests


def _sizes_of(dims: Sequence[int | DimKey], said: Mapping[DimKey, int]) -> Sizes:
    return tuple(dim if isinstance(dim, int) else said.get(dim) for dim in dims)


def resolve_profiles(
    model: Model, profiles: Any, batches: Mapping[str, tuple[int, int]] | None = None
) -> tuple[dict[str, ShapeRequest], ...]:
    """Resolve each profile, a dict of the arguments of `resolve_shapes`. A size that is given only as opt is fixed."""
    if isinstance(profiles, str | Mapping) or not isinstance(profiles, Sequence) or not profiles:
        raise BadInput(f"The profiles are a list of one dict or more, not {profiles!r}.", hint=_PROFILE_HINT)
    resolved = []
    for number, profile in enumerate(profiles):
        if not isinstance(profile, Mapping) or not profile or not set(profile) <= set(_PROFILE_KEYS):
            raise BadInput(f"Profile {number} can't be {profile!r}.", hint=_PROFILE_HINT)
        try:
            requests = resolve_shapes(model, batches=batches, **profile)
        except BadInput as error:
            raise type(error)(replace(error.diagnostic, cause=f"Profile {number}: {error.diagnostic.cause}")) from None
        resolved.append({name: _with_ends(request) for name, request in requests.items()})
    return tuple(resolved)


def _with_ends(request: ShapeRequest) -> ShapeRequest:
    def filled(end: Sizes) -> Sizes:
        return tuple(usual if size is None else size for size, usual in zip(end, request.opt, strict=True))

    return ShapeRequest(filled(request.min), request.opt, filled(request.max))


def shape_profile(model: Model, inputs: Mapping[str, Any], ranges: Mapping[str, ShapeRequest]) -> dict[str, ShapeRange]:
    """Return a range for every dynamic input."""
    profile = {}
    for name, declared in tensor_inputs(model).items():
        if declared is None or declared.is_dynamic():
            sample = inputs[name].shape
            profile[name] = ranges[name].around(sample) if name in ranges else ShapeRange(sample, sample, sample)
    return profile


def _described(key: DimKey) -> str:
    return f"dimension '{key}'" if isinstance(key, str) else f"axis {key[1]} of '{key[0]}'"


class _Statements:
    """A reader of entries as sizes of dimensions. An input of unknown rank takes the first rank that it is given."""

    def __init__(self, inputs: dict[str, ir.Shape | None]) -> None:
        self.inputs = inputs
        self.named: set[str] = set()
        dims = (dim for shape in inputs.values() for dim in shape or () if not isinstance(dim, int))
        self.dimensions = list(dict.fromkeys(dim.value for dim in dims if dim.value))

    def read(self, spec: ShapeSpec | None) -> dict[DimKey, int]:
        sizes = dict[DimKey, int]()
        sources = dict[DimKey, set[str]]()
        if spec is None:
            return sizes
        for name, value in parse_shapes(spec):
            for key, size in self._entry(name, value):
                if sizes.setdefault(key, size) != size:
                    cause = f"The shapes make {_described(key)} both {sizes[key]} and {size}."
                    is_by_input = (
                        isinstance(key, str) and not isinstance(value, int) and key not in sources.get(key, ())
                    )
                    raise SharedName(cause, fix=str(key)) if is_by_input else BadInput(cause)
                sources.setdefault(key, set()).add(name)
        return sizes

    def _entry(self, name: str, value: int | Sizes) -> Iterator[tuple[DimKey, int]]:
        if name in self.dimensions and isinstance(value, int):
            yield name, value
            return
        for target in self._targets(name):
            yield from self._shape(target, (value,) if isinstance(value, int) else value)

    def _targets(self, name: str) -> list[str]:
        if name in self.inputs:
            return [name]
        if name in self.dimensions:
            raise BadInput(f"'{name}' is a dimension, so it takes one size, as in {name}=4.")
        if not name and len(self.inputs) == 1:
            return list(self.inputs)
        if name.count("*") == 1:  # trtexec's wildcard.
            pattern = ".*".join(map(re.escape, name.split("*")))
            if matches := [known for known in self.inputs if re.fullmatch(pattern, known)]:
                return matches
        cause = "A shape needs its input's name."
        if name:
            cause = f"The model has no input or dynamic dimension named '{name}'."
        raise BadInput(
            cause,
            hint=f"{suggestion(name, [*self.inputs, *self.dimensions])}Its inputs are {listed(self.inputs)}, "
            f"and its named dimensions are {listed(self.dimensions)}.",
        )

    def _shape(self, name: str, sizes: Sizes) -> Iterator[tuple[DimKey, int]]:
        self.named.add(name)
        declared = self.inputs[name]
        if declared is None:
            declared = ir.Shape([None] * len(sizes))
            self.inputs[name] = declared
        misfit = f"Input '{name}' is {shape_text(declared)}, so it can't be {shape_text(sizes)}"
        if len(sizes) != len(declared):
            raise BadInput(f"{misfit}: the ranks differ.")
        for axis, (dim, size) in enumerate(zip(declared, sizes, strict=True)):
            if isinstance(dim, int):
                if size not in (dim, None):
                    hint = "Export the model with that axis dynamic."
                    if axis == 0:
                        hint += " Or give the greatest as `dynamic_batch`, --dynamic-batch or the app's Dynamic batch."
                    raise BadInput(f"{misfit}: axis {axis} is fixed.", hint=hint)
            elif size is not None:
                yield dim_key(name, axis, dim), size
