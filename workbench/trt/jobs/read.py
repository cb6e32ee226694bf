"""Reading one of TensorRT's networks, layer by layer. What needs no reader is read by the fields of our class."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

import numpy as np

from workbench.network.catalogue import layer_kinds
from workbench.network.dtypes import FLOAT4, INT4, Array
from workbench.network.layer import Choice, Layer
from workbench.support.errors import EngineError
from workbench.trt.jobs.library import numpy_dtype, shape_of, trt
from workbench.trt.listing import Boundary, Entry, Listing, Source, Unmodelled

OPAQUE = frozenset({"PLUGIN", "PLUGIN_V2", "PLUGIN_V3", "MOE", "DIST_COLLECTIVE"})
"""The layer types that we show, but can neither run nor emit."""

Reading = tuple[Layer | Boundary | Unmodelled, Sequence[Source]] | None
Reader = TypeVar("Reader", bound=Callable[..., Reading])
_READERS: dict[str, Callable[..., Reading]] = {}

_IRREGULAR_CLASSES = {
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}


def reads(*kinds: str) -> Callable[[Reader], Reader]:
    """Register a function of TensorRT's layer and of its inputs. It gives None for a layer that another one covers."""

    def register(reader: Reader) -> Reader:
        _READERS.update(dict.fromkeys(kinds, reader))
        return reader

    return register


def is_modelled(kind: str) -> bool:
    return kind == "CONSTANT" or kind in _READERS or _our_class(kind) is not None


def read_network(network: Any) -> Listing:
    _name_scopes_apart(network)
    inputs = [network.get_input(position) for position in range(network.num_inputs)]
    tensors = list(inputs)
    entries = list[Entry]()
    constants = dict[str, Array]()
    for made in map(network.get_layer, range(network.num_layers)):
        kind = trt.ILayer.type.fget(made).name  # Activation and pooling layers hide `type` behind their own.
        outputs = [made.get_output(position) for position in range(made.num_outputs)]
        tensors += outputs
        if kind == "CONSTANT":
            constants[outputs[0].name] = array_from(_downcast(made, kind).weights).reshape(tuple(made.shape))
        elif reading := _read(made, kind):
            entries.append(Entry(*reading, [tensor.name for tensor in outputs], made.metadata))
    return Listing(
        [tensor.name for tensor in inputs],
        [network.get_output(position).name for position in range(network.num_outputs)],
        entries,
        constants,
        {tensor.name: (numpy_dtype(tensor.dtype), shape_of(tensor) or ()) for tensor in tensors},
    )


def _name_scopes_apart(network: Any) -> None:
    """Give each loop and conditional a name of its own. All calls of one function give theirs the same."""
    for position in range(network.num_layers):
        made = network.get_layer(position)
        kind = trt.ILayer.type.fget(made).name
        if kind == "LOOP_OUTPUT":
            _downcast(made, kind).loop.name = f"loop {position}"
        elif kind == "CONDITION":
            _downcast(made, kind).conditional.name = f"conditional {position}"


def settings(made: Any, kind: type[Layer], **given: Any) -> Any:
    """Return our layer, with TensorRT's properties, where it has them, in the fields that are not `given`."""
    names = (field.name for field in fields(kind) if field.name not in given and hasattr(made, field.name))
    return kind(**{name: from_trt(name, getattr(made, name)) for name in names}, **given)


def from_trt(name: str, setting: Any) -> Any:
    """Return one of TensorRT's properties as our field holds it. This reverses `emit.to_trt`."""
    if isinstance(setting, trt.DataType):
        return numpy_dtype(setting)
    if choice := _choices().get(type(setting).__name__):
        return choice[setting.name]
    if isinstance(setting, trt.Dims | list):
        return tuple(setting)
    if isinstance(setting, float):
        return float(str(np.float32(setting)))  # The shortest decimal that TensorRT's FP32 stands for.
    return tuple(axis for axis in range(32) if setting >> axis & 1) if name == "axes" else setting


class _RawWeights(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


def array_from(weights: Any) -> Array:
    """Return a flat copy of the weights, whose memory belongs to the parser."""
    if isinstance(weights, np.ndarray):
        return weights.astype(np.dtype(weights.dtype.name))
    # The binding gives no access to types that NumPy lacks. Its object starts with a pointer to the C++ struct.
    raw = _RawWeights.from_address(ctypes.c_void_p.from_address(id(weights) + object.__basicsize__).value or 0)
    dtype = numpy_dtype(weights.dtype)
    if (raw.type, raw.count) != (int(weights.dtype), weights.size):
        raise EngineError(f"This version of TensorRT gives no way to read {dtype.name} weights.", stage="parse")
    if dtype not in (INT4, FLOAT4):
        return np.frombuffer(ctypes.string_at(raw.values, raw.count * dtype.itemsize), dtype)
    pairs = np.frombuffer(ctypes.string_at(raw.values, (raw.count + 1) // 2), np.uint8)
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(-1)[: raw.count].view(dtype)


def _read(made: Any, kind: str) -> Reading:
    inputs = [None if tensor is None else tensor.name for tensor in map(made.get_input, range(made.num_inputs))]
    while inputs and inputs[-1] is None:
        inputs.pop()
    if kind in OPAQUE or not is_modelled(kind):
        return Unmodelled(kind), inputs
    _downcast(made, kind)
    if kind in _READERS:
        return _READERS[kind](made, *inputs)
    ours = _our_class(kind)
    assert ours is not None
    return settings(made, ours), inputs


def _downcast(made: Any, kind: str) -> Any:
    """Give a layer the class of its type. A wrong class crashes the process."""
    made.__class__ = _their_class(kind)
    return made


@cache
def _their_class(kind: str) -> Any:
    spelt = _IRREGULAR_CLASSES.get(kind, f"I{kind.replace('_', '')}Layer").lower()
    return next(getattr(trt, name) for name in dir(trt) if name.lower() == spelt)


@cache
def _our_class(kind: str) -> type[Layer] | None:
    spelt = kind.replace("_", "").lower()
    return next((ours for ours in layer_kinds() if ours.__name__.lower() == spelt), None)


@cache
def _choices() -> dict[str, type[Choice]]:
    return {choice.__name__: choice for choice in Choice.__subclasses__()}
