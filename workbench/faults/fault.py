"""A known fault, and the list of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.faults.spot import Spot
from workbench.targets.releases import RELEASES, Version
from workbench.targets.target import Target

Pattern = Callable[[Spot], bool]

WRONG_VALUES = "give wrong values, with no error"
NO_ENGINE = "build no engine"
CHECK_IT = "The cause is not known, so compare the engine's results on the device."
BLACKWELL = (100, 103, 110, 120, 121)


@dataclass(frozen=True)
class Fault:
    matches: Pattern
    """This is given the first result of a node. Its name names the fault, and its docstring describes the pattern."""
    ops: tuple[str, ...]
    first: Version | None
    """The first release of classic TensorRT that has it. None says that it is a fault of TensorRT-RTX."""
    last: Version | None
    """The last release that has it. None says that no release is known to have mended it."""
    effect: str
    """What TensorRT does, as the end of "It is reported to ..."."""
    sources: tuple[str, ...]
    is_confirmed: bool
    gpus: tuple[int, ...]
    """The generations that have it, if the source ties it to some."""
    rewrite: str
    advice: str
    """A way round that is no rewrite, as a sentence."""
    seen: str = ""
    """The TensorRT and the GPU on which its small model showed it."""

    @property
    def name(self) -> str:
        return self.matches.__name__.replace("_", "-")

    @property
    def pattern(self) -> str:
        return " ".join((inspect.getdoc(self.matches) or "").split("\n\n")[0].split())

    @property
    def where(self) -> str:
        """The releases and the GPUs, as in "10.14 to 11.1 on sm120"."""
        if self.first is None:
            return "RTX"
        text = _shown(self.first)
        if self.last is None:
            text += " and later"
        elif self.last != self.first:
            text += f" to {_shown(self.last)}"
        if self.gpus:
            text += " on " + ("Blackwell" if self.gpus == BLACKWELL else " or ".join(f"sm{sm}" for sm in self.gpus))
        return text

    @property
    def account(self) -> str:
        """The pattern, what happens and the sources, as sentences."""
        subject = "TensorRT-RTX" if self.first is None else f"TensorRT {self.where}"
        verb = "known" if self.is_confirmed else "reported"
        evidence = [*self.sources, f"seen with {self.seen}"] if self.seen else self.sources
        return f"{self.pattern} {subject} is {verb} to {self.effect} ({', '.join(evidence)})."

    def concerns(self, target: Target) -> bool:
        """Return whether the target may have the fault. A row of the releases stands for all up to the next row."""
        if self.first is None:
            return target.library == "rtx"
        if target.release is None:
            return False
        version = target.release.version
        following = next((each.version for each in RELEASES if each.version > version), None)
        has_come = following is None or self.first < following
        has_gone = self.last is not None and self.last < version
        gpus = (target.sm,) if target.sm else target.generations
        return has_come and not has_gone and (not self.gpus or any(sm in self.gpus for sm in gpus))

    def blocks(self, target: Target) -> bool:
        """Return whether the fault is a blocker. One of some GPUs is only a warning until the target names its GPU."""
        return self.is_confirmed and self.concerns(target) and (not self.gpus or target.sm is not None)


FAULTS: list[Fault] = []


def fault(
    *ops: str,
    releases: str,
    effect: str,
    sources: Sequence[str] = (),
    seen: str = "",
    confirmed: bool = False,
    gpus: Sequence[int] = (),
    rewrite: str = "",
    advice: str = "",
) -> Callable[[Pattern], Pattern]:
    """Register the decorated pattern for nodes of `ops`. `releases` is "10.7", "10.3-10.7", "10.8-" or "rtx"."""
    span = _span(releases)

    def register(pattern: Pattern) -> Pattern:
        FAULTS.append(Fault(pattern, ops, *span, effect, tuple(sources), confirmed, tuple(gpus), rewrite, advice, seen))
        return pattern

    return register


def issue(number: int, repository: str = "NVIDIA/TensorRT") -> str:
    return f"https://github.com/{repository}/issues/{number}"


def pull(number: int, repository: str) -> str:
    return f"https://github.com/{repository}/pull/{number}"


def file_at(repository: str, commit: str, path: str) -> str:
    return f"https://github.com/{repository}/blob/{commit}/{path}"


def _span(releases: str) -> tuple[Version | None, Version | None]:
    if releases == "rtx":
        return None, None
    first, dash, last = releases.partition("-")
    if not dash:
        last = first
    return _version(first), _version(last) if last else None


def _version(text: str) -> Version:
    major, minor = text.split(".")
    return int(major), int(minor)


def _shown(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
