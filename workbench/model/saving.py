"""From a model in memory to a ModelProto or a file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from workbench.model import limits
from workbench.model.external import all_tensors, replace_tensors
from workbench.model.reading import serialization_format
from workbench.support.errors import BadInput
from workbench.support.files import PathLike, replacing, write_atomically
from workbench.support.progress import report

# Shape inference must be able to read small constants without the data file.
_SMALLEST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A copy of the model that holds all of its weights."""
    tensors = list(all_tensors(model))
    if (size := _weight_bytes(tensors)) > limits.MAX_FILE_BYTES:
        raise BadInput(
            f"The model's weights take {size / 2**30:.1f} GB, but a ModelProto holds at most 2 GB.",
            hint="Save it to a file, which puts the weights beside it.",
        )
    if any(isinstance(tensor, ir.ExternalTensor) for tensor in tensors):
        model = model.clone()
        replace_tensors(model, inlined)
    return ir.serde.serialize_model(model)


def save_model(model: ir.Model, path: PathLike, *, protect: Iterable[Path] = ()) -> None:
    """Weights go to `<path>.data` only when the model is too large for one file."""
    destination = Path(path).expanduser()
    tensors = list(all_tensors(model))
    kept = {*protect, *(Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor))}
    if _weight_bytes(tensors) <= limits.MAX_FILE_BYTES and (content := _encode(to_proto(model), destination)):
        write_atomically(destination, content, protect=kept)
        return
    data_name = f"{destination.name}.data"
    with replacing(destination, protect=kept) as graph, replacing(destination.parent / data_name, protect=kept) as data:
        model = model.clone()
        with data.open("wb") as file:
            replace_tensors(model, lambda tensor: _write_out(tensor, file, data_name))
        if not (content := _encode(ir.serde.serialize_model(model), destination)):
            raise BadInput("The graph is over 2 GB even without its weights, so no ONNX file can hold it.")
        graph.write_bytes(content)


def _weight_bytes(tensors: Iterable[ir.TensorProtocol]) -> int:
    return sum(tensor.nbytes for tensor in tensors if tensor.dtype != ir.DataType.STRING)


def _encode(proto: onnx.ModelProto, destination: Path) -> bytes | None:
    """None if it is too large."""
    form = serialization_format(destination)
    try:
        if form == "protobuf":
            content = proto.SerializeToString()
        else:
            content = onnx.serialization.registry.get(form).serialize_proto(proto)
    except EncodeError:
        return None
    return content if len(content) <= limits.MAX_FILE_BYTES else None


def inlined(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    return ir.LazyTensor(lambda: tensor, tensor.dtype, tensor.shape, name=tensor.name)


def _write_out(tensor: ir.TensorProtocol, file: BinaryIO, location: str) -> ir.TensorProtocol:
    if tensor.dtype == ir.DataType.STRING or tensor.nbytes < _SMALLEST_EXTERNAL_BYTES:
        return inlined(tensor)
    report("Writing weights", file.tell())
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    if isinstance(tensor, ir.ExternalTensor):
        tensor.tofile(file)  # Copies from file to file, not through memory.
    else:
        file.write(tensor.tobytes())
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=tensor.name or "")
