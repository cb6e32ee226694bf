"""The stages of a model: choosing them, running them in turn, and the shapes that each must take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.conversion.conversion import Conversion
from workbench.model.schemas import numpy_dtype
from workbench.network import dims
from workbench.network.dtypes import Array, rounded
from workbench.network.sources import is_size_like
from workbench.network.types import show
from workbench.repair.folding import fold_all
from workbench.repair.masks import compute_all_rows
from workbench.repair.mended import Mended, mended_model
from workbench.repair.stages import Stage, split
from workbench.rewrites.passes import FOLD_ALL, KEEP_ON_HOST, SPLIT_AT_SIZE
from workbench.rewrites.registry import Change
from workbench.support.errors import Unsupported
from workbench.trt.engine import Bounds, BuildOptions

# Nothing bounds a size that depends on data, so an engine takes this many times the sample's, or the floor.
_HEADROOM, _LEAST_MAXIMUM = 4, 1024


@dataclass(frozen=True)
class Chain:
    stages: Sequence[Stage]
    changes: Sequence[Change]
    mended: Mended

    def run(self, inputs: Mapping[str, Array], run_stage: Callable[[int, dict[str, Array]], Any]) -> dict[str, Array]:
        """Every stage's inputs and outputs, by name."""
        values = dict(inputs)
        for number in range(len(self.stages)):
            values |= run_stage(number, self.feeds(number, values))
        return values

    def feeds(self, number: int, values: Mapping[str, Array]) -> dict[str, Array]:
        """A rewrite may have changed an input's type."""
        feeds = {}
        for declared in self.stages[number].model.graph.inputs:
            given = values[declared.name or ""]
            is_numeric = isinstance(given, np.ndarray) and given.dtype.kind not in "OSU" and declared.dtype
            feeds[declared.name or ""] = rounded(given, numpy_dtype(declared.dtype or 0)) if is_numeric else given
        return feeds

    def options(self, number: int, values: Mapping[str, Array], whole: BuildOptions, *, roomy: bool) -> BuildOptions:
        """The whole model's profile, carried over to a stage. `roomy` widens the sizes that depend on data."""
        feeds = self.feeds(number, values)
        ends = self._symbol_values(whole)
        shapes, held = dict(whole.shapes), dict(whole.values)
        exact = BuildOptions.around(feeds, whole.target, {}).values
        for declared in self.stages[number].model.graph.inputs:
            name = declared.name or ""
            if name in self._model_inputs or name not in self.mended.values:
                continue
            sizes = self.mended.values[name].type.shape
            if not all(isinstance(size, int) for size in sizes):
                shapes[name] = _bounds(sizes, feeds[name].shape, ends, roomy)
            if name in exact and name not in held and is_size_like(self.mended.values[name]):
                held[name] = _bounds([dims.fresh_size()] * feeds[name].size, exact[name][1], ends, roomy)
        return replace(whole, shapes=shapes, values=held)

    def profiles(self, number: int, values: Mapping[str, Array], whole: BuildOptions) -> list[BuildOptions]:
        """What to build a stage for, in turn: room for other data, and if that fails, the sample's sizes alone."""
        roomy, exact = (self.options(number, values, whole, roomy=roomy) for roomy in (True, False))
        return [roomy] if roomy == exact else [roomy, exact]

    def handed_ranges(self, number: int, options: BuildOptions) -> list[str]:
        names = (value.name or "" for value in self.stages[number].model.graph.inputs)
        ranges = {n: options.values[n] for n in names if n in options.values and n not in self._model_inputs}
        return [
            f"Stage {number + 1} was built for '{name}' from {show(low)} to {show(high)}."
            for name, (low, _, high) in ranges.items()
        ]

    @property
    def _model_inputs(self) -> set[str | None]:
        return {value.name for value in self.mended.model.graph.inputs}

    def _symbol_values(self, whole: BuildOptions) -> list[dict[str, int]]:
        known = {name: self.mended.values[name].type.shape for name in whole.shapes if name in self.mended.values}
        return [
            {str(s): n for name, sizes in known.items() for s, n in zip(sizes, whole.shapes[name][end], strict=True)}
            for end in range(3)
        ]


def _bounds(sizes: Sequence[dims.Dim], sample: Sequence[int], ends: Sequence[dict[str, int]], roomy: bool) -> Bounds:
    axes = []
    for size, seen in zip(sizes, sample, strict=True):
        known = [value for end in ends if (value := dims.evaluate(size, end)) is not None]
        guessed = [min(seen, 1), seen, max(_HEADROOM * seen, _LEAST_MAXIMUM)] if roomy else [seen] * 3
        axes.append(sorted(known) if len(known) == 3 else guessed)
    least, usual, greatest = (tuple(axis[end] for axis in axes) for end in range(3))
    return least, usual, greatest


def candidate_chains(conversion: Conversion, *, fold: bool = False) -> Iterator[Chain]:
    """The ways to stage the mended model, the one with the fewest cuts first."""
    host = _host_nodes(conversion)
    mended = mended_model(conversion)
    compute_all_rows(mended, conversion)
    if fold or conversion.choices.allow(FOLD_ALL):
        fold_all(mended)
        mended.changes.append(FOLD_ALL.at(""))
    changes = [change for change in mended.changes if change.rule != SPLIT_AT_SIZE.name]
    changes += [KEEP_ON_HOST.at(step.node) for step in conversion.steps if step.status == "unsupported"]
    uncut = split(mended, conversion.sources, at_sizes=False, host=host)
    if all(stage.on_host for stage in uncut):
        raise conversion.refusal()
    yield Chain(uncut, changes, mended)
    if mended.sizes_from_data:
        cuts = [SPLIT_AT_SIZE.at(name) for name in mended.sizes_from_data]
        yield Chain(split(mended, conversion.sources, at_sizes=True, host=host), [*changes, *cuts], mended)


def _host_nodes(conversion: Conversion) -> set[str]:
    if not conversion.blockers:
        return set()
    refusal = conversion.refusal()
    if not isinstance(refusal, Unsupported) or any(step.status == "invalid" for step in conversion.steps):
        raise refusal
    if not conversion.choices.allow(KEEP_ON_HOST):
        offer = f"Or cut the model so that this part stays on the host: apply '{KEEP_ON_HOST.name}'."
        diagnostic = refusal.diagnostic
        hint = f"{diagnostic.hint} {offer}".strip()
        raise Unsupported(replace(diagnostic, hint=hint, fix=diagnostic.fix or KEEP_ON_HOST.name))
    return {inner.node for step in conversion.steps for inner in step.walk() if not inner.converted}
