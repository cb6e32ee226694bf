"""The user's model in onnxruntime, which says what a program should give."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.check import tolerances
from workbench.check.amplifiers import Amplifiers, find_amplifiers
from workbench.check.batch_axis import BatchAxis
from workbench.check.edges import Edge, Edges
from workbench.check.estimates import Expected
from workbench.check.measuring import measuring
from workbench.check.steering import SteeredReference, error_of
from workbench.compile.program import Program
from workbench.data.batch import Batch, padding_mask
from workbench.data.metrics.arrays import Outputs
from workbench.data.metrics.measures import Measure
from workbench.devices.bodies import Recorder
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device, Tensors
from workbench.devices.interpreter import run_node
from workbench.model.structure import RANDOM_OPS, every_node, quantizers_of, root_graphs, values_read
from workbench.network.allowance import PastLimit
from workbench.network.dtypes import Array
from workbench.rewrites.registry import DYNAMIC_BATCH
from workbench.rewrites.rules.frozen import FREE_FROZEN_SIZE
from workbench.support import progress
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.recent_runs import run_once

_USUAL_BATCHES = (2, 4, 8, 16, 32)
_BETWEEN_QUANTIZERS = Note.info(
    "compared-between-quantizers",
    "The model quantizes its activations, where the last bit may decide a code. So each part between two such nodes "
    "was compared by itself.",
)

ExpectedAtEdges = tuple[list[tuple[Edge, Expected]], list[Note]]


def draws_noise(program: Program) -> bool:
    nodes = (node for root in root_graphs(program.original) for node in every_node(root))
    return any(node.op_type in RANDOM_OPS or (node.op_type == "Dropout" and len(node.inputs) > 2) for node in nodes)


class Original:
    """Runs the model that a program was made of.

    Where no two runtimes would agree, it goes on from the program's values: at a random node, whose noise is then the
    same on both sides, and at a node that blows up rounding.
    """

    def __init__(self, program: Program, device: Device | None = None, *, trusts_program: bool = False) -> None:
        """`device` gives the program's values. With `trusts_program`, they also serve where no reference can run."""
        self.program = program
        self.batch_axis = BatchAxis(program)
        self.amplifiers: Amplifiers | None = None
        self.is_blind = False
        """Whether the program's own values have replaced all that came before some node."""
        self._quantizers = frozenset[str]()
        self._device = device or Emulation()
        self._trusts_program = trusts_program
        self._kept: dict[tuple[Batch, Measure, str | None], Expected] = {}
        self._edges: dict[tuple[object, ...], ExpectedAtEdges] = {}

    @property
    def notes(self) -> list[Note]:
        """Notes on where the expected values are not simply onnxruntime's."""
        notes = [self.amplifiers.note] if self.amplifiers else []
        return [*notes, _BETWEEN_QUANTIZERS] if self._quantizers else notes

    @property
    def is_steered(self) -> bool:
        """Whether it goes on from the program's values somewhere, so that no other network can match it closely."""
        return bool(self.amplifiers or self._quantizers)

    @property
    def trusted(self) -> tuple[str, ...]:
        """The outputs that depend on a node for which the program's own values have served."""
        return self._reference.unchecked

    @property
    def unknown_nodes(self) -> list[str]:
        """The nodes that no runtime could run."""
        return self._reference.unknown_nodes

    def outputs(self, inputs: Mapping[str, Array]) -> Outputs:
        """Return the model's outputs. Raises `BadInput` if it can't be run on these inputs."""
        try:
            return self._in_any_batches(inputs)
        except BadInput as refusal:
            if isinstance(refusal, PastLimit) or not self._trusts_program:
                raise
        return self._in_step(inputs)

    def look_for_amplifiers(self, inputs: Mapping[str, Array]) -> bool:
        """Tell whether the model blows up rounding on `inputs` at nodes not yet known. From now on, allow for them."""
        quantizers = quantizers_of(self.program.original.graph)
        if quantizers != self._quantizers:  # A nudge seldom tips a code, but one that does is the start of many.
            self._quantizers = quantizers
            self._forget()
            return True
        try:
            found = find_amplifiers(self.program, inputs, lambda: self._ours(inputs))
        except BadInput:
            return False
        known = self.amplifiers.anchors if self.amplifiers else frozenset()
        if found is None or found.anchors <= known:
            return False
        self.amplifiers = replace(self.amplifiers or found, anchors=known | found.anchors)
        self._forget()
        return True

    def expected(self, batch: Batch, measure: Measure, mask: str | None, *, keep: bool = False) -> Expected:
        """Return what `measure` needs of the outputs for `batch`. With `keep`, the model is not run for that again."""
        key = (batch, measure, mask)
        if key in self._kept:
            return self._kept[key]
        masked = replace(batch, real=padding_mask(batch.inputs, mask))
        outputs = self.outputs(batch.inputs)
        with measuring():
            expected = Expected.of(masked, outputs, measure)
        if keep:
            self._kept[key] = expected
        return expected

    def expected_without_labels(self, batch: Batch, measure: Measure, mask: str | None = None) -> Expected:
        """Return what `measure.unlabelled` needs of the outputs that `measure` reads."""
        if batch.real is None:
            batch = replace(batch, real=padding_mask(batch.inputs, mask))
        outputs = self.outputs(batch.inputs)
        with measuring():
            return replace(Expected.of(batch, outputs, measure.unlabelled), kept=measure.judged_outputs(outputs))

    def at_edges(
        self, seed: Batch, measure: Measure, mask: str | None, *, is_lowered: bool, most_elements: float
    ) -> ExpectedAtEdges:
        """Return the edges around `seed` with what is expected there, and notes on those that are left out."""
        key = (seed, measure, mask, is_lowered, most_elements)
        if key in self._edges:
            return self._edges[key]
        maker = Edges(self.program, self.batch_axis.symbols, mask, most_elements, is_lowered=is_lowered)
        found = []
        for edge in maker.around(seed):
            try:
                found.append((edge, self.expected_without_labels(edge.batch, measure)))
            except BadInput as refusal:
                if edge.is_promised:
                    text = f"The original fails on a made-up sample {edge.where}, so nothing was compared there."
                    maker.notes.append(Note.warning("edge-not-run", f"{text} {refusal.diagnostic.cause}"))
        self._edges[key] = found, maker.notes
        return self._edges[key]

    @cached_property
    def _reference(self) -> SteeredReference:
        return SteeredReference(self.program.original, self.program.sample, self.program.dropped)

    @cached_property
    def _draws_noise(self) -> bool:
        return draws_noise(self.program)

    def _forget(self) -> None:
        self._kept.clear()
        self._edges.clear()

    def _ours(self, inputs: Mapping[str, Array]) -> Iterator[Tensors]:
        return self._device.tensors(self.program, inputs, Recorder(self.program), [])

    def _in_step(self, inputs: Mapping[str, Array]) -> Outputs:
        reference = self._reference
        reference.restart(inputs)
        anchors = self._quantizers | (self.amplifiers.anchors if self.amplifiers else frozenset())
        last_reader = {x.name: node for node in reference.nodes for x in values_read(node)}
        held: dict[str, Any] = {}
        for node, ours in zip(reference.nodes, self._ours(inputs), strict=True):
            progress.report("Running onnxruntime")
            operands = reference.inputs_of(node)
            reference.follow(node, ours, anchors)
            held |= ours
            if self._trusts_program and node.name in reference.unknown_nodes:
                reference.go_on_from(node, self._by_our_layers(node, operands, held))
            held = {name: array for name, array in held.items() if last_reader.get(name) not in (None, node)}
        return reference.outputs

    def _by_our_layers(self, node: ir.Node, operands: Mapping[str, Any], ours: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run a node that no runtime knows on the original's operands, or an error before it would be lost."""
        found = run_node(self.program, node, operands)
        if found is None:
            self.is_blind = True
            return {}
        # Rounding may tip a choice in it, as of the boxes to keep.
        is_tipped = error_of(ours, operands) <= tolerances.FP32 < error_of(ours, found)
        return {} if is_tipped else found

    def _whole(self, inputs: Mapping[str, Array]) -> Outputs:
        if not (self._draws_noise or self.is_steered):
            subject = (self.program.original, frozenset(self.program.dropped))
            return run_once(subject, inputs, lambda: self._by_itself(inputs))
        reference = self._reference
        reference.forget_unchecked()
        outputs = self._in_step(inputs)
        if reference.unchecked:
            raise BadInput(" ".join(reference.notes), stage="run")
        return outputs

    def _by_itself(self, inputs: Mapping[str, Array]) -> dict[str, Any]:
        reference = self._reference
        reference.restart(inputs)
        for node in reference.nodes:
            progress.report("Running onnxruntime")
            reference.run(node)
        return reference.outputs

    def _in_any_batches(self, inputs: Mapping[str, Array]) -> Outputs:
        """Run the model. One whose batch is frozen is run in batches of a size that it takes."""
        rules = {change.rule for change in self.program.changes}
        if DYNAMIC_BATCH.name not in rules:
            try:
                return self._whole(inputs)
            except BadInput as refusal:
                if isinstance(refusal, PastLimit) or FREE_FROZEN_SIZE not in rules:
                    raise
        sizes = self.program.sizes
        symbol = str(max(sizes.inputs.values(), key=len)[0])
        exported = [point[symbol] for point in (sizes.sample, *sizes.ends) if symbol in point]
        if exported:
            for size in dict.fromkeys(filter(None, [1, *exported, *_USUAL_BATCHES])):
                with suppress(BadInput):
                    return self._in_batches(inputs, symbol, size)
        raise BadInput("It runs only at the sizes that it was exported with.")

    def _in_batches(self, inputs: Mapping[str, Array], symbol: str, size: int) -> Outputs:
        program = self.program
        batched = [name for name, shape in program.sizes.inputs.items() if str(shape[0]) == symbol]
        total = len(inputs[batched[0]])
        runs = []
        for start in range(0, total, size):
            part = {name: np.take(inputs[name], range(start, start + size), 0, mode="wrap") for name in batched}
            runs.append(self._whole({**inputs, **part}))
        if total == size:
            return runs[0]
        joined = {}
        for name in program.outputs:
            # An output that has lost the batch still comes out once for each sample, and so is seen to differ.
            shape = program.values[name].type.shape if name in program.values else ()
            axis = next((n for n, length in enumerate(shape) if str(length) == symbol), 0)
            whole = np.concatenate([np.atleast_1d(run[name]) for run in runs], axis)
            kept = whole.shape[axis] * total // (math.ceil(total / size) * size)
            joined[name] = whole.take(range(kept), axis)
        return joined
