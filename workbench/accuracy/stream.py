"""The converted network's values under their ONNX names, one node at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from workbench.conversion.conversion import Conversion
from workbench.conversion.step import Port, Step
from workbench.network.dtypes import Array
from workbench.network.evaluation import array_of, evaluate
from workbench.network.graph import Value
from workbench.runners.cpu import bind_inputs, located_failures


def node_outputs(conversion: Conversion, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """The outputs of each node of the main graph. A value is dropped after the last node that needs it."""
    arrays = bind_inputs(conversion.network, inputs, conversion.location)
    last_use = {value: step.index for step in conversion.steps for value in _values_of(step)}
    expiring: dict[int, list[Value]] = {}
    for value, index in last_use.items():
        expiring.setdefault(index, []).append(value)
    for step in conversion.steps:
        ending = expiring.get(step.index, [])
        shown = {port.value for port in step.outputs}
        for value in ending:
            if value not in shown:
                del last_use[value]
        with located_failures(conversion.location):
            for _ in evaluate(step.calls, arrays, last_use):
                pass
        yield port_arrays(step.outputs, arrays)
        for value in ending:
            arrays.pop(value, None)


def port_arrays(ports: Iterable[Port], arrays: dict[Value, Array]) -> dict[str, Array]:
    """A port that a rewrite made needless has no array."""
    values = {port.name: port.value for port in ports if port.value is not None}
    return {name: array_of(x, arrays) for name, x in values.items() if x in arrays or x.weights is not None}


def _values_of(step: Step) -> list[Value]:
    in_calls = (value for call in step.calls for value in (*call.inputs, *call.outputs))
    return [value for value in (*in_calls, *(port.value for port in step.outputs)) if value is not None]
