"""An engine on the GPU, which takes and gives arrays."""

from __future__ import annotations

import math
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Mapping, Sequence

import numpy as np

from .arrays import TENSORRT_TYPES, dtype_named
from .cuda import GpuMemory, Stream, open_gpu
from .errors import InputError, RunError
from .library import TensorRt
from .ranges import Ranges, first_profile


@lru_cache(maxsize=None)
def growing_output(trt: Any) -> Any:
    """Return the class for an output whose size depends on the data. Its base comes from the package `trt`."""

    class GrowingOutput(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self, memory: GpuMemory) -> None:
            super().__init__()
            self._memory = memory
            self.shape: tuple[int, ...] | None = None
            self.error: RunError | None = None

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            try:
                return self._memory.reserve(size)
            except RunError as error:  # TensorRT swallows what its callbacks raise.
                self.error = error
                return 0

        def reallocate_output_async(self, name: str, memory: Any, size: int, alignment: int, stream: Any) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return GrowingOutput


class Execution:
    """An engine with its context, and memory that serves one run after another until `resources` is closed."""

    def __init__(self, library: TensorRt, engine: Any, resources: ExitStack, settings: Sequence[Any] = ()) -> None:
        """`settings` are the arguments that the context is made with."""
        self._library = library
        self._required = library.required
        self.engine = engine
        self.stream = Stream(resources)
        self.settings = settings  # The context uses them, but doesn't keep them alive.
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == library.trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._dynamic = [name for name in self._inputs if -1 in tuple(engine.get_tensor_shape(name))]
        self._dtypes = {name: self._dtype(name) for name in names}
        self._memory = {name: GpuMemory(resources) for name in names}
        self._profiles = [self._ranges(number) for number in range(engine.num_optimization_profiles)]
        self._profile = 0
        self._on_host: dict[str, Any] = {}
        self._growing: dict[str, Any] = {}
        self.context = self._required(engine.create_execution_context(*settings), "prepare the engine")
        resources.callback(self._release)  # Before the stream and the memory that they use.

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self.bind(inputs)
        self.enqueue()
        return self.results()

    def bind(self, inputs: Mapping[str, Any]) -> None:
        """Choose the profile, copy the inputs to the GPU, and make room for the outputs."""
        open_gpu()
        self._library.log.clear()
        arrays = {name: np.asarray(inputs[name], self._dtypes[name], order="C") for name in self._inputs}
        # Where no profile fits, TensorRT says what is wrong.
        profile = first_profile(self._profiles, {name: array.shape for name, array in arrays.items()}) or 0
        if profile != self._profile:
            self._required(self.context.set_optimization_profile_async(profile, self.stream.handle), "choose a profile")
            self._profile = profile
        for name, array in arrays.items():
            self._bind_input(name, array)
        for name in self._outputs:
            self._bind_output(name)

    def enqueue(self) -> None:
        done = self.context.execute_async_v3(self.stream.handle)
        for output in self._growing.values():
            if output.error:
                raise output.error
        self._required(done, "run the engine")

    def results(self) -> dict[str, Any]:
        self.stream.wait()
        return {name: self._on_host[name] if name in self._on_host else self._fetch(name) for name in self._outputs}

    def _ranges(self, profile: int) -> Ranges:
        shapes = ((name, self.engine.get_tensor_profile_shape(name, profile)) for name in self._dynamic)
        return {name: [tuple(end) for end in ends] for name, ends in shapes}

    def _bind_input(self, name: str, array: Any) -> None:
        if name in self._dynamic:
            action = f"give '{name}' the shape {list(array.shape)}"
            self._required(self.context.set_input_shape(name, array.shape), action)
        elif array.size != math.prod(self._shape(name)):  # The engine would read past its end.
            raise InputError(f"'{name}' has the shape {list(array.shape)}, and should have {list(self._shape(name))}.")
        if self._is_on_host(name):
            self._bind_on_host(name, array)
        else:
            address = self._memory[name].reserve(array.nbytes)
            self.stream.upload(array, address)
            self._bind(name, address)

    def _bind_output(self, name: str) -> None:
        shape = self._shape(name)
        shared = None
        if hasattr(self.engine, "get_aliased_input_tensor"):  # Only releases that can update a cache have it.
            shared = self.engine.get_aliased_input_tensor(name)
        if shared:  # A cache that is updated in place.
            self._memory[name] = self._memory[shared]
            self._bind(name, self._memory[name].address)
        elif name in self._growing or -1 in shape:
            self._bind_growing(name)
        elif self._is_on_host(name):
            self._bind_on_host(name, np.empty(shape, self._dtypes[name]))
        else:
            self._bind(name, self._memory[name].reserve(math.prod(shape) * self._dtypes[name].itemsize))

    def _bind_growing(self, name: str) -> None:
        if name not in self._growing:
            self._growing[name] = growing_output(self._library.trt)(self._memory[name])
            self._required(self.context.set_output_allocator(name, self._growing[name]), f"bind '{name}'")
        self._growing[name].shape = None
        self._growing[name].error = None

    def _bind_on_host(self, name: str, array: Any) -> None:
        self._on_host[name] = array
        self._bind(name, array.ctypes.data)

    def _bind(self, name: str, address: int) -> None:
        self._required(self.context.set_tensor_address(name, address), f"bind '{name}'")

    def _fetch(self, name: str) -> Any:
        growing = self._growing.get(name)
        shape = self._shape(name) if growing is None or growing.shape is None else growing.shape
        array = np.empty(shape, self._dtypes[name])
        self.stream.download(self._memory[name].address, array)
        return array

    def _is_on_host(self, name: str) -> bool:
        """Tell whether a tensor stays in the host's memory, as those do whose elements decide a size."""
        return self.engine.get_tensor_location(name) == self._library.trt.TensorLocation.HOST

    def _shape(self, name: str) -> tuple[int, ...]:
        try:
            return tuple(self.context.get_tensor_shape(name))
        except (RuntimeError, ValueError):  # RTX raises, and classic TensorRT gives a negative rank.
            raise self._library.failure(f"work out the shape of '{name}'") from None

    def _dtype(self, name: str) -> Any:
        kind = TENSORRT_TYPES[self.engine.get_tensor_dtype(name).name]
        if kind in ("int4", "float4_e2m1fn"):
            raise RunError(f"'{name}' is {kind}, and 4-bit inputs and outputs run only on the CPU.")
        layout = self.engine.get_tensor_format(name)
        if layout != self._library.trt.TensorFormat.LINEAR:
            hint = "Build the engine without --inputIOFormats and --outputIOFormats."
            raise RunError(f"The engine lays '{name}' out as {layout.name}, and only LINEAR can be run.", hint)
        return dtype_named(kind)

    def _release(self) -> None:
        del self.context
        del self.engine
