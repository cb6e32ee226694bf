"""Cutting a model down while it still fails in the same way."""

from __future__ import annotations

import io
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.check.bisection import Search, ends_after, first_failing
from workbench.check.reduction.symptoms import KINDS, Symptom, find_symptom
from workbench.compile.conversion.conversion import Conversion
from workbench.devices.trtexec.fitting import MODEL
from workbench.model import save_model, to_proto
from workbench.model.external import replace_tensors
from workbench.model.parts import extract, remove_unused
from workbench.model.reference import Reference
from workbench.model.schemas import onnx_dtype, onnx_shape
from workbench.model.structure import values_read
from workbench.network.dtypes import Array, is_float
from workbench.network.types import TensorType
from workbench.support.collector import collector_paused
from workbench.support.errors import BadInput
from workbench.support.files import PathLike, write_atomically
from workbench.support.wording import counted

_MOST_TRIALS = 200
# Smaller constants are settings, such as an epsilon, and give no weights away.
_FEWEST_WEIGHTS = 17
OTHER_WEIGHTS = "With random weights the model no longer fails in the same way."


@dataclass(frozen=True, repr=False)
class Reduced:
    """A reduced model is the smallest part of a model that still fails in the same way, with its inputs.

    Attributes:
        model: That part, as an `onnx.ModelProto`.
        nodes: The names of its nodes.
        inputs: The arrays that it fails on.
        failure: What still goes wrong: "parse" or "build" with NVIDIA's parser, "our build", or "mismatch". On a device
            it is "build", "run" or "mismatch".
        message: The words of that failure.
        command: For a device's fault, the trtexec command that shows it, in the folder that `save` writes.

    Example:
        >>> wb.load(sample_folder("broken") / "model.onnx").reduce().failure
        'parse'
    """

    inputs: dict[str, Array]
    failure: str
    message: str
    _model: ir.Model
    _protected: tuple[Path, ...] = ()
    command: str = field(default="", kw_only=True)
    _culprits: tuple[str, ...] = field(default=(), kw_only=True)
    """For a device's fault, the user's nodes that show it. The model may have others around them."""
    _report: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)

    @cached_property
    def model(self) -> onnx.ModelProto:
        return to_proto(self._model)

    @property
    def nodes(self) -> list[str]:
        return list(self._culprits) or [node.name or "" for node in self._model.graph]

    def save(self, path: PathLike) -> list[Path]:
        """Write the model with its inputs beside it, and return the paths.

        A device's fault also gets the folder `name.report`, with the model, raw inputs and a script that runs trtexec.

        Args:
            path: The ONNX file to write.

        Example:
            >>> paths = wb.load(sample_folder("broken") / "model.onnx").reduce().save("smallest.onnx")
        """
        paths = [Path(path).expanduser(), Path(path).expanduser().with_suffix(".inputs.npz")]
        save_model(self._model, paths[0], protect=self._protected)
        write_atomically(paths[1], packed(self.inputs), protect=self._protected)
        if not self._report:
            return paths
        folder = paths[0].with_suffix(".report")
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise BadInput(f"Can't make the folder {folder}: {error.strerror}.", hint="Use another name.") from None
        save_model(self._model, folder / MODEL, protect=self._protected)
        for name, content in self._report.items():
            write_atomically(folder / name, content, protect=self._protected)
        return [*paths, folder]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `--json` prints it."""
        return {"nodes": self.nodes, "failure": self.failure, "message": self.message, "command": self.command}

    def __repr__(self) -> str:
        nodes = self._model.graph
        ops = ", ".join(dict.fromkeys(node.op_type for node in nodes))
        return f"{counted(len(nodes), 'node')} ({ops}), with the same failure ({self.failure}): {self.message}"


@collector_paused()
def reduce_model(
    conversion: Conversion, inputs: Mapping[str, Array], protected: tuple[Path, ...], *, random_weights: bool
) -> Reduced:
    found = (find_symptom(kind, conversion.model, inputs, conversion.target) for kind in KINDS)
    symptom = next(filter(None, found), None)
    if symptom is None:
        raise BadInput("Nothing was found to reduce: no parse or build error, and no mismatch with onnxruntime.")
    model, feeds = _Reducer(conversion, inputs, symptom).smallest()
    if random_weights:
        scramble(model)
        if find_symptom(symptom.kind, model, feeds, conversion.target) != symptom:
            raise BadInput(OTHER_WEIGHTS, hint="Keep the weights.")
    return Reduced(feeds, symptom.kind, symptom.message, model, protected)


class _Reducer:
    def __init__(self, conversion: Conversion, inputs: Mapping[str, Array], symptom: Symptom) -> None:
        self._conversion = conversion
        self._symptom = symptom
        self._nodes = list(conversion.model.graph)
        self._position = {node: index for index, node in enumerate(self._nodes)}
        self._arrays = dict(inputs)
        self._reference = iter(Reference(conversion.model, inputs))

    def smallest(self) -> tuple[ir.Model, dict[str, Array]]:
        ends = self._ends()
        last = [node for node in self._nodes if not set(ends).isdisjoint(node.outputs)]
        needed = self._needed(ends, self._nodes)
        search = Search(lambda nodes: self._fails(nodes, ends), "Reducing", _MOST_TRIALS)
        kept = search.beside(last, [node for node in needed if node not in last]) if last else ()
        part = self._part(kept or needed, ends)
        assert part is not None
        return part

    def _ends(self) -> list[ir.Value]:
        """Return the outputs of the node that is blamed, or else of the shortest beginning that fails."""
        graph = self._conversion.model.graph
        blamed = next((node for node in self._nodes if node.name == self._symptom.node), None)
        if blamed and (self._fails([blamed], _named(blamed)) or self._fails(self._nodes, _named(blamed))):
            return _named(blamed)
        last = first_failing(graph, lambda _, ends: self._fails(self._nodes, ends), with_dead=True)
        if last is None:
            return list(graph.outputs)
        ends = _named(self._nodes[last])
        return ends if self._fails(self._nodes, ends) else ends_after(graph, last, with_dead=True)

    def _needed(self, ends: Sequence[ir.Value], nodes: Sequence[ir.Node]) -> list[ir.Node]:
        wanted = set(ends)
        needed = []
        for node in reversed(nodes):
            if node.op_type != "Constant" and not wanted.isdisjoint(node.outputs):
                wanted.update(values_read(node))
                needed.append(node)
        return needed[::-1]

    def _fails(self, nodes: Collection[ir.Node], ends: Sequence[ir.Value]) -> bool:
        part = self._part(nodes, ends) if ends else None
        return part is not None and find_symptom(self._symptom.kind, *part, self._conversion.target) == self._symptom

    def _part(self, nodes: Collection[ir.Node], ends: Sequence[ir.Value]) -> tuple[ir.Model, dict[str, Array]] | None:
        """Return the model of those nodes, with its inputs. None if a value at the cut is not known."""
        kept = set(nodes)
        part = extract(self._conversion.model, ends, lambda value: not _is_kept(value.producer(), kept))
        feeds = {value.name or "": self._array(value) for value in part.boundary}
        if any(array is None for array in feeds.values()):
            return None
        graph = part.model.graph
        for copy, value in zip((*graph.inputs, *graph.outputs), (*part.boundary, *ends), strict=True):
            if value.producer() is not None and (found := self._type(value, feeds.get(value.name or ""))):
                copy.type = ir.TensorType(onnx_dtype(found.dtype))
                copy.shape = onnx_shape(found)
            copy.type = copy.type or ir.TensorType(ir.DataType.FLOAT)
        remove_unused(part.model)
        return part.model, {name: array for name, array in feeds.items() if array is not None}

    def _type(self, value: ir.Value, array: Array | None) -> TensorType | None:
        """Return the type of a value with its dynamic sizes, since many failures need them."""
        producer = value.producer()
        assert producer is not None
        for port in self._conversion.step(self._position[producer]).outputs:
            if port.name == value.name and port.value is not None:
                return port.value.type
        return None if array is None else TensorType.of(array)

    def _array(self, value: ir.Value) -> Array | None:
        with suppress(BadInput, StopIteration):
            while value.name not in self._arrays:
                self._arrays |= next(self._reference)[1]
        array = self._arrays.get(value.name or "")
        return array if isinstance(array, np.ndarray) else None


def _named(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.name]


def _is_kept(node: ir.Node | None, kept: set[ir.Node]) -> bool:
    return node is not None and (node in kept or node.op_type == "Constant")


def packed(arrays: Mapping[str, Array]) -> bytes:
    """Return the content of an .npz file."""
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    return content.getvalue()


def scramble(model: ir.Model) -> None:
    noise = np.random.default_rng(0)
    replace_tensors(model, lambda tensor: _scrambled(tensor, noise))


def _scrambled(tensor: ir.TensorProtocol, noise: np.random.Generator) -> ir.TensorProtocol:
    """Return noise between the least and the greatest value, so that variances stay positive and integers in range."""
    values = tensor.numpy()
    if values.size < _FEWEST_WEIGHTS or not (is_float(values.dtype) or values.dtype.name.endswith(("int8", "int4"))):
        return tensor
    finite = np.nan_to_num(values.astype(np.float32))
    return ir.tensor(noise.uniform(finite.min(), finite.max(), values.shape).astype(values.dtype), name=tensor.name)
