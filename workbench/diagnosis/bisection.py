"""Finding the node behind a build error that names none."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.conversion.conversion import Conversion
from workbench.network.dtypes import MOVABLE
from workbench.network.graph import Network
from workbench.support.errors import EngineError
from workbench.trt.engine import BuildOptions, build_engine


@contextmanager
def tracing_to_a_node(conversion: Conversion, options: BuildOptions, timeout: float) -> Iterator[None]:
    """Locate a build error by building ever shorter beginnings of the network. A hang is not tried again."""
    try:
        yield
    except EngineError as error:
        if error.diagnostic.location or "gave no answer" in error.diagnostic.cause:
            raise
        network = conversion.network.pruned()

        def fails(last: int) -> bool:
            try:
                build_engine(_up_to(network, last), options, conversion.location, timeout)
            except EngineError:
                return True
            return False

        origins = sorted({call.origin for call in network.calls})
        first = bisect.bisect_left(origins, True, key=fails)
        if first == len(origins):
            raise
        raise error.located(conversion.location(origins[first])) from None


def _up_to(network: Network, last: int) -> Network:
    calls = [call for call in network.calls if call.origin <= last]
    later = {value for call in network.calls if call.origin > last for value in call.inputs} | {
        *network.outputs.values()
    }
    ends = [value for call in calls for value in call.outputs if value in later and value.type.dtype in MOVABLE]
    outputs = {f"end {number}": value for number, value in enumerate(ends)}
    return Network(network.inputs, calls, outputs or dict(list(network.inputs.items())[:1]))
