"""Cuts a sequence of frames, in which clips follow one another, into chunks for a back end."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from itertools import groupby
from typing import NamedTuple

import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.contract import Backend, Chunk
from signrt.runtime.cancellation import check_cancelled
from signrt.runtime.pipeline.clip_state import ClipState
from signrt.runtime.pipeline.frame_workers import PendingBatch
from signrt.runtime.results import Scores
from signrt.runtime.temporal.tables import Planner, StreamPlanner
from signrt.runtime.temporal.window import WindowPlanner


class AwaitedFrame(NamedTuple):
    """A frame that has yet to leave the backbone."""

    clip: ClipState
    is_first: bool


class RunningChunk(NamedTuple):
    """A submitted chunk, and the clips that its outputs belong to, each with its number of them."""

    wait: Callable[[], Scores]
    clips: list[tuple[ClipState, int]]


class Chunker:
    """Queue frames with `add` and `end`, start chunks with `dispatch`, and decode them with `collect`.

    Args:
        backend: The loaded model.
        window: Window mode's number of frames, or None for streaming.

    Attributes:
        chunk_size: The most frames that one chunk takes.
        latest: The scores of the chunk that was decoded last.
    """

    def __init__(self, backend: Backend, window: int | None) -> None:
        info = backend.info
        largest = backend.layouts[-1]
        self.chunk_size = largest.frames
        self.latest: Scores | None = None
        self._stream_state = backend.new_stream_state()
        self._planner: Planner = (
            StreamPlanner(info.temporal_depths, largest.rows[0])
            if window is None
            else WindowPlanner(info.temporal_depths, window)
        )
        self._look_ahead = info.look_ahead if window is None else self._planner.margin
        self._cells = info.map_size**2
        self._black_margin = [np.zeros(info.frame_shape, np.uint8)] * self._planner.margin
        # Frames wait here for later motion, if the prior looks further ahead than the model.
        self._held: deque[Pixels] = deque()
        self._queue: deque[Pixels] = deque()
        self._frames_sent = 0
        self._awaited: deque[AwaitedFrame] = deque()
        self._running: deque[RunningChunk] = deque()

    @property
    def queued(self) -> int:
        """How many frames are ready for `dispatch`."""
        return len(self._queue)

    @property
    def awaits_outputs(self) -> bool:
        """Whether frames have yet to leave the backbone. Once clips have ended, dispatching brings them out."""
        return bool(self._awaited)

    def add(self, clip: ClipState, batch: PendingBatch, squares: Sequence[Pixels]) -> None:
        """Queue a clip's next frames. `squares` are the batch's pictures, or the first few of them."""
        if not squares:
            return
        is_first = not clip.accepted
        if is_first:
            self._queue.extend(self._black_margin)
        self._awaited.append(AwaitedFrame(clip, is_first))
        self._awaited.extend([AwaitedFrame(clip, False)] * (len(squares) - 1))
        clip.accept(batch, len(squares))
        self._held.extend(squares)
        most_held = max(clip.settings.flow_span // 2 - self._look_ahead, 0)
        while len(self._held) > most_held:
            self._queue.append(self._held.popleft())

    def end(self, clip: ClipState) -> None:
        """Say that the clip has no more frames."""
        clip.ended = True
        if clip.accepted:
            self._queue.extend([*self._held, *self._black_margin])
            self._held.clear()
            self._planner.end_clip(self._frames_sent + len(self._queue))

    def branch(self, clip: ClipState) -> "Chunker":
        """A copy that goes on alone, for `clip`, the branch of its only clip. No chunk may be running."""
        assert not self._running
        branch = copy(self)
        branch._stream_state = self._stream_state.branch()
        branch._planner = deepcopy(self._planner)
        branch._held = self._held.copy()
        branch._queue = self._queue.copy()
        branch._awaited = deque(AwaitedFrame(clip, frame.is_first) for frame in self._awaited)
        branch._running = deque()
        return branch

    def dispatch(self) -> None:
        """Start one chunk, on as many of the queued frames as it holds."""
        check_cancelled()
        frames = [self._queue.popleft() for _ in range(min(len(self._queue), self.chunk_size))]
        self._frames_sent += len(frames)
        plan = self._planner.advance(len(frames))
        leaving = [self._awaited.popleft() for _ in range(plan.outputs)]
        clips = [(clip, len(list(own))) for clip, own in groupby(frame.clip for frame in leaving)]

        def priors() -> Pixels:
            parts = [clip.workers.next_priors(count).reshape(count, -1) for clip, count in clips]
            return np.concatenate(parts) if parts else np.empty((0, self._cells), np.uint8)

        chunk = Chunk(frames, plan, [frame.is_first for frame in leaving], priors)
        self._running.append(RunningChunk(self._stream_state.submit(chunk), clips))

    def collect(self, leave: int = 0) -> int:
        """Decode finished chunks until only `leave` are left running. Returns how many frames that was."""
        decoded = 0
        while len(self._running) > leave:
            wait, clips = self._running.popleft()
            scores = wait().checked(clips[0][0].name if clips else "")
            row = 0
            for clip, count in clips:
                clip.report_attention(scores.attention[row : row + count])
                clip.decode(scores.probabilities[row : row + count])
                row += count
                self.latest = scores
            decoded += row
        return decoded
