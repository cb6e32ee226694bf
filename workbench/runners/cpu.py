"""The CPU interpreter: runs a network's own layers with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from workbench import progress
from workbench.errors import BadInput, Location
from workbench.network.dtypes import Array, rounded
from workbench.network.evaluation import LayerFailed, array_of, evaluate
from workbench.network.graph import Network, Value

Locate = Callable[[int], Location]
"""From a call's origin to its node."""


def bind_inputs(network: Network, inputs: Mapping[str, Array]) -> dict[Value, Array]:
    """A rewrite may have changed an input's type, so each array is cast to the network's."""
    return {value: rounded(inputs[name], value.type.dtype) for name, value in network.inputs.items()}


@contextmanager
def located_failures(locate: Locate) -> Iterator[None]:
    try:
        yield
    except LayerFailed as failure:
        cause = "There is not enough memory to run it." if isinstance(failure.cause, MemoryError) else str(failure)
        error = BadInput(cause, hint="Check the values and the shapes of the model's inputs.", stage="run")
        raise error.located(locate(failure.call.origin)) from None


def run(network: Network, inputs: Mapping[str, Array], locate: Locate) -> dict[str, Array]:
    calls = network.pruned().calls
    arrays = bind_inputs(network, inputs)
    with located_failures(locate):
        for done, _ in enumerate(evaluate(calls, arrays, set(network.outputs.values()))):
            progress.report("Running on the CPU", done, len(calls))
    # Copies, since a result may be a view of a weight or of an input.
    return {name: np.array(array_of(value, arrays)) for name, value in network.outputs.items()}
