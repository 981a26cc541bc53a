"""Stands in for `cuda.bindings.driver`.

A stream is a queue that does nothing until the host waits. It then drains in an order that respects only the
recorded events: seeds 0 to 5 each starve the streams in another order, and later seeds pick at random.
Device memory is host memory that starts as POISON, and every access is bounds-checked.

Each rule names its source: a function's entry in the CUDA Driver API reference, which `cuda.bindings` repeats
as its docstring, or the Programming Guide. A rule marked "ours" is stricter than CUDA.
"""

import ctypes
import itertools
import random
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np
from cuda.bindings import driver as real

FIXED_ORDERS = list(itertools.permutations(range(3)))
# NaN as float16 and as float32, and out of range as an int32 index. All ones would be -1, a valid index.
POISON = np.array([0xFF, 0x7F], np.uint8)
# All others can return CUDA_ERROR_INVALID_CONTEXT, say their entries.
NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush")
# cuThreadExchangeStreamCaptureMode: a capturing thread may make no "potentially unsafe" call, unless relaxed.
FORBIDDEN_IN_CAPTURE = (
    "cuMemAlloc",
    "cuMemHostAlloc",
    "cuMemFree",
    "cuStreamSynchronize",
    "cuEventSynchronize",
)


CaptureMode = real.CUstreamCaptureMode


def poison(memory):
    memory[0::2] = POISON[0]
    memory[1::2] = POISON[1]


class CaptureInvalidated(RuntimeError):
    """Programming Guide, "Invalidation": using the stream is an error until its capture is ended."""


@dataclass
class Marker:
    reached: bool = False


@dataclass
class Queue:
    work: deque = field(default_factory=deque)  # Callables, and markers to wait for.
    captured: list | None = None
    capturing_thread: int | None = None
    invalidated: bool = False


class SimulatedDriver:
    def __init__(self, seed=0, name="Simulated RTX", capability=75, cuda_version=13000):
        self.name = name
        self.capability = capability
        self.cuda_version = cuda_version
        self.seed = seed
        self.random = random.Random(seed)
        self.device = {}
        self.pinned = {}
        self.streams = {}
        self.events = {}
        self.graphs = {}
        self.retained = 0
        self.calls = Counter()
        self.examples = {}
        self.failures = {}  # Function name to the CUresult that it returns.
        self.captures = 0
        self.invalidated_captures = ()  # The numbers of those that another thread's synchronisation meets.
        self.waits = []
        self.ignored_wait = None  # A wait is named by its stream and event.
        self._handles = itertools.count(1)
        self._thread = threading.local()
        self._lock = threading.RLock()

    def module(self):
        module = ModuleType("cuda.bindings.driver")
        for name in (
            "CUresult",
            "CUdevice_attribute",
            "CUevent_flags",
            "CUstream_flags",
            "CUstreamCaptureMode",
        ):
            setattr(module, name, getattr(real, name))
        for name in self.functions():
            setattr(module, name, self._entry_point(name))
        return module

    @classmethod
    def functions(cls):
        return [name for name in vars(cls) if name[:2] == "cu" and name[2].isupper()]

    def _entry_point(self, name):
        def call(*arguments):
            with self._lock:
                self.calls[name] += 1
                self.examples[name] = arguments
                if name in self.failures:
                    return (self.failures[name], None)
                if not name.startswith(NEED_NO_CONTEXT):
                    self.require_context()
                if (
                    name in FORBIDDEN_IN_CAPTURE
                    and self._capture_mode != CaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
                ):
                    capturing = [queue.capturing_thread for queue in self.streams.values()]
                    assert threading.get_ident() not in capturing, f"{name} in a capture"
                try:
                    result = getattr(self, name)(*arguments)
                except CaptureInvalidated:
                    return (real.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None)
                return (real.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    @property
    def context_depth(self):
        return getattr(self._thread, "depth", 0)

    @property
    def _capture_mode(self):
        return getattr(self._thread, "capture_mode", CaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)

    def require_context(self):
        assert self.context_depth, "no CUDA context is current on this thread"

    def leaks(self):
        owned = (self.device, self.pinned, self.streams, self.events, self.graphs)
        return sum(map(len, owned)) + self.retained + self.context_depth

    def view(self, address, size, space=None):
        for base, memory in (self.device if space is None else space).items():
            if base <= address and address + size <= base + len(memory):
                return memory[address - base : address - base + size]
        raise AssertionError(f"{size} bytes at {address:#x} are not in one live allocation of the right kind")

    def enqueue(self, stream, work):
        with self._lock:
            queue = self.streams[int(stream)]
            if queue.invalidated:
                raise CaptureInvalidated("operation failed due to a previous error during capture")
            (queue.work if queue.captured is None else queue.captured).append(work)
            if self.seed >= len(FIXED_ORDERS) and self.random.random() < 0.2:
                self._advance()

    def is_capturing(self, stream):
        return self.streams[int(stream)].captured is not None

    def _advance(self):
        queues = list(self.streams.values())
        if self.seed < len(FIXED_ORDERS):
            order = [index for index in FIXED_ORDERS[self.seed] if index < len(queues)] + [
                *range(3, len(queues))
            ]
        else:
            order = self.random.sample(range(len(queues)), len(queues))
        for work in (queues[index].work for index in order):
            if work and (callable(work[0]) or work[0].reached):
                item = work.popleft()
                if callable(item):
                    item()
                return True
        return False

    def _drain_until(self, finished):
        while not finished():
            assert self._advance(), "deadlock"

    def drain(self):
        self._drain_until(lambda: not any(queue.work for queue in self.streams.values()))

    def _allocate(self, space, size):
        assert size > 0  # cuMemAlloc: a size of 0 is CUDA_ERROR_INVALID_VALUE.
        memory = np.empty(size + 256, np.uint8)
        memory = memory[-memory.ctypes.data % 256 :][:size]  # Programming Guide: aligned to 256 bytes.
        poison(memory)  # cuMemAlloc: "The memory is not cleared."
        space[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _free(self, space, address):
        # Ours: cuMemFree only "may perform implicit synchronization".
        assert not any(queue.work for queue in self.streams.values()), "memory freed under queued work"
        del space[int(address)]

    def _new(self, table, kind, value):
        handle = next(self._handles)
        table[handle] = value
        return kind(handle)

    def _copy(self, stream, target, target_space, source, source_space, size):
        # Ours: no empty copies, and host memory is pinned, without which a copy is not asynchronous.
        assert size > 0
        self.view(target, size, target_space), self.view(source, size, source_space)
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def _honours(self, wait):
        if wait not in self.waits:
            self.waits.append(wait)
        return wait != self.ignored_wait

    def cuInit(self, Flags):
        assert Flags == 0  # cuInit: it "must be 0".

    def cuDriverGetVersion(self):
        return self.cuda_version

    def cuDeviceGetCount(self):
        return 1

    def cuDeviceGet(self, ordinal):
        return real.CUdevice(ordinal)

    def cuDeviceGetName(self, length, dev):
        return self.name.encode().ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attrib, dev):
        return divmod(self.capability, 10)[["MAJOR", "MINOR"].index(attrib.name.rpartition("_")[2])]

    def cuDevicePrimaryCtxRetain(self, dev):
        self.retained += 1
        return real.CUcontext(1)

    def cuDevicePrimaryCtxRelease(self, dev):
        self.retained -= 1

    def cuCtxPushCurrent(self, ctx):
        assert self.retained  # cuDevicePrimaryCtxRelease: the last release resets the context.
        self._thread.depth = self.context_depth + 1

    def cuCtxPopCurrent(self):
        self._thread.depth -= 1
        return real.CUcontext(1)

    def cuMemAlloc(self, bytesize):
        return real.CUdeviceptr(self._allocate(self.device, bytesize))

    def cuMemFree(self, dptr):
        self._free(self.device, dptr)

    def cuMemHostAlloc(self, bytesize, Flags):
        return self._allocate(self.pinned, bytesize)

    def cuMemFreeHost(self, p):
        self._free(self.pinned, p)

    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        self._copy(hStream, dstDevice, self.device, srcHost, self.pinned, ByteCount)

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        self._copy(hStream, dstHost, self.pinned, srcDevice, self.device, ByteCount)

    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        self._copy(hStream, dstDevice, self.device, srcDevice, self.device, ByteCount)

    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        target = self.view(dstDevice, N)
        self.enqueue(hStream, lambda: target.fill(uc))

    def cuStreamCreateWithPriority(self, flags, priority):
        # Ours: any other stream would wait for the host program's default stream.
        assert flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self._new(self.streams, real.CUstream, Queue())

    def cuStreamDestroy(self, hStream):
        assert not self.streams.pop(int(hStream)).work  # Ours: CUDA would let the work finish.

    def cuStreamSynchronize(self, hStream):
        self._drain_until(lambda: not self.streams[int(hStream)].work)

    def cuEventCreate(self, Flags):
        return self._new(self.events, real.CUevent, Marker(reached=True))

    def cuEventDestroy(self, hEvent):
        del self.events[int(hEvent)]

    def cuEventRecord(self, hEvent, hStream):
        marker = self.events[int(hEvent)] = Marker()
        self.enqueue(hStream, lambda: setattr(marker, "reached", True))

    def cuStreamWaitEvent(self, hStream, hEvent, Flags):
        # cuEventRecord: the wait is for the latest record made before this call.
        if self._honours((list(self.streams).index(int(hStream)), list(self.events).index(int(hEvent)))):
            self.enqueue(hStream, self.events[int(hEvent)])

    def cuEventSynchronize(self, hEvent):
        marker = self.events[int(hEvent)]
        if self._honours("host"):
            self._drain_until(lambda: marker.reached)

    def cuStreamBeginCapture(self, hStream, mode):
        assert not self.is_capturing(
            hStream
        )  # Its entry: only "if the stream is not already in capture mode".
        queue = self.streams[int(hStream)]
        queue.captured = []
        queue.capturing_thread = threading.get_ident()
        queue.invalidated = self.captures in self.invalidated_captures
        self.captures += 1

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous = self._capture_mode
        self._thread.capture_mode = mode
        return previous

    def cuStreamEndCapture(self, hStream):
        queue = self.streams[int(hStream)]
        assert queue.capturing_thread == threading.get_ident()  # Its entry: "from the same thread".
        captured = queue.captured
        queue.captured = None
        queue.capturing_thread = None
        if queue.invalidated:
            queue.invalidated = False
            raise CaptureInvalidated("the capture was invalidated")
        # Programming Guide, "Prohibited and Unhandled Operations".
        assert all(map(callable, captured)), "a capture waited for an event from outside it"
        return self._new(self.graphs, real.CUgraph, captured)

    def cuGraphInstantiate(self, hGraph, flags):
        return self._new(self.graphs, real.CUgraphExec, self.graphs[int(hGraph)])

    def cuGraphLaunch(self, hGraphExec, hStream):
        for work in self.graphs[int(hGraphExec)]:
            self.enqueue(hStream, work)

    def cuGraphDestroy(self, hGraph):
        del self.graphs[int(hGraph)]

    def cuGraphExecDestroy(self, hGraphExec):
        del self.graphs[int(hGraphExec)]
