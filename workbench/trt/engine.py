"""Engines: how they are built, and what the worker says of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.network.graph import Network
from workbench.runner.ranges import first_profile
from workbench.support.errors import EngineError, Location, Stage
from workbench.support.notes import Note, distinct
from workbench.targets.target import Target
from workbench.trt import answers
from workbench.trt.client import DEFAULT_TIMEOUT_SECONDS, Worker, WorkerDied, WorkerTimedOut, worker_for
from workbench.trt.plan.engine_plan import EnginePlan
from workbench.trt.plan.steps import EngineStep
from workbench.trt.shared_weights import MappedPickle, mapped_pickle

if TYPE_CHECKING:  # The worker imports this module, and starts sooner without ONNX's libraries.
    from workbench.data.ranges.size_range import SizeRange

_MOST_SHAPE_VALUES = 4096

# The codes of an engine's warnings.
INCONSISTENT_PROFILE = "inconsistent-profile"
PROFILE_WARNING = "profile-warning"
TENSORRT_WARNING = "tensorrt-warning"
BUILT_APART = Note.info(
    "profiles-built-apart",
    "To save memory, each profile was built as an engine of its own. trtexec builds one for all of them, which was not "
    "tried, and which takes more memory.",
)

Bounds = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""The least, the usual and the greatest shape of an input, or the same of its elements."""


@dataclass(frozen=True)
class BuildOptions:
    target: Target = field(default_factory=Target)
    shapes: Mapping[str, Bounds] = field(default_factory=dict)
    """The bounds on the shape of each input with dynamic sizes."""
    values: Mapping[str, Bounds] = field(default_factory=dict)
    """The bounds on the elements of each input that may decide a size."""
    detailed: bool = True
    """Whether the engine describes its steps, without which there is no plan."""
    tf32: bool = True
    """Whether FP32 convolutions and matrix products may round their inputs to 10 bits of mantissa."""
    for_this_gpu: bool = False
    """Whether to build for the GPU that is present, which RTX's own list of generations may lack."""
    more_shapes: tuple[Mapping[str, Bounds], ...] = ()
    """The `shapes` of each profile after the first."""

    @property
    def profiles(self) -> tuple[Mapping[str, Bounds], ...]:
        return (self.shapes, *self.more_shapes)

    @property
    def worker(self) -> Worker:
        """The process that builds and runs the engine. One that may be saved must load in any process."""
        return worker_for(self.target, without_tf32=self.for_this_gpu and not self.tf32)

    def profile_of(self, inputs: Mapping[str, Any]) -> int | None:
        """Return the number of the first profile that takes the shapes of `inputs`."""
        return first_profile(self.profiles, {name: np.shape(x) for name, x in inputs.items() if name in self.shapes})

    def only_for(self, inputs: Mapping[str, Any]) -> BuildOptions:
        """Return these options with just the profile of `inputs`, since a plan lists each profile's steps in turn."""
        return self.with_profiles([self.profiles[self.profile_of(inputs) or 0]])

    def only_of(self, inputs: Sequence[str]) -> BuildOptions:
        """Return these options with bounds for `inputs` alone, so that one build has one key in the cache."""

        def own(bounds: Mapping[str, Bounds]) -> dict[str, Bounds]:
            return {name: bounds[name] for name in inputs if name in bounds}

        return replace(self, values=own(self.values)).with_profiles(map(own, self.profiles))

    def following(self, whole: SizeRange) -> BuildOptions:
        """Return these options with each size that the user left unsaid following the size that it is tied to."""
        followed = []
        for sizes, shapes in zip(whole.profiles, self.profiles, strict=True):
            low, usual, high = map(sizes.shapes_at, sizes.ends)
            tied = {name: (low[name], usual[name], high[name]) for name in low}
            followed.append({**shapes, **tied})
        return self.with_profiles(followed)

    def with_profiles(self, profiles: Iterable[Mapping[str, Bounds]]) -> BuildOptions:
        first, *more = profiles
        return replace(self, shapes=first, more_shapes=tuple(more))

    @classmethod
    def around(cls, inputs: Mapping[str, Any], target: Target, shapes: Mapping[str, Bounds]) -> BuildOptions:
        """Return options that hold any input which turns out to decide a size to its values in `inputs`."""
        small = {
            name: tuple(map(int, array.flat))
            for name, array in inputs.items()
            if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and array.size <= _MOST_SHAPE_VALUES
        }
        return cls(target, shapes, {name: (values, values, values) for name, values in small.items()})


@dataclass(frozen=True)
class Engine:
    """An engine is what TensorRT built.

    Attributes:
        serialized: The engine's bytes, which are empty if it was built only to see whether it builds, or for its plan.
        library: The package that built it, with its version.
        seconds: How long the build took, in seconds.
        warnings: TensorRT's warnings and the workbench's, as notes.
        cached: Whether it comes from the cache. `seconds` is then the time of the build that was kept.

    Example:
        >>> len(bench.build().serialized) > 0
        True
    """

    serialized: bytes = field(repr=False)
    library: str
    seconds: float
    warnings: tuple[Note, ...] = ()
    plan: EnginePlan | None = None
    """The engine's steps and memory, or None where TensorRT gave no description that we can read."""
    size_inputs: tuple[str, ...] = ()
    """The inputs whose elements decide a size. The engine takes only the values that they had when it was built."""
    cached: bool = False
    is_transient: bool = field(default=False, kw_only=True)
    """Whether TensorRT warned of a lack of memory or of disk. Such an engine is not cached."""
    memory: tuple[int | None, int | None] = field(default=(None, None), kw_only=True)
    """The bytes of its weights, and of its activations at the largest shapes, where the build's log tells them."""

    def __repr__(self) -> str:
        source = "from the cache, built earlier" if self.cached else "built"
        return f"<engine of {len(self.serialized) / 1e6:.2f} MB, {source} by {self.library} in {self.seconds:.1f} s>"


@dataclass(frozen=True)
class Refusal:
    cause: str
    origin: int | None = None
    """The position of the node at fault, where one of our layers was refused."""
    node: str | None = None
    """The name of the node that NVIDIA's parser blames."""
    stage: Stage = "build"
    timed_out: bool = False
    """Whether TensorRT gave no answer in time, which says nothing of any node."""
    is_transient: bool = False
    """Whether the cause may be a lack of memory or of disk, or is not known. Such a refusal is not cached."""

    @classmethod
    def of_death(cls, death: WorkerDied) -> Refusal:
        """Return the refusal that a crash or a timeout amounts to."""
        return cls(death.diagnostic.cause, timed_out=isinstance(death, WorkerTimedOut), is_transient=True)


def build_engine(
    network: Network,
    options: BuildOptions,
    locate: Callable[[int], Location],
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    *,
    names: Sequence[str] = (),
) -> Engine:
    """Build our own network. Raises `EngineError` if TensorRT refuses, and `WorkerDied` if it crashes or hangs.

    `locate` gives the node for the origin of a call, and `names` the name that the origin's layers get.
    """
    needed = network.pruned()

    def build() -> Engine | Refusal:
        with mapped_pickle(needed) as pickled:
            return _build_network(options.worker, pickled, options, names, timeout=timeout)

    answer = answers.answer(options.worker, _build_network.__name__, (needed, options, names), build)
    if isinstance(answer, Engine):
        return answer
    error = EngineError(answer.cause)
    if answer.origin is None:
        raise error
    raise error.located(locate(answer.origin))


def _build_network(
    worker: Worker, network: MappedPickle, options: BuildOptions, names: Sequence[str], *, timeout: float
) -> Engine | Refusal:
    return worker.call("build.build_network", network, options, names, activity="Building the engine", timeout=timeout)


@dataclass(frozen=True)
class Timings:
    latencies: tuple[float, ...]
    """Milliseconds for each run."""
    steps: tuple[Mapping[str, float], ...]
    """For each of as many profiled runs, the milliseconds of each step."""
    inspected: tuple[EngineStep, ...]
    """The steps as the engine inspector gives them, whose names are those of the profiler."""

    @property
    def medians(self) -> dict[str, float]:
        """The median milliseconds of each step."""
        names = dict.fromkeys(name for run in self.steps for name in run)
        return {name: float(np.median([run.get(name, 0.0) for run in self.steps])) for name in names}


def profile_warnings(engines: Iterable[Engine | None]) -> list[Note]:
    """Return what TensorRT found wrong with the range of shapes, and then how the build differed from trtexec's."""
    notes = distinct(note for engine in engines if engine for note in engine.warnings)
    faults = [note for note in notes if note.code in (INCONSISTENT_PROFILE, PROFILE_WARNING)]
    differences = [note for note in notes if note.code == BUILT_APART.code]
    return faults + differences
