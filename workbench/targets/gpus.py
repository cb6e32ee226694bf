"""The peak rates of some GPUs."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.support.errors import BadInput


@dataclass(frozen=True)
class Gpu:
    """Memory bandwidth, and 10^12 dense operations a second. `fp32` is the rate of TF32 where the GPU has that."""

    name: str
    gb_per_s: float
    fp32: float
    fp16: float
    int8: float

    def operations_per_second(self, precision: str) -> float:
        rates = {"fp16": self.fp16, "bf16": self.fp16, "int8": self.int8, "fp8": self.int8, "fp4": 2 * self.int8}
        return rates.get(precision, self.fp32) * 1e12


# NVIDIA's published figures, without sparsity. A100 is the 80 GB SXM card, and H100 and H200 are SXM too.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("T4", 320, 8.1, 65, 130),
        Gpu("A10", 600, 62.5, 125, 250),
        Gpu("A100", 2039, 156, 312, 624),
        Gpu("L4", 300, 60, 121, 242),
        Gpu("L40S", 864, 183, 362, 733),
        Gpu("H100", 3350, 494, 989, 1979),
        Gpu("H200", 4800, 494, 989, 1979),
        Gpu("RTX 3090", 936, 35.6, 142, 284),
        Gpu("RTX 4090", 1008, 82.6, 330, 661),
        Gpu("RTX 5090", 1792, 105, 419, 838),
    )
}
_RATES = ("gb_per_s", "fp32", "fp16", "int8")


def find_gpu(wanted: str | Mapping[str, float]) -> Gpu:
    hint = f"Use one of {', '.join(GPUS)}; in Python, also a dict of {', '.join(_RATES)}."
    if isinstance(wanted, str):
        if found := next((gpu for name, gpu in GPUS.items() if _bare(name) == _bare(wanted)), None):
            return found
        raise BadInput(f"The GPU '{wanted}' is unknown.", hint=hint)
    if set(wanted) != set(_RATES) or not all(isinstance(x, int | float) and 0 < x < math.inf for x in wanted.values()):
        raise BadInput(f"A GPU is described by four positive rates, not by {dict(wanted)}.", hint=hint)
    return Gpu("the given GPU", **wanted)


def _bare(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|[\s_-]", "", name.lower())
