"""The peak rates and the memory of some GPUs."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.targets.platforms import ORIN, THOR, XAVIER
from workbench.targets.target import Target

JETSONS = (XAVIER, ORIN, THOR)


@dataclass(frozen=True)
class Gpu:
    """A GPU's memory bandwidth, and its rates in 10^12 dense operations a second. `fp32` is TF32's, if it has that."""

    name: str
    gb_per_s: float
    fp32: float
    fp16: float
    int8: float
    sm: int | None = None
    """The compute capability, which decides the types that it has. None for a GPU that the user describes."""
    source: str = ""
    halves_fp32_sums: bool = False
    """GeForce runs at half rate when it sums in FP32, as BF16 and FP8 do."""
    notes: tuple[Note, ...] = ()
    cores: int | None = None
    """The number of its CUDA cores, which do what its tensor cores can't."""
    ghz: float = 1.5
    """Its greatest clock. That of a GPU which the user describes is a usual one."""
    memory_gb: float | None = None
    """Its memory, in units of 2^30 bytes."""
    is_low_power: bool = False
    """Whether it is a card of at most 75 W, which can't hold its clock while its tensor cores are busy."""
    correction: float = 1.0
    """The factor on every predicted time, where times measured on the device have shown the prediction to be off."""

    def operations_per_second(self, precision: str) -> float:
        share = 0.5 if self.halves_fp32_sums else 1
        rates = {"fp16": self.fp16, "bf16": share * self.fp16, "int8": self.int8, "fp8": share * self.int8}
        return (rates | {"fp4": 2 * self.int8}).get(precision, self.fp32) * 1e12


_SHEET = "NVIDIA's data sheet"
_WHITEPAPER = "NVIDIA's whitepaper of the architecture"
_CORES_AND_CLOCK = "The cores and clock in NVIDIA's specifications"
_MODULES = "NVIDIA's tables of Jetson modules, as others quote them"
_FULL_POWER = (
    Note.info(
        "gpu-at-full-power",
        "The rates are those of the GPU alone, at its greatest clock: no DLA, and no lower power mode.",
    ),
)
_geforce = partial(Gpu, halves_fp32_sums=True)


def _xavier(name: str, gb_per_s: float, cores: int, ghz: float, memory_gb: int) -> Gpu:
    """Return a Xavier module, whose rates follow from its cores and its clock.

    Volta has no TF32. In each clock, eight cores do 16 operations, and their tensor core 128 in FP16.
    """
    fp32 = 2 * cores * ghz / 1000
    source = f"The cores and clock in {_MODULES}"
    gpu = Gpu(f"Jetson {name}", gb_per_s, fp32, 8 * fp32, 16 * fp32, XAVIER, source, notes=_FULL_POWER)
    return replace(gpu, cores=cores, ghz=ghz, memory_gb=memory_gb)


def _jetson(name: str, gb_per_s: float, int8: float, cores: int, ghz: float, memory_gb: int, sm: int = ORIN) -> Gpu:
    """Return an Orin or Thor module, whose rates follow from that of INT8.

    FP16 has half the rate of 8 bits. No rate of TF32 was found, so it gets half of FP16's, as on the A100.
    """
    gpu = Gpu(f"Jetson {name}", gb_per_s, int8 / 4, int8 / 2, int8, sm, _MODULES, notes=_FULL_POWER)
    return replace(gpu, cores=cores, ghz=ghz, memory_gb=memory_gb)


# Without sparsity. A100 is the 80 GB SXM card, and H100 and H200 are SXM too.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("T4", 320, 8.1, 65, 130, 75, _SHEET, cores=2560, ghz=1.59, memory_gb=16, is_low_power=True),
        Gpu("A10", 600, 62.5, 125, 250, 86, _SHEET, cores=9216, ghz=1.695, memory_gb=24),
        Gpu("A30", 933, 82, 165, 330, 80, _SHEET, cores=3584, ghz=1.44, memory_gb=24),
        Gpu("A100 40GB", 1555, 156, 312, 624, 80, _SHEET, cores=6912, ghz=1.41, memory_gb=40),
        Gpu("A100", 2039, 156, 312, 624, 80, _SHEET, cores=6912, ghz=1.41, memory_gb=80),
        Gpu("L4", 300, 60, 121, 242, 89, _SHEET, cores=7424, ghz=2.04, memory_gb=24, is_low_power=True),
        Gpu("L40S", 864, 183, 362, 733, 89, _SHEET, cores=18176, ghz=2.52, memory_gb=48),
        Gpu("H100", 3350, 494, 989, 1979, 90, _SHEET, cores=16896, ghz=1.98, memory_gb=80),
        Gpu("H200", 4800, 494, 989, 1979, 90, _SHEET, cores=16896, ghz=1.98, memory_gb=141),
        _geforce("RTX 2060", 336, 6.5, 51.6, 103, 75, _CORES_AND_CLOCK, cores=1920, ghz=1.68, memory_gb=6),
        _geforce("RTX 3060", 360, 12.7, 51, 102, 86, _CORES_AND_CLOCK, cores=3584, ghz=1.777, memory_gb=12),
        _geforce("RTX 3090", 936, 35.6, 142, 284, 86, _WHITEPAPER, cores=10496, ghz=1.695, memory_gb=24),
        _geforce("RTX 4090", 1008, 82.6, 330, 661, 89, _WHITEPAPER, cores=16384, ghz=2.52, memory_gb=24),
        _geforce("RTX 5090", 1792, 105, 419, 838, 120, _WHITEPAPER, cores=21760, ghz=2.407, memory_gb=32),
        _xavier("Xavier NX", 59.7, cores=384, ghz=1.1, memory_gb=8),
        _xavier("AGX Xavier", 136.5, cores=512, ghz=1.377, memory_gb=32),
        _jetson("Orin Nano 4GB", 34, 10, cores=512, ghz=0.625, memory_gb=4),
        _jetson("Orin Nano 4GB Super", 51, 17, cores=512, ghz=1.02, memory_gb=4),
        _jetson("Orin Nano 8GB", 68, 20, cores=1024, ghz=0.625, memory_gb=8),
        _jetson("Orin Nano 8GB Super", 102, 33, cores=1024, ghz=1.02, memory_gb=8),
        _jetson("Orin NX 8GB", 102.4, 25, cores=1024, ghz=0.765, memory_gb=8),
        _jetson("Orin NX 8GB Super", 102.4, 38, cores=1024, ghz=1.173, memory_gb=8),
        _jetson("Orin NX 16GB", 102.4, 30, cores=1024, ghz=0.918, memory_gb=16),
        _jetson("Orin NX 16GB Super", 102.4, 38, cores=1024, ghz=1.173, memory_gb=16),
        _jetson("AGX Orin 32GB", 204.8, 53, cores=1792, ghz=0.93, memory_gb=32),
        _jetson("AGX Orin 64GB", 204.8, 85, cores=2048, ghz=1.3, memory_gb=64),
        _jetson("Thor T4000", 273, 300, cores=1536, ghz=1.53, memory_gb=64, sm=THOR),
        _jetson("Thor T5000", 273, 517, cores=2560, ghz=1.575, memory_gb=128, sm=THOR),
    )
}
MOST_MEMORY_GB = {
    70: 32, 72: 64, 75: 48, 80: 80, 86: 48, 87: 64, 89: 48, 90: 144, 100: 192, 103: 288, 110: 128, 120: 96, 121: 128,
}  # fmt: skip
"""The memory of the largest GPU of each generation."""
_USUAL_GENERATION = 86
_COMMONEST = {86: "RTX 3090", ORIN: "Jetson Orin NX 16GB"}
# A name without its size stands for the developer kit's module, or else for the larger one.
_USUAL = {
    "Orin Nano": "Jetson Orin Nano 8GB",
    "Orin Nano Super": "Jetson Orin Nano 8GB Super",
    "Orin NX": "Jetson Orin NX 16GB",
    "Orin NX Super": "Jetson Orin NX 16GB Super",
    "AGX Orin": "Jetson AGX Orin 64GB",
    "Thor": "Jetson Thor T5000",
}
_RATES = ("gb_per_s", "fp32", "fp16", "int8")
_HINT = f"Use one of {', '.join(GPUS)}; in Python, also a dict of {', '.join(_RATES)}, and perhaps memory_gb."


def usual_gpu(target: Target) -> Gpu:
    """Return a GPU of the target's generation, or else of the nearest older one, for when none is named."""
    wanted = target.sm or _USUAL_GENERATION
    generations = sorted({gpu.sm or 0 for gpu in GPUS.values()})
    generation = max((sm for sm in generations if sm <= wanted), default=generations[0])
    first = next(gpu for gpu in GPUS.values() if gpu.sm == generation)
    return GPUS.get(_COMMONEST.get(generation, ""), first)


def find_gpu(wanted: str | Mapping[str, float]) -> Gpu:
    if isinstance(wanted, str):
        return _with_named_size(_named(wanted), wanted)
    are_positive = all(isinstance(x, int | float) and 0 < x < math.inf for x in wanted.values())
    if set(wanted) - {"memory_gb"} != set(_RATES) or not are_positive:
        raise BadInput(f"A GPU is described by four positive rates, not by {dict(wanted)}.", hint=_HINT)
    gpu = Gpu("the given GPU", wanted["gb_per_s"], wanted["fp32"], wanted["fp16"], wanted["int8"])
    return replace(gpu, memory_gb=wanted.get("memory_gb"))


def _with_named_size(gpu: Gpu, name: str) -> Gpu:
    """Return a Xavier with the memory that its name gives. Its sizes differ in nothing else."""
    size = re.search(r"(\d+)[\s_-]*gb", name.lower())
    return replace(gpu, memory_gb=int(size[1])) if size and gpu.sm == XAVIER else gpu


def _named(name: str) -> Gpu:
    words = _words(name)
    # "Jetson Nano" is an older board, and no short form of the Orin Nano.
    is_old_nano = "nano" in words and "orin" not in words
    fitting = [gpu for gpu in GPUS.values() if words and words <= _words(gpu.name) and not is_old_nano]
    for gpu in fitting:
        if _words(gpu.name) == words or len(fitting) == 1:
            return gpu
    for short, whole in _USUAL.items():
        if _words(short) == words:
            others = ", ".join(gpu.name for gpu in fitting if gpu.name != whole)
            assumed = Note.info("gpu-assumed", f"{short} is taken as {whole}, and not as {others}.")
            return replace(GPUS[whole], notes=(assumed, *_FULL_POWER))
    if fitting:
        raise BadInput(f"Several GPUs are called '{name}'.", hint=f"Use one of {', '.join(x.name for x in fitting)}.")
    raise BadInput(f"The GPU '{name}' is unknown.", hint=_HINT)


def _words(name: str) -> set[str]:
    """Return the words that tell a GPU's name from the others, in any order and spacing."""
    bare = re.sub(r"nvidia|geforce|tesla|rtx|jetson|dev(eloper)?[\s_-]*kit|[\s_()-]", "", name.lower())
    bare = re.sub(r"^([ah]100)(sxm\d)?80gb(hbm3)?$", r"\1", bare)  # The driver says "H100 80GB HBM3".
    words = set(re.split(r"(agx|xavier|orin|thor|nano|nx|super|t[45]000)", bare)) - {""}
    if "xavier" in words:
        return words - {"16gb", "32gb", "64gb"} - ({"8gb"} if "nx" in words else set())
    return words - {"agx"} if words & {"thor", "t4000", "t5000"} else words
