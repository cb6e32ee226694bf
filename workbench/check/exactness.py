"""Whether a program with no plan computes what the original does, told in notes. Every job that writes one asks."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import onnx

from workbench.check import tolerances
from workbench.check.agreement import Agreement, agree
from workbench.check.criteria import Criteria
from workbench.check.original import Original, draws_noise
from workbench.compile.program import Program
from workbench.devices.cpu import Emulation, OnnxRuntime
from workbench.devices.device import Device
from workbench.devices.parsed import ParsedNetwork
from workbench.model.reference import Reference
from workbench.rewrites.registry import DYNAMIC_BATCH
from workbench.support.errors import BadInput, Diagnostic, Unavailable
from workbench.support.notes import Note
from workbench.support.wording import listed

DIFFERS = "differs-from-original"
_ORIGINAL_NOT_RUN = "The original can't be run on the sample, so the two are not compared."
_RESULT_NOT_RUN = "The result could not be run on the sample, so its values are unchecked."


@dataclass(frozen=True)
class Exactness:
    error: float | None
    """The worst error, on the sample and at the edges. None if the two could not be compared."""
    notes: list[Note]
    has_not_run: bool = False
    """Whether the program fails on the sample, though the original runs."""


def of_onnx(program: Program, tolerance: float = tolerances.REWRITTEN) -> Exactness:
    """Judge the ONNX of the stages in onnxruntime. It is emulated where that can't run it, or can't fix its noise."""
    subject = "The repaired model"
    if draws_noise(program):
        return _judged(program, Emulation(), subject, tolerance)
    found = _judged(program, OnnxRuntime(), subject, tolerance)
    if found.has_not_run:
        try:
            return _judged(program, Emulation(), subject, tolerance)
        except Unavailable as error:  # A plugin may have no meaning on the CPU.
            return _unchecked(_RESULT_NOT_RUN, error.diagnostic)
    return found


def of_layers(program: Program) -> Exactness:
    """Judge the layers that our importers made."""
    return _judged(program, Emulation(), "The converted network", tolerances.REWRITTEN)


def of_parsed(program: Program, tolerance: float = tolerances.REWRITTEN) -> Exactness:
    """Judge the layers that NVIDIA's parser makes of the stages, where it can be asked."""
    device = ParsedNetwork()
    if not device.reads_any(program):
        return Exactness(None, device.notes)
    found = _judged(program, device, "The network that NVIDIA's parser makes of it", tolerance)
    # What else limits this check limits that of the ONNX too, which tells of it.
    return Exactness(found.error, [*device.notes, *(note for note in found.notes if note.code == DIFFERS)])


def _judged(program: Program, device: Device, subject: str, tolerance: float) -> Exactness:
    criteria = Criteria.exact(program, max(tolerance, tolerances.usual_for(program)))
    agreement = agree(program, Original(program, device), criteria, device)
    if agreement.estimate is None:
        why = agreement.unchecked
        assert why is not None
        if why.by_original:
            unchecked = _unchecked(_ORIGINAL_NOT_RUN, why.diagnostic)
            if why.is_past_limit or isinstance(device, ParsedNetwork):
                return unchecked
            return _around_unknown_nodes(program, criteria, subject) or unchecked
        if why.is_past_limit:
            return _unchecked(_RESULT_NOT_RUN, why.diagnostic)
        text = f"{subject} can't run on the sample, though the original does. {why.diagnostic.cause}"
        return Exactness(None, [Note.error(DIFFERS, text)], has_not_run=True)
    notes = list(agreement.notes)
    if not agreement.holds:
        notes.append(_difference(program, agreement, subject))
    return Exactness(max([agreement.error, *(edge.error for edge in agreement.edges)]), notes)


def _around_unknown_nodes(program: Program, criteria: Criteria, subject: str) -> Exactness | None:
    """Judge all but the operators that no runtime knows, such as plugins. Returns None if that can't be done."""
    original = Original(program, trusts_program=True)
    try:
        agreement = agree(program, original, criteria, Emulation())
    except Unavailable:
        return None
    unknown = original.unknown_nodes
    standard = {node.name for node in program.original.graph if not node.domain and onnx.defs.has(node.op_type)}
    if agreement.estimate is None or original.is_blind or standard.intersection(unknown):
        return None
    text = f"No reference can run {listed(unknown)}, so what it computes is unchecked."
    if agreement.holds:
        text += f" With our meaning in its place, the outputs differ from the original's by {agreement.error:.2g}."
    notes = [*agreement.notes, Note.warning("values-unchecked", text, unknown)]
    return Exactness(None, notes if agreement.holds else [*notes, _difference(program, agreement, subject)])


def _unchecked(start: str, diagnostic: Diagnostic) -> Exactness:
    return Exactness(None, [Note.warning("values-unchecked", f"{start} {diagnostic.cause}")])


def _difference(program: Program, agreement: Agreement, subject: str) -> Note:
    assert agreement.estimate is not None
    fault = agreement.fault
    if fault is None or not agreement.estimate.error <= agreement.criteria.budget:
        finding = f"{subject} differs from the original by {agreement.estimate.error:.2g} on the sample."
    elif fault.failure:
        finding = f"{subject} can't run {fault.edge.where}, though the original does. {fault.failure}"
    else:
        finding = f"{subject} differs from the original by {fault.error:.2g} {fault.edge.where}."
    suspects = [change for change in program.changes if change.changes_values]
    if suspects:
        rules = listed(dict.fromkeys(change.rule for change in suspects))
        nodes = dict.fromkeys(change.node for change in suspects if change.node)
        return Note.error(DIFFERS, f"{finding} The caveat of {rules} may explain that.", nodes)
    reference = Reference(program.original, program.sample)
    with suppress(BadInput):
        for node in reference.nodes:
            reference.run(node)
    if reference.notes:
        text = f"{finding} {' '.join(reference.notes)} It ignores some attributes, so may be wrong."
        return Note.error(DIFFERS, text, (node for note in reference.notes for node in note.nodes))
    if fault is not None and DYNAMIC_BATCH.name in {change.rule for change in program.changes}:
        finding += " A node may mix the samples of a batch, as a mean over all axes does."
    elif program.changes:
        applied = listed(dict.fromkeys(change.rule for change in program.changes))
        finding += f" The changes were {applied}, and no caveat explains that."
    return Note.error(DIFFERS, f"{finding} `workbench compare` finds the first node that differs.")
