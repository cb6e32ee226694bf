"""Another ONNX model as the reference. It runs in onnxruntime, a node at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import onnx_ir as ir

from workbench.check.comparison.others.other import Other
from workbench.check.comparison.others.sides import Arrays, Side, first_runs, program_tensors, weights_of
from workbench.check.steering import SteeredReference
from workbench.compile.program import Program
from workbench.devices.cpu import Emulation
from workbench.importers.binding import plain_attributes
from workbench.model import Model
from workbench.model.structure import RANDOM_OPS, dead_nodes, nodes_inside
from workbench.model.trace import Trace
from workbench.network.allowance import PastLimit
from workbench.support.errors import BadInput, Unavailable, Unsupported
from workbench.support.notes import Note


class OtherModel(Other):
    def __init__(
        self,
        model: Model,
        arrays: Mapping[str, Any],
        inputs: Mapping[str, str],
        converted: Callable[[], Program],
        notes: Sequence[Note],
    ) -> None:
        """`arrays` are its own inputs. Its `converted` program gives the values of a node that no runtime can run."""
        graph = model.ir.graph
        self.title = f"'{model.path.name}' in onnxruntime" if model.path else "the other model in onnxruntime"
        self.side = Side.of(graph)
        self.inputs = inputs
        self._arrays = arrays
        self._converted = converted
        self._own_notes = notes
        self._program: Program | None = None
        self._reference = SteeredReference(model.ir, arrays, {node.name for node in dead_nodes(graph)})
        self._node: ir.Node | None = None

    def tensors(self, draws: Sequence[Any]) -> Iterator[Arrays]:
        yield self._arrays
        try:
            yield from self._run(draws)
        except BadInput as refusal:
            if self._program is not None or isinstance(refusal, PastLimit):
                raise
            try:
                self._program = self._converted()
                yield from self._run(draws)
            except (BadInput, Unavailable, Unsupported):
                hint = "Import a rewrite or a plugin for that node, or cut both models before it."
                raise BadInput(f"The reference can't be run. {refusal}", hint=hint, stage="run") from None
        reference = self._reference
        self.outputs = reference.outputs
        self.unchecked = reference.unchecked
        # These name the other model's nodes, which a view of ours can't show.
        self.notes = [*self._own_notes, *(Note(note.code, note.severity, note) for note in reference.notes)]

    def go_on_from(self, arrays: Arrays) -> bool:
        if self._node is not None:
            self._reference.go_on_from(self._node, arrays)
        return self._node is not None

    def weights(self, tensors: Sequence[str]) -> list[Any]:
        return [array for name in tensors for array in weights_of(self.side, name).values()]

    def _run(self, draws: Sequence[Any]) -> Iterator[Arrays]:
        reference = self._reference
        reference.restart(self._arrays)
        unused = list(draws)
        own = program_tensors(self._program, Emulation(), []) if self._program else repeat({})
        for node, stand_in in zip(reference.nodes, own, strict=False):
            inside = first_runs(node, reference.inside(node, Trace())) if nodes_inside(node) else {}
            found = reference.run(node, stand_in)
            if node.op_type in RANDOM_OPS:
                found = self._with_our_draw(node, found, unused)
            self._node = node
            yield {**inside, **found}
        self._node = None

    def _with_our_draw(self, node: ir.Node, found: dict[str, Any], unused: list[Any]) -> dict[str, Any]:
        """Go on from our noise, if we draw the same kind and as much of it. Otherwise the two can only differ."""
        for name, array in found.items():
            for place, (ours, draw) in enumerate(unused):
                if _distribution(ours) == _distribution(node) and draw.shape == array.shape:
                    del unused[place]
                    self._reference.go_on_from(node, {name: draw})
                    return {name: draw}
        return found


def _distribution(node: ir.Node) -> object:
    """Return what decides a random node's noise. Where its input does, that is the node itself, which has no like."""
    attributes = plain_attributes(node)
    if node.op_type.startswith("RandomNormal"):
        return "normal", attributes.get("mean", 0.0), attributes.get("scale", 1.0)
    if node.op_type.startswith("RandomUniform"):
        return "uniform", attributes.get("low", 0.0), attributes.get("high", 1.0)
    return node
