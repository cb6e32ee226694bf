"""Plugins, which only classic TensorRT can add to a network."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from workbench.network.dtypes import BFLOAT16, Array
from workbench.network.graph import Value
from workbench.network.layers.plugin import Plugin
from workbench.runner.errors import RunError
from workbench.support.errors import EngineError
from workbench.trt.jobs.emit import Emitter, emits
from workbench.trt.jobs.library import LIBRARY, LOG, trt

_FIELD_TYPES = {
    name: np.dtype(name.lower()) for name in ("FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64")
}
_FIELD_TYPES["BF16"] = BFLOAT16


@emits(Plugin)
def plugin(emitter: Emitter, layer: Plugin, *inputs: Value | None) -> Any:
    if not hasattr(emitter.network, "add_plugin_v3"):
        raise EngineError(f"{trt.__name__} has no plugin API, so it can't add {layer.name}.")
    creator = find_creator(layer)
    instance = create(creator, layer, emitter.kept_alive)
    tensors = {position: emitter.tensor(value) for position, value in enumerate(inputs) if value is not None}
    if isinstance(creator, trt.IPluginCreator):
        made = emitter.network.add_plugin_v2(list(tensors.values()), instance)
    else:
        shapes = [tensors.pop(position) for position in sorted(layer.shape_inputs)]
        made = emitter.network.add_plugin_v3(list(tensors.values()), shapes, instance)
    if made is not None and made.num_outputs != len(layer.results):
        raise EngineError(
            f"The plugin {layer.name} has {made.num_outputs} outputs, not {len(layer.results)} as declared."
        )
    return None if made is None else [made.get_output(position) for position in range(made.num_outputs)]


def find_creator(layer: Plugin) -> Any:
    load_stock_plugins()
    if layer.library:
        load_library(layer.library)
    creator = trt.get_plugin_registry().get_creator(layer.name, layer.version, layer.namespace)
    if creator is None:
        raise EngineError(
            f"TensorRT has no plugin {layer.name} of version '{layer.version}' in the namespace '{layer.namespace}'. "
            "Name its shared library in workbench.plugin(library=...)."
        )
    return creator


@cache
def load_stock_plugins() -> None:
    trt.init_libnvinfer_plugins(LOG, "")


@cache
def load_library(path: str) -> Any:
    try:
        return LIBRARY.load_plugins(path)
    except RunError as error:
        raise EngineError(error.cause) from None


def create(creator: Any, layer: Plugin, kept_alive: list[Any]) -> Any:
    if layer.serialized is not None:
        instance = creator.deserialize_plugin(layer.name, layer.serialized)
    else:
        declared = {field.name: field.type.name for field in creator.field_names}
        fields = [plugin_field(name, value, declared.get(name, ""), kept_alive) for name, value in layer.fields.items()]
        phase = () if isinstance(creator, trt.IPluginCreator) else (trt.TensorRTPhase.BUILD,)
        instance = creator.create_plugin(layer.name, trt.PluginFieldCollection(fields), *phase)
        kept_alive.append(fields)
    if instance is None:
        raise EngineError(f"The plugin {layer.name} refused its fields. {' '.join(LOG.errors[:1])}")
    kept_alive.append(instance)
    return instance


def plugin_field(name: str, value: Any, declared: str, kept_alive: list[Any]) -> Any:
    array, kind = _field_data(value, declared)
    kept_alive.append(array)
    return trt.PluginField(name, array, getattr(trt.PluginFieldType, kind))


def _field_data(value: Any, declared: str) -> tuple[Array, str]:
    """Return a field's data and type as the plugin declares it, since ONNX's attributes have one width of each kind."""
    if isinstance(value, str | bytes):
        # Some plugins read up to a NUL, and others by the field's length, which must not count it.
        return np.frombuffer((value.encode() if isinstance(value, str) else value) + b"\0", np.uint8)[:-1], "CHAR"
    kind = declared
    if kind not in _FIELD_TYPES:
        kind = "FLOAT32" if np.asarray(value).dtype.kind == "f" else "INT32"
    array = np.array(value, _FIELD_TYPES[kind]).reshape(-1)
    if kind == "BF16":
        array = array.view(np.uint16)
    return array, kind
