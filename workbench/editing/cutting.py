"""Cutting a model at tensors, which become its inputs and its outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.compile.setup import Setup
from workbench.data.fitting import fit_inputs
from workbench.data.inputs import Inputs, load_inputs, read_numpy
from workbench.data.roles import assign_roles, roles_of
from workbench.editing.checking import draws_at_random, require_same
from workbench.editing.edited import SEEDED, Outcome, with_model
from workbench.editing.new_inputs import NewSizes
from workbench.editing.tensors import CANT_RUN, ModelTensors, computed_from, part_of, put_inputs_first, run_anyhow
from workbench.model import Model
from workbench.model.reading import existing_path
from workbench.model.schemas import onnx_dtype
from workbench.model.structure import values_read
from workbench.network.dtypes import Array
from workbench.network.types import TensorType
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

Names = str | Sequence[str] | None


def cut(
    setup: Setup,
    *,
    inputs: Names = None,
    outputs: Names = None,
    before: Names = None,
    samples: PathLike | Mapping[str, Any] | None = None,
) -> Outcome:
    """Return the part of the model between those tensors, checked against the whole."""
    loaded = setup.loaded
    tensors = ModelTensors(setup)
    starts = _named(tensors, inputs, are_inputs=True)
    ends = _named(tensors, outputs, are_inputs=False)
    if stops := _listed_names(before):
        ends = list(dict.fromkeys([*ends, *_ends_before(tensors, stops, starts)]))
    if not starts and not ends:
        raise BadInput("No tensor is named to cut at.", hint="Name where the model starts, where it ends, or both.")
    has_own_outputs = bool(ends)
    ends = ends or _outputs_after(tensors.model.graph, starts)
    part = _checked_part(tensors, starts, ends)
    ports = [tensors.by_name[value.name or ""] for value in part.graph.inputs]
    given = _read_samples(samples, ports)
    values = tensors.values_of([*ports, *ends])
    types = {x.name or "": _input_type(tensors, x, values, given.arrays) for x in ports}
    setup.conversion.finish()  # Sizes that the user left unsaid then follow those that the graph ties them to.
    sizes = NewSizes(setup.conversion.range, types)
    _declare(part, tensors, types, values, sizes)
    result = with_model(loaded, part)
    # The name of an inner tensor says nothing of what it holds.
    inner = [x.name or "" for x in ports if not x.is_graph_input()]
    assign_roles(part.graph, {name: "data" for name in inner if roles_of(part.graph)[name] != "data"})
    computed = {name: values[name] for name in types if name in values and name not in given.arrays}
    sample = _sample(result.model, computed, given, sizes, loaded.inputs)
    profiles = sizes.profiles({name: array.shape for name, array in sample.arrays.items()})
    size_ranges = {**sizes.value_ranges(), **result.size_ranges}
    notes = [
        _summary(tensors.model.graph, part.graph),
        *_notes_on_ends(tensors, part.graph, starts, has_own_outputs=has_own_outputs),
        *_notes_on_sizes(sizes, [name for name in inner if tensors.type_of(tensors.by_name[name]) is None]),
        _check(part, values, setup),
    ]
    return Outcome(replace(result, inputs=sample, profiles=profiles, size_ranges=size_ranges), notes)


def _listed_names(names: Names) -> list[str]:
    if not isinstance(names, str | list | tuple | None):
        raise BadInput(f"The places to cut at are a name or a list of names, not {type(names).__name__}.")
    found = [names] if isinstance(names, str) else list(names or ())
    for name in found:
        if not isinstance(name, str):
            raise BadInput(f"A tensor or a node is named by text, not by {name!r}.")
    return found


def _named(tensors: ModelTensors, names: Names, *, are_inputs: bool) -> list[ir.Value]:
    """Return the tensors of those names. A node stands for what it reads, or for what it gives."""
    found = list[ir.Value]()
    for name in _listed_names(names):
        node = None if name in tensors.by_name else tensors.nodes.get(name)
        if node is None:
            values = [tensors.named(name)]
        elif are_inputs:
            values = [x for x in values_read(node) if x in tensors.varying]
        else:
            values = [y for y in node.outputs if y.name and (y.uses() or y.is_graph_output())] or [node.outputs[0]]
        if not values or not tensors.varying.issuperset(values):
            raise BadInput(f"'{name}' is constant, so the model can't start or end there.", hint="Name a later tensor.")
        found += values
    return list(dict.fromkeys(found))


def _ends_before(tensors: ModelTensors, names: Sequence[str], starts: Sequence[ir.Value]) -> list[ir.Value]:
    """Return all that those nodes and the ones after them need, and the outputs that don't depend on them."""
    graph = tensors.model.graph
    nodes = [tensors.node_named(name) for name in names]
    gone = computed_from(graph, (y for node in nodes for y in node.outputs))
    later = [node for node in graph if not gone.isdisjoint(node.outputs)]
    needed = [*(x for node in (*nodes, *later) for x in values_read(node)), *graph.outputs]
    kept = computed_from(graph, starts) if starts else tensors.varying
    ends = [x for x in needed if x in kept and x not in gone and x not in starts and not x.is_graph_input()]
    if not ends:
        raise BadInput(f"Nothing is computed before {listed(names)}.", hint="Name a later node.")
    return ends


def _outputs_after(graph: ir.Graph, starts: Sequence[ir.Value]) -> list[ir.Value]:
    reached = computed_from(graph, starts)
    outputs = [y for y in graph.outputs if y in reached and y not in starts]
    if not outputs:
        raise BadInput(f"No output is computed from {listed(x.name for x in starts)}.", hint="Name an earlier tensor.")
    return outputs


def _checked_part(tensors: ModelTensors, starts: Sequence[ir.Value], ends: Sequence[ir.Value]) -> ir.Model:
    for y in ends:
        if y in starts or y.is_graph_input():
            raise BadInput(f"'{y.name}' would be both an input and an output.", hint="End at a later tensor.")
    part = part_of(tensors.model, ends, starts)
    read = {value.name for value in part.graph.inputs}
    kept = {node.name for node in part.graph}
    for x in starts:
        maker = x.producer()
        if maker is not None and maker.name in kept:
            others = listed(y.name for y in maker.outputs if y.name and y not in starts)
            cause = f"'{x.name}' can't be an input, since the {maker.op_type} '{maker.name}' that gives it must stay."
            raise BadInput(cause, hint=f"Make its other outputs inputs too: {others}.")
        if x.name not in read:
            cause = f"No output needs '{x.name}': the outputs {listed(y.name for y in ends)} come from {listed(read)}."
            raise BadInput(cause, hint="Leave it out, or end at a later tensor.")
    put_inputs_first(part.graph, [x.name for x in starts])
    part.metadata_props.update(tensors.model.metadata_props)
    return part


def _read_samples(samples: PathLike | Mapping[str, Any] | None, ports: Sequence[ir.Value]) -> Inputs:
    files: tuple[Path, ...] = ()
    content: Any = {} if samples is None else samples
    if isinstance(samples, str | os.PathLike):
        files = (existing_path(samples),)
        content = read_numpy(files[0])
    names = [x.name or "" for x in ports]
    if isinstance(content, np.ndarray):
        content = {names[0]: content}
    if not isinstance(content, Mapping):
        raise BadInput(f"The samples are a dict of arrays or an .npz file, not {type(content).__name__}.")
    if strays := [name for name in content if name not in names]:
        raise BadInput(f"The samples have {listed(strays)}, but the inputs are {listed(names)}.")
    return Inputs({name: np.asarray(array) for name, array in content.items()}, files=files)


def _input_type(
    tensors: ModelTensors, x: ir.Value, values: Mapping[str, Array], given: Mapping[str, Array]
) -> TensorType:
    name = x.name or ""
    found = tensors.type_of(x)
    if found is not None:  # A rewrite may have given the tensor another type than it has in the user's model.
        return replace(found, dtype=values[name].dtype) if name in values else found
    array = given.get(name, values.get(name))
    if array is None or array.dtype.kind in "OSU":
        cause = f"Nothing here computes '{name}' as a tensor, and the model doesn't declare its type and shape."
        raise BadInput(cause, hint=f"Give an example of it, as in samples={{'{name}': array}}, or with --samples.")
    return TensorType(array.dtype, array.shape)


def _declare(
    part: ir.Model, tensors: ModelTensors, types: Mapping[str, TensorType], values: Mapping[str, Array], sizes: NewSizes
) -> None:
    for x in part.graph.inputs:
        x.type = ir.TensorType(onnx_dtype(types[x.name or ""].dtype))
        x.shape = sizes.shape_of(types[x.name or ""])
    for y in part.graph.outputs:
        found = tensors.type_of(tensors.by_name[y.name or ""])
        array = values.get(y.name or "")
        if array is not None:
            y.type = ir.TensorType(onnx_dtype(array.dtype))
            y.shape = ir.Shape([None] * array.ndim)
        if found is not None:
            y.type = y.type or ir.TensorType(onnx_dtype(found.dtype))
            y.shape = sizes.shape_of(found)


def _sample(model: Model, computed: Mapping[str, Array], given: Inputs, sizes: NewSizes, loaded: Inputs) -> Inputs:
    """Return the values of the new inputs. Those that nothing computes, and that were not given, are made up."""
    names = [value.name or "" for value in model.ir.graph.inputs]
    known = {**computed, **given.arrays}
    missing = [name for name in names if name not in known]
    is_seeded = loaded.generated and bool(computed)
    notes = [SEEDED] if is_seeded else []
    arrays = dict(known)
    if missing:
        shapes = {name: known[name].shape if name in known else sizes.sample_shape(name) for name in names}
        arrays = load_inputs(model, shapes=shapes).arrays | arrays
        text = f"Nothing here computes {listed(missing)}, so seeded values stand in. Give real ones as samples."
        notes.append(Note.warning("cut-inputs-generated", text))
    fitted, converted = fit_inputs(model, arrays, label="The samples")
    return Inputs(fitted, is_seeded or bool(missing), (*notes, *converted), (*loaded.files, *given.files))


def _summary(whole: ir.Graph, part: ir.Graph) -> Note:
    inputs = listed(x.name for x in part.inputs)
    outputs = listed(y.name for y in part.outputs)
    return Note.info("cut", f"Cut to {len(part):,} of {counted(len(whole), 'node')}, from {inputs} to {outputs}.")


def _notes_on_ends(
    tensors: ModelTensors, part: ir.Graph, starts: Sequence[ir.Value], *, has_own_outputs: bool
) -> list[Note]:
    notes = []
    named = {x.name for x in starts}
    others = [x.name for x in part.inputs if x.name not in named]
    if starts and others:
        text = f"The model still takes {listed(others)}, as the outputs also depend on that by another way."
        notes.append(Note.info("cut-keeps-inputs", f"{text} To be rid of it, start at the tensors on that way too."))
    kept = {y.name for y in part.outputs}
    dropped = [y.name for y in tensors.model.graph.outputs if y.name not in kept]
    if dropped and not has_own_outputs:
        text = f"Left out the outputs that don't depend on the new inputs: {listed(dropped)}."
        notes.append(Note.info("cut-drops-outputs", text))
    return notes


def _notes_on_sizes(sizes: NewSizes, untyped: Sequence[str]) -> list[Note]:
    notes = []
    if untyped:
        text = f"Nothing tells which sizes of {listed(untyped)} vary, so all are fixed at the sample's."
        notes.append(Note.warning("cut-sizes-fixed", text))
    if unbounded := sizes.unbounded():
        text = f"The inputs' shapes don't decide {listed(unbounded)}, so the range holds only the sample's size."
        notes.append(Note.warning("cut-range-unknown", f"{text} Save the model, and load it with a range."))
    return notes


def _check(part: ir.Model, values: Mapping[str, Array], setup: Setup) -> Note:
    """Run the part on the whole model's tensors. Raises if it gives other outputs than the whole does."""
    unchecked = "The part was not compared with the whole model"
    unknown = [value.name for value in (*part.graph.inputs, *part.graph.outputs) if value.name not in values]
    if unknown:
        return Note.info("edit-unchecked", f"{unchecked}, since nothing here computes {listed(unknown)}.")
    if draws_at_random(part):
        return Note.info("edit-unchecked", f"{unchecked}, since it draws random numbers.")
    try:
        found = run_anyhow(part, values, setup.loaded.target)
    except CANT_RUN as error:
        cause = f"The part can't run, though the whole model does. {error.diagnostic.cause}"
        raise type(error)(replace(error.diagnostic, cause=cause)) from None
    require_same(found, {name: values[name] for name in found}, "The part", "the whole model")
    return Note.info("edit-checked", "On the sample, the part gives what the whole model does at those tensors.")
