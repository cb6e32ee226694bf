"""Which function converts which operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import onnx_ir as ir

from workbench.importers.binding import Binding, require_operator_names
from workbench.ops import Tensor
from workbench.targets.target import Target

Function = TypeVar("Function", bound=Callable[..., Any])

ANY_DOMAIN = "*"
"""The domain of TensorRT's own operators and of plugins, which NVIDIA's parser knows by name alone."""


@dataclass(frozen=True)
class Node:
    """What an importer with a keyword-only parameter `node` is told beyond its inputs and attributes."""

    source: ir.Node
    opset: int
    target: Target

    @property
    def output_count(self) -> int:
        return len(self.source.outputs)

    def wants(self, output: int) -> bool:
        return output < self.output_count and bool(self.source.outputs[output].name)


class Subgraph(Protocol):
    """An attribute that is a graph, as an importer gets it. Calling it converts and logs the inner nodes."""

    graph: ir.Graph

    def require_tensors(self) -> None:
        """Refuse, without converting anything, if the graph reads a value that can't exist in TensorRT."""

    def __call__(self, *inputs: Tensor) -> list[Tensor]: ...


@dataclass(frozen=True)
class Importer:
    op: str
    domain: str
    since: int
    call: Binding

    @property
    def is_ours(self) -> bool:
        return self.call.is_ours


class ImporterRegistry:
    def __init__(self) -> None:
        self._importers: dict[str, list[Importer]] = {}
        self.revision = 0
        """The revision grows with each change, so that a finished conversion can tell that it is stale."""

    def add(self, entry: Importer) -> None:
        self._importers.setdefault(entry.op, []).append(entry)
        self.revision += 1

    def remove(self, function: Callable[..., Any], op: str | None = None) -> None:
        lists = [self._importers[op]] if op else list(self._importers.values())
        for entries in lists:
            entries[:] = [entry for entry in entries if entry.call.function is not function]
        self.revision += 1

    def find(self, domain: str, op: str, opset: int) -> Importer | None:
        """Return the importer: a user's before ours, then the newest not above `opset`, then the last registered."""
        best = None
        for entry in self._importers.get(op, ()):
            if entry.since > opset or entry.domain not in (domain, ANY_DOMAIN):
                continue
            if best is None or (not entry.is_ours, entry.since) >= (not best.is_ours, best.since):
                best = entry
        return best

    def __iter__(self) -> Iterator[Importer]:
        return (entry for entries in self._importers.values() for entry in entries)


IMPORTERS = ImporterRegistry()


def importer(op: str, *, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Register the decorated function as the importer of an operator, which says what layers it becomes.

    It takes the node's inputs as positional `ops.Tensor`s and its attributes as keyword-only arguments, and returns a
    tensor for each output. Registering again takes the place of the earlier function.

    Args:
        op: The operator's name.
        domain: Its domain, which is empty for ONNX's own. Defaults to "".
        since: The first opset of that domain that the function is for. Defaults to 1.

    Example:
        >>> @wb.importer("Squash", domain="acme")
        ... def squash(x, *, gain=1.0):
        ...     return wb.ops.tanh(x * gain)
    """
    require_operator_names("importer", op)

    def register(function: Function) -> Function:
        IMPORTERS.add(Importer(op, "" if domain == "ai.onnx" else domain, since, Binding(function)))
        return function

    return register
