"""A model as users have it, made regular enough that nothing later has to doubt its structure."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from workbench.model import structure
from workbench.model.external import attach_external_data, weight_bytes
from workbench.model.reading import existing_path, parse_proto, read_proto, serialization_format
from workbench.model.stored_tensors import move_out_weights
from workbench.model.survey import Survey, invalid
from workbench.support.collector import collector_paused
from workbench.support.errors import BadInput
from workbench.support.files import PathLike
from workbench.support.fingerprints import Stamp, stamp_of, stamps_of
from workbench.support.notes import Note
from workbench.support.wording import listed

# Before this version every initializer had to be an input too.
_OLDEST_IR_VERSION = 4


@dataclass(frozen=True, eq=False)
class Model:
    """A model that is sorted, uniquely named and has dense constants. Its inner declared shapes may be stale."""

    ir: ir.Model
    name: str
    path: Path | None = None
    files: tuple[Path, ...] = ()
    """The model and its data files, never to be overwritten."""
    notes: tuple[Note, ...] = ()
    """The notes on what loading changed."""
    stamps: Mapping[Path, Stamp | None] = field(default_factory=dict)
    """The stamp that each of `files` had when it was loaded."""

    @cached_property
    def weight_bytes(self) -> int:
        return weight_bytes(self.ir)

    @property
    def stored_file(self) -> Path | None:
        """The user's file, if NVIDIA's parser reads it and nothing has been exported over it since."""
        if self.path is None or serialization_format(self.path) != "protobuf":
            return None
        return self.path if stamp_of(self.path) == self.stamps.get(self.path) else None

    def require_own_weights(self) -> None:
        """Raise if a data file was written since loading. It is mapped, so it would give other weights, or crash."""
        for file, loaded in self.stamps.items():
            if file == self.path:
                continue
            now = stamp_of(file)
            if loaded and now and now.shows_write_since(loaded):  # Removing a file spoils no mapped weights.
                raise BadInput(
                    f"The model's data file '{file.name}' has been written since the model was loaded.",
                    hint="Load the model again.",
                )

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.ir.graph)} nodes)"


@collector_paused()
def load_model(source: PathLike | bytes | onnx.ModelProto | Model) -> Model:
    """Load a model, raising for faults of the whole graph. A node that breaks ONNX's rules is left to conversion."""
    if isinstance(source, Model):
        return source
    path = existing_path(source) if isinstance(source, str | os.PathLike) else None
    stamp = stamp_of(path) if path else None
    proto = read_proto(path) if path else _own_proto(source)
    if not proto.HasField("graph"):
        raise invalid(f"{path.name if path else 'The model'} holds no graph.", "It is cut off, or not an ONNX model.")
    if not proto.graph.output:
        raise invalid("The graph has no outputs.", "Mark at least one tensor as an output.")
    survey = Survey(proto.ir_version)
    survey.model(proto)
    notes = [*survey.notes, *_settle_versions(proto, survey.domains)]
    proto, weights = move_out_weights(proto)
    model = _deserialize(proto, weights)
    _give_uint8_outputs_a_node(model.graph)
    notes += structure.make_names_unique(model)
    if survey.unsorted:
        structure.sort_nodes(model)
        notes.append(Note.info("unsorted-nodes", "Sorted the nodes, which were stored out of order."))
    if model.functions:
        structure.check_calls(model)
    data_files = attach_external_data(model, path) if survey.has_external_data else []
    if path is None:
        return Model(model, str(proto.graph.name or "model"), notes=tuple(notes))
    stamps = {path: stamp} | stamps_of(data_files)
    return Model(model, path.stem, path, (path, *data_files), tuple(notes), stamps)


def _give_uint8_outputs_a_node(graph: ir.Graph) -> None:
    """Turn an output that is a uint8 initializer into a Constant. TensorRT refuses both, but a node has a fix."""
    for value in dict.fromkeys(graph.outputs):
        if value.is_initializer() and value.dtype == ir.DataType.UINT8 and not value.is_graph_input():
            constant = ir.node("Constant", [], {"value": value.const_value}, name=value.name)
            ir.convenience.replace_all_uses_with(value, constant.outputs[0], replace_graph_outputs=True)
            del graph.initializers[value.name or ""]
            (result,) = constant.outputs
            result.name = value.name
            result.type = value.type
            result.shape = value.shape
            if len(graph):
                graph.insert_before(graph[0], constant)
            else:
                graph.append(constant)


def _own_proto(source: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
        return proto
    if isinstance(source, bytes | bytearray | memoryview):
        return parse_proto(bytes(source), "The data given")
    raise BadInput(
        f"A model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}.",
        hint="Export it with torch.onnx.export first." if hasattr(source, "state_dict") else "",
    )


def _settle_versions(proto: onnx.ModelProto, used: set[str]) -> list[Note]:
    opsets = _opsets(proto.opset_import, used)
    for function in proto.functions:
        inner = _opsets(function.opset_import, used)
        _store_opsets(function, inner)
        opsets = inner | opsets
        if function.domain == "ai.onnx":
            function.domain = ""
    if "" in used and "" not in opsets and proto.ir_version not in (1, 2):  # Opsets came with version 3.
        raise invalid(
            "The model does not say which opset its operators are from.",
            "The file may be cut off near its end. If a script made it, set opset_imports.",
        )
    missing = sorted(used - opsets.keys())
    notes = []
    if missing:
        text = f"Took version 1 of the opsets that the model uses but does not import: {listed(missing)}."
        notes.append(Note.info("missing-opsets", text))
    _store_opsets(proto, opsets | dict.fromkeys(missing, 1))
    version = min(max(proto.ir_version, _OLDEST_IR_VERSION), onnx.IR_VERSION)
    if version != proto.ir_version:
        notes.append(Note.info("ir-version", f"Read IR version {proto.ir_version} as {version}."))
        proto.ir_version = version
    return notes


def _opsets(imports: Iterable[onnx.OperatorSetIdProto], used: set[str]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for entry in imports:
        domain = "" if entry.domain == "ai.onnx" else entry.domain
        if isinstance(domain, str):
            opsets[domain] = max(entry.version, opsets.get(domain, 0))
    for domain, version in opsets.items():
        if not 0 < version < 2**31 and (domain in used or not domain):
            raise invalid(f"The model imports version {version} of '{domain or 'ai.onnx'}', which can't exist.")
    newest = onnx.defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise invalid(
            f"The model uses opset {opsets['']}, but onnx {onnx.__version__} knows opsets only up to {newest}.",
            f"Export it with opset {newest} or lower, or upgrade onnx.",
        )
    return opsets


def _store_opsets(owner: onnx.ModelProto | onnx.FunctionProto, opsets: dict[str, int]) -> None:
    del owner.opset_import[:]
    owner.opset_import.extend(onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items())


def _deserialize(proto: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> ir.Model:
    # An output that repeats an input must not overrule the input's type.
    inputs = {info.name: info for info in proto.graph.input}
    for info in proto.graph.output:
        if info.name in inputs:
            info.type.CopyFrom(inputs[info.name].type)
    try:
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise invalid(f"The model is malformed: {' '.join(str(cause).split())[:300]}") from None
    for value in model.graph.inputs:
        if value.dtype in (None, ir.DataType.UNDEFINED):
            raise invalid(f"Input '{value.name}' is not declared as a tensor with an element type.")
    for name, value in model.graph.initializers.items():
        empty = value.const_value
        if name in weights and empty is not None:
            value.const_value = ir.Tensor(
                weights[name],
                empty.dtype,
                name=name,
                doc_string=empty.doc_string,
                metadata_props=dict(empty.metadata_props),
            )
        if (tensor := value.const_value) is not None:  # Its declaration may be stale or empty.
            value.type = ir.TensorType(tensor.dtype)
            value.shape = ir.Shape(tensor.shape.numpy())
    model.graph.name = model.graph.name or "main"
    return model
