"""Overlaps upload, backbone and step loop on three CUDA streams. TensorRT and PyTorch both run on it.

    upload     pinned slot -> staging
    backbone   staging -> inputs, backbone -> features
    steps      features -> the loop's copy, one step a row, results -> pinned slot

Each hand-over has two events, one for "filled" and one for "emptied". The host waits once a run.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np

from signrt.runtime.backends.contract import Request, Run, Scores
from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.driver import Context, CudaStream, find_gpu
from signrt.runtime.gpu.programs import BackbonePrograms, Executor, StepPrograms
from signrt.runtime.plan import Layout
from signrt.runtime.signature import ModelInfo

SLOTS = 3  # One for each stream to work on.


@dataclass
class Ticket:
    outputs: int
    scores: Scores | None = None


class Slot:
    """Pinned memory for one run's inputs and results."""

    def __init__(self, context: Context, backbone: BackbonePrograms, steps: StepPrograms) -> None:
        rows = len(steps.replays)
        self._context, self._result_block = context, steps.result_block
        self.inputs = context.pinned_memory(backbone.input_size)
        self.input_views = {
            layout: block.views(self.inputs) for layout, block in backbone.input_blocks.items()
        }
        self.priors = context.pinned_memory(rows * steps.prior_size).view(np.float32).reshape(rows, -1)
        self.results = context.pinned_memory(rows * steps.result_block.size).reshape(rows, -1)
        self.finished = context.event()
        self.ticket: Ticket | None = None

    def fill(self, run: Run, layout: Layout) -> None:
        views = self.input_views[layout]
        for name, table in run.plan.tables.items():
            views[name][: len(table)] = table
            views[name][len(table) :] = 0
        for row, frame in enumerate(run.frames):
            views["frames"][row] = frame

    def wait(self) -> None:
        self._context.call("cuEventSynchronize", self.finished)

    def empty(self) -> None:
        """Copy the finished run's scores out to its ticket."""
        assert self.ticket is not None
        rows, block = self.results[: self.ticket.outputs], self._result_block
        columns = {name: rows[:, at : at + block.tensors[name].nbytes] for name, at in block.offsets.items()}
        self.ticket.scores = Scores(**{name: part.copy().view(np.float32) for name, part in columns.items()})
        self.ticket = None


class Scheduler:
    overlap = SLOTS - 1

    def __init__(self, info: ModelInfo, request: Request, executor: Executor) -> None:
        assert request.gpu is not None
        gpu = find_gpu(request.gpu)
        self.info, self.layouts, self.device_name = info, request.layouts(info), str(gpu)
        self._executor, self._lock = executor, threading.Condition(threading.Lock())
        self._closed, self._waiting = False, 0
        self._spare_lanes: list[int] = []
        self._streams: list[CudaStream] = []
        self._context = context = Context(request.gpu)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            with context.current():
                # The steps are a chain of tiny kernels, which must not queue behind the backbone's large ones.
                self._streams = [CudaStream(context), CudaStream(context), CudaStream(context, urgent=True)]
                self._upload_stream, self._backbone_stream, self._step_stream = self._streams
                self._backbone = BackbonePrograms(context, self._backbone_stream, executor, self.layouts)
                self._steps = StepPrograms(context, self._step_stream, executor, self.layouts[-1].rows[-1])
                self._staging = context.device_memory(self._backbone.input_size)
                self._staging_filled, self._staging_emptied = context.event(), context.event()
                self._features_filled, self._features_emptied = context.event(), context.event()
                self._slots = cycle([Slot(context, self._backbone, self._steps) for _ in range(SLOTS)])
            self.environment = executor.environment | gpu.environment
            on_failure.pop_all()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise BackendError("The model has been closed.")
            with self._context.current():
                yield

    def open_lane(self) -> "SchedulerLane":
        with self._in_use():
            if self._spare_lanes:
                address = self._spare_lanes.pop()
            else:
                address = self._context.device_memory(self._backbone.state_size + self._steps.memory_size)
        # Old contents are harmless: no table points at them, and a clip's first step clears the LSTM.
        lane = SchedulerLane(self, address, address + self._backbone.state_size)
        weakref.finalize(lane, self._spare_lanes.append, address)
        return lane

    def submit(self, lane: "SchedulerLane", run: Run) -> Callable[[], Scores]:
        layout = next(layout for layout in self.layouts if layout.holds(run.plan))
        with self._in_use():
            slot = next(self._slots)
            if slot.ticket is not None:
                slot.wait()
                slot.empty()
            slot.fill(run, layout)
            slot.ticket = ticket = Ticket(run.plan.outputs)
            try:
                self._encode(lane, run, slot, layout)
                self._step_stream.wait(self._features_filled)
                if run.plan.outputs:
                    self._attend(lane, run, slot)
            finally:
                self._step_stream.record(slot.finished)

        return partial(self._wait, slot, ticket)

    def _wait(self, slot: Slot, ticket: Ticket) -> Scores:
        """Other threads may submit meanwhile. One that needs this slot empties it first."""
        with self._in_use():
            if ticket.scores is None:
                self._waiting += 1
                self._lock.release()
                try:
                    slot.wait()
                finally:
                    self._lock.acquire()
                    self._waiting -= 1
                    self._lock.notify_all()
            if ticket.scores is None:
                slot.empty()
        assert ticket.scores is not None
        return ticket.scores

    def _encode(self, lane: "SchedulerLane", run: Run, slot: Slot, layout: Layout) -> None:
        upload, stream, backbone = self._upload_stream, self._backbone_stream, self._backbone
        size = backbone.input_blocks[layout].offsets["frames"] + sum(frame.nbytes for frame in run.frames)
        upload.wait(self._staging_emptied)
        upload.upload(self._staging, slot.inputs[:size])
        upload.record(self._staging_filled)

        stream.copy(backbone.state, lane.state, backbone.state_size)
        stream.wait(self._staging_filled)
        stream.copy(backbone.inputs, self._staging, size)
        stream.record(self._staging_emptied)
        stream.wait(self._features_emptied)
        backbone.replays[layout]()
        stream.record(self._features_filled)
        stream.copy(lane.state, backbone.next_state, backbone.state_size)

    def _attend(self, lane: "SchedulerLane", run: Run, slot: Slot) -> None:
        stream, steps, rows = self._step_stream, self._steps, run.plan.outputs
        stream.copy(steps.features, self._backbone.features, rows * steps.row_size)
        stream.record(self._features_emptied)
        stream.copy(steps.memory, lane.memory, steps.memory_size)
        slot.priors[:rows] = run.priors()
        stream.upload(steps.priors, slot.priors[:rows])
        for replay, starts_clip in zip(steps.replays, run.clip_starts, strict=False):
            if starts_clip:
                stream.zero(steps.memory, steps.memory_size)
            replay()
        stream.download(slot.results[:rows], steps.results)
        stream.copy(lane.memory, steps.memory, steps.memory_size)

    def close(self) -> None:
        with self._lock, ExitStack() as afterwards:
            if self._closed:
                return
            self._closed = True
            self._lock.wait_for(lambda: not self._waiting)
            afterwards.callback(self._context.close)
            afterwards.enter_context(self._context.current())
            afterwards.callback(self._executor.close)
            for stream in self._streams:
                stream.synchronize()


class SchedulerLane:
    """Device addresses of one lane's state. Only the backbone stream touches `state`, only steps `memory`."""

    def __init__(self, scheduler: Scheduler, state: int, memory: int) -> None:
        self._scheduler, self.state, self.memory = scheduler, state, memory

    def submit(self, run: Run) -> Callable[[], Scores]:
        return self._scheduler.submit(self, run)
