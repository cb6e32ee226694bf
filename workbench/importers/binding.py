"""Calling a function whose signature is an ONNX operator's: inputs positional, attributes keyword-only."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from workbench.support.errors import InvalidModel, Unsupported


def plain_attributes(node: ir.Node) -> dict[str, Any]:
    """Numbers, text, tuples and arrays. Graphs stay as they are."""
    return {name: _plain(attribute) for name, attribute in node.attributes.items()}


def _plain(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.value.numpy()
    return tuple(attribute.value) if attribute.type.name.endswith("S") else attribute.value


class Binding:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        self._inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._any_inputs = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._any_attributes = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def takes(self, keyword: str) -> bool:
        return keyword in self._attributes

    def accepts(self, attribute: str) -> bool:
        return self._any_attributes or attribute in self._attributes

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        arguments, keywords = self.check(inputs, attributes)
        return self.function(*arguments, **keywords)

    def check(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of the call. Raises if the function can't take them."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if len(inputs) > len(self._inputs) and not self._any_inputs:
            raise Unsupported(f"The node has {len(inputs)} inputs, but only {len(self._inputs)} can be converted.")
        for position, parameter in enumerate(self._inputs):
            # An optional input before a required one can have no default, so its annotation tells.
            is_left_out = position < len(inputs) and str(parameter.annotation).endswith("| None")
            is_missing = position >= len(inputs) or (inputs[position] is None and not is_left_out)
            if parameter.default is parameter.empty and is_missing:
                raise InvalidModel(f"The input '{parameter.name}' is missing.")
        keywords = {}
        for name, value in attributes.items():
            if not self.accepts(name):
                raise Unsupported(f"The attribute '{name}' can't be converted.", hint="Export the model without it.")
            is_flag = name in self._attributes and isinstance(self._attributes[name].default, bool)
            keywords[name] = bool(value) if is_flag else value
        for name, parameter in self._attributes.items():
            if parameter.default is parameter.empty and name not in keywords:
                raise InvalidModel(f"The attribute '{name}' is missing.")
        return inputs, keywords
