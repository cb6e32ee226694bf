"""Which TensorRT, and which GPU generation, a network is meant for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from workbench.support.errors import BadInput

GPU_GENERATIONS = (75, 80, 86, 89, 90, 100, 120, 121)
RTX_GENERATIONS = (75, 80, 86, 89, 120, 121)


@dataclass(frozen=True)
class Target:
    library: Literal["rtx", "classic"] = "rtx"
    sm: int | None = None
    """The compute capability, as in 86. None leaves it open, and checks no limit of a generation."""

    @classmethod
    def parse(cls, text: str) -> Target:
        """Read `rtx`, `classic`, `rtx:sm86` or `classic:sm90`."""
        library, _, gpu = text.strip().lower().partition(":")
        if library not in ("rtx", "classic"):
            raise BadInput(f"The target '{text}' is unknown.", hint="Use rtx or classic, or add a GPU: rtx:sm86.")
        generations = RTX_GENERATIONS if library == "rtx" else GPU_GENERATIONS
        known = {f"sm{sm}": sm for sm in generations}
        if gpu and gpu not in known:
            raise BadInput(f"The target {library} has no GPU '{gpu}'.", hint=f"Use one of {', '.join(known)}.")
        return cls("rtx" if library == "rtx" else "classic", known.get(gpu))

    def __str__(self) -> str:
        return self.library + (f":sm{self.sm}" if self.sm else "")
