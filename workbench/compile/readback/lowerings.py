"""The layers that we and NVIDIA's parser make of one node, side by side."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING

from workbench.compile.conversion.step import Step
from workbench.support.wording import counted

if TYPE_CHECKING:
    import pandas as pd

_COLUMN_WIDTH = 58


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
        columns = (_column("The workbench", self.ours), _column("NVIDIA's parser", self.nvidia))
        rows = (f"{left:{_COLUMN_WIDTH}} | {right}".rstrip() for left, right in zip_longest(*columns, fillvalue=""))
        return "\n".join((f"'{self.ours.node}' ({self.ours.op})", *rows))


def _column(title: str, step: Step) -> list[str]:
    layers = step.outline
    heading = f"{title}: {counted(len(layers), 'layer') if step.converted else step.status}"
    return [
        heading,
        *(part for line in layers for part in textwrap.wrap(line, _COLUMN_WIDTH, subsequent_indent="    ")),
    ]
