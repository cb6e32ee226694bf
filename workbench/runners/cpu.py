"""The CPU interpreter: runs a network's own layers with NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import numpy as np

from workbench.model.limits import MAX_ACTIVATION_BYTES
from workbench.network import dims
from workbench.network.dtypes import Array, rounded
from workbench.network.evaluation import LayerFailed, array_of, evaluate
from workbench.network.graph import Network, Value
from workbench.support import progress
from workbench.support.errors import BadInput, Location

Locate = Callable[[int], Location]
"""From a call's origin to its node."""


def bind_inputs(network: Network, inputs: Mapping[str, Array], locate: Locate) -> dict[Value, Array]:
    """A rewrite may have changed an input's type, so each array is cast to the network's."""
    _check_memory(network, inputs, locate)
    return {value: rounded(inputs[name], value.type.dtype) for name, value in network.inputs.items()}


@contextmanager
def located_failures(locate: Locate) -> Iterator[None]:
    try:
        yield
    except LayerFailed as failure:
        cause = "There is not enough memory to run it." if isinstance(failure.cause, MemoryError) else str(failure)
        error = BadInput(cause, hint="Check the values and the shapes of the model's inputs.", stage="run")
        raise error.located(locate(failure.call.origin)) from None


def _check_memory(network: Network, inputs: Mapping[str, Array], locate: Locate) -> None:
    """Refuse at once a tensor that could only end with the system killing the process."""
    sizes = {
        str(size): length
        for name, value in network.inputs.items()
        for size, length in zip(value.type.shape, np.shape(inputs[name]), strict=True)
    }
    length_of = cache(lambda size: dims.evaluate(size, sizes) or 0)
    for x, origin in ((value.type, call.origin) for call in network.calls for value in call.outputs):
        needed = x.dtype.itemsize * math.prod(map(length_of, x.shape))
        if needed > MAX_ACTIVATION_BYTES:
            cause = f"A tensor {x} takes {needed / 2**30:,.0f} GB, past the limit of {MAX_ACTIVATION_BYTES >> 30} GB."
            raise BadInput(cause, hint="Use smaller inputs.", stage="run").located(locate(origin))


def run(network: Network, inputs: Mapping[str, Array], locate: Locate) -> dict[str, Array]:
    network = network.pruned()
    calls = network.calls
    arrays = bind_inputs(network, inputs, locate)
    with located_failures(locate):
        for done, _ in enumerate(evaluate(calls, arrays, set(network.outputs.values()))):
            progress.report("Running on the CPU", done, len(calls))
    # Copies, since a result may be a view of a weight or of an input.
    return {name: np.array(array_of(value, arrays)) for name, value in network.outputs.items()}
