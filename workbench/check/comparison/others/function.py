"""A function as the reference. PyTorch is used only if the user has imported it."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from workbench.check.comparison.others.other import Other
from workbench.check.comparison.others.sides import Arrays, Maker, Side
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.support.wording import counted, listed

_EVALUATED = Note.info("module-evaluated", "The module was in training mode, so it was run after eval(), and put back.")
_MOST_BYTES_WATCHED = 2**30


class OtherFunction(Other):
    """A function, which is called once. A PyTorch module also shows what each of its submodules gives."""

    def __init__(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> None:
        self._torch: Any = sys.modules.get("torch")
        owner = getattr(function, "__self__", function)
        self._module: Any = owner if self._torch and isinstance(owner, self._torch.nn.Module) else None
        self._watched = dict[str, Any]()
        self._room = _MOST_BYTES_WATCHED
        self.title = "the function" if self._module is None else f"the module {type(owner).__name__} in PyTorch"
        self.side = Side()
        self.inputs = {}
        try:
            result = self._call(function, arrays)
        except Exception as error:
            raise BadInput(
                "\n".join([f"The reference raised {type(error).__name__}: {error}", *getattr(error, "__notes__", ())]),
                hint=f"It is called with {counted(len(arrays), 'input')}, in this order: {listed(arrays)}.",
                stage="run",
            ) from error
        self.are_outputs_named = isinstance(result, Mapping) or dataclasses.is_dataclass(result)
        self.outputs = {name or "result": self._array(name, x) for name, x in _leaves(result)}
        self.side.makers |= {name: Maker(name, "output") for name in self.outputs}

    def tensors(self, draws: Sequence[Any]) -> Iterator[Arrays]:
        yield from ({name: array} for name, array in self._watched.items())
        yield self.outputs

    def go_on_from(self, arrays: Arrays) -> bool:
        return False

    def weights(self, tensors: Sequence[str]) -> list[Any] | None:
        if self._module is None or any(hasattr(each, "running_mean") for each in self._module.modules()):
            return None  # An exporter folds a batch norm into other weights.
        return [self._array(name, x) for name, x in (*self._module.named_parameters(), *self._module.named_buffers())]

    def _call(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> Any:
        with ExitStack() as stack:
            if self._torch:
                stack.enter_context(self._torch.no_grad())
            if self._module is not None:
                return self._call_module(function, arrays, stack)
            try:
                return function(*map(copy.deepcopy, arrays.values()))
            except Exception as error:
                if not self._torch:
                    raise
                with_arrays = error
            try:
                return function(*map(self._tensor, arrays.values()))  # It may wrap a module.
            except Exception as error:
                if repr(error) != repr(with_arrays):
                    with_arrays.add_note(f"Called with PyTorch's tensors, it raised {type(error).__name__}: {error}")
            raise with_arrays

    def _call_module(self, function: Callable[..., Any], arrays: Mapping[str, Any], stack: ExitStack) -> Any:
        for name, each in self._module.named_modules():
            if each.training:  # As the exporter does. A batch norm would otherwise learn from the sample.
                stack.callback(setattr, each, "training", True)
                each.training = False
                self.notes = [_EVALUATED]
            with suppress(RuntimeError):  # A scripted module takes no hook.
                if name:
                    stack.enter_context(each.register_forward_hook(partial(self._watch, name)))
        tensors = {name: self._tensor(array) for name, array in arrays.items()}
        # An export often leaves out some of the parameters, as that of a transformer does its cache.
        is_module = isinstance(function, self._torch.nn.Module)
        if _needs_keywords(self._module.forward if is_module else function, list(tensors)):
            return function(**tensors)
        return function(*tensors.values())

    def _watch(self, name: str, module: Any, _: Any, result: Any) -> None:
        for _path, x in _leaves(result):
            if isinstance(x, self._torch.Tensor) and x.is_floating_point() and self._room > 0:
                key = f"{name}#{len(self._watched)}"
                self._watched[key] = self._array(name, x).copy()  # The next module may work in place.
                self._room -= self._watched[key].nbytes
                self.side.makers[key] = Maker(name, type(module).__name__)

    def _tensor(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.kind in "OSU":
            return copy.deepcopy(array)
        if array.dtype == ml_dtypes.bfloat16:
            tensor = self._torch.tensor(array.astype(np.float32)).bfloat16()
        else:
            tensor = self._torch.from_numpy(array.copy())
        weights = self._module.parameters() if self._module is not None else ()
        first = next((x for x in weights if x.is_floating_point()), None)
        if first is None:
            return tensor
        return tensor.to(first.device, first.dtype if tensor.is_floating_point() else None)

    def _array(self, name: str, x: Any) -> Any:
        if self._torch and isinstance(x, self._torch.Tensor):
            x = x.detach().cpu()
            return x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == self._torch.bfloat16 else x.numpy()
        if not hasattr(x, "__array__") and not isinstance(x, int | float | list):
            where = f" as '{name}'" if name else ""
            hint = "Return arrays or tensors: one, or a tuple or a dict of them."
            raise BadInput(f"The reference gives a {type(x).__name__}{where}.", hint=hint, stage="run")
        return np.asarray(x)


def _needs_keywords(function: Callable[..., Any], names: Sequence[str]) -> bool:
    """Tell whether the function has parameters of these names, but not as its first positional ones."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False
    kinds = {name: each.kind for name, each in signature.parameters.items()}
    leading = [name for name, kind in kinds.items() if kind is not inspect.Parameter.KEYWORD_ONLY][: len(names)]
    return kinds.keys() >= set(names) and leading != list(names)


def _leaves(result: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the arrays in a result, each with its path, in the order in which an exporter makes them outputs."""
    if hasattr(result, "to_legacy_cache"):
        result = result.to_legacy_cache()
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    if isinstance(result, tuple) or (isinstance(result, list) and not _is_of_numbers(result)):
        result = dict(enumerate(result))
    if isinstance(result, Mapping):
        for key, each in result.items():
            yield from _leaves(each, f"{path}.{key}" if path else str(key))
    elif result is not None:
        yield path, result


def _is_of_numbers(x: Any) -> bool:
    return isinstance(x, int | float) or (isinstance(x, list) and bool(x) and all(map(_is_of_numbers, x)))
