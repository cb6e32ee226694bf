"""The little of CUDA's driver API that running an engine takes."""

from __future__ import annotations

from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Callable

from .errors import NotOnThisMachine, RunError, out_of_memory
from .packages import cuda_driver

driver = cuda_driver()


def _checked(result: tuple[Any, ...], action: str) -> Any:
    """Return the result of a call of the bindings, which comes after its status, or raise for that status."""
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise out_of_memory(action)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RunError(f"CUDA could not {action}: {status.name}.")
    return values[0] if values else None


@lru_cache(maxsize=None)
def _first_gpu() -> tuple[Any, str]:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise NotOnThisMachine("There is no GPU to run on: NVIDIA's driver is not installed.") from None
    if status != driver.CUresult.CUDA_SUCCESS:
        cause = f"There is no GPU to run on: NVIDIA's driver answers {status.name}."
        raise NotOnThisMachine(cause, "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    device = _checked(driver.cuDeviceGet(0), "find the GPU")
    context = _checked(driver.cuDevicePrimaryCtxRetain(device), "start")
    return context, _checked(driver.cuDeviceGetName(256, device), "name the GPU").partition(b"\0")[0].decode()


def open_gpu() -> str:
    """Make the first GPU's primary context this thread's, since TensorRT uses that one, and give the GPU's name."""
    context, name = _first_gpu()
    _checked(driver.cuCtxSetCurrent(context), "start")
    return name


def milliseconds_between(start: Any, end: Any) -> float:
    try:
        return _checked(driver.cuEventElapsedTime(start, end), "read a timer")
    except RuntimeError:  # cuda-bindings 13 asks the driver for the form of CUDA 12.8.
        cause = "NVIDIA's driver is too old for the timers of the installed cuda-bindings."
        raise NotOnThisMachine(cause, "Update the driver, or pip install 'cuda-bindings<13'.") from None


class GpuMemory:
    """Memory on the GPU, which grows as it is asked for more, and lasts until `resources` is closed."""

    def __init__(self, resources: ExitStack) -> None:
        self.address = 0
        self._capacity = 0
        resources.callback(self._free)

    def reserve(self, size: int) -> int:
        """Return the address of at least `size` bytes. TensorRT wants one even for an empty tensor."""
        if not self.address or size > self._capacity:
            capacity = max(size, 1, self._capacity * 5 // 4)  # A decoder's cache grows at every step.
            self._free()
            self.address = int(_checked(driver.cuMemAlloc(capacity), f"allocate {capacity:,} bytes"))
            self._capacity = capacity
        return self.address

    def _free(self) -> None:
        if self.address:
            driver.cuMemFree(self.address)
        self.address = 0
        self._capacity = 0


class Stream:
    """A stream and its timer, which last until `resources` is closed."""

    def __init__(self, resources: ExitStack) -> None:
        open_gpu()
        self._resources = resources
        self._stream = _checked(driver.cuStreamCreate(0), "make a stream")
        resources.callback(driver.cuStreamDestroy, self._stream)
        self._start = self._event()
        self._end = self._event()

    @property
    def handle(self) -> int:
        return int(self._stream)

    def upload(self, array: Any, address: int) -> None:
        if array.size:
            _checked(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self._stream), "copy an input")
            self.wait()

    def download(self, address: int, array: Any) -> None:
        if array.size:
            _checked(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self._stream), "copy an output")
            self.wait()

    def wait(self) -> None:
        _checked(driver.cuStreamSynchronize(self._stream), "finish its work")

    def milliseconds(self, enqueue: Callable[[], None]) -> float:
        """Return the time on the GPU of the work that `enqueue` puts on this stream."""
        _checked(driver.cuEventRecord(self._start, self._stream), "start a timer")
        enqueue()
        _checked(driver.cuEventRecord(self._end, self._stream), "stop a timer")
        self.wait()
        return milliseconds_between(self._start, self._end)

    def _event(self) -> Any:
        event = _checked(driver.cuEventCreate(0), "make a timer")
        self._resources.callback(driver.cuEventDestroy, event)
        return event
