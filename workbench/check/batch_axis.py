"""Whether the first axis of a model's inputs counts independent samples. It may as well be time."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from functools import cached_property

import numpy as np

from workbench.check import tolerances
from workbench.check.output_forms import forms_of
from workbench.compile.program import Program
from workbench.data.metrics.arrays import is_numeric
from workbench.data.metrics.difference import difference
from workbench.devices.cpu import Emulation
from workbench.network import dims
from workbench.network.dtypes import Array
from workbench.network.graph import Call, Network, Value
from workbench.network.layers.layout import Shape
from workbench.network.layers.reduction import Cumulative, Normalization, Reduce, SoftMax, TopK
from workbench.network.layers.windows import Windowed
from workbench.support.errors import BadInput


class BatchAxis:
    """The graph can show that samples meet. Where it does not, a sample must give alone what it gives among others."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._holds: bool | None = None

    @property
    def symbols(self) -> set[str]:
        """The sizes of the inputs' first axes, unless samples are known to meet along them."""
        return set() if self._is_mixed or self._holds is False else self._leading

    @cached_property
    def joins_images(self) -> bool:
        """Whether the model takes images and lists what it finds in all of them together, as a detector may."""
        program = self._program
        inputs = (program.values.get(value.name or "") for value in program.original.graph.inputs)
        takes_images = any(x and x.type.rank == 4 and dims.symbols_in(x.type.shape[0]) for x in inputs)
        forms = forms_of(program, is_lowered=True).values()
        return takes_images and any(form.rows and form.rows.axis == 0 for form in forms)

    @cached_property
    def _leading(self) -> set[str]:
        values = (self._program.values.get(value.name or "") for value in self._program.original.graph.inputs)
        return dims.symbols_in(*(value.type.shape[0] for value in values if value and value.type.shape))

    @cached_property
    def _is_mixed(self) -> bool:
        networks = (stage.network.pruned() for stage in self._program.stages if stage.network)
        return any(_mixes_anywhere(network, self._leading) for network in networks)

    def holds(self, inputs: Mapping[str, Array], along: Collection[str], *, is_fixed: bool) -> bool:
        """Tell whether the rows of the inputs named `along` are samples. The first answer stands for all data."""
        if self._holds is None:
            self._holds = not self._is_mixed and self._gives_the_same_alone(inputs, along, is_fixed)
        return self._holds

    def _gives_the_same_alone(self, inputs: Mapping[str, Array], along: Collection[str], is_fixed: bool) -> bool:
        count = len(inputs[next(iter(along))])
        copies = count if is_fixed else 1
        last = {name: inputs[name][[-1] * copies] for name in along}
        try:
            together = Emulation().run(self._program, inputs)
            alone = Emulation().run(self._program, {**inputs, **last})
        except BadInput:
            return False
        by_sample = {}
        for name, array in together.items():
            if is_numeric(array) and array.ndim and len(array) * copies == len(alone[name]) * count:
                by_sample[name] = np.concatenate([array[len(array) - len(array) // count :]] * copies)
            elif not np.array_equal(array, alone[name]):
                return False
        found = difference(alone, by_sample)
        return found is not None and found.relative_l2 < tolerances.SAME_SAMPLE


def _mixes_anywhere(network: Network, symbols: set[str]) -> bool:
    from_data: set[Value | None] = set(network.inputs.values())
    for call in network.calls:
        if isinstance(call.layer, Shape) or from_data.isdisjoint(call.inputs):
            continue
        from_data.update(call.outputs)
        if mixes(call, from_data, symbols):
            return True
    return False


def mixes(call: Call, from_data: Container[Value | None], symbols: set[str]) -> bool:
    """Tell whether a layer sums data along those sizes, slides along them, or pairs them with themselves."""
    first = call.inputs[0]
    if (
        first is not None
        and first in from_data
        and axes_with(first, symbols) & axes_worked_along(call, first.type.rank)
    ):
        return True
    return any(len(axes_with(value, symbols)) > 1 for value in call.outputs)


def axes_with(value: Value, symbols: set[str]) -> set[int]:
    return {axis for axis, size in enumerate(value.type.shape) if dims.symbols_in(size) & symbols}


def axes_worked_along(call: Call, rank: int) -> set[int]:
    if isinstance(call.layer, Windowed):
        return set(range(1, rank))
    if isinstance(call.layer, Cumulative) and call.inputs[1] is not None:
        return {int(axis) % rank for axis in np.ravel(call.inputs[1].type.integers("the axis"))}
    return set(call.layer.axes) if isinstance(call.layer, Normalization | Reduce | SoftMax | TopK) else set()
