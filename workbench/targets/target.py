"""Which TensorRT, and which GPU generation, a network is meant for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.targets.dla import DLA, DLA_GENERATIONS
from workbench.targets.platforms import ASK_THE_DEVICE, PLATFORMS, Platform, find_platform
from workbench.targets.releases import GENERATIONS, RELEASES, Feature, Release, find_release

Answer = TypeVar("Answer")

GPU_GENERATIONS = (70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)
RTX_GENERATIONS = (75, 80, 86, 89, 120, 121)
_HINT = "Use rtx, classic, tensorrt:10.3, jetpack:6.0 or triton:24.08, each with an optional GPU: rtx:sm86."


@dataclass(frozen=True)
class Target:
    library: Literal["rtx", "classic"] = "rtx"
    sm: int | None = None
    """The compute capability, as in 86. None leaves it open, and checks no limit of a generation."""
    release: Release | None = None
    """The release of classic TensorRT, or None where it is not known."""
    name: str = ""
    """The name that the user gave a release, such as "jetpack:6.0". `rtx` and `classic` mean what is installed."""
    dla: bool = False
    """Whether the engine is built for the DLA, and leaves to the GPU only what that can't run."""

    @classmethod
    def parse(cls, text: str) -> Target:
        """Read `rtx`, `classic`, `tensorrt:10.3` or a platform such as `jetpack:6.0`, and then `:sm87` or `:dla`."""
        family, *rest = _words(text)
        if family in ("rtx", "classic"):
            return (cls("rtx") if family == "rtx" else cls("classic"))._on(rest)
        if family not in ("tensorrt", *PLATFORMS) or not rest:
            raise BadInput(f"The target '{text}' is unknown.", hint=_HINT)
        if family != "tensorrt":
            name, platform = find_platform(family, rest[0])
            return cls("classic", min(platform.generations, default=None), platform.release, name)._on(rest[1:])
        if (found := find_release(rest[0])) is None:
            hint = f"Use one of {', '.join(map(str, RELEASES))}. {ASK_THE_DEVICE}"
            raise BadInput(f"The limits of TensorRT {rest[0]} are not known.", hint=hint)
        return cls.of(found)._on(rest[1:])

    @classmethod
    def of(cls, release: Release) -> Target:
        return cls("classic", None, release, f"tensorrt:{release}")

    def has(self, feature: Feature) -> bool:
        """Return whether the target has a feature.

        A target with no release is asked by building, so it is taken to have all that no release has dropped, and
        the faults that TensorRT-RTX has.
        """
        if self.release:
            return feature.is_in(self.release)
        return feature.until is None or feature.in_rtx

    @property
    def members(self) -> Sequence[Target]:
        """The targets that this one stands for. Only a `Cohort` has others than itself."""
        return (self,)

    def answer(self, question: Callable[[Target], Answer]) -> Answer:
        """Ask what depends on the release. A conversion asks only this and `has`, as a `Cohort` must hear it all."""
        return question(self)

    @property
    def title(self) -> str:
        """The name of the target's TensorRT, as in "TensorRT 8.6"."""
        if self.library == "rtx":
            return "TensorRT-RTX"
        return f"TensorRT {self.release}" if self.release else "classic TensorRT"

    @property
    def generations(self) -> tuple[int, ...]:
        """The GPUs that its TensorRT builds for, and its platform runs on."""
        if self.library == "rtx":
            return RTX_GENERATIONS
        if self._platform and self._platform.generations:
            return self._platform.generations
        return tuple(
            sm for sm in GPU_GENERATIONS if not self.release or sm not in GENERATIONS or self.has(GENERATIONS[sm])
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes on what was assumed, where the name leaves the release in doubt."""
        if not (self._platform and self._platform.doubt):
            return ()
        text = f"The target {self.name} is judged as {self.title}. {self._platform.doubt} {ASK_THE_DEVICE}"
        return (Note.warning("release-assumed", text),)

    def __str__(self) -> str:
        return (self.name or self.library) + (f":sm{self.sm}" if self.sm else "") + (":dla" if self.dla else "")

    @property
    def _platform(self) -> Platform | None:
        family, _, version = self.name.partition(":")
        return PLATFORMS.get(family, {}).get(version)

    def _with_dla(self) -> Target:
        hint = "The Jetson Xavier and Orin have one, but for the Orin Nano: use jetpack:5.1:dla to jetpack:6.2:dla."
        if self.release is None or self.name.startswith("triton") or self.sm not in (None, *DLA_GENERATIONS):
            raise BadInput(f"The target {self} has no DLA.", hint=hint)
        if not self.has(DLA):
            raise BadInput(f"The target {self} has {self.title}, and 10.7 is the last known to use a DLA.", hint=hint)
        return replace(self, sm=self.sm or DLA_GENERATIONS[-1], dla=True)

    def _on(self, gpu: Sequence[str]) -> Target:
        if "dla" in gpu:
            return self._on([word for word in gpu if word != "dla"])._with_dla()
        known = {f"sm{sm}": sm for sm in self.generations}
        wanted = ":".join(gpu).replace("_", "")
        if wanted and wanted not in known:
            hint = " ".join([f"Use one of {', '.join(known)}.", *self.notes])
            raise BadInput(f"The target {self.name or self.library} has no GPU '{wanted}'.", hint=hint)
        return replace(self, sm=known[wanted]) if wanted else self


def _words(text: str) -> list[str]:
    """Split a target's name into its parts.

    It may also be "JetPack 6.0", or an image such as nvidia/tritonserver:24.08-py3.
    """
    name = re.sub(r"^([a-z]+)[ -]?(?=\d)", r"\1:", text.strip().lower().rpartition("/")[2])
    return [part.strip() for part in name.replace("tritonserver:", "triton:").split(":")]
