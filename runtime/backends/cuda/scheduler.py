"""Overlaps upload, backbone and step loop on three CUDA streams. TensorRT and PyTorch both run on it.

    upload     pinned slot, and frames that workers have pinned -> staging
    backbone   staging -> inputs, backbone, features -> slot
    steps      slot's features -> the loop's copy, one step a row, results -> pinned slot

Staging has two events, one for "filled" and one for "emptied". Each slot has one, which follows the latest work
on it. The host waits once a chunk.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.contract import BackendConfig, Chunk
from signrt.runtime.backends.cuda.captured_graphs import BackbonePrograms, ProgramRunner, StepPrograms
from signrt.runtime.backends.cuda.driver import Context, CudaStream, find_gpu
from signrt.runtime.backends.cuda.pinned_frames import PinnedFrames
from signrt.runtime.backends.cuda.shared_context import SharedContext
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.temporal.tables import ChunkLayout

SLOTS = 3  # One for each stream to work on.


@dataclass
class Ticket:
    """A submitted chunk's claim on its scores, which outlives the slot that computed them."""

    outputs: int
    scores: Scores | None = None


class Slot:
    """One chunk's own memory: pinned for its inputs and results, and on the device for its features."""

    def __init__(self, context: Context, backbone: BackbonePrograms, steps: StepPrograms) -> None:
        rows = steps.rows
        self._context = context
        self._packed_results = steps.packed_results
        self._packed_inputs = backbone.packed_inputs
        self.uploads: list[NDArray[Any]] = []
        self.inputs = context.pinned_memory(backbone.input_size)
        self.input_views = {
            layout: packed.views(self.inputs) for layout, packed in backbone.packed_inputs.items()
        }
        self.priors = context.pinned_memory(rows * steps.prior_size).view(np.float32).reshape(rows, -1)
        self.results = context.pinned_memory(rows * steps.packed_results.size).reshape(rows, -1)
        self.features = context.device_memory(rows * steps.row_size)
        self.finished = context.event()
        self.ticket: Ticket | None = None

    def fill(self, chunk: Chunk, layout: ChunkLayout, pinned_frames: PinnedFrames) -> None:
        """Write a chunk's tables, padded to the layout, and those of its frames that are not pinned already.

        `uploads` then lists the pieces of pinned memory that, end to end, make up the backbone's inputs. It keeps
        the other frames' blocks from being lent again until the slot is emptied.
        """
        views = self.input_views[layout]
        for name, table in chunk.plan.tables.items():
            views[name][: len(table)] = table
            views[name][len(table) :] = 0
        self.uploads = []
        frame_size = views["frames"][0].nbytes
        frames_offset = self._packed_inputs[layout].offsets["frames"]
        listed_size = 0
        row = 0
        for run, memory in pinned_frames.runs(chunk.frames):
            if memory is None:
                for its_row, frame in enumerate(run, row):
                    views["frames"][its_row] = frame
            else:
                run_offset = frames_offset + row * frame_size
                self.uploads += [self.inputs[listed_size:run_offset], memory]
                listed_size = run_offset + memory.nbytes
            row += len(run)
        self.uploads.append(self.inputs[listed_size : frames_offset + row * frame_size])

    def wait(self) -> None:
        """Block until the GPU has finished with this slot."""
        self._context.call("cuEventSynchronize", self.finished)

    def empty(self) -> None:
        """Copy the finished chunk's scores out to its ticket."""
        assert self.ticket is not None
        rows = self.results[: self.ticket.outputs]
        packed = self._packed_results
        columns = {
            name: rows[:, at : at + packed.tensors[name].nbytes] for name, at in packed.offsets.items()
        }
        self.ticket.scores = Scores(**{name: part.copy().view(np.float32) for name, part in columns.items()})
        self.ticket = None
        self.uploads = []


class Scheduler:
    """Releases the GPU on `close`, or once it and all its stream states have been dropped."""

    overlap = SLOTS - 1

    def __init__(self, info: ModelInfo, config: BackendConfig, runner: ProgramRunner) -> None:
        assert config.gpu is not None
        gpu = find_gpu(config.gpu)
        self.info = info
        self.layouts = config.layouts(info)
        self.device_name = str(gpu)
        self._spare_states: list[int] = []
        self._head_start = threading.Lock()
        self._context = context = Context(config.gpu)
        self._shared = SharedContext(context)
        self._pinned_frames = PinnedFrames(context, self._shared)
        self._release = weakref.finalize(self, self._shared.close)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            with context.current():
                self._upload_stream = CudaStream(context)
                self._backbone_stream = CudaStream(context)
                # The steps are a chain of tiny kernels, which must not queue behind the backbone's large ones.
                self._step_stream = CudaStream(context, urgent=True)
                context.on_close(runner.close)
                self._backbone = BackbonePrograms(context, self._backbone_stream, runner, self.layouts)
                self._steps = StepPrograms(context, self._step_stream, runner, self.layouts[-1].rows[-1])
                self._staging = context.device_memory(self._backbone.input_size)
                self._staging_filled = context.event()
                self._staging_emptied = context.event()
                self._slots = deque(Slot(context, self._backbone, self._steps) for _ in range(SLOTS))
            self.environment = runner.environment | gpu.environment
            on_failure.pop_all()

    def new_stream_state(self) -> "SchedulerState":
        """The state for a new sequence of frames. It reuses the memory of one that has been dropped."""
        with self._shared.turn():
            if self._spare_states:
                address = self._spare_states.pop()
            else:
                address = self._context.device_memory(self._backbone.state_size + self._steps.memory_size)
        # Old contents are harmless: no table points at them, and a clip's first step clears the LSTM.
        stream_state = SchedulerState(self, address, address + self._backbone.state_size)
        weakref.finalize(stream_state, self._spare_states.append, address)
        return stream_state

    def pin(self, frames: list[Pixels]) -> list[Pixels]:
        """As `PinningBackend.pin`."""
        return self._pinned_frames.pin(frames)

    def branch(self, original: "SchedulerState") -> "SchedulerState":
        """A copy of a stream state. Each part is copied on the one CUDA stream that uses it, and so in turn."""
        branch = self.new_stream_state()
        with self._shared.turn():
            self._backbone_stream.copy(branch.state, original.state, self._backbone.state_size)
            self._step_stream.copy(branch.memory, original.memory, self._steps.memory_size)
        return branch

    def submit(self, stream_state: "SchedulerState", chunk: Chunk) -> Callable[[], Scores]:
        """Start a chunk. Its priors wait for optical flow on the CPU, and no other sequence must wait with them.

        One chunk at a time gets a head start: its backbone runs while its flow is computed, and it keeps a slot
        meanwhile. The others get their priors first, so slow flow can never take all the slots.
        """
        if not self._head_start.acquire(blocking=False):
            priors = chunk.priors()
            return self._submit(stream_state, chunk, lambda: priors)

        def priors_while_others_run() -> Pixels:
            with self._shared.paused():
                return chunk.priors()

        try:
            return self._submit(stream_state, chunk, priors_while_others_run)
        finally:
            self._head_start.release()

    def _submit(
        self, stream_state: "SchedulerState", chunk: Chunk, priors: Callable[[], Pixels]
    ) -> Callable[[], Scores]:
        layout = next(layout for layout in self.layouts if layout.holds(chunk.plan))
        with self._shared.turn():
            slot = self._slots.popleft()
            try:
                if slot.ticket is not None:
                    slot.wait()
                    slot.empty()
                slot.fill(chunk, layout, self._pinned_frames)
                slot.ticket = ticket = Ticket(chunk.plan.outputs)
                self._encode(stream_state, chunk, slot, layout)
                if chunk.plan.outputs:
                    slot.priors[: chunk.plan.outputs] = priors()
                    self._attend(stream_state, chunk, slot)
            finally:
                self._slots.append(slot)
        return partial(self._wait, slot, ticket)

    def _wait(self, slot: Slot, ticket: Ticket) -> Scores:
        """Other threads may submit meanwhile. One that needs this slot empties it first."""
        with self._shared.turn():
            if ticket.scores is None:
                with self._shared.paused():
                    slot.wait()
            if ticket.scores is None:
                slot.empty()
        assert ticket.scores is not None
        return ticket.scores

    def _encode(self, stream_state: "SchedulerState", chunk: Chunk, slot: Slot, layout: ChunkLayout) -> None:
        upload = self._upload_stream
        stream = self._backbone_stream
        backbone = self._backbone
        upload.wait(self._staging_emptied)
        size = 0
        for piece in slot.uploads:
            upload.upload(self._staging + size, piece)
            size += piece.nbytes
        upload.record(self._staging_filled)

        try:
            stream.copy(backbone.state, stream_state.state, backbone.state_size)
            stream.wait(self._staging_filled)
            stream.copy(backbone.inputs, self._staging, size)
            stream.record(self._staging_emptied)
            backbone.replays[layout]()
            stream.copy(slot.features, backbone.features, chunk.plan.outputs * self._steps.row_size)
        finally:
            # Even an interrupted chunk leaves work on its slot, which the slot's next chunk must wait for.
            stream.record(slot.finished)
        stream.copy(stream_state.state, backbone.next_state, backbone.state_size)

    def _attend(self, stream_state: "SchedulerState", chunk: Chunk, slot: Slot) -> None:
        stream = self._step_stream
        steps = self._steps
        rows = chunk.plan.outputs
        stream.wait(slot.finished)
        try:
            stream.copy(steps.features, slot.features, rows * steps.row_size)
            stream.copy(steps.memory, stream_state.memory, steps.memory_size)
            stream.upload(steps.priors, slot.priors[:rows])
            steps.launch(chunk.clip_starts)
            stream.download(slot.results[:rows], steps.results)
            stream.copy(stream_state.memory, steps.memory, steps.memory_size)
        finally:
            stream.record(slot.finished)

    def close(self) -> None:
        """Wait for the GPU, then release it."""
        self._release()


class SchedulerState:
    """Device addresses of one sequence's state. Only the backbone stream touches `state`, only steps `memory`."""

    def __init__(self, scheduler: Scheduler, state: int, memory: int) -> None:
        self._scheduler = scheduler
        self.state = state
        self.memory = memory

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Start a chunk. The function returned waits for its scores."""
        return self._scheduler.submit(self, chunk)

    def branch(self) -> "SchedulerState":
        """A copy, in device memory of its own, that goes on from the chunks submitted so far."""
        return self._scheduler.branch(self)
