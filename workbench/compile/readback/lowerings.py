"""The layers that we and NVIDIA's parser make of one node, side by side."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

from workbench.compile.conversion.step import Step
from workbench.support.wording import counted

if TYPE_CHECKING:
    import pandas as pd

_CELL_STYLE = "text-align: left; vertical-align: top; width: 50%; white-space: pre-wrap; overflow-wrap: anywhere"


@dataclass(frozen=True, repr=False)
class Lowerings:
    """These are the layers that the workbench and NVIDIA's parser make of one node.

    Attributes:
        ours: The workbench's `Step`.
        nvidia: The parser's.
        table: A DataFrame with each side's layers in their own order. A row does not pair two layers of one meaning.

    Example:
        >>> bench.lowerings("/classifier/Gemm").nvidia.op
        'Gemm'
    """

    ours: Step
    nvidia: Step

    @property
    def table(self) -> pd.DataFrame:
        """Return each side's layers in their own order. A row does not pair two layers of one meaning."""
        import pandas as pd

        rows = zip_longest(self.ours.outline, self.nvidia.outline, fillvalue="")
        return pd.DataFrame(rows, columns=["workbench", "nvidia"])

    def __repr__(self) -> str:
        lines = [f"'{self.ours.node}' ({self.ours.op})"]
        for heading, layers in self._sides():
            lines += [heading, *(f"  {line}" for line in layers)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """Return two columns, each of which wraps within itself."""
        headings = ""
        cells = ""
        for heading, layers in self._sides():
            headings += f'<th style="{_CELL_STYLE}">{html.escape(heading)}</th>'
            items = "".join(f"<li>{html.escape(line)}</li>" for line in layers)
            cells += f'<td style="{_CELL_STYLE}"><ol>{items}</ol></td>'
        caption = html.escape(f"'{self.ours.node}' ({self.ours.op})")
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        table = '<table class="tex2jax_ignore mathjax_ignore" style="width: 100%; table-layout: fixed">'
        return f"{table}<caption>{caption}</caption><tr>{headings}</tr><tr>{cells}</tr></table>"

    def _sides(self) -> Iterator[tuple[str, list[str]]]:
        for title, step in (("The workbench", self.ours), ("NVIDIA's parser", self.nvidia)):
            layers = step.outline
            yield f"{title}: {counted(len(layers), 'layer') if step.converted else step.status}", layers
