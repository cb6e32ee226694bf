"""The words in which a log speaks of tensors, axes and lists."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.network import dims
from workbench.network.dtypes import BOOL, is_float
from workbench.network.types import TensorType, show

_MOST_ELEMENTS_SHOWN = 8


@dataclass(frozen=True)
class Mention:
    """A mention is an input of a layer, as a sentence calls it."""

    name: str
    type: TensorType

    def __str__(self) -> str:
        return self.name

    @property
    def values(self) -> str:
        """The elements if they can be shown, and else the name."""
        return elements_text(self.type) or self.name

    @property
    def entries(self) -> list[str]:
        """Each element of a list of sizes."""
        if self.type.contents is None:
            return []
        return [f"{entry}" for entry in self.type.contents.flat]


def elements_text(x: TensorType) -> str:
    """Return the elements, if they are few and are known or follow from sizes."""
    if x.contents is None or x.contents.size > _MOST_ELEMENTS_SHOWN:
        return ""
    if not x.is_known and (x.dtype == BOOL or all(map(_is_data, x.contents.flat))):
        return ""
    entries = [f"{float(entry):.6g}" if is_float(x.dtype) else f"{entry}" for entry in x.contents.flat]
    return show(entries) if x.rank else entries[0]


def _is_data(entry: dims.Dim) -> bool:
    return dims.is_symbol(entry) and not dims.is_from_sizes(entry)


def tensor_text(x: TensorType) -> str:
    """Return a phrase for a tensor that has no name, such as "the constant 0.5" or "a tensor of shape [batch, 3]"."""
    elements = elements_text(x)
    if elements and x.rank < 2:
        if x.is_known:
            return f"the constant {elements}"
        return f"the computed {'list' if x.rank else 'number'} {elements}"
    kind = "constant" if x.is_known else "tensor"
    return f"a {kind} of shape {show(x.shape)}" if x.rank else "a computed scalar"


def joined(items: Iterable[object], word: str = "and") -> str:
    """Return "a, b and c"."""
    *others, last = [f"{item}" for item in items] or ["nothing"]
    return f"{', '.join(others)} {word} {last}" if others else last


def axes_text(axes: Iterable[object]) -> str:
    """Return "axis 1" or "axes 2 and 3"."""
    chosen = list(axes)
    if not chosen:
        return "no axis"
    return f"{'axis' if len(chosen) == 1 else 'axes'} {joined(chosen)}"


def extent_text(sizes: Iterable[object]) -> str:
    """Return "3x3"."""
    return "x".join(f"{size}" for size in sizes)


def words_of(choice: object) -> str:
    """Return a member of one of TensorRT's enumerations in plain letters: HALF_PIXEL is "half pixel"."""
    return str(choice).lower().replace("_", " ")
