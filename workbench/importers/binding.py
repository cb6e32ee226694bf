"""Calling a function whose signature is an ONNX operator's: inputs positional, attributes keyword-only."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import onnx_ir as ir

from workbench.ops import Tensor
from workbench.support.errors import BadInput, InternalError, InvalidModel, Unsupported

_LISTS = frozenset(kind for kind in ir.AttributeType if kind.name.endswith("S"))


def plain_attributes(node: ir.Node) -> dict[str, Any]:
    """Return a node's attributes as numbers, text, tuples and arrays. Graphs stay as they are."""
    return {name: _plain(attribute) for name, attribute in node.attributes.data.items()}


def _plain(attribute: ir.Attr) -> Any:
    kind = attribute.type
    if kind == ir.AttributeType.TENSOR:
        return attribute.value.numpy()
    return tuple(attribute.value) if kind in _LISTS else attribute.value


class Binding:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", repr(function))
        parameters = inspect.signature(function).parameters.values()
        self._inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self._any_inputs = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self._any_attributes = any(p.kind is p.VAR_KEYWORD for p in parameters)

    @cached_property
    def is_ours(self) -> bool:
        return self.function.__module__.startswith(("workbench.importers", "workbench.rewrites"))

    def takes(self, keyword: str) -> bool:
        return keyword in self._attributes

    def accepts(self, attribute: str) -> bool:
        return self._any_attributes or attribute in self._attributes

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        arguments, keywords = self.check(inputs, attributes)
        return self.function(*arguments, **keywords)

    def check(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments of the call. Raise if the function can't take them."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if not self.is_ours:
            self._require_matching_signature(inputs, attributes)
        if len(inputs) > len(self._inputs) and not self._any_inputs:
            raise Unsupported(f"The node has {len(inputs)} inputs, but only {len(self._inputs)} can be converted.")
        for position, parameter in enumerate(self._inputs):
            if position < len(inputs) and inputs[position] is not None:
                continue
            # An optional input before a required one can have no default, so its annotation tells.
            is_left_out = position < len(inputs) and str(parameter.annotation).endswith("| None")
            if parameter.default is parameter.empty and not is_left_out:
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

    def _require_matching_signature(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        """Check a user's function against the node.

        A mismatch is likely a slip, so the message is about the function.
        """
        name = self.name
        if self._inputs and self._inputs[0].name == "op" and all(isinstance(x, Tensor) for x in inputs[:1]):
            raise mistake(f"{name} has `op` as its first parameter, which only a rewrite gets.", "Remove it.")
        spare = [p.name for p in self._inputs[len(inputs) :]]
        if attribute := next((each for each in spare if each in attributes and not self.accepts(each)), None):
            raise mistake(f"{name} takes the attribute '{attribute}' for an input.", f"Put `*,` before `{attribute}`.")
        if len(inputs) > len(self._inputs) and not self._any_inputs:
            raise Unsupported(
                f"{name} is called with {len(inputs)} values, but has parameters for {len(self._inputs)}.",
                hint="Give it one for each input of the node. A rewrite takes `op` before those.",
            )
        if missing := next((p.name for p in self._inputs[len(inputs) :] if p.default is p.empty), None):
            raise Unsupported(
                f"{name} has the parameter `{missing}`, but the node has no input for it.",
                hint="Remove it, or give it the default None if that input is optional.",
            )
        if attribute := next((each for each in attributes if not self.accepts(each)), None):
            raise Unsupported(
                f"The node has the attribute '{attribute}', which {name} doesn't take.",
                hint=f"Add `{attribute}` to its parameters, after the `*`.",
            )


def mistake(cause: str, cure: str) -> InternalError:
    return InternalError(cause, hint=f"{cure} The mistake is in your function, not in the model or in TensorRT.")


def require_operator_names(decorator: str, *ops: object) -> None:
    if not all(isinstance(op, str) for op in ops):
        raise BadInput(f"@{decorator} takes the operator's name.", hint=f'Write it as @wb.{decorator}("MyOperator").')
