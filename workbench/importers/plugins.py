"""Operators that classic TensorRT runs as plugins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from workbench import ops
from workbench.importers.binding import Binding, require_operator_names
from workbench.importers.registry import ANY_DOMAIN, Importer, Node, importer
from workbench.model.schemas import declared_type
from workbench.network import dims
from workbench.network.dims import Dim
from workbench.network.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType
from workbench.network.layers.plugin import Plugin
from workbench.network.types import TensorType, same_size, show
from workbench.ops import Tensor
from workbench.ops.builder import current
from workbench.ops.tensor import add_many
from workbench.support.errors import BadInput, InvalidModel, Unsupported
from workbench.support.files import PathLike
from workbench.targets.limits import LIMITS, refusal
from workbench.targets.plugins import VERSIONS, shipped_versions

Function = TypeVar("Function", bound=Callable[..., Any])

_SHAPE_INPUTS = "tensorrt_plugin_shape_input_indices"
_MARKS = ("plugin_version", "plugin_namespace", _SHAPE_INPUTS)
# These ship with classic TensorRT, whose parser casts their int64 inputs. `stock_plugin` adds those with a meaning.
_WITHOUT_MEANING = (
    "CustomEmbLayerNormPluginDynamic",
    "CustomQKVToContextPluginDynamic",
    "EfficientNMS_Explicit_TF_TRT",
    "EfficientNMS_Implicit_TF_TRT",
    "EfficientNMS_ONNX_TRT",
)
_STOCK = set(_WITHOUT_MEANING)


class Meaning(NamedTuple):
    """What one of NVIDIA's plugins gives for a node."""

    results: Sequence[TensorType]
    reference: Callable[..., Any] | None
    """The function from its input arrays to its output arrays. None for a setting whose meaning is not known."""


def plugin(
    op: str, *, outputs: Callable[..., Any] | None = None, library: PathLike | None = None
) -> Callable[[Function], Function]:
    """Declare that classic TensorRT runs an operator as a plugin, with the decorated NumPy function as its meaning.

    The function takes the node's inputs as arrays, and the plugin's fields, which are the node's attributes, as
    keyword-only arguments. Declaring again takes the place of the earlier one.

    Args:
        op: The name of the operator and of the plugin, in any domain.
        outputs: A function that takes the same, with tensors for arrays, and gives a `(dtype, shape)` or a list of
            them. None is a size that depends on the data. By default, the one output is like the first input.
        library: The shared library that registers the plugin. By default, none is loaded.

    Example:
        >>> @wb.plugin("RowPeaks", outputs=lambda x, *, k: ("int32", (x.shape[0], k)))
        ... def row_peaks(x, *, k):
        ...     return (-x).argsort()[:, :k]
    """
    require_operator_names("plugin", op)
    path = None if library is None else str(Path(library).expanduser().resolve())

    def register(reference: Function) -> Function:
        meaning = Binding(reference)

        def convert(*inputs: Tensor | None, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
            layer = identified(op, attributes, len(inputs))
            meaning.check(inputs, layer.fields)
            results = _declared_by(outputs, inputs, layer.fields)
            if len(results) < node.output_count:
                raise BadInput(
                    f"The node has {node.output_count} outputs, but the plugin is declared with {len(results)}.",
                    hint="Give `outputs` a function that returns a (dtype, shape) for each.",
                )
            layer = replace(layer, results=results, library=path, reference=lambda *xs: meaning(xs, layer.fields))
            return call_plugin(layer, *inputs)

        convert.__module__ = reference.__module__  # It is the user's, so it goes before any importer of ours.
        importer(op, domain=ANY_DOMAIN)(convert)
        return reference

    return register


def call_plugin(layer: Plugin, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    require_plugins(layer.name)
    if layer.name in _STOCK and any(x is not None and x.dtype == INT64 for x in inputs):
        ops.note(f"{layer.name} takes int32 but not int64, so its integer inputs are cast.")
        inputs = tuple(x.astype(INT32) if x is not None and x.dtype == INT64 else x for x in inputs)
    ops.note(f"The engine runs the plugin {layer.name}, version {layer.version}, and can fuse nothing across it.")
    if layer.reference is None:
        ops.warn("It has no NumPy reference, so the CPU can't run it: declare one with workbench.plugin.")
    return add_many(layer, *inputs)


def importer_of_marked(node: ir.Node) -> Importer | None:
    """Return an importer for an undeclared operator, if its attributes say that it is a plugin."""
    is_marked = node.attributes.keys() & _MARKS
    return Importer(node.op_type, node.domain, 1, Binding(undeclared)) if is_marked else None


def undeclared(*inputs: Tensor | None, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
    layer = identified(node.source.op_type, attributes, len(inputs))
    if not layer.namespace and layer.version in VERSIONS.get(layer.name, ()):
        stock_version(layer.name, layer.version)
    return call_plugin(replace(layer, results=_declared_in_model(layer.name, node)), *inputs)


for _name in _WITHOUT_MEANING:
    importer(_name, domain=ANY_DOMAIN)(undeclared)


def stock_plugin(name: str, *input_counts: int) -> Callable[[Function], Function]:
    """Register the function that gives the `Meaning` of one of NVIDIA's plugins, from a node's inputs and fields."""
    _STOCK.add(name)

    def register(describe: Function) -> Function:
        binding = Binding(describe)

        def convert(*inputs: Tensor | None, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
            require_plugins(name)
            layer = identified(name, attributes, len(inputs))
            given = [x for x in inputs if x is not None]
            is_nvidias = not layer.namespace and not layer.shape_inputs and layer.version in VERSIONS.get(name, ("1",))
            if not is_nvidias or len(given) not in input_counts:  # Someone's own plugin of that name.
                return undeclared(*inputs, node=node, **attributes)
            if name in VERSIONS:
                stock_version(name, layer.version)
            # NVIDIA's parser hands a plugin only the attributes that it asks for.
            fields = {key: value for key, value in layer.fields.items() if binding.accepts(key)}
            results, reference = binding([x.value.type for x in given], fields)
            return call_plugin(replace(layer, fields=fields, results=results, reference=reference), *given)

        convert.__doc__ = describe.__doc__
        importer(name, domain=ANY_DOMAIN)(convert)
        return describe

    return register


def plugin_float(*inputs: TensorType, allowed: Sequence[DType] = (FLOAT32, FLOAT16)) -> DType:
    """Return the one float type of a plugin's inputs."""
    dtype = inputs[0].dtype
    if dtype not in allowed or any(x.dtype != dtype for x in inputs):
        found = " and ".join(x.dtype.name for x in inputs)
        taken = " or ".join(f"all {each.name}" for each in allowed)
        raise Unsupported(f"The inputs are {found}, but the plugin takes {taken}.", hint="Cast them.")
    return dtype


def require_layout(what: str, x: TensorType, *axes: str | Dim) -> None:
    """Refuse a plugin's input of another shape. An axis that is given by a name may have any size."""
    sizes = [(size, wanted) for size, wanted in zip(x.shape, axes, strict=False) if not isinstance(wanted, str)]
    if x.rank != len(axes) or any(dims.differ(*pair) for pair in sizes):
        raise InvalidModel(f"The plugin needs {what} as {show(axes)}, but gets {show(x.shape)}.")
    for size, wanted in sizes:
        same_size(size, wanted, f"A size of {what} and that of the plugin's other inputs")


def require_integers(what: str, x: TensorType) -> None:
    if x.dtype not in (INT32, INT64):
        raise Unsupported(f"The plugin takes {what} as int32, but gets {x.dtype.name}.", hint="Cast them.")


def past_its_buffers(name: str, cause: str) -> BadInput:
    """Return the error for values that a plugin would not check."""
    return BadInput(
        f"{cause} The plugin {name} would reach outside its tensors.",
        hint="If the inputs were generated, give real ones.",
        stage="run",
    )


@importer("TRT_PluginV2", domain=ANY_DOMAIN)
def serialized_plugin(
    *inputs: Tensor, name: str, version: str, namespace: str = "", data: str | bytes, node: Node
) -> tuple[Tensor, ...]:
    saved = data.encode() if isinstance(data, str) else data
    layer = Plugin(name, version, namespace, results=_declared_in_model(name, node), serialized=saved)
    return call_plugin(layer, *inputs)


def require_plugins(name: str) -> None:
    target = current().target
    if LIMITS["plugin"].bars(target):
        raise refusal(LIMITS["plugin"], target, f"The node needs the plugin {name}.")


def stock_version(name: str, wanted: str | None = None) -> str:
    """Return the `wanted` version of one of NVIDIA's plugins, or else the newest. Refuse if the target lacks it."""
    require_plugins(name)
    target = current().target
    if found := [version for version in shipped_versions(target, name) if wanted in (None, version)]:
        return found[-1]
    needed = f"version {wanted} of the plugin {name}" if wanted else f"the plugin {name}"
    lacks = "does not ship" if target.release else "no longer ships"
    raise Unsupported(
        f"The node needs {needed}, which {target.title} {lacks}.",
        hint="Export standard operators in its place, or declare your own build of it with workbench.plugin.",
    )


def identified(op: str, attributes: Mapping[str, Any], input_count: int) -> Plugin:
    shape_inputs = tuple(attributes.get(_SHAPE_INPUTS, ()))
    if not set(shape_inputs) <= set(range(input_count)):
        raise InvalidModel(f"{_SHAPE_INPUTS} is {show(shape_inputs)}, but the node has {input_count} inputs.")
    version = str(attributes.get("plugin_version", "1"))
    namespace = str(attributes.get("plugin_namespace", ""))
    fields = {name: value for name, value in attributes.items() if name not in _MARKS}
    return Plugin(op, version, namespace, fields, shape_inputs=shape_inputs)


def is_plain(layer: Plugin) -> bool:
    """Return whether the name alone tells the plugin. Another version or namespace may compute anything."""
    return (layer.version, layer.namespace, layer.shape_inputs) == ("1", "", ())


def _declared_by(
    outputs: Callable[..., Any] | None, inputs: Sequence[Tensor | None], fields: Mapping[str, Any]
) -> list[TensorType]:
    if outputs is None:
        return [TensorType(x.dtype, x.shape) for x in inputs[:1] if x is not None]
    rule = Binding(outputs)
    found = rule(inputs, {name: value for name, value in fields.items() if rule.accepts(name)})
    pairs = found if isinstance(found[0], tuple | list) else [found]
    return [TensorType(np.dtype(dtype), tuple(map(_size, shape))) for dtype, shape in pairs]


def _size(size: Any) -> Dim:
    if isinstance(size, dims.Expression):
        return size
    return dims.fresh_size() if size is None or size < 0 else int(size)


def _declared_in_model(name: str, node: Node) -> list[TensorType]:
    require_plugins(name)
    results = []
    for value in node.source.outputs:
        if (declared := declared_type(value)) is None:
            raise Unsupported(
                f"The node needs the plugin {name}, but the model doesn't give the type and shape of '{value.name}'.",
                hint="Declare the plugin and its outputs with workbench.plugin.",
            )
        results.append(declared)
    return results
