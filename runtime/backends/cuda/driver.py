"""The CUDA driver calls that signrt makes, each checked, on the device's primary context."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.errors import BackendError

Work = Callable[[], None]
OUT_OF_MEMORY_ADVICE = (
    "Close other programs that use the GPU, or lower the number of open streams, --window or --size."
)
DRIVER_RELEASE_FILE = Path("/sys/module/nvidia/version")


class NoGpuError(BackendError):
    """There is no NVIDIA GPU, as opposed to one that does not work."""


@dataclass(frozen=True)
class Gpu:
    """One CUDA device, as its driver describes it."""

    number: int
    name: str
    capability: int  # 75 for compute capability 7.5
    cuda_version: int  # The newest that the driver supports: 13000 for 13.0

    @property
    def cuda(self) -> str:
        """The newest CUDA that the driver supports, such as "13.0"."""
        return f"{self.cuda_version // 1000}.{self.cuda_version % 1000 // 10}"

    @property
    def environment(self) -> dict[str, str]:
        """What a back end's arithmetic depends on in this GPU and its driver."""
        driver = f"CUDA {self.cuda}"
        # CUDA itself tells only which version of CUDA the driver supports. Linux also tells its release.
        if DRIVER_RELEASE_FILE.is_file():
            driver = f"{DRIVER_RELEASE_FILE.read_text().strip()}, {driver}"
        return {"GPU": self.name, "compute capability": str(self.capability / 10), "driver": driver}

    def __str__(self) -> str:
        return f"cuda:{self.number} ({self.name})"


class Driver:
    """The started CUDA driver.

    Raises:
        NoGpuError: The machine has no NVIDIA GPU.
        BackendError: It has one, but CUDA does not start.
    """

    def __init__(self) -> None:
        try:
            self.api: Any = importlib.import_module("cuda.bindings.driver")
            self.call("cuInit", 0)
        except (ImportError, OSError, RuntimeError) as error:
            if nvidia_hardware_present():
                raise BackendError(
                    f"This machine has an NVIDIA GPU, but CUDA did not start: {error}"
                ) from error
            raise NoGpuError("No NVIDIA GPU was found.") from error

    def call(self, function: str, *arguments: object) -> Any:
        """Call a driver function by name, and return its first result. A failure is a BackendError."""
        status, *values = getattr(self.api, function)(*arguments)
        if status != self.api.CUresult.CUDA_SUCCESS:
            advice = OUT_OF_MEMORY_ADVICE if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY else ""
            raise BackendError(f"{function} failed with {status.name}. {advice}".strip())
        return values[0] if values else None


def nvidia_hardware_present() -> bool:
    """Whether Linux sees an NVIDIA display or 3D controller, with or without a driver."""
    return any(
        (device / "vendor").read_text().startswith("0x10de")
        and (device / "class").read_text().startswith("0x03")
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def find_gpu(number: int) -> Gpu:
    """Describe the CUDA device with this number, or raise a BackendError that says why there is none."""
    driver = Driver()
    count = driver.call("cuDeviceGetCount")
    if number >= count:
        raise BackendError(f"There is no cuda:{number}; CUDA sees {count} GPU(s).")
    device = driver.call("cuDeviceGet", number)
    attributes = driver.api.CUdevice_attribute
    major = driver.call(
        "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
    )
    minor = driver.call(
        "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
    )
    name = driver.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode().strip()
    return Gpu(number, name, 10 * major + minor, driver.call("cuDriverGetVersion"))


class Context:
    """Owns what it creates until `close`. Everything but `close` must be called inside `current()`.

    The primary context is the one that PyTorch and CuPy use. It is pushed and popped, so that a host
    program's own context is still current afterwards.
    """

    def __init__(self, number: int) -> None:
        driver = Driver()
        self.call = driver.call
        self.api = driver.api
        self._device = self.call("cuDeviceGet", number)
        self._handle = self.call("cuDevicePrimaryCtxRetain", self._device)
        self._owned = ExitStack()
        self.streams: list[CudaStream] = []

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's context for the length of a `with` block."""
        self.call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def own(self, handle: Any, release: str) -> Any:
        """Return `handle`, and have `close` pass it to the driver function named `release`."""
        self._owned.callback(self.call, release, handle)
        return handle

    def on_close(self, release: Work) -> None:
        """Have `close` call this, with the context current and its streams idle. The latest goes first."""
        self._owned.callback(release)

    def device_memory(self, size: int) -> int:
        """The address of `size` new bytes on the device, whose contents are undefined."""
        return int(self.own(self.call("cuMemAlloc", size), "cuMemFree")) if size else 0

    def pinned_memory(self, size: int) -> NDArray[np.uint8]:
        """`size` new bytes of host memory that the GPU can copy without stopping the host."""
        if not size:
            return np.empty(0, np.uint8)
        address = int(self.own(self.call("cuMemHostAlloc", size, 0), "cuMemFreeHost"))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def event(self) -> Any:
        """A new event, which marks a point in one stream for other streams or the host to wait for."""
        # A blocking wait leaves the core to the flow threads.
        flags = self.api.CUevent_flags.CU_EVENT_DISABLE_TIMING | self.api.CUevent_flags.CU_EVENT_BLOCKING_SYNC
        return self.own(self.call("cuEventCreate", int(flags)), "cuEventDestroy")

    def close(self) -> None:
        """Wait for the streams, then release all that the context owns."""
        try:
            with self.current(), self._beside_captures(), self._owned:
                for stream in self.streams:
                    stream.synchronize()
        finally:
            self.call("cuDevicePrimaryCtxRelease", self._device)

    @contextmanager
    def _beside_captures(self) -> Iterator[None]:
        """CUDA forbids freeing memory during a capture, unless the thread declares the two unrelated.

        The garbage collector can close a dropped model at any moment, even inside another model's capture.
        """
        relaxed = self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        previous = self.call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            self.call("cuThreadExchangeStreamCaptureMode", previous)


class CudaStream:
    """A queue of GPU work. Its methods return once the work is queued, before it is done.

    Targets and sources are device addresses, or arrays in pinned memory. Transfers of no bytes are left out,
    as a classifier has no priors and no memory.

    Args:
        context: What owns the stream.
        urgent: Whether its kernels go ahead of other streams'.
    """

    def __init__(self, context: Context, urgent: bool = False) -> None:
        self.context = context
        self._call = context.call
        flags = int(context.api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        created = self._call("cuStreamCreateWithPriority", flags, -1 if urgent else 0)
        self._stream = context.own(created, "cuStreamDestroy")
        self.handle = int(created)
        self._scratch_address = 0
        self._scratch_size = 0
        context.streams.append(self)

    def scratch_memory(self, size: int) -> int:
        """The address of device memory for work that needs it only while it runs on this stream.

        Work on one stream never overlaps, so callers share one block if the largest asks first.
        """
        if size > self._scratch_size:
            self._scratch_address = self.context.device_memory(size)
            self._scratch_size = size
        return self._scratch_address

    def wait(self, event: Any) -> None:
        """Hold later work until the event, as it was last recorded, has happened."""
        self._call("cuStreamWaitEvent", self._stream, event, 0)

    def record(self, event: Any) -> None:
        """Have the event happen once the work queued so far is done."""
        self._call("cuEventRecord", event, self._stream)

    def upload(self, target: int, source: NDArray[Any]) -> None:
        """Copy from the host to the device."""
        if source.size:
            self._call("cuMemcpyHtoDAsync", target, source.ctypes.data, source.nbytes, self._stream)

    def download(self, target: NDArray[Any], source: int) -> None:
        """Copy from the device to the host."""
        self._call("cuMemcpyDtoHAsync", target.ctypes.data, source, target.nbytes, self._stream)

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy `size` bytes within the device."""
        if size:
            self._call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def zero(self, target: int, size: int) -> None:
        """Clear `size` bytes on the device."""
        if size:
            self._call("cuMemsetD8Async", target, 0, size, self._stream)

    def synchronize(self) -> None:
        """Block the host until the work queued so far is done."""
        self._call("cuStreamSynchronize", self._stream)

    def capture(self, work: Work) -> Work:
        """Record what `work` enqueues on this stream as a CUDA graph, and return its replay."""
        # Thread-local capture lets the host program's other threads go on using CUDA.
        mode = self.context.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self._stream, mode)
        try:
            work()
        except BaseException:
            # The stream is unusable until the capture ends. That may fail too, but says less about the cause.
            with suppress(BackendError):
                self._end_capture()
            raise
        graph = self._end_capture()
        executable = self.context.own(self._call("cuGraphInstantiate", graph, 0), "cuGraphExecDestroy")
        return lambda: self._call("cuGraphLaunch", executable, self._stream)

    def _end_capture(self) -> Any:
        return self.context.own(self._call("cuStreamEndCapture", self._stream), "cuGraphDestroy")
